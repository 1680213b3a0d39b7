//! Products with mixed types, epilogues, invariant bits or groups.

use warpblas_core::{Error, ErrorKind, Grouped, Matmul, Op, Product, Result};

use crate::batch::member;
use crate::number::load;

pub unsafe fn run(_matmul: &Matmul) -> Result<()> {
    Err(Error::new(ErrorKind::Unsupported, "no loop computes this product"))
}

pub unsafe fn run_groups(&Grouped { product, ends }: &Grouped) -> Result<()> {
    let (Product { a, b, c, count, .. }, mut start) = (product, 0);
    for group in 0..count {
        // SAFETY: the caller promises an end and a matrix of `b` for each group, and the rows are kept within `c`.
        unsafe {
            let end = usize::try_from(load::<i32>(ends + 4 * group as u64)).unwrap_or(0).clamp(start, c.rows);
            let [a, c] = [a, c].map(|all| all.block(start..end, 0..all.cols));
            let own = Op::Product(Product { a, b: member(b, group), c, count: 1, ..product });
            own.simplified().map_or(Ok(()), |op| crate::run(&op))?;
            start = end;
        }
    }
    Ok(())
}
