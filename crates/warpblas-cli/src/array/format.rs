//! The types that files hold, the types that we multiply in, and the way from one to the other.

use std::fmt;

use clap::ValueEnum;
use rayon::prelude::*;
use warpblas::{Complex, Element, bf16, e4m3, e5m2, f16};

/// An [`Element`] type. Options also take NumPy's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Dtype {
    #[value(alias = "float16")]
    F16,
    #[value(alias = "bfloat16")]
    Bf16,
    #[value(alias = "float32")]
    F32,
    #[value(alias = "float64")]
    F64,
    #[value(alias = "complex64")]
    C32,
    #[value(alias = "complex128")]
    C64,
}

impl Dtype {
    pub fn of<T: Element>() -> Self {
        Self::from_str(T::NAME, false).expect("every element type is listed")
    }

    pub fn bytes(self) -> usize {
        self.part_bytes() << usize::from(self.is_complex())
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }

    fn part_bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::C32 => 4,
            Self::F64 | Self::C64 => 8,
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["f16", "bf16", "f32", "f64", "c32", "c64"][*self as usize])
    }
}

/// The type of a file's elements. An integer has 1, 2, 4 or 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Bool,
    Signed(usize),
    Unsigned(usize),
    Fp8(Fp8),
    Float(Dtype),
}

/// The 8-bit floats. `f16` and `bf16` each hold all their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fp8 {
    E4m3,
    E5m2,
    /// AMD's two have a bias that is larger by one, no infinity, and their only NaN where -0 would be.
    E4m3Fnuz,
    E5m2Fnuz,
}

impl Fp8 {
    fn value(self, bits: u8) -> f32 {
        let unsigned_zero = |fraction_bits: u8| {
            let (exponent, fraction) = ((bits & 0x7f) >> fraction_bits, bits & ((1 << fraction_bits) - 1));
            let significand = f32::from(fraction + (u8::from(exponent > 0) << fraction_bits));
            let size =
                significand * 2f32.powi(i32::from(exponent.max(1)) - (64 >> fraction_bits) - i32::from(fraction_bits));
            if bits == 0x80 { f32::NAN } else { size.copysign(bits.cast_signed().into()) }
        };
        match self {
            Self::E4m3 => e4m3::from_bits(bits).to_f32(),
            Self::E5m2 => e5m2::from_bits(bits).to_f32(),
            Self::E4m3Fnuz => unsigned_zero(3),
            Self::E5m2Fnuz => unsigned_zero(2),
        }
    }
}

/// The elements that one task converts.
const CHUNK: usize = 4096;

impl Format {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::Fp8(_) => 1,
            Self::Signed(bytes) | Self::Unsigned(bytes) => bytes,
            Self::Float(dtype) => dtype.bytes(),
        }
    }

    pub fn float(self) -> Option<Dtype> {
        if let Self::Float(dtype) = self { Some(dtype) } else { None }
    }

    /// Booleans count too.
    pub fn is_integer(self) -> bool {
        !matches!(self, Self::Fp8(_) | Self::Float(_))
    }

    /// NumPy's rule: the narrowest type that holds both. Where that is an integer, it is f64 here. FP8 is too narrow for a
    /// result, so it takes the other's type, or else f32.
    pub fn promote(self, other: Self) -> Dtype {
        let Some(float) = self.float().or(other.float()) else {
            let is_narrow = !(self.is_integer() && other.is_integer()) && self.bytes().max(other.bytes()) <= 2;
            return if is_narrow { Dtype::F32 } else { Dtype::F64 };
        };
        let floats = || [self, other].into_iter().filter_map(Self::float);
        // An integer needs a float of twice its size.
        let needs = |format: Self| format.float().map_or(2 * format.bytes(), Dtype::part_bytes);
        match (floats().any(Dtype::is_complex), needs(self).max(needs(other))) {
            (false, 2) if floats().all(|dtype| dtype == float) => float,
            (false, ..=4) => Dtype::F32,
            (false, _) => Dtype::F64,
            (true, ..=4) => Dtype::C32,
            (true, _) => Dtype::C64,
        }
    }

    /// Rounds each element once, to `T`. Returns whether a finite one became infinite.
    pub fn convert<T: Element>(self, bytes: &[u8], big_endian: bool, elements: &mut [T]) -> bool {
        let narrowed = size_of::<T::Real>() < size_of::<f64>();
        let chunks = elements.par_chunks_mut(CHUNK).zip(bytes.par_chunks(CHUNK * self.bytes()));
        let overflows = chunks.map(|(elements, bytes)| {
            let mut overflowed = false;
            for (element, value) in elements.iter_mut().zip(self.decode(bytes, big_endian, narrowed)) {
                *element = T::from_c64(value);
                overflowed |= value.is_finite() && !element.to_c64().is_finite();
            }
            overflowed
        });
        overflows.reduce(|| false, |left, right| left || right)
    }

    /// The values in the widest type. `narrowed` says that they will be rounded again.
    fn decode(self, bytes: &[u8], big_endian: bool, narrowed: bool) -> Vec<Complex<f64>> {
        let size = self.float().map_or(self.bytes(), Dtype::part_bytes);
        let words = match size {
            1 => words::<1>(bytes, big_endian),
            2 => words::<2>(bytes, big_endian),
            4 => words::<4>(bytes, big_endian),
            _ => words::<8>(bytes, big_endian),
        };
        let value = |word: u64| match self {
            Self::Bool => f64::from(word != 0),
            Self::Unsigned(_) => integer(word, narrowed),
            Self::Signed(_) => {
                let signed = (word << (64 - 8 * size)).cast_signed() >> (64 - 8 * size);
                integer(signed.unsigned_abs(), narrowed).copysign(signed as f64)
            }
            Self::Fp8(fp8) => fp8.value(word as u8).into(),
            Self::Float(Dtype::F16) => f16::from_bits(word as u16).to_f32().into(),
            Self::Float(Dtype::Bf16) => bf16::from_bits(word as u16).to_f32().into(),
            Self::Float(Dtype::F32 | Dtype::C32) => f32::from_bits(word as u32).into(),
            Self::Float(Dtype::F64 | Dtype::C64) => f64::from_bits(word),
        };
        let number = |parts: &[u64]| Complex::new(value(parts[0]), parts.get(1).map_or(0.0, |&part| value(part)));
        words.chunks_exact(self.bytes() / size).map(number).collect()
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("bool"),
            Self::Signed(bytes) => write!(f, "i{}", 8 * bytes),
            Self::Unsigned(bytes) => write!(f, "u{}", 8 * bytes),
            Self::Fp8(fp8) => f.write_str(["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"][*fp8 as usize]),
            Self::Float(dtype) => dtype.fmt(f),
        }
    }
}

pub fn are_finite<T: Element>(elements: &[T]) -> bool {
    elements.par_chunks(CHUNK).all(|chunk| chunk.iter().all(|element| element.to_c64().is_finite()))
}

fn words<const BYTES: usize>(bytes: &[u8], big_endian: bool) -> Vec<u64> {
    let word = |stored: &[u8; BYTES]| {
        let mut padded = [0; 8];
        padded[..BYTES].copy_from_slice(stored);
        if big_endian { u64::from_be_bytes(padded) >> (64 - 8 * BYTES) } else { u64::from_le_bytes(padded) }
    };
    bytes.as_chunks().0.iter().map(word).collect()
}

/// If another rounding follows, the bits that f64 has no room for become one sticky bit, so that only that rounding counts.
fn integer(value: u64, narrowed: bool) -> f64 {
    const LOW: u64 = (1 << (u64::BITS - f64::MANTISSA_DIGITS)) - 1;
    let inexact = value >> f64::MANTISSA_DIGITS != 0 && value & LOW != 0;
    (if narrowed && inexact { (value & !LOW) | (LOW + 1) } else { value }) as f64
}

#[cfg(test)]
mod tests {
    use super::Dtype::*;
    use super::Format::*;
    use super::Fp8::*;

    #[test]
    fn promotion_follows_numpy() {
        let cases = [
            (Bool, Float(F16), F16),
            (Unsigned(1), Float(Bf16), Bf16),
            (Signed(2), Float(F16), F32),
            (Signed(2), Float(F32), F32),
            (Unsigned(4), Float(F16), F64),
            (Signed(2), Float(C32), C32),
            (Signed(4), Float(C32), C64),
            (Float(F16), Float(Bf16), F32),
            (Float(F16), Float(C32), C32),
            (Float(F64), Float(C32), C64),
            (Bool, Signed(1), F64),
            (Fp8(E4m3), Fp8(E5m2), F32),
            (Fp8(E4m3), Signed(1), F32),
            (Fp8(E4m3), Signed(4), F64),
            (Fp8(E4m3), Float(Bf16), Bf16),
            (Fp8(E5m2), Float(F16), F16),
            (Fp8(E5m2), Float(C32), C32),
        ];
        for (a, b, expected) in cases {
            assert_eq!([a.promote(b), b.promote(a)], [expected; 2], "{a} and {b}");
        }
    }

    #[test]
    fn each_fp8_has_its_own_range() {
        for (fp8, bits, [least, most]) in [
            (E4m3, 0xfe, [2f32.powi(-9), 448.0]),
            (E5m2, 0xfb, [2f32.powi(-16), 57344.0]),
            (E4m3Fnuz, 0xff, [2f32.powi(-10), 240.0]),
            (E5m2Fnuz, 0xff, [2f32.powi(-17), 57344.0]),
        ] {
            assert_eq!([0, 1, bits].map(|bits| fp8.value(bits)), [0.0, least, -most], "{fp8:?}");
            assert_eq!(fp8.value(0x80).is_nan(), bits == 0xff);
        }
    }

    #[test]
    fn a_wide_integer_is_rounded_once() {
        // Just past the middle of two f32s, by less than f64 can hold.
        let value = -((1i64 << 60) + (1 << 36) + 1);
        let (mut single, mut double) = ([0f32], [0f64]);
        Signed(8).convert(&value.to_be_bytes(), true, &mut single);
        Signed(8).convert(&value.to_le_bytes(), false, &mut double);
        assert_eq!((single, double), ([value as f32], [value as f64]));
        assert_ne!(single[0], double[0] as f32);
    }
}
