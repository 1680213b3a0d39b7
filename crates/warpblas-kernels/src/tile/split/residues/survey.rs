//! Finds each line's scale, and what the guard must know of it.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;

use super::guard::{LEVELS, Verdict};
use super::{Moduli, ResiduePass};
use crate::parts::{CoefficientArg, Matrix, MatrixArg, Number, across_warp};
use crate::tile::split::pieces::power_of_two;

/// The lines of a block, and the threads that share each.
const LINES: u32 = 16;
const SHARERS: u32 = 32;
pub(super) const THREADS: u32 = LINES * SHARERS;
/// The bytes of loads that a thread has in flight.
const BURST_BYTES: u32 = 64;
/// The binades by which one part of a complex line may lie below the other.
const MOST_IMBALANCE: i32 = 10;
/// The size of a [`Record`].
pub(crate) const RECORD_BYTES: usize = 8;

/// What is known of a line.
#[derive(Clone, Copy)]
pub(super) struct Record {
    /// The exponent of its scale.
    pub shift: Val<i32>,
    /// Its part of `S^2`, in the square of the guard's [levels](LEVELS). The lowest bit says that rounding loses nothing of it.
    pub demand: Val<f32>,
}

impl Record {
    pub fn read(records: Val<u64>, line: Val<u32>) -> Self {
        let words = Self::at(records, line).load_vector::<i32>(2);
        Self { shift: words[0], demand: words[1].bitcast() }
    }

    fn at(records: Val<u64>, line: Val<u32>) -> Global {
        Global::at(records).offset(line.cast::<i64>() * RECORD_BYTES as i64)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    input: MatrixArg,
    alpha: CoefficientArg,
    records: u64,
    verdict: u64,
    most_marks: u32,
    runs_down: u32,
    is_general: u32,
    /// The exponent of the lowest bit from which on a scaled line is coarse.
    coarse: i32,
}

impl ResiduePass {
    /// Surveys the rows of an `input` of `product`, and starts its verdict.
    pub fn survey(product: &Product, input: Operand, records: u64, verdict: u64) -> (Self, Launch) {
        let args = Args {
            input: input.into(),
            alpha: product.alpha.into(),
            records,
            verdict,
            most_marks: Verdict::most_marks(&product.c),
            runs_down: input.runs_down_columns().into(),
            is_general: input.is_general().into(),
            coarse: 51 - input.cols.next_power_of_two().ilog2() as i32,
        };
        (Self::Survey(input.dtype), Launch::new((input.rows as u32).div_ceil(LINES), &args))
    }
}

pub(super) fn body(dtype: DType, args: Param<Args>) {
    let (is_void, thread) = (CoefficientArg::is_zero(args.part(|args| &args.alpha), dtype), thread_index());
    when((block_index() | thread).eq(0), || {
        Verdict::at(args.get(|args| &args.verdict)).start(args.get(|args| &args.most_marks), is_void);
    });
    when(!is_void, || {
        let (input, tally) = (Matrix::in_batch(args.part(|args| &args.input), dtype, val(0)), Tally::new());
        let (runs_down, warp, lane) = (args.get(|args| &args.runs_down).ne(0), thread / SHARERS, lane_index());
        let (own_line, own_k) = (runs_down.select(thread % LINES, warp), runs_down.select(thread / LINES, lane));
        let line = (block_index() * LINES + own_line).cast::<i64>();
        let (k, end) = (Var::new(own_k), line.lt(input.rows).select(input.cols.cast::<u32>(), 0));
        let bursts = |len: u32, load: &dyn Fn(Val<i64>, i64) -> Number<f64>| {
            let burst = || {
                let first = k.get().cast::<i64>();
                tally.note(
                    dtype,
                    &Vec::from_iter((0..len).flat_map(|turn| load(first, (turn * SHARERS).into()).parts())),
                );
                k.set(k.get() + len * SHARERS);
            };
            while_loop(|| (k.get() + (len - 1) * SHARERS).lt(end), burst);
        };
        let len = BURST_BYTES / dtype.bytes() as u32;
        let plain = |k, further| Number::load(dtype, input.at(line, k).offset(input.col_stride * further));
        let any = |k, further| input.element(line, k + further);
        branch(args.get(|args| &args.is_general).ne(0), || bursts(len, &plain), || bursts(len / 2, &any));
        bursts(1, &any);

        // From here on a warp has a line, whichever way the input runs.
        let shared = Shared::allocate(LINES * (SHARERS + 1) * 16, 16);
        let slot = |line: Val<u32>, k: Val<u32>| shared.offset((line * (SHARERS + 1) + k) * 16);
        let [re, im] = tally.largest.map(Var::get);
        slot(own_line, own_k).store_vector(&[re, im, tally.squares.get().bitcast(), tally.lowest.get()]);
        sync_block();
        let own = slot(warp, lane).load_vector::<i32>(4);
        let largest = [own[0], own[1]].map(|own| across_warp(own, |a, b| a.max(b)));
        let squares = own[2].bitcast::<f32>() * fading(top(largest) - top([own[0], own[1]]));
        let (squares, lowest) = (across_warp(squares, |a, b| a + b), across_warp(own[3], |a, b| a.min(b)));
        let record = judge(dtype, largest, squares, lowest, args.get(|args| &args.coarse));
        let line = block_index() * LINES + warp;
        when(lane.eq(0) & line.lt(input.rows.cast::<u32>()), || {
            Record::at(args.get(|args| &args.records), line).store_vector(&[record.shift, record.demand.bitcast()]);
        });
    });
}

/// What a thread has seen. It needs no `f64` arithmetic, which is slow on most GPUs, and nothing in it overflows.
struct Tally {
    /// The high word of the largest real part, and of the largest imaginary one. In a complex line only zeros give zero.
    largest: [Var<i32>; 2],
    /// Their sum, in units of the square of the [`top`] power of two.
    squares: Var<f32>,
    /// The exponent of the lowest bit that is set, plus [`LOWEST_BIAS`].
    lowest: Var<i32>,
}

const LOWEST_BIAS: i32 = 1023 + 52 + 127;

impl Tally {
    fn new() -> Self {
        Self { largest: [0; 2].map(Var::new), squares: Var::new(0.0), lowest: Var::new(i32::MAX) }
    }

    /// The `values` are the parts of elements of `dtype`.
    fn note(&self, dtype: DType, values: &[Val<f64>]) {
        let words =
            Vec::from_iter(values.iter().map(|value| value.split::<i32>()).map(|[low, high]| [low, high & i32::MAX]));
        let before = top(self.largest.map(Var::get));
        for (&[low, high], largest) in words.iter().zip(self.largest[..Moduli::of(dtype).parts].iter().cycle()) {
            let high = if dtype.is_complex() { high | low.bitcast::<u32>().min(1).bitcast::<i32>() } else { high };
            largest.set(largest.get().max(high));
        }
        let top = top(self.largest.map(Var::get));
        self.squares.set(self.squares.get() * fading(top - before));
        let rebias = (val(127) - top) << 20;
        for [low, high] in words {
            let size = ((high + rebias).max(0) << 3).bitcast::<f32>();
            self.squares.set(size.mul_add(size, self.squares.get()));
            let (word, exponent) =
                (low.ne(0).select(low, high | (1 << 20)), (high >> 20) + low.ne(0).select(val(0), 32));
            let place = ((word & -word).bitcast::<u32>().cast::<f32>().bitcast::<i32>() >> 23) + exponent;
            self.lowest.set(self.lowest.get().min((low | high).ne(0).select(place, i32::MAX)));
        }
    }
}

/// The largest exponent field.
fn top([re, im]: [Val<i32>; 2]) -> Val<i32> {
    re.max(im) >> 20
}

/// What a sum of squares is multiplied by when its unit rises by so many binades.
fn fading(binades: Val<i32>) -> Val<f32> {
    power_of_two((binades * -2).max(-126))
}

fn judge(dtype: DType, largest: [Val<i32>; 2], squares: Val<f32>, lowest: Val<i32>, coarse: Val<i32>) -> Record {
    let (top, lesser) = (top(largest), largest[0].min(largest[1]));
    let is_lopsided = lesser.ne(0) & (top - (lesser >> 20)).gt(MOST_IMBALANCE);
    let room = val(Moduli::of(dtype).radius() as f32) / squares.sqrt();
    let exponent = (room.bitcast::<i32>() >> 23) - 127;
    let (shift, norm) = (exponent + 1023 - top, power_of_two(exponent) / room * LEVELS);
    let (is_zero, is_unfit, lowest) =
        (lowest.eq(i32::MAX), top.eq(2047) | shift.gt(1022), lowest - LOWEST_BIAS + shift);
    // A coarse or lopsided line demands more than any level gives. Zeros make up for that, and for anything but an unfit line.
    let demand = (lowest.ge(coarse) | is_lopsided).select(val(1e10), norm * norm).bitcast::<u32>();
    let demand = ((demand & !1) | lowest.ge(0).select(val(1), 0)).bitcast::<f32>();
    Record {
        shift: is_unfit.select(val(0), shift),
        demand: is_zero.select(val(-1e20), is_unfit.select(val(f32::INFINITY), demand)),
    }
}
