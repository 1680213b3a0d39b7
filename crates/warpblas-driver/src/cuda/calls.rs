//! The driver interface, a call at a time.
//!
//! Each `unsafe` block here is one or two calls of `cuda.h`, with pointers to locals or from `Api::output`,
//! and with ids and addresses that the interface's contract vouches for.
#![allow(clippy::undocumented_unsafe_blocks, reason = "one reason holds for all, and is given above")]

use std::ffi::c_int;

use warpblas_core::Result;
use warpblas_ptx::Launch;
use warpblas_ptx::ir::Kernel;

use super::Cuda;
use super::api::{self, Copy2d, CopyEnd};
use crate::{CopyRegion, Direction, Driver, EventId, FunctionId, GraphId, MemoryKind, Properties, Start, StreamId};

impl Cuda {
    /// A call that queues work or handles an id.
    #[inline]
    fn call(&self, activity: &str, call: impl FnOnce() -> c_int) -> Result<()> {
        let _bound = self.bind()?;
        self.api.check(activity, call())
    }

    /// A call that frees or waits, which another thread's capture would otherwise forbid.
    fn blocking_call(&self, activity: &str, call: impl FnOnce() -> c_int) -> Result<()> {
        self.unrestricted(|| self.api.check(activity, call()))
    }

    fn query(&self, activity: &str, call: impl FnOnce() -> c_int) -> Result<bool> {
        self.unrestricted(|| match call() {
            api::NOT_READY => Ok(false),
            status => self.api.check(activity, status).map(|()| true),
        })
    }

    fn create<T: Default>(&self, activity: &str, call: impl FnOnce(*mut T) -> c_int) -> Result<T> {
        self.unrestricted(|| self.api.output(activity, call))
    }
}

impl Driver for Cuda {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn free_bytes(&self) -> Result<usize> {
        self.create("measuring free memory", |out| unsafe { (self.api.cuMemGetInfo_v2)(out, &mut 0) })
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<u64> {
        self.create("allocating", |out| unsafe {
            match kind {
                MemoryKind::Device => (self.api.cuMemAlloc_v2)(out, bytes),
                MemoryKind::Pinned => (self.api.cuMemHostAlloc)(out, bytes, api::HOST_ALLOC_PORTABLE_MAPPED),
                MemoryKind::Unified => (self.api.cuMemAllocManaged)(out, bytes, api::ATTACH_GLOBAL),
            }
        })
    }

    unsafe fn free(&self, kind: MemoryKind, address: u64) -> Result<()> {
        let free = if kind == MemoryKind::Pinned { self.api.cuMemFreeHost } else { self.api.cuMemFree_v2 };
        self.blocking_call("freeing", || unsafe { free(address) })
    }

    fn create_stream(&self) -> Result<StreamId> {
        let create = |out| unsafe { (self.api.cuStreamCreate)(out, api::STREAM_NON_BLOCKING) };
        self.create("creating a stream", create).map(StreamId)
    }

    fn create_urgent_stream(&self) -> Result<StreamId> {
        // Lower is more urgent, and the driver takes the nearest priority that it has.
        let create = |out| unsafe { (self.api.cuStreamCreateWithPriority)(out, api::STREAM_NON_BLOCKING, -100) };
        self.create("creating a stream", create).map(StreamId)
    }

    unsafe fn destroy_stream(&self, stream: StreamId) -> Result<()> {
        self.call("destroying a stream", || unsafe { (self.api.cuStreamDestroy_v2)(stream.0) })
    }

    unsafe fn synchronize(&self, stream: StreamId) -> Result<()> {
        self.blocking_call("waiting for a stream", || unsafe { (self.api.cuStreamSynchronize)(stream.0) })
    }

    fn synchronize_all(&self) -> Result<()> {
        // Freeing waits for the whole context too, and unlike a plain wait does not spoil another thread's capture.
        match self.allocate(MemoryKind::Device, 1) {
            Ok(address) => unsafe { self.free(MemoryKind::Device, address) },
            Err(_) => self.blocking_call("waiting for the GPU", || unsafe { (self.api.cuCtxSynchronize)() }),
        }
    }

    unsafe fn is_idle(&self, stream: StreamId) -> Result<bool> {
        self.query("asking after a stream", || unsafe { (self.api.cuStreamQuery)(stream.0) })
    }

    unsafe fn record_event(&self, stream: StreamId, timed: bool) -> Result<EventId> {
        let _bound = self.bind()?;
        let flags = if timed { 0 } else { api::EVENT_DISABLE_TIMING };
        let event = self.api.output("creating an event", |out| unsafe { (self.api.cuEventCreate)(out, flags) })?;
        self.api.check("recording an event", unsafe { (self.api.cuEventRecord)(event, stream.0) }).inspect_err(
            |_| {
                unsafe { (self.api.cuEventDestroy_v2)(event) };
            },
        )?;
        Ok(EventId(event))
    }

    unsafe fn destroy_event(&self, event: EventId) -> Result<()> {
        self.call("destroying an event", || unsafe { (self.api.cuEventDestroy_v2)(event.0) })
    }

    unsafe fn wait_event(&self, stream: StreamId, event: EventId) -> Result<()> {
        self.call("ordering two streams", || unsafe { (self.api.cuStreamWaitEvent)(stream.0, event.0, 0) })
    }

    unsafe fn synchronize_event(&self, event: EventId) -> Result<()> {
        self.blocking_call("waiting for an event", || unsafe { (self.api.cuEventSynchronize)(event.0) })
    }

    unsafe fn is_reached(&self, event: EventId) -> Result<bool> {
        self.query("asking after an event", || unsafe { (self.api.cuEventQuery)(event.0) })
    }

    unsafe fn elapsed_seconds(&self, start: EventId, end: EventId) -> Result<f64> {
        let milliseconds =
            self.create("timing", |out| unsafe { (self.api.cuEventElapsedTime)(out, start.0, end.0) })?;
        Ok(f64::from(milliseconds) / 1e3)
    }

    unsafe fn copy(&self, stream: StreamId, region: &CopyRegion) -> Result<()> {
        let CopyRegion { direction, source, destination, run_bytes, runs, .. } = *region;
        if runs == 1 {
            return self
                .call("copying", || unsafe { (self.api.cuMemcpyAsync)(destination, source, run_bytes, stream.0) });
        }
        let end = |address, pitch, on_host| {
            let memory_type = if on_host { api::MEMORY_HOST } else { api::MEMORY_UNIFIED };
            CopyEnd { origin: [0; 2], memory_type, host: address, device: address, array: 0, pitch }
        };
        let copy = Copy2d {
            source: end(source, region.source_pitch, direction == Direction::HostToDevice),
            destination: end(destination, region.destination_pitch, direction == Direction::DeviceToHost),
            width_bytes: run_bytes,
            height: runs,
        };
        self.call("copying", || unsafe { (self.api.cuMemcpy2DAsync_v2)(&copy, stream.0) })
    }

    unsafe fn zero(&self, stream: StreamId, address: u64, bytes: usize) -> Result<()> {
        self.call("clearing memory", || unsafe { (self.api.cuMemsetD8Async)(address, 0, bytes, stream.0) })
    }

    fn load(&self, kernel: Kernel) -> Result<FunctionId> {
        let function = self.unrestricted(|| self.compile(&kernel))?;
        let mut functions = self.functions.write();
        functions.push(function);
        Ok(FunctionId(functions.len() as u64 - 1))
    }

    unsafe fn launch(&self, stream: StreamId, function: FunctionId, launch: &Launch, start: Start) -> Result<()> {
        let function = self.functions.read()[function.0 as usize];
        let _bound = self.bind()?;
        unsafe { self.start(stream, function, launch, start) }
    }

    unsafe fn begin_capture(&self, stream: StreamId) -> Result<()> {
        self.call("starting a capture", || unsafe {
            (self.api.cuStreamBeginCapture_v2)(stream.0, api::CAPTURE_RELAXED)
        })
    }

    unsafe fn end_capture(&self, stream: StreamId) -> Result<GraphId> {
        let graph = self.create("ending a capture", |out| unsafe { (self.api.cuStreamEndCapture)(stream.0, out) })?;
        self.create("building a graph", |out| unsafe {
            let status = (self.api.cuGraphInstantiateWithFlags)(out, graph, 0);
            (self.api.cuGraphDestroy)(graph);
            status
        })
        .map(GraphId)
    }

    unsafe fn is_capturing(&self, stream: StreamId) -> Result<bool> {
        let _bound = self.bind()?;
        let query = |out| unsafe { (self.api.cuStreamIsCapturing)(stream.0, out) };
        Ok(self.api.output("asking after a capture", query)? != 0)
    }

    unsafe fn launch_graph(&self, stream: StreamId, graph: GraphId) -> Result<()> {
        self.call("launching a graph", || unsafe { (self.api.cuGraphLaunch)(graph.0, stream.0) })
    }

    unsafe fn destroy_graph(&self, graph: GraphId) -> Result<()> {
        self.call("destroying a graph", || unsafe { (self.api.cuGraphExecDestroy)(graph.0) })
    }
}
