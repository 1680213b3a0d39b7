//! The routines of cuBLAS and cuSOLVER that need workspace. On a caller's stream it cannot come from the device's pool.

use warpblas_core::{DType, FactorStep, Operand};

use super::blocked::{READ, WRITTEN};
use super::{Steps, Transpose, each_element};
use crate::view::Members;
use crate::{BatchMut, BatchRef, Field, Handle, Result, Side, VectorMut};

/// Workspace for one call. By default it has none: the call then runs nothing, and gives the bytes that it needs.
///
/// The shapes of a call's arguments must fit each other.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loan {
    address: Option<u64>,
    taken: usize,
}

impl Loan {
    /// # Safety
    ///
    /// `address` is aligned for any element, and has the bytes that the same call has asked for until its work ends.
    pub unsafe fn at(address: u64) -> Self {
        Self { address: Some(address), taken: 0 }
    }

    pub(super) fn only_counts(self) -> bool {
        self.address.is_none()
    }

    pub(super) fn take(&mut self, bytes: usize) -> u64 {
        let address = self.address.map_or(0, |address| address + self.taken as u64);
        self.taken = self.taken.saturating_add(bytes);
        address
    }

    fn lend<'a, const N: usize>(
        self,
        blas: &'a Handle,
        routine: &'static str,
        arguments: [(&'static str, Members<'a>, bool); N],
        body: impl FnOnce(&mut Steps<'a>, [Operand; N]) -> Result<()>,
    ) -> Result<usize> {
        let mut bytes = 0;
        Steps::on(blas, routine, arguments, |steps, operands| {
            steps.loan = Some(self);
            body(steps, operands).map(|()| bytes = steps.loan.map_or(0, |loan| loan.taken))
        })?;
        Ok(bytes)
    }

    /// geqrf and geqrfBatched.
    pub fn qr<'a, T: Field>(self, blas: &'a Handle, a: BatchMut<'a, T>, tau: BatchMut<'a, T>) -> Result<usize> {
        let arguments = [("a", a.members, WRITTEN), ("tau", tau.members, WRITTEN)];
        self.lend(blas, "geqrf", arguments, |steps, [a, tau]| steps.qr(a, tau))
    }

    /// ormqr.
    pub fn apply_q<'a, T: Field>(
        self,
        blas: &'a Handle,
        side: Side,
        transpose: Transpose,
        [a, tau]: [BatchRef<'a, T>; 2],
        c: BatchMut<'a, T>,
    ) -> Result<usize> {
        let arguments = [("a", a.members, READ), ("tau", tau.members, READ), ("c", c.members, WRITTEN)];
        self.lend(blas, "ormqr", arguments, |steps, [a, tau, c]| steps.multiply_by_q(side, transpose, [a, tau], c))
    }

    /// orgqr, which writes over the reflectors.
    pub fn form_q<'a, T: Field>(self, blas: &'a Handle, a: BatchMut<'a, T>, tau: BatchRef<'a, T>) -> Result<usize> {
        self.lend(blas, "orgqr", [("a", a.members, WRITTEN), ("tau", tau.members, READ)], |steps, [a, tau]| {
            let reflectors = steps.workspace(a.dtype, a.rows, tau.rows)?;
            steps.copy(a.block(0..a.rows, 0..tau.rows), reflectors)?;
            steps.apply_q([reflectors, tau], false, a, true)
        })
    }

    /// gelsBatched, for matrices that are not wide.
    pub fn least_squares<'a, T: Field>(self, blas: &'a Handle, [a, b]: [BatchMut<'a, T>; 2]) -> Result<usize> {
        self.lend(blas, "gels", [("a", a.members, WRITTEN), ("b", b.members, WRITTEN)], |steps, [a, b]| {
            let tau = steps.workspace(a.dtype, a.cols, 1)?;
            steps.qr(a, tau).and_then(|()| steps.qr_solve(Transpose::No, [a, tau], b))
        })
    }

    /// matinvBatched.
    pub fn invert<'a, T: Field>(
        self,
        blas: &'a Handle,
        a: BatchRef<'a, T>,
        inverses: BatchMut<'a, T>,
        status: VectorMut<'a, i32>,
    ) -> Result<usize> {
        let status = ("status", each_element(status.view), WRITTEN);
        let arguments = [("a", a.members, READ), ("inverses", inverses.members, WRITTEN), status];
        self.lend(blas, "matinv", arguments, |steps, [a, inverses, status]| {
            let (out, pivots) = (steps.workspace(a.dtype, a.rows, a.cols)?, steps.workspace(DType::I32, a.rows, 1)?);
            steps.step(FactorStep::Densify { x: a, out })?;
            steps.lu(out, pivots, status)?;
            steps.lu_solve(Transpose::No, [out, pivots, inverses], true)
        })
    }
}
