//! Products with quantised weights: widened in registers for few tokens, and dequantised into workspace for many.

use warpblas_core::{Map, MathMode, Matmul, Op, Operand, Packed, Product, Result, WeightFormat, WeightTask, Weighted};
use warpblas_ptx::ir::Target;

use super::Planner;
use super::shapes::{per_grid, ranges};
use crate::gemm::weights::{Dequantizer, Widening};
use crate::tile::stream_k::{Deal, Sharing};
use crate::tile::tma::has_aligned_rows;

/// With more tokens, a pass that dequantises and a product in 16 bits are quicker. Hopper's fastest loop gains for twice as many.
const MOST_TOKENS: usize = 256;
/// The most weights that are dequantised for one product, in bytes. It is fixed, so that free memory has no say in which kernel
/// that gets.
const PANEL_BYTES: usize = 256 << 20;
/// The fewest steps that are worth a part of stream-K.
const LEAST_SPAN: u32 = 2;

impl Planner<'_> {
    pub(super) fn weighted(&mut self, Weighted { weights, task }: &Weighted) -> Result<()> {
        match task {
            WeightTask::Dequantize(out) => self.dequantize(weights, *out),
            WeightTask::Multiply(matmul) => match self.widening_kernel(weights, matmul) {
                Some(kernel) => self.widen_in_registers(kernel, weights, matmul),
                None => self.through_workspace(weights, matmul),
            },
        }
    }

    fn dequantize(&mut self, weights: &Packed, out: Operand) -> Result<()> {
        per_grid(weights.tiles() * weights.blocks())?;
        self.push(Dequantizer(weights.format), Dequantizer::launch(weights, out));
        Ok(())
    }

    /// The smallest tile that has all the tokens, or else the largest.
    fn widening_kernel(&self, weights: &Packed, matmul: &Matmul) -> Option<Widening> {
        let Product { a, math, .. } = matmul.product;
        let fits = a.rows.max(a.cols) < 1 << 29 && weights.tiles() * weights.blocks() < 1 << 31;
        let tile = |target: Target| {
            let mut tiles = Widening::tiles(target, weights.format, a.dtype).filter(|_| self.gpu.runs(target));
            tiles.clone().find(|tile| tile.tokens as usize >= a.rows).or(tiles.next_back())
        };
        let ampere = tile(Target::Sm80).filter(|_| fits && a.dtype.is_half() && math != MathMode::Pedantic)?;
        let kernel = self.choose(tile(Target::Sm90a).unwrap_or(ampere), [ampere]);
        let is_plain = weights.format == WeightFormat::Int4 && weights.group >= 128 && !weights.has_offsets;
        let most_tokens = if is_plain && kernel.target == Target::Sm90a { 2 * MOST_TOKENS } else { MOST_TOKENS };
        (a.rows <= most_tokens || matmul.invariant).then_some(kernel)
    }

    fn widen_in_registers(&mut self, kernel: Widening, weights: &Packed, matmul: &Matmul) -> Result<()> {
        let a = matmul.product.a;
        if !has_aligned_rows(&a, 1) {
            let pitch = a.cols.next_multiple_of(8);
            return self.with_scratch(a.rows.saturating_mul(2 * pitch), |planner, address| {
                let copy = Operand::strided(address, a.dtype, [a.rows, a.cols], [pitch as isize, 1]);
                planner.op(Op::Map(Map::copy(a, copy, 1)))?;
                let product = Product { a: copy, ..matmul.product };
                planner.widen_in_registers(kernel, weights, &Matmul { product, ..*matmul })
            });
        }
        let tiles = weights.tiles() * a.rows.div_ceil(kernel.tokens as usize);
        per_grid(tiles)?;
        let sharing = if matmul.invariant { Sharing::None } else { Sharing::Aligned };
        let deal = Deal::new(sharing, tiles as u32, weights.blocks() as u32, self.gpu.multiprocessors, LEAST_SPAN);
        let tickets = if deal.shared > 0 { self.counters() } else { 0 };
        self.with_scratch(deal.slots() as usize * kernel.part_bytes(), |planner, sums| {
            planner.push(kernel, kernel.launch(weights, matmul, deal, [sums, tickets]));
            Ok(())
        })
    }

    fn through_workspace(&mut self, weights: &Packed, matmul: &Matmul) -> Result<()> {
        let (a, tile) = (matmul.product.a, Packed::TILE as usize);
        let tile_bytes = weights.rows * tile * a.dtype.bytes();
        let panels = weights.tiles().div_ceil((PANEL_BYTES / tile_bytes).max(1));
        let tiles = weights.tiles().div_ceil(panels);
        ranges(weights.cols, tiles * tile).try_for_each(|cols| {
            let (panel, part) = (weights.columns(cols.clone()), matmul.part(0..a.rows, cols, 0..1));
            self.with_made_b(&part, tiles * tile, &|planner, cols, b| planner.dequantize(&panel.columns(cols), b))
        })
    }
}

#[cfg(test)]
mod tests {
    use warpblas_core::DType;

    use super::*;
    use crate::plan::fixtures::{h100, product};
    use crate::{Gpu, Plan, Resources, plan};

    fn planned(gpu: Gpu, [tokens, cols, rows]: [usize; 3], resources: Resources<'_>) -> Plan {
        let weights = Packed { address: 0, format: WeightFormat::Int8, rows, cols, group: 128, has_offsets: false };
        let task = WeightTask::Multiply(product(DType::BF16, [tokens, cols, rows, 1]).into());
        plan(&Op::Weighted(Weighted { weights, task }), gpu, resources).unwrap()
    }

    #[test]
    fn dequantised_weights_keep_to_the_limit_with_the_same_kernel() {
        for gpu in [h100(), Gpu::new((8, 0), 108), Gpu::new((7, 5), 40)] {
            let [whole, limited] = [1 << 30, 20 << 20].map(|scratch_limit| {
                planned(gpu, [4096, 14336, 4096], Resources { scratch_limit, ..Resources::default() })
            });
            assert!(whole.scratch_bytes == 112 << 20 && limited.scratch_bytes <= 20 << 20, "{gpu:?}");
            let kernels = |plan: &Plan| Vec::from_iter(plan.steps.iter().map(|step| step.variant));
            assert!(kernels(&limited).chunks(2).all(|strip| strip == kernels(&whole)), "{gpu:?}");
        }
    }

    #[test]
    fn stream_k_keeps_its_weights_whole() {
        let resources = Resources { forced: Some("stream_aligned"), ..Resources::default() };
        let [whole, limited] = [1 << 30, 0]
            .map(|scratch_limit| planned(h100(), [600, 4096, 4096], Resources { scratch_limit, ..resources }));
        assert!(whole.uses_counters && limited == whole);
    }
}
