//! The limit on what a call takes as workspace, and on what is kept of it.

use warpblas::internal::driver::emulated::Operation;
use warpblas::internal::forcing;
use warpblas::{Handle, Layout, Matrix, MatrixMut, MatrixRef, Result, bf16};

use crate::rig::Rig;

const KIB: usize = 1024;
/// Neither input is aligned, so both are copied: 128 bytes for each of their rows.
const DEPTH: usize = 63;

struct Product {
    a: Matrix<bf16>,
    b: Matrix<bf16>,
    c: Matrix<bf16>,
}

impl Product {
    fn new(blas: &Handle, rows: usize) -> Result<Self> {
        let values: Vec<_> = (0..rows * DEPTH).map(|index| bf16::from_f32((index as f32).sin())).collect();
        let a = Matrix::from_row_major(blas, rows, DEPTH, &values)?;
        let b = Matrix::from_col_major(blas, DEPTH, 64, &values[..DEPTH * 64])?;
        Ok(Self { a, b, c: Matrix::zeros(blas, rows, 64)? })
    }

    fn run(&mut self, blas: &Handle) -> Result<()> {
        forcing(blas.clone(), "hopper_128x128").gemm(1.0, &self.a, &self.b, 0.0, &mut self.c)
    }
}

#[test]
fn a_limit_bounds_what_is_kept_and_changes_no_bit() -> Result<()> {
    let rig = Rig::new(1);
    let mut product = Product::new(&rig.blas, 2048)?;
    let mut kept_and_bits = |limit| {
        rig.device.set_workspace_limit(limit);
        product.run(&rig.blas)?;
        Ok::<_, warpblas::Error>((rig.device.memory_usage().cached, product.c.to_col_major(&rig.blas)?))
    };
    let (unlimited, bits) = kept_and_bits(None)?;
    assert!(unlimited > 256 * KIB, "{unlimited}");
    // The last two are less than the smallest plan needs.
    for (limit, is_kept) in [(200 * KIB, true), (100 * KIB, true), (KIB, false), (0, false)] {
        let (kept, limited_bits) = kept_and_bits(Some(limit))?;
        assert!(kept <= limit && (kept > 0) == is_kept && limited_bits == bits, "{kept} of {limit}");
    }
    assert_eq!(kept_and_bits(None)?.0, unlimited);
    drop(product);
    rig.finish();
    Ok(())
}

#[test]
fn streams_and_sizes_share_what_fits_under_the_limit() -> Result<()> {
    let rig = Rig::new(2);
    let handles = [rig.handle(), rig.handle(), rig.handle()];
    let mut products = [1024, 512, 256].map(|rows| Product::new(&rig.blas, rows).unwrap());
    products.iter_mut().try_for_each(|product| product.run(&rig.blas))?;
    let results =
        |products: &[Product; 3]| products.each_ref().map(|product| product.c.to_col_major(&rig.blas).unwrap());
    let expected = results(&products);

    rig.device.set_workspace_limit(Some(150 * KIB));
    let allocations = rig.driver.calls(Operation::Allocation);
    for _ in 0..3 {
        for (product, blas) in products.iter_mut().zip(&handles) {
            product.run(blas)?;
            assert!(rig.device.memory_usage().cached <= 150 * KIB);
        }
    }
    assert_eq!(rig.driver.calls(Operation::Allocation), allocations + 1);
    assert!(results(&products) == expected);
    Ok(())
}

#[test]
fn with_much_free_memory_a_large_product_takes_fewer_panels_unless_there_is_a_limit() -> Result<()> {
    let panels = |memory: usize, limit: Option<usize>| {
        let (rig, layout) = (Rig::with_memory(3, memory), Layout::col_major(8192, 8192));
        rig.device.set_workspace_limit(limit);
        let address = |number: usize| std::ptr::without_provenance_mut::<f64>(number << 32);
        let kernels = rig.blas.explain(|blas| {
            // SAFETY: the handle that `explain` lends runs nothing.
            let [a, b] =
                [1, 2].map(|number| unsafe { MatrixRef::from_raw_parts(&rig.device, address(number), layout) });
            // SAFETY: as above.
            let c = unsafe { MatrixMut::from_raw_parts(&rig.device, address(3), layout) };
            blas.gemm(1.0, a?, b?, 0.0, c?)
        });
        kernels.map(|kernels| kernels.iter().filter(|name| name.starts_with("rebuild")).count())
    };
    let usual = panels(4 << 30, None)?;
    assert!(usual > 1);
    assert_eq!([panels(80 << 30, None)?, panels(80 << 30, Some(1 << 30))?], [1, usual]);
    Ok(())
}
