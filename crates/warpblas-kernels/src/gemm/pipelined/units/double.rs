//! The `f64` tensor cores, for real and complex numbers.
//!
//! It does not matter which rows and which k an mma takes for its own, so a lane's are those that lie in
//! different banks whichever way a square runs.

use warpblas_ptx::build::*;

use super::{Cursor, Multiplier, Strip, eighths, negate_if, serpentine};
use crate::parts::Number;

/// A product of 16 x 8 x 8: one instruction if the GPU `has_large_mma`, and otherwise four.
fn mma(has_large_mma: bool, a: [Val<f64>; 4], b: &[Val<f64>], c: [Val<f64>; 4]) -> Vec<Val<f64>> {
    if has_large_mma {
        return mma_f64(&a, b, &c);
    }
    let half = |half: usize| {
        let first = mma_f64(&[a[half]], &b[..1], &c[2 * half..][..2]);
        mma_f64(&[a[half + 2]], &b[1..], &first)
    };
    (0..2).flat_map(half).collect()
}

pub(in super::super) struct Double {
    pub has_large_mma: bool,
}

/// The row or the k that an mma's number `index` of eight stands for. Any four that read together are 0, 1, 4 and 5
/// from the first.
fn spread(index: Val<u32>) -> Val<u32> {
    index % 2 + (index & 2) * 2 + index / 4 * 2
}

impl Multiplier for Double {
    type Word = f64;
    type Sum = f64;

    fn depth(&self) -> u32 {
        8
    }

    fn first_read(&self, _: Strip) -> [Val<u32>; 2] {
        [lane_index() / 4, lane_index() % 4].map(spread)
    }

    fn read(&self, strip: Strip, cursor: Cursor, [top, k]: [u32; 2]) -> Vec<Val<f64>> {
        let rows = (top..top + strip.rows).step_by(8);
        rows.flat_map(|row| [k, k + 2].map(|k| cursor.at([row, k]).load())).collect()
    }

    fn own_rows(&self, strip: Strip) -> (Val<u32>, Vec<u32>) {
        let (first, offsets) = eighths(strip);
        (spread(first), offsets)
    }

    fn multiply(&self, [a, b]: [&[Val<f64>]; 2], _: [Val<bool>; 2], sums: &mut [Number<f64>]) {
        let rows = a.len() / 2;
        for (col, row) in serpentine(b.len() / 2, a.len() / 4) {
            let places = [0, 1, 2, 3].map(|i| (2 * col + i % 2) * rows + 2 * row + i / 2);
            let (a, old) = ([0, 2, 1, 3].map(|i| a[4 * row + i]), places.map(|place| sums[place].re));
            let new = mma(self.has_large_mma, a, &b[2 * col..][..2], old);
            places.into_iter().zip(new).for_each(|(place, re)| sums[place].re = re);
        }
    }
}

/// One mma multiplies 8 x 8 x 4 complex numbers, as `[[re, -im], [im, re]]` times `[re, im]`.
pub(in super::super) struct ComplexDouble {
    pub has_large_mma: bool,
}

impl Multiplier for ComplexDouble {
    type Word = f64;
    type Sum = f64;

    fn depth(&self) -> u32 {
        4
    }

    fn first_read(&self, _: Strip) -> [Val<u32>; 2] {
        [lane_index() / 4, lane_index() % 4 * 2]
    }

    /// A slice is the even k of eight, or the odd ones.
    fn read(&self, strip: Strip, cursor: Cursor, [top, k]: [u32; 2]) -> Vec<Val<f64>> {
        let number = |row| cursor.at([row, k / 8 * 8 + k / 4 % 2]).load_vector(2);
        (top..top + strip.rows).step_by(8).flat_map(number).collect()
    }

    fn own_rows(&self, strip: Strip) -> (Val<u32>, Vec<u32>) {
        eighths(strip)
    }

    fn multiply(&self, [a, b]: [&[Val<f64>]; 2], conjugates: [Val<bool>; 2], sums: &mut [Number<f64>]) {
        // Conjugating b is the same as negating what its imaginary part is multiplied by.
        let [of_a, of_b] = conjugates;
        let expand =
            |x: &[Val<f64>]| [x[0], negate_if(x[1], of_a), negate_if(x[1], !of_a ^ of_b), negate_if(x[0], of_b)];
        let a: Vec<_> = a.chunks(2).map(expand).collect();
        for (col, row) in serpentine(b.len() / 2, a.len()) {
            let places = [0, 1].map(|i| (2 * col + i) * a.len() + row);
            let old = [0, 1, 2, 3].map(|i| sums[places[i % 2]].parts()[i / 2]);
            let new = mma(self.has_large_mma, a[row], &b[2 * col..][..2], old);
            (0..2).for_each(|i| sums[places[i]] = Number::from_parts(&[new[i], new[i + 2]]));
        }
    }
}
