//! Multiplies two matrices on a GPU if there is one, and on the CPU if not.

use warpblas::{Device, Handle, Matrix};

fn main() -> warpblas::Result<()> {
    let blas = Handle::new(&Device::best()?)?;
    let a = Matrix::from_row_major(&blas, 2, 3, &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let b = Matrix::from_row_major(&blas, 3, 2, &[7.0, 8.0, 9.0, 10.0, 11.0, 12.0])?;
    let mut c = Matrix::zeros(&blas, 2, 2)?;

    blas.gemm(1.0, &a, &b, 0.0, &mut c)?;

    println!("on {}:\n{c}", blas.device().model());
    assert_eq!(c.to_row_major(&blas)?, [58.0, 64.0, 139.0, 154.0]);
    Ok(())
}

#[test]
fn it_runs() -> warpblas::Result<()> {
    main()
}
