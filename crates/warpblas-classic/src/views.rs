//! Views of BLAS's kinds of storage. Row-major is only a choice of strides.
//!
//! A leading dimension or an increment comes with its position, which is reported if it is illegal.

use warpblas::c_support::{unaligned, unaligned_mut};
use warpblas::structure::{Band, Triangular};
use warpblas::{Device, Element, Handle, Layout, MatrixMut, MatrixRef, Result, Triangle, VectorMut, VectorRef};

use crate::arguments::{Failure, Int, Order, Outcome, increment, leading};

/// What a call has besides its Fortran arguments.
pub struct Context<'a> {
    pub blas: &'a Handle,
    pub memory: &'a dyn Memory,
    pub order: Order,
}

/// Knows whose memory a call's pointers lead to.
pub trait Memory {
    fn device_of(&self, address: usize) -> &Device;

    /// Whether it is all the host's, and a pointer need not be aligned to its elements.
    fn allows_any_alignment(&self) -> bool {
        false
    }
}

/// All of it is this device's.
impl Memory for Device {
    fn device_of(&self, _: usize) -> &Device {
        self
    }
}

impl<'a> Context<'a> {
    pub fn device_of<T>(&self, pointer: *const T) -> &'a Device {
        self.memory.device_of(pointer.addr())
    }

    pub unsafe fn view<T: Element>(&self, a: *const T, layout: Layout) -> Result<MatrixRef<'a, T>> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.memory.allows_any_alignment() {
                true => unaligned(a, layout),
                false => MatrixRef::from_raw_parts(self.device_of(a), a, layout),
            }
        }
    }

    pub unsafe fn view_mut<T: Element>(&self, a: *mut T, layout: Layout) -> Result<MatrixMut<'a, T>> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.memory.allows_any_alignment() {
                true => unaligned_mut(a, layout),
                false => MatrixMut::from_raw_parts(self.device_of(a), a, layout),
            }
        }
    }

    pub fn layout(&self, [rows, cols]: [usize; 2], (ld, position): (Int, i32)) -> Outcome<Layout> {
        Ok(match self.order {
            Order::ColumnMajor => Layout::strided(rows, cols, 1, leading(ld, rows, position)?),
            Order::RowMajor => Layout::strided(rows, cols, leading(ld, cols, position)?, 1),
        })
    }

    pub unsafe fn matrix<T: Element>(
        &self,
        a: *const T,
        shape: [usize; 2],
        ld: (Int, i32),
    ) -> Outcome<MatrixRef<'a, T>> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.view(a, self.layout(shape, ld)?) }?)
    }

    pub unsafe fn matrix_mut<T: Element>(
        &self,
        a: *mut T,
        shape: [usize; 2],
        ld: (Int, i32),
    ) -> Outcome<MatrixMut<'a, T>> {
        let layout = self.layout(shape, ld)?;
        // A matrix comes just before its leading dimension. An input may be null if its scalar is zero.
        if a.is_null() && !shape.contains(&0) {
            return Err(Failure::Argument(ld.1 - 1));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { self.view_mut(a, layout) }?)
    }

    /// Row-major band storage is that of the transpose.
    pub unsafe fn band<T: Element>(
        &self,
        a: *const T,
        [rows, cols]: [usize; 2],
        [below, above]: [usize; 2],
        (ld, position): (Int, i32),
    ) -> Outcome<MatrixRef<'a, T, Band>> {
        let diagonals = below.saturating_add(above).saturating_add(1);
        let ld = leading(ld, diagonals, position)?;
        // SAFETY: the caller's promise. Calls use only the band's elements, not the storage's corners.
        let storage = |runs| unsafe { self.view(a, Layout::strided(diagonals, runs, 1, ld)) };
        Ok(match self.order {
            Order::ColumnMajor => storage(cols)?.as_band(rows, below, above)?,
            Order::RowMajor => storage(rows)?.as_band(cols, above, below)?.t(),
        })
    }

    /// The main diagonal and `k` more, in one triangle.
    pub unsafe fn half_band<T: Element>(
        &self,
        a: *const T,
        triangle: Triangle,
        [n, k]: [usize; 2],
        ld: (Int, i32),
    ) -> Outcome<MatrixRef<'a, T, Triangular>> {
        let widths = if triangle == Triangle::Lower { [k, 0] } else { [0, k] };
        // SAFETY: the caller's promise.
        Ok(unsafe { self.band(a, [n, n], widths, ld) }?.triangle(triangle))
    }

    pub unsafe fn packed<T: Element>(
        &self,
        a: *const T,
        triangle: Triangle,
        n: usize,
    ) -> Outcome<MatrixRef<'a, T, Triangular>> {
        // SAFETY: the caller's promise.
        let elements = unsafe { self.view(a, column(packed_len(n), 1)) }?.col(0)?;
        Ok(match self.order {
            Order::ColumnMajor => elements.as_packed(n, triangle)?,
            Order::RowMajor => elements.as_packed(n, opposite(triangle))?.t(),
        })
    }

    pub unsafe fn packed_mut<T: Element>(
        &self,
        a: *mut T,
        triangle: Triangle,
        n: usize,
    ) -> Outcome<MatrixMut<'a, T, Triangular>> {
        // SAFETY: the caller's promise.
        let elements = unsafe { self.view_mut(a, column(packed_len(n), 1)) }?.col(0)?;
        Ok(match self.order {
            Order::ColumnMajor => elements.as_packed(n, triangle)?,
            Order::RowMajor => elements.as_packed(n, opposite(triangle))?.t(),
        })
    }

    pub unsafe fn vector<T: Element>(
        &self,
        x: *const T,
        len: usize,
        (inc, position): (Int, i32),
    ) -> Outcome<VectorRef<'a, T>> {
        let step = increment(inc, position)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { self.view(x.wrapping_offset(first(len, step)), column(len, step)) }?.col(0)?)
    }

    pub unsafe fn vector_mut<T: Element>(
        &self,
        x: *mut T,
        len: usize,
        (inc, position): (Int, i32),
    ) -> Outcome<VectorMut<'a, T>> {
        let step = increment(inc, position)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { self.view_mut(x.wrapping_offset(first(len, step)), column(len, step)) }?.col(0)?)
    }
}

pub(crate) fn column(len: usize, step: isize) -> Layout {
    Layout::strided(len, 1, step, 0)
}

/// Where a vector's first element is: BLAS points to the lowest address, whatever the direction.
#[inline]
pub fn first(len: usize, step: isize) -> isize {
    (len.saturating_sub(1) as isize).wrapping_mul(step.min(0)).wrapping_neg()
}

/// A length that saturates is refused by the view.
fn packed_len(n: usize) -> usize {
    n.saturating_mul(n.saturating_add(1)) / 2
}

fn opposite(triangle: Triangle) -> Triangle {
    if triangle == Triangle::Lower { Triangle::Upper } else { Triangle::Lower }
}
