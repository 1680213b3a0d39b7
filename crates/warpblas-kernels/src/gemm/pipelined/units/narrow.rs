//! The tensor cores for 16-bit types, TF32 and bytes, through the mma that every GPU since Ampere has.
//!
//! Each takes 32 bytes of k at a time, and has the same bytes in the same lanes. Only 16-bit inputs can lie along
//! their rows. Integer sums are carried in the bits of an `f32`.

use half::{bf16, f16};
use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::super::layout::Major;
use super::{Cursor, Multiplier, Strip, eighths, serpentine};
use crate::parts::Number;

pub(in super::super) struct Narrow {
    pub dtype: DType,
}

impl Multiplier for Narrow {
    type Word = u32;
    type Sum = f32;
    type Part = f32;

    fn depth(&self) -> u32 {
        32 / self.dtype.bytes() as u32
    }

    /// Each eight lanes name the lines of one quarter of a slice of 16 rows, in the order that an mma takes them.
    fn first_read(&self, strip: Strip) -> [Val<u32>; 2] {
        let (line, low, high) = (lane_index() % 8, lane_index() / 8 % 2, lane_index() / 16);
        let [row, k] = if strip.side == 0 { [low, high] } else { [high, low] };
        let [row, k] = [row * 8, k * (self.depth() / 2)];
        if strip.layout.major() == Some(Major::Depth) { [row + line, k] } else { [row, k + line] }
    }

    fn read(&self, strip: Strip, cursor: Cursor, [top, k]: [u32; 2]) -> Vec<Val<u32>> {
        let at = |row| cursor.at([top + row, k]);
        let words = (0..strip.rows)
            .step_by(16)
            .flat_map(|row| load_matrices(at(row), strip.layout.major() == Some(Major::Rows)));
        words.map(|word| if self.dtype == DType::F32 { word.bitcast::<f32>().round_to_tf32() } else { word }).collect()
    }

    fn own_rows(&self, strip: Strip) -> (Val<u32>, Vec<u32>) {
        eighths(strip)
    }

    fn multiply(&self, [a, b]: [&[Val<u32>]; 2], _: [Val<bool>; 2], sums: &mut [Number<f32>]) {
        let rows = a.len() / 2;
        for (row, col) in serpentine(a.len() / 4, b.len() / 2) {
            let places = [0, 1, 2, 3].map(|i| (2 * col + i % 2) * rows + 2 * row + i / 2);
            let (a, b) = ([0, 1, 2, 3].map(|i| a[4 * row + i]), [0, 1].map(|i| b[2 * col + i]));
            let old = places.map(|place| sums[place].re);
            let new = match self.dtype {
                DType::F16 => mma_half::<f16>(a, b, old),
                DType::BF16 => mma_half::<bf16>(a, b, old),
                DType::I8 => mma_i8(a, b, old.map(Val::bitcast)).map(Val::bitcast),
                _ => mma_tf32(a, b, old),
            };
            places.into_iter().zip(new).for_each(|(place, re)| sums[place].re = re);
        }
    }
}
