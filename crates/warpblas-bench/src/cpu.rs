//! The CPU backend beside OpenBLAS, on as many threads.

use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};

use libloading::Library;
use warpblas::{Complex, Device, Element, Handle, internal};
use warpblas_core::DType;

use super::direct::{Pointer as P, by_address, dtype_letter};
use super::measurement::{Measurement, Missing, Outcome, alternate};
use crate::trial::case::{Flag, Form, Storage};
use crate::trial::{Addresses, Case, alpha};

/// Idle workers spin for a while, and would take cores from the other side. OpenBLAS's spin for 2^28 cycles.
const OUR_SPIN: Duration = Duration::from_millis(10);
const PEER_SPIN: Duration = Duration::from_millis(150);
const SAMPLE: Duration = Duration::from_millis(50);

pub fn measure(case: &Case, rounds: usize) -> Outcome {
    let peer = OpenBlas::load(case)?;
    let elements: u128 = case.places().iter().map(|place| place.len() as u128).sum();
    crate::memory::require("its operands", elements * case.dtype.bytes() as u128).map_err(Missing::not_run)?;
    let blas = Handle::new(&Device::cpu())?;
    let mut trial = case.trial(&blas, 1)?;
    let our_error = trial.check(&blas)?;
    trial.reset(&blas)?;
    // SAFETY: these are the operands of that case, which nothing else is using.
    unsafe { peer.call(trial.addresses()) };
    let peer_error = trial.judge(&blas).map_err(Missing::of_peer)?;
    std::thread::sleep(PEER_SPIN);

    let [ours, theirs] = alternate(rounds, |is_ours| {
        trial.refresh(&blas)?;
        std::thread::sleep(OUR_SPIN);
        let (start, mut calls) = (Instant::now(), 0);
        while start.elapsed() < SAMPLE || calls == 0 {
            match is_ours {
                true => trial.call(&blas)?,
                // SAFETY: as above.
                false => unsafe { peer.call(trial.addresses()) },
            }
            calls += 1;
        }
        let seconds = start.elapsed().as_secs_f64() / f64::from(calls);
        std::thread::sleep(if is_ours { Duration::ZERO } else { PEER_SPIN - OUR_SPIN });
        Ok(seconds)
    })?;
    let kernels = blas.explain(|blas| trial.call(blas))?;
    let threads = internal::cpu_threads();
    let note = Some(format!("against OpenBLAS, {threads} thread{}", if threads == 1 { "" } else { "s" }));
    Ok(Measurement {
        ours,
        peer: theirs,
        kernels,
        peer_kernels: vec![peer.name],
        errors: Some([our_error, peer_error]),
        note,
    })
}

/// One routine of OpenBLAS's Fortran interface, which takes every argument by address and is the same for all types.
struct OpenBlas {
    name: String,
    function: *const c_void,
    form: Form,
    dtype: DType,
    letters: [u8; 5],
    sizes: [c_int; 3],
    /// Each operand's leading dimension or increment.
    steps: [c_int; 3],
    /// Alpha and beta, each as the bytes of the case's type and perhaps more.
    scalars: [[u64; 2]; 2],
}

impl OpenBlas {
    fn load(case: &Case) -> Outcome<Self> {
        use Form::{Axpy, Dot, Gemm, Gemv, Symv, Syrk, Trsm};
        let (form, dtype) = (case.routine.form, case.dtype);
        let is_known = matches!(form, Axpy | Gemv | Symv | Gemm | Syrk | Trsm) || (form == Dot && !dtype.is_complex());
        if !is_known || case.routine.storage != Storage::Full || case.batch > 1 || dtype.bytes() == 2 {
            let known =
                "real dot, axpy, gemv, symv, hemv, gemm, syrk, herk and trsm, in 32 bits or more and not in batches";
            return Err(Missing::not_run(format_args!("the CPU is timed on {known}")));
        }
        let mut sizes = [0; 3];
        for (size, &wide) in sizes.iter_mut().zip(&case.sizes) {
            *size = c_int::try_from(wide)?;
        }
        let mut steps = [0; 3];
        for ((step, place), is_vector) in steps.iter_mut().zip(case.places()).zip(case.vectors()) {
            *step = c_int::try_from(if is_vector { place.increment as isize } else { place.layout().col_stride() })?;
        }
        let scalars =
            [if form == Axpy { alpha(dtype) } else { 1.0.into() }, case.beta.into()].map(|value| match dtype {
                DType::F32 | DType::C32 => bytemuck::cast([Complex::<f32>::from_c64(value); 2]),
                _ => bytemuck::cast(value),
            });
        let (name, letters) =
            (format!("{}{}_", dtype_letter(dtype), case.routine.name), case.letters.map(|letter| letter as u8));
        Ok(Self { function: find(&name)?, name, form, dtype, letters, sizes, steps, scalars })
    }

    /// # Safety
    ///
    /// The operands are those of a trial of its case, and nothing else is using them.
    unsafe fn call(&self, at: Addresses) {
        let [side, uplo, trans, trans_b, diag] = [Flag::Side, Flag::Uplo, Flag::TransA, Flag::TransB, Flag::Diag]
            .map(|flag| by_address(&self.letters[flag as usize]));
        let ([m, n, k], [lda, ldb, ldc]) =
            (self.sizes.each_ref().map(by_address), self.steps.each_ref().map(by_address));
        let ([alpha, beta], [a, b, c]) =
            (self.scalars.each_ref().map(by_address), [at.a, at.b, at.c].map(|at| at as P));
        // SAFETY: the caller's promise, and each routine has these arguments. OpenBLAS ignores the lengths of strings.
        unsafe {
            match self.form {
                Form::Dot if self.dtype == DType::F32 => {
                    *c.cast() = self.typed::<unsafe extern "C" fn(P, P, P, P, P) -> f32>()(m, a, lda, b, ldb);
                }
                Form::Dot => *c.cast() = self.typed::<unsafe extern "C" fn(P, P, P, P, P) -> f64>()(m, a, lda, b, ldb),
                Form::Axpy => self.typed::<Six>()(m, alpha, a, lda, c, ldc),
                Form::Symv => self.typed::<Ten>()(uplo, m, alpha, a, lda, b, ldb, beta, c, ldc),
                Form::Syrk => self.typed::<Ten>()(uplo, trans, m, n, alpha, a, lda, beta, c, ldc),
                Form::Gemv => self.typed::<Eleven>()(trans, m, n, alpha, a, lda, b, ldb, beta, c, ldc),
                Form::Trsm => self.typed::<Eleven>()(side, uplo, trans, diag, m, n, alpha, a, lda, c, ldc),
                _ => self.typed::<Thirteen>()(trans, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc),
            }
        }
    }

    /// `F` is the function's pointer type.
    unsafe fn typed<F>(&self) -> F {
        // SAFETY: the caller's promise.
        unsafe { std::mem::transmute_copy(&self.function) }
    }
}

type Six = unsafe extern "C" fn(P, P, P, P, P, P);
type Ten = unsafe extern "C" fn(P, P, P, P, P, P, P, P, P, P);
type Eleven = unsafe extern "C" fn(P, P, P, P, P, P, P, P, P, P, P);
type Thirteen = unsafe extern "C" fn(P, P, P, P, P, P, P, P, P, P, P, P, P);

/// A function of an OpenBLAS that has been set to our number of threads.
fn find(name: &str) -> Outcome<*const c_void> {
    let path = std::env::var_os("WARPBLAS_OPENBLAS").unwrap_or_else(|| "libopenblas.so.0".into());
    let unusable = |_| {
        let path = path.display();
        Missing::not_run(format_args!("needs OpenBLAS, and {path} is missing or is not it; set WARPBLAS_OPENBLAS"))
    };
    // SAFETY: the library is OpenBLAS, whose functions have these signatures. It has threads, so it stays loaded.
    unsafe {
        let library: &Library = Box::leak(Box::new(Library::new(&path).map_err(unusable)?));
        let set_threads = library.get::<unsafe extern "C" fn(c_int)>("openblas_set_num_threads").map_err(unusable)?;
        let threads = library.get::<unsafe extern "C" fn() -> c_int>("openblas_get_num_threads").map_err(unusable)?;
        let wanted = c_int::try_from(internal::cpu_threads())?;
        set_threads(wanted);
        if threads() != wanted {
            return Err(Missing::not_run(format_args!("needs {wanted} threads, and this OpenBLAS has {}", threads())));
        }
        Ok(*library.get::<*const c_void>(name).map_err(unusable)?)
    }
}
