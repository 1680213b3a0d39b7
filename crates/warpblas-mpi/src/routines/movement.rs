//! Filling, scattering, gathering and redistributing.

use mpi::topology::CommunicatorRelation;
use mpi::traits::Communicator;
use warpblas::{Error, ErrorKind, Field, Layout, MatrixMut, MatrixRef, Result};

use crate::axis::Axis;
use crate::call::{Call, require, without_panic};
use crate::exchange::{Mailbox, Placement, zeros};
use crate::view::require_reach;
use crate::{DistMut, DistRef, Grid};

/// About how many elements a rank sends or receives at a time.
const SLAB: usize = 1 << 20;

/// # Moving elements
impl Grid {
    /// Sets each element to `element(row, col)`. A rank asks only for those that it holds.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if `element` panics on any rank. Also [those of every call](Self#errors).
    pub fn fill<'a, T: Field>(
        &self,
        a: impl Into<DistMut<'a, T>>,
        mut element: impl FnMut(usize, usize) -> T,
    ) -> Result<()> {
        let a = a.into();
        let call = Call::begin(self, "fill", &a, a.place.require_on(self, "a"))?;
        let rows = a.place.axes[0];
        call.agreed(|| {
            without_panic(ErrorKind::InvalidArgument, "the function", || {
                self.fill_columns(a, |col, column| {
                    column.iter_mut().zip(rows.held().flatten()).for_each(|(to, row)| *to = element(row, col));
                    Ok(())
                })
            })
        })
    }

    /// Lets `make` write this rank's part of each of its columns, on the host.
    pub(crate) fn fill_columns<T: Field>(
        &self,
        mut a: DistMut<'_, T>,
        mut make: impl FnMut(usize, &mut [T]) -> Result<()>,
    ) -> Result<()> {
        let (rows, cols) = (a.local.rows(), if a.local.rows() == 0 { 0 } else { a.local.cols() });
        let width = (SLAB / rows.max(1)).clamp(1, cols.max(1));
        let mut slab = zeros(rows * width.min(cols))?;
        for first in (0..cols).step_by(width) {
            let end = cols.min(first + width);
            (first..end).zip(slab.chunks_mut(rows)).try_for_each(|(col, to)| make(a.place.axes[1].global(col), to))?;
            let slab = MatrixRef::from_slice(&slab, Layout::col_major(rows, end - first))?;
            self.worker.copy(slab, a.local.reborrow().block(.., first..end)?)?;
        }
        Ok(())
    }

    /// `to = from`, where `to` is on this grid. `from` may have any distribution, be transposed, and lie on any grid of the same
    /// communicator.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless the sizes are equal. Also [those of every call](Self#errors).
    #[doc(alias("redistribute", "pdgemr2d", "pdtran"))]
    pub fn copy<'a, T: Field>(&self, from: impl Into<DistRef<'a, T>>, to: impl Into<DistMut<'a, T>>) -> Result<()> {
        let (from, to) = (from.into(), to.into());
        let checks = || {
            from.place.require_in_bounds("from")?;
            to.place.require_on(self, "to")?;
            let relation = self.all.communicator.compare(&from.place.grid.all.communicator);
            let has_same_ranks = matches!(relation, CommunicatorRelation::Identical | CommunicatorRelation::Congruent);
            require(has_same_ranks, ErrorKind::DeviceMismatch, "from is on a grid of another communicator")?;
            require_reach(self, "from", from.local.device())?;
            to.place.require_size("to", from.place.size(), "as from is")
        };
        let call = Call::begin(self, "copy", format_args!("{from}, {to}"), checks())?;
        move_all(&call, (Placement::of(&from.place), from.local), (Placement::of(&to.place), to.local))
    }

    /// `to = from`, where `from` is a whole matrix on the rank `root`. What the other ranks give for it is not looked at.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless the sizes are equal, and `InvalidArgument` unless `root` is a rank and has a matrix. Also
    /// [those of every call](Self#errors).
    pub fn scatter<'a, T: Field>(
        &self,
        root: usize,
        from: Option<MatrixRef<'a, T>>,
        to: impl Into<DistMut<'a, T>>,
    ) -> Result<()> {
        let (to, from) = (to.into(), from.filter(|_| self.rank() == root));
        let checks = || {
            to.place.require_on(self, "to")?;
            self.require_rank(root)?;
            require(from.is_some() || self.rank() != root, ErrorKind::InvalidArgument, "the root has no matrix")?;
            from.map_or(Ok(()), |from| {
                require_reach(self, "from", from.device())?;
                to.place.require_size("to", [from.rows(), from.cols()], "as from is")
            })
        };
        let call = Call::begin(self, "scatter", format_args!("{root}, {to}"), checks())?;
        let from = call.agreed(|| from.map_or_else(|| MatrixRef::from_slice(&[], Layout::col_major(0, 0)), Ok))?;
        move_all(&call, (self.on_one_rank(root, to.place.size()), from), (Placement::of(&to.place), to.local))
    }

    /// The whole matrix on the rank `root`, column after column, and `None` on the others.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` unless `root` is a rank. Also [those of every call](Self#errors).
    pub fn gather<'a, T: Field>(&self, root: usize, from: impl Into<DistRef<'a, T>>) -> Result<Option<Vec<T>>> {
        let from = from.into();
        let checks = from.place.require_on(self, "from").and_then(|()| self.require_rank(root));
        let call = Call::begin(self, "gather", format_args!("{root}, {from}"), checks)?;
        let to = self.on_one_rank(root, from.place.size());
        let [rows, cols] = to.local_size();
        let too_large = || Error::new(ErrorKind::TooLarge, format_args!("no rank can hold {rows}x{cols} elements"));
        let mut elements = call.agreed(|| zeros(rows.checked_mul(cols).ok_or_else(too_large)?))?;
        let whole = call.agreed(|| MatrixMut::from_slice(&mut elements, Layout::col_major(rows, cols)))?;
        move_all(&call, (Placement::of(&from.place), from.local), (to, whole))?;
        Ok(to.includes_this_rank.then_some(elements))
    }

    fn require_rank(&self, root: usize) -> Result<()> {
        let size = self.all.size();
        require(root < size, ErrorKind::InvalidArgument, format_args!("the root is {root}, and there are {size} ranks"))
    }

    fn on_one_rank(&self, root: usize, size: [usize; 2]) -> Placement {
        Placement {
            axes: size.map(Axis::whole),
            first_rank: root,
            includes_this_rank: self.rank() == root,
            is_upright: true,
        }
    }
}

/// Exchanges a few columns at a time, so that the messages take little memory.
fn move_all<T: Field>(
    call: &Call<'_>,
    (from, source): (Placement, MatrixRef<'_, T>),
    (to, mut target): (Placement, MatrixMut<'_, T>),
) -> Result<()> {
    if !from.is_upright {
        return move_all(call, (from.t(), source.t()), (to.t(), target.t()));
    }
    let [rows, cols] = from.axes.map(|axis| axis.len);
    if rows == 0 || cols == 0 {
        return Ok(());
    }
    let fewest_holders = from.axes[0].dimension.size.min(to.axes[0].dimension.size);
    let width = (SLAB * fewest_holders / rows).clamp(1, cols);
    let [sent, received] = [from, to].map(|end| end.local_size()[0] * end.local_size()[1].min(width));
    let mut mailbox = call.agreed(|| Mailbox::new(sent, received))?;
    for first in (0..cols).step_by(width) {
        let slab = first..cols.min(first + width);
        let [(from, source_cols), (to, target_cols)] = [from, to].map(|end| {
            let local = if end.includes_this_rank { end.axes[1].local_range(slab.clone()) } else { 0..0 };
            (Placement { axes: [end.axes[0], end.axes[1].slice(slab.clone())], ..end }, local)
        });
        let (source, target) = (source.block(.., source_cols), target.reborrow().block(.., target_cols));
        let within = "a slab's local part lies within the matrix's";
        mailbox.exchange(call, (from, source.expect(within)), (to, target.expect(within)));
    }
    call.agree()
}
