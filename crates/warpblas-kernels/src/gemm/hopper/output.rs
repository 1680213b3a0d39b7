//! From sums in registers to c. Each warp writes its own 16 rows through a buffer of its own, so no
//! warp ever waits for another.

use warpblas_core::{Activation, Batch, Broadcast, Coefficient, Matmul, Operand, Product};
use warpblas_ptx::build::*;
use warpblas_ptx::ir::Target;

use super::body::Warp;
use super::fused::Bias;
use super::schedule::{Corner, Place};
use super::{Args, Details, Hopper, Tile};
use crate::parts::{Matrix, Variables, round_pair, variables, widen_half};
use crate::tile::epilogue::Epilogue;
use crate::tile::fragment::{self, WARP_ROWS};
use crate::tile::layout::{CHUNK, LINE_BYTES, swizzled};
use crate::tile::pipeline::{Cursor, Reader};
use crate::tile::split::residues::Reduction;
use crate::tile::tma::{self, has_aligned_rows};

/// A thread's sums in one chunk.
pub(super) const SUMS: u32 = CHUNK / 2;

/// How a kernel's epilogue writes c.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Writeback {
    /// TMA writes c, which is not read.
    Store,
    /// TMA also brings the addend, through the ring.
    Update,
    /// After adding either the old c, or any bias and activation, threads write 16 bytes at a time along its rows or its
    /// columns. Unlike a box of TMA's, that can end wherever a tile that narrows does.
    Fused,
    /// TMA writes a c whose type is not the inputs', or has 32 bits, and which is not read.
    Direct,
    /// Threads read and write c themselves: any type, strides and alignment, a triangle, groups, and all that is fused.
    Scatter,
    /// Threads write a byte for each sum of `i8`: see [`residues`](super::residues).
    Residues,
}

impl Writeback {
    /// Those of the tiles of fixed width.
    pub const FIXED: [Self; 4] = [Self::Store, Self::Update, Self::Direct, Self::Scatter];

    pub(super) fn name(self) -> &'static str {
        ["store", "update", "fused", "direct", "scatter", "residues"][self as usize]
    }

    /// Whether [`Self::Fused`] can write the output of `matmul`, or of its transpose.
    pub fn can_fuse(
        matmul @ Matmul { product: Product { a, c, count, beta, .. }, addend, scales, .. }: &Matmul,
    ) -> bool {
        (a.dtype.is_half() && c.dtype == a.dtype && *scales == [None; 2])
            && (*beta == Coefficient::ZERO || (addend == c && !fuses(matmul)))
            && (has_whole_boxes(c, *count) || has_whole_boxes(&c.t(), *count))
    }

    /// A warp's buffer: its rows of one or two chunks in 16 bits, or of one in `f32`.
    pub(super) fn staging_bytes(self) -> u32 {
        WARP_ROWS * LINE_BYTES * if self == Self::Fused { 1 } else { 2 }
    }

    /// The fastest that can write the output of `matmul` in a tile of fixed width.
    pub fn of(matmul: &Matmul) -> Self {
        let Product { a, c, count, beta, .. } = &matmul.product;
        let takes_boxes = has_whole_boxes(c, *count);
        if !a.dtype.is_half() {
            let is_uniform = |scale: &Broadcast| a.dtype.is_fp8() && (scale.row_stride, scale.col_stride) == (0, 0);
            let is_linear = matmul.bias.is_none() && matmul.activation == Activation::None;
            let only_scales = is_linear && *beta == Coefficient::ZERO && matmul.scales.iter().flatten().all(is_uniform);
            return if takes_boxes && only_scales { Self::Direct } else { Self::Scatter };
        }
        match c.dtype == a.dtype && takes_boxes {
            true if fuses(matmul) => Self::Scatter,
            true if *beta == Coefficient::ZERO => Self::Store,
            true if has_aligned_rows(&matmul.addend, *count) && steps_like(&matmul.addend, c) => Self::Update,
            _ => Self::Scatter,
        }
    }

    /// Whether a finished tile waits in registers, and is stored during the next.
    pub(super) fn holds_tile(self) -> bool {
        matches!(self, Self::Store | Self::Update | Self::Fused)
    }

    pub(super) fn has_details(self) -> bool {
        matches!(self, Self::Fused | Self::Direct | Self::Scatter | Self::Residues)
    }

    /// The rows in the box of each of its maps of c: the one that stores, then the one that loads.
    pub(super) fn box_rows(self, tile: Tile) -> impl Iterator<Item = u32> {
        [WARP_ROWS, tile.rows].into_iter().take([1, 2, 0, 1, 0, 0][self as usize])
    }
}

/// Whether the rows of c are aligned and end on 16 bytes. TMA stores whole chunks of that size, so any other row would lose
/// its padding.
pub(super) fn has_whole_boxes(c: &Operand, count: usize) -> bool {
    c.is_general() && has_aligned_rows(c, count) && (c.cols * c.dtype.bytes()).is_multiple_of(16)
}

/// Whether there is a scale, a bias or an activation.
fn fuses(matmul: &Matmul) -> bool {
    matmul.scales.iter().chain([&matmul.bias]).any(Option::is_some) || matmul.activation != Activation::None
}

/// Whether the batch of an addend has a matrix for each of c's, rather than one for all.
fn steps_like(addend: &Operand, c: &Operand) -> bool {
    addend.batch != Batch::Strided(0) || c.batch == Batch::Strided(0)
}

/// c inside the kernel.
#[derive(Clone, Copy)]
pub(super) struct Output<'a> {
    pub kernel: Hopper,
    details: Option<Param<Details>>,
    pub maps: &'a [Tensor],
    pub epilogue: Epilogue<f32>,
}

impl<'a> Output<'a> {
    pub fn new(kernel: Hopper, args: Param<Args>, details: Option<Param<Details>>, maps: &'a [Tensor]) -> Self {
        let coefficients = args.part(|args| &args.coefficients);
        let mut epilogue = Epilogue::new(Target::Sm90a, kernel.encoding.scalar(), coefficients);
        if let Some(details) = details.filter(|_| kernel.writeback == Writeback::Residues) {
            epilogue.has_product = Reduction::is_wanted(details.part(|details| &details.reduction));
        }
        Self { kernel, details, maps, epilogue: epilogue.without_alpha_if(args.get(|args| &args.partial).ne(0)) }
    }

    pub fn details(&self) -> Param<Details> {
        self.details.expect("only epilogues that are given details ask for them")
    }

    /// The first matrix of c.
    pub fn c(&self) -> Matrix {
        Matrix::new(self.details().part(|details| &details.c), self.kernel.encoding.scalar())
    }

    /// Its rows and columns.
    pub fn shape(&self) -> [Val<u32>; 2] {
        let c = self.c();
        [c.rows, c.cols].map(Val::cast)
    }

    /// Chunks across a tile go in rounds of as many as a warp's buffer, and a stage of the ring, can hold.
    fn chunks_per_round(&self) -> u32 {
        if self.kernel.writeback == Writeback::Fused { 1 } else { 2 - self.kernel.tile.cols / CHUNK % 2 }
    }

    /// That of a tile.
    pub fn width(&self) -> Val<u32> {
        match self.kernel.narrows() {
            true => self.details().get(|details| &details.args.schedule.width),
            false => val(self.kernel.tile.cols),
        }
    }

    fn rounds(&self) -> u32 {
        self.kernel.tile.cols / CHUNK / self.chunks_per_round()
    }

    fn reads_through_ring(&self) -> Val<bool> {
        if self.kernel.writeback == Writeback::Update { self.epilogue.reads_addend } else { val(false) }
    }

    /// The producer's part: the old tile follows the last step through the ring, so it arrives in time.
    pub fn fetch(&self, cursor: Cursor, place: Place) {
        when(self.reads_through_ring(), || {
            let (chunks, chunk_bytes) = (self.chunks_per_round(), self.kernel.tile.rows * LINE_BYTES);
            for round in 0..self.rounds() {
                cursor.fill(val(chunks * chunk_bytes), |stage, filled| {
                    for chunk in 0..chunks {
                        let corner = [place.c_col + (round * chunks + chunk) * CHUNK, place.c_row, place.batch];
                        self.maps[1].load(corner, stage.offset(chunk * chunk_bytes), filled, None);
                    }
                });
            }
        });
    }

    /// A consumer warp's part.
    pub fn writer(self, Warp { index, buffer }: Warp) -> Writer<'a> {
        let held = if self.kernel.writeback.holds_tile() { self.kernel.tile.cols / 4 } else { 0 };
        let factor = (self.kernel.writeback == Writeback::Direct).then(|| self.direct_factor());
        let reduction = (self.kernel.writeback == Writeback::Residues)
            .then(|| Reduction::new(self.details().part(|details| &details.reduction)));
        Writer {
            output: self,
            first_row: index * WARP_ROWS,
            buffer,
            factor,
            reduction,
            pairs: variables(held, 0),
            corner: Corner { at: [0; 2], start: [0; 2], batch: 0 }.map(Var::new),
            next_round: Var::new(self.rounds()),
        }
    }
}

/// Holds a finished tile in registers, rounded, and stores it while the tensor cores start on the next.
pub(super) struct Writer<'a> {
    output: Output<'a>,
    first_row: Val<u32>,
    buffer: Shared,
    /// That of the direct epilogue.
    factor: Option<Val<f32>>,
    reduction: Option<Reduction>,
    /// Sums `2 i` and `2 i + 1` of the tile that is held.
    pairs: Vec<Var<u32>>,
    corner: Corner<Var<u32>>,
    /// The number of rounds when nothing is held.
    next_round: Var<u32>,
}

impl Writer<'_> {
    /// Takes over the sums of the warp's rows at `place`, which are then free. The tile before must have been flushed.
    pub fn take(&self, sum: &dyn Fn(u32) -> Val<f32>, cursor: Cursor, place: Place, bias: Option<Bias>) {
        let (output, dtype) = (&self.output, self.output.kernel.encoding.input_type());
        if let Some(factor) = self.factor {
            return output.store_directly(sum, factor, self.buffer, place);
        } else if let Some(reduction) = self.reduction {
            return output.store_residues(sum, reduction, place);
        } else if output.kernel.writeback == Writeback::Scatter {
            return output.scatter(sum, self.buffer, place);
        }
        let scaled = |pair: u32| [0, 1].map(|half| sum(2 * pair + half) * output.epilogue.alpha.re);
        let hold = |pair: u32, values| self.pairs[pair as usize].set(round_pair(dtype, values));
        let update = |pair: u32, old: Val<u32>| {
            let (new, old) = (scaled(pair), old.split());
            hold(pair, [0, 1].map(|half| new[half] + widen_half(dtype, old[half]) * output.epilogue.beta.re));
        };
        let add_from_memory = || {
            output.load_old(self.buffer, place, &self.pairs);
            (0..).zip(self.pairs.values()).for_each(|(pair, old)| update(pair, old));
        };
        let add_from_ring = || {
            let ([row, word], per_round) = (fragment::row_and_word(), output.chunks_per_round() * SUMS / 2);
            for round in 0..output.rounds() {
                let stage = cursor.next_filled();
                let pieces: Vec<_> =
                    (0..8).map(|piece| swizzled([self.first_row + row, val(piece)]) + word * 4).collect();
                for pair in 0..per_round {
                    let [down, across] = fragment::sum_offset(2 * pair);
                    let line = across / CHUNK * output.kernel.tile.rows + down;
                    let at = stage.data.offset(pieces[(across % CHUNK / 8) as usize]).offset(line * LINE_BYTES);
                    update(round * per_round + pair, at.load());
                }
                cursor.pipeline.release(stage.index, Reader::Loads);
            }
        };
        let scale = || (0..self.pairs.len() as u32).for_each(|pair| hold(pair, scaled(pair)));
        match bias {
            Some(bias) => branch(output.epilogue.reads_addend, add_from_memory, || output.fuse(&bias, &scaled, &hold)),
            None => branch(output.reads_through_ring(), add_from_ring, scale),
        }
        self.corner.set(place.corner());
        self.next_round.set(0);
        if !self.defers() {
            (0..output.rounds()).for_each(|round| self.store_round(val(round)));
        }
    }

    /// Tells the compiler that nothing is held, which frees those registers up to here.
    pub fn forget(&self) {
        self.pairs.iter().for_each(|pair| pair.set(0));
    }

    /// Stores one round of the tile that is held, if any is left.
    pub fn advance(&self) {
        when(self.holds_any(), || self.store_next());
    }

    /// Stores all that is held.
    pub fn flush(&self) {
        if self.defers() {
            while_loop(|| self.holds_any(), || self.store_next());
        }
    }

    /// Stores all that is held, and keeps the buffer alive until it has been read.
    pub fn finish(&self) {
        self.flush();
        when(val(!self.output.maps.is_empty()), || when(elect_one(), || wait_tensor_store_reads(0)));
    }

    /// Whether a tile is held at all. Narrow fused tiles seldom have a next one.
    pub fn defers(&self) -> bool {
        let Hopper { tile, writeback, .. } = self.output.kernel;
        !self.pairs.is_empty() && (writeback != Writeback::Fused || tile.cols > 128)
    }

    fn holds_any(&self) -> Val<bool> {
        if self.defers() { self.next_round.get().lt(self.output.rounds()) } else { val(false) }
    }

    fn store_next(&self) {
        let round = self.next_round.get();
        self.store_round(round);
        self.next_round.set(round + 1);
    }

    fn store_round(&self, round: Val<u32>) {
        let chunks = self.output.chunks_per_round();
        let chunk_at = |chunk: u32| self.buffer.offset(chunk * WARP_ROWS * LINE_BYTES);
        // Registers cannot be indexed, so each round has its own copy of these few instructions.
        let fill = |offsets: [Val<u32>; 4], transposed: bool| {
            for (number, pairs) in (0..).zip(self.pairs.chunks((chunks * SUMS / 2) as usize)) {
                when(round.eq(number), || {
                    for (square, pairs) in (0..).zip(pairs.chunks(4)) {
                        let at = chunk_at(square / 4).offset(offsets[square as usize % 4]);
                        store_matrices(at, std::array::from_fn(|index| pairs[index].get()), transposed);
                    }
                });
            }
        };
        let corner @ Corner { at: [row, col], batch, .. } = self.corner.map(Var::get);
        if self.output.kernel.writeback == Writeback::Fused {
            self.output.store_chunk(self.buffer, corner, round * CHUNK, fill);
        } else {
            let offsets = [0, 1, 2, 3].map(|square| swizzled(fragment::line_to_store(square)));
            let store = |chunk: u32| {
                self.output.maps[0].store([col + (round * chunks + chunk) * CHUNK, row, batch], chunk_at(chunk));
            };
            tma::store_from_warp(0, || fill(offsets, false), || (0..chunks).for_each(store));
        }
    }
}
