//! Rust's operators on GPU values. The right-hand side may be a constant.

use std::ops;

use super::value::{Arithmetic, Integer, Logical, Val};
use crate::ir::{BinaryOp, Operand, Ty, UnaryOp};

macro_rules! binary_operators {
    ($($class:ident: $name:ident::$method:ident($right:ty) => $op:ident;)*) => {$(
        impl<T: $class, R: Into<Val<$right>>> ops::$name<R> for Val<T> {
            type Output = Self;
            #[track_caller]
            fn $method(self, right: R) -> Self {
                self.binary(BinaryOp::$op, right.into().operand)
            }
        }
    )*};
}

binary_operators! {
    Arithmetic: Add::add(T) => Add;
    Arithmetic: Sub::sub(T) => Sub;
    Arithmetic: Mul::mul(T) => Mul;
    Arithmetic: Div::div(T) => Div;
    Integer: Rem::rem(T) => Rem;
    Integer: Shl::shl(u32) => Shl;
    Integer: Shr::shr(u32) => Shr;
    Logical: BitAnd::bitand(T) => And;
    Logical: BitOr::bitor(T) => Or;
    Logical: BitXor::bitxor(T) => Xor;
}

impl<T: Arithmetic> ops::Neg for Val<T> {
    type Output = Self;
    #[track_caller]
    fn neg(self) -> Self {
        if T::TY.is_float() { self.unary(UnaryOp::Neg) } else { Self::of(Operand::Imm(0)) - self }
    }
}

impl<T: Logical> ops::Not for Val<T> {
    type Output = Self;
    #[track_caller]
    fn not(self) -> Self {
        match self.operand {
            Operand::Imm(holds) if T::TY == Ty::Pred => Self::of(Operand::Imm(holds ^ 1)),
            _ => self.unary(UnaryOp::Not),
        }
    }
}
