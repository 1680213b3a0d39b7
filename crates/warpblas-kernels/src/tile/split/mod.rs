//! How inputs become what wgmma can read: as they are, copied into aligned planes, or split into narrower terms.

mod marks;
pub(crate) mod pieces;
mod planes;
mod repack;
pub(crate) mod residues;
pub(crate) mod survey;
mod surveyor;
mod transpose;

use warpblas_core::DType;
use warpblas_ptx::build::TensorInput;

pub(crate) use self::marks::{MARK_LINES, Marks};
pub(crate) use self::planes::Planes;
pub(crate) use self::repack::Repack;
pub(crate) use self::surveyor::{Surveyor, Task};
pub(crate) use self::transpose::Transpose;
use super::layout::LINE_BYTES;

/// What the tensor cores are given, for a pair of input types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Encoding {
    /// The elements of a and b themselves. `f32`, complex or not, is rounded to TF32 on its way in.
    Whole([DType; 2]),
    /// [Pieces](pieces) of `f32` or complex `f32`, 16 bits each.
    Split(DType),
}

impl Encoding {
    pub fn all() -> impl Iterator<Item = Self> {
        use DType::*;
        let same = [F16, BF16, F32, C32, I8, E4M3, E5M2].map(|dtype| [dtype; 2]);
        same.into_iter().chain([[E4M3, E5M2], [E5M2, E4M3]]).map(Self::Whole).chain([F32, C32].map(Self::Split))
    }

    pub fn name(self) -> String {
        match self {
            Self::Whole([DType::F32, _]) => "tf32".into(),
            Self::Whole([DType::C32, _]) => "complex_tf32".into(),
            Self::Whole([a, b]) if a != b => format!("{a}_{b}"),
            Self::Whole([dtype, _]) | Self::Split(dtype) => dtype.to_string(),
        }
    }

    pub fn is_split(self) -> bool {
        matches!(self, Self::Split(_))
    }

    /// Whether it multiplies `f16` or `bf16` as they are.
    pub fn is_half(self) -> bool {
        matches!(self, Self::Whole([dtype, _]) if dtype.is_half())
    }

    pub fn is_fp8(self) -> bool {
        matches!(self, Self::Whole([dtype, _]) if dtype.is_fp8())
    }

    /// Whether the tensor cores sum only a step at a time, and the totals take a second set of registers.
    pub fn sums_outside(self) -> bool {
        self.is_split() || self.is_fp8()
    }

    /// The size of what wgmma reads. Only with 2 may an input run along m or n.
    pub fn element_bytes(self) -> u32 {
        match self {
            Self::Whole([dtype, _]) => dtype.bytes() as u32 / self.parts(),
            Self::Split(_) => 2,
        }
    }

    /// The elements of k in one step.
    pub fn step_depth(self) -> u32 {
        LINE_BYTES / self.element_bytes()
    }

    /// The planes that a repacked matrix has room for.
    pub fn pieces(self) -> u32 {
        if self.is_split() { 3 } else { 1 }
    }

    /// The real numbers in an element.
    pub fn parts(self) -> u32 {
        if self.input_type().is_complex() { 2 } else { 1 }
    }

    /// Whether wgmma gets one number for each element. Only then can it read an input where it lies.
    pub fn is_one_to_one(self) -> bool {
        !self.is_split() && self.parts() == 1
    }

    /// The type of the sums, and of alpha and beta.
    pub fn scalar(self) -> DType {
        self.input_type().scalar()
    }

    /// That of a.
    pub fn input_type(self) -> DType {
        let (Self::Whole([dtype, _]) | Self::Split(dtype)) = self;
        dtype
    }
}

/// How wgmma reads an element of a [`Encoding::Whole`], or a piece.
pub fn tensor_input(dtype: DType) -> TensorInput {
    match dtype {
        DType::F16 => TensorInput::F16,
        DType::BF16 => TensorInput::BF16,
        DType::I8 => TensorInput::I8,
        DType::E4M3 => TensorInput::E4M3,
        DType::E5M2 => TensorInput::E5M2,
        _ => TensorInput::TF32,
    }
}
