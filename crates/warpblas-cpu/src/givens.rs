//! rotg and rotmg. Both work in `f64`, whatever the type.

use num_complex::Complex64;
use warpblas_core::{Element, Givens, ModifiedGivens};

use crate::number::{Number, load, power_of_two, store};

pub unsafe fn plane<S: Number>(op: &Givens) {
    // SAFETY: the caller promises a scalar at each address, a real one at `c`.
    unsafe {
        let (a, b) = (load::<S>(op.a).to_c64(), load::<S>(op.b).to_c64());
        let (r, c, s) = if S::COMPLEX {
            complex_rotation(a, b)
        } else {
            let [r, z, c, s] = real_rotation(a.re, b.re, |c| S::from_c64(c.into()) == S::ZERO);
            store(op.b, S::from_c64(z.into()));
            (r.into(), c, s.into())
        };
        store(op.a, S::from_c64(r));
        store(op.c, S::Part::from_c64(c.into()));
        store(op.s, S::from_c64(s));
    }
}

/// The power of two that brings the largest of `parts` near one. Another part then underflows only if
/// its ratio to the largest does.
#[inline]
fn unit_scale(parts: &[f64]) -> f64 {
    let largest = parts.iter().fold(0.0, |largest, part| part.abs().max(largest));
    let exponent = (largest.to_bits() >> 52) as i64 - 1023;
    power_of_two(-exponent.clamp(-1022, 1022))
}

/// r, z, c and s. r has the sign of the larger input, and z encodes c and s in one number.
fn real_rotation(a: f64, b: f64, rounds_to_zero: impl Fn(f64) -> bool) -> [f64; 4] {
    if b == 0.0 {
        return [a, 0.0, 1.0, 0.0];
    }
    if a == 0.0 {
        return [b, 1.0, 0.0, 1.0];
    }
    let scale = unit_scale(&[a, b]);
    let a_leads = a.abs() > b.abs();
    let scaled_r = Complex64::new(a * scale, b * scale).norm_sqr().sqrt().copysign(if a_leads { a } else { b });
    let r = scaled_r / scale;
    // Scaling would round a subnormal quotient twice, so it is kept for an r that is out of range.
    let [c, s] = [a, b].map(|part| if r.is_normal() { part / r } else { part * scale / scaled_r });
    let z = match (a_leads, rounds_to_zero(c)) {
        (true, _) => s,
        (false, false) => 1.0 / c,
        (false, true) => 1.0,
    };
    [r, z, c, s]
}

/// r, c and s. r has the phase of `a`, and c is not negative.
fn complex_rotation(a: Complex64, b: Complex64) -> (Complex64, f64, Complex64) {
    if b == Complex64::ZERO {
        return (a, 1.0, Complex64::ZERO);
    }
    // The phase gets a scale of its own, as the common one can flush a much smaller `a` to zero.
    let own_scale = unit_scale(&[a.re, a.im]);
    let size = (a * own_scale).norm_sqr().sqrt();
    let phase = if a == Complex64::ZERO { Complex64::ONE } else { a * own_scale / size };
    let scale = unit_scale(&[a.re, a.im, b.re, b.im]);
    let (a, b) = (a * scale, b * scale);
    let length = (a.norm_sqr() + b.norm_sqr()).sqrt();
    (phase * length / scale, size * (scale / own_scale) / length, phase * (b.conj() / length))
}

pub unsafe fn modified<S: Number>(op: &ModifiedGivens) {
    // SAFETY: the caller promises a scalar at each address, and five at `parameters`.
    unsafe {
        let write = |address, value: f64| store(address, S::from_c64(value.into()));
        let parameter = |index: usize| op.parameters + (index * size_of::<S>()) as u64;
        let [d1, d2, x1, y1] = [op.d1, op.d2, op.x1, op.y1].map(|address| load::<S>(address).to_c64().re);
        let Some(rotation) = Modified::new(d1, d2, x1, y1) else { return write(parameter(0), -2.0) };
        let Modified { flag, h: [[h11, h12], [h21, h22]], d: [d1, d2], x1 } = rotation.rescaled();
        for (address, value) in [(op.d1, d1), (op.d2, d2), (op.x1, x1), (parameter(0), flag)] {
            write(address, value);
        }
        for (index, value, implied_by) in [(1, h11, 0.0), (2, h21, 1.0), (3, h12, 1.0), (4, h22, 0.0)] {
            if flag != implied_by {
                write(parameter(index), value);
            }
        }
    }
}

/// A modified rotation with its weights. `h` is whole, the entries that `flag` implies included.
struct Modified {
    flag: f64,
    h: [[f64; 2]; 2],
    d: [f64; 2],
    x1: f64,
}

impl Modified {
    /// What negative weights give.
    const ZERO: Self = Self { flag: -1.0, h: [[0.0; 2]; 2], d: [0.0; 2], x1: 0.0 };

    /// `None` is the identity.
    fn new(d1: f64, d2: f64, x1: f64, y1: f64) -> Option<Self> {
        let (p1, p2) = (d1 * x1, d2 * y1);
        if d1 < 0.0 {
            return Some(Self::ZERO);
        }
        if p2 == 0.0 {
            return None;
        }
        Some(if (p1 * x1).abs() > (p2 * y1).abs() {
            let (h21, h12) = (-y1 / x1, p2 / p1);
            let u = 1.0 - h12 * h21;
            let rotation = Self { flag: 0.0, h: [[1.0, h12], [h21, 1.0]], d: [d1 / u, d2 / u], x1: x1 * u };
            if u > 0.0 { rotation } else { Self::ZERO }
        } else if p2 * y1 < 0.0 {
            Self::ZERO
        } else {
            let (h11, h22) = (p1 / p2, x1 / y1);
            let u = 1.0 + h11 * h22;
            Self { flag: 1.0, h: [[h11, 1.0], [-1.0, h22]], d: [d2 / u, d1 / u], x1: y1 * u }
        })
    }

    /// Moves powers of 4096 from each weight to its row of `h`, until the weight is within 2^±24.
    fn rescaled(mut self) -> Self {
        const STEP: f64 = 4096.0;
        for row in 0..2 {
            while self.d[row] != 0.0 && self.d[row].is_finite() {
                let factor = match self.d[row].abs() {
                    size if size <= 1.0 / (STEP * STEP) => 1.0 / STEP,
                    size if size >= STEP * STEP => STEP,
                    _ => break,
                };
                self.flag = -1.0;
                self.d[row] /= factor * factor;
                self.h[row] = self.h[row].map(|entry| entry * factor);
                if row == 0 {
                    self.x1 *= factor;
                }
            }
        }
        self
    }
}
