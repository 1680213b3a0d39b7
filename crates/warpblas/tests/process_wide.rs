//! Settings that hold for the whole process, in a process of their own: the default math mode, `tracing`'s
//! listener and the CPU's memory limit.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tracing::{Metadata, Subscriber, field, span};
use warpblas::*;

fn alone() -> MutexGuard<'static, ()> {
    static PROCESS: Mutex<()> = Mutex::new(());
    PROCESS.lock().unwrap_or_else(PoisonError::into_inner)
}

type Fields = BTreeMap<&'static str, String>;

#[derive(Default)]
struct Listener(Mutex<Vec<Fields>>);

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "warpblas"
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut fields = Fields::new();
        event.record(&mut |field: &field::Field, value: &dyn Debug| {
            fields.insert(field.name(), format!("{value:?}").trim_matches('"').into());
        });
        self.0.lock().unwrap().push(fields);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

fn events(calls: impl FnOnce() -> Result<()>) -> Result<Vec<Fields>> {
    let listener = Arc::new(Listener::default());
    tracing::subscriber::with_default(Arc::clone(&listener), calls)?;
    Ok(std::mem::take(&mut listener.0.lock().unwrap()))
}

#[test]
fn each_call_is_one_event_with_its_shapes_and_kernels() -> Result<()> {
    let _alone = alone();
    for name in ["cpu", "emu:sm90"] {
        let blas = Handle::new(&Device::open(name)?)?;
        let (a, mut c) = (Matrix::<f64>::zeros(&blas, 3, 2)?, Matrix::zeros(&blas, 3, 3)?);
        let kernels = blas.explain(|blas| blas.gemm(1.0, &a, a.t(), 0.0, &mut c))?.join(", ");
        let events = events(|| {
            blas.gemm(1.0, &a, a.t(), 0.0, &mut c)?;
            blas.axpy(0.0, &a, c.view_mut().block(.., ..2)?)?;
            c.lower().symmetric().try_mul(&a)?.to_col_major(&blas).map(drop)
        })?;
        assert!(events.iter().map(|event| &event["routine"]).eq(["gemm", "axpy", "symm", "download"]), "{events:?}");
        let gemm = ["device", "shapes", "kernels"].map(|field| events[0][field].as_str());
        assert_eq!(gemm, [name, "f64 3x2 2x3 3x3", &kernels]);
        assert_eq!(events[1]["kernels"], "", "a quick return runs nothing");
    }
    Ok(())
}

#[test]
fn a_calls_math_mode_beats_the_handles_which_beats_the_processs() -> Result<()> {
    let _alone = alone();
    let mut blas = Handle::new(&Device::cpu())?;
    let a = Matrix::<f32>::zeros(&blas, 2, 2)?;
    let mode_of = |blas: &Handle| -> Result<String> {
        let mode = events(|| blas.as_default(|| a.try_mul(&a).map(drop)))?[0]["math"].clone();
        assert_eq!(mode, format!("{:?}", blas.math_mode()));
        Ok(mode)
    };
    assert_eq!(mode_of(&blas)?, "Default");
    set_default_math_mode(MathMode::Fast);
    assert_eq!((default_math_mode(), mode_of(&blas)?), (MathMode::Fast, "Fast".into()));
    blas = blas.with_math_mode(MathMode::Default);
    assert_eq!(mode_of(&blas.with_math_mode(MathMode::Pedantic))?, "Pedantic");
    assert_eq!(mode_of(&blas)?, "Default");
    set_default_math_mode(MathMode::Default);
    Ok(())
}

#[test]
fn the_cpu_has_a_memory_limit_too() -> Result<()> {
    let _alone = alone();
    let (cpu, blas) = (Device::cpu(), Handle::new(&Device::cpu())?);
    cpu.set_memory_limit(Some(1000));
    let outcomes = [250, 251].map(|len| Vector::<f32>::zeros(&blas, len).map(drop).map_err(|error| error.kind()));
    cpu.set_memory_limit(None);
    assert_eq!(outcomes, [Ok(()), Err(ErrorKind::OutOfMemory)]);
    assert_eq!(cpu.memory_usage(), MemoryUsage::default());
    Ok(())
}
