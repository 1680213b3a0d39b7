//! From 16 or 32 bits to 8 bits with scales, and back.

use warpblas_core::{Op, SCALE_BLOCK, Scaling};

use crate::handle::Call;
use crate::view::View;
use crate::{Element, ErrorKind, Handle, MatrixMut, MatrixRef, QuantizedElement, Result};

/// # Quantising
///
/// A matrix `q` of [`e4m3`](crate::e4m3), [`e5m2`](crate::e5m2) or `i8` stands for its elements times `scales`. The
/// shape of the scales says which elements of an m×n matrix share one:
///
/// | shape of `scales` | one for |
/// |---|---|
/// | 1×1 | the whole matrix |
/// | m×1; 1×n | each row; each column |
/// | m×⌈n/128⌉; ⌈m/128⌉×n | each 1×128 block; each 128×1 block |
/// | ⌈m/128⌉×⌈n/128⌉ | each 128×128 block |
impl Handle {
    /// Sets each scale to the largest magnitude in its block of `x`, over the largest finite `Q`; and `q` to `x` times
    /// the reciprocal of its scale, rounded to nearest even. `x` is `f16`, `bf16` or `f32`.
    ///
    /// No scale is under the smallest normal `f32`. A block with an Inf or a NaN gets a scale of NaN.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Matrix::from_row_major(&blas, 2, 2, &[254.0f32, 20.9, 1.0, -63.5])?;
    /// let (mut q, mut per_row) = (Matrix::<i8>::zeros(&blas, 2, 2)?, Vector::zeros(&blas, 2)?);
    /// blas.quantize(&x, &mut q, &mut per_row)?;
    /// assert_eq!(q.to_row_major(&blas)?, [127, 10, 2, -127]);
    /// assert_eq!(per_row.to_vec(&blas)?, [2.0, 0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `q` has the shape of `x`, and `scales` one of [these](Self#quantising). Also
    /// [those of every routine](Self#errors).
    #[doc(alias("quantise"))]
    pub fn quantize<'a, T: Element<Scalar = f32>, Q: QuantizedElement>(
        &'a self,
        x: impl Into<MatrixRef<'a, T>>,
        q: impl Into<MatrixMut<'a, Q>>,
        scales: impl Into<MatrixMut<'a, f32>>,
    ) -> Result<()> {
        Call::new(self, "quantize").scale(false, [x.into().view, q.into().view, scales.into().view])
    }

    /// `x = q scales`, multiplied in `f32` and rounded to the type of `x`, which is `f16`, `bf16` or `f32`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let q = Matrix::from_row_major(&blas, 1, 130, &[e4m3::from_f32(1.5); 130])?;
    /// let scales = Matrix::from_row_major(&blas, 1, 2, &[2.0, 10.0])?;
    /// let mut x = Matrix::<f32>::zeros(&blas, 1, 130)?;
    /// blas.dequantize(&q, &scales, &mut x)?;
    /// assert_eq!(x.to_row_major(&blas)?[126..], [3.0, 3.0, 15.0, 15.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Self::quantize`].
    #[doc(alias("dequantise"))]
    pub fn dequantize<'a, Q: QuantizedElement, T: Element<Scalar = f32>>(
        &'a self,
        q: impl Into<MatrixRef<'a, Q>>,
        scales: impl Into<MatrixRef<'a, f32>>,
        x: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        Call::new(self, "dequantize").scale(true, [x.into().view, q.into().view, scales.into().view])
    }
}

impl<'a> Call<'a> {
    fn scale(mut self, dequantizes: bool, [x, q, scales]: [View<'a>; 3]) -> Result<()> {
        self.require(x.shape() == q.shape(), format_args!("x is {x} and q is {q}; the shapes must be equal"))?;
        let (m, n) = x.shape();
        let count = |size: usize, side: usize| if side == Scaling::WHOLE { 1 } else { size.div_ceil(side) };
        let fits = |&[rows, cols]: &[usize; 2]| scales.shape() == (count(m, rows), count(n, cols));
        let Some(block) = Scaling::BLOCKS.into_iter().find(fits) else {
            let [down, across] = [m, n].map(|size| size.div_ceil(SCALE_BLOCK));
            let text = format_args!(
                "x is {x} and scales is {scales}; it must be 1x1, {m}x1 or 1x{n}, or for blocks of 128 \
                 {m}x{across}, {down}x{n} or {down}x{across}"
            );
            return Err(self.error(ErrorKind::ShapeMismatch, text));
        };
        for (name, view, writes) in [("x", x, dequantizes), ("q", q, !dequantizes), ("scales", scales, !dequantizes)] {
            self.declare(name, view.source, &view.operand, writes);
        }
        let [values, codes, scales] = [x, q, scales].map(|view| view.operand);
        self.run(Op::Scaling(Scaling { values, codes, scales, block, dequantizes }))
    }
}
