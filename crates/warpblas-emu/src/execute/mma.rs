//! A warp's products of operands in its registers.

use bytemuck::Pod;
use warpblas_ptx::ir::{Reg, TensorInput};

use super::panel::{Rows, panel_of};
use crate::registers::{LANES, Registers};
use crate::simd::vectorised;

pub(super) fn multiply(
    registers: &mut Registers,
    input: TensorInput,
    dst: [Reg; 4],
    a: [Reg; 4],
    b: [Reg; 2],
    c: [Reg; 4],
) {
    // A register holds 16 bytes of k for each of eight lines.
    let chunks = |reg| bytemuck::cast::<[u32; LANES], [[u8; 16]; 8]>(*registers.get(reg));
    let operands = [[a[0], a[2]], [a[1], a[3]], b].map(|pair| pair.map(chunks));
    let mut sums = c.map(|reg| *registers.get::<f32>(reg));
    match input.bytes() {
        1 => multiply_as::<u8, 32>(input, &operands, &mut sums),
        2 => multiply_as::<u16, 16>(input, &operands, &mut sums),
        _ => multiply_as::<u32, 8>(input, &operands, &mut sums),
    }
    dst.into_iter().zip(sums).for_each(|(reg, sums)| *registers.get_mut(reg) = sums);
}

fn multiply_as<E: Pod + Into<u32>, const DEPTH: usize>(
    input: TensorInput,
    [upper, lower, b]: &[[[[u8; 16]; 8]; 2]; 3],
    sums: &mut [[f32; LANES]; 4],
) {
    Rows::<E, DEPTH>::new([input; 2], [panel_of(upper), panel_of(lower)]).multiply(&panel_of(b), sums);
}

pub(super) fn multiply_f64(registers: &mut Registers, dst: &[Reg], a: &[Reg], b: &[Reg], c: &[Reg]) {
    let mut sums = [[0.0; LANES]; 4];
    vectorised(
        #[inline(always)]
        || {
            for (i, (sums, &c)) in sums.iter_mut().zip(c).enumerate() {
                *sums = *registers.get::<f64>(c);
                for (a, &b) in a.chunks(dst.len() / 2).zip(b) {
                    let (a, b) = (registers.get::<f64>(a[i / 2]), registers.get::<f64>(b));
                    for (lane, sum) in sums.iter_mut().enumerate() {
                        let (row, col) = (lane / 4, lane % 4 * 2 + i % 2);
                        for k in 0..4 {
                            *sum = a[4 * row + k].mul_add(b[4 * col + k], *sum);
                        }
                    }
                }
            }
        },
    );
    dst.iter().zip(sums).for_each(|(&reg, sums)| *registers.get_mut(reg) = sums);
}
