//! One routine on many matrices.

use std::sync::Arc;

use warpblas_core::{Batch, Coefficient, Op, Operand, Product};

use super::Side;
use super::product::as_op;
use crate::handle::{Access, Call};
use crate::memory::Buffer;
use crate::structure::Triangular;
use crate::view::Members;
use crate::{BatchMut, BatchRef, Element, ErrorKind, Field, Handle, Result, Scalar};

/// # Batches
///
/// All operands have the same count. [`BatchRef::repeat`] shares one input among all problems.
impl Handle {
    /// `c[i] = alpha a[i] b[i] + beta c[i]`: [`Self::gemm`] on each.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let rows = Vector::from_slice(&blas, &[1.0, 2.0, 3.0, 4.0])?;
    /// let ones = Matrix::from_col_major(&blas, 2, 1, &[1.0, 1.0])?;
    /// let mut sums = Vector::zeros(&blas, 2)?;
    /// let a = rows.view().as_batch(Layout::row_major(1, 2), 2, 2)?;
    /// let c = sums.view_mut().as_batch(Layout::row_major(1, 1), 2, 1)?;
    /// blas.gemm_batched(1.0, a, BatchRef::repeat(&ones, 2), 0.0, c)?;
    /// assert_eq!(sums.to_vec(&blas)?, [3.0, 7.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless the counts are equal, and the shapes are those of [`Self::gemm`]. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("gemmBatched", "gemmStridedBatched", "bmm"))]
    pub fn gemm_batched<'a, T: Element>(
        &'a self,
        alpha: impl Into<Scalar<'a, T::Scalar>>,
        a: BatchRef<'a, T>,
        b: BatchRef<'a, T>,
        beta: impl Into<Scalar<'a, T::Scalar>>,
        c: BatchMut<'a, T>,
    ) -> Result<()> {
        let (mut call, alpha, beta) = self.scaled("gemm_batched", alpha.into(), beta.into());
        call.multiply_each(alpha, beta, [("a", a.members), ("b", b.members), ("c", c.members)])
    }

    /// `y[i] = alpha a[i] x[i] + beta y[i]`: [`Self::gemv`] on each. The members of `x` and `y` have one column.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 1, 2, &[1.0f32, 10.0])?;
    /// let x = [Vector::from_slice(&blas, &[1.0, 2.0])?, Vector::from_slice(&blas, &[3.0, 4.0])?];
    /// let mut y = [Vector::zeros(&blas, 1)?, Vector::zeros(&blas, 1)?];
    /// blas.gemv_batched(1.0, BatchRef::repeat(&a, 2), BatchRef::from_list(&x)?, 0.0, BatchMut::from_list(&mut y)?)?;
    /// assert_eq!([y[0].to_vec(&blas)?, y[1].to_vec(&blas)?], [[21.0], [43.0]]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless the counts are equal, and the shapes are those of [`Self::gemv`]. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("gemvBatched", "gemvStridedBatched"))]
    pub fn gemv_batched<'a, T: Element>(
        &'a self,
        alpha: impl Into<Scalar<'a, T::Scalar>>,
        a: BatchRef<'a, T>,
        x: BatchRef<'a, T>,
        beta: impl Into<Scalar<'a, T::Scalar>>,
        y: BatchMut<'a, T>,
    ) -> Result<()> {
        let ((mut call, alpha, beta), first) =
            (self.scaled("gemv_batched", alpha.into(), beta.into()), x.members.first);
        call.require(first.operand.cols == 1, format_args!("x is {first}; it must have one column"))?;
        call.multiply_each(alpha, beta, [("a", a.members), ("x", x.members), ("y", y.members)])
    }

    /// `b[i] = alpha a[i]⁻¹ b[i]`, or `b[i] = alpha b[i] a[i]⁻¹` with `a` on the right: [`Self::trsm`] on each.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Vector::from_slice(&blas, &[2.0f32, 1.0, 0.0, 4.0, 1.0, 1.0, 0.0, 1.0])?;
    /// let mut x = Vector::from_slice(&blas, &[2.0, 9.0, 2.0, 9.0])?;
    /// let a = a.view().as_batch(Layout::col_major(2, 2), 2, 4)?;
    /// blas.trsm_batched(Side::Left, 1.0, a.lower(), x.view_mut().as_batch(Layout::col_major(2, 1), 2, 2)?)?;
    /// assert_eq!(x.to_vec(&blas)?, [1.0, 2.0, 2.0, 7.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless the counts are equal, and the shapes are those of [`Self::trsm`]. `Unsupported` for a
    /// band or a packed triangle. Also [those of every routine](Self#errors).
    #[doc(alias("trsmBatched"))]
    pub fn trsm_batched<'a, T: Field>(
        &'a self,
        side: Side,
        alpha: impl Into<Scalar<'a, T>>,
        a: BatchRef<'a, T, Triangular>,
        b: BatchMut<'a, T>,
    ) -> Result<()> {
        let mut call = Call::new(self, "trsm_batched");
        let alpha = call.coefficient("alpha", alpha.into());
        call.solve_each(side, alpha, [("a", a.members), ("b", b.members)])
    }
}

pub(super) type NamedBatch<'a> = (&'static str, Members<'a>);

impl<'a> Call<'a> {
    fn multiply_each(&mut self, alpha: Coefficient, beta: Coefficient, batches: [NamedBatch<'a>; 3]) -> Result<()> {
        let (count, math) = (self.common_count(&batches)?, self.handle.math_mode());
        if batches.iter().any(|(_, members)| members.is_empty_list()) {
            return Ok(());
        }
        self.require_product(batches.each_ref().map(|(name, members)| (*name, members.first)).each_ref())?;
        let invariant = self.handle.is_batch_invariant();
        self.run_batch(batches, |[a, b, c]| {
            as_op(Product { alpha, a, b, beta, c, symmetrized: false, count, math }, invariant)
        })
    }

    fn solve_each(&mut self, side: Side, alpha: Coefficient, batches: [NamedBatch<'a>; 2]) -> Result<()> {
        let (count, math, a) = (self.common_count(&batches)?, self.handle.math_mode(), batches[0].1.first);
        if batches.iter().any(|(_, members)| members.is_empty_list()) {
            return Ok(());
        }
        self.require_side(side, a, ("b", batches[1].1.first))?;
        if a.operand.is_packed() || a.operand.structure.is_banded() {
            return Err(self.error(ErrorKind::Unsupported, format_args!("a must be in full storage")));
        }
        let batches =
            batches.map(|(name, members)| (name, if side == Side::Left { members } else { members.map(Operand::t) }));
        self.run_batch(batches, |[a, b]| Op::Solve(warpblas_core::Triangular { alpha, a, b, count, math }))
    }

    /// There is at least one batch.
    pub(super) fn common_count<'b>(&self, batches: impl IntoIterator<Item = &'b NamedBatch<'a>>) -> Result<usize>
    where
        'a: 'b,
    {
        let mut batches = batches.into_iter().map(|(name, members)| (name, members.count));
        let (first, count) = batches.next().expect("a routine has operands");
        for (name, other) in batches {
            let hint = match other.min(count) {
                1 => ", and `BatchRef::repeat` shares one input among all",
                _ => "",
            };
            self.require(
                other == count,
                format_args!("{first} has {count} matrices and {name} has {other}; the counts must be equal{hint}"),
            )?;
        }
        Ok(count)
    }

    /// Runs an op on batches of which the last is the output.
    pub(super) fn run_batch<const N: usize>(
        &mut self,
        batches: [NamedBatch<'a>; N],
        op: impl FnOnce([Operand; N]) -> Op,
    ) -> Result<()> {
        let mut operands = batches.each_ref().map(|(_, members)| members.first.operand);
        let mut tables = Vec::new();
        for (index, batch) in batches.iter().enumerate() {
            operands[index] = self.members(batch, index == N - 1, &mut tables)?;
        }
        self.run_with_tables(&op(operands), &tables)
    }

    /// Runs an op that also reads what [`Self::table`] has put on the device.
    pub(super) fn run_with_tables(&self, op: &Op, tables: &[Arc<Buffer>]) -> Result<()> {
        self.run_with(op, &tables.iter().map(|table| Access::workspace(table, false)).collect::<Vec<_>>())
    }

    /// Declares a batch. Unless it has one stride, it goes to the device as a table of addresses, which joins `tables`.
    pub(super) fn members(
        &mut self,
        (name, members): &NamedBatch<'a>,
        writes: bool,
        tables: &mut Vec<Arc<Buffer>>,
    ) -> Result<Operand> {
        let sources = members.list.iter().map(|&(_, source)| source);
        sources
            .chain([members.first.source])
            .for_each(|source| self.declare(name, source, &members.first.operand, writes));
        let Some(addresses) = members.addresses().map_err(|error| error.during(self.routine))? else {
            return Ok(members.first.operand);
        };
        let table = self.table(bytemuck::cast_slice(&addresses), tables)?;
        Ok(Operand { address: 0, batch: Batch::List(table), ..members.first.operand })
    }

    /// The address of a copy of `bytes` on the device, which joins `tables`.
    pub(super) fn table(&self, bytes: &[u8], tables: &mut Vec<Arc<Buffer>>) -> Result<u64> {
        let table = self.handle.constant(bytes).map_err(|error| error.during(self.routine))?;
        let address = table.address();
        tables.push(table);
        Ok(address)
    }
}
