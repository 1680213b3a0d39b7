//! The routines that a case can name.

use warpblas_core::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routine {
    pub name: &'static str,
    pub form: Form,
    /// Of its structured matrix.
    pub storage: Storage,
    /// Whether it is the Hermitian or conjugating twin.
    pub conjugates: bool,
    pub types: &'static [DType],
}

/// What a routine computes, named after the plainest one that does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Copy,
    Swap,
    Scal,
    Axpy,
    Rot,
    Rotm,
    Dot,
    Nrm2,
    Asum,
    Iamax,
    Iamin,
    Gemv,
    Symv,
    Trmv,
    Trsv,
    Ger,
    Syr,
    Syr2,
    Gemm,
    Gemmtr,
    Symm,
    Syrk,
    Syr2k,
    Trmm,
    Trsm,
    Geam,
    Dgmm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Full,
    Band,
    Packed,
}

/// One of BLAS's arguments that is a letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    Side,
    Uplo,
    TransA,
    TransB,
    Diag,
}

impl Flag {
    pub fn letters(self) -> &'static str {
        ["LR", "LU", "NTC", "NTC", "NU"][self as usize]
    }
}

const ANY: &[DType] = &[DType::F32, DType::F64, DType::C32, DType::C64, DType::F16, DType::BF16];
const FIELDS: &[DType] = ANY.split_at(4).0;
const REAL: &[DType] = FIELDS.split_at(2).0;
const COMPLEX: &[DType] = FIELDS.split_at(2).1;

pub const ROUTINES: &[Routine] = {
    use Form::*;
    use Storage::*;
    const fn plain(name: &'static str, form: Form, storage: Storage, types: &'static [DType]) -> Routine {
        Routine { name, form, storage, conjugates: false, types }
    }
    const fn twin(name: &'static str, form: Form, storage: Storage) -> Routine {
        Routine { name, form, storage, conjugates: true, types: COMPLEX }
    }
    &[
        plain("gemm", Gemm, Full, ANY),
        plain("gemmtr", Gemmtr, Full, ANY),
        plain("symm", Symm, Full, FIELDS),
        twin("hemm", Symm, Full),
        plain("syrk", Syrk, Full, ANY),
        twin("herk", Syrk, Full),
        plain("syr2k", Syr2k, Full, FIELDS),
        twin("her2k", Syr2k, Full),
        plain("trmm", Trmm, Full, FIELDS),
        plain("trsm", Trsm, Full, FIELDS),
        plain("gemv", Gemv, Full, ANY),
        plain("gbmv", Gemv, Band, FIELDS),
        plain("symv", Symv, Full, FIELDS),
        plain("sbmv", Symv, Band, REAL),
        plain("spmv", Symv, Packed, REAL),
        twin("hemv", Symv, Full),
        twin("hbmv", Symv, Band),
        twin("hpmv", Symv, Packed),
        plain("trmv", Trmv, Full, FIELDS),
        plain("tbmv", Trmv, Band, FIELDS),
        plain("tpmv", Trmv, Packed, FIELDS),
        plain("trsv", Trsv, Full, FIELDS),
        plain("tbsv", Trsv, Band, FIELDS),
        plain("tpsv", Trsv, Packed, FIELDS),
        plain("ger", Ger, Full, FIELDS),
        twin("gerc", Ger, Full),
        plain("syr", Syr, Full, FIELDS),
        plain("spr", Syr, Packed, REAL),
        twin("her", Syr, Full),
        twin("hpr", Syr, Packed),
        plain("syr2", Syr2, Full, FIELDS),
        plain("spr2", Syr2, Packed, REAL),
        twin("her2", Syr2, Full),
        twin("hpr2", Syr2, Packed),
        plain("copy", Copy, Full, FIELDS),
        plain("swap", Swap, Full, FIELDS),
        plain("scal", Scal, Full, FIELDS),
        plain("axpy", Axpy, Full, FIELDS),
        plain("rot", Rot, Full, FIELDS),
        plain("rotm", Rotm, Full, REAL),
        plain("dot", Dot, Full, FIELDS),
        twin("dotc", Dot, Full),
        plain("nrm2", Nrm2, Full, FIELDS),
        plain("asum", Asum, Full, FIELDS),
        plain("iamax", Iamax, Full, FIELDS),
        plain("iamin", Iamin, Full, FIELDS),
        plain("geam", Geam, Full, FIELDS),
        plain("dgmm", Dgmm, Full, FIELDS),
    ]
};

impl Routine {
    /// The letters that `flag` can be. A rank update transposes just as its result is mirrored.
    pub fn letters(self, flag: Flag) -> &'static str {
        match (self.form, flag) {
            (Form::Syrk | Form::Syr2k, Flag::TransA) if self.conjugates => "NC",
            (Form::Syrk | Form::Syr2k, Flag::TransA) => "NT",
            _ => flag.letters(),
        }
    }
}

impl Form {
    /// Its letters and the names of its sizes, both in BLAS's order.
    pub fn arguments(self) -> (&'static [Flag], &'static str) {
        use Flag::*;
        match self {
            Self::Gemm => (&[TransA, TransB], "mnk"),
            Self::Gemmtr => (&[Uplo, TransA, TransB], "nk"),
            Self::Symm => (&[Side, Uplo], "mn"),
            Self::Syrk | Self::Syr2k => (&[Uplo, TransA], "nk"),
            Self::Trmm | Self::Trsm => (&[Side, Uplo, TransA, Diag], "mn"),
            Self::Gemv => (&[TransA], "mn"),
            Self::Symv | Self::Syr | Self::Syr2 => (&[Uplo], "n"),
            Self::Trmv | Self::Trsv => (&[Uplo, TransA, Diag], "n"),
            Self::Ger => (&[], "mn"),
            Self::Geam => (&[TransA, TransB], "mn"),
            Self::Dgmm => (&[Side], "mn"),
            _ => (&[], "n"),
        }
    }

    pub fn has_beta(self) -> bool {
        matches!(self, Self::Gemv | Self::Symv | Self::Gemm | Self::Gemmtr | Self::Symm | Self::Syrk | Self::Syr2k)
    }

    pub fn is_level3(self) -> bool {
        matches!(self, Self::Gemm | Self::Gemmtr | Self::Symm | Self::Syrk | Self::Syr2k | Self::Trmm | Self::Trsm)
    }

    pub fn is_triangular(self) -> bool {
        self.solves() || matches!(self, Self::Trmv | Self::Trmm)
    }

    pub fn solves(self) -> bool {
        matches!(self, Self::Trsv | Self::Trsm)
    }

    pub fn reduces(self) -> bool {
        matches!(self, Self::Dot | Self::Nrm2 | Self::Asum | Self::Iamax | Self::Iamin)
    }

    /// Whether it replaces two vectors.
    pub fn rotates(self) -> bool {
        matches!(self, Self::Swap | Self::Rot | Self::Rotm)
    }
}
