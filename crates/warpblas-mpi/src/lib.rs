//! Matrices that are spread over the ranks of an MPI communicator, in ScaLAPACK's two-dimensional block-cyclic layout.
//!
//! The crate is empty without its feature `mpi-0_8`, which links the system's MPI through version 0.8 of the `mpi` crate.
#![cfg_attr(
    feature = "mpi-0_8",
    doc = r#"
A [`Grid`] arranges the ranks, gives each a device, and has the routines as methods. A [`DistMatrix`] owns a rank's part
of a matrix. [`DistRef`] and [`DistMut`] are views of one, or of an array that ScaLAPACK uses too.

```no_run
use warpblas_mpi::{DistMatrix, Distribution, Grid, mpi};

let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled).unwrap();
let grid = Grid::new(&universe.world())?;
let mut a = DistMatrix::zeros(&grid, Distribution::new(5000, 5000, 256))?;
let mut b = DistMatrix::zeros(&grid, Distribution::new(5000, 1, 256))?;
grid.fill(&mut a, |row, col| 0.5f64.powi(row.abs_diff(col) as i32))?;
grid.fill(&mut b, |_, _| 1.0)?;

grid.cholesky(a.view_mut().lower())?;
grid.cholesky_solve(a.view().lower(), &mut b)?;
if let Some(x) = grid.gather(0, &b)? {
    println!("x starts with {}", x[0]);
}
# Ok::<(), warpblas::Error>(())
```"#
)]
#![cfg(feature = "mpi-0_8")]

// A routine is a `call`, in which ranks agree before the work and after each step. A step copies a `panel` out of a
// matrix, `exchange`s it among the ranks that an `axis` names, and updates the local part with `compute`.
mod axis;
mod call;
mod compute;
mod distribution;
mod exchange;
mod grid;
mod matrix;
mod npy;
mod options;
mod panel;
mod routines;
mod team;
mod view;

pub use mpi;

pub use self::distribution::Distribution;
pub use self::grid::Grid;
pub use self::matrix::DistMatrix;
pub use self::options::{Options, Progress};
pub use self::view::{DistMut, DistRef, Triangular};

#[cfg(doctest)]
#[doc = include_str!("../docs/mpi.md")]
mod manual {}
