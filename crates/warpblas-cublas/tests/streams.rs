//! The client's streams, captures and memory, on an emulated GPU that the test and the library share.

#![cfg(target_os = "linux")]

use std::any::Any;
use std::ffi::{CStr, CString, c_int};
use std::process::Command;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use tracing::{Event, Metadata, Subscriber, span};
use warpblas::internal::driver::emulated::{Emulated, Operation};
use warpblas::internal::driver::{Driver, StreamId};
use warpblas::{Device, MemoryKind, Result, f16, internal};
use warpblas_cublas as _;

unsafe extern "C" {
    fn cublasCreate_v2(handle: *mut u64) -> c_int;
    fn cublasDestroy_v2(handle: u64) -> c_int;
    fn cublasDotEx(
        handle: u64,
        n: c_int,
        x: u64,
        x_type: c_int,
        incx: c_int,
        y: u64,
        y_type: c_int,
        incy: c_int,
        result: u64,
        result_type: c_int,
        sum_type: c_int,
    ) -> c_int;
    fn cublasSetStream_v2(handle: u64, stream: u64) -> c_int;
    fn cublasSetWorkspace_v2(handle: u64, address: u64, bytes: usize) -> c_int;
    fn cublasSetPointerMode_v2(handle: u64, mode: c_int) -> c_int;
    fn cublasSasum_v2(handle: u64, n: c_int, x: u64, incx: c_int, result: u64) -> c_int;
    fn cublasLtMatmul(
        handle: u64,
        operation: u64,
        alpha: &f32,
        a: u64,
        a_layout: u64,
        b: u64,
        b_layout: u64,
        beta: &f32,
        c: u64,
        c_layout: u64,
        d: u64,
        d_layout: u64,
        algorithm: u64,
        workspace: u64,
        workspace_bytes: usize,
        stream: u64,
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

/// A call is traced while it holds its workspace. This keeps it there for long enough that another could come in.
#[derive(Default)]
struct Dawdler(parking_lot::Mutex<Vec<&'static str>>);

impl Subscriber for Dawdler {
    fn event(&self, _: &Event<'_>) {
        self.0.lock().push("in");
        std::thread::sleep(Duration::from_millis(100));
        self.0.lock().push("out");
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Loads the stand-in for cuBLASLt, and gives a way to call its functions of up to five integers and pointers.
fn load_cublaslt() -> impl Fn(&CStr, [u64; 5]) {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/libcublasLt.so.13");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/nvidia_lt.c");
    let options = ["-shared", "-fPIC", "-Wl,-soname,libcublasLt.so.13", "-o", path, source];
    assert!(Command::new("cc").args(options).status().unwrap().success());
    // SAFETY: the path is a C string, and the library has no constructor.
    let library = unsafe { libc::dlopen(CString::new(path).unwrap().as_ptr(), libc::RTLD_NOW) };
    // SAFETY: each is called with what it takes, and does not see the arguments after those.
    move |name, [a, b, c, d, e]| unsafe {
        let function: extern "C" fn(u64, u64, u64, u64, u64) -> c_int =
            std::mem::transmute(libc::dlsym(library, name.as_ptr()));
        assert_eq!(function(a, b, c, d, e), 0);
    }
}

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

    /// Its sum is an `f32` on the device first, beside the scratch and the counters of the kernel that makes it.
    fn a_half_result_is_captured_in_the_clients_workspace(&self) -> Result<()> {
        let (stream, workspace) = (self.new_stream()?, self.gpu.allocate(MemoryKind::Device, WORKSPACE_BYTES)?);
        let (x, result, len) = (self.memory, self.memory + 4 * LEN as u64, 2 * LEN);
        unsafe {
            std::slice::from_raw_parts_mut(x as *mut f16, len).fill(f16::from_f32(0.5));
            assert_eq!(cublasSetWorkspace_v2(self.handle, workspace, WORKSPACE_BYTES), 0);
            self.gpu.begin_capture(stream)?;
            assert_eq!(cublasDotEx(self.handle, len as c_int, x, 2, 1, x, 2, 1, result, 2, 0), 0);
            self.gpu.launch_graph(stream, self.gpu.end_capture(stream)?)?;
            self.gpu.synchronize(stream)?;
            assert_eq!(*(result as *const f16), f16::from_f32(len as f32 / 4.0));
        }
        Ok(())
    }

    /// An `f16` bias is widened into the workspace, beside the partial sums of a deep product.
    fn a_layer_is_captured_in_the_workspace_of_its_call(&self) -> Result<()> {
        let ([m, n, k], bytes, lt, stream) = ([200, 8, 4096], 4 << 20, load_cublaslt(), self.gpu.create_stream()?);
        let [inputs, bias, d] = [4 * m * k, 2 * m, 4 * m * n].map(|bytes| self.gpu.allocate(MemoryKind::Pinned, bytes));
        let (inputs, bias, d, workspace) = (inputs?, bias?, d?, self.gpu.allocate(MemoryKind::Device, bytes)?);
        let [a_layout, b_layout, d_layout] = [[m, k], [k, n], [m, n]].map(|layout| {
            let (mut made, [rows, cols]) = (0, layout.map(|number| number as u64));
            lt(c"cublasLtMatrixLayoutCreate", [&raw mut made as u64, 0, rows, cols, rows]);
            made
        });
        let mut operation = 0;
        lt(c"cublasLtMatmulDescCreate", [&raw mut operation as u64, 68, 0, 0, 0]);
        // The epilogue, the bias and its type.
        for (attribute, value, size) in [(7, 4, 4), (8, bias, 8), (26, 2, 4)] {
            lt(c"cublasLtMatmulDescSetAttribute", [operation, attribute, &raw const value as u64, size, 0]);
        }
        unsafe {
            self.gpu.begin_capture(stream)?;
            #[rustfmt::skip]
            let status = cublasLtMatmul(
                self.handle, operation, &1.0, inputs, a_layout, inputs, b_layout, &0.0, 0, d_layout, d, d_layout, 0,
                workspace, bytes, stream.0,
            );
            let graph = self.gpu.end_capture(stream)?;
            assert_eq!(status, 0);
            for value in [1.0, 2.0] {
                std::slice::from_raw_parts_mut(inputs as *mut f32, m * k).fill(value);
                std::slice::from_raw_parts_mut(bias as *mut f16, m).fill(f16::from_f32(value));
                self.gpu.launch_graph(stream, graph)?;
                self.gpu.synchronize(stream)?;
                let d = std::slice::from_raw_parts(d as *const f32, m * n);
                assert!(d.iter().all(|&sum| sum == k as f32 * value * value + value), "{d:?}");
            }
        }
        Ok(())
    }

    fn destroying_a_handle_waits_for_its_work(&self) -> Result<()> {
        let mut other = Client { handle: 0, ..*self };
        assert_eq!(
            unsafe { [cublasCreate_v2(&raw mut other.handle), cublasSetPointerMode_v2(other.handle, 1)] },
            [0; 2]
        );
        other.new_stream()?;
        other.fill(6.0);
        // The work is on a stream that the handle no longer has.
        assert_eq!(other.sum(), 0);
        let idle = other.new_stream()?;
        assert_eq!(unsafe { cublasDestroy_v2(other.handle) }, 0);
        assert_eq!(unsafe { *(self.memory as *const f32).add(LEN) }, 6.0 * LEN as f32);
        unsafe { self.gpu.destroy_stream(idle) }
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

    fn threads_take_turns_on_the_workspace_of_a_capture(&self) -> Result<()> {
        let (stream, workspace) = (self.new_stream()?, self.gpu.allocate(MemoryKind::Device, WORKSPACE_BYTES)?);
        let (dawdler, start) = (Arc::new(Dawdler::default()), Barrier::new(2));
        let sum = || {
            start.wait();
            assert_eq!(tracing::subscriber::with_default(Arc::clone(&dawdler), || self.sum()), 0);
        };
        unsafe {
            assert_eq!(cublasSetWorkspace_v2(self.handle, workspace, WORKSPACE_BYTES), 0);
            self.gpu.begin_capture(stream)?;
            std::thread::scope(|scope| drop([scope.spawn(sum), scope.spawn(sum)]));
            self.gpu.end_capture(stream)?;
        }
        assert_eq!(*dawdler.0.lock(), ["in", "out", "in", "out"]);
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
    client.a_half_result_is_captured_in_the_clients_workspace()?;
    client.a_layer_is_captured_in_the_workspace_of_its_call()?;
    client.destroying_a_handle_waits_for_its_work()?;
    client.a_call_waits_for_nothing_and_a_failed_one_says_so()?;
    client.memory_that_runs_out_after_the_first_launch_is_a_failed_call()?;
    client.threads_take_turns_on_the_workspace_of_a_capture()?;
    client.destroyed_streams_cost_a_bounded_amount()
}
