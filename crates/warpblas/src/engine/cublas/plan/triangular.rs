//! Products and solves in place with a triangular matrix.

use warpblas_core::{Coefficient, Triangular};

use super::layout::{Dense, Form, Storage, Stored, Vector, fits_grid};
use super::{Planner, math_for_lists, require, scalar, shares};
use crate::Side;
use crate::engine::cublas::routines::Routine;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Multiply,
    Solve,
}

impl Planner {
    pub(super) fn triangular(&mut self, action: Action, problem: Triangular) -> Option<()> {
        let Triangular { alpha, a, b, count, .. } = problem;
        require(fits_grid(b))?;
        let form = Form::of(&[a, b], count);
        let fits = |b| Dense::plain(b, form).is_some();
        match form {
            Form::Single if b.cols == 1 && alpha == Coefficient::ONE => self.triangle_on_vector(action, problem),
            // cuBLAS's only batched form is trsm by list.
            Form::Strided => None,
            _ if a.is_packed() || a.structure.is_banded() => None,
            _ if fits(b) => self.triangle_on_matrix(action, Side::Left, problem),
            _ if fits(b.t()) => {
                self.triangle_on_matrix(action, Side::Right, Triangular { a: a.t(), b: b.t(), ..problem })
            }
            Form::Single => self.through_copy(b, b.dtype, 1, true, |planner, b| {
                planner.triangle_on_matrix(action, Side::Left, Triangular { b, ..problem })
            }),
            Form::Listed => None,
        }
    }

    /// trmv, trsv, and their banded and packed forms.
    fn triangle_on_vector(&mut self, action: Action, Triangular { a, b, math, .. }: Triangular) -> Option<()> {
        let Stored { address, transpose, storage, rows: n, triangle, .. } = Stored::of(a)?;
        let (uplo, unit, x, solves) = (triangle?, a.structure.unit_diagonal, Vector::of(b)?, action == Action::Solve);
        let routine = match storage {
            Storage::Full { ld } => {
                let routine = if solves { Routine::Trsv } else { Routine::Trmv };
                routine(uplo, transpose, unit, n, address, ld, x.address, x.inc)
            }
            Storage::Band { ld, below, above } => {
                let routine = if solves { Routine::Tbsv } else { Routine::Tbmv };
                routine(uplo, transpose, unit, n, below + above, address, ld, x.address, x.inc)
            }
            Storage::Packed => {
                let routine = if solves { Routine::Tpsv } else { Routine::Tpmv };
                routine(uplo, transpose, unit, n, address, x.address, x.inc)
            }
        };
        self.call(routine, b.dtype, false, math)
    }

    /// trmm and trsm, with `a` on the given side of a column-major `b`.
    fn triangle_on_matrix(&mut self, action: Action, side: Side, problem: Triangular) -> Option<()> {
        let Triangular { alpha, a, b, count, math } = problem;
        let (dtype, m, n, unit, form) = (b.dtype, b.rows, b.cols, a.structure.unit_diagonal, Form::of(&[a, b], count));
        // With a zero alpha on the device, cuBLAS might read a NaN that must not be read.
        let alpha = scalar(alpha, dtype)?;
        let triangle = self.fitted(a, count, Dense::of(a, form).is_some())?;
        let math = if form == Form::Listed { math_for_lists(math) } else { math };
        shares(count).try_for_each(|(first, count)| {
            let (a, b) = (Dense::of(triangle.skip_batch(first), form)?, Dense::plain(b.skip_batch(first), form)?);
            let (uplo, trans) = (a.triangle(triangle)?, a.transpose);
            #[rustfmt::skip]
            let routine = match (action, form) {
                // cuBLAS writes a separate output, which may be `b`.
                (Action::Multiply, Form::Single) => Routine::Trmm(
                    side, uplo, trans, unit, m, n, alpha, a.address, a.ld, b.address, b.ld, b.address, b.ld,
                ),
                (Action::Solve, Form::Single) => Routine::Trsm(
                    side, uplo, trans, unit, m, n, alpha, a.address, a.ld, b.address, b.ld,
                ),
                (Action::Solve, Form::Listed) => Routine::TrsmList(
                    side, uplo, trans, unit, m, n, alpha, a.address, a.ld, b.address, b.ld, count,
                ),
                _ => return None,
            };
            self.call(routine, dtype, false, math)
        })
    }
}
