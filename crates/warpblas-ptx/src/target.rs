//! What GPUs can do, and the instruction sets that kernels are compiled for.
//!
//! Architectures have no order: compute capability 10.0 has clusters and TMA, but not the wgmma of 9.0.

/// Something that not every GPU of compute capability 7.5 or more has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// `cp.async` and mbarriers.
    AsyncCopies,
    /// mma of 16 x 8 x 16 and its kin, and conversions to their types.
    Mma,
    /// The mma of `f64` with 16 rows.
    LargeF64Mma,
    /// Tensor maps, and the fences, barriers and `stmatrix` that go with them.
    Tma,
    /// Clusters of blocks.
    Clusters,
    /// wgmma, and trading registers between warpgroups.
    Wgmma,
    /// `f64` at half the rate of `f32` or better. It needs no instruction.
    FastF64,
}

impl Capability {
    /// Whether a GPU of compute capability `major.minor` has it.
    pub fn is_on(self, major: u32, minor: u32) -> bool {
        match self {
            Self::AsyncCopies | Self::Mma => major >= 8,
            Self::LargeF64Mma | Self::Tma | Self::Clusters => major >= 9,
            Self::Wgmma => (major, minor) == (9, 0),
            Self::FastF64 => matches!((major, minor), (8..=10, 0)),
        }
    }
}

/// An instruction set, by the name of PTX's `.target`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Turing's, which every later GPU runs.
    Sm75,
    /// Ampere's, which every later GPU runs.
    Sm80,
    /// Hopper's, which no other GPU runs.
    Sm90a,
}

impl Target {
    fn capabilities(self) -> &'static [Capability] {
        use Capability::*;
        match self {
            Self::Sm75 => &[],
            Self::Sm80 => &[AsyncCopies, Mma],
            Self::Sm90a => &[AsyncCopies, Mma, LargeF64Mma, Tma, Clusters, Wgmma],
        }
    }

    /// Whether a kernel for this target may use `capability`.
    pub fn has(self, capability: Capability) -> bool {
        self.capabilities().contains(&capability)
    }

    /// Whether a GPU of compute capability `major.minor` has all that this target may use.
    pub fn runs_on(self, major: u32, minor: u32) -> bool {
        (major, minor) >= (7, 5) && self.capabilities().iter().all(|capability| capability.is_on(major, minor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_gpu_has_tma_but_cannot_run_hoppers_kernels() {
        let runs =
            |major, minor| [Target::Sm75, Target::Sm80, Target::Sm90a].map(|target| target.runs_on(major, minor));
        assert_eq!([runs(7, 0), runs(7, 5)], [[false; 3], [true, false, false]]);
        assert_eq!([runs(8, 9), runs(9, 0), runs(10, 0)], [[true, true, false], [true; 3], [true, true, false]]);
        assert!(Capability::Tma.is_on(10, 0) && !Capability::FastF64.is_on(12, 0));
    }
}
