//! Element-wise operations on the stored part of a matrix.

use std::ops::Range;

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use warpblas_core::{DType, Element, Formula, Mirror, Operand, Result};

use crate::line::{Line, address_of, around, intersection, transpose, vectorized, zip};
use crate::number::{Factor, Number, Stored, load, store};
use crate::pool::{self, Threads};

pub unsafe fn run<T: Stored>(out: &Operand, formula: &Formula, threads: Threads) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match *formula {
            Formula::Copy { ref x } => copy::<T>(out, x, threads),
            Formula::Scale { alpha } => {
                make_diagonal_real::<T>(out);
                scale::<T>(out, Factor::read(alpha), out, threads)
            }
            Formula::Combine { alpha, ref x, beta, ref y } => {
                combine::<T>(out, Factor::read(alpha), x, Factor::read(beta), y, threads)
            }
            Formula::Multiply { ref x, ref y } => apply::<T, T, T>([out, x, y], threads, {
                let (conj_x, conj_y) = (x.conjugate, y.conjugate);
                move |x, y| T::narrow(x.widen().conj_if(conj_x) * y.widen().conj_if(conj_y))
            }),
        }?;
        make_diagonal_real::<T>(out);
    }
    Ok(())
}

/// `out = x`, from any type.
pub unsafe fn copy<T: Stored>(out: &Operand, x: &Operand, threads: Threads) -> Result<()> {
    // SAFETY: the caller's promise, and each source type is the one that `x` names.
    unsafe {
        match x.dtype {
            same if same == T::DTYPE && x.conjugate && T::COMPLEX => {
                apply::<T, T, T>([out, x, x], threads, |x, _| T::narrow(x.widen().conj_if(true)))
            }
            same if same == T::DTYPE && transposes(out, x) => {
                pool::for_ranges(threads.for_pass(out.rows * out.cols), out.cols, |cols| {
                    transpose::<T>(&out.block(0..out.rows, cols.clone()), &x.block(0..x.rows, cols));
                    Ok(())
                })
            }
            same if same == T::DTYPE && transposes(x, out) => copy::<T>(&out.t(), &x.t(), threads),
            same if same == T::DTYPE => apply::<T, T, T>([out, x, x], threads, |x, _| x),
            DType::F16 => convert::<T, f16>(out, x, threads),
            DType::BF16 => convert::<T, bf16>(out, x, threads),
            DType::F32 => convert::<T, f32>(out, x, threads),
            DType::F64 => convert::<T, f64>(out, x, threads),
            DType::C32 if T::COMPLEX => convert::<T, Complex32>(out, x, threads),
            DType::C64 if T::COMPLEX => convert::<T, Complex64>(out, x, threads),
            other => unreachable!("{other} never becomes {}", T::DTYPE),
        }
    }
}

/// Whether both are whole matrices, the first of contiguous columns and the second of contiguous rows.
fn transposes(first: &Operand, second: &Operand) -> bool {
    let are_whole = first.is_general() && second.is_general() && first.rows.min(first.cols) > 1;
    are_whole && first.row_stride == 1 && second.col_stride == 1
}

#[inline(always)]
unsafe fn convert<T: Stored, X: Stored>(out: &Operand, x: &Operand, threads: Threads) -> Result<()> {
    let conjugate = x.conjugate;
    let converted = move |x: X, _| {
        let exact = x.widen().conj_if(conjugate).to_c64();
        // By way of `f32`, an `f64` would be rounded twice.
        if const { matches!(X::DTYPE.real(), DType::F64) } {
            T::from_c64(exact)
        } else {
            T::narrow(T::Wide::from_c64(exact))
        }
    };
    // SAFETY: the caller's promise.
    unsafe { apply::<T, X, X>([out, x, x], threads, converted) }
}

/// `out = alpha x`, even if `alpha` is zero.
unsafe fn scale<T: Stored>(out: &Operand, alpha: Factor<T::Wide>, x: &Operand, threads: Threads) -> Result<()> {
    let conjugate = x.conjugate;
    // SAFETY: the caller's promise.
    unsafe { apply::<T, T, T>([out, x, x], threads, move |x, _| T::narrow(alpha.times(x.widen().conj_if(conjugate)))) }
}

/// `out = beta out`, where zero overwrites.
pub unsafe fn rescale<T: Stored>(out: &Operand, beta: Factor<T::Wide>, threads: Threads) -> Result<()> {
    if beta.value == T::Wide::ONE {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { combine::<T>(out, Factor::ZERO, out, beta, out, threads) }
}

/// `out = alpha x + beta y`, without the terms whose factor is zero.
unsafe fn combine<T: Stored>(
    out: &Operand,
    alpha: Factor<T::Wide>,
    x: &Operand,
    beta: Factor<T::Wide>,
    y: &Operand,
    threads: Threads,
) -> Result<()> {
    let (conj_x, conj_y) = (x.conjugate, y.conjugate);
    // SAFETY: the caller's promise.
    unsafe {
        match (alpha.is_zero(), beta.is_zero()) {
            (true, true) => for_lines([out, out, out], threads, &|[out, ..], rows, col| {
                Line::<T>::of(out, rows, col).fill(T::default());
            }),
            (true, false) => scale::<T>(out, beta, y, threads),
            (false, true) => scale::<T>(out, alpha, x, threads),
            // Complex axpy has loops of its own, which need no masks and so vectorise.
            (false, false) if T::COMPLEX && !conj_x && !conj_y && beta.value == T::Wide::ONE => {
                let (operands, real) = ([out, x, y], alpha.value.re());
                if alpha.value == alpha.value.real_part() {
                    apply::<T, T, T>(operands, threads, move |x, y| T::narrow(x.widen().scaled(real) + y.widen()))
                } else {
                    apply::<T, T, T>(operands, threads, move |x, y| T::narrow(x.widen() * alpha.value + y.widen()))
                }
            }
            (false, false) => apply::<T, T, T>([out, x, y], threads, move |x, y| {
                T::narrow(alpha.times(x.widen().conj_if(conj_x)) + beta.times(y.widen().conj_if(conj_y)))
            }),
        }
    }
}

/// `c = alpha sum + beta c`, rounded once, where `sum` is in the wide type and a zero `beta` overwrites.
pub unsafe fn finish<T: Stored>(
    c: &Operand,
    alpha: Factor<T::Wide>,
    sum: &Operand,
    beta: Factor<T::Wide>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        if beta.is_zero() {
            apply::<T, T::Wide, T::Wide>([c, sum, sum], Threads::Caller, move |sum, _| T::narrow(alpha.times(sum)))
        } else {
            let updated = move |sum, c: T| T::narrow(alpha.times(sum) + beta.times(c.widen()));
            apply::<T, T::Wide, T>([c, sum, c], Threads::Caller, updated)
        }
    }
}

/// Zeroes the imaginary parts on the diagonal, if `c` is Hermitian.
pub unsafe fn make_diagonal_real<T: Stored>(c: &Operand) {
    if T::COMPLEX && c.structure.mirror == Mirror::Hermitian {
        for address in (0..c.rows).map(|i| address_of(c, i, i)) {
            // SAFETY: the diagonal of an output is stored.
            unsafe { store(address, T::narrow(load::<T>(address).widen().real_part())) };
        }
    }
}

/// `out = f(x, y)` on what is stored, whatever the operands say of conjugation.
unsafe fn apply<T: Stored, X: Stored, Y: Stored>(
    operands: [&Operand; 3],
    threads: Threads,
    f: impl Fn(X, Y) -> T + Copy + Sync,
) -> Result<()> {
    for_lines(operands, threads, &|[out, x, y], rows, col| {
        let (out, x, y) = (Line::of(out, rows.clone(), col), Line::of(x, rows.clone(), col), Line::of(y, rows, col));
        vectorized(
            #[inline(always)]
            // SAFETY: these rows of the output are stored, and so are those of the inputs.
            move || unsafe { zip::<T, X, Y>(out, x, y, f) },
        );
    })
}

/// Takes the operands, transposed if that made their columns the better lines, some rows and a column.
type Visitor<'a> = dyn Fn([&Operand; 3], Range<usize>, usize) + Sync + 'a;

/// Visits each stored element of the first operand once, in lines that are evenly spaced in all three.
pub fn for_lines(operands: [&Operand; 3], threads: Threads, visit: &Visitor) -> Result<()> {
    let transposed;
    let operands = if operands[0].runs_down_columns() {
        operands
    } else {
        transposed = operands.map(|a| a.t());
        transposed.each_ref()
    };
    let out = operands[0];
    let height = out.rows.min((out.structure.below + 1).saturating_add(out.structure.above));
    let workers = threads.for_pass(height.saturating_mul(out.cols));
    let visit = |rows, cols| {
        visit_block(operands, rows, cols, visit);
        Ok(())
    };
    if workers == 1 {
        visit(0..out.rows, 0..out.cols)
    } else if out.cols < 4 * workers {
        pool::for_shares(workers, out.rows, [16, pool::PIECE / out.cols], |rows| visit(rows, 0..out.cols))
    } else {
        // Many small pieces even out a triangle.
        let piece = if out.is_general() { pool::PIECE / height } else { out.cols / (4 * workers) };
        pool::for_shares(workers, out.cols, [1, piece], |cols| visit(0..out.rows, cols))
    }
}

fn visit_block(operands: [&Operand; 3], rows: Range<usize>, cols: Range<usize>, visit: &Visitor) {
    /// Rows of a strip in which a transposed input stays in the cache from one column to the next.
    const STRIP: usize = 128;
    let out = operands[0];
    let strip = if operands.iter().any(|a| a.row_curve != 0) {
        1
    } else if !out.structure.is_banded() && operands.iter().any(|a| !a.runs_down_columns() && a.col_stride != 0) {
        STRIP
    } else {
        rows.len()
    };
    for rows in pool::pieces(rows, strip) {
        for col in cols.clone() {
            let stored = intersection(out.structure.rows_of(col, out.rows), rows.clone());
            if out.structure.unit_diagonal {
                around(stored, col).into_iter().for_each(|rows| visit(operands, rows, col));
            } else if !stored.is_empty() {
                visit(operands, stored, col);
            }
        }
    }
}
