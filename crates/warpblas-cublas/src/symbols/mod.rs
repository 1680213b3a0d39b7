//! The exported symbols: every function that cuBLAS 13.1's headers declare, and of cuBLASLt's the one that multiplies.

mod management;
mod routines;

/// A function whose arguments are words. In `$body`, `$symbol` is its [`Symbol`](crate::dispatch::Symbol).
macro_rules! export {
    ([$($part:expr),+] ($($word:ident),*) -> $result:ty = |$symbol:ident| $body:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!("cublas", $($part),+))]
            unsafe extern "C" fn function($($word: $crate::Word),*) -> $result {
                let $symbol = $crate::dispatch::symbol!("cublas", $($part),+);
                #[allow(unused_unsafe, reason = "a few take no pointer")]
                // SAFETY: the caller passes what cuBLAS says that this function takes.
                unsafe {
                    $body
                }
            }
        };
    };
}
use export;
