//! `D = activation(alpha scales (A B) + beta C + bias)`, as a [`Matmul`].

use warpblas::c_support::is_host_zero;
use warpblas::{
    Activation, BatchRef, Complex, Device, Element, Factor, Handle, Layout, Matmul, MatrixRef, QuantizedElement, Real,
    Scalar, Storable, VectorMut, VectorRef, bf16, e4m3, e5m2, f16,
};
use warpblas_classic::{Outcome, Transpose};
use warpblas_core::{DType, SCALE_BLOCK};

use super::descriptors::{Bias, Matrix, Operation, Scale, ScaleMode};
use crate::Word;
use crate::call::{Argument, Call, Stride};
use crate::routines::batched::{Operand, Places};
use crate::routines::gemm::computed;
use crate::routines::typed::mixture;
use crate::status::{require, unsupported};

#[derive(Clone, Copy)]
pub struct Pointers {
    pub scalars: [Word; 2],
    pub matrices: [Word; 4],
}

#[derive(Clone, Copy)]
pub struct Product {
    pub operation: Operation,
    /// A, B, C and D.
    pub matrices: [Matrix; 4],
    pub pointers: Pointers,
}

/// A product of one mixture of types.
type Typed = unsafe fn(&Product, &Call, &Handle) -> Outcome;

impl Product {
    pub unsafe fn run(self, call: &Call) -> Outcome {
        let ([a, b, _, d], Operation { compute, scalars, bias, .. }) = (self.matrices, self.operation);
        let typed = typed(a.dtype, b.dtype, d.dtype).ok_or_else(mixture)?;
        let precision = computed(call, [a.dtype, a.dtype, d.dtype].map(Some), compute)?;
        if precision.scalars != scalars {
            return Err(mixture());
        }
        self.check()?;
        let run = |product: Self, blas: &Handle| {
            let own = precision.math.map(|math| blas.with_math_mode(math));
            // SAFETY: the caller's promise.
            unsafe { typed(&product, call, own.as_ref().unwrap_or(blas)) }
        };

        let usual_bias = if self.is_fp8() && d.dtype == DType::F32 { DType::BF16 } else { d.dtype };
        // SAFETY: the caller's promise.
        unsafe {
            match bias.map(|bias| (bias, bias.dtype.unwrap_or(usual_bias))).filter(|&(_, dtype)| dtype != d.dtype) {
                None => call.with_wide_scalars(scalars, self.pointers.scalars, |scalars| {
                    run(Self { pointers: Pointers { scalars, ..self.pointers }, ..self }, call.blas)
                }),
                Some((bias, DType::F16)) => self.with_wide_bias::<f16>(call, bias, &run),
                Some((bias, DType::BF16)) => self.with_wide_bias::<bf16>(call, bias, &run),
                Some(_) => Err(mixture()),
            }
        }
    }

    fn is_fp8(&self) -> bool {
        matches!(self.matrices[0].dtype, DType::E4M3 | DType::E5M2)
    }

    /// What the views and [`Matmul`] do not check.
    fn check(&self) -> Outcome {
        let ([a, b, _, d], Operation { scales, bias, .. }) = (self.matrices, self.operation);
        let is_empty = |matrix: Matrix| matrix.layout.rows() == 0 || matrix.layout.cols() == 0;
        require([a, b].into_iter().zip(self.pointers.matrices).all(|(input, at)| at != 0 || is_empty(input)))?;
        let has_scale = scales.iter().any(Option::is_some);
        if has_scale && !self.is_fp8() {
            return Err(unsupported("a scale without FP8"));
        }
        // cuBLASLt's header does not say what the matrices of such batches share.
        let has_vector_scale = scales.iter().flatten().any(|scale| scale.mode != ScaleMode::Scalar);
        if (d.count > 1 && has_vector_scale) || (d.batch_stride.is_none() && (has_scale || bias.is_some())) {
            return Err(unsupported("this scale or bias in a batch"));
        }
        // Its manual lays out block scales only for both inputs, running along k, with m and n multiples of four.
        let are_laid_out = self.has_block_scales() == [true; 2]
            && self.operation.transposes.map(|trans| trans != Transpose::No) == [true, false]
            && [a, b].iter().all(|input| input.layout.row_stride() == 1)
            && [d.layout.rows(), d.layout.cols()].iter().all(|size| size.is_multiple_of(4));
        if self.has_block_scales().contains(&true) && !are_laid_out {
            return Err(unsupported("block scales for these inputs"));
        }
        Ok(())
    }

    /// For A and for B.
    fn has_block_scales(&self) -> [bool; 2] {
        let is_for_blocks = |scale: Scale| matches!(scale.mode, ScaleMode::Vector128 | ScaleMode::Block128);
        self.operation.scales.map(|scale| scale.is_some_and(is_for_blocks))
    }

    /// The block scales of an input with so many `lines`, in rows that run along k.
    unsafe fn block_scales<'a>(&self, device: &'a Device, scale: Scale, lines: usize) -> Outcome<MatrixRef<'a, f32>> {
        let blocks = self.matrices[1].layout.rows().div_ceil(SCALE_BLOCK);
        let layout = match scale.mode {
            ScaleMode::Vector128 => Layout::col_major(lines, blocks),
            _ => Layout::strided(lines.div_ceil(SCALE_BLOCK), blocks, blocks.next_multiple_of(4) as isize, 1),
        };
        // SAFETY: the caller's promise.
        Ok(unsafe { MatrixRef::from_raw_parts(device, scale.address as *const f32, layout) }?)
    }

    /// Whether each matrix of the batch has a bias of its own.
    fn is_batched(&self, bias: Bias) -> bool {
        self.matrices[3].count > 1 && bias.batch_stride != 0
    }

    /// Runs it with a copy of the bias in the type of D. Only `f32` holds either 16-bit type exactly.
    unsafe fn with_wide_bias<T: Element>(
        self,
        call: &Call,
        bias: Bias,
        run: &dyn Fn(Self, &Handle) -> Outcome,
    ) -> Outcome {
        let (d, device) = (self.matrices[3], call.site.device());
        if d.dtype != DType::F32 || self.is_batched(bias) {
            return Err(mixture());
        }
        let len = d.layout.rows();
        // SAFETY: the caller's promise.
        let narrow = unsafe { VectorRef::from_raw_parts(device, bias.address as *const T, len, 1) }?;
        call.with_vector(len * size_of::<f32>(), |blas, address| {
            // SAFETY: the memory has that size, and is this call's own.
            blas.convert(narrow, unsafe { VectorMut::from_raw_parts(device, address as *mut f32, len, 1) }?)?;
            let operation = Operation { bias: Some(Bias { address, ..bias }), ..self.operation };
            run(Self { operation, ..self }, blas)
        })
    }

    fn operand(&self, index: usize) -> Operand {
        let (Matrix { layout, batch_stride, .. }, address) = (self.matrices[index], self.pointers.matrices[index]);
        let places = batch_stride.map_or(Places::Listed(address), |stride| Places::Strided(address, Stride(stride)));
        Operand { places, layout, trans: self.operation.transposes.get(index).copied().unwrap_or(Transpose::No) }
    }

    unsafe fn input<T: Storable>(&self, call: &Call, index: usize) -> Outcome<BatchRef<'static, T>> {
        let operand = self.operand(index);
        // SAFETY: the caller's promise.
        Ok(operand.transposed(unsafe { operand.stored(call, self.matrices[index].count) }?))
    }

    /// `alpha A B`.
    unsafe fn start<'a, A: Factor<B, C>, B: Storable, C: Storable>(
        &self,
        call: &Call<'a>,
        blas: &'a Handle,
    ) -> Outcome<Matmul<'a, A, B, C>> {
        // SAFETY: the caller's promise.
        unsafe {
            let alpha = Scalar::<A::Sum>::decode(call, self.pointers.scalars[0])?;
            Ok(blas.matmul(self.input::<A>(call, 0)?, self.input::<B>(call, 1)?).alpha(alpha))
        }
    }

    /// Adds `beta C`, and runs it.
    unsafe fn finish<'a, A: Factor<B, C>, B: Storable, C: Storable>(
        &self,
        call: &Call<'a>,
        matmul: Matmul<'a, A, B, C>,
    ) -> Outcome {
        let ([.., c, d], [.., c_at, d_at]) = (self.matrices, self.pointers.matrices);
        // SAFETY: the caller's promise.
        unsafe {
            let beta = Scalar::<A::Sum>::decode(call, self.pointers.scalars[1])?;
            let output = self.operand(3).output::<C>(call, d.count)?;
            if is_host_zero(&beta) {
                return Ok(matmul.store(output)?);
            } else if c.dtype != d.dtype {
                return Err(mixture());
            }
            require(c_at != 0 && (c_at != d_at || c == d))?;
            let result = match c_at == d_at {
                true => matmul.accumulate(beta, output),
                false => matmul.add(beta, self.input::<C>(call, 2)?).store(output),
            };
            Ok(result?)
        }
    }

    /// Integers and complex numbers have no epilogue.
    unsafe fn plain<T: Factor<T, C>, C: Storable>(&self, call: &Call, blas: &Handle) -> Outcome {
        if self.operation.bias.is_some() || self.operation.activation != Activation::None {
            return Err(unsupported("an epilogue on these types"));
        }
        // SAFETY: the caller's promise.
        unsafe { self.finish(call, self.start::<T, T, C>(call, blas)?) }
    }

    unsafe fn fused<A: Factor<B, C, Sum: Real>, B: Storable, C: Storable>(
        &self,
        call: &Call,
        blas: &Handle,
    ) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe { self.with_epilogue(call, self.start::<A, B, C>(call, blas)?) }
    }

    /// Only FP8 has scales.
    unsafe fn scaled<A: QuantizedElement + Factor<B, C, Sum = f32>, B: Storable, C: Storable>(
        &self,
        call: &Call,
        blas: &Handle,
    ) -> Outcome {
        let (scales, layout, device) = (self.operation.scales, self.matrices[3].layout, call.site.device());
        let (rows, cols) = (layout.rows(), layout.cols());
        // SAFETY: the caller's promise.
        unsafe {
            let mut matmul = self.start::<A, B, C>(call, blas)?;
            let vector = |Scale { address, mode }, len| {
                VectorRef::from_raw_parts(
                    device,
                    address as *const f32,
                    if mode == ScaleMode::Scalar { 1 } else { len },
                    1,
                )
            };
            if let ([Some(of_a), Some(of_b)], [true, true]) = (scales, self.has_block_scales()) {
                matmul = matmul
                    .block_scales(self.block_scales(device, of_a, rows)?, self.block_scales(device, of_b, cols)?.t());
            } else {
                if let Some(scale) = scales[0] {
                    matmul = matmul.scale_a(vector(scale, rows)?);
                }
                if let Some(scale) = scales[1] {
                    matmul = matmul.scale_b(vector(scale, cols)?);
                }
            }
            self.with_epilogue(call, matmul)
        }
    }

    /// Adds any bias and activation, and finishes it.
    unsafe fn with_epilogue<'a, A: Factor<B, C, Sum: Real>, B: Storable, C: Storable>(
        &self,
        call: &Call<'a>,
        matmul: Matmul<'a, A, B, C>,
    ) -> Outcome {
        let (Operation { bias, activation, .. }, d, device) = (self.operation, self.matrices[3], call.site.device());
        let (rows, cols, matmul) = (d.layout.rows(), d.layout.cols(), matmul.activation(activation));
        // SAFETY: the caller's promise.
        unsafe {
            let Some(bias) = bias else { return self.finish(call, matmul) };
            let at = bias.address as *const C;
            if !self.is_batched(bias) {
                return self.finish(call, matmul.row_bias(VectorRef::from_raw_parts(device, at, rows, 1)?));
            }
            // A batch shares its bias, so these take the place of C, as matrices that repeat one column.
            if !is_host_zero(&Scalar::<A::Sum>::decode(call, self.pointers.scalars[1])?) {
                return Err(unsupported("a batch of biases beside C"));
            }
            let layout = Layout::strided(rows, cols, 1, 0);
            let biases = BatchRef::from_raw_parts(device, at, layout, d.count, bias.batch_stride as isize)?;
            self.finish(call, matmul.add(A::Sum::from_re_im(1.0, 0.0), biases))
        }
    }
}

fn typed(a: DType, b: DType, d: DType) -> Option<Typed> {
    fn fp8<A, B: Storable>(d: DType) -> Option<Typed>
    where
        A: QuantizedElement + Factor<B, f16, Sum = f32> + Factor<B, bf16, Sum = f32> + Factor<B, f32, Sum = f32>,
    {
        Some(match d {
            DType::F16 => Product::scaled::<A, B, f16>,
            DType::BF16 => Product::scaled::<A, B, bf16>,
            DType::F32 => Product::scaled::<A, B, f32>,
            _ => return None,
        })
    }
    use DType::*;
    Some(match (a, b, d) {
        (F16, F16, F16) => Product::fused::<f16, f16, f16>,
        (F16, F16, F32) => Product::fused::<f16, f16, f32>,
        (BF16, BF16, BF16) => Product::fused::<bf16, bf16, bf16>,
        (BF16, BF16, F32) => Product::fused::<bf16, bf16, f32>,
        (F32, F32, F32) => Product::fused::<f32, f32, f32>,
        (F64, F64, F64) => Product::fused::<f64, f64, f64>,
        (C32, C32, C32) => Product::plain::<Complex<f32>, Complex<f32>>,
        (C64, C64, C64) => Product::plain::<Complex<f64>, Complex<f64>>,
        (I8, I8, I32) => Product::plain::<i8, i32>,
        (E4M3, E4M3, _) => fp8::<e4m3, e4m3>(d)?,
        (E4M3, E5M2, _) => fp8::<e4m3, e5m2>(d)?,
        (E5M2, E4M3, _) => fp8::<e5m2, e4m3>(d)?,
        (E5M2, E5M2, _) => fp8::<e5m2, e5m2>(d)?,
        _ => return None,
    })
}
