//! An operand as a kernel sees it: any strides, structure and storage, chosen at run time.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Batch, DType, Mirror, Operand};
use warpblas_ptx::build::*;

use super::{Number, NumberVar, Precision, load_or_zero};

/// What memory gives the L2 cache at once.
const PREFETCHED_BYTES: u32 = 64;

/// An [`Operand`] as a kernel parameter. Strides and curves are in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct MatrixArg {
    address: u64,
    rows: i64,
    cols: i64,
    row_stride: i64,
    col_stride: i64,
    batch_stride: i64,
    /// Zero unless the batch is a list.
    table: u64,
    below: i64,
    above: i64,
    row_curve: i32,
    col_curve: i32,
    flags: Flags,
    padding: u32,
}

/// What an operand's elements stand for, as bits.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct Flags(u32);

impl From<&Operand> for Flags {
    fn from(&Operand { conjugate, structure, .. }: &Operand) -> Self {
        let flags = [
            conjugate,
            structure.mirror != Mirror::None,
            structure.mirror == Mirror::Hermitian,
            structure.unit_diagonal,
        ];
        Self((0..).zip(flags).map(|(bit, set)| u32::from(set) << bit).sum())
    }
}

impl Flags {
    /// Whether it is conjugated, is mirrored, is Hermitian, and has a unit diagonal.
    pub fn read(arg: Param<Self>, dtype: DType) -> [Val<bool>; 4] {
        let bits = arg.get(|flags| &flags.0);
        let flag = |bit: u32| (bits & (1 << bit)).ne(0);
        let if_complex = |bit: u32| if dtype.is_complex() { flag(bit) } else { val(false) };
        [if_complex(0), flag(1), if_complex(2), flag(3)]
    }
}

/// The matrix or its transpose, whichever runs down its columns.
pub(crate) fn upright(matrix: &Operand) -> Operand {
    if matrix.runs_down_columns() { *matrix } else { matrix.t() }
}

/// The bytes to the next row and to the next column. The stride of a dimension of one may be anything, and is only ever
/// multiplied by zero.
pub(crate) fn strides_in_bytes(operand: &Operand) -> [i64; 2] {
    [operand.row_stride, operand.col_stride].map(|stride| (stride as i64).wrapping_mul(operand.dtype.bytes() as i64))
}

/// The bytes to matrix number `index` of a batch, from what [`batch_in_bytes`] gave.
pub(crate) fn member_offset(index: Val<i64>, table: Val<u64>, batch_stride: Val<i64>) -> Val<i64> {
    let offset = Var::new(index * batch_stride);
    when(table.ne(0), || offset.set(Global::at(table).offset(index * 8).load::<i64>()));
    offset.get()
}

/// The bytes from one matrix of a batch to the next, and the address of its list. One of them is zero.
pub(crate) fn batch_in_bytes(operand: &Operand) -> (i64, u64) {
    match operand.batch {
        Batch::Strided(stride) => ((stride as i64).wrapping_mul(operand.dtype.bytes() as i64), 0),
        Batch::List(table) => (0, table),
    }
}

impl MatrixArg {
    /// Whether the matrices of its batch lie a stride apart that is not zero.
    pub fn is_strided(arg: Param<Self>) -> Val<bool> {
        arg.get(|arg| &arg.batch_stride).ne(0)
    }

    /// Whether finding a matrix of its batch reads memory.
    pub fn is_list(arg: Param<Self>) -> Val<bool> {
        arg.get(|arg| &arg.table).ne(0)
    }
}

impl From<Operand> for MatrixArg {
    fn from(operand: Operand) -> Self {
        let (size, structure) = (operand.dtype.bytes(), operand.structure);
        let ([row_stride, col_stride], (batch_stride, table)) = (strides_in_bytes(&operand), batch_in_bytes(&operand));
        Self {
            address: operand.address,
            rows: operand.rows as i64,
            cols: operand.cols as i64,
            row_stride,
            col_stride,
            batch_stride,
            table,
            below: structure.below as i64,
            above: structure.above as i64,
            row_curve: i32::from(operand.row_curve) * size as i32,
            col_curve: i32::from(operand.col_curve) * size as i32,
            flags: (&operand).into(),
            padding: 0,
        }
    }
}

/// One matrix of a [`MatrixArg`]. The driver drops whatever a kernel does not use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix {
    pub dtype: DType,
    pub origin: Global,
    pub rows: Val<i64>,
    pub cols: Val<i64>,
    pub row_stride: Val<i64>,
    pub col_stride: Val<i64>,
    pub row_curve: Val<i64>,
    pub col_curve: Val<i64>,
    pub below: Val<i64>,
    pub above: Val<i64>,
    pub conjugate: Val<bool>,
    pub mirrored: Val<bool>,
    pub hermitian: Val<bool>,
    pub unit_diagonal: Val<bool>,
}

impl Matrix {
    /// Where matrix number `index` of a batch starts that is known to be no list.
    pub fn strided_origin(arg: Param<MatrixArg>, index: Val<i64>) -> Global {
        Global::at(arg.get(|arg| &arg.address)).offset(index * arg.get(|arg| &arg.batch_stride))
    }

    /// The operand of an operation that is not batched.
    pub fn new(arg: Param<MatrixArg>, dtype: DType) -> Self {
        let [conjugate, mirrored, hermitian, unit_diagonal] = Flags::read(arg.part(|arg| &arg.flags), dtype);
        Self {
            dtype,
            origin: Global::at(arg.get(|arg| &arg.address)),
            rows: arg.get(|arg| &arg.rows),
            cols: arg.get(|arg| &arg.cols),
            row_stride: arg.get(|arg| &arg.row_stride),
            col_stride: arg.get(|arg| &arg.col_stride),
            row_curve: arg.get(|arg| &arg.row_curve).cast(),
            col_curve: arg.get(|arg| &arg.col_curve).cast(),
            below: arg.get(|arg| &arg.below),
            above: arg.get(|arg| &arg.above),
            conjugate,
            mirrored,
            hermitian,
            unit_diagonal,
        }
    }

    /// Matrix number `index` of a batch.
    pub fn in_batch(arg: Param<MatrixArg>, dtype: DType, index: Val<i64>) -> Self {
        let first = Self::new(arg, dtype);
        let offset = member_offset(index, arg.get(|arg| &arg.table), arg.get(|arg| &arg.batch_stride));
        Self { origin: first.origin.offset(offset), ..first }
    }

    /// The address of an element of a matrix that is not packed.
    pub fn at(&self, row: Val<i64>, col: Val<i64>) -> Global {
        self.origin.offset(row * self.row_stride + col * self.col_stride)
    }

    /// The address of an element in any storage.
    pub fn at_packed(&self, row: Val<i64>, col: Val<i64>) -> Global {
        let curved = |index: Val<i64>, curve: Val<i64>| ((index * (index + 1)) >> 1) * curve;
        self.at(row, col).offset(curved(row, self.row_curve) + curved(col, self.col_curve))
    }

    /// What is stored at a place in a matrix that is not packed.
    #[track_caller]
    pub fn load<F: Precision>(&self, row: Val<impl Integer>, col: Val<impl Integer>) -> Number<F> {
        Number::load(self.dtype, self.at(row.cast(), col.cast()))
    }

    /// The same where it is `wanted`, and otherwise zero.
    #[track_caller]
    pub fn load_if<F: Precision>(
        &self,
        wanted: Val<bool>,
        row: Val<impl Integer>,
        col: Val<impl Integer>,
    ) -> Number<F> {
        load_or_zero(wanted, self.dtype, self.at(row.cast(), col.cast()))
    }

    #[track_caller]
    pub fn store<F: Precision>(&self, row: Val<impl Integer>, col: Val<impl Integer>, value: Number<F>) {
        value.store(self.dtype, self.at(row.cast(), col.cast()));
    }

    /// Asks the L2 cache for the tile of this size at `corner`, if its columns have no gaps. This is one of so many `threads`.
    /// Each request goes to the cache itself, where those for one line queue, so no two threads may ask for one tile.
    pub fn prefetch(&self, corner: [Val<u32>; 2], [rows, cols]: [u32; 2], thread: Val<u32>, threads: u32) {
        let each = (PREFETCHED_BYTES / self.dtype.bytes() as u32).min(rows);
        let (pieces, has_gaps) = (rows / each, self.row_stride.ne(self.dtype.bytes() as i64));
        let (row, width) = (corner[0] + thread % pieces * each, self.cols.cast::<u32>().min(corner[1] + cols));
        let width = (row.lt(self.rows.cast::<u32>()) & !has_gaps).select(width, 0);
        for first in (0..cols).step_by((threads / pieces) as usize) {
            let col = corner[1] + first + thread / pieces;
            when(col.lt(width), || self.at(row.cast(), col.cast()).prefetch());
        }
    }

    /// The same, whichever way it runs.
    pub fn prefetch_either_way(&self, [row, col]: [Val<u32>; 2], [rows, cols]: [u32; 2]) {
        let (row_stride, col_stride) = (self.col_stride, self.row_stride);
        let turned = Self { rows: self.cols, cols: self.rows, row_stride, col_stride, ..*self };
        branch(
            self.row_stride.eq(self.dtype.bytes() as i64),
            || self.prefetch([row, col], [rows, cols], lane_index(), 32),
            || turned.prefetch([col, row], [cols, rows], lane_index(), 32),
        );
    }

    /// Whether indices that are not negative lie in the matrix.
    pub fn contains(&self, row: Val<i64>, col: Val<i64>) -> Val<bool> {
        row.lt(self.rows) & col.lt(self.cols)
    }

    /// Whether its columns have no gaps between elements of `dtype`, and start on multiples of so many `bytes`.
    pub fn has_aligned_columns(&self, dtype: DType, bytes: u32) -> Val<bool> {
        ((self.origin.address() | self.col_stride.cast::<u64>()).cast::<u32>() % bytes).eq(0)
            & self.row_stride.eq(dtype.bytes() as i64)
    }

    /// Whether the element lies on a stored diagonal, counting a unit one.
    pub fn in_band(&self, row: Val<i64>, col: Val<i64>) -> Val<bool> {
        (row - col).le(self.below) & (col - row).le(self.above)
    }

    /// Whether any stored diagonal passes through the tile of this size at `corner`.
    pub fn meets(&self, corner: [Val<i64>; 2], [rows, cols]: [u32; 2]) -> Val<bool> {
        let lag = corner[0] - corner[1];
        (lag - i64::from(cols)).lt(self.below) & (-lag - i64::from(rows)).lt(self.above)
    }

    /// The value of an element of a matrix that is not packed, whatever its structure; zero outside it.
    pub fn element<F: Precision>(&self, row: Val<i64>, col: Val<i64>) -> Number<F> {
        let reflected = self.mirrored & !self.in_band(row, col);
        let (i, j) = (reflected.select(col, row), reflected.select(row, col));
        let (inside, diagonal) = (self.contains(row, col), row.eq(col));
        let one = inside & diagonal & self.unit_diagonal;
        let [zero_value, one_value] = [0.0, 1.0].map(|value| Number::constant(self.dtype, value));
        let value = NumberVar::new(Number::select(one, one_value, zero_value));
        when(inside & self.in_band(i, j) & !one, || value.set(self.load(i, j)));
        value.get().conj_if(self.conjugate ^ (self.hermitian & reflected)).real_if(self.hermitian & diagonal)
    }
}
