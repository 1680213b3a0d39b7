//! How a matrix is dealt out to a grid.

use std::fmt;

use warpblas::{Error, ErrorKind, Layout, Result};

use crate::Grid;
use crate::axis::Axis;
use crate::call::require;

/// More rows or columns than this could overflow the arithmetic of an axis, and could not be stored.
const LONGEST: usize = 1 << 40;

/// The size of a matrix and of its blocks, and the rank that has the first block: a ScaLAPACK descriptor, without its context
/// and its leading dimension.
///
/// Block `(i, j)` is in row `(source row + i) mod rows` and column `(source column + j) mod columns` of the grid. A rank keeps its
/// blocks in that order, as one local matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Distribution {
    size: [usize; 2],
    block: [usize; 2],
    source: [usize; 2],
}

impl Distribution {
    /// Square blocks with `block` rows and columns, of which rank 0 has the first.
    pub const fn new(rows: usize, cols: usize, block: usize) -> Self {
        Self { size: [rows, cols], block: [block; 2], source: [0; 2] }
    }

    /// The same with blocks of another shape.
    pub const fn with_block(self, rows: usize, cols: usize) -> Self {
        Self { block: [rows, cols], ..self }
    }

    /// The same with the first block in this row and column of the grid.
    pub const fn with_source(self, row: usize, col: usize) -> Self {
        Self { source: [row, col], ..self }
    }

    /// The rows and columns of this rank's part, as ScaLAPACK's `numroc` gives them. `None` if the distribution is not one
    /// for this grid: it has an empty block, a source outside the grid, or over 2⁴⁰ rows or columns.
    pub fn local_size(&self, grid: &Grid) -> Option<(usize, usize)> {
        Some(self.axes(grid).ok()?.map(|axis| axis.local_len()).into())
    }

    pub(crate) fn axes(&self, grid: &Grid) -> Result<[Axis; 2]> {
        let (rows, cols) = grid.shape();
        require(!self.block.contains(&0), ErrorKind::InvalidArgument, format_args!("{self}: a block is empty"))?;
        let text = format_args!("{self}: the grid is {rows}x{cols}, and the source is outside it");
        require(self.source[0] < rows && self.source[1] < cols, ErrorKind::InvalidArgument, text)?;
        let text = format_args!("{self}: the matrix is too large");
        require(self.size.iter().all(|&len| len <= LONGEST), ErrorKind::TooLarge, text)?;
        Ok([0, 1].map(|index| {
            let (len, block) = (self.size[index], self.block[index].min(LONGEST));
            Axis { len, block, start: self.source[index] * block, dimension: grid.dimensions[index] }
        }))
    }

    /// What a descriptor says of the matrix, and of this rank's array.
    pub(crate) fn from_descriptor(grid: &Grid, descriptor: &[i32; 9]) -> Result<(Self, Layout)> {
        let [kind, _context, fields @ ..] = *descriptor;
        let refusal =
            |fault: &str| Error::new(ErrorKind::InvalidArgument, format_args!("the descriptor {descriptor:?} {fault}"));
        if kind != 1 {
            return Err(refusal("is not that of a dense matrix, which starts with 1"));
        } else if fields.iter().any(|&field| field < 0) {
            return Err(refusal("has a negative size or source"));
        }
        let [rows, cols, block_rows, block_cols, source_row, source_col, lead] = fields.map(|field| field as usize);
        let this = Self { size: [rows, cols], block: [block_rows, block_cols], source: [source_row, source_col] };
        let [rows, cols] = this.axes(grid)?.map(|axis| axis.local_len());
        if lead < rows {
            return Err(refusal(&format!("has a leading dimension below this rank's {rows} rows")));
        }
        Ok((this, Layout::strided(rows, cols, 1, lead as isize)))
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size: [rows, cols], block: [block_rows, block_cols], source: [row, col] } = self;
        write!(f, "{rows}x{cols} in blocks of {block_rows}x{block_cols} from ({row}, {col})")
    }
}
