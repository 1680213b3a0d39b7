//! A routine's surroundings, and its arguments from their words.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ops::Deref;

use warpblas::{Accumulator, Handle, Scalar, ScalarMut, Side, Triangle, c_support, f16};
use warpblas_classic::level1::Run;
use warpblas_classic::{Context, Diag, Diagonal, Int, Memory, Order, Outcome, Sided, Trans, Transpose, Uplo};
use warpblas_core::DType;

use crate::Word;
use crate::site::Site;
use crate::status::require;
use crate::workspace::Offer;

/// A routine, given its arguments after any handle.
pub type Body = unsafe fn(&Call<'_>, &[Word]) -> Outcome;

/// How many bits the sizes, the leading dimensions and the increments have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Narrow,
    Wide,
}

impl Width {
    pub fn integer(self, word: Word) -> Int {
        if self == Self::Wide { word as Int } else { (word as c_int).into() }
    }
}

pub struct Call<'a> {
    context: Context<'a>,
    pub site: &'static Site,
    pub stream: Word,
    pub offer: Offer,
    pub width: Width,
    /// The pointer mode, which holds for results too.
    pub scalars_on_device: bool,
}

impl<'a> Deref for Call<'a> {
    type Target = Context<'a>;

    fn deref(&self) -> &Context<'a> {
        &self.context
    }
}

impl<'a> Call<'a> {
    /// A call on the default stream with its scalars on the host.
    pub fn new(site: &'static Site, blas: &'a Handle, memory: &'a dyn Memory, width: Width) -> Self {
        let context = Context { blas, memory, order: Order::ColumnMajor };
        Self { context, site, stream: 0, offer: Offer::None, width, scalars_on_device: false }
    }

    /// The place on the device for a result.
    pub unsafe fn place<T>(&self, pointer: *mut T) -> Outcome<ScalarMut<'a, T>> {
        require(!pointer.is_null())?;
        // SAFETY: the caller's promise.
        Ok(unsafe { ScalarMut::from_raw(self.site.device(), pointer) }?)
    }

    /// Runs `body` with 16 bytes on the device for the work that it queues.
    pub fn with_temporary(&self, mut body: impl FnMut(Word) -> Outcome) -> Outcome {
        let mut on_host = [0u64; 2];
        let Some(gpu) = &self.site.gpu else { return body(&raw mut on_host as Word) };
        // SAFETY: the stream is live during the call, and the offer is that of its handle.
        unsafe { gpu.lender(self.stream, self.offer) }.with_temporary(body)
    }

    /// The same with more bytes, and a handle in the default math mode whose workspace is apart from them.
    pub fn with_vector(&self, bytes: usize, body: impl FnOnce(&Handle, Word) -> Outcome) -> Outcome {
        let Some(gpu) = &self.site.gpu else {
            let mut on_host = vec![0u64; bytes.div_ceil(8)];
            return body(&self.site.own_handle(), on_host.as_mut_ptr() as Word);
        };
        // SAFETY: the stream is live during the call, and the offer is the call's.
        let lender = unsafe { gpu.lender(self.stream, self.offer) }.with_room_for(bytes);
        lender.with_temporary(|address| body(&c_support::on_foreign_stream(self.site.own_handle(), lender), address))
    }

    /// Runs `body` with alpha and beta, or with copies of them in `f32` if their type is `f16`.
    pub unsafe fn with_wide_scalars(
        &self,
        dtype: DType,
        scalars: [Word; 2],
        body: impl Fn([Word; 2]) -> Outcome,
    ) -> Outcome {
        if dtype != DType::F16 {
            return body(scalars);
        }
        require(!scalars.contains(&0))?;
        let halves = scalars.map(|word| word as *const f16);
        if !self.scalars_on_device {
            // SAFETY: the caller's promise.
            let widened = halves.map(|half| unsafe { half.read_unaligned() }.to_f32());
            return body(widened.each_ref().map(|value| std::ptr::from_ref(value) as Word));
        }
        self.with_temporary(|temporary| {
            let (widened, one) = ([temporary, temporary + 4], Run::whole(self, 1));
            for (half, to) in halves.into_iter().zip(widened) {
                // SAFETY: the caller's promise, and the temporary has room for both.
                unsafe { self.blas.convert(one.input(half, 1)?, one.output(to as *mut f32, 1)?) }?;
            }
            body(widened)
        })
    }
}

/// A `cudaDataType`, or `None` for one that no routine here takes.
pub type Type = Option<DType>;

const LAST_DATA_TYPE: c_int = 33;

/// A `long long`, which is as wide in every form of a routine.
#[derive(Clone, Copy)]
pub struct Stride(pub i64);

/// The flag of a rank update. Unlike the reference, cuBLAS takes either transpose to mean the one that fits.
pub enum Update<const CONJUGATED: bool> {}

/// A scalar that is zero if its pointer is null, as cuSOLVER expects of geam's beta.
pub struct Optional<T>(PhantomData<T>);

/// A kind of argument.
pub trait Argument<'a> {
    type Value;

    unsafe fn decode(call: &Call<'a>, word: Word) -> Outcome<Self::Value>;
}

macro_rules! arguments {
    ($($ty:ty = |$call:tt, $word:ident| $value:expr;)*) => {$(
        impl<'a> Argument<'a> for $ty {
            type Value = Self;
            unsafe fn decode($call: &Call<'a>, $word: Word) -> Outcome<Self> {
                Ok($value)
            }
        }
    )*};
}

arguments! {
    Word = |_, word| word;
    c_int = |_, word| word as c_int;
    Int = |call, word| call.width.integer(word);
    Stride = |_, word| Stride(word as i64);
    Trans = |_, word| flag(word, [Transpose::No, Transpose::Yes, Transpose::Conjugate]);
    Uplo = |_, word| flag(word, [Triangle::Lower, Triangle::Upper]);
    Diag = |_, word| flag(word, [Diagonal::Stored, Diagonal::Unit]);
    Sided = |_, word| flag(word, [Side::Left, Side::Right]);
    Type = |_, word| require((0..=LAST_DATA_TYPE).contains(&(word as c_int))).map(|()| data_type(word as c_int))?;
}

fn flag<F: Copy, const N: usize>(word: Word, flags: [F; N]) -> Option<F> {
    flags.get(word as u32 as usize).copied()
}

pub fn data_type(number: c_int) -> Type {
    Some(match number {
        0 => DType::F32,
        1 => DType::F64,
        2 => DType::F16,
        3 => DType::I8,
        4 => DType::C32,
        5 => DType::C64,
        10 => DType::I32,
        14 => DType::BF16,
        _ => return None,
    })
}

impl<'a, const CONJUGATED: bool> Argument<'a> for Update<CONJUGATED> {
    type Value = Trans;

    unsafe fn decode(_: &Call<'a>, word: Word) -> Outcome<Trans> {
        let mirrored = if CONJUGATED { Transpose::Conjugate } else { Transpose::Yes };
        Ok(flag(word, [Transpose::No, mirrored, mirrored]))
    }
}

impl<'a, T> Argument<'a> for *const T {
    type Value = Self;

    unsafe fn decode(_: &Call<'a>, word: Word) -> Outcome<Self> {
        Ok(word as Self)
    }
}

impl<'a, T> Argument<'a> for *mut T {
    type Value = Self;

    unsafe fn decode(_: &Call<'a>, word: Word) -> Outcome<Self> {
        Ok(word as Self)
    }
}

impl<'a, T: Accumulator> Argument<'a> for Scalar<'a, T> {
    type Value = Self;

    unsafe fn decode(call: &Call<'a>, word: Word) -> Outcome<Self> {
        require(word != 0)?;
        let pointer = word as *const T;
        // SAFETY: the caller's promise.
        Ok(unsafe {
            if call.scalars_on_device {
                Self::from_raw(call.site.device(), pointer)?
            } else {
                pointer.read_unaligned().into()
            }
        })
    }
}

impl<'a, T: Accumulator> Argument<'a> for Optional<T> {
    type Value = Scalar<'a, T>;

    unsafe fn decode(call: &Call<'a>, word: Word) -> Outcome<Scalar<'a, T>> {
        // SAFETY: the caller's promise.
        if word == 0 { Ok(T::default().into()) } else { unsafe { Scalar::<T>::decode(call, word) } }
    }
}

/// Writes a result on the host.
pub unsafe fn store<T>(pointer: *mut T, value: T) -> Outcome {
    require(!pointer.is_null())?;
    // SAFETY: the caller's promise.
    unsafe { pointer.write_unaligned(value) };
    Ok(())
}
