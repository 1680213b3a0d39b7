//! Numbers of a type that is known only when the suite runs.

use std::any::Any;

use num_complex::{Complex32, Complex64};
use warpblas::{Handle, Result, Storable, Vector, VectorRef, bf16, e4m3, e5m2, f16};
use warpblas_core::DType;

/// Two to the power of `exponent`, subnormal powers included.
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(if exponent < -1022 { 1 << (exponent + 1074) } else { ((exponent + 1023) as u64) << 52 })
}

/// The floating-point format of a real type, or of each part of a complex one.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// Significant bits, the hidden one included.
    pub digits: i32,
    /// The exponent of the largest numbers. That of the smallest normal one is one minus this.
    pub max_exponent: i32,
}

impl Format {
    pub fn of(dtype: DType) -> Self {
        let (digits, max_exponent) = match dtype {
            DType::F16 => (11, 15),
            DType::BF16 => (8, 127),
            DType::F32 | DType::C32 => (24, 127),
            DType::F64 | DType::C64 => (53, 1023),
            // This leaves out the numbers from 256 on, which take the place of its infinities.
            DType::E4M3 => (4, 7),
            DType::E5M2 => (3, 15),
            DType::I8 | DType::I32 => unreachable!("an integer has no exponent"),
        };
        Self { digits, max_exponent }
    }

    pub fn unit_roundoff(self) -> f64 {
        power_of_two(-self.digits)
    }

    pub fn smallest_normal(self) -> f64 {
        power_of_two(1 - self.max_exponent)
    }

    pub fn smallest(self) -> f64 {
        power_of_two(2 - self.max_exponent - self.digits)
    }

    pub fn largest(self) -> f64 {
        power_of_two(self.max_exponent) * (2.0 - 2.0 * self.unit_roundoff())
    }

    /// The nearest number, with ties to even, from the definition.
    pub fn round(self, value: f64) -> f64 {
        if !value.is_finite() || self.digits == 53 {
            return value;
        }
        let exponent = ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).max(1 - self.max_exponent);
        let spacing = power_of_two(exponent + 1 - self.digits);
        let rounded = (value / spacing).round_ties_even() * spacing;
        if rounded.abs() > self.largest() { f64::INFINITY.copysign(value) } else { rounded }
    }
}

/// The element that `bytes` hold.
pub fn read(dtype: DType, bytes: &[u8]) -> Complex64 {
    let part = |bytes: &[u8]| match *bytes {
        [a] if dtype == DType::I8 => f64::from(a as i8),
        [a] if dtype == DType::E5M2 => f16::from_bits(u16::from(a) << 8).to_f64(),
        [a] => read_e4m3(a),
        [a, b] if dtype == DType::F16 => f16::from_ne_bytes([a, b]).to_f64(),
        [a, b] => bf16::from_ne_bytes([a, b]).to_f64(),
        [a, b, c, d] if dtype == DType::I32 => i32::from_ne_bytes([a, b, c, d]).into(),
        [a, b, c, d] => f32::from_ne_bytes([a, b, c, d]).into(),
        _ => bytemuck::pod_read_unaligned(bytes),
    };
    let (re, im) = bytes.split_at(bytes.len() / 2);
    if dtype.is_complex() { Complex64::new(part(re), part(im)) } else { Complex64::new(part(bytes), 0.0) }
}

fn read_e4m3(bits: u8) -> f64 {
    let size = match (bits >> 3 & 15, f64::from(bits & 7) / 8.0) {
        (15, 0.875) => f64::NAN,
        (0, fraction) => fraction * power_of_two(-6),
        (exponent, fraction) => (1.0 + fraction) * power_of_two(i32::from(exponent) - 7),
    };
    if bits >> 7 == 0 { size } else { -size }
}

/// Stores an element that is near `value`.
pub fn write(dtype: DType, value: Complex64, bytes: &mut [u8]) {
    match dtype {
        DType::F16 => bytes.copy_from_slice(&f16::from_f64(value.re).to_ne_bytes()),
        DType::BF16 => bytes.copy_from_slice(&bf16::from_f64(value.re).to_ne_bytes()),
        DType::F32 => bytes.copy_from_slice(&(value.re as f32).to_ne_bytes()),
        DType::F64 => bytes.copy_from_slice(&value.re.to_ne_bytes()),
        DType::C32 => bytes.copy_from_slice(bytemuck::bytes_of(&[value.re as f32, value.im as f32])),
        DType::C64 => bytes.copy_from_slice(bytemuck::bytes_of(&value)),
        DType::I8 => bytes[0] = value.re as i8 as u8,
        DType::I32 => bytes.copy_from_slice(&(value.re as i32).to_ne_bytes()),
        DType::E4M3 => bytes[0] = e4m3::from_f32(value.re as f32).to_bits(),
        DType::E5M2 => bytes[0] = e5m2::from_f32(value.re as f32).to_bits(),
    }
}

/// A [`Vector`] of some type.
pub trait Buffer: Any {
    fn address(&self) -> u64;
    fn download(&self, blas: &Handle) -> Result<Vec<u8>>;
    fn refill(&mut self, blas: &Handle, bytes: &[u8]) -> Result<()>;
}

impl<T: Storable> Buffer for Vector<T> {
    fn address(&self) -> u64 {
        self.view().as_ptr() as u64
    }

    fn download(&self, blas: &Handle) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&self.to_vec(blas)?).to_vec())
    }

    fn refill(&mut self, blas: &Handle, bytes: &[u8]) -> Result<()> {
        blas.upload(VectorRef::<T>::from_slice(&bytemuck::pod_collect_to_vec(bytes)), self)
    }
}

pub fn upload(blas: &Handle, dtype: DType, bytes: &[u8]) -> Result<Box<dyn Buffer>> {
    fn typed<T: Storable>(blas: &Handle, bytes: &[u8]) -> Result<Box<dyn Buffer>> {
        Ok(Box::new(Vector::<T>::from_slice(blas, &bytemuck::pod_collect_to_vec(bytes))?))
    }
    match dtype {
        DType::F16 => typed::<f16>(blas, bytes),
        DType::BF16 => typed::<bf16>(blas, bytes),
        DType::F32 => typed::<f32>(blas, bytes),
        DType::F64 => typed::<f64>(blas, bytes),
        DType::C32 => typed::<Complex32>(blas, bytes),
        DType::C64 => typed::<Complex64>(blas, bytes),
        DType::I8 => typed::<i8>(blas, bytes),
        DType::I32 => typed::<i32>(blas, bytes),
        DType::E4M3 => typed::<e4m3>(blas, bytes),
        DType::E5M2 => typed::<e5m2>(blas, bytes),
    }
}
