//! Moving a matrix from one block-cyclic placement to another. Each element goes straight to the rank that needs it.

use warpblas::{Error, ErrorKind, Field, Layout, MatrixMut, MatrixRef, Result};

use crate::axis::{Axis, Run};
use crate::call::Call;
use crate::team::take;
use crate::view::Place;

/// The ranks that hold a matrix: all of a grid, one row or column of it, or a single one.
#[derive(Clone, Copy)]
pub struct Placement {
    pub axes: [Axis; 2],
    /// The rank at coordinate 0 of both axes.
    pub first_rank: usize,
    /// Whether this rank is among them.
    pub includes_this_rank: bool,
    /// Whether messages from here go by columns.
    pub is_upright: bool,
}

/// What this rank has in common with another: some runs of rows, in some runs of columns.
struct Share<'a> {
    rank: usize,
    runs: [&'a [Run]; 2],
}

/// Room for the messages of an exchange.
pub struct Mailbox<T> {
    sent: Vec<T>,
    received: Vec<T>,
}

impl Placement {
    pub fn of(place: &Place<'_>) -> Self {
        Self { axes: place.axes, first_rank: 0, includes_this_rank: true, is_upright: place.is_upright() }
    }

    /// A panel with these `rows` and `width` columns, on the ranks that have coordinate `root` of `across`.
    pub fn of_panel(rows: Axis, width: usize, across: &Axis, root: usize) -> Self {
        let (first_rank, includes_this_rank) = (root * across.dimension.stride, root == across.dimension.own);
        Self { axes: [rows, Axis::whole(width)], first_rank, includes_this_rank, is_upright: true }
    }

    pub fn t(self) -> Self {
        Self { axes: [self.axes[1], self.axes[0]], is_upright: !self.is_upright, ..self }
    }

    pub fn local_size(&self) -> [usize; 2] {
        self.axes.map(|axis| if self.includes_this_rank { axis.local_len() } else { 0 })
    }

    fn runs_shared_with(&self, other: &Self) -> [Vec<Vec<Run>>; 2] {
        let runs = |index: usize| self.axes[index].shared_with(&other.axes[index]);
        if self.local_size().contains(&0) { Default::default() } else { [0, 1].map(runs) }
    }

    fn shares<'a>(&self, [rows, cols]: &'a [Vec<Vec<Run>>; 2]) -> impl Iterator<Item = Share<'a>> {
        let (first, [down, across]) = (self.first_rank, self.axes.map(|axis| axis.dimension.stride));
        let holders = |runs: &'a [Vec<Run>]| runs.iter().enumerate().filter(|(_, runs)| !runs.is_empty());
        holders(rows).flat_map(move |(row, rows)| {
            holders(cols).map(move |(col, cols)| Share { rank: first + row * down + col * across, runs: [rows, cols] })
        })
    }
}

impl Share<'_> {
    fn layout(&self) -> Layout {
        let [rows, cols] = self.runs.map(|runs| runs.iter().map(|run| run.len).sum());
        Layout::col_major(rows, cols)
    }

    fn len(&self) -> usize {
        self.layout().rows() * self.layout().cols()
    }

    /// Visits its blocks, with `there` changed to their place in the message if they are `packed`.
    fn for_each_block(&self, packed: bool, mut visit: impl FnMut([Run; 2]) -> Result<()>) -> Result<()> {
        let placed = |index: usize| {
            self.runs[index].iter().scan(0, move |end, &run| {
                *end += run.len;
                Some(if packed { Run { there: *end - run.len, ..run } } else { run })
            })
        };
        placed(1).try_for_each(|cols| placed(0).try_for_each(|rows| visit([rows, cols])))
    }
}

impl<T: Field> Mailbox<T> {
    /// With room for so many elements.
    pub fn new(sent: usize, received: usize) -> Result<Self> {
        Ok(Self { sent: zeros(sent)?, received: zeros(received)? })
    }

    /// For panels of at most `width` columns, whose rows move from the first axis of a pair to the second.
    pub fn for_panels(moves: &[[Axis; 2]], width: usize) -> Result<Self> {
        let moves = moves.iter().filter(|[from, to]| !from.is_aligned_with(to));
        let [sent, received] = [0, 1].map(|end| moves.clone().map(|axes| axes[end].local_len() * width).max());
        Self::new(sent.unwrap_or(0), received.unwrap_or(0))
    }

    /// Copies a matrix of which this rank has `source`, and will have `target`. They may be on the host or the device.
    pub fn exchange(
        &mut self,
        call: &Call<'_>,
        (from, source): (Placement, MatrixRef<'_, T>),
        (to, mut target): (Placement, MatrixMut<'_, T>),
    ) {
        if !from.is_upright {
            return self.exchange(call, (from.t(), source.t()), (to.t(), target.t()));
        }
        let (worker, rank) = (&call.grid.worker, call.grid.rank());
        let copy =
            |from: MatrixRef<'_, T>, mut to: MatrixMut<'_, T>, share: &Share<'_>, packed: bool, outward: bool| {
                share.for_each_block(packed, |runs| {
                    let (here, there) =
                        (runs.map(|run| run.here..run.here + run.len), runs.map(|run| run.there..run.there + run.len));
                    let ([from_rows, from_cols], [to_rows, to_cols]) =
                        if outward { (here, there) } else { (there, here) };
                    worker.copy(from.block(from_rows, from_cols)?, to.reborrow().block(to_rows, to_cols)?)
                })
            };
        let (outgoing, incoming) = (from.runs_shared_with(&to), to.runs_shared_with(&from));
        let (mut room, mut sends) = (&mut self.sent[..], Vec::new());
        for share in to.shares(&outgoing) {
            if share.rank == rank {
                call.local(|| copy(source, target.reborrow(), &share, false, true));
            } else {
                let message = take(&mut room, share.len());
                call.local(|| copy(source, MatrixMut::from_slice(message, share.layout())?, &share, true, true));
                sends.push((share.rank, bytemuck::cast_slice(message)));
            }
        }
        let senders = || from.shares(&incoming).filter(|share| share.rank != rank);
        let mut room = &mut self.received[..];
        let receives = senders().map(|share| (share.rank, bytemuck::cast_slice_mut(take(&mut room, share.len()))));
        call.grid.all.exchange(sends, receives.collect());

        let mut room = &mut self.received[..];
        for share in senders() {
            let message = take(&mut room, share.len());
            call.local(|| {
                copy(MatrixRef::from_slice(message, share.layout())?, target.reborrow(), &share, true, false)
            });
        }
    }
}

/// Unlike `vec!`, it makes too many an error.
pub fn zeros<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    let refusal = |()| Error::new(ErrorKind::OutOfMemory, format_args!("the host has no room for {len} elements"));
    bytemuck::try_zeroed_vec(len).map_err(refusal)
}
