//! Which routine a product gets, and the copies that make it fit.

use warpblas_core::{Coefficient, Formula, Map, Operand, Product};

use super::Planner;
use super::layout::Dense;

impl Planner {
    pub(super) fn product(&mut self, product: Product) -> Option<()> {
        let Product { alpha, beta, a, b, c, .. } = product;
        if !(a.is_general() && b.is_general() && c.is_general()) {
            return None;
        }
        let product = if c.runs_down_columns() { product } else { product.t() };
        match (alpha, beta) {
            (Coefficient::Host(_), Coefficient::Host(_)) => self.matrix_product(product),
            _ => self.scaled_afterwards(product),
        }
    }

    /// cuBLAS does not promise to look for a zero alpha on the device, and cannot take one scalar from
    /// each side. So it computes `a b` alone, and our kernel applies both.
    fn scaled_afterwards(&mut self, product: Product) -> Option<()> {
        let Product { alpha, beta, c, count, .. } = product;
        let x = self.temporary(c, c.dtype.scalar(), count)?;
        self.matrix_product(Product { alpha: Coefficient::ONE, beta: Coefficient::ZERO, c: x, ..product })?;
        // A 16-bit output is widened, so that it is rounded only once.
        let y = if c.dtype.is_half() { self.stand_in(c, x, beta, count)? } else { c };
        self.map(Map { out: y, formula: Formula::Combine { alpha, x, beta, y }, count });
        if y != c {
            self.map(Map::copy(y, c, count));
        }
        Some(())
    }

    fn matrix_product(&mut self, product: Product) -> Option<()> {
        let Product { a, b, beta, c, count, .. } = product;
        let (a, b) = (self.dense(a, count)?, self.dense(b, count)?);
        if Dense::plain(c, count).is_some() {
            return self.gemm(Product { a, b, ..product });
        }
        let copy = self.stand_in(c, c, beta, count)?;
        self.gemm(Product { a, b, c: copy, ..product })?;
        self.map(Map::copy(copy, c, count));
        Some(())
    }

    fn dense(&mut self, input: Operand, count: usize) -> Option<Operand> {
        if Dense::of(input, count).is_some() { Some(input) } else { self.copy_of(input, count) }
    }

    fn stand_in(&mut self, c: Operand, like: Operand, beta: Coefficient, count: usize) -> Option<Operand> {
        let copy = self.temporary(c, like.dtype, count)?;
        if beta != Coefficient::ZERO {
            self.map(Map::copy(c, copy, count));
        }
        Some(copy)
    }
}
