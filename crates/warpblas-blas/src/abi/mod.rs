//! The exported symbols.

mod device;
mod interface;
mod offload;
mod symbols;
mod xerbla;

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use warpblas_classic::{Context, Failure, Order, Outcome};

use self::interface::Interface;

/// Runs the body of the routine that BLAS calls `name`. An `order` of `None` is a bad one.
fn enter<I: Interface, R: Default>(name: &str, order: Option<Order>, body: impl FnOnce(&Context) -> Outcome<R>) -> R {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let order = order.ok_or(Failure::Argument(0))?;
        device::with_handle(|blas, memory| body(&Context { blas, memory, order }))
    }));
    match outcome {
        Ok(Ok(result)) => result,
        // The handler runs with nothing of ours in progress, so it may call BLAS or never return.
        Ok(Err(Failure::Argument(position))) => {
            I::report(name, position);
            R::default()
        }
        Ok(Err(Failure::Error(error))) => end_program(format_args!("{name} failed: {error}")),
        Err(_) => end_program(format_args!("{name} failed: it panicked, which is a bug in warpblas")),
    }
}

/// Neither interface can return an error, and a caller that carried on would use a wrong result.
#[cold]
fn end_program(reason: impl Display) -> ! {
    use std::io::Write;
    // There is nobody to tell if standard error is closed.
    let _ = std::io::stderr().write_all(format!("warpblas: {reason}\n").as_bytes());
    std::process::exit(1)
}
