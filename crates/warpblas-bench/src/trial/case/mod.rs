//! A call of any routine, described by a line of text such as `trsm f32 LUNN 512x64 pad=1`.

mod layer;
mod place;
mod routine;
mod text;

use warpblas::{MathMode, Side, Triangle};
use warpblas_core::DType;

pub use self::layer::Layer;
pub use self::place::{Implied, Place};
pub use self::routine::{Flag, Form, ROUTINES, Routine, Storage};
pub use self::text::{MATH_MODES, math_mode};

/// All matrices are column-major, and a product's alpha is 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub(crate) routine: Routine,
    pub(crate) dtype: DType,
    /// A letter for each [`Flag`].
    pub(crate) letters: [char; 5],
    /// As many as the routine has.
    pub(crate) sizes: Vec<usize>,
    /// The diagonals below and above the main one, or on the stored side. In this list and the next three, the
    /// last number also stands for any that are left out.
    pub(crate) band: Vec<usize>,
    /// For each matrix, what its leading dimension has beyond its rows.
    pub(crate) pad: Vec<usize>,
    /// For each vector.
    pub(crate) inc: Vec<usize>,
    /// For each operand, the elements from an aligned address to its first.
    pub(crate) offset: Vec<usize>,
    pub(crate) batch: usize,
    pub(crate) beta: f64,
    pub(crate) math: MathMode,
    /// Only a `bf16` gemm with no other option has one.
    pub(crate) layer: Option<Layer>,
    /// Whether each element of the inputs is scaled by 2^-40 to 2^40. No text asks for that.
    pub(crate) is_badly_scaled: bool,
}

impl Case {
    pub(crate) fn new(routine: Routine, dtype: DType, sizes: Vec<usize>) -> Self {
        let ([band, pad, inc, offset], letters) = (Default::default(), ['L', 'L', 'N', 'N', 'N']);
        let (batch, beta, math, layer) = (1, 0.0, MathMode::Default, None);
        Self {
            routine,
            dtype,
            letters,
            sizes,
            band,
            pad,
            inc,
            offset,
            batch,
            beta,
            math,
            layer,
            is_badly_scaled: false,
        }
    }

    pub(crate) fn letter(&self, flag: Flag) -> char {
        self.letters[flag as usize]
    }

    pub(crate) fn side(&self) -> Side {
        if self.letter(Flag::Side) == 'L' { Side::Left } else { Side::Right }
    }

    /// Whether the result depends on what the last operand held.
    pub(crate) fn reads_output(&self) -> bool {
        let form = self.routine.form;
        if form.has_beta() { self.beta != 0.0 } else { !matches!(form, Form::Copy | Form::Geam | Form::Dgmm) }
    }

    /// Two inputs and the output. A rotation writes the last two.
    pub(crate) fn places(&self) -> [Place; 3] {
        let nth = |list: &[usize], index: usize| list.get(index).or(list.last()).copied();
        let (mut places, [mut matrices, mut vectors, mut operands]) = ([Place::ABSENT; 3], [0; 3]);
        for (place, operand) in places.iter_mut().zip(self.operands()) {
            match operand {
                Operand::Absent => continue,
                Operand::Vector(len) => {
                    *place = Place { increment: nth(&self.inc, vectors).unwrap_or(1), ..Place::general(len, 1) };
                    vectors += 1;
                }
                Operand::Matrix(matrix) => {
                    *place = Place { pad: nth(&self.pad, matrices).unwrap_or(0), count: self.batch, ..matrix };
                    matrices += 1;
                }
            }
            place.offset = nth(&self.offset, operands).unwrap_or(0);
            operands += 1;
        }
        places
    }

    /// Which of the operands are vectors.
    pub(crate) fn vectors(&self) -> [bool; 3] {
        self.operands().map(|operand| matches!(operand, Operand::Vector(_)))
    }

    /// How many numbers `band`, `pad`, `inc` and `offset` can use.
    pub(crate) fn list_lengths(&self) -> [usize; 4] {
        let count = |counts: fn(&Operand) -> bool| self.operands().iter().filter(|operand| counts(operand)).count();
        let Routine { storage, form, .. } = self.routine;
        [
            if storage == Storage::Band { 1 + usize::from(form == Form::Gemv) } else { 0 },
            count(|operand| matches!(operand, Operand::Matrix(place) if place.storage != Storage::Packed)),
            count(|operand| matches!(operand, Operand::Vector(_))),
            count(|operand| !matches!(operand, Operand::Absent)),
        ]
    }

    fn operands(&self) -> [Operand; 3] {
        use Operand::{Absent, Matrix, Vector};
        let Routine { form, storage, conjugates, .. } = self.routine;
        // A routine with no m has as many rows as columns.
        let size = |name| form.arguments().1.find(name).map(|index| self.sizes[index]);
        let n = size('n').unwrap_or(1);
        let (m, k) = (size('m').unwrap_or(n), size('k').unwrap_or(1));
        let order = if self.side() == Side::Left { m } else { n };

        let stored = |rows, cols| {
            let reach = self.band.first().zip(self.band.last()).map_or([rows, cols], |(&below, &above)| [below, above]);
            Place { storage, reach, ..Place::general(rows, cols) }
        };
        let with =
            |flag, place| Place { transposed: self.letter(flag) != 'N', conjugated: self.letter(flag) == 'C', ..place };
        let factor = |flag, rows, cols| {
            let is_plain = self.letter(flag) == 'N';
            Matrix(with(flag, if is_plain { Place::general(rows, cols) } else { Place::general(cols, rows) }))
        };
        let uplo = if self.letter(Flag::Uplo) == 'L' { Triangle::Lower } else { Triangle::Upper };
        let mirror = if conjugates { Implied::Hermitian } else { Implied::Symmetric };
        let diagonal = if self.letter(Flag::Diag) == 'U' { Implied::UnitDiagonal } else { Implied::Zeros };
        let mirrored = Matrix(stored(order, order).with_triangle(uplo, mirror));
        let triangular = Matrix(with(Flag::TransA, stored(order, order).with_triangle(uplo, diagonal)));
        let (a, whole) = (factor(Flag::TransA, m, k), Matrix(Place::general(m, n)));
        match form {
            Form::Copy | Form::Axpy => [Vector(n), Absent, Vector(n)],
            Form::Swap | Form::Rot | Form::Rotm => [Absent, Vector(n), Vector(n)],
            Form::Scal => [Absent, Absent, Vector(n)],
            Form::Dot => [Vector(n), Vector(n), Absent],
            Form::Nrm2 | Form::Asum | Form::Iamax | Form::Iamin => [Vector(n), Absent, Absent],
            Form::Gemv => {
                let a = with(Flag::TransA, stored(m, n));
                [Matrix(a), Vector(a.shape()[1]), Vector(a.shape()[0])]
            }
            Form::Symv => [mirrored, Vector(n), Vector(n)],
            Form::Trmv | Form::Trsv => [triangular, Absent, Vector(n)],
            Form::Ger => [Vector(m), Vector(n), whole],
            Form::Syr => [Vector(n), Absent, mirrored],
            Form::Syr2 => [Vector(n), Vector(n), mirrored],
            Form::Gemm => [a, factor(Flag::TransB, k, n), whole],
            Form::Gemmtr => [a, factor(Flag::TransB, k, n), Matrix(stored(n, n).with_triangle(uplo, Implied::Zeros))],
            Form::Symm => [mirrored, whole, whole],
            Form::Syrk => [a, Absent, mirrored],
            Form::Syr2k => [a, a, mirrored],
            Form::Trmm | Form::Trsm => [triangular, Absent, whole],
            Form::Geam => [factor(Flag::TransA, m, n), factor(Flag::TransB, m, n), whole],
            Form::Dgmm => [whole, Vector(order), whole],
        }
    }

    /// The most terms in the sum for one element of the result.
    pub(crate) fn depth(&self) -> usize {
        let [a, ..] = self.places();
        match self.routine.form {
            Form::Geam | Form::Dgmm => 1,
            _ => a.cols_of(a.shape()[0] / 2).len().max(1),
        }
    }

    /// The real operations of a routine of level 3, and none for any other.
    pub(crate) fn flops(&self) -> f64 {
        let [a, _, c] = self.places();
        let per_term = match self.routine.form {
            Form::Trmm | Form::Trsm => 1.0,
            Form::Gemm | Form::Gemmtr | Form::Symm | Form::Syrk => 2.0,
            Form::Syr2k => 4.0,
            _ => 0.0,
        };
        per_term * a.shape()[1] as f64 * c.stored() * if self.dtype.is_complex() { 4.0 } else { 1.0 }
    }

    /// The least that must be read and written.
    pub(crate) fn bytes(&self) -> f64 {
        let passes = [false, self.routine.form.rotates(), self.reads_output()].map(|twice| f64::from(twice) + 1.0);
        let elements: f64 = self.places().iter().zip(passes).map(|(place, passes)| place.stored() * passes).sum();
        elements * self.dtype.bytes() as f64
    }
}

#[derive(Clone, Copy)]
enum Operand {
    Absent,
    Vector(usize),
    Matrix(Place),
}
