//! What both kernels for products are given, and how a sum becomes an output.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Product};
use warpblas_ptx::build::*;

use super::near::{Fetched, Near, NearArg};
use crate::parts::{CoefficientArg, Number, Precision};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct ProblemArg {
    /// m, n and k.
    sizes: [i32; 3],
    symmetrized: u32,
    alpha: CoefficientArg,
    beta: CoefficientArg,
    a: NearArg,
    b: NearArg,
    c: NearArg,
}

impl From<&Product> for ProblemArg {
    /// Only `a` and `c` may be structured.
    fn from(product: &Product) -> Self {
        let Product { alpha, a, b, beta, c, symmetrized, .. } = *product;
        Self {
            sizes: [c.rows, c.cols, a.cols].map(|size| size as i32),
            symmetrized: symmetrized.into(),
            alpha: alpha.into(),
            beta: beta.into(),
            a: NearArg::whole(a),
            b: NearArg::stored(b),
            c: NearArg::stored(c),
        }
    }
}

pub(super) struct Problem<F> {
    pub rows: Val<i32>,
    pub cols: Val<i32>,
    /// Zero if alpha is.
    pub depth: Val<i32>,
    /// 1 if the transposed term is added too, and otherwise 0.
    pub symmetrized: Val<u32>,
    alpha: Number<F>,
    beta: Number<F>,
    pub a: Near,
    pub b: Near,
    pub c: Near,
}

/// An element of `c` that one thread writes, if it `exists`.
pub(super) struct Output {
    exists: Val<bool>,
    at: Global,
    real: Val<bool>,
    old: Fetched,
}

impl<F: Precision> Problem<F> {
    pub fn new(arg: Param<ProblemArg>, dtype: DType, member: Val<u32>) -> Self {
        let [rows, cols, depth] = [0, 1, 2].map(|index| arg.get(|arg| &arg.sizes[index]));
        let alpha = CoefficientArg::read(arg.part(|arg| &arg.alpha), dtype);
        Self {
            rows,
            cols,
            depth: alpha.is_zero().select(val(0), depth),
            symmetrized: arg.get(|arg| &arg.symmetrized),
            alpha,
            beta: CoefficientArg::read(arg.part(|arg| &arg.beta), dtype),
            a: Near::new(arg.part(|arg| &arg.a), dtype, member),
            b: Near::new(arg.part(|arg| &arg.b), dtype, member),
            c: Self::c(arg, dtype, member),
        }
    }

    /// The output alone, for a block that may have no part of it.
    pub fn c(arg: Param<ProblemArg>, dtype: DType, member: Val<u32>) -> Near {
        Near::new(arg.part(|arg| &arg.c), dtype, member)
    }

    /// Whether `c` stores this element.
    pub fn stores(&self, place @ [row, col]: [Val<i32>; 2]) -> Val<bool> {
        row.lt(self.rows) & col.lt(self.cols) & self.c.in_band(place)
    }

    /// Starts to read the element at `at`, unless beta is zero.
    pub fn output(&self, exists: Val<bool>, [row, col]: [Val<i32>; 2], at: Global) -> Output {
        let old = self.c.fetch(exists & !self.beta.is_zero(), at);
        Output { exists, at, real: self.c.hermitian & row.eq(col), old }
    }

    /// What a sum adds to its output. That of the `second` term was made for the mirror image.
    pub fn term(&self, sum: Number<F>, second: Val<bool>) -> Number<F> {
        self.alpha.scale(sum).conj_if(second & self.c.hermitian)
    }

    pub fn finish(&self, output: &Output, terms: Number<F>) {
        let old = self.beta.scale(output.old.value().real_if(output.real));
        self.c.store(output.exists, output.at, (terms + old).real_if(output.real));
    }
}
