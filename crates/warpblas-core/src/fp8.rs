//! The two 8-bit floating-point formats of the Open Compute Project, as NVIDIA's tensor cores read them.

use std::cmp::Ordering;
use std::fmt;

use bytemuck::{Pod, Zeroable};

const SIGN: u8 = 0x80;
/// A NaN in both formats.
const NAN: u8 = 0x7f;

#[derive(Clone, Copy)]
struct Format {
    fraction_bits: u32,
    /// The bits of the largest finite number.
    largest: u8,
    has_infinity: bool,
}

impl Format {
    /// The exponent field of the smallest normal number, when it is written as an `f32`.
    const fn least_exponent(self) -> u32 {
        129 - (1 << (6 - self.fraction_bits))
    }

    /// The distance between numbers whose exponent field, as an `f32`, is `exponent`.
    const fn spacing(self, exponent: u32) -> f32 {
        f32::from_bits((exponent - self.fraction_bits) << 23)
    }

    #[inline]
    const fn decode(self, bits: u8) -> f32 {
        let rest = (bits & !SIGN) as u32;
        let size = if rest <= self.largest as u32 {
            // Subnormals have the spacing of the first normal numbers.
            let binade = (rest >> self.fraction_bits).saturating_sub(1);
            (rest - (binade << self.fraction_bits)) as f32 * self.spacing(self.least_exponent() + binade)
        } else if self.has_infinity && rest == self.largest as u32 + 1 {
            f32::INFINITY
        } else {
            f32::NAN
        };
        if bits & SIGN == 0 { size } else { -size }
    }

    #[inline]
    fn encode(self, value: f32) -> u8 {
        let rest = if value.is_finite() {
            let size = value.abs().min(self.decode(self.largest));
            let exponent = (size.to_bits() >> 23).max(self.least_exponent());
            // The last place of this sum is the spacing, so it rounds, and its low bits count the steps.
            let steps = (size + self.spacing(exponent + 23)).to_bits() & 0xff;
            (((exponent - self.least_exponent()) << self.fraction_bits) + steps) as u8
        } else if value.is_infinite() && self.has_infinity {
            self.largest + 1
        } else {
            NAN
        };
        if value.is_sign_negative() { rest | SIGN } else { rest }
    }
}

macro_rules! formats {
    ($($(#[$doc:meta])* $name:ident = $format:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        #[repr(transparent)]
        #[allow(non_camel_case_types, reason = "it stands beside f32 and bf16")]
        pub struct $name(u8);

        impl $name {
            const FORMAT: Format = $format;
            /// The largest finite number.
            pub const MAX: Self = Self(Self::FORMAT.largest);

            /// The number with these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// The nearest number, with ties to even. A finite value beyond the range becomes ±[`MAX`](Self::MAX).
            #[inline]
            pub fn from_f32(value: f32) -> Self {
                Self(Self::FORMAT.encode(value))
            }

            /// The same value.
            #[inline]
            pub const fn to_f32(self) -> f32 {
                Self::FORMAT.decode(self.0)
            }
        }

        impl From<$name> for f32 {
            fn from(value: $name) -> Self {
                value.to_f32()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }
    )*};
}

formats! {
    /// FP8 with 4 bits of exponent and 3 of fraction, from 2⁻⁹ to 448: PyTorch's `float8_e4m3fn`.
    /// It has no infinity, so one is converted to NaN.
    e4m3 = Format { fraction_bits: 3, largest: 0x7e, has_infinity: false };
    /// FP8 with 5 bits of exponent and 2 of fraction, from 2⁻¹⁶ to 57344: the upper half of an `f16`.
    e5m2 = Format { fraction_bits: 2, largest: 0x7b, has_infinity: true };
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn bits_mean_what_the_formats_say() {
        for bits in 0..=u8::MAX {
            let (got, want) = (e5m2::from_bits(bits).to_f32(), f16::from_bits(u16::from(bits) << 8).to_f32());
            assert!(got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan()), "{bits:#x}");
        }
        let decoded = [0x01, 0x07, 0x08, 0x38, 0xc4, 0x78, 0x7e].map(|bits| e4m3::from_bits(bits).to_f32());
        assert_eq!(decoded, [1.0 / 512.0, 7.0 / 512.0, 1.0 / 64.0, 1.0, -3.0, 256.0, 448.0]);
        assert!(e4m3::from_bits(0x7f).to_f32().is_nan() && e4m3::from_bits(0xff).to_f32().is_nan());
    }

    #[test]
    fn rounding_is_to_nearest_even_and_saturates() {
        for format in [e4m3::FORMAT, e5m2::FORMAT] {
            for bits in 0..format.largest {
                let (low, high) = (format.decode(bits), format.decode(bits + 1));
                let tie = (low + high) / 2.0;
                let rounded = [low, tie.next_down(), tie, tie.next_up(), -high].map(|value| format.encode(value));
                assert_eq!(rounded, [bits, bits, bits + bits % 2, bits + 1, (bits + 1) | SIGN]);
            }
            assert_eq!([f32::MAX, 1e-45, -0.0].map(|value| format.encode(value)), [format.largest, 0, SIGN]);
            assert!(format.decode(format.encode(f32::NAN)).is_nan());
        }
        assert_eq!(e5m2::from_f32(f32::NEG_INFINITY).to_f32(), f32::NEG_INFINITY);
        assert!(e4m3::from_f32(f32::INFINITY).to_f32().is_nan());
    }
}
