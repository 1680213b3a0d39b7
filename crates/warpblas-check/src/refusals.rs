//! Calls that must be refused: with the right kind of error, a text that says what is wrong, and no effect.

mod fused;

use num_complex::Complex32;
use warpblas::ErrorKind::{self, *};
use warpblas::{BatchMut, BatchRef, Handle, Layout, Matrix, MatrixMut, MatrixRef, Result, Side, Triangle, Vector};

use crate::expect::{elements, vector};
use crate::{Case, Failure, Need};

const LEN: usize = 64;

/// Inputs and outputs of any small shape, all of whose elements are known.
struct Bench {
    input: Vector<f32>,
    output: Vector<f32>,
}

struct Inputs<'a>(&'a Vector<f32>);

impl<'a> Inputs<'a> {
    fn matrix(&self, rows: usize, cols: usize) -> Result<MatrixRef<'a, f32>> {
        self.0.view().as_matrix(Layout::row_major(rows, cols))
    }

    fn vector(&self, len: usize) -> Result<warpblas::VectorRef<'a, f32>> {
        self.0.view().slice(..len)
    }

    fn batch(&self, rows: usize, cols: usize, count: usize) -> Result<BatchRef<'a, f32>> {
        Ok(BatchRef::repeat(self.matrix(rows, cols)?, count))
    }
}

struct Output<'a>(warpblas::VectorMut<'a, f32>);

impl<'a> Output<'a> {
    fn matrix(self, rows: usize, cols: usize) -> Result<MatrixMut<'a, f32>> {
        self.0.as_matrix(Layout::row_major(rows, cols))
    }

    fn vector(self, len: usize) -> Result<warpblas::VectorMut<'a, f32>> {
        self.0.slice(..len)
    }

    fn batch(self, rows: usize, cols: usize, count: usize) -> Result<BatchMut<'a, f32>> {
        self.0.as_batch(Layout::row_major(rows, cols), count, (rows * cols) as isize)
    }
}

/// What the error's text must contain, and the call.
type Refusal = (&'static [&'static str], fn(&Handle, Inputs<'_>, Output<'_>) -> Result<()>);

const SHAPES: &[Refusal] = &[
    (&["gemm: a is 3x4 and b is 5x2"], |blas, i, o| {
        blas.gemm(1.0, i.matrix(3, 4)?, i.matrix(5, 2)?, 0.0, o.matrix(3, 2)?)
    }),
    (&["gemm", "c must be 3x2", "2x3"], |blas, i, o| {
        blas.gemm(1.0, i.matrix(3, 4)?, i.matrix(4, 2)?, 0.0, o.matrix(2, 3)?)
    }),
    // Checks come before each quick return.
    (&["gemm", "0x4", "5x2"], |blas, i, o| blas.gemm(1.0, i.matrix(0, 4)?, i.matrix(5, 2)?, 0.0, o.matrix(0, 2)?)),
    (&["gemm", "3x4", "5x2"], |blas, i, o| blas.gemm(0.0, i.matrix(3, 4)?, i.matrix(5, 2)?, 1.0, o.matrix(3, 2)?)),
    (&["gemm", "3x0", "1x2"], |blas, i, o| blas.gemm(1.0, i.matrix(3, 0)?, i.matrix(1, 2)?, 0.0, o.matrix(3, 2)?)),
    (&["gemmtr", "c is 3x2"], |blas, i, o| {
        blas.gemmtr(1.0, i.matrix(3, 4)?, i.matrix(4, 2)?, 0.0, o.matrix(3, 2)?.lower())
    }),
    (&["symm", "a is 3x4"], |blas, i, o| {
        blas.symm(Side::Left, 1.0, i.matrix(3, 4)?.lower().symmetric(), i.matrix(4, 2)?, 0.0, o.matrix(3, 2)?)
    }),
    (&["hemm", "3x3", "3x2"], |blas, i, o| {
        blas.hemm(Side::Right, 1.0, i.matrix(3, 3)?.upper().hermitian(), i.matrix(3, 2)?, 0.0, o.matrix(3, 2)?)
    }),
    (&["syrk", "a is 3x4", "4x4"], |blas, i, o| blas.syrk(1.0, i.matrix(3, 4)?, 0.0, o.matrix(4, 4)?.upper())),
    (&["her2k", "a is 3x4"], |blas, i, o| {
        blas.her2k(1.0, i.matrix(3, 4)?, i.matrix(3, 5)?, 0.0, o.matrix(3, 3)?.lower())
    }),
    (&["trmm", "a is 3x3", "4x3"], |blas, i, o| blas.trmm(Side::Left, 0.0, i.matrix(3, 3)?.lower(), o.matrix(4, 3)?)),
    (&["trsm", "a is 3x3", "3x4"], |blas, i, o| blas.trsm(Side::Right, 1.0, i.matrix(3, 3)?.lower(), o.matrix(3, 4)?)),
    (&["gemv", "a is 3x4", "x is 3"], |blas, i, o| blas.gemv(1.0, i.matrix(3, 4)?, i.vector(3)?, 0.0, o.vector(3)?)),
    (&["trsv", "a is 3x4"], |blas, i, o| blas.trsv(i.matrix(3, 4)?.upper(), o.vector(3)?)),
    (&["ger", "a must be 3x4"], |blas, i, o| blas.ger(1.0, i.vector(3)?, i.vector(4)?, o.matrix(4, 3)?)),
    (&["syr2", "3x3"], |blas, i, o| blas.syr2(1.0, i.vector(3)?, i.vector(4)?, o.matrix(3, 3)?.lower())),
    (&["axpy", "x is 3", "y is 4"], |blas, i, o| blas.axpy(1.0, i.vector(3)?, o.vector(4)?)),
    (&["copy", "x must store"], |blas, i, o| blas.copy(i.matrix(3, 3)?.lower(), o.matrix(3, 3)?)),
    (&["geam", "b is 2x3"], |blas, i, o| blas.geam(1.0, i.matrix(3, 2)?, 0.0, i.matrix(2, 3)?, o.matrix(3, 2)?)),
    (&["dgmm", "3x2", "x has 2"], |blas, i, o| blas.dgmm(Side::Left, i.matrix(3, 2)?, i.vector(2)?, o.matrix(3, 2)?)),
    (&["dot", "x has 3", "y has 4"], |blas, i, o| blas.dot_into(i.vector(3)?, i.vector(4)?, o.0.element(0)?)),
    (&["swap", "x has 3", "y has 61"], |blas, _, o| o.0.split_at(3).and_then(|(x, y)| blas.swap(x, y))),
    (&["rotm", "parameters has 4"], |blas, i, o| {
        o.0.split_at(32).and_then(|(x, y)| blas.rotm_from(x, y, i.vector(4)?))
    }),
    (&["gemm_batched", "a has 2", "c has 3"], |blas, i, o| {
        blas.gemm_batched(1.0, i.batch(2, 2, 2)?, i.batch(2, 2, 2)?, 0.0, o.batch(2, 2, 3)?)
    }),
    (&["gemm_batched", "a is 2x3", "5x7"], |blas, i, o| {
        blas.gemm_batched(1.0, i.batch(2, 3, 0)?, i.batch(5, 7, 0)?, 0.0, o.batch(1, 1, 0)?)
    }),
    (&["gemv_batched", "x is 2x2"], |blas, i, o| {
        blas.gemv_batched(1.0, i.batch(2, 2, 3)?, i.batch(2, 2, 3)?, 0.0, o.batch(2, 2, 3)?)
    }),
    (&["trsm_batched", "a is 2x2", "3x2"], |blas, i, o| {
        blas.trsm_batched(Side::Left, 1.0, i.batch(2, 2, 2)?.triangle(Triangle::Lower), o.batch(3, 2, 2)?)
    }),
    (&["2x2", "2x3"], |_, i, _| BatchRef::<f32>::from_list([i.matrix(2, 2)?, i.matrix(2, 3)?]).map(drop)),
];

const OVERLAPS: &[Refusal] = &[
    (&["3x3", "(0, 1)"], |_, _, o| o.0.as_matrix(Layout::strided(3, 3, 0, 1)).map(drop)),
    (&["3x3", "(2, 1)"], |_, _, o| o.0.as_matrix(Layout::strided(3, 3, 2, 1)).map(drop)),
    (&["3x3", "(-2, 2)"], |_, _, o| o.0.as_matrix(Layout::strided(3, 3, -2, 2).with_offset(4)).map(drop)),
    (&["2x1"], |_, _, o| o.0.strided(0, 2, 0).map(drop)),
    (&["2x2", "3 apart"], |_, _, o| o.0.as_batch(Layout::row_major(2, 2), 2, 3).map(drop)),
    (&["2x2", "0 apart"], |_, _, o| o.0.as_batch(Layout::row_major(2, 2), 2, 0).map(drop)),
];

const BOUNDS: &[Refusal] = &[
    (&["5x13", "64"], |_, i, _| i.matrix(5, 13).map(drop)),
    (&["-1"], |_, i, _| i.0.view().strided(1, 3, -1).map(drop)),
    (&["2..5", "4x4"], |_, i, _| i.matrix(4, 4)?.block(2..5, ..).map(drop)),
    (&["66", "64"], |_, _, o| o.0.as_packed(11, Triangle::Lower).map(drop)),
    (&["3x8"], |_, i, _| i.matrix(3, 8)?.as_band(8, 2, 1).map(drop)),
    (&["2x2", "64"], |_, _, o| o.batch(2, 2, 17).map(drop)),
];

const SIZES: &[Refusal] = &[
    (&["1099511627776"], |blas, _, _| Matrix::<f32>::zeros(blas, 1 << 40, 1 << 40).map(drop)),
    (&["18446744073709551615"], |blas, _, _| Vector::<f32>::zeros(blas, usize::MAX).map(drop)),
    (&["1099511627776"], |_, i, _| i.0.view().as_matrix(Layout::strided(1 << 40, 1 << 40, 0, 0)).map(drop)),
    (&["9223372036854775807"], |_, i, _| i.0.view().as_matrix(Layout::strided(3, 3, isize::MAX, 1)).map(drop)),
];

const MEANINGS: &[Refusal] = &[
    (&["convert", "c32", "f32"], |blas, _, o| blas.convert(&Vector::<Complex32>::zeros(blas, 4)?, o.vector(4)?)),
    (&["stride", "2"], |_, i, _| i.0.view().strided(0, 6, 2)?.as_packed(3, Triangle::Upper).map(drop)),
];

const DEVICES: &[Refusal] = &[
    (&["gemm", "b is on cpu"], |blas, i, o| {
        blas.gemm(
            1.0,
            i.matrix(2, 2)?,
            MatrixRef::from_slice(&[0.0; 4], Layout::row_major(2, 2))?,
            0.0,
            o.matrix(2, 2)?,
        )
    }),
    (&["scal", "alpha is on cpu"], |blas, _, o| blas.scal(warpblas::VectorRef::from_slice(&[2f32]).element(0)?, o.0)),
    (&["axpy", "x is on cpu"], |blas, _, o| blas.axpy(0.0, warpblas::VectorRef::from_slice(&[0.0; 4]), o.vector(4)?)),
];

pub fn cases() -> Vec<Case> {
    let case = |name: &str, kind, refusals: &'static [Refusal]| {
        Case::new(format!("refusal/{name}"), move |context| {
            let blas = &context.handle;
            let mut bench =
                Bench { input: vector(blas, LEN, &|_| 1.0)?, output: vector(blas, LEN, &|index| index as f64)? };
            refusals.iter().try_for_each(|refusal| bench.require(blas, kind, refusal))
        })
    };
    vec![
        case("shapes", ShapeMismatch, SHAPES),
        case("overlap", Overlap, OVERLAPS),
        case("bounds", OutOfBounds, BOUNDS),
        case("sizes", TooLarge, SIZES),
        case("meaning", InvalidArgument, MEANINGS),
        case("devices", DeviceMismatch, DEVICES).needs(Need::Gpu),
        case("fused/shapes", ShapeMismatch, fused::SHAPES),
        case("fused/overlap", Overlap, fused::OVERLAPS),
        case("fused/sizes", TooLarge, fused::SIZES),
        case("fused/meaning", InvalidArgument, fused::MEANINGS),
        case("fused/unsupported", Unsupported, fused::UNSUPPORTED),
        case("fused/devices", DeviceMismatch, fused::DEVICES).needs(Need::Gpu),
    ]
}

impl Bench {
    fn require(&mut self, blas: &Handle, kind: ErrorKind, (words, call): &Refusal) -> Result<(), Failure> {
        let outcome = call(blas, Inputs(&self.input), Output(self.output.view_mut()));
        let says_it = |text: String| !text.contains('\n') && words.iter().all(|word| text.contains(word));
        if !outcome.as_ref().is_err_and(|error| error.kind() == kind && says_it(error.to_string())) {
            return Err(format!("expected {kind:?} with one line that has {words:?}, but got {outcome:?}").into());
        }
        elements(blas, &format!("the output after {outcome:?}"), &self.output, &|index| index as f64)
    }
}
