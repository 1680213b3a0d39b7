//! The guard: which cells of c the residues may compute. The [argument](super) is in the parent module.

use warpblas_core::{DType, Operand};
use warpblas_ptx::build::*;

use super::reduction::{Cell, PanelArg};
use super::survey::Record;
use super::{CELL, Moduli, Round};
use crate::tile::schedule::Grid;

/// The guard's sums become bytes. One line of norm `R` by itself demands so many levels of those.
pub(super) const LEVELS: f32 = 128.0;
/// A magnitude's byte, for the root mean square of a line of norm `R`. Those over 127 are cut down.
const TYPICAL_BYTE: f64 = 40.0;
/// All of k gives like data twice the level that a sample does. A sample that is short by twice that is hopeless.
const HOPE: f32 = 4.0;
/// Columns whose loads a warp has in flight.
const BURST: u32 = 8;

/// The size that a magnitude's byte counts, in scaled lines of depth `k`.
pub(super) fn magnitude_unit(dtype: DType, k: usize) -> f64 {
    Moduli::of(dtype).radius() / (TYPICAL_BYTE * (k as f64).sqrt())
}

/// The sum of products of those bytes that makes one level.
pub(super) fn level(dtype: DType, round: Round, k: usize) -> f64 {
    let (moduli, sampled) = (Moduli::of(dtype), round.depth(k) as f64 / k as f64);
    let least_sum = (moduli.parts as f64 / 12.0 * sampled).sqrt() * moduli.radius() / (f64::EPSILON / 2.0);
    least_sum / magnitude_unit(dtype, k).powi(2) / f64::from(LEVELS)
}

/// What the guard has decided, inside a kernel: some counts of cells, and then the marks. No flag reaches the host: every
/// launch is made, and its blocks leave at once if they are not needed.
#[derive(Clone, Copy)]
pub(crate) struct Verdict(Global);

#[derive(Clone, Copy)]
enum Count {
    /// The cells that the sample has marked, and those that the round on all of k has.
    Doubted,
    Marked,
    /// The most that may be.
    Most,
    /// Those whose sample is so far off that the rest of k is not likely to make up for it.
    Hopeless,
}

impl Verdict {
    const MARKS_OFFSET: usize = 16;

    pub fn bytes(c: &Operand) -> usize {
        Self::MARKS_OFFSET + 4 * c.rows.div_ceil(CELL as usize) * c.cols.div_ceil(CELL as usize)
    }

    /// The residues are multiplied for marked cells too, so with more than these it is quicker to do without them.
    pub(super) fn most_marks(c: &Operand) -> u32 {
        (Grid::of(c, [CELL; 2]).tiles() / 4) as u32
    }

    pub fn at(address: Val<u64>) -> Self {
        Self(Global::at(address))
    }

    /// A product that `is_void` has a zero alpha, and is all left to the `f64` kernel, which then reads no input.
    pub(super) fn start(self, most_marks: Val<u32>, is_void: Val<bool>) {
        self.0.store_vector(&[val(0), is_void.select(val(!0), 0), most_marks, val(0)]);
    }

    fn count(self, which: Count) -> Global {
        self.0.offset(4 * which as i64)
    }

    /// Whether the round with this discriminant is to run. None reads a count that it adds to.
    pub(super) fn admits(self, round: Val<u32>) -> Val<bool> {
        let (admits, count) = (Var::new(true), |which| self.count(which).load::<u32>());
        let are_few = |which| count(which).le(count(Count::Most));
        let is_whole = round.eq(Round::Whole as u32);
        branch(is_whole, || admits.set(count(Count::Doubted).ne(0)), || admits.set(are_few(Count::Marked)));
        when(round.ne(Round::Sample as u32), || admits.set(admits.get() & are_few(Count::Hopeless)));
        admits.get()
    }

    fn mark(self, rows: Val<i64>, [row, col]: [Val<u32>; 2]) -> Global {
        let index = col / CELL * rows.cast::<u32>().div_ceil(CELL) + row / CELL;
        self.0.offset(index.cast::<i64>() * 4 + Self::MARKS_OFFSET as i64)
    }

    /// Whether the `f64` kernel is to compute the cell with this element, in a c of so many `rows`. With a zero `address`
    /// there is no verdict, and it computes all.
    pub fn leaves(address: Val<u64>, rows: Val<i64>, element: [Val<u32>; 2]) -> Val<bool> {
        let (verdict, leaves) = (Self::at(address), Var::new(true));
        when(address.ne(0), || {
            when(verdict.admits(val(Round::Residues as u32)), || {
                leaves.set(verdict.mark(rows, element).load::<u32>().ne(0))
            });
        });
        leaves.get()
    }
}

/// A warp judges a cell.
pub(super) fn body(args: Param<PanelArg>) {
    let (cell, round) = (Cell::new(args, DType::F64, CELL), args.get(|args| &args.round));
    let verdict = Verdict::at(args.get(|args| &args.verdict));
    when(cell.is_stored & verdict.admits(round), || {
        // How far the least level falls short, as it is and with all hope.
        let shortfalls = [(); 2].map(|()| Var::<f32>::new(0.0));
        when(cell.rows[0].lt(cell.end[0]), || {
            let rows = cell.rows.map(|row| (cell.record(0, row).demand, row.lt(cell.end[0])));
            for_range(cell.corner[1], cell.end[1], BURST, |first| {
                let cols = (0..BURST).map(|turn| (first + turn).min(cell.end[1] - 1));
                for (word, Record { demand, .. }) in
                    Vec::from_iter(cols.map(|col| (cell.words(col, 1)[0], cell.record(1, col))))
                {
                    for (byte, (own, exists)) in (0..).zip(rows) {
                        let level = permute_bytes(word, 0, 0x4440 + byte).cast::<f32>();
                        let is_exact = (own.bitcast::<u32>() & demand.bitcast::<u32>() & 1).ne(0);
                        let demand = (exists & !is_exact).select(own + demand, 0.0);
                        for (shortfall, level) in shortfalls.into_iter().zip([level, level.mul_add(HOPE, HOPE)]) {
                            shortfall.set(shortfall.get().max((-level).mul_add(level, demand)));
                        }
                    }
                }
            });
        });
        let [is_marked, is_hopeless] = shortfalls.map(|shortfall| shortfall.get().bitcast::<u32>().warp_max().ne(0));
        when(lane_index().eq(0), || {
            verdict.mark(cell.c.rows, cell.corner).store(is_marked.select(val(1u32), 0));
            let add = |which| _ = verdict.count(which).atomic_add(1);
            let is_sample = round.eq(Round::Sample as u32);
            when(is_marked, || branch(is_sample, || add(Count::Doubted), || add(Count::Marked)));
            when(is_hopeless & is_sample, || add(Count::Hopeless));
        });
    });
}
