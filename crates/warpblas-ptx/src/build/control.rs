//! Variables, branches and loops.
//!
//! The kernels have thousands of branches, and each compiles its own copy of what is generic here. So those functions
//! call each closure in one place, and own nothing that must be dropped.

use std::marker::PhantomData;

use super::recorder::{close_block, emit, emit_statement, new_register, open_block};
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
    #[inline(never)]
    pub fn new(initial: impl Into<Val<T>>) -> Self {
        let variable = Self { register: new_register(T::TY.width()), ty: PhantomData };
        variable.set(initial);
        variable
    }

    /// Its value now, which later assignments leave alone.
    #[track_caller]
    #[inline(never)]
    pub fn get(self) -> Val<T> {
        Val::define(|dst| Instr::Move { dst, src: Operand::Reg(self.register) })
    }

    /// Assigns it.
    #[track_caller]
    #[inline(never)]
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
    if open_arm(condition, true) {
        then();
    }
    if open_arm(condition, false) {
        otherwise();
    }
    close_branch(condition);
}

/// Whether the arm in which `condition` has this value is recorded. A constant leaves one arm, and no branch.
fn open_arm(condition: Val<bool>, holds: bool) -> bool {
    if let Operand::Imm(constant) = condition.operand {
        return (constant != 0) == holds;
    }
    open_block();
    true
}

#[track_caller]
fn close_branch(condition: Val<bool>) {
    if let condition @ Operand::Reg(_) = condition.operand {
        let (otherwise, then) = (close_block(), close_block());
        emit_statement(StmtKind::If { condition, then, otherwise });
    }
}

/// Runs `body` for as long as `condition` holds. The driver does not unroll it.
#[track_caller]
pub fn while_loop(condition: impl FnOnce() -> Val<bool>, body: impl FnOnce()) {
    open_block();
    let condition = condition().register();
    open_block();
    body();
    close_loop(condition);
}

#[track_caller]
fn close_loop(condition: Reg) {
    let (body, test) = (close_block(), close_block());
    emit_statement(StmtKind::While { test, condition: Operand::Reg(condition), body });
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
