//! A block's shared memory, and who last wrote and read each part of it.

use std::ops::Range;

use crate::clock::{Agent, Knowledge, Role, Stamp, Time, Timeline};
use crate::fault::{Checked, FaultKind, check_aligned, trap};

/// What TMA and wgmma move at once, in bytes, for which their reads are recorded.
pub(crate) const CHUNK: usize = 16;

/// Where the 128-byte swizzle puts an address.
#[inline(always)]
pub(crate) fn swizzled(address: u32) -> u32 {
    address ^ (address >> 3 & 0x70)
}

/// One agent's last read of each part.
#[derive(Default)]
struct Reads {
    agent: Agent,
    /// Each stamp is for `1 << shift` bytes.
    shift: u32,
    stamps: Vec<Stamp>,
    /// No stamp is later.
    latest: Time,
}

/// An index into [`SharedMemory::reads`].
#[derive(Clone, Copy)]
pub(crate) struct Reader(usize);

/// The thread that makes an access, or starts it.
#[derive(Clone, Copy)]
pub(crate) struct Accessor<'a> {
    pub knowledge: &'a Knowledge,
    pub lane: usize,
    pub timeline: &'a Timeline,
}

#[derive(Default)]
pub(crate) struct SharedMemory {
    /// The address of the first byte.
    pub base: u32,
    bytes: usize,
    /// Writes and threads' reads are recorded in cells of `1 << cell_shift` bytes: one if the kernel needs that,
    /// and otherwise two, which halves the work.
    cell_shift: u32,
    pub data: Vec<u8>,
    write_stamps: Vec<Stamp>,
    writers: Vec<Agent>,
    reads: Vec<Reads>,
    /// How many of `reads` belong to this block. The rest are kept for their memory.
    readers: usize,
    /// Those of `reads` that the write in hand has to look at.
    suspects: Vec<usize>,
    /// Earlier stamps were left by other blocks.
    start: Time,
    /// The whole block has met since every thread's write before this time.
    pub settled: Time,
}

impl SharedMemory {
    pub fn restart(&mut self, base: u32, bytes: usize, has_single_bytes: bool, start: Time) {
        (self.base, self.bytes, self.start, self.settled, self.readers) = (base, bytes, start, start, 0);
        self.cell_shift = u32::from(!has_single_bytes);
        let cells = bytes.div_ceil(1 << self.cell_shift).max(self.writers.len());
        self.data.resize(bytes.max(self.data.len()), 0);
        self.write_stamps.resize(cells, Stamp::default());
        self.writers.resize(cells, Agent::default());
    }

    /// The offset of an access, which must be aligned and in bounds.
    #[inline(always)]
    pub fn offset(&self, address: u32, bytes: usize, alignment: usize) -> Checked<usize> {
        let offset = address.wrapping_sub(self.base) as usize;
        if offset.saturating_add(bytes) > self.bytes {
            let (offset, size) = (offset as i32, self.bytes);
            return trap(
                FaultKind::OutOfBounds,
                format_args!("{bytes} bytes at offset {offset} of {size} of shared memory"),
            );
        }
        check_aligned("the shared address", address.into(), alignment as u64)?;
        Ok(offset)
    }

    /// The record of `agent`'s reads at `time`, which is kept by chunks if they are `asynchronous`.
    pub fn reader(&mut self, agent: Agent, time: Time, asynchronous: bool) -> Reader {
        let index = self.reads[..self.readers].iter().position(|reads| reads.agent == agent).unwrap_or_else(|| {
            if self.reads.len() == self.readers {
                self.reads.push(Reads::default());
            }
            let reads = &mut self.reads[self.readers];
            (reads.agent, reads.shift) = (agent, if asynchronous { CHUNK.ilog2() } else { self.cell_shift });
            let parts = (self.bytes >> reads.shift) + 1;
            if reads.stamps.len() < parts {
                reads.stamps.resize(parts, Stamp::default());
            }
            self.readers += 1;
            self.readers - 1
        });
        self.reads[index].latest = time;
        Reader(index)
    }

    /// Checks and records a thread's read of `BYTES` bytes.
    #[inline(always)]
    pub fn read<const BYTES: usize>(&mut self, offset: usize, reader: Reader, by: Accessor<'_>) -> Checked {
        // In each arm the number of cells is a constant.
        match self.cell_shift {
            0 => self.read_cells(offset, BYTES, reader, by),
            _ => self.read_cells(offset / 2, BYTES / 2, reader, by),
        }
    }

    #[inline(always)]
    fn read_cells(&mut self, first: usize, cells: usize, reader: Reader, by: Accessor<'_>) -> Checked {
        let (start, settled) = (Stamp::new(self.start, 0), Stamp::new(self.settled, 0));
        let is_settled = |all, stamp: &Stamp| all & (stamp.0.wrapping_sub(start.0) < settled.0.wrapping_sub(start.0));
        if !self.write_stamps[first..][..cells].iter().fold(true, is_settled) {
            self.check_writes_seen(first..first + cells, "a read", by, false)?;
        }
        let mine = Stamp::new(by.knowledge.time, by.lane).0;
        for Stamp(last) in &mut self.reads[reader.0].stamps[first..][..cells] {
            let is_other_lane = (*last ^ mine).wrapping_sub(1) < (1 << Stamp::LANE_BITS) - 1;
            *last = if is_other_lane { mine | Stamp::MANY_LANES } else { mine };
        }
        Ok(())
    }

    /// Checks and records a read of one chunk by TMA or wgmma, and gives its bytes.
    pub fn read_chunk(&mut self, address: u32, reader: Reader, what: &str, by: Accessor<'_>) -> Checked<[u8; CHUNK]> {
        let offset = self.offset(address, CHUNK, CHUNK)?;
        let cells = self.cells(offset..offset + CHUNK);
        // A copy writes whole chunks, so that its first cell speaks for all that are stamped alike.
        let stamps = &self.write_stamps[cells.clone()];
        let is_copied = stamps[0].0 & Stamp::ASYNCHRONOUS != 0 && stamps.iter().all(|stamp| *stamp == stamps[0]);
        self.check_writes_seen(if is_copied { cells.start..cells.start + 1 } else { cells }, what, by, true)?;
        let reads = &mut self.reads[reader.0];
        reads.stamps[offset / CHUNK] = Stamp::new(reads.latest, 0);
        Ok(*self.data[offset..].first_chunk().expect("the offset is in bounds"))
    }

    #[inline(never)]
    fn check_writes_seen(&self, cells: Range<usize>, what: &str, by: Accessor<'_>, needs_fence: bool) -> Checked {
        for cell in cells {
            let (stamp, writer, offset) = (self.write_stamps[cell], self.writers[cell], cell << self.cell_shift);
            if stamp.time() < self.start {
                return trap(
                    FaultKind::Unwritten,
                    format_args!("{what} of shared offset {offset}, which nothing wrote"),
                );
            }
            if !by.knowledge.has_seen(by.lane, writer, stamp) {
                return conflict(what, offset, "write", by.timeline.role(writer), stamp);
            }
            let is_fenced = || stamp.time() <= by.knowledge.clock(1 << by.lane).of(writer).fenced;
            // What `cp.async` writes needs the fence as a thread's store does.
            if needs_fence && !matches!(by.timeline.role(writer), Role::TensorLoads { .. }) && !is_fenced() {
                let detail =
                    format_args!("{what} of shared offset {offset}, with no proxy fence since a thread wrote it");
                return trap(FaultKind::MissingFence, detail);
            }
        }
        Ok(())
    }

    /// Comes before each instruction's calls to [`Self::write`], and rules out the agents whose reads the
    /// warp has all seen.
    pub fn prepare_writes(&mut self, knowledge: &Knowledge, mask: u32) {
        let clock = if mask.is_power_of_two() { knowledge.clock(mask) } else { &knowledge.common };
        let is_suspect = |&index: &usize| self.reads[index].latest > clock.of(self.reads[index].agent).all;
        self.suspects.clear();
        self.suspects.extend((0..self.readers).filter(is_suspect));
    }

    /// Checks and makes a write, and records it as `writer`'s.
    #[inline(always)]
    pub fn write(&mut self, offset: usize, data: &[u8], record: (Agent, Stamp), by: Accessor<'_>) -> Checked {
        match self.cell_shift {
            0 => self.write_cells([offset, offset, data.len()], data, record, by),
            _ => self.write_cells([offset, offset / 2, data.len() / 2], data, record, by),
        }
    }

    /// Checks that TMA may overwrite `bytes`, which it is ordered to do after their last use: what threads did to them
    /// must also have passed a proxy fence.
    pub fn check_fenced(&self, bytes: Range<usize>, by: Accessor<'_>) -> Checked {
        let clock = by.knowledge.clock(1 << by.lane);
        let unfenced = |cell: usize, what: &str| {
            let offset = cell << self.cell_shift;
            trap(FaultKind::MissingFence, format_args!("a tensor load to shared offset {offset}, with no {what}"))
        };
        for reads in &self.reads[..self.readers] {
            let Role::Warp { warp } = by.timeline.role(reads.agent) else { continue };
            let first_unfenced = self.start.max(clock.of(reads.agent).drained + 1);
            let is_pending = |&cell: &usize| {
                let read = reads.stamps[cell];
                read.time() >= first_unfenced && by.knowledge.has_seen(by.lane, reads.agent, read)
            };
            if reads.latest >= first_unfenced
                && let Some(cell) = self.cells(bytes.clone()).find(is_pending)
            {
                return unfenced(cell, &format!("proxy fence by warp {warp} since it read that"));
            }
        }
        let is_pending = |&cell: &usize| {
            let (write, writer) = (self.write_stamps[cell], self.writers[cell]);
            matches!(by.timeline.role(writer), Role::Warp { .. } | Role::Copies { .. })
                && write.time() > clock.of(writer).fenced
                && by.knowledge.has_seen(by.lane, writer, write)
        };
        let mut written = self.cells(bytes).filter(|&cell| self.write_stamps[cell].time() >= self.start);
        written.find(is_pending).map_or(Ok(()), |cell| unfenced(cell, "proxy fence since a thread wrote it"))
    }

    /// Records bytes that a copy wrote as `writer`'s from now on.
    pub fn hand_over(&mut self, bytes: Range<usize>, (writer, stamp): (Agent, Stamp)) {
        let cells = self.cells(bytes);
        self.write_stamps[cells.clone()].fill(stamp);
        self.writers[cells].fill(writer);
    }

    fn cells(&self, bytes: Range<usize>) -> Range<usize> {
        bytes.start >> self.cell_shift..bytes.end >> self.cell_shift
    }

    #[inline(always)]
    fn write_cells(
        &mut self,
        [offset, first, cells]: [usize; 3],
        data: &[u8],
        (writer, stamp): (Agent, Stamp),
        by: Accessor<'_>,
    ) -> Checked {
        if latest(&self.write_stamps[first..][..cells]) >= Stamp::new(self.settled, 0) {
            self.check_overwrite(offset, data, (writer, stamp), by)?;
        }
        for &suspect in &self.suspects {
            let reads = &self.reads[suspect];
            let parts = &reads.stamps[offset >> reads.shift..=(offset + data.len() - 1) >> reads.shift];
            if latest(parts).time() >= self.start {
                let is_unseen =
                    |read: &&Stamp| read.time() >= self.start && !by.knowledge.has_seen(by.lane, reads.agent, **read);
                if let Some(&read) = parts.iter().find(is_unseen) {
                    return conflict("a write", offset, "read", by.timeline.role(reads.agent), read);
                }
            }
        }
        self.write_stamps[first..][..cells].fill(stamp);
        self.writers[first..][..cells].fill(writer);
        self.data[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    #[inline(never)]
    fn check_overwrite(&self, offset: usize, data: &[u8], (agent, now): (Agent, Stamp), by: Accessor<'_>) -> Checked {
        for cell in self.cells(offset..offset + data.len()) {
            let (stamp, writer) = (self.write_stamps[cell], self.writers[cell]);
            if stamp.time() < self.start || by.knowledge.has_seen(by.lane, writer, stamp) {
                continue;
            }
            // Lanes of one warp often store one value in one place, and the order cannot matter.
            let is_same_turn = writer == agent && agent == by.knowledge.agent && stamp.time() == now.time();
            if !(is_same_turn && self.data[offset..][..data.len()] == *data) {
                return conflict("a write", cell << self.cell_shift, "write", by.timeline.role(writer), stamp);
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn latest(stamps: &[Stamp]) -> Stamp {
    Stamp(stamps.iter().fold(0, |latest, stamp| latest.max(stamp.0)))
}

#[cold]
fn conflict(what: &str, offset: usize, other: &str, role: Role, stamp: Stamp) -> Checked {
    let (kind, reason) = match (role, stamp.lane()) {
        (Role::Warp { warp }, Some(lane)) => {
            (FaultKind::Race, format!("races with a {other} by thread {}", 32 * warp + lane))
        }
        (Role::Warp { warp }, None) => (FaultKind::Race, format!("races with a {other} by lanes of warp {warp}")),
        (Role::Products { warp }, _) => {
            (FaultKind::MissingWait, format!("is not ordered after the wait for warp {warp}'s wgmma, which reads it"))
        }
        (Role::Copies { warp }, lane) => {
            let thread = 32 * warp + lane.unwrap_or(0);
            (FaultKind::MissingWait, format!("is not ordered after the wait for thread {thread}'s copy to it"))
        }
        (Role::TensorStores { thread }, _) => {
            (FaultKind::MissingWait, format!("is not ordered after the wait for thread {thread}'s tensor store of it"))
        }
        (Role::TensorLoads { barrier }, _) => (
            FaultKind::MissingWait,
            format!("is not ordered after a wait for the tensor load to it, on the mbarrier at offset {barrier}"),
        ),
        (Role::Mbarriers | Role::PreviousGrid, _) => (FaultKind::BarrierMisuse, "overlaps an mbarrier".into()),
    };
    trap(kind, format_args!("{what} of shared offset {offset} {reason}"))
}
