//! swap, rot and rotm.

use warpblas_core::{Element, Result, Rotate, Rotation};

use crate::batch::member;
use crate::line::{Line, exchange, vectorized};
use crate::number::{Factor, Number, Stored, load};
use crate::pool::{self, Threads};

pub unsafe fn run<T: Stored>(op: &Rotate) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let (x, y) = (Line::<T>::vector(&member(op.x, 0)), Line::<T>::vector(&member(op.y, 0)));
        let parameters = match op.rotation {
            Rotation::Swap => return apply(x, y, |x, y| (y, x)),
            Rotation::Plane { c, s } => {
                let (c, s) = (Factor::<T::Wide>::read(c).value.re(), Factor::<T::Wide>::read(s));
                let conj_s = Factor { value: s.value.conj_if(true) };
                return apply_wide(x, y, move |x, y| (x.scaled(c) + s.times(y), y.scaled(c) - conj_s.times(x)));
            }
            Rotation::Modified(parameters) => parameters.map(|value| T::Wide::from_c64(value.into())),
            Rotation::ModifiedAt(address) => load::<[T::Wide; 5]>(address),
        };
        let [flag, h11, h21, h12, h22] = parameters;
        let (one, minus_one) = (T::Wide::ONE, T::Wide::ZERO - T::Wide::ONE);
        let [h11, h21, h12, h22] = match flag.to_c64().re {
            -2.0 => return Ok(()),
            ..0.0 => [h11, h21, h12, h22],
            0.0 => [one, h21, h12, one],
            _ => [h11, minus_one, one, h22],
        };
        apply_wide(x, y, move |x, y| (x * h11 + y * h12, x * h21 + y * h22))
    }
}

unsafe fn apply_wide<T: Stored>(
    x: Line<T>,
    y: Line<T>,
    f: impl Fn(T::Wide, T::Wide) -> (T::Wide, T::Wide) + Copy + Sync,
) -> Result<()> {
    let narrowed = move |x: T, y: T| {
        let (x, y) = f(x.widen(), y.widen());
        (T::narrow(x), T::narrow(y))
    };
    // SAFETY: the caller's promise.
    unsafe { apply(x, y, narrowed) }
}

unsafe fn apply<T: Stored>(x: Line<T>, y: Line<T>, f: impl Fn(T, T) -> (T, T) + Copy + Sync) -> Result<()> {
    pool::for_shares(Threads::Pool.for_pass(x.len), x.len, [16, pool::PIECE], |range| {
        vectorized(
            #[inline(always)]
            // SAFETY: the caller's promise, and the ranges are disjoint.
            move || unsafe { exchange(x.part(range.clone()), y.part(range), f) },
        );
        Ok(())
    })
}
