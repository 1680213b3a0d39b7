//! The tensor cores' input types in plain Rust.

use warpblas::{bf16, f16};
use warpblas_ptx::ir::TensorInput;

/// The bits of a value near `value`. TF32 keeps the low bits, which the hardware has to ignore.
pub(super) fn encode(input: TensorInput, value: f32) -> u32 {
    match input {
        TensorInput::F16 => f16::from_f32(value).to_bits().into(),
        TensorInput::BF16 => bf16::from_f32(value).to_bits().into(),
        TensorInput::TF32 => value.to_bits(),
        TensorInput::E5M2 => u32::from(f16::from_f32(value).to_bits()) >> 8,
        TensorInput::E4M3 if !value.is_finite() => 0x7F,
        // Scaled by 2^-8, it is an f16 without the top bit of the exponent.
        TensorInput::E4M3 => {
            let bits = u32::from(f16::from_f32(value / 256.0).to_bits());
            bits >> 8 & 0x80 | ((bits & 0x7FFF) >> 7).min(0x7E)
        }
        TensorInput::I8 => (value as i8).cast_unsigned().into(),
    }
}

pub(super) fn decode(input: TensorInput, bits: u32) -> f64 {
    let half = |bits: u32| f64::from(f16::from_bits(bits as u16));
    match input {
        TensorInput::F16 => half(bits),
        TensorInput::BF16 => bf16::from_bits(bits as u16).into(),
        TensorInput::TF32 => f32::from_bits(bits & !0x1FFF).into(),
        TensorInput::E5M2 => half(bits << 8),
        TensorInput::E4M3 if bits & 0x7F == 0x7F => f64::NAN,
        TensorInput::E4M3 => 256.0 * half((bits & 0x80) << 8 | (bits & 0x7F) << 7),
        TensorInput::I8 => (bits as i8).into(),
    }
}

pub(super) fn smallest_normal(input: TensorInput) -> f32 {
    match input {
        TensorInput::F16 | TensorInput::E5M2 => f16::MIN_POSITIVE.into(),
        TensorInput::BF16 | TensorInput::TF32 => f32::MIN_POSITIVE,
        TensorInput::E4M3 => 1.0 / 64.0,
        TensorInput::I8 => 1.0,
    }
}

/// The bits of 256 `f32`s: ties for TF32 and their neighbours, among subnormals, the largest values, Inf and NaN.
pub(super) fn awkward_for_tf32(index: usize) -> u32 {
    const HIGH: [u32; 8] =
        [0x3F80_0000, 0x3FFF_C000, 0, 0x007F_C000, 0x7F7F_C000, 0x7F80_0000, 0x7FC0_0000, 0x7FFF_C000];
    const LOW: [u32; 8] = [0, 1, 0xFFF, 0x1000, 0x1001, 0x1800, 0x1FFF, 0x800];
    let [sign, odd] = [index / 128 % 2, index / 8 % 2].map(|bit| bit as u32);
    sign << 31 | HIGH[index / 16 % 8] | odd << 13 | LOW[index % 8]
}
