//! What a matrix view says about its elements, as the last parameter of its type.
//!
//! | structure | made by |
//! |---|---|
//! | [`General`] | every constructor |
//! | [`Band`] | [`as_band`](crate::MatrixRef::as_band) |
//! | [`Triangular`] | [`lower`](crate::MatrixRef::lower) or [`upper`](crate::MatrixRef::upper) of a general or band view; [`as_packed`](crate::VectorRef::as_packed) |
//! | [`Symmetric`], [`Hermitian`] | [`symmetric`](crate::MatrixRef::symmetric) or [`hermitian`](crate::MatrixRef::hermitian) of a triangular view |
//!
//! Memory for the elements that a structure implies is never used and never written. Band and packed
//! storage need no routines of their own: `tbsv` and `tpsv` are [`trsv`](crate::Handle::trsv) on such a view.

mod sealed {
    pub trait Sealed: Copy + Send + Sync + 'static {}
}

/// One of the structures in this module.
pub trait Structure: sealed::Sealed {}

/// A structure that stores elements on both sides of the diagonal, so that a triangle can be taken of it.
pub trait TwoSided: Structure {}

/// A structure whose views have [`solve`](crate::MatrixRef::solve).
pub trait Solvable: Structure {}

/// Every element is stored.
#[derive(Clone, Copy, Debug)]
pub enum General {}

/// Some diagonals around the main one are stored; the rest is zero.
#[derive(Clone, Copy, Debug)]
pub enum Band {}

/// One triangle, or a band of it, is stored. An input's other elements are zero; an output's are left alone.
#[derive(Clone, Copy, Debug)]
pub enum Triangular {}

/// One triangle is stored, and the other mirrors it.
#[derive(Clone, Copy, Debug)]
pub enum Symmetric {}

/// One triangle is stored, and the other is its conjugate. The diagonal's imaginary part is ignored.
#[derive(Clone, Copy, Debug)]
pub enum Hermitian {}

impl sealed::Sealed for General {}
impl sealed::Sealed for Band {}
impl sealed::Sealed for Triangular {}
impl sealed::Sealed for Symmetric {}
impl sealed::Sealed for Hermitian {}
impl Structure for General {}
impl Structure for Band {}
impl Structure for Triangular {}
impl Structure for Symmetric {}
impl Structure for Hermitian {}
impl TwoSided for General {}
impl TwoSided for Band {}
impl Solvable for General {}
impl Solvable for Triangular {}
