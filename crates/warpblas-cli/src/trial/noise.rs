//! Large random operands that are cheap to make, and that the host knows without a copy.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use warpblas::{Complex, Element, Handle, Layout, Result, Vector, VectorRef};

/// A prime, so that no two rows or columns of a matrix of ordinary size are alike.
const PERIOD: usize = 262_139;

/// How values are repeated through a device's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fill {
    /// The device copies them, which is fastest.
    Copies,
    /// The host uploads them again and again, which loads no kernel.
    Uploads,
}

/// An endless sequence that repeats one run of values.
pub struct Noise<T>(Vec<T>);

impl<T: Element> Noise<T> {
    /// Standard normal values, of which at most `len` will be used.
    pub fn normal(seed: u64, len: usize) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let value = |_| T::from_c64(Complex::new(random.sample(StandardNormal), random.sample(StandardNormal)));
        Self((0..len.clamp(1, PERIOD)).map(value).collect())
    }

    /// NaNs, which show what a routine has failed to write.
    pub fn poison(len: usize) -> Self {
        Self(vec![T::from_c64(f64::NAN.into()); len.clamp(1, PERIOD)])
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self(self.0.into_iter().map(|value| T::from_c64(value.to_c64() * factor)).collect())
    }

    pub fn period(&self) -> usize {
        self.0.len()
    }

    pub fn at(&self, index: usize) -> Complex<f64> {
        self.0[index % self.0.len()].to_c64()
    }

    /// An element of the matrix that `layout`, whose strides are positive, picks from these values.
    pub fn element(&self, layout: Layout, row: usize, col: usize) -> Complex<f64> {
        self.at(row * layout.row_stride() as usize + col * layout.col_stride() as usize)
    }

    /// The first `len` values, on the device.
    pub fn vector(&self, blas: &Handle, len: usize, fill: Fill) -> Result<Vector<T>> {
        let mut vector = Vector::zeros(blas, len)?;
        self.write(blas, &mut vector, fill)?;
        Ok(vector)
    }

    pub fn write(&self, blas: &Handle, vector: &mut Vector<T>, fill: Fill) -> Result<()> {
        let mut written = 0;
        while written < vector.len() {
            let (done, rest) = vector.view_mut().split_at(written)?;
            if written == 0 || fill == Fill::Uploads {
                let count = self.0.len().min(rest.len());
                blas.upload(VectorRef::from_slice(&self.0[..count]), rest.slice(..count)?)?;
                written += count;
            } else {
                let count = written.min(rest.len());
                blas.copy(done.view().slice(..count)?, rest.slice(..count)?)?;
                written += count;
            }
        }
        Ok(())
    }
}
