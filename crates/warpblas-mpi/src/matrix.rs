//! The distributed matrix that owns its local part.

use std::fmt;

use warpblas::{Field, Handle, Matrix, Result};

use crate::axis::Axis;
use crate::call::Call;
use crate::view::Place;
use crate::{DistMut, DistRef, Distribution, Grid};

/// A matrix on a [`Grid`], of which each rank owns its part, by columns and without gaps.
///
/// `&matrix` and `&mut matrix` serve as views. The other views start at [`view`](Self::view) and [`view_mut`](Self::view_mut).
pub struct DistMatrix<'g, T> {
    grid: &'g Grid,
    axes: [Axis; 2],
    local: Matrix<T>,
}

impl<'g, T: Field> DistMatrix<'g, T> {
    /// Zeros in host memory. A rank's part may be larger than its GPU.
    pub fn zeros(grid: &'g Grid, distribution: Distribution) -> Result<Self> {
        Self::allocate(grid, distribution, &grid.worker.cpu)
    }

    /// Zeros in the memory of each rank's [device](Grid::device).
    pub fn zeros_on_device(grid: &'g Grid, distribution: Distribution) -> Result<Self> {
        Self::allocate(grid, distribution, &grid.worker.aside)
    }

    fn allocate(grid: &'g Grid, distribution: Distribution, blas: &Handle) -> Result<Self> {
        Call::begin(grid, "zeros", format_args!("{}, {distribution}", T::NAME), Ok(()))?.agreed(|| {
            let axes = distribution.axes(grid)?;
            Ok(Self { grid, axes, local: Matrix::zeros(blas, axes[0].local_len(), axes[1].local_len())? })
        })
    }

    /// The rows of the whole matrix.
    pub fn rows(&self) -> usize {
        self.axes[0].len
    }

    /// The columns of the whole matrix.
    pub fn cols(&self) -> usize {
        self.axes[1].len
    }

    /// This rank's part.
    pub fn local(&self) -> &Matrix<T> {
        &self.local
    }

    /// All of it, to read.
    pub fn view(&self) -> DistRef<'_, T> {
        DistRef { place: Place::new(self.grid, self.axes), local: self.local.view() }
    }

    /// All of it, to write.
    pub fn view_mut(&mut self) -> DistMut<'_, T> {
        DistMut { place: Place::new(self.grid, self.axes), local: self.local.view_mut() }
    }

    /// A view of the transpose.
    pub fn t(&self) -> DistRef<'_, T> {
        self.view().t()
    }

    /// A view of the conjugate transpose.
    pub fn adjoint(&self) -> DistRef<'_, T> {
        self.view().adjoint()
    }
}

impl<'a, T: Field> From<&'a DistMatrix<'_, T>> for DistRef<'a, T> {
    fn from(matrix: &'a DistMatrix<'_, T>) -> Self {
        matrix.view()
    }
}

impl<'a, T: Field> From<&'a mut DistMatrix<'_, T>> for DistMut<'a, T> {
    fn from(matrix: &'a mut DistMatrix<'_, T>) -> Self {
        matrix.view_mut()
    }
}

impl<T: Field> fmt::Debug for DistMatrix<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DistMatrix({})", self.view())
    }
}
