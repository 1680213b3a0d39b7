//! Pipeline stages: a ring of buffers in shared memory, which producers fill while consumers read earlier ones.
//!
//! Where those are different warps, each stage has two barriers. `filled` completes when its data has arrived, and
//! `emptied` when every consumer warp in the cluster has released it, since TMA writes into a neighbour's stages too.

use warpblas_ptx::build::*;

use crate::parts::uniform_warp_index;

#[derive(Clone, Copy)]
pub(crate) struct Pipeline {
    pub memory: Shared,
    stages: Val<u32>,
    stage_bytes: Val<u32>,
    /// Without them all warps both copy and read, and meet at the block's barrier.
    barriers: Option<(Shared, Roles)>,
}

/// Who fills the stages, and who reads them.
#[derive(Clone, Copy)]
pub(crate) struct Roles {
    /// The producers' arrivals for each stage.
    pub arrivals: u32,
    pub uses_tma: bool,
    /// Those of one block.
    pub consumer_warps: u32,
    pub cluster: u32,
}

/// What has read a stage.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reader {
    /// It has been waited for.
    Wgmma,
    /// Ordinary loads, or `ldmatrix`.
    Loads,
    /// Each has read a part of it.
    Both,
}

/// One thread's place in the ring. Producers and consumers must pass the same number of stages.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub pipeline: Pipeline,
    index: Var<u32>,
    /// The parity of the lap.
    lap: Var<u32>,
}

pub(crate) struct Stage {
    pub index: Val<u32>,
    pub data: Shared,
}

impl Pipeline {
    /// Every thread calls it. With `roles`, the block or the cluster must then meet before it uses a stage.
    pub fn new(memory: Shared, stages: u32, stage_bytes: u32, roles: Option<Roles>) -> Self {
        let barriers = roles.map(|roles| (Shared::allocate(stages.next_multiple_of(2) * 16, 8), roles));
        if let Some((barriers, roles)) = barriers {
            // Lanes with a barrier each would take turns, with a fence between. So four warps take every fourth.
            let warp = uniform_warp_index();
            let own = barriers.offset(warp * 8);
            for (kind, arrivals) in (0..).zip([roles.arrivals, roles.consumer_warps * roles.cluster]) {
                when((warp & !2).eq(kind) & lane_index().eq(0), || {
                    (0..stages.div_ceil(2)).for_each(|pair| Mbarrier(own.offset(pair * 32)).init(arrivals));
                    fence_barrier_init();
                });
            }
        }
        Self { memory, stages: val(stages), stage_bytes: val(stage_bytes), barriers }
    }

    /// With its memory cut into no more `stages` than it was made with, of a size that only the launch knows.
    pub fn recut(self, stages: Val<u32>, stage_bytes: Val<u32>) -> Self {
        Self { stages, stage_bytes, ..self }
    }

    fn barriers(self) -> (Shared, Roles) {
        self.barriers.expect("only warps with roles use a stage's barriers")
    }

    fn filled(self, index: Val<u32>) -> Mbarrier {
        Mbarrier(self.barriers().0.offset(index * 16))
    }

    fn emptied(self, index: Val<u32>) -> Mbarrier {
        Mbarrier(self.barriers().0.offset(index * 16 + 8))
    }

    pub fn stage(self, index: Val<u32>) -> Shared {
        self.memory.offset(index * self.stage_bytes)
    }

    pub fn after(self, index: Val<u32>) -> Val<u32> {
        index.eq(self.stages - 1).select(val(0), index + 1)
    }

    /// At the first stage. Each kind of warp needs its own: the compiler spills a variable that both use.
    pub fn cursor(self) -> Cursor {
        Cursor { pipeline: self, index: Var::new(0), lap: Var::new(0) }
    }

    /// Tells every producer of the cluster that this warp has finished with a stage.
    pub fn release(self, index: Val<u32>, reader: Reader) {
        let roles = self.barriers().1;
        if reader != Reader::Wgmma {
            // The arrival can overtake this warp's loads, and only the fence keeps TMA's next write behind them.
            when(val(roles.uses_tma), fence_async_proxy);
            sync_warp();
        }
        let (lane, emptied) = (lane_index(), self.emptied(index));
        match roles.cluster {
            1 => when(if reader != Reader::Loads { elect_one() } else { lane.eq(0) }, || emptied.arrive()),
            blocks => when(lane.lt(blocks), || emptied.arrive_in(lane)),
        }
    }
}

impl Cursor {
    pub fn index(self) -> Val<u32> {
        self.index.get()
    }

    /// The barrier to which the copies into this stage report.
    pub fn filled(self) -> Mbarrier {
        self.pipeline.filled(self.index())
    }

    pub fn await_filled(self) {
        self.filled().wait(self.lap.get());
    }

    /// Holds a producer until this stage is released. On the first lap that asks about the phase before the first, and
    /// so does not wait.
    pub fn await_room(self) {
        if self.pipeline.barriers.is_some() {
            self.pipeline.emptied(self.index()).wait(self.lap.get() ^ 1);
        }
    }

    /// Moves on, and gives the place that it has left.
    pub fn advance(self) -> Self {
        let (index, lap) = (self.index(), self.lap.get());
        self.index.set(self.pipeline.after(index));
        self.lap.set(index.eq(self.pipeline.stages - 1).select(lap ^ 1, lap));
        Self { index: Var::new(index), lap: Var::new(lap), ..self }
    }

    /// Waits until the next stage is free, and lets `load` start the TMA copies that will put `bytes` into it.
    pub fn fill(self, bytes: Val<u32>, load: impl FnOnce(Shared, Mbarrier)) {
        let place = self.advance();
        let data = self.pipeline.stage(place.index());
        place.await_room();
        let filled = place.filled();
        filled.arrive_expecting(bytes);
        load(data, filled);
    }

    /// Lets one lane of the warp move on in `body`, and then brings the others to the same place.
    pub fn in_one_lane(self, body: impl FnOnce(Self)) {
        let reached = Var::<u32>::new(0);
        when(elect_one(), || {
            // Variables that other lanes share would leave the uniform registers.
            let own = Self { index: Var::new(self.index()), lap: Var::new(self.lap.get()), ..self };
            body(own);
            reached.set(own.index() * 2 + own.lap.get());
        });
        let reached = reached.get().warp_max();
        self.index.set(reached / 2);
        self.lap.set(reached % 2);
    }

    /// Keeps the producer, and so its block, alive until its neighbours' last releases have landed.
    pub fn drain(self) {
        if self.pipeline.barriers().1.cluster > 1 {
            for_range(0, self.pipeline.stages, 1, |_| self.advance().await_room());
        }
    }

    /// Waits for the next stage's data. The warp must [release](Pipeline::release) it.
    pub fn next_filled(self) -> Stage {
        let place = self.advance();
        // The shuffle tells the compiler that the whole warp has this address, so that it can prepare wgmma's descriptors early.
        let data = Shared::at(self.pipeline.stage(place.index()).address().shuffle(0));
        place.await_filled();
        Stage { index: place.index(), data }
    }
}
