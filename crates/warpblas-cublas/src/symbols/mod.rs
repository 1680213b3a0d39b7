//! The exported symbols: every function that cuBLAS 13.1's headers declare, of cuBLASLt's the one that multiplies, and
//! of cuSOLVER's the dense factorisations and their solves.

mod management;
mod routines;

/// A function whose arguments are words. In `$body`, `$symbol` is its [`Symbol`](crate::dispatch::Symbol).
macro_rules! export {
    ([$($part:expr),+] $($rest:tt)*) => { export!("cublas" [$($part),+] $($rest)*); };
    ($library:literal [$($part:expr),+] ($($word:ident),*) -> $result:ty = |$symbol:ident| $body:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!($library, $($part),+))]
            unsafe extern "C" fn function($($word: $crate::Word),*) -> $result {
                let $symbol = $crate::dispatch::symbol!($library, $($part),+);
                #[allow(unused_unsafe, reason = "a few take no pointer")]
                // SAFETY: the caller passes what NVIDIA's manual says that this function takes.
                unsafe {
                    $body
                }
            }
        };
    };
}
use export;
