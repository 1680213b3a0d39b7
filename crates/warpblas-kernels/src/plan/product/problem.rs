//! Any product, in the one form that all families are asked about.

use warpblas_core::{Batch, Broadcast, Coefficient, Grouped, Matmul, Mirror, Operand, Product, Triangular};

use crate::cost::{Traffic, is_cold};
use crate::plan::shapes::upright;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::plan) struct Problem {
    pub matmul: Matmul,
    pub scope: Scope,
}

/// What a candidate has to cover.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::plan) enum Scope {
    /// A whole product or batch.
    Whole,
    /// One whose c is its b, and whose a is a triangle.
    InPlace,
    /// Any panel of a product's columns, with the bits that it has in the whole. The whole's surveys, if it has had any,
    /// start at this address and are so many bytes apart.
    Panels { surveys: [u64; 2] },
    /// Groups of rows, which end at the rows that are stored at this address.
    Groups(u64),
}

impl From<Matmul> for Problem {
    fn from(matmul: Matmul) -> Self {
        Self { matmul, scope: Scope::Whole }
    }
}

impl From<Product> for Problem {
    fn from(product: Product) -> Self {
        Matmul::from(product).into()
    }
}

impl From<Grouped> for Problem {
    fn from(Grouped { matmul, ends }: Grouped) -> Self {
        Self { matmul, scope: Scope::Groups(ends) }
    }
}

impl From<Triangular> for Problem {
    fn from(Triangular { alpha, a, b, count, math }: Triangular) -> Self {
        let product = Product { alpha, a, b, beta: Coefficient::ZERO, c: b, symmetrized: false, count, math };
        Self { matmul: product.into(), scope: Scope::InPlace }
    }
}

impl Problem {
    pub fn product(&self) -> &Product {
        &self.matmul.product
    }

    /// What a problem [in place](Scope::InPlace) was made from.
    pub fn triangular(&self) -> Triangular {
        let Product { alpha, a, b, count, math, .. } = *self.product();
        Triangular { alpha, a, b, count, math }
    }

    pub fn ends(&self) -> Option<u64> {
        if let Scope::Groups(ends) = self.scope { Some(ends) } else { None }
    }

    pub fn transposed_if(&self, condition: bool) -> Self {
        if condition { Self { matmul: self.matmul.t(), ..*self } } else { *self }
    }

    /// Whether it is a whole product of one term, with nothing that BLAS lacks.
    pub fn is_plain(&self) -> bool {
        self.scope == Scope::Whole && self.matmul.is_plain() && !self.product().symmetrized
    }

    /// All that a choice may depend on. Of its addresses there remain their alignment to 32 bytes, and which are the
    /// same; of its scalars, whether they are on the host, zero or real.
    pub fn outline(&self) -> Self {
        let Self { mut matmul, scope } = *self;
        let Matmul { product: Product { alpha, a, b, beta, c, .. }, addend, scales, block_scales, bias, .. } =
            &mut matmul;
        let operands = [a, b, c, addend];
        let places = operands.each_ref().map(|operand| (operand.address, operand.batch));
        for (operand, place) in operands.into_iter().zip(places) {
            let number = places.iter().take_while(|&&other| other != place).count() as u64 + 1;
            operand.address = (number << 48) + operand.address % 32;
            if let Batch::List(table) = &mut operand.batch {
                *table = number << 48;
            }
        }
        scales.iter_mut().chain([bias]).flatten().for_each(|Broadcast { address, .. }| *address %= 16);
        block_scales.iter_mut().flatten().for_each(|scales| (scales.address, scales.batch) = (0, Batch::Strided(0)));
        for coefficient in [alpha, beta] {
            match coefficient {
                Coefficient::Host(value) => [value.re, value.im] = [value.re, value.im].map(|part| flag(part != 0.0)),
                Coefficient::Device { address, .. } => *address = 0,
            }
        }
        Self { matmul, scope: if self.ends().is_some() { Scope::Groups(0) } else { scope } }
    }

    pub fn traffic(&self) -> Traffic {
        let Product { a, b, c, count, .. } = self.product();
        let sizes @ [of_a, of_b, written] = [a, b, c].map(|operand| bytes(operand, *count));
        let work = c.rows as f64
            * c.cols as f64
            * terms(a) as f64
            * matrices(c, *count)
            * if a.dtype.is_complex() { 4.0 } else { 1.0 };
        let is_cold = is_cold(a.dtype, work, sizes, !a.runs_down_columns() && b.runs_down_columns());
        Traffic { inputs: of_a + of_b, written, reread: written * self.reads_c(), is_cold }
    }

    /// One if the old c is read, and otherwise zero.
    pub fn reads_c(&self) -> f64 {
        flag(self.product().beta != Coefficient::ZERO)
    }

    /// Of so many lines of a and of b, those that run along k.
    pub fn lines_along_k(&self, [of_a, of_b]: [f64; 2]) -> f64 {
        let Product { a, b, .. } = self.product();
        of_a * flag(!a.runs_down_columns()) + of_b * flag(b.runs_down_columns())
    }

    /// Whether an input is a triangle, whose zeros tiles skip.
    pub fn has_zeros(&self) -> bool {
        let Product { a, b, .. } = self.product();
        [a, b].iter().any(|input| !input.is_general() && input.structure.mirror == Mirror::None)
    }
}

/// What is stored of a batch of `count`.
pub(super) fn bytes(operand: &Operand, count: usize) -> f64 {
    let ([rows, cols], structure) = ([operand.rows as f64, operand.cols as f64], operand.structure);
    let elements = match operand.is_general() {
        true => {
            // A line with a gap after it takes whole sectors.
            let upright = upright(operand);
            let spread = (upright.rows + 32 / operand.dtype.bytes() - 1).min(upright.col_stride.unsigned_abs());
            upright.cols as f64 * if upright.cols > 1 { spread.max(upright.rows) } else { upright.rows } as f64
        }
        false if structure.is_banded() => cols * rows.min((structure.below + structure.above + 1) as f64),
        false => (rows + 1.0) * cols / 2.0,
    };
    elements * operand.dtype.bytes() as f64 * matrices(operand, count)
}

/// The matrices that differ in a batch of `count`.
pub(super) fn matrices(operand: &Operand, count: usize) -> f64 {
    if operand.batch == Batch::Strided(0) { 1.0 } else { count as f64 }
}

/// How much of a tile's `side` lies inside a matrix's `size`, on average.
pub(super) fn filled(size: usize, side: u32) -> f64 {
    size as f64 / size.div_ceil(side as usize) as f64
}

pub(super) fn flag(condition: bool) -> f64 {
    f64::from(u8::from(condition))
}

/// The most terms in a sum.
pub(super) fn terms(a: &Operand) -> usize {
    let band = a.structure.below.min(a.rows) + a.structure.above.min(a.cols);
    a.cols.min(1 + (band << usize::from(a.structure.mirror != Mirror::None)))
}

/// One if an operand's lines do not all start on multiples of so many `bytes`, as far as an outline shows.
pub(super) fn straddles(operand: &Operand, bytes: usize) -> f64 {
    let upright = upright(operand);
    let is_off_pitch =
        upright.cols > 1 && !upright.col_stride.unsigned_abs().is_multiple_of(bytes / operand.dtype.bytes());
    flag(is_off_pitch || !operand.address.is_multiple_of(32))
}
