//! A matrix of 16 or 8 bits times a vector. Elements are widened in registers, so the matrix is read once, as it lies.

use std::arch::x86_64::*;

use half::{bf16, f16};
use warpblas_core::{DType, Operand, e4m3, e5m2};

use crate::direct::AddSums;
use crate::number::{load, store};

/// Elements that are widened at once, into two registers.
const LANES: usize = 16;
/// Rows or columns that are read together.
const GROUP: usize = 8;

/// The loop for a general `a`, if there is one.
pub fn sums_of(a: &Operand) -> Option<AddSums> {
    let has_lines = (a.row_stride == 1 && a.rows >= LANES / 2) || (a.col_stride == 1 && a.cols >= LANES / 2);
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
    /// Those of `e4m3` come out 256 times too small, until they are [`restored`](Self::restored).
    #[inline(always)]
    unsafe fn load(from: *const Self) -> [Wide; 2] {
        // SAFETY: the caller promises `LANES` elements.
        unsafe {
            let (first, second) = (from as u64, from.wrapping_add(LANES / 2) as u64);
            let halves = match Self::DTYPE {
                DType::I8 => {
                    let [first, second] = [_mm_cvtsi64_si128(load(first)), _mm_cvtsi64_si128(load(second))];
                    return [
                        _mm256_castsi256_ps(_mm256_cvtepi8_epi32(first)),
                        _mm256_castsi256_ps(_mm256_cvtepi8_epi32(second)),
                    ];
                }
                DType::BF16 => {
                    let [first, second] = [_mm256_cvtepu16_epi32(load(first)), _mm256_cvtepu16_epi32(load(second))];
                    return [
                        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(first)),
                        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(second)),
                    ];
                }
                DType::E5M2 => {
                    let (zeros, bytes) = (_mm_setzero_si128(), load(first));
                    [_mm_unpacklo_epi8(zeros, bytes), _mm_unpackhi_epi8(zeros, bytes)]
                }
                DType::E4M3 => {
                    // The shift leaves a copy of the sign in the top bit of an `f16`'s exponent, which must be set for
                    // the NaN alone: the only value that carries into it.
                    let shifted = _mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(load(first)));
                    let carried = _mm256_add_epi16(shifted, _mm256_set1_epi16(0x80));
                    let bits = _mm256_xor_si256(shifted, _mm256_and_si256(carried, _mm256_set1_epi16(0x4000)));
                    [_mm256_castsi256_si128(bits), _mm256_extracti128_si256::<1>(bits)]
                }
                _ => [load(first), load(second)],
            };
            [_mm256_cvtph_ps(halves[0]), _mm256_cvtph_ps(halves[1])]
        }
    }

    #[inline(always)]
    fn restored(values: Wide) -> Wide {
        // SAFETY: the processor has the features.
        unsafe { if Self::DTYPE == DType::E4M3 { _mm256_mul_ps(values, _mm256_set1_ps(256.0)) } else { values } }
    }

    /// The first `len` elements, and zeros.
    #[inline(always)]
    unsafe fn load_few(from: *const Self, len: usize) -> [Wide; 2] {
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
            *factor = T::restored(_mm256_set1_ps(*x.add(index)));
        }
        for at in (0..whole).step_by(LANES) {
            let mut sum: [Wide; 2] = load(sums.wrapping_add(at) as u64);
            for (index, &factor) in factors.iter().enumerate() {
                let column = T::load(first.wrapping_offset(index as isize * step).wrapping_add(at));
                sum = [T::mul_add(column[0], factor, sum[0]), T::mul_add(column[1], factor, sum[1])];
            }
            store(sums.wrapping_add(at) as u64, sum);
        }
        for (index, &factor) in factors.iter().enumerate().filter(|_| whole < len) {
            let column = T::load_few(first.wrapping_offset(index as isize * step).add(whole), len - whole);
            let sum: [Wide; 2] = load(sums.add(whole) as u64);
            store(
                sums.add(whole) as u64,
                [T::mul_add(column[0], factor, sum[0]), T::mul_add(column[1], factor, sum[1])],
            );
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
            let x = load(x.wrapping_add(at) as u64);
            for (index, dot) in dots.iter_mut().enumerate() {
                *dot = add_dot::<T>(T::load(first.wrapping_offset(index as isize * step).wrapping_add(at)), x, *dot);
            }
        }
        for (index, mut dot) in dots.into_iter().enumerate() {
            if whole < len {
                let row = T::load_few(first.wrapping_offset(index as isize * step).add(whole), len - whole);
                dot = add_dot::<T>(row, load(x.add(whole) as u64), dot);
            }
            dot = T::add(dot, _mm256_permute2f128_ps::<1>(dot, dot));
            dot = T::add(dot, _mm256_permute_ps::<0b0100_1110>(dot));
            dot = T::add(dot, _mm256_permute_ps::<0b1011_0001>(dot));
            *sums.add(index) = _mm256_cvtss_f32(T::add(T::restored(dot), _mm256_set1_ps(*sums.add(index))));
        }
    }
}

#[inline(always)]
fn add_dot<T: Narrow>(row: [Wide; 2], x: [Wide; 2], dot: Wide) -> Wide {
    T::mul_add(row[1], x[1], T::mul_add(row[0], x[0], dot))
}
