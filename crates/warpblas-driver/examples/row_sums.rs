//! The kernel of `docs/kernels.md`, run on the emulator.

use bytemuck::{Pod, Zeroable};
use warpblas_core::Result;
use warpblas_driver::emulated::{Architecture, Config, Emulated};
use warpblas_driver::{CopyRegion, Direction, Driver, MemoryKind, Start};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    matrix: u64,
    sums: u64,
    cols: i64,
}

fn row_sums() -> Kernel {
    kernel(Header::new("row_sums", Target::Sm75, 32), |args: Param<Args>| {
        let (row, cols) = (block_index().cast::<i64>(), args.get(|args| &args.cols));
        let start = Global::at(args.get(|args| &args.matrix)).offset(row * cols * 4);
        let sum = Var::<f32>::new(0.0);
        for_range(0, cols, 32, |first| {
            let col = first + lane_index().cast::<i64>();
            when(col.lt(cols), || sum.set(sum.get() + start.offset(col * 4).load::<f32>()));
        });
        // Rust's loop: the kernel gets five shuffles in a row.
        let total = [16, 8, 4, 2, 1].into_iter().fold(sum.get(), |sum, mask| sum + sum.shuffle_xor(mask));
        when(lane_index().eq(0), || Global::at(args.get(|args| &args.sums)).offset(row * 4).store(total));
    })
}

fn main() -> Result<()> {
    let gpu =
        Emulated::new(Config { architecture: Architecture::Sm80, multiprocessors: 2, memory_bytes: 1 << 20, seed: 0 });
    let (rows, mut sums) = ([[1.0f32; 50], [2.0; 50], [3.0; 50]], [0.0f32; 3]);
    let (in_bytes, out_bytes) = (size_of_val(&rows), size_of_val(&sums));
    let args = Args {
        matrix: gpu.allocate(MemoryKind::Device, in_bytes)?,
        sums: gpu.allocate(MemoryKind::Device, out_bytes)?,
        cols: 50,
    };
    let (stream, function) = (gpu.create_stream()?, gpu.load(row_sums())?);
    // SAFETY: all the memory lives until the wait at the end, and one stream orders the work.
    unsafe {
        gpu.copy(
            stream,
            &CopyRegion::contiguous(Direction::HostToDevice, rows.as_ptr() as u64, args.matrix, in_bytes),
        )?;
        gpu.launch(stream, function, &Launch::new(3, &args), Start::Early)?;
        gpu.copy(
            stream,
            &CopyRegion::contiguous(Direction::DeviceToHost, args.sums, sums.as_mut_ptr() as u64, out_bytes),
        )?;
        gpu.synchronize(stream)?;
    }
    assert_eq!(sums, [50.0, 100.0, 150.0]);
    println!("{sums:?}");
    Ok(())
}

#[test]
fn sums_the_rows_and_is_the_kernel_in_the_docs() {
    main().unwrap();
    let page = include_str!("../../../docs/kernels.md");
    let listing = page.split("```rust\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    assert!(include_str!("row_sums.rs").contains(listing));
}
