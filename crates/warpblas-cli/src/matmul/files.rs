//! The product of two arrays in files.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::path::Path;

use warpblas::{Device, Element, Handle, MatrixMut, MatrixRef, Vector, VectorMut, VectorRef};

use super::shape::Products;
use crate::array::{Dtype, Output, are_finite, shape_text};
use crate::factor::{Factor, warn_of_infinite_result};
use crate::{Result, memory, tiled};

/// A product that has passed every check that needs no device.
pub struct Product {
    factors: [Factor; 2],
    dtype: Dtype,
    products: Products,
    output: Output,
}

impl Product {
    pub fn new(
        operands: [&OsStr; 2],
        transposed: [bool; 2],
        dtype: Option<Dtype>,
        output: &Path,
        options: &tiled::Options,
    ) -> Result<Self> {
        let factors =
            [Factor::open(operands[0], true, transposed[0])?, Factor::open(operands[1], false, transposed[1])?];
        let dtype = Factor::common_type(factors.each_ref(), dtype)?;
        let products = Products::new(factors.each_ref(), dtype)?;
        let bytes = (products.len() * dtype.bytes()) as u128;
        memory::require(&format!("a result of shape {}", shape_text(&products.shape)), bytes)?;
        let held: u128 = factors.iter().map(|factor| factor.array.held_bytes_as(dtype)).sum();
        memory::require("the operands and the result", held + bytes)?;
        let output = options.output(output, &products.shape)?;
        factors.iter().try_for_each(|factor| factor.array.unpack().map(drop))?;
        Ok(Self { factors, dtype, products, output })
    }

    /// The type to multiply in.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// On `blas` if there is one and the matrices fit on its device, and else by tiles.
    pub fn run<T: Element>(self, blas: Option<&Handle>, options: &tiled::Options) -> Result<()> {
        let Self { factors: [a, b], dtype, products, output } = &self;
        let ((left, left_overflowed), (right, right_overflowed)) = (a.array.elements::<T>()?, b.array.elements::<T>()?);
        let mut result = memory::zeros::<T>(products.len())?;
        // Kernels need workspace, and the device may have other users.
        let bytes = (left.len() + right.len() + result.len()) * size_of::<T>();
        let fitting = blas.filter(|blas| blas.device().total_memory().is_none_or(|total| bytes <= total / 2));
        let is_full = |error: &(dyn std::error::Error + 'static)| {
            error
                .downcast_ref::<warpblas::Error>()
                .is_some_and(|error| error.kind() == warpblas::ErrorKind::OutOfMemory)
        };
        match fitting.map(|blas| multiply(blas, products, [&left, &right], &mut result, options.explain)) {
            Some(Ok(())) => {}
            Some(Err(error)) if !is_full(&*error) => return Err(error),
            _ => multiply_by_tiles(options, products, [&left, &right], &mut result)?,
        }
        output.save(&products.shape, &result)?;

        for (factor, overflowed) in [(a, left_overflowed), (b, right_overflowed)] {
            factor.note_integers(*dtype);
            factor.warn_of_overflow(*dtype, overflowed);
        }
        if !are_finite(&result) && are_finite(&left) && are_finite(&right) {
            warn_of_infinite_result(*dtype);
        }
        Ok(())
    }
}

/// Multiplies arrays in host memory. The CPU uses them where they are, and a GPU gets copies.
fn multiply<T: Element>(
    blas: &Handle,
    products: &Products,
    [a, b]: [&[T]; 2],
    c: &mut [T],
    explain: bool,
) -> Result<()> {
    let run = |a: VectorRef<'_, T>, b: VectorRef<'_, T>, mut c: VectorMut<'_, T>| -> Result<()> {
        if explain {
            let mut kernels = blas.explain(|blas| queue(blas, products, [a, b], c.reborrow()))?;
            kernels.dedup_by(|later, earlier| !products.axes.is_empty() && later == earlier);
            super::explain(blas, Dtype::of::<T>(), &kernels)?;
        }
        Ok(queue(blas, products, [a, b], c)?)
    };
    if blas.device().is_cpu() {
        return run(VectorRef::from_slice(a), VectorRef::from_slice(b), VectorMut::from_slice(c));
    }
    let (a, b, mut product) =
        (Vector::from_slice(blas, a)?, Vector::from_slice(blas, b)?, Vector::zeros(blas, c.len())?);
    run(a.view(), b.view(), product.view_mut())?;
    Ok(blas.download(&product, VectorMut::from_slice(c))?)
}

fn queue<T: Element>(
    blas: &Handle,
    products: &Products,
    [a, b]: [VectorRef<'_, T>; 2],
    mut c: VectorMut<'_, T>,
) -> warpblas::Result<()> {
    let ([one, zero], (batch, others)) =
        ([1.0, 0.0].map(|value| T::Scalar::from_re_im(value, 0.0)), products.batches());
    products.offsets(&others).try_for_each(|offsets| {
        let ([left, right, result], c) =
            ([0, 1, 2].map(|at| products.layouts[at].with_offset(offsets[at])), c.reborrow());
        let Some((count, strides)) = batch.map(|axis| (axis.len, axis.strides.map(usize::cast_signed))) else {
            return blas.gemm(one, a.as_matrix(left)?, b.as_matrix(right)?, zero, c.as_matrix(result)?);
        };
        let (a, b) = (a.as_batch(left, count, strides[0])?, b.as_batch(right, count, strides[1])?);
        blas.gemm_batched(one, a, b, zero, c.as_batch(result, count, strides[2])?)
    })
}

/// The 16-bit types are widened first, as their sums must be kept in `f32` from one tile to the next.
fn multiply_by_tiles<T: Element>(
    options: &tiled::Options,
    products: &Products,
    [a, b]: [&[T]; 2],
    c: &mut [T],
) -> Result<()> {
    let (cpu, is_narrow) = (Handle::new(&Device::cpu())?, size_of::<T>() < size_of::<T::Scalar>());
    let widen = |elements| -> Result<Cow<'_, [T::Scalar]>> {
        if !is_narrow {
            return Ok(bytemuck::cast_slice::<T, _>(elements).into());
        }
        let mut wide = memory::zeros(elements.len())?;
        cpu.convert(VectorRef::from_slice(elements), VectorMut::from_slice(&mut wide))?;
        Ok(wide.into())
    };
    let (operands, mut sums) = ([widen(a)?, widen(b)?], memory::zeros(if is_narrow { c.len() } else { 0 })?);
    let (layout, result) = (products.layouts[2], if is_narrow { &mut sums } else { bytemuck::cast_slice_mut(c) });
    let results = result.chunks_mut((layout.rows() * layout.cols()).max(1));
    let [one, zero] = [1.0, 0.0].map(|value| T::Scalar::from_re_im(value, 0.0));
    options.run(|scope| {
        // A matrix that is broadcast is lent once, so that its tiles are found in the caches.
        let mut lent = HashMap::new();
        let mut lend = |side: usize, offset| -> warpblas::Result<_> {
            let matrix = MatrixRef::from_slice(&operands[side], products.layouts[side].with_offset(offset))?;
            Ok(match lent.entry((side, offset)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => *new.insert(scope.input(["A", "B"][side], matrix)?),
            })
        };
        products.offsets(&products.axes).zip(results).try_for_each(|([left, right, _], result)| {
            let (a, b) = (lend(0, left)?, lend(1, right)?);
            scope.gemm(one, a, b, zero, scope.output("the product", MatrixMut::from_slice(result, layout)?)?)
        })
    })?;
    Ok(if is_narrow { cpu.convert(VectorRef::from_slice(&sums), VectorMut::from_slice(c)) } else { Ok(()) }?)
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};
    use warpblas::internal;
    use warpblas::internal::driver::emulated::{Architecture, Config};
    use warpblas::internal::driver::{Driver, MemoryKind};

    use super::*;
    use crate::array::Array;

    #[test]
    fn a_gpu_that_is_too_small_or_too_full_leaves_the_product_to_tiles() -> Result<()> {
        const N: usize = 32;
        const BYTES: usize = 3 * N * N * size_of::<f32>();
        let folder = tempfile::tempdir()?;
        let [a, c, timeline] = ["a.npy", "c.npy", "timeline.json"].map(|name| folder.path().join(name));
        Output::new(&a, &[N, N])?.save(&[N, N], &[2f32; N * N])?;
        // Only the tile runtime writes the timeline.
        let line = [OsStr::new("matmul"), "--device=cpu".as_ref(), "--timeline".as_ref(), timeline.as_ref()];
        let matches = tiled::Options::augment_args(Command::new("matmul")).try_get_matches_from(line)?;
        let options = tiled::Options::from_arg_matches(&matches)?;

        for (memory_bytes, taken, by_tiles) in
            [(2 * BYTES - 1, 0, true), (1 << 20, (1 << 20) - BYTES / 2, true), (1 << 20, 0, false)]
        {
            let config = Config { architecture: Architecture::Sm90, multiprocessors: 2, memory_bytes, seed: 0 };
            let (device, driver) = internal::emulated_device(config);
            if taken > 0 {
                driver.allocate(MemoryKind::Device, taken)?;
            }
            let product = Product::new([a.as_ref(); 2], [false; 2], None, &c, &options)?;
            product.run::<f32>(Some(&Handle::new(&device)?), &options)?;
            assert_eq!(*Array::open(c.as_ref())?.elements::<f32>()?.0, [4.0 * N as f32; N * N]);
            assert_eq!(std::fs::remove_file(&timeline).is_ok(), by_tiles, "{taken} of {memory_bytes} bytes");
            std::fs::remove_file(&c)?;
        }
        Ok(())
    }
}
