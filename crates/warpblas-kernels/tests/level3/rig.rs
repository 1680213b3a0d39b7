//! Plans an operation and runs it on an emulated GPU, with its operands in pinned memory.

use std::collections::HashMap;

use bytemuck::Pod;
use warpblas_core::{Op, Result};
use warpblas_driver::emulated::{Architecture, Config, Emulated};
use warpblas_driver::{Driver, MemoryKind, Start};
use warpblas_kernels::{COUNTER_BYTES, Candidate, Gpu, Plan, Resources, candidates, plan};
use warpblas_ptx::ir::Kernel;

pub struct Rig(Emulated);

impl Rig {
    pub fn new(architecture: Architecture) -> Self {
        Self::with_multiprocessors(architecture, 4)
    }

    pub fn with_multiprocessors(architecture: Architecture, multiprocessors: u32) -> Self {
        Self(Emulated::new(Config { architecture, multiprocessors, memory_bytes: 1 << 26, seed: 1 }))
    }

    fn gpu(&self) -> Gpu {
        Gpu::new(self.0.properties().capability, self.0.properties().multiprocessors)
    }

    pub fn candidates(&self, op: &Op) -> Vec<Candidate> {
        candidates(op, self.gpu())
    }

    /// The address of a copy of `values`.
    pub fn place<T: Pod>(&self, values: &[T]) -> u64 {
        let address = self.0.allocate(MemoryKind::Pinned, size_of_val(values)).unwrap();
        // SAFETY: the allocation is new, aligned, on the host, and as large as `values`.
        unsafe { std::ptr::copy_nonoverlapping(values.as_ptr(), address as *mut T, values.len()) };
        address
    }

    /// Runs `op`, and gives the plan and what has become of the `output` that was [placed](Self::place) at an address.
    pub fn run<T: Pod>(&self, op: &Op, resources: Resources<'_>, output: (u64, &[T])) -> (Plan, Vec<T>) {
        (self.run_altered(op, resources, |_| ()).unwrap(), read(output))
    }

    /// The same for one of its candidates.
    pub fn run_candidate<T: Pod>(&self, candidate: &Candidate, op: &Op, output: (u64, &[T])) -> Vec<T> {
        self.execute(&|resources| candidate.plan(op, self.gpu(), resources), Resources::default(), |_| ()).unwrap();
        read(output)
    }

    /// The same as it is planned for another GPU that runs this one's kernels.
    pub fn run_as<T: Pod>(&self, gpu: Gpu, op: &Op, resources: Resources<'_>, output: (u64, &[T])) -> (Plan, Vec<T>) {
        (self.execute(&|resources| plan(op, gpu, resources), resources, |_| ()).unwrap(), read(output))
    }

    /// Runs `op` to its end or its first fault, on kernels that `alter` has changed.
    pub fn run_altered(&self, op: &Op, resources: Resources<'_>, alter: impl Fn(&mut Kernel)) -> Result<Plan> {
        self.execute(&|resources| plan(op, self.gpu(), resources), resources, alter)
    }

    fn execute(
        &self,
        plan: &dyn Fn(Resources<'_>) -> Result<Plan>,
        resources: Resources<'_>,
        alter: impl Fn(&mut Kernel),
    ) -> Result<Plan> {
        let driver = &self.0;
        let scratch = driver.allocate(MemoryKind::Device, plan(resources).unwrap().scratch_bytes.max(1));
        let zeros = vec![0u8; COUNTER_BYTES];
        let counters = self.place(&zeros);
        let plan = plan(Resources { scratch: scratch.unwrap(), counters, ..resources }).unwrap();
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
        unsafe { driver.synchronize(stream) }?;
        assert!(read((counters, &zeros)) == zeros, "a counter was not left at zero");
        Ok(plan)
    }
}

/// What has become of the values that were placed at an address.
fn read<T: Pod>((address, values): (u64, &[T])) -> Vec<T> {
    // SAFETY: pinned memory is the host's, which no kernel touches once the stream is idle.
    unsafe { std::slice::from_raw_parts(address as *const T, values.len()) }.to_vec()
}
