//! The two crates that faer multiplies large matrices with, called as faer calls them.
//!
//! faer itself, and its kernels for tiny matrices, would lengthen the build of every program for code that we never call.

use warpblas_core::Operand;

use crate::number::Number;

/// `c = alpha a b`, or `c += alpha a b` if it `adds`. The operands are general, aligned and not empty.
pub unsafe fn multiply<S: Number>(c: &Operand, alpha: S, [a, b]: [&Operand; 2], adds: bool) {
    #[cfg(target_arch = "x86_64")]
    if let Some(vectors) = x86::widest_vectors() {
        // SAFETY: the caller's promise, and the processor has these instructions.
        return unsafe { x86::multiply(vectors, c, alpha, [a, b], adds) };
    }
    // SAFETY: the caller's promise.
    unsafe { portable(c, alpha, [a, b], adds) }
}

unsafe fn portable<S: Number>(c: &Operand, alpha: S, [a, b]: [&Operand; 2], adds: bool) {
    // SAFETY: the caller's promise. It reads nothing between the elements.
    unsafe {
        gemm::gemm::<S>(
            c.rows,
            c.cols,
            a.cols,
            c.address as *mut S,
            c.col_stride,
            c.row_stride,
            adds,
            a.address as *const S,
            a.col_stride,
            a.row_stride,
            b.address as *const S,
            b.col_stride,
            b.row_stride,
            if adds { S::ONE } else { S::ZERO },
            alpha,
            false,
            a.conjugate,
            b.conjugate,
            gemm::Parallelism::None,
        );
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::ptr::null;

    use gemm_x86::{Accum, DstKind, IType, InstrSet};
    use warpblas_core::{DType, Operand};

    use crate::number::Number;

    pub fn widest_vectors() -> Option<InstrSet> {
        if is_x86_feature_detected!("avx512f") {
            return Some(InstrSet::Avx512);
        }
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(InstrSet::Avx256)
    }

    pub unsafe fn multiply<S: Number>(vectors: InstrSet, c: &Operand, alpha: S, [a, b]: [&Operand; 2], adds: bool) {
        let dtype = match S::DTYPE {
            DType::F32 => gemm_x86::DType::F32,
            DType::F64 => gemm_x86::DType::F64,
            DType::C32 => gemm_x86::DType::C32,
            DType::C64 => gemm_x86::DType::C64,
            other => unreachable!("{other} is not a type of BLAS"),
        };
        // It turns the other directions forwards itself.
        let [b, c] = [b, c].map(|each| if c.col_stride < 0 { last_column_first(each) } else { *each });
        // SAFETY: the caller's promise. It reads nothing between the elements, and takes null for no indices or diagonal.
        unsafe {
            gemm_x86::gemm(
                dtype,
                IType::U64,
                vectors,
                c.rows,
                c.cols,
                a.cols,
                c.address as *mut (),
                c.row_stride,
                c.col_stride,
                null(),
                null(),
                DstKind::Full,
                if adds { Accum::Add } else { Accum::Replace },
                a.address as *const (),
                a.row_stride,
                a.col_stride,
                a.conjugate,
                null(),
                0,
                b.address as *const (),
                b.row_stride,
                b.col_stride,
                b.conjugate,
                (&raw const alpha).cast(),
                1,
            );
        }
    }

    fn last_column_first(a: &Operand) -> Operand {
        Operand { address: a.address_at(a.offset(0, a.cols - 1)), col_stride: -a.col_stride, ..*a }
    }
}

#[cfg(test)]
mod tests {
    use num_complex::{Complex32, Complex64};

    use super::*;
    use crate::line::element;

    type Kernel<S> = unsafe fn(&Operand, S, [&Operand; 2], bool);

    /// Small integers, so that any order of the sums is exact.
    fn integers<S: Number>(len: usize, salt: usize) -> Vec<S> {
        (salt..salt + len).map(|i| S::from_re_im((i * 7 % 9) as f64 - 4.0, (i * 5 % 7) as f64 - 3.0)).collect()
    }

    /// The bits of `form` choose row order, each backward direction, and conjugation.
    fn arranged<S: Number>(elements: &mut [S], [rows, cols]: [usize; 2], form: usize) -> Operand {
        let address = elements.as_mut_ptr() as u64;
        let strides = if form & 1 == 0 { [1, rows as isize] } else { [cols as isize, 1] };
        let mut a = Operand::strided(address, S::DTYPE, [rows, cols], strides);
        if form & 2 != 0 {
            a = Operand { address: a.address_at(a.offset(rows - 1, 0)), row_stride: -a.row_stride, ..a };
        }
        if form & 4 != 0 {
            a = Operand { address: a.address_at(a.offset(0, cols - 1)), col_stride: -a.col_stride, ..a };
        }
        if form & 8 != 0 { a.conj() } else { a }
    }

    fn agrees_with_the_definition<S: Number>(kernel: Kernel<S>) {
        let alpha = S::from_re_im(2.0, -1.0);
        for case in 0..16 * 16 * 8 / 3 {
            let (forms, [m, n, k]) = (case * 3, [[29, 18, 11], [3, 2, 5]][case % 5 / 4]);
            let (mut a, mut b, mut c) = (integers::<S>(m * k, 1), integers::<S>(k * n, 2), integers::<S>(m * n, 3));
            let (a, b) = (arranged(&mut a, [m, k], forms % 16), arranged(&mut b, [k, n], forms / 16 % 16));
            let (c, adds) = (arranged(&mut c, [m, n], forms / 256), case % 7 < 4);
            let places = || (0..m).flat_map(|i| (0..n).map(move |j| (i, j)));
            // SAFETY: each operand is all of a vector that is still alive.
            unsafe {
                let sum = |i, j| (0..k).fold(S::ZERO, |sum, l| sum + element::<S>(&a, i, l) * element::<S>(&b, l, j));
                let old = |i, j| if adds { element::<S>(&c, i, j) } else { S::ZERO };
                let expected: Vec<S> = places().map(|(i, j)| alpha * sum(i, j) + old(i, j)).collect();
                kernel(&c, alpha, [&a, &b], adds);
                assert_eq!(
                    Vec::from_iter(places().map(|(i, j)| element::<S>(&c, i, j))),
                    expected,
                    "{a:?} {b:?} {c:?}"
                );
            }
        }
    }

    /// Nothing else runs the portable kernels on a processor that has AVX2.
    #[test]
    fn both_kernels_take_any_directions_and_conjugates() {
        fn both<S: Number>() {
            [multiply::<S> as Kernel<S>, portable::<S>].into_iter().for_each(agrees_with_the_definition);
        }
        both::<f32>();
        both::<f64>();
        both::<Complex32>();
        both::<Complex64>();
    }
}
