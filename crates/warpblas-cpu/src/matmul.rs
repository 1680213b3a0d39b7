//! Products with mixed types, epilogues, invariant bits or groups.
//!
//! A tile's sums are kept in their own type while panels of the inputs are widened and multiplied in turn.

use std::ops::Range;

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use warpblas_core::{
    Batch, BlockScales, Coefficient, DType, Grouped, Matmul, Op, Operand, Product, Result, SCALE_BLOCK, Storable,
};

use crate::batch::member;
use crate::convert::{E4M3_VALUES, E5M2_VALUES};
use crate::direct::AddSums;
use crate::line::{address_of, vectorized};
use crate::number::{Factor, Number, load, store};
use crate::pool::{self, Threads};
use crate::{block_scaled, dense, direct, fusion, map, product, scratch};

/// The most rows or columns of a tile, and the depth of its panels.
const SIDE: usize = 256;
/// Rows whose sums stay in registers while [`add_in_order`] goes along k.
const LANES: usize = 32;

/// The most rows of a tile of a matrix times a vector, and the depth of its panels.
const LONG_SIDE: usize = 4096;

/// The type of a sum.
trait Sum: Storable {
    /// `self + a b`, which is the same with `a` and `b` exchanged.
    fn plus_product(self, a: Self, b: Self) -> Self;
    fn plus(self, other: Self) -> Self;
    unsafe fn is_zero(coefficient: Coefficient) -> bool;
    /// Copies a panel of an input to one of this type.
    unsafe fn widen(to: &Operand, from: &Operand) -> Result<()>;
    /// `sums += a b` in any order, or `None` if nothing is faster than [`add_in_order`].
    unsafe fn add_freely(sums: &Operand, factors: [&Operand; 2]) -> Option<Result<()>>;
}

impl<S: Number> Sum for S {
    #[inline(always)]
    fn plus_product(self, a: S, b: S) -> S {
        self + a * b
    }

    #[inline(always)]
    fn plus(self, other: S) -> S {
        self + other
    }

    unsafe fn is_zero(coefficient: Coefficient) -> bool {
        // SAFETY: the caller's promise.
        unsafe { Factor::<S>::read(coefficient) }.is_zero()
    }

    unsafe fn widen(to: &Operand, from: &Operand) -> Result<()> {
        // SAFETY: the caller's promise. FP8 is summed in `f32`.
        unsafe {
            match from.dtype {
                DType::E4M3 => widen_bytes(to, from, &E4M3_VALUES),
                DType::E5M2 => widen_bytes(to, from, &E5M2_VALUES),
                _ => map::copy::<S>(to, from, Threads::Caller),
            }
        }
    }

    unsafe fn add_freely(sums: &Operand, factors: [&Operand; 2]) -> Option<Result<()>> {
        // SAFETY: the caller's promise.
        Some(unsafe { dense::multiply::<S>(sums, Factor::ONE, factors, Factor::ONE) })
    }
}

impl Sum for i32 {
    #[inline(always)]
    fn plus_product(self, a: i32, b: i32) -> i32 {
        self.wrapping_add(a.wrapping_mul(b))
    }

    #[inline(always)]
    fn plus(self, other: i32) -> i32 {
        self.wrapping_add(other)
    }

    unsafe fn is_zero(coefficient: Coefficient) -> bool {
        // SAFETY: the caller's promise.
        unsafe { fusion::integer(coefficient) == 0 }
    }

    unsafe fn widen(to: &Operand, from: &Operand) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { widen_bytes(to, from, &std::array::from_fn(|bits| i32::from(bits as i8))) }
    }

    unsafe fn add_freely(_: &Operand, _: [&Operand; 2]) -> Option<Result<()>> {
        None
    }
}

/// The loop for a narrow matrix times a vector, if it is one and there is one.
fn narrow_sums(Product { a, b, c, symmetrized, .. }: &Product) -> Option<AddSums> {
    let is_plain = a.is_general() && b.is_general() && c.is_general() && !symmetrized;
    direct::narrow_sums(a).filter(|_| c.cols == 1 && is_plain)
}

/// Whether a plain product is quicker here. A very deep one needs the compensated sums of [`crate::matvec`].
pub fn takes(product: &Product) -> bool {
    let is_wanted = product.c.dtype.is_half() && product.a.cols <= 64 * LONG_SIDE;
    is_wanted && narrow_sums(&if is_flat(&product.c) { product.t() } else { *product }).is_some()
}

/// Tiles are vectorised down their columns, so such an output is computed as its transpose.
fn is_flat(c: &Operand) -> bool {
    c.rows < c.cols.min(LANES)
}

pub unsafe fn run(op: &Matmul) -> Result<()> {
    // Transposing changes no bit of a sum that is made in order.
    let op = &if is_flat(&op.product.c) { op.t() } else { *op };
    let Product { a, c, count, .. } = op.product;
    let narrow = narrow_sums(&op.product).filter(|_| !op.invariant);
    let (workers, height) = match narrow {
        None => (Threads::Pool.worth(product::work(&c, a.cols).saturating_mul(count)), SIDE),
        Some(_) => {
            let workers = Threads::Pool.for_pass(a.rows.saturating_mul(a.cols).saturating_mul(count) / 4);
            let unit = if op.block_scales.is_some() { SCALE_BLOCK } else { LANES };
            (workers, c.rows.div_ceil(workers.div_ceil(count)).next_multiple_of(unit).min(LONG_SIDE))
        }
    };
    let [down, across] = [c.rows.div_ceil(height), c.cols.div_ceil(SIDE)];
    // SAFETY: the caller's promise covers each matrix of the batch, the tiles are disjoint, and each type is c's.
    let task = |task: usize| unsafe {
        let span = |index: usize, side: usize, size: usize| index * side..size.min((index + 1) * side);
        let (rows, cols) = (span(task % down, height, c.rows), span(task / down % across, SIDE, c.cols));
        let tile = &one_tile(op, rows, cols, task / down / across);
        match c.dtype {
            DType::F16 => multiply::<f32>(tile, narrow, fusion::finish::<f16>),
            DType::BF16 => multiply::<f32>(tile, narrow, fusion::finish::<bf16>),
            DType::F32 => multiply::<f32>(tile, narrow, fusion::finish::<f32>),
            DType::F64 => multiply::<f64>(tile, None, fusion::finish::<f64>),
            DType::C32 => multiply::<Complex32>(tile, None, fusion::finish::<Complex32>),
            DType::C64 => multiply::<Complex64>(tile, None, fusion::finish::<Complex64>),
            DType::I32 => multiply::<i32>(tile, narrow, fusion::finish_integers),
            other => unreachable!("no product is stored as {other}"),
        }
    };
    match narrow {
        None => pool::for_each(workers, down * across * count, task),
        // A thread that has the same rows in every call may find them in its cache.
        Some(_) => pool::for_shares(workers, down * count, [1, 1], |mut tasks| tasks.try_for_each(task)),
    }
}

unsafe fn one_tile(op: &Matmul, rows: Range<usize>, cols: Range<usize>, index: usize) -> Matmul {
    let tile = op.part(rows, cols, index..index + 1);
    let Product { a, b, c, .. } = tile.product;
    // SAFETY: the caller's promise.
    let [a, b, c, addend] = [a, b, c, tile.addend].map(|batch| unsafe { member(batch, 0) });
    let own = |scales: BlockScales| BlockScales {
        // SAFETY: the caller's promise.
        address: unsafe { member(scales.first(), 0) }.address,
        batch: Batch::Strided(0),
        ..scales
    };
    let block_scales = tile.block_scales.map(|both| both.map(own));
    Matmul { product: Product { a, b, c, ..tile.product }, addend, block_scales, ..tile }
}

type Finish = unsafe fn(&Matmul, &Operand);

/// Sums one tile, and lets `finish` make c of that.
unsafe fn multiply<S: Sum>(tile: &Matmul, narrow: Option<AddSums>, finish: Finish) -> Result<()> {
    let Product { alpha, a, b, c, .. } = &tile.product;
    // SAFETY: the caller's promise.
    let depth = if unsafe { S::is_zero(*alpha) } { 0 } else { a.cols };
    if let Some(add_sums) = narrow {
        // SAFETY: the caller's promise.
        return unsafe { times_vector::<S>(tile, depth, add_sums, finish) };
    }
    let (pitch, step) = (c.rows.next_multiple_of(LANES), depth.min(SIDE));
    let [sum_bytes, a_bytes, b_bytes] = [pitch * c.cols, pitch * step, step * c.cols].map(|len| len * size_of::<S>());
    // SAFETY: the caller's promise. The three parts of the scratch are disjoint, and start as zeros or are written whole.
    scratch::with_bytes(sum_bytes + a_bytes + b_bytes, &mut |address| unsafe {
        std::ptr::write_bytes(address as *mut u8, 0, sum_bytes + a_bytes);
        let at = |offset: usize, shape, pitch: usize| {
            Operand::strided(address + offset as u64, S::DTYPE, shape, [1, pitch as isize])
        };
        let sums = at(0, [c.rows, c.cols], pitch);
        for along in pool::pieces(0..depth, SIDE) {
            let left = at(sum_bytes, [c.rows, along.len()], pitch);
            let right = at(sum_bytes + a_bytes, [along.len(), c.cols], along.len());
            S::widen(&left, &a.block(0..c.rows, along.clone()))?;
            S::widen(&right, &b.block(along.clone(), 0..c.cols))?;
            if let Some([of_a, of_b]) = &tile.block_scales {
                block_scaled::scale_rows(&left, of_a, along.start);
                block_scaled::scale_columns(&right, of_b, along.start);
            }
            match if tile.invariant { None } else { S::add_freely(&sums, [&left, &right]) } {
                Some(outcome) => outcome?,
                None => add_in_order::<S>(&sums, &left, &right),
            }
        }
        finish(tile, &sums);
        Ok(())
    })
}

/// [`multiply`] for one column, where only `b` is widened in memory.
unsafe fn times_vector<S: Sum>(tile: &Matmul, depth: usize, add_sums: AddSums, finish: Finish) -> Result<()> {
    let Product { a, b, c, .. } = &tile.product;
    let [height, step] = [c.rows, depth.min(LONG_SIDE)].map(|len| len.next_multiple_of(LANES));
    let spare = if tile.block_scales.is_some() { step } else { 0 };
    // SAFETY: the caller's promise. The parts of the scratch are disjoint, and all but the last start as zeros.
    scratch::with_bytes((2 * height + step + spare) * size_of::<S>(), &mut |address| unsafe {
        let [totals, sums, x] = [0, height, 2 * height].map(|offset| (address as *mut S).add(offset));
        totals.write_bytes(0, height);
        // A long sum would outgrow its terms and lose them, so each panel is summed apart.
        for along in pool::pieces(0..depth, LONG_SIDE) {
            sums.write_bytes(0, height + step);
            let (panel, column) =
                (a.block(0..c.rows, along.clone()), Operand::contiguous(x as u64, S::DTYPE, along.len(), 1));
            S::widen(&column, &b.block(along.clone(), 0..1))?;
            match &tile.block_scales {
                None => add_sums(sums as u64, &panel, x as u64),
                Some([of_a, of_b]) => {
                    block_scaled::scale_columns(&column, of_b, along.start);
                    block_scaled::add_sums(
                        add_sums,
                        sums.cast(),
                        (&panel, of_a, along.start),
                        x.cast(),
                        x.add(step).cast(),
                    );
                }
            }
            (0..c.rows).for_each(|row| *totals.add(row) = (*totals.add(row)).plus(*sums.add(row)));
        }
        finish(tile, &Operand::contiguous(address, S::DTYPE, c.rows, 1));
        Ok(())
    })
}

/// `sums += a b`, each in the order of k. Columns have no gaps, and those of `sums` and `a` are padded to [`LANES`].
unsafe fn add_in_order<S: Sum>(sums: &Operand, a: &Operand, b: &Operand) {
    vectorized(
        #[inline(always)]
        || {
            for row in (0..sums.rows).step_by(LANES) {
                for col in 0..sums.cols {
                    let (at, left, right) = (address_of(sums, row, col), address_of(a, row, 0), address_of(b, 0, col));
                    // SAFETY: the caller's promise.
                    unsafe {
                        let mut totals: [S; LANES] = load(at);
                        for k in 0..a.cols as isize {
                            let factor = *(right as *const S).offset(k);
                            let lanes = &*(left as *const S).offset(k * a.col_stride).cast::<[S; LANES]>();
                            totals.iter_mut().zip(lanes).for_each(|(total, &x)| *total = total.plus_product(x, factor));
                        }
                        store(at, totals);
                    }
                }
            }
        },
    );
}

/// Writes the one of `values` that each byte of `from` stands for.
unsafe fn widen_bytes<S: Copy + Sync>(to: &Operand, from: &Operand, values: &[S; 256]) -> Result<()> {
    map::for_lines([to, from, from], Threads::Caller, &|[to, from, _], rows, col| {
        // SAFETY: the caller's promise.
        rows.for_each(|row| unsafe {
            store(address_of(to, row, col), values[usize::from(load::<u8>(address_of(from, row, col)))]);
        });
    })
}

pub unsafe fn run_groups(Grouped { matmul, ends }: &Grouped) -> Result<()> {
    let (Product { c, count, .. }, mut start) = (matmul.product, 0);
    for group in 0..count {
        // SAFETY: the caller promises an end and a matrix of `b` for each group, and the rows are kept within `c`.
        unsafe {
            let end = usize::try_from(load::<i32>(ends + 4 * group as u64)).unwrap_or(0).clamp(start, c.rows);
            let own = Op::Matmul(one_tile(matmul, start..end, 0..c.cols, group));
            own.simplified().map_or(Ok(()), |op| crate::run(&op))?;
            start = end;
        }
    }
    Ok(())
}
