//! What a [`Matmul`] makes of its sums: the scales, the addend, the bias and the activation, chosen at run time.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Broadcast, DType, Matmul};
use warpblas_ptx::build::*;

use super::activation::{ACTIVATIONS, activate};
use super::{Matrix, MatrixArg, Number, NumberVar, Precision, load_or_zero};

/// A [`Broadcast`], or its absence, as a kernel parameter. Strides are in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct BroadcastArg {
    /// Zero if there is none.
    pub address: u64,
    pub row_stride: i64,
    pub col_stride: i64,
}

impl From<Option<Broadcast>> for BroadcastArg {
    fn from(values: Option<Broadcast>) -> Self {
        values.map_or(Self::zeroed(), |Broadcast { address, dtype, row_stride, col_stride }| {
            let [row_stride, col_stride] = [row_stride, col_stride].map(|stride| stride as i64 * dtype.bytes() as i64);
            Self { address, row_stride, col_stride }
        })
    }
}

/// A [`BroadcastArg`] as a kernel sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Broadcasted {
    pub is_present: Val<bool>,
    pub origin: Global,
    pub row_stride: Val<i64>,
    pub col_stride: Val<i64>,
}

impl Broadcasted {
    pub fn new(arg: Param<BroadcastArg>) -> Self {
        let address = arg.get(|arg| &arg.address);
        let [row_stride, col_stride] = [arg.get(|arg| &arg.row_stride), arg.get(|arg| &arg.col_stride)];
        Self { is_present: address.ne(0), origin: Global::at(address), row_stride, col_stride }
    }

    /// The address of the value for an element of the output.
    pub fn at(&self, row: Val<i64>, col: Val<i64>) -> Global {
        self.origin.offset(row * self.row_stride + col * self.col_stride)
    }
}

/// All of a [`Matmul`] but its product, as a kernel parameter.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct FusionArg {
    pub addend: MatrixArg,
    pub scales: [BroadcastArg; 2],
    pub bias: BroadcastArg,
    /// The discriminant of the `Activation`.
    pub activation: u32,
    /// The discriminant of the output's `DType`, for kernels that serve several.
    pub c_type: u32,
}

impl From<&Matmul> for FusionArg {
    fn from(matmul: &Matmul) -> Self {
        Self {
            addend: matmul.addend.into(),
            scales: matmul.scales.map(Into::into),
            bias: matmul.bias.into(),
            activation: matmul.activation as u32,
            c_type: matmul.product.c.dtype as u32,
        }
    }
}

/// An element of the output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub row: Val<i64>,
    pub col: Val<i64>,
    /// Where this does not hold, no memory is touched for it, and its result means nothing.
    pub exists: Val<bool>,
}

/// A [`FusionArg`] for one matrix of the batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fusion {
    /// It has the output's type.
    pub addend: Matrix,
    pub scales: [Broadcasted; 2],
    pub bias: Broadcasted,
    pub activation: Val<u32>,
}

impl Fusion {
    /// For matrix number `index` of an output of type `dtype`.
    pub fn new(arg: Param<FusionArg>, dtype: DType, index: Val<i64>) -> Self {
        Self {
            addend: Matrix::in_batch(arg.part(|arg| &arg.addend), dtype, index),
            scales: [0, 1].map(|side| Broadcasted::new(arg.part(|arg| &arg.scales[side]))),
            bias: Broadcasted::new(arg.part(|arg| &arg.bias)),
            activation: arg.get(|arg| &arg.activation),
        }
    }

    /// The values of some elements, not yet rounded, from their sums. It does the same to the transpose, bit for bit.
    ///
    /// Each option is one branch around all the elements, so the more there are, the more loads are in flight.
    pub fn finish<F: Precision>(&self, [alpha, beta]: [Number<F>; 2], sums: &[(Site, Number<F>)]) -> Vec<Number<F>> {
        let dtype = self.addend.dtype;
        let values: Vec<_> = sums.iter().map(|_| NumberVar::<F>::zero(dtype)).collect();
        let load = |dtype: DType, at: &dyn Fn(Val<i64>, Val<i64>) -> Global| -> Vec<Number<F>> {
            sums.iter().map(|(site, _)| load_or_zero(site.exists, dtype, at(site.row, site.col))).collect()
        };
        when(!alpha.is_zero(), || {
            let factors: Vec<_> = sums.iter().map(|_| Var::new(F::from(1.0))).collect();
            for scales in &self.scales {
                when(scales.is_present, || {
                    let scales = load(DType::F32, &|row, col| scales.at(row, col));
                    factors.iter().zip(scales).for_each(|(factor, scale)| factor.set(factor.get() * scale.re));
                });
            }
            for ((value, factor), (_, sum)) in values.iter().zip(factors).zip(sums) {
                value.set(alpha.map(|part| part * factor.get()).scale(*sum));
            }
        });
        when(!beta.is_zero(), || {
            for (value, addend) in values.iter().zip(load(dtype, &|row, col| self.addend.at(row, col))) {
                value.set(value.get() + beta.scale(addend.conj_if(self.addend.conjugate)));
            }
        });
        when(self.bias.is_present, || {
            let biases = load(dtype, &|row, col| self.bias.at(row, col));
            values.iter().zip(biases).for_each(|(value, bias)| value.set(value.get() + bias));
        });
        for activation in ACTIVATIONS.into_iter().filter(|_| !dtype.is_complex()) {
            when(self.activation.eq(activation as u32), || {
                values.iter().for_each(|value| value.set(value.get().map(|x| activate(activation, x))));
            });
        }
        values.into_iter().map(NumberVar::get).collect()
    }

    /// The same for an `i32` output.
    pub fn finish_integers(&self, [alpha, beta]: [Val<i32>; 2], sums: &[(Site, Val<i32>)]) -> Vec<Val<i32>> {
        let load = |wanted: Val<bool>, at: Global| {
            let value = Var::<i32>::new(0);
            when(wanted, || value.set(at.load::<i32>()));
            value.get()
        };
        let finish = |&(Site { row, col, exists }, sum): &(Site, Val<i32>)| {
            let addend = load(exists & beta.ne(0), self.addend.at(row, col));
            alpha * sum + beta * addend + load(exists & self.bias.is_present, self.bias.at(row, col))
        };
        sums.iter().map(finish).collect()
    }
}
