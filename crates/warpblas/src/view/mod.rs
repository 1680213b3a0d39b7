//! Borrowed views. Each is checked when it is made, so that a routine need only check that shapes agree.

mod batch;
mod layout;
mod matrix;
mod matrix_mut;
mod scalar;
pub mod structure;
mod vector;

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use warpblas_core::{Batch, Operand, Structure, Triangle};

pub(crate) use self::batch::Members;
pub use self::batch::{BatchMut, BatchRef};
pub use self::layout::Layout;
pub use self::matrix::MatrixRef;
pub use self::matrix_mut::MatrixMut;
pub use self::scalar::{Scalar, ScalarMut};
pub use self::vector::{VectorMut, VectorRef};
use crate::memory::Buffer;
use crate::{Device, Error, ErrorKind, Result, Storable};

/// Whose memory a view shows.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// A borrowed slice, which only calls that finish before they return may use.
    Host,
    /// A buffer, whose uses are ordered.
    Buffer(&'a Arc<Buffer>),
    /// Memory on a GPU that the maker of the view takes care of.
    Raw(&'a Device),
}

impl<'a> Source<'a> {
    pub fn raw(device: &'a Device) -> Self {
        if device.is_cpu() { Self::Host } else { Self::Raw(device) }
    }

    pub fn device(self) -> &'a Device {
        match self {
            Self::Host => Device::host(),
            Self::Buffer(buffer) => buffer.device(),
            Self::Raw(device) => device,
        }
    }

    pub fn buffer(self) -> Option<&'a Arc<Buffer>> {
        if let Self::Buffer(buffer) = self { Some(buffer) } else { None }
    }
}

/// What every kind of view holds: an operand whose stored elements lie in its source. It prints as its shape.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub operand: Operand,
    pub source: Source<'a>,
}

impl<'a> View<'a> {
    /// `len` elements side by side, which the caller knows to exist.
    pub fn of_elements<T: Storable>(source: Source<'a>, address: u64, len: usize) -> Self {
        Self { operand: Operand::strided(address, T::DTYPE, [len, 1], [1, 0]), source }
    }

    /// A matrix whose element `(0, 0)` lies at `address`, plus the layout's offset.
    pub fn from_pointer<T: Storable>(source: Source<'a>, address: u64, layout: Layout) -> Result<Self> {
        check_alignment::<T>(address)?;
        Self::at_any_address::<T>(source, address, layout)
    }

    /// The same, aligned or not. The CPU's loops and all copies take any address.
    pub fn at_any_address<T: Storable>(source: Source<'a>, address: u64, layout: Layout) -> Result<Self> {
        let (operand, _) = layout.resolve(T::DTYPE, 1, 0)?;
        Ok(Self { operand: Operand { address: address.wrapping_add(operand.address), ..operand }, source })
    }

    pub fn map(self, change: impl FnOnce(Operand) -> Operand) -> Self {
        Self { operand: change(self.operand), ..self }
    }

    pub fn shape(&self) -> (usize, usize) {
        (self.operand.rows, self.operand.cols)
    }

    /// `count` matrices, `batch_stride` apart, picked from this vector's elements.
    pub fn arranged(self, layout: Layout, count: usize, batch_stride: isize) -> Result<Self> {
        let (vector, len) = (self.operand, self.operand.rows);
        let (picked, reach) = layout.resolve(vector.dtype, count, batch_stride)?;
        if let Some(reach) = reach.filter(|reach| *reach.start() < 0 || *reach.end() as usize >= len) {
            let text =
                format!("{layout} reaches from element {} to {}, but there are {len}", reach.start(), reach.end());
            return Err(Error::new(ErrorKind::OutOfBounds, text));
        }
        // Only the stride of a dimension of one, which is never used, can wrap.
        let scaled = |stride: isize| stride.wrapping_mul(vector.row_stride);
        Ok(self.map(|_| Operand {
            address: vector.address_at(scaled(layout.offset() as isize)),
            row_stride: scaled(picked.row_stride),
            col_stride: scaled(picked.col_stride),
            conjugate: vector.conjugate,
            batch: Batch::Strided(scaled(batch_stride)),
            ..picked
        }))
    }

    /// Refuses an output of `count` matrices in which two elements share an address.
    pub fn without_overlap(self, count: usize) -> Result<Self> {
        let Operand { row_stride, col_stride, batch, .. } = self.operand;
        if !self.operand.overlaps_itself(count) {
            return Ok(self);
        }
        let batch = match batch {
            Batch::Strided(stride) if count > 1 => format!(", {count} times {stride} apart,"),
            _ => String::new(),
        };
        let text = format!("a mutable {self} view with strides ({row_stride}, {col_stride}){batch} overlaps itself");
        Err(Error::new(ErrorKind::Overlap, text))
    }

    pub fn block(self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Result<Self> {
        let (rows, cols) =
            (self.range("rows", rows, self.operand.rows)?, self.range("columns", cols, self.operand.cols)?);
        Ok(self.map(|operand| operand.block(rows, cols)))
    }

    pub fn range(&self, what: &str, range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => len,
        };
        if start > end || end > len {
            return Err(Error::new(
                ErrorKind::OutOfBounds,
                format_args!("{what} {start}..{end} do not lie in a {self} view"),
            ));
        }
        Ok(start..end)
    }

    pub fn col(self, col: usize) -> Result<Self> {
        self.block(.., col..=col)
    }

    pub fn row(self, row: usize) -> Result<Self> {
        Ok(self.block(row..=row, ..)?.map(Operand::t))
    }

    pub fn diagonal(self) -> Self {
        self.map(|a| Operand {
            rows: a.rows.min(a.cols),
            cols: 1,
            row_stride: a.row_stride.wrapping_add(a.col_stride),
            ..a
        })
    }

    pub fn reversed(self) -> Self {
        let last = |x: Operand| x.address_at(x.offset(x.rows.saturating_sub(1), 0));
        self.map(|x| Operand { address: last(x), row_stride: x.row_stride.wrapping_neg(), ..x })
    }

    pub fn triangle(self, triangle: Triangle) -> Self {
        self.map(|a| Operand { structure: a.structure.restricted_to(triangle), ..a })
    }

    /// The matrix of `rows` rows whose diagonals are this one's rows, as in LAPACK's band storage.
    pub fn band(self, rows: usize, below: usize, above: usize) -> Result<Self> {
        let storage = self.operand;
        if below.saturating_add(above) >= storage.rows {
            let text =
                format!("a band of {below} + 1 + {above} diagonals needs as many rows of storage, which is {self}");
            return Err(Error::new(ErrorKind::OutOfBounds, text));
        }
        // It is the size that is checked here; the band's elements lie in the storage whatever it is.
        Layout::strided(rows, storage.cols.min(1), 0, 0).resolve(storage.dtype, 1, 0)?;
        Ok(self.map(|_| Operand {
            address: storage.address_at(storage.offset(above, 0)),
            rows,
            col_stride: storage.col_stride.wrapping_sub(storage.row_stride),
            structure: Structure { below, above, ..Structure::GENERAL },
            ..storage
        }))
    }

    /// The triangle of order `n` whose columns follow one another in this vector.
    pub fn packed(self, n: usize, triangle: Triangle) -> Result<Self> {
        let vector = self.operand;
        let needed = n as u128 * (n as u128 + 1) / 2;
        if needed > vector.rows as u128 {
            let text = format!("a packed triangle of order {n} needs {needed} elements, but there are {}", vector.rows);
            return Err(Error::new(ErrorKind::OutOfBounds, text));
        }
        if needed > 1 && vector.row_stride != 1 {
            let text = format!("packed storage needs a stride of 1, not {}", vector.row_stride);
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
        Ok(self.map(|_| Operand {
            conjugate: vector.conjugate,
            ..Operand::packed(vector.address, vector.dtype, n, triangle)
        }))
    }

    pub fn describe(&self, kind: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Operand { dtype, row_stride, col_stride, .. } = self.operand;
        write!(f, "{kind}({self} {dtype}, strides ({row_stride}, {col_stride}), on {})", self.source.device())
    }
}

impl fmt::Display for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.operand.rows, self.operand.cols)
    }
}

fn check_alignment<T>(address: u64) -> Result<()> {
    if address.is_multiple_of(align_of::<T>() as u64) {
        return Ok(());
    }
    let text = format!("the pointer {address:#x} is not aligned to its elements' {} bytes", align_of::<T>());
    Err(Error::new(ErrorKind::InvalidArgument, text))
}
