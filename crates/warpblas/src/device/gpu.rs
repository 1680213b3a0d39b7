//! A GPU's driver and compiled kernels.

use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use warpblas_driver::cuda::Cuda;
use warpblas_driver::{Driver, FunctionId, Properties};
use warpblas_kernels::Variant;

use super::Costs;
use crate::engine::cublas::Cublas;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Gpu {
    // Declared first so that its contexts are destroyed while the driver's still exists.
    cublas: OnceLock<Result<Cublas>>,
    pub driver: Arc<dyn Driver>,
    pub costs: Costs,
    functions: RwLock<FxHashMap<Variant, FunctionId>>,
    /// Held while compiling, so that a kernel is compiled once and launches of others go on meanwhile.
    compiling: Mutex<()>,
}

impl Gpu {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        let costs = Costs::of(&driver.properties().name);
        Self { cublas: OnceLock::new(), driver, costs, functions: Default::default(), compiling: Mutex::new(()) }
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

    /// A kernel, compiled on first use.
    pub fn function(&self, variant: Variant) -> Result<FunctionId> {
        let known = || self.functions.read().get(&variant).copied();
        if let Some(function) = known() {
            return Ok(function);
        }
        let _compiling = self.compiling.lock();
        if let Some(function) = known() {
            return Ok(function);
        }
        let function = self.driver.load(variant.build())?;
        self.functions.write().insert(variant, function);
        Ok(function)
    }

    pub fn compiled_kernels(&self) -> usize {
        self.functions.read().len()
    }
}
