//! Memory for another library's graphs, which lasts as long as they do. Every symbol is in CUDA 12.0.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

use warpblas_core::{Error, Result};

use super::Cuda;
use super::api::{self, Opaque};
use crate::{StreamId, library, symbol_table};

const ACTIVITY: &str = "reserving memory for a graph";
const CAPTURE_ACTIVE: c_int = 1;
const READ_WRITE: c_int = 3;
const NO_DESTRUCTOR_SYNC: c_uint = 1;
const MOVE_REFERENCE: c_uint = 1;

/// `CUmemAllocationProp`.
#[repr(C)]
struct AllocationProperties {
    allocation_type: c_int,
    handle_types: c_int,
    location: [c_int; 2],
    rest: [u64; 2],
}

symbol_table! {
    struct Api {
        fn cuMemGetAllocationGranularity(*mut usize, *const AllocationProperties, c_int);
        fn cuMemAddressReserve(*mut u64, usize, usize, u64, u64);
        fn cuMemAddressFree(u64, usize);
        fn cuMemCreate(*mut Opaque, usize, *const AllocationProperties, u64);
        fn cuMemRelease(Opaque);
        fn cuMemMap(u64, usize, usize, Opaque, u64);
        fn cuMemUnmap(u64, usize);
        fn cuMemSetAccess(u64, usize, *const [c_int; 3], usize);
        fn cuStreamGetCaptureInfo_v2(Opaque, *mut c_int, *mut u64, *mut Opaque, *mut c_void, *mut usize);
        fn cuUserObjectCreate(*mut Opaque, *mut c_void, extern "C" fn(*mut c_void), c_uint, c_uint);
        fn cuUserObjectRelease(Opaque, c_uint);
        fn cuGraphRetainUserObject(Opaque, Opaque, c_uint, c_uint);
    }
}

impl Api {
    fn get() -> Result<&'static Self> {
        static API: OnceLock<Result<Api>> = OnceLock::new();
        // SAFETY: this is the driver's name, and the signatures above are those of `cuda.h`.
        let open = || unsafe { Self::load(library::open(api::WHAT, &[api::FILE])?, api::WHAT) };
        API.get_or_init(open).as_ref().map_err(Error::clone)
    }
}

/// A range of addresses with device memory behind its start. It grows in place, so graphs that were captured
/// earlier go on sharing it. It belongs to no context, so it may be dropped on any thread at any time after its last use.
pub struct Reservation {
    api: &'static Api,
    address: u64,
    capacity: usize,
    granularity: usize,
    /// The size of each mapping, in order.
    segments: Vec<usize>,
}

impl Reservation {
    /// Its first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The most that it can grow to.
    pub fn capacity(&self) -> usize {
        self.capacity
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut start = self.address;
        // SAFETY: the range and its mappings are this value's own. They fail only once the driver has stopped.
        unsafe {
            for &bytes in &self.segments {
                (self.api.cuMemUnmap)(start, bytes);
                start += bytes as u64;
            }
            (self.api.cuMemAddressFree)(self.address, self.capacity);
        }
    }
}

/// A capture in progress.
#[derive(Clone, Copy, Debug)]
pub struct Capture {
    /// No other capture of the process has had it or will have it.
    pub id: u64,
    graph: Opaque,
}

impl Cuda {
    fn allocation_properties(&self) -> AllocationProperties {
        let location = [api::LOCATION_DEVICE, self.ordinal as c_int];
        AllocationProperties { allocation_type: api::ALLOCATION_PINNED, handle_types: 0, location, rest: [0; 2] }
    }

    /// Addresses for at least `capacity` bytes, with no memory behind them yet. Some virtual GPUs cannot do this.
    pub fn reserve(&self, capacity: usize) -> Result<Reservation> {
        let (api, properties) = (Api::get()?, self.allocation_properties());
        // SAFETY: the pointers are to locals of the types that `cuda.h` names.
        self.unrestricted(|| unsafe {
            let granularity =
                self.api.output(ACTIVITY, |out| (api.cuMemGetAllocationGranularity)(out, &properties, 0))?;
            let capacity = capacity.div_ceil(granularity).saturating_mul(granularity);
            let address = self.api.output(ACTIVITY, |out| (api.cuMemAddressReserve)(out, capacity, 0, 0, 0))?;
            Ok(Reservation { api, address, capacity, granularity, segments: Vec::new() })
        })
    }

    /// Puts memory behind the first `bytes` of a reservation of this GPU, which are within its capacity.
    pub fn commit(&self, reservation: &mut Reservation, bytes: usize) -> Result<()> {
        assert!(bytes <= reservation.capacity, "a reservation grows only within its addresses");
        let (api, properties, held) =
            (reservation.api, self.allocation_properties(), reservation.segments.iter().sum());
        let more = bytes.next_multiple_of(reservation.granularity).saturating_sub(held);
        if more == 0 {
            return Ok(());
        }
        let (start, access) =
            (reservation.address + held as u64, [api::LOCATION_DEVICE, self.ordinal as c_int, READ_WRITE]);
        // SAFETY: the range is reserved and not mapped. A mapping keeps its memory when the handle is released.
        self.unrestricted(|| unsafe {
            let memory = self.api.output(ACTIVITY, |out| (api.cuMemCreate)(out, more, &properties, 0))?;
            let mapped = self.api.check(ACTIVITY, (api.cuMemMap)(start, more, 0, memory, 0));
            (api.cuMemRelease)(memory);
            mapped?;
            let opened = self.api.check(ACTIVITY, (api.cuMemSetAccess)(start, more, &access, 1));
            opened.inspect_err(|_| _ = (api.cuMemUnmap)(start, more))
        })?;
        reservation.segments.push(more);
        Ok(())
    }

    /// The capture that a stream is part of, unless an error has already spoilt it.
    ///
    /// # Safety
    ///
    /// The stream is live.
    pub unsafe fn capture_of(&self, stream: StreamId) -> Result<Option<Capture>> {
        let (api, _bound, mut capture) = (Api::get()?, self.bind()?, Capture { id: 0, graph: 0 });
        let (id, graph) = (&raw mut capture.id, &raw mut capture.graph);
        // SAFETY: the places are locals, and the dependencies are optional.
        let query = |status| unsafe {
            (api.cuStreamGetCaptureInfo_v2)(stream.0, status, id, graph, std::ptr::null_mut(), std::ptr::null_mut())
        };
        Ok((self.api.output("asking after a capture", query)? == CAPTURE_ACTIVE).then_some(capture))
    }

    /// Calls `then` once the capture's graph, its copies, its executables and their launches have all gone. That is on a
    /// thread of the driver's, where `then` must neither wait nor call CUDA.
    ///
    /// # Safety
    ///
    /// The capture is still in progress.
    pub unsafe fn after_graph(&self, capture: Capture, then: Box<dyn FnOnce() + Send>) -> Result<()> {
        extern "C" fn call(then: *mut c_void) {
            // SAFETY: the driver passes the pointer below, once.
            (unsafe { Box::from_raw(then.cast::<Box<dyn FnOnce() + Send>>()) })();
        }
        let (api, then) = (Api::get()?, Box::into_raw(Box::new(then)));
        // SAFETY: the caller's promise. `then` belongs to the object once that exists.
        self.unrestricted(|| unsafe {
            let create = |out| (api.cuUserObjectCreate)(out, then.cast(), call, 1, NO_DESTRUCTOR_SYNC);
            let object = self.api.output(ACTIVITY, create).inspect_err(|_| drop(Box::from_raw(then)))?;
            let retained = (api.cuGraphRetainUserObject)(capture.graph, object, 1, MOVE_REFERENCE);
            self.api.check(ACTIVITY, retained).inspect_err(|_| _ = (api.cuUserObjectRelease)(object, 1))
        })
    }
}
