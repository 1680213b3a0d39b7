//! A long run must not grow.

use std::time::Instant;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use warpblas::{BatchMut, BatchRef, DeviceScalar, Engine, Handle, Matrix, Side, internal};

use super::contexts::on_fresh_device;
use super::{Checked, filled, require_all, sibling};
use crate::expect::equal;
use crate::{Context, Failure};

const LARGEST: usize = 48;
const MIB: usize = 1 << 20;

/// What a process holds, in bytes and in kernels.
#[derive(Clone, Copy, Debug)]
struct Footprint {
    resident: usize,
    device: usize,
    pool: usize,
    kernels: usize,
}

impl Footprint {
    fn of(blas: &Handle) -> Checked<Self> {
        blas.synchronize()?;
        let status = std::fs::read_to_string("/proc/self/status").map_err(|_| Failure::skip("needs Linux's /proc"))?;
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
        let kilobytes: usize = kilobytes.and_then(|text| text.parse().ok()).ok_or("the process has no VmRSS")?;
        let (device, usage) = (blas.device(), blas.device().memory_usage());
        let driver = internal::driver_of(device).ok_or("the device has no driver")?;
        Ok(Self {
            resident: kilobytes << 10,
            device: driver.properties().memory_bytes - driver.free_bytes()?,
            pool: usage.in_use + usage.cached,
            kernels: internal::compiled_kernels(device),
        })
    }
}

/// Calls of many routines and shapes, and now and then a new buffer, stream, event or graph.
fn churn(blas: &Handle, calls: usize, random: &mut SmallRng) -> Checked {
    let (ones, mut c) = (filled(blas, LARGEST, LARGEST, 1.0)?, filled(blas, LARGEST, LARGEST, 0.0)?);
    let mut norm = DeviceScalar::zero(blas)?;
    for _ in 0..calls {
        let [m, n, k] = [(); 3].map(|()| random.random_range(1..=LARGEST));
        let (a, b, mut out) = (ones.block(..m, ..k)?, ones.block(..k, ..n)?, c.view_mut().block(..m, ..n)?);
        match random.random_range(0..2000) {
            0 => blas.replay(&blas.capture(|blas| blas.gemm(1.0, a, b, 0.0, out))?),
            1 => sibling(blas)?.gemm(1.0, a, b, 0.0, out),
            2..10 => blas.record_event().map(drop),
            10..50 => {
                let (left, right) = (BatchRef::from_list([a, a])?, BatchRef::repeat(b, 2));
                let mut other = Matrix::zeros(blas, LARGEST, n)?;
                let outputs = BatchMut::from_list([out, other.view_mut().block(..m, ..)?])?;
                blas.gemm_batched(1.0, left, right, 0.0, outputs)
            }
            50..90 => blas.trmm(Side::Left, 0.5, ones.block(..m, ..m)?.lower(), out),
            90..200 => Matrix::from_view(blas, a).map(drop),
            200..400 => blas.nrm2_into(a.col(0)?, &mut norm),
            400..800 => blas.gemv(1.0, a, b.col(0)?, 0.0, out.col(0)?),
            800..1400 => blas.axpby(&norm, ones.block(..m, ..n)?, 0.0, &mut out),
            _ => blas.gemm(1.0, a, b, 0.0, out),
        }?;
    }
    blas.gemm(1.0, &ones, &ones, 0.0, &mut c)?;
    require_all("the last product", blas, &c, LARGEST as f32)
}

/// The same calls, few enough for the emulator, which can tell exactly what is left of them.
pub(super) fn leftovers(context: &Context) -> Checked {
    let (blas, emulator) = (&context.handle, context.emulator.as_ref().ok_or("the GPU is not emulated")?);
    let before = emulator.live();
    blas.device().set_cache_limit(MIB);
    churn(&sibling(blas)?, if context.quick { 300 } else { 3000 }, &mut SmallRng::seed_from_u64(context.seed))?;
    context.note(format!("{} kernels", internal::compiled_kernels(blas.device())));
    blas.device().trim();
    equal("what the driver holds", emulator.live(), before)
}

pub(super) fn million_calls(context: &Context) -> Checked {
    let calls = if context.quick { 100_000 } else { 1_000_000 };
    on_fresh_device(context, |blas| {
        // cuBLAS loads kernels as it sees fit, which would count as growth.
        let (blas, start) = (blas.with_engine(Engine::Native)?, Instant::now());
        let mut random = SmallRng::seed_from_u64(context.seed);
        churn(&blas, calls / 5, &mut random)?;
        let early = Footprint::of(&blas)?;
        churn(&blas, calls - calls / 5, &mut random)?;
        let late = Footprint::of(&blas)?;
        let summary = format!("{calls} calls in {:.1?}: {early:?} after a fifth, {late:?} at the end", start.elapsed());
        context.note(&summary);
        // A leak of 16 bytes a call is 12 MiB.
        let is_flat = late.resident <= early.resident + 8 * MIB
            && late.device <= early.device + 4 * MIB
            && late.pool <= early.pool + MIB;
        if is_flat && late.kernels <= early.kernels + 2 && late.kernels <= 64 { Ok(()) } else { Err(summary.into()) }
    })
}
