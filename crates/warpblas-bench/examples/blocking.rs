//! Times the panels of LU and QR, and whole factorisations that are cut up in several ways, for tuning `Blocking`.
//!
//! Each time is the least of three calls, after a first that compiles. The host's is how long it took to queue that
//! call.

use std::time::Instant;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use warpblas::internal::blocking;
use warpblas::internal::kernels::Blocking;
use warpblas::{Device, DeviceScalar, Handle, Layout, Matrix, Real, Result, Vector};

fn main() -> Result<()> {
    let blas = Handle::new(&Device::cuda(0)?)?;
    report::<f64>(&blas, &[2048, 8192, 16384])?;
    report::<f32>(&blas, &[8192, 16384])
}

fn report<T: Real>(blas: &Handle, orders: &[usize]) -> Result<()> {
    let mut random = SmallRng::seed_from_u64(0);
    let noise: Vec<_> = (0..1 << 23).map(|_| T::from_re_im(random.random_range(-1.0..1.0), 0.0)).collect();
    let (noise, one) = (Vector::from_slice(blas, &noise)?, Vector::from_slice(blas, &[T::from_re_im(1.0, 0.0)])?);
    let time = |name: &str, [rows, cols]: [usize; 2], cut: Blocking| {
        let (blas, mut a) = (blocking(blas.clone(), cut), Matrix::<T>::zeros(blas, rows, cols)?);
        let (mut pivots, mut tau, mut status) =
            (Vector::zeros(&blas, cols)?, Vector::zeros(&blas, cols)?, DeviceScalar::zero(&blas)?);
        let mut best = [f64::INFINITY; 2];
        for _ in 0..4 {
            blas.copy(noise.view().as_matrix(Layout::strided(rows, cols, 1, 251))?, &mut a)?;
            if name == "cholesky" {
                blas.axpy(T::from_re_im(rows as f64, 0.0), one.view().strided(0, rows, 0)?, a.view_mut().diagonal())?;
            }
            let (start, queued) = (blas.record_event()?, Instant::now());
            match name {
                "lu" => blas.lu_into(&mut a, &mut pivots, &mut status),
                "qr" => blas.qr(&mut a, &mut tau),
                _ => blas.cholesky_into(a.view_mut().lower(), &mut status),
            }?;
            let (host, end) = (queued.elapsed(), blas.record_event()?);
            end.synchronize()?;
            let times = [end.elapsed_since(&start)?, host].map(|time| time.as_secs_f64() * 1e6);
            best = if times[0] < best[0] { times } else { best };
        }
        let [gpu, host] = best;
        println!(
            "{name} {} {rows}x{cols}: {gpu:.0} us, {:.2} a column; host {host:.0} us; {cut:?}",
            T::NAME,
            gpu / cols as f64
        );
        Ok(())
    };
    let plain = Blocking { panel: None, block: 512, looks_ahead: false, swapped_at_once: 2048 };
    for rows in [128, 512, 2048, 8192, 16384, 32768] {
        [16, 64, 128]
            .into_iter()
            .try_for_each(|cols| time("lu", [rows, cols], Blocking { panel: Some(cols), ..plain }))?;
        [16, 32, 128].into_iter().try_for_each(|cols| time("qr", [rows, cols], plain))?;
    }
    for &order in orders {
        let ahead = |block| Blocking { block, looks_ahead: true, ..plain };
        let panels = [32, 64, 128].map(|width| Blocking { panel: Some(width), ..plain });
        let others = [plain, Blocking { swapped_at_once: 256, ..plain }, ahead(256), ahead(512), ahead(1024)];
        others.into_iter().chain(panels).try_for_each(|cut| time("lu", [order; 2], cut))?;
        let cuts = [plain, Blocking { block: if order < 8192 { 128 } else { 1024 }, ..plain }, ahead(256), ahead(512)];
        cuts.into_iter().try_for_each(|cut| time("qr", [order; 2], cut))?;
        [plain, ahead(256), ahead(512), ahead(1024)]
            .into_iter()
            .try_for_each(|cut| time("cholesky", [order; 2], cut))?;
    }
    Ok(())
}
