//! The routines of a scope: each checks that its shapes agree, and states its one action.

use warpblas_core::{Coefficient, Mirror, Operand};

use super::action::Action;
use super::scope::{Argument, require};
use super::view::Block;
use super::{Scope, Tiled};
use crate::structure::{Hermitian, Structure, Symmetric, Triangular};
use crate::{Element, ErrorKind, Field, Result, Side, Triangle};

fn number(value: impl Element) -> Coefficient {
    Coefficient::Host(value.to_c64())
}

fn product(alpha: impl Element, beta: impl Element, [a, b, c]: [Argument; 3]) -> Action<Argument> {
    Action::Product { alpha: number(alpha), a, b, beta: number(beta), c, symmetrized: false }
}

fn symmetrized(alpha: impl Element, beta: impl Element, [a, b, c]: [Argument; 3]) -> Action<Argument> {
    Action::Product { alpha: number(alpha), a, b, beta: number(beta), c, symmetrized: true }
}

fn named<T, S>(name: &'static str, matrix: Tiled<'_, T, S>) -> Argument {
    Argument::new(name, matrix)
}

fn mirrored<T>(c: Tiled<'_, T, Triangular>, mirror: Mirror) -> Argument {
    named("c", c).map(|c| c.mirrored(mirror))
}

fn is_lower<T>(a: Tiled<'_, T, Triangular>) -> bool {
    a.block.shape.structure.triangle() == Some(Triangle::Lower)
}

/// # Routines
///
/// Each means what [`Handle`](crate::Handle)'s of the same name does, and keeps the same contract. A tile that is
/// only overwritten is never uploaded, and an input is not touched if its scalar is zero.
impl Scope<'_> {
    /// `c = alpha a b + beta c`.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (a, mut c) = ([1.0f32, 2.0, 3.0, 4.0], [0.0; 4]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.input("a", MatrixRef::from_slice(&a, Layout::row_major(2, 2))?)?;
    ///     let c = scope.output("c", MatrixMut::from_slice(&mut c, Layout::row_major(2, 2))?)?;
    ///     scope.gemm(1.0, a, a.t(), 0.0, c)
    /// })?;
    /// assert_eq!(c, [5.0, 11.0, 11.0, 25.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is m×k, `b` is k×n and `c` is m×n. Also [those of every call](Self#errors).
    pub fn gemm<T: Field>(&self, alpha: T, a: Tiled<'_, T>, b: Tiled<'_, T>, beta: T, c: Tiled<'_, T>) -> Result<()> {
        self.call("gemm", product(alpha, beta, [named("a", a), named("b", b), named("c", c)]))
    }

    /// `c = alpha a b + beta c` for a symmetric `a`, or `c = alpha b a + beta c` with `a` on the right.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (a, b, mut c) = ([1.0f32, 2.0, 3.0, 4.0], [1.0, 10.0], [0.0; 2]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.input("a", MatrixRef::from_slice(&a, Layout::row_major(2, 2))?)?;
    ///     let b = scope.input("b", VectorRef::from_slice(&b))?;
    ///     let c = scope.output("c", VectorMut::from_slice(&mut c))?;
    ///     scope.symm(Side::Left, 1.0, a.lower().symmetric(), b, 0.0, c)
    /// })?;
    /// assert_eq!(c, [31.0, 43.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `b` and `c` are m×n, and `a` is m×m on the left or n×n on the right. Also
    /// [those of every call](Self#errors).
    pub fn symm<T: Field>(
        &self,
        side: Side,
        alpha: T,
        a: Tiled<'_, T, Symmetric>,
        b: Tiled<'_, T>,
        beta: T,
        c: Tiled<'_, T>,
    ) -> Result<()> {
        self.call("symm", product(alpha, beta, sided(side, [named("a", a), named("b", b), named("c", c)])))
    }

    /// `c = alpha a b + beta c` for a Hermitian `a`, or `c = alpha b a + beta c` with `a` on the right.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (one, i) = (Complex::new(1.0f32, 0.0), Complex::new(0.0, 1.0));
    /// let (a, b, mut c) = ([one, i, i, one], [one; 2], [one; 2]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.input("a", MatrixRef::from_slice(&a, Layout::row_major(2, 2))?)?;
    ///     let b = scope.input("b", VectorRef::from_slice(&b))?;
    ///     let c = scope.output("c", VectorMut::from_slice(&mut c))?;
    ///     scope.hemm(Side::Left, one, a.lower().hermitian(), b, -one, c)
    /// })?;
    /// assert_eq!(c, [-i, i]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `b` and `c` are m×n, and `a` is m×m on the left or n×n on the right. Also
    /// [those of every call](Self#errors).
    pub fn hemm<T: Field>(
        &self,
        side: Side,
        alpha: T,
        a: Tiled<'_, T, Hermitian>,
        b: Tiled<'_, T>,
        beta: T,
        c: Tiled<'_, T>,
    ) -> Result<()> {
        self.call("hemm", product(alpha, beta, sided(side, [named("a", a), named("b", b), named("c", c)])))
    }

    /// One triangle of `c = alpha a b + beta c`.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (a, mut c) = ([1.0f32, 2.0, 3.0, 4.0], [0.0; 4]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.input("a", MatrixRef::from_slice(&a, Layout::row_major(2, 2))?)?;
    ///     let c = scope.output("c", MatrixMut::from_slice(&mut c, Layout::row_major(2, 2))?)?;
    ///     scope.gemmtr(1.0, a, a, 0.0, c.upper())
    /// })?;
    /// assert_eq!(c, [7.0, 10.0, 0.0, 22.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×k, `b` is k×n and `c` is n×n. Also [those of every call](Self#errors).
    pub fn gemmtr<T: Field>(
        &self,
        alpha: T,
        a: Tiled<'_, T>,
        b: Tiled<'_, T>,
        beta: T,
        c: Tiled<'_, T, Triangular>,
    ) -> Result<()> {
        self.call("gemmtr", product(alpha, beta, [named("a", a), named("b", b), named("c", c)]))
    }

    /// One triangle of `c = alpha a aᵀ + beta c`.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (a, mut c) = ([2.0f32, 3.0], [0.0; 4]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.input("a", VectorRef::from_slice(&a))?;
    ///     let c = scope.output("c", MatrixMut::from_slice(&mut c, Layout::row_major(2, 2))?)?;
    ///     scope.syrk(1.0, a, 0.0, c.lower())
    /// })?;
    /// assert_eq!(c, [4.0, 0.0, 6.0, 9.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×k and `c` is n×n. Also [those of every call](Self#errors).
    pub fn syrk<T: Field>(&self, alpha: T, a: Tiled<'_, T>, beta: T, c: Tiled<'_, T, Triangular>) -> Result<()> {
        self.call("syrk", product(alpha, beta, [named("a", a), named("a'", a.t()), mirrored(c, Mirror::Symmetric)]))
    }

    /// One triangle of the Hermitian `c = alpha a aᴴ + beta c`, with real scalars.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (one, i) = (Complex::new(1.0f32, 0.0), Complex::new(0.0, 1.0));
    /// let (a, mut c) = ([one, i], [one; 4]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.input("a", VectorRef::from_slice(&a))?;
    ///     let c = scope.output("c", MatrixMut::from_slice(&mut c, Layout::row_major(2, 2))?)?;
    ///     scope.herk(1.0, a, 0.0, c.lower())
    /// })?;
    /// assert_eq!(c[2..], [i, one]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×k and `c` is n×n. Also [those of every call](Self#errors).
    pub fn herk<T: Field>(
        &self,
        alpha: T::Real,
        a: Tiled<'_, T>,
        beta: T::Real,
        c: Tiled<'_, T, Triangular>,
    ) -> Result<()> {
        let arguments = [named("a", a), named("a'", a.adjoint()), mirrored(c, Mirror::Hermitian)];
        self.call("herk", product(alpha, beta, arguments))
    }

    /// One triangle of `c = alpha a bᵀ + alpha b aᵀ + beta c`.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (a, b, mut c) = ([1.0f32, 2.0], [3.0, 4.0], [0.0; 4]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.input("a", VectorRef::from_slice(&a))?;
    ///     let b = scope.input("b", VectorRef::from_slice(&b))?;
    ///     let c = scope.output("c", MatrixMut::from_slice(&mut c, Layout::row_major(2, 2))?)?;
    ///     scope.syr2k(1.0, a, b, 0.0, c.lower())
    /// })?;
    /// assert_eq!(c, [6.0, 0.0, 10.0, 16.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` and `b` are n×k, and `c` is n×n. Also [those of every call](Self#errors).
    pub fn syr2k<T: Field>(
        &self,
        alpha: T,
        a: Tiled<'_, T>,
        b: Tiled<'_, T>,
        beta: T,
        c: Tiled<'_, T, Triangular>,
    ) -> Result<()> {
        let arguments = [named("a", a), named("b'", b.t()), mirrored(c, Mirror::Symmetric)];
        self.call("syr2k", symmetrized(alpha, beta, arguments))
    }

    /// One triangle of the Hermitian `c = alpha a bᴴ + conj(alpha) b aᴴ + beta c`, with a real `beta`.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (one, i) = (Complex::new(1.0f32, 0.0), Complex::new(0.0, 1.0));
    /// let (a, b, mut c) = ([one, i], [one; 2], [one; 4]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.input("a", VectorRef::from_slice(&a))?;
    ///     let b = scope.input("b", VectorRef::from_slice(&b))?;
    ///     let c = scope.output("c", MatrixMut::from_slice(&mut c, Layout::row_major(2, 2))?)?;
    ///     scope.her2k(one, a, b, 0.0, c.lower())
    /// })?;
    /// assert_eq!([c[0], c[2]], [one + one, one + i]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` and `b` are n×k, and `c` is n×n. Also [those of every call](Self#errors).
    pub fn her2k<T: Field>(
        &self,
        alpha: T,
        a: Tiled<'_, T>,
        b: Tiled<'_, T>,
        beta: T::Real,
        c: Tiled<'_, T, Triangular>,
    ) -> Result<()> {
        let arguments = [named("a", a), named("b'", b.adjoint()), mirrored(c, Mirror::Hermitian)];
        self.call("her2k", symmetrized(alpha, beta, arguments))
    }

    /// `b = alpha a b` for a triangular `a`, or `b = alpha b a` with `a` on the right.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (a, mut b) = ([1.0f32, 2.0, 3.0, 4.0], [1.0, 10.0]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.input("a", MatrixRef::from_slice(&a, Layout::row_major(2, 2))?)?;
    ///     let b = scope.output("b", VectorMut::from_slice(&mut b))?;
    ///     scope.trmm(Side::Left, 1.0, a.upper(), b)
    /// })?;
    /// assert_eq!(b, [21.0, 40.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `b` is m×n, and `a` is m×m on the left or n×n on the right. Also
    /// [those of every call](Self#errors).
    pub fn trmm<T: Field>(&self, side: Side, alpha: T, a: Tiled<'_, T, Triangular>, b: Tiled<'_, T>) -> Result<()> {
        let [a, b] = from_the_left("trmm", side, [named("a", a), named("b", b)])?;
        self.call("trmm", Action::Multiply { alpha: number(alpha), a, b })
    }

    /// `b = alpha a⁻¹ b` for a triangular `a`, or `b = alpha b a⁻¹` with `a` on the right.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (a, mut b) = ([1.0f32, 2.0, 3.0, 4.0], [21.0, 40.0]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.input("a", MatrixRef::from_slice(&a, Layout::row_major(2, 2))?)?;
    ///     let b = scope.output("b", VectorMut::from_slice(&mut b))?;
    ///     scope.trsm(Side::Left, 1.0, a.upper(), b)
    /// })?;
    /// assert_eq!(b, [1.0, 10.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `b` is m×n, and `a` is m×m on the left or n×n on the right. Also
    /// [those of every call](Self#errors).
    pub fn trsm<T: Field>(&self, side: Side, alpha: T, a: Tiled<'_, T, Triangular>, b: Tiled<'_, T>) -> Result<()> {
        let [a, b] = from_the_left("trsm", side, [named("a", a), named("b", b)])?;
        self.call("trsm", Action::Solve { alpha: number(alpha), a, b })
    }

    /// Replaces one triangle of a Hermitian, positive definite matrix with its factor: `l`, where the matrix is `l lᴴ`, or
    /// `u`, where it is `uᴴ u`. Any other matrix ends the scope with [`NotPositiveDefinite`](ErrorKind::NotPositiveDefinite).
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let mut a = [4.0f32, 2.0, 2.0, 17.0];
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.output("a", MatrixMut::from_slice(&mut a, Layout::row_major(2, 2))?)?;
    ///     scope.cholesky(a.lower())
    /// })?;
    /// assert_eq!(a, [2.0, 2.0, 1.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is square. Also [those of every call](Self#errors).
    pub fn cholesky<T: Field>(&self, a: Tiled<'_, T, Triangular>) -> Result<()> {
        // The transpose of an upper factor is the lower factor of the transpose.
        let lower = if is_lower(a) { a } else { a.t() };
        self.call("cholesky", Action::Factor { a: named("a", lower), first_column: 0 })
    }

    /// `b = a⁻¹ b`, given the `factor` that [`Self::cholesky`] has made of `a`.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (mut a, mut b) = ([4.0f32, 2.0, 2.0, 17.0], [6.0, 19.0]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.output("a", MatrixMut::from_slice(&mut a, Layout::row_major(2, 2))?)?;
    ///     let b = scope.output("b", VectorMut::from_slice(&mut b))?;
    ///     scope.cholesky(a.lower())?;
    ///     scope.cholesky_solve(a.lower(), b)
    /// })?;
    /// assert_eq!(b, [1.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `factor` is n×n and `b` has n rows. Also [those of every call](Self#errors).
    pub fn cholesky_solve<T: Field>(&self, factor: Tiled<'_, T, Triangular>, b: Tiled<'_, T>) -> Result<()> {
        let lower = if is_lower(factor) { factor } else { factor.adjoint() };
        [lower, lower.adjoint()].into_iter().try_for_each(|a| {
            let [a, b] = from_the_left("cholesky_solve", Side::Left, [named("the factor", a), named("b", b)])?;
            self.call("cholesky_solve", Action::Solve { alpha: Coefficient::ONE, a, b })
        })
    }

    /// `y = alpha a x + beta y`, where `x` and `y` have one column.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (a, x, mut y) = ([1.0f32, 2.0, 3.0, 4.0], [1.0, 10.0], [0.0; 2]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.input("a", MatrixRef::from_slice(&a, Layout::row_major(2, 2))?)?;
    ///     let x = scope.input("x", VectorRef::from_slice(&x))?;
    ///     let y = scope.output("y", VectorMut::from_slice(&mut y))?;
    ///     scope.gemv(1.0, a, x, 0.0, y)
    /// })?;
    /// assert_eq!(y, [21.0, 43.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is m×n, `x` is n×1 and `y` is m×1. Also [those of every call](Self#errors).
    pub fn gemv<T: Field>(&self, alpha: T, a: Tiled<'_, T>, x: Tiled<'_, T>, beta: T, y: Tiled<'_, T>) -> Result<()> {
        require_vector("gemv", named("x", x))?;
        self.call("gemv", product(alpha, beta, [named("a", a), named("x", x), named("y", y)]))
    }

    /// `x = a⁻¹ x`, for a triangular `a` and an `x` of one column.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (a, mut x) = ([1.0f32, 2.0, 3.0, 4.0], [1.0, 11.0]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.input("a", MatrixRef::from_slice(&a, Layout::row_major(2, 2))?)?;
    ///     let x = scope.output("x", VectorMut::from_slice(&mut x))?;
    ///     scope.trsv(a.lower(), x)
    /// })?;
    /// assert_eq!(x, [1.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×n and `x` is n×1. Also [those of every call](Self#errors).
    pub fn trsv<T: Field>(&self, a: Tiled<'_, T, Triangular>, x: Tiled<'_, T>) -> Result<()> {
        require_vector("trsv", named("x", x))?;
        let [a, b] = from_the_left("trsv", Side::Left, [named("a", a), named("x", x)])?;
        self.call("trsv", Action::Solve { alpha: Coefficient::ONE, a, b })
    }

    /// `y += alpha x`, on the elements that `y` stores.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (x, mut y) = ([1.0f32, 2.0], [0.5; 2]);
    /// Runtime::new()?.scope(|scope| {
    ///     let x = scope.input("x", VectorRef::from_slice(&x))?;
    ///     let y = scope.output("y", VectorMut::from_slice(&mut y))?;
    ///     scope.axpy(2.0, x, y)
    /// })?;
    /// assert_eq!(y, [2.5, 4.5]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` has the shape of `y`, and stores every element that `y` does. A triangle must be
    /// square. Also [those of every call](Self#errors).
    pub fn axpy<T: Field, S: Structure, Z: Structure>(
        &self,
        alpha: T,
        x: Tiled<'_, T, S>,
        y: Tiled<'_, T, Z>,
    ) -> Result<()> {
        self.call("axpy", Action::Add { alpha: number(alpha), x: named("x", x), y: named("y", y) })
    }

    /// `y = x`, on the elements that `y` stores.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (x, mut y) = ([1.0f32, 2.0, 3.0, 4.0], [0.0; 4]);
    /// Runtime::new()?.scope(|scope| {
    ///     let x = scope.input("x", MatrixRef::from_slice(&x, Layout::row_major(2, 2))?)?;
    ///     let y = scope.output("y", MatrixMut::from_slice(&mut y, Layout::row_major(2, 2))?)?;
    ///     scope.copy(x.t(), y)
    /// })?;
    /// assert_eq!(y, [1.0, 3.0, 2.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` has the shape of `y`, and stores every element that `y` does. A triangle must be
    /// square. Also [those of every call](Self#errors).
    pub fn copy<T: Element, S: Structure, Z: Structure>(&self, x: Tiled<'_, T, S>, y: Tiled<'_, T, Z>) -> Result<()> {
        self.call("copy", Action::Copy { x: named("x", x), y: named("y", y) })
    }

    /// `x = alpha x`, for a vector, a matrix or a triangle. It multiplies even by zero, so a NaN stays.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let mut x = [1.0f32, 2.0, 3.0, 4.0];
    /// Runtime::new()?.scope(|scope| {
    ///     let x = scope.output("x", MatrixMut::from_slice(&mut x, Layout::row_major(2, 2))?)?;
    ///     scope.scal(10.0, x.lower())
    /// })?;
    /// assert_eq!(x, [10.0, 2.0, 30.0, 40.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` for a triangle that is not square. Also [those of every call](Self#errors).
    pub fn scal<T: Field, S: Structure>(&self, alpha: T, x: Tiled<'_, T, S>) -> Result<()> {
        self.call("scal", Action::Scale { alpha: number(alpha), x: named("x", x) })
    }

    /// `x = 0`. Before a [task](Self::task) that only writes its tile, it saves the upload.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let mut x = [1.0f32, 2.0, 3.0, 4.0];
    /// Runtime::new()?.scope(|scope| {
    ///     let x = scope.output("x", MatrixMut::from_slice(&mut x, Layout::row_major(2, 2))?)?;
    ///     scope.zero(x.upper())
    /// })?;
    /// assert_eq!(x, [0.0, 0.0, 3.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` for a triangle that is not square. Also [those of every call](Self#errors).
    pub fn zero<T: Element, S: Structure>(&self, x: Tiled<'_, T, S>) -> Result<()> {
        self.call("zero", Action::Rescale { beta: Coefficient::ZERO, x: named("x", x) })
    }
}

impl Scope<'_> {
    fn call(&self, routine: &'static str, action: Action<Argument>) -> Result<()> {
        require_shapes(action).and_then(|()| self.submit(routine, action)).map_err(|error| error.during(routine))
    }
}

fn sided(side: Side, [a, b, c]: [Argument; 3]) -> [Argument; 3] {
    if side == Side::Left { [a, b, c] } else { [b, a, c] }
}

/// A triangular `a` that fits on that side of `b`, as a problem on the left.
fn from_the_left(routine: &str, side: Side, [a, b]: [Argument; 2]) -> Result<[Argument; 2]> {
    let (shape, what) = if side == Side::Left { (b.block.shape, "rows") } else { (b.block.shape.t(), "columns") };
    let text = format_args!("{routine}: {a} and {b}; {}'s order must equal {}'s {what}", a.name, b.name);
    require(a.block.shape.rows == shape.rows, ErrorKind::ShapeMismatch, text)?;
    Ok(if side == Side::Left { [a, b] } else { [a.map(Block::t), b.map(Block::t)] })
}

fn require_vector(routine: &str, x: Argument) -> Result<()> {
    require(x.block.shape.cols == 1, ErrorKind::ShapeMismatch, format_args!("{routine}: {x}; it must have one column"))
}

fn require_shapes(action: Action<Argument>) -> Result<()> {
    let require = |holds, otherwise: std::fmt::Arguments<'_>| require(holds, ErrorKind::ShapeMismatch, otherwise);
    let size = |argument: Argument| (argument.block.shape.rows, argument.block.shape.cols);
    for argument in action.inputs().into_iter().chain([action.output()]) {
        let Operand { rows, cols, structure, .. } = argument.block.shape;
        require(rows == cols || structure.is_general(), format_args!("{argument}; it must be square"))?;
    }
    match action {
        Action::Product { a, b, c, .. } => {
            let ((rows, depth), (b_rows, cols)) = (size(a), size(b));
            require(depth == b_rows, format_args!("{a} and {b}; {}'s columns must equal {}'s rows", a.name, b.name))?;
            let text = format_args!("{a} and {b}, so {} must be {rows}x{cols}, not {}", c.name, c.block);
            require(size(c) == (rows, cols), text)
        }
        Action::Copy { x, y } | Action::Add { x, y, .. } => {
            require(size(x) == size(y), format_args!("{x} and {y}; the shapes must be equal"))?;
            let [has, needs] = [x, y].map(|argument| argument.block.shape.structure);
            let reaches = has.below >= needs.below && has.above >= needs.above;
            let stores_diagonal = !has.unit_diagonal && has.mirror != Mirror::Hermitian;
            require(
                reaches && stores_diagonal,
                format_args!("{} must store every element that {} does", x.name, y.name),
            )
        }
        _ => Ok(()),
    }
}

impl std::fmt::Display for Argument {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is {}", self.name, self.block)
    }
}
