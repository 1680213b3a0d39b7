//! The interface of `cublas.h`: no handle, letters for flags, scalars by value, and a status that is asked for later.
//!
//! All of it is served here, so its state is never NVIDIA's.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};

use warpblas::{Accumulator, Error, ErrorKind, MemoryKind, Scalar};
use warpblas_classic::{Diag, Int, Outcome, Sided, Trans, Uplo};

use crate::call::{Argument, Body, Call, Update, Width, store};
use crate::dispatch::Symbol;
use crate::site::Site;
use crate::status::{self, Status, require};
use crate::workspace::Offer;
use crate::{Word, tell};

static STREAM: AtomicU64 = AtomicU64::new(0);
static LAST_STATUS: AtomicI32 = AtomicI32::new(status::SUCCESS);

/// What is passed by value here and by pointer elsewhere, and is no [`Scalar`].
pub struct ByValue<T>(PhantomData<T>);

impl<'a, T> Argument<'a> for ByValue<T> {
    type Value = *mut T;

    unsafe fn decode(_: &Call<'a>, word: Word) -> Outcome<*mut T> {
        Ok(word as _)
    }
}

/// How a kind of argument is passed here, and its word in the interface with handles.
pub trait Legacy {
    type Raw;

    fn word(raw: &mut Self::Raw) -> Word;
}

macro_rules! legacy {
    ($([$($parameter:tt)*] $ty:ty = |$raw:ident: $raw_ty:ty| $word:expr;)*) => {$(
        impl<$($parameter)*> Legacy for $ty {
            type Raw = $raw_ty;
            fn word($raw: &mut $raw_ty) -> Word {
                $word as Word
            }
        }
    )*};
}

legacy! {
    [] Int = |raw: c_int| *raw;
    [] Trans = |raw: u8| number(*raw, b"NTC");
    [const CONJUGATED: bool] Update<CONJUGATED> = |raw: u8| number(*raw, b"NTC");
    [] Uplo = |raw: u8| number(*raw, b"LU");
    [] Diag = |raw: u8| number(*raw, b"NU");
    [] Sided = |raw: u8| number(*raw, b"LR");
    [T] *const T = |raw: Word| *raw;
    [T] *mut T = |raw: Word| *raw;
    [T] ByValue<T> = |raw: T| std::ptr::from_mut(raw);
    [T: Accumulator] Scalar<'_, T> = |raw: T| std::ptr::from_mut(raw);
}

/// A letter that means nothing gets a number that means nothing.
fn number(letter: u8, letters: &[u8]) -> usize {
    letters.iter().position(|known| letter.eq_ignore_ascii_case(known)).unwrap_or(usize::MAX)
}

pub unsafe fn routine(symbol: &Symbol, body: Body, words: &[Word]) {
    // SAFETY: the caller's promise.
    let status = unsafe {
        symbol.serve(words, None, &|| {
            let (site, stream) = (Site::current(None)?, STREAM.load(Ordering::Relaxed));
            let blas = site.handle_on(stream, Offer::None);
            let mut call = Call::new(site, &blas, site.device(), Width::Narrow);
            call.stream = stream;
            body(&call, words)
        })
    };
    LAST_STATUS.store(status, Ordering::Relaxed);
}

pub fn init(symbol: &Symbol, []: [Word; 0]) -> Status {
    // SAFETY: nothing is forwarded.
    unsafe { symbol.manage(&[], None, &|| Ok(Site::current(None).map(drop)?)) }
}

pub fn shutdown(symbol: &Symbol, []: [Word; 0]) -> Status {
    Site::known().into_iter().for_each(Site::finish);
    set_stream(symbol, [0])
}

pub fn set_stream(_: &Symbol, [stream]: [Word; 1]) -> Status {
    STREAM.store(stream, Ordering::Relaxed);
    status::SUCCESS
}

pub fn take_error(_: &Symbol, []: [Word; 0]) -> Status {
    LAST_STATUS.swap(status::SUCCESS, Ordering::Relaxed)
}

pub unsafe fn allocate(symbol: &Symbol, [len, size, place]: [Word; 3]) -> Status {
    let [len, size] = [len, size].map(|word| Width::Narrow.integer(word));
    // SAFETY: the caller's promise.
    unsafe {
        symbol.manage(&[], None, &|| {
            require(len > 0 && size > 0 && place != 0)?;
            let bytes = (len * size) as usize;
            let address = match &Site::current(None)?.gpu {
                Some(gpu) => gpu.driver.allocate(MemoryKind::Device, bytes)?,
                None => libc::aligned_alloc(256, bytes.next_multiple_of(256)) as Word,
            };
            if address == 0 {
                return Err(
                    Error::new(ErrorKind::OutOfMemory, format_args!("there is no room for {bytes} bytes")).into()
                );
            }
            store(place as *mut Word, address)
        })
    }
}

pub unsafe fn free(symbol: &Symbol, [address]: [Word; 1]) -> Status {
    // SAFETY: the caller's promise. CUDA's free waits for the work that uses the memory, and the emulator's does not.
    unsafe {
        symbol.manage(&[], None, &|| {
            let site = Site::current(None)?;
            match &site.gpu {
                _ if address == 0 => {}
                Some(gpu) => site.synchronize(0).and_then(|()| gpu.driver.free(MemoryKind::Device, address))?,
                None => libc::free(address as _),
            }
            Ok(())
        })
    }
}

pub unsafe fn xerbla(_: &Symbol, [name, position]: [Word; 2]) {
    // SAFETY: the caller's promise.
    let name = if name == 0 { c"a routine" } else { unsafe { CStr::from_ptr(name as *const c_char) } };
    tell(format_args!("argument {} of {} has an illegal value", position as c_int, name.to_string_lossy().trim_end()));
}
