//! The routines, which are methods of [`Grid`](crate::Grid).
//!
//! Each goes through its matrix in steps of one block. While a second thread updates the local part with one step's
//! panels, the caller's thread prepares and broadcasts the next one's.

mod cholesky;
mod lu;
mod movement;
mod product;
mod triangular;
