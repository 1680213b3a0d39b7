//! The forms of gemm: with its types as arguments, on batches, and on groups of batches.

use std::ffi::c_int;

use warpblas::c_support::driver::Whereabouts;
use warpblas::{Error, ErrorKind, MathMode, Storable};
use warpblas_classic::arguments::size;
use warpblas_classic::{Failure, Int, Outcome, Trans, Transpose};
use warpblas_core::DType;

use super::batched::{Operand, Places, Precision, Product};
use super::typed::mixture;
use crate::Word;
use crate::call::{Argument, Call, Stride, Type, Width, data_type};
use crate::handles::fast_math;
use crate::status::{require, unsupported};

/// The types of a routine that is named after one, which is that of its scalars too.
fn named<T: Storable>() -> Precision {
    Precision { scalars: T::DTYPE, ..Precision::of::<T, T>() }
}

/// The types from a `cublasComputeType_t`, or from the `cudaDataType` that stood in its place before cuBLAS 11.
pub fn computed(call: &Call, [a, b, c]: [Type; 3], compute: c_int) -> Outcome<Precision> {
    let (sum, math) = match compute {
        64 | 65 => (Some(DType::F16), (compute == 65).then_some(MathMode::Pedantic)),
        68 | 69 => (Some(DType::F32), (compute == 69).then_some(MathMode::Pedantic)),
        70 | 71 | 79 => (Some(DType::F64), (compute == 71).then_some(MathMode::Pedantic)),
        72 | 73 => (Some(DType::I32), (compute == 73).then_some(MathMode::Pedantic)),
        74 | 75 | 77 => (Some(DType::F32), Some(fast_math())),
        78 => (Some(DType::F32), Some(MathMode::Default)),
        _ => (data_type(compute), None),
    };
    let (Some(inputs), Some(output), Some(sum)) = (a.filter(|_| a == b), c, sum) else { return Err(mixture()) };
    let scalars = match output {
        DType::F16 if sum == DType::F16 => sum,
        _ if sum == output.scalar() || (output.is_complex() && sum == output.real()) => output.scalar(),
        _ => return Err(mixture()),
    };
    Ok(Precision { inputs, output, scalars, math: math.filter(|_| call.blas.math_mode() != MathMode::Pedantic) })
}

fn product(
    call: &Call,
    [transa, transb]: [Trans; 2],
    [m, n, k, count]: [Int; 4],
    scalars: [Word; 2],
    [a, b, c]: [Places; 3],
    [lda, ldb, ldc]: [Int; 3],
) -> Outcome<Product> {
    let (m, n, k, count) = (size(m, 3)?, size(n, 4)?, size(k, 5)?, size(count, 14)?);
    let (a, b) = (Operand::matrices(call, a, transa, [m, k], lda)?, Operand::matrices(call, b, transb, [k, n], ldb)?);
    Ok(Product { scalars, operands: [a, b, Operand::matrices(call, c, Some(Transpose::No), [m, n], ldc)?], count })
}

/// The routines whose arguments are those of gemm, with more among them. Each says what its product is.
macro_rules! forms {
    ($(
        $(#[$meta:meta])*
        fn $name:ident $(<$T:ident>)? (
            $call:ident, [$($a:ident: $a_ty:ty),*], [$($b:ident: $b_ty:ty),*], [$($c:ident: $c_ty:ty),*]
        ) = $places:expr, $lds:expr, $count:expr, $precision:expr;
    )*) => {$(
        $(#[$meta])*
        pub unsafe fn $name$(<$T: Storable>)?(
            $call: &Call, transa: Trans, transb: Trans, m: Int, n: Int, k: Int, alpha: Word,
            $($a: $a_ty,)* $($b: $b_ty,)* beta: Word, $($c: $c_ty),*
        ) -> Outcome {
            let product = product($call, [transa, transb], [m, n, k, $count], [alpha, beta], $places, $lds)?;
            // SAFETY: the caller's promise.
            unsafe { product.run($call, $precision) }
        }
    )*};
}

forms! {
    fn single<T>(call, [a: Word, lda: Int], [b: Word, ldb: Int], [c: Word, ldc: Int])
        = [a, b, c].map(Places::one), [lda, ldb, ldc], 1, named::<T>();

    fn listed<T>(call, [a: Word, lda: Int], [b: Word, ldb: Int], [c: Word, ldc: Int, count: Int])
        = [a, b, c].map(Places::Listed), [lda, ldb, ldc], count, named::<T>();

    fn strided<T>(
        call, [a: Word, lda: Int, sa: Stride], [b: Word, ldb: Int, sb: Stride],
        [c: Word, ldc: Int, sc: Stride, count: Int]
    ) = [Places::Strided(a, sa), Places::Strided(b, sb), Places::Strided(c, sc)], [lda, ldb, ldc], count, named::<T>();

    /// `cublasSgemmEx` and `cublasCgemmEx`, whose names give the type of their scalars.
    fn stored_as<T>(call, [a: Word, at: Type, lda: Int], [b: Word, bt: Type, ldb: Int], [c: Word, ct: Type, ldc: Int])
        = [a, b, c].map(Places::one), [lda, ldb, ldc], 1,
          Some(computed(call, [at, bt, ct], 68)?).filter(|types| types.scalars == T::DTYPE).ok_or_else(mixture)?;

    fn typed(
        call, [a: Word, at: Type, lda: Int], [b: Word, bt: Type, ldb: Int],
        [c: Word, ct: Type, ldc: Int, compute: c_int, _algorithm: c_int]
    ) = [a, b, c].map(Places::one), [lda, ldb, ldc], 1, computed(call, [at, bt, ct], compute)?;

    fn typed_listed(
        call, [a: Word, at: Type, lda: Int], [b: Word, bt: Type, ldb: Int],
        [c: Word, ct: Type, ldc: Int, count: Int, compute: c_int, _algorithm: c_int]
    ) = [a, b, c].map(Places::Listed), [lda, ldb, ldc], count, computed(call, [at, bt, ct], compute)?;

    fn typed_strided(
        call, [a: Word, at: Type, lda: Int, sa: Stride], [b: Word, bt: Type, ldb: Int, sb: Stride],
        [c: Word, ct: Type, ldc: Int, sc: Stride, count: Int, compute: c_int, _algorithm: c_int]
    ) = [Places::Strided(a, sa), Places::Strided(b, sb), Places::Strided(c, sc)], [lda, ldb, ldc], count,
        computed(call, [at, bt, ct], compute)?;
}

pub unsafe fn grouped<T: Storable>(
    call: &Call,
    transa: Word,
    transb: Word,
    m: Word,
    n: Word,
    k: Word,
    alpha: Word,
    a: Word,
    lda: Word,
    b: Word,
    ldb: Word,
    beta: Word,
    c: Word,
    ldc: Word,
    groups: Int,
    counts: Word,
) -> Outcome {
    let arrays =
        Arrays { flags: [transa, transb], sizes: [m, n, k, counts], lds: [lda, ldb, ldc], scalars: [alpha, beta] };
    // SAFETY: the caller's promise.
    unsafe { arrays.run(call, named::<T>(), groups, [a, b, c]) }
}

pub unsafe fn typed_grouped(
    call: &Call,
    transa: Word,
    transb: Word,
    m: Word,
    n: Word,
    k: Word,
    alpha: Word,
    a: Word,
    at: Type,
    lda: Word,
    b: Word,
    bt: Type,
    ldb: Word,
    beta: Word,
    c: Word,
    ct: Type,
    ldc: Word,
    groups: Int,
    counts: Word,
    compute: c_int,
) -> Outcome {
    let arrays =
        Arrays { flags: [transa, transb], sizes: [m, n, k, counts], lds: [lda, ldb, ldc], scalars: [alpha, beta] };
    // SAFETY: the caller's promise.
    unsafe { arrays.run(call, computed(call, [at, bt, ct], compute)?, groups, [a, b, c]) }
}

/// Arrays on the host, with an entry for each group.
struct Arrays {
    flags: [Word; 2],
    sizes: [Word; 4],
    lds: [Word; 3],
    scalars: [Word; 2],
}

impl Arrays {
    /// The `tables` have a pointer for each matrix of each group in turn.
    unsafe fn run(&self, call: &Call, precision: Precision, groups: Int, tables: [Word; 3]) -> Outcome {
        let groups = size(groups, 14)?;
        let pointers = [&self.flags[..], &self.sizes, &self.lds, &self.scalars, &tables];
        require(groups == 0 || pointers.iter().all(|pointers| !pointers.contains(&0)))?;
        if call.scalars_on_device {
            return Err(unsupported("a grouped product with its scalars on the device"));
        }
        let (mut products, mut places) = (Vec::new(), tables);
        for group in 0..groups {
            // SAFETY: the caller's promise.
            let product = unsafe { self.group(call, precision, group, places) }?;
            places = places.map(|table| table.wrapping_add((product.count as Word).wrapping_mul(8)));
            products.push(product);
        }
        // cudarc passes tables in ordinary memory, and frees them as soon as the call returns.
        let on_host = tables.iter().all(|&table| call.site.whereabouts(table) == Some(Whereabouts::Unknown));
        for product in products.iter().filter(|_| on_host) {
            let layout = product.operands[2].layout;
            // SAFETY: the caller's promise.
            let is_null =
                |index| matches!(unsafe { member(*product, index) }.operands[2].places, Places::Strided(0, _));
            require(layout.rows() == 0 || layout.cols() == 0 || !(0..product.count).any(is_null))?;
        }
        let mut has_begun = false;
        for product in products {
            for index in 0..if on_host { product.count } else { 1 } {
                // SAFETY: the caller's promise.
                let outcome = unsafe { if on_host { member(product, index) } else { product }.run(call, precision) };
                if let (Err(Failure::Error(error)), true) = (&outcome, has_begun) {
                    // Some outputs are written by now, so nobody may try the call again.
                    return Err(Error::new(ErrorKind::Device, error).into());
                }
                has_begun = outcome.map(|()| true)?;
            }
        }
        Ok(())
    }

    unsafe fn group(&self, call: &Call, precision: Precision, group: usize, tables: [Word; 3]) -> Outcome<Product> {
        // SAFETY: the caller's promise.
        unsafe {
            let narrow = |array: Word| (array as *const c_int).add(group).read();
            let integer = |array: Word| match call.width {
                Width::Narrow => narrow(array).into(),
                Width::Wide => (array as *const Int).add(group).read(),
            };
            let [transa, transb] = self.flags.map(|array| Trans::decode(call, narrow(array) as Word));
            let scalars = self.scalars.map(|array| array + (group * precision.scalars.bytes()) as Word);
            let places = tables.map(Places::Listed);
            product(call, [transa?, transb?], self.sizes.map(integer), scalars, places, self.lds.map(integer))
        }
    }
}

/// One product of a batch whose tables the host can read.
unsafe fn member(batch: Product, index: usize) -> Product {
    let operands = batch.operands.map(|operand| match operand.places {
        Places::Listed(table) => {
            // SAFETY: the caller's promise.
            Operand { places: Places::one(unsafe { *(table as *const Word).add(index) }), ..operand }
        }
        Places::Strided(..) => operand,
    });
    Product { operands, count: 1, ..batch }
}
