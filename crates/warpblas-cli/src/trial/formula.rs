//! The routines whose every result is a sum of products: each is its call and its definition.

use std::rc::Rc;

use warpblas::{
    Complex, Element, Engine, Handle, Layout, MatrixMut, MatrixRef, Real, Side, Triangle, Vector, VectorRef,
};

use super::noise::{Fill, Noise};
use super::oracle::{self, Sum};
use super::{Rotation, Trial, scalar};
use crate::Result;

type Call<T> = dyn Fn(&Handle, [VectorRef<'_, T>; 2], MatrixMut<'_, T>) -> warpblas::Result<()>;
type Definition<T> = dyn Fn(&[Noise<T>; 2], usize, usize) -> Sum + Sync;

/// A routine with up to two inputs. All matrices are column-major, and a triangle is the lower one.
pub struct Formula<T> {
    /// Their lengths.
    inputs: [usize; 2],
    output: Output,
    call: Box<Call<T>>,
    /// What the routine stores at, or adds to, a row and column.
    definition: Box<Definition<T>>,
}

#[derive(Clone, Copy)]
struct Output {
    rows: usize,
    cols: usize,
    lower: bool,
    accumulates: bool,
}

impl Output {
    fn new(rows: usize, cols: usize) -> Self {
        Self { rows, cols, lower: false, accumulates: false }
    }

    fn lower(self) -> Self {
        Self { lower: true, ..self }
    }

    fn accumulating(self) -> Self {
        Self { accumulates: true, ..self }
    }

    fn layout(self) -> Layout {
        Layout::col_major(self.rows, self.cols)
    }
}

/// cuBLAS has no syrk for the 16-bit types, so its side makes the whole product.
pub fn syrk<T: Element>(n: usize) -> Formula<T> {
    Formula {
        inputs: [n * n, 0],
        output: Output::new(n, n).lower(),
        call: Box::new(move |blas, [a, _], c| {
            let (one, a, zero) = (scalar::<T>(1.0), square(a, n)?, scalar::<T>(0.0));
            if blas.engine() == Engine::Cublas && size_of::<T>() == 2 {
                return blas.gemm(one, a, a.t(), zero, c);
            }
            blas.syrk(one, a, zero, c.lower())
        }),
        definition: Box::new(move |[a, _], i, j| (0..n).map(|l| a.at(i + l * n) * a.at(j + l * n)).collect()),
    }
}

pub fn syr2k<T: Real>(n: usize) -> Formula<T> {
    Formula {
        inputs: [n * n; 2],
        output: Output::new(n, n).lower(),
        call: Box::new(move |blas, [a, b], c| {
            blas.syr2k(scalar::<T>(1.0), square(a, n)?, square(b, n)?, scalar::<T>(0.0), c.lower())
        }),
        definition: Box::new(move |[a, b], i, j| {
            (0..n).flat_map(|l| [(i, j), (j, i)].map(|(i, j)| a.at(i + l * n) * b.at(j + l * n))).collect()
        }),
    }
}

pub fn symm<T: Real>(n: usize) -> Formula<T> {
    Formula {
        inputs: [n * n; 2],
        output: Output::new(n, n),
        call: Box::new(move |blas, [a, b], c| {
            let a = square(a, n)?.lower().symmetric();
            blas.symm(Side::Left, scalar::<T>(1.0), a, square(b, n)?, scalar::<T>(0.0), c)
        }),
        definition: Box::new(move |[a, b], i, j| {
            (0..n).map(|l| mirrored(a, n, false, i, l) * b.at(l + j * n)).collect()
        }),
    }
}

/// A stored `m x n` matrix, or its transpose, times a vector.
pub fn gemv<T: Real>(m: usize, n: usize, transposed: bool) -> Formula<T> {
    let layout = if transposed { Layout::row_major(n, m) } else { Layout::col_major(m, n) };
    Formula {
        inputs: [m * n, layout.cols()],
        output: Output::new(layout.rows(), 1),
        call: Box::new(move |blas, [a, x], y| {
            blas.gemv(scalar::<T>(1.0), a.as_matrix(layout)?, x, scalar::<T>(0.0), y.col(0)?)
        }),
        definition: Box::new(move |[a, x], i, _| {
            (0..layout.cols()).map(|l| a.element(layout, i, l) * x.at(l)).collect()
        }),
    }
}

/// `side` diagonals on each side of the main one.
pub fn gbmv<T: Real>(n: usize, side: usize) -> Formula<T> {
    let storage = Layout::col_major(2 * side + 1, n);
    Formula {
        inputs: [storage.rows() * n, n],
        output: Output::new(n, 1),
        call: Box::new(move |blas, [a, x], y| {
            let a = a.as_matrix(storage)?.as_band(n, side, side)?;
            blas.gemv(scalar::<T>(1.0), a, x, scalar::<T>(0.0), y.col(0)?)
        }),
        definition: Box::new(move |[a, x], i, _| {
            (i.saturating_sub(side)..n.min(i + side + 1))
                .map(|l| a.element(storage, side + i - l, l) * x.at(l))
                .collect()
        }),
    }
}

/// symv, or spmv if the triangle is `packed`.
pub fn symv<T: Real>(n: usize, packed: bool) -> Formula<T> {
    Formula {
        inputs: [if packed { n * (n + 1) / 2 } else { n * n }, n],
        output: Output::new(n, 1),
        call: Box::new(move |blas, [a, x], y| {
            let a = if packed { a.as_packed(n, Triangle::Lower)? } else { square(a, n)?.lower() };
            blas.symv(scalar::<T>(1.0), a.symmetric(), x, scalar::<T>(0.0), y.col(0)?)
        }),
        definition: Box::new(move |[a, x], i, _| (0..n).map(|l| mirrored(a, n, packed, i, l) * x.at(l)).collect()),
    }
}

pub fn ger<T: Real>(n: usize) -> Formula<T> {
    Formula {
        inputs: [n; 2],
        output: Output::new(n, n).accumulating(),
        call: Box::new(|blas, [x, y], a| blas.ger(scalar::<T>(1.0), x, y, a)),
        definition: Box::new(|[x, y], i, j| Sum::default().plus(x.at(i) * y.at(j))),
    }
}

pub fn syr<T: Real>(n: usize) -> Formula<T> {
    Formula {
        inputs: [n, 0],
        output: Output::new(n, n).lower().accumulating(),
        call: Box::new(|blas, [x, _], a| blas.syr(scalar::<T>(1.0), x, a.lower())),
        definition: Box::new(|[x, _], i, j| Sum::default().plus(x.at(i) * x.at(j))),
    }
}

pub fn axpy<T: Real>(n: usize) -> Formula<T> {
    const ALPHA: f64 = 0.75;
    Formula {
        inputs: [n, 0],
        output: Output::new(n, 1).accumulating(),
        call: Box::new(|blas, [x, _], y| blas.axpy(scalar::<T>(ALPHA), MatrixRef::from(x), y)),
        definition: Box::new(|[x, _], i, _| Sum::default().plus(ALPHA * x.at(i))),
    }
}

fn square<T: Element>(elements: VectorRef<'_, T>, n: usize) -> warpblas::Result<MatrixRef<'_, T>> {
    elements.as_matrix(Layout::col_major(n, n))
}

/// An element of the symmetric matrix whose lower triangle is stored.
fn mirrored<T: Element>(a: &Noise<T>, n: usize, packed: bool, i: usize, j: usize) -> Complex<f64> {
    let (row, col) = (i.max(j), i.min(j));
    a.at(row + col * n - if packed { col * (col + 1) / 2 } else { 0 })
}

impl<T: Element> Formula<T> {
    pub fn trial(self: &Rc<Self>, blas: &Handle, copies: usize) -> Result<Box<dyn Trial>> {
        let ([first, second], len) = (self.inputs, self.output.rows * self.output.cols);
        let noise = [Noise::normal(1, first), Noise::normal(2, second)];
        let start = if self.output.accumulates { Noise::normal(3, len) } else { Noise::poison(len) };
        let make = |noise: &Noise<T>, len| noise.vector(blas, len, Fill::Copies);
        let operands =
            Rotation::new(copies, || Ok([make(&noise[0], first)?, make(&noise[1], second)?, make(&start, len)?]))?;
        Ok(Box::new(Prepared { formula: Rc::clone(self), noise, start, operands }))
    }

    fn apply(&self, blas: &Handle, [first, second, output]: &mut [Vector<T>; 3]) -> warpblas::Result<()> {
        (self.call)(blas, [first.view(), second.view()], output.view_mut().as_matrix(self.output.layout())?)
    }
}

struct Prepared<T> {
    formula: Rc<Formula<T>>,
    noise: [Noise<T>; 2],
    /// What the output holds before a checked call.
    start: Noise<T>,
    operands: Rotation<[Vector<T>; 3]>,
}

impl<T: Element> Trial for Prepared<T> {
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()> {
        self.formula.apply(blas, self.operands.next())
    }

    fn check(&mut self, blas: &Handle) -> Result<()> {
        let (operands, Formula { output, definition, .. }) = (self.operands.next(), &*self.formula);
        self.start.write(blas, &mut operands[2], Fill::Copies)?;
        self.formula.apply(blas, operands)?;
        let (noise, start, layout) = (&self.noise, &self.start, output.layout());
        oracle::check_sample(blas, operands[2].view().as_matrix(layout)?, output.lower, &|column, i, j| {
            let sum = definition(noise, i, j);
            if output.accumulates { sum.plus(start.element(layout, i, j)) } else { sum }.check(column[i])
        })
    }
}
