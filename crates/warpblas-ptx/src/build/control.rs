//! Variables, branches and loops.

use std::marker::PhantomData;

use super::recorder::{emit, emit_statement, nested, new_register};
use super::value::{Bits, Integer, Val};
use crate::ir::{Instr, Operand, Reg, StmtKind};

/// A register that can be assigned, to carry a value out of a branch or around a loop.
#[derive(Clone, Copy, Debug)]
pub struct Var<T> {
    register: Reg,
    ty: PhantomData<T>,
}

impl<T: Bits> Var<T> {
    /// A variable that starts as `initial`.
    #[track_caller]
    pub fn new(initial: impl Into<Val<T>>) -> Self {
        let variable = Self { register: new_register(T::TY.width()), ty: PhantomData };
        variable.set(initial);
        variable
    }

    /// Its value now, which later assignments leave alone.
    #[track_caller]
    pub fn get(self) -> Val<T> {
        Val::define(|dst| Instr::Move { dst, src: Operand::Reg(self.register) })
    }

    /// Assigns it.
    #[track_caller]
    pub fn set(self, value: impl Into<Val<T>>) {
        emit(Instr::Move { dst: self.register, src: value.into().operand });
    }
}

/// Runs `then` in the threads where `condition` holds.
#[track_caller]
pub fn when(condition: Val<bool>, then: impl FnOnce()) {
    branch(condition, then, || ());
}

/// Runs `then` in the threads where `condition` holds, and `otherwise` in the rest.
#[track_caller]
pub fn branch(condition: Val<bool>, then: impl FnOnce(), otherwise: impl FnOnce()) {
    match condition.operand {
        Operand::Imm(0) => otherwise(),
        Operand::Imm(_) => then(),
        condition => emit_statement(StmtKind::If { condition, then: nested(then).0, otherwise: nested(otherwise).0 }),
    }
}

/// Runs `body` for as long as `condition` holds. The driver does not unroll it.
#[track_caller]
pub fn while_loop(condition: impl FnOnce() -> Val<bool>, body: impl FnOnce()) {
    let (test, condition) = nested(|| Operand::Reg(condition().register()));
    emit_statement(StmtKind::While { test, condition, body: nested(body).0 });
}

/// Runs `body` on `start`, `start + step` and so on, while that is under `end`.
#[track_caller]
pub fn for_range<T: Integer>(
    start: impl Into<Val<T>>,
    end: Val<T>,
    step: impl Into<Val<T>>,
    body: impl FnOnce(Val<T>),
) {
    let counter = Var::new(start);
    while_loop(
        || counter.get().lt(end),
        || {
            let index = counter.get();
            body(index);
            counter.set(index + step);
        },
    );
}
