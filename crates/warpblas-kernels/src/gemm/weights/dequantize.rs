//! Writes quantised weights out as a matrix, on any GPU.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand, Packed, WeightFormat, WeightLayout};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Kernel, Target};

use super::PackedArg;
use crate::parts::{Access, Matrix, MatrixArg, Number, Pack, Radix, WIDE_BYTES, spaced};
use crate::tile::epilogue::for_type;
use crate::tile::tma::has_aligned_rows;
use crate::variant::Family;

/// A block of threads takes one of weights, and a thread one word of each of eight neighbouring columns.
const THREADS: u32 = Packed::SLABS * 4 * Packed::TILE / 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Dequantizer(pub WeightFormat);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    weights: PackedArg,
    out: MatrixArg,
    /// Neighbouring blocks write the same rows.
    tiles: Radix,
    /// The discriminant of the output's type.
    dtype: u32,
    /// Whether its rows are aligned to 16 bytes, and have no gaps.
    is_aligned: u32,
    padding: u32,
}

impl Family for Dequantizer {
    fn all() -> Vec<Self> {
        WeightFormat::ALL.map(Self).to_vec()
    }

    fn name(self) -> String {
        format!("unpack_weights_{}", self.0.name())
    }

    fn build(self) -> Kernel {
        kernel(self.header(Target::Sm75, THREADS, 2), |args| self.body(args))
    }
}

impl Dequantizer {
    /// The planner has seen that a grid can hold the blocks.
    pub fn launch(weights: &Packed, out: Operand) -> Launch {
        let args = Args {
            weights: weights.into(),
            out: out.into(),
            tiles: Radix::new(weights.tiles() as u32),
            dtype: out.dtype as u32,
            is_aligned: has_aligned_rows(&out, 1).into(),
            padding: 0,
        };
        Launch::new((weights.tiles() * weights.blocks()) as u32, &args)
    }

    fn body(self, args: Param<Args>) {
        let (format, weights) = (self.0, args.part(|args| &args.weights));
        let (block, tile) = Radix::divide(args.part(|args| &args.tiles), block_index());
        let (eight, word, slab) = (thread_index() % 16, thread_index() / 16 % 4, thread_index() / 64);
        let (start, k) = (PackedArg::block(weights, tile, block), slab * format.slab_depth() + word * 2);
        let load_eight = |at: Val<u32>| Access::wide(DType::F32, 8).load(start.offset(at.cast())).words;
        let words = load_eight(
            slab * Packed::SLAB_BYTES + eight * Packed::word_in_slab(8, 0) + word * Packed::word_in_slab(0, 1),
        );
        let (scales_at, to_offsets) = (PackedArg::scale(weights, k, eight * 8), weights.get(|it| &it.to_offsets));
        let [scales, offsets] = [scales_at, scales_at + to_offsets].map(load_eight);
        let offsets = Vec::from_iter(offsets.into_iter().map(|bits| to_offsets.ne(0).select(bits.bitcast(), -0f32)));

        let out = Matrix::new(args.part(|args| &args.out), DType::F32);
        let top = block.cast::<i64>() * i64::from(format.block_depth()) + k.cast::<i64>();
        let col = tile.cast::<i64>() * i64::from(Packed::TILE) + (eight * 8).cast::<i64>();
        let is_wide = args.get(|args| &args.is_aligned).ne(0) & (col + 8).le(out.cols);
        for_range(0, val(format.fields()), 1, |field| {
            let half = format.fields() / 2;
            let row = top + (field % half * 8 + field / half).cast::<i64>();
            let weight = |index: usize| {
                let integer =
                    (words[index] << (val(32) - (field + 1) * format.bits())).cast::<i32>() >> (32 - format.bits());
                let value = match format {
                    WeightFormat::E4m3 => Pack::one(DType::E4M3, integer.cast()).numbers()[0].re,
                    _ => integer.cast::<f32>(),
                };
                Number::real(value.mul_add(scales[index].bitcast::<f32>(), offsets[index]))
            };
            let (values, at) = (Vec::from_iter((0..8).map(weight)), out.at(row, col));
            let store = |dtype: DType| {
                let one_by_one = || {
                    for ((index, value), at) in (0..).zip(&values).zip(spaced(at, out.col_stride, 8)) {
                        when((col + index).lt(out.cols), || value.store(dtype, at));
                    }
                };
                branch(is_wide, || Pack::rounded(dtype, &values).store(at, WIDE_BYTES), one_by_one);
            };
            let types = [DType::F16, DType::BF16, DType::F32];
            when(row.lt(out.rows), || for_type(&types, args.get(|args| &args.dtype), store));
        });
    }
}
