//! From an operation to calls of cuBLAS. Nothing here needs the library or a GPU.
//!
//! A method that returns an `Option` gives `None` for what cuBLAS cannot do, or cannot be trusted to do
//! as we promise. Our kernels then get the whole operation. Only products and solves of whole matrices
//! copy their operands to suit cuBLAS: anywhere else, a copy would take as long as the work.

mod elementwise;
mod layout;
mod level2;
mod level3;
mod product;
mod reduce;
#[cfg(test)]
mod tests;
mod triangular;

use num_complex::Complex64;
use smallvec::SmallVec;
use warpblas_core::{Batch, Coefficient, DType, Map, MathMode, Mirror, Op, Operand};
use warpblas_kernels::Resources;

use self::triangular::Action;
use super::WORKSPACE_BYTES;
use super::arguments::Scalar;
use super::routines::{Call, Routine};

/// The largest copy of an operand. It is fixed, so that free memory has no say in who computes.
const MOST_COPY_BYTES: usize = 1 << 30;

/// The most matrices in one call. cuBLAS counts them in a dimension of the grid that stops at 65535;
/// a multiple of 16 leaves every part of a batch as aligned as the first.
const MOST_IN_BATCH: usize = 65520;

/// A share of an operation.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Part {
    Cublas(Call),
    /// For our kernels.
    Native(Box<Op>),
}

/// The shares in stream order, and the scratch that holds cuBLAS's workspace and then any copies.
#[derive(Debug)]
pub(super) struct Outline {
    pub parts: SmallVec<[Part; 1]>,
    pub scratch_bytes: usize,
}

/// Divides `op` between cuBLAS and our kernels. Neither the address nor the limit of the scratch decides anything.
pub(super) fn outline(op: &Op, resources: Resources<'_>) -> Outline {
    let mut planner = Planner {
        scratch: resources.scratch,
        unguarded: resources.forced == Some("cublas"),
        outline: Outline { parts: SmallVec::new(), scratch_bytes: WORKSPACE_BYTES },
    };
    match op.simplified().and_then(|op| planner.op(op)) {
        Some(()) => planner.outline,
        None => Outline { parts: [Part::Native(Box::new(*op))].into(), scratch_bytes: 0 },
    }
}

struct Planner {
    scratch: u64,
    /// For benchmarks: whether to call cuBLAS's nrm2, iamax and iamin although their results differ from ours.
    unguarded: bool,
    outline: Outline,
}

impl Planner {
    fn op(&mut self, op: Op) -> Option<()> {
        match op {
            Op::Map(map) => self.map(map),
            Op::Rotate(rotate) => self.rotate(rotate),
            Op::Reduce(reduce) => self.reduce(reduce),
            Op::Product(product) => self.product(product),
            Op::Matmul(matmul) => self.matmul(matmul),
            // cuBLAS's groups need their sizes on the host.
            Op::Grouped(_) => None,
            Op::TriangularProduct(triangular) => self.triangular(Action::Multiply, triangular),
            Op::Solve(triangular) => self.triangular(Action::Solve, triangular),
            Op::Scaling(_) | Op::Weighted(_) => None,
            Op::Factoring(_) => None,
            // cuBLAS does not say how these scale, or which of rotmg's parameters it writes.
            Op::Givens(_) | Op::ModifiedGivens(_) => None,
        }
    }

    fn call(&mut self, routine: Routine, dtype: DType, twin: bool, math: MathMode) -> Option<()> {
        let call = Call { routine, dtype, twin, math };
        call.exists().then(|| self.outline.parts.push(Part::Cublas(call)))
    }

    fn native(&mut self, map: Map) {
        self.outline.parts.push(Part::Native(Box::new(Op::Map(map))));
    }

    /// Copies the stored elements as they are, a Hermitian diagonal's imaginary parts too.
    fn copy(&mut self, from: Operand, to: Operand, count: usize) {
        self.native(Map::copy(from.mirrored(Mirror::None), to.mirrored(Mirror::None), count));
    }

    /// Scratch for `count` column-major matrices with the shape and structure of `like`.
    fn temporary(&mut self, like: Operand, dtype: DType, count: usize) -> Option<Operand> {
        let bytes = [like.rows, like.cols, count].into_iter().try_fold(dtype.bytes(), usize::checked_mul);
        let bytes = bytes.filter(|&bytes| bytes <= MOST_COPY_BYTES)?;
        let address = self.scratch.wrapping_add(self.outline.scratch_bytes as u64);
        self.outline.scratch_bytes += bytes.next_multiple_of(256);
        Some(Operand { structure: like.structure, ..Operand::contiguous(address, dtype, like.rows, like.cols) })
    }

    /// `input` if it `fits`, or else a column-major copy with any conjugation carried out.
    fn fitted(&mut self, input: Operand, count: usize, fits: bool) -> Option<Operand> {
        if fits {
            return Some(input);
        }
        // A map cannot leave out a diagonal.
        require(!input.structure.unit_diagonal)?;
        let repeats = input.batch == Batch::Strided(0);
        let count = if repeats { 1 } else { count };
        let copy = self.temporary(input, input.dtype, count)?;
        self.copy(input, copy, count);
        Some(if repeats { Operand { batch: input.batch, ..copy } } else { copy })
    }

    /// Lets `body` work on a column-major stand-in for `output`, which starts as a copy if it `is_read`.
    fn through_copy(
        &mut self,
        output: Operand,
        dtype: DType,
        count: usize,
        is_read: bool,
        body: impl FnOnce(&mut Self, Operand) -> Option<()>,
    ) -> Option<()> {
        let stand_in = self.temporary(output, dtype, count)?;
        if is_read {
            self.copy(output, stand_in, count);
        }
        body(self, stand_in)?;
        self.copy(stand_in, output, count);
        Some(())
    }
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn on_host(coefficient: Coefficient) -> Option<Complex64> {
    if let Coefficient::Host(value) = coefficient { Some(value) } else { None }
}

fn scalar(coefficient: Coefficient, dtype: DType) -> Option<Scalar> {
    on_host(coefficient).map(|value| Scalar::of(value, dtype))
}

/// Where each call's share of a batch starts, and how many matrices it has.
fn shares(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).step_by(MOST_IN_BATCH).map(move |first| (first, MOST_IN_BATCH.min(count - first)))
}

/// cuBLAS cannot see the addresses in a list, and its TF32 kernels take them to be multiples of 16.
fn math_for_lists(math: MathMode) -> MathMode {
    if math == MathMode::Fast { MathMode::Default } else { math }
}
