//! Square matrices of many gigabytes in host memory, and judging results by a sample.

use std::ffi::{c_int, c_uint};
use std::marker::PhantomData;

use memmap2::MmapMut;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use warpblas::internal::driver::library;
use warpblas::{Handle, Layout, MathMode, MatrixMut, MatrixRef, Real};
use warpblas_check::Sum;

use crate::direct::{Context, Pointer, status};
use crate::measurement::{Missing, Outcome};
use crate::trial::{Noise, bound};
use crate::{Result, memory};

/// A column-major matrix of normal values. If it is definite, its diagonal is its order.
pub struct Square<T> {
    pub order: usize,
    is_definite: bool,
    noise: Noise,
    // Declared first so that it is undone before the memory goes.
    pinning: Option<Pinning>,
    memory: MmapMut,
    element: PhantomData<T>,
}

impl<T: Real> Square<T> {
    /// Refuses a row whose matrices the host has no room for.
    pub fn require_room(order: usize, count: usize) -> Outcome<()> {
        memory::require("its matrices", (order * order * count * size_of::<T>()) as u128).map_err(Missing::not_run)
    }

    /// Each `operand`, of three, has values of its own.
    pub fn new(order: usize, operand: usize, is_definite: bool) -> Result<Self> {
        let memory = MmapMut::map_anon(order * order * size_of::<T>())?;
        #[cfg(target_os = "linux")]
        memory.advise(memmap2::Advice::HugePage).ok();
        let noise = Noise::normal::<T>(operand, Noise::PERIOD, 1.0);
        let mut square = Self { order, is_definite, noise, pinning: None, memory, element: PhantomData };
        square.reset();
        Ok(square)
    }

    /// Page-locks it. That takes a tenth of the time that allocating it so would.
    pub fn pinned(mut self, blas: &Handle) -> Result<Self> {
        self.pinning = Some(Pinning::new(blas, &mut self.memory)?);
        Ok(self)
    }

    pub fn reset(&mut self) {
        let (order, is_definite) = (self.order, self.is_definite);
        // A column is a part of this, wherever in the period it starts.
        let run: Vec<T> = (0..Noise::PERIOD + order).map(|index| T::from_c64(self.noise.at(index))).collect();
        bytemuck::cast_slice_mut(&mut self.memory).par_chunks_mut(order).enumerate().for_each(|(col, column)| {
            column.copy_from_slice(&run[col * order % Noise::PERIOD..][..order]);
            if is_definite {
                column[col] = T::from_c64((order as f64).into());
            }
        });
    }

    /// An element as it is after a reset.
    pub fn original(&self, row: usize, col: usize) -> f64 {
        if self.is_definite && row == col { self.order as f64 } else { self.noise.at(row + col * self.order).re }
    }

    pub fn elements(&self) -> &[T] {
        bytemuck::cast_slice(&self.memory)
    }

    pub fn view(&self) -> MatrixRef<'_, T> {
        MatrixRef::from_slice(self.elements(), Layout::col_major(self.order, self.order)).expect("it has that size")
    }

    pub fn view_mut(&mut self) -> MatrixMut<'_, T> {
        let layout = Layout::col_major(self.order, self.order);
        MatrixMut::from_slice(bytemuck::cast_slice_mut(&mut self.memory), layout).expect("it has that size")
    }
}

/// An index in each of `count` equal parts, so that a sample meets every tile; and the two ends.
fn spread(order: usize, count: usize) -> Vec<usize> {
    let (mut random, part) = (SmallRng::seed_from_u64(order as u64), (order / count).max(1));
    (0..order / part).map(|index| index * part + random.random_range(0..part)).chain([0, order - 1]).collect()
}

/// The norm of the errors over that of the right values, each of which is a sum of at most so many `terms`.
fn judge<T: Real>(terms: usize, samples: impl ParallelIterator<Item = ([usize; 2], Sum, f64)>) -> Result<f64> {
    let bound = bound(T::DTYPE, terms, MathMode::Default);
    let squares = samples.map(|(at, sum, found)| {
        bound
            .error_of(format_args!("the element at {at:?}"), sum, found.into())
            .map(|error| [error * error, found * found])
    });
    let [errors, values] = squares.try_reduce(|| [0.0; 2], |a, b| Ok([a[0] + b[0], a[1] + b[1]]))?;
    Ok((errors / values).sqrt())
}

/// Elements of `a b` in every tile of 2048.
pub struct ProductSample {
    depth: usize,
    sums: Vec<([usize; 2], Sum)>,
}

impl ProductSample {
    pub fn new(a: &Square<f64>, b: &Square<f64>) -> Self {
        let indices = spread(a.order, 16);
        let places: Vec<_> = indices.iter().flat_map(|&row| indices.iter().map(move |&col| [row, col])).collect();
        let sum = |[row, col]: [usize; 2]| {
            Sum::of_products((0..a.order).map(|k| [a.original(row, k).into(), b.original(k, col).into()]))
        };
        Self { depth: a.order, sums: places.into_par_iter().map(|at| (at, sum(at))).collect() }
    }

    /// Those elements of `c`, which is on the device of `blas`.
    pub fn read(&self, blas: &Handle, c: MatrixRef<'_, f64>) -> Result<Vec<f64>> {
        self.sums.iter().map(|&([row, col], _)| Ok(c.block(row..=row, col..=col)?.to_col_major(blas)?[0])).collect()
    }

    /// Judges `c += a b`.
    pub fn judge(&self, before: &[f64], after: &[f64]) -> Result<f64> {
        judge::<f64>(
            self.depth,
            (&self.sums, before, after)
                .into_par_iter()
                .map(|(&(at, sum), &before, &after)| (at, sum + Sum::of(before.into()), after)),
        )
    }
}

/// Judges the lower `factor` of `a`, which is on the device of `blas`, by the products of some of its rows.
pub fn judge_factor<T: Real>(blas: &Handle, a: &Square<T>, factor: MatrixRef<'_, T>) -> Result<f64> {
    let row = |index: usize| Ok((index, factor.block(index..=index, ..=index)?.to_col_major(blas)?));
    let rows = spread(a.order, 24).into_iter().map(row).collect::<Result<Vec<(usize, Vec<T>)>>>()?;
    let pairs: Vec<_> = rows.iter().flat_map(|i| rows.iter().filter(|j| j.0 <= i.0).map(move |j| (i, j))).collect();
    judge::<T>(
        a.order,
        pairs.into_par_iter().map(|((i, left), (j, right))| {
            let sum = Sum::of_products(left.iter().zip(right).map(|(x, y)| [x.to_c64(), y.to_c64()]));
            ([*i, *j], sum, a.original(*i, *j))
        }),
    )
}

struct Pinning {
    context: Context,
    address: Pointer,
    unregister: unsafe extern "C" fn(Pointer) -> c_int,
}

// SAFETY: its pointers are only used when it is dropped.
unsafe impl Sync for Pinning {}

impl Pinning {
    /// The memory must outlive the result.
    fn new(blas: &Handle, memory: &mut [u8]) -> Result<Self> {
        const DRIVER: &str = "the NVIDIA driver";
        const PORTABLE: c_uint = 1;
        let (context, address) = (Context::of(blas)?, memory.as_mut_ptr().cast());
        // SAFETY: it is NVIDIA's library, with the signatures of its header, and the range is the slice.
        unsafe {
            let driver = library::open(DRIVER, &["libcuda.so.1", "nvcuda.dll"])?;
            let register: unsafe extern "C" fn(Pointer, usize, c_uint) -> c_int =
                library::symbol(driver, DRIVER, "cuMemHostRegister_v2")?;
            let unregister = library::symbol(driver, DRIVER, "cuMemHostUnregister")?;
            context.run(|| status("cuMemHostRegister", register(address, memory.len(), PORTABLE)))?;
            Ok(Self { context, address, unregister })
        }
    }
}

impl Drop for Pinning {
    fn drop(&mut self) {
        // SAFETY: the address is the one that was registered.
        self.context.run(|| status("cuMemHostUnregister", unsafe { (self.unregister)(self.address) })).ok();
    }
}

#[cfg(test)]
mod tests {
    use warpblas::Device;

    use super::*;

    #[test]
    fn a_sample_passes_right_results_and_finds_a_wrong_tile() -> Result<()> {
        let cpu = Handle::new(&Device::cpu())?;
        let [a, b, mut c] = [0, 1, 2].map(|operand| Square::<f64>::new(96, operand, operand == 2).unwrap());
        let sample = ProductSample::new(&a, &b);
        let before = sample.read(&cpu, c.view())?;
        cpu.gemm(1.0, a.view(), b.view(), 1.0, c.view_mut())?;
        assert!(sample.judge(&before, &sample.read(&cpu, c.view())?)? < 1e-14);
        cpu.scal(1.001, c.view_mut().block(30..36, 60..66)?)?;
        assert!(sample.judge(&before, &sample.read(&cpu, c.view())?).is_err());

        c.reset();
        cpu.cholesky(c.view_mut().lower())?;
        assert!(judge_factor(&cpu, &c, c.view())? < 1e-14);
        cpu.scal(1.001, c.view_mut().block(60..64, 32..36)?)?;
        assert!(judge_factor(&cpu, &c, c.view()).is_err());
        Ok(())
    }
}
