//! From a block's sums to c, by way of shared memory.
//!
//! There the sums lose the unit's layout, so one short loop with coalesced accesses serves every unit. It is also
//! where warps that shared k have their sums added, in the order of the warps.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::groups::Window;
use super::{Args, Pipelined};
use crate::parts::{Access, Matrix, Number, Precision, Staged, spaced, warp_index};
use crate::tile::epilogue::{Epilogue, Site, for_type, output_types};
use crate::tile::fusion::{Fusion, OutputArg, Patch, Run};
use crate::tile::split::residues::{Reduction, ReductionArg, Verdict, rows_of_word};

/// Loads of c that a thread has in flight.
const BURST: u32 = 8;
/// A fused epilogue is long, and is compiled once for each of them.
const FUSED_BURST: u32 = 4;

/// A thread's sums, which run down its columns.
pub(super) struct Share<F> {
    pub sums: Vec<Number<F>>,
    /// The first in the tile, and the way from there to each.
    pub rows: (Val<u32>, Vec<u32>),
    pub cols: (Val<u32>, Vec<u32>),
    /// Which of the warps with these rows and columns the thread is in.
    pub layer: Val<u32>,
}

/// The columns of a tile that shared memory holds at a time.
#[derive(Clone, Copy)]
pub(super) struct Staging {
    cols: u32,
    pitch: u32,
    layers: u32,
}

impl Staging {
    /// As many of the warps' columns as the ring has room for, and those of one warp at least.
    pub fn new(kernel: Pipelined) -> Self {
        let ([rows, cols], [_, across, layers]) = (kernel.tile.size, kernel.tile.warps);
        let mut staging = Self { cols, pitch: rows * kernel.dtype.scalar().bytes() as u32 + 16, layers };
        while staging.bytes() > kernel.ring_bytes() && staging.cols > cols / across {
            staging.cols /= 2;
        }
        staging
    }

    pub fn bytes(self) -> u32 {
        self.layers * self.cols * self.pitch
    }
}

/// Whether the tile at `corner` is to be computed. Only the guard of a product in residues says no.
pub(super) fn is_wanted(kernel: Pipelined, args: Param<Args>, corner: [Val<i32>; 2]) -> Val<bool> {
    if kernel.reduces {
        Reduction::is_wanted(args.part(|args| &args.reduction))
    } else if kernel.dtype.real() == DType::F64
        && !kernel.is_grouped
        && kernel.tile == Pipelined::tiles(kernel.unit, kernel.dtype)[0]
    {
        let rows = Matrix::new(args.part(|args| &args.output.c), kernel.dtype).rows;
        Verdict::leaves(args.get(|args| &args.reduction.verdict), rows, corner.map(Val::cast))
    } else {
        val(true)
    }
}

/// Asks the L2 cache for the old tile at `corner` of matrix `index`, if the launch says so.
pub(super) fn prefetch(kernel: Pipelined, args: Param<Args>, index: Val<u32>, corner: [Val<i32>; 2]) {
    let Pipelined { dtype, tile, .. } = kernel;
    when(if kernel.may_prefetch() { args.get(|args| &args.prefetches).ne(0) } else { val(false) }, || {
        let c = Matrix::in_batch(args.part(|args| &args.output.c), dtype, index.cast());
        when(c.meets(corner.map(Val::cast), tile.size), || {
            c.prefetch(corner.map(Val::cast), tile.size, thread_index(), kernel.threads());
        });
    });
}

pub(super) struct Output<F> {
    kernel: Pipelined,
    arg: Param<OutputArg>,
    reduction: Param<ReductionArg>,
    staging: Staging,
    memory: Shared,
    index: Val<i64>,
    /// Its type is that of the sums, whatever c's is.
    c: Matrix,
    corner: [Val<i32>; 2],
    /// The first row and column of a group. `c` ends with it.
    group_start: Option<[Val<i32>; 2]>,
    epilogue: Epilogue<F>,
}

/// Some runs of neighbours in the columns of c, `gap` columns apart, with their sums.
struct Burst<F> {
    corner: [Val<i32>; 2],
    gap: u32,
    sites: Vec<(Site, Vec<Number<F>>)>,
}

impl<F: Precision> Output<F> {
    /// For the tile at `corner` of matrix `index`. No copy may still be on its way to `memory`.
    pub fn new(
        kernel: Pipelined,
        args: Param<Args>,
        index: Val<u32>,
        corner: [Val<i32>; 2],
        window: Option<Window>,
        memory: Shared,
    ) -> Self {
        let (dtype, index) = (kernel.dtype.scalar(), index.cast());
        let (arg, reduction) = (args.part(|args| &args.output), args.part(|args| &args.reduction));
        let epilogue = Epilogue::new(kernel.target(), dtype, arg.part(|arg| &arg.coefficients));
        let c = Matrix::in_batch(arg.part(|arg| &arg.c), dtype, index);
        let c = window.map_or(c, |Window { end, .. }| Matrix { rows: end[0].cast(), cols: end[1].cast(), ..c });
        let group_start = window.map(|window| window.start.map(Val::cast));
        Self { kernel, arg, reduction, staging: Staging::new(kernel), memory, index, c, corner, group_start, epilogue }
    }

    fn sum_bytes(&self) -> u32 {
        self.c.dtype.bytes() as u32
    }

    pub fn store(&self, share: &Share<F>) {
        let (cols, at_once) = (self.kernel.tile.size[1], self.staging.cols);
        let pass = |left: Val<u32>| {
            sync_threads(1, self.kernel.threads());
            when((share.cols.0 - left).lt(at_once), || self.stage(share));
            sync_threads(1, self.kernel.threads());
            let left = self.corner[1] + left.cast::<i32>();
            if self.kernel.reduces {
                return self.store_residues(left);
            }
            for_type(&output_types(self.kernel.dtype), self.arg.get(|arg| &arg.fusion.c_type), |dtype| {
                self.update(dtype, left)
            });
        };
        if at_once == cols { pass(val(0)) } else { for_range(0, val(cols), at_once, pass) }
    }

    fn stage(&self, share: &Share<F>) {
        let (Staging { cols, pitch, .. }, rows) = (self.staging, &share.rows.1);
        let first =
            self.memory.offset((share.layer * cols + share.cols.0 % cols) * pitch + share.rows.0 * self.sum_bytes());
        let run = (0..16 / self.sum_bytes()).take_while(|&row| rows.get(row as usize) == Some(&row)).count();
        for (col, sums) in share.cols.1.iter().zip(share.sums.chunks(rows.len())) {
            for (rows, sums) in rows.chunks(run).zip(sums.chunks(run)) {
                Staged::at(first.offset(col * pitch + rows[0] * self.sum_bytes()), self.c.dtype).set_run(sums);
            }
        }
    }

    /// A warp turns a staged column into bytes, a word to a lane.
    fn store_residues(&self, left: Val<i32>) {
        let (c, top, rows) = (&self.c, self.corner[0], rows_of_word(lane_index()));
        let (first, end) =
            (c.at((top + (lane_index() * 4).cast::<i32>()).cast(), left.cast()), c.cols.cast::<i32>() - left);
        let end = end.max(0).cast::<u32>().min(self.staging.cols);
        Reduction::new(self.reduction).with_plane(self.index.cast(), |reduce| {
            for_range(warp_index(), end, self.kernel.threads() / 32, |col| {
                let pair = |row: Val<u32>| self.memory.offset(col * self.staging.pitch + row * 4).load_vector::<u32>(2);
                let [low, high] = [rows[0], rows[2]].map(pair);
                first.offset(col.cast::<i64>() * c.col_stride).store(reduce([low[0], low[1], high[0], high[1]]));
            });
        });
    }

    /// Updates the columns of c from `left` on that are staged, in wide accesses if nothing stands in their way.
    fn update(&self, dtype: DType, left: Val<i32>) {
        let (c, [rows, cols]) = (&self.c, self.kernel.tile.size.map(|size| size as i32));
        let (len, [top, tile_left]) = (16 / self.sum_bytes(), self.corner);
        let is_aligned = c.has_aligned_columns(dtype, len * dtype.bytes() as u32) & (c.rows.cast::<u32>() % len).eq(0);
        let is_aligned = self.group_start.map_or(is_aligned, |[row, _]| is_aligned & (row.cast::<u32>() % len).eq(0));
        let is_stored = (c.below.ne(0) | (top + rows).le(tile_left)) & (c.above.ne(0) | (tile_left + cols).le(top));
        let fuses = Pipelined::fuses(self.kernel.dtype);
        let is_bare = || if fuses { self.arg.get(|arg| &arg.fusion.is_fused).eq(0) } else { val(true) };
        let is_plain = if dtype.is_integer() { val(false) } else { is_aligned & is_stored & is_bare() };
        let in_bursts = |access: Access| {
            self.epilogue.knowing_beta(|epilogue| {
                self.for_each_burst(left, access.len as u32, BURST, &|burst| epilogue.update(access, &burst.sites));
            });
        };
        branch(
            is_plain,
            || in_bursts(Access::wide(dtype, len as usize)),
            || match fuses {
                true => self.for_each_burst(left, 1, FUSED_BURST, &|burst| self.fuse(dtype, burst)),
                false => in_bursts(Access::single(dtype)),
            },
        );
    }

    /// Each thread has `len` rows, and some of the columns, which it gives to `finish` a few at a time.
    fn for_each_burst(&self, left: Val<i32>, len: u32, burst: u32, finish: &dyn Fn(Burst<F>)) {
        let (c, Staging { cols, pitch, layers }) = (&self.c, self.staging);
        let (down, threads) = (self.kernel.tile.size[0] / len, self.kernel.threads());
        assert!(down <= threads && cols * down >= threads, "each thread has one run of rows, and some columns");
        let (own_row, gap) = (thread_index() % down * len, threads / down);
        let (row, burst) = (self.corner[0] + own_row.cast::<i32>(), (burst / layers).clamp(1, cols / gap));

        // The row's stored elements among those that are staged.
        let (all, diagonal) = ((c.cols.cast::<i32>() - left).min(cols as i32), row - left);
        let start = c.below.ne(0).select(val(0), diagonal);
        let end = row.lt(c.rows.cast::<i32>()).select(c.above.ne(0).select(all, all.min(diagonal + 1)), 0);
        let (start, end) = match self.group_start {
            Some([first_row, first_col]) => (start.max(first_col - left), row.ge(first_row).select(end, 0)),
            None => (start, end),
        };
        let line = c.at(row.cast(), left.cast());
        for_range((thread_index() / down).cast::<i32>(), end, (gap * burst) as i32, |first| {
            let addresses =
                spaced(line.offset(first.cast::<i64>() * c.col_stride), c.col_stride * i64::from(gap), burst);
            let staged = self.memory.offset(first.cast::<u32>() * pitch + own_row * self.sum_bytes());
            let site = |(turn, at): (u32, Global)| {
                let layer =
                    |layer: u32| Staged::at(staged.offset((layer * cols + turn * gap) * pitch), c.dtype).run(0, len);
                let add = |sums: Vec<Number<F>>, more| sums.into_iter().zip(more).map(|(a, b)| a + b).collect();
                let (col, sums) = (first + (turn * gap) as i32, (1..layers).map(layer).fold(layer(0), add));
                (Site { at, stored: col.ge(start) & col.lt(end), real: c.hermitian & row.eq(left + col) }, sums)
            };
            finish(Burst { corner: [row, left + first], gap, sites: (0..).zip(addresses).map(site).collect() });
        });
    }

    /// The whole of a matmul's epilogue, for single elements.
    fn fuse(&self, dtype: DType, Burst { corner, gap, sites }: Burst<F>) {
        let (&Self { epilogue, c, index, .. }, arg) = (self, self.arg.part(|arg| &arg.fusion));
        let runs = (0..).zip(sites).map(|(turn, (site, sums))| Run::new(turn * gap, [site.stored, site.real], sums));
        let patch = Patch { corner: corner.map(Val::cast), axis: 1, is_wide: false, runs: runs.collect() };
        Fusion { epilogue, arg, c, index, c_types: vec![dtype], has_options: true }.write(&patch);
    }
}
