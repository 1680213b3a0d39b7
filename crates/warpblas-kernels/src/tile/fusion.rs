//! What a [`Matmul`] makes of its sums: the scales, the addend, the bias and the activation, chosen at run time.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Broadcast, DType, Matmul, Product};
use warpblas_ptx::build::*;
use warpblas_ptx::ir::Target;

use super::epilogue::{Epilogue, Site, for_type, output_types};
use crate::parts::activation::{ACTIVATIONS, activate};
use crate::parts::{
    Access, CoefficientArg, Matrix, MatrixArg, Number, NumberVar, PackVar, Precision, spaced, variables,
};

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
    /// Whether it does more than `alpha sums + beta c`.
    pub is_fused: u32,
    padding: u32,
}

impl From<&Matmul> for FusionArg {
    fn from(matmul: &Matmul) -> Self {
        Self {
            addend: matmul.addend.into(),
            scales: matmul.scales.map(Into::into),
            bias: matmul.bias.into(),
            activation: matmul.activation as u32,
            c_type: matmul.product.c.dtype as u32,
            is_fused: matmul.has_epilogue().into(),
            padding: 0,
        }
    }
}

/// c, and all that goes into it besides the sums.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct OutputArg {
    pub c: MatrixArg,
    pub coefficients: [CoefficientArg; 2],
    pub fusion: FusionArg,
}

impl From<&Matmul> for OutputArg {
    fn from(matmul: &Matmul) -> Self {
        let Product { alpha, beta, c, .. } = matmul.product;
        Self { c: c.into(), coefficients: [alpha.into(), beta.into()], fusion: matmul.into() }
    }
}

/// A thread's share of a tile: some runs of neighbouring elements, side by side.
pub(crate) struct Patch<F> {
    /// The row and the column of its first element.
    pub corner: [Val<i64>; 2],
    /// Whether the runs are in different rows (0) or columns (1). Their elements go the other way.
    pub axis: usize,
    /// Whether each run is aligned to its whole size. If not, it is one element.
    pub is_wide: bool,
    pub runs: Vec<Run<F>>,
}

pub(crate) struct Run<F> {
    /// From the first run.
    distance: u32,
    stored: Val<bool>,
    real: Val<bool>,
    values: Vec<NumberVar<F>>,
}

impl<F: Precision> Run<F> {
    /// `stored` and `real` are those of a [`Site`].
    pub fn new(distance: u32, [stored, real]: [Val<bool>; 2], sums: Vec<Number<F>>) -> Self {
        Self { distance, stored, real, values: sums.into_iter().map(NumberVar::new).collect() }
    }
}

impl<F: Precision> Patch<F> {
    fn len(&self) -> usize {
        self.runs[0].values.len()
    }

    fn access(&self, dtype: DType) -> Access {
        if self.is_wide { Access::wide(dtype, self.len()) } else { Access::single(dtype) }
    }

    /// Replaces each value. `new` is told the number of its run, and its place there.
    fn update(&self, new: impl Fn([usize; 2], Number<F>) -> Number<F>) {
        for (index, run) in self.runs.iter().enumerate() {
            run.values.iter().enumerate().for_each(|(place, value)| value.set(new([index, place], value.get())));
        }
    }

    /// The runs in a matrix that has these strides.
    fn sites(&self, origin: Global, strides: [Val<i64>; 2]) -> impl Iterator<Item = Site> {
        let first = origin.offset(self.corner[0] * strides[0] + self.corner[1] * strides[1]);
        self.runs.iter().scan((first, 0), move |(at, passed), &Run { distance, stored, real, .. }| {
            if distance > *passed {
                (*at, *passed) = (at.offset(strides[self.axis] * i64::from(distance - *passed)), distance);
            }
            Some(Site { at: *at, stored, real })
        })
    }

    /// Gives `apply` a broadcast's values: one for each run (0), or one for each place in a run (1).
    fn with_values(&self, values: Broadcasted, dtype: DType, apply: impl Fn(usize, Vec<Number<F>>)) {
        let (access, strides) = (Access::single(dtype), [values.row_stride, values.col_stride]);
        let widen = |fetched: Vec<PackVar>| fetched.iter().map(|bits| bits.get().numbers()[0]).collect();
        let by_run = || self.sites(values.origin, strides).map(|site| access.fetch(site.stored, site.at)).collect();
        let by_place = || {
            let any = self.runs.iter().fold(val(false), |any, run| any | run.stored);
            let places = spaced(values.at(self.corner[0], self.corner[1]), strides[1 - self.axis], self.len() as u32);
            places.into_iter().map(|at| access.fetch(any, at)).collect()
        };
        branch(strides[self.axis].ne(0), || apply(0, widen(by_run())), || apply(1, widen(by_place())));
    }

    /// The two scales are multiplied first, so that the transposed product has the same bits; and alpha next,
    /// since either alone might take the sum out of range.
    fn scale(&self, alpha: Number<F>, scales: [Broadcasted; 2]) {
        let factors = [self.runs.len(), self.len()].map(|len| variables(len as u32, F::from(1.0)));
        let gather = |which: usize, scales: Vec<Number<F>>| {
            factors[which].iter().zip(scales).for_each(|(factor, scale)| factor.set(factor.get() * scale.re));
        };
        scales.into_iter().for_each(|scales| when(scales.is_present, || self.with_values(scales, DType::F32, gather)));
        self.update(|[run, place], sum| {
            let factor = factors[0][run].get() * factors[1][place].get();
            alpha.map(|part| part * factor).scale(sum)
        });
    }
}

/// One matrix of the output, with the whole of a [`Matmul`]'s epilogue.
pub(crate) struct Fusion<F> {
    pub epilogue: Epilogue<F>,
    pub arg: Param<FusionArg>,
    pub c: Matrix,
    /// Its number in the batch.
    pub index: Val<i64>,
    /// The types that c may have.
    pub c_types: Vec<DType>,
    /// Whether there may be a scale, a bias or an activation.
    pub has_options: bool,
}

impl<F: Precision> Fusion<F> {
    /// For `c`, which is matrix number `index` of an `output`, in a kernel for `target` whose inputs have the type `dtype`.
    pub fn new(target: Target, dtype: DType, output: Param<OutputArg>, c: Matrix, index: Val<i64>) -> Self {
        let epilogue = Epilogue::new(target, dtype, output.part(|output| &output.coefficients));
        let arg = output.part(|output| &output.fusion);
        Self { epilogue, arg, c, index, c_types: output_types(dtype), has_options: true }
    }

    /// Finishes the sums of a patch, and stores them. Each option is one branch around the whole patch, so the larger
    /// that is, the more loads are in flight.
    pub fn write(&self, patch: &Patch<F>) {
        let Self { epilogue, arg, c, .. } = self;
        let for_c_type = |body: &dyn Fn(DType)| for_type(&self.c_types, arg.get(|arg| &arg.c_type), body);
        let is_float = !epilogue.sum_type.is_integer();

        let scales = [0, 1].map(|side| Broadcasted::new(arg.part(|arg| &arg.scales[side])));
        let is_scaled = epilogue.has_product & (scales[0].is_present | scales[1].is_present);
        branch(
            if self.has_options && is_float { is_scaled } else { val(false) },
            || patch.scale(epilogue.alpha, scales),
            || patch.update(|_, sum| epilogue.times(epilogue.alpha, sum)),
        );
        when(epilogue.reads_addend, || {
            let addend = Matrix::in_batch(arg.part(|arg| &arg.addend), c.dtype, self.index);
            for_c_type(&|dtype| {
                let sites = patch.sites(addend.origin, [addend.row_stride, addend.col_stride]);
                let old = Vec::from_iter(sites.map(|site| patch.access(dtype).fetch(site.stored, site.at)));
                let old = Vec::from_iter(old.iter().map(|old| old.get().conj_if(addend.conjugate).numbers()));
                patch.update(|[run, place], term| epilogue.add_old(term, old[run][place], patch.runs[run].real));
            });
        });
        when(if self.has_options { arg.get(|arg| &arg.is_fused).ne(0) } else { val(false) }, || {
            let bias = Broadcasted::new(arg.part(|arg| &arg.bias));
            let add = |which: usize, biases: Vec<_>| patch.update(|at, value| epilogue.plus(value, biases[at[which]]));
            when(bias.is_present, || for_c_type(&|dtype| patch.with_values(bias, dtype, add)));
            for activation in ACTIVATIONS.into_iter().filter(|_| is_float && !epilogue.sum_type.is_complex()) {
                when(arg.get(|arg| &arg.activation).eq(activation as u32), || {
                    patch.update(|_, value| value.map(|x| activate(activation, x)));
                });
            }
        });
        for_c_type(&|dtype| {
            for (run, site) in patch.runs.iter().zip(patch.sites(c.origin, [c.row_stride, c.col_stride])) {
                epilogue.store(patch.access(dtype), site, run.values.iter().map(|value| value.get()));
            }
        });
    }
}
