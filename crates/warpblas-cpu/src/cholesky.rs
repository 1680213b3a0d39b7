//! The Cholesky factor of a small block. The products and solves between such blocks do nearly all the work.

use warpblas_core::{Cholesky, Element};

use crate::line::{Line, dot, element};
use crate::number::{Number, load, store};

pub unsafe fn run<S: Number>(&Cholesky { a, first_column, status }: &Cholesky) {
    let (rows, conjugated_rows) = (a.t(), a.t().conj());
    // SAFETY: the caller's promise, and only elements on and below the diagonal are touched.
    unsafe {
        for col in 0..a.cols {
            let rest = |row| {
                element::<S>(&a, row, col)
                    - dot(Line::<S>::of(&rows, 0..col, row), Line::of(&conjugated_rows, 0..col, col))
            };
            let pivot: f64 = rest(col).re().into();
            if !(pivot > 0.0 && pivot.is_finite()) {
                if load::<u64>(status) == 0 {
                    store(status, (first_column + col + 1) as u64);
                }
                return;
            }
            let (root, column) = (S::Part::from_c64(pivot.sqrt().into()), Line::<S>::of(&a, col..a.rows, col));
            column.set(0, S::from_parts(root, S::Part::ZERO));
            for row in col + 1..a.rows {
                let rest = rest(row);
                column.set(row - col, S::from_parts(rest.re() / root, rest.im() / root));
            }
        }
    }
}
