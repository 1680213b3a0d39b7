//! Views of the matrices that a scope has been lent.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Range, RangeBounds};

use warpblas_core::{Mirror, Operand};

use super::home::TileId;
use crate::structure::{General, Hermitian, Structure, Symmetric, Triangular};
use crate::view::{Source, View};
use crate::{Element, Error, ErrorKind, Result, Storable, Triangle};

/// Whole tiles of a lent matrix, as a call sees them.
#[derive(Clone, Copy)]
pub(super) struct Block {
    /// Its first tile.
    pub corner: TileId,
    /// Whether it is the transpose of what its home stores.
    pub is_turned: bool,
    /// Its type, shape, conjugation and structure. The address and the strides mean nothing.
    pub shape: Operand,
    pub tile_size: usize,
}

impl Block {
    pub fn t(self) -> Self {
        Self { is_turned: !self.is_turned, shape: self.shape.t(), ..self }
    }

    pub fn conj(self) -> Self {
        Self { shape: self.shape.conj(), ..self }
    }

    /// What stands opposite it in a matrix with this mirror.
    pub fn reflected(self, mirror: Mirror) -> Self {
        if mirror == Mirror::Hermitian { self.t().conj() } else { self.t() }
    }

    pub fn mirrored(self, mirror: Mirror) -> Self {
        Self { shape: self.shape.mirrored(mirror), ..self }
    }

    /// Its first rows and columns. They may end inside a tile, so they can be read or updated, but not overwritten.
    pub fn first(self, rows: usize, cols: usize) -> Self {
        Self { shape: Operand { rows, cols, ..self.shape }, ..self }
    }

    /// Tiles down and across.
    pub fn grid(&self) -> [usize; 2] {
        [self.shape.rows, self.shape.cols].map(|len| len.div_ceil(self.tile_size))
    }

    /// Whether any of that tile is stored.
    pub fn stores(&self, row: usize, col: usize) -> bool {
        row == col || self.shape.structure.stores(row, col)
    }

    /// One tile, which is stored or mirrors one that is.
    pub fn tile(self, row: usize, col: usize) -> Self {
        if self.stores(row, col) {
            self.tiles(row..row + 1, col..col + 1)
        } else {
            self.tiles(col..col + 1, row..row + 1).reflected(self.shape.structure.mirror)
        }
    }

    fn tiles(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        let elements = |tiles: &Range<usize>, len: usize| {
            len.min(tiles.start * self.tile_size)..len.min(tiles.end * self.tile_size)
        };
        let shape = self.shape.block(elements(&rows, self.shape.rows), elements(&cols, self.shape.cols));
        let [down, across] = if self.is_turned { [cols.start, rows.start] } else { [rows.start, cols.start] };
        let corner = TileId { row: self.corner.row + down, col: self.corner.col + across, ..self.corner };
        Self { corner, shape, ..self }
    }

    /// Whether the two have a tile in common, whatever their structures.
    pub fn overlaps(&self, other: &Self) -> bool {
        let spans = |block: &Self| {
            let [down, across] = if block.is_turned { block.t().grid() } else { block.grid() };
            [(block.corner.row, block.corner.row + down), (block.corner.col, block.corner.col + across)]
        };
        let mut spans = spans(self).into_iter().zip(spans(other));
        self.corner.matrix == other.corner.matrix && spans.all(|(own, other)| own.0.max(other.0) < own.1.min(other.1))
    }

    /// This view of one tile, which lies in `slot`.
    pub fn seen_in(&self, slot: Operand) -> Operand {
        let Operand { rows, cols, conjugate, structure, .. } = self.shape;
        Operand { rows, cols, conjugate, structure, ..if self.is_turned { slot.t() } else { slot } }
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.shape.rows, self.shape.cols)
    }
}

/// A matrix that a [`Scope`](super::Scope) has been lent, or some of its tiles, with a [structure](crate::structure).
/// A vector is a matrix of one column.
///
/// It only names the elements, so it can be copied, and be an output of one call and an input of the next.
#[derive(Clone, Copy)]
#[must_use = "a view changes nothing by itself"]
pub struct Tiled<'scope, T, S = General> {
    pub(super) block: Block,
    /// The address of its scope, which cannot move or end while this exists.
    pub(super) scope: usize,
    marker: PhantomData<(&'scope T, S)>,
}

impl<'scope, T: Storable, S: Structure> Tiled<'scope, T, S> {
    pub(super) fn of(block: Block, scope: usize) -> Self {
        Self { block, scope, marker: PhantomData }
    }

    fn with<Z: Structure>(self, block: Block) -> Tiled<'scope, T, Z> {
        Tiled::of(block, self.scope)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.block.shape.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.block.shape.cols
    }

    /// How many tiles it has down, and how many across. The last ones may be short.
    pub fn grid(&self) -> (usize, usize) {
        self.block.grid().into()
    }

    /// The transpose.
    pub fn t(self) -> Self {
        self.with(self.block.t())
    }

    /// The complex conjugate. It cannot be an output.
    pub fn conj(self) -> Self {
        self.with(self.block.conj())
    }

    /// The conjugate transpose.
    pub fn adjoint(self) -> Self {
        self.t().conj()
    }
}

impl<'scope, T: Element> Tiled<'scope, T> {
    /// One tile of the [grid](Self::grid).
    pub fn tile(self, row: usize, col: usize) -> Result<Self> {
        self.tiles(row..=row, col..=col)
    }

    /// The given rows and columns of the [grid](Self::grid), which count tiles and not elements.
    pub fn tiles(self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Result<Self> {
        let [down, across] = self.block.grid();
        let grid = View { operand: Operand { rows: down, cols: across, ..self.block.shape }, source: Source::Host };
        let beyond = |error: Error| Error::new(ErrorKind::OutOfBounds, format_args!("counting in tiles, {error}"));
        let rows = grid.range("rows", rows, down).map_err(beyond)?;
        Ok(self.with(self.block.tiles(rows, grid.range("columns", cols, across).map_err(beyond)?)))
    }

    /// What lies on and below the diagonal. Routines need it to be square.
    pub fn lower(self) -> Tiled<'scope, T, Triangular> {
        self.triangle(Triangle::Lower)
    }

    /// What lies on and above the diagonal. Routines need it to be square.
    pub fn upper(self) -> Tiled<'scope, T, Triangular> {
        self.triangle(Triangle::Upper)
    }

    /// [`Self::lower`] or [`Self::upper`].
    pub fn triangle(mut self, triangle: Triangle) -> Tiled<'scope, T, Triangular> {
        self.block.shape.structure = self.block.shape.structure.restricted_to(triangle);
        self.with(self.block)
    }
}

impl<'scope, T: Element> Tiled<'scope, T, Triangular> {
    /// The same triangle with ones on its diagonal, whatever is stored there. It cannot be an output.
    pub fn unit_diagonal(mut self) -> Self {
        self.block.shape.structure.unit_diagonal = true;
        self
    }

    /// The symmetric matrix that has this triangle.
    pub fn symmetric(self) -> Tiled<'scope, T, Symmetric> {
        self.mirrored(Mirror::Symmetric)
    }

    /// The Hermitian matrix that has this triangle, with the diagonal's stored real part.
    pub fn hermitian(self) -> Tiled<'scope, T, Hermitian> {
        self.mirrored(Mirror::Hermitian)
    }

    fn mirrored<S: Structure>(mut self, mirror: Mirror) -> Tiled<'scope, T, S> {
        self.block.shape.structure.unit_diagonal = false;
        self.with(self.block.mirrored(mirror))
    }
}

impl<T, S> fmt::Debug for Tiled<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tiled({} {}, in tiles of {})", self.block, self.block.shape.dtype, self.block.tile_size)
    }
}
