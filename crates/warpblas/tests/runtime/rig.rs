//! What the tests share.

use std::fmt::Debug;
use std::sync::Arc;

use warpblas::internal::driver::Driver;
use warpblas::internal::driver::emulated::{Architecture, Config, Emulated, Live};
use warpblas::{Device, ErrorKind, Handle, Layout, Result, internal};

/// An emulated GPU of a test's own, and a handle on it.
pub struct Rig {
    pub blas: Handle,
    pub device: Device,
    pub driver: Arc<Emulated>,
}

impl Rig {
    pub fn new(seed: u64) -> Self {
        Self::with_memory(seed, 64 << 20)
    }

    pub fn with_memory(seed: u64, memory_bytes: usize) -> Self {
        let config = Config { architecture: Architecture::Sm90, multiprocessors: 2, memory_bytes, seed };
        let (device, driver) = internal::emulated_device(config);
        Self { blas: Handle::new(&device).unwrap(), device, driver }
    }

    /// A handle on a new stream.
    pub fn handle(&self) -> Handle {
        Handle::new(&self.device).unwrap()
    }

    /// How many streams, events, graphs and kernels `body` makes, destroyed ones included. They are numbered in turn.
    pub fn things_made_by(&self, body: impl FnOnce()) -> u64 {
        let next_id = || {
            let stream = self.driver.create_stream().unwrap();
            // SAFETY: the stream has just been made.
            unsafe { self.driver.destroy_stream(stream) }.unwrap();
            stream.0
        };
        let before = next_id();
        body();
        next_id() - before - 1
    }

    /// Once all else of the device's has been dropped: nothing is left, and no work has faulted.
    #[track_caller]
    pub fn finish(self) {
        let Self { blas, device, driver } = self;
        drop(blas);
        assert_eq!(device.memory_usage().in_use, 0);
        drop(device);
        assert_eq!(driver.live(), Live::default());
        driver.free_bytes().unwrap();
    }
}

/// A handle on which even a small trmm takes workspace and two launches, as a large one does.
pub fn as_if_large(blas: &Handle) -> Handle {
    internal::forcing(blas.clone(), "gemm_fma")
}

pub fn cpu() -> Handle {
    Handle::new(&Device::cpu()).unwrap()
}

/// Runs `test` on the CPU and on an emulated GPU, which it must leave clean.
pub fn on_both(test: impl Fn(&Handle) -> Result<()>) -> Result<()> {
    test(&cpu())?;
    let rig = Rig::new(1);
    test(&rig.blas)?;
    Handle::release_defaults();
    rig.finish();
    Ok(())
}

/// The error's text, which must be of this kind.
#[track_caller]
pub fn refused<T: Debug>(outcome: Result<T>, kind: ErrorKind) -> String {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error.to_string()
}

/// Small integers, so that sums of products are exact in any order.
pub fn integers(len: usize, salt: usize) -> Vec<f32> {
    (0..len).map(|i| (((i + 1000 * salt).wrapping_mul(0x9e37_79b9) >> 13) % 9) as f32 - 4.0).collect()
}

/// Where a layout's elements are, row after row.
pub fn places(layout: Layout) -> impl Iterator<Item = usize> {
    let place = move |i: usize, j: usize| {
        layout.offset().wrapping_add_signed(i as isize * layout.row_stride() + j as isize * layout.col_stride())
    };
    (0..layout.rows()).flat_map(move |i| (0..layout.cols()).map(move |j| place(i, j)))
}
