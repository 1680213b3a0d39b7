//! Copies a panel of an input, whatever its strides and structure, into planes that TMA can read.
//!
//! A 16-bit input becomes one plane. An `f32` becomes three `bf16` pieces, each the rounded rest of those
//! before, which add up to it exactly. A complex product becomes a real one twice as deep and twice as
//! wide: an element of a is `[re, im]` along k, and one of b is `[[re, im], [-im, re]]`.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use warpblas_core::{Batch, Coefficient, DType, Operand};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use super::{Feed, Major, parts, pieces};
use crate::parts::{CoefficientArg, Matrix, MatrixArg, Number};
use crate::variant::Family;

/// What an `f32` is multiplied by before it is split, so that no piece of even the smallest is subnormal.
/// What overflows because of it gives sums that are not finite, and those are computed again.
pub(super) const SPLIT_SCALE: f32 = (1 << 24) as f32;

const WARPS: u32 = 8;
const LINES_PER_WARP: u32 = 8;
/// The side of a block's square of a plane: a pair for each lane along a line, and a line for each turn of a warp.
const SIDE: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Repack {
    pub dtype: DType,
}

/// A panel of a, or of the transpose of b, and the planes that it becomes.
#[derive(Clone, Debug)]
pub(crate) struct Planes {
    pub input: Operand,
    pub rows: Range<usize>,
    pub depth: Range<usize>,
    pub count: usize,
    pub is_b: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: MatrixArg,
    alpha: CoefficientArg,
    planes: u64,
    plane_bytes: i64,
    line_bytes: i64,
    /// The panel's first row and column in the input.
    corner: [i64; 2],
    /// A plane's lines, and their length.
    lines: u32,
    length: u32,
    /// Whether lines run along k.
    along_k: u32,
    /// 1 if a row of the input becomes two.
    row_shift: u32,
    /// Whether the input is general.
    general: u32,
    padding: u32,
}

impl Planes {
    /// Lines run the way the input does, so that reads and writes are both contiguous.
    pub fn major(&self) -> Major {
        if self.input.runs_down_columns() { Major::MN } else { Major::K }
    }

    /// A batch that repeats one matrix needs only that one.
    fn matrices(&self) -> usize {
        if self.input.batch == Batch::Strided(0) { 1 } else { self.count }
    }

    /// A plane's lines, their length, and the elements from one to the next.
    fn shape(&self) -> [usize; 3] {
        let parts = parts(self.input.dtype) as usize;
        let (rows, depth) = (self.rows.len() * if self.is_b { parts } else { 1 }, self.depth.len() * parts);
        let (lines, length) = if self.major() == Major::K { (rows, depth) } else { (depth, rows) };
        // Long lines start on the cache's 128 bytes, and short ones on TMA's 16.
        [lines, length, length.next_multiple_of(if length > 256 { 64 } else { 8 })]
    }

    fn count_planes(&self) -> usize {
        self.matrices() * pieces(self.input.dtype) as usize
    }

    /// The scratch that they take, in whole units of the planner's.
    pub fn bytes(&self) -> usize {
        let [lines, _, pitch] = self.shape();
        [lines, pitch, self.count_planes()].into_iter().fold(2, usize::saturating_mul).saturating_add(255) & !255
    }

    /// The planes at `address`, for the product's kernel.
    pub fn feed(&self, address: u64) -> Feed {
        let [lines, length, pitch] = self.shape();
        let plane = Operand::strided(address, DType::BF16, [lines, length], [pitch as isize, 1]);
        let plane = Operand { batch: Batch::Strided((lines * pitch) as isize), ..plane };
        let major = self.major();
        Feed { matrix: if major == Major::K { plane } else { plane.t() }, planes: self.count_planes(), major }
    }

    pub fn launch(&self, address: u64, alpha: Coefficient) -> Launch {
        let [lines, length, pitch] = self.shape();
        let args = Args {
            input: self.input.into(),
            alpha: alpha.into(),
            planes: address,
            plane_bytes: 2 * (lines * pitch) as i64,
            line_bytes: 2 * pitch as i64,
            corner: [self.rows.start as i64, self.depth.start as i64],
            lines: lines as u32,
            length: length as u32,
            along_k: (self.major() == Major::K).into(),
            row_shift: (self.is_b && self.input.dtype.is_complex()).into(),
            general: self.input.is_general().into(),
            padding: 0,
        };
        let squares = lines.div_ceil(SIDE as usize) * length.div_ceil(SIDE as usize);
        // A block fills 8 KiB of scratch or a whole plane, and the planner bounds both.
        Launch::new((squares * self.matrices()) as u32, &args)
    }
}

impl Family for Repack {
    fn all() -> Vec<Self> {
        [DType::F16, DType::BF16, DType::F32, DType::C32].map(|dtype| Self { dtype }).into()
    }

    fn name(self) -> String {
        format!("{}_{}", if self.dtype.is_half() { "repack" } else { "split" }, self.dtype)
    }

    fn build(self) -> Kernel {
        let header = Header { resident_blocks: 4, ..Header::new(self.name(), Target::Sm90a, 32 * WARPS) };
        kernel(header, |args: Param<Args>| {
            await_previous_grid();
            release_next_grid();
            when(!CoefficientArg::read::<f32>(args.part(|args| &args.alpha), self.dtype).is_zero(), || self.body(args));
        })
    }
}

impl Repack {
    fn body(self, args: Param<Args>) {
        let (lines, length) = (args.get(|args| &args.lines), args.get(|args| &args.length));
        let (across, down) = (length.div_ceil(SIDE), lines.div_ceil(SIDE));
        let strip = block_index() / across;
        let (matrix, top, left) =
            ((strip / down).cast::<i64>(), strip % down * SIDE, (block_index() - strip * across) * SIDE);
        let input = Matrix::in_batch(args.part(|args| &args.input), self.dtype, matrix);
        let (first_line, place) = (top + thread_index() / 32, left + lane_index() * 2);

        let (along_k, row_shift) = (args.get(|args| &args.along_k).ne(0), args.get(|args| &args.row_shift));
        let corner = [0, 1].map(|axis| args.get(|args| &args.corner[axis]));
        let pair = |line: Val<u32>, fetch: &dyn Fn(Val<i64>, Val<i64>) -> Number<f32>| {
            [place, place + 1].map(|place| {
                let (row, k) = (along_k.select(line, place), along_k.select(place, line));
                let source = [row >> row_shift, k / parts(self.dtype)];
                let value = fetch(corner[0] + source[0].cast::<i64>(), corner[1] + source[1].cast::<i64>());
                value.im.map_or(value.re, |im| {
                    let (odd_row, odd_k) = ((row & row_shift).ne(0), (k & 1).ne(0));
                    (odd_row ^ odd_k).select((odd_k & row_shift.ne(0)).select(-im, im), value.re)
                })
            })
        };

        let (plane_bytes, line_bytes) = (args.get(|args| &args.plane_bytes), args.get(|args| &args.line_bytes));
        let planes =
            Global::at(args.get(|args| &args.planes)).offset(matrix * plane_bytes * i64::from(pieces(self.dtype)));
        let store = |line: Val<u32>, values: [Val<f32>; 2]| {
            let at = planes.offset(line.cast::<i64>() * line_bytes + place.cast::<i64>() * 2);
            for (piece, word) in (0..).zip(self.words(values)) {
                at.offset(plane_bytes * piece).store(word);
            }
        };
        let whole = (top + SIDE).le(lines) & (left + SIDE).le(length);
        branch(
            whole & args.get(|args| &args.general).ne(0),
            || {
                let plain = |row, col| Number::load(self.dtype, input.at(row, col)).conj_if(input.conjugate);
                let own_lines = (0..LINES_PER_WARP).map(|turn| first_line + turn * WARPS);
                let fetched: Vec<_> = own_lines.map(|line| (line, pair(line, &plain))).collect();
                fetched.into_iter().for_each(|(line, values)| store(line, values));
            },
            || {
                when(place.lt(length), || {
                    for_range(first_line, lines.min(top + SIDE), WARPS, |line| {
                        store(line, pair(line, &|row, col| input.element(row, col)));
                    });
                });
            },
        );
    }

    /// Two neighbours as they stand in each plane.
    fn words(self, [low, high]: [Val<f32>; 2]) -> Vec<Val<u32>> {
        match self.dtype {
            DType::F16 => vec![Val::round_pair::<f16>(low, high)],
            DType::BF16 => vec![Val::round_pair::<bf16>(low, high)],
            _ => {
                let mut rest = [low, high].map(|value| value * SPLIT_SCALE);
                let piece = |_| {
                    let word = Val::round_pair::<bf16>(rest[0], rest[1]);
                    let taken = word.split::<bf16>();
                    rest = [0, 1].map(|half| rest[half] - taken[half].cast::<f32>());
                    word
                };
                (0..pieces(self.dtype)).map(piece).collect()
            }
        }
    }
}
