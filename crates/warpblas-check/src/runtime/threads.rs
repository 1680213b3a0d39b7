//! Many threads and streams.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use warpblas::{Handle, Matrix, MemoryKind};

use super::{Checked, filled, in_parallel, require_all, require_elements, sibling, slow_order};
use crate::Context;
use crate::expect::equal;

/// A matrix with one 1 or -1 in each row and column, as that entry of each column. Products of these are
/// exact, do not commute and lose nothing, so one step out of order shows at the end.
#[derive(Clone)]
struct SignedPermutation(Vec<(usize, f32)>);

impl SignedPermutation {
    fn random(order: usize, random: &mut SmallRng) -> Self {
        let mut columns: Vec<_> = (0..order).map(|row| (row, if random.random() { 1.0 } else { -1.0 })).collect();
        columns.shuffle(random);
        Self(columns)
    }

    fn times(&self, right: &Self) -> Self {
        Self(right.0.iter().map(|&(row, sign)| (self.0[row].0, self.0[row].1 * sign)).collect())
    }

    /// Counted down the columns.
    fn element(&self, index: usize) -> f32 {
        let (row, sign) = self.0[index / self.0.len()];
        if row == index % self.0.len() { sign } else { 0.0 }
    }
}

/// A matrix, and what it would hold if every call had finished before the next.
struct Tracked {
    matrix: Matrix<f32>,
    model: SignedPermutation,
}

impl Tracked {
    fn check(&self, blas: &Handle) -> Checked {
        require_elements("a shared matrix", &self.matrix.to_col_major(blas)?, |i| self.model.element(i))
    }

    /// Multiplies it by `left`, in one of several ways and on any of `handles`, with no wait.
    fn step(&mut self, left: &Self, handles: &[Handle], random: &mut SmallRng) -> Checked {
        let [first, second, third] = [(); 3].map(|()| &handles[random.random_range(0..handles.len())]);
        let mut product = Matrix::zeros(first, left.matrix.rows(), left.matrix.rows())?;
        let mut multiply = |blas: &Handle| blas.gemm(1.0, &left.matrix, &self.matrix, 1.0, &mut product);
        if random.random_ratio(1, 8) { second.replay(&first.capture(multiply)?) } else { multiply(second) }?;
        if random.random() {
            third.copy(&product, &mut self.matrix)?;
        } else {
            self.matrix = product;
        }
        self.model = left.model.times(&self.model);
        Ok(())
    }
}

/// Threads take turns on a few matrices under ordinary locks, which they release as soon as the work is queued.
pub(super) fn shared_buffers(context: &Context) -> Checked {
    const MATRICES: usize = 5;
    let (blas, order) = (&context.handle, slow_order(context));
    let steps = if order > 16 { 400 } else { 24 } / if context.quick { 2 } else { 1 };
    if context.emulator.is_some() {
        // Reuse is a part of what is tested.
        blas.device().set_cache_limit(1 << 20);
    }
    let mut random = SmallRng::seed_from_u64(context.seed);
    let track = |_| -> Checked<_> {
        let model = SignedPermutation::random(order, &mut random);
        let elements: Vec<f32> = (0..order * order).map(|i| model.element(i)).collect();
        Ok(RwLock::new(Tracked { matrix: Matrix::from_col_major(blas, order, order, &elements)?, model }))
    };
    let shared = (0..MATRICES).map(track).collect::<Checked<Vec<_>>>()?;
    // Two threads that each hold one matrix while they wait for the other's would deadlock.
    let choosing = Mutex::new(());

    in_parallel(4, |thread| {
        let mut random = SmallRng::seed_from_u64(context.seed ^ (thread as u64 + 1));
        let mut handles = [sibling(blas)?, sibling(blas)?, blas.clone()];
        for _ in 0..steps {
            let written = random.random_range(0..MATRICES);
            let read = (written + random.random_range(1..MATRICES)) % MATRICES;
            let turn = choosing.lock();
            let (left, mut right) = (shared[read].read(), shared[written].write());
            drop(turn);
            right.step(&left, &handles, &mut random)?;
            match random.random_range(0..16) {
                0 => left.check(&handles[1])?,
                1 => equal("a sum of magnitudes", handles[0].asum(right.matrix.elements())?, order as f32)?,
                2 | 3 => handles[0] = sibling(blas)?,
                _ => {}
            }
        }
        Ok(())
    })?;
    shared.iter().try_for_each(|tracked| tracked.read().check(blas))
}

/// Each of two threads fills A with its own number `t`, and multiplies by 64x64 ones.
pub(super) fn own_streams(context: &Context) -> Checked {
    let ones = filled(&context.handle, 64, 64, 1.0)?;
    let rounds = if context.emulator.is_some() { 2 } else { 200 };
    in_parallel(2, |thread| {
        let blas = sibling(&context.handle)?;
        let (mut a, mut c) = (Matrix::zeros(&blas, 64, 64)?, Matrix::zeros(&blas, 64, 64)?);
        (0..rounds).map(|round| (2 * round + thread + 1) as f32).try_for_each(|t| {
            blas.axpby(t, &ones, 0.0, &mut a)?;
            blas.gemm(1.0, &a, &ones, 0.0, &mut c)?;
            require_all("c", &blas, &c, 64.0 * t)
        })
    })
}

/// Polls only when it is woken, so a lost wake-up is a failure.
fn block_on(future: impl Future<Output = warpblas::Result<()>>) -> Checked {
    const PATIENCE: Duration = Duration::from_secs(120);
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (Waker::from(Arc::new(Unpark(std::thread::current()))), pin!(future));
    loop {
        if let Poll::Ready(outcome) = future.as_mut().poll(&mut std::task::Context::from_waker(&waker)) {
            return Ok(outcome?);
        }
        let start = Instant::now();
        std::thread::park_timeout(PATIENCE);
        if start.elapsed() >= PATIENCE {
            return Err("a future was never woken".into());
        }
    }
}

pub(super) fn futures(context: &Context) -> Checked {
    let order = slow_order(context);
    let ones = filled(&context.handle, order, order, 1.0)?;
    in_parallel(3, |_| {
        let blas = sibling(&context.handle)?;
        let (mut c, mut seen) =
            (Matrix::zeros(&blas, order, order)?, Matrix::zeros_in(&blas, 1, 1, MemoryKind::Pinned)?);
        let start = blas.record_event()?;
        for round in 1..=3 {
            (0..4).try_for_each(|_| blas.gemm(1.0, &ones, &ones, 1.0, &mut c))?;
            blas.copy(c.block(..1, ..1)?, &mut seen)?;
            let end = blas.record_event()?;
            block_on(if round == 2 { end.clone().into_future() } else { blas.completion() })?;
            equal("whether an awaited event is reached", end.is_reached()?, true)?;
            // SAFETY: the host can reach pinned memory, and the work that writes it has been awaited.
            equal("an awaited result", unsafe { *seen.view().as_ptr() }, (4 * round * order) as f32)?;
            equal("whether time has passed", end.elapsed_since(&start)? > Duration::ZERO, true)?;
        }
        Ok(())
    })
}
