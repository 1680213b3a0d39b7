//! Hopper's instructions: clusters, mbarriers, TMA and wgmma. [`Instr`] has their exact rules.

use super::memory::Shared;
use super::recorder::{emit, new_register, with_kernel};
use super::threads::special;
use super::value::{Bits, Val};
use crate::ir::{Instr, Operand, Reg, Special, TensorInput, Wgmma, WgmmaInput, Width};

/// The block's index in its cluster.
#[track_caller]
pub fn cluster_rank() -> Val<u32> {
    special(Special::ClusterRank)
}

/// Waits for every thread of the cluster.
#[track_caller]
pub fn sync_cluster() {
    emit(Instr::SyncCluster { relaxed: false });
}

/// The same, without waiting for earlier stores to reach the rest of the GPU. It publishes only new barriers.
#[track_caller]
pub fn meet_cluster() {
    emit(Instr::SyncCluster { relaxed: true });
}

/// Holds in one lane of the warp. Unlike a test of the lane index, it tells the compiler so.
#[track_caller]
pub fn elect_one() -> Val<bool> {
    Val::define(|dst| Instr::Elect { dst })
}

/// Gives up all but `count` registers in each thread of the warpgroup.
#[track_caller]
pub fn release_registers(count: u32) {
    emit(Instr::SetRegisterLimit { count, increase: false });
}

/// Waits until each thread of the warpgroup can have `count` registers.
#[track_caller]
pub fn take_registers(count: u32) {
    emit(Instr::SetRegisterLimit { count, increase: true });
}

/// Waits for the kernel ahead in the stream; what comes before this may overlap it. A kernel for any target may
/// call it, and more than once.
#[track_caller]
pub fn await_previous_grid() {
    with_kernel(|kernel| kernel.starts_early = true);
    emit(Instr::AwaitPreviousGrid);
}

/// Lets the next kernel in the stream run as far as its [`await_previous_grid`]. It must follow this kernel's own, as
/// the next one may take all that came before this kernel to have ended.
#[track_caller]
pub fn release_next_grid() {
    emit(Instr::ReleaseNextGrid);
}

/// Eight bytes of shared memory that count arrivals and copied bytes, phase after phase. Ampere has them too,
/// for arrivals within a block.
#[derive(Clone, Copy, Debug)]
pub struct Mbarrier(pub Shared);

impl Mbarrier {
    #[track_caller]
    fn register(self) -> Reg {
        self.0.address().register()
    }

    /// Starts phase 0, which ends after `arrivals` arrivals.
    #[track_caller]
    pub fn init(self, arrivals: u32) {
        emit(Instr::BarrierInit { barrier: self.register(), arrivals });
    }

    /// Arrives.
    #[track_caller]
    pub fn arrive(self) {
        emit(Instr::BarrierArrive { barrier: self.register(), rank: None });
    }

    /// Arrives when this thread's earlier [`copy_async`](super::copy_async) calls have finished.
    #[track_caller]
    pub fn arrive_after_copies(self) {
        emit(Instr::BarrierArriveAfterCopies { barrier: self.register() });
    }

    /// Arrives at this barrier's twin in the cluster's block `rank`.
    #[track_caller]
    pub fn arrive_in(self, rank: Val<u32>) {
        emit(Instr::BarrierArrive { barrier: self.register(), rank: Some(rank.operand) });
    }

    /// Arrives, and holds the phase open until copies have delivered `bytes`.
    #[track_caller]
    pub fn arrive_expecting(self, bytes: impl Into<Val<u32>>) {
        emit(Instr::BarrierExpect { barrier: self.register(), bytes: bytes.into().operand });
    }

    /// Starts storing `values`, 4 to 16 bytes, at the twin of `at` in the cluster's block `rank`. This barrier's twin
    /// there counts them as it does a copy's.
    #[track_caller]
    pub fn send<T: Bits>(self, rank: Val<u32>, at: Shared, values: &[Val<T>]) {
        assert!(size_of::<T>() >= 4 && matches!(size_of::<T>() * values.len(), 4 | 8 | 16), "no such remote store");
        let (address, src) = (at.address().register(), values.iter().map(|value| value.register()).collect());
        emit(Instr::StoreRemote { address, src, barrier: self.register(), rank: rank.register() });
    }

    /// Waits while the phase in progress has this parity.
    #[track_caller]
    pub fn wait(self, parity: impl Into<Val<u32>>) {
        emit(Instr::BarrierWait { barrier: self.register(), parity: parity.into().operand });
    }
}

/// Publishes this thread's [`Mbarrier::init`] calls at the next [`sync_cluster`].
#[track_caller]
pub fn fence_barrier_init() {
    emit(Instr::FenceBarrierInit);
}

/// A [`TensorMap`](crate::TensorMap) that the launch supplies.
#[derive(Clone, Copy, Debug)]
pub struct Tensor(u32);

impl Tensor {
    /// The launch's next tensor map.
    pub fn declare() -> Self {
        with_kernel(|kernel| {
            kernel.tensor_maps += 1;
            Self(kernel.tensor_maps - 1)
        })
    }

    /// Brings the map itself into the cache.
    #[track_caller]
    pub fn prefetch(self) {
        emit(Instr::PrefetchTensorMap { map: self.0 });
    }

    /// Starts copying the box at `coordinates` to `dst`: in this block, or in each rank of `multicast`.
    #[track_caller]
    pub fn load(self, coordinates: [Val<u32>; 3], dst: Shared, done: Mbarrier, multicast: Option<u16>) {
        self.start_load(coordinates, dst, done, multicast, false);
    }

    /// [`Self::load`] for a box that is read only once, which the L2 cache then evicts first.
    #[track_caller]
    pub fn load_streaming(self, coordinates: [Val<u32>; 3], dst: Shared, done: Mbarrier, multicast: Option<u16>) {
        self.start_load(coordinates, dst, done, multicast, true);
    }

    #[track_caller]
    fn start_load(self, corner: [Val<u32>; 3], dst: Shared, done: Mbarrier, multicast: Option<u16>, streaming: bool) {
        let (coordinates, dst) = (corner.map(Val::register), dst.address().register());
        emit(Instr::TensorLoad { map: self.0, coordinates, dst, barrier: done.register(), multicast, streaming });
    }

    /// Starts copying `src` to the box at `coordinates`.
    #[track_caller]
    pub fn store(self, coordinates: [Val<u32>; 3], src: Shared) {
        let (coordinates, src) = (coordinates.map(Val::register), src.address().register());
        emit(Instr::TensorStore { map: self.0, coordinates, src });
    }
}

/// Closes this thread's group of [`Tensor::store`] calls.
#[track_caller]
pub fn commit_tensor_stores() {
    emit(Instr::TensorStoreCommit);
}

/// Waits until all but `pending` of this thread's groups have read their shared memory.
#[track_caller]
pub fn wait_tensor_store_reads(pending: u32) {
    emit(Instr::TensorStoreWait { pending, source_only: true });
}

/// Waits until all but `pending` of this thread's groups have reached global memory.
#[track_caller]
pub fn wait_tensor_stores(pending: u32) {
    emit(Instr::TensorStoreWait { pending, source_only: false });
}

/// Orders this thread's earlier loads and stores of shared memory before later uses of it by TMA and wgmma.
#[track_caller]
pub fn fence_async_proxy() {
    emit(Instr::FenceAsyncProxy);
}

/// Stores four 8x8 matrices of 16-bit elements, as [`Instr::StoreMatrices`] lays them out.
#[track_caller]
pub fn store_matrices(row: Shared, pairs: [Val<u32>; 4], transposed: bool) {
    emit(Instr::StoreMatrices { address: row.address().register(), src: pairs.map(Val::register), transposed });
}

/// A warpgroup's 64 rows of sums, spread over its threads as [`Wgmma::accumulator`] says.
#[derive(Debug)]
pub struct Accumulator(Vec<Reg>);

impl Accumulator {
    /// Registers for 64 x `columns` sums, with no value yet.
    pub fn new(columns: u32) -> Self {
        assert!(columns.is_multiple_of(8) && (8..=256).contains(&columns), "wgmma has no n = {columns}");
        Self((0..columns / 2).map(|_| new_register(Width::B32)).collect())
    }

    /// Its first `columns` columns, in the same registers.
    pub fn left(&self, columns: u32) -> Self {
        assert!(columns.is_multiple_of(8) && columns > 0, "wgmma has no n = {columns}");
        Self(self.0[..columns as usize / 2].to_vec())
    }

    /// Replaces this thread's sum number `index`.
    #[track_caller]
    pub fn set(&self, index: u32, sum: Val<f32>) {
        emit(Instr::Move { dst: self.0[index as usize], src: sum.operand });
    }

    /// Sets every sum to zero.
    #[track_caller]
    pub fn clear(&self) {
        for &dst in &self.0 {
            emit(Instr::Move { dst, src: Operand::Imm(0) });
        }
    }

    /// This thread's sum number `index`. A sum of `I8` inputs has the bits of an `i32`.
    #[track_caller]
    pub fn get(&self, index: u32) -> Val<f32> {
        Val::define(|dst| Instr::Move { dst, src: Operand::Reg(self.0[index as usize]) })
    }

    /// Starts a product, 32 bytes deep, of the tiles that two descriptors name, and adds it to the sums or,
    /// unless `accumulate`, replaces them. A tile that is `transposed` is not contiguous along k.
    #[track_caller]
    pub fn multiply(
        &self,
        inputs: [TensorInput; 2],
        [a, b]: [Val<u64>; 2],
        transposed: [bool; 2],
        accumulate: Val<bool>,
    ) {
        let ([left, right], columns) = (inputs, 2 * self.0.len());
        assert!(left == right || (left.is_fp8() && right.is_fp8()), "wgmma cannot mix {inputs:?}");
        assert!(left.bytes() == 2 || transposed == [false; 2], "wgmma cannot transpose {left:?}");
        assert!(left != TensorInput::I8 || columns <= 24 || columns % 16 == 0, "wgmma on I8 has no n = {columns}");
        emit(Instr::Wgmma(Box::new(Wgmma {
            inputs,
            accumulator: self.0.clone(),
            a: WgmmaInput::Shared(Operand::Reg(a.register())),
            b: Operand::Reg(b.register()),
            accumulate: accumulate.operand,
            a_transposed: transposed[0],
            b_transposed: transposed[1],
        })));
    }

    /// The same with each warp's rows of a in registers, which no constant can stand for, and a b that runs along k.
    #[track_caller]
    pub fn multiply_registers(&self, input: TensorInput, a: [Val<u32>; 4], b: Val<u64>, accumulate: Val<bool>) {
        assert!(a.iter().all(|a| matches!(a.operand, Operand::Reg(_))), "a must be written before the fence");
        emit(Instr::Wgmma(Box::new(Wgmma {
            inputs: [input; 2],
            accumulator: self.0.clone(),
            a: WgmmaInput::Registers(a.map(Val::register)),
            b: Operand::Reg(b.register()),
            accumulate: accumulate.operand,
            a_transposed: false,
            b_transposed: false,
        })));
    }
}

/// Orders earlier uses of an [`Accumulator`] before later products.
#[track_caller]
pub fn wgmma_fence() {
    emit(Instr::WgmmaFence);
}

/// Closes the group of products.
#[track_caller]
pub fn wgmma_commit() {
    emit(Instr::WgmmaCommit);
}

/// Waits until all but `pending` groups of products have finished for this warp.
#[track_caller]
pub fn wgmma_wait(pending: u32) {
    emit(Instr::WgmmaWait { pending });
}
