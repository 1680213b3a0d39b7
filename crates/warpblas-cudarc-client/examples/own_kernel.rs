//! A cudarc program that runs a kernel of its own between two of warpblas's products: `y = (x w)² wᵀ`, squared element
//! by element. All three are queued on the program's stream and work in its buffers, and the host waits only at the end.
//!
//! It needs a GPU, and NVRTC for its own kernel.

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use warpblas::{Engine, Handle, Layout, Stream};

const KERNEL: &str = r#"
extern "C" __global__ void square(float *x, unsigned len) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < len) x[i] *= x[i];
}"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let square = context.load_module(cudarc::nvrtc::compile_ptx(KERNEL)?)?.load_function("square")?;
    let blas = Handle::on_stream(Stream::from_cudarc(&stream)?, Engine::Auto)?;

    let (x, w) = (stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0])?, stream.clone_htod(&[1.0f32, 0.0, 1.0, 1.0])?);
    let (mut hidden, mut y) = (stream.alloc_zeros::<f32>(4)?, stream.alloc_zeros::<f32>(4)?);
    let (layout, len) = (Layout::row_major(2, 2), 4u32);

    blas.with_cudarc(|scope| {
        let (x, w) = (scope.matrix(x.as_view(), layout)?, scope.matrix(w.as_view(), layout)?);
        blas.gemm(1.0, x, w, 0.0, scope.matrix_mut(hidden.as_view_mut(), layout)?)
    })?;

    // The scope has ended, so the slices are cudarc's again.
    // SAFETY: the arguments are those that the kernel declares, and it stays within `len` elements.
    unsafe { stream.launch_builder(&square).arg(&mut hidden).arg(&len).launch(LaunchConfig::for_num_elems(len)) }?;

    blas.with_cudarc(|scope| {
        let (hidden, w) = (scope.matrix(hidden.as_view(), layout)?, scope.matrix(w.as_view(), layout)?);
        blas.gemm(1.0, hidden, w.t(), 0.0, scope.matrix_mut(y.as_view_mut(), layout)?)
    })?;

    let y = stream.clone_dtoh(&y)?;
    println!("{y:?}");
    assert_eq!(y, [9.0, 13.0, 49.0, 65.0]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn it_runs() -> Result<(), Box<dyn std::error::Error>> {
    main()
}
