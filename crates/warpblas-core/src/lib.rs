//! Element types, operands and operations. Internal to warpblas: only what `warpblas` re-exports is stable.
//!
//! Every routine becomes one [`Op`] over [`Operand`]s. This crate says what those mean, and knows
//! nothing of the devices that run them.

mod element;
mod error;
mod factoring;
mod fp8;
mod lower;
mod matmul;
mod op;
mod operand;
mod operands;
mod scaling;
mod size;
mod structure;
mod weights;

pub use element::{Accumulator, DType, Element, Factor, Field, QuantizedElement, Real, Storable, round_to_odd};
pub use error::{Error, ErrorKind, Result};
pub use factoring::{Cholesky, FactorStep, Factoring, Interchange, Lu, Qr, Substitute};
pub use fp8::{e4m3, e5m2};
pub use matmul::{Activation, Broadcast, Grouped, Matmul};
pub use op::{
    Coefficient, Formula, Givens, Map, MathMode, ModifiedGivens, Op, Product, Reduce, Reduction, Rotate, Rotation,
    Triangular,
};
pub use operand::{Batch, Operand};
pub use operands::Role;
pub use scaling::{BlockScales, SCALE_BLOCK, Scaling};
pub use size::parse_size;
pub use structure::{Mirror, Structure, Triangle};
pub use weights::{Packed, WeightFormat, WeightLayout, WeightTask, Weighted};
