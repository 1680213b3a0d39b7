//! LU and QR of a pinned matrix that is larger than the GPU's budget, beside our own rate on a resident one.

use std::time::Instant;

use warpblas::tiles::Runtime;
use warpblas::{Handle, Transpose, VectorMut};

use super::{Data, Problem, Routine};
use crate::Result;
use crate::host_memory::Square;
use crate::measurement::{Measurement, Outcome};

/// One round, as it takes seconds.
pub fn measure(blas: &Handle, routine: Routine, [order, resident]: [usize; 2], memory: usize) -> Outcome {
    Square::<f64>::require_room(order + order / 8, 1)?;
    let mut data =
        Data::<f64>::new(Problem { routine, is_single: false, rows: resident, cols: resident, count: 1 }, blas)?;
    let plain = warpblas::internal::without_residues(blas.clone());
    let mut time = || data.time(|data| Ok(data.run(routine, &plain)?));
    let peer = time().and_then(|_| time())? * (order as f64 / resident as f64).powi(3);
    let of_peer = data.error()?;
    drop(data);

    let runtime = Runtime::on([blas.device().clone()]).with_engine(blas.engine()).with_memory(memory);
    let mut a = Square::<f64>::new(order, 0, false)?.pinned(blas)?;
    // Three tiles to a side load nearly every kernel.
    factor(&runtime, routine, &mut a, order.min(3 * runtime.tile_size()))?;
    a.reset();
    let (ours, error, note) = factor(&runtime, routine, &mut a, order)?;
    let (errors, peer_kernels) = (Some([error, of_peer]), vec![format!("our own at {resident}")]);
    Ok(Measurement {
        ours: vec![ours],
        peer: vec![peer],
        errors,
        peer_kernels,
        note: Some(note),
        ..Measurement::default()
    })
}

/// Factors the first rows and columns. It gives the seconds, the error of a solve with the factors, and the traffic.
fn factor(runtime: &Runtime, routine: Routine, a: &mut Square<f64>, order: usize) -> Result<(f64, f64, String)> {
    let (mut pivots, mut tau, chosen) = (vec![0; order], vec![0.0; order], [0, order / 2, order - 1]);
    let mut x: Vec<f64> = (0..order).map(|row| chosen.iter().map(|&col| a.original(row, col)).sum()).collect();
    let mut run = |x: Option<&mut [f64]>| {
        let a = a.view_mut().block(..order, ..order)?;
        let (pivots, tau) = (VectorMut::from_slice(&mut pivots), VectorMut::from_slice(&mut tau));
        runtime.scope(|scope| {
            let (a, pivots, tau) = (scope.output("a", a)?, scope.output("pivots", pivots)?, scope.output("tau", tau)?);
            match (routine, x.map(|x| scope.output("x", VectorMut::from_slice(x))).transpose()?) {
                (Routine::Lu, None) => scope.lu(a, pivots),
                (Routine::Lu, Some(x)) => scope.lu_solve(Transpose::No, a, pivots, x),
                (_, None) => scope.qr(a, tau),
                (_, Some(x)) => scope.qr_solve(Transpose::No, a, tau, x),
            }
        })
    };
    let start = Instant::now();
    let (counts, seconds) = (run(None)?.total(), start.elapsed().as_secs_f64());
    run(Some(&mut x))?;
    // The solution is ones in the chosen rows. Its error has the condition number in it.
    chosen.iter().for_each(|&row| x[row] -= 1.0);
    let error = x.iter().map(|x| x * x).sum::<f64>().sqrt();
    let [up, down] = [counts.bytes_uploaded, counts.bytes_downloaded].map(|bytes| bytes as f64 / f64::from(1 << 30));
    match error <= 1e-6 {
        true => Ok((seconds, error, format!("pinned; {up:.1} GiB up and {down:.1} down"))),
        false => Err(format!("a solve with the factors is wrong by {error:.1e}").into()),
    }
}

#[cfg(test)]
mod tests {
    use warpblas::Device;

    use super::*;

    #[test]
    fn factors_by_tiles_pass_their_check() {
        let runtime = Runtime::on([Device::cpu()]).with_tile_size(16);
        for routine in [Routine::Lu, Routine::Qr] {
            let (_, error, _) = factor(&runtime, routine, &mut Square::new(50, 0, false).unwrap(), 40).unwrap();
            assert!(error < 1e-10);
        }
    }
}
