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
/// The most weights that are dequantised at once, in bytes. It is fixed, so that free memory has no say in the bits.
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
        self.with_scratch(tiles * tile_bytes, |planner, address| {
            ranges(weights.cols, tiles * tile).try_for_each(|cols| {
                let b = Operand::strided(address, a.dtype, [weights.rows, cols.len()], [(tiles * tile) as isize, 1]);
                planner.dequantize(&weights.columns(cols.clone()), b)?;
                let part = matmul.part(0..a.rows, cols, 0..1);
                planner.op(Op::Matmul(Matmul { product: Product { b, ..part.product }, ..part }))
            })
        })
    }
}
