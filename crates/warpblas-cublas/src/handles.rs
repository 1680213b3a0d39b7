//! `cublasHandle_t`, and the calls that take one.
//!
//! Beside NVIDIA's library the handles are its own, since clients pass them on to cuBLASLt. They then hold the
//! settings too, and we read those back, so the two libraries cannot disagree however a handle was set up.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::LazyLock;

use parking_lot::RwLock;
use warpblas::MathMode;
use warpblas_classic::Outcome;

use crate::call::{Body, Call, Width, store};
use crate::dispatch::{Symbol, symbol};
use crate::nvidia::Nvidia;
use crate::site::Site;
use crate::status::{self, Status, require};
use crate::workspace::Offer;
use crate::{Word, variable};

/// The settings that are an `int`. The last three only permit or advise what warpblas never does.
#[derive(Clone, Copy)]
pub enum Setting {
    PointerMode,
    MathMode,
    AtomicsMode,
    SmCountTarget,
    EmulationStrategy,
}

/// The bits of a math mode that are not flags.
const METHOD: c_int = 3;

impl Setting {
    fn allows(self, value: c_int) -> bool {
        match self {
            Self::PointerMode | Self::AtomicsMode => matches!(value, 0 | 1),
            Self::MathMode => matches!(value, 0..32),
            Self::SmCountTarget => value >= 0,
            Self::EmulationStrategy => matches!(value, 0..=2),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct State {
    /// Where it was made, for threads that have no context.
    home: Option<&'static Site>,
    stream: Word,
    /// By [`Setting`].
    settings: [c_int; 5],
}

/// The handles that we have made.
static OURS: RwLock<BTreeMap<Word, State>> = RwLock::new(BTreeMap::new());
/// The workspace that anyone's handle has been given, which NVIDIA's would not tell.
static WORKSPACES: RwLock<BTreeMap<Word, Offer>> = RwLock::new(BTreeMap::new());

/// NVIDIA's library, if it is there and the handle is not ours.
fn maker_of(handle: Word) -> Option<Nvidia> {
    let is_ours = OURS.read().contains_key(&handle);
    if is_ours { None } else { Nvidia::find() }
}

fn with_state(handle: Word, change: impl FnOnce(&mut State) -> Outcome) -> Outcome {
    change(OURS.write().get_mut(&handle).ok_or_else(status::unknown_handle)?)
}

/// What routines heed of one of NVIDIA's handles.
unsafe fn state_in(nvidia: Nvidia, handle: Word) -> Option<State> {
    let mut state = State::default();
    let [pointer_mode, math_mode, ..] = state.settings.each_mut().map(|value| std::ptr::from_mut(value) as Word);
    let getters = [
        (symbol!("cublasGetStream_v2"), &raw mut state.stream as Word),
        (symbol!("cublasGetPointerMode_v2"), pointer_mode),
        (symbol!("cublasGetMathMode"), math_mode),
    ];
    // SAFETY: the caller's promise, and each has a place of its type.
    let get = |(getter, place)| unsafe { nvidia.call(getter, &[handle, place]) }.map(|status| status as Status);
    getters.into_iter().all(|getter| get(getter) == Some(status::SUCCESS)).then_some(state)
}

/// `Fast`, unless the variable with which users forbid cuBLAS to drop precision is set.
pub fn fast_math() -> MathMode {
    static IS_FORBIDDEN: LazyLock<bool> = LazyLock::new(|| variable("NVIDIA_TF32_OVERRIDE").as_deref() == Some("0"));
    if *IS_FORBIDDEN { MathMode::Default } else { MathMode::Fast }
}

/// A routine, whose first word is its handle.
pub unsafe fn routine(symbol: &Symbol, width: Width, body: Body, words: &[Word]) -> Status {
    let (handle, arguments) = (words[0], &words[1..]);
    let ours = OURS.read().get(&handle).copied();
    let nvidia = if ours.is_some() { None } else { Nvidia::find() };
    // SAFETY: the caller's promise.
    unsafe {
        symbol.serve(words, nvidia, &|| {
            let state = ours.or_else(|| state_in(nvidia?, handle)).ok_or_else(status::unknown_handle)?;
            let site = Site::current(state.home)?;
            let offer = Offer::OfHandle(|handle| *WORKSPACES.read().get(&handle).unwrap_or(&Offer::None), handle);
            let blas = site.handle_on(state.stream, offer);
            let blas = blas.with_math_mode(match state.settings[Setting::MathMode as usize] & METHOD {
                1 | 3 => fast_math(),
                2 => MathMode::Pedantic,
                _ => MathMode::Default,
            });
            let mut call = Call::new(site, &blas, site.device(), width);
            (call.stream, call.offer) = (state.stream, offer);
            call.scalars_on_device = state.settings[Setting::PointerMode as usize] == 1;
            body(&call, arguments)
        })
    }
}

/// A function that only NVIDIA's library has. Its first word is a handle, if it takes one.
pub unsafe fn foreign(symbol: &Symbol, words: &[Word]) -> Status {
    // SAFETY: the caller's promise.
    unsafe { symbol.serve(words, maker_of(words[0]), &|| Err(status::unsupported("it"))) }
}

/// A number for a handle, which is the address of a byte so that it differs from any of NVIDIA's.
pub fn new_address() -> Word {
    Box::into_raw(Box::new(0u8)) as Word
}

/// Ends the life of what [`new_address`] gave.
pub unsafe fn free_address(handle: Word) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(handle as *mut u8) });
}

pub unsafe fn create(symbol: &Symbol, words @ [place]: [Word; 1]) -> Status {
    // SAFETY: the caller's promise.
    unsafe {
        symbol.manage(&words, Nvidia::find(), &|| {
            require(place != 0)?;
            let (home, handle) = (Some(Site::current(None)?), new_address());
            OURS.write().insert(handle, State { home, ..State::default() });
            store(place as *mut Word, handle)
        })
    }
}

/// It waits for the GPU, as cuBLAS's does: clients free what the handle's work uses as soon as it returns.
pub unsafe fn destroy(symbol: &Symbol, words @ [handle]: [Word; 1]) -> Status {
    WORKSPACES.write().remove(&handle);
    // SAFETY: the caller's promise. A handle leaves the table once.
    let status = unsafe {
        symbol.manage(&words, maker_of(handle), &|| {
            let state = OURS.write().remove(&handle).ok_or_else(status::unknown_handle)?;
            free_address(handle);
            state.home.into_iter().for_each(Site::finish);
            Ok(())
        })
    };
    if let Some(gpu) = Site::known().and_then(|site| site.gpu.as_ref()) {
        gpu.trim();
    }
    status
}

/// It takes the workspace away, which was for the old stream's work.
pub unsafe fn set_stream(symbol: &Symbol, words @ [handle, stream]: [Word; 2]) -> Status {
    WORKSPACES.write().remove(&handle);
    let set = |state: &mut State| {
        state.stream = stream;
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { symbol.manage(&words, maker_of(handle), &|| with_state(handle, set)) }
}

pub unsafe fn get_stream(symbol: &Symbol, words @ [handle, place]: [Word; 2]) -> Status {
    // SAFETY: the caller's promise.
    unsafe { symbol.manage(&words, maker_of(handle), &|| with_state(handle, |state| store(place as _, state.stream))) }
}

pub unsafe fn set_workspace(symbol: &Symbol, words @ [handle, address, bytes]: [Word; 3]) -> Status {
    // SAFETY: the caller's promise.
    let status = unsafe { symbol.manage(&words, maker_of(handle), &|| with_state(handle, |_| Ok(()))) };
    if status == status::SUCCESS {
        WORKSPACES.write().insert(handle, Offer::given(address, bytes));
    }
    status
}

pub unsafe fn set(symbol: &Symbol, setting: Setting, words @ [handle, value]: [Word; 2]) -> Status {
    let value = value as c_int;
    let set = |state: &mut State| require(setting.allows(value)).map(|()| state.settings[setting as usize] = value);
    // SAFETY: the caller's promise.
    unsafe { symbol.manage(&words, maker_of(handle), &|| with_state(handle, set)) }
}

pub unsafe fn get(symbol: &Symbol, setting: Setting, words @ [handle, place]: [Word; 2]) -> Status {
    // SAFETY: the caller's promise.
    unsafe {
        let get = |state: &mut State| store(place as *mut c_int, state.settings[setting as usize]);
        symbol.manage(&words, maker_of(handle), &|| with_state(handle, get))
    }
}

/// The version of cuBLAS whose interface this is: major, minor and patch.
const VERSION: [c_int; 3] = [13, 1, 0];

/// `cublasGetVersion_v2`, and without the handle its legacy form.
pub unsafe fn get_version<const N: usize>(symbol: &Symbol, words: [Word; N]) -> Status {
    let number = VERSION.into_iter().fold(0, |number, part| 100 * number + part);
    // SAFETY: the caller's promise.
    unsafe { symbol.manage(&words, maker_of(words[0]), &|| store(words[N - 1] as *mut c_int, number)) }
}

pub unsafe fn get_property(symbol: &Symbol, words @ [property, place]: [Word; 2]) -> Status {
    let part = || VERSION.get(property as u32 as usize).copied().ok_or(status::ILLEGAL);
    // SAFETY: the caller's promise.
    unsafe { symbol.manage(&words, Nvidia::find(), &|| store(place as *mut c_int, part()?)) }
}

pub fn get_runtime_version(symbol: &Symbol, []: [Word; 0]) -> Word {
    // SAFETY: it takes no arguments.
    Nvidia::find().and_then(|nvidia| unsafe { nvidia.call(symbol, &[]) }).unwrap_or(1000 * VERSION[0] as Word)
}
