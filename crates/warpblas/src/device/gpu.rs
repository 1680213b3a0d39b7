//! A GPU's driver and compiled kernels.

use std::panic::resume_unwind;
use std::sync::{Arc, OnceLock};
use std::thread::Builder;

use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};
use warpblas_driver::cuda::Cuda;
use warpblas_driver::{Driver, FunctionId, Properties};
use warpblas_kernels::Variant;

use super::Costs;
use crate::engine::Functions;
use crate::engine::cublas::Cublas;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Gpu {
    // Declared first so that its contexts are destroyed while the driver's still exists.
    cublas: OnceLock<Result<Cublas>>,
    pub driver: Arc<dyn Driver>,
    pub costs: Costs,
    functions: RwLock<FxHashMap<Variant, FunctionId>>,
    /// Each is held while its kernel is compiled, so that this happens once, and all else goes on meanwhile.
    loading: Mutex<FxHashMap<Variant, Arc<Mutex<()>>>>,
}

impl Gpu {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        let costs = Costs::of(&driver.properties().name);
        Self { cublas: OnceLock::new(), driver, costs, functions: Default::default(), loading: Default::default() }
    }

    /// The GPU as the planner sees it.
    pub fn description(&self) -> warpblas_kernels::Gpu {
        let Properties { capability, multiprocessors, .. } = *self.driver.properties();
        warpblas_kernels::Gpu { capability, multiprocessors, costs: self.costs.table }
    }

    /// The driver, unless it is the emulator.
    pub fn cuda(&self) -> Option<&Cuda> {
        self.driver.as_cuda()
    }

    /// The cuBLAS engine, loaded on first use.
    pub fn cublas(&self) -> Result<&Cublas> {
        if self.cuda().is_none() {
            return Err(Error::new(ErrorKind::Unsupported, "cuBLAS does not run on an emulated GPU"));
        }
        self.cublas.get_or_init(|| Cublas::open(self)).as_ref().map_err(Error::clone)
    }

    /// Kernels, which are loaded on first use.
    #[inline]
    pub fn functions(&self, variants: impl Iterator<Item = Variant> + Clone) -> Result<Functions> {
        let known = || {
            let functions = self.functions.read();
            variants.clone().map(|variant| functions.get(&variant).copied()).collect::<Option<Functions>>()
        };
        if let Some(functions) = known() {
            return Ok(functions);
        }
        self.load(&variants.clone().collect::<Vec<_>>(), warpblas_cpu::threads(), &|| ())?;
        known().ok_or_else(|| Error::new(ErrorKind::Unsupported, "a kernel is for another kind of GPU"))
    }

    /// Loads those of `variants` that this GPU can run, on up to `threads` threads. `report` is told as each is done with.
    #[cold]
    pub fn load(&self, variants: &[Variant], threads: usize, report: &(dyn Fn() + Sync)) -> Result<()> {
        let missing: FxHashSet<_> = variants.iter().copied().filter(|variant| !self.has(variant)).collect();
        (missing.len()..variants.len()).for_each(|_| report());
        let (threads, queue) = (threads.min(missing.len()), Mutex::new(missing.into_iter()));
        let work =
            || std::iter::from_fn(|| queue.lock().next()).try_for_each(|next| self.load_one(next).map(|()| report()));
        std::thread::scope(|scope| {
            // If one cannot start, the others do its share.
            let spawn =
                |_| Builder::new().name("warpblas-load".into()).stack_size(8 << 20).spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
            work().and(
                helpers.into_iter().try_for_each(|helper| helper.join().unwrap_or_else(|panic| resume_unwind(panic))),
            )
        })
    }

    fn has(&self, variant: &Variant) -> bool {
        self.functions.read().contains_key(variant)
    }

    fn load_one(&self, variant: Variant) -> Result<()> {
        let turn = Arc::clone(self.loading.lock().entry(variant).or_default());
        let (_turn, (major, minor)) = (turn.lock(), self.driver.properties().capability);
        if !self.has(&variant)
            && let kernel = variant.build()
            && kernel.header.target.runs_on(major, minor)
            && kernel.shared_bytes <= self.driver.properties().shared_bytes
        {
            let function = self.driver.load(kernel)?;
            self.functions.write().insert(variant, function);
        }
        Ok(())
    }

    pub fn compiled_kernels(&self) -> usize {
        self.functions.read().len()
    }
}
