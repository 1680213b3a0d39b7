//! Where the scales of an FP8 input's blocks are.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{BlockScales, Matmul};
use warpblas_ptx::build::*;

use crate::parts::{Number, NumberVar, Precision, batch_in_bytes, member_offset};

/// [`BlockScales`], or their absence, as a kernel parameter. Strides are in bytes.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct BlockScalesArg {
    address: u64,
    batch_stride: i64,
    /// Zero unless the batch is a list.
    table: u64,
    line_stride: i64,
    depth_stride: i64,
    skipped: u32,
    /// The logarithm of the lines that share a scale.
    shift: u32,
}

impl BlockScalesArg {
    /// Those of a and of b.
    pub fn of(matmul: &Matmul) -> [Self; 2] {
        let arg = |scales @ BlockScales { address, lines, skipped, line_stride, depth_stride, .. }| {
            let (batch_stride, table) = batch_in_bytes(&scales.first());
            let [line_stride, depth_stride] = [line_stride, depth_stride].map(|stride| (stride as i64).wrapping_mul(4));
            Self { address, batch_stride, table, line_stride, depth_stride, skipped, shift: lines.ilog2() }
        };
        matmul.block_scales.map_or([Self::zeroed(); 2], |both| both.map(arg))
    }

    pub fn is_present(arg: Param<Self>) -> Val<bool> {
        (arg.get(|arg| &arg.address) | arg.get(|arg| &arg.table)).ne(0)
    }
}

/// The scales of one matrix of a batch, inside a kernel.
#[derive(Clone, Copy)]
pub(crate) struct ScaleGrid {
    arg: Param<BlockScalesArg>,
    origin: Global,
    /// The last line that has a scale. Those beyond it, whose sums nobody wants, get the same.
    last: Val<i64>,
}

impl ScaleGrid {
    /// For matrix number `index`, which has so many `lines`.
    pub fn new(arg: Param<BlockScalesArg>, index: Val<i64>, lines: Val<i64>) -> Self {
        let offset = member_offset(index, arg.get(|arg| &arg.table), arg.get(|arg| &arg.batch_stride));
        Self { arg, origin: Global::at(arg.get(|arg| &arg.address)).offset(offset), last: lines - 1 }
    }

    /// The address of the scale for a `line`, in this `block` of k.
    pub fn at(&self, line: Val<i64>, block: Val<i64>) -> Global {
        let arg = self.arg;
        let down = (line.min(self.last) + arg.get(|arg| &arg.skipped).cast::<i64>()) >> arg.get(|arg| &arg.shift);
        self.origin.offset(down * arg.get(|arg| &arg.line_stride)).offset(block * arg.get(|arg| &arg.depth_stride))
    }
}

/// Adds the `sums` of one block of k to the `totals`, times the scales of their rows and columns. Both run down the columns.
pub(crate) fn add_scaled<F: Precision>(
    totals: &[NumberVar<F>],
    sums: &[NumberVar<F>],
    [rows, cols]: &[Vec<Var<f32>>; 2],
) {
    let factors = cols.iter().flat_map(|col| rows.iter().map(|row| (row.get() * col.get()).cast::<F>()));
    for ((total, sum), factor) in totals.iter().zip(sums).zip(factors) {
        total.set(sum.get().mul_add(Number::real(factor), total.get()));
    }
}
