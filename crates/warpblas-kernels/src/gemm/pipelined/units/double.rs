//! The `f64` tensor cores, for real and complex numbers.
//!
//! It does not matter which rows and which k an mma takes for its own, so a lane's are those that lie in
//! different banks whichever way a square runs.

use warpblas_ptx::build::*;

use super::{Anchor, Multiplier, Strip, negate_if, serpentine};
use crate::parts::{Number, Precision};
use crate::tile::fragment;

/// A product of 16 x 8 x 8 in four instructions; or if the GPU `has_large_mma`, that or one twice as deep in one.
fn mma(has_large_mma: bool, a: &[Val<f64>], b: &[Val<f64>], c: [Val<f64>; 4]) -> Vec<Val<f64>> {
    if has_large_mma {
        return mma_f64(a, b, &c);
    }
    assert_eq!(b.len(), 2, "only the large mma is deeper");
    let half = |half: usize| {
        let first = mma_f64(&[a[half]], &b[..1], &c[2 * half..][..2]);
        mma_f64(&[a[half + 2]], &b[1..], &first)
    };
    (0..2).flat_map(half).collect()
}

pub(in super::super) struct Double {
    pub has_large_mma: bool,
    /// The k of an mma, which gives the same bits either way. 16 passes the sums through their registers half as often as 8,
    /// and so draws less power.
    pub depth: u32,
}

/// The row or the k that an mma's number `index` of eight stands for. Any four that read together are 0, 1, 4 and 5
/// from the first.
fn spread(index: Val<u32>) -> Val<u32> {
    index % 2 + (index & 2) * 2 + index / 4 * 2
}

impl Multiplier for Double {
    type Word = f64;
    type Sum = f64;
    type Part = f64;

    fn depth(&self) -> u32 {
        self.depth
    }

    fn first_read(&self, _: Strip) -> [Val<u32>; 2] {
        fragment::row_and_word().map(spread)
    }

    fn read(&self, strip: Strip, anchor: Anchor, [top, k]: [u32; 2]) -> Vec<Val<f64>> {
        let rows = (top..top + strip.rows).step_by(8);
        let words = &[0, 2, 8, 10][..self.depth as usize / 4];
        rows.flat_map(|row| words.iter().map(move |own| anchor.at([row, k + own]).load())).collect()
    }

    fn own_rows(&self, strip: Strip) -> (Val<u32>, Vec<u32>) {
        let (first, offsets) = fragment::own_lines(strip.side, strip.rows);
        (spread(first), offsets)
    }

    fn multiply(&self, [a, b]: [&[Val<f64>]; 2], _: [Val<bool>; 2], sums: &mut [Number<f64>]) {
        add_products([a, b], self.depth as usize / 4, sums, |a, b, old| mma(self.has_large_mma, a, b, old));
    }
}

/// Adds a real slice, of which a lane has `each` words in a row, in the order that [`Double`] reads them.
pub(super) fn add_products<W: Bits, S: Precision>(
    [a, b]: [&[Val<W>]; 2],
    each: usize,
    sums: &mut [Number<S>],
    mma: impl Fn(&[Val<W>], &[Val<W>], [Val<S>; 4]) -> Vec<Val<S>>,
) {
    let rows = a.len() / each;
    for (row, col) in serpentine(rows / 2, b.len() / each) {
        let places = fragment::sums_of_mma([row, col], rows);
        let a = Vec::from_iter((0..2 * each).map(|i| a[(2 * row + i % 2) * each + i / 2]));
        let new = mma(&a, &b[each * col..][..each], places.map(|place| sums[place].re));
        places.into_iter().zip(new).for_each(|(place, re)| sums[place].re = re);
    }
}

/// A complex product as a real one that is twice as deep and twice as wide: each element of a is `[re, im]`, and
/// each of b is `[[re, im], [-im, re]]`. Every lane reads the part that it needs, so no register is ever moved.
pub(in super::super) struct ComplexDouble {
    pub has_large_mma: bool,
}

impl ComplexDouble {
    /// Which part of a this lane's words are multiplied with, and which part of a sum its words of b go into.
    fn parts() -> [Val<u32>; 2] {
        let [row, word] = fragment::row_and_word();
        [word % 2, row % 2]
    }
}

impl Multiplier for ComplexDouble {
    type Word = f64;
    type Sum = f64;
    type Part = f64;

    fn depth(&self) -> u32 {
        if self.has_large_mma { 8 } else { 4 }
    }

    fn words(&self, strip: Strip) -> u32 {
        (strip.rows * self.depth() / 16) << strip.side
    }

    fn first_read(&self, strip: Strip) -> [Val<u32>; 2] {
        let [row, word] = fragment::row_and_word();
        [row >> strip.side as u32, (word & 2) * 2]
    }

    /// The k go in pairs that are four apart.
    fn read(&self, strip: Strip, anchor: Anchor, [top, k]: [u32; 2]) -> Vec<Val<f64>> {
        let [of_a, of_sum] = Self::parts();
        let part = if strip.side == 0 { of_a } else { of_a ^ of_sum };
        let (anchor, first) = (Anchor { own: anchor.own.offset(part * 8), ..anchor }, k / 8 * 8 + k % 8 / 2);
        let words = |row| (first..first + self.depth() / 2).map(move |k| anchor.at([row, k]).load());
        (top..top + strip.rows).step_by(8 >> strip.side).flat_map(words).collect()
    }

    fn own_rows(&self, strip: Strip) -> (Val<u32>, Vec<u32>) {
        (fragment::row_and_word()[strip.side], (0..strip.rows).step_by(8 >> strip.side).collect())
    }

    fn multiply(&self, [a, b]: [&[Val<f64>]; 2], conjugates: [Val<bool>; 2], sums: &mut [Number<f64>]) {
        // The word of b takes all the signs: those of both conjugates, and that of i squared.
        let [of_a, of_sum] = Self::parts().map(|part| part.ne(0));
        let negates = (of_a & conjugates[0]) ^ ((of_a ^ of_sum) & conjugates[1]) ^ (of_a & !of_sum);
        let b: Vec<_> = b.iter().map(|&word| negate_if(word, negates)).collect();
        let each = self.depth() as usize / 2;
        let rows = a.len() / each;
        for (col, row) in serpentine(b.len() / each, rows / 2) {
            let places = [0, 1].map(|i| col * rows + 2 * row + i);
            let a = Vec::from_iter((0..2 * each).map(|i| a[(2 * row + i % 2) * each + i / 2]));
            let old = [0, 1, 2, 3].map(|i| sums[places[i / 2]].parts()[i % 2]);
            let new = mma(self.has_large_mma, &a, &b[each * col..][..each], old);
            places.into_iter().zip(new.chunks(2)).for_each(|(place, parts)| sums[place] = Number::from_parts(parts));
        }
    }
}
