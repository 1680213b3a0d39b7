//! A warp's sums: 32 columns of weights by all the tile's tokens, over its slice of each stage.

use warpblas_core::{Packed, WeightLayout};
use warpblas_ptx::build::*;

use super::widen::{pair, widen};
use super::{Args, PackedArg, Widening};
use crate::parts::{kept, uniform_warp_index, variables};
use crate::tile::fragment::{line_of_eight, mma, row_and_word, sum_offset};
use crate::tile::layout::{CHUNK, LINE_BYTES, Major, descriptors, swizzled};
use crate::tile::split::tensor_input;

/// The k that one `ldmatrix` brings of eight tokens, and the smallest group.
const RUN: u32 = 32;
/// A warp's columns are two strips of 16, which are the rows of an instruction. A third product, with ones, gives the sums
/// of the tokens that the offsets multiply.
const ONES: usize = 2;

/// The tensor cores' a for 16 of k.
type Fragment = [Val<u32>; 4];

pub(super) struct Warp {
    kernel: Widening,
    args: Param<Args>,
    pub index: Val<u32>,
    /// The first of this lane's four columns. Each two are its rows of a strip.
    col: Val<u32>,
    /// The bytes into a stage of this lane's first words and its first scales.
    own: [Val<u32>; 2],
    /// For each strip.
    totals: [Vec<Var<f32>>; 2],
    unit: Unit,
}

enum Unit {
    /// With the bytes into a stage of the first line of tokens that this lane names.
    Mma(Val<u32>),
    /// Products take turns in these, so that one is scaled while the next runs.
    Wgmma([Accumulator; 2]),
}

/// Some k of a stage that share their scales.
struct Group<'a> {
    stage: Shared,
    /// From the start of the warp's slice.
    first: Val<u32>,
    products: usize,
    /// A product's fragments.
    fragments: &'a dyn Fn(usize) -> Vec<Fragment>,
    /// Takes a product's sum of some index.
    add: &'a dyn Fn(usize, usize, Val<f32>),
}

impl Widening {
    /// Where a token's 16 bytes numbered `piece` lie in a stage.
    pub(super) fn place_of_piece(self, token: Val<u32>, piece: Val<u32>) -> Val<u32> {
        swizzled([piece / 8 * self.tokens + token, piece % 8])
    }
}

impl Warp {
    pub fn new(kernel: Widening, args: Param<Args>) -> Self {
        let (index, [row, word]) = (uniform_warp_index(), row_and_word());
        let (first, col) = (index / 4 * kernel.slice_depth(), index % 4 * 32 + row * 4);
        let in_slab = col / 8 * Packed::word_in_slab(8, 0) + word * Packed::word_in_slab(0, 1) + col % 8 * 4;
        let words = first / kernel.format.slab_depth() * Packed::SLAB_BYTES + in_slab;
        let own = [words, PackedArg::scale(args.part(|args| &args.weights), first, col)];
        let totals = [(); 2].map(|()| variables(kernel.tokens / 2, 0.0));
        let unit = if kernel.is_for_hopper() {
            let sums = [(); 2].map(|()| Accumulator::new(kernel.tokens));
            sums.iter().for_each(Accumulator::clear);
            Unit::Wgmma(sums)
        } else {
            let [token, piece] = line_of_eight();
            Unit::Mma(kept(kernel.place_of_piece(token, first / 8 + piece)))
        };
        Self { kernel, args, index, col, own: own.map(|own| kept(own + kernel.token_bytes())), totals, unit }
    }

    /// Adds its slice of a stage: in one go if that lies in one group, and otherwise a run at a time.
    pub fn multiply(&self, stage: Shared) {
        let (weights, depth) = (self.args.part(|args| &args.weights), self.kernel.slice_depth());
        let with = |has_offsets: bool| {
            branch(
                weights.get(|weights| &weights.group_shift).ge(depth.ilog2()),
                || self.add_group(stage, val(0), depth, has_offsets),
                || for_range(0, val(depth), RUN, |k| self.add_group(stage, k, RUN, has_offsets)),
            );
        };
        branch(weights.get(|weights| &weights.to_offsets).eq(0), || with(false), || with(true));
    }

    /// `totals += scale (values a) + offset (ones a)`, for `depth` of the slice's k from `first` on.
    fn add_group(&self, stage: Shared, first: Val<u32>, depth: u32, has_offsets: bool) {
        let (Widening { format, dtype, .. }, [words, scales]) = (self.kernel, self.own);
        let (weights, magic) = (self.args.part(|args| &args.weights), self.args.get(|args| &args.magic));
        let slabs = stage.offset(words + first / format.slab_depth() * Packed::SLAB_BYTES);
        let load = |slab: u32| slabs.offset(slab * Packed::SLAB_BYTES).load_vector::<u32>(4);
        let slabs = Vec::from_iter((0..depth / format.slab_depth()).map(load));
        let fragments = |product: usize| {
            if product == ONES {
                return vec![[val(pair(dtype, 1.0)); 4]; depth as usize / 16];
            }
            let column =
                |col: usize| Vec::from_iter(slabs.iter().flat_map(|words| widen(format, dtype, magic, words[col])));
            let [upper, lower] = [2 * product, 2 * product + 1].map(column);
            (0..upper.len()).step_by(2).map(|k| [upper[k], lower[k], upper[k + 1], lower[k + 1]]).collect()
        };

        let scales = stage.offset(scales + (first >> weights.get(|it| &it.group_shift)) * Packed::GROUP_BYTES);
        let offsets = has_offsets.then(|| scales.offset(weights.get(|it| &it.to_offsets)).load_vector::<f32>(4));
        let scales = scales.load_vector::<f32>(4);
        let add = |product: usize, index: usize, sum: Val<f32>| {
            let factors = offsets.as_ref().filter(|_| product == ONES).unwrap_or(&scales);
            for strip in (0..2).filter(|&strip| product == strip || product == ONES) {
                let total = self.totals[strip][index];
                total.set(sum.mul_add(factors[2 * strip + sum_offset(index as u32)[0] as usize / 8], total.get()));
            }
        };
        let group = Group { stage, first, products: 2 + usize::from(has_offsets), fragments: &fragments, add: &add };
        match &self.unit {
            Unit::Mma(line) => self.by_mma(&group, *line),
            Unit::Wgmma(sums) => self.by_wgmma(&group, sums),
        }
    }

    fn by_mma(&self, group: &Group<'_>, line: Val<u32>) {
        let Widening { dtype, tokens, .. } = self.kernel;

        let fragments = Vec::from_iter((0..group.products).map(group.fragments));
        for token in (0..tokens).step_by(8) {
            let mut sums = vec![[val(0.0); 4]; group.products];
            for step in (0..fragments[0].len()).step_by(2) {
                let k = group.first + 16 * step as u32;
                let lines =
                    group.stage.offset(line ^ (k % CHUNK * 2)).offset((k / CHUNK * tokens + token) * LINE_BYTES);
                for (b, step) in load_matrices(lines, false).as_chunks().0.iter().zip(step..) {
                    sums.iter_mut().zip(&fragments).for_each(|(sums, a)| *sums = mma(dtype, a[step], *b, *sums));
                }
            }
            for (product, sums) in sums.into_iter().enumerate() {
                (token as usize / 2..).zip(sums).for_each(|(index, sum)| (group.add)(product, index, sum));
            }
        }
    }

    fn by_wgmma(&self, group: &Group<'_>, sums: &[Accumulator; 2]) {
        let (Widening { dtype, tokens, .. }, first) = (self.kernel, group.first);
        let slice = group.stage.offset(self.index / 4 * (self.kernel.slice_depth() / CHUNK * tokens * LINE_BYTES));
        let start = slice.offset(first / CHUNK * (tokens * LINE_BYTES) + first % CHUNK * 2);
        let finish = |product: usize, pending: u32| {
            wgmma_wait(pending);
            (0..tokens / 2).for_each(|index| (group.add)(product, index as usize, sums[product % 2].get(index)));
        };
        for product in 0..group.products {
            // The copies put the ones into registers before the fence.
            let fragments =
                Vec::from_iter((group.fragments)(product).into_iter().map(|a| a.map(|a| Var::new(a).get())));
            let chunks =
                (0..).map(|chunk| descriptors(Major::K, start.offset(chunk * tokens * LINE_BYTES), val(false)));
            let steps = Vec::from_iter(fragments.into_iter().zip(chunks.flatten()));
            wgmma_fence();
            for (step, (a, b)) in steps.into_iter().enumerate() {
                sums[product % 2].multiply_registers(tensor_input(dtype), a, b, val(step > 0));
            }
            wgmma_commit();
            if product > 0 {
                finish(product - 1, 1);
            }
        }
        finish(group.products - 1, 0);
    }

    /// Writes a row of sums for each token of each slice.
    pub fn leave_sums(&self, memory: Shared, pitch: u32) {
        let first = self.index / 4 * self.kernel.tokens + row_and_word()[1] * 2;
        let (own, [left, right]) = (memory.offset(first * pitch + self.col * 4), &self.totals);
        for index in (0..left.len()).filter(|index| index % 4 < 2) {
            let sums = [left[index], left[index + 2], right[index], right[index + 2]].map(Var::get);
            own.offset(sum_offset(index as u32)[1] * pitch).store_vector(&sums);
        }
    }
}
