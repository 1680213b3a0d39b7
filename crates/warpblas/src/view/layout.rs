//! How a matrix lies in a run of elements.

use std::fmt;
use std::ops::RangeInclusive;

use warpblas_core::{Batch, DType, Operand, Structure};

use crate::{Error, ErrorKind, Result};

/// A shape, two strides and an offset, all in elements: element `(i, j)` is number
/// `offset + i * row_stride + j * col_stride`. It is checked when a view is made with it.
///
/// ```
/// # use warpblas::*;
/// let data: Vec<f32> = (0..12).map(|i| i as f32).collect();
/// let upside_down = MatrixRef::from_slice(&data, Layout::strided(3, 2, -4, 1).with_offset(8))?;
/// let cpu = Handle::new(&Device::cpu())?;
/// assert_eq!(upside_down.to_row_major(&cpu)?, [8.0, 9.0, 4.0, 5.0, 0.0, 1.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Layout {
    rows: usize,
    cols: usize,
    row_stride: isize,
    col_stride: isize,
    offset: usize,
}

impl Layout {
    /// Row after row without gaps, as in C and NumPy.
    pub const fn row_major(rows: usize, cols: usize) -> Self {
        Self::strided(rows, cols, cols as isize, 1)
    }

    /// Column after column without gaps, as in Fortran.
    pub const fn col_major(rows: usize, cols: usize) -> Self {
        Self::strided(rows, cols, 1, rows as isize)
    }

    /// Any strides. A negative one runs backwards, and zero repeats a row or column of an input.
    pub const fn strided(rows: usize, cols: usize, row_stride: isize, col_stride: isize) -> Self {
        Self { rows, cols, row_stride, col_stride, offset: 0 }
    }

    /// The same, with element `(0, 0)` at number `offset`.
    pub const fn with_offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// The number of rows.
    pub const fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub const fn cols(&self) -> usize {
        self.cols
    }

    /// Elements from one row to the next.
    pub const fn row_stride(&self) -> isize {
        self.row_stride
    }

    /// Elements from one column to the next.
    pub const fn col_stride(&self) -> isize {
        self.col_stride
    }

    /// The number of element `(0, 0)`.
    pub const fn offset(&self) -> usize {
        self.offset
    }

    /// A batch with this layout from address zero, and the numbers of its first and last elements in memory
    /// unless it has none.
    pub(crate) fn resolve(
        self,
        dtype: DType,
        count: usize,
        batch_stride: isize,
    ) -> Result<(Operand, Option<RangeInclusive<isize>>)> {
        let too_large = || Error::new(ErrorKind::TooLarge, format_args!("{self} is too large to address"));
        let sizes = [self.rows, self.cols, count];
        let matrix = Operand::strided(0, dtype, [self.rows, self.cols], [self.row_stride, self.col_stride]);
        let offset = isize::try_from(self.offset).map_err(|_| too_large())?;
        let operand = Operand { address: matrix.address_at(offset), batch: Batch::Strided(batch_stride), ..matrix };
        if sizes.iter().any(|&size| size >= Structure::ALL) {
            return Err(too_large());
        }
        if sizes.contains(&0) {
            return Ok((operand, None));
        }
        // Strides of zero keep a view's reach small, but its elements must still be countable.
        let bytes =
            sizes.into_iter().try_fold(dtype.bytes(), usize::checked_mul).filter(|&bytes| bytes < Structure::ALL);
        let reach = bytes
            .and(operand.reach(count))
            .and_then(|reach| Some(reach.start() + offset..=reach.end().checked_add(offset)?));
        Ok((operand, Some(reach.ok_or_else(too_large)?)))
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, cols, row_stride, col_stride, offset } = self;
        write!(f, "a {rows}x{cols} layout with strides ({row_stride}, {col_stride})")?;
        if *offset > 0 { write!(f, " at offset {offset}") } else { Ok(()) }
    }
}
