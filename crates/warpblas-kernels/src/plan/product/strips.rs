//! Products whose b is made in scratch, a strip of columns at a time.

use std::ops::Range;

use warpblas_core::{Matmul, Op, Operand, Product, Result};

use super::candidate::{Arithmetic, Candidate};
use super::{halves_if_too_large, problem_of};
use crate::gemm::hopper::Hopper;
use crate::plan::shapes::ranges;
use crate::plan::{Planner, Resources};
use crate::tile::stream_k::Sharing;

/// Appends the steps that write some columns of b to a matrix.
type Make<'a> = &'a dyn Fn(&mut Planner<'_>, Range<usize>, Operand) -> Result<()>;

impl Candidate {
    /// Whether it can run any strip of its product's columns, and gives them the bits that they have in the whole.
    fn keeps_bits_in_strips(&self) -> bool {
        let is_for_any_shape = match self.arithmetic {
            // Matrix-vector, skinny and small products deal their threads out for one shape, and only invariance rules them out.
            Arithmetic::Fma => self.is_invariant,
            // A survey reads all of b first, and what slices of k leave over gets a kernel for its own shape.
            Arithmetic::SplitF32 => !self.is_surveyed && self.parts == 1,
            _ => true,
        };
        is_for_any_shape && self.manner.sharing == Sharing::None
    }
}

impl Planner<'_> {
    /// Runs `matmul` with the b that `make` writes, in rows of `pitch` elements. If that exceeds the scratch, the kernel that is
    /// chosen for it runs on narrower strips, unless its bits would change.
    pub(in crate::plan) fn with_made_b(&mut self, matmul: &Matmul, pitch: usize, make: Make<'_>) -> Result<()> {
        let Product { a, c, .. } = matmul.product;
        let strip = |cols: Range<usize>, pitch: usize, address: u64| {
            let b = Operand::strided(address, a.dtype, [a.cols, cols.len()], [pitch as isize, 1]);
            let part = matmul.part(0..c.rows, cols, 0..1);
            (b, Op::Matmul(Matmul { product: Product { b, ..part.product }, ..part }))
        };
        // A product that has no choice of kernels, or an invariant one that must be cut anyway, has the same bits in any strips.
        let whole = strip(0..c.cols, pitch, self.resources.scratch.wrapping_add(self.scratch_held as u64)).1;
        let whole =
            problem_of(&whole).filter(|whole| !matmul.invariant || halves_if_too_large(&whole.matmul).is_none());
        let chosen = whole.map(|whole| self.choice(&whole)).transpose()?;
        let run = |planner: &mut Planner<'_>, cols: Range<usize>, width: usize| {
            planner.with_scratch(a.cols * width * a.dtype.bytes(), |planner, address| {
                let (b, op) = strip(cols.clone(), width, address);
                make(planner, cols, b)?;
                match chosen.as_ref().zip(problem_of(&op)) {
                    Some((chosen, problem)) => chosen.launch(planner, &problem),
                    None => planner.op(op),
                }
            })
        };
        let fits = |width: usize| {
            let mut trial = Planner::new(self.gpu, Resources { scratch_limit: self.scratch_left(), ..self.resources });
            run(&mut trial, 0..width.min(c.cols), width).map(|()| trial.plan.scratch_bytes <= self.scratch_left())
        };
        let may_narrow = chosen.as_ref().is_none_or(|chosen| chosen.keeps_bits_in_strips());
        let mut width = pitch;
        while may_narrow && width > Hopper::PANEL && !fits(width)? {
            width = width.div_ceil(2).next_multiple_of(Hopper::PANEL);
        }
        ranges(c.cols, width).try_for_each(|cols| run(self, cols, width))
    }
}
