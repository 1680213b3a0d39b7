//! Times and checks the distributed routines in `f64`. Run it under `mpirun`, and choose the device with `WARPBLAS_DEVICE`.
//!
//! ```text
//! mpi_bench JOB ORDER BLOCK [ROUNDS [GRID_ROWS]]
//! ```
//!
//! | job | what it does |
//! |---|---|
//! | `scalapack` | gemm, Cholesky and LU, in turn with ScaLAPACK on the same arrays |
//! | `check` | each once, with its residual and the bytes received: from the host, on the device, and by tiles |
//! | `gemm` | a product in host memory |
//! | `tiles` | the same product in one process, by the tile runtime |

mod scalapack;

use std::time::Instant;

use rayon::prelude::*;
use warpblas::tiles::Runtime;
use warpblas::{Layout, MatrixRef, Transpose};
use warpblas_mpi::mpi::collective::SystemOperation;
use warpblas_mpi::mpi::topology::SimpleCommunicator;
use warpblas_mpi::mpi::traits::{Communicator, CommunicatorCollectives};
use warpblas_mpi::{DistMatrix, DistMut, DistRef, Distribution, Grid, Options, mpi};

use self::scalapack::{Array, Scalapack};

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

struct Bench {
    world: SimpleCommunicator,
    order: usize,
    block: usize,
    rounds: usize,
    grid_rows: Option<usize>,
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let numbers = arguments.iter().skip(1).map(|text| text.parse()).collect::<Result<Vec<usize>, _>>()?;
    let [order @ (1..), block, ref rest @ ..] = numbers[..] else {
        return Err("usage: mpi_bench scalapack|check|gemm|tiles ORDER BLOCK [ROUNDS [GRID_ROWS]]".into());
    };
    let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled).ok_or("MPI did not start")?;
    let rounds = rest.first().map_or(3, |&rounds| rounds.max(1));
    let bench = Bench { world: universe.world(), order, block, rounds, grid_rows: rest.get(1).copied() };
    match &*arguments[0] {
        "scalapack" => bench.beside_scalapack(),
        "check" => bench.check(),
        "gemm" => bench.product_in_host_memory(false),
        "tiles" => bench.product_in_host_memory(true),
        job => Err(format!("there is no job {job}").into()),
    }
}

/// A bell-shaped number that depends on its place alone.
fn noise(seed: u64, row: usize, col: usize) -> f64 {
    let mut bits = (seed << 60 ^ (row as u64) << 30 ^ col as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    (f64::from(bits as i32) + f64::from((bits >> 32) as i32)) / 1.753e9
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes that one struct.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

impl Bench {
    fn grid(&self, options: Options) -> Result<Grid> {
        let shaped = |options: Options, rows: usize| options.with_shape(rows, self.world.size() as usize / rows.max(1));
        Ok(Grid::with_options(&self.world, self.grid_rows.into_iter().fold(options, shaped))?)
    }

    fn say(&self, line: String) {
        if self.world.rank() == 0 {
            println!("{line}");
        }
    }

    fn over_ranks(&self, own: f64, operation: SystemOperation) -> f64 {
        let mut all = 0.0;
        self.world.all_reduce_into(&own, &mut all, operation);
        all
    }

    /// The seconds of the slowest rank, and the processor seconds of all.
    fn time(&self, call: impl FnOnce() -> warpblas::Result<()>) -> Result<[f64; 2]> {
        self.world.barrier();
        let (start, cpu) = (Instant::now(), cpu_seconds());
        call()?;
        let (wall, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds() - cpu);
        Ok([self.over_ranks(wall, SystemOperation::max()), self.over_ranks(cpu, SystemOperation::sum())])
    }

    fn positive(&self, row: usize, col: usize) -> f64 {
        noise(0, row.max(col), row.min(col)) + if row == col { self.order as f64 } else { 0.0 }
    }

    fn beside_scalapack(&self) -> Result<()> {
        let grid = self.grid(Options::new())?;
        let theirs = Scalapack::open(grid.shape().into(), false)?;
        let array = |element: &dyn Fn(usize, usize) -> f64| {
            let mut array = theirs.array([self.order; 2], self.block, [0; 2], 0);
            grid.fill(DistMut::from_scalapack(&grid, &array.descriptor, &mut array.elements)?, element).map(|()| array)
        };
        let (a, b) = (array(&|row, col| noise(1, row, col))?, array(&|row, col| noise(2, row, col))?);
        let positive = array(&|row, col| self.positive(row, col))?;
        let (left, right) = (
            DistRef::from_scalapack(&grid, &a.descriptor, &a.elements)?,
            DistRef::from_scalapack(&grid, &b.descriptor, &b.elements)?,
        );

        type Ours<'a> = &'a dyn Fn(DistMut<'_, f64>) -> warpblas::Result<()>;
        let compare =
            |name: &str, start: &Array<f64>, ours: Ours<'_>, theirs: &dyn Fn(&mut Array<f64>)| -> Result<()> {
                let (mut times, mut difference) = (Vec::new(), 0.0);
                for _ in 0..self.rounds {
                    let (mut found, mut expected) = (start.clone(), start.clone());
                    let own =
                        self.time(|| ours(DistMut::from_scalapack(&grid, &found.descriptor, &mut found.elements)?))?;
                    let peer = self.time(|| {
                        theirs(&mut expected);
                        Ok(())
                    })?;
                    times.push([own, peer]);
                    let pairs = found.elements.iter().zip(&expected.elements);
                    let [off, all] = pairs.fold([0.0; 2], |[off, all], (x, y)| [off + (x - y) * (x - y), all + y * y]);
                    difference = (self.over_ranks(off, SystemOperation::sum())
                        / self.over_ranks(all, SystemOperation::sum()))
                    .sqrt();
                }
                let [wall, cpu] = [0, 1].map(|clock| {
                    let [own, peer] = [0, 1].map(|side| median(times.iter().map(|time| time[side][clock]).collect()));
                    let ratios =
                        Vec::from_iter(times.iter().map(|time| format!("{:.2}", time[1][clock] / time[0][clock])));
                    format!("{own:.2} s against {peer:.2} s, ratio {:.2} ({})", peer / own, ratios.join(" "))
                });
                self.say(format!("{name}: wall {wall}; CPU {cpu}; results differ by {difference:.1e}"));
                Ok(())
            };
        compare("gemm", &a, &|c| grid.gemm(1.0, left, right, 1.0, c), &|c| theirs.gemm(*b"NN", 1.0, &a, &b, 1.0, c))?;
        compare("cholesky", &positive, &|a| grid.cholesky(a.lower()), &|a| theirs.potrf(b'L', a))?;
        compare("lu", &a, &|a| grid.lu(a, &mut vec![0; self.order]), &|a| drop(theirs.getrf(a)))
    }

    fn check(&self) -> Result<()> {
        let grid = self.grid(Options::new())?;
        self.check_on(&grid, "from the host", false)?;
        if !grid.device().is_cpu() {
            self.check_on(&grid, "on the device", true)?;
            let share = self.order * self.order * size_of::<f64>() / self.world.size() as usize;
            let share = share.max(512 << 10);
            self.check_on(&self.grid(Options::new().with_memory(share))?, "by tiles", false)?;
        }
        let total = self.over_ranks(grid.bytes_received() as f64, SystemOperation::sum());
        self.say(format!("all ranks together have received {total} bytes"));
        Ok(())
    }

    fn check_on(&self, grid: &Grid, place: &str, is_on_device: bool) -> Result<()> {
        let (order, zeros) = (self.order, if is_on_device { DistMatrix::zeros_on_device } else { DistMatrix::zeros });
        let filled = |cols: usize, element: &dyn Fn(usize, usize) -> f64| {
            let mut a = zeros(grid, Distribution::new(order, cols, self.block))?;
            grid.fill(&mut a, element).map(|()| a)
        };
        let timed = |call: &mut dyn FnMut() -> warpblas::Result<()>| -> Result<String> {
            let before = grid.bytes_received();
            let [wall, _] = self.time(call)?;
            let most = self.over_ranks((grid.bytes_received() - before) as f64, SystemOperation::max());
            Ok(format!("{wall:.3} s, at most {most} bytes to a rank"))
        };
        let judge = |name: &str, figures: String, error: f64| {
            self.judge(format!("{name} {order} {place} of {}: {figures}", grid.device()), error)
        };
        // The residual of every 16th row, for a right-hand side of ones, is found without the library.
        let residual = |a: &dyn Fn(usize, usize) -> f64, x: &DistMatrix<'_, f64>| -> Result<f64> {
            let Some(x) = grid.gather(0, x)? else { return Ok(0.0) };
            let errors = (0..order).step_by(16).map(|row| error_of(1.0, (0..order).map(|col| a(row, col) * x[col])));
            Ok(errors.max_by(f64::total_cmp).unwrap_or(0.0))
        };

        let [general, other] = [1, 2].map(|seed| move |row, col| noise(seed, row, col));
        let (mut a, b, mut c) = (filled(order, &general)?, filled(order, &other)?, filled(order, &|_, _| 0.0)?);
        let figures = timed(&mut || grid.gemm(1.0, &a, &b, 0.0, &mut c))?;
        let mut on_host = DistMatrix::zeros(grid, Distribution::new(order, order, self.block))?;
        grid.copy(&c, &mut on_host)?;
        judge("gemm", figures, self.product_error(on_host.view(), &on_host.local().host()?))?;

        let (mut x, mut pivots) = (filled(1, &|_, _| 1.0)?, vec![0; order]);
        let figures = timed(&mut || grid.lu(&mut a, &mut pivots))?;
        grid.lu_solve(Transpose::No, &a, &pivots, &mut x)?;
        judge("lu", figures, residual(&general, &x)?)?;

        let (positive, mut x) = (|row, col| self.positive(row, col), filled(1, &|_, _| 1.0)?);
        grid.fill(&mut a, positive)?;
        let figures = timed(&mut || grid.cholesky(a.view_mut().lower()))?;
        grid.cholesky_solve(a.view().lower(), &mut x)?;
        judge("cholesky", figures, residual(&positive, &x)?)
    }

    /// The worst of some of this rank's `elements` of the product of noises 1 and 2.
    fn product_error(&self, c: DistRef<'_, f64>, elements: &[f64]) -> f64 {
        let (rows, cols) = (Vec::from_iter(c.local_rows().flatten()), Vec::from_iter(c.local_cols().flatten()));
        let errors = (0..elements.len()).step_by((elements.len() / 200) | 1).map(|index| {
            let (row, col) = (rows[index % rows.len()], cols[index / rows.len()]);
            error_of(elements[index], (0..self.order).map(|along| noise(1, row, along) * noise(2, along, col)))
        });
        errors.max_by(f64::total_cmp).unwrap_or(0.0)
    }

    /// Times a product, after a round that warms up, and checks `c` as it has left it.
    fn time_product(
        &self,
        mut c: DistMatrix<'_, f64>,
        mut multiply: impl FnMut(DistMut<'_, f64>) -> warpblas::Result<()>,
    ) -> Result<()> {
        let rate = |time: f64| format!("{time:.3} s, {:.1} TFLOP/s", 2e-12 * (self.order as f64).powi(3) / time);
        let mut times = Vec::new();
        for round in 0..=self.rounds {
            times.push(self.time(|| multiply(c.view_mut()))?[0]);
            self.say(format!(
                "gemm {} on {} ranks, round {round}: {}",
                self.order,
                self.world.size(),
                rate(times[round])
            ));
        }
        let error = self.product_error(c.view(), &c.local().host()?);
        self.judge(format!("median: {}", rate(median(times.split_off(1)))), error)
    }

    fn product_in_host_memory(&self, by_tiles: bool) -> Result<()> {
        let (grid, distribution) = (self.grid(Options::new())?, Distribution::new(self.order, self.order, self.block));
        let c = DistMatrix::zeros(&grid, distribution)?;
        let (rows, cols) =
            (Vec::from_iter(c.view().local_rows().flatten()), Vec::from_iter(c.view().local_cols().flatten()));
        let (parts, layout) =
            ([1, 2].map(|seed| noises(seed, &rows, &cols)), Layout::col_major(rows.len(), cols.len()));
        let (a, b) = (MatrixRef::from_slice(&parts[0], layout)?, MatrixRef::from_slice(&parts[1], layout)?);
        if !by_tiles {
            let (a, b) = (DistRef::from_local(&grid, distribution, a)?, DistRef::from_local(&grid, distribution, b)?);
            return self.time_product(c, |c| grid.gemm(1.0, a, b, 0.0, c));
        } else if self.world.size() > 1 {
            return Err("tiles is for one process".into());
        }
        let runtime = Runtime::on([grid.device().clone()]);
        self.time_product(c, |c| {
            let report = runtime.scope(|scope| {
                scope.gemm(1.0, scope.input("a", a)?, scope.input("b", b)?, 0.0, scope.output("c", c.into_local())?)
            });
            report.map(drop)
        })
    }

    /// Prints the worst of the ranks' errors, and holds it to the contract's bound for a sum of this length.
    fn judge(&self, figures: String, own: f64) -> Result<()> {
        let error = self.over_ranks(if own.is_nan() { f64::INFINITY } else { own }, SystemOperation::max());
        self.say(format!("{figures}, error {error:.2} roundoffs"));
        if error <= (self.order + 8) as f64 { Ok(()) } else { Err("the result is wrong".into()) }
    }
}

/// Some rows and columns of a noise, by columns.
fn noises(seed: u64, rows: &[usize], cols: &[usize]) -> Vec<f64> {
    let mut elements = vec![0.0; rows.len() * cols.len()];
    elements.par_chunks_mut(rows.len().max(1)).zip(cols).for_each(|(column, &col)| {
        column.iter_mut().zip(rows).for_each(|(to, &row)| *to = noise(seed, row, col));
    });
    elements
}

/// How far `value` is from the sum of the terms, in roundoffs of the sum of their sizes.
fn error_of(value: f64, terms: impl Iterator<Item = f64>) -> f64 {
    let (sum, size) = terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
    ((value - sum) / (size * f64::EPSILON)).abs()
}
