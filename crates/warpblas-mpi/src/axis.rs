//! The arithmetic of the block-cyclic layout: which rank holds an index, and where.

use std::ops::Range;

/// The rows or the columns of a distributed matrix, dealt out in blocks along one dimension of the grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub len: usize,
    pub block: usize,
    /// Where index 0 stands on an axis whose first block is coordinate 0's. It covers both ScaLAPACK's source process
    /// and the corner of a submatrix.
    pub start: usize,
    pub dimension: Dimension,
}

/// One dimension of a grid, as a rank sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// 0 for the grid's rows, and 1 for its columns.
    pub index: usize,
    pub size: usize,
    /// This rank's coordinate.
    pub own: usize,
    /// Ranks from one coordinate to the next.
    pub stride: usize,
}

/// Consecutive indices that two axes both keep together: where they start in each one's local part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub here: usize,
    pub there: usize,
    pub len: usize,
}

impl Axis {
    /// An axis that is not dealt out.
    pub fn whole(len: usize) -> Self {
        Self { len, block: len.max(1), start: 0, dimension: Dimension { index: 0, size: 1, own: 0, stride: 0 } }
    }

    pub fn slice(self, range: Range<usize>) -> Self {
        Self { len: range.len(), start: self.start + range.start, ..self }
    }

    /// The indices from `index` on.
    pub fn tail(self, index: usize) -> Self {
        self.slice(index..self.len)
    }

    /// The coordinate that holds `index`.
    pub fn owner(&self, index: usize) -> usize {
        (self.start + index) / self.block % self.dimension.size
    }

    pub fn owns(&self, index: usize) -> bool {
        self.owner(index) == self.dimension.own
    }

    /// How many of the indices before `index` a coordinate holds.
    pub fn held_before(&self, index: usize, coordinate: usize) -> usize {
        let cycle = self.block * self.dimension.size;
        let count = |end: usize| {
            end / cycle * self.block + (end % cycle).saturating_sub(coordinate * self.block).min(self.block)
        };
        count(self.start + index) - count(self.start)
    }

    /// Where `index`, or the next one that this rank holds, is in its part.
    pub fn local(&self, index: usize) -> usize {
        self.held_before(index, self.dimension.own)
    }

    pub fn local_range(&self, range: Range<usize>) -> Range<usize> {
        self.local(range.start)..self.local(range.end)
    }

    pub fn local_len(&self) -> usize {
        self.local(self.len)
    }

    /// The index that stands at `local` in this rank's part.
    pub fn global(&self, local: usize) -> usize {
        let Dimension { size, own, .. } = self.dimension;
        let held = local + Self { start: 0, ..*self }.local(self.start);
        (held / self.block * size + own) * self.block + held % self.block - self.start
    }

    /// The indices in the same block as `index`.
    pub fn block_around(&self, index: usize) -> Range<usize> {
        let within = (self.start + index) % self.block;
        index.saturating_sub(within)..self.len.min(index + (self.block - within))
    }

    /// Whether each rank holds the same indices of both.
    pub fn is_aligned_with(&self, other: &Self) -> bool {
        let phase = |axis: &Self| (axis.block, axis.start % (axis.block * axis.dimension.size));
        self.dimension == other.dimension && (self.dimension.size == 1 || phase(self) == phase(other))
    }

    /// The indices that this rank holds, in order and in ranges that are as long as can be.
    pub fn held(self) -> impl Iterator<Item = Range<usize>> {
        let mut local = 0;
        std::iter::from_fn(move || {
            let first = (local < self.local_len()).then(|| self.global(local))?;
            let end = if self.dimension.size == 1 { self.len } else { self.block_around(first).end };
            local += end - first;
            Some(first..end)
        })
    }

    /// For each coordinate of `other`, the indices that it holds there and this rank holds here.
    pub fn shared_with(&self, other: &Self) -> Vec<Vec<Run>> {
        let mut shared = vec![Vec::<Run>::new(); other.dimension.size];
        for Range { mut start, end } in self.held() {
            while start < end {
                let (coordinate, len) = (other.owner(start), other.block_around(start).end.min(end) - start);
                let run = Run { here: self.local(start), there: other.held_before(start, coordinate), len };
                match shared[coordinate].last_mut() {
                    Some(last) if (last.here + last.len, last.there + last.len) == (run.here, run.there) => {
                        last.len += len
                    }
                    _ => shared[coordinate].push(run),
                }
                start += len;
            }
        }
        shared
    }
}

/// Cuts the indices that all the axes have into steps, each of which lies within one block of every axis.
pub fn steps(axes: &[Axis]) -> Vec<Range<usize>> {
    let step = |start: usize| {
        let end = axes.iter().map(|axis| axis.block_around(start).end).min()?;
        (start < end).then_some(start..end)
    };
    std::iter::successors(step(0), |last| step(last.end)).collect()
}

/// The length of the longest step.
pub fn widest(steps: &[Range<usize>]) -> usize {
    steps.iter().map(Range::len).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn axes(len: usize) -> impl Iterator<Item = Axis> + Clone {
        let dimensions = (1..4).flat_map(|size| (0..size).map(move |own| Dimension { index: 0, size, own, stride: 1 }));
        dimensions.flat_map(move |dimension| {
            [1, 2, 5].into_iter().flat_map(move |block| [0, 1, 7].map(|start| Axis { len, block, start, dimension }))
        })
    }

    fn listed(axis: &Axis, coordinate: usize) -> Vec<usize> {
        (0..axis.len).filter(|&index| axis.owner(index) == coordinate).collect()
    }

    #[test]
    fn local_and_global_indices_are_those_of_dealing_the_blocks_out() {
        for axis in (0..18).flat_map(axes) {
            let held = listed(&axis, axis.dimension.own);
            assert_eq!(Vec::from_iter(axis.held().flatten()), held, "{axis:?}");
            assert_eq!(axis.local_len(), held.len(), "{axis:?}");
            for (local, &global) in held.iter().enumerate() {
                assert_eq!((axis.local(global), axis.global(local)), (local, global), "{axis:?}");
            }
        }
    }

    #[test]
    fn runs_pair_every_index_with_itself() {
        for (here, there) in axes(23).flat_map(|here| axes(23).map(move |there| (here, there))) {
            let mut seen = 0;
            for (coordinate, runs) in here.shared_with(&there).iter().enumerate() {
                let (own, theirs) = (listed(&here, here.dimension.own), listed(&there, coordinate));
                runs.iter().for_each(|run| assert_eq!(own[run.here..][..run.len], theirs[run.there..][..run.len]));
                seen += runs.iter().map(|run| run.len).sum::<usize>();
            }
            assert_eq!(seen, here.local_len());
        }
    }
}
