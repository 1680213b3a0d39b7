//! The kernel under construction.

use std::cell::RefCell;
use std::panic::Location;

use super::Param;
use crate::ir::{Header, Instr, Kernel, Reg, Stmt, StmtKind, Width};

thread_local! {
    /// Its `body` is the innermost open block.
    static CURRENT: RefCell<Option<Kernel>> = const { RefCell::new(None) };
    /// The blocks around that one, outermost first.
    static ENCLOSING: RefCell<Vec<Vec<Stmt>>> = const { RefCell::new(Vec::new()) };
}

/// Runs `body` once to record a kernel whose parameter struct is `P`.
pub fn kernel<P: bytemuck::Pod>(header: Header, body: impl FnOnce(Param<P>)) -> Kernel {
    let outer = start_kernel(header, size_of::<P>() as u32);
    body(Param::root());
    finish_kernel(outer)
}

/// Gives the kernel that was under construction, if there was one.
fn start_kernel(header: Header, param_bytes: u32) -> Option<Box<Kernel>> {
    let (registers, body) = (Vec::new(), Vec::new());
    let kernel = Kernel { header, param_bytes, tensor_maps: 0, shared_bytes: 0, starts_early: false, registers, body };
    CURRENT.replace(Some(kernel)).map(Box::new)
}

fn finish_kernel(outer: Option<Box<Kernel>>) -> Kernel {
    CURRENT.replace(outer.map(|outer| *outer)).expect("a kernel has been started")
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

/// Sets the open block aside, and starts an empty one.
pub(super) fn open_block() {
    let outer = with_kernel(|kernel| std::mem::take(&mut kernel.body));
    ENCLOSING.with_borrow_mut(|blocks| blocks.push(outer));
}

/// Gives the open block, and goes on with the one that [`open_block`] set aside last.
pub(super) fn close_block() -> Vec<Stmt> {
    let outer = ENCLOSING.with_borrow_mut(Vec::pop).expect("a block has been opened");
    with_kernel(|kernel| std::mem::replace(&mut kernel.body, outer))
}
