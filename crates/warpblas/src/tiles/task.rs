//! What is done to a few tiles.

use smallvec::SmallVec;
use warpblas_core::{Coefficient, Formula, Map, Op, Operand, Product, Triangular};

use super::home::bytes_of;
use super::view::Block;
use crate::handle::Call;
use crate::{Handle, Result};

/// What a call does to its matrices, and equally what a task does to its tiles. The output comes last.
#[derive(Clone, Copy)]
pub(super) enum Action {
    /// `c = alpha a b + beta c`, as [`Product`] says.
    Product { alpha: Coefficient, beta: Coefficient, symmetrized: bool },
    /// `b = alpha a b`, for a triangular `a`.
    Multiply { alpha: Coefficient },
    /// `b = alpha inverse(a) b`, for a triangular `a`.
    Solve { alpha: Coefficient },
    /// A lower triangle becomes its Cholesky factor. An error counts columns from `first_column`.
    Factor { first_column: usize },
    /// `y = x`.
    Copy,
    /// `y += alpha x`.
    Add { alpha: Coefficient },
    /// `x = alpha x`, even if `alpha` is zero.
    Scale { alpha: Coefficient },
    /// `x = beta x`, where zero overwrites.
    Rescale { beta: Coefficient },
}

impl Action {
    pub fn reads_output(self) -> bool {
        match self {
            Self::Product { beta, .. } | Self::Rescale { beta } => beta != Coefficient::ZERO,
            Self::Copy => false,
            _ => true,
        }
    }

    /// Real floating-point operations, on operands of these shapes.
    pub fn operations(self, first: &Operand, output: &Operand) -> f64 {
        let stored = output.rows as f64 * output.cols as f64 * if output.structure.is_general() { 1.0 } else { 0.5 };
        let each = match self {
            Self::Product { symmetrized, .. } => first.cols * if symmetrized { 4 } else { 2 },
            Self::Multiply { .. } | Self::Solve { .. } => first.cols,
            Self::Factor { .. } => first.cols * 2 / 3,
            _ => 1,
        };
        stored * each as f64 * if output.dtype.is_complex() { 4.0 } else { 1.0 }
    }

    /// Queues it on operands that are the device's and that nothing else is using.
    pub fn run(self, routine: &'static str, blas: &Handle, operands: &[Operand]) -> Result<()> {
        let (first, out, count, math) = (operands[0], operands[operands.len() - 1], 1, blas.math_mode());
        let map = |formula| Op::Map(Map { out, formula, count });
        Call::new(blas, routine).run(match self {
            Self::Product { alpha, beta, symmetrized } => {
                Op::Product(Product { alpha, a: first, b: operands[1], beta, c: out, symmetrized, count, math })
            }
            Self::Multiply { alpha } => Op::TriangularProduct(Triangular { alpha, a: first, b: out, count, math }),
            Self::Solve { alpha } => Op::Solve(Triangular { alpha, a: first, b: out, count, math }),
            Self::Factor { first_column } => return Call::new(blas, routine).factor(out, first_column),
            Self::Copy => map(Formula::Copy { x: first }),
            Self::Add { alpha } => map(Formula::Combine { alpha, x: first, beta: Coefficient::ONE, y: out }),
            Self::Scale { alpha } => map(Formula::Scale { alpha }),
            Self::Rescale { beta } => Op::Map(Map::rescale(out, beta, count)),
        })
    }
}

/// A user's closure, whose borrows outlive the scope's threads.
pub(super) type Closure = Box<dyn FnOnce(&Handle, &[Operand]) -> Result<()> + Send>;

pub(super) enum Body {
    Action(Action),
    User(Closure),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Read,
    Update,
    /// The elements of the view are written and not read.
    Overwrite,
}

/// A task's use of one tile.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub tile: Block,
    pub mode: Mode,
}

impl Use {
    pub fn writes(&self) -> bool {
        self.mode != Mode::Read
    }
}

pub(super) struct Task {
    pub name: &'static str,
    /// A tile may be read twice, but one that is written occurs once.
    pub uses: SmallVec<[Use; 3]>,
    pub body: Body,
    /// An estimate of its time, as the operations that a product would do meanwhile.
    pub cost: f64,
}

/// What a GPU computes while it launches a kernel, and while it streams one byte of its memory.
const LAUNCH_COST: f64 = 1e8;
const BYTE_COST: f64 = 16.0;

impl Task {
    pub fn new(name: &'static str, action: Action, tiles: &[Block]) -> Self {
        let mut uses: SmallVec<_> = tiles.iter().map(|&tile| Use { tile, mode: Mode::Read }).collect();
        let output: &mut Use = uses.last_mut().expect("every action has an output");
        output.mode = if action.reads_output() { Mode::Update } else { Mode::Overwrite };
        let operations = action.operations(&tiles[0].shape, &output.tile.shape);
        // These two are chains of small kernels.
        let slowness = match action {
            Action::Solve { .. } => 3.0,
            Action::Factor { .. } => 20.0,
            _ => 1.0,
        };
        Self::costing(name, uses, Body::Action(action), operations * slowness)
    }

    /// A user's task is taken to be as long as a product of its first tile and that tile's transpose.
    pub fn of_user(name: &'static str, uses: SmallVec<[Use; 3]>, closure: Closure) -> Self {
        let [rows, cols] = uses.first().map_or([0; 2], |first| [first.tile.shape.rows, first.tile.shape.cols]);
        Self::costing(name, uses, Body::User(closure), 2.0 * rows as f64 * cols as f64 * rows.min(cols) as f64)
    }

    fn costing(name: &'static str, uses: SmallVec<[Use; 3]>, body: Body, operations: f64) -> Self {
        let bytes: usize = uses.iter().map(|used| bytes_of(&used.tile.shape)).sum();
        Self { name, uses, body, cost: LAUNCH_COST + operations.max(BYTE_COST * bytes as f64) }
    }

    /// Its uses, with each tile once.
    pub fn distinct_uses(&self) -> impl Iterator<Item = &Use> {
        let is_first = |&(index, used): &(usize, &Use)| {
            self.uses[..index].iter().all(|earlier| earlier.tile.corner != used.tile.corner)
        };
        self.uses.iter().enumerate().filter(is_first).map(|(_, used)| used)
    }

    /// The matrices that it writes.
    pub fn outputs(&self) -> impl Iterator<Item = usize> {
        self.uses.iter().filter(|used| used.writes()).map(|used| used.tile.corner.matrix)
    }
}
