//! Each routine as tasks on tiles. A right side or an upper triangle is the same code on transposed or
//! reversed indices.
//!
//! The tasks of one output tile always come in the same order, which settles the bits. Only the order among
//! output tiles follows the caches.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::ops::Range;

use warpblas_core::{Coefficient, Mirror, Triangle};

use super::action::Action;
use super::view::Block;

const MINUS_ONE: Coefficient = Coefficient::real(-1.0);

/// Takes one task: what to do, and to which tiles.
pub(super) type Emit<'a> = &'a mut dyn FnMut(Action<Block>);

/// Which output tiles are worked on together, by the sides of their squares.
#[derive(Clone, Copy)]
pub(super) struct Order {
    /// The first square, which grows as a cube: that makes the most work of the few tiles that have arrived.
    pub opening: usize,
    pub group: usize,
}

/// Cuts a checked call into tasks.
pub(super) fn expand(action: Action<Block>, order: Order, emit: Emit<'_>) {
    match action {
        Action::Product { alpha, a, beta, c, .. } if alpha == Coefficient::ZERO || a.shape.cols == 0 => {
            expand(Action::Rescale { beta, x: c }, order, emit)
        }
        Action::Multiply { alpha, b, .. } | Action::Solve { alpha, b, .. } if alpha == Coefficient::ZERO => {
            expand(Action::Rescale { beta: alpha, x: b }, order, emit)
        }
        Action::Rescale { beta: Coefficient::ONE, .. } | Action::Add { alpha: Coefficient::ZERO, .. } => {}
        Action::Product { alpha, a, b, beta, c, symmetrized } => {
            product(alpha, [a, b], beta, c, symmetrized, order, emit)
        }
        Action::Multiply { alpha, a, b } => multiply(alpha, a, b, order, emit),
        Action::Solve { alpha, a, b } => solve(alpha, a, b, order, emit),
        Action::Factor { a, .. } => factor(a, order, emit),
        // An input that is a triangle has the output's, so its tile on the diagonal has all that is needed.
        Action::Copy { .. } | Action::Add { .. } | Action::Scale { .. } | Action::Rescale { .. } => {
            each_tile(action.output(), order, |i, j| emit(action.map(|block, _| block.tile(i, j))))
        }
    }
}

fn each_tile(out: Block, order: Order, mut visit: impl FnMut(usize, usize)) {
    sweep(out.grid(), 1, order, &mut |i, j, _| {
        if out.stores(i, j) {
            visit(i, j)
        }
    });
}

fn plain(alpha: Coefficient, [a, b]: [Block; 2], beta: Coefficient, c: Block) -> Action<Block> {
    Action::Product { alpha, a, b, beta, c, symmetrized: false }
}

fn product(
    alpha: Coefficient,
    [a, b]: [Block; 2],
    beta: Coefficient,
    c: Block,
    symmetrized: bool,
    order: Order,
    emit: Emit<'_>,
) {
    let mirror = c.shape.structure.mirror;
    sweep(c.grid(), a.grid()[1], order, &mut |i, j, k| {
        if !c.stores(i, j) {
            return;
        }
        let (beta, out) = (if k == 0 { beta } else { Coefficient::ONE }, c.tile(i, j));
        emit(Action::Product {
            alpha,
            a: a.tile(i, k),
            b: b.tile(k, j),
            beta,
            c: out,
            symmetrized: symmetrized && i == j,
        });
        if symmetrized && i != j {
            let alpha = if mirror == Mirror::Hermitian { alpha.conj() } else { alpha };
            let factors = [b.tile(k, i), a.tile(j, k)].map(|tile| tile.reflected(mirror));
            emit(plain(alpha, factors, Coefficient::ONE, out));
        }
    });
}

/// Numbers the rows of tiles from the top if `a` has `triangle`, and from the bottom if not.
fn counting_as(triangle: Triangle, a: Block) -> impl Fn(usize) -> usize {
    move |index| if a.shape.structure.triangle() == Some(triangle) { index } else { a.grid()[0] - 1 - index }
}

/// As for an upper triangle: a row needs those below it, and so is overwritten before they are.
fn multiply(alpha: Coefficient, a: Block, b: Block, order: Order, emit: Emit<'_>) {
    let at = counting_as(Triangle::Upper, a);
    sweep(b.grid(), a.grid()[0], order, &mut |i, j, k| {
        if k == i {
            emit(Action::Multiply { alpha, a: a.tile(at(i), at(i)), b: b.tile(at(i), j) });
        } else if k > i {
            emit(plain(alpha, [a.tile(at(i), at(k)), b.tile(at(k), j)], Coefficient::ONE, b.tile(at(i), j)));
        }
    });
}

/// As for a lower triangle. Each tile meets alpha in its first task.
fn solve(alpha: Coefficient, a: Block, b: Block, order: Order, emit: Emit<'_>) {
    let at = counting_as(Triangle::Lower, a);
    sweep(b.grid(), a.grid()[0], order, &mut |i, j, k| {
        let alpha = if k == 0 { alpha } else { Coefficient::ONE };
        if k < i {
            emit(plain(MINUS_ONE, [a.tile(at(i), at(k)), b.tile(at(k), j)], alpha, b.tile(at(i), j)));
        } else if k == i {
            emit(Action::Solve { alpha, a: a.tile(at(i), at(i)), b: b.tile(at(i), j) });
        }
    });
}

fn factor(a: Block, order: Order, emit: Emit<'_>) {
    sweep(a.grid(), a.grid()[0], order, &mut |i, j, k| match (i.cmp(&j), k.cmp(&j)) {
        (Less, _) | (_, Greater) => {}
        (Equal, Equal) => emit(Action::Factor { a: a.tile(j, j), first_column: j * a.tile_size }),
        // `x lᴴ = b`, transposed.
        (Greater, Equal) => {
            emit(Action::Solve { alpha: Coefficient::ONE, a: a.tile(j, j).conj(), b: a.tile(i, j).t() })
        }
        (_, Less) => {
            let out = a.tile(i, j).mirrored(if i == j { Mirror::Hermitian } else { Mirror::None });
            emit(plain(MINUS_ONE, [a.tile(i, k), a.tile(j, k).t().conj()], Coefficient::ONE, out))
        }
    });
}

/// Visits each `(i, j, k)` of a grid of output tiles and a depth, and never before one that is no greater in all three.
///
/// A group of output tiles goes through the whole depth, so it is loaded once, and each tile of an input serves a
/// row or column of it. The groups form ever larger squares around the opening, so that the first ones need few inputs.
fn sweep([rows, cols]: [usize; 2], depth: usize, order: Order, visit: &mut dyn FnMut(usize, usize, usize)) {
    if rows == 0 || cols == 0 {
        return;
    }
    let opened = [rows.min(order.opening), cols.min(order.opening), if order.opening > 0 { depth } else { 0 }];
    grow(opened, visit);
    let (down, across) = (rows.div_ceil(order.group), cols.div_ceil(order.group));
    let share = |index: usize, parts: usize, len: usize| -> Range<usize> {
        let bound = |index: usize| (index as u128 * len as u128 / parts as u128) as usize;
        bound(index)..bound(index + 1)
    };
    for shell in 0..down.max(across) {
        let right = (0..shell.min(down)).map(|row| (row, shell)).take_while(|_| shell < across);
        let bottom = (0..across.min(shell + 1)).map(|col| (shell, col)).take_while(|_| shell < down);
        for (row, col) in right.chain(bottom) {
            for k in 0..depth {
                for j in share(col, across, cols) {
                    share(row, down, rows).filter(|&i| i >= opened[0] || j >= opened[1]).for_each(|i| visit(i, j, k));
                }
            }
        }
    }
}

/// Visits a box of these `sides` from its corner, always adding a face along the shortest side that is not yet whole.
fn grow(sides: [usize; 3], visit: &mut dyn FnMut(usize, usize, usize)) {
    let mut reached = [0; 3];
    while let Some(axis) = (0..3).rev().filter(|&axis| reached[axis] < sides[axis]).min_by_key(|&axis| reached[axis]) {
        reached[axis] += 1;
        let face = |along: usize| (if along == axis { reached[along] - 1 } else { 0 })..reached[along];
        for k in face(2) {
            face(1).for_each(|j| face(0).for_each(|i| visit(i, j, k)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn an_empty_output_takes_no_time_whatever_the_other_sizes() {
        for (grid, opening) in [([0, 0], 0), ([0, 1 << 60], 4), ([1 << 60, 0], 4)] {
            let mut visits = 0;
            sweep(grid, 1 << 60, Order { opening, group: 2 }, &mut |_, _, _| visits += 1);
            assert_eq!(visits, 0);
        }
    }

    #[test]
    fn a_sweep_visits_everything_once_and_after_its_neighbours() {
        let orders = || (1..5).flat_map(|group| [0, 2, 5].map(|opening| Order { opening, group }));
        for (rows, cols, order) in (0..7).flat_map(|m| (0..7).flat_map(move |n| orders().map(move |by| (m, n, by)))) {
            let mut seen = HashSet::new();
            sweep([rows, cols], 3, order, &mut |i, j, k| {
                let before = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
                    .into_iter()
                    .filter_map(|[di, dj, dk]| Some((i.checked_sub(di)?, j.checked_sub(dj)?, k.checked_sub(dk)?)));
                assert!(before.into_iter().all(|neighbour| seen.contains(&neighbour)));
                assert!(i < rows && j < cols && seen.insert((i, j, k)));
            });
            assert_eq!(seen.len(), rows * cols * 3);
        }
    }
}
