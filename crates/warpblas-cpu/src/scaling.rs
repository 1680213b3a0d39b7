//! Quantising and dequantising, a patch of whole blocks at a time, so that the values are read from memory once.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use warpblas_core::{Result, SCALE_BLOCK, Scaling};

use crate::convert::{RUN, read, write};
use crate::line::address_of;
use crate::number::{load, store};
use crate::pool::{self, Threads};

/// Some rows and columns. The values run down the columns.
type Patch = [Range<usize>; 2];

/// For each row of a patch if the rows have scales of their own, and otherwise for each column or for all.
type Lines<T> = [T; SCALE_BLOCK];

pub unsafe fn run(op: &Scaling) -> Result<()> {
    let op = &op.along_rows().t();
    let (sizes, workers) = ([op.values.rows, op.values.cols], Threads::Pool.for_pass(op.values.rows * op.values.cols));
    let is_tensor = op.block == [Scaling::WHOLE; 2];
    let sides = op.block.map(|side| if is_tensor || op.dequantizes { SCALE_BLOCK } else { side.max(SCALE_BLOCK) });
    let [down, across] = [0, 1].map(|axis| sizes[axis].div_ceil(sides[axis]));
    let for_patches = |visit: &(dyn Fn(&Patch) + Sync)| {
        pool::for_ranges(workers, down * across, |numbers| {
            for place in numbers.map(|number| [number % down, number / down]) {
                visit(&[0, 1].map(|axis| place[axis] * sides[axis]..sizes[axis].min((place[axis] + 1) * sides[axis])));
            }
            Ok(())
        })
    };
    // SAFETY: the caller's promise. Patches are disjoint, and only a block's first writes its scale.
    unsafe {
        if op.dequantizes {
            return for_patches(&|patch| dequantize(op, patch));
        } else if !is_tensor {
            return for_patches(&|patch| quantize(op, patch, &measure(op, patch)));
        }
        let largest = AtomicU32::new(0);
        for_patches(&|patch| _ = largest.fetch_max(measure(op, patch)[0], Ordering::Relaxed))?;
        let largest = [largest.into_inner(); SCALE_BLOCK];
        for_patches(&|patch| quantize(op, patch, &largest))
    }
}

/// Visits each run down a column of a patch, with its first element and room for its values.
fn for_runs([rows, cols]: &Patch, mut visit: impl FnMut([usize; 2], &mut [f64])) {
    let mut buffer = [0.0; RUN];
    for col in cols.clone() {
        pool::pieces(rows.clone(), RUN).for_each(|rows| visit([rows.start, col], &mut buffer[..rows.len()]));
    }
}

/// Which of a patch's [`Lines`] a run in column `col` belongs to, unless each of its elements has its own.
fn line_of_run(op: &Scaling, col: usize) -> Option<usize> {
    match op.block {
        [1, _] => None,
        [_, 1] => Some(col % SCALE_BLOCK),
        _ => Some(0),
    }
}

/// Visits each of a patch's [`Lines`], with the address of its scale and whether its block starts in the patch.
fn for_scales(op: &Scaling, patch: &Patch, mut visit: impl FnMut(usize, u64, bool)) {
    let axis = op.block.iter().position(|&side| side == 1);
    for line in 0..axis.map_or(1, |axis| patch[axis].len()) {
        let at = [0, 1].map(|own| patch[own].start + if axis == Some(own) { line } else { 0 });
        let is_first = at[0] % op.block[0] == 0 && at[1] % op.block[1] == 0;
        visit(line, address_of(&op.scales, at[0] / op.block[0], at[1] / op.block[1]), is_first);
    }
}

/// The bits of the largest magnitudes, in whose order a NaN comes last.
unsafe fn measure(op: &Scaling, patch: &Patch) -> Lines<u32> {
    let mut largest = [0; SCALE_BLOCK];
    for_runs(patch, |at, values| {
        // SAFETY: the caller's promise.
        unsafe { read(&op.values, at, values) };
        let sizes = values.iter().map(|&value| (value as f32).abs().to_bits());
        match line_of_run(op, at[1]) {
            Some(line) => largest[line] = sizes.fold(largest[line], u32::max),
            None => largest.iter_mut().zip(sizes).for_each(|(largest, size)| *largest = size.max(*largest)),
        }
    });
    largest
}

unsafe fn quantize(op: &Scaling, patch: &Patch, largest: &Lines<u32>) {
    let mut factors = [0.0; SCALE_BLOCK];
    for_scales(op, patch, |line, address, is_first| {
        let largest = f32::from_bits(largest[line]);
        let scale = (largest / Scaling::largest_code(op.codes.dtype)).max(f32::MIN_POSITIVE);
        let scale = if largest.is_finite() { scale } else { f32::NAN };
        factors[line] = scale.recip();
        if is_first {
            // SAFETY: the caller's promise.
            unsafe { store(address, scale) };
        }
    });
    // SAFETY: the caller's promise.
    unsafe { multiply(op, patch, &factors) }
}

unsafe fn dequantize(op: &Scaling, patch: &Patch) {
    let mut factors = [0.0; SCALE_BLOCK];
    // SAFETY: the caller's promise.
    unsafe {
        for_scales(op, patch, |line, address, _| factors[line] = load(address));
        multiply(op, patch, &factors);
    }
}

/// Makes the output of the input times `factors`, in `f32`.
unsafe fn multiply(op: &Scaling, patch: &Patch, factors: &Lines<f32>) {
    let (from, to) = if op.dequantizes { (&op.codes, &op.values) } else { (&op.values, &op.codes) };
    // SAFETY: the caller's promise.
    for_runs(patch, |at, values| unsafe {
        read(from, at, values);
        let scale = |value: &mut f64, factor: f32| *value = (*value as f32 * factor).into();
        match line_of_run(op, at[1]) {
            Some(line) => values.iter_mut().for_each(|value| scale(value, factors[line])),
            None => values.iter_mut().zip(factors).for_each(|(value, &factor)| scale(value, factor)),
        }
        write(to, at, values);
    });
}
