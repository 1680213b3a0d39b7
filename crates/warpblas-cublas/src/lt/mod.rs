//! `cublasLtMatmul`, beside NVIDIA's cuBLASLt. The handles, the descriptors and the heuristics stay that library's.

mod descriptors;
mod product;

use self::descriptors::Reader;
use self::product::{Pointers, Product};
use crate::Word;
use crate::call::{Call, Width};
use crate::dispatch::Symbol;
use crate::nvidia::Nvidia;
use crate::site::Site;
use crate::status::{self, Status, require};
use crate::workspace::Offer;

pub unsafe fn matmul(symbol: &Symbol, words: [Word; 16]) -> Status {
    let [handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, ..] = words;
    let [.., _algorithm, workspace, workspace_bytes, stream] = words;
    let nvidia = Nvidia::find_lt();
    // SAFETY: the caller's promise.
    unsafe {
        symbol.serve(&words, nvidia, &|| {
            let reader = nvidia.and_then(Reader::new).ok_or_else(|| status::unsupported("a call without cuBLASLt"))?;
            require(![handle, operation, a_layout, b_layout, c_layout, d_layout].contains(&0))?;
            let operation = reader.operation(operation)?;
            let (site, offer) = (Site::current(None)?, Offer::given(workspace, workspace_bytes));
            let blas = site.handle_on(stream, offer);
            let mut call = Call::new(site, &blas, site.device(), Width::Wide);
            (call.stream, call.offer, call.scalars_on_device) = (stream, offer, operation.scalars_on_device);

            let inputs = [reader.matrix(a_layout)?, reader.matrix(b_layout)?];
            let output = reader.matrix(d_layout)?;
            // With no C, clients describe whatever they have to hand.
            let addend = if c == 0 || c_layout == d_layout { output } else { reader.matrix(c_layout)? };
            let pointers = Pointers { scalars: [alpha, beta], matrices: [a, b, c, d] };
            Product { operation, matrices: [inputs[0], inputs[1], addend, output], pointers }.run(&call)
        })
    }
}
