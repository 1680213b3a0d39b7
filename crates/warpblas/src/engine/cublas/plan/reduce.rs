//! dot and asum, and for benchmarks nrm2, iamax and iamin.

use warpblas_core::{Reduce, Reduction};

use super::layout::Vector;
use super::{Planner, require};
use crate::engine::cublas::routines::Routine;

impl Planner {
    /// The 16-bit types are left out: cuBLAS would round their results to 16 bits.
    pub(super) fn reduce(&mut self, Reduce { x, reduction, result }: Reduce) -> Option<()> {
        require(!x.is_empty())?;
        let (n, dtype) = (x.rows, x.dtype);
        let routine = match reduction {
            Reduction::Dot { y, sum } => {
                require(sum == dtype && result.is_multiple_of(sum.bytes() as u64))?;
                // dotc conjugates its first vector.
                let (x, y) = if y.conjugate { (y, x) } else { (x, y) };
                let (first, second) = (Vector::unconjugated(x)?, Vector::of(y)?);
                let dot = Routine::Dot(n, first.address, first.inc, second.address, second.inc, result);
                return self.vectors(dot, dtype, x.conjugate);
            }
            Reduction::AbsSum => Routine::Asum,
            // cuBLAS promises nothing of Inf and NaN in these, and it counts from one.
            Reduction::Norm if self.unguarded => Routine::Nrm2,
            Reduction::MaxIndex if self.unguarded => Routine::Iamax,
            Reduction::MinIndex if self.unguarded => Routine::Iamin,
            Reduction::Norm | Reduction::MaxIndex | Reduction::MinIndex | Reduction::Sum => return None,
            Reduction::Position { .. } => return None,
        };
        let x = Vector::unconjugated(x)?;
        self.vectors(routine(n, x.address, x.inc, result), dtype, false)
    }
}
