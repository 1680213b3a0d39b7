//! Reductions of a vector to one value, each in one launch.
//!
//! Warps take chunks in turn, and a tree joins the threads of a block. With several blocks, each leaves
//! its share in scratch and draws a ticket, and the last to do so joins the shares in the order of the
//! blocks. Which thread takes an element depends on its index alone, never on its address or the stride.

mod chunk;
mod fold;

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Reduce, Reduction};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Kernel, Target};

use self::chunk::{Chunk, VectorArg};
use self::fold::{Extreme, Fold, Squares, State, Total};
use crate::parts::{Access, Precision, Variables, warp_index};
use crate::variant::Family;

const WARPS: u32 = 8;
const THREADS: u32 = 32 * WARPS;
/// Blocks on each multiprocessor. They are all there at once, and stay until the vector ends.
pub(crate) const RESIDENT_BLOCKS: u32 = 4;
/// The last block reads every share at once, a few to a thread.
pub(crate) const MOST_BLOCKS: u32 = 4 * THREADS;
/// Room for any [`State`].
pub(crate) const SHARE_BYTES: u32 = 32;
/// The 16-byte loads that a thread has in flight.
const LOADS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Dot,
    /// Of `f32`, summed in `f64`.
    WideDot,
    /// Of the elements or of their magnitudes.
    Sum,
    Norm,
    /// Of the largest or the smallest.
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reducer {
    kind: Kind,
    dtype: DType,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    vectors: [VectorArg; 2],
    len: i64,
    /// Whether a sum is of magnitudes, or an index is of the smallest.
    alternative: u64,
    /// What an index counts from, and whether it is stored in 32 bits.
    origin: u32,
    narrow: u32,
    result: u64,
    shares: u64,
    ticket: u64,
}

impl Family for Reducer {
    fn all() -> Vec<Self> {
        let each = |kind| DType::ALL.map(|dtype| Self { kind, dtype });
        let plain = [Kind::Dot, Kind::Sum, Kind::Norm, Kind::Index].into_iter().flat_map(each);
        plain.chain([Self { kind: Kind::WideDot, dtype: DType::F32 }]).collect()
    }

    fn name(self) -> String {
        format!("reduce_{:?}_{}", self.kind, self.dtype).to_lowercase()
    }

    fn build(self) -> Kernel {
        let header = self.header(Target::Sm75, THREADS, RESIDENT_BLOCKS);
        let double = self.dtype.real() == DType::F64 || self.kind == Kind::WideDot;
        kernel(header, |args| self.body(args, &*if double { self.fold::<f64>(args) } else { self.fold::<f32>(args) }))
    }
}

impl Reducer {
    pub fn of(reduce: &Reduce) -> Self {
        let dtype = reduce.x.dtype;
        let kind = match reduce.reduction {
            Reduction::Dot { sum, .. } if sum == dtype.scalar() => Kind::Dot,
            Reduction::Dot { .. } => Kind::WideDot,
            Reduction::Sum | Reduction::AbsSum => Kind::Sum,
            Reduction::Norm => Kind::Norm,
            Reduction::MaxIndex | Reduction::MinIndex | Reduction::Position { .. } => Kind::Index,
        };
        Self { kind, dtype }
    }

    fn inputs(self) -> usize {
        if matches!(self.kind, Kind::Dot | Kind::WideDot) { 2 } else { 1 }
    }

    /// The elements that a warp takes at a time.
    fn chunk_len(self) -> usize {
        32 * LOADS / self.inputs() * Access::widest(self.dtype).len
    }

    /// The elements that a block takes at a time.
    pub fn tile_len(self) -> usize {
        WARPS as usize * self.chunk_len()
    }

    /// One block uses neither `shares` nor `ticket`.
    pub fn launch(self, reduce: &Reduce, blocks: u32, shares: u64, ticket: u64) -> Launch {
        let y = if let Reduction::Dot { y, .. } = reduce.reduction { y } else { reduce.x };
        let (alternative, origin, narrow) = match reduce.reduction {
            Reduction::Position { smallest, narrow } => (smallest, reduce.x.rows > 0, narrow),
            other => (matches!(other, Reduction::AbsSum | Reduction::MinIndex), false, false),
        };
        let args = Args {
            vectors: [reduce.x.into(), y.into()],
            len: reduce.x.rows as i64,
            alternative: alternative.into(),
            origin: origin.into(),
            narrow: narrow.into(),
            result: reduce.result,
            shares,
            ticket,
        };
        Launch::new(blocks, &args)
    }

    fn fold<F: Precision>(self, args: Param<Args>) -> Box<dyn Fold> {
        let alternative = args.get(|args| &args.alternative).ne(0);
        match self.kind {
            Kind::Dot | Kind::WideDot => Box::new(Total::<F>::new(self.dtype, val(false))),
            Kind::Sum => Box::new(Total::<F>::new(self.dtype, alternative)),
            Kind::Norm => Box::new(Squares::<F>(PhantomData)),
            Kind::Index => {
                let (origin, narrow) = (args.get(|args| &args.origin), args.get(|args| &args.narrow).ne(0));
                Box::new(Extreme::<F> { smallest: alternative, origin, narrow, precision: PhantomData })
            }
        }
    }

    fn body(self, args: Param<Args>, fold: &dyn Fold) {
        let (len, chunk_len) = (args.get(|args| &args.len), self.chunk_len() as i64);
        let first = (block_index() * WARPS + warp_index()).cast::<i64>() * chunk_len;
        let new_state = || Vec::from_iter(fold.identity().into_iter().map(Var::new));
        let own = new_state();
        let vectors = Vec::from_iter((0..self.inputs()).map(|index| args.part(|args| &args.vectors[index])));
        // The blocks of a long reduction would crowd onto a few multiprocessors if they started early.
        let is_few = block_count().le(32);
        when(is_few & first.lt(len), || vectors.iter().for_each(|&vector| VectorArg::prefetch(vector, first)));
        await_previous_grid();
        when(is_few, release_next_grid);
        for_range(first, len, (block_count() * WARPS).cast::<i64>() * chunk_len, |start| {
            let chunk = Chunk { dtype: self.dtype, packs: LOADS / self.inputs(), start, len };
            own.assign(fold.absorb(own.values(), &chunk, &chunk.read(&vectors, &fold.padding(self.dtype))));
        });

        let finish =
            |total: State| when(thread_index().eq(0), || fold.finish(total, Global::at(args.get(|args| &args.result))));
        let share = |block: Val<u32>| Global::at(args.get(|args| &args.shares)).offset((block * SHARE_BYTES).cast());
        let read = |block: Val<u32>| {
            let state = new_state();
            let words = |at: Global| (0..own.len() as i64).map(move |index| at.offset(4 * index).load());
            when(block.lt(block_count()), || state.assign(Vec::from_iter(words(share(block)))));
            state.values()
        };
        let is_last = Shared::allocate(4, 4);
        let meet = |total: &State| {
            let last = Var::<u32>::new(0);
            when(thread_index().eq(0), || {
                (0..).zip(total).for_each(|(index, &word)| share(block_index()).offset(4 * index).store(word));
                let ticket = Global::at(args.get(|args| &args.ticket));
                last.set((ticket.atomic_add(1) + 1).eq(block_count()).select(val(1), 0));
                when(last.get().ne(0), || ticket.store(val(0u32)));
                is_last.store(last.get());
            });
            sync_warp();
            // One warp is enough for a few shares, and spares a short vector two barriers.
            when(is_few & last.get().shuffle(0).ne(0), || finish(join_lanes(fold, read(thread_index()), 32)));
        };
        join_block(fold, &own, first.lt(len), |total| {
            branch(block_count().eq(1), || finish(total.clone()), || meet(&total))
        });
        when(!is_few, || {
            sync_block();
            when(is_last.load::<u32>().ne(0), || {
                let shares =
                    Vec::from_iter((0..MOST_BLOCKS / THREADS).map(|round| read(thread_index() + round * THREADS)));
                own.assign(shares.into_iter().reduce(|a, b| fold.join(a, b)).unwrap_or_default());
                join_block(fold, &own, (thread_index() & !31).lt(block_count()), finish);
            });
        });
    }
}

/// Joins the states of each so many `lanes` of a warp.
fn join_lanes(fold: &dyn Fold, state: State, lanes: u32) -> State {
    (0..lanes.ilog2()).fold(state, |state, bit| {
        let other = state.iter().map(|word| word.shuffle_xor(1 << bit)).collect();
        fold.join(state, other)
    })
}

/// Joins the states of a block's threads, and runs `then` on the result in its first warp. A warp that is
/// not `busy` holds only identities.
fn join_block(fold: &dyn Fold, own: &[Var<u32>], busy: Val<bool>, then: impl FnOnce(State)) {
    let shared = Shared::allocate(WARPS * 4 * own.len() as u32, 4);
    let word = |warp: Val<u32>, index: u32| shared.offset((warp + index * WARPS) * 4);
    when(busy, || own.assign(join_lanes(fold, own.values(), 32)));
    when(lane_index().eq(0), || (0..).zip(own.values()).for_each(|(index, own)| word(warp_index(), index).store(own)));
    sync_block();
    when(thread_index().lt(32), || {
        let of_warp = (0..own.len() as u32).map(|index| word(thread_index() & (WARPS - 1), index).load()).collect();
        then(join_lanes(fold, of_warp, WARPS));
    });
}
