//! A ring of stages in shared memory, between one producer thread and the consumer warps of a cluster.
//!
//! Each stage has two barriers. `filled` completes when its bytes have arrived, and `emptied` when every
//! consumer warp in the cluster has let go of it, since a producer writes into its neighbours' stages too.

use warpblas_ptx::build::*;

#[derive(Clone, Copy)]
pub(super) struct Ring {
    stages: u32,
    stage_bytes: u32,
    consumer_warps: u32,
    cluster: u32,
    data: Shared,
    barriers: Shared,
}

/// One thread's place in the ring. Producer and consumers must pass the same number of stages.
pub(super) struct Cursor {
    pub ring: Ring,
    index: Var<u32>,
    /// The parity of the lap.
    lap: Var<u32>,
}

pub(super) struct Stage {
    pub index: Val<u32>,
    pub data: Shared,
}

impl Ring {
    pub fn new(stages: u32, stage_bytes: u32, consumer_warps: u32, cluster: u32) -> Self {
        let (data, barriers) = (Shared::allocate(stages * stage_bytes, 1024), Shared::allocate(stages * 16, 8));
        Self { stages, stage_bytes, consumer_warps, cluster, data, barriers }
    }

    fn filled(&self, index: Val<u32>) -> Mbarrier {
        Mbarrier(self.barriers.offset(index * 16))
    }

    fn emptied(&self, index: Val<u32>) -> Mbarrier {
        Mbarrier(self.barriers.offset(index * 16 + 8))
    }

    /// Sets the barriers up. Every thread calls it.
    pub fn open(&self) {
        when(thread_index().lt(self.stages), || {
            self.filled(thread_index()).init(1);
            self.emptied(thread_index()).init(self.consumer_warps * self.cluster);
            fence_barrier_init();
        });
        if self.cluster > 1 { meet_cluster() } else { sync_block() }
    }

    pub fn cursor(&self) -> Cursor {
        Cursor { ring: *self, index: Var::new(0), lap: Var::new(0) }
    }

    /// Tells every producer of the cluster that this warp has finished with a stage.
    pub fn release(&self, index: Val<u32>) {
        let (lane, emptied) = (lane_index(), self.emptied(index));
        match self.cluster {
            1 => when(elect_one(), || emptied.arrive()),
            blocks => when(lane.lt(blocks), || emptied.arrive_in(lane)),
        }
    }
}

impl Cursor {
    /// Waits until the next stage is free, and lets `load` start the copies that will put `bytes` into it.
    pub fn fill(&mut self, bytes: Val<u32>, load: impl FnOnce(Shared, Mbarrier)) {
        let (stage, lap) = self.advance();
        // On the first lap this asks about the phase before the first, and so does not wait.
        self.ring.emptied(stage.index).wait(lap ^ 1);
        let filled = self.ring.filled(stage.index);
        filled.arrive_expecting(bytes);
        load(stage.data, filled);
    }

    /// Keeps the producer, and so its block, alive until its neighbours' last releases have landed.
    pub fn drain(&mut self) {
        if self.ring.cluster > 1 {
            for_range(0, val(self.ring.stages), 1, |_| {
                let (stage, lap) = self.advance();
                self.ring.emptied(stage.index).wait(lap ^ 1);
            });
        }
    }

    /// Waits for the next stage's data. The warp must [release](Ring::release) it.
    pub fn next_filled(&mut self) -> Stage {
        let (stage, lap) = self.advance();
        // The shuffle tells the compiler that the whole warp has this address, so that it can prepare wgmma's descriptors early.
        let data = Shared::at(stage.data.address().shuffle(0));
        self.ring.filled(stage.index).wait(lap);
        Stage { data, ..stage }
    }

    fn advance(&mut self) -> (Stage, Val<u32>) {
        let (index, lap) = (self.index.get(), self.lap.get());
        let wraps = index.eq(self.ring.stages - 1);
        self.index.set(wraps.select(val(0), index + 1));
        self.lap.set(wraps.select(lap ^ 1, lap));
        (Stage { index, data: self.ring.data.offset(index * self.ring.stage_bytes) }, lap)
    }
}
