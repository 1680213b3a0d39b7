//! Loops that run a call directly on the calling thread, in a few nanoseconds more than its arithmetic.
//!
//! libblas gives them its small and narrow calls, without making an [`Op`](warpblas_core::Op). The rest of this crate
//! gives them the small blocks of large calls. They are written for AVX2 with FMA, and other processors have none.

#[cfg(target_arch = "x86_64")]
mod avx2;

use std::ops::Range;

use num_complex::{Complex32, Complex64};
use warpblas_core::{Element, Givens, ModifiedGivens, Operand, Result, WeightFormat};

pub use crate::triangular::Action;
use crate::weights::{AddBlock, Row};

/// The largest order of [`Loops::triangular`], and of a symmetric factor of [`Loops::product`].
pub const LARGEST_ORDER: usize = 128;
/// The most diagonals of a band that is quicker here at any length.
pub const NARROW_BAND: usize = 16;
/// From this many elements on, a pass over them is shared between threads.
pub const LONG_PASS: usize = 2 * crate::pool::PASS_GRAIN;

/// Evenly spaced elements, of any alignment.
#[derive(Clone, Copy)]
pub struct Vector<T> {
    /// Element 0.
    pub start: *mut T,
    /// Elements from one to the next.
    pub step: isize,
}

/// `c = alpha a b + beta c`, from `alpha`, `a`, `b`, `beta` and `c`.
pub type Multiply<T> = unsafe fn(T, &Operand, &Operand, T, &Operand) -> Result<()>;

/// The loops for one type. As a table, they are compiled once, and here.
///
/// At level 1 the vectors may overlap, and are then taken an element at a time, in order. From level 2 on, no operand
/// is empty and alpha is not zero. An error is a lack of scratch memory, and nothing has changed.
#[allow(clippy::type_complexity, reason = "they are the routines' signatures")]
pub struct Loops<T> {
    /// `y = x`.
    pub copy: unsafe fn(usize, Vector<T>, Vector<T>),
    /// `(x, y) = (y, x)`.
    pub swap: unsafe fn(usize, Vector<T>, Vector<T>),
    /// `x = alpha x`, even if `alpha` is zero.
    pub scal: unsafe fn(usize, T, Vector<T>),
    /// `y = alpha x + beta y`, without the terms whose factor is zero.
    pub axpby: unsafe fn(usize, T, Vector<T>, T, Vector<T>),
    /// Multiplies each pair `(x, y)` by a real matrix, which is given by columns.
    pub rotate: unsafe fn(usize, Vector<T>, Vector<T>, [f64; 4]),
    /// The sum of `x y`, with `x` conjugated or not.
    pub dot: unsafe fn(usize, Vector<T>, Vector<T>, bool) -> T,
    /// The sum of the products of like parts, in `f64`.
    pub wide_dot: unsafe fn(usize, Vector<T>, Vector<T>) -> f64,
    /// The Euclidean norm.
    pub nrm2: unsafe fn(usize, Vector<T>) -> f64,
    /// The sum of `|re| + |im|`.
    pub asum: unsafe fn(usize, Vector<T>) -> f64,
    /// The index of the first NaN, or else of the first largest `|re| + |im|`.
    pub iamax: unsafe fn(usize, Vector<T>) -> usize,
    /// rotg.
    pub rotg: unsafe fn(&Givens),
    /// rotmg.
    pub rotmg: unsafe fn(&ModifiedGivens),
    /// For columns `b` and `c`, and a general, band, symmetric or Hermitian `a` that [`has_lines`].
    pub matvec: Multiply<T>,
    /// trmv or trsv of any storage, on an `a` that [`has_lines`] and a column.
    pub triangular_vector: unsafe fn(&Operand, &Operand, Action) -> Result<()>,
    /// Adds to some sums the terms that these columns of a symmetric or Hermitian `a` give with `x`, and those of their
    /// mirror images. The columns, `x` and the sums have no gaps.
    pub(crate) add_strip: unsafe fn(&Operand, Range<usize>, *mut T, *mut T),
    /// `c += alpha x y` for a column `x` and a row `y`, on what is stored of these [`lines`] of `c`; and then the mirror
    /// image of that term, if asked.
    pub update: unsafe fn(T, &Operand, &Operand, &Operand, Range<usize>, bool) -> Result<()>,
    /// For general matrices, of which `a` or `b` may instead be symmetric or Hermitian, or `c` a triangle.
    pub product: Multiply<T>,
    /// trmm or trsm from the left, from `alpha`, `a` and `b`.
    pub triangular: unsafe fn(T, &Operand, &Operand, Action),
}

/// The four types of BLAS.
pub trait Direct: Element {
    /// Its loops, if this processor has any.
    fn loops() -> Option<&'static Loops<Self>>;
}

macro_rules! direct {
    ($($ty:ty),*) => {$(
        impl Direct for $ty {
            #[inline]
            fn loops() -> Option<&'static Loops<Self>> {
                #[cfg(target_arch = "x86_64")]
                if avx2::is_available() {
                    static LOOPS: Loops<$ty> = avx2::loops();
                    return Some(&LOOPS);
                }
                None
            }
        }
    )*};
}

direct!(f32, f64, Complex32, Complex64);

/// Adds `a x` to `sums`, from `sums`, `a` and `x`. Both vectors are in the type of the sums, and have no gaps.
/// `sums` has room for a multiple of 16 elements, and so has `x`, which is filled to that with zeros.
pub(crate) type AddSums = unsafe fn(u64, &Operand, u64);

/// The loop that multiplies a general `a` of 16 or 8 bits by a vector, if there is one.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn narrow_sums(a: &Operand) -> Option<AddSums> {
    #[cfg(target_arch = "x86_64")]
    if avx2::is_available() {
        return avx2::narrow::sums_of(a);
    }
    None
}

/// The loop that multiplies a vector by a block of quantised weights, if there is one.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn weight_sums(format: WeightFormat) -> Option<AddBlock> {
    #[cfg(target_arch = "x86_64")]
    if avx2::is_available() {
        return Some(avx2::weights::sums_of(format));
    }
    None
}

/// `values = values scales + offsets`, in fused multiply-adds.
pub(crate) fn scale_and_offset(values: &mut Row, scales: &Row, offsets: &Row) {
    #[cfg(target_arch = "x86_64")]
    if avx2::is_available() {
        // SAFETY: the processor has AVX2 and FMA.
        return unsafe { avx2::weights::scale_and_offset(values, scales, offsets) };
    }
    (0..values.len()).for_each(|col| values[col] = values[col].mul_add(scales[col], offsets[col]));
}

/// Whether the columns of `a`, or else its rows, have no gaps.
#[inline]
pub fn has_lines(a: &Operand) -> bool {
    (a.row_stride, a.row_curve) == (1, 0) || (a.col_stride, a.col_curve) == (1, 0)
}

/// How many columns `a` has, if those are the lines without gaps, or else how many rows.
#[inline]
pub fn lines(a: &Operand) -> usize {
    if (a.row_stride, a.row_curve) == (1, 0) { a.cols } else { a.rows }
}

/// Whether a level 3 call of these sizes is too small for a second thread, or for packing its operands to pay.
#[inline]
pub fn is_small<T: Element>([rows, cols, depth]: [usize; 3]) -> bool {
    let most = if T::DTYPE.is_complex() { 1 << 19 } else { 1 << 21 };
    (rows | cols | depth) < 1 << 16 && rows * cols * depth <= most && rows * cols + (rows + cols) * depth < 1 << 18
}

/// The same for a product of general matrices, where faer's kernels gain sooner if they have wider vectors than ours.
#[inline]
pub fn is_small_product<T: Element>(sizes @ [rows, cols, depth]: [usize; 3]) -> bool {
    #[cfg(target_arch = "x86_64")]
    let has_wider_vectors = || is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    let has_wider_vectors = || false;
    is_small::<T>(sizes) && (rows * cols * depth * size_of::<T>() <= 1 << 18 || !has_wider_vectors())
}
