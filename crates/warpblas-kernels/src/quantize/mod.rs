//! Kernels that quantise a matrix to 8 bits with a scale for each block, or dequantise it. The values run along the rows.

mod rows;
mod runs;
mod tiles;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand, SCALE_BLOCK, Scaling};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Kernel, Target};

use self::runs::RUN;
use self::tiles::Tile;
use crate::parts::{MatrixArg, Pack, PackVar, Radix};
use crate::tile::epilogue::for_type;
use crate::variant::Family;

const THREADS: u32 = 256;
/// The side of a tile.
const SIDE: u32 = SCALE_BLOCK as u32;
/// A row of no more values gets a warp, and a longer one a block.
const SHORT_ROW: usize = 1024;
const CODE_TYPES: [DType; 3] = [DType::E4M3, DType::E5M2, DType::I8];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Quantizer {
    pub scheme: Scheme,
    /// That of the values.
    pub dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scheme {
    /// A block holds a square tile in registers, which has a scale for each column, or else for each row or for all.
    Tiles { dequantizes: bool, by_column: bool },
    /// A warp or a block finds the scale of a whole row, and reads the row again from the cache.
    Rows,
}

/// What a launch of tiles does about the largest magnitudes. Blocks that span several tiles meet in scratch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Largest {
    /// The tile has whole blocks.
    Own,
    /// It only raises those at this address, which started as zeros.
    Leave(u64),
    Fetch(u64),
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    /// The values; and the codes, or their transpose if they are `turned`.
    matrices: [MatrixArg; 2],
    scales: MatrixArg,
    /// Zero, or the address that [`Largest`] has.
    largest: u64,
    only_measures: u32,
    /// The logarithms of a block's rows and columns.
    shifts: [u32; 2],
    /// The tiles across the matrix.
    across: Radix,
    /// The threads that share a row.
    team: u32,
    code_type: u32,
    largest_code: f32,
    /// Whether the rows of the values, and of the codes, have no gaps and start where a run can be accessed at once.
    aligned: [u32; 2],
    /// Whether the codes run down the columns.
    turned: u32,
}

impl Family for Quantizer {
    fn all() -> Vec<Self> {
        let tiles =
            [false, true].map(|dequantizes| [false, true].map(|by_column| Scheme::Tiles { dequantizes, by_column }));
        let schemes = tiles.into_iter().flatten().chain([Scheme::Rows]);
        schemes.flat_map(|scheme| [DType::F16, DType::BF16, DType::F32].map(|dtype| Self { scheme, dtype })).collect()
    }

    fn name(self) -> String {
        let Scheme::Tiles { dequantizes, by_column } = self.scheme else {
            return format!("quantize_rows_{}", self.dtype);
        };
        let (prefix, suffix) = (if dequantizes { "de" } else { "" }, if by_column { "_by_column" } else { "" });
        format!("{prefix}quantize_tiles{suffix}_{}", self.dtype)
    }

    fn build(self) -> Kernel {
        // A factor for each column takes more registers, as do values of 32 bits.
        let by_column = matches!(self.scheme, Scheme::Tiles { by_column: true, .. });
        let resident_blocks = if self.dtype.is_half() && !by_column { 3 } else { 2 };
        kernel(self.header(Target::Sm75, THREADS, resident_blocks), |args| match self.scheme {
            Scheme::Tiles { dequantizes: true, .. } => Tile::new(self.dtype, by_column, args).dequantize(),
            Scheme::Tiles { .. } => Tile::new(self.dtype, by_column, args).quantize(),
            Scheme::Rows => rows::quantize(self.dtype, args),
        })
    }
}

impl Quantizer {
    pub fn tiles(op: &Scaling) -> Self {
        Self {
            scheme: Scheme::Tiles { dequantizes: op.dequantizes, by_column: op.block[1] == 1 },
            dtype: op.values.dtype,
        }
    }

    /// Whether the codes run down the columns, which only tiles write fast.
    pub fn turns(op: &Scaling) -> bool {
        op.codes.runs_down_columns() && op.codes.cols > 1
    }

    fn team(op: &Scaling) -> u32 {
        if op.values.cols <= SHORT_ROW { 32 } else { THREADS }
    }

    pub fn blocks(self, op: &Scaling) -> usize {
        let Operand { rows, cols, .. } = op.values;
        match self.scheme {
            Scheme::Tiles { .. } => rows.div_ceil(SCALE_BLOCK).saturating_mul(cols.div_ceil(SCALE_BLOCK)),
            Scheme::Rows => rows.div_ceil((THREADS / Self::team(op)) as usize),
        }
    }

    /// The planner has counted the blocks.
    pub fn launch(self, op: &Scaling, largest: Largest) -> Launch {
        let codes = if Self::turns(op) { op.codes.t() } else { op.codes };
        let is_aligned = |matrix: Operand| {
            let bytes = (RUN as usize * matrix.dtype.bytes()).min(16);
            (matrix.col_stride == 1 && matrix.address.is_multiple_of(bytes as u64))
                && (matrix.rows == 1 || matrix.row_stride % (bytes / matrix.dtype.bytes()) as isize == 0)
        };
        let args = Args {
            matrices: [op.values.into(), codes.into()],
            scales: op.scales.into(),
            largest: if let Largest::Leave(address) | Largest::Fetch(address) = largest { address } else { 0 },
            only_measures: matches!(largest, Largest::Leave(_)).into(),
            shifts: op.block.map(usize::ilog2),
            across: Radix::new(op.values.cols.div_ceil(SCALE_BLOCK) as u32),
            team: Self::team(op),
            code_type: codes.dtype as u32,
            largest_code: Scaling::largest_code(codes.dtype),
            aligned: [op.values, codes].map(|matrix| is_aligned(matrix).into()),
            turned: Self::turns(op).into(),
        };
        Launch::new(self.blocks(op) as u32, &args)
    }
}

/// The bits of each element's magnitude, at the top of a word. In their order a NaN comes last.
fn magnitudes(values: &Pack) -> Vec<Val<u32>> {
    let of_word = |&word: &Val<u32>| match values.dtype.is_half() {
        true => vec![(word << 16) & 0x7fff_0000, word & 0x7fff_0000],
        false => vec![word & 0x7fff_ffff],
    };
    values.words.iter().flat_map(of_word).collect()
}

/// That of a block with this largest of [`magnitudes`].
fn scale_for(largest: Val<u32>, dtype: DType, args: Param<Args>) -> Val<f32> {
    let word = if dtype.is_half() { largest >> 16 } else { largest };
    let largest = Pack::one(dtype, word).numbers::<f32>()[0].re;
    let scale = (largest / args.get(|args| &args.largest_code)).max(f32::MIN_POSITIVE);
    largest.lt(f32::INFINITY).select(scale, f32::NAN)
}

/// The codes of each run of `values`, as bytes of any type. `factors` is given the number of a run.
fn encode(args: Param<Args>, values: &[PackVar], factors: &dyn Fn(usize) -> Vec<Val<f32>>) -> Vec<PackVar> {
    recode(args, values, DType::I8, &|code_type, number, values| Pack {
        dtype: DType::I8,
        ..Pack::codes(code_type, &times(&values, &factors(number)))
    })
}

/// Runs of `dtype`, which `convert` makes from the type of the codes, and the number and the elements of each of `runs`.
fn recode(
    args: Param<Args>,
    runs: &[PackVar],
    dtype: DType,
    convert: &dyn Fn(DType, usize, Pack) -> Pack,
) -> Vec<PackVar> {
    let results = Vec::from_iter(runs.iter().map(|_| PackVar::zeros(dtype, RUN as usize)));
    for_type(&CODE_TYPES, args.get(|args| &args.code_type), |code_type| {
        for (number, (result, run)) in results.iter().zip(runs).enumerate() {
            result.set(&convert(code_type, number, run.get()));
        }
    });
    results
}

/// Each element times its factor.
fn times(pack: &Pack, factors: &[Val<f32>]) -> Vec<Val<f32>> {
    pack.values::<f32>().into_iter().zip(factors.iter().cycle()).map(|(value, &factor)| value.re * factor).collect()
}
