//! Groups of rows that each have a matrix of their own, as the experts of a mixture do.

use std::sync::Arc;

use warpblas_core::{Batch, Coefficient, Grouped, Op, Operand, Product};

use crate::handle::Call;
use crate::memory::Buffer;
use crate::view::{Members, View};
use crate::{BatchRef, Element, ErrorKind, Handle, MatrixMut, MatrixRef, Result, Scalar, VectorRef};

/// How the rows of a grouped product are cut into consecutive groups, for [`Handle::gemm_grouped`] and
/// [`Matmul::groups`](crate::Matmul::groups). A group may be empty.
#[derive(Clone, Copy, Debug)]
pub struct Groups<'a>(Cuts<'a>);

#[derive(Clone, Copy, Debug)]
enum Cuts<'a> {
    Sizes(&'a [usize]),
    Ends(VectorRef<'a, i32>),
}

impl<'a> Groups<'a> {
    /// The rows in each group, known now. They must add up to all the rows.
    pub fn from_sizes(sizes: &'a [usize]) -> Self {
        Self(Cuts::Sizes(sizes))
    }

    /// The row at which each group ends: the running total of the sizes, side by side on the handle's device.
    ///
    /// They are read when the product runs, so nothing waits for the host, and each replay of a graph sees new ones.
    /// Any values are safe: each is held between the end before it, or zero, and the number of rows. Rows after
    /// the last end are left alone.
    pub fn from_ends(ends: impl Into<VectorRef<'a, i32>>) -> Self {
        Self(Cuts::Ends(ends.into()))
    }

    fn count(&self) -> usize {
        match self.0 {
            Cuts::Sizes(sizes) => sizes.len(),
            Cuts::Ends(ends) => ends.len(),
        }
    }
}

/// # Groups
impl Handle {
    /// `c = alpha a b + beta c`, where each group of rows of `a` and `c` has its own matrix of the batch `b`.
    ///
    /// For groups of columns of `b` and `c`, each with its own `a`, pass the transposes: `b.t()`, `a.t()` and `c.t()`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let tokens = Matrix::from_row_major(&blas, 3, 1, &[1.0f32, 2.0, 3.0])?;
    /// let weights = Vector::from_slice(&blas, &[10.0, 20.0, 30.0])?;
    /// let experts = weights.view().as_batch(Layout::row_major(1, 1), 3, 1)?;
    /// let mut y = Matrix::zeros(&blas, 3, 1)?;
    /// blas.gemm_grouped(Groups::from_sizes(&[2, 0, 1]), 1.0, &tokens, experts.clone(), 0.0, &mut y)?;
    /// assert_eq!(y.to_row_major(&blas)?, [10.0, 20.0, 90.0]);
    ///
    /// let ends = Vector::from_slice(&blas, &[0, 1, 2])?;
    /// blas.gemm_grouped(Groups::from_ends(&ends), 1.0, &tokens, experts, 0.0, &mut y)?;
    /// assert_eq!(y.to_row_major(&blas)?, [20.0, 60.0, 90.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is m×k, `c` is m×n, `b` has a k×n matrix for each group, and sizes add up to m.
    /// `TooLarge` if m is 2³¹ or more, `InvalidArgument` if ends do not lie side by side, and `Unsupported` on a
    /// [batch-invariant](Self::with_batch_invariance) handle. Also [those of every routine](Self#errors).
    #[doc(alias("grouped_mm", "gemmGroupedBatched"))]
    pub fn gemm_grouped<'a, T: Element>(
        &'a self,
        groups: Groups<'a>,
        alpha: impl Into<Scalar<'a, T::Scalar>>,
        a: impl Into<MatrixRef<'a, T>>,
        b: BatchRef<'a, T>,
        beta: impl Into<Scalar<'a, T::Scalar>>,
        c: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        let (mut call, alpha, beta) = self.scaled("gemm_grouped", alpha.into(), beta.into());
        call.multiply_groups([alpha, beta], a.into().view, b.members, c.into().view, groups)
    }
}

impl<'a> Call<'a> {
    fn multiply_groups(
        &mut self,
        [alpha, beta]: [Coefficient; 2],
        a: View<'a>,
        b: Members<'a>,
        c: View<'a>,
        groups: Groups<'a>,
    ) -> Result<()> {
        self.require_groups(groups, a, &b, c)?;
        if b.is_empty_list() {
            return Ok(());
        }
        let (count, math, mut tables) = (b.count, self.handle.math_mode(), Vec::new());
        let ends = self.ends(groups, &mut tables)?;
        let [a, c] = [self.input("a", a), self.output("c", c)].map(single);
        let b = self.members(&("b", b), false, &mut tables)?;
        let matmul = Product { alpha, a, b, beta, c, symmetrized: false, count, math }.into();
        self.run_with_tables(&Op::Grouped(Grouped { matmul, ends }), &tables)
    }

    pub(super) fn require_groups(&self, groups: Groups<'_>, a: View<'a>, b: &Members<'a>, c: View<'a>) -> Result<()> {
        let (count, rows) = (b.count, a.operand.rows);
        let text = format_args!("b has {count} matrices and there are {} groups; each needs one", groups.count());
        self.require(groups.count() == count, text)?;
        if let Cuts::Sizes(sizes) = groups.0 {
            let total: u128 = sizes.iter().map(|&size| size as u128).sum();
            self.require(total == rows as u128, format_args!("a is {a}, but the groups have {total} rows in all"))?;
        }
        // An empty list has no shape, so it is given the one that fits.
        let fitting = c.map(|c| Operand { rows: a.operand.cols, ..c });
        self.require_product([&("a", a), &("b", if b.is_empty_list() { fitting } else { b.first }), &("c", c)])?;
        if self.handle.is_batch_invariant() {
            let text = format_args!("groups cannot be batch-invariant; call it on `with_batch_invariance(false)`");
            return Err(self.error(ErrorKind::Unsupported, text));
        }
        if i32::try_from(rows).is_err() {
            return Err(self.error(ErrorKind::TooLarge, format_args!("a is {a}; its rows must fit in an i32")));
        }
        Ok(())
    }

    /// The address of the rows at which the groups end. Sizes go to the device as a table, which joins `tables`.
    pub(super) fn ends(&mut self, groups: Groups<'a>, tables: &mut Vec<Arc<Buffer>>) -> Result<u64> {
        match groups.0 {
            Cuts::Sizes(sizes) => {
                let ends = sizes.iter().scan(0, |end, &size| {
                    *end += size as i32;
                    Some(*end)
                });
                self.table(bytemuck::cast_slice(&ends.collect::<Vec<_>>()), tables)
            }
            Cuts::Ends(VectorRef { view, .. }) => {
                let stride = view.operand.row_stride;
                if groups.count() > 1 && stride != 1 {
                    let text = format_args!("the ends need a stride of 1, not {stride}");
                    return Err(self.error(ErrorKind::InvalidArgument, text));
                }
                self.declare_address("ends", view.source);
                Ok(view.operand.address)
            }
        }
    }
}

/// One matrix that all groups share.
pub(super) fn single(matrix: Operand) -> Operand {
    Operand { batch: Batch::Strided(0), ..matrix }
}
