//! Which parts of an output the tensor cores have left to the portable kernel.
//!
//! Split `f32` cannot carry Inf, NaN or the largest numbers, and shows it by a sum that is not finite.
//! Such a part of c is left as it was and marked, and a second launch computes the marked parts in
//! IEEE arithmetic. A mark stands for 16 lines of c, as far as one tile reaches along them.

use warpblas_ptx::build::*;

/// Lines under one mark.
pub(crate) const MARK_LINES: u32 = 16;

/// The marks of one matrix of a batch.
#[derive(Clone, Copy)]
pub(crate) struct Marks {
    first: Global,
    tiles: Val<i64>,
}

impl Marks {
    /// The memory for `count` outputs with `lines` lines of `tiles` tiles.
    pub fn bytes(lines: usize, tiles: usize, count: usize) -> usize {
        [lines.div_ceil(MARK_LINES as usize), tiles, count].into_iter().fold(4, usize::saturating_mul)
    }

    pub fn new(address: Val<u64>, lines: Val<i64>, tiles: Val<i64>, matrix: Val<i64>) -> Self {
        Self { first: Global::at(address).offset(matrix * lines.div_ceil(i64::from(MARK_LINES)) * tiles * 4), tiles }
    }

    fn at(&self, line: Val<i64>, tile: Val<i64>) -> Global {
        self.first.offset((line / i64::from(MARK_LINES) * self.tiles + tile) * 4)
    }

    pub fn set(&self, line: Val<i64>, tile: Val<i64>, marked: Val<bool>) {
        self.at(line, tile).store(marked.select(val(1u32), 0));
    }

    /// 1 or 0.
    pub fn get(&self, line: Val<i64>, tile: Val<i64>) -> Val<u32> {
        self.at(line, tile).load()
    }
}
