//! What a call does to its matrices, and equally what a task does to its tiles.

use std::convert::Infallible;

use smallvec::SmallVec;
use warpblas_core::{Coefficient, Formula, Map, Op, Operand, Product, Triangular};

use crate::handle::Call;
use crate::{Handle, Result};

/// An operation on matrices that need have no address yet. `M` is a routine's argument, then a block of tiles, and
/// an [`Operand`] once a worker holds those tiles.
#[derive(Clone, Copy)]
pub(super) enum Action<M> {
    /// `c = alpha a b + beta c`, as [`Product`] says.
    Product { alpha: Coefficient, a: M, b: M, beta: Coefficient, c: M, symmetrized: bool },
    /// `b = alpha a b`, for a triangular `a`.
    Multiply { alpha: Coefficient, a: M, b: M },
    /// `b = alpha inverse(a) b`, for a triangular `a`.
    Solve { alpha: Coefficient, a: M, b: M },
    /// A lower triangle becomes its Cholesky factor. An error counts columns from `first_column`.
    Factor { a: M, first_column: usize },
    /// `y = x`.
    Copy { x: M, y: M },
    /// `y += alpha x`.
    Add { alpha: Coefficient, x: M, y: M },
    /// `x = alpha x`, even if `alpha` is zero.
    Scale { alpha: Coefficient, x: M },
    /// `x = beta x`, where zero overwrites.
    Rescale { beta: Coefficient, x: M },
}

impl<M: Copy> Action<M> {
    /// The same on other matrices. `f` gets the inputs and then the output, and whether each is the output.
    pub fn try_map<N, E>(self, mut f: impl FnMut(M, bool) -> Result<N, E>) -> Result<Action<N>, E> {
        Ok(match self {
            Self::Product { alpha, a, b, beta, c, symmetrized } => {
                Action::Product { alpha, a: f(a, false)?, b: f(b, false)?, beta, c: f(c, true)?, symmetrized }
            }
            Self::Multiply { alpha, a, b } => Action::Multiply { alpha, a: f(a, false)?, b: f(b, true)? },
            Self::Solve { alpha, a, b } => Action::Solve { alpha, a: f(a, false)?, b: f(b, true)? },
            Self::Factor { a, first_column } => Action::Factor { a: f(a, true)?, first_column },
            Self::Copy { x, y } => Action::Copy { x: f(x, false)?, y: f(y, true)? },
            Self::Add { alpha, x, y } => Action::Add { alpha, x: f(x, false)?, y: f(y, true)? },
            Self::Scale { alpha, x } => Action::Scale { alpha, x: f(x, true)? },
            Self::Rescale { beta, x } => Action::Rescale { beta, x: f(x, true)? },
        })
    }

    pub fn map<N>(self, mut f: impl FnMut(M, bool) -> N) -> Action<N> {
        let Ok(action) = self.try_map(|matrix, is_output| Ok::<_, Infallible>(f(matrix, is_output)));
        action
    }

    pub fn inputs(self) -> SmallVec<[M; 2]> {
        let mut inputs = SmallVec::new();
        self.map(|matrix, is_output| inputs.extend((!is_output).then_some(matrix)));
        inputs
    }

    pub fn output(self) -> M {
        match self {
            Self::Product { c, .. } => c,
            Self::Multiply { b, .. } | Self::Solve { b, .. } => b,
            Self::Factor { a, .. } => a,
            Self::Copy { y, .. } | Self::Add { y, .. } => y,
            Self::Scale { x, .. } | Self::Rescale { x, .. } => x,
        }
    }

    pub fn reads_output(self) -> bool {
        match self {
            Self::Product { beta, .. } | Self::Rescale { beta, .. } => beta != Coefficient::ZERO,
            Self::Copy { .. } => false,
            _ => true,
        }
    }
}

impl Action<Operand> {
    /// What does the work of `op`, if the runtime can.
    pub fn of(op: &Op) -> Option<Self> {
        Some(match *op {
            _ if op.count() != 1 => return None,
            Op::Product(Product { alpha, a, b, beta, c, symmetrized, .. }) => {
                Self::Product { alpha, a, b, beta, c, symmetrized }
            }
            Op::TriangularProduct(Triangular { alpha, a, b, .. }) => Self::Multiply { alpha, a, b },
            Op::Solve(Triangular { alpha, a, b, .. }) => Self::Solve { alpha, a, b },
            Op::Map(Map { out, formula: Formula::Copy { x }, .. }) if x.dtype == out.dtype => Self::Copy { x, y: out },
            Op::Map(Map { out, formula: Formula::Combine { alpha: Coefficient::ZERO, beta, y, .. }, .. })
                if y == out =>
            {
                Self::Rescale { beta, x: out }
            }
            _ => return None,
        })
    }

    /// Its real floating-point operations.
    pub fn operations(self) -> f64 {
        let output = self.output();
        let stored = output.rows as f64 * output.cols as f64 * if output.structure.is_general() { 1.0 } else { 0.5 };
        let each = match self {
            Self::Product { a, symmetrized, .. } => a.cols * if symmetrized { 4 } else { 2 },
            Self::Multiply { a, .. } | Self::Solve { a, .. } => a.cols,
            Self::Factor { a, .. } => a.cols * 2 / 3,
            _ => 1,
        };
        stored * each as f64 * if output.dtype.is_complex() { 4.0 } else { 1.0 }
    }

    /// Queues it. Its operands are the device's, and nothing else is using them.
    pub fn run(self, routine: &'static str, blas: &Handle) -> Result<()> {
        let (call, count, math) = (Call::new(blas, routine), 1, blas.math_mode());
        let map = |out, formula| Op::Map(Map { out, formula, count });
        call.run(match self {
            Self::Product { alpha, a, b, beta, c, symmetrized } => {
                Op::Product(Product { alpha, a, b, beta, c, symmetrized, count, math })
            }
            Self::Multiply { alpha, a, b } => Op::TriangularProduct(Triangular { alpha, a, b, count, math }),
            Self::Solve { alpha, a, b } => Op::Solve(Triangular { alpha, a, b, count, math }),
            Self::Factor { a, first_column } => return blas.factor_tile(routine, a, first_column),
            Self::Copy { x, y } => map(y, Formula::Copy { x }),
            Self::Add { alpha, x, y } => map(y, Formula::Combine { alpha, x, beta: Coefficient::ONE, y }),
            Self::Scale { alpha, x } => map(x, Formula::Scale { alpha }),
            Self::Rescale { beta, x } => Op::Map(Map::rescale(x, beta, count)),
        })
    }
}
