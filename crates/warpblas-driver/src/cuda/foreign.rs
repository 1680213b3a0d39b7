//! What it takes to work on another library's streams and memory. Every symbol is in CUDA 12.0.

use std::ffi::{c_int, c_uint};
use std::sync::OnceLock;

use warpblas_core::{Error, Result};

use super::Cuda;
use super::api::{self, Opaque};
use crate::{StreamId, library, symbol_table};

const POOL_RELEASE_THRESHOLD: c_int = 4;
const POINTER_MEMORY_TYPE: c_int = 2;
const POINTER_BUFFER_ID: c_int = 7;
const POINTER_DEVICE_ORDINAL: c_int = 9;

/// `CUmemPoolProps`.
#[repr(C)]
struct PoolProperties {
    allocation_type: c_int,
    handle_types: c_int,
    location: [c_int; 2],
    rest: [u64; 9],
}

symbol_table! {
    struct Api {
        fn cuStreamGetId(Opaque, *mut u64);
        fn cuPointerGetAttributes(c_uint, *const c_int, *const *mut c_uint, u64);
        fn cuMemPoolCreate(*mut Opaque, *const PoolProperties);
        fn cuMemPoolSetAttribute(Opaque, c_int, *const u64);
        fn cuMemPoolTrimTo(Opaque, usize);
        fn cuMemAllocFromPoolAsync(*mut u64, usize, Opaque, Opaque);
        fn cuMemFreeAsync(u64, Opaque);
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

/// One of the driver's own pools, which lasts as long as the process. It allocates and frees in stream order.
#[derive(Clone, Copy, Debug)]
pub struct OrderedPool(Opaque);

/// Where some memory is, as far as the driver knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    /// Ordinary host memory, which kernels cannot reach.
    Unknown,
    /// Page-locked host memory.
    Pinned,
    /// The memory of the GPU with this ordinal, or unified memory.
    Device(usize),
}

impl Cuda {
    /// A number that no other stream of the process has had or will have.
    ///
    /// # Safety
    ///
    /// The stream is live.
    pub unsafe fn identify_stream(&self, stream: StreamId) -> Result<u64> {
        let (foreign, _bound) = (Api::get()?, self.bind()?);
        // SAFETY: `output` supplies the pointer.
        self.api.output("identifying a stream", |out| unsafe { (foreign.cuStreamGetId)(stream.0, out) })
    }

    /// A number that is the same throughout one allocation or pinned range, and that no other has.
    pub fn identify_allocation(&self, address: u64) -> Result<u64> {
        let (foreign, _bound) = (Api::get()?, self.bind()?);
        // SAFETY: there is one attribute, and `output` supplies its place of 64 bits.
        let query =
            |out: *mut u64| unsafe { (foreign.cuPointerGetAttributes)(1, &POINTER_BUFFER_ID, &out.cast(), address) };
        self.api.output("identifying memory", query)
    }

    /// Where an address, which may be any number, leads.
    pub fn whereabouts(&self, address: u64) -> Result<Whereabouts> {
        let (foreign, _bound) = (Api::get()?, self.bind()?);
        let (attributes, mut values) = ([POINTER_MEMORY_TYPE, POINTER_DEVICE_ORDINAL], [0; 2]);
        let places = values.each_mut().map(std::ptr::from_mut);
        // SAFETY: each attribute has a place of 32 bits.
        let status = unsafe { (foreign.cuPointerGetAttributes)(2, attributes.as_ptr(), places.as_ptr(), address) };
        self.api.check("locating memory", status)?;
        Ok(match values[0] {
            0 => Whereabouts::Unknown,
            api::MEMORY_HOST => Whereabouts::Pinned,
            _ => Whereabouts::Device(values[1] as usize),
        })
    }

    /// A pool that keeps up to `kept_bytes` of free memory across waits. Some virtual GPUs have none.
    pub fn create_ordered_pool(&self, kept_bytes: usize) -> Result<OrderedPool> {
        const ACTIVITY: &str = "creating a memory pool";
        let (foreign, location) = (Api::get()?, [api::LOCATION_DEVICE, self.ordinal as c_int]);
        let properties =
            PoolProperties { allocation_type: api::ALLOCATION_PINNED, handle_types: 0, location, rest: [0; 9] };
        // SAFETY: the pointers are to locals of the types that `cuda.h` names.
        self.unrestricted(|| unsafe {
            let pool = self.api.output(ACTIVITY, |out| (foreign.cuMemPoolCreate)(out, &properties))?;
            let status = (foreign.cuMemPoolSetAttribute)(pool, POOL_RELEASE_THRESHOLD, &(kept_bytes as u64));
            self.api.check(ACTIVITY, status).map(|()| OrderedPool(pool))
        })
    }

    /// Memory, aligned to 256 bytes, for the stream's later work.
    ///
    /// # Safety
    ///
    /// The stream is live.
    pub unsafe fn allocate_in_order(&self, pool: OrderedPool, stream: StreamId, bytes: usize) -> Result<u64> {
        let foreign = Api::get()?;
        // SAFETY: `output` supplies the pointer, and pools are never destroyed.
        let allocate = |out| unsafe { (foreign.cuMemAllocFromPoolAsync)(out, bytes, pool.0, stream.0) };
        self.unrestricted(|| self.api.output("allocating", allocate))
    }

    /// Frees what [`Self::allocate_in_order`] gave, once the stream's work so far has run.
    ///
    /// # Safety
    ///
    /// The stream is live, and no other work uses the memory.
    pub unsafe fn free_in_order(&self, stream: StreamId, address: u64) -> Result<()> {
        let foreign = Api::get()?;
        // SAFETY: the caller's promise.
        self.unrestricted(|| self.api.check("freeing", unsafe { (foreign.cuMemFreeAsync)(address, stream.0) }))
    }

    /// Gives back the pool's memory that is known to be free.
    pub fn trim_ordered_pool(&self, pool: OrderedPool) -> Result<()> {
        let foreign = Api::get()?;
        // SAFETY: pools are never destroyed.
        self.unrestricted(|| self.api.check("trimming a memory pool", unsafe { (foreign.cuMemPoolTrimTo)(pool.0, 0) }))
    }
}
