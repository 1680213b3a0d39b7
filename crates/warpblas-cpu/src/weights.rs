//! Products with quantised weights, and dequantising them.

use std::ops::Range;

use half::{bf16, f16};
use warpblas_core::{
    DType, Matmul, Operand, Packed, Product, Result, WeightFormat, WeightLayout, WeightTask, Weighted, e4m3,
};

use crate::line::vectorized;
use crate::number::{Factor, load};
use crate::pool::{self, Threads};
use crate::{dense, direct, fusion, map, scratch};

const TILE: usize = Packed::TILE as usize;
/// Up to so many rows of `a`, widening the weights again for each is quicker than widening them into memory.
const FEW_ROWS: usize = 8;
/// The most rows of `a` in a task.
const MOST_ROWS: usize = 256;

/// A value for each column of a tile.
pub type Row = [f32; TILE];
/// Adds `x` times the block at an address to a tile's sums. `x` has an element for each k of the block.
pub type AddBlock = unsafe fn(&Packed, u64, *const f32, &mut Row);

pub unsafe fn run(Weighted { weights, task }: &Weighted) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match task {
            WeightTask::Multiply(matmul) => multiply(weights, matmul),
            WeightTask::Dequantize(out) => dequantize(weights, out),
        }
    }
}

/// The part of `0..len` that the piece numbered `index` has.
fn piece(index: usize, size: usize, len: usize) -> Range<usize> {
    index * size..len.min((index + 1) * size)
}

/// The weights of a block, as a matrix of `f32` in `to`, which has a [`Row`] for each k of a whole one.
unsafe fn widen(weights: &Packed, [tile, block]: [usize; 2], to: *mut Row) -> Operand {
    let (format, start) = (weights.format, weights.block(tile, block));
    for (slab, word) in (0..Packed::SLABS).flat_map(|slab| (0..4).map(move |word| (slab, word))) {
        let first = slab * format.slab_depth();
        let scales_at = start + u64::from(Packed::VALUE_BYTES + first / weights.group * Packed::GROUP_BYTES);
        let eight = |index: usize| slab * Packed::SLAB_BYTES + Packed::word_in_slab(8 * index as u32, word);
        // SAFETY: the caller's promise. A block is whole even at the edges.
        unsafe {
            let words: [[i32; 8]; TILE / 8] = std::array::from_fn(|index| load(start + u64::from(eight(index))));
            let scales: Row = load(scales_at);
            let offsets =
                if weights.has_offsets { load(scales_at + u64::from(weights.scale_bytes())) } else { [-0.0; TILE] };
            for field in 0..format.fields() {
                let row = &mut *to.add((first + format.row_in_slab(word, field)) as usize);
                widen_field(format, field, words.as_flattened(), row);
                direct::scale_and_offset(row, &scales, &offsets);
            }
        }
    }
    let shape =
        [piece(block, format.block_depth() as usize, weights.rows).len(), piece(tile, TILE, weights.cols).len()];
    Operand::strided(to as u64, DType::F32, shape, [TILE as isize, 1])
}

fn widen_field(format: WeightFormat, field: u32, words: &[i32], values: &mut Row) {
    static E4M3: [f32; 256] = {
        let (mut values, mut bits) = ([0.0; 256], 0);
        while bits < values.len() {
            values[bits] = e4m3::from_bits(bits as u8).to_f32();
            bits += 1;
        }
        values
    };
    let (up, down) = (32 - format.bits() * (field + 1), 32 - format.bits());
    vectorized(
        #[inline(always)]
        || {
            let pairs = values.iter_mut().zip(words.iter().map(|word| word.wrapping_shl(up).wrapping_shr(down)));
            match format {
                WeightFormat::E4m3 => pairs.for_each(|(value, bits)| *value = E4M3[usize::from(bits as u8)]),
                _ => pairs.for_each(|(value, integer)| *value = integer as f32),
            }
        },
    );
}

unsafe fn dequantize(weights: &Packed, out: &Operand) -> Result<()> {
    let depth = weights.format.block_depth() as usize;
    pool::for_each(Threads::Pool.worth(weights.rows * weights.cols), weights.tiles(), |tile| {
        // SAFETY: the caller's promise. The tiles are disjoint, and the scratch holds a block.
        scratch::with_bytes(depth * size_of::<Row>(), &mut |address| unsafe {
            (0..weights.blocks()).try_for_each(|block| {
                let wide = widen(weights, [tile, block], address as *mut Row);
                let part = out.block(piece(block, depth, out.rows), piece(tile, TILE, out.cols));
                match out.dtype {
                    DType::F16 => map::copy::<f16>(&part, &wide, Threads::Caller),
                    DType::BF16 => map::copy::<bf16>(&part, &wide, Threads::Caller),
                    _ => map::copy::<f32>(&part, &wide, Threads::Caller),
                }
            })
        })
    })
}

unsafe fn multiply(weights: &Packed, op: &Matmul) -> Result<()> {
    let Product { alpha, a, c, .. } = &op.product;
    // SAFETY: the caller's promise.
    let blocks = if unsafe { Factor::<f32>::read(*alpha) }.is_zero() { 0 } else { weights.blocks() };
    let pitch = weights.blocks() * weights.format.block_depth() as usize;
    pool::pieces(0..c.rows, MOST_ROWS).try_for_each(|rows| {
        // SAFETY: the caller's promise. The scratch holds these rows of a, filled with zeros to whole blocks.
        scratch::with_bytes(rows.len() * pitch * size_of::<f32>(), &mut |address| unsafe {
            let x = Operand::strided(address, DType::F32, [rows.len(), a.cols], [pitch as isize, 1]);
            (address as *mut f32).write_bytes(0, rows.len() * pitch);
            if blocks > 0 {
                map::copy::<f32>(&x, &a.block(rows.clone(), 0..a.cols), Threads::Pool)?;
            }
            let workers = Threads::Pool.for_pass((weights.rows * weights.cols / 8).saturating_mul(rows.len()));
            // A thread that has the same tiles in every call may find them in its cache.
            pool::for_shares(workers, weights.tiles(), [1, 1], |mut tiles| {
                tiles.try_for_each(|tile| {
                    let part = op.part(rows.clone(), piece(tile, TILE, c.cols), 0..1);
                    multiply_tile(weights, [tile, blocks], &x, &part)
                })
            })
        })
    })
}

/// Sums the first `blocks` of a tile, and makes `part` of c of them.
unsafe fn multiply_tile(weights: &Packed, [tile, blocks]: [usize; 2], x: &Operand, part: &Matmul) -> Result<()> {
    let (depth, c) = (weights.format.block_depth() as usize, &part.product.c);
    let add_block = direct::weight_sums(weights.format).filter(|_| part.invariant || c.rows <= FEW_ROWS);
    let rows = c.rows + if add_block.is_some() { 0 } else { depth };
    // SAFETY: the caller's promise. The scratch holds the sums, which start as zeros, and then any widened block.
    scratch::with_bytes(rows * size_of::<Row>(), &mut |address| unsafe {
        let (totals, wide) = (address as *mut Row, (address as *mut Row).add(c.rows));
        let sums = Operand::strided(address, DType::F32, [c.rows, c.cols], [TILE as isize, 1]);
        totals.write_bytes(0, c.rows);
        for block in 0..blocks {
            let x = x.block(0..c.rows, piece(block, depth, x.cols));
            let rows = (0..c.rows).map(|row| (x.address_at(x.offset(row, 0)) as *const f32, totals.add(row)));
            if let Some(add_block) = add_block {
                rows.for_each(|(x, sums)| add_block(weights, weights.block(tile, block), x, &mut *sums));
                continue;
            }
            let b = widen(weights, [tile, block], wide);
            if !part.invariant {
                dense::multiply::<f32>(&sums, Factor::ONE, [&x, &b], Factor::ONE)?;
                continue;
            }
            for ((x, sums), k) in rows.flat_map(|row| (0..b.rows).map(move |k| (row, k))) {
                (*sums).iter_mut().zip(&*wide.add(k)).for_each(|(sum, weight)| *sum += *x.add(k) * weight);
            }
        }
        match c.dtype {
            DType::F16 => fusion::finish::<f16>(part, &sums),
            DType::BF16 => fusion::finish::<bf16>(part, &sums),
            _ => fusion::finish::<f32>(part, &sums),
        }
        Ok(())
    })
}
