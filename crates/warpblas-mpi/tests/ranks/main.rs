//! Each test starts copies of this program under `mpirun`, which run that test on every rank.

mod counts;
mod failures;
mod files;
mod rig;
mod routines;
#[path = "../../examples/mpi_bench/scalapack.rs"]
mod scalapack;
mod with_scalapack;
