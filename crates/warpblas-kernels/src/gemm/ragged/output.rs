//! From sums in registers to c, through shared memory so that neighbouring threads write neighbours in a column.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Product};
use warpblas_ptx::build::*;

use super::{SIDE, THREADS};
use crate::parts::{CoefficientArg, Matrix, MatrixArg, Number, clamped, load_or_zero, spaced};

/// The padding puts the sums that a warp writes at once into different banks.
const PITCH: u32 = 4 * (SIDE + 4);
/// The elements that a thread takes at once, unless it has more to read.
const BURST: u32 = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct OutputArg {
    c: MatrixArg,
    beta: CoefficientArg,
    /// The logarithm of the threads that share a column.
    sharer_shift: u32,
    is_partial: u32,
}

impl OutputArg {
    pub fn new(product: &Product, is_partial: bool) -> Self {
        let sharer_shift = product.c.rows.min(SIDE as usize).next_power_of_two().ilog2();
        Self { c: product.c.into(), beta: product.beta.into(), sharer_shift, is_partial: is_partial.into() }
    }
}

/// A block's tile of c.
pub(super) struct Output {
    arg: Param<OutputArg>,
    c: Matrix,
    corner: [Val<i64>; 2],
    /// Its rows and columns that exist.
    pub extent: [Val<u32>; 2],
}

impl Output {
    pub fn new(arg: Param<OutputArg>, dtype: DType, matrix: Val<i64>, corner: [Val<i64>; 2]) -> Self {
        let c = Matrix::in_batch(arg.part(|arg| &arg.c), dtype, matrix);
        Self { arg, c, corner, extent: [c.rows - corner[0], c.cols - corner[1]].map(|left| clamped(left, SIDE)) }
    }

    pub fn stores_any(&self) -> Val<bool> {
        let lag = self.corner[0] - self.corner[1];
        (lag - i64::from(SIDE)).lt(self.c.below) & (-lag - i64::from(SIDE)).lt(self.c.above)
    }

    /// Every thread calls it, with its warp's sums at `own`, once no warp reads `shared` any more.
    pub fn write(&self, shared: Shared, own: [Val<u32>; 2], sums: &[[Var<f32>; 4]; 4], alpha: Val<f32>) {
        let (arg, c, lane) = (self.arg, &self.c, lane_index());
        let first = shared.offset((own[0] + lane / 4) * 4 + (own[1] + lane % 4 * 2) * PITCH);
        for (left, sums) in (0..).step_by(8).zip(sums) {
            for (index, sum) in (0..).zip(sums) {
                first.offset(index / 2 * 32 + (left + index % 2) * PITCH).store(sum.get());
            }
        }
        sync_block();

        let shift = arg.get(|arg| &arg.sharer_shift);
        let (col, step) = (thread_index() >> shift, val(THREADS) >> shift);
        let row = thread_index() - (col << shift);
        let c_row = self.corner[0] + row.cast::<i64>();
        // The columns of the tile that this row stores.
        let (lag, cols) = (c_row - self.corner[1], row.lt(self.extent[0]).select(self.extent[1], 0));
        let (start, end) = (clamped(lag - c.below, SIDE), clamped(lag + c.above + 1, SIDE).min(cols));
        let col = start + ((col + step * SIDE - start) & (step - 1));
        let (turns, sums) = ((end.max(col) - col + step - 1) >> (val(THREADS.ilog2()) - shift), row * 4 + col * PITCH);
        let (top, gap) = (c.at(c_row, self.corner[1] + col.cast::<i64>()), c.col_stride * step.cast::<i64>());
        let in_bursts = |burst: u32, body: &dyn Fn(Vec<Place>)| {
            let next = Var::new(top.address());
            for_range(0, turns, burst, |first| {
                let addresses = spaced(Global::at(next.get()), gap, burst + 1);
                next.set(addresses[burst as usize].address());
                let place = |(turn, at): (u32, Global)| Place {
                    exists: if turn == 0 { val(true) } else { (turns - first).gt(turn) },
                    sum: shared.offset(sums + (first + turn) * (step * PITCH)),
                    at,
                };
                body((0..burst).zip(addresses).map(place).collect());
            });
        };
        let term = |place: &Place| Number::from_parts(&[alpha]).scale(Number::from_parts(&[place.sum.load::<f32>()]));
        let overwrite = |store: &dyn Fn(&Place)| {
            in_bursts(BURST, &|places| places.iter().for_each(|place| when(place.exists, || store(place))));
        };
        let beta = CoefficientArg::read::<f32>(arg.part(|arg| &arg.beta), c.dtype);
        let accumulate = || {
            let add = |places: Vec<Place>| {
                let old: Vec<_> = places.iter().map(|place| load_or_zero(place.exists, c.dtype, place.at)).collect();
                for (place, old) in places.iter().zip(old) {
                    when(place.exists, || (term(place) + beta.scale(old)).store(c.dtype, place.at));
                }
            };
            // One trip to memory either way, and no more instructions than a small tile needs.
            let is_small = self.extent[1].le(step * BURST);
            branch(is_small, || in_bursts(BURST, &add), || in_bursts(SIDE * SIDE / THREADS, &add));
        };
        branch(
            arg.get(|arg| &arg.is_partial).ne(0),
            || overwrite(&|place| place.at.store(place.sum.load::<f32>())),
            || branch(beta.is_zero(), || overwrite(&|place| term(place).store(c.dtype, place.at)), accumulate),
        );
    }
}

/// An element of c, unless it lies beyond the thread's last.
struct Place {
    exists: Val<bool>,
    sum: Shared,
    at: Global,
}
