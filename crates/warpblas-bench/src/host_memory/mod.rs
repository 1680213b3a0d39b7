//! Calls so long that the host's clock times them, one at a time. The result of every call is sampled.

mod peers;
mod square;

use std::time::Instant;

use warpblas::tiles::{Report, Runtime, Scope};
use warpblas::{Device, Handle, Matrix, Real};

pub(crate) use self::peers::LibraryHandle;
use self::peers::{Potrf, Xt};
pub(crate) use self::square::Square;
use self::square::{ProductSample, judge_factor};
use super::measurement::{Measurement, Missing, Outcome, alternate};
use crate::Result;

/// Takes our handle and the number of rounds.
pub type Measure = fn(&Handle, usize) -> Outcome;

/// The most rounds of calls that take about a second.
const FEW_ROUNDS: usize = 3;

/// The bytes a second of an H100's PCIe link, in each direction.
const BUS_LIMIT: f64 = 50e9;

/// The seconds that a call took, and the error of its result.
type Sample = [f64; 2];

fn timed<R>(call: impl FnOnce() -> Result<R>) -> Result<f64> {
    let start = Instant::now();
    call().map(|_| start.elapsed().as_secs_f64())
}

fn measurement([ours, peer]: [Vec<Sample>; 2], peer_kernel: String, note: String) -> Measurement {
    let errors = Some([&ours, &peer].map(|samples| samples.iter().map(|sample| sample[1]).fold(0.0, f64::max)));
    let [ours, peer] = [ours, peer].map(|samples| samples.into_iter().map(|sample| sample[0]).collect());
    Measurement { ours, peer, errors, peer_kernels: vec![peer_kernel], note: Some(note), ..Measurement::default() }
}

/// Our side of a row by tiles.
struct Tiles {
    runtime: Runtime,
    last: Option<Report>,
}

impl Tiles {
    fn new(blas: &Handle, memory: Option<usize>) -> Self {
        let runtime = Runtime::on([blas.device().clone()]).with_engine(blas.engine());
        Self { runtime: memory.into_iter().fold(runtime, Runtime::with_memory), last: None }
    }

    fn run<'env>(&mut self, calls: impl FnOnce(&Scope<'env>) -> warpblas::Result<()>) -> Result<()> {
        self.last = Some(self.runtime.scope(calls)?);
        Ok(())
    }

    fn multiply(&mut self, [a, b]: [&Square<f64>; 2], c: &mut Square<f64>) -> Result<()> {
        let c = c.view_mut();
        self.run(|scope| {
            scope.gemm(1.0, scope.input("a", a.view())?, scope.input("b", b.view())?, 1.0, scope.output("c", c)?)
        })
    }

    fn describe(&self) -> String {
        let counts = self.last.as_ref().map(Report::total).unwrap_or_default();
        let [up, down] =
            [counts.bytes_uploaded, counts.bytes_downloaded].map(|bytes| bytes as f64 / f64::from(1 << 30));
        let seconds = self.last.as_ref().map_or(f64::INFINITY, |report| report.elapsed().as_secs_f64());
        let (size, share) = (self.runtime.tile_size(), 100.0 * counts.bytes_uploaded as f64 / seconds / BUS_LIMIT);
        format!("tiles of {size}, {up:.1} GiB up at {share:.0}% of the bus and {down:.1} down")
    }
}

/// `c += a b`, in host memory.
struct Product {
    inputs: [Square<f64>; 2],
    c: Square<f64>,
    sample: ProductSample,
    cpu: Handle,
}

impl Product {
    fn new(order: usize, pinned_for: Option<&Handle>) -> Outcome<Self> {
        Square::<f64>::require_room(order, 3)?;
        let square = |operand| pinned_for.into_iter().try_fold(Square::new(order, operand, false)?, Square::pinned);
        let (a, b, c) = (square(0)?, square(1)?, square(2)?);
        Ok(Self { sample: ProductSample::new(&a, &b), inputs: [a, b], c, cpu: Handle::new(&Device::cpu())? })
    }

    fn time(&mut self, multiply: impl FnOnce([&Square<f64>; 2], &mut Square<f64>) -> Result<()>) -> Result<Sample> {
        let before = self.sample.read(&self.cpu, self.c.view())?;
        let seconds = timed(|| multiply(self.inputs.each_ref(), &mut self.c))?;
        Ok([seconds, self.sample.judge(&before, &self.sample.read(&self.cpu, self.c.view())?)?])
    }
}

pub fn beside_xt(blas: &Handle, order: usize, is_pinned: bool, rounds: usize) -> Outcome {
    require_device_memory(blas, 3 * 8 * order * order)?;
    let xt = Xt::new(blas).map_err(Missing::not_run)?;
    let (mut product, mut tiles) = (Product::new(order, is_pinned.then_some(blas))?, Tiles::new(blas, None));
    product.time(|inputs, c| tiles.multiply(inputs, c))?;
    let small = [0, 1, 2].map(|operand| Square::new(1024, operand, false));
    let [a, b, c] = small;
    xt.multiply(512, [&a?, &b?], &mut c?).map_err(Missing::of_peer)?;

    // From ordinary memory a call takes seconds, beside which a first one's allocations are nothing.
    let block = best_block(order, |block| {
        let mut calls = (0..1 + usize::from(is_pinned)).map(|_| product.time(|ab, c| xt.multiply(block, ab, c)));
        calls.try_fold(f64::INFINITY, |least, sample| Ok(least.min(sample?[0])))
    });
    let block = block.map_err(Missing::of_peer)?;
    let samples = alternate(rounds.min(FEW_ROUNDS), |is_ours| match is_ours {
        true => Ok(product.time(|inputs, c| tiles.multiply(inputs, c))?),
        false => product.time(|inputs, c| xt.multiply(block, inputs, c)).map_err(Missing::of_peer),
    })?;
    Ok(measurement(samples, "cublasXtDgemm".into(), format!("{}; cublasXt in blocks of {block}", tiles.describe())))
}

/// The fastest of `order` and its halves. Smaller blocks overlap more and move more, so the search ends at the first
/// that is slower by more than noise could make it.
fn best_block(order: usize, mut seconds: impl FnMut(usize) -> Result<f64>) -> Result<usize> {
    let (mut best, mut least) = (order, f64::INFINITY);
    for block in (0..5).map(|halvings| order >> halvings) {
        match seconds(block)? {
            took if took < least => (best, least) = (block, took),
            took if took > 1.15 * least => break,
            _ => {}
        }
    }
    Ok(best)
}

/// A product of pinned matrices in `memory` bytes of the GPU, beside that of resident ones on the `f64` tensor cores.
pub fn product_in(blas: &Handle, order: usize, memory: usize, rounds: usize) -> Outcome {
    require_device_memory(blas, 3 * 8 * order * order + memory)?;
    let (mut product, mut tiles) = (Product::new(order, Some(blas))?, Tiles::new(blas, Some(memory)));
    let resident = |square: &Square<f64>| Matrix::from_view(blas, square.view());
    let (a, b, mut c) = (resident(&product.inputs[0])?, resident(&product.inputs[1])?, resident(&product.c)?);
    let tile = ..tiles.runtime.tile_size();
    blas.precompile(|blas| {
        blas.gemm(1.0, a.block(tile, tile)?, b.block(tile, tile)?, 1.0, c.view_mut().block(tile, tile)?)
    })?;
    let blas = &warpblas::internal::without_residues(blas.clone());
    blas.precompile(|blas| blas.gemm(1.0, &a, &b, 1.0, &mut c))?;
    let samples = alternate(rounds.min(FEW_ROUNDS), |is_ours| {
        if is_ours {
            return Ok(product.time(|inputs, c| tiles.multiply(inputs, c))?);
        }
        let before = product.sample.read(blas, c.view())?;
        let seconds = timed(|| Ok(blas.gemm(1.0, &a, &b, 1.0, &mut c).and_then(|()| blas.synchronize())?))?;
        Ok([seconds, product.sample.judge(&before, &product.sample.read(blas, c.view())?)?])
    })?;
    Ok(measurement(samples, "our gemm".into(), format!("pinned; {}", tiles.describe())))
}

/// A positive definite matrix on the GPU.
struct Resident<T> {
    values: Square<T>,
    original: Matrix<T>,
    a: Matrix<T>,
    blas: Handle,
}

impl<T: Real> Resident<T> {
    fn new(blas: &Handle, order: usize) -> Outcome<Self> {
        Square::<T>::require_room(order, 1)?;
        require_device_memory(blas, 3 * size_of::<T>() * order * order)?;
        let values = Square::new(order, 0, true)?;
        let (original, a) = (Matrix::from_view(blas, values.view())?, Matrix::zeros(blas, order, order)?);
        let mut resident = Self { values, original, a, blas: blas.clone() };
        resident.time_ours()?;
        Ok(resident)
    }

    fn time(&mut self, factor: impl FnOnce(&mut Matrix<T>) -> Result<()>) -> Result<Sample> {
        self.blas.copy(&self.original, &mut self.a)?;
        self.blas.synchronize()?;
        Ok([timed(|| factor(&mut self.a))?, judge_factor(&self.blas, &self.values, self.a.view())?])
    }

    fn time_ours(&mut self) -> Result<Sample> {
        let blas = self.blas.clone();
        self.time(|a| Ok(blas.cholesky(a.view_mut().lower())?))
    }
}

pub fn beside_cusolver<T: Real>(blas: &Handle, order: usize, rounds: usize) -> Outcome {
    let mut resident = Resident::<T>::new(blas, order)?;
    let peer = Potrf::new(blas, &resident.a).map_err(Missing::not_run)?;
    resident.time(|a| peer.factor(a)).map_err(Missing::of_peer)?;
    let samples = alternate(rounds, |is_ours| match is_ours {
        true => Ok(resident.time_ours()?),
        false => resident.time(|a| peer.factor(a)).map_err(Missing::of_peer),
    })?;
    let kernels = blas.explain(|blas| blas.cholesky(resident.a.view_mut().lower()))?;
    Ok(Measurement { kernels, ..measurement(samples, format!("cusolverDn{}", peer.name), "resident".into()) })
}

/// The factor of a pinned matrix in `memory` bytes of the GPU, beside the rate on a smaller, resident one.
pub fn factor_in(blas: &Handle, [order, resident_order]: [usize; 2], memory: usize, rounds: usize) -> Outcome {
    Square::<f64>::require_room(order + resident_order / 2, 1)?;
    let plain = warpblas::internal::without_residues(blas.clone());
    let (mut resident, mut tiles) = (Resident::<f64>::new(&plain, resident_order)?, Tiles::new(blas, Some(memory)));
    let (mut a, cpu) = (Square::<f64>::new(order, 0, true)?.pinned(blas)?, Handle::new(&Device::cpu())?);
    let mut factor = |a: &mut Square<f64>, order: usize| {
        let part = a.view_mut().block(..order, ..order)?.lower();
        timed(|| tiles.run(|scope| scope.cholesky(scope.output("a", part)?)))
    };
    // Three tiles to a side load every kernel.
    factor(&mut a, order.min(3 * 2048))?;
    let samples = alternate(rounds.min(FEW_ROUNDS), |is_ours| {
        if is_ours {
            a.reset();
            return Ok([factor(&mut a, order)?, judge_factor(&cpu, &a, a.view())?]);
        }
        // The budget has emptied the pool, and the card has idled while its result was checked.
        resident.time_ours()?;
        let [seconds, error] = resident.time_ours()?;
        Ok([seconds * (order as f64 / resident_order as f64).powi(3), error])
    })?;
    Ok(measurement(samples, format!("our potrf at {resident_order}"), format!("pinned; {}", tiles.describe())))
}

fn require_device_memory(blas: &Handle, bytes: usize) -> Outcome<()> {
    blas.device().trim();
    match blas.device().total_memory() {
        Some(total) if total / 8 * 7 >= bytes => Ok(()),
        _ => Err(Missing::not_run(format_args!("needs {} GiB of the GPU's memory", bytes >> 30))),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_search_for_a_block_goes_on_past_a_near_tie() {
        let mut seconds = [4.0, 4.2, 3.0, 5.0].into_iter();
        assert_eq!(super::best_block(64, |_| Ok(seconds.next().expect("it has ended"))).unwrap(), 16);
    }
}
