//! From the fields of a word to pairs of 16-bit floats, exactly and without a conversion.

use half::{bf16, f16};
use warpblas_core::{DType, WeightFormat, WeightLayout};
use warpblas_ptx::build::*;

/// The bits of `value`, twice.
pub(super) fn pair(dtype: DType, value: f32) -> u32 {
    let bits = if dtype == DType::F16 { f16::from_f32(value).to_bits() } else { bf16::from_f32(value).to_bits() };
    u32::from(bits) * 0x1_0001
}

/// What an integer comes out too large by. It is the number from which on the type counts in ones, and so has an integer
/// in its low bits; and the field's sign bit if there is room for that, since flipping it adds half the range.
fn excess(format: WeightFormat, dtype: DType) -> f32 {
    let base = if dtype == DType::F16 { 1024.0 } else { 128.0 };
    match (format, dtype) {
        (WeightFormat::Int4, _) => base + 8.0,
        (_, DType::F16) => base + 128.0,
        _ => base,
    }
}

/// What the bits of two integers are XORed with.
pub(super) fn magic(format: WeightFormat, dtype: DType) -> u32 {
    pair(dtype, excess(format, dtype))
}

/// Each pair has one field from each half of the word. At 4 bits that takes three instructions.
pub(super) fn widen(format: WeightFormat, dtype: DType, magic: Val<u32>, word: Val<u32>) -> Vec<Val<u32>> {
    let fma = if dtype == DType::F16 { Val::mul_add_pairs::<f16> } else { Val::mul_add_pairs::<bf16> };
    let constant = |value: f32| val(pair(dtype, value));
    let widen = |shift: u32| {
        let masked = |mask: u32| ((word >> shift) & (mask * 0x1_0001)) ^ magic;
        match (format, dtype) {
            // The fields go to the top of the fraction and the foot of the exponent, whose bias is then mended.
            (WeightFormat::E4m3, _) => {
                let (place, factor) = if dtype == DType::F16 { (7, 256.0) } else { (4, 2f32.powi(120)) };
                let moved = |to: u32| if to >= shift { word << (to - shift) } else { word >> (shift - to) };
                let bits = (moved(8) & 0x8000_8000) | (moved(place) & (0x7f_007f << place));
                fma(bits, constant(factor), constant(-0.0))
            }
            // Its fraction has seven bits. The sign bit turns 128 into 256, and so takes 128 more away.
            (WeightFormat::Int8, DType::BF16) => fma(masked(0x80), constant(-1.0), masked(0x7f)),
            _ => fma(masked((1 << format.bits()) - 1), constant(1.0), constant(-excess(format, dtype))),
        }
    };
    (0..16).step_by(format.bits() as usize).map(widen).collect()
}
