//! Reductions of vectors, with the result left on the device.

use warpblas::{Complex, DeviceScalar, Handle, Real, Vector};

use super::noise::{Fill, Noise};
use super::oracle::Sum;
use super::{Rotation, Trial, scalar};
use crate::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reduction {
    Dot,
    Nrm2,
    Asum,
    Iamax,
}

impl Reduction {
    pub fn name(self) -> &'static str {
        ["dot", "nrm2", "asum", "iamax"][self as usize]
    }

    /// How many vectors it reads.
    pub fn vectors(self) -> usize {
        if self == Self::Dot { 2 } else { 1 }
    }

    pub fn trial<T: Real>(self, blas: &Handle, len: usize, copies: usize) -> Result<Box<dyn Trial>> {
        let noise = [Noise::<T>::normal(1, len), Noise::normal(2, len)];
        let make = |noise: &Noise<T>| noise.vector(blas, len, Fill::Copies);
        let operands = Rotation::new(copies, || noise[..self.vectors()].iter().map(make).collect())?;
        let (value, index) = (DeviceScalar::zero(blas)?, DeviceScalar::zero(blas)?);
        Ok(Box::new(Prepared { reduction: self, len, noise, operands, value, index }))
    }
}

struct Prepared<T> {
    reduction: Reduction,
    len: usize,
    noise: [Noise<T>; 2],
    operands: Rotation<Vec<Vector<T>>>,
    value: DeviceScalar<T>,
    index: DeviceScalar<u64>,
}

impl<T: Real> Trial for Prepared<T> {
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()> {
        let vectors = self.operands.next();
        match self.reduction {
            Reduction::Dot => blas.dot_into(&vectors[0], &vectors[1], &mut self.value),
            Reduction::Nrm2 => blas.nrm2_into(&vectors[0], &mut self.value),
            Reduction::Asum => blas.asum_into(&vectors[0], &mut self.value),
            Reduction::Iamax => blas.iamax_into(&vectors[0], &mut self.index),
        }
    }

    fn check(&mut self, blas: &Handle) -> Result<()> {
        self.value.set(blas, scalar::<T>(f64::NAN))?;
        self.index.set(blas, u64::MAX)?;
        self.call(blas)?;
        let [x, y] = &self.noise;
        // The vectors repeat, so one period is summed, each term as often as it occurs.
        let sum = |term: &dyn Fn(usize) -> Complex<f64>| -> Sum {
            (0..x.period()).map(|i| term(i) * (self.len - i).div_ceil(x.period()) as f64).collect()
        };
        let verdict = match self.reduction {
            Reduction::Dot => sum(&|i| x.at(i) * y.at(i)).check(self.value.get(blas)?),
            Reduction::Nrm2 => sum(&|i| x.at(i).norm_sqr().into()).sqrt().check(self.value.get(blas)?),
            Reduction::Asum => sum(&|i| x.at(i).l1_norm().into()).check(self.value.get(blas)?),
            Reduction::Iamax => {
                let first =
                    (0..x.period()).fold(0, |best, i| if x.at(i).l1_norm() > x.at(best).l1_norm() { i } else { best });
                // The bench's peer is cuBLAS's own routine, which counts from one.
                let first = first + usize::from(blas.engine() == warpblas::Engine::Cublas);
                let found = self.index.get(blas)?;
                if found == first as u64 { Ok(()) } else { Err(format!("{found} should equal {first}")) }
            }
        };
        verdict.map_err(|fault| format!("wrong result: {fault}").into())
    }
}
