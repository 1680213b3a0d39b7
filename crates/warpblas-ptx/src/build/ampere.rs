//! Ampere's instructions: `cp.async`, `ldmatrix` and a warp's `mma`. [`Instr`] has their exact rules.

use super::memory::{Global, Shared};
use super::recorder::{emit, new_register};
use super::value::{Bits, Half, Val};
use crate::ir::{Instr, Operand, Reg, TensorInput, Width};

/// Starts copying 4, 8 or 16 `bytes`. With `src_bytes`, it reads only that many and fills the rest with zeros.
#[track_caller]
pub fn copy_async(dst: Shared, src: Global, bytes: u32, src_bytes: Option<Val<u32>>) {
    assert!(matches!(bytes, 4 | 8 | 16), "cp.async cannot copy {bytes} bytes");
    let (dst, src) = (dst.address().register(), src.address().register());
    emit(Instr::CopyAsync { dst, src, bytes, src_bytes: src_bytes.map(|count| count.operand) });
}

/// Closes each thread's group of [`copy_async`] calls. The whole warp takes part.
#[track_caller]
pub fn commit_copies() {
    emit(Instr::CopyCommit);
}

/// Waits for all but `pending` of each thread's groups. Other threads see them only after a barrier.
#[track_caller]
pub fn wait_copies(pending: u32) {
    emit(Instr::CopyWait { pending });
}

/// Loads four 8x8 matrices of 16-bit elements, as [`Instr::LoadMatrices`] lays them out.
#[track_caller]
pub fn load_matrices(row: Shared, transposed: bool) -> [Val<u32>; 4] {
    let dst = [(); 4].map(|()| new_register(Width::B32));
    emit(Instr::LoadMatrices { dst, address: row.address().register(), transposed });
    dst.map(value_in)
}

/// A warp's `a b + c` on 16-bit inputs: 16 x 8 x 16, laid out as [`Instr::Mma`] says.
#[track_caller]
pub fn mma_half<H: Half>(a: [Val<u32>; 4], b: [Val<u32>; 2], c: [Val<f32>; 4]) -> [Val<f32>; 4] {
    mma(H::INPUT, a, b, c)
}

/// The same on the bits of `f32`s, which it cuts to TF32: 16 x 8 x 8.
#[track_caller]
pub fn mma_tf32(a: [Val<u32>; 4], b: [Val<u32>; 2], c: [Val<f32>; 4]) -> [Val<f32>; 4] {
    mma(TensorInput::TF32, a, b, c)
}

/// The same on signed bytes: 16 x 8 x 32.
#[track_caller]
pub fn mma_i8(a: [Val<u32>; 4], b: [Val<u32>; 2], c: [Val<i32>; 4]) -> [Val<i32>; 4] {
    mma(TensorInput::I8, a, b, c)
}

#[track_caller]
fn mma<T: Bits>(input: TensorInput, a: [Val<u32>; 4], b: [Val<u32>; 2], c: [Val<T>; 4]) -> [Val<T>; 4] {
    let (a, b, c) = (a.map(Val::register), b.map(Val::register), c.map(Val::register));
    let dst = [(); 4].map(|()| new_register(Width::B32));
    emit(Instr::Mma { input, dst, a, b, c });
    dst.map(value_in)
}

/// A warp's `a b + c` on the `f64` tensor cores, in the shape that [`Instr::MmaF64`] gives to these lengths.
#[track_caller]
pub fn mma_f64(a: &[Val<f64>], b: &[Val<f64>], c: &[Val<f64>]) -> Vec<Val<f64>> {
    let lengths = [a.len(), b.len(), c.len()];
    assert!(matches!(lengths, [1, 1, 2] | [2, 1, 4] | [4, 2, 4] | [8, 4, 4]), "no f64 mma takes {lengths:?} values");
    let [a, b, c] = [a, b, c].map(|values| values.iter().map(|value| value.register()).collect::<Vec<_>>());
    let dst: Vec<Reg> = c.iter().map(|_| new_register(Width::B64)).collect();
    let sums = dst.iter().copied().map(value_in).collect();
    emit(Instr::MmaF64 { dst, a, b, c });
    sums
}

fn value_in<T: Bits>(register: Reg) -> Val<T> {
    Val::of(Operand::Reg(register))
}
