//! Applies block scales to the panels of a product, which have been widened to `f32` and have no gaps in their columns.
//! Each panel starts at a `k` that is a multiple of the block.

use std::slice::from_raw_parts_mut;

use warpblas_core::{BlockScales, Operand, SCALE_BLOCK};

use crate::direct::AddSums;
use crate::line::{address_of, vectorized};
use crate::number::load;
use crate::pool;

/// For a panel of `a`.
pub unsafe fn scale_rows(panel: &Operand, scales: &BlockScales, k: usize) {
    let mut factors = [0f32; SCALE_BLOCK];
    for rows in pool::pieces(0..panel.rows, SCALE_BLOCK) {
        for cols in pool::pieces(0..panel.cols, SCALE_BLOCK) {
            // SAFETY: the caller's promise.
            unsafe {
                rows.clone().zip(&mut factors).for_each(|(row, to)| *to = load(scales.address_of(row, k + cols.start)));
                for col in cols {
                    let values = from_raw_parts_mut(address_of(panel, rows.start, col) as *mut f32, rows.len());
                    values.iter_mut().zip(&factors).for_each(|(value, factor)| *value *= factor);
                }
            }
        }
    }
}

/// For a panel of `b`.
pub unsafe fn scale_columns(panel: &Operand, scales: &BlockScales, k: usize) {
    for col in 0..panel.cols {
        // SAFETY: the caller's promise.
        unsafe { scale_line(from_raw_parts_mut(address_of(panel, 0, col) as *mut f32, panel.rows), scales, col, k) };
    }
}

unsafe fn scale_line(values: &mut [f32], scales: &BlockScales, line: usize, k: usize) {
    vectorized(
        #[inline(always)]
        || {
            for (k, values) in (k..).step_by(SCALE_BLOCK).zip(values.chunks_mut(SCALE_BLOCK)) {
                // SAFETY: the caller's promise.
                let factor: f32 = unsafe { load(scales.address_of(line, k)) };
                values.iter_mut().for_each(|value| *value *= factor);
            }
        },
    );
}

/// [`AddSums`] for a panel of `a` that has not been widened. `spare` is as long as `x`.
pub unsafe fn add_sums(
    add: AddSums,
    sums: *mut f32,
    (panel, scales, k): (&Operand, &BlockScales, usize),
    x: *const f32,
    spare: *mut f32,
) {
    let mut top = 0;
    while top < panel.rows {
        let rows = top..panel.rows.min(top + SCALE_BLOCK - (top + scales.skipped as usize) % SCALE_BLOCK);
        top = rows.end;
        // `add` works on whole vectors, which here could reach into the next rows' sums.
        let mut own = [0f32; SCALE_BLOCK];
        // SAFETY: the caller's promise. `x` is filled to whole vectors.
        unsafe {
            let sums = from_raw_parts_mut(sums.add(rows.start), rows.len());
            if scales.lines > 1 {
                // These rows share their scales, so those go into the vector, and the matrix is read as if it had none.
                spare.copy_from_nonoverlapping(x, panel.cols.next_multiple_of(16));
                scale_line(from_raw_parts_mut(spare, panel.cols), scales, rows.start, k);
                add(own.as_mut_ptr() as u64, &panel.block(rows, 0..panel.cols), spare as u64);
                sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
                continue;
            }
            for cols in pool::pieces(0..panel.cols, SCALE_BLOCK) {
                own.fill(0.0);
                add(own.as_mut_ptr() as u64, &panel.block(rows.clone(), cols.clone()), x.add(cols.start) as u64);
                for ((row, sum), own) in rows.clone().zip(sums.iter_mut()).zip(own) {
                    *sum += own * load::<f32>(scales.address_of(row, k + cols.start));
                }
            }
        }
    }
}
