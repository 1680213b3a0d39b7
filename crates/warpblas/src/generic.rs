//! Numbers in code that is generic over the element type.

use crate::Element;

/// Zero, one and negation for every [`Element`]. Importing it is enough: it needs no bound of its own.
///
/// It stands apart from `Element`, and out of `warpblas::*`, so that it cannot clash with the same names in a
/// program's other traits.
///
/// ```
/// use warpblas::generic::Number;
/// use warpblas::{Element, Handle, Matrix, Result};
///
/// /// `-a aᵀ`, in any type.
/// fn negated_gram<T: Element>(blas: &Handle, a: &Matrix<T>) -> Result<Matrix<T>> {
///     let mut c = Matrix::zeros(blas, a.rows(), a.rows())?;
///     blas.gemm(T::Scalar::ONE.negated(), a, a.t(), T::Scalar::ZERO, &mut c)?;
///     Ok(c)
/// }
///
/// let blas = Handle::current()?;
/// let a = Matrix::from_row_major(&blas, 1, 2, &[3.0f32, 4.0])?;
/// assert_eq!(negated_gram(&blas, &a)?.to_row_major(&blas)?, [-25.0]);
/// # Ok::<(), warpblas::Error>(())
/// ```
pub trait Number: Element {
    /// Zero.
    const ZERO: Self = Self::ZERO_AND_ONE[0];
    /// One.
    const ONE: Self = Self::ZERO_AND_ONE[1];

    /// `-self`.
    #[inline]
    #[must_use]
    fn negated(self) -> Self {
        Self::from_c64(-self.to_c64())
    }
}

impl<T: Element> Number for T {}
