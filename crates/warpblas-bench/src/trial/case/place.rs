//! Where an operand's elements lie in its buffer, and which ones its structure implies.

use std::ops::Range;

use warpblas::{Complex, Layout, Triangle};

use super::Storage;

#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// As stored, before any transposing.
    pub rows: usize,
    pub cols: usize,
    pub storage: Storage,
    /// The stored diagonals below and above the main one.
    pub reach: [usize; 2],
    pub triangle: Option<Triangle>,
    pub implied: Implied,
    pub transposed: bool,
    pub conjugated: bool,
    pub increment: usize,
    /// Unused elements after each column.
    pub pad: usize,
    pub offset: usize,
    /// Matrices in the batch, which follow each other.
    pub count: usize,
}

/// What stands for the elements that are not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Implied {
    Zeros,
    UnitDiagonal,
    Symmetric,
    Hermitian,
}

impl Place {
    /// An operand that the routine does not have.
    pub const ABSENT: Self = Self::general(0, 0);

    pub const fn general(rows: usize, cols: usize) -> Self {
        Self {
            rows,
            cols,
            storage: Storage::Full,
            reach: [rows, cols],
            triangle: None,
            implied: Implied::Zeros,
            transposed: false,
            conjugated: false,
            increment: 1,
            pad: 0,
            offset: 0,
            count: 1,
        }
    }

    pub fn with_triangle(self, triangle: Triangle, implied: Implied) -> Self {
        let [below, above] = self.reach;
        let reach = if triangle == Triangle::Lower { [below, 0] } else { [0, above] };
        Self { triangle: Some(triangle), implied, reach, ..self }
    }

    pub fn t(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    /// As the routine sees it.
    pub fn shape(&self) -> [usize; 2] {
        self.turned(self.rows, self.cols)
    }

    fn turned(&self, i: usize, j: usize) -> [usize; 2] {
        if self.transposed { [j, i] } else { [i, j] }
    }

    /// The rows of the full or band array.
    fn height(&self) -> usize {
        if self.storage == Storage::Band { self.reach[0] + self.reach[1] + 1 } else { self.rows }
    }

    fn leading_dimension(&self) -> usize {
        self.height().saturating_mul(self.increment).saturating_add(self.pad)
    }

    /// The elements from one matrix of the batch to the next.
    pub fn stride(&self) -> usize {
        match self.storage {
            Storage::Packed => self.rows.saturating_mul(self.rows + 1) / 2,
            _ => self.leading_dimension().saturating_mul(self.cols),
        }
    }

    /// The elements that its buffer needs.
    pub fn len(&self) -> usize {
        self.stride().saturating_mul(self.count).saturating_add(self.offset)
    }

    /// The elements that a routine must touch.
    pub fn stored(&self) -> f64 {
        let height = match (self.storage, self.triangle) {
            (Storage::Full | Storage::Packed, Some(_)) => (self.rows + 1) as f64 / 2.0,
            _ => self.height().min(self.rows) as f64,
        };
        height * self.cols as f64 * self.count as f64
    }

    /// Of the full or band array.
    pub fn layout(&self) -> Layout {
        Layout::strided(self.height(), self.cols, self.increment as isize, self.leading_dimension() as isize)
            .with_offset(self.offset)
    }

    /// The rows of column `j` that may not be zero.
    pub fn rows_of(&self, j: usize) -> Range<usize> {
        let [below, above] = self.turned(self.reach[0], self.reach[1]);
        let rows = self.shape()[0];
        j.saturating_sub(above).min(rows)..rows.min(j + below + 1)
    }

    /// The columns of row `i` that may not be zero, mirrored ones included.
    pub fn cols_of(&self, i: usize) -> Range<usize> {
        let mirrored = matches!(self.implied, Implied::Symmetric | Implied::Hermitian);
        let reach = if mirrored { [self.reach[0].max(self.reach[1]); 2] } else { self.reach };
        Self { reach, ..self.t() }.rows_of(i)
    }

    /// Where a stored element is.
    pub fn index(&self, member: usize, i: usize, j: usize) -> usize {
        let [row, col] = self.turned(i, j);
        let within = match (self.storage, self.triangle) {
            (Storage::Full, _) => row * self.increment + col * self.leading_dimension(),
            (Storage::Band, _) => self.reach[1] + row - col + col * self.leading_dimension(),
            (Storage::Packed, Some(Triangle::Lower)) => row + col * self.rows - col * (col + 1) / 2,
            (Storage::Packed, _) => row + col * (col + 1) / 2,
        };
        self.offset + member * self.stride() + within
    }

    /// An element among [`Self::cols_of`], given what the buffer holds at each index.
    pub fn element(&self, member: usize, i: usize, j: usize, at: impl Fn(usize) -> Complex<f64>) -> Complex<f64> {
        let [row, col] = self.turned(i, j);
        let mirrored = self.triangle.is_some_and(|stored| row != col && (row > col) != (stored == Triangle::Lower));
        let value = at(if mirrored { self.index(member, j, i) } else { self.index(member, i, j) });
        let value = match self.implied {
            Implied::UnitDiagonal if i == j => 1.0.into(),
            Implied::Hermitian if i == j => value.re.into(),
            Implied::Hermitian if mirrored => value.conj(),
            _ => value,
        };
        if self.conjugated { value.conj() } else { value }
    }
}
