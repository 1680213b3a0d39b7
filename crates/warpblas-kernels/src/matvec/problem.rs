//! What every matrix-vector kernel is given, and where its sums go.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand, Product};
use warpblas_ptx::build::*;

use crate::parts::{CoefficientArg, Matrix, MatrixArg, Number, NumberVar, Precision, load_or_zero};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct ProblemArg {
    a: MatrixArg,
    x: MatrixArg,
    y: MatrixArg,
    alpha: CoefficientArg,
    beta: CoefficientArg,
}

impl ProblemArg {
    /// `product`, with `a` as the kernel wants to see it.
    pub fn new(product: &Product, a: Operand) -> Self {
        let Product { alpha, b: x, beta, c: y, .. } = *product;
        Self { a: a.into(), x: x.into(), y: y.into(), alpha: alpha.into(), beta: beta.into() }
    }
}

/// Scratch for sums that several blocks share: for each product, `slots` vectors as long as `y`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct Partials {
    pub address: u64,
    /// Zero if each sum is one block's alone.
    pub slots: u64,
}

/// One product of the batch.
#[derive(Clone, Copy)]
pub(super) struct Problem<F> {
    pub dtype: DType,
    pub a: Matrix,
    pub x: Matrix,
    pub alpha: Number<F>,
    /// The length of `y`.
    pub outputs: Val<i64>,
    /// Whether sums leave the diagonal to [`Self::finish`], because it is not like other elements.
    pub diagonal_apart: Val<bool>,
    arg: Param<ProblemArg>,
    index: Val<i64>,
}

impl<F: Precision> Problem<F> {
    pub fn new(arg: Param<ProblemArg>, dtype: DType, index: Val<i64>) -> Self {
        let a = Matrix::in_batch(arg.part(|arg| &arg.a), dtype, index);
        Self {
            dtype,
            a,
            x: Matrix::in_batch(arg.part(|arg| &arg.x), dtype, index),
            alpha: CoefficientArg::read(arg.part(|arg| &arg.alpha), dtype),
            outputs: Self::outputs(arg, dtype),
            diagonal_apart: a.mirrored | a.unit_diagonal,
            arg,
            index,
        }
    }

    /// The length of `y`.
    pub fn outputs(arg: Param<ProblemArg>, dtype: DType) -> Val<i64> {
        Matrix::new(arg.part(|arg| &arg.y), dtype).rows
    }

    pub fn x_at(&self, index: Val<i64>) -> Global {
        self.x.origin.offset(index * self.x.row_stride)
    }

    /// The element of `x` at `at`, or zero where it is not `wanted`.
    pub fn load_x(&self, wanted: Val<bool>, at: Global) -> Number<F> {
        load_or_zero(wanted, self.dtype, at).conj_if(self.x.conjugate)
    }

    /// `sum` with the diagonal's term, given the diagonal as it is stored. Ones and real numbers are
    /// not multiplied as complex ones, whose zero part would turn an infinity into a NaN.
    pub fn with_diagonal(&self, sum: Number<F>, x: Number<F>, stored: impl FnOnce() -> Number<F>) -> Number<F> {
        let total = NumberVar::new(sum + x);
        when(!self.a.unit_diagonal, || {
            total.set(stored().conj_if(self.a.conjugate).mul_add_real_if(self.a.hermitian, x, sum));
        });
        total.get()
    }

    /// Completes output `row` from a sum that has left out what [`Self::diagonal_apart`] says.
    pub fn finish(&self, row: Val<i64>, sum: Number<F>) {
        let total = NumberVar::new(sum);
        when(self.diagonal_apart & row.lt(self.x.rows) & !self.alpha.is_zero(), || {
            let x = self.load_x(val(true), self.x_at(row));
            total.set(self.with_diagonal(sum, x, || Number::load(self.dtype, self.a.at_packed(row, row))));
        });
        self.store(row, total.get());
    }

    /// Sets output `row` from its whole sum.
    pub fn store(&self, row: Val<i64>, sum: Number<F>) {
        let y = Matrix::in_batch(self.arg.part(|arg| &arg.y), self.dtype, self.index);
        let beta = CoefficientArg::read(self.arg.part(|arg| &arg.beta), self.dtype);
        let (at, term, real) = (y.origin.offset(row * y.row_stride), self.alpha.scale(sum), y.hermitian & row.eq(0));
        let result = NumberVar::new(term);
        when(!beta.is_zero(), || result.set(term + beta.scale(Number::load(self.dtype, at).real_if(real))));
        result.get().real_if(real).store(self.dtype, at);
    }

    /// Where one slot keeps its part of output `row`, in the scalar type.
    pub fn partial_at(&self, partials: Param<Partials>, slot: Val<u32>, row: Val<i64>) -> Global {
        let vector = self.index * partials.get(|partials| &partials.slots).cast::<i64>() + slot.cast::<i64>();
        let bytes = (vector * self.outputs + row) * self.dtype.scalar().bytes() as i64;
        Global::at(partials.get(|partials| &partials.address)).offset(bytes)
    }

    /// Hands over a block's sum for `row`, if there is such an output.
    pub fn deliver(&self, partials: Param<Partials>, slot: Val<u32>, row: Val<i64>, sum: Number<F>) {
        when(row.lt(self.outputs), || {
            branch(
                partials.get(|partials| &partials.slots).eq(0),
                || self.finish(row, sum),
                || sum.store(self.dtype.scalar(), self.partial_at(partials, slot, row)),
            );
        });
    }
}
