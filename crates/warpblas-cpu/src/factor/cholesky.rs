//! The Cholesky factor of a small block.

use warpblas_core::{Element, Operand};

use crate::line::{Line, dot, element};
use crate::number::Number;

/// Gives the column that fails, if one does.
pub unsafe fn factor<S: Number>(a: &Operand) -> Option<usize> {
    let (rows, conjugated_rows) = (a.t(), a.t().conj());
    // SAFETY: the caller's promise, and only elements on and below the diagonal are touched.
    unsafe {
        for col in 0..a.cols {
            let rest = |row| {
                element::<S>(a, row, col)
                    - dot(Line::<S>::of(&rows, 0..col, row), Line::of(&conjugated_rows, 0..col, col))
            };
            let pivot: f64 = rest(col).re().into();
            if !(pivot > 0.0 && pivot.is_finite()) {
                return Some(col);
            }
            let (root, column) = (S::Part::from_c64(pivot.sqrt().into()), Line::<S>::of(a, col..a.rows, col));
            column.set(0, S::from_parts(root, S::Part::ZERO));
            for row in col + 1..a.rows {
                let rest = rest(row);
                column.set(row - col, S::from_parts(rest.re() / root, rest.im() / root));
            }
        }
    }
    None
}
