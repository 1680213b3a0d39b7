//! What does the multiply-adds. A unit knows how one warp multiplies a thin slice of k, and nothing else.

mod double;
mod fma;
mod narrow;
mod single;
mod widened;

use warpblas_ptx::build::*;

pub(super) use self::double::{ComplexDouble, Double};
pub(super) use self::fma::Fma;
pub(super) use self::narrow::Narrow;
pub(super) use self::widened::WidenedReal;
use crate::parts::{Number, Precision};
use crate::tile::layout::{Anchor, Layout};

/// A warp's rows of a (side 0) or columns of b (side 1).
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub side: usize,
    pub rows: u32,
    pub layout: Layout,
}

pub(super) trait Multiplier {
    /// What a register of an input holds.
    type Word: Bits + Default;
    /// The type of the parts of a sum.
    type Sum: Precision;
    /// The type that they are stored in, and that a complex input's parts have.
    type Part: Precision;

    /// Whether it conjugates what it reads. If not, that is done in shared memory, and the block can have no feeders.
    const CONJUGATES: bool = true;

    /// The k in one slice.
    fn depth(&self) -> u32;

    /// The registers that a lane reads for each slice.
    fn words(&self, strip: Strip) -> u32 {
        strip.rows * self.depth() * strip.layout.element_bytes / size_of::<Self::Word>() as u32 / 32
    }

    /// The row and the k at which this lane reads, in the strip's first slice.
    fn first_read(&self, strip: Strip) -> [Val<u32>; 2];

    /// Reads this lane's registers for the slice whose first row and k are `corner`.
    fn read(&self, strip: Strip, anchor: Anchor, corner: [u32; 2]) -> Vec<Val<Self::Word>>;

    /// The strip's rows for which this lane has sums: the first, and the way from there to each.
    fn own_rows(&self, strip: Strip) -> (Val<u32>, Vec<u32>);

    /// Adds the products of a slice to the lane's sums, which run down its columns.
    fn multiply(&self, words: [&[Val<Self::Word>]; 2], conjugates: [Val<bool>; 2], sums: &mut [Number<Self::Sum>]);
}

/// `-value` where `condition` holds, in one integer instruction.
fn negate_if<F: Precision>(value: Val<F>, condition: Val<bool>) -> Val<F> {
    let sign = condition.select(val(1u32 << 31), 0);
    if size_of::<F>() == 4 {
        return (value.bitcast::<u32>() ^ sign).bitcast();
    }
    let [low, high] = value.split::<u32>();
    Val::join(low, high ^ sign)
}

/// Every pair of a row and a column, going down one column and up the next, so that neighbours share a register.
fn serpentine(rows: usize, cols: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..cols).flat_map(move |col| (0..rows).map(move |row| (if col % 2 == 0 { row } else { rows - 1 - row }, col)))
}
