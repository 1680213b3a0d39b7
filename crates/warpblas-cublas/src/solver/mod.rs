//! cuSOLVER's dense LU, Cholesky and QR, beside NVIDIA's library. The handles and the sizes of buffers stay its own.

pub mod generic;
pub mod typed;

use crate::Word;
use crate::call::{Body, Call, Width};
use crate::dispatch::{Symbol, symbol};
use crate::nvidia::Nvidia;
use crate::site::Site;
use crate::status::{self, Status, require};
use crate::workspace::Offer;

/// A routine, whose first word is its handle.
pub unsafe fn routine(symbol: &Symbol, width: Width, body: Body, words: &[Word]) -> Status {
    let (handle, arguments, nvidia) = (words[0], &words[1..], Nvidia::find_solver());
    // SAFETY: the caller's promise, and a stream is one word.
    unsafe {
        symbol.serve(words, nvidia, &|| {
            let nvidia = nvidia.ok_or_else(|| status::unsupported("a call without cuSOLVER"))?;
            let mut stream: Word = 0;
            require(handle != 0)?;
            let answer = nvidia.call(symbol!("cusolverDnGetStream"), &[handle, &raw mut stream as Word]);
            require(answer.is_some_and(|answer| answer as Status == status::SUCCESS))?;

            let site = Site::current(None)?;
            let blas = site.handle_on(stream, Offer::None);
            let mut call = Call::new(site, &blas, site.device(), width);
            call.stream = stream;
            body(&call, arguments)
        })
    }
}
