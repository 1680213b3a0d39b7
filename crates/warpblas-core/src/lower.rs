//! Operations in terms of simpler ones, for every backend.

use crate::{Coefficient, Formula, Map, Mirror, Op, Operand, Product, Rotation, Triangular};

impl Op {
    /// The quick returns: `None` if there is nothing to do, or else an op whose output is not empty.
    /// A product that is left has some depth, and no alpha that is known to be zero.
    pub fn simplified(self) -> Option<Self> {
        match self {
            Self::Map(Map { out, count, .. }) if out.is_empty() || count == 0 => None,
            Self::Map(Map { out, formula: Formula::Combine { alpha, beta, y, .. }, .. })
                if alpha == Coefficient::ZERO && beta == Coefficient::ONE && y == out =>
            {
                None
            }
            Self::Rotate(rotate) if rotate.x.is_empty() => None,
            // A flag of -2 is rotm's identity.
            Self::Rotate(rotate) if matches!(rotate.rotation, Rotation::Modified([-2.0, ..])) => None,
            Self::Product(product) if product.c.is_empty() || product.count == 0 => None,
            Self::Product(product) if product.a.cols == 0 || product.alpha == Coefficient::ZERO => {
                Self::Map(Map::rescale(product.c, product.beta, product.count)).simplified()
            }
            Self::TriangularProduct(Triangular { b, count, .. }) | Self::Solve(Triangular { b, count, .. })
                if b.is_empty() || count == 0 =>
            {
                None
            }
            Self::TriangularProduct(Triangular { alpha, b, count, .. })
            | Self::Solve(Triangular { alpha, b, count, .. })
                if alpha == Coefficient::ZERO =>
            {
                Some(Self::Map(Map::rescale(b, alpha, count)))
            }
            _ => Some(self),
        }
    }
}

impl Map {
    /// `out = beta out`, where a zero `beta` overwrites.
    pub fn rescale(out: Operand, beta: Coefficient, count: usize) -> Self {
        Self { out, formula: Formula::Combine { alpha: Coefficient::ZERO, x: out, beta, y: out }, count }
    }

    /// `out = x`.
    pub fn copy(x: Operand, out: Operand, count: usize) -> Self {
        Self { out, formula: Formula::Copy { x }, count }
    }
}

impl Product {
    /// The same result, computed as its transpose.
    pub fn t(self) -> Self {
        Self { a: self.b.t(), b: self.a.t(), c: self.c.t(), ..self }
    }

    /// Plain products that give this one when run in order: two if it is symmetrized.
    ///
    /// Their `c` keeps its mirror, for a Hermitian diagonal's sake, but `b` is no longer `a`'s transpose.
    pub fn terms(self) -> impl Iterator<Item = Self> {
        let first = Self { symmetrized: false, ..self };
        let second = Self { a: self.b.t(), b: self.a.t(), beta: Coefficient::ONE, ..first };
        let second = match self.c.structure.mirror {
            Mirror::Hermitian => Self { alpha: self.alpha.conj(), a: second.a.conj(), b: second.b.conj(), ..second },
            _ => second,
        };
        std::iter::once(first).chain(self.symmetrized.then_some(second))
    }
}

impl Triangular {
    /// The product `b = alpha a b` by way of a copy of `b` at `scratch`, which must hold the whole batch.
    pub fn product_through(self, scratch: u64) -> (Map, Product) {
        let Self { alpha, a, b, count, math } = self;
        let copy = if b.runs_down_columns() {
            Operand::contiguous(scratch, b.dtype, b.rows, b.cols)
        } else {
            Operand::contiguous(scratch, b.dtype, b.cols, b.rows).t()
        };
        let product = Product { alpha, a, b: copy, beta: Coefficient::ZERO, c: b, symmetrized: false, count, math };
        (Map::copy(b, copy, count), product)
    }
}
