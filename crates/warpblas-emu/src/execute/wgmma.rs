//! Warpgroup products: each warp works out its own 16 rows.
//!
//! A product is computed as it starts. Its registers and its tiles then stay busy until the wait.

use warpblas_ptx::ir::{Operand, Reg, Wgmma};

use super::{Executor, uniform};
use crate::fault::{Checked, FaultKind, trap};
use crate::registers::{ALL_LANES, Registers, row_of};
use crate::shared::{Accessor, swizzled};
use crate::simd::vectorised;
use crate::tensor_core::{COLUMNS, DEPTH, Factors, multiply_add};

/// Eight rows of A or columns of B, by k.
type Panel = [[u16; COLUMNS]; DEPTH];

/// An operand in shared memory, with the 128-byte swizzle.
struct Tile {
    start: u32,
    /// Between 64-wide parts of m or n, if it is transposed.
    leading_bytes: u32,
    /// Between groups of eight 128-byte rows.
    stride_bytes: u32,
    is_transposed: bool,
}

impl Tile {
    /// `extent` is its m or n.
    fn new(descriptor: u64, is_transposed: bool, extent: u32) -> Checked<Self> {
        const FIELDS: u64 = 0x3FFF_3FFF_3FFF;
        const SWIZZLE_128: u64 = 1 << 62;
        let [start, leading_bytes, stride_bytes] = [0, 16, 32].map(|at| (descriptor >> at & 0x3FFF) as u32 * 16);
        let unmodelled = |what| trap(FaultKind::Unmodelled, format_args!("the descriptor {descriptor:#018x} {what}"));
        if descriptor & !FIELDS != SWIZZLE_128 {
            return unmodelled("has a base offset, reserved bits, or another swizzle than that of 128 bytes");
        }
        let row_bytes = if is_transposed { 2 * extent.min(64) } else { 2 * DEPTH as u32 };
        if start % 1024 + row_bytes > 128 {
            return unmodelled("does not start within the first row of a swizzle pattern, at a multiple of 1024");
        }
        let uses_stride = is_transposed || extent > 8;
        if (uses_stride && stride_bytes % 1024 != 0) || (is_transposed && extent > 64 && leading_bytes % 1024 != 0) {
            return unmodelled("has an offset that is not a multiple of 1024 bytes");
        }
        Ok(Self { start, leading_bytes, stride_bytes, is_transposed })
    }

    /// The address, before the swizzle, of the element at `index` along m or n and at `k`.
    fn address(&self, index: u32, k: u32) -> u32 {
        let (row, column) = if self.is_transposed { (k, index) } else { (index, k) };
        self.start + column / 64 * self.leading_bytes + row / 8 * self.stride_bytes + row % 8 * 128 + column % 64 * 2
    }

    /// The panel from `first` on, out of the chunks that `read` gives for an address.
    fn panel(&self, first: u32, read: &mut impl FnMut(u32) -> Checked<[u16; 8]>) -> Checked<Panel> {
        let mut panel = [[0; COLUMNS]; DEPTH];
        if self.is_transposed {
            for (k, row) in (0..).zip(&mut panel) {
                *row = read(swizzled(self.address(first, k)))?;
            }
        } else {
            for (k, half) in (0..).step_by(8).zip(panel.as_chunks_mut::<8>().0) {
                for i in 0..COLUMNS {
                    let chunk = read(swizzled(self.address(first + i as u32, k)))?;
                    half.iter_mut().zip(chunk).for_each(|(row, value)| row[i] = value);
                }
            }
        }
        Ok(panel)
    }
}

impl Executor<'_> {
    pub(super) fn wgmma(&mut self, wgmma: &Wgmma) -> Checked {
        let warp = &mut *self.warp;
        let descriptor = |operand: Operand| uniform(warp.registers.read::<u64>(operand), "a descriptor");
        let a = Tile::new(descriptor(wgmma.a)?, wgmma.a_transposed, 64)?;
        let b = Tile::new(descriptor(wgmma.b)?, wgmma.b_transposed, 2 * wgmma.accumulator.len() as u32)?;
        let accumulate = uniform(warp.registers.read::<u32>(wgmma.accumulate), "whether to accumulate")? & 1 == 1;

        let groups = warp.products(self.timeline);
        let (agent, group) = (groups.agent, groups.open);
        for &reg in &wgmma.accumulator {
            let state = &mut warp.accumulators[row_of(reg)];
            if state.fences_at_use == warp.wgmma_fences {
                let detail = "no wgmma fence since the kernel started or another instruction used the accumulator";
                return trap(FaultKind::MissingFence, detail);
            }
            state.group = group;
        }
        warp.products_started = (warp.products_started.0 + 1, warp.next);

        let shared = &mut self.blocks[warp.rank].shared;
        let reader = shared.reader(agent, group, true);
        let by = Accessor { knowledge: &warp.knowledge, lane: 0, timeline: self.timeline };
        // A descriptor has no room for the block's rank.
        let window = shared.base & 0xFF00_0000;
        let mut read = |address| shared.read_chunk(window | address, reader, "a wgmma's read", by).map(bytemuck::cast);
        let first_row = 16 * (warp.index % 4);
        let halves = [a.panel(first_row, &mut read)?, a.panel(first_row + 8, &mut read)?];
        let rows = std::array::from_fn(|row| Factors::new(wgmma.input, &halves[row / 8].map(|by_k| by_k[row % 8])));
        let a_contents = Contents::of(halves.as_flattened().as_flattened());
        for (first_column, sums) in (0..).step_by(COLUMNS).zip(wgmma.accumulator.as_chunks().0) {
            let panel = b.panel(first_column, &mut read)?;
            // Tiles of small problems are mostly the zeros that TMA fills in, and those need no arithmetic.
            if a_contents.gives_zeros_with(Contents::of(panel.as_flattened())) {
                for &reg in sums {
                    let before = if accumulate { *warp.registers.get::<f32>(reg) } else { [0.0; 32] };
                    *warp.registers.get_mut(reg) = before.map(|sum| sum + 0.0);
                }
            } else {
                multiply_panel(wgmma, &rows, &panel, &mut warp.registers, *sums, accumulate);
            }
        }
        Ok(())
    }

    pub(super) fn wait_for_products(&mut self, pending: u32) {
        let groups = self.warp.products(self.timeline);
        if let (agent, Some(finished)) = (groups.agent, groups.finished(pending)) {
            self.warp.knowledge.update(ALL_LANES, |clock| clock.learn(agent, finished, ALL_LANES));
        }
    }

    pub(super) fn use_accumulator(&mut self, reg: Reg) -> Checked {
        let warp = &mut *self.warp;
        let state = &mut warp.accumulators[row_of(reg)];
        if warp.products.as_ref().is_some_and(|groups| state.group > warp.knowledge.common.of(groups.agent).all) {
            return trap(FaultKind::MissingWait, "it uses an accumulator before the wait for its wgmma");
        }
        state.fences_at_use = warp.wgmma_fences;
        Ok(())
    }
}

/// What is sure of some 16-bit factors, of either type.
#[derive(Clone, Copy)]
struct Contents {
    zero: bool,
    finite: bool,
}

impl Contents {
    fn of(factors: &[u16]) -> Self {
        let largest = factors.iter().fold(0, |largest, bits| largest.max(bits & 0x7FFF));
        Self { zero: largest == 0, finite: largest < 0x7C00 }
    }

    fn gives_zeros_with(self, other: Self) -> bool {
        (self.zero && other.finite) || (other.zero && self.finite)
    }
}

/// Updates the 16 x 8 sums that four registers hold.
fn multiply_panel(
    wgmma: &Wgmma,
    rows: &[Factors<DEPTH>; 16],
    panel: &Panel,
    registers: &mut Registers,
    sums: [Reg; 4],
    accumulate: bool,
) {
    vectorised(
        #[inline(always)]
        || {
            let mut columns = [Factors::new(wgmma.input, &panel[0]); DEPTH];
            for k in 1..DEPTH {
                columns[k] = Factors::new(wgmma.input, &panel[k]);
            }
            for (pair, rows) in sums.as_chunks::<2>().0.iter().zip(rows.as_chunks::<8>().0) {
                let mut values = pair.map(|reg| if accumulate { *registers.get::<f32>(reg) } else { [0.0; 32] });
                for (row, factors) in rows.iter().enumerate() {
                    let mut line = [0.0; COLUMNS];
                    for j in 0..COLUMNS {
                        line[j] = values[j % 2][4 * row + j / 2];
                    }
                    multiply_add(factors, &columns, &mut line);
                    for j in 0..COLUMNS {
                        values[j % 2][4 * row + j / 2] = line[j];
                    }
                }
                *registers.get_mut(pair[0]) = values[0];
                *registers.get_mut(pair[1]) = values[1];
            }
        },
    );
}
