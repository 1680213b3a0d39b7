//! What a case's operands hold, and what its routine must make of them.

use std::ops::Range;

use warpblas::{Complex, Element, Engine, Side};
use warpblas_check::{Bound, Sum};
use warpblas_core::DType;

use super::case::{Case, Form, Place, Storage};
use super::noise::Noise;
use super::sample::{Fetch, Part, Sample, bound};
use crate::Result;

/// A triangular matrix is the identity plus noise whose rows have about this norm. That is enough for a check
/// to see, and so little that the calls of one turn, each on the last one's result, stay in range.
const PERTURBATION: f64 = 1.0 / 32.0;
/// A rotation's cosine and sine, which `f32` holds exactly. Their squares add up to 1 within 10^-7.
pub const COSINE: f64 = 0.6f32 as f64;
pub const SINE: f64 = 0.8f32 as f64;

pub struct Definition {
    pub case: Case,
    pub places: [Place; 3],
    /// What each buffer holds before a checked call, but for a triangular matrix's diagonal of ones.
    pub noise: [Noise; 3],
}

impl Definition {
    pub fn new<T: Element>(case: Case) -> Self {
        let (places, form) = (case.places(), case.routine.form);
        let depth = case.depth() as f64;
        let scale = match case.dtype {
            _ if form.is_triangular() => PERTURBATION / depth.sqrt(),
            // syrk's diagonal is about the depth, and must not overflow.
            DType::F16 => (16384.0 / depth).sqrt().min(1.0),
            _ => 1.0,
        };
        let input = |operand: usize, len: usize, deviation: f64| {
            let binades =
                |value: Complex<f64>| if case.is_badly_scaled { (value.re.to_bits() % 81) as i32 - 40 } else { 0 };
            Noise::rounded(operand, len, &|value| T::from_c64(value * deviation * 2f64.powi(binades(value))).to_c64())
        };
        let noise = [
            input(0, as_filled(&case, places[0]).len(), scale),
            input(1, places[1].len(), 1.0),
            if case.reads_output() {
                Noise::normal::<T>(2, places[2].len(), 1.0)
            } else {
                Noise::poison(places[2].len())
            },
        ];
        Self { case, places, noise }
    }

    /// Judges what a call has left in operand `output`, and returns the relative error of a sample.
    pub fn judge(&self, engine: Engine, output: usize, fetch: &Fetch<'_>) -> Result<f64> {
        let (case, form) = (&self.case, self.case.routine.form);
        let mut places = self.places;
        places[0] = as_filled(case, places[0]);
        // A problem on the right is judged as its transpose, on the left.
        if case.side() == Side::Right {
            let [a, b, c] = places;
            places = [a.t(), if form == Form::Dgmm { b } else { b.t() }, c.t()];
        }
        // The depth is that of the middle row, which is half of a triangle's longest; a rank-2k update has two products.
        let terms = case.depth() * if form.is_triangular() || matches!(form, Form::Syr2 | Form::Syr2k) { 2 } else { 1 };
        let sample = Sample {
            result: places[output],
            depth: case.depth(),
            needs_whole_columns: form.solves(),
            bound: bound(case.dtype, terms, case.math),
        };
        // Some of cuBLAS's kernels round a 16-bit product before they add `beta c`.
        let early = (engine == Engine::Cublas && case.dtype.is_half()).then_some(&sample.bound);
        sample.judge(fetch, &|part, row| self.equation(&places, output, early, part, row))
    }

    /// With an `early` bound, a product may be rounded before anything is added to it.
    fn equation(
        &self,
        places: &[Place; 3],
        output: usize,
        early: Option<&Bound>,
        part: &Part,
        i: usize,
    ) -> (Sum, Complex<f64>) {
        let (form, j) = (self.case.routine.form, part.col);
        let [a, b, c] = [0, 1, 2].map(|operand| {
            let (place, noise) = (&places[operand], &self.noise[operand]);
            move |i, j| place.element(part.member, i, j, |index| noise.at(index))
        });
        let triangular = |l| if l == i { 1.0.into() } else { a(i, l) };
        let mirror = |value: Complex<f64>| if self.case.routine.conjugates { value.conj() } else { value };
        let terms = |term: &dyn Fn(usize) -> [Complex<f64>; 2]| Sum::of_products(places[0].cols_of(i).map(term));
        let (alpha, cosine, sine) = (alpha(self.case.dtype), COSINE.into(), SINE.into());
        let sum = match form {
            Form::Copy => Sum::of(a(i, j)),
            Form::Scal => Sum::product(alpha, c(i, j)),
            Form::Axpy => Sum::product(alpha, a(i, j)) + Sum::of(c(i, j)),
            Form::Geam => Sum::of_products([[alpha, a(i, j)], [alpha, b(i, j)]]),
            Form::Dgmm => Sum::product(a(i, j), b(i, 0)),
            Form::Swap => Sum::of(if output == 1 { c(i, j) } else { b(i, j) }),
            Form::Rot | Form::Rotm if output == 1 => Sum::of_products([[cosine, b(i, j)], [sine, c(i, j)]]),
            Form::Rot | Form::Rotm => Sum::of_products([[cosine, c(i, j)], [sine, -b(i, j)]]),
            Form::Gemv | Form::Symv | Form::Gemm | Form::Gemmtr | Form::Symm => terms(&|l| [a(i, l), b(l, j)]),
            Form::Ger => terms(&|l| [a(i, l), mirror(b(j, l))]),
            Form::Syr | Form::Syrk => terms(&|l| [a(i, l), mirror(a(j, l))]),
            Form::Syr2 | Form::Syr2k => terms(&|l| [a(i, l), mirror(b(j, l))]) + terms(&|l| [b(i, l), mirror(a(j, l))]),
            Form::Trmv | Form::Trmm => terms(&|l| [triangular(l), c(l, j)]),
            // A solve is judged by its residual.
            Form::Trsv | Form::Trsm => return (terms(&|l| [triangular(l), part.at(l)]), c(i, j)),
            Form::Dot | Form::Nrm2 | Form::Asum | Form::Iamax | Form::Iamin => {
                unreachable!("a reduction has no output")
            }
        };
        let beta = if matches!(form, Form::Ger | Form::Syr | Form::Syr2) { 1.0 } else { self.case.beta };
        if beta == 0.0 {
            return (sum, part.at(i));
        }
        (early.map_or(sum, |bound| bound.rounded_early(sum)) + Sum::product(beta.into(), c(i, j)), part.at(i))
    }

    /// Judges the result of a reduction, which may be an index from zero, and returns its relative error.
    pub fn judge_reduction(&self, found: Complex<f64>) -> Result<f64> {
        let [x, y] = [0, 1].map(|operand| move |i| self.noise[operand].at(self.places[operand].index(0, i, 0)));
        // The vectors repeat, so one period is summed, each term as often as it occurs.
        let len = self.places[0].rows;
        let period = len.min(Noise::PERIOD);
        let sum = |term: &dyn Fn(usize) -> [Complex<f64>; 2]| {
            let once = |part: Range<usize>| Sum::of_products(part.map(term));
            let rest = once(0..len % period);
            (rest + once(len % period..period)).times(((len / period) as f64).into()) + rest
        };
        let right = match self.case.routine.form {
            Form::Dot if self.case.routine.conjugates => sum(&|i| [x(i).conj(), y(i)]),
            Form::Dot => sum(&|i| [x(i), y(i)]),
            // A root's relative error is no larger than its argument's.
            Form::Nrm2 => Sum::of(sum(&|i| [x(i).conj(), x(i)]).rounded().re.sqrt().into()),
            Form::Asum => sum(&|i| [x(i).l1_norm().into(), Complex::ONE]),
            form => {
                let sign = if form == Form::Iamax { 1.0 } else { -1.0 };
                let rounded = |size: f64| if self.case.dtype == DType::C32 { size as f32 as f64 } else { size };
                let key = |i| sign * rounded(x(i).l1_norm());
                let first = (0..period).fold(0, |best, i| if key(i) > key(best) { i } else { best });
                let fault = || format!("wrong result: {} should equal {first}", found.re).into();
                return if found.re == first as f64 { Ok(0.0) } else { Err(fault()) };
            }
        };
        let error = bound(self.case.dtype, len, self.case.math).error_of("wrong result: it", right, found)?;
        Ok(error / right.rounded().norm().max(f64::MIN_POSITIVE))
    }
}

/// The coefficient of scal, axpy and geam. It is near 1 in size, since scal applies it again and again, and it is
/// not real for complex types, which the cuBLAS engine would keep from cuBLAS.
pub fn alpha(dtype: DType) -> Complex<f64> {
    if dtype.is_complex() { Complex::new(COSINE, SINE) } else { (-1.0 - 2f64.powi(-12)).into() }
}

/// The first operand as its noise is laid out. A packed triangular matrix is copied from a full one, in which the
/// diagonal is easy to reach.
pub fn as_filled(case: &Case, place: Place) -> Place {
    let is_copied = case.routine.form.is_triangular() && place.storage == Storage::Packed;
    if is_copied { Place { storage: Storage::Full, ..place } } else { place }
}
