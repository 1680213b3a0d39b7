//! Matrix-vector products: `y = alpha a x + beta y`.
//!
//! All but the direct kernel see `a` as it is stored, transposed if need be so that its columns run
//! along memory. The [`Form`] says what to do with that matrix.

mod band;
mod direct;
mod gather;
mod general;
mod mirrored;
mod patch;
mod problem;
mod team;

use warpblas_core::{DType, Mirror, Operand};
use warpblas_ptx::build::kernel;
use warpblas_ptx::ir::{Kernel, Target};

pub(crate) use band::Band;
pub(crate) use direct::Direct;
pub(crate) use gather::Gather;
pub(crate) use general::Split;
pub(crate) use mirrored::Tiling;
pub(crate) use patch::{patch_cols, patch_rows};
pub(crate) use problem::Partials;
pub(crate) use team::THREADS;

use crate::parts::Precision;
use crate::variant::Family;

/// How a product uses the stored matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    /// Each output is a sum along a row.
    Rows,
    /// Each output is a sum down a column.
    Columns,
    /// An element counts in its row's sum and in its column's.
    Mirrored,
}

impl Form {
    /// `a` with its columns along memory, and the form that gives `a x` from that.
    pub fn of(a: Operand) -> (Operand, Self) {
        let (stored, form) = if a.runs_down_columns() { (a, Self::Rows) } else { (a.t(), Self::Columns) };
        match a.structure.mirror {
            Mirror::None => (stored, form),
            Mirror::Symmetric => (stored, Self::Mirrored),
            // A Hermitian matrix is the conjugate of its transpose.
            Mirror::Hermitian => (if form == Self::Rows { stored } else { stored.conj() }, Self::Mirrored),
        }
    }
}

/// The ways to divide the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    /// A thread for each output, for tiny matrices.
    Direct,
    /// A narrow band, through shared memory.
    Band,
    /// Anything else, in patches that go straight to registers.
    Patches(Form),
    /// Adds up the partial sums that `Patches` left.
    Gather,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matvec {
    pub dtype: DType,
    pub method: Method,
}

impl Family for Matvec {
    fn all() -> Vec<Self> {
        let patches = [Form::Rows, Form::Columns, Form::Mirrored].map(Method::Patches);
        let methods = [Method::Direct, Method::Band, Method::Gather].into_iter().chain(patches);
        methods.flat_map(|method| DType::ALL.map(|dtype| Self { dtype, method })).collect()
    }

    fn name(self) -> String {
        let method = match self.method {
            Method::Direct => "direct",
            Method::Band => "band",
            Method::Patches(Form::Rows) => "rows",
            Method::Patches(Form::Columns) => "columns",
            Method::Patches(Form::Mirrored) => "mirrored",
            Method::Gather => "gather",
        };
        format!("matvec_{method}_{}", self.dtype)
    }

    fn build(self) -> Kernel {
        if self.dtype.real() == DType::F64 { self.build_in::<f64>() } else { self.build_in::<f32>() }
    }
}

impl Matvec {
    /// Patches keep 128 bytes in flight for each thread, so two blocks are enough to keep the memory
    /// busy. A third, where the registers allow it, covers for the start and end of short blocks.
    pub fn resident_blocks(self) -> u32 {
        match (self.method, self.dtype) {
            (Method::Direct, _) => 8,
            (Method::Patches(_), DType::F16 | DType::BF16) => 2,
            (Method::Patches(Form::Columns | Form::Mirrored), DType::F64 | DType::C32) => 2,
            _ => 3,
        }
    }

    fn build_in<F: Precision>(self) -> Kernel {
        let Self { dtype, method } = self;
        let threads = if method == Method::Direct { Direct::THREADS } else { THREADS };
        let header = self.header(Target::Sm75, threads, self.resident_blocks());
        match method {
            Method::Direct => kernel(header, |args| direct::body::<F>(dtype, args)),
            Method::Band => kernel(header, |args| band::body::<F>(dtype, args)),
            Method::Patches(Form::Rows) => kernel(header, |args| general::rows::<F>(dtype, args)),
            Method::Patches(Form::Columns) => kernel(header, |args| general::columns::<F>(dtype, args)),
            Method::Patches(Form::Mirrored) => kernel(header, |args| mirrored::body::<F>(dtype, args)),
            Method::Gather => kernel(header, |args| gather::body::<F>(dtype, args)),
        }
    }
}
