//! Which elements of a matrix are stored, and what the others are.

/// One half of a square matrix, with the diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// On and below the diagonal.
    Lower,
    /// On and above the diagonal.
    Upper,
}

/// What stands opposite a stored triangle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mirror {
    /// Zeros.
    None,
    /// The same values.
    Symmetric,
    /// Their conjugates. The diagonal's imaginary part is read as zero and written as zero.
    /// Real operands say `Symmetric` instead.
    Hermitian,
}

/// The stored diagonals. Memory for any other element is never read or written, and may not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Structure {
    /// Stored diagonals below the main one, or [`Self::ALL`].
    pub below: usize,
    /// Stored diagonals above it, or [`Self::ALL`].
    pub above: usize,
    /// If not `None`, the matrix is square and `below` or `above` is zero.
    pub mirror: Mirror,
    /// Whether the diagonal is ones and is not stored. Never set on an output.
    pub unit_diagonal: bool,
}

impl Structure {
    /// More diagonals than any matrix has, yet safe to add to an index as an `i64`.
    pub const ALL: usize = 1 << 62;

    /// Every element is stored.
    pub const GENERAL: Self = Self { below: Self::ALL, above: Self::ALL, mirror: Mirror::None, unit_diagonal: false };

    /// Only the part of this that lies in `triangle`.
    #[inline]
    pub fn restricted_to(self, triangle: Triangle) -> Self {
        match triangle {
            Triangle::Lower => Self { above: 0, ..self },
            Triangle::Upper => Self { below: 0, ..self },
        }
    }

    /// The structure of the transpose.
    #[inline]
    pub fn transposed(self) -> Self {
        Self { below: self.above, above: self.below, ..self }
    }

    /// The triangle that holds all stored elements, if one does. A diagonal counts as lower.
    #[inline]
    pub fn triangle(self) -> Option<Triangle> {
        match (self.below, self.above) {
            (_, 0) => Some(Triangle::Lower),
            (0, _) => Some(Triangle::Upper),
            _ => None,
        }
    }

    /// Whether every element is stored.
    #[inline]
    pub fn is_general(self) -> bool {
        self == Self::GENERAL
    }

    /// Whether it stops short of a whole triangle or matrix.
    #[inline]
    pub fn is_banded(self) -> bool {
        !matches!((self.below, self.above), (Self::ALL, Self::ALL | 0) | (0, Self::ALL))
    }

    /// Whether the element is in memory.
    #[inline]
    pub fn stores(self, row: usize, col: usize) -> bool {
        let in_band = if row >= col { row - col <= self.below } else { col - row <= self.above };
        in_band && !(self.unit_diagonal && row == col)
    }

    /// The stored rows of column `col` in a matrix of `rows` rows, a unit diagonal included.
    #[inline]
    pub fn rows_of(self, col: usize, rows: usize) -> std::ops::Range<usize> {
        col.saturating_sub(self.above).min(rows)..(col + self.below + 1).min(rows)
    }
}
