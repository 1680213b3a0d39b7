//! Real `f32` on Hopper's `f64` tensor cores, which take far fewer instructions than its `f32` units for the same rate.
//!
//! That mma has the same elements in the same lanes as TF32's, so `ldmatrix` reads for it too.

use warpblas_ptx::build::*;

use super::double::add_products;
use super::narrow::load_words;
use super::{Anchor, Multiplier, Strip};
use crate::parts::Number;
use crate::tile::form::{Form, Widened};
use crate::tile::fragment;
use crate::tile::layout::Major;

pub(in super::super) struct WidenedReal;

impl Multiplier for WidenedReal {
    type Word = f32;
    type Sum = f64;
    type Part = f32;

    fn depth(&self) -> u32 {
        8
    }

    fn first_read(&self, strip: Strip) -> [Val<u32>; 2] {
        fragment::line_to_load(strip.side, Major::K, self.depth())
    }

    fn read(&self, strip: Strip, anchor: Anchor, corner: [u32; 2]) -> Vec<Val<f32>> {
        load_words(strip, anchor, corner).map(Val::bitcast).collect()
    }

    fn own_rows(&self, strip: Strip) -> (Val<u32>, Vec<u32>) {
        fragment::own_lines(strip.side, strip.rows)
    }

    fn multiply(&self, words: [&[Val<f32>]; 2], _: [Val<bool>; 2], sums: &mut [Number<f64>]) {
        let [a, b] = words.map(|words| Vec::from_iter(words.iter().map(|word| word.cast::<f64>())));
        // `ldmatrix` gives a's words in mma's order, with two rows in turn.
        let a = Vec::from_iter(a.chunks(4).flat_map(|words| [0, 2, 1, 3].map(|index| words[index])));
        add_products([&a, &b], 2, sums, Widened::mma);
    }
}
