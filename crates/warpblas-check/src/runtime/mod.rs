//! Handles, streams, graphs and memory. All values are small integers, so results are compared exactly.

mod contexts;
mod endurance;
mod graphs;
mod memory;
mod threads;

use warpblas::{Handle, Matrix, Stream};

use crate::expect::equal;
use crate::{Case, Context, Failure, Need};

type Checked<T = ()> = Result<T, Failure>;

pub(crate) fn cases() -> Vec<Case> {
    let case = |name: &str, run: fn(&Context) -> Checked| Case::new(format!("runtime/{name}"), run);
    // Those that make a CUDA context run alone, since making or destroying one holds up all other work.
    vec![
        case("threads/shared-buffers", threads::shared_buffers),
        case("threads/own-streams", threads::own_streams),
        case("threads/futures", threads::futures),
        case("threads/contexts", contexts::changing).needs(Need::RealGpu).needs(Need::Solitude),
        case("graphs/first-call", graphs::first_call).needs(Need::Solitude),
        case("graphs/workspace", graphs::workspace),
        case("graphs/other-streams", graphs::other_streams),
        case("graphs/amid-work", graphs::amid_work),
        case("graphs/joined", graphs::joined).needs(Need::Gpu),
        case("memory/pinned", |context| memory::on_host(context, warpblas::MemoryKind::Pinned)),
        case("memory/unified", |context| memory::on_host(context, warpblas::MemoryKind::Unified)),
        case("memory/strided-transfers", memory::strided_transfers),
        case("memory/limit", memory::limit).needs(Need::Gpu).needs(Need::Solitude),
        case("memory/leftovers", endurance::leftovers).needs(Need::Emulator),
        case("memory/million-calls", endurance::million_calls).needs(Need::RealGpu).needs(Need::Solitude),
    ]
}

/// A handle like `blas` on a new stream.
fn sibling(blas: &Handle) -> warpblas::Result<Handle> {
    blas.with_stream(Stream::new(blas.device())?)
}

/// The order of a matrix whose products last long enough on this device for a missing wait to show.
fn slow_order(context: &Context) -> usize {
    if context.handle.device().raw_context().is_some() { 512 } else { 16 }
}

/// A handle on which even a small trmm takes workspace, as a large one does.
fn as_if_large(blas: &Handle) -> Handle {
    warpblas::internal::forcing(blas.clone(), "gemm_fma")
}

fn filled(blas: &Handle, rows: usize, cols: usize, value: f32) -> warpblas::Result<Matrix<f32>> {
    Matrix::from_col_major(blas, rows, cols, &vec![value; rows * cols])
}

fn require_elements(what: &str, actual: &[f32], expected: impl Fn(usize) -> f32) -> Checked {
    match (0..actual.len()).find(|&i| actual[i] != expected(i)) {
        Some(i) => equal(&format!("element {i} of {what}"), actual[i], expected(i)),
        None => Ok(()),
    }
}

fn require_all(what: &str, blas: &Handle, matrix: &Matrix<f32>, expected: f32) -> Checked {
    require_elements(what, &matrix.to_col_major(blas)?, |_| expected)
}

/// Runs `work` on `count` threads, each with its number.
fn in_parallel(count: usize, work: impl Fn(usize) -> Checked + Sync) -> Checked {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|number| scope.spawn(move || work(number))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
