//! IEEE fused multiply-adds in `f32`, real or complex.
//!
//! The lanes stand eight down and four across. Each reads runs of 16 bytes, from inputs that lie along their rows.

use warpblas_ptx::build::*;

use super::{Anchor, Multiplier, Strip, serpentine};
use crate::parts::Number;

/// Lanes down and across a warp's tile.
const LANES: [u32; 2] = [8, 4];

pub(in super::super) struct Fma {
    pub is_complex: bool,
}

impl Fma {
    /// Numbers in 16 bytes.
    fn run(&self) -> u32 {
        if self.is_complex { 2 } else { 4 }
    }

    /// Where the strip's runs start, from a lane's first.
    fn starts(&self, strip: Strip) -> impl Iterator<Item = u32> {
        (0..strip.rows).step_by((LANES[strip.side] * self.run()) as usize)
    }
}

impl Multiplier for Fma {
    type Word = f32;
    type Sum = f32;
    type Part = f32;

    // A sign that is chosen for each word takes a fifth of the time.
    const CONJUGATES: bool = false;

    fn depth(&self) -> u32 {
        1
    }

    fn words(&self, strip: Strip) -> u32 {
        4 * self.starts(strip).count() as u32
    }

    fn first_read(&self, strip: Strip) -> [Val<u32>; 2] {
        // Shared memory serves a wide read in half the time if lanes that differ in bit 0, or in bit 1, share it.
        let lane = lane_index();
        [if strip.side == 0 { lane / 2 % 8 } else { lane % 2 + lane / 16 * 2 } * self.run(), val(0)]
    }

    fn read(&self, strip: Strip, anchor: Anchor, [top, k]: [u32; 2]) -> Vec<Val<f32>> {
        self.starts(strip).flat_map(|row| anchor.at([top + row, k]).load_vector(4)).collect()
    }

    fn own_rows(&self, strip: Strip) -> (Val<u32>, Vec<u32>) {
        (self.first_read(strip)[0], self.starts(strip).flat_map(|row| row..row + self.run()).collect())
    }

    fn multiply(&self, words: [&[Val<f32>]; 2], _: [Val<bool>; 2], sums: &mut [Number<f32>]) {
        let [a, b] =
            words.map(|words| Vec::from_iter(words.chunks(1 + usize::from(self.is_complex)).map(Number::from_parts)));
        // One part of a at a time, so that neighbouring instructions share a register as they do for real numbers.
        for part in 0..=usize::from(self.is_complex) {
            let factors = Vec::from_iter(b.iter().map(|b| match b.im {
                Some(im) if part == 1 => Number { re: -im, im: Some(b.re) },
                _ => *b,
            }));
            for (row, col) in serpentine(a.len(), b.len()) {
                let (sum, a) = (&mut sums[col * a.len() + row], a[row].parts()[part]);
                *sum = factors[col].zip(*sum, |b, sum| a.mul_add(b, sum));
            }
        }
    }
}
