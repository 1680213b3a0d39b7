//! A tile for each block, with its inputs made dense in shared memory.
//!
//! Lanes run along one side of the tile, as `c` does in memory. A block reads all that it needs before
//! it writes, so `c` may be `b` if a tile has all the rows.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;

use super::THREADS;
use super::near::Fetched;
use super::problem::{Problem, ProblemArg};
use crate::parts::{NumberVar, Precision, Radix, Staged};

/// The outputs of a thread. With fewer a block ends sooner, and with more they cost fewer instructions each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Share {
    One,
    Four,
    Sixteen,
}

impl Share {
    /// How many lie in the direction of the lanes, where threads take turns, and how many neighbours across it.
    fn sides(self) -> [u32; 2] {
        match self {
            Self::One => [1, 1],
            Self::Four => [1, 4],
            Self::Sixteen => [4, 4],
        }
    }

    pub fn outputs(self) -> usize {
        self.sides().iter().product::<u32>() as usize
    }

    /// The side of a square tile.
    pub fn side(self) -> usize {
        (THREADS as usize * self.outputs()).isqrt()
    }

    /// The elements of each input that a thread loads in a step of k.
    fn loads(self) -> u32 {
        self.sides()[1]
    }

    /// What a line in shared memory has beyond the tile's side, which spreads the lines over the banks.
    /// One store for each thread costs too little to be worth the room.
    fn padding(self) -> u32 {
        if self == Self::One { 0 } else { 4 }
    }

    /// The lines that are multiplied in a turn of the loop. A step is a multiple of them.
    fn unroll(self) -> u32 {
        if self == Self::Sixteen { 2 } else { 4 }
    }
}

/// The outputs of a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Footprint {
    share: Share,
    /// Its rows and columns: powers of two.
    pub sides: [usize; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    /// Blocks down and across each `c`.
    grid: [Radix; 2],
    tile_bits: [u32; 2],
    step_bits: u32,
    /// Whether `a` and `b` run along k in memory, and `c` down its columns.
    runs_along_k: [u32; 2],
    lanes_go_down: u32,
    problem: ProblemArg,
}

impl Footprint {
    /// The most rows that a tile can be made to have.
    pub const TALLEST: usize = 64;

    pub fn square(share: Share) -> Self {
        Self { share, sides: [share.side(); 2] }
    }

    /// The lowest tile that has all the rows of `c`, unless it would be much wider than `c`. A wider tile takes less of k
    /// in a step, and each step is a trip to memory.
    pub fn with_rows_of(share: Share, c: &Operand) -> Self {
        let (outputs, lowest) =
            (THREADS as usize * share.outputs(), if share == Share::Sixteen { Self::TALLEST } else { 4 });
        let widest = c.cols.next_power_of_two().max(share.side());
        let rows = c.rows.next_power_of_two().max(lowest).max(outputs / widest);
        Self { share, sides: [rows, outputs / rows] }
    }

    /// The most of k in a step.
    pub fn deepest_step(self) -> usize {
        (THREADS * self.share.loads()) as usize / self.sides[0].max(self.sides[1])
    }

    /// Blocks down and across `c`.
    pub fn grid(self, product: &Product) -> [usize; 2] {
        [product.c.rows.div_ceil(self.sides[0]), product.c.cols.div_ceil(self.sides[1])]
    }

    pub fn launch(self, product: &Product) -> Launch {
        let (grid, deepest) = (self.grid(product).map(|blocks| Radix::new(blocks as u32)), self.deepest_step());
        let args = Args {
            grid,
            tile_bits: self.sides.map(usize::ilog2),
            step_bits: product.a.cols.next_power_of_two().clamp(self.share.unroll() as usize, deepest).ilog2(),
            runs_along_k: [product.a.t(), product.b].map(|input| input.runs_down_columns().into()),
            lanes_go_down: product.c.runs_down_columns().into(),
            problem: product.into(),
        };
        Launch::new(grid[0].value * grid[1].value * product.count as u32, &args)
    }
}

/// One step of an input in shared memory: a line along the tile's side for each k.
struct Stage<F> {
    lines: Staged<F>,
    pitch: Val<u32>,
    /// For each element that this thread brings: whether there is one, its place along the side, and its line.
    slots: Vec<(Val<bool>, Val<u32>, Val<u32>)>,
}

impl<F: Precision> Stage<F> {
    fn new(share: Share, dtype: DType, args: Param<Args>, input: usize) -> Self {
        let (side_bits, step_bits) = (args.get(|args| &args.tile_bits[input]), args.get(|args| &args.step_bits));
        let along_k = args.get(|args| &args.runs_along_k[input]).ne(0);
        let near_bits = along_k.select(step_bits, side_bits);
        let near = thread_index() & ((val(1u32) << near_bits) - 1);
        let slot = |slot: u32| {
            let index = thread_index() + slot * THREADS;
            let far = index >> near_bits;
            (index.lt(val(1u32) << (side_bits + step_bits)), along_k.select(far, near), along_k.select(near, far))
        };
        let elements = THREADS * share.loads();
        Self {
            lines: Staged::allocate(dtype, elements + elements.isqrt() * share.padding()),
            pitch: (val(1u32) << side_bits) + share.padding(),
            slots: (0..share.loads()).map(slot).collect(),
        }
    }

    /// Gives `fetch` each slot's index along the side and along k, from a `corner`, and whether both are within `ends`.
    fn fetch(
        &self,
        corner: [Val<i32>; 2],
        ends: [Val<i32>; 2],
        fetch: impl Fn(Val<bool>, [Val<i32>; 2]) -> Fetched,
    ) -> Vec<Fetched> {
        let each = |&(exists, along, line): &(Val<bool>, Val<u32>, Val<u32>)| {
            let place = [corner[0] + along.cast::<i32>(), corner[1] + line.cast::<i32>()];
            fetch(exists & place[0].lt(ends[0]) & place[1].lt(ends[1]), place)
        };
        self.slots.iter().map(each).collect()
    }

    fn publish(&self, elements: &[Fetched]) {
        for (&(exists, along, line), element) in self.slots.iter().zip(elements) {
            let (place, value) = (self.lines.skip(line * self.pitch + along), element.value());
            when(exists, || place.set(0, value));
        }
    }
}

/// Where a thread's outputs lie in the tile.
#[derive(Clone, Copy)]
struct Own {
    share: Share,
    /// The first, in the direction of the lanes and across it.
    first: [Val<u32>; 2],
    /// The threads that take turns in that direction.
    lanes: Val<u32>,
}

pub(super) fn body<F: Precision>(share: Share, dtype: DType, args: Param<Args>) {
    let [row_bits, col_bits] = [0, 1].map(|axis| args.get(|args| &args.tile_bits[axis]));
    let (member, [block_row, block_col]) = Radix::digits(args.part(|args| &args.grid), block_index());
    let [top, left] = [block_row << row_bits, block_col << col_bits].map(Val::cast::<i32>);
    let [height, width, step] = [row_bits, col_bits, args.get(|args| &args.step_bits)].map(|bits| val(1i32) << bits);
    let c = Problem::<F>::c(args.part(|args| &args.problem), dtype, member);

    when((top - left - width).lt(c.below) & (left - top - height).lt(c.above), || {
        let problem = Problem::<F>::new(args.part(|args| &args.problem), dtype, member);
        let Problem { a, b, rows, cols, depth, .. } = problem;
        let stages = [0, 1].map(|input| Stage::<F>::new(share, dtype, args, input));
        let (down, [turns, neighbours]) = (args.get(|args| &args.lanes_go_down).ne(0), share.sides());
        let lane_bits = down.select(row_bits, col_bits) - turns.ilog2();
        let lanes = val(1u32) << lane_bits;
        let own =
            Own { share, first: [thread_index() & (lanes - 1), (thread_index() >> lane_bits) * neighbours], lanes };
        let outputs = |turn: u32| {
            Vec::from_iter((0..neighbours).map(|index| {
                let [lane, other] = [own.first[0] + lanes * turn, own.first[1] + index].map(Val::cast::<i32>);
                let place = [top + down.select(lane, other), left + down.select(other, lane)];
                problem.output(problem.stores(place), place, c.at(place))
            }))
        };
        // A few outputs have the registers to be read along with the inputs.
        let mut early = (turns == 1).then(|| outputs(0));
        let zeros = || NumberVar::zeros(dtype, share.outputs() as u32);
        let totals = zeros();

        // The second term of a symmetrized product is the first for the mirror image of the tile, which is square.
        for_range(0, problem.symmetrized + 1, 1, |term| {
            let (second, sums) = (term.ne(0), zeros());
            let (first_row, first_col) = (second.select(left, top), second.select(top, left));
            for_range(0, depth, step, |first| {
                let of_a = |wanted: Val<bool>, place| a.fetch_structured(wanted & a.in_band(place), place);
                let of_b = |wanted, [col, inner]: [Val<i32>; 2]| b.fetch(wanted, b.at([inner, col]));
                let from_b = stages[1].fetch([first_col, first], [cols, depth], of_b);
                let from_a = stages[0].fetch([first_row, first], [rows, depth], of_a);
                when(second | first.ne(0), sync_block);
                stages[1].publish(&from_b);
                stages[0].publish(&from_a);
                sync_block();
                multiply(&stages, down ^ second, own, (depth - first).min(step).cast(), &sums);
            });
            totals.iter().zip(sums).for_each(|(total, sum)| total.set(total.get() + problem.term(sum.get(), second)));
        });
        for (turn, totals) in (0..).zip(totals.chunks(neighbours as usize)) {
            let outputs = early.take().unwrap_or_else(|| outputs(turn));
            outputs.iter().zip(totals).for_each(|(output, total)| problem.finish(output, total.get()));
        }
    });
}

/// Adds `lines` of a step to `sums`. The lanes run along those of `a`, or else those of `b`.
fn multiply<F: Precision>(
    [a, b]: &[Stage<F>; 2],
    along_a: Val<bool>,
    own: Own,
    lines: Val<u32>,
    sums: &[NumberVar<F>],
) {
    let [(along, along_pitch), (across, across_pitch)] = [(a, b, 0), (b, a, 1)].map(|(usual, other, axis)| {
        let lines = Staged::select(along_a, usual.lines, other.lines);
        (lines.skip(own.first[axis]), along_a.select(usual.pitch, other.pitch))
    });
    let neighbours = own.share.sides()[1];
    // Lines beyond k are zeros.
    for_range(0, lines, own.share.unroll(), |first| {
        for line in (0..own.share.unroll()).map(|line| first + line) {
            let (along, others) = (along.skip(line * along_pitch), across.skip(line * across_pitch).run(0, neighbours));
            for (turn, sums) in (0..).zip(sums.chunks(neighbours as usize)) {
                let factor = along.skip(own.lanes * turn).get(0);
                sums.iter().zip(&others).for_each(|(sum, &other)| sum.set(factor.mul_add(other, sum.get())));
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tile_is_wide_and_shallow_only_if_c_has_the_columns() {
        let tile = |rows, cols| Footprint::with_rows_of(Share::Four, &Operand::contiguous(0, DType::F32, rows, cols));
        for (cols, sides, step) in [(2, [32, 32], 32), (24, [32, 32], 32), (100, [8, 128], 8), (5000, [4, 256], 4)] {
            assert_eq!((tile(2, cols).sides, tile(2, cols).deepest_step()), (sides, step), "{cols} columns");
        }
        assert_eq!(tile(50, 3).sides, [64, 16]);
    }
}
