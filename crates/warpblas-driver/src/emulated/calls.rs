//! The driver interface, on the emulator.
//!
//! Calls that free or destroy do so even after a fault, and then report it.

use std::sync::Arc;

use warpblas_core::{Error, ErrorKind, Result};
use warpblas_emu::{Fault, Program, Residence};
use warpblas_ptx::Launch;
use warpblas_ptx::ir::Kernel;

use super::state::{State, Work};
use super::streams::{Entry, Event};
use super::{Emulated, Operation};
use crate::{CopyRegion, Driver, EventId, FunctionId, GraphId, MemoryKind, Properties, Start, StreamId};

fn residence(kind: MemoryKind) -> Residence {
    match kind {
        MemoryKind::Device => Residence::Device,
        MemoryKind::Pinned => Residence::Pinned,
        MemoryKind::Unified => Residence::Unified,
    }
}

fn refusal(fault: Fault) -> Error {
    Error::new(ErrorKind::Device, fault)
}

impl State {
    fn event(&mut self, id: EventId) -> Result<Event> {
        self.check_health()?;
        self.events.get(&id.0).cloned().ok_or_else(|| self.unknown("event", id.0))
    }
}

impl Driver for Emulated {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn free_bytes(&self) -> Result<usize> {
        let state = self.state.lock();
        state.check_health().map(|()| self.properties.memory_bytes - state.device_bytes)
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<u64> {
        let mut state = self.state.lock();
        state.count(Operation::Allocation)?;
        if bytes == 0 {
            return Err(Error::new(ErrorKind::Device, "an allocation needs at least one byte"));
        }
        let charged = if kind == MemoryKind::Device { bytes } else { 0 };
        let fits = charged <= self.properties.memory_bytes - state.device_bytes;
        let address = fits.then(|| state.memory.allocate(residence(kind), bytes)).flatten().ok_or_else(|| {
            Error::new(ErrorKind::OutOfMemory, format_args!("allocating {bytes} bytes: out of {kind:?} memory"))
        })?;
        state.device_bytes += charged;
        Ok(address)
    }

    unsafe fn free(&self, kind: MemoryKind, address: u64) -> Result<()> {
        let mut state = self.state.lock();
        let allocation = state.memory.remove(address).ok_or_else(|| state.unknown("allocation", address))?;
        let actual = allocation.residence();
        if actual == Residence::Device {
            state.device_bytes -= allocation.bytes();
        }
        state.quarantine(allocation);
        if actual != residence(kind) {
            return Err(state.halt(format_args!("{actual:?} memory was freed as {kind:?} memory")));
        }
        state.check_health()
    }

    fn create_stream(&self) -> Result<StreamId> {
        let mut state = self.state.lock();
        state.check_health()?;
        let id = state.new_id();
        state.streams.create(id);
        Ok(StreamId(id))
    }

    unsafe fn destroy_stream(&self, stream: StreamId) -> Result<()> {
        let mut state = self.state.lock();
        state.destroy_stream(stream)?;
        state.check_health()
    }

    unsafe fn synchronize(&self, stream: StreamId) -> Result<()> {
        let mut state = self.state.lock();
        state.check_not_capturing(stream, "waiting for a stream")?;
        let end = state.streams.end_of(stream);
        state.run_to(end)
    }

    fn synchronize_all(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.streams.ends().into_iter().try_for_each(|end| state.run_to(end))
    }

    unsafe fn is_idle(&self, stream: StreamId) -> Result<bool> {
        let mut state = self.state.lock();
        state.check_not_capturing(stream, "querying a stream")?;
        let end = state.streams.end_of(stream);
        state.poll(end)
    }

    unsafe fn record_event(&self, stream: StreamId, timed: bool) -> Result<EventId> {
        let mut state = self.state.lock();
        state.check_not_capturing(stream, "recording an event")?;
        let time = timed.then(Arc::default);
        state.enqueue(stream, Entry::Record(time.clone()))?;
        let (id, point) = (state.new_id(), state.streams.end_of(stream));
        state.events.insert(id, Event { point, time });
        Ok(EventId(id))
    }

    unsafe fn destroy_event(&self, event: EventId) -> Result<()> {
        let mut state = self.state.lock();
        state.events.remove(&event.0).ok_or_else(|| state.unknown("event", event.0))?;
        state.check_health()
    }

    unsafe fn wait_event(&self, stream: StreamId, event: EventId) -> Result<()> {
        let mut state = self.state.lock();
        state.check_not_capturing(stream, "making a stream wait for an event")?;
        let point = state.event(event)?.point;
        state.enqueue(stream, Entry::Wait(point))
    }

    unsafe fn synchronize_event(&self, event: EventId) -> Result<()> {
        let mut state = self.state.lock();
        let point = state.event(event)?.point;
        state.run_to(point)
    }

    unsafe fn is_reached(&self, event: EventId) -> Result<bool> {
        let mut state = self.state.lock();
        let point = state.event(event)?.point;
        state.poll(point)
    }

    unsafe fn elapsed_seconds(&self, start: EventId, end: EventId) -> Result<f64> {
        let mut state = self.state.lock();
        let mut time_of = |event| {
            let time = state.event(event)?.time.and_then(|time| time.get().copied());
            time.ok_or_else(|| Error::new(ErrorKind::Device, "timing an event that is not timed, or not yet reached"))
        };
        let (start, end) = (time_of(start)?, time_of(end)?);
        Ok(end.duration_since(start).as_secs_f64() - start.duration_since(end).as_secs_f64())
    }

    unsafe fn copy(&self, stream: StreamId, region: &CopyRegion) -> Result<()> {
        let mut state = self.state.lock();
        state.count(Operation::Copy)?;
        let pitches = region.run_bytes..=i32::MAX as usize;
        if region.runs > 1 && !(pitches.contains(&region.source_pitch) && pitches.contains(&region.destination_pitch)) {
            return Err(Error::new(ErrorKind::Device, format_args!("a pitch is out of range in {region:?}")));
        }
        let is_on_gpu = |address| state.memory.residence_at(address) == Some(Residence::Device);
        if !region.suits_one_gpu() && is_on_gpu(region.source) && is_on_gpu(region.destination) {
            return Err(Error::new(ErrorKind::Device, format_args!("a GPU may refuse the pitches of {region:?}")));
        }
        state.submit(stream, Work::Copy(*region))
    }

    unsafe fn zero(&self, stream: StreamId, address: u64, bytes: usize) -> Result<()> {
        let mut state = self.state.lock();
        state.count(Operation::Copy)?;
        if bytes == 0 { state.stream(stream).map(drop) } else { state.submit(stream, Work::Zero { address, bytes }) }
    }

    fn load(&self, kernel: Kernel) -> Result<FunctionId> {
        let program = Program::new(kernel, self.gpu).map_err(refusal)?;
        let mut state = self.state.lock();
        state.count(Operation::Load)?;
        let id = state.new_id();
        state.programs.insert(id, Arc::new(program));
        Ok(FunctionId(id))
    }

    unsafe fn launch(&self, stream: StreamId, function: FunctionId, launch: &Launch, _: Start) -> Result<()> {
        let mut state = self.state.lock();
        state.count(Operation::Launch)?;
        let program = state.programs.get(&function.0).cloned().ok_or_else(|| state.unknown("kernel", function.0))?;
        program.check(launch).map_err(refusal)?;
        state.submit(stream, Work::Launch(program, Box::new(launch.clone())))
    }

    unsafe fn begin_capture(&self, stream: StreamId) -> Result<()> {
        let mut state = self.state.lock();
        state.check_not_capturing(stream, "beginning a capture")?;
        state.stream(stream)?.capture = Some(Vec::new());
        Ok(())
    }

    unsafe fn end_capture(&self, stream: StreamId) -> Result<GraphId> {
        let mut state = self.state.lock();
        let captured = state.stream(stream)?.capture.take();
        state.check_health()?;
        let work = captured.ok_or_else(|| Error::new(ErrorKind::Capture, "the stream is not being captured"))?;
        let id = state.new_id();
        state.graphs.insert(id, work);
        Ok(GraphId(id))
    }

    unsafe fn is_capturing(&self, stream: StreamId) -> Result<bool> {
        let mut state = self.state.lock();
        state.check_health()?;
        Ok(state.stream(stream)?.capture.is_some())
    }

    unsafe fn launch_graph(&self, stream: StreamId, graph: GraphId) -> Result<()> {
        let mut state = self.state.lock();
        state.count(Operation::Launch)?;
        state.check_not_capturing(stream, "launching a graph")?;
        let work = state.graphs.get(&graph.0).cloned().ok_or_else(|| state.unknown("graph", graph.0))?;
        work.into_iter().try_for_each(|work| state.submit(stream, work))
    }

    unsafe fn destroy_graph(&self, graph: GraphId) -> Result<()> {
        let mut state = self.state.lock();
        state.graphs.remove(&graph.0).ok_or_else(|| state.unknown("graph", graph.0))?;
        state.check_health()
    }
}
