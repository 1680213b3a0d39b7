//! rotg and rotmg, in one thread. Every type is computed in `f64` and rounded at the end.

use std::array;

use warpblas_core::{DType, Givens, ModifiedGivens};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use crate::parts::{Number, Variables};
use crate::variant::Family;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RotationSetup {
    modified: bool,
    dtype: DType,
}

/// The addresses of the routine's arguments, in BLAS's order.
type Args = [u64; 5];

impl Family for RotationSetup {
    fn all() -> Vec<Self> {
        let plane = [DType::F32, DType::F64, DType::C32, DType::C64].map(|dtype| Self { modified: false, dtype });
        plane.into_iter().chain([DType::F32, DType::F64].map(|dtype| Self { modified: true, dtype })).collect()
    }

    fn name(self) -> String {
        format!("givens_{}_{}", if self.modified { "modified" } else { "plane" }, self.dtype)
    }

    fn build(self) -> Kernel {
        let body = match (self.modified, self.dtype.is_complex()) {
            (true, _) => modified,
            (false, true) => complex_plane,
            (false, false) => real_plane,
        };
        kernel(Header::new(self.name(), Target::Sm75, 32), |args: Param<Args>| {
            when(thread_index().eq(0), || {
                body(self.dtype, array::from_fn(|at| Global::at(args.get(|args| &args[at]))))
            });
        })
    }
}

impl RotationSetup {
    pub fn plane(Givens { dtype, a, b, c, s }: Givens) -> (Self, Launch) {
        (Self { modified: false, dtype }, Launch::new::<Args>(1, &[a, b, c, s, 0]))
    }

    pub fn modified(ModifiedGivens { dtype, d1, d2, x1, y1, parameters }: ModifiedGivens) -> (Self, Launch) {
        (Self { modified: true, dtype }, Launch::new::<Args>(1, &[d1, d2, x1, y1, parameters]))
    }
}

fn read(dtype: DType, at: Global) -> Val<f64> {
    Number::load(dtype, at).re
}

fn write(dtype: DType, at: Global, value: Val<f64>) {
    Number::real(value).store(dtype, at);
}

/// A power of two that brings the largest of `parts` near one, and their length times it.
fn scaled_length(parts: &[Val<f64>]) -> (Val<f64>, Val<f64>) {
    let largest = parts.iter().fold(val(0.0), |largest, part| largest.max(part.abs()));
    // Biased exponents that add up to 2046 are those of reciprocals, and both stay normal.
    let exponent = (largest.bitcast::<u64>() >> 52).max(1).min(2045);
    let scale = ((val(2046) - exponent) << 52).bitcast::<f64>();
    (scale, parts.iter().map(|&part| part * scale).fold(val(0.0), |sum, part| part.mul_add(part, sum)).sqrt())
}

/// r has the sign of the larger input, and z is the one number from which c and s can be recovered.
fn real_plane(dtype: DType, [a_at, b_at, c_at, s_at, _]: [Global; 5]) {
    let [a, b] = [a_at, b_at].map(|at| read(dtype, at));
    let (scale, length) = scaled_length(&[a, b]);
    let a_is_larger = a.abs().gt(b.abs());
    let r = a_is_larger.select(a, b).lt(0.0).select(-length, length);
    let (c, s) = (a * scale / r, b * scale / r);
    let c_vanishes = if dtype == DType::F32 { c.cast::<f32>().eq(0.0) } else { c.eq(0.0) };
    let z = a_is_larger.select(s, c_vanishes.select(val(1.0), val(1.0) / c));

    let (zero, one) = (val(0.0), val(1.0));
    let cases = [[a, zero, one, zero], [b, one, zero, one], [r / scale, z, c, s]];
    for (index, at) in [a_at, b_at, c_at, s_at].into_iter().enumerate() {
        let [without_b, without_a, general] = cases.map(|case| case[index]);
        write(dtype, at, b.eq(0.0).select(without_b, a.eq(0.0).select(without_a, general)));
    }
}

/// r has the phase of `a`, and c is real and not negative.
fn complex_plane(dtype: DType, [a_at, b_at, c_at, s_at, _]: [Global; 5]) {
    let [a, b] = [a_at, b_at].map(|at| Number::<f64>::load(dtype, at));
    let (scale, length) = scaled_length(&[a.parts(), b.parts()].concat());
    // Under the scale of a much larger `b`, nothing would be left of `a`.
    let (a_scale, a_length) = scaled_length(&a.parts());
    let phase = Number::select(a.is_zero(), Number::constant(dtype, 1.0), a.map(|part| part * a_scale / a_length));
    let c = a_length / length * (scale / a_scale);
    let s = phase * b.conj().map(|part| part * scale / length);

    let nothing_to_do = b.is_zero();
    Number::select(nothing_to_do, a, phase.map(|part| part * length / scale)).store(dtype, a_at);
    write(dtype.real(), c_at, nothing_to_do.select(val(1.0), c));
    Number::select(nothing_to_do, Number::constant(dtype, 0.0), s).store(dtype, s_at);
}

fn modified(dtype: DType, [d1_at, d2_at, x1_at, y1_at, parameters]: [Global; 5]) {
    let [d1, d2, x1, y1] = [d1_at, d2_at, x1_at, y1_at].map(|at| read(dtype, at));
    let (p1, p2) = (d1 * x1, d2 * y1);
    let (q1, q2) = (p1 * x1, p2 * y1);
    let rotate = || {
        // The flag, h11, h21, h12, h22, d1, d2 and x1. Negative weights leave them as they start.
        let results = [-1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0].map(Var::<f64>::new);
        let set = |values: [Val<f64>; 8]| results.assign(values);
        let (one, first_leads) = (val(1.0), q1.abs().gt(q2.abs()));
        when(!d1.lt(0.0) & first_leads, || {
            let (h21, h12) = (-y1 / x1, p2 / p1);
            let u = one - h12 * h21;
            when(u.gt(0.0), || set([val(0.0), one, h21, h12, one, d1 / u, d2 / u, x1 * u]));
        });
        when(!(d1.lt(0.0) | first_leads | q2.lt(0.0)), || {
            let (h11, h22) = (p1 / p2, x1 / y1);
            let u = one + h11 * h22;
            set([one, h11, val(-1.0), one, h22, d2 / u, d1 / u, y1 * u]);
        });
        let [flag, h11, h21, h12, h22, d1, d2, x1] = results;
        rebalance(flag, d1, &[h11, h12, x1]);
        rebalance(flag, d2, &[h21, h22]);

        for (at, result) in [(parameters, flag), (d1_at, d1), (d2_at, d2), (x1_at, x1)] {
            write(dtype, at, result.get());
        }
        for (index, (entry, implied_by)) in (1..).zip([(h11, 0.0), (h21, 1.0), (h12, 1.0), (h22, 0.0)]) {
            let at = parameters.offset(index * dtype.bytes() as i64);
            when(flag.get().ne(implied_by), || write(dtype, at, entry.get()));
        }
    };
    branch(p2.eq(0.0) & !d1.lt(0.0), || write(dtype, parameters, val(-2.0)), rotate);
}

/// Brings `weight` between 2^-24 and 2^24, and makes up for it in its `row`, all of which must then be stored.
fn rebalance(flag: Var<f64>, weight: Var<f64>, row: &[Var<f64>]) {
    const GAMMA: f64 = 4096.0;
    // No scaling would ever bring zero or infinity into range.
    let too_small = || weight.get().abs().le(1.0 / (GAMMA * GAMMA)) & weight.get().ne(0.0);
    let too_large = || weight.get().abs().ge(GAMMA * GAMMA) & weight.get().abs().lt(f64::INFINITY);
    while_loop(
        || too_small() | too_large(),
        || {
            let [factor, inverse] =
                [GAMMA, 1.0 / GAMMA].map(|if_large| too_large().select(val(if_large), 1.0 / if_large));
            flag.set(-1.0);
            weight.set(weight.get() * inverse * inverse);
            row.iter().for_each(|entry| entry.set(entry.get() * factor));
        },
    );
}
