//! Triangular products and solves, which work in place.

use warpblas::{Handle, Layout, Real, Side, Triangle, Vector};

use super::noise::{Fill, Noise};
use super::oracle::{self, Sum};
use super::{Rotation, Trial, scalar};
use crate::Result;

/// The matrix is the identity plus noise whose rows have about this norm. That is enough for a check to
/// see, and so little that the calls of one turn, each on the last one's result, stay in range.
const PERTURBATION: f64 = 1.0 / 32.0;

/// trmm or trsm with a triangle of order `n`; trmv or trsv if there is one right-hand side.
#[derive(Clone, Copy)]
pub struct Triangular {
    pub solves: bool,
    pub side: Side,
    pub triangle: Triangle,
    pub n: usize,
    pub right_hand_sides: usize,
}

impl Triangular {
    pub fn trial<T: Real>(self, blas: &Handle, copies: usize) -> Result<Box<dyn Trial>> {
        let (n, len) = (self.n, self.n * self.right_hand_sides);
        let noise = [Noise::<T>::normal(1, n * n).scaled(PERTURBATION / (n as f64).sqrt()), Noise::normal(2, len)];
        let ones = Vector::from_slice(blas, &vec![scalar::<T>(1.0); n])?;
        let matrices = Rotation::new(copies, || {
            let mut a = noise[0].vector(blas, n * n, Fill::Copies)?;
            blas.copy(&ones, a.view_mut().as_matrix(Layout::col_major(n, n))?.diagonal())?;
            Ok(a)
        })?;
        let [start, b] = [(); 2].map(|()| noise[1].vector(blas, len, Fill::Copies));
        Ok(Box::new(Prepared { problem: self, noise, matrices, start: start?, b: b? }))
    }

    fn layout(self) -> Layout {
        match self.side {
            Side::Left => Layout::col_major(self.n, self.right_hand_sides),
            Side::Right => Layout::col_major(self.right_hand_sides, self.n),
        }
    }
}

struct Prepared<T> {
    problem: Triangular,
    noise: [Noise<T>; 2],
    matrices: Rotation<Vector<T>>,
    start: Vector<T>,
    b: Vector<T>,
}

impl<T: Real> Trial for Prepared<T> {
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()> {
        let Triangular { solves, side, triangle, n, right_hand_sides } = self.problem;
        let a = self.matrices.next().view().as_matrix(Layout::col_major(n, n))?.triangle(triangle);
        let b = self.b.view_mut().as_matrix(self.problem.layout())?;
        match (solves, side == Side::Left && right_hand_sides == 1) {
            (false, true) => blas.trmv(a, b.col(0)?),
            (true, true) => blas.trsv(a, b.col(0)?),
            (false, false) => blas.trmm(side, scalar::<T>(1.0), a, b),
            (true, false) => blas.trsm(side, scalar::<T>(1.0), a, b),
        }
    }

    /// A solve is judged by its residual. A problem on the right is judged as its transpose, on the left.
    fn check(&mut self, blas: &Handle) -> Result<()> {
        self.refresh(blas)?;
        self.call(blas)?;
        let (Triangular { solves, side, triangle, n, .. }, [a, b]) = (self.problem, &self.noise);
        let (left, layout) = (side == Side::Left, self.problem.layout());
        let element = |noise: &Noise<T>, layout, i, j| {
            if left { noise.element(layout, i, j) } else { noise.element(layout, j, i) }
        };
        let result = self.b.view().as_matrix(layout)?;
        oracle::check_sample(blas, if left { result } else { result.t() }, false, &|column, i, j| {
            let vector = |l: usize| if solves { column[l].to_c64() } else { element(b, layout, l, j) };
            let off_diagonal = if left == (triangle == Triangle::Lower) { 0..i } else { i + 1..n };
            let sum: Sum = off_diagonal.map(|l| element(a, Layout::col_major(n, n), i, l) * vector(l)).collect();
            sum.plus(vector(i)).check(if solves { T::from_c64(element(b, layout, i, j)) } else { column[i] })
        })
    }

    fn refresh(&mut self, blas: &Handle) -> warpblas::Result<()> {
        blas.copy(&self.start, &mut self.b)
    }
}
