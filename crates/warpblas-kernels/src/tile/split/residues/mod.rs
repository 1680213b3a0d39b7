//! Products of `f64` and complex `f64` from exact products of 8-bit residues: Ozaki's second scheme, with a guard.
//!
//! 1. The [survey] gives each row of a and column of b the power of two that brings its 2-norm into `(R / 2, R]`.
//! 2. The guard multiplies [magnitudes](convert) in INT8, and [marks](guard) the cells of c that it cannot vouch for.
//! 3. The scaled inputs are rounded to integers and [converted](convert) to their residues, a plane for each of the [moduli].
//! 4. The INT8 kernel multiplies the planes as a batch, and [reduces](reduction) each sum to a byte.
//! 5. The Chinese remainder theorem [rebuilds](rebuild) the integers' product, which is then rounded once and unscaled.
//! 6. The `f64` kernel computes the marked cells; or all of c if they are many, and then steps 3 to 5 do nothing.
//!
//! # The error
//!
//! Take one scaled row `a` and column `b` of depth `k`, with `u = 2^-53`. `R^2` is just under half the product of the
//! moduli, so by Cauchy and Schwarz the residues determine the integers' product. All that is lost before the last rounding
//! is in the rounding of the inputs, whose variance `v` is 1/12, or 1/6 for complex ones. If nothing is lost there, the
//! element is accepted. Otherwise let `S^2 = v (|a|^2 + |b|^2)` in 2-norms, and let `L` be a lower bound on the sum of the
//! sizes of some `d >= k / 4` of the terms. The element is accepted if
//!
//! ```text
//! S <= u L sqrt(k / d).
//! ```
//!
//! - **Element by element.** The error is at most `sqrt(6 k) S + k / 2`, which is under `5 sqrt(k) u` times the sum of all
//!   terms' sizes. The contract allows `k u`.
//! - **In norm.** The error's root mean square is `S`, and that of a sum of terms with no mean is at least `L / sqrt(d)`. Their
//!   ratio is at most the contract's `sqrt(k) u`. Of the two this is the stricter: a test of the first alone would pass
//!   opposite scales along k that err a hundred times as much as `f64` does.
//! - **Exact products stay exact.** A line is *coarse* if all its elements are multiples of `2^51 / k`, as one of a
//!   permutation is, and then it is accepted only where nothing is lost. Otherwise one line has a bit below 1 and the other
//!   a bit below `2^51 / k`, while the test shows a term above `2^105 / k`. That is over `2^54` times the product of those bits:
//!   were the inputs integers, `|A| |B|` would pass `2^53`.
//! - **Small parts.** Both parts of a complex line share its scale. So a *lopsided* line, whose real or imaginary parts are
//!   all far below the others and not all zero, is also accepted only where nothing is lost. The contract does not ask for that,
//!   but complex-step derivatives do.
//!
//! A line with Inf or NaN, or one so small that its scale is no `f64`, is never accepted. A line of zeros is, beside any other.
//! Scales and marks are found for the whole product before any of it is written, so panels change no bit.

mod convert;
mod guard;
mod moduli;
mod rebuild;
mod reduction;
mod survey;

use warpblas_core::DType;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Kernel, Target};

pub(crate) use self::convert::Lines;
pub(crate) use self::guard::Verdict;
use self::moduli::Moduli;
pub(crate) use self::rebuild::STRIP;
pub(crate) use self::reduction::{Panel, Reduction, ReductionArg, rows_of_word};
pub(crate) use self::survey::RECORD_BYTES;
use crate::variant::Family;

/// The side of the squares of c that the guard marks, and the multiple to which planes are padded.
pub(crate) const CELL: u32 = 128;
/// The least k of which the argument above is wanted, and the most whose sums the [reduction] takes.
pub(crate) const DEPTHS: [usize; 2] = [128, 1 << 14];

/// One INT8 product over all of c, with the passes around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Round {
    /// The guard's, on a quarter of k, which is enough for most dense data.
    Sample,
    /// The guard's on all of k, if the sample has left any cell in doubt, and not too many beyond hope.
    Whole,
    Residues,
}

impl Round {
    pub const ALL: [Self; 3] = [Self::Sample, Self::Whole, Self::Residues];

    /// How much of `k` it multiplies.
    pub fn depth(self, k: usize) -> usize {
        if self == Self::Sample { k.div_ceil(4).next_multiple_of(CELL as usize).min(k) } else { k }
    }

    /// The planes of each matrix.
    pub fn planes(self, dtype: DType) -> usize {
        if self == Self::Residues { Moduli::of(dtype).planes() } else { 1 }
    }
}

/// The kernels around the INT8 products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ResiduePass {
    Survey(DType),
    Magnitudes(DType),
    Guard,
    Convert(DType),
    Rebuild(DType),
}

impl Family for ResiduePass {
    fn all() -> Vec<Self> {
        let typed = [Self::Survey, Self::Magnitudes, Self::Convert, Self::Rebuild]
            .map(|pass| [DType::F64, DType::C64].map(pass));
        typed.into_iter().flatten().chain([Self::Guard]).collect()
    }

    fn name(self) -> String {
        match self {
            Self::Survey(dtype) => format!("survey_{dtype}"),
            Self::Magnitudes(dtype) => format!("magnitudes_{dtype}"),
            Self::Guard => "guard_cells".into(),
            Self::Convert(dtype) => format!("residues_{dtype}"),
            Self::Rebuild(dtype) => format!("rebuild_{dtype}"),
        }
    }

    fn build(self) -> Kernel {
        let header = |threads, resident_blocks| self.header(Target::Sm80, threads, resident_blocks);
        match self {
            Self::Survey(dtype) => kernel(header(survey::THREADS, 2), |args| survey::body(dtype, args)),
            Self::Magnitudes(dtype) => kernel(header(convert::THREADS, 6), |args| convert::magnitudes(dtype, args)),
            Self::Guard => kernel(header(32, 16), guard::body),
            Self::Convert(dtype) => kernel(header(convert::THREADS, 5), |args| convert::residues(dtype, args)),
            Self::Rebuild(dtype) => kernel(header(rebuild::THREADS, if dtype.is_complex() { 4 } else { 8 }), |args| {
                rebuild::body(dtype, args)
            }),
        }
    }
}

/// For an exponent from -1022 to 1023.
fn power_of_two(exponent: Val<i32>) -> Val<f64> {
    Val::join(val(0), (exponent + 1023) << 20)
}
