//! From an operation to calls of cuBLAS. Nothing here needs the library or a GPU.
//!
//! Each method that returns an `Option` gives `None` for what cuBLAS cannot do, or cannot be trusted
//! to do as we promise. Our kernels then get the whole operation.

mod gemm;
mod layout;
mod product;

use smallvec::SmallVec;
use warpblas_core::{Batch, DType, Map, MathMode, Op, Operand};

use super::WORKSPACE_BYTES;
use super::routines::{Call, Routine};

/// The largest copy of an operand. It is fixed, so that free memory has no say in who computes.
const MOST_COPY_BYTES: usize = 1 << 30;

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

/// Divides `op` between cuBLAS and our kernels. The address of the scratch decides nothing.
pub(super) fn outline(op: &Op, scratch: u64) -> Outline {
    let mut planner = Planner { scratch, outline: Outline { parts: SmallVec::new(), scratch_bytes: WORKSPACE_BYTES } };
    let planned = match op.simplified() {
        Some(Op::Product(product)) => planner.product(product),
        _ => None,
    };
    match planned {
        Some(()) => planner.outline,
        None => Outline { parts: [Part::Native(Box::new(*op))].into(), scratch_bytes: 0 },
    }
}

struct Planner {
    scratch: u64,
    outline: Outline,
}

impl Planner {
    fn call(&mut self, routine: Routine, dtype: DType, math: MathMode) -> Option<()> {
        self.outline.parts.push(Part::Cublas(Call { routine, dtype, math }));
        Some(())
    }

    fn map(&mut self, map: Map) {
        self.outline.parts.push(Part::Native(Box::new(Op::Map(map))));
    }

    /// Scratch for `count` column-major matrices with the shape and structure of `like`.
    fn temporary(&mut self, like: Operand, dtype: DType, count: usize) -> Option<Operand> {
        let bytes = [like.rows, like.cols, count].into_iter().try_fold(dtype.bytes(), usize::checked_mul);
        let bytes = bytes.filter(|&bytes| bytes <= MOST_COPY_BYTES)?;
        let address = self.scratch.wrapping_add(self.outline.scratch_bytes as u64);
        self.outline.scratch_bytes += bytes.next_multiple_of(256);
        Some(Operand { structure: like.structure, ..Operand::contiguous(address, dtype, like.rows, like.cols) })
    }

    /// A column-major copy of an input, with any conjugation carried out.
    fn copy_of(&mut self, input: Operand, count: usize) -> Option<Operand> {
        let repeats = input.batch == Batch::Strided(0);
        let count = if repeats { 1 } else { count };
        let copy = self.temporary(input, input.dtype, count)?;
        self.map(Map::copy(input, copy, count));
        Some(if repeats { Operand { batch: input.batch, ..copy } } else { copy })
    }
}
