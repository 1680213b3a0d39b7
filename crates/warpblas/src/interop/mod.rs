//! Other crates' numbers, matrices, contexts and streams, each behind a feature that names the crate's version.

#[cfg(feature = "cudarc-0_19")]
mod cudarc_0_19;
#[cfg(feature = "faer-0_24")]
mod faer_0_24;
#[cfg(feature = "cudarc-0_19")]
mod loan;
#[cfg(feature = "nalgebra-0_35")]
mod nalgebra_0_35;
#[cfg(feature = "ndarray-0_17")]
mod ndarray_0_17;
#[cfg(feature = "num-complex-0_4")]
mod num_complex_0_4;

#[cfg(feature = "cudarc-0_19")]
pub use self::cudarc_0_19::CudarcScope;
use crate::{Error, ErrorKind, Handle, MatrixRef, Result, Storable};

mod sealed {
    pub trait Sealed {}
}

/// What [`Handle::download_as`] can make.
///
/// | feature | matrix | vector |
/// |---|---|---|
/// | | | `Vec` |
/// | `ndarray-0_17` | `Array2` | `Array1` |
/// | `faer-0_24` | `Mat` | `Col` |
/// | `nalgebra-0_35` | `DMatrix` | `DVector` |
///
/// With the same features, `try_from` turns those crates' matrices and views, whatever their strides, into
/// views on the [CPU](crate::Device::cpu) without a copy. It fails only on a view of 2⁶² bytes or more. The views
/// of ndarray's `Array3` become [batches](crate::BatchRef).
pub trait HostMatrix: sealed::Sealed + Sized {
    /// The type of its elements.
    type Element: Storable;

    #[doc(hidden)]
    fn download(blas: &Handle, from: MatrixRef<'_, Self::Element>) -> Result<Self>;
}

impl Handle {
    /// Downloads a matrix or a vector into a new one of another crate's.
    ///
    /// # Errors
    ///
    /// Only a matrix of one column makes a vector.
    pub fn download_as<'a, M: HostMatrix>(&self, from: impl Into<MatrixRef<'a, M::Element>>) -> Result<M> {
        M::download(self, from.into())
    }
}

impl<T: Storable> sealed::Sealed for Vec<T> {}

impl<T: Storable> HostMatrix for Vec<T> {
    type Element = T;

    fn download(blas: &Handle, from: MatrixRef<'_, T>) -> Result<Self> {
        if from.cols() != 1 {
            let text = format!("download_as: from is {}; a vector needs one column", from.view);
            return Err(Error::new(ErrorKind::ShapeMismatch, text));
        }
        from.to_col_major(blas)
    }
}
