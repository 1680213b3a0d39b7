//! Every size that the factorisations are tuned by.

use warpblas_core::{DType, Lu, Operand, Qr};
use warpblas_ptx::ir::{Capability, Target};

use super::team::Team;
use crate::Gpu;

/// The teams for panels, by height. More threads would spend longer on meeting than they save.
const TEAMS: [Team; 6] = [
    Team { blocks: 1, threads: 128, rows: 1 },
    Team::CHUNK,
    Team { blocks: 8, threads: 256, rows: 1 },
    Team { blocks: 16, threads: 256, rows: 2 },
    Team { blocks: 16, threads: 256, rows: 4 },
    Team { blocks: 16, threads: 256, rows: 8 },
];

/// The bytes of a panel that a thread keeps: half of its registers.
const HELD_BYTES: u32 = 512;

/// Fewer swaps do not repay a launch that traces them.
pub(super) const FEWEST_TRACED: usize = 512;

impl Team {
    /// The team for each chunk of a panel of QR that is too tall for any.
    pub(super) const CHUNK: Self = Self { blocks: 1, threads: 256, rows: 2 };

    /// Those that have a lane for each row, and keep a square matrix of that order.
    pub(super) fn tiny(dtype: DType) -> impl Iterator<Item = Self> {
        let orders = [4, 8, 16, 32].into_iter().filter(move |&order| order <= Qr::widest(dtype) as u32);
        orders.map(|threads| Self { blocks: 1, threads, rows: 1 })
    }

    pub(super) fn for_lu() -> impl Iterator<Item = Self> {
        TEAMS.into_iter()
    }

    /// Narrower panels take more launches than chunks do.
    pub(super) fn for_qr(dtype: DType) -> impl Iterator<Item = Self> {
        TEAMS.into_iter().filter(move |team| team.qr_width(dtype) >= 16)
    }

    /// The columns that LU keeps in registers at a time.
    pub(super) fn strip(self, dtype: DType) -> u32 {
        // Each row has its address and its position too, which leave no room for more elements of 4 bytes than of 8.
        (HELD_BYTES / self.rows / dtype.bytes().max(8) as u32).min(16)
    }

    /// The most columns of a panel of QR.
    pub(super) fn qr_width(self, dtype: DType) -> u32 {
        (HELD_BYTES / self.rows / dtype.bytes() as u32).min(Qr::widest(dtype) as u32).min(self.threads)
    }

    pub(super) fn runs_on(self, gpu: Gpu) -> bool {
        self.blocks == 1 || gpu.runs(Target::Sm90a)
    }

    /// A cluster lies in one of a GPU's eight groups of multiprocessors, which come in pairs. So with more than 112 one
    /// group has room for 16 blocks. A slice of a GPU is sure of only 8.
    pub(super) fn fits(self, gpu: Gpu) -> bool {
        self.runs_on(gpu) && (self.blocks <= 8 || gpu.multiprocessors > 112)
    }
}

/// How a factorisation is cut up. Each size is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocking {
    /// The columns of a panel, in the place of what suits its height.
    pub panel: Option<usize>,
    /// The columns that are factored before the rest of the matrix is updated: in QR, and whenever it looks ahead.
    pub block: usize,
    /// Whether each block is factored on a second stream, during the update for the one before. A batch never is.
    pub looks_ahead: bool,
    /// The most columns in which each panel of LU makes its swaps at once. That saves launches, but wider ranges are
    /// swapped with less traffic when many pivots come together.
    pub swapped_at_once: usize,
}

impl Blocking {
    /// For this matrix, which is a triangle if it is Cholesky's. `None` is the CPU.
    pub fn new(gpu: Option<Gpu>, a: &Operand) -> Self {
        if gpu.is_none() {
            return Self { panel: Some(8), block: 64, looks_ahead: false, swapped_at_once: 32 };
        }
        // Cholesky's panels are short, so a large matrix gains more from the deeper products of the plain recursion.
        let (order, orders) = (a.rows.min(a.cols), if a.is_general() { 2048..usize::MAX } else { 4096..12288 });
        // Products in 32 bits keep every multiprocessor until they end, so nothing could run beside them.
        let looks_ahead = a.dtype.real() == DType::F64 && orders.contains(&order);
        Self { panel: None, block: if order >= 6144 { 512 } else { 256 }, looks_ahead, swapped_at_once: 2048 }
    }

    /// Whether the updates of a factorisation that looks ahead may run on the INT8 tensor cores. Hopper's kernel for those keeps
    /// every multiprocessor until it ends, so no panel could be factored beside it.
    pub fn updates_with_residues(gpu: Option<Gpu>) -> bool {
        !gpu.is_some_and(|gpu| gpu.has(Capability::Wgmma))
    }

    /// The columns of a panel of LU with this many rows. A wider one makes fewer launches, and more work for its team.
    pub fn lu_panel(self, gpu: Option<Gpu>, rows: usize) -> usize {
        let team = gpu.and_then(|gpu| Team::for_lu().find(|team| team.fits(gpu) && rows <= team.height()));
        self.panel.unwrap_or(team.map_or(16, |team| 256 / team.rows as usize)).min(Lu::WIDEST)
    }

    /// The columns of a panel of QR with this many rows.
    pub fn qr_panel(self, gpu: Option<Gpu>, dtype: DType, rows: usize) -> usize {
        let team = gpu.and_then(|gpu| Team::for_qr(dtype).find(|team| team.fits(gpu) && rows <= team.height()));
        self.panel.unwrap_or(team.unwrap_or(Team::CHUNK).qr_width(dtype) as usize).min(Qr::widest(dtype))
    }
}
