//! The emulated driver: deferred streams, sticky faults, injected failures, limits and graphs.

use std::collections::BTreeSet;

use warpblas_core::{ErrorKind, Result};
use warpblas_driver::emulated::{Architecture, Config, Emulated, Live, Operation};
use warpblas_driver::{CopyRegion, Direction, Driver, EventId, FunctionId, MemoryKind, Start, StreamId};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

const MEMORY_BYTES: usize = 1 << 20;

/// Adds one to the `u32` at its parameter.
fn increment(target: Target) -> Kernel {
    kernel(Header::new("increment", target, 32), |args: Param<[u64; 1]>| {
        let counter = Global::at(args.get(|args| &args[0]));
        when(thread_index().eq(0), || counter.store(counter.load::<u32>() + 1));
    })
}

/// A driver, a stream, and a counter at zero.
///
/// The emulator checks ids and device addresses itself, so only host memory can make a call unsound.
struct Rig {
    gpu: Emulated,
    stream: StreamId,
    counter: u64,
    function: FunctionId,
}

#[allow(clippy::undocumented_unsafe_blocks, reason = "see above; `read` alone gives out host memory, and waits")]
impl Rig {
    fn new(seed: u64) -> Self {
        let architecture = Architecture::Sm80;
        let gpu = Emulated::new(Config { architecture, multiprocessors: 2, memory_bytes: MEMORY_BYTES, seed });
        let (stream, counter) = (gpu.create_stream().unwrap(), gpu.allocate(MemoryKind::Device, 4).unwrap());
        unsafe { gpu.zero(stream, counter, 4).and_then(|()| gpu.synchronize(stream)).unwrap() };
        Self { function: gpu.load(increment(Target::Sm75)).unwrap(), gpu, stream, counter }
    }

    fn add(&self, stream: StreamId, address: u64) -> Result<()> {
        unsafe { self.gpu.launch(stream, self.function, &Launch::new(1, &address), Start::Early) }
    }

    fn read(&self, stream: StreamId, address: u64) -> Result<u32> {
        let mut value = u32::MAX;
        let host = (&raw mut value).expose_provenance() as u64;
        unsafe {
            self.gpu.copy(stream, &CopyRegion::contiguous(Direction::DeviceToHost, address, host, 4))?;
            self.gpu.synchronize(stream)?;
        }
        Ok(value)
    }

    fn count(&self) -> u32 {
        self.read(self.stream, self.counter).unwrap()
    }

    fn copy(&self, source: u64, destination: u64) -> Result<()> {
        unsafe {
            self.gpu.copy(self.stream, &CopyRegion::contiguous(Direction::DeviceToDevice, source, destination, 4))
        }
    }

    fn finish(&self) -> Result<()> {
        unsafe { self.gpu.synchronize(self.stream) }
    }

    fn record(&self, timed: bool) -> Result<EventId> {
        unsafe { self.gpu.record_event(self.stream, timed) }
    }

    fn free(&self, kind: MemoryKind, address: u64) -> Result<()> {
        unsafe { self.gpu.free(kind, address) }
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, text: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "{:?}: {error}", error.kind());
}

#[test]
fn a_missing_wait_gives_a_result_that_depends_on_the_seed() {
    let outcomes = |waits: bool| -> BTreeSet<u32> {
        let outcome = |seed| {
            let rig = Rig::new(seed);
            let other = rig.gpu.create_stream().unwrap();
            rig.add(rig.stream, rig.counter).unwrap();
            let added = rig.record(false).unwrap();
            // SAFETY: the ids are live, and neither has to outlast its work.
            unsafe {
                if waits {
                    rig.gpu.wait_event(other, added).unwrap();
                }
                rig.gpu.destroy_event(added).unwrap();
                rig.gpu.destroy_stream(rig.stream).unwrap();
            }
            rig.read(other, rig.counter).unwrap()
        };
        (0..32).map(outcome).collect()
    };
    assert_eq!(outcomes(false), BTreeSet::from([0, 1]));
    assert_eq!(outcomes(true), BTreeSet::from([1]));
}

#[test]
fn host_memory_is_read_when_the_copy_runs_and_pitches_skip_the_padding() {
    let rig = Rig::new(0);
    let (matrix, mut host) = (rig.gpu.allocate(MemoryKind::Device, 20).unwrap(), [0u32; 4]);
    let pointer = &raw mut host;
    let one_run = CopyRegion::contiguous(Direction::HostToDevice, pointer.expose_provenance() as u64, matrix, 4);
    let region = CopyRegion { runs: 2, source_pitch: 8, destination_pitch: 16, ..one_run };
    // SAFETY: the array outlasts the wait, and no other thread can run the copy while it is written.
    unsafe {
        assert_fails(rig.gpu.copy(rig.stream, &CopyRegion { source_pitch: 3, ..region }), ErrorKind::Device, "pitch");
        rig.gpu.copy(rig.stream, &region).unwrap();
        pointer.write([1, 2, 3, 4]);
    }
    assert_eq!([0, 16].map(|offset| rig.read(rig.stream, matrix + offset).unwrap()), [1, 3]);
    assert_fails(rig.read(rig.stream, matrix + 4), ErrorKind::Device, "Unwritten");
}

#[test]
fn polling_ends_and_events_measure_time() {
    let rig = Rig::new(3);
    let start = rig.record(true).unwrap();
    (0..20).for_each(|_| rig.add(rig.stream, rig.counter).unwrap());
    let (end, untimed) = (rig.record(true).unwrap(), rig.record(false).unwrap());
    assert!(rig.gpu.executed_kernels().is_empty());
    // SAFETY: the ids are live.
    unsafe {
        assert_fails(rig.gpu.elapsed_seconds(start, end), ErrorKind::Device, "not yet reached");
        assert!((0..1000).position(|_| rig.gpu.is_reached(end).unwrap()).unwrap() > 0);
        assert!((0..1000).any(|_| rig.gpu.is_idle(rig.stream).unwrap()));
        assert!(rig.gpu.elapsed_seconds(start, end).unwrap() > 0.0);
        assert_fails(rig.gpu.elapsed_seconds(start, untimed), ErrorKind::Device, "not timed");
    }
    assert_eq!((rig.count(), rig.gpu.executed_kernels()), (20, vec!["increment".to_owned()]));
}

#[test]
fn a_long_queue_drains_by_itself() {
    let rig = Rig::new(0);
    (0..3000).for_each(|_| rig.add(rig.stream, rig.counter).unwrap());
    assert!(!rig.gpu.executed_kernels().is_empty());
    assert_eq!(rig.count(), 3000);
}

#[test]
fn injected_failures_hit_the_chosen_calls_and_queue_nothing() {
    let rig = Rig::new(0);
    rig.gpu.fail(Operation::Launch, 1, 2);
    let kinds = [(); 4].map(|()| rig.add(rig.stream, rig.counter).map_err(|error| error.kind()));
    assert_eq!(kinds, [Ok(()), Err(ErrorKind::Device), Err(ErrorKind::Device), Ok(())]);
    rig.gpu.fail(Operation::Copy, 0, 1);
    // SAFETY: the stream and the counter are live.
    assert_fails(unsafe { rig.gpu.zero(rig.stream, rig.counter, 4) }, ErrorKind::Device, "made to fail");
    assert_eq!((rig.count(), rig.gpu.calls(Operation::Launch)), (2, 4));

    rig.gpu.fail(Operation::Allocation, 0, u64::MAX);
    assert_fails(rig.gpu.allocate(MemoryKind::Pinned, 1), ErrorKind::OutOfMemory, "made to fail");
    assert_eq!(rig.gpu.live().allocations, 1);
    rig.gpu.fail(Operation::Allocation, 0, 0);
    assert!(rig.gpu.allocate(MemoryKind::Pinned, 1).is_ok());
}

#[test]
fn device_memory_runs_out_and_comes_back() {
    let rig = Rig::new(0);
    let rest = rig.gpu.allocate(MemoryKind::Device, MEMORY_BYTES - 4).unwrap();
    assert_eq!((rest % 256, rig.gpu.free_bytes().unwrap()), (0, 0));
    assert_fails(rig.gpu.allocate(MemoryKind::Device, 1), ErrorKind::OutOfMemory, "out of Device memory");
    assert_fails(rig.gpu.allocate(MemoryKind::Pinned, usize::MAX), ErrorKind::OutOfMemory, "out of Pinned memory");
    assert_eq!(rig.gpu.live(), Live { allocations: 2, bytes: MEMORY_BYTES, streams: 1, ..Live::default() });
    rig.free(MemoryKind::Device, rest).unwrap();
    assert!(rig.gpu.allocate(MemoryKind::Device, MEMORY_BYTES - 4).is_ok());
}

#[test]
fn the_host_and_kernels_share_pinned_and_unified_memory() {
    let rig = Rig::new(0);
    for kind in [MemoryKind::Pinned, MemoryKind::Unified] {
        let address = rig.gpu.allocate(kind, 4).unwrap();
        let on_host = std::ptr::with_exposed_provenance_mut::<u32>(address as usize);
        // SAFETY: the memory is the host's, and no work is queued when it is touched.
        unsafe {
            assert!(f32::from_bits(on_host.read()).is_nan());
            on_host.write(41);
            rig.add(rig.stream, address).and_then(|()| rig.finish()).unwrap();
            assert_eq!(on_host.read(), 42);
        }
    }
}

#[test]
fn a_copy_carries_along_what_has_not_been_written() {
    let rig = Rig::new(0);
    let fresh = rig.gpu.allocate(MemoryKind::Device, 4).unwrap();
    rig.copy(fresh, rig.counter).and_then(|()| rig.finish()).unwrap();
    assert_fails(rig.read(rig.stream, rig.counter), ErrorKind::Device, "Unwritten");

    let rig = Rig::new(0);
    let [fresh, pinned] = [MemoryKind::Device, MemoryKind::Pinned].map(|kind| rig.gpu.allocate(kind, 4).unwrap());
    rig.copy(fresh, pinned).unwrap();
    assert_fails(rig.finish(), ErrorKind::Device, "Unwritten");
}

#[test]
fn freeing_what_queued_work_uses_is_a_fault_that_sticks() {
    let rig = Rig::new(0);
    rig.add(rig.stream, rig.counter).unwrap();
    rig.free(MemoryKind::Device, rig.counter).unwrap();
    // However many come and go, none may take the freed one's place.
    for _ in 0..200 {
        let other = rig.gpu.allocate(MemoryKind::Device, 4).unwrap();
        assert_ne!(other, rig.counter);
        rig.free(MemoryKind::Device, other).unwrap();
    }
    let text = "kernel increment, block 0, thread 0, at crates/warpblas-driver/tests/emulated.rs";
    assert_fails(rig.finish(), ErrorKind::Device, text);
    assert_fails(rig.gpu.allocate(MemoryKind::Device, 4), ErrorKind::Device, "has been freed");
    // SAFETY: the stream is live.
    assert_fails(unsafe { rig.gpu.destroy_stream(rig.stream) }, ErrorKind::Device, text);
    assert_eq!(rig.gpu.live(), Live::default());
}

#[test]
fn dead_ids_and_wrong_frees_are_faults_that_stick() {
    // SAFETY: the emulator checks ids and addresses.
    let misuses: [fn(&Rig) -> Result<()>; 4] = unsafe {
        [
            |rig| rig.gpu.destroy_stream(rig.stream).and_then(|()| rig.add(rig.stream, rig.counter)),
            |rig| {
                rig.record(false).and_then(|event| rig.gpu.destroy_event(event).and(rig.gpu.synchronize_event(event)))
            },
            |rig| rig.free(MemoryKind::Device, rig.counter).and_then(|()| rig.free(MemoryKind::Device, rig.counter)),
            |rig| rig.free(MemoryKind::Pinned, rig.counter),
        ]
    };
    for misuse in misuses {
        let rig = Rig::new(0);
        let error = misuse(&rig).unwrap_err();
        assert_eq!((error.kind(), rig.gpu.free_bytes()), (ErrorKind::Device, Err(error)));
    }
}

#[test]
fn refusals_come_at_once_and_do_not_stick() {
    let rig = Rig::new(0);
    assert_fails(rig.gpu.load(increment(Target::Sm90a)), ErrorKind::Device, "does not run on sm_80");
    // SAFETY: the ids are live.
    let empty = unsafe { rig.gpu.launch(rig.stream, rig.function, &Launch::new(0, &rig.counter), Start::Early) };
    assert_fails(empty, ErrorKind::Device, "0 blocks");
    assert_eq!(rig.count(), 0);
}

#[test]
fn a_graph_runs_its_work_at_each_launch_and_not_before() {
    let rig = Rig::new(0);
    let (gpu, other, event) = (&rig.gpu, rig.gpu.create_stream().unwrap(), rig.record(false).unwrap());
    // SAFETY: the ids are live, and a graph's launches may outlast it.
    unsafe {
        assert_fails(gpu.end_capture(rig.stream), ErrorKind::Capture, "not being captured");
        gpu.begin_capture(rig.stream).unwrap();
        (0..2).for_each(|_| rig.add(rig.stream, rig.counter).unwrap());
        let (query, record) = (gpu.is_idle(rig.stream).map(drop), rig.record(false).map(drop));
        for forbidden in [rig.finish(), query, record, gpu.wait_event(rig.stream, event), gpu.begin_capture(rig.stream)]
        {
            assert_fails(forbidden, ErrorKind::Capture, "being captured");
        }
        assert_eq!([rig.stream, other].map(|stream| gpu.is_capturing(stream).unwrap()), [true, false]);
        assert_eq!(rig.read(other, rig.counter).unwrap(), 0);
        let graph = gpu.end_capture(rig.stream).unwrap();
        assert_eq!((rig.count(), gpu.live().graphs), (0, 1));
        gpu.fail(Operation::Launch, 1, 1);
        assert_eq!([(); 4].map(|()| gpu.launch_graph(rig.stream, graph).is_ok()), [true, false, true, true]);
        gpu.destroy_graph(graph).unwrap();
    }
    assert_eq!((rig.count(), gpu.live().graphs), (6, 0));
}

#[test]
fn threads_can_share_it() {
    let rig = Rig::new(0);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..50 {
                    rig.add(rig.stream, rig.counter).and_then(|()| rig.finish()).unwrap();
                }
            });
        }
    });
    assert_eq!(rig.count(), 200);
}
