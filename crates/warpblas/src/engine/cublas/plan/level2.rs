//! Products with a vector, and updates of rank one and two. Nothing is planned unless all of it can be.

use warpblas_core::{Mirror, Product};

use super::layout::{Storage, Stored, Vector, both_triangles, fits_grid, reflected};
use super::{Planner, require, scalar};
use crate::engine::cublas::routines::Routine;

impl Planner {
    /// gemv, symv, hemv, and their banded and packed forms.
    pub(super) fn matvec(&mut self, Product { alpha, a, b, beta, c, math, .. }: Product) -> Option<()> {
        let (dtype, mirror) = (a.dtype, a.structure.mirror);
        require(b.is_general() && !a.structure.unit_diagonal)?;
        let (alpha, beta) = (scalar(alpha, dtype)?, scalar(beta, dtype)?);
        let (Vector { address: x, inc: incx }, Vector { address: y, inc: incy }) = (Vector::of(b)?, Vector::of(c)?);
        let routine = if mirror == Mirror::None {
            let Stored { address, transpose, storage, rows: m, cols: n, .. } = Stored::of(a)?;
            match storage {
                Storage::Full { ld } if a.is_general() => {
                    Routine::Gemv(transpose, m, n, alpha, address, ld, x, incx, beta, y, incy)
                }
                Storage::Band { ld, below, above } => {
                    Routine::Gbmv(transpose, m, n, below, above, alpha, address, ld, x, incx, beta, y, incy)
                }
                // cuBLAS multiplies by a triangle only in place.
                _ => return None,
            }
        } else {
            let stored = both_triangles(a).into_iter().find_map(Stored::plain)?;
            let (address, n, uplo) = (stored.address, stored.rows, stored.triangle?);
            match stored.storage {
                Storage::Full { ld } => Routine::Symv(uplo, n, alpha, address, ld, x, incx, beta, y, incy),
                Storage::Band { ld, below, above } => {
                    Routine::Sbmv(uplo, n, below + above, alpha, address, ld, x, incx, beta, y, incy)
                }
                Storage::Packed => Routine::Spmv(uplo, n, alpha, address, x, incx, beta, y, incy),
            }
        };
        self.call(routine, dtype, mirror == Mirror::Hermitian, math)
    }

    /// ger, syr, her, syr2, her2 and their packed forms. Beta is one.
    pub(super) fn update(&mut self, Product { alpha, a, b, c, symmetrized, math, .. }: Product) -> Option<()> {
        let (dtype, mirror) = (c.dtype, c.structure.mirror);
        let (alpha, b) = (scalar(alpha, dtype)?, reflected(b, mirror));
        let Stored { address, storage, rows: m, cols: n, triangle, .. } = Stored::plain(c).filter(|_| fits_grid(c))?;
        let x = Vector::of(a)?;
        if let (true, Storage::Full { ld }) = (c.is_general(), storage) {
            let y = Vector::unconjugated(b)?;
            let ger = Routine::Ger(m, n, alpha, x.address, x.inc, y.address, y.inc, address, ld);
            return self.call(ger, dtype, b.conjugate, math);
        }
        require(mirror != Mirror::None && (symmetrized || a == b))?;
        let (uplo, y) = (triangle?, Vector::of(b)?);
        let routine = match (storage, symmetrized) {
            (Storage::Full { ld }, false) => Routine::Syr(uplo, n, alpha, x.address, x.inc, address, ld),
            (Storage::Full { ld }, true) => {
                Routine::Syr2(uplo, n, alpha, x.address, x.inc, y.address, y.inc, address, ld)
            }
            (Storage::Packed, false) => Routine::Spr(uplo, n, alpha, x.address, x.inc, address),
            (Storage::Packed, true) => Routine::Spr2(uplo, n, alpha, x.address, x.inc, y.address, y.inc, address),
            (Storage::Band { .. }, _) => return None,
        };
        self.call(routine, dtype, mirror == Mirror::Hermitian, math)
    }
}
