//! What an operand is to a routine, wherever its elements lie.

use std::fmt;
use std::ops::Range;

use warpblas::Triangle;
use warpblas_core::{DType, Mirror};

use crate::dice::Dice;

/// More diagonals than any operand has.
const ALL: usize = usize::MAX / 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Full,
    Band,
    Packed,
}

pub const STORAGES: [Storage; 3] = [Storage::Full, Storage::Band, Storage::Packed];

/// Sizes, diagonals and the triangle are those that the routine sees, after any transposition.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub dtype: DType,
    pub rows: usize,
    pub cols: usize,
    /// Members of a batch, or `None` for one matrix.
    pub batch: Option<usize>,
    pub storage: Storage,
    pub triangle: Option<Triangle>,
    /// Stored diagonals below and above the main one.
    pub diagonals: [usize; 2],
    pub mirror: Mirror,
    pub unit_diagonal: bool,
    /// Whether the view is made for the transpose, and then transposed.
    pub transposed: bool,
    /// Whether the view is conjugated.
    pub conjugated: bool,
}

impl Shape {
    pub fn new(dtype: DType, rows: usize, cols: usize) -> Self {
        let (storage, diagonals, mirror) = (Storage::Full, [ALL; 2], Mirror::None);
        let (unit_diagonal, transposed, conjugated) = (false, false, false);
        Self {
            dtype,
            rows,
            cols,
            batch: None,
            storage,
            triangle: None,
            diagonals,
            mirror,
            unit_diagonal,
            transposed,
            conjugated,
        }
    }

    /// Takes turns at being transposed, and conjugated too if that means anything.
    pub fn viewed(self, dice: &mut Dice) -> Self {
        Self { transposed: dice.turn(&[false, true]), ..self }.maybe_conjugated(dice)
    }

    pub fn maybe_conjugated(self, dice: &mut Dice) -> Self {
        Self { conjugated: self.dtype.is_complex() && dice.turn(&[false, true]), ..self }
    }

    /// In this storage, with some width if it is a band.
    pub fn stored(self, storage: Storage, dice: &mut Dice) -> Self {
        let mut width = || if dice.one_in(4) { dice.size(140) } else { dice.below(10) };
        Self { storage, diagonals: if storage == Storage::Band { [width(), width()] } else { [ALL; 2] }, ..self }
    }

    /// Takes turns at being each of its triangles.
    pub fn halved(self, mirror: Mirror, dice: &mut Dice) -> Self {
        let ([below, above], triangle) = (self.diagonals, dice.turn(&[Triangle::Lower, Triangle::Upper]));
        let diagonals = if triangle == Triangle::Lower { [below, 0] } else { [0, above] };
        Self { triangle: Some(triangle), diagonals, mirror, ..self }
    }

    /// The shape of which the view is made.
    pub fn untransposed(self) -> Self {
        if !self.transposed {
            return self;
        }
        let opposite = |triangle| if triangle == Triangle::Lower { Triangle::Upper } else { Triangle::Lower };
        let ([below, above], triangle) = (self.diagonals, self.triangle.map(opposite));
        Self { rows: self.cols, cols: self.rows, diagonals: [above, below], triangle, transposed: false, ..self }
    }

    pub fn count(&self) -> usize {
        self.batch.unwrap_or(1)
    }

    pub fn is_general(&self) -> bool {
        self.diagonals[0] == ALL && self.diagonals[1] == ALL
    }

    /// The rows of a column that lie in the stored diagonals.
    pub fn rows_of(&self, col: usize) -> Range<usize> {
        col.saturating_sub(self.diagonals[1])..self.rows.min(col + self.diagonals[0] + 1)
    }

    pub fn stores(&self, row: usize, col: usize) -> bool {
        row <= col + self.diagonals[0] && col <= row + self.diagonals[1] && !(self.unit_diagonal && row == col)
    }

    /// Visits each stored element of each member.
    pub fn for_each(&self, visit: &mut dyn FnMut(At)) {
        for member in 0..self.count() {
            for col in 0..self.cols {
                for row in self.rows_of(col) {
                    if !(self.unit_diagonal && row == col) {
                        visit(At { member, row, col });
                    }
                }
            }
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} {}", self.rows, self.cols, self.dtype)?;
        let traits = [
            self.batch.map(|count| format!("batch of {count}")),
            self.triangle.map(|triangle| format!("{triangle:?}").to_lowercase()),
            (self.mirror != Mirror::None).then(|| format!("{:?}", self.mirror)),
            (self.storage == Storage::Band).then(|| format!("band {:?}", self.diagonals)),
            (self.storage == Storage::Packed).then(|| "packed".into()),
            self.unit_diagonal.then(|| "unit diagonal".into()),
            self.conjugated.then(|| "conjugated".into()),
            self.transposed.then(|| "transposed".into()),
        ];
        traits.into_iter().flatten().try_for_each(|text| write!(f, ", {text}"))
    }
}

/// One element of one member of a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct At {
    pub member: usize,
    pub row: usize,
    pub col: usize,
}

impl At {
    pub fn t(self) -> Self {
        Self { member: self.member, row: self.col, col: self.row }
    }
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {})", self.row, self.col)?;
        if self.member > 0 { write!(f, " of member {}", self.member) } else { Ok(()) }
    }
}
