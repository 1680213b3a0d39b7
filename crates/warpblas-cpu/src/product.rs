//! Matrix products: cuts them into tiles for the threads, and structured operands into general blocks.

use std::ops::Range;

use warpblas_core::{Mirror, Operand, Product, Result, Storable, Structure};

use crate::line::{address_of, element};
use crate::number::{Factor, Number, Stored, store};
use crate::pool::{self, Cuts, Threads};
use crate::{dense, map, matvec, scratch};

/// The order up to which a block on a diagonal goes through a full copy on the stack.
const DIAGONAL: usize = 32;
/// The most rows or columns of a tile that is widened from 16 bits, and the depth of its panels.
const WIDENED: usize = 512;

/// How a product is computed.
#[derive(Clone, Copy)]
pub enum Method {
    MatrixVector,
    VectorMatrix,
    RankOne,
    Tiles,
    WidenedTiles,
}

impl Method {
    pub fn of(Product { a, b, c, symmetrized, .. }: &Product) -> Self {
        // Two terms summed into 16 bits would be rounded twice.
        let plain = c.is_general() && !symmetrized;
        if a.cols == 1 && a.is_general() && b.is_general() && !c.dtype.is_half() {
            Self::RankOne
        } else if plain && c.cols == 1 && b.is_general() {
            Self::MatrixVector
        } else if plain && c.rows == 1 && a.is_general() {
            Self::VectorMatrix
        } else if c.dtype.is_half() {
            Self::WidenedTiles
        } else {
            Self::Tiles
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::MatrixVector | Self::VectorMatrix => "matvec",
            Self::RankOne => "rank_one",
            Self::Tiles => "faer_matmul",
            Self::WidenedTiles => "faer_matmul_widened",
        }
    }
}

/// The cost of a product into `c`, in the units of [`Threads::worth`].
pub fn work(c: &Operand, depth: usize) -> usize {
    let outputs = c.rows.saturating_mul(c.cols);
    let arithmetic = outputs.saturating_mul(depth).saturating_mul(if c.dtype.is_complex() { 4 } else { 1 }) / 16;
    arithmetic.max(outputs).max((c.rows + c.cols).saturating_mul(depth))
}

pub unsafe fn run<T: Stored>(op: &Product, threads: Threads) -> Result<()> {
    let Product { a, b, c, .. } = op;
    // SAFETY: the caller's promise. `T::Wide` is `T` for the methods that `Method::of` keeps from 16-bit types.
    unsafe {
        let factors = |op: &Product| (Factor::<T::Wide>::read(op.alpha), Factor::<T::Wide>::read(op.beta));
        let (alpha, beta) = factors(op);
        match Method::of(op) {
            Method::MatrixVector => matvec::product::<T>(c, alpha, [a, b], beta, threads),
            Method::VectorMatrix => matvec::product::<T>(&c.t(), alpha, [&b.t(), &a.t()], beta, threads),
            Method::RankOne => matvec::update_directly(c, [alpha, beta], [a, b], op.symmetrized, threads)
                .unwrap_or_else(|| {
                    op.terms().try_for_each(|term| {
                        let (alpha, beta) = factors(&term);
                        matvec::rank_one(c, alpha, [&term.a, &term.b], beta, threads)
                    })
                }),
            _ if !b.is_general() || !(c.is_general() || c.runs_down_columns()) => run::<T>(&op.t(), threads),
            Method::Tiles => op.terms().try_for_each(|term| {
                let (alpha, beta) = factors(&term);
                tiled(c, alpha, [&term.a, &term.b], beta, threads)
            }),
            Method::WidenedTiles if const { T::DTYPE.is_half() } => {
                for_tiles(c, a.cols, WIDENED, threads, &|rows, cols| widened_tile::<T>(op, rows, cols))
            }
            Method::WidenedTiles => unreachable!("only 16-bit types are widened"),
        }?;
        map::make_diagonal_real::<T>(c);
    }
    Ok(())
}

/// `c = alpha a b + beta c`, where `a` or `c` may be structured.
pub unsafe fn tiled<S: Number>(
    c: &Operand,
    alpha: Factor<S>,
    [a, b]: [&Operand; 2],
    beta: Factor<S>,
    threads: Threads,
) -> Result<()> {
    // SAFETY: the caller's promise, and the tiles are disjoint.
    for_tiles(c, a.cols, usize::MAX, threads, &|rows, cols| unsafe {
        if c.is_general() {
            let (c, b) = (c.block(rows.clone(), cols.clone()), b.block(0..b.rows, cols));
            multiply_rows(&c, alpha, (a, rows), &b, beta)
        } else {
            dense::for_panels::<S>(&b.block(0..b.rows, cols.clone()), rows.len(), |panel, along, part| {
                let beta = if along.start == 0 { beta } else { Factor::ONE };
                let tile = (rows.clone(), cols.start + part.start..cols.start + part.end);
                triangle_tile(c, tile, alpha, [&a.block(rows.clone(), along), panel], beta)
            })
        }
    })
}

type TileTask<'a> = dyn Fn(Range<usize>, Range<usize>) -> Result<()> + Sync + 'a;

/// Runs `tile` on the blocks of `c`, of at most `most` rows and columns, that hold stored elements.
fn for_tiles(c: &Operand, depth: usize, most: usize, threads: Threads, tile: &TileTask) -> Result<()> {
    let workers = threads.worth(work(c, depth));
    if workers == 1 && c.rows.max(c.cols) <= most {
        return tile(0..c.rows, 0..c.cols);
    }
    // Each tile packs its own rows of a and columns of b, so they are few and as square as can be.
    let [down, across] = if c.is_general() {
        let divisors = (1..=workers).filter(|&down| workers.is_multiple_of(down));
        let down = divisors.min_by_key(|down| c.rows / down + c.cols / (workers / down)).unwrap_or(1);
        [down, workers / down]
    } else {
        // A triangle has about two tiles for each thread. Those on its diagonal cost half, and go last to even it out.
        [(4 * workers - 1).isqrt() + 1; 2]
    };
    let cut = |len: usize, parts: usize| Cuts::new(len, parts.max(len.div_ceil(most)), 16);
    let (rows, cols) = (cut(c.rows, down), cut(c.cols, across));
    let count = rows.count() * cols.count();
    pool::for_each(workers, if c.is_general() { count } else { 2 * count }, |index| {
        let (corners, index) = (2 - index / count, index % count);
        let (rows, cols) = (rows.range(index % rows.count()), cols.range(index / rows.count()));
        if stored_corners(c, &rows, &cols) == corners { tile(rows, cols) } else { Ok(()) }
    })
}

/// How many of a block's bottom-left and top-right corners a triangle stores: none, some or all of it.
fn stored_corners(c: &Operand, rows: &Range<usize>, cols: &Range<usize>) -> usize {
    usize::from(c.structure.stores(rows.end - 1, cols.start))
        + usize::from(c.structure.stores(rows.start, cols.end - 1))
}

/// Two parts of `range`, of which the first is a whole number of `step`s if it can be.
pub fn halves(range: Range<usize>, step: usize) -> [Range<usize>; 2] {
    let middle =
        range.start + if range.len() > step { (range.len() / 2).next_multiple_of(step) } else { range.len() / 2 };
    [range.start..middle, middle..range.end]
}

/// A block that is taken to be wholly stored.
pub fn general_block(a: &Operand, rows: Range<usize>, cols: Range<usize>) -> Operand {
    Operand { structure: Structure::GENERAL, ..a.block(rows, cols) }
}

/// The operand that stores the half of a symmetric or Hermitian `a` that `a` does not.
pub fn mirror_image(a: &Operand) -> Operand {
    if a.structure.mirror == Mirror::Hermitian { a.t().conj() } else { a.t() }
}

/// Some rows of `a` as blocks side by side, each with its first column. Zeros are left out, and only
/// a square on the diagonal is structured.
fn blocks_of_rows(a: &Operand, rows: Range<usize>) -> impl Iterator<Item = (Operand, usize)> {
    let side = |rows: Range<usize>, cols: Range<usize>| {
        if rows.is_empty() || cols.is_empty() {
            None
        } else if a.structure.stores(rows.start, cols.start) {
            Some((general_block(a, rows, cols.clone()), cols.start))
        } else {
            let mirrored = a.structure.mirror != Mirror::None;
            mirrored.then(|| (general_block(&mirror_image(a), rows, cols.clone()), cols.start))
        }
    };
    let blocks = if a.is_general() {
        [side(rows, 0..a.cols), None, None]
    } else {
        // The last rows of a tall triangle have only part of a square, or none.
        let diagonal = rows.start.min(a.cols)..rows.end.min(a.cols);
        let square = (!diagonal.is_empty()).then(|| (a.block(rows.clone(), diagonal.clone()), diagonal.start));
        [side(rows.clone(), 0..diagonal.start), square, side(rows, diagonal.end..a.cols)]
    };
    blocks.into_iter().flatten()
}

/// `c = alpha a[rows] b + beta c`, where `a` may be structured.
unsafe fn multiply_rows<S: Number>(
    c: &Operand,
    alpha: Factor<S>,
    (a, rows): (&Operand, Range<usize>),
    b: &Operand,
    beta: Factor<S>,
) -> Result<()> {
    // SAFETY: the caller's promise, for blocks of the same operands.
    unsafe {
        if a.is_general() {
            return dense::multiply(c, alpha, [&a.block(rows, 0..a.cols), b], beta);
        }
        map::rescale::<S>(c, beta, Threads::Caller)?;
        blocks_of_rows(a, rows)
            .try_for_each(|(a, first)| add_block(c, alpha, &a, &b.block(first..first + a.cols, 0..b.cols)))
    }
}

/// `c += alpha a b` for one of [`blocks_of_rows`].
unsafe fn add_block<S: Number>(c: &Operand, alpha: Factor<S>, a: &Operand, b: &Operand) -> Result<()> {
    // A triangle is never filled out with zeros: they would turn an Inf in `b` into NaN in rows that do not use it.
    let most = if a.structure.mirror == Mirror::None { 1 } else { DIAGONAL };
    // SAFETY: the caller's promise, for blocks of the same operands. The copy is filled before it is read.
    unsafe {
        if a.is_general() {
            dense::multiply(c, alpha, [a, b], Factor::ONE)
        } else if a.rows > most {
            halves(0..a.rows, DIAGONAL)
                .into_iter()
                .try_for_each(|rows| multiply_rows(&c.block(rows.clone(), 0..c.cols), alpha, (a, rows), b, Factor::ONE))
        } else {
            scratch::with_matrix(S::DTYPE, &Operand::contiguous(0, S::DTYPE, a.rows, a.cols), |full| {
                let image = mirror_image(a);
                for (row, col) in (0..a.cols).flat_map(|col| (0..a.rows).map(move |row| (row, col))) {
                    let value = match a.structure {
                        Structure { unit_diagonal: true, .. } if row == col => S::ONE,
                        Structure { mirror: Mirror::Hermitian, .. } if row == col => {
                            element::<S>(a, row, col).real_part()
                        }
                        stored => element::<S>(if stored.stores(row, col) { a } else { &image }, row, col),
                    };
                    store(address_of(&full, row, col), value);
                }
                dense::multiply(c, alpha, [&full, b], Factor::ONE)
            })
        }
    }
}

/// `alpha a b + beta tile` into what a triangle `c` stores of a tile.
unsafe fn triangle_tile<S: Number>(
    c: &Operand,
    (rows, cols): (Range<usize>, Range<usize>),
    alpha: Factor<S>,
    [a, b]: [&Operand; 2],
    beta: Factor<S>,
) -> Result<()> {
    let tile = general_block(c, rows.clone(), cols.clone());
    let within = |whole: &Range<usize>, part: &Range<usize>| whole.start + part.start..whole.start + part.end;
    // SAFETY: the caller's promise, for blocks of the same operands.
    unsafe {
        match stored_corners(c, &rows, &cols) {
            0 => Ok(()),
            2 => dense::multiply(&tile, alpha, [a, b], beta),
            _ if rows.len().max(cols.len()) <= DIAGONAL => scratch::with_matrix(S::DTYPE, &tile, |sum| {
                dense::multiply::<S>(&sum, Factor::ONE, [a, b], Factor::ZERO)?;
                finish_tile::<S>(c, (rows.clone(), cols.clone()), alpha, &sum, beta)
            }),
            _ if rows.len() > cols.len() => halves(0..rows.len(), DIAGONAL).into_iter().try_for_each(|part| {
                triangle_tile(c, (within(&rows, &part), cols.clone()), alpha, [&a.block(part, 0..a.cols), b], beta)
            }),
            _ => halves(0..cols.len(), DIAGONAL).into_iter().try_for_each(|part| {
                triangle_tile(c, (rows.clone(), within(&cols, &part)), alpha, [a, &b.block(0..b.rows, part)], beta)
            }),
        }
    }
}

/// `c = alpha sum + beta c` on what `c` stores of a tile that has some stored elements.
unsafe fn finish_tile<T: Stored>(
    c: &Operand,
    (rows, cols): (Range<usize>, Range<usize>),
    alpha: Factor<T::Wide>,
    sum: &Operand,
    beta: Factor<T::Wide>,
) -> Result<()> {
    // Seen from the tile's corner the diagonal has moved. Rows above it or columns left of it that
    // hold nothing are dropped, and what is left is a band.
    let Structure { below, above, .. } = c.structure;
    let (top, left) =
        (rows.start.max(cols.start.saturating_sub(above)), cols.start.max(rows.start.saturating_sub(below)));
    let structure = Structure { below: below + left - top, above: above + top - left, ..Structure::GENERAL };
    let tile = Operand { structure, ..c.block(top..rows.end, left..cols.end) };
    let sum = sum.block(top - rows.start..sum.rows, left - cols.start..sum.cols);
    // SAFETY: the caller's promise, and the band is the stored part of the tile.
    unsafe { map::finish::<T>(&tile, alpha, &sum, beta) }
}

/// One tile of a 16-bit product: panels are widened in turn, and their sum is rounded once.
unsafe fn widened_tile<T: Stored>(op: &Product, rows: Range<usize>, cols: Range<usize>) -> Result<()> {
    let (wide, depth) = (T::Wide::DTYPE, op.a.cols.min(WIDENED));
    let [sum_bytes, a_bytes, b_bytes] = [rows.len() * cols.len(), rows.len() * depth, depth * cols.len()]
        .map(|elements| (elements * wide.bytes()).next_multiple_of(64));
    // SAFETY: the caller's promise. The three parts of the scratch are disjoint, and written before they are read.
    scratch::with_bytes(sum_bytes + a_bytes + b_bytes, &mut |address| unsafe {
        let widen = |panel: Operand, at: usize| {
            let copy = Operand { structure: panel.structure, ..scratch::matrix_at(address + at as u64, wide, &panel) };
            map::copy::<T::Wide>(&copy, &panel, Threads::Caller).map(|()| copy)
        };
        let sum = scratch::matrix_at(address, wide, &general_block(&op.c, rows.clone(), cols.clone()));
        map::rescale::<T::Wide>(&sum, Factor::ZERO, Threads::Caller)?;
        for term in op.terms() {
            for (a, first) in blocks_of_rows(&term.a, rows.clone()) {
                // A structured block is no wider than the tile is high, so it is one panel.
                for along in pool::pieces(0..a.cols, WIDENED) {
                    let b =
                        widen(term.b.block(first + along.start..first + along.end, cols.clone()), sum_bytes + a_bytes)?;
                    add_block::<T::Wide>(&sum, Factor::ONE, &widen(a.block(0..a.rows, along), sum_bytes)?, &b)?;
                }
            }
        }
        finish_tile::<T>(&op.c, (rows.clone(), cols.clone()), Factor::read(op.alpha), &sum, Factor::read(op.beta))
    })
}
