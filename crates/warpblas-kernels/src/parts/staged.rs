//! Numbers in shared memory.

use std::marker::PhantomData;

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::{Number, Precision};

/// An array of numbers in shared memory, in the type that arithmetic is done in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Staged<F> {
    start: Shared,
    number_bytes: u32,
    precision: PhantomData<F>,
}

impl<F: Precision> Staged<F> {
    /// Room for `len` elements of `dtype`, aligned to 16 bytes.
    pub fn allocate(dtype: DType, len: u32) -> Self {
        let number_bytes = dtype.scalar().bytes() as u32;
        Self { start: Shared::allocate(len * number_bytes, 16), number_bytes, precision: PhantomData }
    }

    /// The array from `index` on. An index that has wrapped below zero steps back.
    #[track_caller]
    pub fn skip(self, index: Val<u32>) -> Self {
        Self { start: self.start.offset(index * self.number_bytes), ..self }
    }

    /// `a` where `condition` holds and `b` elsewhere.
    pub fn select(condition: Val<bool>, a: Self, b: Self) -> Self {
        Self { start: Shared::at(condition.select(a.start.address(), b.start.address())), ..a }
    }

    #[track_caller]
    pub fn get(self, index: u32) -> Number<F> {
        Number::from_parts(&self.start.offset(index * self.number_bytes).load_vector(self.parts()))
    }

    #[track_caller]
    pub fn set(self, index: u32, value: Number<F>) {
        self.start.offset(index * self.number_bytes).store_vector(&value.parts());
    }

    /// `len` numbers from `index` on, in wide reads. They start at a multiple of `len`, a power of two.
    #[track_caller]
    pub fn run(self, index: u32, len: u32) -> Vec<Number<F>> {
        let (first, bytes) = (index * self.number_bytes, len * self.number_bytes);
        let mut parts = Vec::new();
        for offset in (first..first + bytes).step_by(16) {
            parts.extend(self.start.offset(offset).load_vector::<F>(bytes.min(16) as usize / size_of::<F>()));
        }
        parts.chunks(self.parts()).map(Number::from_parts).collect()
    }

    fn parts(self) -> usize {
        self.number_bytes as usize / size_of::<F>()
    }
}
