//! Which tile a block computes.
//!
//! Tiles are numbered down and then across a band of c, so those that run at the same time form a near square and
//! share their inputs in the L2 cache. A triangular c gets blocks for its own squares only, each of one tile or two.
//! With a triangular input the longest sums come first, and the short ones fill the gaps at the end.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Mirror, Operand, Product, Triangle};
use warpblas_ptx::build::*;

use crate::parts::Radix;

/// Lines of tiles in a band.
const BAND: u32 = 8;
/// With more tiles than this, it matters little that the last to start may be a long one.
const FEW_TILES: u32 = 4096;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct ScheduleArg {
    /// Lines of tiles, and tiles along one.
    lines: u32,
    length: u32,
    /// Blocks for one matrix.
    blocks: Radix,
    /// Tiles in a whole band of a rectangle, lines in a whole band, and lines in the last.
    band: Radix,
    height: Radix,
    last_height: Radix,
    /// Whether the lines are columns of c.
    by_columns: u32,
    /// Whether the last line comes first.
    backwards: u32,
    /// Whether each line ends at the diagonal.
    triangular: u32,
}

/// The blocks that cover one `c` with tiles of this size.
pub(super) fn blocks(c: &Operand, [rows, cols]: [u32; 2]) -> usize {
    let down = c.rows.div_ceil(rows as usize);
    match is_triangle(c) {
        true => down * (down + 1) / 2 * (rows / cols) as usize,
        false => down * c.cols.div_ceil(cols as usize),
    }
}

fn is_triangle(c: &Operand) -> bool {
    !c.structure.is_general() && c.rows == c.cols
}

impl ScheduleArg {
    pub fn new(product: &Product, size: [u32; 2]) -> Self {
        let Product { a, b, c, .. } = product;
        let zeros = |input: &Operand| input.structure.triangle().filter(|_| input.structure.mirror == Mirror::None);
        let (by_columns, backwards) = match (zeros(a), zeros(b)) {
            _ if is_triangle(c) => (c.structure.triangle() == Some(Triangle::Upper), false),
            (_, Some(triangle)) => (true, triangle == Triangle::Upper),
            (triangle, None) => (false, triangle == Some(Triangle::Lower)),
        };
        let down = c.rows.div_ceil(size[0] as usize) as u32;
        let across = if is_triangle(c) { down } else { c.cols.div_ceil(size[1] as usize) as u32 };
        let (lines, length) = if by_columns { (across, down) } else { (down, across) };
        // A band mixes the lengths of its lines, so it must be low for the longest sums to come first.
        let is_uneven = !is_triangle(c) && zeros(a).or(zeros(b)).is_some() && down * across <= FEW_TILES;
        let height = if is_uneven { (lines / BAND).clamp(1, BAND) } else { BAND };
        Self {
            lines,
            length,
            blocks: Radix::new(blocks(c, size) as u32),
            band: Radix::new(length * height),
            height: Radix::new(height),
            last_height: Radix::new((lines - 1) % height + 1),
            by_columns: by_columns.into(),
            backwards: backwards.into(),
            triangular: is_triangle(c).into(),
        }
    }

    /// This block's matrix of the output's batch, and the corner of its tile there.
    pub fn place(arg: Param<Self>, [rows, cols]: [u32; 2]) -> (Val<u32>, [Val<u32>; 2]) {
        let (matrix, tile) = Radix::divide(arg.part(|arg| &arg.blocks), block_index());
        let (lines, length) = (arg.get(|arg| &arg.lines), arg.get(|arg| &arg.length));
        let is_triangular = arg.get(|arg| &arg.triangular).ne(0);
        let [line, along] = [(); 2].map(|()| Var::<u32>::new(0));
        let band_height = arg.get(|arg| &arg.height.value);
        // The column and the row of a tile in the band that starts on line `top`.
        let in_band = |top: Val<u32>, tile: Val<u32>| {
            let [whole, last] = [arg.part(|arg| &arg.height), arg.part(|arg| &arg.last_height)]
                .map(|height| Radix::divide(height, tile));
            let is_whole = (top + band_height).le(lines);
            (is_whole.select(whole.0, last.0), is_whole.select(whole.1, last.1))
        };
        let (in_square, left) = (rows / cols, Var::<u32>::new(0));
        let in_triangle = || {
            left.set(tile % in_square);
            let tile = tile / in_square;
            let top = triangular_root(tile) / BAND * BAND;
            let (rest, height) = (tile - triangle(top), (lines - top).min(BAND));
            // The band is a rectangle, and then a small triangle.
            let (column, row) = in_band(top, rest);
            let beyond = rest - (top * height).min(rest);
            let corner_row = triangular_root(beyond);
            line.set(top + column.lt(top).select(row, corner_row));
            along.set(column.lt(top).select(column, top + beyond - triangle(corner_row)));
        };
        branch(is_triangular, in_triangle, || {
            let (band, rest) = Radix::divide(arg.part(|arg| &arg.band), tile);
            let (column, row) = in_band(band * band_height, rest);
            let row = band * band_height + row;
            line.set(arg.get(|arg| &arg.backwards).ne(0).select(lines - 1 - row, row));
            // Odd bands start on the input that the band before has just used.
            along.set((band & 1).eq(0).select(column, length - 1 - column));
        });
        let by_columns = arg.get(|arg| &arg.by_columns).ne(0);
        let (row, col) = (by_columns.select(along.get(), line.get()), by_columns.select(line.get(), along.get()));
        (matrix, [row * rows, (is_triangular.select(col * in_square, col) + left.get()) * cols])
    }
}

/// The tiles in a triangle of `side`, of which there are under 2^31.
fn triangle(side: Val<u32>) -> Val<u32> {
    (side + 1) / 2 * (side | 1)
}

/// The largest side whose triangle has at most `count` tiles.
fn triangular_root(count: Val<u32>) -> Val<u32> {
    // The nearest integer to this is the side or one more. Adding 2^23 leaves that in the low bits.
    let estimate = ((count.cast::<f32>() * 2.0 + 1.0).sqrt() - 0.25 + 8_388_608.0).bitcast::<u32>() & 0x7f_ffff;
    triangle(estimate).gt(count).select(estimate - 1, estimate)
}
