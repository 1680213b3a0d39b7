//! Which launches quantise a matrix, or make it again.

use warpblas_core::{Coefficient, DType, Map, Op, Operand, Result, SCALE_BLOCK, Scaling};

use super::Planner;
use super::shapes::per_grid;
use crate::quantize::{Largest, Quantizer, Scheme};

/// A longer row is too much for one block, and for the cache to keep between its two readings.
const LONGEST_ROW: usize = 1 << 16;

impl Planner<'_> {
    pub(super) fn scaling(&mut self, op: Scaling) -> Result<()> {
        let op = op.along_rows();
        if !op.dequantizes && op.block == [1, Scaling::WHOLE] && op.values.cols <= LONGEST_ROW && !Quantizer::turns(&op)
        {
            return self.launch_scaling(Quantizer { scheme: Scheme::Rows, dtype: op.values.dtype }, &op, Largest::Own);
        }
        let tiles = |planner: &mut Self, largest| {
            folded(op).try_for_each(|part| planner.launch_scaling(Quantizer::tiles(&part), &part, largest))
        };
        if op.dequantizes || !op.block.contains(&Scaling::WHOLE) {
            return tiles(self, Largest::Own);
        }
        let count = op.scales.rows * op.scales.cols;
        self.with_scratch(count.saturating_mul(4), |planner, largest| {
            planner.op(Op::Map(Map::rescale(
                Operand::contiguous(largest, DType::F32, count, 1),
                Coefficient::ZERO,
                1,
            )))?;
            tiles(planner, Largest::Leave(largest))?;
            tiles(planner, Largest::Fetch(largest))
        })
    }

    fn launch_scaling(&mut self, kernel: Quantizer, op: &Scaling, largest: Largest) -> Result<()> {
        per_grid(kernel.blocks(op).max(op.values.cols.div_ceil(SCALE_BLOCK)))?;
        self.push(kernel, kernel.launch(op, largest));
        Ok(())
    }
}

/// A long vector would leave all but one row of each tile empty, so it becomes a matrix of one block's width, and
/// a rest. Any other `op` stays as it is.
fn folded(op: Scaling) -> impl Iterator<Item = Scaling> {
    let (len, [_, width]) = (op.values.cols, op.block);
    if op.values.rows > 1 || len <= LONGEST_ROW || width == 1 {
        return [Some(op), None].into_iter().flatten();
    }
    let part = |start: usize, [rows, cols]: [usize; 2]| {
        let [values, codes] = [op.values, op.codes].map(|vector| {
            let row_stride = vector.col_stride.wrapping_mul(SCALE_BLOCK as isize);
            Operand { rows, row_stride, ..vector.block(0..1, start..start + cols) }
        });
        let (scales, block) = match width {
            SCALE_BLOCK => (op.scales.block(0..1, start / width..start / width + rows).t(), [1, width]),
            _ => (op.scales, [width; 2]),
        };
        (cols > 0).then_some(Scaling { values, codes, scales, block, ..op })
    };
    let rest = len % SCALE_BLOCK;
    [part(0, [len / SCALE_BLOCK, SCALE_BLOCK]), part(len - rest, [1, rest])].into_iter().flatten()
}
