//! Comparisons for cases that are written out by hand.

use std::fmt::Debug;

use warpblas::{Element, Handle, Result, Vector};

use crate::Failure;

pub fn equal<T: PartialEq + Debug>(what: &str, actual: T, expected: T) -> Result<(), Failure> {
    if actual == expected { Ok(()) } else { Err(format!("{what} is {actual:?}, not {expected:?}").into()) }
}

/// Compares each element of `vector` with the value that is expected at its index.
pub fn elements<T: Element>(
    blas: &Handle,
    what: &str,
    vector: &Vector<T>,
    expected: &dyn Fn(usize) -> f64,
) -> Result<(), Failure> {
    match vector.to_vec(blas)?.into_iter().enumerate().find(|&(index, value)| value.to_c64() != expected(index).into())
    {
        Some((index, value)) => Err(format!("element {index} of {what} is {value}, not {}", expected(index)).into()),
        None => Ok(()),
    }
}

/// Uploads the value of each index.
pub fn vector<T: Element>(blas: &Handle, len: usize, value: &dyn Fn(usize) -> f64) -> Result<Vector<T>> {
    Vector::from_slice(blas, &(0..len).map(|index| T::from_c64(value(index).into())).collect::<Vec<_>>())
}
