//! Products that read each element of a matrix once: matrix times vector, and rank-one updates.

use std::ops::Range;

use warpblas_core::{Mirror, Operand, Result, Storable, Structure};

use crate::direct::{self, Direct};
use crate::line::{Line, add_multiples, around, dot, dots, element, exchange, intersection, vectorized, zip};
use crate::number::{Factor, Number, Stored};
use crate::pool::{self, Cuts, Threads};
use crate::{map, mirrored, scratch};

/// Lines of the matrix that are read together. Memory delivers more lines faster, if the registers hold their sums.
pub const GROUP: usize = 4;
const REAL_GROUP: usize = 2 * GROUP;
/// The most terms of a row that are summed plainly, if they go one by one into a single sum.
const COLUMN_PANEL: usize = 512;
/// The same if rows are read along their length: they are summed in lanes, and short reads are slow.
const ROW_PANEL: usize = 4096;

/// `y = alpha a x + beta y`, for any structure and storage of `a`.
pub unsafe fn product<T: Stored>(
    y: &Operand,
    alpha: Factor<T::Wide>,
    [a, x]: [&Operand; 2],
    beta: Factor<T::Wide>,
    threads: Threads,
) -> Result<()> {
    if let Some(a) = mirrored::as_columns(a).filter(|_| !T::DTYPE.is_half()) {
        // SAFETY: the caller's promise, and `T::Wide` is `T`.
        return unsafe { mirrored::times_vector(y, alpha, [&a, x], beta, threads) };
    }
    let width = a.cols.min((a.structure.below + 1).saturating_add(a.structure.above));
    if let Some(loops) = T::Wide::loops().filter(|_| !T::DTYPE.is_half() && is_narrow_band(a, width)) {
        // SAFETY: the caller's promise, and `T::Wide` is `T`.
        return unsafe { (loops.matvec)(alpha.value, a, x, beta.value, y) };
    }
    let workers = threads.for_pass(a.rows.saturating_mul(width));
    let x = Line::<T>::vector(x);
    if suits_panels(a) {
        // SAFETY: the caller's promise.
        return unsafe { by_panels(y, alpha, a, x, beta, workers) };
    }
    // Each block of rows is summed in the wide type, by one thread. Blocks keep the groups of rows whole, so
    // the bits do not depend on the threads. Short pieces of columns would come slowly from memory.
    let piece = pool::PIECE / width.max(1);
    let cut = if a.runs_down_columns() { [16, piece.max(2048)] } else { [REAL_GROUP, piece] };
    pool::for_shares(workers, a.rows, cut, |rows| {
        scratch::with_bytes(scratch::STACK_BYTES.min(rows.len() * size_of::<T::Wide>()), &mut |address| {
            pool::pieces(rows.clone(), scratch::STACK_BYTES / size_of::<T::Wide>()).try_for_each(|rows| {
                let sums = Operand::contiguous(address, T::Wide::DTYPE, rows.len(), 1);
                // SAFETY: the caller's promise; the scratch holds these rows, which no other task has.
                unsafe {
                    sum_rows(Line::contiguous(address, rows.len()), a, rows.clone(), x)?;
                    map::finish::<T>(&y.block(rows, 0..1), alpha, &sums, beta)
                }
            })
        })
    })
}

/// Whether its columns are so short that finding each would cost more here than reading it.
fn is_narrow_band(a: &Operand, width: usize) -> bool {
    a.structure.is_banded() && width <= direct::NARROW_BAND && direct::has_lines(a) && !a.structure.unit_diagonal
}

/// The columns that are summed apart from the others.
fn panel_of(a: &Operand) -> usize {
    if a.runs_down_columns() && a.structure.mirror == Mirror::None { COLUMN_PANEL } else { ROW_PANEL }
}

/// Whether `a` has several panels, is small enough to keep the sums of each, and would not share out well by rows:
/// they are too few, or would leave each thread short pieces of columns, which memory delivers slowly.
fn suits_panels(a: &Operand) -> bool {
    a.is_general()
        && (a.runs_down_columns() || a.rows <= 256)
        && a.cols > panel_of(a)
        && a.rows.saturating_mul(a.cols.div_ceil(panel_of(a))) <= 1 << 21
}

/// [`product`] with the panels shared out.
unsafe fn by_panels<T: Stored>(
    y: &Operand,
    alpha: Factor<T::Wide>,
    a: &Operand,
    x: Line<T>,
    beta: Factor<T::Wide>,
    workers: usize,
) -> Result<()> {
    let (width, panels) = (panel_of(a), a.cols.div_ceil(panel_of(a)));
    // The sums of a block stay in the nearest cache, and the threads get nearly equal numbers of tasks.
    let least_blocks = (a.rows * size_of::<T::Wide>()).div_ceil(scratch::STACK_BYTES).max(workers.div_ceil(panels));
    let is_even = |blocks: &usize| (blocks * panels).next_multiple_of(workers) * 7 <= blocks * panels * 8;
    let blocks = (least_blocks..2 * least_blocks).find(is_even).unwrap_or(2 * least_blocks);
    let blocks = Cuts::new(a.rows, blocks, if a.runs_down_columns() { 16 } else { REAL_GROUP });
    let (tasks, piece) = (panels * blocks.count(), pool::PIECE / (blocks.range(0).len() * width).max(1));
    // SAFETY: the caller's promise. The scratch has a column for each panel and one more, and each task writes its
    // own part of it before that is read.
    scratch::with_bytes(a.rows * (panels + 1) * size_of::<T::Wide>(), &mut |address| unsafe {
        let all = Operand::contiguous(address, T::Wide::DTYPE, a.rows, panels + 1);
        pool::for_shares(workers, tasks, [1, piece], |indices| {
            for (rows, panel) in indices.map(|index| (blocks.range(index % blocks.count()), index / blocks.count())) {
                // Neighbouring blocks share cache lines there, so the sums grow elsewhere.
                scratch::with_bytes(rows.len() * size_of::<T::Wide>(), &mut |address| {
                    let (sums, kept) = (Line::contiguous(address, rows.len()), Line::of(&all, rows.clone(), panel));
                    sums.fill(T::Wide::ZERO);
                    add_stored(sums, a, [rows.clone(), panel * width..a.cols.min((panel + 1) * width)], x, false)?;
                    zip(kept, sums, sums, |sum: T::Wide, _: T::Wide| sum);
                    Ok(())
                })?;
            }
            Ok(())
        })?;
        pool::for_ranges(workers.min(Threads::Pool.for_pass(4 * a.rows * panels)).min(a.rows / 64), a.rows, |rows| {
            let column = |panel| Line::<T::Wide>::of(&all, rows.clone(), panel);
            let (sums, pending) = (column(0), column(panels));
            pending.fill(T::Wide::ZERO);
            vectorized(
                #[inline(always)]
                || {
                    for panel in 1..panels {
                        zip(pending, pending, column(panel), |remainder: T::Wide, term: T::Wide| remainder + term);
                        exchange(sums, pending, add_with_remainder);
                    }
                },
            );
            map::finish::<T>(&y.block(rows.clone(), 0..1), alpha, &all.block(rows, 0..1), beta)
        })
    })
}

/// Sets `sums` to these rows of `a x`.
unsafe fn sum_rows<T: Stored>(sums: Line<T::Wide>, a: &Operand, rows: Range<usize>, x: Line<T>) -> Result<()> {
    let Structure { below, above, mirror, .. } = a.structure;
    let diagonal_apart = a.structure.unit_diagonal || mirror != Mirror::None;
    // SAFETY: the caller's promise. A diagonal that is read here is stored.
    unsafe {
        sums.fill(T::Wide::ZERO);
        if diagonal_apart {
            for i in intersection(rows.clone(), 0..a.cols) {
                let term = match (a.structure.unit_diagonal, mirror) {
                    (true, _) => x.get(i),
                    (false, Mirror::Hermitian) => x.get(i).scaled(element::<T>(a, i, i).re()),
                    (false, _) => x.get(i) * element::<T>(a, i, i),
                };
                sums.set(i - rows.start, term);
            }
        }
    }
    // SAFETY: the caller's promise, and each line that this is given holds these rows.
    let add_columns = |sums, cols: Range<usize>| unsafe {
        add_stored(sums, a, [rows.clone(), cols.clone()], x, diagonal_apart)?;
        if mirror != Mirror::None {
            add_stored(sums, &crate::product::mirror_image(a), [rows.clone(), cols], x, true)?;
        }
        Ok(())
    };
    let panel = panel_of(a);
    if a.cols.min((below + 1).saturating_add(above)) <= panel {
        return add_columns(sums, 0..a.cols);
    }
    // A long sum would outgrow its terms and lose them, so each panel is summed apart. Panels start at
    // the same columns for every block of rows.
    let reach = below.max(above);
    let reached = rows.start.saturating_sub(reach) / panel * panel..a.cols.min(rows.end.saturating_add(reach));
    // SAFETY: the scratch is as long as `sums`, and is filled before it is read.
    scratch::with_bytes(sums.len * size_of::<T::Wide>(), &mut |address| unsafe {
        let pending = Line::contiguous(address, sums.len);
        pending.fill(T::Wide::ZERO);
        for cols in pool::pieces(reached.clone(), panel) {
            add_columns(pending, cols)?;
            exchange(sums, pending, add_with_remainder);
        }
        // In a tall block a row meets empty panels after its own, each of which would add what is pending.
        exchange(sums, pending, add_with_remainder);
        Ok(())
    })
}

/// A step of Kahan's summation: the new sum, and what rounding left out of it. An Inf leaves nothing out.
#[inline(always)]
fn add_with_remainder<S: Number>(sum: S, term: S) -> (S, S) {
    let new = sum + term;
    let remainder = term - (new - sum);
    (new, remainder.kept_if(remainder.is_normal()))
}

/// Adds the terms of `a x` that come from stored elements in a block.
unsafe fn add_stored<T: Stored>(
    sums: Line<T::Wide>,
    a: &Operand,
    block: [Range<usize>; 2],
    x: Line<T>,
    skip_diagonal: bool,
) -> Result<()> {
    // The direct loops read fewer lines at once, which is quicker unless real ones come from memory.
    let is_direct = !T::DTYPE.is_half()
        && a.is_general()
        && direct::has_lines(a)
        && (T::COMPLEX || a.rows.saturating_mul(a.cols) <= 1 << 18);
    // SAFETY: the caller's promise, and `T::Wide` is `T` for the direct loops.
    unsafe {
        if let Some(loops) = T::Wide::loops().filter(|_| is_direct) {
            let ([rows, cols], one) = (block, T::Wide::ONE);
            return (loops.matvec)(one, &a.block(rows, cols.clone()), &x.part(cols).operand(), one, &sums.operand());
        } else if const { T::COMPLEX || T::DTYPE.is_half() } {
            add_in_groups::<GROUP, T>(sums, a, block, x, skip_diagonal)
        } else {
            add_in_groups::<REAL_GROUP, T>(sums, a, block, x, skip_diagonal)
        }
    }
    Ok(())
}

unsafe fn add_in_groups<const LINES: usize, T: Stored>(
    sums: Line<T::Wide>,
    a: &Operand,
    [rows, cols]: [Range<usize>; 2],
    x: Line<T>,
    skip_diagonal: bool,
) {
    let first = rows.start;
    vectorized(
        #[inline(always)]
        // SAFETY: the caller's promise, and only stored elements are read.
        || unsafe {
            if a.runs_down_columns() {
                let reached = first.saturating_sub(a.structure.below)..a.cols.min(rows.end + a.structure.above);
                let sums = |part: &Range<usize>| sums.part(part.start - first..part.end - first);
                for_groups::<LINES>(
                    a,
                    [rows, intersection(reached, cols)],
                    skip_diagonal,
                    #[inline(always)]
                    |part, col| {
                        let lines: [_; LINES] = std::array::from_fn(|i| Line::<T>::of(a, part.clone(), col + i));
                        add_multiples(sums(&part), lines, std::array::from_fn(|i| x.get(col + i)));
                    },
                    #[inline(always)]
                    |part, col| add_multiples(sums(&part), [Line::<T>::of(a, part, col)], [x.get(col)]),
                );
            } else {
                let across = a.t();
                let add = |row: usize, term| sums.set(row - first, sums.load(row - first) + term);
                for_groups::<LINES>(
                    &across,
                    [cols, rows],
                    skip_diagonal,
                    #[inline(always)]
                    |part, row| {
                        let lines: [_; LINES] = std::array::from_fn(|i| Line::of(&across, part.clone(), row + i));
                        dots(lines, x.part(part)).into_iter().enumerate().for_each(|(i, term)| add(row + i, term));
                    },
                    #[inline(always)]
                    |part, row| add(row, dot(Line::of(&across, part.clone(), row), x.part(part))),
                );
            }
        },
    );
}

/// Visits the stored elements of a block once: the rows that `LINES` neighbouring columns have in
/// common by `group`, with the first of them, and what is left over by `single`.
#[inline(always)]
pub fn for_groups<const LINES: usize>(
    a: &Operand,
    [rows, cols]: [Range<usize>; 2],
    skip_diagonal: bool,
    group: impl Fn(Range<usize>, usize),
    single: impl Fn(Range<usize>, usize),
) {
    let stored = |col| intersection(a.structure.rows_of(col, a.rows), rows.clone());
    for cols in pool::pieces(cols, LINES) {
        let mut common =
            if cols.len() == LINES { intersection(stored(cols.start), stored(cols.end - 1)) } else { 0..0 };
        if skip_diagonal {
            let [above, below] = [intersection(common.clone(), 0..cols.start), intersection(common, cols.end..a.rows)];
            common = if above.is_empty() { below } else { above };
        }
        if !common.is_empty() {
            group(common.clone(), cols.start);
        }
        if common == rows {
            continue;
        }
        for col in cols {
            for rest in [intersection(stored(col), 0..common.start), intersection(stored(col), common.end..a.rows)] {
                for part in if skip_diagonal { around(rest, col) } else { [rest, 0..0] } {
                    if !part.is_empty() {
                        single(part, col);
                    }
                }
            }
        }
    }
}

/// [`rank_one`] by the direct loops, if they suit it. They add a `symmetrized` product's second term in the same pass.
pub unsafe fn update_directly<S: Number>(
    c: &Operand,
    [alpha, beta]: [Factor<S>; 2],
    [x, y]: [&Operand; 2],
    symmetrized: bool,
    threads: Threads,
) -> Option<Result<()>> {
    let lines = direct::lines(c);
    let loops = S::loops().filter(|_| beta.value == S::ONE && direct::has_lines(c) && lines >= 64)?;
    let workers = threads.for_pass(c.rows.saturating_mul(c.cols) / if c.is_general() { 1 } else { 2 });
    // Many small pieces even out a triangle.
    let piece = if c.is_general() {
        pool::PIECE.saturating_mul(lines) / c.rows.saturating_mul(c.cols)
    } else {
        lines / (4 * workers)
    };
    // SAFETY: the caller's promise, and the lines are disjoint.
    Some(pool::for_shares(workers, lines, [1, piece], |lines| unsafe {
        (loops.update)(alpha.value, x, y, c, lines, symmetrized)
    }))
}

/// `c = alpha x y + beta c` for a column `x` and a row `y`, on the stored part of `c`.
pub unsafe fn rank_one<S: Number>(
    c: &Operand,
    alpha: Factor<S>,
    [x, y]: [&Operand; 2],
    beta: Factor<S>,
    threads: Threads,
) -> Result<()> {
    // SAFETY: the caller's promise.
    if let Some(outcome) = unsafe { update_directly(c, [alpha, beta], [x, y], false, threads) } {
        return outcome;
    } else if !c.runs_down_columns() {
        // SAFETY: the same elements.
        return unsafe { rank_one(&c.t(), alpha, [&y.t(), &x.t()], beta, threads) };
    }
    map::for_lines([c, c, c], threads, &|_, rows, col| {
        let (c, x) = (Line::<S>::of(c, rows.clone(), col), Line::<S>::of(x, rows, 0));
        vectorized(
            #[inline(always)]
            // SAFETY: the caller's promise, and these rows are stored.
            move || unsafe {
                let (y, alpha) = absorb(element::<S>(y, 0, col), alpha);
                match (alpha, beta.is_zero()) {
                    (None, false) => zip(c, x, c, |stored, c| x.value(stored) * y + beta.times(c)),
                    (alpha, overwrite) => {
                        let alpha = alpha.unwrap_or(Factor::ONE);
                        let term = |stored| alpha.times(x.value(stored) * y);
                        if overwrite {
                            zip(c, x, x, |stored, _| term(stored));
                        } else {
                            zip(c, x, c, |stored, c| term(stored) + beta.times(c));
                        }
                    }
                }
            },
        );
    })
}

/// `alpha y` alone, or both as they were if that product would overflow or underflow. LAPACK needs alpha
/// to go first: it updates with the reciprocal of a pivot, and `x y` by itself may be out of range.
#[inline(always)]
pub fn absorb<S: Number>(y: S, alpha: Factor<S>) -> (S, Option<Factor<S>>) {
    let scaled = alpha.times(y);
    if scaled.is_normal() || y == S::ZERO { (scaled, None) } else { (y, Some(alpha)) }
}
