//! Makes a [survey](super::survey), and on the way writes the `f16` pieces in the hope that they will be chosen.
//!
//! A row's scale depends on all of it, so a team of blocks keeps whole rows in registers, and reads them only once.
//! A team is one block, or part of a cluster if the input runs down its columns and many rows must be read side by side.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Batch, DType, Operand, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use super::pieces::{f16_pieces, power_of_two};
use super::planes::{Planes, PlanesArg};
use super::survey::{CLASSES, MOST_LOSS, SHIFTS_OFFSET, judge, route};
use crate::parts::{CoefficientArg, Matrix, Number, NumberVar, Radix, across_warp, spaced};
use crate::variant::Family;

const THREADS: u32 = 256;
const CLUSTER: u32 = 8;
/// The pairs of neighbours that a thread holds. They follow one another along k.
const TURNS: u32 = 32;
/// The threads side by side down a column, if the depth leaves a team room for so many.
const WIDTH: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Surveyor {
    pub dtype: DType,
}

/// What a launch is to survey.
pub(crate) struct Task<'a> {
    pub product: &'a Product,
    pub depth: Range<usize>,
    /// The k whose error bound is to be kept: the product's, or that of which it is a slice.
    pub whole_depth: usize,
    pub result: u64,
    pub keeps_shifts: bool,
    /// Zero, or a survey of the whole product. A panel takes its routes, and so changes no bit.
    pub earlier: u64,
    /// The number there of this batch's first member.
    pub first_member: usize,
    /// Those to fill: none, or those of all of each input.
    pub planes: &'a [Planes],
}

/// How the threads of a team share some rows of a, or of the transpose of b.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Side {
    /// Its address is zero if there are none to fill.
    planes: PlanesArg,
    /// The members that have planes of their own.
    matrices: u32,
    is_general: u32,
    /// The logarithms of a team's blocks, and of its threads that lie side by side in memory.
    team_bits: u32,
    width_bits: u32,
    /// A team's rows, and the k from one turn to the next.
    height: u32,
    step: u32,
}

impl Side {
    fn new(input: Operand, depth: u32, planes: Option<&Planes>) -> Self {
        let (runs_down, sharers) = (input.runs_down_columns(), depth.div_ceil(TURNS).next_power_of_two());
        let (width, team, height, step) = if runs_down {
            let width = WIDTH.clamp(THREADS / sharers, CLUSTER * THREADS / sharers);
            (width, width * sharers / THREADS, 2 * width, sharers)
        } else {
            let width = sharers.div_ceil(2);
            (width, 1, THREADS / width, 2 * width)
        };
        Self {
            planes: planes.map_or_else(|| PlanesArg::without_planes(input), Planes::arg),
            matrices: planes.map_or(0, |planes| planes.matrices() as u32),
            is_general: input.is_general().into(),
            team_bits: team.ilog2(),
            width_bits: width.ilog2(),
            height,
            step,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    sides: [Side; 2],
    alpha: CoefficientArg,
    result: u64,
    earlier: u64,
    /// The blocks that have finished, and what they found in each class.
    counters: u64,
    depth: [u32; 2],
    /// The blocks for each a, and for each member of the batch. If those are the same, b is a's transpose.
    blocks_of_a: u32,
    blocks: Radix,
    members: u32,
    /// Those whose shifts are kept.
    kept: u32,
    /// Those beyond it are merged with it.
    last_class: u32,
    first_member: u32,
    most_loss: u32,
    padding: u32,
}

impl Family for Surveyor {
    fn all() -> Vec<Self> {
        [DType::F32, DType::C32].map(|dtype| Self { dtype }).into()
    }

    fn name(self) -> String {
        format!("survey_{}", self.dtype)
    }

    fn build(self) -> Kernel {
        let resident_blocks = if self.dtype.is_complex() { 1 } else { 2 };
        let header = Header { resident_blocks, cluster: CLUSTER, ..Header::new(self.name(), Target::Sm90a, THREADS) };
        kernel(header, |args| self.body(args))
    }
}

impl Surveyor {
    /// The most of k that a block can hold in two rows, and a cluster in sixteen.
    pub const MOST_DEPTH: usize = (THREADS * TURNS) as usize;
    /// The size of a result without shifts.
    pub const ROUTE_BYTES: usize = SHIFTS_OFFSET as usize;

    /// The size of its result.
    pub fn bytes(product: &Product) -> usize {
        Self::ROUTE_BYTES + (4 * (product.c.rows + product.c.cols) * product.count).next_multiple_of(8)
    }

    /// Whether it can fill planes. Those of complex numbers have another shape than their input.
    pub fn fills(self) -> bool {
        !self.dtype.is_complex()
    }

    pub fn launch(self, task: &Task<'_>, counters: u64) -> Launch {
        let (Task { product, depth, .. }, members) = (task, task.product.count as u32);
        let inputs = [product.a, product.b.t()];
        let sides = [0, 1].map(|side| Side::new(inputs[side], depth.len() as u32, task.planes.get(side)));
        // No team may straddle two clusters.
        let unit = 1 << sides[0].team_bits.max(sides[1].team_bits);
        let [a_blocks, b_blocks] = [0, 1].map(|side| {
            ((inputs[side].rows as u32).div_ceil(sides[side].height) << sides[side].team_bits).next_multiple_of(unit)
        });
        let blocks = a_blocks + if inputs[0] == inputs[1] { 0 } else { b_blocks };
        // A matrix that the members share is split in only one way.
        let is_shared = inputs.iter().any(|input| input.batch == Batch::Strided(0));
        let args = Args {
            sides,
            alpha: product.alpha.into(),
            result: task.result,
            earlier: task.earlier,
            counters,
            depth: [depth.start as u32, depth.end as u32],
            blocks_of_a: a_blocks,
            blocks: Radix::new(blocks),
            members,
            kept: if task.keeps_shifts { members } else { 0 },
            last_class: if is_shared { 0 } else { members.min(CLASSES) - 1 },
            first_member: task.first_member as u32,
            most_loss: (task.whole_depth / 64).min(MOST_LOSS) as u32,
            padding: 0,
        };
        Launch::new((blocks * members).next_multiple_of(CLUSTER), &args)
    }

    fn body(self, args: Param<Args>) {
        let (thread, post) = (thread_index(), Mbarrier(Shared::allocate(8, 8)));
        when(thread.eq(0), || {
            post.init(1);
            fence_barrier_init();
        });
        meet_cluster();
        await_previous_grid();
        release_next_grid();

        // Backwards: the cache may hold the end of what the kernel ahead wrote, and the product begins with the start.
        let number = (block_count() - 1 - block_index()) ^ (CLUSTER - 1);
        let (member, block) = Radix::divide(args.part(|args| &args.blocks), number);
        let (blocks_of_a, members) = (args.get(|args| &args.blocks_of_a), args.get(|args| &args.members));
        let (exists, member, of_b) = (member.lt(members), member.min(members - 1), block.ge(blocks_of_a));
        let (block, sides) =
            (block - of_b.select(blocks_of_a, 0), [0, 1].map(|side| args.part(|args| &args.sides[side])));
        macro_rules! own {
            ($($field:ident).+) => {
                of_b.select(sides[1].get(|side| &side.$($field).+), sides[0].get(|side| &side.$($field).+))
            };
        }
        let [a, b] =
            sides.map(|side| Matrix::in_batch(side.part(|side| &side.planes.input), self.dtype, member.cast()));
        let input = either(of_b, b, a);
        let rows = exists.select(input.rows, 0);

        let (runs_down, step) = (own!(planes.runs_down).ne(0), own!(step));
        let team = Team { post, bits: own!(team_bits), width_bits: own!(width_bits), runs_down };
        let place = team.rank() * THREADS + thread;
        let (line, along) = (place >> team.width_bits, (place & (team.width() - 1)) * 2);
        let (row, k) =
            ((block >> team.bits) * own!(height) + runs_down.select(along, line), runs_down.select(line, along));
        let pair = [[row, k], [runs_down.select(row + 1, row), runs_down.select(k, k + 1)]];

        let [start, end] = [0, 1].map(|bound| args.get(|args| &args.depth[bound]));
        let end = CoefficientArg::is_zero(args.part(|args| &args.alpha), self.dtype).select(start, end);
        let left = pair.map(|[row, k]| row.cast::<i64>().lt(rows).select((end - start - k).bitcast::<i32>(), 0));
        let is_inside = |own: usize, turn: u32| left[own].gt((step * turn).bitcast::<i32>());
        let held = [(); 2].map(|()| Vec::from_iter((0..TURNS).map(|_| NumberVar::<f32>::zero(self.dtype))));
        let each_element = |load: &dyn Fn(usize, u32, NumberVar<f32>)| {
            (0..TURNS).for_each(|turn| (0..2).for_each(|own| load(own, turn, held[own][turn as usize])))
        };
        let general = || {
            let gap = input.col_stride * step.cast::<i64>();
            let places = pair.map(|[row, k]| spaced(input.at(row.cast(), (start + k).cast()), gap, TURNS));
            each_element(&|own, turn, value| {
                when(is_inside(own, turn), || value.set(Number::load(self.dtype, places[own][turn as usize])))
            });
        };
        let structured = || {
            let input = Matrix { rows, cols: end.cast(), ..input };
            each_element(&|own, turn, value| {
                value.set(input.element(pair[own][0].cast(), (start + pair[own][1] + step * turn).cast()))
            });
        };
        branch(own!(is_general).ne(0), general, structured);

        let seen = held.each_ref().map(|values| Extremes::of(values));
        let largest = team.largest(seen.each_ref().map(|seen| seen.largest));
        let judged = [0, 1].map(|own| judge(largest[own], seen[own].below_smallest, seen[own].bits));
        let (result, kept) = (Global::at(args.get(|args| &args.result)), args.get(|args| &args.kept));
        let ([a_rows, b_rows], shifts) = ([a, b].map(|input| input.rows.cast::<u32>()), judged.map(|(shift, _)| shift));
        let for_b = of_b | blocks_of_a.eq(args.get(|args| &args.blocks.value));
        for ([row, k], shift) in pair.into_iter().zip(shifts) {
            let keep = |first: Val<u32>| result.offset((first + row).cast::<i64>() * 4 + SHIFTS_OFFSET).store(shift);
            when(k.eq(0) & row.cast::<i64>().lt(rows) & kept.ne(0), || {
                when(!of_b, || keep(member * a_rows));
                when(for_b, || keep(kept * a_rows + member * b_rows));
            });
        }
        // Before the planes are written, or the counter would wait for them.
        let found = judged[0].1 | judged[1].1;
        report(args, member, of_b.select(val(0), found) | for_b.select(found << 16, 0), kept * a_rows);

        when(if self.fills() { member.lt(own!(matrices)) } else { val(false) }, || {
            let (plane_bytes, line_bytes) = (own!(planes.plane_bytes), own!(planes.line_bytes));
            let [line, along] = [runs_down.select(k, row), runs_down.select(row, k)].map(Val::cast::<i64>);
            let first = Global::at(own!(planes.address))
                .offset(member.cast::<i64>() * plane_bytes * 3 + line * line_bytes + along * 2);
            let (gap, scales) = (runs_down.select(line_bytes, 2) * step.cast::<i64>(), shifts.map(power_of_two));
            for (turn, at) in (0..).zip(spaced(first, gap, TURNS)) {
                let words = f16_pieces([0, 1].map(|own| held[own][turn as usize].get().re * scales[own]));
                when(is_inside(0, turn), || {
                    at.store(words[0]);
                    at.offset(plane_bytes).store(words[1]);
                });
            }
        });
    }
}

/// `a` or `b`, as far as the sizes of their elements go.
fn either(condition: Val<bool>, a: Matrix, b: Matrix) -> Matrix {
    let number = |of: fn(&Matrix) -> Val<i64>| condition.select(of(&a), of(&b));
    let flag = |of: fn(&Matrix) -> Val<bool>| condition.select(of(&a), of(&b));
    Matrix {
        origin: Global::at(condition.select(a.origin.address(), b.origin.address())),
        rows: number(|one| one.rows),
        row_stride: number(|one| one.row_stride),
        col_stride: number(|one| one.col_stride),
        below: number(|one| one.below),
        above: number(|one| one.above),
        mirrored: flag(|one| one.mirrored),
        hermitian: flag(|one| one.hermitian),
        unit_diagonal: flag(|one| one.unit_diagonal),
        ..a
    }
}

/// What a thread holds of a row, as the bits of magnitudes.
struct Extremes {
    largest: Val<u32>,
    /// One less than the smallest, so that zeros wrap round and do not count.
    below_smallest: Val<u32>,
    bits: Val<u32>,
}

impl Extremes {
    fn of(values: &[NumberVar<f32>]) -> Self {
        let sizes = values.iter().flat_map(|value| value.get().parts()).map(|part| part.bitcast::<u32>() & 0x7fff_ffff);
        sizes.fold(Self { largest: val(0), below_smallest: val(!0), bits: val(0) }, |seen, size| Self {
            largest: seen.largest.max(size),
            below_smallest: seen.below_smallest.min(size - 1),
            bits: seen.bits | size,
        })
    }
}

/// The block's team. See [`Side`].
struct Team {
    post: Mbarrier,
    bits: Val<u32>,
    width_bits: Val<u32>,
    runs_down: Val<bool>,
}

impl Team {
    fn last_rank(&self) -> Val<u32> {
        (val(1u32) << self.bits) - 1
    }

    fn rank(&self) -> Val<u32> {
        cluster_rank() & self.last_rank()
    }

    fn width(&self) -> Val<u32> {
        val(1u32) << self.width_bits
    }

    /// The largest in all of each of the thread's two rows, which along k are the same one.
    fn largest(&self, own: [Val<u32>; 2]) -> [Val<u32>; 2] {
        let (thread, along) = (thread_index(), self.width() - 1);
        let gather = |count: u32, at: &dyn Fn(u32) -> Shared| {
            let all = (0..count).map(|index| at(index).load_vector::<u32>(2));
            all.fold([val(0); 2], |most, one| [0, 1].map(|own| most[own].max(one[own])))
        };
        // The bits in which the numbers of threads with the same rows differ.
        let sharing = self.runs_down.select(along ^ !0, along);
        let of_warp = [0, 1].map(|side| {
            let own = self.runs_down.select(own[side], own[0].max(own[1]));
            [16, 8, 4, 2, 1].into_iter().fold(own, |most, mask| most.max(most.shuffle_xor(sharing & mask)))
        });
        let of_warps = Shared::allocate(THREADS * 8, 8);
        of_warps.offset(thread * 8).store_vector(&of_warp);
        sync_block();
        let of_block = gather(THREADS / 32, &|warp| of_warps.offset((thread ^ (sharing & (warp * 32))) * 8));

        let (most, of_blocks) = (of_block.map(Var::new), Shared::allocate(CLUSTER * WIDTH * 8, 8));
        when(self.bits.ne(0), || {
            let slot = |rank: Val<u32>| of_blocks.offset((rank * WIDTH + (thread & along)) * 8);
            let (receiver, first) = (thread >> self.width_bits, cluster_rank() - self.rank());
            when(receiver.le(self.last_rank()), || self.post.send(first + receiver, slot(self.rank()), &of_block));
            when(thread.eq(0), || self.post.arrive_expecting((self.width() * 8) << self.bits));
            self.post.wait(0);
            let of_team = gather(CLUSTER, &|rank| slot(self.last_rank() & rank));
            most.iter().zip(of_team).for_each(|(most, of_team)| most.set(of_team));
        });
        most.map(Var::get)
    }
}

/// Adds what each thread has `found` to the findings of its member's class. The last block to do so chooses the routes.
fn report(args: Param<Args>, member: Val<u32>, found: Val<u32>, shifts_of_a: Val<u32>) {
    let (lane, warp, of_warps) = (lane_index(), thread_index() / 32, Shared::allocate(THREADS / 32 * 4, 4));
    let found = across_warp(found, |a, b| a | b);
    when(lane.eq(0), || of_warps.offset(warp * 4).store(found));
    sync_block();
    when(warp.eq(0), || {
        let found = across_warp(of_warps.offset(lane % (THREADS / 32) * 4).load::<u32>(), |a, b| a | b);
        let (finished, ticket) = (Global::at(args.get(|args| &args.counters)), Var::<u32>::new(0));
        let findings = |member: Val<u32>| {
            finished.offset((member % CLASSES).min(args.get(|args| &args.last_class)).cast::<i64>() * 4 + 4)
        };
        when(lane.eq(0), || {
            findings(member).atomic_or(found);
            ticket.set(finished.atomic_add(1));
        });
        when(ticket.get().shuffle(0).eq(block_count() - 1), || {
            sync_warp();
            let chosen = Var::new(route(findings(lane).load(), args.get(|args| &args.most_loss)));
            let (earlier, class) = (args.get(|args| &args.earlier), lane + args.get(|args| &args.first_member));
            when(earlier.ne(0), || chosen.set((Global::at(earlier).load::<u32>() >> (class % CLASSES * 2)) & 3));
            let routes = across_warp(chosen.get() << (lane % CLASSES * 2), |a, b| a | b);
            sync_warp();
            when(lane.eq(0), || Global::at(args.get(|args| &args.result)).store_vector(&[routes, shifts_of_a]));
            when(lane.le(CLASSES), || finished.offset(lane.cast::<i64>() * 4).store(val(0u32)));
        });
    });
}
