//! The products that BLAS does not have: those of 8-bit types, with an epilogue, or in groups.

use warpblas::{Activation, Complex, Element, Factor, Groups, Handle, Layout, MathMode, Storable, Vector, bf16, e4m3};
use warpblas_check::{Bound, Sum, activate};
use warpblas_core::DType;

use super::case::{Layer, Place};
use super::noise::{Fill, Noise};
use super::sample::{Sample, bound, fetching_as};
use super::{Addresses, Shape, Trial, address};
use crate::Result;

/// The columns of `b` and `c` in each group.
pub const GROUP_SIZES: [usize; 8] = [700, 100, 1300, 500, 1500, 300, 1100, 900];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extended {
    /// `i8` to `i32`.
    Integers,
    /// `e4m3` to `bf16`.
    Fp8,
    /// `bf16`, with this many copies of `a` that take turns.
    Layer(Layer, usize),
    /// `bf16`. The columns are cut into [`GROUP_SIZES`], and each group has its own `a`.
    Grouped,
}

impl Extended {
    /// What follows the product.
    pub fn layer(self) -> Layer {
        if let Self::Layer(layer, _) = self { layer } else { Layer::PLAIN }
    }

    pub fn trial(self, blas: &Handle, shape: Shape) -> Result<Box<dyn Trial>> {
        let half = bound(DType::BF16, shape.k, MathMode::Default);
        match self {
            Self::Integers => {
                // An integer that is wrong is off by more than a rounding to `f64`.
                let exact = Bound::exact(DType::F64);
                Prepared::<i8, i32>::boxed(self, blas, shape, [40.0; 2], exact, Prepared::plain)
            }
            // The tensor cores sum short runs of FP8 products in about 14 bits. The contract's worst case for that
            // would pass nearly anything at these depths.
            Self::Fp8 => {
                let bound = half.widened(2f64.powi(-11));
                Prepared::<e4m3, bf16>::boxed(self, blas, shape, [1.0; 2], bound, Prepared::plain)
            }
            // The sums are about 1, where GELU is unlike any other activation. Its tanh may have 11 bits.
            Self::Layer(layer, _) => {
                let bound = if layer.activation == Activation::Gelu { half.widened(2f64.powi(-11)) } else { half };
                let deviation = (shape.k as f64).sqrt().recip();
                Prepared::boxed(self, blas, shape, [deviation, 1.0], bound, Prepared::fused)
            }
            Self::Grouped => Prepared::boxed(self, blas, shape, [1.0; 2], half, Prepared::grouped),
        }
    }
}

/// A type of these products, to and from the host's arithmetic.
trait Value: Storable {
    fn narrow(value: Complex<f64>) -> Self;
    fn widen(self) -> Complex<f64>;
}

impl Value for i8 {
    fn narrow(value: Complex<f64>) -> Self {
        value.re.round() as Self
    }

    fn widen(self) -> Complex<f64> {
        f64::from(self).into()
    }
}

/// The least value stands for NaN.
impl Value for i32 {
    fn narrow(value: Complex<f64>) -> Self {
        if value.is_nan() { Self::MIN } else { value.re as Self }
    }

    fn widen(self) -> Complex<f64> {
        if self == Self::MIN { f64::NAN } else { self.into() }.into()
    }
}

impl Value for e4m3 {
    fn narrow(value: Complex<f64>) -> Self {
        Self::from_f32(value.re as f32)
    }

    fn widen(self) -> Complex<f64> {
        f64::from(self.to_f32()).into()
    }
}

impl Value for bf16 {
    fn narrow(value: Complex<f64>) -> Self {
        Self::from_c64(value)
    }

    fn widen(self) -> Complex<f64> {
        self.to_c64()
    }
}

type Call<A, C> = fn(&mut Prepared<A, C>, &Handle) -> warpblas::Result<()>;

struct Prepared<A, C> {
    kind: Extended,
    shape: Shape,
    bound: Bound,
    call: Call<A, C>,
    /// Of `a`, `b` and the bias.
    noise: [Noise; 3],
    a: Vector<A>,
    b: Vector<A>,
    bias: Vector<C>,
    c: Vector<C>,
    /// The column at which each group ends, here and on the device.
    ends: (Vec<i32>, Vector<i32>),
    /// Where the last call's `a` starts, and whether another library made that call.
    last: (usize, bool),
}

impl<A: Value, C: Value> Prepared<A, C> {
    /// Moves on to the next copy of `a`, and says where it starts.
    fn take_turn(&mut self, is_peers: bool) -> usize {
        let next = self.last.0 + copy_stride(self.shape);
        self.last = (if matches!(self.kind, Extended::Layer(..)) && next < self.a.len() { next } else { 0 }, is_peers);
        self.last.0
    }
}

/// The elements from one copy of `a` to the next, which keep them all aligned alike.
fn copy_stride(shape: Shape) -> usize {
    (shape.m * shape.k).next_multiple_of(256)
}

impl<A: Value + Factor<A, C>, C: Value> Prepared<A, C> {
    fn boxed(
        kind: Extended,
        blas: &Handle,
        shape: Shape,
        deviations: [f64; 2],
        bound: Bound,
        call: Call<A, C>,
    ) -> Result<Box<dyn Trial>> {
        fn operand<T: Value>(blas: &Handle, index: usize, len: usize, deviation: f64) -> Result<(Noise, Vector<T>)> {
            let noise = Noise::rounded(index, len, &|value| T::narrow(value * deviation).widen());
            let mut vector = Vector::zeros(blas, len)?;
            noise.write_as(blas, vector.view_mut(), Fill::Copies, T::narrow)?;
            Ok((noise, vector))
        }
        let Shape { m, n, k, .. } = shape;
        let sizes = if kind == Extended::Grouped { &GROUP_SIZES[..] } else { &[n] };
        let ends: Vec<i32> = (1..=sizes.len()).map(|count| sizes[..count].iter().sum::<usize>() as i32).collect();
        let len = if let Extended::Layer(_, copies) = kind { copy_stride(shape) * copies } else { m * k * ends.len() };
        let (a_noise, a) = operand(blas, 0, len, deviations[0])?;
        let ((b_noise, b), (bias_noise, bias)) = (operand(blas, 1, k * n, deviations[1])?, operand(blas, 2, m, 1.0)?);
        let (noise, c, on_device) =
            ([a_noise, b_noise, bias_noise], Vector::zeros(blas, m * n)?, Vector::from_slice(blas, &ends)?);
        Ok(Box::new(Self { kind, shape, bound, call, noise, a, b, bias, c, ends: (ends, on_device), last: (0, false) }))
    }

    fn plain(&mut self, blas: &Handle) -> warpblas::Result<()> {
        let ([a, b], c) = (self.shape.factors(), self.shape.output());
        blas.matmul::<A, A, C>(self.a.view().as_matrix(a)?, self.b.view().as_matrix(b)?)
            .store(self.c.view_mut().as_matrix(c)?)
    }
}

impl Prepared<bf16, bf16> {
    fn fused(&mut self, blas: &Handle) -> warpblas::Result<()> {
        let ([a, b], c) = (self.shape.factors(), self.shape.output());
        let (a, layer) = (a.with_offset(self.take_turn(false)), self.kind.layer());
        let product = blas.matmul(self.a.view().as_matrix(a)?, self.b.view().as_matrix(b)?);
        let product = if layer.bias { product.row_bias(&self.bias) } else { product };
        product.activation(layer.activation).store(self.c.view_mut().as_matrix(c)?)
    }

    fn grouped(&mut self, blas: &Handle) -> warpblas::Result<()> {
        let ([a, b], Shape { m, k, .. }) = (self.shape.factors(), self.shape);
        let (a, b) = (self.a.view().as_batch(a, GROUP_SIZES.len(), (m * k) as isize)?, self.b.view().as_matrix(b)?);
        let c = self.c.view_mut().as_matrix(self.shape.output())?;
        blas.gemm_grouped(Groups::from_ends(&self.ends.1), 1.0, b.t(), a.t(), 0.0, c.t())
    }
}

impl<A: Value, C: Value> Trial for Prepared<A, C> {
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()> {
        (self.call)(self, blas)
    }

    fn addresses(&mut self) -> Addresses {
        let skipped = (self.take_turn(true) * size_of::<A>()) as u64;
        let ([a, b], [c, bias]) =
            ([self.a.view(), self.b.view()].map(address), [self.c.view(), self.bias.view()].map(address));
        Addresses { a: a + skipped, b, c, bias }
    }

    fn reset(&mut self, blas: &Handle) -> Result<()> {
        Ok(Noise::poison(self.c.len()).write_as(blas, self.c.view_mut(), Fill::Copies, C::narrow)?)
    }

    fn judge(&self, blas: &Handle) -> Result<f64> {
        let (Shape { m, n, k, .. }, [left, right], [a, b, bias]) = (self.shape, self.shape.factors(), &self.noise);
        let index = |layout: Layout, i, j| i * layout.row_stride() as usize + j * layout.col_stride() as usize;
        let (layer, ends, (start, is_peers), bound) = (self.kind.layer(), &self.ends.0, self.last, self.bound);
        let sample = Sample { result: Place::general(m, n), depth: k, needs_whole_columns: false, bound };
        sample.judge(&fetching_as(blas, self.c.view(), C::widen), &|part, i| {
            let first = start + m * k * ends.partition_point(|&end| end as usize <= part.col);
            let sum =
                Sum::of_products((0..k).map(|l| [a.at(first + index(left, i, l)), b.at(index(right, l, part.col))]));
            // For some shapes cuBLASLt stores the product, and adds the bias in a second kernel.
            let sum = if is_peers && layer.bias { bound.rounded_early(sum) } else { sum };
            let sum = if layer.bias { sum + Sum::of(bias.at(i)) } else { sum };
            (activated(layer.activation, sum), part.at(i))
        })
    }
}

/// An activation's slope is under 2, so it at most doubles an error.
fn activated(activation: Activation, sum: Sum) -> Sum {
    if activation == Activation::None {
        return sum;
    }
    Sum::of(activate(activation, sum.rounded().re).into()).with_size(2.0 * sum.size)
}

#[cfg(test)]
mod tests {
    use warpblas::Device;

    use super::*;

    #[test]
    fn each_passes_its_check_only_if_it_runs() {
        let cpu = Handle::new(&Device::cpu()).unwrap();
        let layers = Layer::ALL.map(|(_, layer)| Extended::Layer(layer, 3));
        for kind in [Extended::Integers, Extended::Fp8, Extended::Grouped].into_iter().chain(layers) {
            let shape = Shape { m: 5, n: GROUP_SIZES.iter().sum(), k: 16, transposed: [true, false] };
            let mut trial = kind.trial(&cpu, shape).unwrap();
            for _turn in 0..4 {
                trial.check(&cpu).unwrap_or_else(|fault| panic!("{kind:?}: {fault}"));
            }
            trial.reset(&cpu).unwrap();
            assert!(trial.judge(&cpu).is_err(), "{kind:?}");
        }
    }
}
