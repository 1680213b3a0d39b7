//! The arguments of a call, as the host keeps them: a few values in a buffer that is otherwise NaN.
//!
//! Where an element lies is worked out here from the documented storage, and not by warpblas's views.

mod format;
mod placed;
mod placement;
mod shape;
mod values;

use std::fmt;
use std::ops::Range;

use num_complex::Complex64;
use warpblas::Triangle;
use warpblas_core::{DType, Mirror};

pub use self::format::{Buffer, Format, power_of_two};
pub use self::placed::Placed;
pub use self::placement::{Habit, Placement, Spacing};
pub use self::shape::{At, STORAGES, Shape, Storage};
pub use self::values::Values;
use crate::dice::Dice;

/// Repeated, it is a NaN in every type, and not the one that arithmetic gives.
const POISON: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Input,
    Output,
}

/// A batch, a matrix, a vector or a scalar.
#[derive(Clone, Debug)]
pub struct Operand {
    pub name: &'static str,
    pub role: Role,
    pub shape: Shape,
    pub placement: Placement,
    /// Whether it is a scalar that is passed or returned by value.
    pub on_host: bool,
    pub memory: Vec<u8>,
    /// `shape.untransposed()`, which finding any element needs.
    stored: Shape,
}

impl Operand {
    /// All NaN, in a layout of the trial's style.
    pub fn new(name: &'static str, role: Role, shape: Shape, dice: &mut Dice) -> Self {
        Self::with_habit(name, role, shape, Habit::draw(&shape, role, dice), dice)
    }

    pub fn with_habit(name: &'static str, role: Role, shape: Shape, habit: Habit, dice: &mut Dice) -> Self {
        let placement = Placement::new(&shape, habit, dice);
        let memory = vec![POISON; placement.len * shape.dtype.bytes()];
        Self { name, role, shape, placement, on_host: false, memory, stored: shape.untransposed() }
    }

    /// A scalar on the host.
    pub fn constant(name: &'static str, dtype: DType, value: Complex64, dice: &mut Dice) -> Self {
        let shape = Shape { conjugated: dtype.is_complex() && dice.one_in(4), ..Shape::new(dtype, 1, 1) };
        let mut scalar = Self { on_host: true, ..Self::new(name, Role::Input, shape, dice) };
        scalar.set(At::default(), value);
        scalar
    }

    /// An alpha or a beta, on the host or the device. It is often a value that has a path of its own.
    pub fn coefficient(name: &'static str, dtype: DType, zero_odds: usize, dice: &mut Dice) -> Self {
        let any = Values::Positive.draw(dtype, dice) * dice.pick(&[0.7, -0.7]);
        let value = dice.pick(&[any, any, any, any.re.into(), Complex64::ONE, Complex64::ONE, -Complex64::ONE]);
        let value = if dice.one_in(zero_odds) { dice.pick(&[0.0, 0.0, -0.0]).into() } else { value };
        Self { on_host: !dice.one_in(3), ..Self::constant(name, dtype, value, dice) }
    }

    /// Gives each stored element a value. The imaginary part of a Hermitian diagonal stays NaN.
    pub fn fill_with(&mut self, value: &mut dyn FnMut(At) -> Complex64) {
        let shape = self.shape;
        shape.for_each(&mut |at| {
            let is_real = shape.mirror == Mirror::Hermitian && at.row == at.col;
            let value = value(at);
            self.set(at, if is_real { Complex64::new(value.re, f64::NAN) } else { value });
        });
    }

    pub fn fill(&mut self, values: Values, dice: &mut Dice) {
        let dtype = self.shape.dtype;
        self.fill_with(&mut |_| values.draw(dtype, dice));
    }

    /// Any bits at all, signalling NaNs among them.
    pub fn fill_with_bits(&mut self, dice: &mut Dice) {
        let shape = self.shape;
        shape.for_each(&mut |at| {
            let (place, bits) = (self.place(at), [dice.bits(), dice.bits()]);
            self.memory[place].copy_from_slice(&bytemuck::bytes_of(&bits)[..shape.dtype.bytes()]);
        });
    }

    /// Fills it unless its coefficient is zero, in which case nothing may come of its NaNs.
    pub fn fill_unless_zero(&mut self, coefficient: &Self, values: Values, dice: &mut Dice) {
        if coefficient.value() != Complex64::ZERO {
            self.fill(values, dice);
        }
    }

    /// The bytes of `memory` that hold a stored element.
    pub fn place(&self, at: At) -> Range<usize> {
        let At { member, row, col } = if self.shape.transposed { at.t() } else { at };
        let (row, col) = match self.stored.storage {
            Storage::Full => (row, col),
            Storage::Band => (self.stored.diagonals[1] + row - col, col),
            Storage::Packed if self.stored.triangle == Some(Triangle::Upper) => (col * (col + 1) / 2 + row, 0),
            Storage::Packed => (col * self.stored.rows + row - col * (col + 1) / 2, 0),
        };
        let (layout, size) = (&self.placement.layout, self.shape.dtype.bytes());
        let offset = row as isize * layout.row_stride() + col as isize * layout.col_stride();
        let start = self.placement.starts[member].wrapping_add_signed(offset) * size;
        start..start + size
    }

    pub fn set(&mut self, at: At, value: Complex64) {
        let place = self.place(at);
        format::write(
            self.shape.dtype,
            if self.shape.conjugated { value.conj() } else { value },
            &mut self.memory[place],
        );
    }

    /// A stored element, whatever the structure makes of it.
    pub fn stored(&self, at: At) -> Complex64 {
        let value = format::read(self.shape.dtype, &self.memory[self.place(at)]);
        if self.shape.conjugated { value.conj() } else { value }
    }

    /// Any element of the matrix that this stands for.
    pub fn get(&self, at: At) -> Complex64 {
        match (self.shape.stores(at.row, at.col), self.shape.mirror) {
            (true, Mirror::Hermitian) if at.row == at.col => self.stored(at).re.into(),
            (true, _) => self.stored(at),
            (false, _) if at.row == at.col => Complex64::ONE,
            (false, Mirror::Symmetric) if self.shape.stores(at.col, at.row) => self.stored(at.t()),
            (false, Mirror::Hermitian) if self.shape.stores(at.col, at.row) => self.stored(at.t()).conj(),
            (false, _) => Complex64::ZERO,
        }
    }

    /// That of a scalar.
    pub fn value(&self) -> Complex64 {
        self.stored(At::default())
    }

    /// Fails if `after` differs from this anywhere but in the stored elements of an output.
    pub fn require_rest_untouched(&self, after: &Self) -> Result<(), String> {
        let mut rest = std::borrow::Cow::Borrowed(&after.memory);
        if self.role == Role::Output {
            let rest = rest.to_mut();
            self.shape.for_each(&mut |at| {
                let place = self.place(at);
                rest[place.clone()].copy_from_slice(&self.memory[place]);
            });
        }
        if *rest == self.memory {
            return Ok(());
        }
        let (dtype, name) = (self.shape.dtype, self.name);
        let pairs = self.memory.chunks(dtype.bytes()).zip(rest.chunks(dtype.bytes())).enumerate();
        let changed = pairs.filter(|(_, (old, new))| old != new);
        let first: Vec<_> = changed
            .clone()
            .take(4)
            .map(|(index, (_, new))| format!("{index} is now {}", show(format::read(dtype, new))))
            .collect();
        Err(format!("{} elements of {name}'s buffer changed that must not: {}", changed.count(), first.join("; ")))
    }
}

/// A value in a message.
pub fn show(value: Complex64) -> String {
    if value.im == 0.0 { format!("{:?}", value.re) } else { format!("{:?}{:+?}i", value.re, value.im) }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, shape, placement, .. } = self;
        if self.on_host {
            return write!(f, "{name}: {} on the host", show(self.value()));
        }
        let is_scalar = [shape.rows, shape.cols, shape.count()] == [1; 3] && !shape.unit_diagonal;
        let value = if is_scalar { format!("{}, ", show(self.value())) } else { String::new() };
        write!(f, "{name}: {value}{shape}; {placement}")
    }
}
