//! The checks that all products and solves share. They are not generic, so programs compile them once.

use warpblas_core::{Batch, Coefficient, Matmul, Mirror, Op, Operand, Product, Triangular};

use super::Side;
use crate::handle::Call;
use crate::view::View;
use crate::{ErrorKind, Result};

/// An argument and its name.
pub(super) type Named<'a> = (&'static str, View<'a>);

/// [`Op::Solve`] or [`Op::TriangularProduct`].
pub(super) type InPlace = fn(Triangular) -> Op;

impl<'a> Call<'a> {
    pub(super) fn require_square(&self, (name, view): &Named<'_>) -> Result<()> {
        self.require(view.operand.rows == view.operand.cols, format_args!("{name} is {view}; it must be square"))
    }

    /// `a b` must exist and have `c`'s shape.
    pub(super) fn require_product(&self, named: [&Named<'_>; 3]) -> Result<()> {
        let [(a_name, a), (b_name, b), (c_name, c)] = named;
        for factor in named[..2].iter().filter(|(_, view)| view.operand.structure.mirror != Mirror::None) {
            self.require_square(factor)?;
        }
        let (rows, cols) = (a.operand.rows, b.operand.cols);
        self.require(
            a.operand.cols == b.operand.rows,
            format_args!("{a_name} is {a} and {b_name} is {b}; {a_name}'s columns must equal {b_name}'s rows"),
        )?;
        self.require(
            c.shape() == (rows, cols),
            format_args!("{a_name} is {a} and {b_name} is {b}, so {c_name} must be {rows}x{cols}, not {c}"),
        )
    }

    /// `c = alpha a b + beta c`, for a general `c`. Only general factors can be `invariant`.
    pub(super) fn multiply(
        &mut self,
        alpha: Coefficient,
        [a, b]: [&Named<'a>; 2],
        beta: Coefficient,
        c: &Named<'a>,
        invariant: bool,
    ) -> Result<()> {
        self.require_product([a, b, c])?;
        let product = self.product(alpha, [a, b], beta, c);
        if !is_compact(&product.a) && !is_compact(&product.b) {
            return self.run(as_op(product, invariant));
        }
        let product = if is_compact(&product.b) { product.t() } else { product };
        self.run(Op::Product(Product {
            b: by_columns(product.b),
            c: by_columns(product.c),
            count: product.c.cols,
            ..product
        }))
    }

    /// A triangle of `c = alpha a b + beta c`, plus the mirror image of `alpha a b` if `symmetrized`.
    pub(super) fn update(
        &mut self,
        alpha: Coefficient,
        [a, b]: [Named<'a>; 2],
        beta: Coefficient,
        (name, c): Named<'a>,
        mirror: Mirror,
        symmetrized: bool,
    ) -> Result<()> {
        self.require_square(&(name, c))?;
        self.require_product([&a, &b, &(name, c)])?;
        if c.operand.structure.is_banded()
            || (c.operand.is_packed() && (a.1.operand.cols > 1 || c.operand.dtype.is_half()))
        {
            let text = format_args!(
                "{name} must be a whole triangle, and can be packed only for an update of rank 1 or 2, in 32 bits or more"
            );
            return Err(self.error(ErrorKind::Unsupported, text));
        }
        let product = self.product(alpha, [&a, &b], beta, &(name, c.map(|c| c.mirrored(mirror))));
        self.run(Op::Product(Product { symmetrized, ..product }))
    }

    #[inline]
    fn product(&mut self, alpha: Coefficient, [a, b]: [&Named<'a>; 2], beta: Coefficient, c: &Named<'a>) -> Product {
        let (a, b, c) = (self.input(a.0, a.1), self.input(b.0, b.1), self.output(c.0, c.1));
        Product { alpha, a, b, beta, c, symmetrized: false, count: 1, math: self.handle.math_mode() }
    }

    /// A triangular `a` must fit on that side of `b`.
    pub(super) fn require_side(&self, side: Side, a: View<'_>, (name, b): Named<'_>) -> Result<()> {
        self.require_square(&("a", a))?;
        let (size, what) = if side == Side::Left { (b.operand.rows, "rows") } else { (b.operand.cols, "columns") };
        self.require(
            a.operand.rows == size,
            format_args!("a is {a} and {name} is {b}; a's order must equal {name}'s {what}"),
        )
    }

    /// Multiplies `b` by a triangular `a`, or by its inverse, in place.
    pub(super) fn apply(
        &mut self,
        op: InPlace,
        side: Side,
        alpha: Coefficient,
        a: View<'a>,
        b: Named<'a>,
    ) -> Result<()> {
        self.require_side(side, a, b)?;
        let (a, b) = (self.input("a", a), self.output(b.0, b.1));
        let (a, b) = if side == Side::Left { (a, b) } else { (a.t(), b.t()) };
        let (b, count) = if is_compact(&a) { (by_columns(b), b.cols) } else { (b, 1) };
        self.run(op(Triangular { alpha, a, b, count, math: self.handle.math_mode() }))
    }
}

/// The op of a product into a general output.
#[inline]
pub(super) fn as_op(product: Product, invariant: bool) -> Op {
    match invariant && product.a.is_general() && product.b.is_general() {
        true => Op::Matmul(Matmul { invariant, ..product.into() }),
        false => Op::Product(product),
    }
}

/// Band and packed storage, which backends multiply by vectors only.
fn is_compact(operand: &Operand) -> bool {
    operand.is_packed() || operand.structure.is_banded()
}

/// A matrix as a batch of its columns.
fn by_columns(matrix: Operand) -> Operand {
    Operand { cols: 1, batch: Batch::Strided(matrix.col_stride), ..matrix }
}
