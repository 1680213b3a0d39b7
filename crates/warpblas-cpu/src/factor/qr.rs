//! Householder QR of a narrow panel.

use num_complex::Complex64;
use warpblas_core::{Operand, Qr};

use super::{divide, subtract};
use crate::line::{Line, dot, element, vectorized};
use crate::number::{Number, power_of_two};

pub unsafe fn factor<S: Number>(Qr { a, tau, t }: &Qr) {
    // SAFETY: the caller's promise, and the panel has no more columns than rows.
    unsafe {
        for step in 0..a.cols {
            let below = |col| Line::<S>::of(a, step + 1..a.rows, col);
            let scalar = reflect(Line::<S>::of(a, step..a.rows, step));
            Line::<S>::vector(tau).set(step, scalar);
            for col in step + 1..a.cols {
                let (factor, top) = (scalar.conj_if(true) * along::<S>(a, step, col), element::<S>(a, step, col));
                Line::<S>::of(a, step..a.rows, col).set(0, top - factor);
                subtract(below(col), factor, below(step));
            }
            if t.rows > 0 {
                let column = Line::<S>::of(t, 0..t.rows, step);
                column.fill(S::ZERO);
                for earlier in 0..step {
                    let overlap = scalar * along::<S>(a, step, earlier).conj_if(true);
                    subtract(column.part(0..earlier + 1), overlap, Line::of(t, 0..earlier + 1, earlier));
                }
                column.set(step, scalar);
            }
        }
    }
}

/// `vᴴ x`, for the reflector of column `step` and another column.
#[inline(never)]
unsafe fn along<S: Number>(a: &Operand, step: usize, col: usize) -> S {
    let (v, x) = (Line::<S>::of(&a.conj(), step + 1..a.rows, step), Line::<S>::of(a, step + 1..a.rows, col));
    // SAFETY: the caller's promise.
    vectorized(
        #[inline(always)]
        || unsafe { element::<S>(a, step, col) + dot(v, x) },
    )
}

/// larfg: replaces `x` with the real number that it is reflected onto and then the rest of `v`, and gives tau.
unsafe fn reflect<S: Number>(x: Line<S>) -> S {
    // SAFETY: the caller's promise.
    unsafe {
        let largest = (0..x.len).map(|index| x.load(index).to_c64()).fold(0.0, |most: f64, z| most.max(z.l1_norm()));
        // A power of two that keeps every square that matters, and their sum, in range.
        let exponent = (largest.to_bits() >> 52) as i64 - 1023;
        let scale = power_of_two(-exponent.clamp(-1022, 1022));
        let scaled = |index| x.load(index).to_c64() * scale;
        let (alpha, rest) = (scaled(0), (1..x.len).fold(0.0, |sum, index| sum + scaled(index).norm_sqr()));
        let below = x.part(1..x.len);
        if rest == 0.0 && alpha.im == 0.0 {
            below.fill(S::ZERO);
            return S::ZERO;
        }
        let beta = -(rest + alpha.norm_sqr()).sqrt().copysign(alpha.re);
        if exponent.abs() < 100 {
            divide(below, S::from_c64((alpha - beta) / scale));
        } else {
            (1..x.len).for_each(|index| x.set(index, S::from_c64(scaled(index) / (alpha - beta))));
        }
        x.set(0, S::from_c64((beta / scale).into()));
        S::from_c64(Complex64::new(beta - alpha.re, -alpha.im) / beta)
    }
}
