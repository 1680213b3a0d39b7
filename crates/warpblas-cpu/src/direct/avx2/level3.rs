//! Level 3. Everything is tiles of sums in registers: two packs of rows, by six real or three complex columns.

use std::mem::MaybeUninit;
use std::ops::Range;

use warpblas_core::{Mirror, Operand, Result, Structure};

use super::pack::{Multiplier, Pack, Place, block_width, divide, for_packs, transpose_block};
use super::{level1, level2};
use crate::direct::{Action, LARGEST_ORDER, Vector, has_lines};
use crate::line::opaque;
use crate::map::make_diagonal_real;
use crate::number::Number;
use crate::pool::pieces;
use crate::scratch::Scratch;

/// The columns of a panel, which is a tile's rows of the left factor without gaps.
const DEPTH: usize = LARGEST_ORDER;
type Panel<T> = MaybeUninit<[[Pack<T>; 2]; DEPTH]>;

const fn tile_rows<T: Number>() -> usize {
    2 * Pack::<T>::LEN
}

const fn tile_cols<T: Number>() -> usize {
    if T::COMPLEX { 3 } else { 6 }
}

/// The place of an element, and the steps to the next row and column.
#[derive(Clone, Copy)]
struct Grid<T> {
    start: *mut T,
    down: isize,
    across: isize,
}

impl<T: Number> Grid<T> {
    #[inline(always)]
    fn of(a: &Operand) -> Self {
        Self { start: a.address as *mut T, down: a.row_stride, across: a.col_stride }
    }

    #[inline(always)]
    fn of_panel(panel: &mut Panel<T>) -> Self {
        Self { start: panel.as_mut_ptr().cast(), down: 1, across: tile_rows::<T>() as isize }
    }

    #[inline(always)]
    fn at(self, row: usize, col: usize) -> *mut T {
        self.start
            .wrapping_offset(self.down.wrapping_mul(row as isize).wrapping_add(self.across.wrapping_mul(col as isize)))
    }

    #[inline(always)]
    fn from(self, row: usize, col: usize) -> Self {
        Self { start: self.at(row, col), ..self }
    }

    #[inline(always)]
    fn t(self) -> Self {
        Self { start: self.start, down: self.across, across: self.down }
    }
}

/// Copies `rows` by `cols` elements. The columns of `to`, or its rows, should have no gaps.
#[inline(never)]
#[target_feature(enable = "avx2,fma")]
unsafe fn copy<T: Number>(to: &Grid<T>, from: &Grid<T>, rows: usize, cols: usize) {
    let (to, from, rows, cols) = if to.down == 1 { (*to, *from, rows, cols) } else { (to.t(), from.t(), cols, rows) };
    // SAFETY: the caller's promise, and every place is within the shape.
    unsafe {
        if (to.down, from.down) == (1, 1) {
            for col in 0..cols {
                let (to, from) = (to.at(0, col), from.at(0, col));
                for_packs::<T>(0..rows, |at, len| {
                    Pack::load(from.wrapping_add(opaque(at)), len).store(to.wrapping_add(at), len)
                });
            }
            return;
        }
        let width = block_width::<T>();
        let [blocked_rows, blocked_cols] =
            if (to.down, from.across) == (1, 1) { [rows - rows % 4, cols - cols % width] } else { [0, 0] };
        for row in (0..blocked_rows).step_by(4) {
            for col in (0..blocked_cols).step_by(width) {
                transpose_block(to.at(row, col), to.across, from.at(row, col), from.down);
            }
        }
        for col in if blocked_rows == rows { blocked_cols } else { 0 }..cols {
            for row in if col < blocked_cols { blocked_rows } else { 0 }..rows {
                to.at(row, col).set(from.at(opaque(row), col).get());
            }
        }
    }
}

/// A row of tiles of `c = alpha a b + beta c`, where the columns of `a` have no gaps.
struct Strip<T> {
    alpha: T,
    a: Grid<T>,
    b: Grid<T>,
    conjugates: [bool; 2],
    beta: T,
    c: Grid<T>,
    rows: usize,
    depth: usize,
    /// What is stored of the whole of `c`, and the row of it at which this starts.
    structure: Structure,
    first_row: usize,
}

impl<T: Number> Strip<T> {
    #[inline(always)]
    unsafe fn run(&self, Range { start: mut col, end }: Range<usize>) {
        while col < end {
            // SAFETY: the caller's promise, and each tile lies within the columns.
            col += unsafe {
                match (end - col, self.rows > Pack::<T>::LEN) {
                    (1, false) => self.tile::<1, 1>(col),
                    (1, true) => self.tile::<2, 1>(col),
                    (left, is_tall) if const { T::COMPLEX } => match (left, is_tall) {
                        (2 | 4, false) => self.tile::<1, 2>(col),
                        (2 | 4, true) => self.tile::<2, 2>(col),
                        (_, false) => self.tile::<1, 3>(col),
                        (_, true) => self.tile::<2, 3>(col),
                    },
                    (2 | 3, false) => self.tile::<1, 2>(col),
                    (2 | 3, true) => self.tile::<2, 2>(col),
                    (4 | 5 | 8, false) => self.tile::<1, 4>(col),
                    (4 | 5 | 8, true) => self.tile::<2, 4>(col),
                    (_, false) => self.tile::<1, 6>(col),
                    (_, true) => self.tile::<2, 6>(col),
                }
            };
        }
    }

    /// The stored rows of a column.
    #[inline(always)]
    fn stored(&self, col: usize) -> Range<usize> {
        let Range { start, end } = self.structure.rows_of(col, self.first_row + self.rows);
        start.saturating_sub(self.first_row)..end.saturating_sub(self.first_row)
    }

    /// Computes the tile at column `first`, and returns its width.
    #[inline(never)]
    #[target_feature(enable = "avx2,fma")]
    #[expect(clippy::needless_range_loop, reason = "the indices place the sums in `c` too")]
    unsafe fn tile<const PACKS: usize, const COLS: usize>(&self, first: usize) -> usize {
        let len = Pack::<T>::LEN;
        let (mut a, mut b, mask) = (self.a.start, self.b.from(0, first), Pack::mask(self.rows - (PACKS - 1) * len));
        // The products with the real parts of `b`, and with the imaginary ones.
        let (mut sums, mut crossed) = ([[Pack::<T>::zero(); PACKS]; COLS], [[Pack::<T>::zero(); PACKS]; COLS]);
        // SAFETY: the caller's promise. Only the strip's rows are read, and only stored elements of `c` are touched.
        unsafe {
            for _ in 0..self.depth {
                let mut column = [Pack::load_masked(a.wrapping_add((PACKS - 1) * len), mask); PACKS];
                if PACKS == 2 {
                    column[0] = Pack::load(a, len);
                }
                for col in 0..COLS {
                    let factor = b.at(0, col).cast::<T::Part>();
                    for pack in 0..PACKS {
                        sums[col][pack] = column[pack].mul_add(Pack::splat(factor.get()), sums[col][pack]);
                    }
                    for pack in 0..if T::COMPLEX { PACKS } else { 0 } {
                        let factor = Pack::splat(factor.wrapping_add(1).get());
                        crossed[col][pack] = column[pack].mul_add(factor, crossed[col][pack]);
                    }
                }
                (a, b) = (a.wrapping_offset(self.a.across), b.from(1, 0));
            }
            if T::COMPLEX {
                // `conj(a) b` is `conj(a conj(b))`.
                let [of_a, of_b] = self.conjugates;
                let (inner, outer) = (Pack::signs(of_a == of_b, of_a != of_b), Pack::signs(false, of_a));
                for col in 0..COLS {
                    for pack in 0..PACKS {
                        sums[col][pack] = sums[col][pack].add(crossed[col][pack].swapped().xor(inner)).xor(outer);
                    }
                }
            }
            if self.c.down != 1 || self.stored(first).end != PACKS * len || self.stored(first + COLS - 1).start != 0 {
                let mut copy = sums;
                self.finish_part(first..first + COLS, copy.as_mut_ptr().cast(), PACKS * len);
                return COLS;
            }
            let (alpha, beta) = (Multiplier::coefficient(self.alpha), Multiplier::coefficient(self.beta));
            let (c, overwrites) = (self.c.from(0, first), self.beta == T::ZERO);
            for col in 0..COLS {
                for pack in 0..PACKS {
                    let (place, sum) = (c.at(0, col).wrapping_add(pack * len), sums[col][pack]);
                    if overwrites {
                        alpha.times(sum)
                    } else {
                        alpha.add_times(sum, beta.times(Pack::load(place, len)))
                    }
                    .store(place, len);
                }
            }
        }
        COLS
    }

    /// Finishes a tile that is cut by an edge or the diagonal, from columns of `height` sums.
    #[inline(never)]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn finish_part(&self, cols: Range<usize>, sums: *mut T, height: usize) {
        let (alpha, beta) = (Multiplier::coefficient(self.alpha), Multiplier::coefficient(self.beta));
        let overwrites = self.beta == T::ZERO;
        for (index, col) in cols.enumerate() {
            let (rows, sums, c) = (self.stored(col), sums.wrapping_add(index * height), self.c.from(0, col));
            // SAFETY: the caller's promise, and these rows are stored.
            unsafe {
                if c.down == 1 {
                    for_packs::<T>(rows, |at, len| {
                        let (place, sum) = (c.start.wrapping_add(at), Pack::load(sums.wrapping_add(at), len));
                        if overwrites {
                            alpha.times(sum)
                        } else {
                            alpha.add_times(sum, beta.times(Pack::load(place, len)))
                        }
                        .store(place, len);
                    });
                } else {
                    let sums = Vector { start: sums.wrapping_add(rows.start), step: 1 };
                    let column = Vector { start: c.at(rows.start, 0), step: c.down };
                    level1::axpby(rows.len(), self.alpha, sums, self.beta, column);
                }
            }
        }
    }
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn product<T: Number>(alpha: T, a: &Operand, b: &Operand, beta: T, c: &Operand) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        if a.structure.mirror != Mirror::None || b.structure.mirror != Mirror::None {
            return mirrored_product(alpha, a, b, beta, c);
        }
        // A long row or column would use little of a tile.
        if c.cols == 1 && c.rows + a.cols >= 16 && has_lines(a) && c.is_general() {
            return level2::matvec(alpha, a, b, beta, c);
        } else if c.rows == 1 && c.cols + a.cols >= 16 && has_lines(b) && c.is_general() {
            return level2::matvec(alpha, &b.t(), &a.t(), beta, &c.t());
        }
        let (left, right, out) = (Grid::of(a), Grid::of(b), Grid::of(c));
        let (rows, cols, depth) = (c.rows, c.cols, a.cols);
        let (conjugates, structure) = ([a.conjugate, b.conjugate], c.structure);
        let mut whole =
            Strip { alpha, a: left, b: right, conjugates, beta, c: out, rows, depth, structure, first_row: 0 };
        if out.down != 1 && out.across == 1 {
            (whole.a, whole.b, whole.c, whole.rows) = (right.t(), left.t(), out.t(), cols);
            (whole.conjugates, whole.structure) = ([b.conjugate, a.conjugate], structure.transposed());
            by_strips(whole, rows);
        } else {
            by_strips(whole, cols);
        }
        make_diagonal_real::<T>(c);
    }
    Ok(())
}

/// Cuts a product of any size into strips.
#[inline(never)]
#[target_feature(enable = "avx2,fma")]
unsafe fn by_strips<T: Number>(mut strip: Strip<T>, cols: usize) {
    let Strip { a, b, c, rows, depth, structure, .. } = strip;
    let mut panel = Panel::<T>::uninit();
    let panel = Grid::of_panel(&mut panel);
    // Columns that lie far apart compete for the same few sets of the cache.
    let is_spread = cols >= 24 && a.across.unsigned_abs().saturating_mul(depth.min(DEPTH) * size_of::<T>()) > 32 << 10;
    for along in pieces(0..depth, DEPTH) {
        for rows in pieces(0..rows, tile_rows::<T>()) {
            (strip.a, strip.b, strip.c) =
                (a.from(rows.start, along.start), b.from(along.start, 0), c.from(rows.start, 0));
            (strip.rows, strip.depth, strip.first_row) = (rows.len(), along.len(), rows.start);
            // SAFETY: the caller's promise, and the panel has room for a strip's part of `a`.
            unsafe {
                if (a.down != 1 && rows.len() > 1) || is_spread {
                    copy(&panel, &strip.a, rows.len(), along.len());
                    strip.a = panel;
                }
                strip.run(rows.start.saturating_sub(structure.below)..cols.min(rows.end + structure.above));
            }
        }
        strip.beta = T::ONE;
    }
}

/// The symmetric or Hermitian factor is filled out first.
#[inline(never)]
#[target_feature(enable = "avx2,fma")]
unsafe fn mirrored_product<T: Number>(alpha: T, a: &Operand, b: &Operand, beta: T, c: &Operand) -> Result<()> {
    let is_left = a.structure.mirror != Mirror::None;
    let (half, mut scratch) = (if is_left { a } else { b }, Scratch::<2048>::new());
    let (order, is_hermitian) = (half.rows, half.structure.mirror == Mirror::Hermitian);
    let (from, to) =
        (Grid::<T>::of(half), Grid { start: scratch.take::<T>(order * order)?, down: 1, across: order as isize });
    // SAFETY: the caller's promise, only stored elements are read, and the scratch is written whole.
    unsafe {
        for col in 0..order {
            for row in half.structure.rows_of(col, order) {
                let value = from.at(opaque(row), col).get();
                to.at(col, row).write(value.conj_if(is_hermitian));
                to.at(row, col).write(value);
            }
            if is_hermitian {
                to.at(col, col).write(to.at(col, col).read().real_part());
            }
        }
        let full =
            &Operand { conjugate: half.conjugate, ..Operand::contiguous(to.start as u64, T::DTYPE, order, order) };
        if is_left { product(alpha, full, b, beta, c) } else { product(alpha, a, full, beta, c) }
    }
}

/// Some columns of `b` at a time become the rows of a panel, so that each is a lane and none waits for another.
#[target_feature(enable = "avx2,fma")]
pub unsafe fn triangular<T: Number>(alpha: T, a: &Operand, b: &Operand, action: Action) {
    assert!(a.rows <= DEPTH);
    // SAFETY: the caller's promise. A column of this length needs no scratch but the stack.
    if b.cols == 1 && alpha == T::ONE && has_lines(a) && unsafe { level2::triangular::<T>(a, b, action) }.is_ok() {
        return;
    }
    let mut panel = Panel::<T>::uninit();
    let (panel, order, solves) = (Grid::of_panel(&mut panel), a.rows, action == Action::Solve);
    let all = Vector { start: panel.start, step: 1 };
    // SAFETY: the caller's promise, and the panel has a column for each row of `b`.
    unsafe {
        for cols in pieces(0..b.cols, tile_rows::<T>()) {
            let part = Grid::of(b).t().from(cols.start, 0);
            if cols.len() < tile_rows::<T>() {
                panel.start.write_bytes(0, order * tile_rows::<T>());
            }
            copy(&panel, &part, cols.len(), order);
            if solves && alpha != T::ONE {
                level1::scal(order * tile_rows::<T>(), alpha, all);
            }
            if cols.len() > Pack::<T>::LEN {
                on_panel::<T, 2>(a, panel, solves)
            } else {
                on_panel::<T, 1>(a, panel, solves)
            }
            if !solves && alpha != T::ONE {
                level1::scal(order * tile_rows::<T>(), alpha, all);
            }
            copy(&part, &panel, cols.len(), order);
        }
    }
}

/// A solve takes the rows of `a` in the order in which it finds them. A product takes the reverse, so as to use each
/// before it overwrites it. A block of them gets what lies off its diagonal as one tile.
#[inline(always)]
unsafe fn on_panel<T: Number, const PACKS: usize>(a: &Operand, panel: Grid<T>, solves: bool) {
    let (order, is_lower, entries, len) = (a.rows, a.structure.above == 0, Grid::<T>::of(a), Pack::<T>::LEN);
    let (forward, alpha) = (is_lower == solves, if solves { -T::ONE } else { T::ONE });
    let (conjugates, structure, rows) = ([false, a.conjugate], Structure::GENERAL, PACKS * len);
    let mut strip = Strip {
        alpha,
        a: panel,
        b: entries,
        conjugates,
        beta: T::ONE,
        c: panel,
        rows,
        depth: 0,
        structure,
        first_row: 0,
    };
    for done in pieces(0..order, tile_cols::<T>()) {
        let block = if forward { done.clone() } else { order - done.end..order - done.start };
        let others = if is_lower { 0..block.start } else { block.end..order };
        (strip.a, strip.b, strip.depth) =
            (panel.from(0, others.start), entries.t().from(others.start, 0), others.len());
        // SAFETY: the caller's promise, and only stored elements are read.
        unsafe {
            if solves && strip.depth > 0 {
                strip.run(block.clone());
            }
            for step in 0..block.len() {
                let row = if forward { block.start + step } else { block.end - 1 - step };
                let entry = |col: usize| entries.at(row, col).get().conj_if(a.conjugate);
                let mut values = panel.at(0, row).cast::<[Pack<T>; PACKS]>().read();
                if !solves && !a.structure.unit_diagonal {
                    for value in &mut values {
                        *value = Multiplier::new(entry(row), false).times(*value);
                    }
                }
                for col in if is_lower { block.start..row } else { row + 1..block.end } {
                    let factor = Multiplier::new(if solves { -entry(col) } else { entry(col) }, false);
                    for (pack, value) in values.iter_mut().enumerate() {
                        *value = factor.add_times(Pack::load(panel.at(pack * len, col), len), *value);
                    }
                }
                if solves && !a.structure.unit_diagonal {
                    divide(&mut values, entry(row));
                }
                panel.at(0, row).cast::<[Pack<T>; PACKS]>().write(values);
            }
            if !solves && strip.depth > 0 {
                strip.run(block);
            }
        }
    }
}
