//! Complex `f32` on the tensor cores, as four real products. An element is as large as an `f64`, and is read like one.

use warpblas_ptx::build::*;

use super::double::{Double, add_products};
use super::{Anchor, Multiplier, Strip, negate_if};
use crate::parts::Number;
use crate::tile::form::Form;

const DOUBLE: Double = Double { has_large_mma: true, depth: 8 };

impl<F: Form> Multiplier for F {
    type Word = f32;
    type Sum = F::Sum;
    type Part = f32;

    fn depth(&self) -> u32 {
        DOUBLE.depth()
    }

    fn first_read(&self, strip: Strip) -> [Val<u32>; 2] {
        DOUBLE.first_read(strip)
    }

    fn read(&self, strip: Strip, anchor: Anchor, [top, k]: [u32; 2]) -> Vec<Val<f32>> {
        let rows = (top..top + strip.rows).step_by(8);
        rows.flat_map(|row| [k, k + 2].map(|k| anchor.at([row, k]).load_vector(2))).flatten().collect()
    }

    fn own_rows(&self, strip: Strip) -> (Val<u32>, Vec<u32>) {
        DOUBLE.own_rows(strip)
    }

    fn multiply(&self, words: [&[Val<f32>]; 2], conjugates: [Val<bool>; 2], sums: &mut [Number<F::Sum>]) {
        let [[a_re, a_im], [b_re, b_im]] = [0, 1].map(|side| {
            let part = |part: usize| words[side].iter().copied().skip(part).step_by(2);
            let im = part(1).map(|im| negate_if(im, conjugates[side]));
            [Vec::from_iter(part(0).map(F::convert)), im.map(F::convert).collect()]
        });
        let minus_b_im: Vec<_> = b_im.iter().map(|&im| -im).collect();
        let [mut re, mut im] =
            [0, 1].map(|part| Vec::from_iter(sums.iter().map(|sum| Number::real(sum.parts()[part]))));
        add_products([&a_re, &b_re], 2, &mut re, F::mma);
        add_products([&a_re, &b_im], 2, &mut im, F::mma);
        add_products([&a_im, &minus_b_im], 2, &mut re, F::mma);
        add_products([&a_im, &b_re], 2, &mut im, F::mma);
        for (sum, (re, im)) in sums.iter_mut().zip(re.iter().zip(im)) {
            *sum = Number::from_parts(&[re.re, im.re]);
        }
    }
}
