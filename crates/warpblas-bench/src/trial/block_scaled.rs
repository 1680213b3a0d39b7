//! FP8 with block scales, as a model has it: the tokens have a scale for each 1x128, and the weights for each 128x128.

use std::ops::Range;

use warpblas::{Complex, Element, Groups, Handle, Layout, MathMode, Vector, VectorRef, bf16, e4m3};
use warpblas_check::Sum;
use warpblas_core::{DType, SCALE_BLOCK};

use super::case::Place;
use super::noise::{Fill, Noise};
use super::sample::{Sample, bound, fetching};
use super::{Addresses, Trial, address};
use crate::Result;

/// Tokens, weights and results all lie by rows.
#[derive(Clone, Copy)]
pub struct ScaledLayer {
    /// The tokens of each group, which has weights of its own.
    pub groups: &'static [usize],
    pub outputs: usize,
    pub k: usize,
    /// So many copies of the weights take turns.
    pub copies: usize,
}

impl ScaledLayer {
    pub fn tokens(self) -> usize {
        self.groups.iter().sum()
    }

    /// The tokens of each group.
    pub fn ranges(self) -> impl Iterator<Item = Range<usize>> {
        self.groups.iter().scan(0, |end, &size| Some(std::mem::replace(end, *end + size)..*end))
    }

    /// Those of one group's weights: by rows, which cuBLASLt wants padded to a multiple of four.
    fn weight_scales(self) -> Layout {
        let [rows, cols] = [self.outputs, self.k].map(|size| size.div_ceil(SCALE_BLOCK));
        Layout::strided(rows, cols, cols.next_multiple_of(4) as isize, 1)
    }

    /// Where a group's weights have theirs, in the one buffer of scales. Those of all tokens follow, by columns.
    pub fn weight_scales_at(self, group: usize) -> usize {
        group * self.weight_scales().rows() * self.weight_scales().row_stride() as usize
    }

    /// Where those of the tokens from `first` on are repeated, since cuBLASLt wants each group's without gaps.
    pub fn token_scales_at(self, first: usize) -> usize {
        self.weight_scales_at(self.groups.len()) + (self.tokens() + first) * self.weight_scales().cols()
    }

    pub fn trial(self, blas: &Handle) -> Result<Box<dyn Trial>> {
        let (tokens, blocks, of_tokens) =
            (self.tokens(), self.weight_scales().cols(), self.weight_scales_at(self.groups.len()));
        let drawn = Noise::normal::<f32>(2, of_tokens + tokens * blocks, 1.0);
        let mut scales = Vec::from_iter((0..of_tokens + tokens * blocks).map(|index| drawn.at(index).re.exp2() as f32));
        for (group, block) in self.ranges().flat_map(|group| (0..blocks).map(move |block| (group.clone(), block))) {
            scales.extend_from_within(of_tokens + block * tokens + group.start..of_tokens + block * tokens + group.end);
        }
        let operand = |index: usize, len: usize| -> Result<_> {
            let narrow = |value: Complex<f64>| e4m3::from_f32(value.re as f32);
            let noise = Noise::rounded(index, len, &|value| f64::from(narrow(value).to_f32()).into());
            let mut vector = Vector::zeros(blas, len)?;
            noise.write_as(blas, vector.view_mut(), Fill::Copies, narrow)?;
            Ok((noise, vector))
        };
        let ends = Vec::from_iter(self.ranges().map(|group| group.end as i32));
        Ok(Box::new(Product {
            layer: self,
            weights: operand(0, self.copies * self.groups.len() * self.outputs * self.k)?,
            tokens: operand(1, tokens * self.k)?,
            scales: (Vector::from_slice(blas, &scales)?, scales),
            ends: Vector::from_slice(blas, &ends)?,
            results: Vector::zeros(blas, tokens * self.outputs)?,
            start: 0,
        }))
    }
}

struct Product {
    layer: ScaledLayer,
    weights: (Noise, Vector<e4m3>),
    tokens: (Noise, Vector<e4m3>),
    scales: (Vector<f32>, Vec<f32>),
    ends: Vector<i32>,
    results: Vector<bf16>,
    /// That of the last call's weights.
    start: usize,
}

impl Product {
    fn take_turn(&mut self) -> usize {
        let len = self.weights.1.len();
        self.start = (self.start + len / self.layer.copies) % len;
        self.start
    }
}

impl Trial for Product {
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()> {
        let (layer @ ScaledLayer { outputs, k, .. }, start) = (self.layer, self.take_turn());
        let (tokens, count, scales) = (layer.tokens(), layer.groups.len(), self.scales.0.view());
        let x = self.tokens.1.view().as_matrix(Layout::row_major(tokens, k))?;
        let w = self.weights.1.view().as_batch(
            Layout::row_major(outputs, k).with_offset(start),
            count,
            (outputs * k) as isize,
        )?;
        let of_x = Layout::col_major(tokens, k.div_ceil(SCALE_BLOCK)).with_offset(layer.weight_scales_at(count));
        let of_w = scales.as_batch(layer.weight_scales(), count, layer.weight_scales_at(1) as isize)?;
        let product = blas.matmul(x, w.t()).block_scales(scales.as_matrix(of_x)?, of_w.t());
        let product = if count > 1 { product.groups(Groups::from_ends(&self.ends)) } else { product };
        product.store(self.results.view_mut().as_matrix(Layout::row_major(tokens, outputs))?)
    }

    /// The scales take the place of the bias.
    fn addresses(&mut self) -> Addresses {
        let a = self.take_turn() as u64 + address(self.weights.1.view());
        Addresses {
            a,
            b: address(self.tokens.1.view()),
            c: address(self.results.view()),
            bias: address(self.scales.0.view()),
        }
    }

    fn reset(&mut self, blas: &Handle) -> Result<()> {
        Ok(Noise::poison(self.results.len()).write(blas, self.results.view_mut(), Fill::Copies)?)
    }

    fn judge(&self, blas: &Handle) -> Result<f64> {
        let (layer @ ScaledLayer { outputs, k, .. }, scales) = (self.layer, &self.scales.1);
        let (weights, tokens, start) = (&self.weights.0, &self.tokens.0, self.start);
        // The contract's worst case for FP8's short sums would pass nearly anything at these depths.
        let bound = bound(DType::BF16, k, MathMode::Default).widened(2f64.powi(-11));
        let sample =
            Sample { result: Place::general(outputs, layer.tokens()), depth: k, needs_whole_columns: false, bound };
        sample.judge(&fetching(blas, self.results.view()), &|part, output| {
            let group = layer.ranges().take_while(|group| group.end <= part.col).count();
            let of_w =
                layer.weight_scales_at(group) + output / SCALE_BLOCK * layer.weight_scales().row_stride() as usize;
            let (of_x, pitch) = (layer.weight_scales_at(layer.groups.len()) + part.col, layer.tokens());
            let pair = |l: usize| {
                let w =
                    weights.at(start + (group * outputs + output) * k + l) * f64::from(scales[of_w + l / SCALE_BLOCK]);
                [w, tokens.at(part.col * k + l) * f64::from(scales[of_x + l / SCALE_BLOCK * pitch])]
            };
            (Sum::of_products((0..k).map(pair)), part.at(output))
        })
    }
}

/// Quantises a square `bf16` matrix that lies by rows to `e4m3`, with a scale for each 1x128.
pub struct Quantizing {
    order: usize,
    /// Two copies of each take turns.
    values: (Noise, Vector<bf16>),
    codes: Vector<e4m3>,
    scales: Vector<f32>,
    turn: usize,
}

impl Quantizing {
    pub fn trial(blas: &Handle, order: usize) -> Result<Box<dyn Trial>> {
        let (len, noise) = (2 * order * order, Noise::normal::<bf16>(0, 2 * order * order, 1.0));
        let (values, scales) =
            (noise.vector(blas, len, Fill::Copies)?, Vector::zeros(blas, order * order.div_ceil(SCALE_BLOCK))?);
        Ok(Box::new(Self { order, values: (noise, values), codes: Vector::zeros(blas, len)?, scales, turn: 0 }))
    }

    fn layouts(&self) -> [Layout; 2] {
        let order = self.order;
        [
            Layout::row_major(order, order).with_offset(self.turn * order * order),
            Layout::col_major(order, order.div_ceil(SCALE_BLOCK)),
        ]
    }
}

impl Trial for Quantizing {
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()> {
        self.turn ^= 1;
        let [matrix, scales] = self.layouts();
        let (codes, scales) = (self.codes.view_mut().as_matrix(matrix)?, self.scales.view_mut().as_matrix(scales)?);
        blas.quantize(self.values.1.view().as_matrix(matrix)?, codes, scales)
    }

    fn addresses(&mut self) -> Addresses {
        Addresses::default()
    }

    fn reset(&mut self, blas: &Handle) -> Result<()> {
        Noise::poison(self.codes.len())
            .write_as(blas, self.codes.view_mut(), Fill::Copies, |_| e4m3::from_f32(f32::NAN))?;
        Ok(blas.upload(VectorRef::from_slice(&vec![f32::NAN; self.scales.len()]), &mut self.scales)?)
    }

    /// Some rows must have exactly the bits that the contract gives.
    fn judge(&self, blas: &Handle) -> Result<f64> {
        let (order, [matrix, scales]) = (self.order, self.layouts());
        for row in (0..order).step_by(order.div_ceil(31)).chain([order - 1]) {
            let codes = self.codes.view().as_matrix(matrix)?.row(row)?.to_vec(blas)?;
            let scales = self.scales.view().as_matrix(scales)?.row(row)?.to_vec(blas)?;
            let value = |col: usize| f32::from_c64(self.values.0.at((self.turn * order + row) * order + col));
            let values = Vec::from_iter((0..order).map(value));
            for ((values, codes), scale) in values.chunks(SCALE_BLOCK).zip(codes.chunks(SCALE_BLOCK)).zip(scales) {
                let right =
                    values.iter().fold(0.0, |largest: f32, value| largest.max(value.abs())) / e4m3::MAX.to_f32();
                if scale != right
                    || !values.iter().map(|value| e4m3::from_f32(value * right.recip())).eq(codes.iter().copied())
                {
                    return Err(format!("wrong result in row {row}").into());
                }
            }
        }
        Ok(0.0)
    }
}

#[cfg(test)]
mod tests {
    use warpblas::Device;

    use super::*;

    #[test]
    fn each_passes_its_check_only_if_it_runs() {
        let cpu = Handle::new(&Device::cpu()).unwrap();
        let layer = |groups| ScaledLayer { groups, outputs: 130, k: 272, copies: 2 }.trial(&cpu);
        for mut trial in [layer(&[12]), layer(&[8, 20, 4]), Quantizing::trial(&cpu, 200)].map(Result::unwrap) {
            (0..3).for_each(|_turn| _ = trial.check(&cpu).unwrap());
            trial.reset(&cpu).unwrap();
            assert!(trial.judge(&cpu).is_err());
        }
    }
}
