//! Parameters, global memory and shared memory.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::recorder::{emit, new_register, with_kernel};
use super::value::{Bits, Val};
use crate::ir::{AtomicOp, Instr, Operand, Reg, Space, Special};

/// The kernel's parameter struct, or a part of it. The host fills in the same Rust type.
#[derive(Clone, Copy, Debug)]
pub struct Param<P> {
    offset: u32,
    ty: PhantomData<P>,
}

impl<P: Pod> Param<P> {
    pub(super) fn root() -> Self {
        Self { offset: 0, ty: PhantomData }
    }

    /// The part that `select` names, as in `args.part(|args| &args.matrix)`.
    pub fn part<F: Pod>(self, select: impl FnOnce(&P) -> &F) -> Param<F> {
        let whole = P::zeroed();
        let offset = std::ptr::from_ref(select(&whole)).addr().wrapping_sub(std::ptr::from_ref(&whole).addr());
        assert!(offset < size_of::<P>(), "a part lies within its struct");
        Param { offset: self.offset + offset as u32, ty: PhantomData }
    }

    /// The value of the field that `select` names.
    #[track_caller]
    pub fn get<F: Pod + Bits>(self, select: impl FnOnce(&P) -> &F) -> Val<F> {
        load_param(self.part(select).offset)
    }
}

#[track_caller]
#[inline(never)]
fn load_param<T: Bits>(offset: u32) -> Val<T> {
    Val::define(|dst| Instr::LoadParam { dst, offset })
}

/// A byte address in global memory.
#[derive(Clone, Copy, Debug)]
pub struct Global(Val<u64>);

impl Global {
    /// The memory at `address`.
    pub fn at(address: Val<u64>) -> Self {
        Self(address)
    }

    /// The address as a number.
    pub fn address(self) -> Val<u64> {
        self.0
    }

    /// The address `bytes` further on.
    #[track_caller]
    pub fn offset(self, bytes: impl Into<Val<i64>>) -> Self {
        Self(self.0 + bytes.into().cast::<u64>())
    }

    /// Reads one value.
    #[track_caller]
    #[inline(never)]
    pub fn load<T: Bits>(self) -> Val<T> {
        self.load_vector(1)[0]
    }

    /// Reads 1, 2 or 4 values, 16 bytes at most, from an address aligned to their total size.
    #[track_caller]
    pub fn load_vector<T: Bits>(self, count: usize) -> Vec<Val<T>> {
        load(Space::Global, self.0.register(), count)
    }

    /// Writes one value.
    #[track_caller]
    pub fn store<T: Bits>(self, value: Val<T>) {
        self.store_vector(&[value]);
    }

    /// Writes as [`Self::load_vector`] reads.
    #[track_caller]
    pub fn store_vector<T: Bits>(self, values: &[Val<T>]) {
        store(Space::Global, self.0.register(), values);
    }

    /// Reads one byte, and extends it with zeros.
    #[track_caller]
    pub fn load_byte(self) -> Val<u32> {
        let address = self.0.register();
        Val::define(|dst| Instr::LoadByte { space: Space::Global, dst, address })
    }

    /// Writes the low byte of `value`.
    #[track_caller]
    pub fn store_byte(self, value: Val<u32>) {
        emit(Instr::StoreByte { space: Space::Global, address: self.0.register(), src: value.register() });
    }

    /// Asks the L2 cache for this line. It is no access, and so may come before the kernel ahead has ended.
    #[track_caller]
    pub fn prefetch(self) {
        emit(Instr::Prefetch { address: self.0.register() });
    }

    /// Raises a `u32` to at least `value`, atomically. It orders no other access.
    #[track_caller]
    pub fn atomic_max(self, value: impl Into<Val<u32>>) {
        emit(Instr::Atomic { op: AtomicOp::Max, address: self.0.register(), value: value.into().operand });
    }

    /// Sets the bits of `value` in a `u32`, atomically. It orders no other access.
    #[track_caller]
    pub fn atomic_or(self, value: impl Into<Val<u32>>) {
        emit(Instr::Atomic { op: AtomicOp::Or, address: self.0.register(), value: value.into().operand });
    }

    /// Adds to a counter and gives its old value. It publishes the writes that were ordered before
    /// it, and sees those published by earlier additions.
    #[track_caller]
    pub fn atomic_add(self, value: impl Into<Val<u32>>) -> Val<u32> {
        let (address, value) = (self.0.register(), value.into().operand);
        Val::define(|dst| Instr::AtomicAdd { dst, address, value })
    }

    /// Waits until [`Self::atomic_add`] has brought a counter to `value`. Whoever adds must have started.
    #[track_caller]
    pub fn await_counter(self, value: impl Into<Val<u32>>) {
        emit(Instr::AwaitCounter { address: self.0.register(), value: value.into().operand });
    }
}

/// A byte address in the block's shared memory.
#[derive(Clone, Copy, Debug)]
pub struct Shared(Val<u32>);

impl Shared {
    /// Sets `bytes` aside for the whole kernel. `align` is at most 1024.
    #[track_caller]
    pub fn allocate(bytes: u32, align: u32) -> Self {
        assert!(align.is_power_of_two() && align <= 1024, "shared memory is aligned to 1024 bytes");
        let start = with_kernel(|kernel| {
            let start = kernel.shared_bytes.next_multiple_of(align);
            kernel.shared_bytes = start + bytes;
            start
        });
        Self(Val::define(|dst| Instr::Special { dst, which: Special::SharedBase })).offset(start)
    }

    /// The memory at `address`.
    pub fn at(address: Val<u32>) -> Self {
        Self(address)
    }

    /// The address as a number.
    pub fn address(self) -> Val<u32> {
        self.0
    }

    /// The address `bytes` further on.
    #[track_caller]
    pub fn offset(self, bytes: impl Into<Val<u32>>) -> Self {
        Self(self.0 + bytes)
    }

    /// Reads one value.
    #[track_caller]
    #[inline(never)]
    pub fn load<T: Bits>(self) -> Val<T> {
        self.load_vector(1)[0]
    }

    /// Reads 1, 2 or 4 values, 16 bytes at most, from an address aligned to their total size.
    #[track_caller]
    pub fn load_vector<T: Bits>(self, count: usize) -> Vec<Val<T>> {
        load(Space::Shared, self.0.register(), count)
    }

    /// Writes one value.
    #[track_caller]
    pub fn store<T: Bits>(self, value: Val<T>) {
        self.store_vector(&[value]);
    }

    /// Writes as [`Self::load_vector`] reads.
    #[track_caller]
    pub fn store_vector<T: Bits>(self, values: &[Val<T>]) {
        store(Space::Shared, self.0.register(), values);
    }

    /// Reads one byte, and extends it with zeros.
    #[track_caller]
    pub fn load_byte(self) -> Val<u32> {
        let address = self.0.register();
        Val::define(|dst| Instr::LoadByte { space: Space::Shared, dst, address })
    }

    /// Writes the low byte of `value`.
    #[track_caller]
    pub fn store_byte(self, value: Val<u32>) {
        emit(Instr::StoreByte { space: Space::Shared, address: self.0.register(), src: value.register() });
    }
}

fn check_vector<T: Bits>(count: usize) {
    let bytes = count * T::TY.width().bytes() as usize;
    assert!(matches!(count, 1 | 2 | 4) && (1..=16).contains(&bytes), "no access to {count} of {:?}", T::TY);
}

#[track_caller]
#[inline(never)]
fn load<T: Bits>(space: Space, address: Reg, count: usize) -> Vec<Val<T>> {
    check_vector::<T>(count);
    let dst: Vec<Reg> = (0..count).map(|_| new_register(T::TY.width())).collect();
    let values = dst.iter().map(|&reg| Val::of(Operand::Reg(reg))).collect();
    emit(Instr::Load { space, dst, address });
    values
}

#[track_caller]
#[inline(never)]
fn store<T: Bits>(space: Space, address: Reg, values: &[Val<T>]) {
    check_vector::<T>(values.len());
    let src = values.iter().map(|value| value.register()).collect();
    emit(Instr::Store { space, address, src });
}
