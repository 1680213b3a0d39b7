//! gemm, symm, syrk and their kin. The scalars are on the host and `c` is column-major; inputs may be copied.

use warpblas_core::{Coefficient, Map, Mirror, Operand, Product};

use super::layout::{Dense, Form, both_triangles, fits_grid, reflected};
use super::{Planner, math_for_lists, require, scalar, shares};
use crate::Side;
use crate::engine::cublas::arguments::{AnyAlgorithm, Transpose};
use crate::engine::cublas::routines::Routine;

impl Planner {
    /// `c` may be `f32` where the inputs are 16-bit.
    pub(super) fn gemm(&mut self, product: Product) -> Option<()> {
        let Product { a, b, c, count, .. } = product;
        require(a.is_general() && b.is_general() && !product.symmetrized)?;
        let (dtype, c_type, m, n, k) = (a.dtype, c.dtype, c.rows, c.cols, a.cols);
        let (alpha, beta) = (scalar(product.alpha, dtype)?, scalar(product.beta, dtype)?);
        let form = Form::of(&[a, b, c], count);
        let [a, b] = [a, b].map(|input| self.fitted(input, count, Dense::of(input, form).is_some()));
        let operands = [a?, b?, c];
        let math = if form == Form::Listed { math_for_lists(product.math) } else { product.math };
        shares(count).try_for_each(|(first, count)| {
            let [a, b, c] = operands.map(|operand| operand.skip_batch(first));
            let (a, b, c) = (Dense::of(a, form)?, Dense::of(b, form)?, Dense::plain(c, form)?);
            let (ta, tb) = (a.transpose, b.transpose);
            #[rustfmt::skip]
            let routine = match (form, dtype.is_half()) {
                (Form::Single, false) => Routine::Gemm(
                    ta, tb, m, n, k, alpha, a.address, a.ld, b.address, b.ld, beta, c.address, c.ld,
                ),
                (Form::Single, true) => Routine::GemmEx(
                    ta, tb, m, n, k, alpha, a.address, dtype, a.ld, b.address, dtype, b.ld,
                    beta, c.address, c_type, c.ld, math, AnyAlgorithm,
                ),
                (Form::Strided, false) => Routine::GemmStrided(
                    ta, tb, m, n, k, alpha, a.address, a.ld, a.stride, b.address, b.ld, b.stride,
                    beta, c.address, c.ld, c.stride, count,
                ),
                (Form::Strided, true) => Routine::GemmStridedEx(
                    ta, tb, m, n, k, alpha, a.address, dtype, a.ld, a.stride, b.address, dtype, b.ld, b.stride,
                    beta, c.address, c_type, c.ld, c.stride, count, math, AnyAlgorithm,
                ),
                (Form::Listed, _) => Routine::GemmList(
                    ta, tb, m, n, k, alpha, a.address, a.ld, b.address, b.ld, beta, c.address, c.ld, count,
                ),
            };
            self.call(routine, dtype, false, math)
        })
    }

    /// symm and hemm.
    pub(super) fn symm(&mut self, product: Product) -> Option<()> {
        let Product { a, b, c, count, math, .. } = product;
        let (side, a, b) = if b.is_general() { (Side::Left, a, b) } else { (Side::Right, b, a) };
        let (dtype, m, n, mirror) = (a.dtype, c.rows, c.cols, a.structure.mirror);
        require(count == 1 && mirror != Mirror::None && !a.is_packed() && fits_grid(c))?;
        let (alpha, beta) = (scalar(product.alpha, dtype)?, scalar(product.beta, dtype)?);
        let plain = |operand| Dense::plain(operand, Form::Single);
        let a = both_triangles(a).into_iter().find(|&a| plain(a).is_some()).unwrap_or(a);
        let [a, b] = [a, b].map(|input| self.fitted(input, 1, plain(input).is_some()));
        let (uplo, a, b, c) = (a?.structure.triangle()?, plain(a?)?, plain(b?)?, plain(c)?);
        let symm = Routine::Symm(side, uplo, m, n, alpha, a.address, a.ld, b.address, b.ld, beta, c.address, c.ld);
        self.call(symm, dtype, mirror == Mirror::Hermitian, math)
    }

    /// syrk, herk, syr2k and her2k.
    pub(super) fn rank_update(&mut self, product: Product) -> Option<()> {
        let Product { a, b, c, count, math, symmetrized, .. } = product;
        let (dtype, n, k, mirror, uplo) = (a.dtype, c.rows, a.cols, c.structure.mirror, c.structure.triangle()?);
        let (b, hermitian) = (reflected(b, mirror), mirror == Mirror::Hermitian);
        require(count == 1 && mirror != Mirror::None && (symmetrized || a == b) && fits_grid(c))?;
        let (alpha, beta) = (scalar(product.alpha, dtype)?, scalar(product.beta, dtype)?);

        // One operation applies to both factors, and it must conjugate just as the mirror does.
        let plain = |operand| Dense::plain(operand, Form::Single);
        let turned = [a, b].map(|factor| plain(reflected(factor, mirror)));
        let (trans, a, b) = match (plain(a).and(plain(b)), turned) {
            (None, [Some(a), Some(b)]) => (if hermitian { Transpose::Conjugate } else { Transpose::Yes }, a, b),
            _ => {
                let a = self.fitted(a, 1, plain(a).is_some())?;
                let b = if symmetrized { self.fitted(b, 1, plain(b).is_some())? } else { a };
                (Transpose::No, plain(a)?, plain(b)?)
            }
        };
        let c = plain(c)?;
        if hermitian && product.beta != Coefficient::ZERO {
            // cuBLAS's her2k, and its herk where k is long, let the diagonal's imaginary parts into the result.
            let (real, step) = (dtype.real(), 2 * (c.ld as isize + 1));
            let imaginary = Operand::strided(c.address + real.bytes() as u64, real, [n, 1], [step, 0]);
            self.native(Map::rescale(imaginary, Coefficient::ZERO, 1));
        }
        let routine = match symmetrized {
            true => Routine::Syr2k(uplo, trans, n, k, alpha, a.address, a.ld, b.address, b.ld, beta, c.address, c.ld),
            false => Routine::Syrk(uplo, trans, n, k, alpha, a.address, a.ld, beta, c.address, c.ld),
        };
        self.call(routine, dtype, hermitian, math)
    }
}
