//! Stream-K: persistent workers take whole tiles for as long as each gets one, and then share the steps of the rest.
//!
//! A warp with only a part of a tile's steps leaves its sums in scratch and draws a ticket. The warp that draws the last adds
//! all the parts in the order of k, and writes c. So nobody waits, and the bits do not depend on who comes last.

use bytemuck::{Pod, Zeroable};
use warpblas_ptx::build::*;

use crate::parts::{Radix, Variables};

/// What a warp has of eight columns of sums: four to a lane.
const GROUP_BYTES: u32 = 32 * 16;
/// The groups that a warp loads at once, of one part or of several.
const BURST: u32 = 16;

/// What becomes of the tiles that are left after the last full round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// They make a round of their own.
    #[default]
    None,
    /// Each is cut at the same places, so workers read the same k at the same time and meet in the L2 cache.
    Aligned,
    /// Every worker gets as many steps, which may end in one tile and go on in the next.
    Even,
}

/// Who gets which steps. The shared tiles lie end to end, `pitch` steps apart, and each worker takes `span` steps of that line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Deal {
    pub workers: u32,
    /// The tiles that are not shared, and those that are.
    pub whole: u32,
    pub shared: u32,
    pub pitch: u32,
    pub span: u32,
}

impl Deal {
    /// For `tiles` of `steps` each, with `room` for so many workers. Tiles stay whole unless that gives spans shorter than a
    /// tile, of at least `least_span`.
    pub fn new(sharing: Sharing, tiles: u32, steps: u32, room: u32, least_span: u32) -> Self {
        let (shared, line) = (tiles % room, u64::from(tiles % room) * u64::from(steps));
        let span = match sharing {
            _ if shared == 0 || line >= 1 << 30 => steps,
            Sharing::None => steps,
            Sharing::Aligned => steps.div_ceil((room / shared).min(steps / least_span).max(1)),
            Sharing::Even => (line.div_ceil(room.into()) as u32).max(least_span),
        };
        if span >= steps {
            return Self::whole(tiles, room);
        }
        let pitch = if sharing == Sharing::Aligned { steps.next_multiple_of(span) } else { steps };
        let workers = if tiles > room { room } else { (shared * pitch).div_ceil(span) };
        Self { workers, whole: tiles - shared, shared, pitch, span }
    }

    /// With no tile shared, and the fewest workers that need no more rounds.
    pub fn whole(tiles: u32, room: u32) -> Self {
        let workers = if tiles <= room { tiles } else { tiles.div_ceil(tiles.div_ceil(room)) };
        Self { workers, whole: tiles, shared: 0, pitch: 1, span: 1 }
    }

    /// The most whole tiles that a worker gets.
    pub fn rounds(self) -> u32 {
        self.whole.div_ceil(self.workers)
    }

    /// The most steps that a worker gets, of tiles with so many `steps`.
    pub fn longest(self, steps: f64) -> f64 {
        f64::from(self.rounds()) * steps + if self.shared > 0 { f64::from(self.span) } else { 0.0 }
    }

    /// Whether shared tiles are cut at different places.
    pub fn is_skewed(self) -> bool {
        !self.pitch.is_multiple_of(self.span)
    }

    /// The parts that may leave their sums in scratch.
    pub fn slots(self) -> u32 {
        if self.shared == 0 { 0 } else { (self.shared * self.pitch).div_ceil(self.span) + self.shared - 1 }
    }
}

/// A [`Deal`], as a kernel parameter.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct StreamArg {
    whole: u32,
    /// The end of the line of shared steps.
    end: u32,
    pitch: Radix,
    span: Radix,
    /// The shared tiles, and the parts of each if all are cut at the same places. Otherwise that is zero.
    shared: Radix,
    parts: u32,
    sums: u64,
    tickets: u64,
}

/// A worker's steps of one tile.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub tile: Val<u32>,
    pub first_step: Val<u32>,
    /// No more than this, and no further than the tile has.
    pub most_steps: Val<u32>,
}

/// One warp's sums, inside a kernel.
pub(crate) struct WarpSums<'a> {
    /// Its number among the `warps` of a worker.
    pub warp: Val<u32>,
    pub warps: u32,
    /// The columns that are in use, and the fewest and the most that they can be.
    pub cols: Val<u32>,
    pub least_cols: u32,
    pub most_cols: u32,
    pub get: &'a dyn Fn(u32) -> Val<f32>,
    pub set: &'a dyn Fn(u32, Val<f32>),
}

impl StreamArg {
    /// `sums` has room for the deal's slots, and `tickets` a counter for each warp of a shared tile.
    pub fn new(deal: Deal, sums: u64, tickets: u64) -> Self {
        let [pitch, span] = [deal.pitch, deal.span].map(Radix::new);
        let parts = if deal.shared > 0 && !deal.is_skewed() { deal.pitch / deal.span } else { 0 };
        let shared = Radix::new(deal.shared.max(1));
        Self { whole: deal.whole, end: deal.shared * deal.pitch, pitch, span, shared, parts, sums, tickets }
    }

    /// Which span of the line a worker takes. Neighbours get the same part of different tiles where they can, since their
    /// requests for the same data are merged on the way to the L2 cache.
    fn span_of(arg: Param<Self>, worker: Val<u32>) -> Val<u32> {
        let ((part, tile), parts) = (Radix::divide(arg.part(|arg| &arg.shared), worker), arg.get(|arg| &arg.parts));
        part.lt(parts).select(tile * parts + part, worker)
    }

    /// Runs `body` on each part that this one of the `workers` gets.
    pub fn for_each_part(arg: Param<Self>, worker: Val<u32>, workers: Val<u32>, body: impl FnOnce(Part)) {
        let (whole, span) = (arg.get(|arg| &arg.whole), arg.get(|arg| &arg.span.value));
        let own = Self::span_of(arg, worker);
        let (next, at) = (Var::new(worker), Var::new(own * span));
        let end = || ((own + 1) * span).min(arg.get(|arg| &arg.end));
        while_loop(
            || next.get().lt(whole) | at.get().lt(end()),
            || {
                let (is_whole, (shared, first)) =
                    (next.get().lt(whole), Radix::divide(arg.part(|arg| &arg.pitch), at.get()));
                let len = (arg.get(|arg| &arg.pitch.value) - first).min(end() - at.get());
                let part = Part {
                    tile: is_whole.select(next.get(), whole + shared),
                    first_step: is_whole.select(val(0), first),
                    most_steps: is_whole.select(val(u32::MAX), len),
                };
                branch(is_whole, || next.set(next.get() + workers), || at.set(at.get() + len));
                body(part);
            },
        );
    }

    /// Runs `finish` if the warp has all the sums of its `tile`, or can get them because it is the last to end its part.
    /// In that case it first runs `gathered`.
    pub fn combine(
        arg: Param<Self>,
        [worker, tile]: [Val<u32>; 2],
        sums: &WarpSums<'_>,
        gathered: impl FnOnce(),
        finish: impl FnOnce(),
    ) {
        let (whole, has_all) = (arg.get(|arg| &arg.whole), Var::new(true));
        when(tile.ge(whole), || {
            let (shared, pitch) = (tile - whole, arg.get(|arg| &arg.pitch.value));
            let [first, last] = [shared * pitch, shared * pitch + pitch - 1]
                .map(|step| Radix::divide(arg.part(|arg| &arg.span), step).0);
            // Along the line, both the span and the tile only ever go up, so their sum numbers the parts.
            let part_bytes = sums.cols * (sums.warps * GROUP_BYTES / 8);
            let offset = (first + shared) * part_bytes + sums.warp * sums.cols * (GROUP_BYTES / 8) + lane_index() * 16;
            let origin = Global::at(arg.get(|arg| &arg.sums)).offset(offset.cast());
            let parts = Parts { origin, part_bytes, count: last + 1 - first, own: Self::span_of(arg, worker) - first };
            parts.leave(sums);
            sync_warp();
            let (ticket, drawn) = (Global::at(arg.get(|arg| &arg.tickets)), Var::<u32>::new(0));
            when(lane_index().eq(0), || {
                let ticket = ticket.offset(((shared * sums.warps + sums.warp) * 4).cast());
                drawn.set(ticket.atomic_add(1) + 1);
                when(drawn.get().eq(parts.count), || ticket.store(val(0u32)));
            });
            sync_warp();
            has_all.set(drawn.get().shuffle(0).eq(parts.count));
            when(has_all.get(), || {
                parts.gather(sums);
                gathered();
            });
        });
        when(has_all.get(), finish);
    }
}

/// Where the parts of one warp's rows of a tile are.
struct Parts {
    /// This lane's first sums in the first part.
    origin: Global,
    part_bytes: Val<u32>,
    count: Val<u32>,
    own: Val<u32>,
}

impl Parts {
    fn at(&self, part: Val<u32>) -> Global {
        self.origin.offset((part * self.part_bytes).cast())
    }

    fn leave(&self, sums: &WarpSums<'_>) {
        let own = self.at(self.own);
        for group in 0..sums.most_cols / 8 {
            let values = [0, 1, 2, 3].map(|index| (sums.get)(4 * group + index));
            when(sums.has(group), || own.offset(i64::from(group * GROUP_BYTES)).store_vector(&values));
        }
    }

    /// Every trip to memory takes as long, so the narrower the tile, the more parts make it together.
    fn gather(&self, sums: &WarpSums<'_>) {
        // The first two parts commute, so either can stay in its registers. Adding to -0 changes nothing.
        let keeps_own = self.own.le(1);
        when(!keeps_own, || (0..sums.most_cols / 2).for_each(|index| (sums.set)(index, val(-0.0))));
        let (count, skipped) = (self.count - keeps_own.select(val(1), 0), keeps_own.select(self.own, u32::MAX));
        let in_bursts = |cols: u32| {
            let (groups, parts) = (Vec::from_iter(0..cols / 8), (BURST * 8 / cols).max(1));
            for_range(0, count, parts, |start| {
                for groups in groups.chunks(BURST as usize) {
                    let fetch = |turn: u32| {
                        let index = start + turn;
                        let at = self.at(index + index.ge(skipped).select(val(1), 0));
                        let exists = if turn == 0 { val(true) } else { index.lt(count) };
                        let load = move |&group: &u32| {
                            let values = [(); 4].map(|()| Var::<f32>::new(-0.0));
                            let load = || values.assign(at.offset(i64::from(group * GROUP_BYTES)).load_vector(4));
                            when(exists & sums.has(group), load);
                            (4 * group..).zip(values)
                        };
                        groups.iter().flat_map(load)
                    };
                    when(sums.has(groups[0]), || {
                        for (index, value) in Vec::from_iter((0..parts).flat_map(fetch)) {
                            (sums.set)(index, (sums.get)(index) + value.get());
                        }
                    });
                }
            });
        };
        let is_narrow = if sums.least_cols <= 16 { sums.cols.le(16) } else { val(false) };
        branch(is_narrow, || in_bursts(16), || in_bursts(sums.most_cols));
    }
}

impl WarpSums<'_> {
    fn has(&self, group: u32) -> Val<bool> {
        if 8 * group < self.least_cols { val(true) } else { self.cols.gt(8 * group) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_worker_that_meets_a_shared_tile_has_steps_in_it_and_a_slot(
            is_even: bool, tiles in 1..600u32, steps in 1..400u32, room in 1..140u32, least in 1..20u32,
        ) {
            let deal = Deal::new(if is_even { Sharing::Even } else { Sharing::Aligned }, tiles, steps, room, least);
            prop_assert!(deal.workers <= room && deal.whole + deal.shared == tiles);
            for tile in 0..deal.shared {
                let (start, last) = (tile * deal.pitch, ((tile + 1) * deal.pitch - 1) / deal.span);
                prop_assert!(last < deal.workers && last * deal.span < start + steps && last + tile < deal.slots());
            }
        }
    }
}
