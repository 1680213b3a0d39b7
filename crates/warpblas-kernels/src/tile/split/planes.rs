//! The copies of an input that are made when TMA cannot read it where it lies.
//!
//! An input of one of wgmma's types becomes one plane, and a split one a plane for each piece. A complex product
//! becomes a real one twice as deep and twice as wide: an element of a is `[re, im]` along k, and one of b is
//! `[[re, im], [-im, re]]`.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Batch, Coefficient, DType, Operand};
use warpblas_ptx::build::*;

use super::Encoding;
use crate::parts::{CoefficientArg, MatrixArg};
use crate::tile::layout::Major;
use crate::tile::tma::Feed;

/// A panel of a, or of the transpose of b, and the planes that it becomes.
#[derive(Clone, Debug)]
pub(crate) struct Planes {
    pub encoding: Encoding,
    pub input: Operand,
    pub rows: Range<usize>,
    pub depth: Range<usize>,
    pub count: usize,
    pub major: Major,
    /// For b, the rows of a.
    pub after: Option<usize>,
    pub address: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct PlanesArg {
    pub input: MatrixArg,
    pub address: u64,
    pub plane_bytes: i64,
    pub line_bytes: i64,
    /// The panel's first row and column in the input.
    pub corner: [i64; 2],
    /// A plane's lines, and their length.
    pub lines: u32,
    pub length: u32,
    /// Whether the input runs down its columns.
    pub runs_down: u32,
    /// 1 if a row of the input becomes two.
    pub row_shift: u32,
    /// The number that a survey has for the first row of the input's first matrix.
    pub surveyed_as: u32,
    padding: u32,
}

impl PlanesArg {
    pub fn without_planes(input: Operand) -> Self {
        Self { input: input.into(), runs_down: input.runs_down_columns().into(), ..Self::zeroed() }
    }
}

/// What the kernels that fill one or two sets of planes are told.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    pub sets: [PlanesArg; 2],
    pub alpha: CoefficientArg,
    pub survey: u64,
    pub blocks_of_first: u32,
    pub has_integers: u32,
    /// Those of both sets, which a launch with fewer takes in turns.
    pub blocks: u32,
    /// Whether the survey has written the `f16` pieces.
    pub has_f16: u32,
}

impl Args {
    /// A block fills so many lines, and so much of each. That is 8 KiB of scratch or a whole plane, and the planner bounds both.
    pub fn new(sets: &[Planes], [lines, length]: [u32; 2], alpha: Coefficient, survey: u64) -> Self {
        let has_integers = sets[0].input.dtype.is_integer().into();
        let (mut args, mut blocks) = (Self { alpha: alpha.into(), survey, has_integers, ..Self::zeroed() }, [0; 2]);
        for (index, planes) in sets.iter().enumerate() {
            let set = planes.arg();
            args.sets[index] = set;
            blocks[index] = set.lines.div_ceil(lines) * set.length.div_ceil(length) * planes.matrices() as u32;
        }
        Self { blocks_of_first: blocks[0], blocks: blocks[0] + blocks[1], ..args }
    }

    /// Gives `fill` the set that has `block`, and the block's number there.
    pub fn with_set(args: Param<Self>, block: Val<u32>, fill: impl Fn(Param<PlanesArg>, Val<u32>)) {
        let ([first, second], blocks) =
            ([0, 1].map(|set| args.part(|args| &args.sets[set])), args.get(|args| &args.blocks_of_first));
        branch(block.lt(blocks), || fill(first, block), || fill(second, block - blocks));
    }
}

impl Planes {
    /// Whether lines run the way the input does, in 16 bits, so that [`Repack`](super::Repack) can fill them.
    pub fn keep_direction(&self) -> bool {
        self.encoding.element_bytes() == 2 && self.input.runs_down_columns() == (self.major == Major::MN)
    }

    /// A batch that repeats one matrix needs only that one.
    pub(super) fn matrices(&self) -> usize {
        if self.input.batch == Batch::Strided(0) { 1 } else { self.count }
    }

    /// A plane's lines, their length, and the elements from one to the next.
    fn shape(&self) -> [usize; 3] {
        let (parts, bytes) = (self.encoding.parts() as usize, self.encoding.element_bytes() as usize);
        let (rows, depth) = (self.rows.len() * self.after.map_or(1, |_| parts), self.depth.len() * parts);
        let (lines, length) = if self.major == Major::K { (rows, depth) } else { (depth, rows) };
        // Long lines start on the cache's 128 bytes, and short ones on a sector's 32.
        [lines, length, length.next_multiple_of(if length > 256 { 128 } else { 32 } / bytes)]
    }

    fn count_planes(&self) -> usize {
        self.matrices() * self.encoding.pieces() as usize
    }

    /// The scratch that they take, in whole units of the planner's.
    pub fn bytes(&self) -> usize {
        let ([lines, _, pitch], bytes) = (self.shape(), self.encoding.element_bytes() as usize);
        [lines, pitch, self.count_planes()].into_iter().fold(bytes, usize::saturating_mul).saturating_add(255) & !255
    }

    /// The planes, for the product's kernel.
    pub fn feed(&self) -> Feed {
        let ([lines, length, pitch], major) = (self.shape(), self.major);
        let dtype = match self.input.dtype {
            _ if self.encoding.is_split() => DType::BF16,
            DType::C32 => DType::F32,
            dtype => dtype,
        };
        let plane = Operand::strided(self.address, dtype, [lines, length], [pitch as isize, 1]);
        let plane = Operand { batch: Batch::Strided((lines * pitch) as isize), ..plane };
        Feed { matrix: if major == Major::K { plane } else { plane.t() }, planes: self.count_planes(), major }
    }

    pub(super) fn arg(&self) -> PlanesArg {
        let [lines, length, pitch] = self.shape();
        let line_bytes = pitch as i64 * i64::from(self.encoding.element_bytes());
        PlanesArg {
            address: self.address,
            plane_bytes: lines as i64 * line_bytes,
            line_bytes,
            corner: [self.rows.start as i64, self.depth.start as i64],
            lines: lines as u32,
            length: length as u32,
            row_shift: self.after.map_or(0, |_| self.encoding.parts() - 1),
            surveyed_as: (self.after.unwrap_or(0) * self.count) as u32,
            ..PlanesArg::without_planes(self.input)
        }
    }
}
