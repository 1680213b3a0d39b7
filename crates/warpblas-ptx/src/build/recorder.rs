//! The kernel under construction.

use std::cell::RefCell;
use std::panic::Location;

use super::Param;
use crate::ir::{Header, Instr, Kernel, Reg, Stmt, StmtKind, Width};

thread_local! {
    /// Its `body` is the innermost open block.
    static CURRENT: RefCell<Option<Kernel>> = const { RefCell::new(None) };
}

/// Runs `body` once to record a kernel whose parameter struct is `P`.
pub fn kernel<P: bytemuck::Pod>(header: Header, body: impl FnOnce(Param<P>)) -> Kernel {
    let outer = CURRENT.replace(Some(Kernel {
        header,
        param_bytes: size_of::<P>() as u32,
        tensor_maps: 0,
        shared_bytes: 0,
        starts_early: false,
        registers: Vec::new(),
        body: Vec::new(),
    }));
    body(Param::root());
    CURRENT.replace(outer).expect("the kernel was set above")
}

pub(super) fn with_kernel<R>(action: impl FnOnce(&mut Kernel) -> R) -> R {
    CURRENT.with_borrow_mut(|kernel| action(kernel.as_mut().expect("GPU values exist only inside `kernel`")))
}

pub(super) fn new_register(width: Width) -> Reg {
    with_kernel(|kernel| {
        kernel.registers.push(width);
        Reg(kernel.registers.len() as u32 - 1)
    })
}

#[track_caller]
pub(super) fn emit(instr: Instr) {
    emit_statement(StmtKind::Instr(instr));
}

#[track_caller]
pub(super) fn emit_statement(kind: StmtKind) {
    let source = Location::caller();
    with_kernel(|kernel| kernel.body.push(Stmt { kind, source }));
}

/// Collects what `body` emits instead of appending it to the open block.
pub(super) fn nested<R>(body: impl FnOnce() -> R) -> (Vec<Stmt>, R) {
    let outer = with_kernel(|kernel| std::mem::take(&mut kernel.body));
    let result = body();
    (with_kernel(|kernel| std::mem::replace(&mut kernel.body, outer)), result)
}
