//! Operands in cuBLAS's terms. None of them is empty.

use warpblas_core::{Batch, Mirror, Operand, Triangle};

use super::require;
use crate::engine::cublas::arguments::Transpose;

/// The largest size or step that cuBLAS gets. Many of its kernels count in 32 bits, even behind the 64-bit functions.
const MOST: usize = i32::MAX as usize;

/// The most rows or columns for any routine but gemm and gemv. Some versions run out of grid at twice this.
const MOST_SIDE: usize = 1 << 18;

/// The most rows or columns of a band. cuBLAS's gbmv takes seconds on a few million.
const MOST_BAND_SIDE: usize = 1 << 15;

/// One column, with an increment of at least one: cuBLAS's routines disagree on what any other means.
#[derive(Clone, Copy, Debug)]
pub(super) struct Vector {
    pub address: u64,
    pub inc: usize,
}

impl Vector {
    pub fn of(operand: Operand) -> Option<Self> {
        require(operand.cols == 1 && is_loadable(operand) && !operand.is_packed() && is_small(operand))?;
        require(matches!(operand.batch, Batch::Strided(_)))?;
        let inc = if operand.rows == 1 { 1 } else { usize::try_from(operand.row_stride).ok()? };
        (inc > 0).then_some(Self { address: operand.address, inc })
    }

    /// The same for what is stored, whether or not the operand is its conjugate.
    pub fn unconjugated(operand: Operand) -> Option<Self> {
        Self::of(Operand { conjugate: false, ..operand })
    }
}

/// A batch of matrices in full storage, as what is done to column-major ones.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dense {
    /// Of the first matrix, or of the list.
    pub address: u64,
    pub transpose: Transpose,
    pub ld: usize,
    /// Elements from one matrix to the next.
    pub stride: usize,
}

/// The kind of batch that a routine takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Single,
    Strided,
    Listed,
}

impl Form {
    /// Lists suit cuBLAS only if all operands are lists, and only in types whose alignment says enough.
    pub fn of(operands: &[Operand], count: usize) -> Self {
        let is_list = |operand: &Operand| {
            matches!(operand.batch, Batch::List(_)) && operand.address == 0 && operand.dtype == operand.dtype.real()
        };
        match count {
            _ if operands.iter().all(is_list) => Self::Listed,
            1 => Self::Single,
            _ => Self::Strided,
        }
    }
}

impl Dense {
    pub fn of(operand: Operand, form: Form) -> Option<Self> {
        Self::plain(operand, form).or_else(|| {
            let (stored, transpose) = turned(operand);
            Some(Self { transpose, ..Self::plain(stored, form)? })
        })
    }

    /// Only if they are column-major as they stand.
    pub fn plain(operand: Operand, form: Form) -> Option<Self> {
        let Operand { rows, cols, .. } = operand;
        let (address, stride) = match (form, operand.batch) {
            (Form::Single, Batch::Strided(_)) => (operand.address, 0),
            (Form::Strided, Batch::Strided(stride)) => (operand.address, usize::try_from(stride).ok()?),
            (Form::Listed, Batch::List(table)) => (table, 0),
            _ => return None,
        };
        let ld = if cols == 1 { rows } else { usize::try_from(operand.col_stride).ok()? };
        require((rows == 1 || operand.row_stride == 1) && ld >= rows && ld.max(cols) <= MOST)?;
        require(is_loadable(operand) && !operand.is_packed() && !operand.structure.is_banded())?;
        Some(Self { address, transpose: Transpose::No, ld, stride })
    }

    /// The stored triangle of the column-major matrix behind `operand`.
    pub fn triangle(&self, operand: Operand) -> Option<Triangle> {
        if self.transpose == Transpose::No { operand } else { operand.t() }.structure.triangle()
    }
}

/// One matrix in any of the three storages of level 2.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stored {
    pub address: u64,
    pub transpose: Transpose,
    pub storage: Storage,
    /// The size and triangle of what is stored, before `transpose`.
    pub rows: usize,
    pub cols: usize,
    pub triangle: Option<Triangle>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Storage {
    Full { ld: usize },
    Band { ld: usize, below: usize, above: usize },
    Packed,
}

impl Stored {
    pub fn of(operand: Operand) -> Option<Self> {
        Self::plain(operand).or_else(|| {
            let (stored, transpose) = turned(operand);
            Some(Self { transpose, ..Self::plain(stored)? })
        })
    }

    /// Only if it is column-major as it stands.
    pub fn plain(operand: Operand) -> Option<Self> {
        let Operand { rows, cols, structure, .. } = operand;
        let triangle = structure.triangle();
        require(is_loadable(operand) && is_small(operand) && matches!(operand.batch, Batch::Strided(_)))?;
        let (address, storage) = if operand.is_packed() {
            let steps = |a: Operand| (a.row_stride, a.col_stride, a.row_curve, a.col_curve, a.cols);
            let whole = Operand::packed(operand.address, operand.dtype, rows, triangle?);
            require(steps(operand) == steps(whole) && !structure.is_banded())?;
            (operand.address, Storage::Packed)
        } else if structure.is_banded() {
            let (below, above) = (structure.below.min(rows - 1), structure.above.min(cols - 1));
            // Each column of band storage starts one row further down the matrix.
            let ld = usize::try_from(operand.col_stride).ok()? + 1;
            require(operand.row_stride == 1 && below + above < ld && ld <= MOST && rows.max(cols) <= MOST_BAND_SIDE)?;
            (operand.address_at(-(above as isize)), Storage::Band { ld, below, above })
        } else {
            (operand.address, Storage::Full { ld: Dense::plain(operand, Form::Single)?.ld })
        };
        Some(Self { address, transpose: Transpose::No, storage, rows, cols, triangle })
    }
}

/// What must be column-major for `operand` to be row-major, and the operation that leads back from it.
fn turned(operand: Operand) -> (Operand, Transpose) {
    let transpose = if operand.conjugate { Transpose::Conjugate } else { Transpose::Yes };
    (Operand { conjugate: false, ..operand.t() }, transpose)
}

/// The transpose, conjugated if `mirror` is Hermitian.
pub(super) fn reflected(operand: Operand, mirror: Mirror) -> Operand {
    if mirror == Mirror::Hermitian { operand.t().conj() } else { operand.t() }
}

/// A symmetric or Hermitian matrix, and the same matrix seen through its other triangle.
pub(super) fn both_triangles(operand: Operand) -> [Operand; 2] {
    [operand, reflected(operand, operand.structure.mirror)]
}

/// cuBLAS conjugates only as it transposes. It loads a complex number in one access, while ours need
/// only be aligned to one part.
fn is_loadable(operand: Operand) -> bool {
    !operand.conjugate && operand.address.is_multiple_of(operand.dtype.bytes() as u64)
}

/// Whether every offset in one matrix fits in 32 bits.
pub(super) fn is_small(operand: Operand) -> bool {
    let span = |size: usize, stride: isize| (size - 1).saturating_mul(stride.unsigned_abs());
    if operand.is_packed() {
        return operand.rows.saturating_mul(operand.cols) <= MOST;
    }
    span(operand.rows, operand.row_stride).saturating_add(span(operand.cols, operand.col_stride)) < MOST
}

/// Whether a kernel with a block for every few rows and columns is sure to cover it.
pub(super) fn fits_grid(operand: Operand) -> bool {
    operand.rows.max(operand.cols) <= MOST_SIDE
}
