//! From sums to c: `alpha sums + beta c`, for real, complex and integer sums, rounded once to the type of c.
//!
//! A kernel says which elements a thread has. All their loads start before the first store, since the compiler cannot
//! move a load above a store that might alias it. What a `matmul` adds to this is in [`fusion`](super::fusion).

use warpblas_core::DType;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Capability, Target};

use crate::parts::{Access, CoefficientArg, Number, Pack, Precision};

/// The elements of c in one [`Access`].
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub at: Global,
    /// Where this does not hold, no memory is touched.
    pub stored: Val<bool>,
    /// Whether its one element lies on a Hermitian diagonal.
    pub real: Val<bool>,
}

impl Site {
    /// In a c that is not Hermitian.
    pub fn new(at: Global, stored: Val<bool>) -> Self {
        Self { at, stored, real: val(false) }
    }
}

/// Integer sums, and their alpha and beta, are carried in the bits of an `f32`.
#[derive(Clone, Copy)]
pub(crate) struct Epilogue<F> {
    target: Target,
    pub sum_type: DType,
    pub alpha: Number<F>,
    pub beta: Number<F>,
    /// Whether alpha and beta are not zero.
    pub has_product: Val<bool>,
    pub reads_addend: Val<bool>,
}

impl<F: Precision> Epilogue<F> {
    /// In a kernel for `target` whose inputs or sums have the type `dtype`.
    pub fn new(target: Target, dtype: DType, coefficients: Param<[CoefficientArg; 2]>) -> Self {
        let sum_type = dtype.scalar();
        let [alpha, beta] = CoefficientArg::read_both(coefficients, sum_type);
        let [has_product, reads_addend] = [alpha, beta].map(|value| !value.is_zero_as(sum_type));
        Self { target, sum_type, alpha, beta, has_product, reads_addend }
    }

    /// The partial sums of split-K get their alpha when they are added up.
    pub fn without_alpha_if(self, is_partial: Val<bool>) -> Self {
        Self { alpha: Number::select(is_partial, Number::constant(self.sum_type, 1.0), self.alpha), ..self }
    }

    /// Runs `body` in a branch that knows whether c is read. In `f64`, each needless test or product would wait for the
    /// tensor cores.
    pub fn knowing_beta(self, body: impl Fn(Self)) {
        let knowing = |reads: bool| body(Self { reads_addend: val(reads), ..self });
        branch(self.reads_addend, || knowing(true), || knowing(false));
    }

    /// Updates each site with its sums, without a branch on beta.
    pub fn update(&self, access: Access, sites: &[(Site, Vec<Number<F>>)]) {
        let old = Vec::from_iter(sites.iter().map(|(site, _)| access.fetch(site.stored & self.reads_addend, site.at)));
        for ((site, sums), old) in sites.iter().zip(old) {
            let update = |(&sum, old): (_, Number<F>)| {
                let term = self.times(self.alpha, sum);
                Number::select(self.reads_addend, self.add_old(term, old, site.real), term)
            };
            self.store(access, *site, sums.iter().zip(old.get().numbers()).map(update));
        }
    }

    /// The same in a branch that knows whether it `reads` c. `sums` is asked only for the sites that are stored, once the
    /// loads have started.
    pub fn update_lazily(&self, reads: bool, access: Access, sites: &[Site], sums: impl Fn(usize) -> Vec<Number<F>>) {
        let old = Vec::from_iter(sites.iter().map(|site| reads.then(|| access.fetch(site.stored, site.at))));
        for (index, (&site, old)) in sites.iter().zip(old).enumerate() {
            when(site.stored, || {
                let mut values = Vec::from_iter(sums(index).into_iter().map(|sum| self.times(self.alpha, sum)));
                for (value, old) in values.iter_mut().zip(old.iter().flat_map(|old| old.get().numbers())) {
                    *value = self.add_old(*value, old, site.real);
                }
                self.store(access, Site { stored: val(true), ..site }, values);
            });
        }
    }

    pub(super) fn add_old(&self, term: Number<F>, old: Number<F>, real: Val<bool>) -> Number<F> {
        self.plus(term, self.times(self.beta, old.real_if(real)))
    }

    pub(super) fn store(&self, access: Access, site: Site, values: impl IntoIterator<Item = Number<F>>) {
        let values = Vec::from_iter(values.into_iter().map(|value| value.real_if(site.real)));
        let round = if self.target.has(Capability::Mma) { Pack::rounded_in_pairs } else { Pack::rounded };
        let bits = round(access.dtype, &values);
        when(site.stored, || bits.store(site.at, access.alignment));
    }

    pub fn times(&self, coefficient: Number<F>, x: Number<F>) -> Number<F> {
        if self.sum_type.is_integer() {
            Number::from_integer(x.integer() * coefficient.integer())
        } else {
            coefficient.scale(x)
        }
    }

    pub(super) fn plus(&self, a: Number<F>, b: Number<F>) -> Number<F> {
        if self.sum_type.is_integer() { Number::from_integer(a.integer() + b.integer()) } else { a + b }
    }
}

/// The types that c may have, in a product of inputs of `dtype`.
pub(crate) fn output_types(dtype: DType) -> Vec<DType> {
    let others = DType::MIXTURES.iter().filter(|&&[a, b, _]| [a, b] == [dtype; 2]).map(|&[.., c]| c);
    DType::ALL.into_iter().filter(|&own| own == dtype).chain(others).collect()
}

/// Runs `body` for the one of `types` whose discriminant is `code`.
pub(crate) fn for_type(types: &[DType], code: Val<u32>, body: impl Fn(DType)) {
    for &dtype in types {
        when(if types.len() == 1 { val(true) } else { code.eq(dtype as u32) }, || body(dtype));
    }
}
