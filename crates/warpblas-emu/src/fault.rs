//! What the emulator reports.

use std::fmt::{self, Display};
use std::panic::Location;

/// The kinds of [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// An access outside every allocation, the block's shared memory or the cluster.
    OutOfBounds,
    /// An address that is not a multiple of what the instruction needs.
    Misaligned,
    /// A read of memory that nothing wrote.
    Unwritten,
    /// Two accesses to shared or global memory, one of them a write, with nothing to order them.
    Race,
    /// A use of what a copy or a wgmma reads or writes, before the wait for it.
    MissingWait,
    /// A proxy, wgmma or barrier-initialisation fence is missing.
    MissingFence,
    /// Only a part of a warp or a warpgroup ran an instruction that needs all of it.
    Divergence,
    /// A kernel that starts early touched global memory before it waited for the kernel ahead.
    EarlyAccess,
    /// A kernel let the next one start, or ended, before it waited for the kernel ahead.
    EarlyRelease,
    /// A block ended while a copy or another block could still use its shared memory.
    EarlyExit,
    /// No warp can go on, or a loop does not end.
    Deadlock,
    /// A barrier was given counts that do not fit together.
    BarrierMisuse,
    /// The assembler, the driver or the GPU would refuse this kernel, launch or tensor map.
    Refused,
    /// The hardware may allow this, but the emulator does not know what it does.
    Unmodelled,
}

/// The thread and the instruction at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The block's index in the grid.
    pub block: u32,
    /// The thread's index in the block.
    pub thread: u32,
    /// The line of Rust that made the instruction.
    pub source: &'static Location<'static>,
}

/// Something that would go wrong on a GPU, or could.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Fault {
    /// The kind, to match on.
    pub kind: FaultKind,
    /// The kernel's name, unless a copy is at fault.
    pub kernel: Option<String>,
    /// Where it happened, if a kernel was running.
    pub place: Option<Place>,
    /// What happened, with the numbers involved.
    pub detail: String,
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(kernel) = &self.kernel {
            write!(f, "kernel {kernel}")?;
            if let Some(Place { block, thread, source }) = self.place {
                write!(f, ", block {block}, thread {thread}, at {}:{}", source.file(), source.line())?;
            }
            f.write_str(": ")?;
        }
        write!(f, "{:?}: {}", self.kind, self.detail)
    }
}

/// A fault on its way up to the code that knows the kernel and the instruction.
#[derive(Debug)]
pub(crate) struct Trap {
    pub kind: FaultKind,
    /// Without one, the first active lane is blamed.
    pub lane: Option<usize>,
    pub detail: String,
}

pub(crate) type Checked<T = ()> = Result<T, Box<Trap>>;

#[cold]
#[inline(never)]
pub(crate) fn trap<T>(kind: FaultKind, detail: impl Display) -> Checked<T> {
    Err(Box::new(Trap { kind, lane: None, detail: detail.to_string() }))
}

impl Trap {
    pub fn in_lane(mut self: Box<Self>, lane: usize) -> Box<Self> {
        self.lane = Some(lane);
        self
    }

    pub fn into_fault(self, kernel: Option<&str>, place: Option<Place>) -> Fault {
        Fault { kind: self.kind, kernel: kernel.map(str::to_owned), place, detail: self.detail }
    }
}

#[inline(always)]
pub(crate) fn check_aligned(what: &str, address: u64, alignment: u64) -> Checked {
    if address & (alignment - 1) != 0 {
        return trap(FaultKind::Misaligned, format_args!("{what} {address:#x} is not a multiple of {alignment}"));
    }
    Ok(())
}
