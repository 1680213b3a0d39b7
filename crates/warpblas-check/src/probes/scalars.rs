//! Arithmetic, comparisons and conversions, on every pair of a type's edge values.

use std::fmt::Debug;

use warpblas::{Element, bf16, f16};
use warpblas_ptx::build::{Arithmetic, Float, Half, Integer, Val, permute_bytes, val};
use warpblas_ptx::ir::Target;

use super::Probe;
use super::case::{Expected, Rounding};
use super::formats::awkward_for_tf32;
use super::sheet::Sheet;

const EDGES: usize = 16;
const THREADS: u32 = (EDGES * EDGES) as u32;

/// Cut to a type's width, they hold its extremes, and values that a float has to round.
#[rustfmt::skip]
const INTEGERS: [i128; EDGES] = [
    0, 1, -1, 2, 7, -7, 0xFFFF, (1 << 24) + 1, (1 << 31) - 1, 1 << 31, (1 << 32) + 3, (1 << 53) + 1,
    (1 << 63) - 1, 1 << 63, (1 << 62) + (1 << 38) + 1, -0x1234_5678_9ABC_DEF1,
];
const SHIFTS: [u32; EDGES] = [0, 1, 2, 7, 15, 16, 30, 31, 32, 33, 62, 63, 64, 65, 256, u32::MAX];

pub(super) fn probes() -> Vec<Probe> {
    let probe = |name, target, fill: fn(&mut Sheet)| Probe::new(name, target, THREADS, move |h| Sheet::case(h, fill));
    vec![
        probe("u32", Target::Sm75, |sheet| integers(sheet, |value| value as u32)),
        probe("i32", Target::Sm75, |sheet| integers(sheet, |value| value as i32)),
        probe("u64", Target::Sm75, |sheet| integers(sheet, |value| value as u64)),
        probe("i64", Target::Sm75, |sheet| integers(sheet, |value| value as i64)),
        probe("f32", Target::Sm75, |sheet| {
            let limits = [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX].map(f64::from);
            floats(sheet, limits, |value| value as f32, f32::mul_add);
        }),
        probe("f64", Target::Sm75, |sheet| {
            floats(sheet, [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX], |value| value, f64::mul_add);
        }),
        probe("integer_conversions", Target::Sm75, integer_conversions),
        probe("float_conversions", Target::Sm75, float_conversions),
        probe("bf16_and_pair_conversions", Target::Sm80, pair_conversions),
        probe("f16x2_fma", Target::Sm80, pair_fma::<f16>),
        probe("bf16x2_fma", Target::Sm80, pair_fma::<bf16>),
        probe("tf32_conversion", Target::Sm80, tf32_conversion),
        probe("prmt", Target::Sm75, permutations),
        probe("approximations", Target::Sm75, approximations),
    ]
}

fn comparisons<T: Arithmetic + PartialOrd>(sheet: &mut Sheet, [a, b]: [Val<T>; 2], pair: &dyn Fn(usize) -> (T, T)) {
    let mut column = |name, holds, test: fn(&T, &T) -> bool| {
        sheet.condition(name, holds, &|thread| test(&pair(thread).0, &pair(thread).1));
    };
    column("a == b", a.eq(b), T::eq);
    column("a != b", a.ne(b), T::ne);
    column("a < b", a.lt(b), T::lt);
    column("a <= b", a.le(b), T::le);
    column("a > b", a.gt(b), T::gt);
    column("a >= b", a.ge(b), T::ge);
    column("!(a < b) ^ (a != b & a >= b | a == b)", !a.lt(b) ^ ((a.ne(b) & a.ge(b)) | a.eq(b)), |a, b| {
        a.partial_cmp(b).is_none()
    });
}

/// `wrap` cuts a value to the type's width.
fn integers<T: Integer + Debug + PartialOrd + Into<i128>>(sheet: &mut Sheet, wrap: fn(i128) -> T) {
    let pair = |thread: usize| (wrap(INTEGERS[thread / EDGES]), wrap(INTEGERS[thread % EDGES]));
    // PTX leaves open what comes of dividing by zero, or the most negative value by -1.
    let divisor = |thread| if matches!(pair(thread).1.into(), 0 | -1) { wrap(3) } else { pair(thread).1 };
    let (a, b) = (sheet.input("a", &|thread| pair(thread).0), sheet.input("b", &|thread| pair(thread).1));
    let (d, count) = (sheet.input("d", &divisor), sheet.input("count", &|thread| SHIFTS[thread % EDGES]));
    let (with_b, with_d) = (|thread| pair(thread).1.into(), |thread| divisor(thread).into());
    let with_count = |thread: usize| SHIFTS[thread % EDGES].min(64).into();
    let mut column = |name, value, right: &dyn Fn(usize) -> i128, operation: fn(i128, i128) -> i128| {
        sheet.column(name, value, &|thread| wrap(operation(pair(thread).0.into(), right(thread))));
    };
    column("a + b", a + b, &with_b, |a, b| a + b);
    column("a - b", a - b, &with_b, |a, b| a - b);
    column("a * b", a * b, &with_b, i128::wrapping_mul);
    column("a / d", a / d, &with_d, |a, d| a / d);
    column("a % d", a % d, &with_d, |a, d| a % d);
    column("a / 8", a / wrap(8), &with_b, |a, _| a / 8);
    column("a % 8", a % wrap(8), &with_b, |a, _| a % 8);
    column("min(a, b)", a.min(b), &with_b, i128::min);
    column("max(a, b)", a.max(b), &with_b, i128::max);
    column("a & b", a & b, &with_b, |a, b| a & b);
    column("a | b", a | b, &with_b, |a, b| a | b);
    column("a ^ b", a ^ b, &with_b, |a, b| a ^ b);
    column("!a", !a, &with_b, |a, _| !a);
    column("-a", -a, &with_b, |a, _| -a);
    column("a << count", a << count, &with_count, |a, count| a << count);
    column("a >> count", a >> count, &with_count, |a, count| a >> count);
    column("if a < b { b } else { a }", a.lt(b).select(b, a), &with_b, i128::max);
    comparisons(sheet, [a, b], &pair);
}

/// An `f32` operation is done in `f64` and rounded again by `round`, which gives the same for all but `fma`.
fn floats<T: Float + Debug + PartialOrd + Into<f64>>(
    sheet: &mut Sheet,
    [epsilon, normal, largest]: [f64; 3],
    round: fn(f64) -> T,
    fma: fn(T, T, T) -> T,
) {
    #[rustfmt::skip]
    let edges: [T; EDGES] = [
        0.0, -0.0, 1.0, -1.0, 1.0 + epsilon, 1.0 - epsilon, epsilon / 2.0, 0.1, -3.0,
        normal, -1.5 * normal, normal * epsilon, largest, f64::INFINITY, f64::NEG_INFINITY, f64::NAN,
    ].map(round);
    let pair = |thread: usize| (edges[thread / EDGES], edges[thread % EDGES]);
    let (a, b) = (sheet.input("a", &|thread| pair(thread).0), sheet.input("b", &|thread| pair(thread).1));
    let mut column = |name, value, operation: &dyn Fn(f64, f64) -> f64| {
        sheet.column(name, value, &|thread| round(operation(pair(thread).0.into(), pair(thread).1.into())));
    };
    // Of two zeros, the negative one is the smaller.
    let signed = |a: f64, b: f64, negative: bool| (a == 0.0 && b == 0.0).then_some(if negative { -0.0 } else { 0.0 });
    column("a + b", a + b, &|a, b| a + b);
    column("a - b", a - b, &|a, b| a - b);
    column("a * b", a * b, &|a, b| a * b);
    column("a / b", a / b, &|a, b| a / b);
    column("a * b - 1", a * b - round(1.0), &|a, b| round(a * b).into() - 1.0);
    column("fma(a, b, -1)", a.mul_add(b, round(-1.0)), &|a, b| fma(round(a), round(b), round(-1.0)).into());
    column("fma(a, a, b)", a.mul_add(a, b), &|a, b| fma(round(a), round(a), round(b)).into());
    column("min(a, b)", a.min(b), &|a, b| {
        signed(a, b, a.is_sign_negative() || b.is_sign_negative()).unwrap_or(a.min(b))
    });
    column("max(a, b)", a.max(b), &|a, b| {
        signed(a, b, a.is_sign_negative() && b.is_sign_negative()).unwrap_or(a.max(b))
    });
    column("-a", -a, &|a, _| -a);
    column("abs(a)", a.abs(), &|a, _| a.abs());
    column("sqrt(a)", a.sqrt(), &|a, _| a.sqrt());
    comparisons(sheet, [a, b], &pair);
}

fn integer_conversions(sheet: &mut Sheet) {
    let of = |thread: usize| (INTEGERS[thread / EDGES] + INTEGERS[thread % EDGES]) as u64;
    let x = sheet.input("x", &of);
    let (signed, word, signed_word, short) = (x.cast::<i64>(), x.cast::<u32>(), x.cast::<i32>(), x.cast::<u16>());
    sheet.column("x as u16 as u32", short.cast::<u32>(), &|t| (of(t) as u16).into());
    sheet.column("x as u16 as i64", short.cast::<i64>(), &|t| (of(t) as u16).into());
    sheet.column("x as i32 as u16", signed_word.cast::<u16>(), &|t| of(t) as u16);
    sheet.column("x as i64 as i32", signed.cast::<i32>(), &|t| of(t) as i32);
    sheet.column("x as u32 as i64", word.cast::<i64>(), &|t| (of(t) as u32).into());
    sheet.column("x as i32 as i64", signed_word.cast::<i64>(), &|t| (of(t) as i32).into());
    sheet.column("x as i32 as u64", signed_word.cast::<u64>(), &|t| of(t) as i32 as u64);
    sheet.column("x as u16 as f32", short.cast::<f32>(), &|t| (of(t) as u16).into());
    sheet.column("x as u32 as f32", word.cast::<f32>(), &|t| of(t) as u32 as f32);
    sheet.column("x as i32 as f32", signed_word.cast::<f32>(), &|t| of(t) as i32 as f32);
    sheet.column("x as i64 as f32", signed.cast::<f32>(), &|t| of(t) as i64 as f32);
    sheet.column("x as f32", x.cast::<f32>(), &|t| of(t) as f32);
    sheet.column("x as u32 as f64", word.cast::<f64>(), &|t| (of(t) as u32).into());
    sheet.column("x as i32 as f64", signed_word.cast::<f64>(), &|t| (of(t) as i32).into());
    sheet.column("x as i64 as f64", signed.cast::<f64>(), &|t| of(t) as i64 as f64);
    sheet.column("x as f64", x.cast::<f64>(), &|t| of(t) as f64);
    let ([low, high], [low_short, high_short]) = (x.split::<u32>(), word.split::<u16>());
    sheet.column("x with its halves swapped", Val::join(high, low), &|t| of(t).rotate_left(32));
    sheet.column("x as u32 with its halves swapped", Val::join(high_short, low_short), &|t| {
        (of(t) as u32).rotate_left(16)
    });
}

/// Ties and their neighbours for `f16`, `bf16` and `f32`, at the ends of each one's range and in the middle.
fn awkward_float(thread: usize) -> f64 {
    const EXPONENTS: [i32; EDGES - 2] = [-151, -150, -149, -134, -133, -127, -126, -25, -24, -15, -14, 0, 15, 127];
    let bit = |place: i32| 2f64.powi(-place);
    #[rustfmt::skip]
    let significands: [f64; EDGES] = [
        0.0, 1.0, 1.5, 1.0 + bit(8), 1.0 + 3.0 * bit(8), 1.0 + bit(8) + bit(23), 2.0 - bit(8),
        1.0 + bit(11), 1.0 + 3.0 * bit(11), 1.0 + bit(11) + bit(23), 2.0 - bit(11), 2.0 - bit(11) - bit(23),
        1.0 + bit(24), 1.0 + 3.0 * bit(24), 1.0 + bit(24) + bit(52), 2.0 - bit(24),
    ];
    let (row, column) = (thread / EDGES, thread % EDGES);
    let scale = EXPONENTS.get(row).map_or(if row == EDGES - 1 { f64::INFINITY } else { 1e300 }, |&e| bit(-e));
    significands[column] * scale * if (row + column) % 2 == 0 { 1.0 } else { -1.0 }
}

fn float_conversions(sheet: &mut Sheet) {
    let single_of = |thread| awkward_float(thread) as f32;
    // Every value of the top byte, with the fractions that mark zero and infinity among the others.
    let half_of = |thread: usize| (thread as u16) << 8 | [0, 1, 0xFF, 0x80][thread % 4];
    let (double, single) = (sheet.input("double", &awkward_float), sheet.input("single", &single_of));
    let half = sheet.input("half", &half_of);
    sheet.column("double as f32", double.cast::<f32>(), &single_of);
    sheet.column("single as f64", single.cast::<f64>(), &|t| single_of(t).into());
    sheet.column("single as f16", single.cast::<f16>(), &|t| f16::from_f32(single_of(t)));
    sheet.column("half, an f16, as f32", half.bitcast::<f16>().cast::<f32>(), &|t| f16::from_bits(half_of(t)).into());
    sheet.column("half, a bf16, as f32", half.bitcast::<bf16>().cast::<f32>(), &|t| bf16::from_bits(half_of(t)).into());
    sheet.column("single as i32", single.cast::<i32>(), &|t| single_of(t) as i32);
    sheet.column("a constant", val(-2.5f32) * single, &|t| -2.5 * single_of(t));
}

fn pair_conversions(sheet: &mut Sheet) {
    let (low_of, high_of) = (|t| awkward_float(t) as f32, |t| awkward_float(THREADS as usize - 1 - t) as f32);
    let (low, high) = (sheet.input("low", &low_of), sheet.input("high", &high_of));
    sheet.column("low as bf16", low.cast::<bf16>(), &|t| bf16::from_f32(low_of(t)));
    let (halves, brains) = (Val::round_pair::<f16>(low, high).split(), Val::round_pair::<bf16>(low, high).split());
    sheet.column("the low f16 of a pair", halves[0], &|t| f16::from_f32(low_of(t)));
    sheet.column("the high f16 of a pair", halves[1], &|t| f16::from_f32(high_of(t)));
    sheet.column("the low bf16 of a pair", brains[0], &|t| bf16::from_f32(low_of(t)));
    sheet.column("the high bf16 of a pair", brains[1], &|t| bf16::from_f32(high_of(t)));
}

/// Rounding to `f64` first changes none of these sums. In both types some are inexact, subnormal or infinite.
fn pair_fma<H: Half + Element>(sheet: &mut Sheet) {
    const BITS: [u16; EDGES] = [
        0, 0x8000, 1, 0x0380, 0x3c00, 0x3c01, 0x3f81, 0xbf80, 0x4308, 0xc308, 0x5c00, 0x6487, 0x7b80, 0x7c00, 0x7f80,
        0x07e0,
    ];
    let of = |index: usize| bytemuck::cast::<u16, H>(BITS[index % EDGES]);
    let (a, b) = (sheet.input("a", &|t| of(t / EDGES)), sheet.input("b", &of));
    let [low, high] = Val::join(a, b).mul_add_pairs::<H>(Val::join(b, a), Val::join(a, b)).split::<H>();
    let fma = |a: H, b: H| H::from_re_im(a.to_re_im().0.mul_add(b.to_re_im().0, a.to_re_im().0), 0.0);
    sheet.column("a * b + a", low, &|t| fma(of(t / EDGES), of(t)));
    sheet.column("b * a + b", high, &|t| fma(of(t), of(t / EDGES)));
}

fn tf32_conversion(sheet: &mut Sheet) {
    let bits = sheet.input("bits", &awkward_for_tf32);
    sheet.column("the bits rounded", bits.bitcast::<f32>().round_to_tf32(), &|thread| {
        let bits = awkward_for_tf32(thread);
        let nearest = (f64::from(bits) / f64::from(0x2000)).round_ties_even() as u32;
        if f32::from_bits(bits).is_nan() { 0x7FFF_E000 } else { nearest * 0x2000 }
    });
}

fn permutations(sheet: &mut Sheet) {
    const BYTES: [u8; 8] = [0x10, 0xA1, 0xB2, 0x33, 0xC4, 0x55, 0x66, 0xF7];
    let selector_of = |thread: usize| (thread as u32).wrapping_mul(0x9E37_79B9);
    let [a, b] = sheet.input("bytes", &|_| u64::from_le_bytes(BYTES)).split();
    let selector = sheet.input("selector", &selector_of);
    sheet.column("the bytes picked", permute_bytes(a, b, selector), &|thread| {
        u32::from_le_bytes([0, 4, 8, 12].map(|shift| match selector_of(thread) as usize >> shift & 15 {
            index @ ..8 => BYTES[index],
            sign => BYTES[sign - 8] / 128 * 255,
        }))
    });
}

/// The bounds are the manual's, and the special values are exact.
fn approximations(sheet: &mut Sheet) {
    let x_of = |thread: usize| {
        let special = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 1e-40, -1e-40, 3e38, -130.0];
        special.get(thread).copied().unwrap_or((thread as f32 - 130.3) / 1.07 / (1 << (thread % 4 * 3)) as f32)
    };
    let x = sheet.input("x", &x_of);
    let flushed = |value: f64| if (value as f32).is_subnormal() { 0f64.copysign(value) } else { value };
    let mut column = |name, value: Val<f32>, function: &dyn Fn(f64) -> f64, ulps: f64| {
        sheet.column_of(name, value, &|thread| match function(x_of(thread).into()) {
            exact if (exact as f32).is_normal() => {
                Expected::rounded(Rounding { exact, bound: ulps * f64::from(f32::EPSILON) * exact.abs() })
            }
            special => Expected::exactly(special as f32),
        });
    };
    column("2^x", x.exp2_approx(), &|x| flushed(x.exp2()), 2.5);
    column("1 / x", x.recip_approx(), &|x| flushed(flushed(x).recip()), 1.0);
    column("tanh(x)", x.tanh_approx(), &f64::tanh, 4096.0);
}
