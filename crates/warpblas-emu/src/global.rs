//! Races in global memory: who last wrote and read each part of it in this launch, and the counters that order blocks.
//!
//! Within a cluster, the order is that of its clocks. Between clusters only counters give one: each addition publishes
//! the clock of its thread, and a thread that has seen `n` additions to a counter knows what the first `n` published.

use std::ops::Range;
use std::panic::Location;

use rustc_hash::FxHashMap;

use crate::clock::{Agent, Clock, Knowledge, Stamp, Time, Timeline};
use crate::fault::{Checked, FaultKind, trap};

const PAGE_BYTES: u64 = 1024;
/// A page's cells start as wide as the widest access, and are split when a narrower one comes.
const WIDEST_CELL_SHIFT: u32 = 4;
const LANE_BITS: u32 = 5;

/// How an instruction reaches global memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Path {
    Plain,
    /// Two of these never race.
    Atomic,
    /// Through the async proxy.
    Tma,
}

/// One warp's run of one instruction.
#[derive(Clone, Copy)]
pub(crate) struct Visit {
    pub block: u32,
    /// The first block of its cluster.
    pub cluster: u32,
    pub warp: u32,
    pub source: &'static Location<'static>,
    pub path: Path,
    /// Whose work it counts as, and when.
    pub by: (Agent, Time),
}

/// A visit and a lane. Zero is nobody.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Mark(u32);

impl Mark {
    #[inline(always)]
    pub fn in_lane(self, lane: usize) -> Self {
        Self(self.0 | lane as u32)
    }

    fn lane(self) -> usize {
        (self.0 % (1 << LANE_BITS)) as usize
    }

    fn visit(self) -> Option<usize> {
        ((self.0 >> LANE_BITS) as usize).checked_sub(1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    Read,
    Write,
    /// A write of the value that is there, which lanes of one warp may do together.
    Rewrite,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Mark,
    /// The first since the write, and the latest.
    reads: [Mark; 2],
}

struct Page {
    shift: u32,
    cells: Vec<Cell>,
}

impl Page {
    #[inline(always)]
    fn cells(&mut self, bytes: Range<usize>) -> &mut [Cell] {
        let shift = (bytes.start | bytes.end).trailing_zeros();
        if shift < self.shift {
            let copies = 1 << (self.shift - shift);
            self.cells = self.cells.iter().flat_map(|&cell| std::iter::repeat_n(cell, copies)).collect();
            self.shift = shift;
        }
        &mut self.cells[bytes.start >> self.shift..bytes.end >> self.shift]
    }
}

/// What a thread knew, and had done, when it made addition number `count` to a counter.
struct Release {
    counter: usize,
    count: u32,
    clock: Clock,
}

#[derive(Default)]
struct Order {
    visits: Vec<Visit>,
    /// By block.
    releases: FxHashMap<u32, Vec<Release>>,
}

#[derive(Default)]
pub(crate) struct GlobalAccesses {
    pages: FxHashMap<u64, Page>,
    order: Order,
    /// By address: each counter's number, and the additions to any counter that are ordered before its last.
    counters: FxHashMap<u64, (usize, Clock)>,
}

impl GlobalAccesses {
    /// The mark of the visit's first lane.
    pub fn visit(&mut self, visit: Visit) -> Mark {
        if self.order.visits.len() == (u32::MAX >> LANE_BITS) as usize {
            // Forgetting can hide a race, but never invents one.
            self.pages.clear();
            self.order.visits.clear();
        }
        self.order.visits.push(visit);
        Mark((self.order.visits.len() as u32) << LANE_BITS)
    }

    /// Checks and records an access to bytes that exist.
    #[inline(always)]
    pub fn touch(&mut self, address: u64, bytes: usize, how: Use, mark: Mark, knowledge: &Knowledge) -> Checked {
        let (mut start, end) = (address, address + bytes as u64);
        while start < end {
            let new = || Page {
                shift: WIDEST_CELL_SHIFT,
                cells: vec![Cell::default(); PAGE_BYTES as usize >> WIDEST_CELL_SHIFT],
            };
            let (page, offset) = (self.pages.entry(start / PAGE_BYTES).or_insert_with(new), start % PAGE_BYTES);
            let len = (end - start).min(PAGE_BYTES - offset);
            for cell in page.cells(offset as usize..(offset + len) as usize) {
                if cell.write != Mark::default() && !(how == Use::Rewrite && cell.write.visit() == mark.visit()) {
                    self.order.check(start, (cell.write, Use::Write), (mark, how), knowledge)?;
                }
                if how == Use::Read {
                    cell.reads[usize::from(cell.reads[0] != Mark::default())] = mark;
                    continue;
                }
                for read in cell.reads.into_iter().filter(|&read| read != Mark::default()) {
                    self.order.check(start, (read, Use::Read), (mark, how), knowledge)?;
                }
                *cell = Cell { write: mark, ..Cell::default() };
            }
            start += len;
        }
        Ok(())
    }

    /// A lane's addition to the counter at `address`, with release order.
    pub fn release(&mut self, address: u64, mark: Mark, knowledge: &mut Knowledge, timeline: &mut Timeline) {
        let mut clock = Clock::default();
        knowledge.release(1 << mark.lane(), &mut clock, timeline);
        let next = self.counters.len();
        let (counter, before) = self.counters.entry(address).or_insert_with(|| (next, Clock::default()));
        before.join_counters(&clock);
        let (count, block) = (before.count_addition(*counter), self.order.visit(mark).block);
        self.order.releases.entry(block).or_default().push(Release { counter: *counter, count, clock });
    }

    /// A lane's read of the counter at `address`, with acquire order.
    pub fn acquire(&self, address: u64, lane: usize, knowledge: &mut Knowledge) {
        if let Some((_, before)) = self.counters.get(&address) {
            knowledge.update(1 << lane, |clock| clock.join_counters(before));
        }
    }
}

impl Order {
    fn visit(&self, mark: Mark) -> &Visit {
        &self.visits[mark.visit().expect("the mark is somebody's")]
    }

    #[inline(never)]
    fn check(&self, address: u64, earlier: (Mark, Use), now: (Mark, Use), knowledge: &Knowledge) -> Checked {
        let (theirs, mine, lane) = (self.visit(earlier.0), self.visit(now.0), now.0.lane());
        let ((agent, time), clock) = (theirs.by, knowledge.clock(1 << lane));
        let stamp = Stamp::new(time, earlier.0.lane());
        let publishes = |release: &Release| {
            clock.additions_seen(release.counter) >= release.count && release.clock.of(agent).covers(stamp)
        };
        let is_ordered = (theirs.path, mine.path) == (Path::Atomic, Path::Atomic)
            || (theirs.cluster == mine.cluster && knowledge.has_seen(lane, agent, stamp))
            || self.releases.get(&theirs.block).is_some_and(|releases| releases.iter().any(publishes));
        let (kind, fault) = match is_ordered {
            false => (FaultKind::Race, "races with"),
            // The builder's proxy fence covers shared memory only.
            true if mine.path == Path::Tma && theirs.path != Path::Tma && earlier.1 == Use::Write => {
                (FaultKind::MissingFence, "is TMA's, and no proxy fence orders it after")
            }
            true => return Ok(()),
        };
        let [other, own] = [earlier.1, now.1].map(|how| if how == Use::Read { "read" } else { "write" });
        let (block, thread, source) = (theirs.block, 32 * theirs.warp + earlier.0.lane() as u32, theirs.source);
        let who = format_args!("block {block}, thread {thread}, at {}:{}", source.file(), source.line());
        trap(kind, format_args!("a {own} of global memory at {address:#x} {fault} a {other} by {who}"))
    }
}
