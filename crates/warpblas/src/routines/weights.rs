//! Quantised weights, and their product with activations.

use std::fmt;

use warpblas_core::{DType, Op, Operand, Packed, WeightLayout, WeightTask, Weighted};
use warpblas_cpu::weight_packing::{Column, pack};

use crate::handle::Call;
use crate::view::View;
use crate::{
    Device, Element, ErrorKind, Factor, Handle, Matmul, MatrixMut, MatrixRef, QuantizedElement, Result, Storable,
    Vector, WeightFormat,
};

/// A k×n matrix of 4-bit or 8-bit weights on a device, for [`Handle::matmul_quantized`].
///
/// Each weight is `scale * value + offset`. Down a column, each group of values shares a scale and an optional
/// offset. A group is 32, 64 or 128 rows, or all k of them, and the last may be short. The matrix is packed once, on
/// the host, into an order that is private. A layer's weights with a row for each output are given as their transpose.
///
/// ```
/// # use warpblas::*;
/// # let blas = Handle::new(&Device::best()?)?;
/// // Two outputs of three inputs, with one scale for each output.
/// let values = Matrix::from_row_major(&blas, 2, 3, &[1i8, -8, 7, 0, 2, 4])?;
/// let scales = Matrix::from_row_major(&blas, 2, 1, &[0.5f32, 2.0])?;
/// let w = QuantizedMatrix::from_values(&blas, WeightFormat::Int4, 3, values.t(), scales.t())?;
///
/// let x = Matrix::from_row_major(&blas, 1, 3, &[4.0, 1.0, 2.0].map(bf16::from_f32))?;
/// let mut y = Matrix::<f32>::zeros(&blas, 1, 2)?;
/// blas.matmul_quantized(&x, &w).store(&mut y)?;
/// assert_eq!(y.to_row_major(&blas)?, [5.0, 20.0]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("QuantisedMatrix", "GPTQ", "AWQ", "Q4_0", "int4"))]
pub struct QuantizedMatrix {
    words: Vector<i32>,
    packed: Packed,
}

impl QuantizedMatrix {
    /// Packs k×n `values`, which are `i8` for the integer formats and [`e4m3`](crate::e4m3) for that. `scales` has a row for
    /// each group. Either is on the handle's device or on the CPU.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless the scales are `k.div_ceil(group_size)`×n. `Unsupported` for values of another type.
    /// `InvalidArgument` for a `group_size` that is not 32, 64, 128 or k, a value that the format lacks, or a scale that is
    /// not finite.
    pub fn from_values<'a, V: QuantizedElement>(
        blas: &Handle,
        format: WeightFormat,
        group_size: usize,
        values: impl Into<MatrixRef<'a, V>>,
        scales: impl Into<MatrixRef<'a, f32>>,
    ) -> Result<Self> {
        Builder::new(blas, "from_values", format, group_size, values.into(), false)?.with_factors(scales.into(), None)
    }

    /// As [`Self::from_values`], with `offsets`, of which all holds that does of the scales.
    pub fn from_values_with_offsets<'a, V: QuantizedElement>(
        blas: &Handle,
        format: WeightFormat,
        group_size: usize,
        values: impl Into<MatrixRef<'a, V>>,
        scales: impl Into<MatrixRef<'a, f32>>,
        offsets: impl Into<MatrixRef<'a, f32>>,
    ) -> Result<Self> {
        let builder = Builder::new(blas, "from_values_with_offsets", format, group_size, values.into(), true)?;
        builder.with_factors(scales.into(), Some(offsets.into()))
    }

    /// Rounds each weight of a matrix of `f16`, `bf16` or `f32` to the nearest `scale * value`. A group gets the least
    /// scale that reaches all its weights. The matrix is on the handle's device or on the CPU.
    ///
    /// Unlike [`Handle::quantize`], it runs on the host, uses an integer format's most negative value too, and refuses Inf
    /// and NaN.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` for a `group_size` that is not 32, 64, 128 or k, or a weight that is not finite.
    #[doc(alias = "quantise")]
    pub fn quantize<'a, T: Element<Scalar = f32>>(
        blas: &Handle,
        format: WeightFormat,
        group_size: usize,
        matrix: impl Into<MatrixRef<'a, T>>,
    ) -> Result<Self> {
        Builder::new(blas, "quantize", format, group_size, matrix.into(), false)?.quantize()
    }

    /// As [`Self::quantize`], with offsets, so that the values span each group from its least weight to its largest.
    pub fn quantize_with_offsets<'a, T: Element<Scalar = f32>>(
        blas: &Handle,
        format: WeightFormat,
        group_size: usize,
        matrix: impl Into<MatrixRef<'a, T>>,
    ) -> Result<Self> {
        Builder::new(blas, "quantize_with_offsets", format, group_size, matrix.into(), true)?.quantize()
    }

    /// Writes the weights to `out`, on the device. Each is one fused multiply-add in `f32`, rounded to `T`.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `out` is k×n. Also [those of every routine](Handle#errors).
    #[doc(alias = "dequantise")]
    pub fn dequantize<'a, T: Element<Scalar = f32>>(
        &'a self,
        blas: &'a Handle,
        out: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        let (mut call, own, out) = (Call::new(blas, "dequantize"), self.as_view(T::DTYPE), out.into().view);
        let text = format_args!("the weights are {own} and out is {out}; the shapes must be equal");
        call.require(own.shape() == out.shape(), text)?;
        call.declare_address("the weights", own.source);
        let task = WeightTask::Dequantize(call.output("out", out));
        call.run(Op::Weighted(Weighted { weights: self.packed, task }))
    }

    /// k: the inputs of a layer.
    pub fn rows(&self) -> usize {
        self.packed.rows
    }

    /// n: the outputs of a layer.
    pub fn cols(&self) -> usize {
        self.packed.cols
    }

    /// The memory that it takes on its device, scales and padding included.
    pub fn bytes(&self) -> usize {
        self.words.len() * size_of::<i32>()
    }

    /// Where it is.
    pub fn device(&self) -> &Device {
        self.words.device()
    }

    /// Its buffer and its shape, for the checks that any operand gets.
    fn as_view(&self, dtype: DType) -> View<'_> {
        self.words.view().view.map(|all| Operand::strided(all.address, dtype, [self.rows(), self.cols()], [0, 0]))
    }
}

impl fmt::Debug for QuantizedMatrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "QuantizedMatrix({}x{} {}, on {})",
            self.rows(),
            self.cols(),
            self.packed.format.name(),
            self.device()
        )
    }
}

/// # Quantised weights
impl Handle {
    /// Starts a [`matmul`](Self::matmul) whose `b` is [quantised](QuantizedMatrix), with its alpha, scales, addend, bias and
    /// activation. `a` has a row for each token, and is `f16`, `bf16` or `f32`. The output is one matrix, of that type or
    /// `f32`: groups, batches and lists are `Unsupported`.
    ///
    /// On a GPU, 16-bit tokens are quickest as rows that start on multiples of 16 bytes. With hundreds of tokens, or in
    /// `f32`, the weights are first dequantised into workspace.
    #[doc(alias("matmul_quantised", "marlin", "w4a16", "w8a16"))]
    pub fn matmul_quantized<'a, A: Element<Scalar = f32> + Factor<A, C>, C: Storable>(
        &'a self,
        a: impl Into<MatrixRef<'a, A>>,
        b: &'a QuantizedMatrix,
    ) -> Matmul<'a, A, A, C> {
        self.matmul(a.into(), MatrixRef::<A>::of(b.as_view(A::DTYPE))).with_weights(b.packed)
    }
}

/// A [`QuantizedMatrix`] in the making, from a `matrix` of values or of weights.
struct Builder<'a, T> {
    call: Call<'a>,
    matrix: MatrixRef<'a, T>,
    packed: Packed,
    group: usize,
}

impl<'a, T: Storable> Builder<'a, T> {
    fn new(
        blas: &'a Handle,
        routine: &'static str,
        format: WeightFormat,
        group: usize,
        matrix: MatrixRef<'a, T>,
        has_offsets: bool,
    ) -> Result<Self> {
        let (call, rows, cols) = (Call::new(blas, routine), matrix.rows(), matrix.cols());
        if group != rows && ![32, 64, 128].contains(&group) {
            let text = format_args!("a group is {group} rows; it must be 32, 64, 128 or all {rows}");
            return Err(call.error(ErrorKind::InvalidArgument, text));
        }
        let stored_group = if group >= rows { format.block_depth() } else { group as u32 };
        let packed = Packed { address: 0, format, rows, cols, group: stored_group, has_offsets };
        Ok(Self { call, matrix, packed, group: group.max(1) })
    }

    /// The elements on the host, column after column.
    fn fetch<E: Storable>(&self, matrix: MatrixRef<'_, E>) -> Result<Vec<E>> {
        let fetch = |blas: &Handle| matrix.to_col_major(blas).map_err(|error| error.during(self.call.routine));
        if matrix.device().is_cpu() { fetch(&Handle::new(matrix.device())?) } else { fetch(self.call.handle) }
    }

    /// Refuses the first of some `elements`, in columns of `rows`, that `is_bad`.
    fn refuse<E>(&self, name: &str, elements: &[E], rows: usize, is_bad: impl Fn(&E) -> bool, why: &str) -> Result<()> {
        elements.iter().position(is_bad).map_or(Ok(()), |at| {
            let (row, col) = (at % rows, at / rows);
            Err(self.call.error(ErrorKind::InvalidArgument, format_args!("element ({row}, {col}) of the {name} {why}")))
        })
    }

    /// The scales or the offsets.
    fn factors(&self, name: &str, factors: MatrixRef<'_, f32>) -> Result<Vec<f32>> {
        let (values, group, groups) = (self.matrix.view, self.group, self.packed.rows.div_ceil(self.group));
        let (given, cols) = (factors.view, self.packed.cols);
        let text = format_args!("the {name} are {given}; {values} values in groups of {group} need {groups}x{cols}");
        self.call.require(given.shape() == (groups, cols), text)?;
        let factors = self.fetch(factors)?;
        self.refuse(name, &factors, groups, |factor| !factor.is_finite(), "is not finite")?;
        Ok(factors)
    }

    fn with_factors(&self, scales: MatrixRef<'_, f32>, offsets: Option<MatrixRef<'_, f32>>) -> Result<QuantizedMatrix> {
        let format = self.packed.format;
        let expected = if format == WeightFormat::E4m3 { DType::E4M3 } else { DType::I8 };
        if T::DTYPE != expected {
            let text = format_args!("the values are {}; {format:?} takes {expected}", T::NAME);
            return Err(self.call.error(ErrorKind::Unsupported, text));
        }
        let scales = self.factors("scales", scales)?;
        let offsets = offsets.map(|offsets| self.factors("offsets", offsets)).transpose()?;
        self.assemble(bytemuck::cast_slice(&self.fetch(self.matrix)?), &scales, offsets.as_deref())
    }

    fn assemble(&self, values: &[u8], scales: &[f32], offsets: Option<&[f32]>) -> Result<QuantizedMatrix> {
        let (rows, groups) = (self.packed.rows, self.packed.rows.div_ceil(self.group));
        match self.packed.format {
            WeightFormat::Int4 => {
                self.refuse("values", values, rows, |bits| bits.wrapping_add(8) > 15, "is not in -8..=7")
            }
            WeightFormat::E4m3 => self.refuse("values", values, rows, |bits| bits & 0x7f == 0x7f, "is a NaN"),
            _ => Ok(()),
        }?;
        let factors = |index: usize| [scales[index], offsets.map_or(0.0, |offsets| offsets[index])];
        self.finish(&|col| Column {
            values: values[col * rows..][..rows].to_vec(),
            groups: (col * groups..(col + 1) * groups).map(factors).collect(),
        })
    }

    fn finish(&self, column: &(dyn Fn(usize) -> Column + Sync)) -> Result<QuantizedMatrix> {
        let words =
            pack(&self.packed, self.group, column).and_then(|words| Vector::from_slice(self.call.handle, &words));
        let words = words.map_err(|error| error.during(self.call.routine))?;
        Ok(QuantizedMatrix { packed: Packed { address: words.view().view.operand.address, ..self.packed }, words })
    }
}

impl<T: Element> Builder<'_, T> {
    fn quantize(&self) -> Result<QuantizedMatrix> {
        let (Packed { format, rows, has_offsets, .. }, group) = (self.packed, self.group);
        let (weights, widen) = (self.fetch(self.matrix)?, |weight: &T| weight.to_re_im().0 as f32);
        self.refuse("matrix", &weights, rows, |weight| !widen(weight).is_finite(), "is not finite")?;
        self.finish(&|col| {
            let column = Vec::from_iter(weights[col * rows..][..rows].iter().map(widen));
            Column::quantised(&column, format, group, has_offsets)
        })
    }
}
