//! What a block of the skinny product does.

use bytemuck::{Pod, Zeroable};
use warpblas_core::Product;
use warpblas_ptx::build::*;

use super::input::{self, ChunkedInput, InputArg};
use super::layout::{GROUP, Pitches};
use super::walk::{Area, Walk, Walks};
use super::{BURST, Skinny, TARGET, THREADS, Tiling};
use crate::parts::{Access, CoefficientArg, Number, NumberVar, Precision, Radix, Staged, Variables};
use crate::tile::epilogue::{Epilogue, Site};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    inputs: [InputArg; 2],
    c: Walks,
    coefficients: [CoefficientArg; 2],
    /// m, n and the products in the batch.
    sizes: [i64; 3],
    k: i64,
    k_step: i64,
    /// The most that a block takes of each of `sizes`.
    extents: [u32; 3],
    depth: u32,
    /// The digits of a block's index: its part, and its tile down and across. They leave its members.
    block_digits: [Radix; 3],
    /// The digits of a thread's index: its place in a pair of rows, its columns, its pair of rows, and its slice.
    /// They leave its member. Two lanes side by side in each direction share their reads, which halves their cost.
    thread_digits: [Radix; 4],
    stage_bytes: u32,
    /// From the sums of one slice to those of the next.
    slice_bytes: u32,
    is_partial: u32,
}

impl Args {
    pub fn new(kernel: Skinny, product: &Product, tiling: &Tiling, is_partial: bool) -> Self {
        let Tiling { tile, members, depth, slices, parts } = *tiling;
        let (inputs, c) = ([product.a, product.b.t()], product.c);
        let bytes = [0, 1].map(|side| {
            let [once, each] = input::bytes(&inputs[side], tile[side], depth);
            once + each * members
        });
        let sums = Pitches::new(tile, kernel.dtype.scalar().bytes() as u32);
        let [rows, cols] = [c.rows.min(tile[0] as usize), c.cols.min(tile[1] as usize)].map(|size| size as u32);
        let ([down, across], row_threads) = (tiling.tiles(product), tile[0] / kernel.rows);
        let pair = 2 - row_threads % 2;
        Self {
            inputs: [0, 1].map(|side| InputArg::new(kernel, product, tiling, side, side as u32 * bytes[0])),
            c: Walks::new(kernel, &c, [rows, cols, members], (sums, kernel.dtype.scalar()), false),
            coefficients: [product.alpha.into(), product.beta.into()],
            sizes: [c.rows, c.cols, product.count].map(|size| size as i64),
            k: product.a.cols as i64,
            k_step: tiling.k_step(),
            extents: [tile[0], tile[1], members],
            depth,
            block_digits: [parts, down as u32, across as u32].map(Radix::new),
            thread_digits: [pair, tile[1] / GROUP, row_threads / pair, slices].map(Radix::new),
            stage_bytes: (bytes[0] + bytes[1]).next_multiple_of(128),
            slice_bytes: members * sums.member_pitch,
            is_partial: is_partial.into(),
        }
    }
}

/// A block's rows, columns and members.
struct Block {
    corner: [Val<i64>; 3],
    extent: [Val<u32>; 3],
    part: Val<u32>,
}

impl Block {
    fn new(args: Param<Args>) -> Self {
        let (group, [part, down, across]) = Radix::digits(args.part(|args| &args.block_digits), block_index());
        let most = [0, 1, 2].map(|axis| args.get(|args| &args.extents[axis]).cast::<i64>());
        let corner = [0, 1, 2].map(|axis| [down, across, group][axis].cast::<i64>() * most[axis]);
        let extent = [0, 1, 2].map(|axis| (args.get(|args| &args.sizes[axis]) - corner[axis]).min(most[axis]).cast());
        Self { corner, extent, part }
    }
}

/// A thread's share of a block's sums.
struct Share {
    /// Its groups of four rows, and its group of four columns.
    groups: [Vec<Val<u32>>; 2],
    slice: Val<u32>,
    member: Val<u32>,
    is_active: Val<bool>,
}

impl Share {
    fn new(kernel: Skinny, args: Param<Args>, block: &Block) -> Self {
        let (member, [in_pair, col, pair, slice]) =
            Radix::digits(args.part(|args| &args.thread_digits), thread_index());
        let row = pair * args.get(|args| &args.thread_digits[0].value) + in_pair;
        let row_threads = args.get(|args| &args.extents[0]) / kernel.rows;
        let rows = (0..kernel.rows / GROUP).map(|group| row + row_threads * group).collect();
        Self { groups: [rows, vec![col]], slice, member, is_active: member.lt(block.extent[2]) }
    }
}

impl Skinny {
    pub(super) fn body<F: Precision>(self, args: Param<Args>) {
        let (block, shared) = (Block::new(args), Shared::allocate(self.shared_bytes(), 128));
        let [depth, parts] =
            [args.get(|args| &args.depth), args.get(|args| &args.block_digits[0].value)].map(Val::cast::<i64>);
        let first_k = block.part.cast::<i64>() * depth;
        let start = |side: usize| [block.corner[side], first_k, block.corner[2]];
        let inputs = [0, 1].map(|side| ChunkedInput::new(self, args.part(|args| &args.inputs[side]), start(side)));
        let share = Share::new(self, args, &block);

        let sums = NumberVar::<F>::zeros(self.dtype, self.rows * GROUP);

        // Each turn starts to fetch one chunk, and then sums the one before it, whose depth is `fetched`.
        let is_void = CoefficientArg::is_zero(args.part(|args| &args.coefficients[0]), self.dtype);
        let left = Var::new(is_void.select(val(0), args.get(|args| &args.k) - first_k));
        let (stage, fetched) = (Var::<u32>::new(0), Var::<u32>::new(0));
        while_loop(
            || left.get().gt(0) | fetched.get().ne(0),
            || {
                let next = left.get().min(depth).max(0).cast::<u32>();
                when(next.ne(0), || self.fetch(args, &block, &inputs, shared.offset(stage.get()), next));
                commit_copies();
                stage.set(stage.get() ^ args.get(|args| &args.stage_bytes));
                when(fetched.get().ne(0), || {
                    wait_copies(1);
                    sync_block();
                    let chunk = (shared.offset(stage.get()), fetched.get());
                    when(share.is_active, || self.multiply(args, &share, &inputs, chunk, &sums));
                    sync_block();
                });
                fetched.set(next);
                left.set(left.get() - args.get(|args| &args.k_step));
            },
        );

        when(share.is_active, || self.publish(args, &share, shared, &sums));
        sync_block();
        let (is_partial, coefficients) =
            (args.get(|args| &args.is_partial).ne(0), args.part(|args| &args.coefficients));
        let epilogue = Epilogue::<F>::new(TARGET, self.dtype, coefficients).without_alpha_if(is_partial);
        // A block that shares k with others has one member.
        let ([row, col, member], c) = (block.corner, args.part(|args| &args.c));
        let first_member = member * parts + block.part.cast::<i64>();
        let area = Area { origin: Walks::origin(c, [row, col, first_member]), first_member, extent: block.extent };
        let update = |dtype| {
            let kernel = Self { dtype, ..self };
            Walks::each(c, kernel, area, (shared, dtype.scalar()), |walk| kernel.update(args, walk, &epilogue));
        };
        let is_wider = if self.dtype.is_half() { is_partial } else { val(false) };
        branch(is_wider, || update(self.dtype.scalar()), || update(self.dtype));
    }

    /// Starts copying the next chunk of both inputs.
    fn fetch(self, args: Param<Args>, block: &Block, inputs: &[ChunkedInput; 2], stage: Shared, depth: Val<u32>) {
        // Threads read whole squares, so what the copies leave of those has to be zero.
        let is_short = |side: usize| block.extent[side].ne(args.get(|args| &args.extents[side]));
        when(is_short(0) | is_short(1) | (depth % GROUP).ne(0), || {
            for_range(thread_index() * 16, args.get(|args| &args.stage_bytes), 16 * THREADS, |offset| {
                stage.offset(offset).store_vector(&[val(0u32); 4]);
            });
            sync_block();
        });
        for (side, input) in inputs.iter().enumerate() {
            input.fetch(stage, [block.extent[side], depth, block.extent[2]]);
        }
    }

    /// Adds the thread's slice of a chunk to its sums, which run down its columns.
    fn multiply<F: Precision>(
        self,
        args: Param<Args>,
        share: &Share,
        inputs: &[ChunkedInput; 2],
        (stage, depth): (Shared, Val<u32>),
        sums: &[NumberVar<F>],
    ) {
        let (slices, steps) = (args.get(|args| &args.thread_digits[3].value), inputs.map(|input| input.square_steps()));
        let squares = [0, 1].map(|side| {
            let first = stage.address() + inputs[side].member_start(share.member) + share.slice * steps[side][1];
            share.groups[side].iter().map(|&group| Var::new(first + group * steps[side][0])).collect::<Vec<_>>()
        });
        let sum_with = |upright: [bool; 2]| {
            for_range(share.slice, depth.div_ceil(GROUP), slices, |_| {
                let mut totals = sums.values();
                for first in (0..GROUP).step_by(self.run() as usize) {
                    let [a, b] = [0, 1].map(|side| {
                        let read =
                            |square: &Var<u32>| inputs[side].read::<F>(Shared::at(square.get()), upright[side], first);
                        squares[side].iter().map(read).collect::<Vec<_>>()
                    });
                    for (k, b) in b[0].iter().enumerate() {
                        let pairs =
                            b.iter().flat_map(|&b| a.iter().flat_map(|square| &square[k]).map(move |&a| (a, b)));
                        totals.iter_mut().zip(pairs).for_each(|(total, (a, b))| *total = a.mul_add(b, *total));
                    }
                }
                sums.assign(totals);
                for (squares, [_, step]) in squares.iter().zip(steps) {
                    squares.iter().for_each(|square| square.set(square.get() + step * slices));
                }
            });
        };
        // The order of an input decides which register holds what, so each pair of orders has a loop of its own.
        let sum_with_a = |a| branch(inputs[1].upright, || sum_with([a, true]), || sum_with([a, false]));
        branch(inputs[0].upright, || sum_with_a(true), || sum_with_a(false));
    }

    /// Puts the thread's sums into shared memory.
    fn publish<F: Precision>(self, args: Param<Args>, share: &Share, shared: Shared, sums: &[NumberVar<F>]) {
        let (layout, bytes) = (args.part(|args| &args.c.layout), self.dtype.scalar().bytes() as u32);
        let first = shared.offset(share.slice * args.get(|args| &args.slice_bytes));
        let first = first.offset(Pitches::line(layout, share.groups[1][0] * GROUP, share.member));
        for (col, sums) in (0..).zip(sums.chunks(self.rows as usize)) {
            let line = first.offset(layout.get(|layout| &layout.line_pitch) * col);
            for (&group, sums) in share.groups[0].iter().zip(sums.chunks(GROUP as usize)) {
                for (index, run) in (0..).zip(sums.chunks(self.run() as usize)) {
                    let run = run.values();
                    Staged::at(line.offset(group * (GROUP * bytes)).offset(16 * index), self.dtype).set_run(&run);
                }
            }
        }
    }

    /// Updates c along one walk.
    fn update<F: Precision>(self, args: Param<Args>, walk: Walk, epilogue: &Epilogue<F>) {
        let access @ Access { len, .. } = walk.access;
        let in_bursts = |reads: bool, burst: u32| {
            walk.in_bursts(burst, |places| {
                let sites = Vec::from_iter(places.iter().map(|place| Site::new(place.global, place.exists)));
                epilogue.update_lazily(reads, access, &sites, |own| self.add_slices(args, places[own].shared, len));
            });
        };
        let burst = if len < self.run() as usize { 2 * BURST } else { BURST };
        branch(epilogue.reads_addend, || in_bursts(true, burst), || in_bursts(false, 1));
    }

    /// The `len` sums at `at`, over all slices.
    fn add_slices<F: Precision>(self, args: Param<Args>, at: Shared, len: usize) -> Vec<Number<F>> {
        let parts = 1 + usize::from(self.dtype.is_complex());
        let totals: Vec<_> = at.load_vector::<F>(len * parts).into_iter().map(Var::new).collect();
        let step = args.get(|args| &args.slice_bytes);
        for_range(step, step * args.get(|args| &args.thread_digits[3].value), step, |offset| {
            let sums = at.offset(offset).load_vector::<F>(len * parts);
            totals.iter().zip(sums).for_each(|(total, sum)| total.set(total.get() + sum));
        });
        totals.values().chunks(parts).map(Number::from_parts).collect()
    }
}
