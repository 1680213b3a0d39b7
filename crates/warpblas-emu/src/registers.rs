//! A warp's registers: a row of 32 lanes for each, or two rows for one of 64 bits.

use bytemuck::{Pod, Zeroable};
use warpblas_ptx::ir::{Operand, Reg, Width};

pub(crate) const LANES: usize = 32;
pub(crate) const ALL_LANES: u32 = u32::MAX;

/// The lanes of a mask, in order.
#[inline(always)]
pub(crate) fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// In a loaded program, a [`Reg`] holds its first row and its width.
pub(crate) fn placed(row: u32, width: Width) -> Reg {
    Reg(row << 2 | width as u32)
}

#[inline(always)]
pub(crate) fn row_of(reg: Reg) -> usize {
    (reg.0 >> 2) as usize
}

#[inline(always)]
pub(crate) fn width_of(reg: Reg) -> Width {
    match reg.0 & 3 {
        0 => Width::Pred,
        1 => Width::B16,
        2 => Width::B32,
        _ => Width::B64,
    }
}

/// What a lane of a register can be read as. Predicates and 16-bit values are zero-extended `u32`s.
pub(crate) trait Lane: Pod + PartialOrd {
    /// The low bits of an immediate.
    #[inline(always)]
    fn from_immediate(bits: u64) -> Self {
        bytemuck::pod_read_unaligned(&bits.to_le_bytes()[..size_of::<Self>()])
    }
}

impl Lane for u32 {}
impl Lane for i32 {}
impl Lane for f32 {}
impl Lane for u64 {}
impl Lane for i64 {}
impl Lane for f64 {}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Row([u32; LANES]);

#[derive(Default)]
pub(crate) struct Registers(Vec<Row>);

impl Registers {
    /// Makes room for `rows`. The first `poisoned`, which can be read before they are set, become NaNs.
    pub fn reset(&mut self, rows: usize, poisoned: usize) {
        let poison = Row([u32::MAX; LANES]);
        if self.0.len() < rows {
            self.0.resize(rows, poison);
        }
        self.0[..poisoned].fill(poison);
    }

    #[inline(always)]
    pub fn get<T: Lane>(&self, reg: Reg) -> &[T; LANES] {
        bytemuck::from_bytes(bytemuck::cast_slice(&self.0[row_of(reg)..][..size_of::<T>() / 4]))
    }

    #[inline(always)]
    pub fn get_mut<T: Lane>(&mut self, reg: Reg) -> &mut [T; LANES] {
        bytemuck::from_bytes_mut(bytemuck::cast_slice_mut(&mut self.0[row_of(reg)..][..size_of::<T>() / 4]))
    }

    #[inline(always)]
    pub fn read<T: Lane>(&self, operand: Operand) -> [T; LANES] {
        match operand {
            Operand::Reg(reg) => *self.get(reg),
            Operand::Imm(bits) => [T::from_immediate(bits); LANES],
        }
    }

    /// The lanes in which a predicate holds.
    #[inline(always)]
    pub fn mask(&self, predicate: Operand) -> u32 {
        let mut mask = 0;
        for (lane, holds) in self.read::<u32>(predicate).iter().enumerate() {
            mask |= (holds & 1) << lane;
        }
        mask
    }

    /// Sets the lanes of `mask` and leaves the rest.
    #[inline(always)]
    pub fn write<T: Lane>(&mut self, reg: Reg, mask: u32, values: &[T; LANES]) {
        let row = self.get_mut::<T>(reg);
        if mask == ALL_LANES {
            *row = *values;
        } else {
            for lane in 0..LANES {
                row[lane] = if mask >> lane & 1 == 1 { values[lane] } else { row[lane] };
            }
        }
    }

    /// A register of any width, zero-extended.
    #[inline(always)]
    pub fn read_bits(&self, reg: Reg) -> [u64; LANES] {
        if width_of(reg) == Width::B64 { *self.get(reg) } else { map(self.get::<u32>(reg), u64::from) }
    }

    /// Sets the lanes of `mask` in a register of any width to the low bits of `values`.
    #[inline(always)]
    pub fn write_bits(&mut self, reg: Reg, mask: u32, values: &[u64; LANES]) {
        match width_of(reg) {
            Width::B64 => self.write(reg, mask, values),
            width => {
                let kept = if width == Width::B32 { u32::MAX } else { 0xFFFF };
                self.write(reg, mask, &map(values, |bits| bits as u32 & kept));
            }
        }
    }
}

/// Unlike the standard `map`, this is always inlined, and so takes the caller's vector instructions.
#[inline(always)]
pub(crate) fn map<A: Copy, R: Lane>(a: &[A; LANES], operation: impl Fn(A) -> R) -> [R; LANES] {
    let mut result = [R::zeroed(); LANES];
    for lane in 0..LANES {
        result[lane] = operation(a[lane]);
    }
    result
}

#[inline(always)]
pub(crate) fn zip<A: Copy, B: Copy, R: Lane>(
    a: &[A; LANES],
    b: &[B; LANES],
    operation: impl Fn(A, B) -> R,
) -> [R; LANES] {
    let mut result = [R::zeroed(); LANES];
    for lane in 0..LANES {
        result[lane] = operation(a[lane], b[lane]);
    }
    result
}
