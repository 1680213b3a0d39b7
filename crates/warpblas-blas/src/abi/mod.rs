//! The exported symbols.

mod device;
mod interface;
mod symbols;
mod xerbla;

use std::ffi::c_int;

use warpblas_classic::guest::{self, end_program, with_stack, without_panics};
use warpblas_classic::summary::{self, Fate};
use warpblas_classic::{Context, Failure, Order, Outcome};

use self::device::Settings;
use self::interface::Interface;

/// Tries the short way of the routine that is exported as `symbol`. An `order` of `None` is a bad one.
#[inline(always)]
fn shortcut<R>(symbol: &'static str, order: Option<Order>, body: impl FnOnce(Order) -> Option<R>) -> Option<R> {
    without_panics(
        symbol,
        #[inline(always)]
        || {
            let settings = Settings::get();
            let result = body(order.filter(|_| settings.is_on_cpu())?)?;
            settings.count(symbol, Fate::Served);
            Some(result)
        },
    )
}

/// Runs the body of the routine that BLAS calls `name`.
#[inline(never)]
fn enter<I: Interface, R: Default>(
    [name, symbol]: [&'static str; 2],
    order: Option<Order>,
    body: &dyn Fn(&Context) -> Outcome<R>,
) -> R {
    let settings = Settings::get();
    let outcome = without_panics(name, || {
        let order = order.ok_or(Failure::Argument(0))?;
        with_stack(|| settings.with_handle(|blas, memory| body(&Context { blas, memory, order })))
    });
    settings.count(symbol, if outcome.is_ok() { Fate::Served } else { Fate::Refused });
    match outcome {
        Ok(result) => result,
        // The handler runs with nothing of ours in progress, so it may call BLAS, throw, or never return.
        Err(Failure::Argument(position)) => {
            I::report(name, position);
            R::default()
        }
        Err(Failure::Error(error)) => end_program(format_args!("{name} failed: {error}")),
    }
}

/// The loader runs it even if nothing has called the library, which is when it is needed most.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn print() {
        summary::print("BLAS", Vec::new);
    }
    print
};

#[unsafe(no_mangle)]
extern "C" fn warpblas_get_num_threads() -> c_int {
    guest::threads()
}

#[unsafe(no_mangle)]
extern "C" fn warpblas_set_num_threads(count: c_int) {
    guest::set_threads(count);
}
