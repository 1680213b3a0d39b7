//! An operand whose elements all lie within 32 bits of its first, in any structure and storage.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Batch, DType, Mirror, Operand};
use warpblas_ptx::build::*;

use crate::parts::{Access, Flags, Number, Pack, Precision};

/// More than any size or offset, and small enough that two of them add up in an `i32`.
const FAR: usize = (1 << 30) - 1;

/// Whether a [`NearArg`] can describe `count` matrices of `operand`, with each element in one access.
pub(crate) fn is_near(operand: &Operand, count: usize) -> bool {
    let Batch::Strided(batch_stride) = operand.batch else { return false };
    let extent = |size: usize, stride: isize, curve: i8| {
        let step = stride.unsigned_abs().saturating_add(usize::from(curve != 0) * size);
        (size - 1).saturating_mul(step.max(1))
    };
    let down = extent(operand.rows, operand.row_stride, operand.row_curve);
    let across = extent(operand.cols, operand.col_stride, operand.col_curve);
    operand.address.is_multiple_of(operand.dtype.bytes() as u64)
        && down.saturating_add(across).saturating_add(extent(count, batch_stride, 0)) < FAR / operand.dtype.bytes()
}

/// An index `i` along an axis adds `i (stride + i bend)` bytes to the address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct NearArg {
    address: u64,
    strides: [i32; 2],
    bends: [i32; 2],
    /// The diagonals below the main one, and above it, that take part.
    reach: [i32; 2],
    batch_stride: i32,
    flags: Flags,
}

impl NearArg {
    /// The stored elements of `operand`.
    pub fn stored(operand: Operand) -> Self {
        let (size, structure) = (operand.dtype.bytes() as i32, operand.structure);
        let bends = [operand.row_curve, operand.col_curve].map(|curve| i32::from(curve) * size / 2);
        // The stride of a dimension of one may be anything, and is only ever multiplied by zero.
        let stride = |elements: isize, bend: i32| (elements as i32).wrapping_mul(size).wrapping_add(bend);
        Self {
            address: operand.address,
            strides: [stride(operand.row_stride, bends[0]), stride(operand.col_stride, bends[1])],
            bends,
            reach: [structure.below, structure.above].map(|diagonals| diagonals.min(FAR) as i32),
            flags: (&operand).into(),
            batch_stride: if let Batch::Strided(elements) = operand.batch { stride(elements, 0) } else { 0 },
        }
    }

    /// Those, and their mirror images. A mirrored matrix is turned so that its lower triangle is the stored one.
    pub fn whole(operand: Operand) -> Self {
        let lower = match operand.structure.mirror {
            Mirror::None => return Self::stored(operand),
            _ if operand.structure.above == 0 => operand,
            Mirror::Symmetric => operand.t(),
            Mirror::Hermitian => operand.t().conj(),
        };
        let stored = Self::stored(lower);
        Self { reach: [stored.reach[0]; 2], ..stored }
    }
}

/// A [`NearArg`] in a kernel. The driver drops whatever is not used.
#[derive(Clone, Copy)]
pub(super) struct Near {
    dtype: DType,
    origin: Global,
    strides: [Val<i32>; 2],
    bends: [Val<i32>; 2],
    pub below: Val<i32>,
    pub above: Val<i32>,
    conjugate: Val<bool>,
    mirrored: Val<bool>,
    pub hermitian: Val<bool>,
    pub unit_diagonal: Val<bool>,
}

/// An element on its way from memory. Nothing waits for it until its value is asked for.
pub(super) struct Fetched {
    bits: Pack,
    conjugate: Val<bool>,
    /// Whether it is a one that is not stored.
    one: Val<bool>,
    /// Whether its imaginary part is an implied zero.
    pub real: Val<bool>,
}

impl Fetched {
    pub fn value<F: Precision>(&self) -> Number<F> {
        let number = self.bits.clone().conj_if(self.conjugate).numbers::<F>()[0].real_if(self.real);
        Number { re: self.one.select(val(F::from(1.0)), number.re), ..number }
    }
}

impl Near {
    /// One `member` of the batch.
    pub fn new(arg: Param<NearArg>, dtype: DType, member: Val<u32>) -> Self {
        let skipped = member.cast::<i32>() * arg.get(|arg| &arg.batch_stride);
        let [conjugate, mirrored, hermitian, unit_diagonal] = Flags::read(arg.part(|arg| &arg.flags), dtype);
        Self {
            dtype,
            origin: Global::at(arg.get(|arg| &arg.address)).offset(skipped.cast::<i64>()),
            strides: [0, 1].map(|axis| arg.get(|arg| &arg.strides[axis])),
            bends: [0, 1].map(|axis| arg.get(|arg| &arg.bends[axis])),
            below: arg.get(|arg| &arg.reach[0]),
            above: arg.get(|arg| &arg.reach[1]),
            conjugate,
            mirrored,
            hermitian,
            unit_diagonal,
        }
    }

    /// The address of an element of a matrix that is not packed.
    pub fn at(&self, [row, col]: [Val<i32>; 2]) -> Global {
        self.origin.offset((row * self.strides[0] + col * self.strides[1]).cast::<i64>())
    }

    /// The address of an element in any storage.
    pub fn at_packed(&self, place: [Val<i32>; 2]) -> Global {
        let [down, across] = [0, 1].map(|axis| place[axis] * (place[axis] * self.bends[axis] + self.strides[axis]));
        self.origin.offset((down + across).cast::<i64>())
    }

    pub fn in_band(&self, [row, col]: [Val<i32>; 2]) -> Val<bool> {
        (row - col).le(self.below) & (col - row).le(self.above)
    }

    /// What is stored at `at`, or zero where it is not `wanted`.
    #[track_caller]
    pub fn fetch(&self, wanted: Val<bool>, at: Global) -> Fetched {
        let bits = Access::wide(self.dtype, 1).fetch(wanted, at);
        Fetched { bits: bits.get(), conjugate: self.conjugate, one: val(false), real: val(false) }
    }

    /// An element [in the band](Self::in_band) of a [whole](NearArg::whole) matrix, or zero where it is not `wanted`.
    #[track_caller]
    pub fn fetch_structured(&self, wanted: Val<bool>, [row, col]: [Val<i32>; 2]) -> Fetched {
        let (reflected, diagonal) = (self.mirrored & col.gt(row), row.eq(col));
        let at = self.at_packed([reflected.select(col, row), reflected.select(row, col)]);
        let one = wanted & diagonal & self.unit_diagonal;
        Fetched {
            conjugate: self.conjugate ^ (self.hermitian & reflected),
            one,
            real: diagonal & (self.hermitian | self.unit_diagonal),
            ..self.fetch(wanted & !one, at)
        }
    }

    #[track_caller]
    pub fn store<F: Precision>(&self, wanted: Val<bool>, at: Global, value: Number<F>) {
        let bits = Pack::rounded(self.dtype, &[value]);
        when(wanted, || bits.store(at, self.dtype.bytes()));
    }
}
