//! The loops for AVX2 with FMA.
//!
//! # Safety
//!
//! Nothing here can be reached unless [`is_available`] has said so, which is why the vector operations count as safe.
//! What is not itself compiled for these features is always inlined into a function that is.

mod level1;
mod level2;
mod level3;
pub mod narrow;
mod pack;
pub mod weights;

use super::Loops;
use crate::givens;
use crate::number::Number;

#[inline]
pub fn is_available() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

pub const fn loops<T: Number>() -> Loops<T> {
    Loops {
        copy: level1::copy,
        swap: level1::swap,
        scal: level1::scal,
        axpby: level1::axpby,
        rotate: level1::rotate,
        dot: level1::dot,
        wide_dot: level1::wide_dot,
        nrm2: level1::nrm2,
        asum: level1::asum,
        iamax: level1::iamax,
        rotg: givens::plane::<T>,
        rotmg: givens::modified::<T>,
        matvec: level2::matvec,
        triangular_vector: level2::triangular::<T>,
        add_strip: level2::add_strip,
        update: level2::update,
        product: level3::product,
        triangular: level3::triangular,
    }
}
