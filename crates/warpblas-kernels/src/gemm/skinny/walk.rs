//! Moves a block's share of an operand between global and shared memory, whatever its size and strides.
//!
//! Neighbouring threads take neighbouring pieces of a line. Each then walks on in constant steps along one
//! axis, so that it works out one address and gets the rest by adding.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand};
use warpblas_ptx::build::*;

use super::layout::{GROUP, Pitches};
use super::{Skinny, THREADS};
use crate::parts::{Access, Radix, batch_in_bytes, strides_in_bytes};

/// About how many steps cost as much as starting a walk.
const STEPS_TO_START: u32 = 6;
/// A walk along a line leaves this many elements to neighbours at least, so that they read whole sectors together.
const SECTOR_STEP: u32 = 16;

/// An operand and the walks over it. Its axes are the element in a line, the line, and the member of the batch.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct Walks {
    address: u64,
    /// Zero unless the batch is a list.
    table: u64,
    /// In bytes.
    strides: [i64; 3],
    global_step: i64,
    pub layout: Pitches,
    /// Elements in a piece: a whole run if the strides allow wide accesses, and otherwise one.
    piece: u32,
    /// The digits of a walk's number, which leave its first member.
    first_pieces: Radix,
    first_lines: Radix,
    count: u32,
    /// That along which they go.
    axis: u32,
    /// Shared bytes for each index that is passed, and for each step.
    shared_pitch: u32,
    shared_step: u32,
    /// The length of the pieces that may move in one access: a run, or zero.
    wide_len: u32,
    padding: u32,
}

/// A block's share of an operand.
#[derive(Clone, Copy)]
pub(super) struct Area {
    /// Its first element, to which a list's entries are yet to be added.
    pub origin: Global,
    pub first_member: Val<i64>,
    /// Along each axis.
    pub extent: [Val<u32>; 3],
}

/// One thread's way over some elements, or over some runs of them.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    global: Global,
    shared: Val<u32>,
    shared_end: Val<u32>,
    global_step: Val<i64>,
    shared_step: Val<u32>,
    /// That of each place.
    pub access: Access,
}

/// A place on a walk, which may lie beyond its end.
pub(super) struct Place {
    pub exists: Val<bool>,
    pub global: Global,
    pub shared: Shared,
}

impl Walks {
    /// The lines of `operand` are its columns, and `extent` is the most that a block takes of each axis.
    ///
    /// Wide copies bypass the L1 cache, so they are not for an operand that `is_hot`: thousands of blocks would
    /// queue for the same few lines of the L2 cache.
    pub fn new(
        kernel: Skinny,
        operand: &Operand,
        extent: [u32; 3],
        (layout, held): (Pitches, DType),
        is_hot: bool,
    ) -> Self {
        let ([length, lines, members], bytes) = (extent, operand.dtype.bytes() as i64);
        let (batch_stride, table) = batch_in_bytes(operand);
        let [along, across] = strides_in_bytes(operand);
        let strides = [along, across, batch_stride];
        let run = kernel.run();
        let is_aligned = |offset: i64| offset % (i64::from(run) * bytes) == 0;
        let is_wide = !is_hot
            && strides[0] == bytes
            && length >= run
            && is_aligned(operand.address as i64)
            && (lines == 1 || is_aligned(strides[1]))
            && (members == 1 || is_aligned(strides[2]));
        let piece = if is_wide { run } else { 1 };
        let pieces = length.div_ceil(piece);

        // Each way to walk: its axis, its step, and the walks that start along each axis. A step over lines passes
        // whole groups, one over members needs them evenly spaced, and one along a line needs pieces of one length.
        let sizes = [pieces, lines, members];
        let way = |axis: usize, multiple: u32| {
            let others = pieces * lines * members / sizes[axis];
            let (step, mut starts) = ((THREADS / others / multiple).max(1) * multiple, sizes);
            starts[axis] = step.min(sizes[axis]);
            (axis, step, starts)
        };
        let cost = |&(axis, step, starts): &(usize, u32, [u32; 3])| {
            starts.iter().product::<u32>().div_ceil(THREADS) * (STEPS_TO_START + sizes[axis].div_ceil(step))
        };
        let others = [(table == 0 && members > 1).then(|| way(2, 1)), (!is_wide).then(|| way(0, SECTOR_STEP))];
        let cheaper = |best, other| if cost(&other) < cost(&best) { other } else { best };
        let (axis, step, starts) = others.into_iter().flatten().fold(way(1, GROUP), cheaper);
        let shared_pitch = [held.bytes() as u32, layout.group_pitch / GROUP, layout.member_pitch][axis];
        Self {
            address: operand.address,
            table,
            strides,
            global_step: strides[axis].wrapping_mul(step.into()),
            layout,
            piece,
            first_pieces: Radix::new(starts[0]),
            first_lines: Radix::new(starts[1]),
            count: starts.iter().product(),
            axis: axis as u32,
            shared_pitch,
            shared_step: shared_pitch * step,
            wide_len: if is_wide { run } else { 0 },
            padding: 0,
        }
    }

    /// The bytes from one element to another that lies `distance` further along each axis.
    fn offset(walks: Param<Self>, distance: [Val<i64>; 3]) -> Val<i64> {
        let [along, across, members] = [0, 1, 2].map(|axis| distance[axis] * walks.get(|walks| &walks.strides[axis]));
        along + across + members
    }

    /// The [origin](Area::origin) of an area that starts at `corner`.
    pub fn origin(walks: Param<Self>, corner: [Val<i64>; 3]) -> Global {
        Global::at(walks.get(|walks| &walks.address)).offset(Self::offset(walks, corner))
    }

    /// Gives `visit` this thread's walks over `area`. Its elements have the type `held` in shared memory.
    pub fn each(walks: Param<Self>, kernel: Skinny, area: Area, (shared, held): (Shared, DType), visit: impl Fn(Walk)) {
        let (dtype, run, held_bytes) = (kernel.dtype, kernel.run(), held.bytes() as u32);
        let Area { origin, first_member, extent } = area;
        for_range(thread_index(), walks.get(|walks| &walks.count), THREADS, |number| {
            let (rest, piece) = Radix::divide(walks.part(|walks| &walks.first_pieces), number);
            let (member, line) = Radix::divide(walks.part(|walks| &walks.first_lines), rest);
            let piece_len = walks.get(|walks| &walks.piece);
            let element = piece * piece_len;
            when(element.lt(extent[0]) & line.lt(extent[1]) & member.lt(extent[2]), || {
                let offset = Self::offset(walks, [element, line, member].map(Val::cast));
                let (start, table) = (Var::new(origin.offset(offset).address()), walks.get(|walks| &walks.table));
                when(table.ne(0), || {
                    let entry = Global::at(table).offset((first_member + member.cast::<i64>()) * 8);
                    start.set(start.get() + entry.load::<u64>());
                });
                let within = Pitches::line(walks.part(|walks| &walks.layout), line, member) + element * held_bytes;
                let axis = walks.get(|walks| &walks.axis);
                let left =
                    axis.eq(0).select(extent[0] - element, axis.eq(1).select(extent[1] - line, extent[2] - member));
                let wide = Walk {
                    global: Global::at(start.get()),
                    shared: shared.address() + within,
                    shared_end: shared.address() + within + left * walks.get(|walks| &walks.shared_pitch),
                    global_step: walks.get(|walks| &walks.global_step),
                    shared_step: walks.get(|walks| &walks.shared_step),
                    access: Access::wide(dtype, run as usize),
                };
                // Only here is it known how a listed member is aligned.
                let len = piece_len.min(extent[0] - element);
                let is_aligned = (start.get().cast::<u32>() % wide.access.alignment as u32).eq(0);
                let one_by_one = |index: Val<u32>| {
                    let (global, skipped) =
                        (wide.global.offset((index * dtype.bytes() as u32).cast()), index * held_bytes);
                    let (shared, shared_end) = (wide.shared + skipped, wide.shared_end + skipped);
                    visit(Walk { global, shared, shared_end, access: Access::single(dtype), ..wide });
                };
                let is_wide = len.eq(walks.get(|walks| &walks.wide_len)) & is_aligned;
                branch(is_wide, || visit(wide), || for_range(0, len, 1, one_by_one));
            });
        });
    }
}

impl Walk {
    /// Gives `visit` the places `burst` at a time, so that it can start all their loads before it uses one.
    pub fn in_bursts(self, burst: u32, visit: impl Fn(&[Place])) {
        let global = Var::new(self.global.address());
        for_range(self.shared, self.shared_end, self.shared_step * burst, |first| {
            let place = |index: u32| {
                let (at, shared) = (Global::at(global.get()), first + self.shared_step * index);
                global.set(at.offset(self.global_step).address());
                let exists = if index == 0 { val(true) } else { shared.lt(self.shared_end) };
                Place { exists, global: at, shared: Shared::at(shared) }
            };
            visit(&(0..burst).map(place).collect::<Vec<_>>());
        });
    }
}
