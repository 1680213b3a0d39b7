//! From sums in registers to c, through shared memory so that neighbouring threads write neighbours in a column.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Product};
use warpblas_ptx::build::*;

use super::{SIDE, TARGET, THREADS};
use crate::parts::{Access, CoefficientArg, Matrix, MatrixArg, Number, clamped, spaced};
use crate::tile::epilogue::{Epilogue, Site};
use crate::tile::fragment;

/// The padding puts the sums that a warp writes at once into different banks.
const PITCH: u32 = 4 * (SIDE + 4);
/// The elements that a thread takes at once, unless it has more to read.
const BURST: u32 = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct OutputArg {
    pub c: MatrixArg,
    pub coefficients: [CoefficientArg; 2],
    /// The logarithm of the threads that share a column.
    sharer_shift: u32,
    is_partial: u32,
}

impl OutputArg {
    pub fn new(product: &Product, is_partial: bool) -> Self {
        let sharer_shift = product.c.rows.min(SIDE as usize).next_power_of_two().ilog2();
        let coefficients = [product.alpha.into(), product.beta.into()];
        Self { c: product.c.into(), coefficients, sharer_shift, is_partial: is_partial.into() }
    }
}

/// A block's tile of c.
pub(super) struct Output {
    arg: Param<OutputArg>,
    pub c: Matrix,
    corner: [Val<i64>; 2],
    /// Its rows and columns that exist.
    pub extent: [Val<u32>; 2],
}

impl Output {
    pub fn new(arg: Param<OutputArg>, dtype: DType, matrix: Val<i64>, corner: [Val<i64>; 2]) -> Self {
        let c = Matrix::in_batch(arg.part(|arg| &arg.c), dtype, matrix);
        Self { arg, c, corner, extent: [c.rows - corner[0], c.cols - corner[1]].map(|left| clamped(left, SIDE)) }
    }

    /// Every thread calls it, with its warp's sums at `own`, once no warp reads `shared` any more.
    pub fn write(&self, shared: Shared, own: [Val<u32>; 2], sums: &[[Var<f32>; 4]; 4]) {
        let (arg, c, [row, col]) = (self.arg, &self.c, fragment::sum_place(0));
        let first = shared.offset((own[0] + row) * 4 + (own[1] + col) * PITCH);
        for ([down, across], sum) in (0..).map(fragment::sum_offset).zip(sums.as_flattened()) {
            first.offset(down * 4 + across * PITCH).store(sum.get());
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
        let epilogue = Epilogue::<f32>::new(TARGET, c.dtype, arg.part(|arg| &arg.coefficients));
        let in_bursts = |epilogue: Epilogue<f32>, dtype: DType, reads: bool, burst: u32| {
            let next = Var::new(top.address());
            for_range(0, turns, burst, |first| {
                let addresses = spaced(Global::at(next.get()), gap, burst + 1);
                next.set(addresses[burst as usize].address());
                let site = |(turn, at)| Site::new(at, if turn == 0 { val(true) } else { (turns - first).gt(turn) });
                let sites = Vec::from_iter((0..burst).zip(addresses).map(site));
                epilogue.update_lazily(reads, Access::single(dtype), &sites, |turn| {
                    vec![Number::real(shared.offset(sums + (first + turn as u32) * (step * PITCH)).load())]
                });
            });
        };
        let update = |reads: bool, burst: u32| in_bursts(epilogue, c.dtype, reads, burst);
        // One trip to memory either way, and no more instructions than a small tile needs.
        let accumulate =
            || branch(self.extent[1].le(step * BURST), || update(true, BURST), || update(true, SIDE * SIDE / THREADS));
        branch(
            arg.get(|arg| &arg.is_partial).ne(0),
            || in_bursts(epilogue.without_alpha_if(val(true)), DType::F32, false, BURST),
            || branch(epilogue.reads_addend, accumulate, || update(false, BURST)),
        );
    }
}
