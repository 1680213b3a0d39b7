//! What the tensor cores are given, for each pair of input types.

use warpblas_core::DType;
use warpblas_ptx::build::TensorInput;

use super::input::LINE_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    /// The elements of a and b themselves. `f32`, complex or not, is rounded to TF32 on its way in.
    Whole([DType; 2]),
    /// [Pieces](super::pieces) of `f32` or complex `f32`, 16 bits each.
    Split(DType),
}

impl Method {
    pub fn all() -> impl Iterator<Item = Self> {
        use DType::*;
        let same = [F16, BF16, F32, C32, I8, E4M3, E5M2].map(|dtype| [dtype; 2]);
        same.into_iter().chain([[E4M3, E5M2], [E5M2, E4M3]]).map(Self::Whole).chain([F32, C32].map(Self::Split))
    }

    pub(super) fn name(self) -> String {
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

    /// Whether wgmma gets one number for each element. Only then can it read an input where it lies, and only those
    /// kernels apply scales, a bias and an activation.
    pub fn is_one_to_one(self) -> bool {
        !self.is_split() && self.parts() == 1
    }

    /// The type of the sums, and of alpha and beta.
    pub(super) fn scalar(self) -> DType {
        self.input_type().scalar()
    }

    /// That of a.
    pub(super) fn input_type(self) -> DType {
        let (Self::Whole([dtype, _]) | Self::Split(dtype)) = self;
        dtype
    }
}

/// How wgmma reads an element of a [`Method::Whole`], or a piece.
pub(super) fn tensor_input(dtype: DType) -> TensorInput {
    match dtype {
        DType::F16 => TensorInput::F16,
        DType::BF16 => TensorInput::BF16,
        DType::I8 => TensorInput::I8,
        DType::E4M3 => TensorInput::E4M3,
        DType::E5M2 => TensorInput::E5M2,
        _ => TensorInput::TF32,
    }
}
