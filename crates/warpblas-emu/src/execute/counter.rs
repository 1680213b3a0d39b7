//! Atomics on words of global memory, through which blocks meet.

use warpblas_ptx::ir::{AtomicOp, Operand, Reg};

use super::{Executor, Then};
use crate::fault::{Checked, check_aligned};
use crate::global::{Mark, Path, Use};

impl Executor<'_> {
    pub(super) fn atomic_add(&mut self, dst: Reg, address: Reg, value: Operand) -> Checked<Then> {
        let (values, mark) = (self.warp.registers.read::<u32>(value), self.visit_global(Path::Atomic, None));
        self.each_lane(|this, lane| {
            let (address, old) = this.counter(address, lane)?;
            this.global.release(address, mark.in_lane(lane), &mut this.warp.knowledge, this.timeline);
            this.global.acquire(address, lane, &mut this.warp.knowledge);
            this.warp.registers.get_mut(dst)[lane] = old;
            this.set_counter(address, old.wrapping_add(values[lane]), mark.in_lane(lane))
        })?;
        Ok(Then::Yield)
    }

    pub(super) fn atomic(&mut self, op: AtomicOp, address: Reg, value: Operand) -> Checked {
        let (values, mark) = (self.warp.registers.read::<u32>(value), self.visit_global(Path::Atomic, None));
        self.each_lane(|this, lane| {
            let (address, old) = this.counter(address, lane)?;
            let new = if op == AtomicOp::Max { old.max(values[lane]) } else { old | values[lane] };
            this.set_counter(address, new, mark.in_lane(lane))
        })
    }

    pub(super) fn await_counter(&mut self, address: Reg, value: Operand) -> Checked<Then> {
        let (values, mut then) = (self.warp.registers.read::<u32>(value), Then::Proceed);
        self.each_lane(|this, lane| {
            let (address, count) = this.counter(address, lane)?;
            if count < values[lane] {
                then = Then::Retry;
                return Ok(());
            }
            this.global.acquire(address, lane, &mut this.warp.knowledge);
            let mark = this.visit_global(Path::Atomic, None).in_lane(lane);
            this.global.touch(address, 4, Use::Read, mark, &this.warp.knowledge)
        })?;
        Ok(then)
    }

    /// A lane's address of a counter, and its value.
    fn counter(&mut self, address: Reg, lane: usize) -> Checked<(u64, u32)> {
        self.check_previous_grid_awaited(1 << lane)?;
        let address = self.warp.registers.get::<u64>(address)[lane];
        check_aligned("the global address", address, 4)?;
        Ok((address, bytemuck::pod_read_unaligned(self.memory.load(address, 4)?)))
    }

    fn set_counter(&mut self, address: u64, value: u32, mark: Mark) -> Checked {
        self.memory.store(address, 4)?.copy_from_slice(&value.to_le_bytes());
        self.global.touch(address, 4, Use::Write, mark, &self.warp.knowledge)
    }
}
