//! What a 16-bit product costs when warps work alone.

use warpblas_core::{MathMode, Operand, Product, Result};
use warpblas_ptx::ir::Target;

use super::Planner;
use super::cost::{self, Offer, only_if};
use super::shapes::has_aligned_columns;
use crate::gemm::shallow::{RESIDENT_WARPS, SIDE, STEP, Shallow};

/// With a longer k, inputs always repay their way through shared memory.
const DEEPEST: usize = 256;
const LAUNCH: f32 = 1230.0;
/// What a warp waits for: each step, each burst of single stores, and the loads of c before a burst.
const STEP_WAIT: f32 = 530.0;
const BURST_WAIT: f32 = 130.0;
const READ_WAIT: f32 = 460.0;
/// What a warp takes of its multiprocessor: in all, for each k, for each burst that reads c, and for each column that
/// shares its sectors with another warp's.
const WARP: f32 = 38.0;
const EACH_K: f32 = 3.65;
const READ: f32 = 53.0;
const SHARED_COLUMN: f32 = 2.7;
/// The share of its time that a wide c takes in addition, as its short columns are written far apart.
const SCATTERING: f32 = 0.3;

impl Planner<'_> {
    /// `product.c` runs down its columns.
    pub(super) fn shallow_offer(&self, product: &Product) -> Option<Offer<()>> {
        let (Product { a, b, c, count, .. }, (major, minor)) = (product, self.gpu.capability);
        let can = c.dtype.is_half()
            && a.cols <= DEEPEST
            && product.math != MathMode::Pedantic
            && Target::Sm80.runs_on(major, minor)
            && [a, b, c].into_iter().all(Operand::is_general)
            && c.rows.max(c.cols).max(Shallow::warps(product)) <= Shallow::MOST;
        if !can {
            return None;
        }
        let (is_aligned, reads) = (has_aligned_columns(c, *count), cost::reads_c(product));
        let bursts = Shallow::bursts(c, is_aligned) as f32;
        let has_gaps = c.rows > SIDE as usize || c.col_stride != c.rows as isize;
        let shared_columns = only_if(has_gaps && !(is_aligned && c.col_stride % 16 == 0), cost::filled(c.cols, SIDE));

        let warps = Shallow::warps(product) as f32 / self.gpu.multiprocessors as f32;
        let waiting =
            a.cols.div_ceil(STEP as usize) as f32 * STEP_WAIT + bursts * (BURST_WAIT + only_if(reads, READ_WAIT));
        let working = WARP
            + a.cols.next_multiple_of(4) as f32 * EACH_K
            + only_if(reads, bursts * READ)
            + shared_columns * SHARED_COLUMN;
        let memory =
            cost::memory_time(product) + only_if(c.rows.min(c.cols) > 128, SCATTERING * cost::output_time(product));
        let time =
            LAUNCH + cost::overlapped([(warps / RESIDENT_WARPS as f32).max(1.0) * waiting, warps * working, memory]);
        self.offer(Shallow { dtype: c.dtype }, (), time)
    }

    pub(super) fn shallow(&mut self, product: &Product) -> Result<()> {
        let kernel = Shallow { dtype: product.c.dtype };
        self.push(kernel, kernel.launch(product));
        Ok(())
    }
}
