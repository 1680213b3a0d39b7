//! Test matrices on the host, and the measures of LAPACK's tests.

use std::ops::{Index, IndexMut};

use num_complex::Complex64;
use warpblas::Transpose;
use warpblas_core::DType;

use crate::dice::Dice;
use crate::operand::{At, Format, Operand, Values, power_of_two};
use crate::oracle::{Sum, magnitude};

/// What LAPACK's tests allow a residual to be, in roundoffs of what it is measured against.
const THRESHOLD: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ordinary,
    /// Small integers, among which pivots tie.
    Integers,
    /// Rows and columns that each fall in size by many orders of magnitude.
    Graded,
    /// One column is the sum of two others, but for a few roundoffs.
    NearlySingular,
    /// Of half its rank, but for rounding.
    RankDeficient,
    ZeroColumns,
    /// Near to underflow or to overflow, as far as leaves a roundoff of it in range.
    Tiny,
    Huge,
    /// With infinities and NaNs.
    Spoiled,
}

pub const KINDS: [Kind; 9] = {
    use Kind::*;
    [Ordinary, Integers, Graded, NearlySingular, RankDeficient, ZeroColumns, Tiny, Huge, Spoiled]
};

impl Kind {
    /// The size of its elements.
    pub fn scale(self, dtype: DType) -> f64 {
        let Format { digits, max_exponent } = Format::of(dtype);
        let reach = max_exponent - digits - 8;
        power_of_two(if self == Self::Huge {
            reach
        } else if self == Self::Tiny {
            -reach
        } else {
            0
        })
    }
}

/// By columns.
#[derive(Clone)]
pub struct Dense {
    pub rows: usize,
    pub cols: usize,
    pub values: Vec<Complex64>,
}

impl Dense {
    pub fn new(rows: usize, cols: usize, mut value: impl FnMut(usize, usize) -> Complex64) -> Self {
        Self { rows, cols, values: (0..rows * cols).map(|index| value(index % rows, index / rows)).collect() }
    }

    pub fn of(operand: &Operand, member: usize) -> Self {
        Self::new(operand.shape.rows, operand.shape.cols, |row, col| operand.get(At { member, row, col }))
    }

    pub fn draw(kind: Kind, dtype: DType, [rows, cols]: [usize; 2], dice: &mut Dice) -> Self {
        let values = match kind {
            Kind::Integers => Values::Integers,
            Kind::Spoiled => Values::Spoiled(1 + rows * cols / 4),
            _ => Values::Within(kind.scale(dtype)),
        };
        let (mut a, format) = (Self::new(rows, cols, |_, _| values.draw(dtype, dice)), Format::of(dtype));
        let fall = |index: usize, len: usize| (-f64::from(format.digits) * index as f64 / len as f64).exp2();
        match kind {
            Kind::Graded => a = Self::new(rows, cols, |row, col| a[[row, col]] * fall(row, rows) * fall(col, cols)),
            Kind::NearlySingular if cols > 2 => {
                let (col, noise) = (2 + dice.below(cols - 2), 8.0 * format.unit_roundoff());
                (0..rows).for_each(|row| a[[row, col]] = a[[row, 0]] + a[[row, 1]] + a[[row, col]] * noise);
            }
            Kind::RankDeficient => {
                let rank = rows.min(cols).div_ceil(2);
                let weights = Self::new(rank, cols, |_, _| values.draw(dtype, dice));
                a = Self::new(rows, cols, |row, col| (0..rank).map(|k| a[[row, k]] * weights[[k, col]]).sum());
            }
            Kind::ZeroColumns if cols > 0 => {
                let chosen = [dice.below(cols), dice.below(cols)];
                a = Self::new(
                    rows,
                    cols,
                    |row, col| if chosen.contains(&col) { Complex64::ZERO } else { a[[row, col]] },
                );
            }
            _ => {}
        }
        a
    }

    pub fn col(&self, col: usize) -> &[Complex64] {
        &self.values[col * self.rows..][..self.rows]
    }

    /// All columns, or for a large matrix the last and a few others.
    pub fn sampled_cols(&self) -> impl Iterator<Item = usize> + use<> {
        let samples = ((1 << 24) / self.values.len().max(1)).max(4);
        (0..self.cols).rev().step_by(if samples >= self.cols { 1 } else { (self.cols / samples) | 1 })
    }

    pub fn conj(&self) -> Self {
        Self::new(self.rows, self.cols, |row, col| self[[row, col]].conj())
    }

    pub fn with(&self, transpose: Transpose) -> Self {
        match transpose {
            Transpose::No => self.clone(),
            Transpose::Yes => Self::new(self.cols, self.rows, |row, col| self[[col, row]]),
            Transpose::Adjoint => self.with(Transpose::Yes).conj(),
        }
    }

    pub fn one_norm(&self) -> f64 {
        (0..self.cols).map(|col| size(self.col(col))).fold(0.0, f64::max)
    }

    /// `self x - b`, in twice the precision. `x` and `b` may be longer than they need to be.
    pub fn residual(&self, x: &[Complex64], b: &[Complex64]) -> Vec<Complex64> {
        let product = |row| Sum::of_products((0..self.cols).map(|col| [self[[row, col]], x[col]]));
        (0..self.rows).map(|row| (product(row) + Sum::of(-b[row])).rounded()).collect()
    }

    /// LAPACK's test of a solve. Its own matrices go up to order 50, and the error grows with the order from there.
    pub fn require_solved(&self, what: &str, dtype: DType, x: &[Complex64], b: &[Complex64]) -> Result<(), String> {
        let growth = (self.rows.max(self.cols) as f64 / 50.0).max(1.0);
        require_small(what, dtype, size(&self.residual(x, b)), self.one_norm() * size(&x[..self.cols]) * growth)
    }
}

impl Index<[usize; 2]> for Dense {
    type Output = Complex64;

    fn index(&self, [row, col]: [usize; 2]) -> &Complex64 {
        &self.values[row + col * self.rows]
    }
}

impl IndexMut<[usize; 2]> for Dense {
    fn index_mut(&mut self, [row, col]: [usize; 2]) -> &mut Complex64 {
        &mut self.values[row + col * self.rows]
    }
}

/// Gives each member of an operand its matrix.
pub fn fill(operand: &mut Operand, kinds: &[Kind], dice: &mut Dice) {
    let (dtype, shape) = (operand.shape.dtype, [operand.shape.rows, operand.shape.cols]);
    let members: Vec<_> = kinds.iter().map(|&kind| Dense::draw(kind, dtype, shape, dice)).collect();
    operand.fill_with(&mut |at| members[at.member][[at.row, at.col]]);
}

/// Gives each member of a right-hand side ordinary values of its matrix's size.
pub fn fill_to_suit(operand: &mut Operand, kinds: &[Kind], dice: &mut Dice) {
    let dtype = operand.shape.dtype;
    operand.fill_with(&mut |at| Values::Within(kinds[at.member].scale(dtype)).draw(dtype, dice));
}

/// The one-norm.
pub fn size(x: &[Complex64]) -> f64 {
    x.iter().map(|&x| magnitude(x)).sum()
}

pub fn distance(x: &[Complex64], y: &[Complex64]) -> f64 {
    x.iter().zip(y).map(|(x, y)| magnitude(x - y)).sum()
}

/// Fails unless `error` is a few roundoffs of `scale`, which must be finite.
pub fn require_small(what: &str, dtype: DType, error: f64, scale: f64) -> Result<(), String> {
    let ratio = if error == 0.0 { 0.0 } else { error / scale / Format::of(dtype).unit_roundoff() };
    match ratio <= THRESHOLD && scale.is_finite() {
        true => Ok(()),
        false => {
            Err(format!("{what} is {error:e}, which is {ratio:.1} roundoffs of {scale:e}; {THRESHOLD} are allowed"))
        }
    }
}

/// Runs `judge` on each member, and says which one has failed.
pub fn each_member(count: usize, judge: impl Fn(usize) -> Result<(), String>) -> Result<(), String> {
    (0..count).try_for_each(|member| judge(member).map_err(|text| format!("member {member}: {text}")))
}
