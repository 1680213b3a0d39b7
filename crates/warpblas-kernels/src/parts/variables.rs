//! Arrays of variables, which is how a thread holds its share of a tile.

use warpblas_ptx::build::*;

use super::{Number, NumberVar, Precision};

/// `len` variables that start as `initial`.
pub(crate) fn variables<T: Bits>(len: u32, initial: T) -> Vec<Var<T>> {
    (0..len).map(|_| Var::new(initial)).collect()
}

pub(crate) trait Variables<V> {
    fn values(&self) -> Vec<V>;
    /// Sets as many of them as there are `values`.
    fn assign(&self, values: impl IntoIterator<Item = V>);
}

impl<T: Bits> Variables<Val<T>> for [Var<T>] {
    fn values(&self) -> Vec<Val<T>> {
        self.iter().map(|variable| variable.get()).collect()
    }

    fn assign(&self, values: impl IntoIterator<Item = Val<T>>) {
        self.iter().zip(values).for_each(|(variable, value)| variable.set(value));
    }
}

impl<F: Precision> Variables<Number<F>> for [NumberVar<F>] {
    fn values(&self) -> Vec<Number<F>> {
        self.iter().map(|variable| variable.get()).collect()
    }

    fn assign(&self, values: impl IntoIterator<Item = Number<F>>) {
        self.iter().zip(values).for_each(|(variable, value)| variable.set(value));
    }
}
