//! What is done to a few tiles.

use smallvec::SmallVec;
use warpblas_core::Operand;

use super::action::Action;
use super::home::bytes_of;
use super::view::Block;
use crate::{Handle, Result};

/// A user's closure, whose borrows outlive the scope's threads.
pub(super) type Closure = Box<dyn FnOnce(&Handle, &[Operand]) -> Result<()> + Send>;

pub(super) enum Body {
    /// Its matrices are indices into the task's uses.
    Action(Action<usize>),
    User(Closure),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Read,
    Update,
    /// The elements of the view are written and not read.
    Overwrite,
    /// It is workspace, which is never loaded or stored. Each worker has its own.
    Scratch,
}

/// A task's use of one tile.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub tile: Block,
    pub mode: Mode,
}

impl Use {
    pub fn writes(&self) -> bool {
        matches!(self.mode, Mode::Update | Mode::Overwrite)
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
    pub fn new(name: &'static str, action: Action<Block>) -> Self {
        let (mut uses, written) = (SmallVec::new(), if action.reads_output() { Mode::Update } else { Mode::Overwrite });
        let body = Body::Action(action.map(|tile, is_output| {
            uses.push(Use { tile, mode: if is_output { written } else { Mode::Read } });
            uses.len() - 1
        }));
        let operations = action.map(|tile, _| tile.shape).operations();
        // These two are chains of small kernels.
        let slowness = match action {
            Action::Solve { .. } => 3.0,
            Action::Factor { .. } => 20.0,
            _ => 1.0,
        };
        Self::costing(name, uses, body, operations * slowness)
    }

    /// A user's task is taken to be as long as a product of its first tile and that tile's transpose.
    pub fn of_user(name: &'static str, uses: SmallVec<[Use; 3]>, closure: Closure) -> Self {
        let [rows, cols] = uses.first().map_or([0; 2], |first| [first.tile.shape.rows, first.tile.shape.cols]);
        Self::of_closure(name, uses, closure, 2.0 * rows as f64 * cols as f64 * rows.min(cols) as f64)
    }

    /// One that takes as long as a product of so many `operations`.
    pub fn of_closure(name: &'static str, uses: SmallVec<[Use; 3]>, closure: Closure, operations: f64) -> Self {
        Self::costing(name, uses, Body::User(closure), operations)
    }

    fn costing(name: &'static str, uses: SmallVec<[Use; 3]>, body: Body, operations: f64) -> Self {
        let bytes: usize =
            uses.iter().filter(|used| used.mode != Mode::Scratch).map(|used| bytes_of(&used.tile.shape)).sum();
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
