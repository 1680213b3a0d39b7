//! Threads' loads and stores.

use warpblas_ptx::ir::{Reg, Space, Width};

use super::Executor;
use crate::clock::{Agent, Stamp, Time};
use crate::fault::{Checked, FaultKind, check_aligned, trap};
use crate::global::{Mark, Path, Use, Visit};
use crate::registers::{LANES, lanes, map, width_of};
use crate::shared::Accessor;
use crate::simd::vectorised;

/// The bytes that each lane moves, from the start of its packet.
type Packets = [[u32; 4]; LANES];

impl Executor<'_> {
    pub(super) fn load(&mut self, space: Space, dst: &[Reg], address: Reg) -> Checked {
        vectorised(
            #[inline(always)]
            || {
                let (width, mut packets) = (width_of(dst[0]), [[0; 4]; LANES]);
                match width.bytes() as usize * dst.len() {
                    2 => self.gather::<2>(space, address, &mut packets),
                    4 => self.gather::<4>(space, address, &mut packets),
                    8 => self.gather::<8>(space, address, &mut packets),
                    _ => self.gather::<16>(space, address, &mut packets),
                }?;
                let (registers, mask) = (&mut self.warp.registers, self.warp.mask);
                for (i, &reg) in dst.iter().enumerate() {
                    match width {
                        Width::B64 => {
                            let value = |packet| bytemuck::cast::<[u32; 4], [u64; 2]>(packet)[i % 2];
                            registers.write(reg, mask, &map(&packets, value));
                        }
                        Width::B32 => registers.write(reg, mask, &map(&packets, |packet| packet[i % 4])),
                        _ => {
                            let value = |packet: [u32; 4]| packet[i / 2 % 2] >> (16 * (i % 2)) & 0xFFFF;
                            registers.write(reg, mask, &map(&packets, value));
                        }
                    }
                }
                Ok(())
            },
        )
    }

    pub(super) fn store(&mut self, space: Space, address: Reg, src: &[Reg]) -> Checked {
        vectorised(
            #[inline(always)]
            || {
                let (width, mut packets): (_, Packets) = (width_of(src[0]), [[0; 4]; LANES]);
                for (i, &reg) in src.iter().enumerate() {
                    for (packet, bits) in packets.iter_mut().zip(self.warp.registers.read_bits(reg)) {
                        match width {
                            Width::B64 => [packet[i % 2 * 2], packet[i % 2 * 2 + 1]] = bytemuck::cast(bits),
                            Width::B32 => packet[i % 4] = bits as u32,
                            _ => packet[i / 2 % 2] |= u32::from(bits as u16) << (16 * (i % 2)),
                        }
                    }
                }
                match width.bytes() as usize * src.len() {
                    2 => self.scatter::<2>(space, address, &packets),
                    4 => self.scatter::<4>(space, address, &packets),
                    8 => self.scatter::<8>(space, address, &packets),
                    _ => self.scatter::<16>(space, address, &packets),
                }
            },
        )
    }

    pub(super) fn load_byte(&mut self, space: Space, dst: Reg, address: Reg) -> Checked {
        let mut packets = [[0; 4]; LANES];
        self.gather::<1>(space, address, &mut packets)?;
        self.warp.registers.write(dst, self.warp.mask, &map(&packets, |packet| packet[0]));
        Ok(())
    }

    pub(super) fn store_byte(&mut self, space: Space, address: Reg, src: Reg) -> Checked {
        let packets = self.warp.registers.get::<u32>(src).map(|word| [word; 4]);
        self.scatter::<1>(space, address, &packets)
    }

    /// Each row counts as read by the lane that gives its address.
    pub(super) fn load_matrices(&mut self, dst: [Reg; 4], address: Reg, transposed: bool) -> Checked {
        let mut packets = [[0; 4]; LANES];
        vectorised(
            #[inline(always)]
            || self.gather::<16>(Space::Shared, address, &mut packets),
        )?;
        for (reg, matrix) in dst.into_iter().zip(bytemuck::cast::<_, [[u32; LANES]; 4]>(packets)) {
            *self.warp.registers.get_mut::<u32>(reg) = transposed_if(transposed, matrix);
        }
        Ok(())
    }

    /// Each row counts as written by the lane that gives its address.
    pub(super) fn store_matrices(&mut self, address: Reg, src: [Reg; 4], transposed: bool) -> Checked {
        let matrices = src.map(|reg| transposed_if(transposed, *self.warp.registers.get::<u32>(reg)));
        self.scatter::<16>(Space::Shared, address, &bytemuck::cast(matrices))
    }

    #[inline(always)]
    fn gather<const BYTES: usize>(&mut self, space: Space, address: Reg, packets: &mut Packets) -> Checked {
        if space == Space::Global {
            self.check_previous_grid_awaited(self.warp.mask)?;
            let (mark, addresses) = (self.visit_global(Path::Plain, None), self.warp.registers.get::<u64>(address));
            for lane in lanes(self.warp.mask) {
                check_aligned("the global address", addresses[lane], BYTES as u64)
                    .map_err(|trap| trap.in_lane(lane))?;
                let data = self.memory.load(addresses[lane], BYTES).map_err(|trap| trap.in_lane(lane))?;
                bytemuck::bytes_of_mut(&mut packets[lane])[..BYTES].copy_from_slice(data);
                (self.global.touch(addresses[lane], BYTES, Use::Read, mark.in_lane(lane), &self.warp.knowledge))
                    .map_err(|trap| trap.in_lane(lane))?;
            }
            return Ok(());
        }
        let (shared, knowledge) = (&mut self.blocks[self.warp.rank].shared, &self.warp.knowledge);
        let (reader, addresses) =
            (shared.reader(knowledge.agent, knowledge.time, false), self.warp.registers.get(address));
        for lane in lanes(self.warp.mask) {
            let offset = shared.offset(addresses[lane], BYTES, BYTES).map_err(|trap| trap.in_lane(lane))?;
            let by = Accessor { knowledge, lane, timeline: self.timeline };
            shared.read::<BYTES>(offset, reader, by).map_err(|trap| trap.in_lane(lane))?;
            bytemuck::bytes_of_mut(&mut packets[lane])[..BYTES].copy_from_slice(&shared.data[offset..][..BYTES]);
        }
        Ok(())
    }

    #[inline(always)]
    fn scatter<const BYTES: usize>(&mut self, space: Space, address: Reg, packets: &Packets) -> Checked {
        if space == Space::Global {
            self.check_previous_grid_awaited(self.warp.mask)?;
            let (mark, addresses) = (self.visit_global(Path::Plain, None), self.warp.registers.get::<u64>(address));
            for lane in lanes(self.warp.mask) {
                check_aligned("the global address", addresses[lane], BYTES as u64)
                    .map_err(|trap| trap.in_lane(lane))?;
                let data = self.memory.store(addresses[lane], BYTES).map_err(|trap| trap.in_lane(lane))?;
                let new = &bytemuck::bytes_of(&packets[lane])[..BYTES];
                let how = if data == new { Use::Rewrite } else { Use::Write };
                data.copy_from_slice(new);
                (self.global.touch(addresses[lane], BYTES, how, mark.in_lane(lane), &self.warp.knowledge))
                    .map_err(|trap| trap.in_lane(lane))?;
            }
            return Ok(());
        }
        let (shared, knowledge) = (&mut self.blocks[self.warp.rank].shared, &self.warp.knowledge);
        shared.prepare_writes(knowledge, self.warp.mask);
        let addresses = self.warp.registers.get(address);
        for lane in lanes(self.warp.mask) {
            let offset = shared.offset(addresses[lane], BYTES, BYTES).map_err(|trap| trap.in_lane(lane))?;
            let (data, by) =
                (&bytemuck::bytes_of(&packets[lane])[..BYTES], Accessor { knowledge, lane, timeline: self.timeline });
            let record = (knowledge.agent, Stamp::new(knowledge.time, lane));
            shared.write(offset, data, record, by).map_err(|trap| trap.in_lane(lane))?;
        }
        Ok(())
    }

    /// Starts this instruction's accesses to global memory. They are the warp's own, unless `by` names another agent.
    pub(super) fn visit_global(&mut self, path: Path, by: Option<(Agent, Time)>) -> Mark {
        let (warp, block) = (&*self.warp, self.blocks[self.warp.rank].index);
        let by = by.unwrap_or((warp.knowledge.agent, warp.knowledge.time));
        let (cluster, source) = (self.blocks[0].index, self.program.sources[warp.next]);
        self.global.visit(Visit { block, cluster, warp: warp.index, source, path, by })
    }

    pub(super) fn check_previous_grid_awaited(&self, mask: u32) -> Checked {
        match self.program.kernel.starts_early {
            true => self.require_previous_grid(mask, FaultKind::EarlyAccess, "touches global memory"),
            false => Ok(()),
        }
    }

    /// The lanes of `mask` must be ordered after the wait for the kernel ahead, for what the instruction `does`.
    pub(super) fn require_previous_grid(&self, mask: u32, kind: FaultKind, does: &str) -> Checked {
        let knowledge = &self.warp.knowledge;
        if knowledge.common.of(Agent::PREVIOUS_GRID).all > 0 {
            return Ok(());
        }
        match lanes(mask).find(|lane| knowledge.clock(1 << lane).of(Agent::PREVIOUS_GRID).all == 0) {
            None => Ok(()),
            Some(lane) => trap(kind, format_args!("it {does} before the wait for the previous grid"))
                .map_err(|trap| trap.in_lane(lane)),
        }
    }
}

/// An 8x8 matrix of 16-bit elements.
fn transposed_if(condition: bool, matrix: [u32; LANES]) -> [u32; LANES] {
    if !condition {
        return matrix;
    }
    let rows: [[u16; 8]; 8] = bytemuck::cast(matrix);
    bytemuck::cast(std::array::from_fn::<_, 8, _>(|column| rows.map(|row| row[column])))
}
