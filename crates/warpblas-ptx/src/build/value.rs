//! Typed values, one for each thread.
//!
//! A kernel is built once, so the size of its builder matters and its speed does not. Hence `#[inline(never)]`.

use std::marker::PhantomData;

use half::{bf16, f16};

use super::recorder::{emit, new_register};
use crate::ir::{BinaryOp, Comparison, Instr, Operand, Reg, TensorInput, Ty, UnaryOp};

/// A Rust type that a register can hold.
pub trait Bits: Copy + 'static {
    /// Its IR type.
    const TY: Ty;
    /// Its bits, zero-extended.
    fn bits(self) -> u64;
}

/// Types with `+ - * /` and comparisons.
pub trait Arithmetic: Bits {}
/// Types with `& | ^ !`.
pub trait Logical: Bits {}
/// Types with `%` and shifts.
pub trait Integer: Arithmetic + Logical {}
/// `f32` and `f64`.
pub trait Float: Arithmetic {}
/// `f16` and `bf16`, which are only stored and converted.
pub trait Half: Bits {
    /// Its name on the tensor cores.
    const INPUT: TensorInput;
}

impl Half for f16 {
    const INPUT: TensorInput = TensorInput::F16;
}

impl Half for bf16 {
    const INPUT: TensorInput = TensorInput::BF16;
}

macro_rules! register_types {
    ($($rust:ty => $ty:ident, $bits:expr $(, $class:ident)*;)*) => {$(
        impl Bits for $rust {
            const TY: Ty = Ty::$ty;
            fn bits(self) -> u64 {
                u64::from($bits(self))
            }
        }
        $(impl $class for $rust {})*
    )*};
}

register_types! {
    bool => Pred, u8::from, Logical;
    u16 => U16, u16::from;
    u32 => U32, u32::from, Arithmetic, Logical, Integer;
    i32 => S32, i32::cast_unsigned, Arithmetic, Logical, Integer;
    u64 => U64, u64::from, Arithmetic, Logical, Integer;
    i64 => S64, i64::cast_unsigned, Arithmetic, Logical, Integer;
    f16 => F16, f16::to_bits;
    bf16 => BF16, bf16::to_bits;
    f32 => F32, f32::to_bits, Arithmetic, Float;
    f64 => F64, f64::to_bits, Arithmetic, Float;
}

/// A value on the GPU. It never changes; a [`Var`](super::Var) does.
#[derive(Clone, Copy, Debug)]
pub struct Val<T> {
    pub(super) operand: Operand,
    ty: PhantomData<T>,
}

/// A constant.
pub fn val<T: Bits>(value: T) -> Val<T> {
    Val::of(Operand::Imm(value.bits()))
}

impl<T: Bits> From<T> for Val<T> {
    fn from(value: T) -> Self {
        val(value)
    }
}

impl<T: Bits> Val<T> {
    pub(super) fn of(operand: Operand) -> Self {
        Self { operand, ty: PhantomData }
    }

    /// Emits the instruction that `make` builds around a new register.
    #[track_caller]
    pub(super) fn define(make: impl FnOnce(Reg) -> Instr) -> Self {
        let dst = new_register(T::TY.width());
        emit(make(dst));
        Self::of(Operand::Reg(dst))
    }

    /// For the places where PTX takes no constant.
    #[track_caller]
    #[inline(never)]
    pub(super) fn register(self) -> Reg {
        match self.operand {
            Operand::Reg(reg) => reg,
            src @ Operand::Imm(_) => Self::define(|dst| Instr::Move { dst, src }).register(),
        }
    }

    #[track_caller]
    #[inline(never)]
    pub(super) fn unary(self, op: UnaryOp) -> Self {
        Self::define(|dst| Instr::Unary { op, ty: T::TY, dst, a: self.operand })
    }

    #[track_caller]
    #[inline(never)]
    pub(super) fn binary(self, op: BinaryOp, b: Operand) -> Self {
        // Unrolled code is full of `+ 0` and `* 1`. The driver would drop them, but the emulator would not.
        let unchanged = match op {
            BinaryOp::Add | BinaryOp::Sub | BinaryOp::Or | BinaryOp::Xor | BinaryOp::Shl | BinaryOp::Shr => {
                b == Operand::Imm(0)
            }
            BinaryOp::Mul | BinaryOp::Div => b == Operand::Imm(1),
            _ => false,
        };
        if unchanged && !T::TY.is_float() {
            return self;
        }
        match (op, b) {
            (BinaryOp::Div | BinaryOp::Rem, Operand::Imm(divisor))
                if !T::TY.is_float() && divisor.is_power_of_two() && divisor < 1 << 31 =>
            {
                self.divide_by_shifting(op, divisor)
            }
            _ => Self::define(|dst| Instr::Binary { op, ty: T::TY, dst, a: self.operand, b }),
        }
    }

    /// The driver compiles a division in full, twenty instructions or more, even by a power of two.
    #[track_caller]
    fn divide_by_shifting(self, op: BinaryOp, divisor: u64) -> Self {
        let (shift, mask) = (Operand::Imm(divisor.ilog2().into()), Operand::Imm(divisor - 1));
        if !matches!(T::TY, Ty::S32 | Ty::S64) {
            return if op == BinaryOp::Div {
                self.binary(BinaryOp::Shr, shift)
            } else {
                self.binary(BinaryOp::And, mask)
            };
        }
        // A shift rounds down, so negative values are first moved up to round toward zero.
        let sign = self.binary(BinaryOp::Shr, Operand::Imm(8 * size_of::<T>() as u64 - 1));
        let quotient =
            self.binary(BinaryOp::Add, sign.binary(BinaryOp::And, mask).operand).binary(BinaryOp::Shr, shift);
        if op == BinaryOp::Div {
            quotient
        } else {
            self.binary(BinaryOp::Sub, quotient.binary(BinaryOp::Shl, shift).operand)
        }
    }

    /// The same bits as another type of the same size.
    pub fn bitcast<U: Bits>(self) -> Val<U> {
        assert_eq!(T::TY.width(), U::TY.width(), "a bitcast keeps the width");
        Val::of(self.operand)
    }

    /// Rust's `as`, for the pairs of types that [`Instr::Convert`] lists, and from `bf16` to `f32`.
    #[track_caller]
    #[inline(never)]
    pub fn cast<U: Bits>(self) -> Val<U> {
        let (from, to) = (T::TY, U::TY);
        let integers = !from.is_float() && !to.is_float();
        if from == to || (integers && from.width() == to.width()) {
            return self.bitcast();
        }
        if (from, to) == (Ty::BF16, Ty::F32) {
            // A bf16 is the top half of an f32, and older GPUs have no conversion for it.
            return Val::<U>::join(val(0u16), self.bitcast());
        }
        let exists = match (from, to) {
            (Ty::Pred, _) | (_, Ty::Pred) => false,
            (Ty::F32, Ty::F16 | Ty::BF16 | Ty::F64 | Ty::S32) | (Ty::F16 | Ty::F64, Ty::F32) => true,
            _ => integers || (!from.is_float() && matches!(to, Ty::F32 | Ty::F64)),
        };
        assert!(exists, "no conversion from {from:?} to {to:?}");
        let src = self.register();
        Val::define(|dst| Instr::Convert { to, from, dst, src })
    }

    /// Two values of half the width, side by side.
    #[track_caller]
    #[inline(never)]
    pub fn join<H: Bits>(low: Val<H>, high: Val<H>) -> Self {
        assert_eq!(2 * size_of::<H>(), size_of::<T>(), "a join doubles the width");
        let (low, high) = (low.register(), high.register());
        Self::define(|dst| Instr::Join { dst, low, high })
    }

    /// The low half and the high half.
    #[track_caller]
    #[inline(never)]
    pub fn split<H: Bits>(self) -> [Val<H>; 2] {
        assert_eq!(2 * size_of::<H>(), size_of::<T>(), "a split halves the width");
        let [low, high] = [(); 2].map(|()| new_register(H::TY.width()));
        emit(Instr::Split { low, high, src: self.register() });
        [low, high].map(|reg| Val::of(Operand::Reg(reg)))
    }
}

impl Val<bool> {
    /// `a` where this holds and `b` elsewhere. Both have been computed.
    #[track_caller]
    #[inline(never)]
    pub fn select<T: Bits>(self, a: Val<T>, b: impl Into<Val<T>>) -> Val<T> {
        let b = b.into();
        match self.operand {
            Operand::Imm(0) => b,
            Operand::Imm(_) => a,
            _ if T::TY == Ty::Pred => ((self & a.bitcast::<bool>()) | (!self & b.bitcast::<bool>())).bitcast(),
            condition => Val::define(|dst| Instr::Select { dst, condition, a: a.operand, b: b.operand }),
        }
    }
}

impl<T: Arithmetic> Val<T> {
    #[track_caller]
    #[inline(never)]
    fn compare(self, op: Comparison, other: Self) -> Val<bool> {
        Val::define(|dst| Instr::Compare { op, ty: T::TY, dst, a: self.operand, b: other.operand })
    }

    /// `self == other`.
    #[track_caller]
    pub fn eq(self, other: impl Into<Self>) -> Val<bool> {
        self.compare(Comparison::Eq, other.into())
    }

    /// `self != other`, which holds of a NaN.
    #[track_caller]
    pub fn ne(self, other: impl Into<Self>) -> Val<bool> {
        self.compare(Comparison::Ne, other.into())
    }

    /// `self < other`.
    #[track_caller]
    pub fn lt(self, other: impl Into<Self>) -> Val<bool> {
        self.compare(Comparison::Lt, other.into())
    }

    /// `self <= other`.
    #[track_caller]
    pub fn le(self, other: impl Into<Self>) -> Val<bool> {
        self.compare(Comparison::Le, other.into())
    }

    /// `self > other`.
    #[track_caller]
    pub fn gt(self, other: impl Into<Self>) -> Val<bool> {
        self.compare(Comparison::Gt, other.into())
    }

    /// `self >= other`.
    #[track_caller]
    pub fn ge(self, other: impl Into<Self>) -> Val<bool> {
        self.compare(Comparison::Ge, other.into())
    }

    /// The smaller; a number rather than a NaN.
    #[track_caller]
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.binary(BinaryOp::Min, other.into().operand)
    }

    /// The larger; a number rather than a NaN.
    #[track_caller]
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.binary(BinaryOp::Max, other.into().operand)
    }
}

impl<T: Integer> Val<T> {
    /// The quotient of two values that are not negative, rounded up.
    #[track_caller]
    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + divisor - Self::of(Operand::Imm(1))) / divisor
    }
}

impl<T: Float> Val<T> {
    /// `self * b + c`, rounded once.
    #[track_caller]
    #[inline(never)]
    pub fn mul_add(self, b: impl Into<Self>, c: impl Into<Self>) -> Self {
        let (a, b, c) = (self.operand, b.into().operand, c.into().operand);
        Self::define(|dst| Instr::Fma { ty: T::TY, dst, a, b, c })
    }

    /// The magnitude.
    #[track_caller]
    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    /// The correctly rounded square root.
    #[track_caller]
    pub fn sqrt(self) -> Self {
        self.unary(UnaryOp::Sqrt)
    }

    /// Whether this is a NaN.
    #[track_caller]
    pub fn is_nan(self) -> Val<bool> {
        self.ne(self)
    }
}

impl Val<f32> {
    /// 2 to this power, within 2 ulp. Subnormal results are zero.
    #[track_caller]
    pub fn exp2_approx(self) -> Self {
        self.unary(UnaryOp::Exp2Approx)
    }

    /// The reciprocal, within 1 ulp. Subnormal inputs and results are zero.
    #[track_caller]
    pub fn recip_approx(self) -> Self {
        self.unary(UnaryOp::RecipApprox)
    }

    /// The hyperbolic tangent, with a relative error of at most 2^-11.
    #[track_caller]
    pub fn tanh_approx(self) -> Self {
        self.unary(UnaryOp::TanhApprox)
    }

    /// The bits of the nearest value with 10 fraction bits; ties go to the even one. Needs sm_80.
    #[track_caller]
    pub fn round_to_tf32(self) -> Val<u32> {
        self.unary(UnaryOp::RoundToTf32).bitcast()
    }
}

/// Four of the eight bytes of `a` and `b`, as [`Instr::PermuteBytes`] picks them.
#[track_caller]
pub fn permute_bytes(a: Val<u32>, b: impl Into<Val<u32>>, selector: impl Into<Val<u32>>) -> Val<u32> {
    let (a, b, selector) = (a.operand, b.into().operand, selector.into().operand);
    Val::define(|dst| Instr::PermuteBytes { dst, a, b, selector })
}

impl Val<u32> {
    /// `self * b + c` on two `H` side by side, each rounded once. Needs sm_80.
    #[track_caller]
    pub fn mul_add_pairs<H: Half>(self, b: Self, c: Self) -> Self {
        let [a, b, c] = [self, b, c].map(|pair| Operand::Reg(pair.register()));
        Self::define(|dst| Instr::Fma { ty: H::TY, dst, a, b, c })
    }

    /// Two `f32` rounded to `H`, side by side. Needs sm_80.
    #[track_caller]
    pub fn round_pair<H: Half>(low: Val<f32>, high: Val<f32>) -> Self {
        let (low, high) = (low.register(), high.register());
        Self::define(|dst| Instr::ConvertPair { to: H::TY, dst, low, high })
    }
}
