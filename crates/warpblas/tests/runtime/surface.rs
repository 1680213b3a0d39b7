//! What the public types promise beyond their methods. A private field could take any of it away unnoticed.

use std::fmt::Debug;
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};

use warpblas::structure::{Band, General, Hermitian, Symmetric, Triangular};
use warpblas::tiles::{Counts, Progress, Report, Runtime, Scope, Tiled};
use warpblas::*;

use crate::rig::on_both;

const _: () = {
    const fn shared<T: Send + Sync + Unpin + Debug>() {}
    shared::<(Completion, Graph, Retained, Matrix<f32>, Vector<f32>, DeviceScalar<f32>)>();
    shared::<(MatrixMut<'_, f32>, VectorMut<'_, f32>, BatchMut<'_, f32>, ScalarMut<'_, f32>)>();
    shared::<(Lu<f32>, Qr<f32>, QuantizedMatrix)>();
    shared::<(HostRef<'_, f32>, HostMut<'_, f32>, Matmul<'_, e4m3, e5m2, bf16>)>();
    #[cfg(feature = "cudarc-0_19")]
    shared::<CudarcScope<'_>>();

    const fn cloned<T: Send + Sync + Unpin + Debug + Clone>() {}
    cloned::<(Device, Stream, Event, Handle, Error, Runtime, Report, BatchRef<'_, f32>, Matrix<i8>, Vector<i8>)>();

    const fn copied<T: Send + Sync + Unpin + Debug + Copy>() {}
    copied::<(MatrixRef<'_, f32>, VectorRef<'_, f32>, Scalar<'_, f32>, Groups<'_>, Tiled<'_, f32>)>();
    copied::<(General, Band, Triangular, Symmetric, Hermitian)>();

    const fn plain<T: Send + Sync + Unpin + Debug + Copy + PartialEq + UnwindSafe + RefUnwindSafe + 'static>() {}
    plain::<(Givens<f32>, ModifiedGivens<f32>, MemoryUsage, Counts, Progress, e4m3, e5m2)>();

    const fn key<T: Send + Sync + Unpin + Debug + Copy + Eq + Hash + UnwindSafe + RefUnwindSafe + 'static>() {}
    key::<(Activation, Engine, ErrorKind, Layout, MathMode, MemoryKind, Side, Transpose, Triangle, WeightFormat)>();

    const fn error<T: std::error::Error + Eq + UnwindSafe + RefUnwindSafe + 'static>() {}
    error::<Error>();

    const fn printed<T: Debug>() {}
    printed::<Scope<'_>>();
};

/// What is re-exported from the internal crates, which cargo-semver-checks does not follow.
fn _reexports_keep_their_shape<T: Element, R: Real, F: Field, A: Factor<B, C>, B, C>(element: T, real: R) {
    use ErrorKind::*;
    let _ = [ShapeMismatch, OutOfBounds, Overlap, TooLarge, InvalidArgument, DeviceMismatch, Unavailable, Unsupported];
    let _ = [OutOfMemory, Capture, Busy, Device, NotPositiveDefinite { column: 0usize }, Singular { column: 0usize }];
    let _: Result<ErrorKind> = Ok(Error::new(Busy, "text").kind());
    let _ = [Activation::default(), Activation::None, Activation::Relu, Activation::Gelu, Activation::Silu];
    let _ = [MathMode::default(), MathMode::Default, MathMode::Pedantic, MathMode::Fast];
    let _ = [MemoryKind::default(), MemoryKind::Device, MemoryKind::Pinned, MemoryKind::Unified];
    let (Triangle::Lower | Triangle::Upper) = Triangle::Lower;

    let _: (&str, (f64, f64), T, f64) = (T::NAME, element.to_re_im(), T::from_re_im(0.0, 0.0), real.into());
    let _: (T::Scalar, T::Real, A::Sum, F) =
        (Default::default(), Default::default(), Default::default(), F::Scalar::default());
    fn sums<S: Accumulator>() {}
    let _ = (sums::<i32>, sums::<F>, sums::<A::Sum>, real < R::default(), element.to_string());
    macro_rules! fp8 {
        ($($name:ident),*) => {$(
            const _: (u8, f32) = ($name::MAX.to_bits(), $name::from_bits(0).to_f32());
            let _: (f32, bool, String) = ($name::from_f32(0.0).into(), $name::default() < $name::MAX, $name::MAX.to_string());
        )*};
    }
    fp8!(e4m3, e5m2);
}

/// A program's own traits may have these names, and these paths need no turbofish.
fn _additions_clash_with_nothing<T: Field + Own>(x: T, triangle: MatrixRef<'_, T, Triangular>, a: &mut Matrix<T>) {
    let _ = [T::ZERO, T::ONE, T::zero(), T::one(), x.neg(), x.negated()];
    let _ = MatrixRef::solve(triangle, &*a);
    let _ = BatchMut::from_list([&mut *a]).map(|batch| BatchMut::count(&batch));
    let _ = BatchMut::from(a).t();
}

/// What is only known to be a matrix is known to be a batch.
fn _a_matrix_is_a_batch<'a>(blas: &'a Handle, a: impl Into<MatrixRef<'a, f32>>, c: impl Into<MatrixMut<'a, f32>>) {
    let _ = blas.matmul(a, VectorRef::from_slice(&[1.0])).store(c);
}

#[allow(dead_code, reason = "it is only named")]
trait Own {
    const ZERO: Self;
    const ONE: Self;
    fn zero() -> Self;
    fn one() -> Self;
    fn neg(self) -> Self;
    fn negated(self) -> Self;
}

/// A view may stand in for one that ends sooner.
fn _views_are_covariant<'long: 'short, 'short>(
    views: (MatrixRef<'long, f32>, MatrixMut<'long, f32>, BatchRef<'long, f32>, Scalar<'long, f32>, Groups<'long>),
) -> (MatrixRef<'short, f32>, MatrixMut<'short, f32>, BatchRef<'short, f32>, Scalar<'short, f32>, Groups<'short>) {
    views
}

#[test]
fn a_device_scalar_has_any_size() -> Result<()> {
    on_both(|blas| {
        assert_eq!(DeviceScalar::new(blas, -7i8)?.get(blas)?, -7);
        assert_eq!(DeviceScalar::new(blas, [1u8, 2, 3])?.get(blas)?, [1, 2, 3]);
        assert_eq!(DeviceScalar::<u64>::zero(blas)?.get(blas)?, 0);
        DeviceScalar::new(blas, ())?.get(blas)
    })
}

#[test]
fn a_batch_that_was_written_can_be_read() -> Result<()> {
    on_both(|blas| {
        let (mut a, mut b) = (Vector::from_slice(blas, &[1.0f32, 2.0])?, Vector::from_slice(blas, &[8.0; 2])?);
        let mut a = a.view_mut().as_batch(Layout::row_major(1, 1), 2, 1)?;
        let two = Vector::from_slice(blas, &[2.0])?;
        blas.trsm_batched(Side::Left, 4.0, BatchRef::repeat(&two, 2).upper(), a.reborrow())?;
        blas.trsm_batched(Side::Left, 1.0, a.view().lower(), b.view_mut().as_batch(Layout::row_major(1, 1), 2, 1)?)?;
        assert_eq!(b.to_vec(blas)?, [4.0, 2.0]);
        Ok(())
    })
}

#[test]
fn a_vector_tells_where_its_elements_are() -> Result<()> {
    let mut elements = [0.0f32; 6];
    let last = &raw const elements[5];
    let mut odd = VectorMut::from_slice(&mut elements).strided(1, 3, 2)?.reversed();
    assert_eq!((odd.as_mut_ptr().cast_const(), odd.view().as_ptr(), odd.view().stride()), (last, last, -2));
    Ok(())
}

#[test]
fn rotmg_takes_y1_from_the_host_too() -> Result<()> {
    on_both(|blas| {
        let [mut d1, mut d2, mut x1] = [1.0f32, 1.0, 2.0].map(|value| DeviceScalar::new(blas, value).unwrap());
        let mut parameters = Vector::zeros(blas, 5)?;
        blas.replay(&blas.capture(|blas| blas.rotmg_into(&mut d1, &mut d2, &mut x1, 1.0, &mut parameters))?)?;
        assert_eq!((x1.get(blas)?, parameters.to_vec(blas)?), (2.5, vec![0.0, 0.0, -0.5, 0.5, 0.0]));
        Ok(())
    })
}

#[test]
fn an_error_keeps_its_source_on_its_way_out() {
    use std::error::Error as _;
    let plain = Error::new(ErrorKind::Unavailable, "no file");
    let caused = plain.clone().with_source(std::io::Error::from(std::io::ErrorKind::NotFound));
    assert!(plain.source().is_none() && plain == caused);

    let mut x = [0.0f32];
    let outcome = Runtime::on([Device::cpu()]).scope(|scope| {
        let x = scope.output("x", VectorMut::from_slice(&mut x))?;
        scope.task("read", [], [x.tile(0, 0)?], move |_, [], [_]| Err(caused))
    });
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains("no file; incomplete outputs"), "{error}");
    let source = error.source().and_then(|source| source.downcast_ref::<std::io::Error>());
    assert_eq!(source.map(std::io::Error::kind), Some(std::io::ErrorKind::NotFound));
}
