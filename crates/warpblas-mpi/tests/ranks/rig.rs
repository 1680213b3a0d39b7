//! Launching ranks, and matrices that every rank also has whole.

use std::ops::Range;
use std::process::Command;

use warpblas::{Device, Field, Handle, Matrix, MatrixRef, Result};
use warpblas_mpi::mpi::topology::SimpleCommunicator;
use warpblas_mpi::mpi::traits::Communicator;
use warpblas_mpi::{DistMatrix, DistMut, DistRef, Distribution, Grid, mpi};

/// Runs `body` on each of these numbers of ranks. A hang is a failure.
pub fn on_ranks(counts: &[usize], body: impl FnOnce(&SimpleCommunicator) -> Result<()>) {
    const DONE: &str = "this rank has passed";
    if std::env::var_os("OMPI_COMM_WORLD_SIZE").is_some() {
        let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled).unwrap();
        let report = std::panic::take_hook();
        // A failed assertion must not leave the other ranks waiting.
        std::panic::set_hook(Box::new(move |panic| {
            if panic.payload_as_str() != Some("on purpose") {
                report(panic);
                SimpleCommunicator::world().abort(1);
            }
        }));
        body(&universe.world()).unwrap();
        return println!("{DONE}");
    }
    for &count in counts {
        // Launchers that share a folder for their sessions remove it under one another.
        let sessions = tempfile::tempdir().unwrap();
        let output = Command::new("mpirun")
            .env("OMPI_MCA_orte_tmpdir_base", sessions.path())
            .args("--allow-run-as-root --oversubscribe --bind-to none --timeout 600".split(' '))
            .args(
                "--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1".split(' '),
            )
            .args(["-n", &count.to_string()])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
            .env("WARPBLAS_THREADS", "1")
            .env("WARPBLAS_DEVICE", "cpu")
            .output()
            .expect("these tests need Open MPI's mpirun");
        let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(output.status.success() && out.matches(DONE).count() == count, "on {count} ranks:\n{out}\n{errors}");
        out.lines().filter(|line| line.contains("figure: ")).for_each(|line| println!("{line}"));
    }
}

pub fn cpu() -> Handle {
    Handle::new(&Device::cpu()).unwrap()
}

pub fn shapes(world: &SimpleCommunicator) -> Vec<(usize, usize)> {
    let size = world.size() as usize;
    (1..=size).filter(|&rows| size.is_multiple_of(rows)).map(|rows| (rows, size / rows)).collect()
}

pub fn number<T: Field>(value: f64) -> T {
    T::from_re_im(value, 0.0)
}

/// Draws the same numbers on every rank.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % end
    }

    pub fn flip(&mut self) -> bool {
        self.below(2) == 0
    }

    pub fn value<T: Field>(&mut self) -> T {
        let mut part = || self.below(1 << 20) as f64 / f64::from(1 << 19) - 1.0;
        T::from_re_im(part(), part())
    }

    /// Elements by columns, with `diagonal` added to that.
    pub fn elements<T: Field>(&mut self, [rows, cols]: [usize; 2], diagonal: f64) -> Vec<T> {
        let element = |index: usize| {
            let (re, im) = self.value::<T>().to_re_im();
            T::from_re_im(re + if index % rows == index / rows { diagonal } else { 0.0 }, im)
        };
        (0..rows * cols).map(element).collect()
    }
}

/// A distributed matrix, and the same one whole. An operand is a window of each, and all around it must stay as it is.
pub struct Pair<'g, T> {
    spread: DistMatrix<'g, T>,
    whole: Matrix<T>,
    window: [Range<usize>; 2],
    is_transposed: bool,
}

/// Where the matrices of a test lie.
#[derive(Clone, Copy)]
pub struct Setting<'g> {
    pub grid: &'g Grid,
    pub is_on_device: bool,
    /// If there is none, each matrix gets blocks, a source, margins and a transpose of its own.
    pub block: Option<usize>,
}

impl<'g> Setting<'g> {
    pub fn pair<T: Field>(self, dice: &mut Dice, size: [usize; 2], elements: &[T]) -> Result<Pair<'g, T>> {
        let is_transposed = self.block.is_none() && dice.flip();
        let stored = if is_transposed { [size[1], size[0]] } else { size };
        let mut margin = || if self.block.is_some() { 0 } else { dice.below(4) };
        let (window, after) = (stored.map(|len| (margin(), len)).map(|(before, len)| before..before + len), margin());
        let [rows, cols] = window.clone().map(|range| range.end + after);
        let (down, across) = self.grid.shape();
        let distribution = match self.block {
            Some(block) => Distribution::new(rows, cols, block),
            None => Distribution::new(rows, cols, 1)
                .with_block(1 + dice.below(9), 1 + dice.below(9))
                .with_source(dice.below(down), dice.below(across)),
        };
        let zeros = if self.is_on_device { DistMatrix::zeros_on_device } else { DistMatrix::zeros };
        let whole = Matrix::from_col_major(&cpu(), rows, cols, &dice.elements([rows, cols], 0.0))?;
        let mut pair = Pair { spread: zeros(self.grid, distribution)?, whole, window, is_transposed };
        cpu().copy(&Matrix::from_col_major(&cpu(), size[0], size[1], elements)?, pair.views_mut().1)?;
        let root = dice.below(down * across);
        self.grid.scatter(root, (self.grid.rank() == root).then(|| pair.whole.view()), &mut pair.spread)?;
        Ok(pair)
    }

    pub fn random<T: Field>(self, dice: &mut Dice, size: [usize; 2], diagonal: f64) -> Result<Pair<'g, T>> {
        let elements = dice.elements(size, diagonal);
        self.pair(dice, size, &elements)
    }
}

impl<T: Field> Pair<'_, T> {
    pub fn views(&self) -> (DistRef<'_, T>, MatrixRef<'_, T>) {
        let [rows, cols] = self.window.clone();
        let (spread, whole) =
            (self.spread.view().block(rows.clone(), cols.clone()), self.whole.block(rows, cols).unwrap());
        if self.is_transposed { (spread.t(), whole.t()) } else { (spread, whole) }
    }

    pub fn views_mut(&mut self) -> (DistMut<'_, T>, warpblas::MatrixMut<'_, T>) {
        let [rows, cols] = self.window.clone();
        let spread = self.spread.view_mut().block(rows.clone(), cols.clone());
        let whole = self.whole.view_mut().block(rows, cols).unwrap();
        if self.is_transposed { (spread.t(), whole.t()) } else { (spread, whole) }
    }

    /// Compares the two within so many roundoffs of the largest element, and gives rank 0 what it gathered.
    pub fn check(&self, grid: &Grid, roundoffs: f64, what: &str) -> Result<Vec<T>> {
        let Some(found) = grid.gather(0, &self.spread)? else { return Ok(Vec::new()) };
        let what = format!("{what} of {} on {grid:?}", self.views().0);
        assert_close(&found, &self.whole.to_col_major(&cpu())?, roundoffs, &what);
        Ok(found)
    }
}

pub fn assert_close<T: Field>(found: &[T], expected: &[T], roundoffs: f64, what: &str) {
    let epsilon = if size_of::<T::Real>() == 4 { f32::EPSILON.into() } else { f64::EPSILON };
    let largest = expected.iter().map(|value| value.to_c64().norm()).fold(0.0, f64::max);
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let error = (found.to_c64() - expected.to_c64()).norm();
        assert!(error <= roundoffs * epsilon * largest, "{what}: element {index} is {found}, not {expected}");
    }
}
