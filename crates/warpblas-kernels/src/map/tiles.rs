//! Which elements each thread takes.
//!
//! A wide slot is 16 aligned bytes that are all stored. What those leave at the two ends of a column
//! goes to tiles of its own, an element to a thread, so no other tile has a ragged case.

use warpblas_ptx::build::*;

use super::slots::{Slots, Square, Trail};
use super::{Args, Elementwise, Flag, Layout, OUT, THREADS, Task};
use crate::parts::{Matrix, Radix, WIDE_BYTES};

/// Runs `body` on this thread's slots in each of the block's tiles.
pub(super) fn for_each_tile(kernel: Elementwise, args: Param<Args>, body: &dyn Fn(&Slots)) {
    let dealer = Dealer { kernel, args, body };
    let [tiles, edge_tiles] = [args.get(|args| &args.tiling.tiles), args.get(|args| &args.tiling.edge_tiles)];
    let block = block_index().cast::<u64>();
    let wide_tile = |tile: Val<u64>| {
        let is_inner = if kernel.width() == 1 { val(true) } else { tile.ge(edge_tiles) };
        branch(is_inner, || dealer.tile(tile - edge_tiles), || dealer.edge(tile));
    };
    let each_tile = |visit: &dyn Fn(Val<u64>)| for_range(block, tiles, block_count().cast::<u64>(), visit);
    match kernel.layout {
        // Its grid has a block for every tile: a loop would add a tenth to the time of a short vector.
        Layout::Vector => {
            let edge_tiles = args.get(|args| &args.vector[0]);
            branch(block_index().ge(edge_tiles), || dealer.run(block_index() - edge_tiles), || dealer.edge(block));
        }
        Layout::Single => dealer.single(),
        Layout::Columns => each_tile(&wide_tile),
        Layout::Strided => each_tile(&|tile| dealer.tile(tile)),
        Layout::Transposing => each_tile(&|tile| dealer.square(tile)),
    }
}

/// Deals a tile's elements out to the threads.
struct Dealer<'a> {
    kernel: Elementwise,
    args: Param<Args>,
    body: &'a dyn Fn(&Slots),
}

impl Dealer<'_> {
    /// A tile of a vector.
    fn run(&self, tile: Val<u32>) {
        let Self { kernel, args, .. } = *self;
        let (width, in_use) = (kernel.width() as u32, args.get(|args| &args.vector[1]));
        let step = THREADS as u32 * width;
        let head = self.head(Global::at(args.get(|args| &args.addresses[OUT])));
        let with = |in_use: Val<u32>, count: usize| {
            let own = tile.cast::<u64>() * (in_use * step).cast::<u64>() + (thread_index() * width).cast::<u64>();
            let row = head + own.cast::<i64>();
            let room = args.get(|args| &args.rows) - row - i64::from(width - 1);
            when(room.gt(0), || {
                let span = if count == 1 { val(1) } else { room.min((in_use * step).cast::<i64>()).cast() };
                let trail = Trail { first: [row, val(0)], down: val(true), step: val(step), skip: val(0), span };
                (self.body)(&Slots::new(kernel, args, val(0), trail).first(count));
            });
        };
        // In a short vector, even the instructions that skip the other slots count.
        branch(in_use.eq(1), || with(val(1), 1), || with(in_use, kernel.slots()));
    }

    /// The thread's one element.
    fn single(&self) {
        let (places, index) = (self.args.part(|args| &args.places), block_index() * THREADS as u32 + thread_index());
        let (col, row) = Radix::divide(places.part(|places| &places.rows), index);
        when(col.lt(places.get(|places| &places.cols)), || {
            (self.body)(&Slots::one(self.kernel, self.args, val(0), [row, col].map(Val::cast)));
        });
    }

    /// A tile of any shape, which may span several matrices.
    fn tile(&self, tile: Val<u64>) {
        let Self { kernel, args, .. } = *self;
        let (width, slots) = (kernel.width() as u32, kernel.slots() as u32);
        let [row_bits, col_bits] = [0, 1].map(|axis| args.get(|args| &args.tiling.thread_bits[axis]));
        let down =
            if kernel.task == Task::Update { val(false) } else { args.get(|args| &args.tiling.slots_go_down).ne(0) };
        let [tall, wide] = [row_bits, col_bits].map(|bits| val(1u32) << bits);
        let [tile_row, tile_col, tile_batch] = self.place(tile);
        let (thread, both) = (thread_index(), row_bits + col_bits);
        let index = |tile: Val<i64>, extent: Val<u32>, own: Val<u32>| tile * extent.cast::<i64>() + own.cast::<i64>();
        let row = index(tile_row, down.select(tall * slots, tall) * width, (thread & (tall - 1)) * width);
        let col = index(tile_col, down.select(wide, wide * slots), (thread >> row_bits) & (wide - 1));
        let matrix = index(tile_batch, val(THREADS as u32) >> both, thread >> both);
        let shape = self.shape();
        let (mut top, alignment) = ((col - shape.above).max(0), args.get(|args| &args.tiling.alignment));
        // Half of a triangle's tiles lie below what is stored, and leave here.
        let bottom = (col + (wide * slots).cast::<i64>() + shape.below).min(shape.rows);
        let may_store = (top + row - self.elements(alignment - 1)).lt(bottom) & col.lt(shape.cols);
        when(may_store & matrix.lt(args.get(|args| &args.count)), || {
            if kernel.is_wide() {
                top = top - self.elements(self.address(matrix, top, col).address() & (alignment - 1));
            }
            let trail = Trail::within(&shape, [top + row, col], width, down, down.select(tall * width, wide));
            let reached = trail.span.ne(0) & trail.skip.lt(trail.step * slots);
            when(reached, || (self.body)(&Slots::new(kernel, args, matrix, trail)));
        });
    }

    /// A square tile. Every thread stays, for the barriers' sake.
    fn square(&self, tile: Val<u64>) {
        let Self { kernel, args, .. } = *self;
        let (shape, side) = (self.shape(), kernel.side() as u32);
        let [tile_row, tile_col, matrix] = self.place(tile);
        let left = tile_col * i64::from(side);
        let top = (left - shape.above).max(0) + tile_row * i64::from(side);
        when(top.lt(shape.rows) & (top - left - i64::from(side)).lt(shape.below), || {
            let square = Square::new(kernel, shape, [top, left]);
            (self.body)(&Slots::new(kernel, args, matrix, square.trail(val(false))).transposing(square));
        });
    }

    /// Each column has two slots' worth of threads: one for the elements before its wide slots, one for those after.
    fn edge(&self, tile: Val<u64>) {
        let Self { kernel, args, .. } = *self;
        let width = kernel.width() as i64;
        let index = (tile * THREADS as u64 + thread_index().cast::<u64>()).cast::<i64>();
        let (own, column) = (index & (2 * width - 1), index >> (2 * width).ilog2());
        let visit = |matrix: Val<i64>, col: Val<i64>, top: Val<i64>, bottom: Val<i64>, at_top: Global| {
            let start = (top + self.head(at_top)).min(bottom);
            let end = start + ((bottom - start) & -width);
            let before = own.lt(width);
            let row = before.select(top, end - width) + own;
            when(row.lt(before.select(start, bottom)), || (self.body)(&Slots::one(kernel, args, matrix, [row, col])));
        };
        if kernel.layout == Layout::Vector {
            let (rows, at) = (args.get(|args| &args.rows), Global::at(args.get(|args| &args.addresses[OUT])));
            return when(column.eq(0), || visit(val(0), val(0), val(0), rows, at));
        }
        let shape = self.shape();
        let [matrix, col] = divide(column.cast(), shape.cols.cast()).map(Val::cast::<i64>);
        when(matrix.lt(args.get(|args| &args.count)), || {
            let (top, bottom) = ((col - shape.above).max(0), (col + shape.below + 1).min(shape.rows));
            visit(matrix, col, top, bottom, self.address(matrix, top, col));
        });
    }

    /// Where a tile lies: down, across and along the batch.
    fn place(&self, tile: Val<u64>) -> [Val<i64>; 3] {
        let [column, row] = divide(tile, self.args.get(|args| &args.tiling.grid[0]));
        let [batch, col] = divide(column, self.args.get(|args| &args.tiling.grid[1]));
        [row, col, batch].map(Val::cast)
    }

    /// The output, for its sizes and its band.
    fn shape(&self) -> Matrix {
        Matrix::new(self.args.part(|args| &args.operands[OUT]), self.kernel.dtype)
    }

    fn address(&self, matrix: Val<i64>, row: Val<i64>, col: Val<i64>) -> Global {
        let out = self.kernel.operand(self.args, OUT, matrix);
        let address = Var::new(out.at(row, col).address());
        when(Flag::Packed(OUT).is_set(self.args), || address.set(out.at_packed(row, col).address()));
        Global::at(address.get())
    }

    /// The elements from `at` to where a wide slot can start.
    fn head(&self, at: Global) -> Val<i64> {
        self.elements(-at.address() & (WIDE_BYTES as u64 - 1))
    }

    fn elements(&self, bytes: Val<u64>) -> Val<i64> {
        (bytes >> self.kernel.dtype.bytes().ilog2()).cast()
    }
}

/// The quotient and the remainder. Division is slow, and most launches need at most one.
fn divide(dividend: Val<u64>, divisor: Val<u64>) -> [Val<u64>; 2] {
    let quotient = Var::<u64>::new(0);
    when(dividend.ge(divisor), || quotient.set(dividend / divisor));
    [quotient.get(), dividend - quotient.get() * divisor]
}
