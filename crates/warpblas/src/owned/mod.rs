//! Matrices, vectors and scalars that own their memory.

mod matrix;
mod scalar;
mod vector;

pub use self::matrix::Matrix;
pub use self::scalar::DeviceScalar;
pub use self::vector::Vector;
