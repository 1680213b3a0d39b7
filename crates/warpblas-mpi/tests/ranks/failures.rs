//! Whatever goes wrong on one rank is the same error on all, and the grid works afterwards.

use std::fmt::Debug;

use warpblas::internal::driver::emulated::{Architecture, Config, Operation};
use warpblas::internal::emulated_device;
use warpblas::{Device, Error, ErrorKind, Result, Side, Transpose};
use warpblas_mpi::mpi::topology::SimpleCommunicator;
use warpblas_mpi::mpi::traits::{Communicator, CommunicatorCollectives};
use warpblas_mpi::{DistMatrix, DistRef, Distribution, Grid, Options};

use crate::rig::{on_ranks, shapes};

/// Asserts that all ranks have the same outcome, to the letter.
fn shared<R>(world: &SimpleCommunicator, outcome: Result<R>) -> Option<Error> {
    let error = outcome.err();
    let (own, mut all) = (crc32fast::hash(format!("{error:?}").as_bytes()), vec![0; world.size() as usize]);
    world.all_gather_into(&own, &mut all[..]);
    assert!(all.iter().all(|&other| other == own), "this rank has {error:?}, and another does not");
    error
}

#[track_caller]
pub fn refused<R: Debug>(world: &SimpleCommunicator, outcome: Result<R>, kind: ErrorKind, words: &str) {
    let error = shared(world, outcome).expect("the call must fail");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

fn heavy_diagonal(row: usize, col: usize) -> f64 {
    if row == col { 40.0 } else { ((row * col + row + col) % 5) as f64 - 2.0 }
}

#[test]
fn bad_arguments_on_one_rank_are_refused_on_all() {
    use ErrorKind::*;
    on_ranks(&[2, 3, 6], |world| {
        let (is_odd, size) = (world.rank() == 1, world.size() as usize);
        let options = |rows, cols| Options::new().with_shape(rows, cols);
        let turned = if is_odd { options(size, 1) } else { options(1, size) };
        refused(world, Grid::with_options(world, turned), InvalidArgument, "the ranks disagree");
        refused(world, Grid::with_options(world, options(5, 1)), InvalidArgument, "a 5x1 grid does not have");
        let unknown = Options::new().with_devices("cpu,tpu");
        refused(world, Grid::with_options(world, unknown), InvalidArgument, "on rank 1: no device is named");

        let (grid, other, odd) = (Grid::new(world)?, Grid::new(world)?, usize::from(is_odd));
        let square = Distribution::new(9, 9, 2);
        let zeros = |distribution| DistMatrix::<f64>::zeros(&grid, distribution);
        refused(
            world,
            zeros(Distribution::new(9, 9, 2 + odd)),
            InvalidArgument,
            "rank 1 called zeros(f64, 9x9 in blocks of 3x3",
        );
        refused(world, zeros(Distribution::new(9, 9, 0)), InvalidArgument, "a block is empty");
        refused(world, zeros(square.with_source(0, 6)), InvalidArgument, "the source is outside");
        refused(world, zeros(Distribution::new(usize::MAX, 9, 2)), TooLarge, "too large");
        refused(world, zeros(Distribution::new(1 << 25, 1 << 25, 1 << 25)), OutOfMemory, "on rank 0");

        let (mut a, mut c, stranger) = (zeros(square)?, zeros(square)?, DistMatrix::zeros(&other, square)?);
        grid.fill(&mut a, heavy_diagonal)?;
        grid.fill(&mut c, |_, _| 7.0)?;
        refused(world, grid.gemm(1.0 + odd as f64, &a, &a, 0.0, &mut c), InvalidArgument, "rank 1 called gemm(2,");
        refused(
            world,
            grid.gemm(1.0, if is_odd { a.t() } else { a.view() }, &a, 0.0, &mut c),
            InvalidArgument,
            "transposed",
        );
        refused(world, grid.gemm(1.0, a.view().block(.., ..9 + odd), &a, 0.0, &mut c), InvalidArgument, "disagree");
        refused(world, grid.gemm(1.0, a.view().block(.., ..10), &a, 0.0, &mut c), OutOfBounds, "columns 0..10");
        refused(
            world,
            grid.gemm(1.0, a.view().block(.., ..8), &a, 0.0, &mut c),
            ShapeMismatch,
            "b is 9x9; it must be 8x9",
        );
        refused(
            world,
            grid.gemm(1.0, &a, if is_odd { &stranger } else { &a }, 0.0, &mut c),
            DeviceMismatch,
            "on rank 1: b",
        );
        let either = if is_odd { grid.cholesky(c.view_mut().lower()) } else { grid.lu(&mut c, &mut [0; 9]) };
        refused(world, either, InvalidArgument, "rank 1 called cholesky");
        refused(world, grid.lu(&mut c, &mut [0; 10][..9 + odd]), ShapeMismatch, "on rank 1: there are 10 pivots");
        refused(world, grid.lu_solve(Transpose::No, &a, &[9 - odd as i32; 9], &mut c), InvalidArgument, "checksum");
        refused(
            world,
            grid.trsm(Side::Right, 1.0, a.view().lower(), c.view_mut().block(.., 1..)),
            ShapeMismatch,
            "9x8",
        );
        refused(world, grid.scatter(1, None, &mut c), InvalidArgument, "the root has no matrix");
        refused(world, grid.gather(size, &c), InvalidArgument, "the root is");
        let (descriptor, elements) = ([1, 0, 9, 9, 2, 2, 0, 0, 9], [0.0f64; 81]);
        refused(
            world,
            DistRef::from_scalapack(&grid, &descriptor, &elements[..81 - 80 * odd]),
            OutOfBounds,
            "on rank 1",
        );
        assert!(c.local().host()?.iter().all(|&element| element == 7.0));

        let element = |_, _| if is_odd { panic!("on purpose") } else { 1.0 };
        refused(world, grid.fill(&mut c, element), InvalidArgument, "on rank 1: the function panicked");
        refused(
            world,
            grid.agree(if is_odd { Err(Error::new(Busy, "mine")) } else { Ok(()) }),
            Busy,
            "on rank 1: mine",
        );
        grid.cholesky(a.view_mut().lower())
    });
}

#[test]
fn a_matrix_without_factors_is_the_same_error_everywhere() {
    on_ranks(&[1, 2, 3, 4, 6], |world| {
        for (turn, (rows, cols)) in shapes(world).into_iter().enumerate() {
            let device = Device::open(if turn % 2 == 0 && rows * cols <= 4 { "emu:sm90" } else { "cpu" })?;
            let grid = Grid::with_options(world, Options::new().with_shape(rows, cols).with_device(device))?;
            let (mut a, mut pivots) = (DistMatrix::zeros(&grid, Distribution::new(11, 11, 3))?, [0; 11]);
            for column in [0, 7, 10] {
                let element = |row, col| if col == column || col == 10 { 0.0 } else { heavy_diagonal(row, col) };
                grid.fill(&mut a, element)?;
                let kind = ErrorKind::NotPositiveDefinite { column };
                refused(world, grid.cholesky(a.view_mut().lower()), kind, &format!("column {column}"));
                grid.fill(&mut a, element)?;
                refused(
                    world,
                    grid.lu(&mut a, &mut pivots),
                    ErrorKind::Singular { column },
                    &format!("column {column}"),
                );
                assert!(grid.gather(0, &a)?.is_none_or(|factors| factors.iter().all(|element| element.is_finite())));
            }
            grid.fill(&mut a, |row, col| if (row, col) == (8, 1) { f64::NAN } else { heavy_diagonal(row, col) })?;
            grid.lu(&mut a, &mut pivots)?;
            assert!(pivots[1] == 9 && (1..).zip(pivots).all(|(row, pivot)| (row..=11).contains(&pivot)), "{pivots:?}");
        }
        Ok(())
    });
}

/// Every routine, with an output on the host and one on the device.
fn workload(grid: &Grid) -> Result<Option<Vec<f64>>> {
    let (square, mut pivots) = (Distribution::new(7, 7, 3), [0; 7]);
    let (mut a, mut b) = (DistMatrix::zeros(grid, square)?, DistMatrix::zeros_on_device(grid, square)?);
    grid.fill(&mut b, |row, col| heavy_diagonal(6 - row, col))?;
    grid.gemm(1.0, &b, b.t(), 0.0, &mut a)?;
    grid.cholesky(a.view_mut().lower())?;
    grid.lu(&mut b, &mut pivots)?;
    grid.lu_solve(Transpose::No, &b, &pivots, &mut a)?;
    grid.gather(0, &a)
}

#[test]
fn a_rank_that_loses_its_device_or_its_memory_stops_all() {
    on_ranks(&[1, 2, 3, 4, 6], |world| {
        let config = Config { architecture: Architecture::Sm80, multiprocessors: 2, memory_bytes: 1 << 30, seed: 0 };
        let ((device, driver), size) = (emulated_device(config), world.size() as usize);
        // One GPU is enough, and the others would only take time.
        let victim = (size - 1).min(1);
        let is_victim = world.rank() as usize == victim;
        device.set_cache_limit(0);
        let grid =
            Grid::with_options(world, Options::new().with_device(if is_victim { device } else { Device::cpu() }))?;
        let operations = [Operation::Allocation, Operation::Copy, Operation::Launch];
        let expected = workload(&grid)?;
        let before = operations.map(|operation| driver.calls(operation));
        assert_eq!(workload(&grid)?, expected);

        let calls = [0, 1, 2].map(|index| driver.calls(operations[index]) - before[index]);
        for (operation, calls) in operations.into_iter().zip(calls) {
            let kind = if operation == Operation::Allocation { ErrorKind::OutOfMemory } else { ErrorKind::Device };
            // Each number of ranks fails at other points.
            const POINTS: u64 = 8;
            for point in 0..POINTS {
                driver.fail(operation, calls * (7 * point + size as u64) / (7 * POINTS), u64::MAX);
                let words = if size > 1 { "on rank 1" } else { "" };
                refused(world, workload(&grid), kind, words);
                driver.fail(operation, 0, 0);
            }
            assert_eq!(workload(&grid)?, expected);
        }
        Ok(())
    });
}
