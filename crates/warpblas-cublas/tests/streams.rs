//! The client's streams, captures and memory, on an emulated GPU that the test and the library share.

#![cfg(target_os = "linux")]

use std::any::Any;
use std::ffi::c_int;

use warpblas::internal::driver::emulated::{Emulated, Operation};
use warpblas::internal::driver::{Driver, StreamId};
use warpblas::{Device, MemoryKind, Result, internal};
use warpblas_cublas as _;

unsafe extern "C" {
    fn cublasCreate_v2(handle: *mut u64) -> c_int;
    fn cublasSetStream_v2(handle: u64, stream: u64) -> c_int;
    fn cublasSetWorkspace_v2(handle: u64, address: u64, bytes: usize) -> c_int;
    fn cublasSetPointerMode_v2(handle: u64, mode: c_int) -> c_int;
    fn cublasSasum_v2(handle: u64, n: c_int, x: u64, incx: c_int, result: u64) -> c_int;
    fn cublasStrmv_v2(
        handle: u64,
        uplo: c_int,
        trans: c_int,
        diag: c_int,
        n: c_int,
        a: u64,
        lda: c_int,
        x: u64,
        incx: c_int,
    ) -> c_int;
    fn cublasCherkx(
        handle: u64,
        uplo: c_int,
        trans: c_int,
        n: c_int,
        k: c_int,
        alpha: u64,
        a: u64,
        lda: c_int,
        b: u64,
        ldb: c_int,
        beta: u64,
        c: u64,
        ldc: c_int,
    ) -> c_int;
}

/// Enough for several blocks, which need scratch and counters.
const LEN: usize = 20_000;
const WORKSPACE_BYTES: usize = 1 << 17;

struct Client<'a> {
    gpu: &'a Emulated,
    handle: u64,
    /// A vector, and then a result.
    memory: u64,
}

// SAFETY, throughout: the streams are live, and the memory is pinned and used by one stream at a time.
#[allow(clippy::undocumented_unsafe_blocks, reason = "one reason holds for all")]
impl Client<'_> {
    fn fill(&self, value: f32) {
        unsafe { std::slice::from_raw_parts_mut(self.memory as *mut f32, LEN + 1) }.fill(value);
    }

    fn sum(&self) -> c_int {
        unsafe { cublasSasum_v2(self.handle, LEN as c_int, self.memory, 1, self.memory + 4 * LEN as u64) }
    }

    fn result(&self, stream: StreamId) -> Result<f32> {
        unsafe { self.gpu.synchronize(stream).map(|()| *(self.memory as *const f32).add(LEN) / LEN as f32) }
    }

    fn new_stream(&self) -> Result<StreamId> {
        let stream = self.gpu.create_stream()?;
        assert_eq!(unsafe { cublasSetStream_v2(self.handle, stream.0) }, 0);
        Ok(stream)
    }

    fn the_first_call_is_captured_with_the_clients_workspace(&self) -> Result<()> {
        let (stream, workspace) = (self.new_stream()?, self.gpu.allocate(MemoryKind::Device, WORKSPACE_BYTES)?);
        let allocations = self.gpu.calls(Operation::Allocation);
        let graph = unsafe {
            assert_eq!(cublasSetWorkspace_v2(self.handle, workspace + 8, WORKSPACE_BYTES - 8), 0);
            self.gpu.begin_capture(stream)?;
            assert_eq!(self.sum(), 0);
            // A new stream takes the workspace away, and this GPU's graphs have no memory of their own.
            assert_eq!((cublasSetStream_v2(self.handle, stream.0), self.sum()), (0, 3));
            assert_eq!(self.gpu.calls(Operation::Allocation), allocations);
            // A result for the host cannot be captured, and the attempt spoils nothing.
            let mut on_host = 0f32;
            assert_eq!(cublasSetPointerMode_v2(self.handle, 0), 0);
            assert_eq!(cublasSasum_v2(self.handle, 1, self.memory, 1, &raw mut on_host as u64), 13);
            assert_eq!(cublasSetPointerMode_v2(self.handle, 1), 0);
            self.gpu.end_capture(stream)?
        };
        for value in [1.0, 2.0] {
            self.fill(value);
            unsafe { self.gpu.launch_graph(stream, graph) }?;
            assert_eq!(self.result(stream)?, value);
        }
        Ok(())
    }

    fn a_call_waits_for_nothing_and_a_failed_one_says_so(&self) -> Result<()> {
        let stream = self.new_stream()?;
        self.fill(3.0);
        assert_eq!(self.sum(), 0);
        // The emulator runs work only when it is waited for.
        self.fill(4.0);
        assert_eq!(self.result(stream)?, 4.0);
        self.gpu.fail(Operation::Launch, 0, 1);
        assert_eq!((self.sum(), self.sum()), (13, 0));
        self.result(stream).map(drop)
    }

    /// `ALLOC_FAILED` promises that nothing has changed, and beside NVIDIA's library the call is then made again.
    fn memory_that_runs_out_after_the_first_launch_is_a_failed_call(&self) -> Result<()> {
        let (stream, [one, a, c]) = (self.new_stream()?, [0, 256, 512].map(|offset| self.memory + offset));
        let herkx = || unsafe { cublasCherkx(self.handle, 0, 0, 2, 2, one, a, 2, a, 2, one, c, 2) };
        // It is a product and then a map, neither of which has been loaded.
        for (operation, nth, status) in [(Operation::Load, 0, 3), (Operation::Load, 1, 13), (Operation::Launch, 0, 13)]
        {
            self.gpu.starve(operation, nth, 1);
            assert_eq!(herkx(), status, "{operation:?} {nth}");
        }
        assert_eq!(herkx(), 0);
        unsafe { self.gpu.synchronize(stream) }
    }

    /// Each trmv passes its vector through the workspace, so two whose launches were mingled would mix them up.
    fn threads_take_turns_on_the_workspace_of_a_capture(&self) -> Result<()> {
        const ORDER: usize = 130;
        let (stream, workspace) = (self.new_stream()?, self.gpu.allocate(MemoryKind::Device, WORKSPACE_BYTES)?);
        let vector = |thread: usize| self.memory + (4 * ORDER * (ORDER + thread)) as u64;
        let elements = |thread| unsafe { std::slice::from_raw_parts_mut(vector(thread) as *mut f32, ORDER) };
        let (handle, zeros) = (self.handle, self.memory);
        let keep =
            move |x| assert_eq!(unsafe { cublasStrmv_v2(handle, 0, 0, 1, ORDER as _, zeros, ORDER as _, x, 1) }, 0);
        self.fill(0.0);
        (0..4).for_each(|thread| elements(thread).fill(thread as f32));
        unsafe {
            assert_eq!(cublasSetWorkspace_v2(self.handle, workspace, WORKSPACE_BYTES), 0);
            self.gpu.begin_capture(stream)?;
            std::thread::scope(|scope| {
                for x in (0..4).map(vector) {
                    scope.spawn(move || (0..50).for_each(|_| keep(x)));
                }
            });
            self.gpu.launch_graph(stream, self.gpu.end_capture(stream)?)?;
            self.gpu.synchronize(stream)?;
        }
        (0..4).for_each(|thread| assert_eq!(elements(thread), [thread as f32; ORDER]));
        Ok(())
    }

    /// The emulator stops for good if anything touches a destroyed stream.
    fn destroyed_streams_cost_a_bounded_amount(&self) -> Result<()> {
        let mut held = Vec::new();
        for _ in 0..132 {
            let stream = self.new_stream()?;
            self.fill(5.0);
            assert_eq!((self.sum(), self.result(stream)?), (0, 5.0));
            unsafe { self.gpu.destroy_stream(stream) }?;
            held.push(self.gpu.live().bytes);
        }
        assert_eq!(held[128], held[131]);
        self.new_stream()?;
        self.gpu.fail(Operation::Allocation, 0, u64::MAX);
        assert_eq!(self.sum(), 3);
        Ok(())
    }
}

#[test]
fn calls_keep_to_the_clients_stream() -> Result<()> {
    // SAFETY: this is the process's only test, and it has started no thread.
    unsafe { std::env::set_var("WARPBLAS_DEVICE", "emu:sm80") };
    let driver = internal::driver_of(&Device::open("emu:sm80")?).expect("it is a GPU");
    let gpu: &Emulated = (&*driver as &dyn Any).downcast_ref().expect("it is emulated");
    let mut client = Client { gpu, handle: 0, memory: gpu.allocate(MemoryKind::Pinned, 4 * (LEN + 1))? };
    // SAFETY: there is a place for the handle.
    assert_eq!(unsafe { [cublasCreate_v2(&raw mut client.handle), cublasSetPointerMode_v2(client.handle, 1)] }, [0; 2]);
    client.the_first_call_is_captured_with_the_clients_workspace()?;
    client.a_call_waits_for_nothing_and_a_failed_one_says_so()?;
    client.memory_that_runs_out_after_the_first_launch_is_a_failed_call()?;
    client.threads_take_turns_on_the_workspace_of_a_capture()?;
    client.destroyed_streams_cost_a_bounded_amount()
}
