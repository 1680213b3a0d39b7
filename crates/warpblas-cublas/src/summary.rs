//! `WARPBLAS_LOG=summary`: what became of the calls, when the process ends.

use warpblas_classic::summary::{self, Visitor};
pub use warpblas_classic::summary::{Fate, count};

use crate::{tell, variable};

/// The loader runs it even if nothing has called the library, which is when it is needed most.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = print;

extern "C" fn print() {
    if let Some(other) = variable("WARPBLAS_LOG").filter(|_| !summary::is_wanted()) {
        tell(format_args!("WARPBLAS_LOG={other} means nothing; its one value is summary"));
    }
    summary::print("cuBLAS", Vec::new);
}

/// For the Python package.
#[unsafe(no_mangle)]
unsafe extern "C" fn warpblas_cublas_summary(visitor: Visitor) {
    // SAFETY: the caller's promise.
    unsafe { summary::visit(visitor) }
}
