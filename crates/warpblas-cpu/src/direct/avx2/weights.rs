//! A vector times a block of quantised weights. They are widened in registers, so each is read once, as it lies.

use std::arch::x86_64::*;

use warpblas_core::{Packed, WeightFormat, WeightLayout};

use crate::number::{load, store};
use crate::weights::{AddBlock, Row};

/// Vectors of eight columns whose sums are in registers together.
const VECTORS: usize = 8;

pub fn sums_of(format: WeightFormat) -> AddBlock {
    [add_block::<0>, add_block::<1>, add_block::<2>][format as usize]
}

#[target_feature(enable = "avx2,fma")]
pub fn scale_and_offset(values: &mut Row, scales: &Row, offsets: &Row) {
    values.iter_mut().zip(scales).zip(offsets).for_each(|((value, scale), offset)| {
        *value = value.mul_add(*scale, *offset);
    });
}

/// One field of each word, exactly.
#[inline(always)]
unsafe fn widen(format: WeightFormat, words: __m256i, field: u32) -> __m256 {
    // SAFETY: the caller is compiled for AVX2.
    unsafe {
        let count = |bits: u32| _mm_cvtsi32_si128(bits as i32);
        let top = _mm256_sll_epi32(words, count(32 - format.bits() * (field + 1)));
        if format != WeightFormat::E4m3 {
            return _mm256_cvtepi32_ps(_mm256_sra_epi32(top, count(32 - format.bits())));
        }
        // Arithmetic on subnormal numbers is slow, so those are converted as integers: they are less than that way.
        let size = _mm256_srli_epi32::<4>(_mm256_and_si256(top, _mm256_set1_epi32(0x7f00_0000)));
        let normal = _mm256_castsi256_ps(_mm256_add_epi32(size, _mm256_set1_epi32(120 << 23)));
        let subnormal = _mm256_mul_ps(_mm256_cvtepi32_ps(size), _mm256_set1_ps(1.0 / (1 << 29) as f32));
        let is_normal = _mm256_castsi256_ps(_mm256_cmpgt_epi32(size, _mm256_set1_epi32(7 << 20)));
        let sign = _mm256_and_ps(_mm256_castsi256_ps(top), _mm256_set1_ps(-0.0));
        _mm256_or_ps(_mm256_blendv_ps(subnormal, normal, is_normal), sign)
    }
}

/// `FORMAT` is a place in [`WeightLayout::ALL`].
#[target_feature(enable = "avx2,fma")]
unsafe fn add_block<const FORMAT: usize>(weights: &Packed, block: u64, x: *const f32, totals: &mut Row) {
    let (format, totals) = (const { WeightFormat::ALL[FORMAT] }, totals.as_mut_ptr() as u64);
    let (slabs, ahead) = (weights.group / format.slab_depth(), u64::from(weights.block_bytes()));
    let at = |base: u64, bytes: u32| base.wrapping_add(bytes.into());
    // SAFETY: the caller promises a whole block and its share of x. A prefetch may have any address.
    unsafe {
        for group in 0..Packed::SLABS / slabs {
            let scales = at(block, Packed::VALUE_BYTES + group * Packed::GROUP_BYTES);
            let eights =
                (0..weights.group).step_by(8).map(|k| _mm256_loadu_ps(x.add((group * weights.group + k) as usize)));
            let x_sum = weights.has_offsets.then(|| {
                let lanes = eights.fold(_mm256_setzero_ps(), |sum, x| _mm256_add_ps(sum, x));
                _mm256_set1_ps(std::mem::transmute::<__m256, [f32; 8]>(lanes).iter().sum())
            });
            for col in (0..Packed::TILE).step_by(8 * VECTORS) {
                let mut sums = [_mm256_setzero_ps(); VECTORS];
                for step in 4 * group * slabs..4 * (group + 1) * slabs {
                    let (slab, word) = (step / 4, step % 4);
                    let start = at(block, slab * Packed::SLAB_BYTES + Packed::word_in_slab(col, 0));
                    let x = x.add((slab * format.slab_depth() + format.row_in_slab(word, 0)) as usize);
                    for line in 0..VECTORS as u32 / 2 {
                        let next = at(start, word * 32 * VECTORS as u32).wrapping_add(ahead);
                        _mm_prefetch::<_MM_HINT_T1>(at(next, 64 * line) as *const i8);
                    }
                    let words = at(start, Packed::word_in_slab(0, word));
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        let words = load(at(words, Packed::word_in_slab(8 * vector as u32, 0)));
                        for field in 0..format.fields() {
                            let x = _mm256_set1_ps(*x.add(format.row_in_slab(0, field) as usize));
                            *sum = _mm256_fmadd_ps(widen(format, words, field), x, *sum);
                        }
                    }
                }
                for (vector, sum) in sums.into_iter().enumerate() {
                    let [total_at, scale_at] = [totals, scales].map(|base| at(base, 4 * col + 32 * vector as u32));
                    let total = _mm256_fmadd_ps(sum, load(scale_at), load(total_at));
                    let offset = |x_sum| _mm256_fmadd_ps(x_sum, load(at(scale_at, weights.scale_bytes())), total);
                    store(total_at, x_sum.map_or(total, offset));
                }
            }
        }
    }
}
