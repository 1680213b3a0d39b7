//! Buffers, the pool that they come from, and the order of their uses.

mod buffer;
mod history;
mod host;
mod pool;

pub(crate) use self::buffer::{Buffer, Claim, Claimant};
pub use self::host::{HostMut, HostRef};
pub use self::pool::MemoryUsage;
pub(crate) use self::pool::{Pool, Request, size_class};
