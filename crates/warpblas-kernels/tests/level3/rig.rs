//! Plans an operation and runs it on an emulated GPU, with its operands in pinned memory.

use std::collections::HashMap;

use bytemuck::Pod;
use warpblas_core::{Op, Result};
use warpblas_driver::emulated::{Architecture, Config, Emulated};
use warpblas_driver::{Driver, MemoryKind, Start};
use warpblas_kernels::{COUNTER_BYTES, Gpu, Plan, Resources, plan};
use warpblas_ptx::ir::Kernel;

pub struct Rig(Emulated);

impl Rig {
    pub fn new(architecture: Architecture) -> Self {
        Self(Emulated::new(Config { architecture, multiprocessors: 4, memory_bytes: 1 << 26, seed: 1 }))
    }

    /// The address of a copy of `values`.
    pub fn place<T: Pod>(&self, values: &[T]) -> u64 {
        let address = self.0.allocate(MemoryKind::Pinned, size_of_val(values)).unwrap();
        // SAFETY: the allocation is new, aligned, on the host, and as large as `values`.
        unsafe { std::ptr::copy_nonoverlapping(values.as_ptr(), address as *mut T, values.len()) };
        address
    }

    /// Runs `op`, and gives the plan and what has become of the `output` that was [placed](Self::place) at an address.
    pub fn run<T: Pod>(&self, op: &Op, resources: Resources<'_>, (address, output): (u64, &[T])) -> (Plan, Vec<T>) {
        let plan = self.run_altered(op, resources, |_| ()).unwrap();
        // SAFETY: pinned memory is the host's, which no kernel touches once the stream is idle.
        (plan, unsafe { std::slice::from_raw_parts(address as *const T, output.len()) }.to_vec())
    }

    /// Runs `op` to its end or its first fault, on kernels that `alter` has changed.
    pub fn run_altered(&self, op: &Op, resources: Resources<'_>, alter: impl Fn(&mut Kernel)) -> Result<Plan> {
        let driver = &self.0;
        let gpu = Gpu::new(driver.properties().capability, 4);
        let scratch = driver.allocate(MemoryKind::Device, plan(op, gpu, resources).unwrap().scratch_bytes.max(1));
        let counters = self.place(&vec![0u8; COUNTER_BYTES]);
        let plan = plan(op, gpu, Resources { scratch: scratch.unwrap(), counters, ..resources }).unwrap();
        let (stream, mut functions) = (driver.create_stream().unwrap(), HashMap::new());
        for step in &plan.steps {
            let function = functions.entry(step.variant).or_insert_with(|| {
                let mut kernel = step.variant.build();
                alter(&mut kernel);
                driver.load(kernel).unwrap()
            });
            // SAFETY: the ids are this driver's, and its memory is never freed.
            unsafe { driver.launch(stream, *function, &step.launch, Start::Early) }.unwrap();
        }
        // SAFETY: as above.
        unsafe { driver.synchronize(stream) }.map(|()| plan)
    }
}
