//! Kernels with a fault that can be switched on and off.

use std::cell::RefCell;
use std::panic::Location;

use warpblas_emu::{Fault, FaultKind};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Target};

use crate::bench::{Bench, matrix_map};

thread_local! {
    static BLAMED: RefCell<Vec<&'static Location<'static>>> = const { RefCell::new(Vec::new()) };
}

/// Marks its line as one that the fault may be reported at. A race has two.
#[track_caller]
pub fn blame<T>(value: T) -> T {
    let line = Location::caller();
    BLAMED.with_borrow_mut(|lines| lines.push(line));
    value
}

/// What a planted kernel is given.
pub struct Kit {
    /// Whether to leave the fault out.
    pub mended: bool,
    /// 8 KiB of zeros.
    pub zeros: Global,
    /// 8 KiB that nothing has written.
    pub fresh: Global,
    /// The same two, as 64 x 64 halves in one box.
    pub zeros_tensor: Tensor,
    pub fresh_tensor: Tensor,
    /// 8 KiB, and all the shared memory unless the kernel takes more.
    pub tile: Shared,
}

impl Kit {
    /// Does what the faulty kernel forgets.
    pub fn mend(&self, fix: impl FnOnce()) {
        if self.mended {
            fix();
        }
    }

    pub fn either<T>(&self, right: T, wrong: T) -> T {
        if self.mended { right } else { wrong }
    }
}

/// Runs one cluster in several orders. Each must catch the fault at a blamed line, and pass the mended kernel.
#[track_caller]
pub fn assert_caught(kind: FaultKind, [cluster, threads]: [u32; 2], body: impl Fn(&Kit)) -> Fault {
    assert_caught_in_grid(kind, [cluster, cluster, threads], body)
}

/// The same for a grid of any size.
#[track_caller]
pub fn assert_caught_in_grid(kind: FaultKind, [blocks, cluster, threads]: [u32; 3], body: impl Fn(&Kit)) -> Fault {
    let run = |bench: &mut Bench, mended| {
        let header = Header { cluster, ..Header::new("planted", Target::Sm90a, threads) };
        let kernel = kernel(header, |args: Param<[u64; 2]>| {
            let [zeros, fresh] = [0, 1].map(|i| Global::at(args.get(|args| &args[i])));
            let (zeros_tensor, fresh_tensor) = (Tensor::declare(), Tensor::declare());
            body(&Kit { mended, zeros, fresh, zeros_tensor, fresh_tensor, tile: Shared::allocate(8192, 1024) });
        });
        let buffers = [bench.upload(&[0u8; 8192]), bench.unwritten(8192)];
        let mut launch = Launch::new(blocks, &buffers);
        launch.tensor_maps.extend(buffers.map(|address| matrix_map(address, [64, 64], 64)));
        bench.run(kernel, &launch)
    };
    // One machine throughout: neither kernel may profit or suffer from what the other left behind.
    let mut bench = Bench::new(0);
    bench.gpu.loop_budget = 10_000;
    let mut last = None;
    for _ in 0..8 {
        assert_eq!(run(&mut bench, true), Ok(()), "the mended kernel");
        BLAMED.take();
        let fault = run(&mut bench, false).expect_err("the fault was not caught");
        let source = fault.place.expect("a running kernel's fault has a place").source;
        let is_blamed = BLAMED.take().iter().any(|at| (at.file(), at.line()) == (source.file(), source.line()));
        assert!(fault.kind == kind && is_blamed, "{fault}");
        last = Some(fault);
    }
    last.unwrap()
}

#[track_caller]
pub fn in_thread(thread: u32, body: impl FnOnce()) {
    when(thread_index().eq(thread), body);
}
