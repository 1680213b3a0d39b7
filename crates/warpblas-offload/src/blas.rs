//! Level 3: each routine's arguments in order, for `warpblas-classic`.

use warpblas::Field;
use warpblas_classic::{CONJUGATED, Context, MULTIPLY, Outcome, PLAIN, SOLVE, level3};

use crate::arguments::Arguments;
use crate::server::Server;

/// Each argument is the method of [`Arguments`] that reads it.
macro_rules! routines {
    ($($name:ident = $routine:path, $($read:ident $(<$ty:ty>)?)*;)*) => {$(
        pub unsafe fn $name<T: Field>(_: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
            // SAFETY: the caller's promise.
            unsafe { $routine(cx, $(arguments.$read$(::<$ty>)?()),*) }
        }
    )*};
}

routines! {
    gemm = level3::gemm::<T>, trans trans int int int scalar<T> pointer int pointer int scalar<T> pointer int;
    symm = level3::symm::<T, PLAIN>, side uplo int int scalar<T> pointer int pointer int scalar<T> pointer int;
    hemm = level3::symm::<T, CONJUGATED>, side uplo int int scalar<T> pointer int pointer int scalar<T> pointer int;
    syrk = level3::syrk::<T>, uplo trans int int scalar<T> pointer int scalar<T> pointer int;
    herk = level3::herk::<T>, uplo trans int int scalar<T::Real> pointer int scalar<T::Real> pointer int;
    syr2k = level3::syr2k::<T>, uplo trans int int scalar<T> pointer int pointer int scalar<T> pointer int;
    her2k = level3::her2k::<T>, uplo trans int int scalar<T> pointer int pointer int scalar<T::Real> pointer int;
    trmm = level3::trxm::<T, MULTIPLY>, side uplo trans diag int int scalar<T> pointer int pointer int;
    trsm = level3::trxm::<T, SOLVE>, side uplo trans diag int int scalar<T> pointer int pointer int;
}
