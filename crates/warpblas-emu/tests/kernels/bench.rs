//! What every test needs: a GPU, some memory and a way to run.

use bytemuck::Pod;
use warpblas_emu::{Fault, Gpu, Machine, Memory, Program, Residence};
use warpblas_ptx::ir::Kernel;
use warpblas_ptx::{Launch, Swizzle, TensorMap};

pub struct Bench {
    pub gpu: Gpu,
    pub machine: Machine,
    pub memory: Memory,
}

impl Bench {
    pub fn new(seed: u64) -> Self {
        Self { gpu: Gpu::sm90(4), machine: Machine::new(seed), memory: Memory::default() }
    }

    pub fn unwritten(&mut self, bytes: usize) -> u64 {
        self.memory.allocate(Residence::Device, bytes).unwrap()
    }

    pub fn upload<T: Pod>(&mut self, values: &[T]) -> u64 {
        let address = self.unwritten(size_of_val(values));
        self.memory.write(address, bytemuck::cast_slice(values)).unwrap();
        address
    }

    pub fn download<T: Pod>(&mut self, address: u64, count: usize) -> Vec<T> {
        bytemuck::cast_slice(self.memory.read(address, count * size_of::<T>()).unwrap()).to_vec()
    }

    pub fn run(&mut self, kernel: Kernel, launch: &Launch) -> Result<(), Fault> {
        self.machine.run(&Program::new(kernel, self.gpu)?, launch, &mut self.memory)
    }
}

/// A packed matrix of 16-bit elements, in swizzled boxes that are 64 wide.
pub fn matrix_map(address: u64, [width, height]: [u32; 2], box_height: u32) -> TensorMap {
    let (width, height) = (u64::from(width), u64::from(height));
    TensorMap {
        address,
        element_bytes: 2,
        sizes: [width, height, 1],
        strides: [2 * width, 2 * width * height],
        box_sizes: [64, box_height, 1],
        swizzle: Swizzle::Bytes128,
        rounds_to_tf32: false,
        fetches_ahead: false,
    }
}
