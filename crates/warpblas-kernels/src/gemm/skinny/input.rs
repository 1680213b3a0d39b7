//! a, or the transpose of b: on its way into shared memory, and from there into registers.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Batch, Operand, Product};
use warpblas_ptx::build::*;

use super::layout::{GROUP, Pitches};
use super::walk::{Area, Place, Walk, Walks};
use super::{BURST, Skinny, Tiling};
use crate::parts::{Access, Number, Pack, Precision, variables};

/// An input that every block reads whole lies in few lines of the L2 cache up to this size.
const HOT_BYTES: u32 = 10 << 10;
/// From this many blocks on, they queue for those lines.
const CROWD: usize = 1024;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct InputArg {
    walks: Walks,
    /// The bytes from one of a block's chunks to its next.
    chunk_step: i64,
    /// Where it starts in a stage.
    start: u32,
    /// Whether its lines run across k, and not along it.
    upright: u32,
    conjugate: u32,
    padding: u32,
}

/// Whether all products of the batch have the same one, of which a block then needs one copy.
fn is_shared(input: &Operand) -> bool {
    input.batch == Batch::Strided(0)
}

fn layout(input: &Operand, rows: u32, depth: u32) -> Pitches {
    Pitches::new(if input.runs_down_columns() { [rows, depth] } else { [depth, rows] }, input.dtype.bytes() as u32)
}

/// The shared memory for `rows` x `depth` of an input: once, and for each member of the batch.
pub(super) fn bytes(input: &Operand, rows: u32, depth: u32) -> [u32; 2] {
    let bytes = layout(input, rows, depth).member_pitch;
    if is_shared(input) { [bytes, 0] } else { [0, bytes] }
}

impl InputArg {
    pub fn new(kernel: Skinny, product: &Product, tiling: &Tiling, side: usize, start: u32) -> Self {
        let input = &[product.a, product.b.t()][side];
        let (upright, mut held) = (input.runs_down_columns(), layout(input, tiling.tile[side], tiling.depth));
        let (rows, mut members) = (input.rows.min(tiling.tile[side] as usize) as u32, tiling.members);
        if is_shared(input) {
            (held.member_pitch, members) = (0, 1);
        }
        let is_hot = is_shared(input)
            && tiling.blocks(product) >= CROWD
            && input.rows == rows as usize
            && input.cols <= tiling.depth as usize
            && layout(input, rows, tiling.depth).member_pitch <= HOT_BYTES;
        let walks = match upright {
            true => Walks::new(kernel, input, [rows, tiling.depth, members], (held, input.dtype), is_hot),
            false => Walks::new(kernel, &input.t(), [tiling.depth, rows, members], (held, input.dtype), is_hot),
        };
        let chunk_step = (input.col_stride as i64).wrapping_mul(input.dtype.bytes() as i64 * tiling.k_step());
        Self { walks, chunk_step, start, upright: upright.into(), conjugate: input.conjugate.into(), padding: 0 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct ChunkedInput {
    kernel: Skinny,
    arg: Param<InputArg>,
    pub upright: Val<bool>,
    /// The origin of the next chunk.
    next: Var<u64>,
    first_member: Val<i64>,
}

impl ChunkedInput {
    /// The block's first chunk starts at this row, k and member.
    pub fn new(kernel: Skinny, arg: Param<InputArg>, [row, k, member]: [Val<i64>; 3]) -> Self {
        let (upright, walks) = (arg.get(|arg| &arg.upright).ne(0), arg.part(|arg| &arg.walks));
        let origin = Walks::origin(walks, [upright.select(row, k), upright.select(k, row), member]);
        Self { kernel, arg, upright, next: Var::new(origin.address()), first_member: member }
    }

    fn layout(&self) -> Param<Pitches> {
        self.arg.part(|arg| &arg.walks.layout)
    }

    /// Starts copying the next chunk into `stage`.
    pub fn fetch(&self, stage: Shared, [rows, depth, members]: [Val<u32>; 3]) {
        let extent = [self.upright.select(rows, depth), self.upright.select(depth, rows), members];
        let area = Area { origin: Global::at(self.next.get()), first_member: self.first_member, extent };
        let place = (stage.offset(self.arg.get(|arg| &arg.start)), self.kernel.dtype);
        Walks::each(self.arg.part(|arg| &arg.walks), self.kernel, area, place, |walk| self.copy(walk));
        self.next.set(area.origin.offset(self.arg.get(|arg| &arg.chunk_step)).address());
    }

    fn copy(&self, walk: Walk) {
        let Access { dtype, len, alignment } = walk.access;
        if alignment >= 4 {
            let copy = |place: &Place| {
                for at in (0..len * dtype.bytes()).step_by(alignment) {
                    let (dst, src) = (place.shared.offset(at as u32), place.global.offset(at as i64));
                    copy_async(dst, src, alignment as u32, None);
                }
            };
            return walk.in_bursts(BURST, |places| places.iter().for_each(|place| when(place.exists, || copy(place))));
        }
        // No asynchronous copy is as small as two bytes.
        walk.in_bursts(2 * BURST, |places| {
            let halves = variables(2 * BURST, 0u16);
            let pairs = || places.iter().zip(&halves);
            pairs().for_each(|(place, half)| when(place.exists, || half.set(place.global.load::<u16>())));
            pairs().for_each(|(place, half)| when(place.exists, || place.shared.store(half.get())));
        });
    }

    /// The bytes from one square of four rows and four k to the next: along the rows, and along k.
    pub fn square_steps(&self) -> [Val<u32>; 2] {
        let (along, across) = (val(GROUP * self.kernel.dtype.bytes() as u32), self.layout().get(|it| &it.group_pitch));
        [self.upright.select(along, across), self.upright.select(across, along)]
    }

    /// Where a member starts in a stage.
    pub fn member_start(&self, member: Val<u32>) -> Val<u32> {
        self.arg.get(|arg| &arg.start) + member * self.layout().get(|layout| &layout.member_pitch)
    }

    /// A run's length of k from `first` on, in the square at `square`: for each k, its four rows.
    pub fn read<F: Precision>(&self, square: Shared, upright: bool, first: u32) -> Vec<Vec<Number<F>>> {
        let (dtype, run) = (self.kernel.dtype, self.kernel.run());
        let (bytes, line_pitch) = (dtype.bytes() as u32, self.layout().get(|layout| &layout.line_pitch));
        let conjugate = self.arg.get(|arg| &arg.conjugate).ne(0);
        let read = |line: u32, element: u32| {
            let words =
                square.offset(line_pitch * line).offset(element * bytes).load_vector((run * bytes / 4) as usize);
            Pack { dtype, len: run as usize, words }.conj_if(conjugate).numbers::<F>()
        };
        if upright {
            let rows = |k| (0..GROUP).step_by(run as usize).flat_map(|row| read(k, row)).collect();
            return (first..first + run).map(rows).collect();
        }
        let rows: Vec<_> = (0..GROUP).map(|row| read(row, first)).collect();
        (0..run as usize).map(|k| rows.iter().map(|row| row[k]).collect()).collect()
    }
}
