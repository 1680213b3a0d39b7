//! Warpgroup products: each warp works out its own 16 rows.
//!
//! A product is computed as it starts. Its registers and its tiles then stay busy until the wait.

use bytemuck::Pod;
use warpblas_ptx::ir::{Operand, Reg, Wgmma, WgmmaInput};

use super::panel::{Panel, Rows, panel_of};
use super::{Executor, uniform};
use crate::fault::{Checked, FaultKind, trap};
use crate::registers::{ALL_LANES, LANES, row_of};
use crate::shared::{Accessor, CHUNK, swizzled};
use crate::tensor_core::COLUMNS;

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
        let row_bytes = if is_transposed { 2 * extent.min(64) } else { 32 };
        if start % 1024 + row_bytes > 128 {
            return unmodelled("does not start within the first row of a swizzle pattern, at a multiple of 1024");
        }
        let uses_stride = is_transposed || extent > 8;
        if (uses_stride && stride_bytes % 1024 != 0) || (is_transposed && extent > 64 && leading_bytes % 1024 != 0) {
            return unmodelled("has an offset that is not a multiple of 1024 bytes");
        }
        Ok(Self { start, leading_bytes, stride_bytes, is_transposed })
    }

    /// The address, before the swizzle, of a byte of a row. A row runs along k unless the tile is transposed.
    fn address(&self, row: u32, byte: u32) -> u32 {
        self.start + byte / 128 * self.leading_bytes + row / 8 * self.stride_bytes + row % 8 * 128 + byte % 128
    }

    /// The panel from `first` on, out of the chunks that `read` gives for an address.
    fn panel<E: Pod, const DEPTH: usize>(
        &self,
        first: u32,
        read: &mut impl FnMut(u32) -> Checked<[u8; CHUNK]>,
    ) -> Checked<Panel<E, DEPTH>> {
        let mut chunks = [[[0; CHUNK]; COLUMNS]; 2];
        for (i, chunk) in (0..).zip(chunks.as_flattened_mut()) {
            let (row, byte) = if self.is_transposed { (i, 2 * first) } else { (first + i % 8, i / 8 * CHUNK as u32) };
            *chunk = read(swizzled(self.address(row, byte)))?;
        }
        Ok(if self.is_transposed { bytemuck::cast(chunks) } else { panel_of(&chunks) })
    }
}

impl Executor<'_> {
    pub(super) fn wgmma(&mut self, wgmma: &Wgmma) -> Checked {
        match wgmma.inputs[0].bytes() {
            1 => self.wgmma_as::<u8, 32>(wgmma),
            2 => self.wgmma_as::<u16, 16>(wgmma),
            _ => self.wgmma_as::<u32, 8>(wgmma),
        }
    }

    fn wgmma_as<E: Pod + Into<u32>, const DEPTH: usize>(&mut self, wgmma: &Wgmma) -> Checked {
        let warp = &mut *self.warp;
        let descriptor = |operand: Operand| uniform(warp.registers.read::<u64>(operand), "a descriptor");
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
        let mut read = |address| shared.read_chunk(window | address, reader, "a wgmma's read", by);
        let first_row = 16 * (warp.index % 4);
        let panels = match wgmma.a {
            WgmmaInput::Shared(a) => {
                let a = Tile::new(uniform(warp.registers.read::<u64>(a), "a descriptor")?, wgmma.a_transposed, 64)?;
                [a.panel(first_row, &mut read)?, a.panel(first_row + 8, &mut read)?]
            }
            WgmmaInput::Registers(a) => {
                let chunks = |reg| bytemuck::cast::<[u32; LANES], [[u8; CHUNK]; COLUMNS]>(*warp.registers.get(reg));
                [[a[0], a[2]], [a[1], a[3]]].map(|pair| panel_of(&pair.map(chunks)))
            }
        };
        let rows = Rows::<E, DEPTH>::new(wgmma.inputs, panels);
        for (first_column, registers) in (0..).step_by(COLUMNS).zip(wgmma.accumulator.as_chunks::<4>().0) {
            let mut sums = registers.map(|reg| if accumulate { *warp.registers.get(reg) } else { [0.0; LANES] });
            rows.multiply(&b.panel(first_column, &mut read)?, &mut sums);
            registers.iter().zip(sums).for_each(|(&reg, sums)| *warp.registers.get_mut(reg) = sums);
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
