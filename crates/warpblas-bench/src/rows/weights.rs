//! Section H: quantised weights, beside cuBLAS on the same weights in `bf16`.

use warpblas::{Engine, Handle, Layout, MathMode, QuantizedMatrix, Vector, VectorRef, WeightFormat, bf16};
use warpblas_check::Sum;
use warpblas_core::{DType, WeightLayout};

use super::{MEMORY_LIMIT, Method, OnDevice, Row, Work, copies_to_miss_the_cache, ratios};
use crate::Result;
use crate::trial::case::Place;
use crate::trial::{Addresses, Fill, Noise, Sample, Trial, address, bound, fetching};

const GROUP: usize = 128;

pub fn rows() -> Vec<Row> {
    let four = [(1, 2.2, 3.2), (16, 2.2, 3.2), (64, 1.3, 2.2), (2048, 0.75, 1.0)].map(|row| (WeightFormat::Int4, row));
    let eight = [1, 16].map(|tokens| (WeightFormat::Int8, (tokens, 1.6, 1.9)));
    let row = |(format, (tokens, must, goal)): (WeightFormat, _)| {
        let sizes @ [_, outputs, depth] = [tokens, 14336, 4096];
        let bytes = (outputs * depth) as f64 * f64::from(format.bits()) / 8.0;
        let (work, limit) = match tokens {
            ..=64 => (Work::Bytes(bytes), MEMORY_LIMIT),
            _ => (Work::Flops(2.0 * (tokens * outputs * depth) as f64), 790e12),
        };
        let copies = [bytes, 2.0 * (outputs * depth) as f64].map(copies_to_miss_the_cache);
        let build = Box::new(move |blas: &_| Ok(Box::new(Layer::new(blas, format, sizes, copies)?) as Box<dyn Trial>));
        let method =
            Method::DeviceTime(OnDevice { build, has_engine_peer: true, direct_peers: Vec::new(), forced: None });
        let name = format!("H/{} weights {tokens}x{outputs}x{depth}", format.name());
        Row { limit: Some(limit), ..Row::new(name, method, work, ratios(must, goal)) }
    };
    four.into_iter().chain(eight).map(row).collect()
}

/// A linear layer, with copies of its weights that take turns.
struct Layer {
    /// Tokens, outputs and k.
    sizes: [usize; 3],
    /// Of the values, the tokens and the scales.
    noise: [Noise; 3],
    quantised: Vec<QuantizedMatrix>,
    /// The peer's, with a row for each output.
    dense: Vec<Vector<bf16>>,
    x: Vector<bf16>,
    y: Vector<bf16>,
    turn: usize,
}

impl Layer {
    fn new(blas: &Handle, format: WeightFormat, sizes: [usize; 3], copies: [usize; 2]) -> Result<Self> {
        let ([tokens, outputs, depth], half) = (sizes, f64::from(1 << (format.bits() - 1)));
        let (len, groups) = (outputs * depth, depth.div_ceil(GROUP));
        let noise = [
            Noise::rounded(0, len, &|value| (value.re * half / 3.0).round().clamp(-half, half - 1.0).into()),
            Noise::normal::<bf16>(1, tokens * depth, 1.0),
            // Powers of two leave the weights exact in `bf16`, so both sides are held to the same answer.
            Noise::rounded(2, outputs * groups, &|value| (value.re.round().exp2() / half / 32.0).into()),
        ];
        let period = Vec::from_iter((0..len.min(Noise::PERIOD)).map(|index| noise[0].at(index).re as i8));
        let scales = Vec::from_iter((0..outputs * groups).map(|index| noise[2].at(index).re as f32));
        let values = period.repeat(len.div_ceil(period.len()));
        let values = VectorRef::from_slice(&values).as_matrix(Layout::col_major(depth, outputs))?;
        let scales = VectorRef::from_slice(&scales).as_matrix(Layout::col_major(groups, outputs))?;
        let quantised = (0..copies[0]).map(|_| QuantizedMatrix::from_values(blas, format, GROUP, values, scales));
        let quantised = quantised.collect::<warpblas::Result<Vec<_>>>()?;
        let dense = (0..copies[1]).map(|_| {
            let mut dense = Vector::zeros(blas, len)?;
            quantised[0].dequantize(blas, dense.view_mut().as_matrix(Layout::col_major(depth, outputs))?)?;
            Ok(dense)
        });
        let dense = dense.collect::<warpblas::Result<_>>()?;
        let (x, y) = (noise[1].vector(blas, tokens * depth, Fill::Copies)?, Vector::zeros(blas, tokens * outputs)?);
        Ok(Self { sizes, noise, quantised, dense, x, y, turn: 0 })
    }
}

impl Trial for Layer {
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()> {
        let [tokens, outputs, depth] = self.sizes;
        let x = self.x.view().as_matrix(Layout::row_major(tokens, depth))?;
        let y = self.y.view_mut().as_matrix(Layout::row_major(tokens, outputs))?;
        self.turn += 1;
        if blas.engine() == Engine::Cublas {
            let dense = self.dense[self.turn % self.dense.len()].view().as_matrix(Layout::row_major(outputs, depth))?;
            return blas.gemm(1.0, dense, x.t(), 0.0, y.t());
        }
        blas.matmul_quantized(x, &self.quantised[self.turn % self.quantised.len()]).store(y)
    }

    fn addresses(&mut self) -> Addresses {
        self.turn += 1;
        let [a, b, c] = [&self.dense[self.turn % self.dense.len()], &self.x, &self.y].map(|it| address(it.view()));
        Addresses { a, b, c, bias: 0 }
    }

    fn reset(&mut self, blas: &Handle) -> Result<()> {
        Ok(Noise::poison(self.y.len()).write(blas, self.y.view_mut(), Fill::Copies)?)
    }

    fn judge(&self, blas: &Handle) -> Result<f64> {
        let ([tokens, outputs, depth], [values, x, scales]) = (self.sizes, &self.noise);
        let (result, bound) = (Place::general(outputs, tokens), bound(DType::BF16, depth, MathMode::Default));
        Sample { result, depth, needs_whole_columns: false, bound }.judge(
            &fetching(blas, self.y.view()),
            &|part, output| {
                let weight = |k| values.at(output * depth + k) * scales.at(output * depth.div_ceil(GROUP) + k / GROUP);
                (Sum::of_products((0..depth).map(|k| [weight(k), x.at(part.col * depth + k)])), part.at(output))
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use warpblas::Device;

    use super::*;

    #[test]
    fn a_layer_passes_its_check_only_if_it_runs() {
        let cpu = Handle::new(&Device::cpu()).unwrap();
        for format in [WeightFormat::Int4, WeightFormat::Int8] {
            let mut layer = Layer::new(&cpu, format, [3, 40, 300], [2, 1]).unwrap();
            layer.check(&cpu).unwrap();
            layer.reset(&cpu).unwrap();
            assert!(layer.judge(&cpu).is_err());
        }
    }
}
