//! Every kernel that the planner can choose.

use warpblas_ptx::ir::{Header, Kernel, Target};

use crate::factor::Factoriser;
use crate::gemm::hopper::Hopper;
use crate::gemm::pipelined::Pipelined;
use crate::gemm::portable::Portable;
use crate::gemm::short_k::ShortK;
use crate::gemm::skinny::Skinny;
use crate::gemm::split_k::PartialSums;
use crate::gemm::unaligned::Unaligned;
use crate::gemm::unstaged::Unstaged;
use crate::gemm::weights::{Dequantizer, Widening};
use crate::givens::RotationSetup;
use crate::map::Elementwise;
use crate::matvec::Matvec;
use crate::quantize::Quantizer;
use crate::reduce::Reducer;
use crate::small::Small;
use crate::solve::Solver;
use crate::tile::split::residues::ResiduePass;
use crate::tile::split::{Repack, Surveyor, Transpose};

/// Words that, forced in turn, reach what only large problems get unforced: parts of kernel names, or of the way that a
/// product is launched.
pub const FORCEABLE: &[&str] = &[
    "portable_large",
    "portable_small",
    "gemm_sm80",
    "tile128x128",
    "tile128x64",
    "tile64x64",
    "tile64x32",
    "tile32x32_",
    "tile32x32x16",
    "tile32x16",
    "tile16x16",
    "hopper_128x256a",
    "hopper_128x256b",
    "hopper_128x192",
    "hopper_128x128",
    "hopper_64x128",
    "hopper_64x64",
    "64x64_ _store",
    "128x256b _store",
    "64x64_ _fused",
    "64x128_ _fused",
    "64x192_ _fused",
    "128x64a",
    "128x128_ _fused",
    "128x128a",
    "128x192_ _fused",
    "128x192a",
    "128x192b",
    "128x256b _fused",
    "swapped stream_",
    "stream_aligned",
    "stream_even",
    "survey",
    "hopper residues",
    "sm80 residues",
    "transpose_16",
    "sum_parts",
    "unaligned",
    "short_k",
    "short_k_team",
    "unstaged_16x8",
    "unstaged_16x16",
    "unstaged_32x16",
    "unstaged_32x32",
    "unstaged team",
    "unstaged sum_parts",
    "skinny_4x4",
    "skinny_8x4",
    "solve_chain",
    "matvec_direct",
    "matvec_band",
    "small_dots",
    "small_tile1_",
    "small_tile4",
    "small_tile16",
];

/// What a family's description of one kernel can do.
pub(crate) trait Family: Copy {
    /// Every kernel of the family that the planner can choose.
    fn all() -> Vec<Self>;
    /// A PTX identifier that no other kernel has.
    fn name(self) -> String;
    fn build(self) -> Kernel;
    /// For blocks of so many `threads`, with few enough registers that a multiprocessor holds `resident_blocks`.
    fn header(self, target: Target, threads: u32, resident_blocks: u32) -> Header {
        Header { resident_blocks, ..Header::new(self.name(), target, threads) }
    }
    /// Whether speed depends on its keeping everything in registers.
    fn is_tuned(self) -> bool {
        true
    }
}

/// One compiled kernel: a family, specialised by type, layout and tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant(Kind);

macro_rules! families {
    ($($family:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        enum Kind {
            $($family($family),)*
        }

        $(impl From<$family> for Variant {
            fn from(member: $family) -> Self {
                Self(Kind::$family(member))
            }
        })*

        impl Variant {
            /// Every kernel that the planner can choose, on any GPU.
            pub fn all() -> Vec<Self> {
                std::iter::empty()$(.chain($family::all().into_iter().map(Self::from)))*.collect()
            }

            /// The name that `--explain` and profilers show.
            pub fn name(self) -> String {
                match self.0 {
                    $(Kind::$family(member) => member.name(),)*
                }
            }

            /// Its IR.
            pub fn build(self) -> Kernel {
                match self.0 {
                    $(Kind::$family(member) => member.build(),)*
                }
            }

            /// Whether a spilled register in it is a fault.
            pub fn is_tuned(self) -> bool {
                match self.0 {
                    $(Kind::$family(member) => member.is_tuned(),)*
                }
            }
        }
    };
}

families! {
    Elementwise,
    Quantizer,
    Reducer,
    RotationSetup,
    Portable,
    Pipelined,
    Hopper,
    Repack,
    Transpose,
    Surveyor,
    ResiduePass,
    PartialSums,
    Skinny,
    Unaligned,
    ShortK,
    Unstaged,
    Widening,
    Dequantizer,
    Matvec,
    Solver,
    Small,
    Factoriser,
}
