//! The matrix product.

use std::fmt;

use warpblas::{Element, Handle, Layout, Vector};

use super::case::Case;
use super::definition::Definition;
use super::noise::Fill;
use super::sample::fetching;
use super::{Addresses, Trial, address, scalar};
use crate::Result;

/// An `m x k` matrix times a `k x n` one. All are column-major, and a factor may be stored as its transpose.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the description names the fields")]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub transposed: [bool; 2],
}

impl Shape {
    /// Of square matrices, with neither transposed.
    pub const fn cube(n: usize) -> Self {
        Self { m: n, n, k: n, transposed: [false; 2] }
    }

    /// The operations of a real product.
    pub fn flops(self) -> f64 {
        2.0 * self.m as f64 * self.n as f64 * self.k as f64
    }

    pub(crate) fn output(self) -> Layout {
        Layout::col_major(self.m, self.n)
    }

    pub(crate) fn factors(self) -> [Layout; 2] {
        let [a, b] = self.transposed.map(|transposed| if transposed { Layout::row_major } else { Layout::col_major });
        [a(self.m, self.k), b(self.k, self.n)]
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b] = self.transposed.map(|transposed| if transposed { 'T' } else { 'N' });
        write!(f, "{a}{b} {}x{}x{}", self.m, self.n, self.k)
    }
}

/// `c = a b`, with its operands in the open for those who call another library or time the host.
pub struct Gemm<T> {
    pub(crate) shape: Shape,
    pub(crate) a: Vector<T>,
    pub(crate) b: Vector<T>,
    pub(crate) c: Vector<T>,
    definition: Definition,
    fill: Fill,
}

impl<T: Element> Gemm<T> {
    /// With random operands on the device of `blas`.
    pub fn new(blas: &Handle, shape: Shape, fill: Fill) -> Result<Self> {
        let Shape { m, n, k, .. } = shape;
        let count = |rows: usize, cols| {
            rows.checked_mul(cols).ok_or_else(|| format!("a {rows}x{cols} matrix is more than any memory holds"))
        };
        let lens = [count(m, k)?, count(k, n)?, count(m, n)?];
        let c = Vector::zeros(blas, lens[2])?;
        let case = Case { math: blas.math_mode(), ..format!("gemm {} {shape}", T::NAME).parse()? };
        let definition = Definition::new::<T>(case);
        let [a, b] = [0, 1].map(|operand| definition.noise[operand].vector(blas, lens[operand], fill));
        Ok(Self { shape, a: a?, b: b?, c, definition, fill })
    }

    /// [`Trial::check`] for another way to make the product, which is ordered with the work of `blas`.
    pub fn check_with(&mut self, blas: &Handle, multiply: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<f64> {
        self.reset(blas)?;
        multiply(self)?;
        self.judge(blas)
    }

    /// The product as a closure whose views are ready, so that it spends no time but the routine's.
    pub fn bind<'a>(&'a mut self, blas: &'a Handle) -> warpblas::Result<impl FnMut() -> warpblas::Result<()> + 'a> {
        let [a, b] = self.shape.factors();
        let (a, b) = (self.a.view().as_matrix(a)?, self.b.view().as_matrix(b)?);
        let mut c = self.c.view_mut().as_matrix(self.shape.output())?;
        let [one, zero] = [1.0, 0.0].map(scalar::<T>);
        Ok(move || blas.gemm(one, a, b, zero, &mut c))
    }
}

impl<T: Element> Trial for Gemm<T> {
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()> {
        self.bind(blas)?()
    }

    fn addresses(&mut self) -> Addresses {
        let [a, b, c] = [&self.a, &self.b, &self.c].map(|operand| address(operand.view()));
        Addresses { a, b, c, bias: 0 }
    }

    fn reset(&mut self, blas: &Handle) -> Result<()> {
        Ok(self.definition.noise[2].write(blas, self.c.view_mut(), self.fill)?)
    }

    fn judge(&self, blas: &Handle) -> Result<f64> {
        self.definition.judge(blas.engine(), 2, &fetching(blas, self.c.view()))
    }
}

#[cfg(test)]
mod tests {
    use warpblas::{Device, bf16};

    use super::*;

    #[test]
    fn the_check_passes_the_product_and_nothing_else() -> Result<()> {
        let blas = Handle::new(&Device::cpu())?;
        // Larger than the period of the noise, so that both ways of repeating it are used.
        for (fill, transposed) in [(Fill::Copies, [false, true]), (Fill::Uploads, [true, false])] {
            let mut gemm = Gemm::<bf16>::new(&blas, Shape { m: 900, n: 7, k: 900, transposed }, fill)?;
            gemm.check(&blas)?;
            let idle = gemm.check_with(&blas, &mut |_| Ok(())).unwrap_err();
            assert!(idle.to_string().contains("is NaN"), "{idle}");
            let scaled = gemm.check_with(&blas, &mut |gemm| Ok(gemm.call(&blas).and(blas.scal(1.03, &mut gemm.c))?));
            assert!(scaled.is_err());
        }
        Ok(())
    }
}
