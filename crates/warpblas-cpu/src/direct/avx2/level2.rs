//! Level 2. Every storage is a run of columns without gaps, which are added to a vector, dotted with one, or both.

use std::ops::Range;

use warpblas_core::{Mirror, Operand, Result, Structure};

use super::level1;
use super::pack::{Dot, Multiplier, Pack, Place, divide, for_many_packs, for_packs};
use crate::direct::{Action, Vector};
use crate::line::opaque;
use crate::matvec::absorb;
use crate::number::{Factor, Number};
use crate::scratch::Scratch;

/// Columns that are read together, unless they are a band's.
const GROUP: usize = 4;
/// Up to this length a column goes an element at a time: a pack would wait for the stores of the column before.
const SHORT: usize = 8;
/// Bytes of vectors that are kept on the stack.
const STACK: usize = 2048;

/// A matrix, or its transpose if that is the one whose columns have no gaps.
struct Columns<T> {
    start: *mut T,
    rows: usize,
    cols: usize,
    step: isize,
    curve: isize,
    structure: Structure,
    conjugate: bool,
    is_transposed: bool,
}

impl<T: Number> Columns<T> {
    #[inline(always)]
    fn of(a: &Operand) -> Self {
        let is_transposed = (a.row_stride, a.row_curve) != (1, 0);
        let (rows, cols, step, curve, structure) = match is_transposed {
            false => (a.rows, a.cols, a.col_stride, a.col_curve, a.structure),
            true => (a.cols, a.rows, a.row_stride, a.row_curve, a.structure.transposed()),
        };
        let (start, conjugate) = (a.address as *mut T, T::COMPLEX && a.conjugate);
        Self { start, rows, cols, step, curve: curve.into(), structure, conjugate, is_transposed }
    }

    /// Where row 0 of a column would be.
    #[inline(always)]
    fn column(&self, col: usize) -> *mut T {
        let col = col as isize;
        let curved = if self.curve == 0 { 0 } else { self.curve * ((col * (col + 1)) >> 1) };
        self.start.wrapping_offset(col.wrapping_mul(self.step) + curved)
    }

    #[inline(always)]
    unsafe fn diagonal(&self, col: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.column(col).wrapping_add(col).get() }.conj_if(self.conjugate)
    }

    /// Whether it is a band of one stored diagonal.
    #[inline(always)]
    fn is_diagonal(&self) -> bool {
        (self.structure.below, self.structure.above, self.structure.unit_diagonal, self.curve) == (0, 0, false, 0)
    }

    /// `y = f(x, diagonal)`, for a square band.
    #[inline(always)]
    unsafe fn on_diagonal(&self, x: *mut T, y: *mut T, f: impl Fn(T, T) -> T) {
        let diagonal = Vector { start: self.start, step: self.step + 1 };
        for index in 0..self.cols {
            // SAFETY: the caller's promise.
            unsafe {
                y.wrapping_add(index)
                    .set(f(x.wrapping_add(index).get(), diagonal.at(index).get().conj_if(self.conjugate)))
            };
        }
    }

    /// Of a triangle: the stored rows that lie beyond some columns' diagonal block, and are common to them.
    #[inline(always)]
    fn beyond(&self, cols: Range<usize>) -> Range<usize> {
        match self.structure.above {
            0 => cols.end..self.rows.min(cols.end + self.structure.below),
            above => cols.start.saturating_sub(above)..cols.start,
        }
    }

    /// Of a triangle: the stored rows of one of `cols` that lie in their diagonal block, but off the diagonal.
    #[inline(always)]
    fn within(&self, cols: Range<usize>, col: usize) -> Range<usize> {
        if self.structure.above == 0 { col + 1..cols.end } else { cols.start..col }
    }

    /// How many columns are taken in groups.
    #[inline(always)]
    fn grouped(&self) -> usize {
        if self.structure.is_banded() { 0 } else { self.cols - self.cols % GROUP }
    }
}

/// One pass over a matrix. If it `ADDS`, multiples of the columns are added to `sums`. If it `DOTS`, they are dotted
/// with `x`.
struct Pass<'a, T, const ADDS: bool, const DOTS: bool> {
    a: &'a Columns<T>,
    x: *mut T,
    sums: *mut T,
    conjugates_dots: bool,
}

impl<T: Number, const ADDS: bool, const DOTS: bool> Pass<'_, T, ADDS, DOTS> {
    /// Some rows of the `N` columns from `first`.
    #[inline(always)]
    unsafe fn over<const N: usize>(&self, rows: Range<usize>, first: usize, factors: [T; N]) -> [T; N] {
        if N == 1 && rows.end <= rows.start + SHORT {
            // SAFETY: the caller's promise.
            return [unsafe { self.over_few(rows, first, factors[0]) }; N];
        }
        let (mut columns, mut multipliers) = ([self.a.start; N], [Multiplier::new(T::ZERO, false); N]);
        for index in 0..N {
            columns[index] = self.a.column(first + index);
            multipliers[index] = Multiplier::new(factors[index], self.a.conjugate);
        }
        let mut dots = [Dot::zero(); N];
        for_packs::<T>(
            rows,
            #[inline(always)]
            // SAFETY: the caller's promise.
            |at, len| unsafe { self.step(at, len, &columns, &multipliers, &mut dots) },
        );
        let mut totals = [T::ZERO; N];
        for index in 0..N {
            totals[index] = dots[index].total(self.conjugates_dots);
        }
        totals
    }

    /// A few rows of one column.
    #[inline(always)]
    unsafe fn over_few(&self, rows: Range<usize>, col: usize, factor: T) -> T {
        let (column, multiplier) = ([self.a.column(col)], [Multiplier::new(factor, self.a.conjugate)]);
        let mut dot = [Dot::zero()];
        for row in rows {
            // SAFETY: the caller's promise.
            unsafe { self.step(opaque(row), 1, &column, &multiplier, &mut dot) };
        }
        dot[0].first(self.conjugates_dots)
    }

    #[inline(always)]
    unsafe fn step<const N: usize>(
        &self,
        at: usize,
        len: usize,
        columns: &[*mut T; N],
        multipliers: &[Multiplier<T>; N],
        dots: &mut [Dot<T>; N],
    ) {
        // SAFETY: the caller promises these rows of the columns, and of the vectors that are used.
        unsafe {
            let mut sum = if ADDS { Pack::load(self.sums.wrapping_add(at), len) } else { Pack::zero() };
            let x = if DOTS { Pack::load(self.x.wrapping_add(at), len) } else { Pack::zero() };
            for index in 0..N {
                let column = Pack::load(columns[index].wrapping_add(at), len);
                sum = multipliers[index].add_times(column, sum);
                if DOTS {
                    dots[index] = dots[index].plus(column, x);
                }
            }
            if ADDS {
                sum.store(self.sums.wrapping_add(at), len);
            }
        }
    }
}

/// The first column of `x`.
#[inline(always)]
fn vector<T>(x: &Operand) -> Vector<T> {
    Vector { start: x.address as *mut T, step: x.row_stride }
}

#[inline(always)]
fn lies_plainly(step: isize, len: usize, conjugate: bool) -> bool {
    (step == 1 || len == 1) && !conjugate
}

/// Copies a vector to `room`, without gaps.
#[inline(never)]
#[target_feature(enable = "avx2,fma")]
unsafe fn gather<T: Number>(len: usize, x: Vector<T>, conjugate: bool, room: *mut T) {
    // SAFETY: the caller's promise.
    (0..len).for_each(|index| unsafe { room.wrapping_add(index).write(x.at(index).get().conj_if(conjugate)) });
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn matvec<T: Number>(alpha: T, a: &Operand, x: &Operand, beta: T, y: &Operand) -> Result<()> {
    let (mut scratch, is_plain) = (Scratch::<STACK>::new(), lies_plainly(x.row_stride, x.rows, x.conjugate));
    let sums = scratch.take::<T>(y.rows + Pack::<T>::LEN + if is_plain { 0 } else { x.rows })?;
    let mut a = Columns::<T>::of(a);
    // SAFETY: the caller's promise. The scratch has room for the sums in whole packs, and for `x`.
    unsafe {
        let mut factors = x.address as *mut T;
        if !is_plain {
            factors = sums.wrapping_add(y.rows + Pack::<T>::LEN);
            gather(x.rows, vector(x), x.conjugate, factors);
        }
        for at in (0..y.rows).step_by(Pack::<T>::LEN) {
            Pack::zero().store(sums.wrapping_add(opaque(at)), Pack::<T>::LEN);
        }
        match a.structure.mirror {
            Mirror::Hermitian if a.is_diagonal() => a.on_diagonal(factors, sums, |x, d| x.scaled(d.re())),
            Mirror::None if a.is_transposed => general::<T, false, true>(&a, factors, sums),
            Mirror::None => general::<T, true, false>(&a, factors, sums),
            mirror => {
                // The transpose of a Hermitian matrix is its conjugate.
                a.conjugate ^= a.is_transposed && mirror == Mirror::Hermitian;
                mirrored(&a, 0..a.cols, factors, sums);
            }
        }
        level1::axpby(y.rows, alpha, Vector { start: sums, step: 1 }, beta, vector(y));
    }
    Ok(())
}

/// Adds `a x` to `sums`, or sets them to `aᵀ x`.
#[inline(always)]
unsafe fn general<T: Number, const ADDS: bool, const DOTS: bool>(a: &Columns<T>, x: *mut T, sums: *mut T) {
    let pass = Pass::<T, ADDS, DOTS> { a, x, sums, conjugates_dots: a.conjugate };
    // SAFETY: the caller's promise, and only stored elements are read.
    unsafe {
        let grouped = if a.structure.is_general() { a.grouped() } else { 0 };
        for first in (0..grouped).step_by(GROUP) {
            let factors = if ADDS { x.wrapping_add(first).cast::<[T; GROUP]>().get() } else { [T::ZERO; GROUP] };
            let dots = pass.over(0..a.rows, first, factors);
            if DOTS {
                sums.wrapping_add(first).cast::<[T; GROUP]>().write(dots);
            }
        }
        for col in grouped..a.cols {
            let factor = if ADDS { x.wrapping_add(col).get() } else { T::ZERO };
            let [dot] = pass.over(a.structure.rows_of(col, a.rows), col, [factor]);
            if DOTS {
                sums.wrapping_add(col).write(dot);
            }
        }
    }
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn add_strip<T: Number>(a: &Operand, cols: Range<usize>, x: *mut T, sums: *mut T) {
    // SAFETY: the caller's promise.
    unsafe { mirrored(&Columns::of(a), cols, x, sums) }
}

/// Adds to `sums` the terms of `a x` that come from some columns and their mirror images, reading each element once.
#[inline(never)]
#[target_feature(enable = "avx2,fma")]
unsafe fn mirrored<T: Number>(a: &Columns<T>, cols: Range<usize>, x: *mut T, sums: *mut T) {
    #[inline(always)]
    unsafe fn columns<T: Number, const N: usize>(pass: &Pass<T, true, true>, first: usize) {
        let (a, cols) = (pass.a, first..first + N);
        // SAFETY: the caller's promise, and only stored elements are read.
        unsafe {
            let factors = pass.x.wrapping_add(first).cast::<[T; N]>().get();
            let dots = pass.over(a.beyond(cols.clone()), first, factors);
            for (col, (x, mut sum)) in cols.clone().zip(factors.into_iter().zip(dots)) {
                if N > 1 {
                    sum += pass.over_few(a.within(cols.clone(), col), col, x);
                }
                let is_hermitian = a.structure.mirror == Mirror::Hermitian;
                *pass.sums.wrapping_add(col) +=
                    sum + if is_hermitian { x.scaled(a.diagonal(col).re()) } else { x * a.diagonal(col) };
            }
        }
    }
    let pass = Pass { a, x, sums, conjugates_dots: a.conjugate != (a.structure.mirror == Mirror::Hermitian) };
    // SAFETY: the caller's promise.
    unsafe {
        let grouped = if a.structure.is_banded() { cols.start } else { cols.end - cols.len() % GROUP };
        for first in (cols.start..grouped).step_by(GROUP) {
            columns::<T, GROUP>(&pass, first);
        }
        for col in grouped..cols.end {
            columns::<T, 1>(&pass, col);
        }
    }
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn triangular<T: Number>(a: &Operand, x: &Operand, action: Action) -> Result<()> {
    let (mut scratch, a, len) = (Scratch::<STACK>::new(), Columns::<T>::of(a), x.rows);
    let is_plain = lies_plainly(x.row_stride, len, false);
    let values = if is_plain { x.address as *mut T } else { scratch.take::<T>(len)? };
    // SAFETY: the caller's promise, and the scratch has room for `x`.
    unsafe {
        if !is_plain {
            gather(len, vector(x), false, values);
        }
        match (a.is_transposed, action) {
            (_, Action::Multiply) if a.is_diagonal() => a.on_diagonal(values, values, |x, d| x * d),
            (_, Action::Solve) if a.is_diagonal() => a.on_diagonal(values, values, |x, d| quotient(x, d)),
            (_, Action::Solve) if a.structure.below.max(a.structure.above) <= SHORT => solve_narrow(&a, values),
            (false, Action::Multiply) => substitute::<T, true, false, false>(&a, values),
            (false, Action::Solve) => substitute::<T, true, false, true>(&a, values),
            (true, Action::Multiply) => substitute::<T, false, true, false>(&a, values),
            (true, Action::Solve) => substitute::<T, false, true, true>(&a, values),
        }
        if !is_plain {
            level1::copy(len, Vector { start: values, step: 1 }, vector(x));
        }
    }
    Ok(())
}

#[inline(always)]
fn quotient<T: Number>(value: T, divisor: T) -> T {
    if !T::COMPLEX {
        return value.over(divisor);
    }
    let mut packs = [Pack::repeating(value)];
    divide(&mut packs, divisor);
    packs[0].first()
}

/// Solves with a narrow band. Each element waits for the one before it, so that one stays in a register, and its term
/// comes last.
#[inline(never)]
#[target_feature(enable = "avx2,fma")]
unsafe fn solve_narrow<T: Number>(a: &Columns<T>, x: *mut T) {
    let width = a.structure.below.max(a.structure.above);
    let (first, onward) = if (a.structure.above == 0) != a.is_transposed { (0, 1) } else { (a.cols as isize - 1, -1) };
    let along_row = onward * if a.is_transposed { 1 } else { a.step };
    let mut latest = [Pack::zero()];
    for done in 0..a.cols {
        let index = first + onward * done as isize;
        let (diagonal, place) = (a.start.wrapping_offset(index * (a.step + 1)), x.wrapping_offset(index));
        let entry = |back: usize| diagonal.wrapping_offset(-along_row * back as isize);
        // SAFETY: the caller's promise, and only stored elements are read.
        unsafe {
            let (mut sum, reach) = (Pack::load(place, 1), width.min(done));
            for back in (2..reach + 1).rev() {
                let known = place.wrapping_offset(-onward * opaque(back) as isize).get();
                sum = Multiplier::new(known, a.conjugate).subtract_times(Pack::load(entry(back), 1), sum);
            }
            if reach > 0 {
                sum = Multiplier::new(entry(1).get().conj_if(a.conjugate), false).subtract_times(latest[0], sum);
            }
            latest = [sum];
            if !a.structure.unit_diagonal {
                divide(&mut latest, diagonal.get().conj_if(a.conjugate));
            }
            latest[0].store(place, 1);
        }
    }
}

/// Multiplies or solves in place: with `a` if it `ADDS`, and with its transpose if it `DOTS`.
#[inline(always)]
unsafe fn substitute<T: Number, const ADDS: bool, const DOTS: bool, const SOLVES: bool>(a: &Columns<T>, x: *mut T) {
    /// A solve takes the elements in the order in which it finds them. A product takes the reverse, so as to use each
    /// before it overwrites it.
    #[inline(always)]
    unsafe fn columns<T: Number, const N: usize, const ADDS: bool, const DOTS: bool, const SOLVES: bool>(
        pass: &Pass<T, ADDS, DOTS>,
        done: usize,
    ) {
        let (a, x) = (pass.a, pass.sums);
        let forward = (a.structure.above == 0) == (SOLVES == ADDS);
        let first = if forward { done } else { a.cols - done - N };
        let cols = first..first + N;
        // SAFETY: the caller's promise, and only stored elements are read.
        unsafe {
            let mut factors = [T::ZERO; N];
            let dots = if DOTS { pass.over(a.beyond(cols.clone()), first, factors) } else { factors };
            for step in 0..N {
                let index = if forward { step } else { N - 1 - step };
                let (col, old) = (first + index, x.wrapping_add(first + index).get());
                let within = if N == 1 { 0..0 } else { a.within(cols.clone(), col) };
                let mut value = old;
                let others =
                    if DOTS && N > 1 { dots[index] + pass.over_few(within.clone(), col, old) } else { dots[index] };
                if DOTS && SOLVES {
                    value -= others;
                }
                if !a.structure.unit_diagonal {
                    value = if SOLVES { quotient(value, a.diagonal(col)) } else { value * a.diagonal(col) };
                }
                x.wrapping_add(col).set(if DOTS && !SOLVES { value + others } else { value });
                if ADDS {
                    factors[index] = if SOLVES { -value } else { old };
                    pass.over_few(within, col, factors[index]);
                }
            }
            if ADDS {
                pass.over(a.beyond(cols), first, factors);
            }
        }
    }
    let pass = Pass::<T, ADDS, DOTS> { a, x, sums: x, conjugates_dots: a.conjugate };
    // SAFETY: the caller's promise.
    unsafe {
        for done in (0..a.grouped()).step_by(GROUP) {
            columns::<T, GROUP, ADDS, DOTS, SOLVES>(&pass, done);
        }
        for done in a.grouped()..a.cols {
            columns::<T, 1, ADDS, DOTS, SOLVES>(&pass, done);
        }
    }
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn update<T: Number>(
    alpha: T,
    x: &Operand,
    y: &Operand,
    c: &Operand,
    lines: Range<usize>,
    symmetrized: bool,
) -> Result<()> {
    let (mut scratch, c) = (Scratch::<STACK>::new(), Columns::<T>::of(c));
    let vectors = [(vector::<T>(x), x.conjugate), (Vector { step: y.col_stride, ..vector(y) }, y.conjugate)];
    let [x, y] = if c.is_transposed { [vectors[1], vectors[0]] } else { vectors };
    let is_hermitian = T::COMPLEX && c.structure.mirror == Mirror::Hermitian;
    let is_plain = c.rows == 1 || (x.0.step == 1 && (y.0.step == 1 || !symmetrized));
    let (mut x, mut y) = (x, y);
    // SAFETY: the caller's promise. The scratch has room for both vectors, which are of one length if both are copied.
    unsafe {
        if !is_plain {
            let room = scratch.take::<T>(2 * c.rows)?;
            for (index, (vector, _)) in [&mut x, &mut y].into_iter().enumerate().take(1 + usize::from(symmetrized)) {
                gather(c.rows, *vector, false, room.add(index * c.rows));
                *vector = Vector { start: room.add(index * c.rows), step: 1 };
            }
        }
        for col in lines {
            let (rows, column) = (c.structure.rows_of(col, c.rows), c.column(col));
            let term = Term::new(x, y.0.at(col).get().conj_if(y.1), alpha);
            if symmetrized {
                let factor = x.0.at(col).get().conj_if(x.1 != is_hermitian);
                let image = Term::new((y.0, y.1 != is_hermitian), factor, alpha.conj_if(is_hermitian));
                add_terms(column, rows, [term, image]);
            } else {
                add_terms(column, rows, [term]);
            }
            if is_hermitian {
                column.wrapping_add(col).cast::<T::Part>().wrapping_add(1).set(T::Part::ZERO);
            }
        }
    }
    Ok(())
}

/// `alpha x factor`, where `x` has no gaps, and is conjugated or not. Most often the factor has absorbed alpha.
#[derive(Clone, Copy)]
struct Term<T> {
    x: *mut T,
    conjugate: bool,
    factor: T,
    alpha: Option<Factor<T>>,
}

impl<T: Number> Term<T> {
    #[inline(always)]
    fn new((x, conjugate): (Vector<T>, bool), factor: T, alpha: T) -> Self {
        let (factor, alpha) = absorb(factor, Factor { value: alpha });
        Self { x: x.start, conjugate, factor, alpha }
    }
}

/// Adds the terms to some rows of a column, in one pass.
#[inline(always)]
unsafe fn add_terms<T: Number, const N: usize>(column: *mut T, rows: Range<usize>, terms: [Term<T>; N]) {
    // SAFETY: the caller's promise.
    unsafe {
        if terms.iter().any(|term| term.alpha.is_some()) {
            for Term { x, conjugate, factor, alpha } in terms {
                for row in rows.clone() {
                    let (place, x) = (column.wrapping_add(row), x.wrapping_add(opaque(row)).get());
                    place.set(place.get() + alpha.unwrap_or(Factor::ONE).times(x.conj_if(conjugate) * factor));
                }
            }
            return;
        }
        let mut multipliers = [Multiplier::new(T::ZERO, false); N];
        for index in 0..N {
            multipliers[index] = Multiplier::new(terms[index].factor, terms[index].conjugate);
        }
        for_many_packs::<T>(
            rows,
            #[inline(always)]
            |at, len| {
                let mut sum = Pack::load(column.wrapping_add(at), len);
                for index in 0..N {
                    sum = multipliers[index].add_times(Pack::load(terms[index].x.wrapping_add(at), len), sum);
                }
                sum.store(column.wrapping_add(at), len);
            },
        );
    }
}
