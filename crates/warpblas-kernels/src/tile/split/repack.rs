//! Fills [`Planes`] of 16 bits that run the way their input does, whatever its strides and structure.

use half::{bf16, f16};
use warpblas_core::{Coefficient, DType};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use super::pieces::{bf16_pieces, f16_pieces, power_of_two};
use super::planes::{Args, Planes, PlanesArg};
use super::survey::{Route, Survey};
use crate::parts::{CoefficientArg, Matrix, Number};
use crate::variant::Family;

const WARPS: u32 = 8;
const RESIDENT_BLOCKS: u32 = 4;
const LINES_PER_WARP: u32 = 8;
/// The side of a block's square of a plane: a pair for each lane along a line, and a line for each turn of a warp.
const SIDE: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Repack {
    pub dtype: DType,
}

impl Family for Repack {
    fn all() -> Vec<Self> {
        [DType::F16, DType::BF16, DType::F32, DType::C32].map(|dtype| Self { dtype }).into()
    }

    fn name(self) -> String {
        format!("{}_{}", if self.dtype.is_half() { "repack" } else { "split" }, self.dtype)
    }

    fn build(self) -> Kernel {
        let header = Header { resident_blocks: RESIDENT_BLOCKS, ..Header::new(self.name(), Target::Sm90a, 32 * WARPS) };
        kernel(header, |args: Param<Args>| {
            await_previous_grid();
            release_next_grid();
            when(!CoefficientArg::is_zero(args.part(|args| &args.alpha), self.dtype), || {
                let survey = Survey::read(args.get(|args| &args.survey));
                if self.dtype != DType::F32 {
                    // Backwards, so that what the product reads first is still in the cache.
                    let block = block_count() - 1 - block_index();
                    return Args::with_set(args, block, |set, block| self.fill(set, block, &survey, val(false)));
                }
                let has_f16 = args.get(|args| &args.has_f16).ne(0);
                let blocks = (has_f16 & survey.chose_for_all(Route::F16)).select(val(0), args.get(|args| &args.blocks));
                for_range(block_index(), blocks, block_count(), |block| {
                    Args::with_set(args, blocks - 1 - block, |set, block| self.fill(set, block, &survey, has_f16));
                });
            });
        })
    }
}

impl Repack {
    /// One launch for one or two sets of planes.
    pub fn launch(self, sets: &[Planes], alpha: Coefficient, survey: u64) -> Launch {
        let args = Args::new(sets, [SIDE; 2], alpha, survey);
        Launch::new(args.blocks, &args)
    }

    /// The same for planes that the survey has filled, where it then chose other pieces. That is rare, so this is one wave.
    pub fn launch_again(self, sets: &[Planes], alpha: Coefficient, survey: u64, multiprocessors: u32) -> Launch {
        let args = Args { has_f16: 1, ..Args::new(sets, [SIDE; 2], alpha, survey) };
        Launch::new(args.blocks.min(multiprocessors * RESIDENT_BLOCKS), &args)
    }

    fn fill(self, set: Param<PlanesArg>, block: Val<u32>, survey: &Survey, has_f16: Val<bool>) {
        let (lines, length) = (set.get(|set| &set.lines), set.get(|set| &set.length));
        let (across, down) = (length.div_ceil(SIDE), lines.div_ceil(SIDE));
        let strip = block / across;
        let (matrix, top, left) = ((strip / down).cast::<i64>(), strip % down * SIDE, (block - strip * across) * SIDE);
        let input = Matrix::in_batch(set.part(|set| &set.input), self.dtype, matrix);
        let is_f16 = if self.dtype.is_half() { val(false) } else { survey.chose(strip / down, Route::F16) };
        let (first_line, place) = (top + thread_index() / 32, left + lane_index() * 2);
        // What stands beyond a plane's edges is never used, so it may be the edge again.
        let places = [place, place + 1].map(|place| place.min(length - 1));

        let (along_k, row_shift) = (set.get(|set| &set.runs_down).eq(0), set.get(|set| &set.row_shift));
        let [row_axis, k_axis] =
            [(0, row_shift, input.row_stride), (1, val(self.dtype.is_complex().into()), input.col_stride)]
                .map(|(axis, shift, stride)| Axis { first: set.get(|set| &set.corner[axis]), shift, stride });
        let (line_axis, place_axis) =
            (Axis::select(along_k, row_axis, k_axis), Axis::select(along_k, k_axis, row_axis));
        let part = |value: Number<f32>, line: Val<u32>, place: Val<u32>| {
            value.im.map_or(value.re, |im| {
                let (row, k) = (along_k.select(line, place), along_k.select(place, line));
                let (odd_row, odd_k) = ((row & row_shift).ne(0), (k & 1).ne(0));
                (odd_row ^ odd_k).select((odd_k & row_shift.ne(0)).select(-im, im), value.re)
            })
        };

        let (plane_bytes, line_bytes) = (set.get(|set| &set.plane_bytes), set.get(|set| &set.line_bytes));
        let pieces = if self.dtype.is_half() { 1 } else { 3 };
        let planes =
            Global::at(set.get(|set| &set.address)).offset(matrix * plane_bytes * pieces + place.cast::<i64>() * 2);
        let store = |line: Val<u32>, words: Vec<Val<u32>>| {
            let at = planes.offset(line.cast::<i64>() * line_bytes);
            when(line.lt(lines), || {
                (0..).zip(words).for_each(|(piece, word)| at.offset(plane_bytes * piece).store(word))
            });
        };
        let scale = |row: Val<u32>| {
            let number = (matrix * input.rows + row_axis.index(row)).cast::<u32>();
            power_of_two(survey.shift_at(set.get(|set| &set.surveyed_as) + number))
        };
        let store_all = |fetched: &[(Val<u32>, [Val<f32>; 2])]| {
            let as_f16 = |scales: &dyn Fn(Val<u32>) -> [Val<f32>; 2]| {
                let scales: Vec<_> = fetched.iter().map(|&(line, _)| scales(line)).collect();
                for (&(line, values), scales) in fetched.iter().zip(scales) {
                    store(line, f16_pieces([values[0] * scales[0], values[1] * scales[1]]));
                }
            };
            let by_places = || {
                let scales = places.map(scale);
                as_f16(&|_| scales);
            };
            branch(
                is_f16,
                || branch(along_k, || as_f16(&|line| [scale(line.min(lines - 1)); 2]), by_places),
                || fetched.iter().for_each(|&(line, values)| store(line, self.words(values))),
            );
        };

        let all_at_once = || {
            let starts = places.map(|place| input.origin.offset(place_axis.bytes(place)));
            let fetch = |line: Val<u32>| {
                let offset = line_axis.bytes(line.min(lines - 1));
                let load = |own: usize| Number::load(self.dtype, starts[own].offset(offset)).conj_if(input.conjugate);
                (line, [0, 1].map(|own| part(load(own), line, places[own])))
            };
            store_all(&(0..LINES_PER_WARP).map(|turn| fetch(first_line + turn * WARPS)).collect::<Vec<_>>());
        };
        let one_by_one = |line: Val<u32>| {
            let fetch = |place: Val<u32>| {
                let (row, k) = (along_k.select(line, place), along_k.select(place, line));
                part(input.element(row_axis.index(row), k_axis.index(k)), line, place)
            };
            store_all(&[(line, places.map(fetch))]);
        };
        // A square of a triangle's that keeps clear of the diagonal, on the stored side, is as plain as any.
        let bounds = |axis: Axis, first: Val<u32>| [axis.index(first), axis.index(first + SIDE)];
        let (rows, ks) = (bounds(row_axis, along_k.select(top, left)), bounds(k_axis, along_k.select(left, top)));
        let is_plain = (rows[1] - ks[0]).le(input.below) & (ks[1] - rows[0]).le(input.above);
        when(place.lt(length) & !(is_f16 & has_f16), || {
            branch(is_plain, all_at_once, || for_range(first_line, lines.min(top + SIDE), WARPS, one_by_one));
        });
    }

    /// Two neighbours as they stand in each plane.
    fn words(self, [low, high]: [Val<f32>; 2]) -> Vec<Val<u32>> {
        match self.dtype {
            DType::F16 => vec![Val::round_pair::<f16>(low, high)],
            DType::BF16 => vec![Val::round_pair::<bf16>(low, high)],
            _ => bf16_pieces([low, high]),
        }
    }
}

/// How a plane's rows, or its k, are found in the input.
#[derive(Clone, Copy)]
struct Axis {
    first: Val<i64>,
    /// 1 if an index of the input has become two.
    shift: Val<u32>,
    stride: Val<i64>,
}

impl Axis {
    fn select(condition: Val<bool>, a: Self, b: Self) -> Self {
        Self {
            first: condition.select(a.first, b.first),
            shift: condition.select(a.shift, b.shift),
            stride: condition.select(a.stride, b.stride),
        }
    }

    fn index(self, in_plane: Val<u32>) -> Val<i64> {
        self.first + (in_plane >> self.shift).cast::<i64>()
    }

    fn bytes(self, in_plane: Val<u32>) -> Val<i64> {
        self.index(in_plane) * self.stride
    }
}
