//! A matrix of 16 or 8 bits times a vector. Elements are widened in registers, so the matrix is read once, as it lies.

use std::arch::x86_64::*;

use half::{bf16, f16};
use warpblas_core::{DType, Operand, e4m3, e5m2};

use crate::direct::AddSums;
use crate::number::load;

const LANES: usize = 8;
/// Rows or columns that are read together.
const GROUP: usize = 8;

/// The loop for a general `a`, if there is one.
pub fn sums_of(a: &Operand) -> Option<AddSums> {
    let has_lines = (a.row_stride == 1 && a.rows >= LANES) || (a.col_stride == 1 && a.cols >= LANES);
    let sums: AddSums = match a.dtype {
        DType::F16 => add_sums::<f16>,
        DType::BF16 => add_sums::<bf16>,
        DType::E4M3 => add_sums::<e4m3>,
        DType::E5M2 => add_sums::<e5m2>,
        DType::I8 => add_sums::<i8>,
        _ => return None,
    };
    (has_lines && is_x86_feature_detected!("f16c")).then_some(sums)
}

/// Its lanes are `f32`, or `i32` for `i8`.
type Wide = __m256;

trait Narrow: warpblas_core::Storable {
    #[inline(always)]
    unsafe fn load(from: *const Self) -> Wide {
        // SAFETY: the caller promises `LANES` elements.
        unsafe {
            let bits = if size_of::<Self>() == 2 { load(from as u64) } else { _mm_cvtsi64_si128(load(from as u64)) };
            match Self::DTYPE {
                DType::F16 => _mm256_cvtph_ps(bits),
                DType::BF16 => _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(bits))),
                DType::E5M2 => _mm256_cvtph_ps(_mm_unpacklo_epi8(_mm_setzero_si128(), bits)),
                DType::E4M3 => {
                    // As an `f16`, it is 256 times too small. The shift leaves a copy of the sign in the exponent's top
                    // bit, which must be set for the NaN alone: the only value that carries into it.
                    let shifted = _mm_slli_epi16::<7>(_mm_cvtepi8_epi16(bits));
                    let top = _mm_and_si128(_mm_add_epi16(shifted, _mm_set1_epi16(0x80)), _mm_set1_epi16(0x4000));
                    _mm256_mul_ps(_mm256_cvtph_ps(_mm_xor_si128(shifted, top)), _mm256_set1_ps(256.0))
                }
                _ => _mm256_castsi256_ps(_mm256_cvtepi8_epi32(bits)),
            }
        }
    }

    /// The first `len` elements, and zeros.
    #[inline(always)]
    unsafe fn load_few(from: *const Self, len: usize) -> Wide {
        let mut padded = [Self::default(); LANES];
        // SAFETY: the caller promises `len` elements, which is less than `LANES`.
        unsafe {
            from.cast::<u8>().copy_to_nonoverlapping(padded.as_mut_ptr().cast(), len * size_of::<Self>());
            Self::load(padded.as_ptr())
        }
    }

    #[inline(always)]
    fn add(a: Wide, b: Wide) -> Wide {
        // SAFETY: the processor has the features.
        unsafe {
            match Self::DTYPE {
                DType::I8 => _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b))),
                _ => _mm256_add_ps(a, b),
            }
        }
    }

    /// `a x + sum`.
    #[inline(always)]
    fn mul_add(a: Wide, x: Wide, sum: Wide) -> Wide {
        // SAFETY: the processor has the features.
        unsafe {
            if Self::DTYPE != DType::I8 {
                return _mm256_fmadd_ps(a, x, sum);
            }
            // The low halves hold the whole values, and multiply quicker.
            let x = _mm256_and_si256(_mm256_castps_si256(x), _mm256_set1_epi32(0xffff));
            Self::add(_mm256_castsi256_ps(_mm256_madd_epi16(_mm256_castps_si256(a), x)), sum)
        }
    }
}

impl<T: warpblas_core::Storable> Narrow for T {}

#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn add_sums<T: Narrow>(sums: u64, a: &Operand, x: u64) {
    let (sums, start, x) = (sums as *mut f32, a.address as *const T, x as *const f32);
    let by_columns = a.row_stride == 1 && a.col_stride != 1;
    let (lines, step) = if by_columns { (a.cols, a.col_stride) } else { (a.rows, a.row_stride) };
    let grouped = lines - lines % GROUP;
    // SAFETY: the caller's promise, and the lines are the matrix's.
    unsafe {
        for line in (0..grouped).step_by(GROUP).chain(grouped..lines) {
            let first = start.wrapping_offset(step.wrapping_mul(line as isize));
            match (by_columns, line < grouped) {
                (true, true) => add_columns::<T, GROUP>(sums, (first, step), a.rows, x.add(line)),
                (true, false) => add_columns::<T, 1>(sums, (first, step), a.rows, x.add(line)),
                (false, true) => add_rows::<T, GROUP>(sums.add(line), (first, step), a.cols, x),
                (false, false) => add_rows::<T, 1>(sums.add(line), (first, step), a.cols, x),
            }
        }
    }
}

#[inline(always)]
unsafe fn add_columns<T: Narrow, const N: usize>(
    sums: *mut f32,
    (first, step): (*const T, isize),
    len: usize,
    x: *const f32,
) {
    let whole = len - len % LANES;
    // SAFETY: the caller's promise, and the sums have room for whole vectors.
    unsafe {
        let mut factors = [_mm256_setzero_ps(); N];
        for (index, factor) in factors.iter_mut().enumerate() {
            *factor = _mm256_set1_ps(*x.add(index));
        }
        for at in (0..whole).step_by(LANES) {
            let mut sum = _mm256_loadu_ps(sums.wrapping_add(at));
            for (index, &factor) in factors.iter().enumerate() {
                sum = T::mul_add(T::load(first.wrapping_offset(index as isize * step).wrapping_add(at)), factor, sum);
            }
            _mm256_storeu_ps(sums.wrapping_add(at), sum);
        }
        for (index, &factor) in factors.iter().enumerate().filter(|_| whole < len) {
            let column = T::load_few(first.wrapping_offset(index as isize * step).add(whole), len - whole);
            _mm256_storeu_ps(sums.add(whole), T::mul_add(column, factor, _mm256_loadu_ps(sums.add(whole))));
        }
    }
}

#[inline(always)]
unsafe fn add_rows<T: Narrow, const N: usize>(
    sums: *mut f32,
    (first, step): (*const T, isize),
    len: usize,
    x: *const f32,
) {
    let whole = len - len % LANES;
    // SAFETY: the caller's promise, and `x` is filled to whole vectors.
    unsafe {
        let mut dots = [_mm256_setzero_ps(); N];
        for at in (0..whole).step_by(LANES) {
            let x = _mm256_loadu_ps(x.wrapping_add(at));
            for (index, dot) in dots.iter_mut().enumerate() {
                *dot = T::mul_add(T::load(first.wrapping_offset(index as isize * step).wrapping_add(at)), x, *dot);
            }
        }
        for (index, mut dot) in dots.into_iter().enumerate() {
            if whole < len {
                let row = T::load_few(first.wrapping_offset(index as isize * step).add(whole), len - whole);
                dot = T::mul_add(row, _mm256_loadu_ps(x.add(whole)), dot);
            }
            dot = T::add(dot, _mm256_permute2f128_ps::<1>(dot, dot));
            dot = T::add(dot, _mm256_permute_ps::<0b0100_1110>(dot));
            dot = T::add(dot, _mm256_permute_ps::<0b1011_0001>(dot));
            *sums.add(index) = _mm256_cvtss_f32(T::add(dot, _mm256_set1_ps(*sums.add(index))));
        }
    }
}
