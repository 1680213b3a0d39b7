//! Compiling and launching kernels.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::MaybeUninit;

use warpblas_core::{Error, ErrorKind, Result};
use warpblas_ptx::ir::Kernel;
use warpblas_ptx::{Launch, Swizzle, TensorMap};

use super::api::{self, EncodedTensorMap, LaunchAttribute, LaunchConfig, Opaque};
use super::{Cuda, assembled};
use crate::{FunctionId, Start, StreamId};

const MOST_TENSOR_MAPS: usize = 4;

/// Tensor maps that a thread keeps encoded. Programs call on the same buffers again and again, and
/// encoding is a good part of what a small product costs the host.
const REMEMBERED_MAPS: usize = 32;

/// The id of a context, a map, and its encoding there.
type Remembered = Option<(u64, TensorMap, EncodedTensorMap)>;

thread_local! {
    static ENCODED: RefCell<[Remembered; REMEMBERED_MAPS]> = const { RefCell::new([None; REMEMBERED_MAPS]) };
}

/// A loaded kernel, with what each launch needs of its header.
#[derive(Clone, Copy)]
pub(super) struct Function {
    pub module: Opaque,
    raw: Opaque,
    threads: u32,
    shared_bytes: u32,
    /// The most blocks of a launch that starts before the kernel ahead of it ends.
    most_early_blocks: u32,
}

impl Cuda {
    /// The context must be current.
    pub(super) fn compile(&self, kernel: &Kernel) -> Result<Function> {
        assert!(kernel.tensor_maps as usize <= MOST_TENSOR_MAPS, "launches have room for {MOST_TENSOR_MAPS} maps");
        let (api, activity) = (self.api, format!("compiling {}", kernel.header.name));
        let c_string = |text: String| CString::new(text).map_err(|error| Error::new(ErrorKind::Device, error));
        // Drivers before 12.3 cannot capture an early start in a graph.
        let (ptx, most_early_blocks) = match self.properties.capability == (9, 0) && super::version()? >= (12, 3) {
            true => (warpblas_ptx::print_for_early_start(kernel), self.most_early_blocks(kernel)),
            false => (warpblas_ptx::print(kernel), 0),
        };
        let cubin =
            (self.properties.capability == (9, 0)).then(|| assembled::find(&kernel.header.name, &ptx)).flatten();
        let (ptx, name) = (c_string(ptx)?, c_string(kernel.header.name.clone())?);
        let mut log = [0u8; 1024];
        let options = [api::JIT_ERROR_LOG, api::JIT_ERROR_LOG_BYTES];
        let mut values = [log.as_mut_ptr().cast::<c_void>(), std::ptr::without_provenance_mut(log.len() - 1)];
        // SAFETY: the strings end in zero, a cubin is whole, and the log has the size that the options give.
        unsafe {
            let mut load = |image, options: &[c_int]| {
                let count = options.len() as u32;
                api.output(&activity, |out| {
                    (api.cuModuleLoadDataEx)(out, image, count, options.as_ptr(), values.as_mut_ptr())
                })
            };
            // A driver that is older than the assembler may refuse its work.
            let assembled = cubin.and_then(|cubin| load(cubin.as_ptr().cast(), &options[..0]).ok());
            let module = assembled.map_or_else(|| load(ptx.as_ptr(), &options), Ok).map_err(|error| {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                Error::new(error.kind(), format!("{error} {}", log.replace('\n', "; ")).trim_end())
            })?;
            let raw = api.output(&activity, |out| (api.cuModuleGetFunction)(out, module, name.as_ptr()))?;
            let shared_bytes = kernel.shared_bytes;
            api.check(
                &activity,
                (api.cuFuncSetAttribute)(raw, api::FUNCTION_MAX_DYNAMIC_SHARED, shared_bytes as c_int),
            )?;
            if kernel.header.cluster > 8 {
                api.check(&activity, (api.cuFuncSetAttribute)(raw, api::FUNCTION_LARGE_CLUSTERS, 1))?;
            }
            Ok(Function { module, raw, threads: kernel.header.threads, shared_bytes, most_early_blocks })
        }
    }

    /// Asks that a kernel's multiprocessors give shared memory all the room that they can, whatever it needs itself.
    pub fn prefer_shared_memory(&self, function: FunctionId) -> Result<()> {
        let (function, _bound) = (self.functions.read()[function.0 as usize], self.bind()?);
        // SAFETY: the function lasts as long as this driver. The value is a percentage.
        let status = unsafe { (self.api.cuFuncSetAttribute)(function.raw, api::FUNCTION_SHARED_CARVEOUT, 100) };
        self.api.check("setting a kernel's share of the L1 cache", status)
    }

    /// Blocks that start early go wherever there is room, and so may crowd onto a few multiprocessors. That slows a
    /// kernel that is bound by arithmetic, as those with tiles in shared memory are, unless it was made for it.
    fn most_early_blocks(&self, kernel: &Kernel) -> u32 {
        if kernel.starts_early || kernel.shared_bytes <= 4096 { u32::MAX } else { self.properties.multiprocessors / 2 }
    }

    /// # Safety
    ///
    /// That of `Driver::launch`, with the context current.
    pub(super) unsafe fn start(
        &self,
        stream: StreamId,
        function: Function,
        launch: &Launch,
        start: Start,
    ) -> Result<()> {
        let mut maps = [const { MaybeUninit::<EncodedTensorMap>::uninit() }; MOST_TENSOR_MAPS];
        let mut arguments = [std::ptr::null::<c_void>(); MOST_TENSOR_MAPS + 1];
        for (position, ((map, encoded), argument)) in
            launch.tensor_maps.iter().zip(&mut maps).zip(&mut arguments).enumerate()
        {
            *argument = std::ptr::from_ref(encoded.write(self.encoded(position, map)?)).cast();
        }
        arguments[launch.tensor_maps.len()] = launch.params.as_ptr().cast();
        let mut early = LaunchAttribute { id: api::LAUNCH_PROGRAMMATIC_SERIALIZATION, padding: 0, value: [0; 16] };
        early.value[0] = 1;
        let crowding = if launch.is_mostly_idle { 1 } else { launch.blocks };
        let gains = crowding <= function.most_early_blocks && !launch.prefers_its_turn;
        let config = LaunchConfig {
            grid: [launch.blocks, 1, 1],
            block: [function.threads, 1, 1],
            shared_bytes: function.shared_bytes,
            stream: stream.0,
            attributes: &raw const early,
            attribute_count: (start == Start::Early && gains).into(),
        };
        // SAFETY: the driver copies the arguments before it returns; the caller vouches for what they point to.
        let status =
            unsafe { (self.api.cuLaunchKernelEx)(&config, function.raw, arguments.as_ptr(), std::ptr::null()) };
        self.api.check("launching a kernel", status)
    }

    fn encoded(&self, position: usize, map: &TensorMap) -> Result<EncodedTensorMap> {
        // The maps of one launch never share a slot.
        let hash = (map.address.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize;
        ENCODED.with_borrow_mut(|remembered| match &mut remembered[(4 * hash + position) % REMEMBERED_MAPS] {
            Some((context, known, encoded)) if *context == self.context.id && known == map => Ok(*encoded),
            slot => Ok(slot.insert((self.context.id, *map, self.encode(map)?)).2),
        })
    }

    fn encode(&self, map: &TensorMap) -> Result<EncodedTensorMap> {
        let mut encoded = EncodedTensorMap([0; 16]);
        // Other copies only move bits, so the unsigned type of each size serves.
        let data_type = match map.element_bytes {
            4 if map.rounds_to_tf32 => api::TENSOR_TFLOAT32,
            8 => 4,
            bytes => bytes / 2,
        };
        let swizzle = if map.swizzle == Swizzle::Bytes128 { api::SWIZZLE_128B } else { 0 };
        let (element_strides, no_interleave, zero_fill) = ([1; 3], 0, 0);
        // SAFETY: each array has an entry for each of three dimensions, less one for the strides.
        let status = unsafe {
            (self.api.cuTensorMapEncodeTiled)(
                &raw mut encoded,
                data_type,
                3,
                map.address,
                map.sizes.as_ptr(),
                map.strides.as_ptr(),
                map.box_sizes.as_ptr(),
                element_strides.as_ptr(),
                no_interleave,
                swizzle,
                if map.fetches_ahead { api::L2_PROMOTION_256B } else { api::L2_PROMOTION_128B },
                zero_fill,
            )
        };
        self.api.check("describing a matrix to the copy engine", status).map(|()| encoded)
    }
}
