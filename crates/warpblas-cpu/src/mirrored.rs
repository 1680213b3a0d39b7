//! A symmetric or Hermitian matrix times a vector, reading each stored element once.
//!
//! The columns are cut into strips, by the order alone. Each strip sums into a vector of its own, and those are
//! added in order, so the bits do not depend on the threads.

use std::ops::Range;

use warpblas_core::{Mirror, Operand, Result};

use crate::line::{Line, add_multiples_and_dots, element, intersection, vectorized, zip};
use crate::matvec::{GROUP, for_groups};
use crate::number::{Factor, Number};
use crate::pool::{self, Cuts, Threads};
use crate::{map, product, scratch};

const MOST_STRIPS: usize = 64;
const LEAST_WIDTH: usize = 64;
/// Under these orders the vectors cost more than a second reading, and over them a strip's plain sums grow long.
const ORDERS: Range<usize> = 32..MOST_STRIPS * 1024;

/// `a` as a whole triangle of contiguous columns, if it is one and [`times_vector`] suits it.
pub fn as_columns(a: &Operand) -> Option<Operand> {
    if a.structure.mirror == Mirror::None || a.structure.is_banded() || !ORDERS.contains(&a.rows) {
        return None;
    }
    [*a, product::mirror_image(a)].into_iter().find(|a| a.row_stride == 1 && a.row_curve == 0)
}

/// `y = alpha a x + beta y`, for an `a` from [`as_columns`].
pub unsafe fn times_vector<S: Number>(
    y: &Operand,
    alpha: Factor<S>,
    [a, x]: [&Operand; 2],
    beta: Factor<S>,
    threads: Threads,
) -> Result<()> {
    let (n, is_lower) = (a.rows, a.structure.above == 0);
    let (strips, bytes) = (Cuts::new(n, MOST_STRIPS, LEAST_WIDTH), (n * size_of::<S>()).next_multiple_of(64));
    // The tallest strips go first, which evens out the threads. The very first reaches every row.
    let strip = |index: usize| {
        let cols = strips.range(if is_lower { index } else { strips.count() - 1 - index });
        (if is_lower { cols.start..n } else { 0..cols.end }, cols)
    };
    // SAFETY: the caller's promise. The scratch holds a copy of `x` and a vector for each strip, whose rows are
    // written before they are read.
    scratch::with_bytes((strips.count() + 1) * bytes, &mut |address| unsafe {
        let vector = |index: usize| Operand::contiguous(address + (index * bytes) as u64, S::DTYPE, n, 1);
        let (copy, sums) = (vector(strips.count()), |index| Line::<S>::vector(&vector(index)));
        map::copy::<S>(&copy, x, Threads::Caller)?;
        pool::for_each(threads.for_pass(n * n / 2), strips.count(), |index| {
            let (rows, cols) = strip(index);
            sums(index).part(rows).fill(S::ZERO);
            match S::loops() {
                Some(loops) => (loops.add_strip)(a, cols, copy.address as *mut S, vector(index).address as *mut S),
                None => add_strip(sums(index), a, cols, Line::vector(&copy)),
            }
            Ok(())
        })?;
        pool::for_ranges(threads.for_pass(n * strips.count() / 2), n, |rows| {
            for index in 1..strips.count() {
                let part = intersection(strip(index).0, rows.clone());
                vectorized(
                    #[inline(always)]
                    || {
                        zip(
                            sums(0).part(part.clone()),
                            sums(0).part(part.clone()),
                            sums(index).part(part),
                            |a: S, b: S| a + b,
                        )
                    },
                );
            }
            map::finish::<S>(&y.block(rows.clone(), 0..1), alpha, &vector(0).block(rows, 0..1), beta)
        })
    })
}

/// Adds the terms that come from the stored elements of some columns, and from their mirror images.
unsafe fn add_strip<S: Number>(sums: Line<S>, a: &Operand, cols: Range<usize>, x: Line<S>) {
    let is_hermitian = a.structure.mirror == Mirror::Hermitian;
    vectorized(
        #[inline(always)]
        // SAFETY: the caller's promise, and only stored elements are read.
        || unsafe {
            let add = |row: usize, term: S| sums.set(row, sums.load(row) + term);
            for i in cols.clone() {
                let diagonal = element::<S>(a, i, i);
                add(i, if is_hermitian { x.load(i).scaled(diagonal.re()) } else { x.load(i) * diagonal });
            }
            for_groups::<GROUP>(
                a,
                [0..a.rows, cols],
                true,
                #[inline(always)]
                |part, col| {
                    let lines: [_; GROUP] = std::array::from_fn(|i| Line::<S>::of(a, part.clone(), col + i));
                    let (factors, rows) = (std::array::from_fn(|i| x.load(col + i)), sums.part(part.clone()));
                    let dots = add_multiples_and_dots(rows, lines, factors, x.part(part), is_hermitian);
                    dots.into_iter().enumerate().for_each(|(i, dot)| add(col + i, dot));
                },
                #[inline(always)]
                |part, col| {
                    let (line, rows) = (Line::<S>::of(a, part.clone(), col), sums.part(part.clone()));
                    add(col, add_multiples_and_dots(rows, [line], [x.load(col)], x.part(part), is_hermitian)[0]);
                },
            );
        },
    );
}
