//! `cublasSetMatrix` and its kin, which copy elements of any size and take no handle.

use warpblas::c_support::driver::{CopyRegion, Direction};
use warpblas::{Error, ErrorKind};
use warpblas_classic::arguments::{leading, size};
use warpblas_classic::{Int, Outcome};

use crate::Word;
use crate::call::Width;
use crate::dispatch::Symbol;
use crate::nvidia::Nvidia;
use crate::site::Site;
use crate::status::{ILLEGAL, Status, require};

/// The words are those of a copy of a vector or of a matrix, and then the stream if it is one that does not wait.
pub unsafe fn copy(symbol: &Symbol, width: Width, direction: Direction, is_matrix: bool, words: &[Word]) -> Status {
    // A vector is a matrix of one row.
    let (rows, rest) = if is_matrix { (width.integer(words[0]), &words[1..]) } else { (1, words) };
    let [cols, element_bytes, from_ld, to_ld] = [0, 1, 3, 5].map(|index| width.integer(rest[index]));
    let (ends, stream) = ([(rest[2], from_ld), (rest[4], to_ld)], rest.get(6).copied());
    // SAFETY: the caller's promise.
    unsafe {
        symbol.serve(words, Nvidia::known(), &|| match region(direction, [rows, cols, element_bytes], ends)? {
            Some(region) => transfer(Site::current(None)?, region, stream),
            None => Ok(()),
        })
    }
}

/// `None` if there is nothing to copy.
fn region(direction: Direction, [rows, cols, bytes]: [Int; 3], ends: [(Word, Int); 2]) -> Outcome<Option<CopyRegion>> {
    if rows == 0 || cols == 0 {
        return Ok(None);
    }
    let (rows, runs, bytes) = (size(rows, 1)?, size(cols, 2)?, size(bytes, 3)?);
    let [(source, _), (destination, _)] = ends;
    require(bytes > 0 && source != 0 && destination != 0)?;
    let [source_pitch, destination_pitch] = ends.map(|(_, ld)| {
        let ld = leading(ld, 1, 5)? as usize;
        if ld < rows {
            let text = format_args!("a leading dimension of {ld} is too short for {rows} rows");
            return Err(Error::new(ErrorKind::OutOfBounds, text).into());
        }
        let pitch = ld.checked_mul(bytes);
        pitch.filter(|pitch| pitch.checked_mul(runs).is_some()).ok_or(ILLEGAL)
    });
    let (source_pitch, destination_pitch, run_bytes) = (source_pitch?, destination_pitch?, rows * bytes);
    Ok(Some(if [source_pitch, destination_pitch] == [run_bytes; 2] {
        CopyRegion::contiguous(direction, source, destination, run_bytes * runs)
    } else {
        CopyRegion { direction, source, source_pitch, destination, destination_pitch, run_bytes, runs }
    }))
}

/// Without a stream it uses the default one, and waits.
unsafe fn transfer(site: &Site, region: CopyRegion, stream: Option<Word>) -> Outcome {
    let mut runs = (0..region.runs).map(|run| {
        let [source, destination] =
            [(region.source, region.source_pitch), (region.destination, region.destination_pitch)]
                .map(|(first, pitch)| first.wrapping_add((run * pitch) as Word));
        CopyRegion::contiguous(region.direction, source, destination, region.run_bytes)
    });
    // SAFETY: the caller's promise.
    unsafe {
        let Some(gpu) = &site.gpu else {
            runs.for_each(|run| std::ptr::copy(run.source as *const u8, run.destination as _, run.run_bytes));
            return Ok(());
        };
        let queue = |region| gpu.driver.copy(gpu.stream(stream.unwrap_or(0)), &region);
        let has_long_pitch = region.source_pitch.max(region.destination_pitch) > i32::MAX as usize;
        if has_long_pitch { runs.try_for_each(queue) } else { queue(region) }?;
        Ok(if stream.is_none() { site.synchronize(0) } else { Ok(()) }?)
    }
}
