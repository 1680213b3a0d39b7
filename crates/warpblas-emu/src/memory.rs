//! Global memory: host allocations, and which of their bytes have been written.

use std::alloc::{self, Layout};
use std::ops::Range;
use std::ptr::NonNull;

use crate::fault::{Checked, Fault, FaultKind, trap};

const ALIGNMENT: usize = 256;
/// What fresh memory holds: a NaN in every floating-point type.
const GARBAGE: u8 = 0xFF;

/// Who can touch an allocation besides kernels and copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// Nobody, so the emulator knows which bytes have been written.
    Device,
    /// The host, for which a copy to it is meant. All of it counts as written.
    Pinned,
    /// The host. All of it counts as written.
    Unified,
}

/// A block of host memory. No other can be given its address until this is dropped.
///
/// The data has a gap on each side. For device memory, a flag for each byte follows.
#[derive(Debug)]
pub struct Allocation {
    block: NonNull<u8>,
    layout: Layout,
    data_at: usize,
    flags_at: usize,
    bytes: usize,
    residence: Residence,
}

// SAFETY: it owns its block, as a `Box` would.
unsafe impl Send for Allocation {}

impl Allocation {
    fn new(residence: Residence, bytes: usize) -> Option<Self> {
        // Wide enough for the row after a matrix's last. The pages of a large gap are never touched.
        let gap = bytes.clamp(4096, 16 << 20);
        let flags_at = bytes.checked_add(2 * gap + ALIGNMENT)?;
        let flags = if residence == Residence::Device { bytes } else { 0 };
        let layout = Layout::array::<u8>(flags_at.checked_add(flags)?).ok()?;
        // SAFETY: the layout is not empty.
        let block = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        let start = block.as_ptr().expose_provenance();
        let data_at = (start + gap).next_multiple_of(ALIGNMENT) - start;
        let mut allocation = Self { block, layout, data_at, flags_at, bytes, residence };
        if residence != Residence::Device {
            allocation.span(0..bytes).data.fill(GARBAGE);
        }
        Some(allocation)
    }

    /// The size that was asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Who can touch it.
    pub fn residence(&self) -> Residence {
        self.residence
    }

    #[inline(always)]
    fn address(&self) -> u64 {
        (self.block.addr().get() + self.data_at) as u64
    }

    #[inline(always)]
    fn range_of(&self, address: u64, bytes: usize) -> Option<Range<usize>> {
        let start = usize::try_from(address.wrapping_sub(self.address())).ok()?;
        Some(start..start.checked_add(bytes).filter(|&end| end <= self.bytes)?)
    }

    /// Only the bytes named are borrowed, as the host may be using their neighbours.
    #[inline(always)]
    fn span(&mut self, range: Range<usize>) -> Span<'_> {
        assert!(range.start <= range.end && range.end <= self.bytes);
        let part = |at: usize| {
            // SAFETY: the data and the flags each have `bytes` initialised bytes in the block, and do not
            // overlap. Whoever gives the host an address keeps it off bytes that queued work uses.
            unsafe { std::slice::from_raw_parts_mut(self.block.as_ptr().add(at + range.start), range.len()) }
        };
        Span { data: part(self.data_at), written: (self.residence == Residence::Device).then(|| part(self.flags_at)) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the block came from `alloc_zeroed` with this layout.
        unsafe { alloc::dealloc(self.block.as_ptr(), self.layout) };
    }
}

struct Span<'a> {
    data: &'a mut [u8],
    /// 1 for each byte that has been written, and 0 for the others.
    written: Option<&'a mut [u8]>,
}

/// All the memory that kernels can reach. Its addresses are the host's.
#[derive(Debug, Default)]
pub struct Memory {
    /// By address.
    allocations: Vec<Allocation>,
    /// The last one used, which is nearly always the next.
    recent: usize,
}

impl Memory {
    /// The address of `bytes` new bytes, a multiple of 256, unless the host has none.
    pub fn allocate(&mut self, residence: Residence, bytes: usize) -> Option<u64> {
        let allocation = Allocation::new(residence, bytes)?;
        let address = allocation.address();
        self.allocations.insert(self.count_up_to(address), allocation);
        Some(address)
    }

    /// Puts the allocation that starts at `address` out of reach.
    pub fn remove(&mut self, address: u64) -> Option<Allocation> {
        let index = self.allocations.binary_search_by_key(&address, Allocation::address).ok()?;
        Some(self.allocations.remove(index))
    }

    /// Those that have not been removed.
    pub fn allocations(&self) -> &[Allocation] {
        &self.allocations
    }

    /// That of the allocation which holds `address`.
    pub fn residence_at(&self, address: u64) -> Option<Residence> {
        let allocation = &self.allocations[self.count_up_to(address).checked_sub(1)?];
        allocation.range_of(address, 1).map(|_| allocation.residence)
    }

    /// Bytes for the host, all of which must have been written.
    pub fn read(&mut self, address: u64, bytes: usize) -> Result<&[u8], Fault> {
        outside_kernels(self.load(address, bytes))
    }

    /// Copies from the host.
    pub fn write(&mut self, address: u64, source: &[u8]) -> Result<(), Fault> {
        outside_kernels(self.store(address, source.len()).map(|data| data.copy_from_slice(source)))
    }

    /// Sets bytes to zero.
    pub fn zero(&mut self, address: u64, bytes: usize) -> Result<(), Fault> {
        outside_kernels(self.store(address, bytes).map(|data| data.fill(0)))
    }

    /// Copies between allocations. Bytes that nothing wrote stay so, but may not go to pinned memory.
    pub fn copy(&mut self, source: u64, destination: u64, bytes: usize) -> Result<(), Fault> {
        outside_kernels(self.carry(source, destination, bytes))
    }

    fn carry(&mut self, source: u64, destination: u64, bytes: usize) -> Checked {
        self.span(destination, bytes)?;
        if self.allocations[self.recent].residence == Residence::Pinned {
            self.load(source, bytes)?;
        }
        let from = self.span(source, bytes)?;
        let (data, written) = (from.data.to_vec(), from.written.map(|flags| flags.to_vec()));
        let to = self.span(destination, bytes)?;
        to.data.copy_from_slice(&data);
        match (written, to.written) {
            (Some(from), Some(to)) => to.copy_from_slice(&from),
            (None, Some(to)) => to.fill(1),
            (Some(from), None) => {
                to.data.iter_mut().zip(from).filter(|(_, flag)| *flag == 0).for_each(|(byte, _)| *byte = GARBAGE);
            }
            (None, None) => {}
        }
        Ok(())
    }

    /// Bytes to read, all of which must have been written.
    #[inline(always)]
    pub(crate) fn load(&mut self, address: u64, bytes: usize) -> Checked<&[u8]> {
        let Span { data, written } = self.span(address, bytes)?;
        if let Some(written) = written
            && written.iter().fold(1, |all, flag| all & flag) == 0
        {
            let first = address + written.iter().take_while(|&&flag| flag == 1).count() as u64;
            return trap(
                FaultKind::Unwritten,
                format_args!("a read of global memory at {first:#x}, which nothing wrote"),
            );
        }
        Ok(data)
    }

    /// Bytes that the caller will write.
    #[inline(always)]
    pub(crate) fn store(&mut self, address: u64, bytes: usize) -> Checked<&mut [u8]> {
        let Span { data, written } = self.span(address, bytes)?;
        if let Some(written) = written {
            written.fill(1);
        }
        Ok(data)
    }

    /// Checks that the bytes exist, and leaves them as they are.
    pub(crate) fn reach(&mut self, address: u64, bytes: usize) -> Checked {
        self.span(address, bytes).map(drop)
    }

    #[inline(always)]
    fn span(&mut self, address: u64, bytes: usize) -> Checked<Span<'_>> {
        let range = match self.allocations.get(self.recent).and_then(|recent| recent.range_of(address, bytes)) {
            Some(range) => range,
            None => self.search(address, bytes)?,
        };
        Ok(self.allocations[self.recent].span(range))
    }

    #[inline(never)]
    fn search(&mut self, address: u64, bytes: usize) -> Checked<Range<usize>> {
        self.recent = self.count_up_to(address).saturating_sub(1);
        if let Some(range) = self.allocations.get(self.recent).and_then(|found| found.range_of(address, bytes)) {
            return Ok(range);
        }
        let is_in_block =
            |near: &&Allocation| address.wrapping_sub(near.block.addr().get() as u64) < near.layout.size() as u64;
        let place = match self.allocations.iter().find(is_in_block) {
            Some(near) => {
                format!("at offset {} of an allocation of {}", address.wrapping_sub(near.address()) as i64, near.bytes)
            }
            None => "in no allocation, or in one that has been freed".into(),
        };
        trap(FaultKind::OutOfBounds, format_args!("{bytes} bytes of global memory at {address:#x}, {place}"))
    }

    fn count_up_to(&self, address: u64) -> usize {
        self.allocations.partition_point(|allocation| allocation.address() <= address)
    }
}

fn outside_kernels<T>(result: Checked<T>) -> Result<T, Fault> {
    result.map_err(|trap| trap.into_fault(None, None))
}
