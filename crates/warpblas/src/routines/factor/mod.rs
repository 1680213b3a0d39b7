//! Factorisations and their solves. Each routine checks its arguments, and hands them to a recursion in [`blocked`].
//!
//! One matrix is a batch of one, so a routine and its batched twin share all but their signatures.

mod batched;
mod blocked;
mod cholesky;
mod estimates;
mod loan;
mod lu;
mod qr;
mod refine;

use warpblas_core::{Batch, Operand};

pub use self::batched::zero_pivots;
pub(crate) use self::blocked::Column;
use self::blocked::Steps;
pub use self::loan::Loan;
use crate::view::{Members, Source, View};
use crate::{Error, ErrorKind, Handle, Result};

/// Which matrix a solve or a product is with, where a view of its factors cannot say so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transpose {
    /// The matrix itself.
    No,
    /// Its transpose.
    Yes,
    /// Its conjugate transpose.
    Adjoint,
}

fn one(view: View<'_>) -> Members<'_> {
    Members::strided(view.map(|only| Operand { batch: Batch::Strided(0), ..only }), 1)
}

/// A batch whose members are the elements of a vector.
fn each_element(vector: View<'_>) -> Members<'_> {
    let first = vector.map(|all| Operand { rows: 1, batch: Batch::Strided(all.row_stride), ..all });
    Members::strided(first, vector.operand.rows)
}

fn status_at(source: Source<'_>, address: u64) -> Members<'_> {
    one(View::of_elements::<i32>(source, address, 1))
}

/// As an error shows it.
fn shape(a: &Operand) -> String {
    format!("{}x{}", a.rows, a.cols)
}

fn singular(routine: &'static str, column: usize) -> Error {
    let text = format_args!("the matrix is singular: its factor has a zero in column {column}, counted from 0");
    Error::new(ErrorKind::Singular { column }, text).during(routine)
}

impl Handle {
    /// Lends a status to `factor`, waits, and gives the column that failed, if one did.
    fn failed_column(
        &self,
        routine: &'static str,
        factor: impl FnOnce(Members<'_>) -> Result<()>,
    ) -> Result<Option<usize>> {
        let status = self.with_host_values(routine, 0u32, |source, address| factor(status_at(source, address)))?;
        Ok((status as usize).checked_sub(1))
    }
}
