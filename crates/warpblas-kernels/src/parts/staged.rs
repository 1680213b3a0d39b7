//! Numbers in shared memory.

use std::marker::PhantomData;

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::{Number, Precision};

/// An array of numbers in shared memory, in the type that arithmetic is done in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Staged<F> {
    pub start: Shared,
    number_bytes: u32,
    precision: PhantomData<F>,
}

impl<F: Precision> Staged<F> {
    /// Room for `len` elements of `dtype`, aligned to 16 bytes.
    pub fn allocate(dtype: DType, len: u32) -> Self {
        Self::at(Shared::allocate(len * dtype.scalar().bytes() as u32, 16), dtype)
    }

    pub fn at(start: Shared, dtype: DType) -> Self {
        Self { start, number_bytes: dtype.scalar().bytes() as u32, precision: PhantomData }
    }

    /// The array from `index` on. An index that has wrapped below zero steps back.
    #[track_caller]
    pub fn skip(self, index: Val<u32>) -> Self {
        self.line(index, 1)
    }

    /// The array from line `index` on, where each has `len` numbers.
    #[track_caller]
    pub fn line(self, index: Val<u32>, len: u32) -> Self {
        Self { start: self.start.offset(index * (len * self.number_bytes)), ..self }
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

    /// `len` numbers from `index` on, in wide reads. They are aligned to their whole size, or fill aligned reads of 16 bytes.
    #[track_caller]
    pub fn run(self, index: u32, len: u32) -> Vec<Number<F>> {
        let (first, bytes) = (index * self.number_bytes, len * self.number_bytes);
        let mut parts = Vec::new();
        for offset in (first..first + bytes).step_by(16) {
            parts.extend(self.start.offset(offset).load_vector::<F>(bytes.min(16) as usize / size_of::<F>()));
        }
        parts.chunks(self.parts()).map(Number::from_parts).collect()
    }

    /// Writes the first numbers, as [`Self::run`] reads them.
    #[track_caller]
    pub fn set_run(self, numbers: &[Number<F>]) {
        let parts = Vec::from_iter(numbers.iter().flat_map(|number| number.parts()));
        for (offset, parts) in (0u32..).step_by(16).zip(parts.chunks(16 / size_of::<F>())) {
            self.start.offset(offset).store_vector(parts);
        }
    }

    fn parts(self) -> usize {
        self.number_bytes as usize / size_of::<F>()
    }
}
