//! Tensor copies between global and shared memory.
//!
//! A copy touches shared memory as it starts, but under its own agent: whoever is not ordered after the
//! wait for it is at fault, however long ago that was.

use std::ops::Range;

use warpblas_ptx::ir::Reg;
use warpblas_ptx::{Swizzle, TensorMap};

use super::Executor;
use crate::arithmetic::rounded_to_tf32;
use crate::clock::{Stamp, Time};
use crate::fault::{Checked, FaultKind, check_aligned, trap};
use crate::global::{Path, Use};
use crate::memory::Memory;
use crate::registers::{ALL_LANES, lanes};
use crate::shared::{Accessor, CHUNK, swizzled};
use crate::warp::{Delivery, Groups, TensorStores};

/// What a box's shared address must be a multiple of.
const BOX_ALIGNMENT: usize = 128;

/// One box of a tensor.
struct TensorBox {
    map: TensorMap,
    corner: [i64; 3],
}

impl TensorBox {
    fn row_bytes(&self) -> usize {
        (self.map.box_sizes[0] * self.map.element_bytes) as usize
    }

    fn bytes(&self) -> usize {
        self.row_bytes() * (self.map.box_sizes[1] * self.map.box_sizes[2]) as usize
    }

    /// The indices in the box, along `dimension`, that lie in the tensor.
    fn inside(&self, dimension: usize) -> Range<i64> {
        let clamp = |index: i64| (index - self.corner[dimension]).clamp(0, self.map.box_sizes[dimension].into());
        clamp(0)..clamp(self.map.sizes[dimension] as i64)
    }

    /// The part of each row that lies in the tensor: its global address, and its bytes in the packed box.
    fn runs(&self) -> impl Iterator<Item = (u64, Range<usize>)> {
        let (columns, element_bytes) = (self.inside(0), i64::from(self.map.element_bytes));
        let rows = if columns.is_empty() { 0..0 } else { self.inside(1) };
        let bytes = ((columns.end - columns.start) * element_bytes) as usize;
        self.inside(2).flat_map(move |z| rows.clone().map(move |y| [columns.start, y, z])).map(move |index| {
            let strides = [element_bytes as u64, self.map.strides[0], self.map.strides[1]];
            let step = |d: usize| ((self.corner[d] + index[d]) as u64).wrapping_mul(strides[d]);
            let row = (index[2] * i64::from(self.map.box_sizes[1]) + index[1]) as usize;
            let start = row * self.row_bytes() + (index[0] * element_bytes) as usize;
            ((0..3).map(step).fold(self.map.address, u64::wrapping_add), start..start + bytes)
        })
    }

    /// The shared address of chunk number `chunk` of a box at `start`.
    fn chunk_address(&self, start: u32, chunk: usize) -> u32 {
        let address = start + (chunk * CHUNK) as u32;
        if self.map.swizzle == Swizzle::Bytes128 { swizzled(address) } else { address }
    }
}

/// Writes to global memory the stores of the groups up to `last`.
pub(crate) fn deliver(stores: &mut TensorStores, last: Time, memory: &mut Memory) -> Checked {
    while let Some(Delivery { addresses, data, .. }) = stores.undelivered.pop_front_if(|next| next.group <= last) {
        for (&address, row) in addresses.iter().zip(data.chunks(data.len() / addresses.len())) {
            memory.store(address, row.len())?.copy_from_slice(row);
        }
    }
    Ok(())
}

impl Executor<'_> {
    fn tensor_box(&self, lane: usize, (map, coordinates): (u32, [Reg; 3])) -> Checked<TensorBox> {
        self.check_previous_grid_awaited(1 << lane)?;
        let map = self.launch.tensor_maps[map as usize];
        let corner = coordinates.map(|reg| i64::from(self.warp.registers.get::<i32>(reg)[lane]));
        check_aligned("the box's byte offset in its row", (corner[0] * i64::from(map.element_bytes)) as u64, 16)?;
        Ok(TensorBox { map, corner })
    }

    pub(super) fn tensor_load(
        &mut self,
        lane: usize,
        from: (u32, [Reg; 3]),
        dst: Reg,
        barrier: Reg,
        multicast: Option<u16>,
    ) -> Checked {
        let tensor_box = self.tensor_box(lane, from)?;
        let [dst, barrier] = [dst, barrier].map(|reg| self.warp.registers.get::<u32>(reg)[lane]);
        let start = self.blocks[self.warp.rank].shared.offset(dst, tensor_box.bytes(), BOX_ALIGNMENT)?;
        let mut packed = vec![0; tensor_box.bytes()];
        for (address, bytes) in tensor_box.runs() {
            packed[bytes.clone()].copy_from_slice(self.memory.load(address, bytes.len())?);
        }
        if tensor_box.map.rounds_to_tf32 {
            for word in packed.as_chunks_mut().0 {
                *word = rounded_to_tf32(u32::from_le_bytes(*word)).to_le_bytes();
            }
        }
        for rank in lanes(multicast.map_or(1 << self.warp.rank, u32::from)) {
            let index = self.find_mbarrier(lane, rank, barrier)?;
            let (block, knowledge) = (&mut self.blocks[rank], &self.warp.knowledge);
            let barrier = &mut block.mbarriers[index];
            if !barrier.is_fenced {
                return trap(
                    FaultKind::MissingFence,
                    "no fence has followed the initialisation of the copy's mbarrier",
                );
            }
            let (agent, stamp) = (barrier.copies.0, Stamp(Stamp::new(barrier.copies.1, 0).0 | Stamp::ASYNCHRONOUS));
            let by = Accessor { knowledge, lane, timeline: self.timeline };
            block.shared.check_fenced(start..start + packed.len(), by)?;
            block.shared.prepare_writes(knowledge, 1 << lane);
            for (chunk, data) in packed.as_chunks::<CHUNK>().0.iter().enumerate() {
                // Shared memory starts at a multiple of 1024, so an offset swizzles as its address does.
                let offset = tensor_box.chunk_address(start as u32, chunk) as usize;
                block.shared.write(offset, data, (agent, stamp), by)?;
            }
            barrier.count(0, -(packed.len() as i64), self.timeline)?;
            self.send(lane, rank, agent, stamp);
            let mark = self.visit_global(Path::Tma, Some((agent, stamp.time()))).in_lane(lane);
            for (address, bytes) in tensor_box.runs() {
                self.global.touch(address, bytes.len(), Use::Read, mark, &self.warp.knowledge)?;
            }
        }
        Ok(())
    }

    pub(super) fn tensor_store(&mut self, lane: usize, to: (u32, [Reg; 3]), src: Reg) -> Checked {
        let mut tensor_box = self.tensor_box(lane, to)?;
        if tensor_box.map.rounds_to_tf32 {
            return trap(FaultKind::Unmodelled, "a tensor store through a map that rounds");
        }
        // The hardware stores whole chunks, so a row that ends inside one is overrun.
        let TensorMap { sizes: [columns, ..], element_bytes, .. } = &mut tensor_box.map;
        *columns = columns.next_multiple_of(CHUNK as u64 / u64::from(*element_bytes));
        if tensor_box.corner.iter().any(|&coordinate| coordinate < 0) {
            let detail = format_args!("a tensor store cannot start at {:?}, below zero", tensor_box.corner);
            return trap(FaultKind::OutOfBounds, detail);
        }
        let (src, op) = (self.warp.registers.get::<u32>(src)[lane], self.warp.next);
        let Groups { agent, open: group, .. } = self.warp.tensor_stores(lane, self.timeline).groups;
        let mark = self.visit_global(Path::Tma, Some((agent, group))).in_lane(lane);
        let shared = &mut self.blocks[self.warp.rank].shared;
        shared.offset(src, tensor_box.bytes(), BOX_ALIGNMENT)?;
        let reader = shared.reader(agent, group, true);
        let by = Accessor { knowledge: &self.warp.knowledge, lane, timeline: self.timeline };
        let mut delivery = Delivery { group, addresses: Vec::new(), data: Vec::new() };
        for (address, bytes) in tensor_box.runs() {
            self.memory.reach(address, bytes.len())?;
            self.global.touch(address, bytes.len(), Use::Write, mark, by.knowledge)?;
            delivery.addresses.push(address);
            for start in bytes.step_by(CHUNK) {
                let chunk =
                    shared.read_chunk(tensor_box.chunk_address(src, start / CHUNK), reader, "a tensor store", by)?;
                delivery.data.extend(&chunk[..]);
            }
        }
        let stores = self.warp.tensor_stores(lane, self.timeline);
        stores.last = Some((group, op));
        if !delivery.addresses.is_empty() {
            stores.undelivered.push_back(delivery);
        }
        Ok(())
    }

    pub(super) fn wait_for_tensor_stores(&mut self, pending: u32, source_only: bool) -> Checked {
        for stores in self.warp.tensor_stores.iter_mut().filter(|stores| self.warp.mask >> stores.lane & 1 == 1) {
            let Some(finished) = stores.groups.finished(pending) else { continue };
            self.warp.knowledge.update(1 << stores.lane, |clock| clock.learn(stores.groups.agent, finished, ALL_LANES));
            if !source_only {
                deliver(stores, finished, self.memory)?;
            }
        }
        Ok(())
    }
}
