//! From a block's sums to c, by way of shared memory.
//!
//! There the sums lose the unit's layout, so one short loop with coalesced accesses serves every unit. It is also
//! where warps that shared k have their sums added, in the order of the warps.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Matmul, Product};
use warpblas_ptx::build::*;

use super::Pipelined;
use super::groups::Window;
use crate::parts::{
    CoefficientArg, Fusion, FusionArg, Matrix, MatrixArg, Number, Pack, PackVar, Precision, Site, spaced,
};

/// Loads of c that a thread has in flight.
const BURST: u32 = 8;
/// A fused epilogue is long, and is compiled once for each of them.
const FUSED_BURST: u32 = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct OutputArg {
    c: MatrixArg,
    alpha: CoefficientArg,
    beta: CoefficientArg,
    fusion: FusionArg,
    /// Whether `fusion` has anything to do.
    is_fused: u32,
    padding: u32,
}

impl From<&Matmul> for OutputArg {
    fn from(matmul: &Matmul) -> Self {
        let (Product { alpha, beta, c, .. }, is_fused) = (matmul.product, matmul.has_epilogue().into());
        Self { c: c.into(), alpha: alpha.into(), beta: beta.into(), fusion: matmul.into(), is_fused, padding: 0 }
    }
}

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

pub(super) struct Epilogue<F> {
    kernel: Pipelined,
    arg: Param<OutputArg>,
    staging: Staging,
    memory: Shared,
    index: Val<i64>,
    /// Its type is that of the sums, whatever c's is.
    c: Matrix,
    corner: [Val<i32>; 2],
    /// The first row and column of a group. `c` ends with it.
    group_start: Option<[Val<i32>; 2]>,
    /// Alpha and beta. Integers are in the bits of an `f32`, as their sums are.
    coefficients: [Number<F>; 2],
}

/// Neighbouring elements in a column of c.
struct Target<F> {
    row: Val<i32>,
    col: Val<i32>,
    at: Global,
    is_stored: Val<bool>,
    sums: Vec<Number<F>>,
}

impl<F: Precision> Epilogue<F> {
    /// For the tile at `corner` of matrix `index`. No copy may still be on its way to `memory`.
    pub fn new(
        kernel: Pipelined,
        arg: Param<OutputArg>,
        index: Val<u32>,
        corner: [Val<i32>; 2],
        window: Option<Window>,
        memory: Shared,
    ) -> Self {
        let (dtype, index) = (kernel.dtype.scalar(), index.cast());
        let read = |coefficient| match dtype.is_integer() {
            true => Number { re: CoefficientArg::read_integer(coefficient).bitcast(), im: None },
            false => CoefficientArg::read(coefficient, dtype),
        };
        let coefficients = [arg.part(|arg| &arg.alpha), arg.part(|arg| &arg.beta)].map(read);
        let c = Matrix::in_batch(arg.part(|arg| &arg.c), dtype, index);
        let c = window.map_or(c, |Window { end, .. }| Matrix { rows: end[0].cast(), cols: end[1].cast(), ..c });
        let group_start = window.map(|window| window.start.map(Val::cast));
        Self { kernel, arg, staging: Staging::new(kernel), memory, index, c, corner, group_start, coefficients }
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
            let keeps_sums = match self.kernel.dtype.is_half() {
                true => self.arg.get(|arg| &arg.fusion.c_type).eq(DType::F32 as u32),
                false => val(true),
            };
            branch(keeps_sums, || self.update(self.c.dtype, left), || self.update(self.kernel.dtype, left));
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
                let parts: Vec<_> = sums.iter().flat_map(|sum| sum.parts()).collect();
                first.offset(col * pitch + rows[0] * self.sum_bytes()).store_vector(&parts);
            }
        }
    }

    /// Updates the columns of c from `left` on that are staged, in wide accesses if nothing stands in their way.
    fn update(&self, dtype: DType, left: Val<i32>) {
        let (c, [rows, cols]) = (&self.c, self.kernel.tile.size.map(|size| size as i32));
        let (len, [top, tile_left]) = (16 / self.sum_bytes(), self.corner);
        let bytes = len * dtype.bytes() as u32;
        let is_aligned = ((c.origin.address() | c.col_stride.cast::<u64>()).cast::<u32>() % bytes).eq(0)
            & c.row_stride.eq(dtype.bytes() as i64)
            & (c.rows.cast::<u32>() % len).eq(0);
        let is_aligned = self.group_start.map_or(is_aligned, |[row, _]| is_aligned & (row.cast::<u32>() % len).eq(0));
        let is_stored = (c.below.ne(0) | (top + rows).le(tile_left)) & (c.above.ne(0) | (tile_left + cols).le(top));
        let fuses = Pipelined::fuses(self.kernel.dtype);
        let is_plain = match dtype.is_integer() {
            true => val(false),
            false => is_aligned & is_stored & if fuses { self.arg.get(|arg| &arg.is_fused).eq(0) } else { val(true) },
        };
        let one_by_one = |targets: &[Target<F>]| match fuses {
            true => self.fuse(dtype, targets),
            false => self.accumulate(dtype, targets, Pack::least_alignment(dtype)),
        };
        branch(
            is_plain,
            || self.for_each_burst(left, len, BURST, &|targets| self.accumulate(dtype, targets, bytes as usize)),
            || self.for_each_burst(left, 1, if fuses { FUSED_BURST } else { BURST }, &one_by_one),
        );
    }

    /// Each thread has `len` rows, and some of the columns, which it gives to `finish` a few at a time.
    fn for_each_burst(&self, left: Val<i32>, len: u32, burst: u32, finish: &dyn Fn(&[Target<F>])) {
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
            let target = |(turn, at): (u32, Global)| {
                let layer = |layer: u32| self.read(staged.offset((layer * cols + turn * gap) * pitch), len);
                let add = |sums: Vec<Number<F>>, more| sums.into_iter().zip(more).map(|(a, b)| a + b).collect();
                let (col, sums) = (first + (turn * gap) as i32, (1..layers).map(layer).fold(layer(0), add));
                Target { row, col: left + col, at, is_stored: col.ge(start) & col.lt(end), sums }
            };
            finish(&Vec::from_iter((0..).zip(addresses).map(target)));
        });
    }

    /// `c = alpha sums + beta c`. All loads start before the first store.
    fn accumulate(&self, dtype: DType, targets: &[Target<F>], alignment: usize) {
        let [alpha, beta] = self.coefficients;
        let (reads, len) = (!beta.is_zero(), targets[0].sums.len());
        let fetch = |target: &Target<F>| {
            let old = PackVar::new(&Pack::zeros(dtype, len));
            when(target.is_stored & reads, || old.set(&Pack::load(dtype, len, target.at, alignment)));
            old
        };
        for (target, old) in targets.iter().zip(Vec::from_iter(targets.iter().map(fetch))) {
            let real = self.c.hermitian & target.row.eq(target.col);
            let update = |(&sum, old): (_, Number<F>)| {
                let new = alpha.scale(sum);
                Number::select(reads, new + beta.scale(old.real_if(real)), new).real_if(real)
            };
            let new =
                Pack::rounded_in_pairs(dtype, &Vec::from_iter(target.sums.iter().zip(old.get().numbers()).map(update)));
            when(target.is_stored, || new.store(target.at, alignment));
        }
    }

    /// The whole of a [`Matmul`]'s epilogue, for single elements.
    fn fuse(&self, dtype: DType, targets: &[Target<F>]) {
        let fusion = Fusion::new(self.arg.part(|arg| &arg.fusion), dtype, self.index);
        let site =
            |target: &Target<F>| Site { row: target.row.cast(), col: target.col.cast(), exists: target.is_stored };
        let sums = targets.iter().map(|target| (site(target), target.sums[0]));
        let values: Vec<_> = if dtype.is_integer() {
            let sums: Vec<_> = sums.map(|(site, sum)| (site, sum.re.bitcast())).collect();
            let values = fusion.finish_integers(self.coefficients.map(|number| number.re.bitcast()), &sums);
            values.into_iter().map(|value| Pack { dtype, len: 1, words: vec![value.bitcast()] }).collect()
        } else {
            let values = fusion.finish(self.coefficients, &Vec::from_iter(sums));
            values.into_iter().map(|value| Pack::rounded_in_pairs(dtype, &[value])).collect()
        };
        for (target, value) in targets.iter().zip(values) {
            when(target.is_stored, || value.store(target.at, dtype.bytes()));
        }
    }

    fn read(&self, at: Shared, len: u32) -> Vec<Number<F>> {
        let parts = self.sum_bytes() as usize / size_of::<F>();
        at.load_vector(len as usize * parts).chunks(parts).map(Number::from_parts).collect()
    }
}
