//! The tensor cores for 16-bit types, TF32 and bytes, through the mma that every GPU since Ampere has.
//!
//! Each takes 32 bytes of k at a time, and has the same bytes in the same lanes. Only 16-bit inputs can lie along
//! their rows. Integer sums are carried in the bits of an `f32`.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::{Anchor, Multiplier, Strip, serpentine};
use crate::parts::Number;
use crate::tile::fragment;
use crate::tile::layout::Major;

pub(in super::super) struct Narrow {
    pub dtype: DType,
}

/// A lane's words of a slice, in the order of an mma's operands.
pub(super) fn load_words(strip: Strip, anchor: Anchor, [top, k]: [u32; 2]) -> impl Iterator<Item = Val<u32>> {
    let transposes = strip.layout.major() == Some(Major::MN);
    (0..strip.rows).step_by(16).flat_map(move |row| load_matrices(anchor.at([top + row, k]), transposes))
}

impl Multiplier for Narrow {
    type Word = u32;
    type Sum = f32;
    type Part = f32;

    fn depth(&self) -> u32 {
        32 / self.dtype.bytes() as u32
    }

    fn first_read(&self, strip: Strip) -> [Val<u32>; 2] {
        fragment::line_to_load(strip.side, strip.layout.major().expect("narrow types lie one way"), self.depth())
    }

    fn read(&self, strip: Strip, anchor: Anchor, corner: [u32; 2]) -> Vec<Val<u32>> {
        load_words(strip, anchor, corner)
            .map(|word| if self.dtype == DType::F32 { word.bitcast::<f32>().round_to_tf32() } else { word })
            .collect()
    }

    fn own_rows(&self, strip: Strip) -> (Val<u32>, Vec<u32>) {
        fragment::own_lines(strip.side, strip.rows)
    }

    fn multiply(&self, [a, b]: [&[Val<u32>]; 2], _: [Val<bool>; 2], sums: &mut [Number<f32>]) {
        for (row, col) in serpentine(a.len() / 4, b.len() / 2) {
            let places = fragment::sums_of_mma([row, col], a.len() / 2);
            let (a, b) = ([0, 1, 2, 3].map(|i| a[4 * row + i]), [0, 1].map(|i| b[2 * col + i]));
            let new = fragment::mma(self.dtype, a, b, places.map(|place| sums[place].re));
            places.into_iter().zip(new).for_each(|(place, re)| sums[place].re = re);
        }
    }
}
