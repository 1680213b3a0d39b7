//! A matrix in some device's memory.

use std::ops::{Range, RangeInclusive};

use crate::{DType, Mirror, Structure, Triangle};

/// How to find the matrices of a batch. An operation that is not batched uses only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Batch {
    /// Each lies this many elements after the one before; zero repeats one matrix.
    Strided(isize),
    /// The address of a table of 64-bit addresses, one for each. [`Operand::address`] is added to the entry.
    List(u64),
}

/// A matrix, or a vector as one column. Row-major is only a choice of strides.
///
/// Element `(i, j)` lies `i row_stride + j col_stride + row_curve i (i + 1) / 2 + col_curve j (j + 1) / 2`
/// elements from `address`. Band storage is strided; only packed storage is curved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// Where element `(0, 0)` is.
    pub address: u64,
    /// The type of the elements.
    pub dtype: DType,
    /// At most [`Structure::ALL`].
    pub rows: usize,
    /// At most [`Structure::ALL`].
    pub cols: usize,
    /// Elements from one row to the next. It can be anything when there is one row.
    pub row_stride: isize,
    /// Elements from one column to the next. It can be anything when there is one column.
    pub col_stride: isize,
    /// -1, 0 or 1.
    pub row_curve: i8,
    /// -1, 0 or 1.
    pub col_curve: i8,
    /// Whether the values are the conjugates of what is stored. Never set on a real operand or an output.
    pub conjugate: bool,
    /// Which elements are stored.
    pub structure: Structure,
    /// Where the rest of the batch is.
    pub batch: Batch,
}

impl Operand {
    /// A general matrix.
    #[inline]
    pub fn strided(address: u64, dtype: DType, [rows, cols]: [usize; 2], [row_stride, col_stride]: [isize; 2]) -> Self {
        Self {
            address,
            dtype,
            rows,
            cols,
            row_stride,
            col_stride,
            row_curve: 0,
            col_curve: 0,
            conjugate: false,
            structure: Structure::GENERAL,
            batch: Batch::Strided(0),
        }
    }

    /// A column-major matrix without gaps, followed by the rest of its batch.
    #[inline]
    pub fn contiguous(address: u64, dtype: DType, rows: usize, cols: usize) -> Self {
        let matrix = Self::strided(address, dtype, [rows, cols], [1, rows as isize]);
        Self { batch: Batch::Strided(rows.wrapping_mul(cols) as isize), ..matrix }
    }

    /// A triangle of order `n` whose columns follow one another without gaps.
    #[inline]
    pub fn packed(address: u64, dtype: DType, n: usize, triangle: Triangle) -> Self {
        let (col_stride, col_curve) = if triangle == Triangle::Lower { (n as isize, -1) } else { (0, 1) };
        let structure = Structure::GENERAL.restricted_to(triangle);
        Self { col_curve, structure, ..Self::strided(address, dtype, [n, n], [1, col_stride]) }
    }

    /// The transpose.
    #[inline]
    pub fn t(self) -> Self {
        Self {
            rows: self.cols,
            cols: self.rows,
            row_stride: self.col_stride,
            col_stride: self.row_stride,
            row_curve: self.col_curve,
            col_curve: self.row_curve,
            structure: self.structure.transposed(),
            ..self
        }
    }

    /// The conjugate.
    #[inline]
    pub fn conj(self) -> Self {
        Self { conjugate: self.dtype.is_complex() && !self.conjugate, ..self }
    }

    /// The stored triangle, completed by `mirror`.
    #[inline]
    pub fn mirrored(self, mirror: Mirror) -> Self {
        let mirror = if mirror == Mirror::Hermitian && !self.dtype.is_complex() { Mirror::Symmetric } else { mirror };
        Self { structure: Structure { mirror, ..self.structure }, ..self }
    }

    /// Whether it has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rows == 0 || self.cols == 0
    }

    /// Whether it is in packed storage.
    #[inline]
    pub fn is_packed(&self) -> bool {
        self.row_curve != 0 || self.col_curve != 0
    }

    /// Whether every element is stored, at plain strides.
    #[inline]
    pub fn is_general(&self) -> bool {
        self.structure.is_general() && !self.is_packed()
    }

    /// Whether neighbours in a column are closer in memory than neighbours in a row.
    #[inline]
    pub fn runs_down_columns(&self) -> bool {
        if self.is_packed() {
            return self.col_curve != 0;
        }
        self.cols <= 1 || (self.rows > 1 && self.row_stride.unsigned_abs() <= self.col_stride.unsigned_abs())
    }

    /// Elements from `address` to `(row, col)`. It wraps, because the corner of an empty block may lie anywhere.
    #[inline]
    pub fn offset(&self, row: usize, col: usize) -> isize {
        let along = |index: usize, stride: isize, curve: i8| {
            let curved = (index.wrapping_mul(index + 1) / 2) as isize;
            (index as isize).wrapping_mul(stride).wrapping_add(curved.wrapping_mul(curve.into()))
        };
        along(row, self.row_stride, self.row_curve).wrapping_add(along(col, self.col_stride, self.col_curve))
    }

    /// The address `elements` after `address`.
    #[inline]
    pub fn address_at(&self, elements: isize) -> u64 {
        self.address.wrapping_add_signed(elements.wrapping_mul(self.dtype.bytes() as isize) as i64)
    }

    /// A block. One that starts on the diagonal keeps the structure; any other must be wholly stored.
    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        Self {
            address: self.address_at(self.offset(rows.start, cols.start)),
            rows: rows.len(),
            cols: cols.len(),
            row_stride: self.row_stride.wrapping_add(isize::from(self.row_curve) * rows.start as isize),
            col_stride: self.col_stride.wrapping_add(isize::from(self.col_curve) * cols.start as isize),
            structure: if rows.start == cols.start { self.structure } else { Structure::GENERAL },
            ..self
        }
    }

    /// The batch from matrix number `first` on.
    pub fn skip_batch(self, first: usize) -> Self {
        match self.batch {
            Batch::Strided(stride) => Self { address: self.address_at(stride.wrapping_mul(first as isize)), ..self },
            Batch::List(table) => Self { batch: Batch::List(table + 8 * first as u64), ..self },
        }
    }

    /// The sizes and strides of `count` general matrices; a list counts as one.
    fn dimensions(&self, count: usize) -> [(usize, isize); 3] {
        let batch = if let Batch::Strided(stride) = self.batch { (count, stride) } else { (1, 0) };
        [(self.rows, self.row_stride), (self.cols, self.col_stride), batch]
    }

    /// The lowest and highest offsets in `count` general matrices that are not empty, or `None` if their
    /// bytes cannot be counted.
    pub fn reach(&self, count: usize) -> Option<RangeInclusive<isize>> {
        let (mut low, mut high) = (0isize, 0isize);
        for (size, stride) in self.dimensions(count) {
            let extent = isize::try_from(size - 1).ok()?.checked_mul(stride)?;
            low = low.checked_add(extent.min(0))?;
            high = high.checked_add(extent.max(0))?;
        }
        high.checked_sub(low)?.checked_add(1)?.checked_mul(self.dtype.bytes() as isize)?;
        Some(low..=high)
    }

    /// Whether two elements of `count` general matrices may share an address. For one matrix the answer
    /// is exact; a batch must nest, each stride stepping over all that the smaller ones cover.
    pub fn overlaps_itself(&self, count: usize) -> bool {
        count > 0 && overlaps(self.dimensions(count))
    }

    /// The same for `outer` such batches, each `stride` elements after the one before.
    pub fn overlaps_itself_repeated(&self, count: usize, outer: usize, stride: isize) -> bool {
        let [rows, cols, batch] = self.dimensions(count);
        overlaps([rows, cols, batch, (outer, stride)])
    }
}

/// Of the elements that some sizes and strides pick.
fn overlaps<const N: usize>(dimensions: [(usize, isize); N]) -> bool {
    if dimensions.iter().any(|&(size, _)| size == 0) {
        return false;
    }
    let mut steps = dimensions.map(|(size, stride)| (stride.unsigned_abs(), size));
    // A dimension of one takes no step, so those go last and are cut off.
    steps.sort_unstable_by_key(|&(stride, size)| (size == 1, stride));
    let steps = &steps[..steps.partition_point(|&(_, size)| size > 1)];
    if let [(small @ 1.., small_count), (large, large_count)] = steps[..] {
        // The two directions first meet at the least common multiple of their strides.
        let common = gcd(small, large);
        return large / common < small_count && small / common < large_count;
    }
    let mut covered = 0usize;
    steps.iter().any(|&(stride, size)| {
        let collides = stride <= covered;
        covered = covered.saturating_add(stride.saturating_mul(size - 1));
        collides
    })
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_and_reach_agree_with_counting() {
        for (rows, cols) in (1..5).flat_map(|rows| (1..5).map(move |cols| (rows, cols))) {
            for strides in (-7..8).flat_map(|down| (-7..8).map(move |across| [down, across])) {
                let a = Operand::strided(0, DType::F32, [rows, cols], strides);
                let offsets: std::collections::BTreeSet<isize> =
                    (0..rows).flat_map(|i| (0..cols).map(move |j| a.offset(i, j))).collect();
                assert_eq!(a.overlaps_itself(1), offsets.len() < rows * cols, "{a:?}");
                assert_eq!(a.reach(1), Some(*offsets.first().unwrap()..=*offsets.last().unwrap()));
            }
        }
    }

    #[test]
    fn a_batch_must_nest_in_the_dimensions_that_take_steps() {
        let overlaps = |shape, strides, stride, count| {
            Operand { batch: Batch::Strided(stride), ..Operand::strided(0, DType::F32, shape, strides) }
                .overlaps_itself(count)
        };
        assert!(!overlaps([2, 3], [1, 2], -6, 4));
        assert!(overlaps([2, 3], [1, 2], 5, 4));
        assert!(!overlaps([2, 3], [1, 2], 0, 1));
        assert!(!overlaps([1, 3], [0, 2], 3, 2));
        assert!(overlaps([1, 1], [7, 7], 0, 2));
    }

    #[test]
    fn a_reach_beyond_64_bits_is_refused() {
        assert_eq!(Operand::strided(0, DType::F32, [3, 1], [isize::MAX, 0]).reach(1), None);
        assert_eq!(Operand::strided(0, DType::F32, [1 << 31, 1 << 31], [1, 1 << 31]).reach(1), None);
    }

    #[test]
    fn packed_columns_follow_one_another_in_blocks_too() {
        for triangle in [Triangle::Lower, Triangle::Upper] {
            let a = Operand::packed(0, DType::F32, 5, triangle);
            let offsets = (0..5).flat_map(|j| a.structure.rows_of(j, 5).map(move |i| a.offset(i, j)));
            assert!(offsets.eq(0..15));
            let corner = a.t().block(2..5, 2..5);
            assert_eq!(corner.address_at(corner.offset(2, 2)), a.address_at(a.offset(4, 4)));
        }
    }
}
