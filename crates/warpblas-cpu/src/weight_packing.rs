//! Making [`Packed`] weights, a column at a time.

use std::sync::Mutex;

use warpblas_core::{Error, ErrorKind, Packed, Result, WeightFormat, WeightLayout, e4m3};

use crate::pool::{self, Threads};

/// A column of weights before it is packed.
pub struct Column {
    /// The bits of each value. An integer is in two's complement.
    pub values: Vec<u8>,
    /// The scale and the offset of each group.
    pub groups: Vec<[f32; 2]>,
}

impl Column {
    /// Rounds finite `weights` to the nearest of the format's values, which span each `group` of them.
    pub fn quantised(weights: &[f32], format: WeightFormat, group: usize, has_offsets: bool) -> Self {
        let [low, high]: [f64; 2] = [[-8.0, 7.0], [-128.0, 127.0], [-448.0, 448.0]][format as usize];
        let mut column = Self { values: Vec::with_capacity(weights.len()), groups: Vec::new() };
        for weights in weights.chunks(group) {
            let [least, most] = [f32::min, f32::max].map(|pick| weights.iter().copied().fold(weights[0], pick).into());
            let (least, most): (f64, f64) = (least, most);
            let scale = if has_offsets { (most - least) / (high - low) } else { (most / high).max(least / low) } as f32;
            let offset = if has_offsets { (least - low * f64::from(scale)) as f32 } else { 0.0 };
            let reciprocal = if scale > 0.0 { f64::from(scale).recip() } else { 0.0 };
            column.values.extend(weights.iter().map(|&weight| {
                let value = ((f64::from(weight) - f64::from(offset)) * reciprocal).clamp(low, high);
                // Adding 1.5 * 2^52 leaves the nearest integer in the low bits, in two's complement.
                let integer = (value + (3u64 << 51) as f64).to_bits() as u8;
                if format == WeightFormat::E4m3 { e4m3::from_f32(value as f32).to_bits() } else { integer }
            }));
            column.groups.push([scale, offset]);
        }
        column
    }
}

/// The words of `weights`, whose address is not used. `column` gives each by its number, with scales for each `group` rows.
pub fn pack(weights: &Packed, group: usize, column: &(dyn Fn(usize) -> Column + Sync)) -> Result<Vec<i32>> {
    let (mut words, tile_words) = (Vec::new(), weights.blocks().saturating_mul(weights.block_bytes() as usize / 4));
    let len = tile_words.saturating_mul(weights.tiles());
    let no_room = |_| Error::new(ErrorKind::OutOfMemory, format_args!("the host has no room for {len} words"));
    words.try_reserve_exact(len).map_err(no_room)?;
    words.resize(len, 0);
    let tiles = Mutex::new(words.chunks_mut(tile_words.max(1)).enumerate());
    pool::for_each(Threads::Pool.worth(len), len / tile_words.max(1), |_| {
        let Some((tile, words)) = tiles.lock().ok().and_then(|mut tiles| tiles.next()) else { return Ok(()) };
        for (place, col) in (0..Packed::TILE).zip(tile * Packed::TILE as usize..weights.cols) {
            pack_column(weights, group, column(col), place, words);
        }
        Ok(())
    })?;
    Ok(words)
}

fn pack_column(weights: &Packed, group: usize, mut column: Column, col: u32, tile: &mut [i32]) {
    let (format, depth) = (weights.format, weights.format.block_depth() as usize);
    column.values.resize(weights.blocks() * depth, 0);
    let blocks = tile.chunks_mut(weights.block_bytes() as usize / 4).zip(column.values.chunks(depth));
    for ((block, values), first) in blocks.zip((0..).step_by(depth)) {
        for (slab, values) in (0..).zip(values.chunks(format.slab_depth() as usize)) {
            for word in 0..4 {
                let at = slab * Packed::SLAB_BYTES + Packed::word_in_slab(col, word);
                block[at as usize / 4] = match format {
                    WeightFormat::Int4 => gather(WeightFormat::Int4, values, word),
                    _ => gather(WeightFormat::Int8, values, word),
                };
            }
        }
        for (index, row) in (0..).zip((first..weights.rows.min(first + depth)).step_by(weights.group as usize)) {
            let at = Packed::VALUE_BYTES + index * Packed::GROUP_BYTES + 4 * col;
            let places = [at, at + weights.scale_bytes()].into_iter().take(1 + usize::from(weights.has_offsets));
            for (at, value) in places.zip(column.groups[row / group]) {
                block[at as usize / 4] = value.to_bits().cast_signed();
            }
        }
    }
}

/// One word of a slab's `values`. It is inlined so that the format is a constant.
#[inline(always)]
fn gather(format: WeightFormat, values: &[u8], word: u32) -> i32 {
    let bits = |field| i32::from(values[format.row_in_slab(word, field) as usize]) & ((1 << format.bits()) - 1);
    (0..format.fields()).fold(0, |all, field| all | bits(field) << (field * format.bits()))
}
