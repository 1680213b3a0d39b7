//! Views of distributed matrices.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

use warpblas::{Device, ErrorKind, Field, MatrixMut, MatrixRef, Result, Triangle};

use crate::axis::Axis;
use crate::call::{Call, require};
use crate::{Distribution, Grid};

/// A borrowed distributed matrix. Transposing, conjugating and slicing make new views and move no data.
#[derive(Clone, Copy)]
#[must_use = "a view changes nothing by itself"]
pub struct DistRef<'a, T> {
    pub(crate) place: Place<'a>,
    pub(crate) local: MatrixRef<'a, T>,
}

/// An exclusively borrowed distributed matrix. Its methods consume it; pass `&mut view` to use it again.
#[must_use = "a view changes nothing by itself"]
pub struct DistMut<'a, T> {
    pub(crate) place: Place<'a>,
    pub(crate) local: MatrixMut<'a, T>,
}

/// One triangle of a square [`DistRef`] or [`DistMut`]. An input's other elements count as zero, and an output's stay as they are.
#[derive(Clone, Copy, Debug)]
#[must_use = "a view changes nothing by itself"]
pub struct Triangular<V> {
    pub(crate) matrix: V,
    pub(crate) is_lower: bool,
    pub(crate) has_unit_diagonal: bool,
}

/// What all ranks know of a view.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub grid: &'a Grid,
    pub axes: [Axis; 2],
    is_conjugate: bool,
    /// Rows and columns that were asked for and are not there. Only a collective call can refuse them on every rank.
    stray: Option<[(usize, usize); 2]>,
}

impl<'a> Place<'a> {
    pub fn new(grid: &'a Grid, axes: [Axis; 2]) -> Self {
        Self { grid, axes, is_conjugate: false, stray: None }
    }

    /// Checks this rank's part, and agrees with the other ranks.
    fn borrowing<T: Field>(grid: &'a Grid, distribution: Distribution, local: MatrixRef<'_, T>) -> Result<Self> {
        Call::begin(grid, "from_local", format_args!("{}, {distribution}", T::NAME), Ok(()))?.agreed(|| {
            let (axes, device) = (distribution.axes(grid)?, local.device());
            let ([rows, cols], given) = (axes.map(|axis| axis.local_len()), (local.rows(), local.cols()));
            let text = format_args!("the local part is {}x{}, and must be {rows}x{cols}", given.0, given.1);
            require(given == (rows, cols), ErrorKind::ShapeMismatch, text)?;
            require_reach(grid, "the local part", device).map(|()| Self::new(grid, axes))
        })
    }

    fn t(self) -> Self {
        Self { axes: [self.axes[1], self.axes[0]], ..self }
    }

    /// A block of it, and the block of the local part that goes with that.
    fn block(self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> (Self, [Range<usize>; 2]) {
        let mut ranges = [resolve(rows, self.axes[0].len), resolve(cols, self.axes[1].len)];
        let mut stray = self.stray;
        if ranges.iter().zip(self.axes).any(|(range, axis)| range.start > range.end || range.end > axis.len) {
            stray = stray.or(Some(ranges.map(|range| (range.start, range.end))));
            ranges = [0..0, 0..0];
        }
        let axes = [0, 1].map(|index| self.axes[index].slice(ranges[index].clone()));
        (Self { axes, stray, ..self }, [0, 1].map(|index| self.axes[index].local_range(ranges[index].clone())))
    }

    pub fn size(&self) -> [usize; 2] {
        self.axes.map(|axis| axis.len)
    }

    /// Whether its local columns are expected to be contiguous. Messages keep that order.
    pub fn is_upright(&self) -> bool {
        self.axes[0].dimension.index == 0
    }

    pub fn require_in_bounds(&self, name: &str) -> Result<()> {
        let [(top, bottom), (left, right)] = self.stray.unwrap_or_default();
        let text =
            format_args!("{name} is rows {top}..{bottom} and columns {left}..{right} of a matrix that lacks them");
        require(self.stray.is_none(), ErrorKind::OutOfBounds, text)
    }

    pub fn require_on(&self, grid: &Grid, name: &str) -> Result<()> {
        self.require_in_bounds(name)?;
        require(
            std::ptr::eq(self.grid, grid),
            ErrorKind::DeviceMismatch,
            format_args!("{name} is on another grid; copy it"),
        )
    }

    /// `reason` says why it must have this size.
    pub fn require_size(&self, name: &str, size: [usize; 2], reason: &str) -> Result<()> {
        let ([rows, cols], [want_rows, want_cols]) = (self.size(), size);
        let text = format_args!("{name} is {rows}x{cols}; it must be {want_rows}x{want_cols}, {reason}");
        require(self.size() == size, ErrorKind::ShapeMismatch, text)
    }

    pub fn require_square_on(&self, grid: &Grid, name: &str) -> Result<()> {
        self.require_on(grid, name)?;
        let [rows, cols] = self.size();
        require(rows == cols, ErrorKind::ShapeMismatch, format_args!("{name} is {rows}x{cols}; it must be square"))
    }
}

pub fn require_reach(grid: &Grid, name: &str, device: &Device) -> Result<()> {
    let text = format_args!("{name} is on {device}, but this rank runs on {}", grid.device());
    require(device.is_cpu() || device == grid.device(), ErrorKind::DeviceMismatch, text)
}

fn resolve(range: impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&first) => first,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    start..end
}

const WITHIN: &str = "a block's local part lies within the matrix's";

impl<'a, T: Field> DistRef<'a, T> {
    /// A view of a matrix of which this rank's part is `local`, with any strides, on the host or on [its device](Grid::device).
    ///
    /// # Errors
    ///
    /// It is [collective](Grid#errors). `ShapeMismatch` unless `local` has [the size](Distribution::local_size) of that part.
    pub fn from_local(grid: &'a Grid, distribution: Distribution, local: impl Into<MatrixRef<'a, T>>) -> Result<Self> {
        let local = local.into();
        Ok(Self { place: Place::borrowing(grid, distribution, local)?, local })
    }

    /// A view of a ScaLAPACK matrix: its descriptor and this rank's array. The descriptor's context is not looked at, so the
    /// grid must have that context's shape and order.
    ///
    /// # Errors
    ///
    /// It is [collective](Grid#errors). The descriptor must be valid, and the array as long as it says.
    pub fn from_scalapack(grid: &'a Grid, descriptor: &[i32; 9], elements: &'a [T]) -> Result<Self> {
        let (distribution, local) = Call::begin(grid, "from_scalapack", T::NAME, Ok(()))?.agreed(|| {
            let (distribution, layout) = Distribution::from_descriptor(grid, descriptor)?;
            Ok((distribution, MatrixRef::from_slice(elements, layout)?))
        })?;
        Self::from_local(grid, distribution, local)
    }

    /// The rows of the whole view.
    pub fn rows(&self) -> usize {
        self.place.axes[0].len
    }

    /// The columns of the whole view.
    pub fn cols(&self) -> usize {
        self.place.axes[1].len
    }

    /// This rank's part.
    pub fn local(&self) -> MatrixRef<'a, T> {
        self.local
    }

    /// The rows that this rank's part consists of, in order.
    pub fn local_rows(&self) -> impl Iterator<Item = Range<usize>> + use<T> {
        self.place.axes[0].held()
    }

    /// The columns that this rank's part consists of, in order.
    pub fn local_cols(&self) -> impl Iterator<Item = Range<usize>> + use<T> {
        self.place.axes[1].held()
    }

    /// The transpose.
    pub fn t(self) -> Self {
        Self { place: self.place.t(), local: self.local.t() }
    }

    /// The complex conjugate.
    pub fn conj(self) -> Self {
        Self { place: Place { is_conjugate: !self.place.is_conjugate, ..self.place }, local: self.local.conj() }
    }

    /// The conjugate transpose.
    pub fn adjoint(self) -> Self {
        self.t().conj()
    }

    /// The given rows and columns, which may start and end anywhere in a block. If they are not there, the call that is given
    /// the view fails with `OutOfBounds`, on every rank.
    pub fn block(self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Self {
        let (place, [rows, cols]) = self.place.block(rows, cols);
        Self { place, local: self.local.block(rows, cols).expect(WITHIN) }
    }

    /// What lies on and below the diagonal.
    pub fn lower(self) -> Triangular<Self> {
        self.triangle(Triangle::Lower)
    }

    /// What lies on and above the diagonal.
    pub fn upper(self) -> Triangular<Self> {
        self.triangle(Triangle::Upper)
    }

    /// [`Self::lower`] or [`Self::upper`].
    pub fn triangle(self, triangle: Triangle) -> Triangular<Self> {
        Triangular { matrix: self, is_lower: triangle == Triangle::Lower, has_unit_diagonal: false }
    }
}

impl<'a, T: Field> DistMut<'a, T> {
    /// As [`DistRef::from_local`].
    pub fn from_local(grid: &'a Grid, distribution: Distribution, local: impl Into<MatrixMut<'a, T>>) -> Result<Self> {
        let local = local.into();
        Ok(Self { place: Place::borrowing(grid, distribution, local.view())?, local })
    }

    /// As [`DistRef::from_scalapack`].
    pub fn from_scalapack(grid: &'a Grid, descriptor: &[i32; 9], elements: &'a mut [T]) -> Result<Self> {
        let (distribution, local) = Call::begin(grid, "from_scalapack", T::NAME, Ok(()))?.agreed(|| {
            let (distribution, layout) = Distribution::from_descriptor(grid, descriptor)?;
            Ok((distribution, MatrixMut::from_slice(elements, layout)?))
        })?;
        Self::from_local(grid, distribution, local)
    }

    /// The same elements, to read.
    pub fn view(&self) -> DistRef<'_, T> {
        DistRef { place: self.place, local: self.local.view() }
    }

    /// The same elements, for a shorter time.
    pub fn reborrow(&mut self) -> DistMut<'_, T> {
        DistMut { place: self.place, local: self.local.reborrow() }
    }

    /// This rank's part.
    pub fn into_local(self) -> MatrixMut<'a, T> {
        self.local
    }

    /// The transpose.
    pub fn t(self) -> Self {
        Self { place: self.place.t(), local: self.local.t() }
    }

    /// As [`DistRef::block`].
    pub fn block(self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Self {
        let (place, [rows, cols]) = self.place.block(rows, cols);
        Self { place, local: self.local.block(rows, cols).expect(WITHIN) }
    }

    /// What lies on and below the diagonal.
    pub fn lower(self) -> Triangular<Self> {
        self.triangle(Triangle::Lower)
    }

    /// What lies on and above the diagonal.
    pub fn upper(self) -> Triangular<Self> {
        self.triangle(Triangle::Upper)
    }

    /// [`Self::lower`] or [`Self::upper`].
    pub fn triangle(self, triangle: Triangle) -> Triangular<Self> {
        Triangular { matrix: self, is_lower: triangle == Triangle::Lower, has_unit_diagonal: false }
    }
}

impl<T: Field> Triangular<DistRef<'_, T>> {
    /// The transpose, which is the other triangle.
    pub fn t(self) -> Self {
        Self { matrix: self.matrix.t(), is_lower: !self.is_lower, ..self }
    }

    /// The conjugate transpose.
    pub fn adjoint(self) -> Self {
        Self { matrix: self.matrix.conj(), ..self }.t()
    }

    /// The same triangle with ones on its diagonal, whatever is stored there.
    pub fn unit_diagonal(self) -> Self {
        Self { has_unit_diagonal: true, ..self }
    }
}

impl<'a, T: Field> From<&'a mut DistMut<'_, T>> for DistMut<'a, T> {
    fn from(matrix: &'a mut DistMut<'_, T>) -> Self {
        matrix.reborrow()
    }
}

impl<'a, T: Field> From<&'a DistMut<'_, T>> for DistRef<'a, T> {
    fn from(matrix: &'a DistMut<'_, T>) -> Self {
        matrix.view()
    }
}

/// All that ranks must agree on, and nothing that may differ between them.
impl<T: Field> fmt::Display for DistRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Place { grid, axes: [rows, cols], is_conjugate, .. } = self.place;
        write!(f, "{}x{} {} in blocks of {}x{}", rows.len, cols.len, T::NAME, rows.block, cols.block)?;
        if (rows.start, cols.start) != (0, 0) {
            write!(f, " shifted by ({}, {})", rows.start, cols.start)?;
        }
        let [down, across] = grid.dimensions;
        write!(f, " on {}x{} ranks", down.size, across.size)?;
        let traits = [
            (across.stride > 1, " by columns"),
            (!self.place.is_upright(), " transposed"),
            (is_conjugate, " conjugated"),
        ];
        traits.iter().filter(|(holds, _)| *holds).try_for_each(|(_, words)| f.write_str(words))
    }
}

impl<T: Field> fmt::Display for DistMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl<V: fmt::Display> fmt::Display for Triangular<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, half) =
            (if self.has_unit_diagonal { "unit " } else { "" }, if self.is_lower { "lower" } else { "upper" });
        write!(f, "{unit}{half} {}", self.matrix)
    }
}

impl<T: Field> fmt::Debug for DistRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DistRef({self})")
    }
}

impl<T: Field> fmt::Debug for DistMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DistMut({self})")
    }
}
