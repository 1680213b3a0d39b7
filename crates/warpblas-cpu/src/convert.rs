//! Conversions to and from FP8 and the integers. They go by way of `f64`, which holds every real element exactly.

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use warpblas_core::{DType, Element, Formula, Map, Operand, Result, e4m3, e5m2, round_to_odd};

use crate::batch::member;
use crate::line::{address_of, vectorized};
use crate::map::for_lines;
use crate::number::{Stored, load, store};
use crate::pool::{self, Threads};

/// The elements that are converted at a time.
pub const RUN: usize = 128;

/// The value of each byte.
pub static E4M3_VALUES: [f32; 256] = fp8_values(DType::E4M3);
pub static E5M2_VALUES: [f32; 256] = fp8_values(DType::E5M2);

const fn fp8_values(dtype: DType) -> [f32; 256] {
    let (mut values, mut bits) = ([0.0; 256], 0);
    while bits < values.len() {
        values[bits] = match dtype {
            DType::E4M3 => e4m3::from_bits(bits as u8).to_f32(),
            _ => e5m2::from_bits(bits as u8).to_f32(),
        };
        bits += 1;
    }
    values
}

/// Whether it is such a conversion.
pub fn takes(Map { out, formula, .. }: &Map) -> bool {
    let is_element = |dtype| DType::ALL.contains(&dtype);
    matches!(formula, Formula::Copy { x } if x.dtype != out.dtype && !(is_element(x.dtype) && is_element(out.dtype)))
}

pub unsafe fn run(map: &Map) -> Result<()> {
    let Formula::Copy { x } = map.formula else { unreachable!("a conversion is a copy") };
    (0..map.count).try_for_each(|index| {
        // SAFETY: the caller's promise covers each matrix of the batch.
        let (out, x) = unsafe { (member(map.out, index), member(x, index)) };
        for_lines([&out, &x, &x], Threads::Pool, &|[out, x, _], rows, col| {
            let mut buffer = [0.0; RUN];
            for rows in pool::pieces(rows, RUN) {
                let values = &mut buffer[..rows.len()];
                // SAFETY: these rows are stored in both, evenly spaced.
                unsafe {
                    read(x, [rows.start, col], values);
                    write(out, [rows.start, col], values);
                }
            }
        })
    })
}

/// Fills `values` from a column of a real matrix, from this row on.
pub unsafe fn read(from: &Operand, [row, col]: [usize; 2], values: &mut [f64]) {
    #[inline(always)]
    unsafe fn each<T: Copy>(at: u64, stride: isize, values: &mut [f64], widen: impl Fn(T) -> f64) {
        for (index, value) in (0..).zip(values) {
            // SAFETY: the caller's promise.
            *value = widen(unsafe { load((at as *const T).wrapping_offset(index * stride) as u64) });
        }
    }
    let (at, stride) = (address_of(from, row, col), from.row_stride);
    vectorized(
        #[inline(always)]
        // SAFETY: the caller's promise, and each type is the one that the operand names.
        || unsafe {
            match from.dtype {
                DType::F16 => each(at, stride, values, |x: f16| x.widen().into()),
                DType::BF16 => each(at, stride, values, |x: bf16| x.widen().into()),
                DType::F32 => each::<f32>(at, stride, values, f64::from),
                DType::F64 => each::<f64>(at, stride, values, f64::from),
                DType::I8 => each::<i8>(at, stride, values, f64::from),
                DType::I32 => each::<i32>(at, stride, values, f64::from),
                DType::E4M3 => each(at, stride, values, |bits: u8| E4M3_VALUES[usize::from(bits)].into()),
                DType::E5M2 => each(at, stride, values, |bits: u8| E5M2_VALUES[usize::from(bits)].into()),
                DType::C32 | DType::C64 => unreachable!("a complex number never becomes real"),
            }
        },
    );
}

/// Rounds `values` to nearest even, and stores them as [`read`] loads. FP8 and the integers saturate.
pub unsafe fn write(to: &Operand, [row, col]: [usize; 2], values: &[f64]) {
    #[inline(always)]
    unsafe fn each<T: Copy>(at: u64, stride: isize, values: &[f64], narrow: impl Fn(f64) -> T) {
        for (index, &value) in (0..).zip(values) {
            // SAFETY: the caller's promise.
            unsafe { store((at as *const T).wrapping_offset(index * stride) as u64, narrow(value)) };
        }
    }
    // A finite value must stay finite on its way to FP8.
    let single = |x: f64| round_to_odd(if x.is_finite() { x.clamp(f32::MIN.into(), f32::MAX.into()) } else { x });
    let (at, stride) = (address_of(to, row, col), to.row_stride);
    vectorized(
        #[inline(always)]
        // SAFETY: the caller's promise, and each type is the one that the operand names.
        || unsafe {
            match to.dtype {
                DType::F16 => each(at, stride, values, |x| f16::from_c64(x.into())),
                DType::BF16 => each(at, stride, values, |x| bf16::from_c64(x.into())),
                DType::F32 => each(at, stride, values, |x| x as f32),
                DType::F64 => each(at, stride, values, |x| x),
                DType::C32 => each(at, stride, values, |x| Complex32::from(x as f32)),
                DType::C64 => each(at, stride, values, Complex64::from),
                DType::I8 => each(at, stride, values, |x| x.round_ties_even() as i8),
                DType::I32 => each(at, stride, values, |x| x.round_ties_even() as i32),
                DType::E4M3 => each(at, stride, values, |x| e4m3::from_f32(single(x))),
                DType::E5M2 => each(at, stride, values, |x| e5m2::from_f32(single(x))),
            }
        },
    );
}
