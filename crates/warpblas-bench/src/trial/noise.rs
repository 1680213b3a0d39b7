//! Large random operands that are cheap to make, and that the host knows without a copy.

use std::sync::OnceLock;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use warpblas::{Complex, Element, Handle, Result, Storable, Vector, VectorMut, VectorRef};

/// How values are repeated through a device's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fill {
    /// The device copies them, which is fastest.
    Copies,
    /// The host uploads them again and again, which loads no kernel.
    Uploads,
}

/// An endless sequence that repeats one run of values.
pub struct Noise(Vec<Complex<f64>>);

impl Noise {
    /// A prime, so that no two rows or columns of a matrix of ordinary size are alike.
    pub const PERIOD: usize = 262_139;

    /// Normal values that `T` holds, of which at most `len` will be used. Each of three operands has its own.
    pub fn normal<T: Element>(operand: usize, len: usize, deviation: f64) -> Self {
        Self::rounded(operand, len, &|value| T::from_c64(value * deviation).to_c64())
    }

    /// Standard normal values after `round`.
    pub fn rounded(operand: usize, len: usize, round: &dyn Fn(Complex<f64>) -> Complex<f64>) -> Self {
        static RUNS: [OnceLock<Vec<Complex<f64>>>; 3] = [const { OnceLock::new() }; 3];
        let run = RUNS[operand].get_or_init(|| {
            let mut random = SmallRng::seed_from_u64(operand as u64);
            (0..Self::PERIOD)
                .map(|_| Complex::new(random.sample(StandardNormal), random.sample(StandardNormal)))
                .collect()
        });
        Self(run.iter().take(len.max(1)).copied().map(round).collect())
    }

    /// NaNs, which show what a routine has failed to write.
    pub fn poison(len: usize) -> Self {
        Self(vec![f64::NAN.into(); len.clamp(1, Self::PERIOD)])
    }

    pub fn at(&self, index: usize) -> Complex<f64> {
        self.0[index % Self::PERIOD]
    }

    /// The first `len` values, on the device.
    pub fn vector<T: Element>(&self, blas: &Handle, len: usize, fill: Fill) -> Result<Vector<T>> {
        let mut vector = Vector::zeros(blas, len)?;
        self.write(blas, vector.view_mut(), fill)?;
        Ok(vector)
    }

    pub fn write<T: Element>(&self, blas: &Handle, vector: VectorMut<'_, T>, fill: Fill) -> Result<()> {
        self.write_as(blas, vector, fill, T::from_c64)
    }

    pub fn write_as<T: Storable>(
        &self,
        blas: &Handle,
        mut vector: VectorMut<'_, T>,
        fill: Fill,
        narrow: fn(Complex<f64>) -> T,
    ) -> Result<()> {
        let run: Vec<T> = self.0.iter().copied().map(narrow).collect();
        let uploaded = if fill == Fill::Uploads { vector.len() } else { vector.len().min(run.len()) };
        for start in (0..uploaded).step_by(run.len()) {
            let count = run.len().min(uploaded - start);
            blas.upload(VectorRef::from_slice(&run[..count]), vector.reborrow().slice(start..start + count)?)?;
        }
        repeat(blas, vector, uploaded)
    }
}

/// Fills `vector` with copies of its first `written` elements.
pub fn repeat<T: Storable>(blas: &Handle, mut vector: VectorMut<'_, T>, mut written: usize) -> Result<()> {
    while written < vector.len() {
        let (done, rest) = vector.reborrow().split_at(written)?;
        let count = written.min(rest.len());
        blas.copy(done.view().slice(..count)?, rest.slice(..count)?)?;
        written += count;
    }
    Ok(())
}
