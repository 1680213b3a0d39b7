//! The stages in shared memory, and a thread's way round them.

use warpblas_ptx::build::*;

use super::Pipelined;

#[derive(Clone, Copy)]
pub(super) struct Ring {
    kernel: Pipelined,
    pub memory: Shared,
    /// Two for each stage, if feeders fill them.
    barriers: Shared,
    stage: Var<u32>,
    /// The parity of the laps that this thread has made.
    lap: Var<u32>,
}

impl Ring {
    /// All threads of the block take part.
    pub fn new(kernel: Pipelined) -> Self {
        let (stages, memory) = (kernel.tile.stages, Shared::allocate(kernel.shared_bytes(), 1024));
        let barriers = Shared::allocate(if kernel.feeders() > 0 { 16 * stages } else { 0 }, 8);
        let ring = Self { kernel, memory, barriers, stage: Var::new(0), lap: Var::new(0) };
        if kernel.feeders() > 0 {
            when(thread_index().lt(stages), || {
                // Each feeder arrives for its copies, and each warp of them for its boxes and its stores.
                ring.barrier(thread_index()).init(kernel.feeders() + kernel.feeders() / 32);
                ring.barrier(thread_index() + stages).init(kernel.threads() / 32);
                fence_barrier_init();
            });
            meet_cluster();
        }
        ring
    }

    /// The same stages, with a count of its own. The compiler spills a variable that both kinds of warp use.
    pub fn restarted(self) -> Self {
        Self { stage: Var::new(0), lap: Var::new(0), ..self }
    }

    fn barrier(self, index: Val<u32>) -> Mbarrier {
        Mbarrier(self.barriers.offset(index * 8))
    }

    pub fn stage(self) -> Val<u32> {
        self.stage.get()
    }

    pub fn next_stage(self) -> Val<u32> {
        self.stage_after(self.stage())
    }

    pub fn stage_after(self, stage: Val<u32>) -> Val<u32> {
        stage.eq(self.kernel.tile.stages - 1).select(val(0), stage + 1)
    }

    pub fn advance(self) {
        self.stage.set(self.next_stage());
        self.lap.set(self.stage().eq(0).select(self.lap.get() ^ 1, self.lap.get()));
    }

    /// Where a (side 0) or b (side 1) lies in a stage.
    pub fn panel(self, stage: Val<u32>, side: Val<u32>) -> Shared {
        self.memory.offset(stage * self.kernel.stage_bytes()).offset(side * self.kernel.layout(0).bytes())
    }

    /// Completes when the feeders have filled this stage.
    pub fn filled(self) -> Mbarrier {
        self.barrier(self.stage())
    }

    fn emptied(self) -> Mbarrier {
        self.barrier(self.stage() + self.kernel.tile.stages)
    }

    pub fn await_step(self) {
        self.filled().wait(self.lap.get());
    }

    /// Tells the feeders that this warp has read the stage.
    pub fn release(self) {
        if self.kernel.uses_tma {
            // The arrival can overtake this warp's loads, and only the fence keeps TMA's next write behind them.
            fence_async_proxy();
        }
        sync_warp();
        when(lane_index().eq(0), || self.emptied().arrive());
    }

    /// Holds a feeder until the stage is released. Warps that copy for themselves meet at a barrier instead.
    pub fn await_room(self) {
        if self.kernel.feeders() > 0 {
            self.emptied().wait(self.lap.get() ^ 1);
        }
    }
}
