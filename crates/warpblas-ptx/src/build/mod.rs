//! The kernel builder.
//!
//! Inside [`kernel`], every operation on a [`Val`] appends an instruction to the kernel under
//! construction, which the thread holds. Rust's own `if` and `for` run while the kernel is built, so
//! they specialise and unroll it; [`when`] and [`for_range`] run on the GPU.
//!
//! Misuse, such as a value outside its kernel, is a fault in warpblas and panics.

mod ampere;
mod control;
mod hopper;
mod memory;
mod operators;
mod recorder;
mod threads;
mod value;

pub use ampere::{commit_copies, copy_async, load_matrices, mma_f64, mma_half, mma_i8, mma_tf32, wait_copies};
pub use control::{Var, branch, for_range, when, while_loop};
pub use hopper::{
    Accumulator, Mbarrier, Tensor, await_previous_grid, cluster_rank, commit_tensor_stores, elect_one,
    fence_async_proxy, fence_barrier_init, meet_cluster, release_next_grid, release_registers, store_matrices,
    sync_cluster, take_registers, wait_tensor_store_reads, wait_tensor_stores, wgmma_commit, wgmma_fence, wgmma_wait,
};
pub use memory::{Global, Param, Shared};
pub use recorder::kernel;
pub use threads::{
    block_count, block_index, lane_index, sync_block, sync_roles, sync_threads, sync_warp, thread_index,
};
pub use value::{Arithmetic, Bits, Float, Half, Integer, Logical, Val, permute_bytes, val};

pub use crate::ir::TensorInput;
