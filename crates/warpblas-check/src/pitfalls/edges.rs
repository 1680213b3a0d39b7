//! The contract's edges that a sweep meets only by chance, or cannot tell from their neighbours.

use num_complex::Complex32;
use warpblas::internal::forcing;
use warpblas::internal::kernels::FORCEABLE;
use warpblas::{
    BatchRef, DeviceScalar, Element, Engine, Field, Handle, Layout, MathMode, MatrixRef, Result, Scalar, Side, Vector,
    bf16,
};

use crate::expect::{elements, equal, vector};
use crate::{Case, Context, Failure, Need};

pub fn cases() -> Vec<Case> {
    let bodies: [(&str, super::Body); 3] = [
        ("scal_by_zero_multiplies", scal_by_zero_multiplies),
        ("nrm2_at_the_ends_of_the_range", nrm2_at_the_ends_of_the_range),
        ("first_nan_or_first_extreme", first_nan_or_first_extreme),
    ];
    let cases = bodies.map(|(name, body)| Case::new(format!("pitfall/{name}"), move |context| body(&context.handle)));
    cases
        .into_iter()
        .chain([
            Case::new("pitfall/zero_alpha_reads_nothing", zero_alpha_reads_nothing),
            Case::new("pitfall/tf32_ties_go_to_even", tf32_ties_go_to_even).needs(Need::Ampere),
        ])
        .collect()
}

fn scal_by_zero_multiplies(blas: &Handle) -> Result<(), Failure> {
    let on_device = DeviceScalar::new(blas, 0f32)?;
    [Scalar::from(0f32), (&on_device).into()].into_iter().try_for_each(|zero| {
        let mut x = Vector::from_slice(blas, &[f32::NAN, f32::INFINITY, 3.0])?;
        blas.scal(zero, &mut x)?;
        let x = x.to_vec(blas)?;
        equal("whether NaN and Inf became NaN, and 3", (x[0].is_nan(), x[1].is_nan(), x[2]), (true, true, 0.0))
    })
}

/// 2049 and 2051 lie halfway between TF32's numbers. Whichever kernel rounds them must give 2048 and 2052.
fn tf32_ties_go_to_even(context: &Context) -> Result<(), Failure> {
    fn of_type<T: Field>(blas: &Handle, order: usize) -> Result<usize, Failure> {
        let tie = |index: usize| [2049.0, -2049.0, 2051.0][index % order % 3];
        let layout = Layout::col_major(order, order);
        let (ties, mut c) = (vector::<T>(blas, order * order, &tie)?, Vector::<T>::zeros(blas, order * order)?);
        let identity = vector::<T>(blas, order * order, &|index| f64::from(index % (order + 1) == 0))?;
        let mut rounding_kernels = 0;
        for part in FORCEABLE {
            let blas = forcing(blas.with_math_mode(MathMode::Fast), part);
            let mut multiply = |blas: &Handle| {
                let (a, c) = (ties.view().as_matrix(layout)?, c.view_mut().as_matrix(layout)?);
                blas.gemm(T::from_c64(1.0.into()), a, identity.view().as_matrix(layout)?, T::default(), c)
            };
            let kernels = blas.explain(&mut multiply)?.join(", ");
            if kernels.contains("tf32") {
                multiply(&blas)?;
                elements(&blas, &kernels, &c, &|index| (tie(index) / 2.0).round_ties_even() * 2.0)?;
                rounding_kernels += 1;
            }
        }
        Ok(rounding_kernels)
    }
    // TMA reads the first where it lies, and the second is repacked.
    [64, 65].into_iter().try_for_each(|order| {
        let counts = [of_type::<f32>(&context.handle, order)?, of_type::<Complex32>(&context.handle, order)?];
        equal("whether a type has no TF32 kernel", counts.contains(&0), false)
    })
}

/// Short, and long enough for several blocks.
const LENGTHS: [usize; 2] = [4, 40_000];

/// `rest`, but for the two values at the ends.
fn between<T: Element>(blas: &Handle, len: usize, [first, rest, last]: [f64; 3]) -> Result<Vector<T>> {
    vector(blas, len, &|index| {
        if index == 0 {
            first
        } else if index == len - 1 {
            last
        } else {
            rest
        }
    })
}

fn nrm2_at_the_ends_of_the_range(blas: &Handle) -> Result<(), Failure> {
    fn of_type<T: Field>(blas: &Handle, [tiny, huge]: [f64; 2]) -> Result<(), Failure> {
        let (inf, nan) = (f64::INFINITY, f64::NAN);
        let scaled = [tiny, huge].map(|unit| ([3.0 * unit, 0.0, -4.0 * unit], 5.0 * unit));
        let special =
            [([1.0, 1.0, -inf], inf), ([inf, huge, inf], inf), ([nan, 1.0, inf], nan), ([inf, 0.0, nan], nan)];
        for (len, (values, expected)) in
            LENGTHS.iter().flat_map(|&len| scaled.iter().chain(&special).map(move |row| (len, *row)))
        {
            let norm = blas.nrm2(&between::<T>(blas, len, values)?)?.to_c64().re;
            if !(norm == expected || (norm / expected - 1.0).abs() < 1e-6 || (norm.is_nan() && expected.is_nan())) {
                return Err(format!("the norm of {len} values {values:?} is {norm:e}, not {expected:e}").into());
            }
        }
        Ok(())
    }
    of_type::<f32>(blas, [2f64.powi(-140), 2f64.powi(125)])?;
    of_type::<f64>(blas, [f64::MIN_POSITIVE / 65536.0, 2f64.powi(1021)])
}

fn first_nan_or_first_extreme(blas: &Handle) -> Result<(), Failure> {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    for len in LENGTHS {
        for (values, expected) in [
            ([-2.0, 1.0, 2.0], [0, 1]),
            ([1.0, -2.0, -1.0], [1, 0]),
            ([inf, 0.0, nan], [len - 1; 2]),
            ([0.0, nan, nan], [1; 2]),
        ] {
            let x = between::<f32>(blas, len, values)?;
            let what = format!("iamax and iamin of {len} values {values:?}");
            equal(&what, [blas.iamax(&x)?, blas.iamin(&x)?], expected.map(Some))?;
        }
    }
    // By the modulus it would be the other way round.
    let x = Vector::from_slice(blas, &[Complex32::new(5.0, 0.0), Complex32::new(3.0, -3.0)])?;
    equal("iamax and iamin of 5 and 3 - 3i", [blas.iamax(&x)?, blas.iamin(&x)?], [Some(1), Some(0)])
}

/// The sweeps fill such inputs with NaN, which shows only that they are not used. Here they do not exist.
fn zero_alpha_reads_nothing(context: &Context) -> Result<(), Failure> {
    let blas = &context.handle;
    without_inputs(blas, 0f32.into(), 4)?;
    // cuBLAS computes the product before a kernel of ours looks at an alpha on the device.
    if blas.engine() == Engine::Cublas {
        return Ok(());
    }
    let zero = DeviceScalar::new(blas, 0f32)?;
    let large = blas.device().raw_context().filter(|_| !context.quick).map(|_| 2048);
    [4, 136].into_iter().chain(large).try_for_each(|order| without_inputs(blas, (&zero).into(), order))?;
    // Only a long sum is split into pieces, and only a short one gets the kernel for short k.
    let by_depth = [("survey", 136), ("hopper_128x128", 136), ("short_k", 24)];
    let forced = FORCEABLE.iter().map(|&part| (part, 40)).chain(by_depth);
    forced.filter(|_| !blas.device().is_cpu() && !context.quick).try_for_each(|(part, order)| {
        let outcome = without_inputs(&forcing(blas.clone(), part), (&zero).into(), order);
        outcome.map_err(|failure| format!("forcing {part}: {failure}").into())
    })
}

fn without_inputs<'a>(blas: &'a Handle, zero: Scalar<'a, f32>, order: usize) -> Result<(), Failure> {
    let square = Layout::col_major(order, order);
    // SAFETY: no call uses their elements.
    let (a, halves) = unsafe {
        let nowhere = std::ptr::without_provenance::<f32>(4096);
        (
            MatrixRef::from_raw_parts(blas.device(), nowhere, square)?,
            MatrixRef::<bf16>::from_raw_parts(blas.device(), nowhere.cast(), square)?,
        )
    };
    let (x, mut c) = (a.col(0)?, vector::<f32>(blas, order * order, &|_| 1.0)?);
    let mut narrow = vector::<bf16>(blas, order * order, &|_| 1.0)?;
    let mut out = c.view_mut().as_matrix(square)?;
    blas.axpy(zero, a, &mut out)?;
    blas.gemv(zero, a, x, 1.0, out.reborrow().col(0)?)?;
    blas.symv(zero, a.lower().symmetric(), x, 1.0, out.reborrow().col(0)?)?;
    blas.ger(zero, x, x, &mut out)?;
    blas.syr2(zero, x, x, out.reborrow().upper())?;
    blas.gemm(zero, a, a, 1.0, &mut out)?;
    blas.symm(Side::Right, zero, a.upper().symmetric(), a, 1.0, &mut out)?;
    blas.syrk(zero, a, 1.0, out.reborrow().lower())?;
    blas.syr2k(zero, a, a, 1.0, out.reborrow().lower())?;
    let batch = BatchRef::repeat(halves, 1);
    blas.gemm_batched(zero, batch.clone(), batch, 1.0, narrow.view_mut().as_batch(square, 1, 0)?)?;
    elements(blas, "c", &c, &|_| 1.0)?;
    elements(blas, "c in bf16", &narrow, &|_| 1.0)?;
    blas.trmm(Side::Left, zero, a.lower(), c.view_mut().as_matrix(square)?)?;
    blas.trsm(Side::Left, zero, a.lower(), c.view_mut().as_matrix(square)?)?;
    elements(blas, "b", &c, &|_| 0.0)
}
