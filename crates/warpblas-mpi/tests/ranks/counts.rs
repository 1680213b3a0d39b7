//! The bytes that a rank receives, and the memory that it takes. `--nocapture` prints the figures.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use warpblas::{Matrix, Result, Side};
use warpblas_mpi::mpi::collective::SystemOperation;
use warpblas_mpi::mpi::traits::{Communicator, CommunicatorCollectives};
use warpblas_mpi::{DistMatrix, Distribution, Grid};

use crate::rig::{Dice, cpu, on_ranks};

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(pointer: *mut u8, layout: Layout) -> *mut u8 {
    if !pointer.is_null() {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
    }
    pointer
}

// SAFETY: it leaves everything to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        count(unsafe { System.alloc(layout) }, layout)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        count(unsafe { System.alloc_zeroed(layout) }, layout)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn bytes_and_memory_stay_near_the_least() {
    const ORDER: usize = 1536;
    const BLOCK: usize = 32;
    on_ranks(&[4, 16], |world| {
        let (grid, side) = (Grid::new(world)?, f64::from(world.size()).sqrt());
        let mut dice = Dice(world.rank() as u64);
        let mut random = |order: usize, diagonal: f64| {
            let mut a = DistMatrix::zeros(&grid, Distribution::new(order, order, BLOCK))?;
            grid.fill(&mut a, |row, col| dice.value::<f64>() + if row == col { diagonal } else { 0.0 }).map(|()| a)
        };
        let (a, mut c, mut positive) = (random(ORDER, 0.0)?, random(ORDER, 0.0)?, random(ORDER, ORDER as f64)?);
        // The CPU's product keeps a buffer of a fixed size for each thread, from its first large call on. What counts as
        // large depends on the processor, so the updater and this thread each make a call that is large on any.
        grid.gemm(1.0, &a, &a, 0.0, &mut c)?;
        let (blas, square) = (cpu(), Matrix::<f64>::zeros(&cpu(), 512, 512)?);
        blas.gemm(1.0, &square, &square, 0.0, &mut square.try_clone()?)?;

        let (mut general, mut pivots) = (random(ORDER, 0.0)?, vec![0; ORDER]);
        let measure = |name: &str, most_received: f64, call: &mut dyn FnMut() -> Result<()>| {
            let (held, received) = (HELD.load(Relaxed), grid.bytes_received());
            PEAK.store(held, Relaxed);
            call()?;
            let own = [(grid.bytes_received() - received) as f64, (PEAK.load(Relaxed) - held) as f64];
            let mut most = [0.0; 2];
            world.all_reduce_into(&own[..], &mut most[..], SystemOperation::max());
            let [received, memory] =
                [most[0] / ORDER as f64, most[1] / BLOCK as f64].map(|bytes| bytes * side / (8 * ORDER) as f64);
            if grid.rank() == 0 {
                println!(
                    "figure: {name} on {} ranks receives {received:.3} n^2/sqrt(p), and takes {memory:.2} n nb/sqrt(p)",
                    world.size()
                );
            }
            assert!(received <= most_received && memory <= 8.0, "{name}: {received}, {memory}");
            Ok(())
        };
        let summa = 2.0 * (1.0 - 1.0 / side);
        measure("gemm", 1.01 * summa, &mut || grid.gemm(1.0, &a, &a, 0.0, &mut c))?;
        measure("gemm of transposes", 2.01, &mut || grid.gemm(1.0, a.t(), a.t(), 0.0, &mut c))?;
        measure("cholesky", 1.5, &mut || grid.cholesky(positive.view_mut().lower()))?;
        measure("trsm", 1.5, &mut || grid.trsm(Side::Left, 1.0, positive.view().lower(), &mut c))?;
        measure("lu", 1.5, &mut || grid.lu(&mut general, &mut pivots))
    });
}
