//! Conversions between any two types. Only recent GPUs have instructions for FP8, and plain arithmetic keeps up with
//! the memory.

use warpblas_core::{DType, Scaling};
use warpblas_ptx::build::*;

use super::pack::round_to_odd;
use super::{Number, Pack, Precision, ROUNDER};

impl Pack {
    /// Its elements, each rounded once to `dtype`. FP8 and the integers saturate.
    pub fn converted(&self, dtype: DType) -> Self {
        match self.dtype.real() == DType::F64 || self.dtype == DType::I32 {
            true => self.converted_through::<f64>(dtype),
            false => self.converted_through::<f32>(dtype),
        }
    }

    fn converted_through<F: Precision>(&self, dtype: DType) -> Self {
        let values = self.values::<F>();
        let each = |convert: &dyn Fn(Val<F>) -> Val<u32>| Vec::from_iter(values.iter().map(|value| convert(value.re)));
        let words = match dtype {
            DType::I32 => each(&|value| nearest_integer(value).bitcast()),
            DType::I8 => join_bytes(&each(&|value| nearest_integer(value).max(-128).min(127).bitcast()), 0),
            DType::E4M3 | DType::E5M2 => join_bytes(&each(&|value| nearest_fp8(dtype, round_to_odd(value))), 0),
            _ => return Self::rounded(dtype, &values),
        };
        Self { dtype, len: self.len, words }
    }

    /// As [`Self::numbers`], but integers become floats too.
    pub fn values<F: Precision>(&self) -> Vec<Number<F>> {
        if !self.dtype.is_integer() {
            return self.numbers();
        }
        self.numbers::<f32>().into_iter().map(|bits| Number::real(bits.integer().cast())).collect()
    }

    /// The nearest `I8` or FP8 to `values` that round to no more than the largest code. Others give any byte.
    pub fn codes(dtype: DType, values: &[Val<f32>]) -> Self {
        let each = |convert: &dyn Fn(Val<f32>) -> Val<u32>| Vec::from_iter(values.iter().map(|&value| convert(value)));
        let words = if dtype == DType::I8 {
            // Adding 1.5 * 2^23 leaves an integer in the low bits, in two's complement.
            join_bytes(&each(&|value| (value + (3 << 22) as f32).bitcast()), 0)
        } else {
            let [sizes, signs] =
                [join_bytes(&each(&|value| fp8_size(dtype, value)), 0), join_bytes(&each(&Val::bitcast), 3)];
            sizes.into_iter().zip(signs).map(|(sizes, signs)| sizes | (signs & 0x8080_8080)).collect()
        };
        Self { dtype, len: values.len(), words }
    }
}

/// Byte number `byte` of each of `words`, side by side.
pub(crate) fn join_bytes(words: &[Val<u32>], byte: u32) -> Vec<Val<u32>> {
    let pair = |two: &[Val<u32>]| permute_bytes(two[0], two[two.len() - 1], 0x40 + 0x11 * byte);
    let word = |four: &[Val<u32>]| match four.split_at_checked(2) {
        Some((low, high @ [_, ..])) => permute_bytes(pair(low), pair(high), 0x5410),
        _ => pair(four),
    };
    words.chunks(4).map(word).collect()
}

/// The low byte is the FP8 number nearest to the magnitude of `value`, which must be in range.
fn fp8_size(dtype: DType, value: Val<f32>) -> Val<u32> {
    // The bits of the fraction, and the exponent field that the smallest normal number has as an `f32`.
    let (fraction, least): (u32, u32) = if dtype == DType::E4M3 { (3, 121) } else { (2, 113) };
    let binade = (value.bitcast::<u32>() & 0x7f80_0000).max(least << 23);
    // The sum's last place is FP8's, so its low bits count steps. They start from what takes the bias off the exponent.
    let lift = f32::from_bits((150 - fraction) << 23 | (least << fraction).wrapping_neg() & 0xff);
    binade.bitcast::<f32>().mul_add(lift, value.abs()).bitcast::<u32>() + (binade >> (23 - fraction))
}

/// In the low byte.
fn nearest_fp8(dtype: DType, value: Val<f32>) -> Val<u32> {
    let beyond = if dtype == DType::E5M2 { value.is_nan().select(val(0x7f), 0x7c) } else { val(0x7f) };
    let size = fp8_size(dtype, value.abs().min(Scaling::largest_code(dtype)));
    value.abs().lt(f32::INFINITY).select(size, beyond) | ((value.bitcast::<u32>() >> 24) & 0x80)
}

/// With ties to even. It saturates, and a NaN gives zero.
fn nearest_integer<F: Precision>(value: Val<F>) -> Val<i32> {
    if size_of::<F>() == 4 {
        // From 2^23 on there is no fraction.
        let (value, whole) = (value.cast::<f32>(), (1 << 23) as f32);
        let lift = value.lt(0.0).select(val(-whole), whole);
        return value.abs().lt(whole).select(value + lift - lift, value).cast();
    }
    let value = value.cast::<f64>();
    let within = value.is_nan().select(val(0.0), value).max(f64::from(i32::MIN)).min(f64::from(i32::MAX));
    (within + ROUNDER).split::<i32>()[0]
}
