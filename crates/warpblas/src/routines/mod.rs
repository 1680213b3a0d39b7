//! The routines: each checks that its shapes agree, and states its one operation.

mod batched;
mod elementwise;
mod factor;
mod grouped;
mod level2;
mod level3;
mod matmul;
mod product;
mod quantize;
mod reductions;
mod rotations;
mod weights;

pub(crate) use self::factor::Column;
pub use self::factor::{Loan, Transpose, zero_pivots};
pub use self::grouped::Groups;
pub use self::matmul::Matmul;
pub use self::rotations::{Givens, ModifiedGivens};
pub use self::weights::QuantizedMatrix;

/// Which side of the other operand a structured matrix stands on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// `a b`.
    Left,
    /// `b a`.
    Right,
}
