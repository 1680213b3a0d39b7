//! Each mix of types, and the one generic line that multiplies it.

use num_complex::{Complex32, Complex64};
use warpblas::{
    Activation, Element, Factor, Field, Groups, Handle, Matmul, Real, Result, Storable, bf16, e4m3, e5m2, f16,
};
use warpblas_core::DType;

use super::problem::{Addend, Bias, OPERANDS, Options};
use crate::operand::Placed;

type Operands<'a> = [Placed<'a>; OPERANDS];
type Call = fn(&Handle, Options, &mut Operands<'_>) -> Result<()>;

#[derive(Clone, Copy)]
pub struct Kind {
    /// Those of a, b and c.
    pub types: [DType; 3],
    pub call: Call,
    /// Whichever of gemm, gemv and their batches fits the shapes, if the types are all the same.
    pub classical: Option<Call>,
}

impl Kind {
    pub fn all() -> Vec<Self> {
        let same = [
            real::<f16, f16, f16>().classical::<f16>(),
            real::<bf16, bf16, bf16>().classical::<bf16>(),
            real::<f32, f32, f32>().classical::<f32>(),
            real::<f64, f64, f64>().classical::<f64>(),
            complex::<Complex32>().classical::<Complex32>(),
            complex::<Complex64>().classical::<Complex64>(),
        ];
        let wider = [real::<f16, f16, f32>(), real::<bf16, bf16, f32>(), integer()];
        let fp8 = [fp8::<e4m3, e4m3>(), fp8::<e4m3, e5m2>(), fp8::<e5m2, e4m3>(), fp8::<e5m2, e5m2>()];
        same.into_iter().chain(wider).chain(fp8.into_iter().flatten()).collect()
    }

    /// As `f32`, `bf16-f32` or `e4m3-e5m2-bf16`.
    pub fn name(&self) -> String {
        let mut names = self.types.map(DType::name).to_vec();
        names.dedup();
        names.join("-")
    }

    fn of<A: Storable, B: Storable, C: Storable>(call: Call) -> Self {
        Self { types: [A::DTYPE, B::DTYPE, C::DTYPE], call, classical: None }
    }

    fn classical<T: Element>(self) -> Self {
        let call: Call = |blas, options, [alpha, a, b, beta, c, ..]| {
            let (blas, alpha, beta) = (blas.with_batch_invariance(options.invariant), alpha.scalar()?, beta.scalar()?);
            match (c.shape().batch, c.shape().cols) {
                (None, 1) => blas.gemv::<T, _>(alpha, a.matrix()?, b.vector()?, beta, c.vector_mut()?),
                (None, _) => blas.gemm::<T>(alpha, a.matrix()?, b.matrix()?, beta, c.matrix_mut()?),
                (_, 1) => blas.gemv_batched::<T>(alpha, a.batch()?, b.batch()?, beta, c.batch_mut()?),
                _ => blas.gemm_batched::<T>(alpha, a.batch()?, b.batch()?, beta, c.batch_mut()?),
            }
        };
        Self { classical: Some(call), ..self }
    }
}

fn real<A: Factor<B, C, Sum: Real>, B: Storable, C: Storable>() -> Kind {
    Kind::of::<A, B, C>(|blas, options, operands| {
        multiply::<A, B, C>(blas, options, operands, |matmul, scales, activation| {
            Ok(scaled(matmul, scales)?.activation(activation))
        })
    })
}

fn fp8<A, B: Storable>() -> [Kind; 3]
where
    A: Factor<B, f16, Sum = f32> + Factor<B, bf16, Sum = f32> + Factor<B, f32, Sum = f32>,
{
    [real::<A, B, f16>(), real::<A, B, bf16>(), real::<A, B, f32>()]
}

fn complex<T: Field>() -> Kind {
    Kind::of::<T, T, T>(|blas, options, operands| {
        multiply::<T, T, T>(blas, options, operands, |matmul, scales, _| scaled(matmul, scales))
    })
}

fn integer() -> Kind {
    Kind::of::<i8, i8, i32>(|blas, options, operands| {
        multiply::<i8, i8, i32>(blas, options, operands, |matmul, _, _| Ok(matmul))
    })
}

type Scales<'a> = [Option<&'a Placed<'a>>; 2];
/// Adds the options that only some types have.
type Extend<A, B, C> = for<'a> fn(Matmul<'a, A, B, C>, Scales<'a>, Activation) -> Result<Matmul<'a, A, B, C>>;

fn scaled<'a, A: Factor<B, C, Sum: Field>, B: Storable, C: Storable>(
    mut matmul: Matmul<'a, A, B, C>,
    scales: Scales<'a>,
) -> Result<Matmul<'a, A, B, C>> {
    if let Some(scales) = scales[0] {
        matmul = matmul.scale_a(scales.vector::<f32>()?);
    }
    if let Some(scales) = scales[1] {
        matmul = matmul.scale_b(scales.vector::<f32>()?);
    }
    Ok(matmul)
}

fn multiply<A: Factor<B, C>, B: Storable, C: Storable>(
    blas: &Handle,
    options: Options,
    [alpha, a, b, beta, c, addend, scale_a, scale_b, bias]: &mut Operands<'_>,
    extend: Extend<A, B, C>,
) -> Result<()> {
    let blas = blas.with_batch_invariance(options.invariant);
    let matmul = blas.matmul::<A, B, C>(a.batch::<A>()?, b.batch::<B>()?).alpha(alpha.scalar::<A::Sum>()?);
    let scales = [options.scales[0].map(|_| &*scale_a), options.scales[1].map(|_| &*scale_b)];
    let matmul = extend(matmul, scales, options.activation)?;
    let matmul = match options.bias {
        Some(Bias::Rows) => matmul.row_bias(bias.vector::<C>()?),
        Some(Bias::Columns) => matmul.bias(bias.vector::<C>()?),
        None => matmul,
    };
    let matmul = options.groups.iter().fold(matmul, |matmul, sizes| matmul.groups(Groups::from_sizes(sizes)));
    let (beta, c) = (beta.scalar::<A::Sum>()?, c.batch_mut::<C>()?);
    match options.addend {
        Addend::None => matmul.store(c),
        Addend::Apart => matmul.add(beta, addend.batch::<C>()?).store(c),
        Addend::Output => matmul.accumulate(beta, c),
    }
}
