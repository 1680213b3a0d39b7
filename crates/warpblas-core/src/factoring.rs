//! The parts of factorisations that backends implement. The rest is products and solves.
//!
//! Matrices are in full storage, of one of the four types of classical BLAS. Pivots are a column of `I32`, as LAPACK
//! keeps them: row `k` was swapped with the row whose number, counted from one, is pivot `k`. A pivot that lies above
//! its own row or outside the matrix counts as the nearest that does not. A status is one `I32`, LAPACK's `info`.

use crate::{Coefficient, DType, MathMode, Op, Operand, Role, Structure, Triangular};

/// One step, for each of `count` problems.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the summary names the fields")]
pub struct Factoring {
    pub step: FactorStep,
    pub count: usize,
}

/// What a [`Factoring`] does.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each has its own description")]
pub enum FactorStep {
    Cholesky(Cholesky),
    Lu(Lu),
    Interchange(Interchange),
    Substitute(Substitute),
    Qr(Qr),
    /// `out = x`, with the zeros and the unit diagonal that its structure implies. `out` is general.
    Densify {
        x: Operand,
        out: Operand,
    },
    /// Each element of the real vector `out` becomes the sum of the magnitudes in a column of the general `a`.
    ColumnNorms {
        a: Operand,
        out: Operand,
    },
    /// The status becomes the number, counted from one, of the first zero on the diagonal of `a`, or else zero.
    ZeroPivot {
        a: Operand,
        status: Operand,
    },
}

/// Replaces a block on the diagonal with its factor `l`, for which `l lᴴ` is the block.
///
/// The imaginary parts of the diagonal are ignored, and become zero. A column fails if the number whose root
/// it takes is not positive and finite; the block is then left with any values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cholesky {
    /// A lower triangle of at most the [largest order](Self::largest_order).
    pub a: Operand,
    /// The number, in the whole matrix, of its first column.
    pub first: usize,
    /// It starts from zero if `first` is zero. While it is zero, a column that fails leaves its number plus one.
    pub status: Operand,
}

impl Cholesky {
    /// What fits in the registers of one block of a GPU's threads.
    pub const fn largest_order(dtype: DType) -> usize {
        if matches!(dtype, DType::C64) { 64 } else { 128 }
    }
}

/// Factors a panel with partial pivoting, and swaps the same rows in the columns on either side of it.
///
/// A pivot is the first largest by `|re| + |im|`, or a NaN. A column fails if its pivot is zero; the rest still follow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lu {
    /// The rows from `first` on, of which there are at least as many as pivots, and at most `i32::MAX - first`.
    pub a: Operand,
    /// The columns of `a` before the panel.
    pub skip: usize,
    /// The number, in the whole matrix, of the panel's first row and column.
    pub first: usize,
    /// One for each column of the panel, and [`Self::WIDEST`] at most.
    pub pivots: Operand,
    /// As [`Cholesky::status`].
    pub status: Operand,
}

impl Lu {
    /// The most columns in a panel.
    pub const WIDEST: usize = 128;

    /// The columns that are factored.
    pub fn panel(&self) -> Operand {
        self.a.block(0..self.a.rows, self.skip..self.skip + self.pivots.rows)
    }

    /// Its swaps, in these columns of `a`.
    pub fn interchange(&self, cols: std::ops::Range<usize>) -> Interchange {
        Interchange { a: self.a.block(0..self.a.rows, cols), first: self.first, pivots: self.pivots, undoes: false }
    }
}

/// laswp: swaps rows as some pivots say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interchange {
    /// The rows from `first` on, as in [`Lu::a`].
    pub a: Operand,
    /// The number, in the whole matrix, of the first pivot.
    pub first: usize,
    /// Any number of them.
    pub pivots: Operand,
    /// Whether to go from the last pivot to the first.
    pub undoes: bool,
}

/// `b = upper⁻¹ lower⁻¹ b`, with its rows swapped before that or, if `swaps_last`, swapped back after it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the formula names the fields")]
pub struct Substitute {
    pub lower: Operand,
    pub upper: Operand,
    /// With no rows, nothing is swapped.
    pub pivots: Operand,
    pub swaps_last: bool,
    pub b: Operand,
    /// Whether `b` is taken to be the identity, and is not read.
    pub inverts: bool,
    pub math: MathMode,
}

impl Substitute {
    /// The same as simpler operations, in order.
    pub fn steps(self, count: usize) -> impl Iterator<Item = Op> {
        let Self { lower, upper, pivots, swaps_last, b, inverts, math } = self;
        let solve = |a| Some(Op::Solve(Triangular { alpha: Coefficient::ONE, a, b, count, math }));
        let swaps = FactorStep::Interchange(Interchange { a: b, first: 0, pivots, undoes: swaps_last }).times(count);
        let start = inverts.then(|| FactorStep::identity(b).times(count));
        let steps = [start, (!swaps_last).then_some(swaps), solve(lower), solve(upper), swaps_last.then_some(swaps)];
        steps.into_iter().flatten().filter_map(Op::simplified)
    }
}

/// Replaces a panel with `r` and Householder reflectors `I - tau v vᴴ`, as LAPACK stores them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Qr {
    /// With no more columns than rows, or than [`Self::widest`].
    pub a: Operand,
    /// One for each column.
    pub tau: Operand,
    /// If it has rows, all of it becomes the upper triangular `t` for which the reflectors' product is `I - v t vᴴ`.
    pub t: Operand,
}

impl Qr {
    /// The most columns in a panel.
    pub const fn widest(dtype: DType) -> usize {
        if dtype.is_complex() { 16 } else { 32 }
    }
}

impl FactorStep {
    /// The operation that does this to a batch.
    pub fn times(self, count: usize) -> Op {
        Op::Factoring(Factoring { step: self, count })
    }

    /// Sets `out` to ones on its diagonal and zeros elsewhere.
    pub fn identity(out: Operand) -> Self {
        Self::Densify { x: out.identity(), out }
    }

    /// What it is called, and the matrix whose size and type are the step's.
    pub fn summary(&self) -> (&'static str, &Operand) {
        match self {
            Self::Cholesky(Cholesky { a, .. }) => ("cholesky", a),
            Self::Lu(Lu { a, .. }) => ("lu", a),
            Self::Interchange(Interchange { a, .. }) => ("interchange", a),
            Self::Substitute(Substitute { b, .. }) => ("solve_factored", b),
            Self::Qr(Qr { a, .. }) => ("qr", a),
            Self::Densify { out, .. } => ("densify", out),
            Self::ColumnNorms { a, .. } => ("column_norms", a),
            Self::ZeroPivot { a, .. } => ("zero_pivot", a),
        }
    }

    /// Whether there is nothing to do.
    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Interchange(Interchange { a, pivots, .. }) => a.is_empty() || pivots.is_empty(),
            Self::ColumnNorms { out, .. } | Self::ZeroPivot { status: out, .. } => out.is_empty(),
            _ => self.summary().1.is_empty(),
        }
    }

    pub(crate) fn slots(&mut self) -> crate::operands::Slots<'_> {
        use crate::operands::slots;
        let (input, output, updated) = (Role::INPUT, Role::OUTPUT, Role::UPDATED);
        match self {
            Self::Cholesky(Cholesky { a, status, .. }) => slots([(a, updated), (status, updated)]),
            Self::Lu(Lu { a, pivots, status, .. }) => slots([(a, updated), (pivots, output), (status, updated)]),
            Self::Interchange(Interchange { a, pivots, .. }) => slots([(pivots, input), (a, updated)]),
            Self::Substitute(Substitute { lower, upper, pivots, b, inverts, .. }) => {
                slots([(lower, input), (upper, input), (pivots, input), (b, if *inverts { output } else { updated })])
            }
            Self::Qr(Qr { a, tau, t }) => slots([(a, updated), (tau, output), (t, output)]),
            Self::Densify { x: a, out } | Self::ColumnNorms { a, out } | Self::ZeroPivot { a, status: out } => {
                slots([(a, input), (out, output)])
            }
        }
    }
}

impl Operand {
    /// What stands for an operand that a step is to do without.
    pub fn absent(dtype: DType) -> Self {
        Self::strided(0, dtype, [0, 0], [0, 0])
    }

    /// The identity of the same shape, which stores nothing.
    pub fn identity(self) -> Self {
        Self { structure: Structure { below: 0, above: 0, unit_diagonal: true, ..Structure::GENERAL }, ..self }
    }
}
