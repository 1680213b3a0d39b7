//! Instructions that only read and write registers.
//!
//! They run in all 32 lanes whatever the mask, so none of them may fail on the garbage in idle lanes.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::Pod;
use half::{bf16, f16};
use warpblas_ptx::build::Half;
use warpblas_ptx::ir::{BinaryOp, Comparison, Instr, Operand, Reg, Ty, UnaryOp, Width};

use crate::registers::{ALL_LANES, LANES, Lane, Registers, map, width_of, zip};

pub(crate) fn is_arithmetic(instr: &Instr) -> bool {
    matches!(
        instr,
        Instr::Move { .. }
            | Instr::Unary { .. }
            | Instr::Binary { .. }
            | Instr::Fma { .. }
            | Instr::Compare { .. }
            | Instr::Select { .. }
            | Instr::Convert { .. }
            | Instr::ConvertPair { .. }
            | Instr::Join { .. }
            | Instr::Split { .. }
            | Instr::PermuteBytes { .. }
    )
}

impl Registers {
    /// Runs an instruction of which [`is_arithmetic`] holds.
    #[inline(always)]
    pub fn compute(&mut self, instr: &Instr) {
        match *instr {
            Instr::Move { dst, src } if width_of(dst) == Width::B64 => *self.get_mut(dst) = self.read::<u64>(src),
            Instr::Move { dst, src } => *self.get_mut(dst) = self.read::<u32>(src),
            Instr::Unary { op, ty, dst, a } => self.unary(op, ty, dst, a),
            Instr::Binary { op, ty: Ty::F32, dst, a, b } => self.float_binary::<f32>(op, dst, a, b),
            Instr::Binary { op, ty: Ty::F64, dst, a, b } => self.float_binary::<f64>(op, dst, a, b),
            Instr::Binary { op, ty, dst, a, b } => self.integer_binary(op, ty, dst, a, b),
            Instr::Fma { ty: Ty::F32, dst, a, b, c } => self.ternary(dst, [a, b, c], f32::mul_add),
            Instr::Fma { ty: Ty::F16, dst, a, b, c } => self.ternary(dst, [a, b, c], mul_add_pairs::<f16>),
            Instr::Fma { ty: Ty::BF16, dst, a, b, c } => self.ternary(dst, [a, b, c], mul_add_pairs::<bf16>),
            Instr::Fma { dst, a, b, c, .. } => self.ternary(dst, [a, b, c], f64::mul_add),
            Instr::Compare { op, ty, dst, a, b } => match ty {
                Ty::S32 => self.compare::<i32>(op, dst, a, b),
                Ty::U64 => self.compare::<u64>(op, dst, a, b),
                Ty::S64 => self.compare::<i64>(op, dst, a, b),
                Ty::F32 => self.compare::<f32>(op, dst, a, b),
                Ty::F64 => self.compare::<f64>(op, dst, a, b),
                _ => self.compare::<u32>(op, dst, a, b),
            },
            Instr::Select { dst, condition, a, b } if width_of(dst) == Width::B64 => {
                self.select::<u64>(dst, condition, a, b);
            }
            Instr::Select { dst, condition, a, b } => self.select::<u32>(dst, condition, a, b),
            Instr::Convert { to, from, dst, src } => self.convert(to, from, dst, src),
            Instr::ConvertPair { to, dst, low, high } => {
                *self.get_mut(dst) = zip(self.get(low), self.get(high), |low, high| {
                    round_to_half(to, low) | round_to_half(to, high) << 16
                });
            }
            Instr::Join { dst, low, high } => {
                let shift = 8 * width_of(low).bytes();
                let join = |low: u32, high: u32| u64::from(low) | u64::from(high) << shift;
                self.write_bits(dst, ALL_LANES, &zip(self.get(low), self.get(high), join));
            }
            Instr::Split { low, high, src } => {
                let (bits, shift) = (self.read_bits(src), 8 * width_of(low).bytes());
                self.write_bits(low, ALL_LANES, &bits);
                self.write_bits(high, ALL_LANES, &map(&bits, |bits| bits >> shift));
            }
            Instr::PermuteBytes { dst, a, b, selector } => self.ternary(dst, [a, b, selector], permute_bytes),
            _ => unreachable!("{instr:?} is not arithmetic"),
        }
    }

    #[inline(always)]
    fn apply<A: Lane, R: Lane>(&mut self, dst: Reg, a: Operand, operation: impl Fn(A) -> R) {
        *self.get_mut(dst) = map(&self.read(a), operation);
    }

    #[inline(always)]
    fn combine<A: Lane, B: Lane, R: Lane>(&mut self, dst: Reg, a: Operand, b: Operand, operation: impl Fn(A, B) -> R) {
        *self.get_mut(dst) = zip(&self.read(a), &self.read(b), operation);
    }

    #[inline(always)]
    fn ternary<T: Lane>(&mut self, dst: Reg, [a, b, c]: [Operand; 3], operation: impl Fn(T, T, T) -> T) {
        let (a, b, mut c) = (self.read(a), self.read(b), self.read(c));
        for lane in 0..LANES {
            c[lane] = operation(a[lane], b[lane], c[lane]);
        }
        *self.get_mut(dst) = c;
    }

    #[inline(always)]
    fn select<T: Lane>(&mut self, dst: Reg, condition: Operand, a: Operand, b: Operand) {
        let (condition, a, mut b) = (self.read::<u32>(condition), self.read::<T>(a), self.read::<T>(b));
        for lane in 0..LANES {
            b[lane] = if condition[lane] & 1 == 1 { a[lane] } else { b[lane] };
        }
        *self.get_mut(dst) = b;
    }

    #[inline(always)]
    fn unary(&mut self, op: UnaryOp, ty: Ty, dst: Reg, a: Operand) {
        match (op, ty) {
            (UnaryOp::Not, Ty::Pred) => self.apply(dst, a, |a: u32| a ^ 1),
            (UnaryOp::Not, Ty::U64 | Ty::S64) => self.apply(dst, a, |a: u64| !a),
            (UnaryOp::Not, _) => self.apply(dst, a, |a: u32| !a),
            (UnaryOp::Neg, Ty::F32) => self.apply(dst, a, |a: f32| -a),
            (UnaryOp::Neg, Ty::F64) => self.apply(dst, a, |a: f64| -a),
            (UnaryOp::Neg, Ty::U64 | Ty::S64) => self.apply(dst, a, i64::wrapping_neg),
            (UnaryOp::Neg, _) => self.apply(dst, a, i32::wrapping_neg),
            (UnaryOp::Abs, Ty::F32) => self.apply(dst, a, f32::abs),
            (UnaryOp::Abs, Ty::F64) => self.apply(dst, a, f64::abs),
            (UnaryOp::Abs, Ty::U64 | Ty::S64) => self.apply(dst, a, i64::wrapping_abs),
            (UnaryOp::Abs, _) => self.apply(dst, a, i32::wrapping_abs),
            (UnaryOp::Sqrt, Ty::F32) => self.apply(dst, a, f32::sqrt),
            (UnaryOp::Sqrt, _) => self.apply(dst, a, f64::sqrt),
            (UnaryOp::Exp2Approx, _) => self.apply(dst, a, |a: f32| flushed(f64::from(a).exp2() as f32)),
            (UnaryOp::RecipApprox, _) => self.apply(dst, a, |a: f32| flushed(flushed(a).recip())),
            (UnaryOp::TanhApprox, _) => self.apply(dst, a, |a: f32| f64::from(a).tanh() as f32),
            (UnaryOp::RoundToTf32, _) => self.apply(dst, a, rounded_to_tf32),
        }
    }

    #[inline(always)]
    fn float_binary<T>(&mut self, op: BinaryOp, dst: Reg, a: Operand, b: Operand)
    where
        T: Lane + Into<f64> + Add<Output = T> + Sub<Output = T> + Mul<Output = T> + Div<Output = T>,
    {
        // PTX puts -0 below +0, where Rust's `min` and `max` may give either.
        let is_below = |a: T, b: T| a < b || (a == b && a.into().is_sign_negative());
        let is_nan = |a: T| a.into().is_nan();
        match op {
            BinaryOp::Add => self.combine(dst, a, b, T::add),
            BinaryOp::Sub => self.combine(dst, a, b, T::sub),
            BinaryOp::Mul => self.combine(dst, a, b, T::mul),
            BinaryOp::Div => self.combine(dst, a, b, T::div),
            BinaryOp::Min => self.combine(dst, a, b, |a, b| if is_below(a, b) || is_nan(b) { a } else { b }),
            BinaryOp::Max => self.combine(dst, a, b, |a, b| if is_below(b, a) || is_nan(b) { a } else { b }),
            _ => unreachable!("floats have no {op:?}"),
        }
    }

    #[inline(always)]
    fn integer_binary(&mut self, op: BinaryOp, ty: Ty, dst: Reg, a: Operand, b: Operand) {
        use BinaryOp::*;
        match (op, ty) {
            (Div | Rem, _) => self.divide(op, ty, dst, a, b),
            (Min, Ty::S32) => self.combine(dst, a, b, i32::min),
            (Min, Ty::S64) => self.combine(dst, a, b, i64::min),
            (Max, Ty::S32) => self.combine(dst, a, b, i32::max),
            (Max, Ty::S64) => self.combine(dst, a, b, i64::max),
            (Shr, Ty::S32) => self.combine(dst, a, b, i32::unbounded_shr),
            (Shr, Ty::S64) => self.combine(dst, a, b, i64::unbounded_shr),
            (Add, Ty::U64 | Ty::S64) => self.combine(dst, a, b, u64::wrapping_add),
            (Sub, Ty::U64 | Ty::S64) => self.combine(dst, a, b, u64::wrapping_sub),
            (Mul, Ty::U64 | Ty::S64) => self.combine(dst, a, b, u64::wrapping_mul),
            (And, Ty::U64 | Ty::S64) => self.combine(dst, a, b, |a: u64, b: u64| a & b),
            (Or, Ty::U64 | Ty::S64) => self.combine(dst, a, b, |a: u64, b: u64| a | b),
            (Xor, Ty::U64 | Ty::S64) => self.combine(dst, a, b, |a: u64, b: u64| a ^ b),
            (Shl, Ty::U64 | Ty::S64) => self.combine(dst, a, b, u64::unbounded_shl),
            (Shr, Ty::U64) => self.combine(dst, a, b, u64::unbounded_shr),
            (Min, Ty::U64) => self.combine(dst, a, b, u64::min),
            (Max, Ty::U64) => self.combine(dst, a, b, u64::max),
            (Add, _) => self.combine(dst, a, b, u32::wrapping_add),
            (Sub, _) => self.combine(dst, a, b, u32::wrapping_sub),
            (Mul, _) => self.combine(dst, a, b, u32::wrapping_mul),
            (And, _) => self.combine(dst, a, b, |a: u32, b: u32| a & b),
            (Or, _) => self.combine(dst, a, b, |a: u32, b: u32| a | b),
            (Xor, _) => self.combine(dst, a, b, |a: u32, b: u32| a ^ b),
            (Shl, _) => self.combine(dst, a, b, u32::unbounded_shl),
            (Shr, _) => self.combine(dst, a, b, u32::unbounded_shr),
            (Min, _) => self.combine(dst, a, b, u32::min),
            (Max, _) => self.combine(dst, a, b, u32::max),
        }
    }

    /// Division by zero gives all ones. PTX leaves its result open.
    #[inline(always)]
    fn divide(&mut self, op: BinaryOp, ty: Ty, dst: Reg, a: Operand, b: Operand) {
        match (op, ty, b) {
            // Most divisions take a thread's index apart, and the host divides one lane at a time.
            (BinaryOp::Div, Ty::U32, Operand::Imm(b)) if b.is_power_of_two() => {
                self.apply(dst, a, |a: u32| a.wrapping_shr(b.trailing_zeros()));
            }
            (BinaryOp::Rem, Ty::U32, Operand::Imm(b)) if b.is_power_of_two() => {
                self.apply(dst, a, |a: u32| a & (b as u32).wrapping_sub(1));
            }
            (BinaryOp::Div, Ty::S32, _) => self.slowly(dst, a, b, |a: i32, b| a.checked_div(b).unwrap_or(-1)),
            (BinaryOp::Div, Ty::S64, _) => self.slowly(dst, a, b, |a: i64, b| a.checked_div(b).unwrap_or(-1)),
            (BinaryOp::Div, Ty::U64, _) => self.slowly(dst, a, b, |a: u64, b| a.checked_div(b).unwrap_or(!0)),
            (BinaryOp::Div, ..) => self.slowly(dst, a, b, |a: u32, b| a.checked_div(b).unwrap_or(!0)),
            (_, Ty::S32, _) => self.slowly(dst, a, b, |a: i32, b| a.checked_rem(b).unwrap_or(-1)),
            (_, Ty::S64, _) => self.slowly(dst, a, b, |a: i64, b| a.checked_rem(b).unwrap_or(-1)),
            (_, Ty::U64, _) => self.slowly(dst, a, b, |a: u64, b| a.checked_rem(b).unwrap_or(!0)),
            _ => self.slowly(dst, a, b, |a: u32, b| a.checked_rem(b).unwrap_or(!0)),
        }
    }

    /// For an operation with no vector form: it is done once if all lanes agree.
    #[inline(never)]
    fn slowly<T: Lane>(&mut self, dst: Reg, a: Operand, b: Operand, operation: impl Fn(T, T) -> T) {
        let (a, b) = (self.read::<T>(a), self.read::<T>(b));
        let is_uniform = a[1..] == a[..LANES - 1] && b[1..] == b[..LANES - 1];
        *self.get_mut(dst) = if is_uniform { [operation(a[0], b[0]); LANES] } else { zip(&a, &b, operation) };
    }

    #[inline(always)]
    fn compare<T: Lane>(&mut self, op: Comparison, dst: Reg, a: Operand, b: Operand) {
        let (a, b) = if matches!(op, Comparison::Gt | Comparison::Ge) { (b, a) } else { (a, b) };
        match op {
            Comparison::Eq => self.combine(dst, a, b, |a: T, b: T| u32::from(a == b)),
            Comparison::Ne => self.combine(dst, a, b, |a: T, b: T| u32::from(a != b)),
            Comparison::Lt | Comparison::Gt => self.combine(dst, a, b, |a: T, b: T| u32::from(a < b)),
            Comparison::Le | Comparison::Ge => self.combine(dst, a, b, |a: T, b: T| u32::from(a <= b)),
        }
    }

    #[inline(always)]
    fn convert(&mut self, to: Ty, from: Ty, dst: Reg, src: Reg) {
        let a = Operand::Reg(src);
        match (from, to) {
            (Ty::F32, Ty::F64) => self.apply(dst, a, |a: f32| f64::from(a)),
            (Ty::F32, Ty::S32) => self.apply(dst, a, |a: f32| a as i32),
            (Ty::F32, _) => self.apply(dst, a, |a| round_to_half(to, a)),
            (Ty::F64, _) => self.apply(dst, a, |a: f64| a as f32),
            (Ty::F16, _) => self.apply(dst, a, |a: u32| f16::from_bits(a as u16).to_f32()),
            (Ty::U64, Ty::F32) => self.apply(dst, a, |a: u64| a as f32),
            (Ty::U64, Ty::F64) => self.apply(dst, a, |a: u64| a as f64),
            _ => {
                let wide = if from == Ty::S32 { map(self.get(src), |a: i32| a as u64) } else { self.read_bits(src) };
                match to {
                    Ty::F32 => *self.get_mut(dst) = map(&wide, |a| a as i64 as f32),
                    Ty::F64 => *self.get_mut(dst) = map(&wide, |a| a as i64 as f64),
                    _ => self.write_bits(dst, ALL_LANES, &wide),
                }
            }
        }
    }
}

#[inline(always)]
fn permute_bytes(a: u32, b: u32, selector: u32) -> u32 {
    let mut word = 0;
    for place in 0..4 {
        let nibble = selector >> (4 * place);
        let byte = (if nibble & 4 == 0 { a } else { b } >> (8 * (nibble & 3))) as i8;
        word |= u32::from((if nibble & 8 == 0 { byte } else { byte >> 7 }).cast_unsigned()) << (8 * place);
    }
    word
}

/// The product is exact in `f64`. The sum is narrowed to an odd `f32` unless it is exact, so that it rounds only once.
#[inline(always)]
fn mul_add_pairs<H: Half + Pod + Into<f32>>(a: u32, b: u32, c: u32) -> u32 {
    let half = |index: usize| {
        let [a, b, c] = [a, b, c].map(|pair| f64::from(bytemuck::cast::<u32, [H; 2]>(pair)[index].into()));
        let sum = a * b + c;
        let (nearest, taken) = (sum as f32, sum - c);
        let lost = (sum - f64::from(nearest)) + ((c - (sum - taken)) + (a * b - taken));
        let odd = f32::from_bits(nearest.to_bits().wrapping_sub(u32::from(lost * f64::from(nearest) < 0.0)) | 1);
        round_to_half(H::TY, if lost == 0.0 || !nearest.is_finite() { nearest } else { odd })
    };
    half(0) | half(1) << 16
}

fn flushed(value: f32) -> f32 {
    if value.is_subnormal() { 0f32.copysign(value) } else { value }
}

fn round_to_half(to: Ty, value: f32) -> u32 {
    u32::from(if to == Ty::F16 { f16::from_f32(value).to_bits() } else { bf16::from_f32(value).to_bits() })
}

/// The nearest value with 10 fraction bits; ties go to the even one.
#[inline(always)]
pub(crate) fn rounded_to_tf32(bits: u32) -> u32 {
    if f32::from_bits(bits).is_nan() { 0x7FFF_E000 } else { (bits + 0xFFF + (bits >> 13 & 1)) & !0x1FFF }
}
