//! How Fortran and C pass each kind of argument and result.

use std::ffi::c_int;

use warpblas::{Complex, Side, Triangle};
use warpblas_classic::{Diagonal, Order, Transpose};

use super::xerbla;

pub trait Interface {
    /// Reports a bad argument, by its position in the Fortran routine.
    fn report(name: &str, position: c_int);
}

/// Everything by reference. The hidden lengths of strings are ignored, as C callers leave them out.
pub enum Fortran {}

/// Integers, flags and real numbers by value.
pub enum Cblas {}

impl Interface for Fortran {
    fn report(name: &str, position: c_int) {
        xerbla::report_fortran(name, position);
    }
}

impl Interface for Cblas {
    fn report(name: &str, position: c_int) {
        // The order comes before the Fortran arguments.
        xerbla::report_cblas(name, position + 1);
    }
}

pub trait Argument<I> {
    type Raw;

    /// # Safety
    ///
    /// A value that is passed by reference is there to be read.
    unsafe fn decode(raw: Self::Raw) -> Self;
}

macro_rules! arguments {
    ($($interface:ty: $($ty:ty),+ = |$raw:ident: $raw_ty:ty| $value:expr;)*) => {$($(
        impl Argument<$interface> for $ty {
            type Raw = $raw_ty;
            #[inline(always)]
            #[allow(unused_unsafe, reason = "not every argument is a pointer")]
            unsafe fn decode($raw: Self::Raw) -> Self {
                // SAFETY: the caller's promise.
                unsafe { $value }
            }
        }
    )+)*};
}

arguments! {
    Fortran: i64 = |raw: *const c_int| raw.read_unaligned().into();
    Fortran: f32, f64, Complex<f32>, Complex<f64> = |raw: *const Self| raw.read_unaligned();
    Fortran: Option<Transpose> = |raw: *const u8| by_letter(*raw, *b"NTC", TRANSPOSES);
    Fortran: Option<Triangle> = |raw: *const u8| by_letter(*raw, *b"UL", TRIANGLES);
    Fortran: Option<Diagonal> = |raw: *const u8| by_letter(*raw, *b"NU", DIAGONALS);
    Fortran: Option<Side> = |raw: *const u8| by_letter(*raw, *b"LR", SIDES);
    Cblas: i64 = |raw: c_int| raw.into();
    Cblas: f32, f64 = |raw: Self| raw;
    Cblas: Complex<f32>, Complex<f64> = |raw: *const Self| raw.read_unaligned();
    Cblas: Option<Order> = |raw: c_int| by_number(raw, 101, [Order::RowMajor, Order::ColumnMajor]);
    Cblas: Option<Transpose> = |raw: c_int| by_number(raw, 111, TRANSPOSES);
    Cblas: Option<Triangle> = |raw: c_int| by_number(raw, 121, TRIANGLES);
    Cblas: Option<Diagonal> = |raw: c_int| by_number(raw, 131, DIAGONALS);
    Cblas: Option<Side> = |raw: c_int| by_number(raw, 141, SIDES);
}

const TRANSPOSES: [Transpose; 3] = [Transpose::No, Transpose::Yes, Transpose::Conjugate];
const TRIANGLES: [Triangle; 2] = [Triangle::Upper, Triangle::Lower];
const DIAGONALS: [Diagonal; 2] = [Diagonal::Stored, Diagonal::Unit];
const SIDES: [Side; 2] = [Side::Left, Side::Right];

#[inline(always)]
fn by_letter<F: Copy, const N: usize>(letter: u8, letters: [u8; N], flags: [F; N]) -> Option<F> {
    letters.iter().position(|&known| letter & !0x20 == known).map(|index| flags[index])
}

#[inline(always)]
fn by_number<F: Copy, const N: usize>(number: c_int, first: c_int, flags: [F; N]) -> Option<F> {
    flags.get(usize::try_from(number.checked_sub(first)?).ok()?).copied()
}

impl<I, T> Argument<I> for *const T {
    type Raw = Self;

    unsafe fn decode(raw: Self) -> Self {
        raw
    }
}

impl<I, T> Argument<I> for *mut T {
    type Raw = Self;

    unsafe fn decode(raw: Self) -> Self {
        raw
    }
}

/// The result of a function.
pub trait Returned<I> {
    type Raw;

    fn encode(self) -> Self::Raw;
}

macro_rules! returned_as_they_are {
    ($($ty:ty),*) => {$(
        impl<I> Returned<I> for $ty {
            type Raw = Self;
            fn encode(self) -> Self {
                self
            }
        }
    )*};
}

returned_as_they_are!((), f32, f64, Complex<f32>, Complex<f64>);

/// An index counts from one, and zero says that there is none.
impl Returned<Fortran> for Option<usize> {
    type Raw = c_int;

    fn encode(self) -> c_int {
        self.map_or(0, |index| index as c_int + 1)
    }
}

/// An index counts from zero, which is also what is returned if there is none.
impl Returned<Cblas> for Option<usize> {
    type Raw = usize;

    fn encode(self) -> usize {
        self.unwrap_or(0)
    }
}
