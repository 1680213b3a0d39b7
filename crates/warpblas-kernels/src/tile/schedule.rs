//! Which tile a block computes.
//!
//! Tiles are numbered down and then across a band of c, so those that run at the same time form a near square and
//! share their inputs in the L2 cache. A triangular c has numbers for its own squares only, each of one tile or a few.
//! With a triangular input the longest sums can come first, so that the short ones fill the gaps at the end.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Mirror, Operand, Product, Triangle};
use warpblas_ptx::build::*;

use crate::parts::{Radix, Variables};

/// Lines of tiles in a band.
pub(crate) const BAND: u32 = 8;
/// The most if there is only one round.
const LOW_BAND: u32 = 4;
/// With more tiles than this, it matters little that the last to start may be a long one.
const FEW_TILES: usize = 4096;

/// So much of an input stays in the L2 cache while c streams through it.
const CACHED_BYTES: usize = 8 << 20;

/// The tiles of one matrix.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub down: usize,
    pub across: usize,
    /// If there is one, each row has a whole number of squares.
    pub triangle: Option<Triangle>,
}

impl Grid {
    /// For a `shape` of rows and columns. With a `triangle`, that is a square on the diagonal of c.
    pub fn cover(shape: [usize; 2], [rows, cols]: [u32; 2], triangle: Option<Triangle>) -> Self {
        let down = shape[0].div_ceil(rows as usize);
        match triangle.filter(|_| rows.is_multiple_of(cols)) {
            None => Self { down, across: shape[1].div_ceil(cols as usize), triangle: None },
            triangle => Self { down, across: down * (rows / cols) as usize, triangle },
        }
    }

    pub fn of(c: &Operand, tile: [u32; 2]) -> Self {
        Self::cover([c.rows, c.cols], tile, c.structure.triangle().filter(|_| c.rows == c.cols))
    }

    pub fn tiles(self) -> usize {
        match self.triangle {
            Some(_) => (self.down + 1).saturating_mul(self.across) / 2,
            None => self.down.saturating_mul(self.across),
        }
    }
}

/// The order of the tiles of a batch, as a kernel parameter. There are under 2^31 of them.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct TileOrder {
    /// Lines of tiles, and tiles along one.
    lines: u32,
    pub length: u32,
    per_matrix: Radix,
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

impl TileOrder {
    /// In full bands, from the top.
    pub fn new(grid: Grid) -> Self {
        Self::arranged(grid, grid.triangle == Some(Triangle::Upper), false, |_| BAND)
    }

    /// For a rectangle of tiles that all run at once, each of so many `rows` and `cols`. Neighbouring blocks are quicker if they
    /// read the same data, so they get a small square, and no band is much lower than the others.
    pub fn all_at_once(grid: Grid, [rows, cols]: [u32; 2]) -> Self {
        let by_columns = grid.across * (cols as usize) < grid.down * rows as usize;
        Self::arranged(grid, by_columns, false, |lines| lines.div_ceil(lines.div_ceil(LOW_BAND)))
    }

    /// [`Self::new`], unless a triangular input gives the tiles of a rectangle sums of different lengths.
    pub fn longest_first(grid: Grid, product: &Product) -> Self {
        let zeros = |input: &Operand| input.structure.triangle().filter(|_| input.structure.mirror == Mirror::None);
        let (by_columns, backwards) = match (grid.triangle, zeros(&product.a), zeros(&product.b)) {
            (None, _, Some(triangle)) => (true, triangle == Triangle::Upper),
            (None, Some(triangle), None) => (false, triangle == Triangle::Lower),
            _ => return Self::new(grid),
        };
        // A band mixes the lengths of its lines, so it must be low for the longest sums to come first.
        let height = |lines: u32| if grid.tiles() <= FEW_TILES { (lines / BAND).clamp(1, BAND) } else { BAND };
        Self::arranged(grid, by_columns, backwards, height)
    }

    fn arranged(grid: Grid, by_columns: bool, backwards: bool, height: impl Fn(u32) -> u32) -> Self {
        let [down, across] = [grid.down, if grid.triangle.is_some() { grid.down } else { grid.across }];
        let [lines, length] = if by_columns { [across, down] } else { [down, across] }.map(|tiles| tiles as u32);
        let height = height(lines);
        Self {
            lines,
            length,
            per_matrix: Radix::new(grid.tiles() as u32),
            band: Radix::new(length * height.min(lines)),
            height: Radix::new(height),
            last_height: Radix::new((lines - 1) % height + 1),
            by_columns: by_columns.into(),
            backwards: backwards.into(),
            triangular: grid.triangle.is_some().into(),
        }
    }

    /// The matrix of the batch that has tile `number`, and the tile's row and column among those of this size.
    pub fn place(arg: Param<Self>, number: Val<u32>, [rows, cols]: [u32; 2]) -> (Val<u32>, [Val<u32>; 2]) {
        let (matrix, tile) = Radix::divide(arg.part(|arg| &arg.per_matrix), number);
        let bands = Bands::of(arg);
        let is_triangular = if rows.is_multiple_of(cols) { arg.get(|arg| &arg.triangular).ne(0) } else { val(false) };
        let (in_square, [line, along, left]) = ((rows / cols).max(1), [(); 3].map(|()| Var::<u32>::new(0)));
        let in_triangle = || {
            left.set(tile % in_square);
            [line, along].assign(bands.in_triangle(tile / in_square));
        };
        branch(is_triangular, in_triangle, || {
            let [row, column] = bands.in_rectangle(tile);
            line.set(arg.get(|arg| &arg.backwards).ne(0).select(bands.lines - 1 - row, row));
            along.set(column);
        });
        let by_columns = arg.get(|arg| &arg.by_columns).ne(0);
        let (row, col) = (by_columns.select(along.get(), line.get()), by_columns.select(line.get(), along.get()));
        (matrix, [row, is_triangular.select(col * in_square, col) + left.get()])
    }

    /// The same in fewer instructions, for a rectangle that starts with its first line.
    pub fn place_in_rectangle(arg: Param<Self>, number: Val<u32>) -> (Val<u32>, [Val<u32>; 2]) {
        let (matrix, tile) = Radix::divide(arg.part(|arg| &arg.per_matrix), number);
        let [line, along] = Bands::of(arg).in_rectangle(tile);
        let by_columns = arg.get(|arg| &arg.by_columns).ne(0);
        (matrix, [by_columns.select(along, line), by_columns.select(line, along)])
    }

    /// The row and the column of tile `number` in a group that has only some `lines` of a rectangle in the [plain](Self::new)
    /// order.
    pub fn place_in_group(arg: Param<Self>, number: Val<u32>, lines: Val<u32>) -> [Val<u32>; 2] {
        Bands { arg, lines, is_group: true }.in_rectangle(number)
    }
}

/// The order for products that memory bounds: down the columns of c, as it lies in memory. A tall c whose a
/// outgrows the cache goes across first, so that neighbouring tiles read the same of that.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct StreamingOrder {
    sides: [Radix; 2],
    is_tall: u32,
}

impl StreamingOrder {
    pub fn new([down, across]: [usize; 2], a: &Operand) -> Self {
        let is_tall = down > across && a.rows.saturating_mul(a.cols) > CACHED_BYTES / a.dtype.bytes();
        let sides = if is_tall { [across, down] } else { [down, across] }.map(|tiles| Radix::new(tiles as u32));
        Self { sides, is_tall: is_tall.into() }
    }

    /// The matrix of the batch that has tile `number`, and the tile's row and column.
    pub fn place(arg: Param<Self>, number: Val<u32>) -> (Val<u32>, [Val<u32>; 2]) {
        let (matrix, [inner, outer]) = Radix::digits(arg.part(|arg| &arg.sides), number);
        let is_tall = arg.get(|arg| &arg.is_tall).ne(0);
        (matrix, [is_tall.select(outer, inner), is_tall.select(inner, outer)])
    }
}

/// Finds a tile's line, and its place along that.
struct Bands {
    arg: Param<TileOrder>,
    lines: Val<u32>,
    /// Whether only the kernel knows those lines, and so the height of the last band.
    is_group: bool,
}

impl Bands {
    fn of(arg: Param<TileOrder>) -> Self {
        Self { arg, lines: arg.get(|arg| &arg.lines), is_group: false }
    }

    fn height(&self) -> Val<u32> {
        if self.is_group { val(BAND) } else { self.arg.get(|arg| &arg.height.value) }
    }

    /// The column and the row of a tile in the band that starts on line `top`.
    fn in_band(&self, top: Val<u32>, tile: Val<u32>) -> (Val<u32>, Val<u32>) {
        let [whole, last] = match self.is_group {
            true => [val(BAND), (self.lines % BAND).max(1)].map(|height| (tile / height, tile % height)),
            false => [self.arg.part(|arg| &arg.height), self.arg.part(|arg| &arg.last_height)]
                .map(|height| Radix::divide(height, tile)),
        };
        let is_whole = (top + self.height()).le(self.lines);
        (is_whole.select(whole.0, last.0), is_whole.select(whole.1, last.1))
    }

    fn in_rectangle(&self, tile: Val<u32>) -> [Val<u32>; 2] {
        let (band, rest) = Radix::divide(self.arg.part(|arg| &arg.band), tile);
        let top = band * self.height();
        let (column, row) = self.in_band(top, rest);
        // Odd bands start on the input that the band before has just used.
        [top + row, (band & 1).eq(0).select(column, self.arg.get(|arg| &arg.length) - 1 - column)]
    }

    /// A band is a rectangle, and then a small triangle.
    fn in_triangle(&self, tile: Val<u32>) -> [Val<u32>; 2] {
        let top = triangular_root(tile) / BAND * BAND;
        let (rest, height) = (tile - triangle(top), (self.lines - top).min(BAND));
        let (column, row) = self.in_band(top, rest);
        let beyond = rest - (top * height).min(rest);
        let corner_row = triangular_root(beyond);
        let is_left = column.lt(top);
        [top + is_left.select(row, corner_row), is_left.select(column, top + beyond - triangle(corner_row))]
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
