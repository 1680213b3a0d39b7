//! The product of two arrays in files.

use std::borrow::Cow;
use std::ffi::OsStr;

use warpblas::{Device, Element, Handle, Layout, Matrix, MatrixMut, MatrixRef, VectorMut, VectorRef};

use crate::array::{self, Array, Dtype, npy, shape_text};
use crate::output::{Destination, tell};
use crate::{Result, memory, tiled};

/// An array as one side of a product.
pub struct Factor {
    pub name: String,
    pub array: Array,
    /// Of the matrix that is multiplied. A transpose only changes this.
    pub layout: Layout,
    transposed: bool,
}

impl Factor {
    /// As in NumPy, a vector is a row on the left and a column on the right, and is its own transpose.
    pub fn open(operand: &OsStr, on_the_left: bool, transposed: bool) -> Result<Self> {
        let (name, array) = (operand.display().to_string(), Array::open(operand)?);
        let layout = match *array.shape() {
            [len] if on_the_left => Layout::row_major(1, len),
            [len] => Layout::col_major(len, 1),
            [rows, cols] => {
                let order = if array.is_column_major() == transposed { Layout::row_major } else { Layout::col_major };
                if transposed { order(cols, rows) } else { order(rows, cols) }
            }
            ref shape => {
                let (count, shape) = (shape.len(), shape_text(shape));
                return Err(format!("{name} is {count}-D, with shape {shape}; a matrix or a vector is needed").into());
            }
        };
        Ok(Self { name, transposed: transposed && array.shape().len() == 2, array, layout })
    }

    /// The type that was `asked` for, or else the one that NumPy would compute in.
    pub fn common_type([a, b]: [&Self; 2], asked: Option<Dtype>) -> Result<Dtype> {
        let promoted = a.array.format().promote(b.array.format());
        let dtype = asked.unwrap_or(promoted);
        if promoted.is_complex() && !dtype.is_complex() {
            return Err(format!("--dtype {dtype} would drop an operand's imaginary parts; use c32 or c64").into());
        }
        Ok(dtype)
    }

    pub fn warn_of_overflow(&self, dtype: Dtype, overflowed: bool) {
        if overflowed {
            tell("warning", format_args!("{} holds values too large for {dtype}, which became infinite", self.name));
        }
    }

    pub fn is_matrix(&self) -> bool {
        self.array.shape().len() == 2
    }

    pub fn describe(&self) -> String {
        let (name, rows, cols) = (&self.name, self.layout.rows(), self.layout.cols());
        match (self.is_matrix(), self.transposed) {
            (false, _) => format!("{name} is a vector of {}", rows * cols),
            (true, false) => format!("{name} is {rows}x{cols}"),
            (true, true) => format!("{name} transposed is {rows}x{cols}"),
        }
    }
}

/// A product that has passed every check that needs no device.
pub struct Product {
    factors: [Factor; 2],
    dtype: Dtype,
    /// Without the side that a vector stands for.
    shape: Vec<usize>,
    destination: Destination,
}

impl Product {
    pub fn new(
        operands: [&OsStr; 2],
        transposed: [bool; 2],
        dtype: Option<Dtype>,
        destination: Destination,
    ) -> Result<Self> {
        let factors =
            [Factor::open(operands[0], true, transposed[0])?, Factor::open(operands[1], false, transposed[1])?];
        let [a, b] = &factors;
        if a.layout.cols() != b.layout.rows() {
            let (left, right) = (a.layout.cols(), b.layout.rows());
            let sizes = format!("the inner sizes, {left} and {right}, must be equal");
            return Err(format!("{} and {}; {sizes}", a.describe(), b.describe()).into());
        }
        let dtype = Factor::common_type([a, b], dtype)?;

        let sides = [(a, a.layout.rows()), (b, b.layout.cols())];
        let shape: Vec<usize> = sides.iter().filter(|(factor, _)| factor.is_matrix()).map(|(_, size)| *size).collect();
        let what = format!("a result of shape {}", shape_text(&shape));
        // A bf16 result is held twice, the second time as f32.
        let element_bytes = dtype.bytes() + if dtype == Dtype::Bf16 { size_of::<f32>() } else { 0 };
        let bytes =
            array::byte_count(&shape, element_bytes).ok_or_else(|| format!("{what} is too large for any array"))?;
        memory::require(&what, bytes as u128)?;
        Ok(Self { factors, dtype, shape, destination })
    }

    /// The type to multiply in.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// On `blas` if there is one and the matrices fit on its device, and else by tiles.
    pub fn run<T: Element>(self, blas: Option<&Handle>, options: &tiled::Options) -> Result<()> {
        let ([a, b], dtype) = (&self.factors, self.dtype);
        let ((left, left_overflowed), (right, right_overflowed)) = (a.array.elements::<T>()?, b.array.elements::<T>()?);
        let layout = Layout::row_major(a.layout.rows(), b.layout.cols());
        let mut result = memory::zeros::<T>(layout.rows() * layout.cols())?;
        // Kernels need workspace, and the device may have other users.
        let bytes = (left.len() + right.len() + result.len()) * size_of::<T>();
        let factors = [MatrixRef::from_slice(&left, a.layout)?, MatrixRef::from_slice(&right, b.layout)?];
        let product = MatrixMut::from_slice(&mut result, layout)?;
        let fitting = blas.filter(|blas| blas.device().total_memory().is_none_or(|total| bytes <= total / 2));
        let is_full = |error: &(dyn std::error::Error + 'static)| {
            error
                .downcast_ref::<warpblas::Error>()
                .is_some_and(|error| error.kind() == warpblas::ErrorKind::OutOfMemory)
        };
        match fitting.map(|blas| multiply(blas, factors, product, options.explain)) {
            Some(Ok(())) => {}
            Some(Err(error)) if !is_full(&*error) => return Err(error),
            _ => multiply_by_tiles(options, [(&left, a.layout), (&right, b.layout)], (&mut result, layout))?,
        }
        npy::save(self.destination, &self.shape, &result)?;

        for (factor @ Factor { name, array, .. }, overflowed) in [(a, left_overflowed), (b, right_overflowed)] {
            if array.format().float().is_none() {
                tell("note", format_args!("{name} holds {}, and was multiplied as floats, in {dtype}", array.format()));
            }
            factor.warn_of_overflow(dtype, overflowed);
        }
        if dtype == Dtype::Bf16 {
            tell("note", ".npy has no bf16, so the result is saved as f32");
        }
        Ok(())
    }
}

/// Multiplies matrices in host memory. The CPU uses them where they are, and a GPU gets copies in the same order.
fn multiply<T: Element>(
    blas: &Handle,
    [a, b]: [MatrixRef<'_, T>; 2],
    c: MatrixMut<'_, T>,
    explain: bool,
) -> Result<()> {
    let [one, zero] = [1.0, 0.0].map(|value| T::Scalar::from_re_im(value, 0.0));
    let gemm = |a: MatrixRef<'_, T>, b: MatrixRef<'_, T>, mut c: MatrixMut<'_, T>| -> Result<()> {
        if explain {
            super::explain(blas, Dtype::of::<T>(), &blas.explain(|blas| blas.gemm(one, a, b, zero, &mut c))?)?;
        }
        Ok(blas.gemm(one, a, b, zero, c)?)
    };
    if blas.device().is_cpu() {
        return gemm(a, b, c);
    }
    let (a, b) = (Matrix::from_view(blas, a)?, Matrix::from_view(blas, b)?);
    let mut product = Matrix::zeros(blas, c.cols(), c.rows())?.into_transpose();
    gemm(a.view(), b.view(), product.view_mut())?;
    Ok(blas.download(&product, c)?)
}

/// The 16-bit types are widened first, as their sums must be kept in `f32` from one tile to the next.
fn multiply_by_tiles<T: Element>(
    options: &tiled::Options,
    [(a, a_layout), (b, b_layout)]: [(&[T], Layout); 2],
    (c, c_layout): (&mut [T], Layout),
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
    let (a, b, mut sums) = (widen(a)?, widen(b)?, memory::zeros(if is_narrow { c.len() } else { 0 })?);
    let (a, b) = (MatrixRef::from_slice(&a, a_layout)?, MatrixRef::from_slice(&b, b_layout)?);
    let product = MatrixMut::from_slice(if is_narrow { &mut sums } else { bytemuck::cast_slice_mut(c) }, c_layout)?;
    let [one, zero] = [1.0, 0.0].map(|value| T::Scalar::from_re_im(value, 0.0));
    options.run(|scope| {
        scope.gemm(one, scope.input("A", a)?, scope.input("B", b)?, zero, scope.output("the product", product)?)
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

    #[test]
    fn a_gpu_that_is_too_small_or_too_full_leaves_the_product_to_tiles() -> Result<()> {
        const N: usize = 32;
        const BYTES: usize = 3 * N * N * size_of::<f32>();
        let folder = tempfile::tempdir()?;
        let [a, c, timeline] = ["a.npy", "c.npy", "timeline.json"].map(|name| folder.path().join(name));
        npy::save(Destination::new(&a)?, &[N, N], &[2f32; N * N])?;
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
            let product = Product::new([a.as_ref(); 2], [false; 2], None, Destination::new(&c)?)?;
            product.run::<f32>(Some(&Handle::new(&device)?), &options)?;
            assert_eq!(*Array::open(c.as_ref())?.elements::<f32>()?.0, [4.0 * N as f32; N * N]);
            assert_eq!(std::fs::remove_file(&timeline).is_ok(), by_tiles, "{taken} of {memory_bytes} bytes");
            std::fs::remove_file(&c)?;
        }
        Ok(())
    }
}
