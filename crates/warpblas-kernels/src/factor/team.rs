//! The threads that share a matrix, and how they exchange values.

use std::fmt;

use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Target};

use crate::parts::{Matrix, Number, NumberVar, Precision, spaced, warp_index};

/// Some lanes of a warp, a block, or a cluster. Row `r` belongs to thread `r % (blocks threads)` of the team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Team {
    pub blocks: u32,
    /// In each block.
    pub threads: u32,
    /// In each thread.
    pub rows: u32,
}

/// The threads of a block of tiny teams.
const TINY_BLOCK: u32 = 128;

impl Team {
    pub fn is_tiny(self) -> bool {
        self.threads <= 32
    }

    /// The most rows of its matrix.
    pub fn height(self) -> usize {
        (self.blocks * self.threads * self.rows) as usize
    }

    pub fn block_threads(self) -> u32 {
        if self.is_tiny() { TINY_BLOCK } else { self.threads }
    }

    /// The blocks of a launch for `count` matrices.
    pub fn grid(self, count: usize) -> usize {
        count.div_ceil((self.block_threads() / self.threads) as usize).saturating_mul(self.blocks as usize)
    }

    pub fn header(self, name: &str) -> Header {
        let target = if self.blocks > 1 { Target::Sm90a } else { Target::Sm75 };
        let resident_blocks = if self.block_threads() == TINY_BLOCK { 3 } else { 1 };
        Header { cluster: self.blocks, resident_blocks, ..Header::new(name, target, self.block_threads()) }
    }

    /// The number of this thread's matrix, which may be one too many in a tiny team.
    pub fn member(self) -> Val<i64> {
        let in_block = if self.is_tiny() { thread_index() / self.threads } else { val(0) };
        (block_index() / self.blocks).cast::<i64>() * i64::from(self.block_threads() / self.threads)
            + in_block.cast::<i64>()
    }

    pub fn rank(self) -> Val<u32> {
        if self.blocks > 1 { cluster_rank() } else { val(0) }
    }

    /// The numbers of this thread's rows.
    pub fn places(self) -> Vec<Val<u32>> {
        let first = self.rank() * self.threads + thread_index() % self.threads;
        (0..self.rows).map(|slot| first + slot * self.blocks * self.threads).collect()
    }

    /// Orders the memory accesses of a block or a cluster.
    #[track_caller]
    pub fn sync(self) {
        if self.blocks > 1 { sync_cluster() } else { sync_block() }
    }
}

impl fmt::Display for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            _ if self.is_tiny() => "lanes",
            Self { blocks: 1, .. } => "block",
            _ => "cluster",
        };
        write!(f, "{kind}{}", self.height())
    }
}

/// Rounds in which every block of a cluster sends something to every block.
///
/// Two barriers and two sets of places take turns. A block sends round `n + 2` only after it has had all of `n + 1`,
/// which each block sends after a `sync_block` that follows its reads of round `n`.
#[derive(Clone, Copy)]
pub(super) struct Post {
    team: Team,
    barriers: Shared,
}

impl Post {
    /// `None` unless the team is a cluster.
    pub fn open(team: Team) -> Option<Self> {
        let post = (team.blocks > 1).then(|| Self { team, barriers: Shared::allocate(16, 8) })?;
        when(thread_index().lt(2), || {
            post.barrier(thread_index()).init(1);
            fence_barrier_init();
        });
        meet_cluster();
        Some(post)
    }

    fn barrier(self, round: Val<u32>) -> Mbarrier {
        Mbarrier(self.barriers.offset(round % 2 * 8))
    }

    /// Stores a lane's values at `at` in every block. The same lane of each warp must do so, as they share the work.
    #[track_caller]
    pub fn send<T: Bits>(self, round: Val<u32>, at: Shared, values: &[Val<T>]) {
        for first in (0..self.team.blocks).step_by(self.team.threads as usize / 32) {
            self.barrier(round).send(warp_index() + first, at, values);
        }
    }

    /// Waits until all of the round's `bytes` are here.
    #[track_caller]
    pub fn receive(self, round: Val<u32>, bytes: u32) {
        when(thread_index().eq(0), || self.barrier(round).arrive_expecting(bytes));
        self.barrier(round).wait(round / 2 % 2);
    }
}

/// `len` elements of a row from column `left` on, or zeros unless `wanted`. The matrix's last column stands in for
/// those beyond it.
#[track_caller]
pub(super) fn load_row<F: Precision>(
    a: &Matrix,
    wanted: Val<bool>,
    [row, left]: [Val<u32>; 2],
    len: u32,
) -> Vec<NumberVar<F>> {
    let (values, rest) = (NumberVar::zeros(a.dtype, len), a.cols.cast::<u32>() - left);
    when(wanted, || {
        let mut at = a.at(row.cast(), left.cast());
        for (next, value) in (1u32..).zip(&values) {
            value.set(Number::load(a.dtype, at));
            at = at.offset(rest.gt(next).select(a.col_stride, 0));
        }
    });
    values
}

/// Writes `values` along a row from column `left` on, each where its number is `wanted`.
pub(super) fn store_row<F: Precision>(
    a: &Matrix,
    [row, left]: [Val<i64>; 2],
    values: &[NumberVar<F>],
    wanted: &dyn Fn(u32) -> Val<bool>,
) {
    for ((col, value), at) in (0..).zip(values).zip(spaced(a.at(row, left), a.col_stride, values.len() as u32)) {
        when(wanted(col), || value.get().store(a.dtype, at));
    }
}
