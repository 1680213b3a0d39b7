//! A library to preload: it sends a program's large BLAS and LAPACK calls to the GPU, and leaves every other call with
//! the library that the program came with.
//!
//! `symbols` has level 3 and LAPACK's linear equations, under their plain names and those of the OpenBLAS in PyPI's
//! NumPy and SciPy. Each symbol saves its registers and asks `route`, which either serves the call or names the
//! `original` to jump to. So a call that is passed on arrives exactly as it was made.
//!
//! # Safety
//!
//! Every `unsafe fn` here needs what BLAS or LAPACK asks of the caller of the symbol that it serves.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod arguments;
mod blas;
mod lapack;
mod original;
mod server;
mod symbols;

use std::ffi::{c_int, c_void};
use std::ptr::null;

use warpblas::{Error, ErrorKind};
use warpblas_classic::guest::{self, end_program, with_stack, without_panics};
use warpblas_classic::summary::{self, Fate, Visitor, tell};
use warpblas_classic::{Context, Failure, Outcome};

use self::arguments::{Arguments, Frame};
use self::original::Original;
use self::server::Server;
use self::symbols::Symbol;

/// The function that is to get the call, or null if the call is over.
unsafe extern "C" fn route(symbol: &'static Symbol, frame: *const Frame) -> *const c_void {
    // SAFETY: the frame is that of a call of this symbol.
    without_panics(symbol.name(), || unsafe {
        let arguments = Arguments::new(symbol, frame);
        let original = symbol.original((*frame).caller);
        let fate = match original {
            None => with_stack(|| serve_alone(arguments)),
            Some(original) if server::wants(arguments.volume()) => with_stack(|| offer(arguments, original)),
            Some(_) => Fate::Forwarded,
        };
        summary::count(symbol.name(), fate);
        original.filter(|_| matches!(fate, Fate::Forwarded)).map_or(null(), |original| original.function)
    })
}

/// An illegal call, or a matrix that has no factors, is the original's too: it knows how its callers are to be told.
unsafe fn offer(arguments: Arguments, original: &Original) -> Fate {
    let symbol = arguments.symbol;
    let Some(server) = Server::get().filter(|_| original.agrees_with(symbol)) else { return Fate::Forwarded };
    // SAFETY: the caller's promise.
    match unsafe { run(server, arguments) } {
        Ok(()) => Fate::Served,
        Err(Failure::Argument(_)) => Fate::Forwarded,
        Err(Failure::Error(error)) if has_changed_nothing(&error) => Fate::Forwarded,
        Err(Failure::Error(error)) => end_program(format_args!("{} failed: {error}", symbol.name())),
    }
}

/// A query of the workspace may be for a matrix that could never exist.
fn has_changed_nothing(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::TooLarge) || lapack::info_of(error).is_some()
}

/// A program that has no library of its own has found the symbol here, so the CPU stands in.
unsafe fn serve_alone(arguments: Arguments) -> Fate {
    let name = arguments.symbol.name();
    // SAFETY: the caller's promise.
    let (info, fate) = match unsafe { run(&Server::on_cpu(), arguments) } {
        Ok(()) | Err(Failure::Argument(lapack::QUERY)) => return Fate::Served,
        Err(Failure::Argument(position)) => {
            let text = format_args!(
                "argument {} of {name} has an illegal value",
                position + i32::from(arguments.symbol.is_cblas)
            );
            if arguments.symbol.routine.info.is_some() {
                tell(text)
            } else {
                end_program(text)
            }
            (-i64::from(position), Fate::Refused)
        }
        Err(Failure::Error(error)) => (
            lapack::info_of(&error).unwrap_or_else(|| end_program(format_args!("{name} failed: {error}"))),
            Fate::Served,
        ),
    };
    // SAFETY: the caller's promise.
    unsafe { arguments.set_info(info) };
    fate
}

unsafe fn run(server: &Server, mut arguments: Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let order = arguments.order().ok_or(Failure::Argument(0))?;
        let context = Context { blas: &server.blas, memory: &server.host, order };
        arguments.set_info(0);
        (arguments.symbol.routine.serve)(server, &context, &mut arguments)
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = server::note_process;

/// The loader runs it even if nothing has called the library, which is when it is needed most.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn print() {
        if !server::is_forked_child() {
            summary::print("BLAS and LAPACK", || server::notes().into_iter().chain(original::notes()).collect());
        }
    }
    print
};

/// For the Python package.
#[unsafe(no_mangle)]
unsafe extern "C" fn warpblas_offload_summary(visitor: Visitor) {
    // SAFETY: the caller's promise.
    unsafe { summary::visit(visitor) }
}

#[unsafe(no_mangle)]
extern "C" fn warpblas_get_num_threads() -> c_int {
    guest::threads()
}

#[unsafe(no_mangle)]
extern "C" fn warpblas_set_num_threads(count: c_int) {
    guest::set_threads(count);
}
