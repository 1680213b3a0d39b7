//! Peers that are called with nothing of ours around them, since the cuBLAS engine does not make these calls.

mod classic;
mod library;
mod lt;

use std::ffi::c_int;
use std::sync::Arc;

use warpblas::internal::driver::{Driver, GraphId, StreamId};
use warpblas::{Handle, internal};

pub use self::classic::{dtype_letter, grouped, integers, looped, multiply, separate_trmm};
pub use self::library::{Context, Cublas, Pointer, open, status};
pub use self::lt::{block_scaled, matmul};
use crate::Result;
use crate::trial::{Addresses, Shape};

/// Sets up a peer for a trial, given the operands of its first call.
pub type Build = Box<dyn Fn(&Handle, Addresses) -> Result<Direct>>;

/// Queues the call on a stream, with the context current.
type Call = Box<dyn Fn(Addresses, Pointer) -> Result<()>>;

/// The data types and compute types of CUDA's headers.
pub mod types {
    use std::ffi::c_int;

    pub const F32: c_int = 0;
    pub const I8: c_int = 3;
    pub const I32: c_int = 10;
    pub const BF16: c_int = 14;
    pub const E4M3: c_int = 28;
    pub const COMPUTE_F32: c_int = 68;
    pub const COMPUTE_I32: c_int = 72;
    pub const DEFAULT_ALGORITHM: c_int = -1;
}

pub struct Direct {
    pub name: String,
    call: Call,
    context: Context,
    driver: Arc<dyn Driver>,
    stream: StreamId,
    graph: Option<GraphId>,
    blas: Handle,
}

impl Direct {
    /// The calls go to the stream of `blas`.
    fn new(blas: &Handle, name: impl ToString, call: Call) -> Result<Self> {
        let (driver, stream) =
            internal::driver_of(blas.device()).zip(blas.stream().as_raw()).ok_or("it needs a GPU")?;
        let (context, stream) = (Context::of(blas)?, StreamId(stream as u64));
        Ok(Self { name: name.to_string(), call, context, driver, stream, graph: None, blas: blas.clone() })
    }

    /// # Safety
    ///
    /// The operands are those of the trial that it was built for, and outlive this.
    pub unsafe fn call(&self, operands: Addresses) -> Result<()> {
        self.context.run(|| (self.call)(operands, self.stream.0 as Pointer))
    }

    /// Records these calls for [`Self::replay`].
    ///
    /// # Safety
    ///
    /// As for [`Self::call`].
    pub unsafe fn capture(&mut self, calls: &[Addresses]) -> Result<()> {
        let stream = self.driver.create_stream()?;
        // SAFETY: the stream is this function's own.
        unsafe {
            self.driver.begin_capture(stream)?;
            let queued = self.context.run(|| calls.iter().try_for_each(|&one| (self.call)(one, stream.0 as Pointer)));
            let graph = self.driver.end_capture(stream);
            self.driver.destroy_stream(stream)?;
            self.graph = graph.as_ref().ok().copied();
            queued.and(Ok(graph.map(drop)?))
        }
    }

    pub fn replay(&self) -> Result<()> {
        // SAFETY: the handle keeps the stream alive, and all work on the operands is on that stream.
        Ok(unsafe { self.driver.launch_graph(self.stream, self.graph.ok_or("nothing was captured")?) }?)
    }
}

impl Drop for Direct {
    fn drop(&mut self) {
        // The handle knows nothing of these calls, so the wait is for an event behind them.
        self.blas.record_event().and_then(|event| event.synchronize()).ok();
        if let Some(graph) = self.graph {
            // SAFETY: the graph is this value's own.
            unsafe { self.driver.destroy_graph(graph) }.ok();
        }
    }
}

/// A product's arguments as cuBLAS takes them.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub transposes: [c_int; 2],
    pub sizes: [c_int; 3],
    pub leading: [c_int; 3],
}

impl Arguments {
    pub fn of(Shape { m, n, k, transposed }: Shape) -> Result<Self> {
        let [m, n, k] = [c_int::try_from(m)?, c_int::try_from(n)?, c_int::try_from(k)?];
        let leading = [if transposed[0] { k } else { m }, if transposed[1] { n } else { k }, m];
        Ok(Self { transposes: transposed.map(c_int::from), sizes: [m, n, k], leading })
    }
}

/// The address of a scalar on the host.
pub fn by_address<T>(value: &T) -> Pointer {
    std::ptr::from_ref(value).cast_mut().cast()
}
