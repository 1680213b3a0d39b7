//! cublasXt: level 3 on the tile runtime, with matrices that may lie anywhere. Its calls finish before they return.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

use parking_lot::RwLock;
use warpblas::c_support::driver::Whereabouts;
use warpblas::tiles::Runtime;
use warpblas::{Device, Engine, Field, Handle, Matrix, Scalar, Stream, c_support};
use warpblas_classic::arguments::{flag, size};
use warpblas_classic::{Int, Memory, Outcome, Sided, Uplo, level3};

use crate::Word;
use crate::call::{Body, Call, Width, store};
use crate::dispatch::Symbol;
use crate::handles::{free_address, new_address};
use crate::nvidia::Nvidia;
use crate::site::Site;
use crate::status::{self, Status, require};

/// What we keep of a handle, which is NVIDIA's if that library is there.
#[derive(Clone, Default)]
struct State {
    nvidia: Option<Nvidia>,
    /// The ordinals of its GPUs, whose primary contexts may be reset between calls.
    gpus: Vec<usize>,
    tile_size: c_int,
    /// It only permits pinning the caller's memory, which warpblas never does.
    pinning: c_int,
    /// Whether a part of the work is for the caller's own CPU routines, which only NVIDIA's library calls.
    is_hybrid: bool,
}

static HANDLES: RwLock<BTreeMap<Word, State>> = RwLock::new(BTreeMap::new());

fn maker_of(handle: Word) -> Option<Nvidia> {
    let known = HANDLES.read().get(&handle).map(|state| state.nvidia);
    known.unwrap_or_else(Nvidia::find)
}

fn with_state(handle: Word, change: impl FnOnce(&mut State) -> Outcome) -> Outcome {
    change(HANDLES.write().get_mut(&handle).ok_or_else(status::unknown_handle)?)
}

/// A setting, which goes to both libraries. If NVIDIA's takes one that we cannot, that gets the handle's calls.
unsafe fn set(symbol: &Symbol, words: &[Word], change: &dyn Fn(&mut State) -> Outcome) -> Status {
    let (handle, nvidia) = (words[0], maker_of(words[0]));
    // SAFETY: the caller's promise.
    let status = unsafe { symbol.manage(words, nvidia, &|| with_state(handle, change)) };
    if status == status::SUCCESS && nvidia.is_some() && with_state(handle, change).is_err() {
        HANDLES.write().entry(handle).and_modify(|state| state.is_hybrid = true);
    }
    status
}

pub unsafe fn create(symbol: &Symbol, words @ [place]: [Word; 1]) -> Status {
    let nvidia = Nvidia::find();
    // SAFETY: the caller's promise. After a success, the place holds the handle.
    unsafe {
        let status =
            symbol.manage(&words, nvidia, &|| require(place != 0).and_then(|()| store(place as _, new_address())));
        if status == status::SUCCESS {
            let state = State { nvidia, tile_size: Runtime::on([]).tile_size() as c_int, ..State::default() };
            HANDLES.write().insert((place as *const Word).read_unaligned(), state);
        }
        status
    }
}

pub unsafe fn destroy(symbol: &Symbol, words @ [handle]: [Word; 1]) -> Status {
    let nvidia = maker_of(handle);
    let was_known = HANDLES.write().remove(&handle).is_some();
    // SAFETY: the caller's promise. A handle leaves the table once.
    unsafe {
        symbol.manage(&words, nvidia, &|| was_known.then(|| free_address(handle)).ok_or_else(status::unknown_handle))
    }
}

unsafe fn ordinals<'a>(count: Word, list: Word) -> Outcome<&'a [c_int]> {
    let count = count as c_int;
    require(count > 0 && list != 0)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(list as *const c_int, count as usize) })
}

pub unsafe fn select_devices(symbol: &Symbol, words @ [_, count, list]: [Word; 3]) -> Status {
    // SAFETY: the caller's promise.
    unsafe {
        set(symbol, &words, &|state| {
            let usable = |&ordinal: &c_int| {
                usize::try_from(ordinal).ok().filter(|&ordinal| Site::named(ordinal).is_ok()).ok_or(status::ILLEGAL)
            };
            state.gpus = ordinals(count, list)?.iter().map(usable).collect::<Outcome<_>>()?;
            Ok(())
        })
    }
}

/// Every GPU that warpblas supports has a board of its own.
pub unsafe fn count_boards(symbol: &Symbol, words @ [count, list, place]: [Word; 3]) -> Status {
    // SAFETY: the caller's promise.
    unsafe { symbol.manage(&words, Nvidia::find(), &|| store(place as _, ordinals(count, list)?.len() as c_int)) }
}

pub unsafe fn most_boards(symbol: &Symbol, words @ [place]: [Word; 1]) -> Status {
    // SAFETY: the caller's promise.
    unsafe { symbol.manage(&words, Nvidia::find(), &|| store(place as _, Device::cuda_count().max(1) as c_int)) }
}

pub unsafe fn set_tile_size(symbol: &Symbol, words @ [_, size]: [Word; 2]) -> Status {
    let size = size as c_int;
    // SAFETY: the caller's promise.
    unsafe { set(symbol, &words, &|state| require(size > 0).map(|()| state.tile_size = size)) }
}

pub unsafe fn get_tile_size(symbol: &Symbol, words @ [handle, place]: [Word; 2]) -> Status {
    // SAFETY: the caller's promise.
    unsafe {
        let get = |state: &mut State| store(place as _, state.tile_size);
        symbol.manage(&words, maker_of(handle), &|| with_state(handle, get))
    }
}

pub unsafe fn set_pinning(symbol: &Symbol, words @ [_, mode]: [Word; 2]) -> Status {
    let mode = mode as c_int;
    // SAFETY: the caller's promise.
    unsafe { set(symbol, &words, &|state| require(matches!(mode, 0 | 1)).map(|()| state.pinning = mode)) }
}

pub unsafe fn get_pinning(symbol: &Symbol, words @ [handle, place]: [Word; 2]) -> Status {
    // SAFETY: the caller's promise.
    unsafe { symbol.manage(&words, maker_of(handle), &|| with_state(handle, |state| store(place as _, state.pinning))) }
}

pub unsafe fn set_cpu_routine(symbol: &Symbol, words: [Word; 4]) -> Status {
    // SAFETY: the caller's promise.
    unsafe { set(symbol, &words, &|_| Err(status::unsupported("sharing work with a CPU routine"))) }
}

/// The one function with a number among its arguments. The ratio counts only once there is a CPU routine.
pub unsafe fn set_cpu_ratio(symbol: &Symbol, handle: Word, routine: c_int, dtype: c_int, ratio: f32) -> Status {
    type Function = unsafe extern "C" fn(Word, c_int, c_int, f32) -> Status;
    let check =
        |_: &mut State| if ratio == 0.0 { Ok(()) } else { Err(status::unsupported("sharing work with a CPU routine")) };
    // SAFETY: the caller's promise, and that is the function's signature.
    unsafe {
        match maker_of(handle).and_then(|nvidia| nvidia.function(symbol)) {
            Some(function) => std::mem::transmute::<*mut c_void, Function>(function)(handle, routine, dtype, ratio),
            None => symbol.manage(&[], None, &|| with_state(handle, check)),
        }
    }
}

/// Asks the driver about each pointer.
struct Anywhere {
    site: &'static Site,
    host: Device,
}

impl Memory for Anywhere {
    fn device_of(&self, address: usize) -> &Device {
        let Some(Whereabouts::Device(ordinal)) = self.site.whereabouts(address as Word) else { return &self.host };
        Site::named(ordinal).unwrap_or(self.site).device()
    }
}

/// A routine, whose first word is its handle.
pub unsafe fn routine(symbol: &Symbol, body: Body, words: &[Word]) -> Status {
    // SAFETY: the caller's promise.
    unsafe {
        symbol.serve(words, maker_of(words[0]), &|| {
            let state = HANDLES.read().get(&words[0]).cloned().ok_or_else(status::unknown_handle)?;
            if state.is_hybrid {
                return Err(status::unsupported("a setting of this handle"));
            }
            let gpus = if state.gpus.is_empty() { vec![0] } else { state.gpus };
            let sites = gpus.into_iter().map(Site::named).collect::<Result<Vec<_>, _>>()?;
            // A matrix on a GPU may still be the output of work on its default stream.
            sites.iter().try_for_each(|site| site.synchronize(0))?;
            let runtime = Runtime::on(sites.iter().map(|site| site.device().clone())).with_engine(Engine::Native);
            let blas = c_support::on_tiles(sites[0].own_handle(), runtime.with_tile_size(state.tile_size as usize));
            let memory = Anywhere { site: sites[0], host: Device::cpu() };
            body(&Call::new(sites[0], &blas, &memory, Width::Wide), &words[1..])
        })
    }
}

/// symm with a packed `a`, which is unpacked where it lies.
pub unsafe fn spmm<'a, T: Field>(
    call: &Call<'a>,
    side: Sided,
    uplo: Uplo,
    m: Int,
    n: Int,
    alpha: Scalar<'a, T>,
    a: *const T,
    b: *const T,
    ldb: Int,
    beta: Scalar<'a, T>,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    let (triangle, [order, _]) = (flag(uplo, 2)?, level3::square_beside(flag(side, 1)?, [size(m, 3)?, size(n, 4)?]));
    let near = Handle::on_stream(Stream::new(call.device_of(a))?, Engine::Native)?;
    let mut full = Matrix::<T>::zeros(&near, order, order)?;
    // SAFETY: the caller's promise.
    unsafe {
        if !c_support::is_host_zero(&alpha) {
            near.copy(call.packed(a, triangle, order)?, full.view_mut().triangle(triangle))?;
        }
        near.synchronize()?;
        let (b, c) = (call.matrix(b, [m as _, n as _], (ldb, 8))?, call.matrix_mut(c, [m as _, n as _], (ldc, 11))?);
        Ok(call.blas.symm(flag(side, 1)?, alpha, full.view().triangle(triangle).symmetric(), b, beta, c)?)
    }
}
