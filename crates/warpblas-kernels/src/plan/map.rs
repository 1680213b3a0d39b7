//! Which layout and tile an elementwise operation gets.

use warpblas_core::{Batch, Coefficient, DType, Error, ErrorKind, Formula, Map, Operand, Result, Rotate, Rotation};
use warpblas_ptx::Launch;

use super::Planner;
use crate::givens::RotationSetup;
use crate::map::{Elementwise, Job, Layout, Mode, THREADS, Task, Tiling, runs_along_rows};
use crate::parts::WIDE_BYTES;
use crate::small::is_near;

const WARP: usize = 32;
/// A cache line. Warps start on one in columns so long that the slots wasted before it do not matter.
const LINE_BYTES: usize = 128;
const LONG_COLUMN_BYTES: usize = 32 * LINE_BYTES;
/// In shorter columns, too much lies at the ragged ends for wide slots to pay.
const SHORT_COLUMN_BYTES: usize = 2 * LINE_BYTES;
const SHORT_VECTOR: usize = 1 << 16;
/// A vector's threads use fewer slots until there are this many blocks for each multiprocessor.
const BLOCKS_TO_FILL: usize = 4;
/// The most blocks for each multiprocessor of a launch with an element to a thread: if its inputs run as the
/// output does, and if they run across it.
const SINGLE_BLOCKS: [usize; 2] = [24, 6];

impl Planner<'_> {
    pub(super) fn map(&mut self, Map { out, formula, count }: Map) -> Result<()> {
        let (zero, one) = (Coefficient::ZERO, Coefficient::ONE);
        let (mode, [(alpha, x), (beta, y)]) = match formula {
            Formula::Copy { x } if x.dtype == out.dtype => (Mode::Copy, [(one, x), (zero, out)]),
            Formula::Copy { x } => (Mode::ConvertFrom(x.dtype), [(one, x), (zero, out)]),
            Formula::Scale { alpha } => (Mode::Scale, [(alpha, out), (zero, out)]),
            Formula::Combine { alpha, x, beta, y } => (Mode::Sum, [(alpha, x), (beta, y)]),
            Formula::Multiply { x, y } => (Mode::Multiply, [(one, x), (one, y)]),
        };
        // An operand that is never read has no say in the layout.
        let [x, y] = [(alpha, x), (beta, y)].map(|(coefficient, input)| if coefficient == zero { out } else { input });
        self.elementwise(Job { mode, operands: arranged([out, x, y]), coefficients: [alpha, beta], count })
    }

    pub(super) fn rotate(&mut self, Rotate { x, y, rotation }: Rotate) -> Result<()> {
        let unused = [Coefficient::ZERO; 2];
        let (mode, coefficients) = match rotation {
            Rotation::Swap => (Mode::Swap, unused),
            Rotation::Plane { c, s } => (Mode::Plane, [c, s]),
            Rotation::Modified(parameters) => (Mode::Modified(parameters), unused),
            Rotation::ModifiedAt(address) => (Mode::ModifiedAt(address), unused),
        };
        let dtype = if x.dtype.is_half() { DType::F16 } else { x.dtype };
        let operands = arranged([x, y, x].map(|vector| Operand { dtype, ..vector }));
        self.elementwise(Job { mode, operands, coefficients, count: 1 })
    }

    pub(super) fn set_up_rotation(&mut self, (kernel, launch): (RotationSetup, Launch)) -> Result<()> {
        self.push(kernel, launch);
        Ok(())
    }

    /// A job whose output runs down its columns.
    pub(super) fn elementwise(&mut self, job: Job) -> Result<()> {
        let job = if matches!(job.mode, Mode::RankOne | Mode::RankTwo) { job } else { in_words(merged(job)) };
        let [out, x, y] = &job.operands;
        let task = job.mode.task(out.dtype);
        let kernel = |layout| Elementwise { task, layout, dtype: out.dtype };
        let wide = fits_wide_slots(&job);
        let turns = runs_along_rows(x) || runs_along_rows(y);
        let rounds = out.rows.saturating_mul(out.cols).div_ceil(THREADS);
        let is_small = rounds <= SINGLE_BLOCKS[usize::from(turns)] * self.gpu.multiprocessors as usize
            && self.takes(kernel(Layout::Single), true);
        let is_plain = |operand: &Operand| !operand.is_packed() && is_near(operand, 1);
        let can_run = |layout: &&Layout| match layout {
            Layout::Vector => {
                wide && out.cols == 1 && job.count == 1 && out.is_general() && out.rows / THREADS < 1 << 30
            }
            Layout::Columns => wide,
            Layout::Single => is_small && job.count == 1 && out.is_general() && job.operands.iter().all(is_plain),
            Layout::Strided => true,
            Layout::Transposing => turns,
        };
        let pays = |kernel: &Elementwise| match kernel.layout {
            Layout::Vector | Layout::Single | Layout::Strided => true,
            Layout::Columns if task == Task::Combine && can_run(&&Layout::Single) => false,
            Layout::Columns => height(out) * out.dtype.bytes() >= SHORT_COLUMN_BYTES || !has_edges(&job),
            Layout::Transposing => 4 * height(out).min(out.cols) >= kernel.side(),
        };
        let able = task.layouts().iter().filter(can_run).map(|&layout| kernel(layout));
        let best = able.clone().filter(|kernel| kernel.layout != Layout::Strided).find(pays);
        let kernel = self.choose(best.unwrap_or(kernel(Layout::Strided)), able);
        let tiling = match kernel.layout {
            Layout::Vector => Some(self.vector_tiling(kernel, &job)),
            Layout::Columns | Layout::Strided => matrix_tiling(kernel, &job),
            Layout::Single => Some(Tiling { tiles: rounds as u64, ..Tiling::default() }),
            Layout::Transposing => square_tiling(kernel, &job),
        };
        let tiling = tiling.ok_or_else(|| Error::new(ErrorKind::TooLarge, "the output's tiles overflow 64 bits"))?;
        self.push(kernel, kernel.launch(&job, tiling));
        Ok(())
    }

    fn vector_tiling(&self, kernel: Elementwise, job: &Job) -> Tiling {
        let rounds = (job.operands[0].rows / kernel.width()).div_ceil(THREADS);
        let slots = (rounds / (BLOCKS_TO_FILL * self.gpu.multiprocessors as usize)).clamp(1, kernel.slots());
        let edge_tiles = u64::from(has_edges(job));
        Tiling {
            tiles: rounds.div_ceil(slots) as u64 + edge_tiles,
            edge_tiles,
            slots: slots as u32,
            ..Tiling::default()
        }
    }
}

/// The operands, transposed if the first runs along its rows.
fn arranged(operands: [Operand; 3]) -> [Operand; 3] {
    if operands[0].runs_down_columns() { operands } else { operands.map(Operand::t) }
}

/// The same job with rows, columns and batch in the order of the output's strides, and each merged
/// with the next where no operand has a gap between them.
fn merged(job: Job) -> Job {
    let (operands, out) = (job.operands, job.operands[0]);
    let [Batch::Strided(a), Batch::Strided(b), Batch::Strided(c)] = operands.map(|operand| operand.batch) else {
        return job;
    };
    if !out.is_general() || operands.iter().any(Operand::is_packed) {
        return job;
    }
    let mut axes = [
        (out.rows, operands.map(|operand| operand.row_stride)),
        (out.cols, operands.map(|operand| operand.col_stride)),
        (job.count, [a, b, c]),
    ];
    axes.sort_unstable_by_key(|&(size, strides)| (size == 1, strides[0].unsigned_abs()));
    let (mut kept, mut used) = ([(1, [1; 3]); 3], 0);
    for (size, strides) in axes.into_iter().filter(|&(size, _)| size > 1) {
        match kept[..used].last_mut() {
            Some((inner, steps)) if steps.map(|step: isize| step.wrapping_mul(*inner as isize)) == strides => {
                *inner *= size;
            }
            _ => (kept[used], used) = ((size, strides), used + 1),
        }
    }
    let [(rows, down), (cols, across), (count, along)] = kept;
    let operands = std::array::from_fn(|index| {
        let (row_stride, col_stride, batch) = (down[index], across[index], Batch::Strided(along[index]));
        Operand { rows, cols, row_stride, col_stride, batch, ..operands[index] }
    });
    Job { operands, count, ..job }
}

/// A copy of bytes as one of `f32`, if all its columns are whole aligned words. Any other job as it is.
fn in_words(job: Job) -> Job {
    let is_words = |bytes: &Operand| {
        let whole = |steps: [isize; 3]| steps.into_iter().all(|step| step % 4 == 0);
        (bytes.dtype == DType::I8 && bytes.is_general() && bytes.row_stride == 1)
            && (bytes.address.is_multiple_of(4) && bytes.rows.is_multiple_of(4))
            && column_steps(bytes, bytes.cols, job.count).is_some_and(whole)
    };
    let words = |bytes: Operand| {
        let batch = if let Batch::Strided(stride) = bytes.batch { Batch::Strided(stride / 4) } else { bytes.batch };
        Operand { dtype: DType::F32, rows: bytes.rows / 4, col_stride: bytes.col_stride / 4, batch, ..bytes }
    };
    if job.operands.iter().all(is_words) { Job { operands: job.operands.map(words), ..job } } else { job }
}

/// The most stored elements in a column.
fn height(out: &Operand) -> usize {
    out.rows.min(out.structure.below + out.structure.above + 1)
}

/// The steps, in elements, whose multiples lead from the top of one column to the top of any other.
/// There is no telling where the matrices of a list lie.
fn column_steps(operand: &Operand, cols: usize, count: usize) -> Option<[isize; 3]> {
    let Batch::Strided(batch) = operand.batch else { return None };
    let if_many = |size: usize, step: isize| if size > 1 { step } else { 0 };
    Some([if_many(cols, operand.col_stride), operand.col_curve.into(), if_many(count, batch)])
}

/// Whether columns have no gaps, and every operand is aligned for a wide access wherever the output is.
fn fits_wide_slots(job: &Job) -> bool {
    let (out, size) = (&job.operands[0], job.operands[0].dtype.bytes());
    let Some(out_steps) = column_steps(out, out.cols, job.count) else { return false };
    let head = (out.address.wrapping_neg() as usize % WIDE_BYTES / size) as isize;
    let in_step = |operand: &Operand| {
        let bytes = operand.dtype.bytes();
        let aligned = |offset: u64| offset & (WIDE_BYTES.min(WIDE_BYTES / size * bytes) as u64 - 1) == 0;
        let agree = |(own, out): (isize, isize)| aligned(own.wrapping_sub(out).wrapping_mul(bytes as isize) as u64);
        (operand.row_stride == 1 && operand.row_curve == 0 && aligned(operand.address_at(head)))
            && column_steps(operand, out.cols, job.count)
                .is_some_and(|steps| steps.into_iter().zip(out_steps).all(agree))
    };
    // The factors of an update are read an element at a time.
    let is_factor = |index: usize| index > 0 && job.mode.task(out.dtype) == Task::Update;
    let fits = |(index, operand): (usize, &Operand)| {
        if is_factor(index) { matches!(operand.batch, Batch::Strided(_)) } else { in_step(operand) }
    };
    job.operands.iter().enumerate().all(fits)
}

/// Whether wide slots may leave elements at an end of a column.
fn has_edges(job: &Job) -> bool {
    let out = &job.operands[0];
    let whole = |elements: isize| (elements as usize).wrapping_mul(out.dtype.bytes()).is_multiple_of(WIDE_BYTES);
    let steps_whole = column_steps(out, out.cols, job.count).is_some_and(|steps| steps.into_iter().all(whole));
    let ends_whole = out.is_general() && out.address.is_multiple_of(WIDE_BYTES as u64) && whole(out.rows as isize);
    out.dtype.bytes() < WIDE_BYTES && !(steps_whole && ends_whole)
}

/// Threads for `needed` places: a power of two up to `most`, and fewer if the last tile would be mostly idle.
fn threads_for(needed: usize, most: usize) -> usize {
    let mut threads = needed.min(most).next_power_of_two();
    while threads > WARP && needed.next_multiple_of(threads) - needed > needed / 8 {
        threads /= 2;
    }
    threads
}

fn matrix_tiling(kernel: Elementwise, job: &Job) -> Option<Tiling> {
    let (out, width, slots) = (&job.operands[0], kernel.width(), kernel.slots());
    let (size, edges) = (out.dtype.bytes(), kernel.is_wide() && has_edges(job));
    let alignment = if edges && height(out) * size >= LONG_COLUMN_BYTES { LINE_BYTES } else { WIDE_BYTES };
    let slack = if edges { alignment / size - 1 } else { 0 };
    let places = ((height(out) + slack) / width).max(1);

    // Along a row, slots would leave a band; down a short column, they would break up a warp's access.
    let long = places >= WARP * slots * if out.cols < slots { 1 } else { 4 };
    // A vector that cannot fill the GPU is done soonest with one element to a thread.
    let long = long && (kernel.is_wide() || out.cols > 1 || places.saturating_mul(job.count) > SHORT_VECTOR);
    let down = kernel.task != Task::Update && (long || height(out) < out.rows);
    // Slots along a row must be so many columns apart that they have the same alignment.
    let period = match out.col_stride.trailing_zeros() {
        _ if down || width == 1 || out.cols == 1 => 1,
        _ if out.is_packed() => 2 * width,
        twos => width >> twos.min(width.ilog2()),
    };
    let [each_down, each_across] = if down { [slots, 1] } else { [1, slots] };
    let tall = threads_for(places.div_ceil(each_down).max(places.min(WARP)), THREADS / period);
    let wide = out.cols.div_ceil(each_across).clamp(period, THREADS / tall).next_power_of_two();

    let grid = [places.div_ceil(tall * each_down), out.cols.div_ceil(wide * each_across)];
    let tiles = grid[0].checked_mul(grid[1])?.checked_mul(job.count.div_ceil(THREADS / (tall * wide)))?;
    let edge_tiles = if edges { out.cols.checked_mul(job.count)?.div_ceil(THREADS / (2 * width)) } else { 0 };
    Some(Tiling {
        tiles: tiles.checked_add(edge_tiles)? as u64,
        edge_tiles: edge_tiles as u64,
        slots: slots as u32,
        slots_go_down: down.into(),
        grid: grid.map(|tiles| tiles as u64),
        thread_bits: [tall, wide].map(usize::ilog2),
        alignment: alignment as u64,
    })
}

fn square_tiling(kernel: Elementwise, job: &Job) -> Option<Tiling> {
    let (out, side) = (&job.operands[0], kernel.side());
    let grid = [out.rows.min(height(out) + side - 1), out.cols].map(|size| size.div_ceil(side) as u64);
    let tiles = grid[0].checked_mul(grid[1])?.checked_mul(job.count as u64)?;
    Some(Tiling { tiles, grid, ..Tiling::default() })
}

#[cfg(test)]
mod tests {
    use warpblas_core::{MathMode, Mirror, Op, Product, Structure, Triangle};

    use super::*;
    use crate::{Gpu, Resources, plan};

    /// The name and the blocks of the one launch that `op` must be.
    fn planned(op: Op) -> (String, u32) {
        let plan = plan(&op, Gpu::new((9, 0), 132), Resources::default()).unwrap();
        let [step] = plan.steps.as_slice() else { panic!("{} launches", plan.steps.len()) };
        (step.variant.name(), step.launch.blocks)
    }

    fn copy(x: Operand, out: Operand, count: usize) -> (String, u32) {
        planned(Op::Map(Map::copy(x, out, count)))
    }

    fn floats(address: u64, shape: [usize; 2], strides: [isize; 2]) -> Operand {
        Operand::strided(address, DType::F32, shape, strides)
    }

    #[test]
    fn matrices_and_batches_without_gaps_are_one_vector() {
        let [x, out] = [4, 1 << 40 | 4].map(|address| Operand::contiguous(address, DType::F32, 3, 5));
        let whole = |operand: Operand| floats(operand.address, [15 << 20, 1], [1, 0]);
        let vector = copy(whole(x), whole(out), 1);
        assert_eq!(vector.0, "map_combine_vector_f32");
        assert_eq!(copy(x, out, 1 << 20), vector);
        assert_eq!(copy(x.t(), out.t(), 1 << 20), vector);
    }

    #[test]
    fn the_layout_follows_strides_and_alignment() {
        let out = floats(0, [1000, 1000], [1, 1001]);
        for (x, layout) in [
            (floats(16, [1000, 1000], [1, 1005]), "columns"),
            (floats(16, [1000, 1000], [1, 1002]), "strided"),
            (floats(4, [1000, 1000], [1, 1001]), "strided"),
            (floats(0, [1000, 1000], [1, 0]), "strided"),
            (floats(0, [1000, 1000], [1001, 1]), "transposing"),
        ] {
            assert_eq!(copy(x, out, 1).0, format!("map_combine_{layout}_f32"), "{x:?}");
        }
    }

    #[test]
    fn an_operand_that_is_not_read_does_not_narrow_the_accesses() {
        let (out, x) = (floats(0, [4096, 1], [1, 0]), floats(4, [4096, 1], [3, 0]));
        let formula = Formula::Combine { alpha: Coefficient::ZERO, x, beta: Coefficient::real(2.0), y: out };
        assert_eq!(planned(Op::Map(Map { out, formula, count: 1 })).0, "map_combine_vector_f32");
    }

    #[test]
    fn thin_shapes_small_matrices_and_bands_leave_few_threads_idle() {
        let long = 1 << 20;
        let band = Structure { below: 15, above: 15, ..Structure::GENERAL };
        let padded = Operand { batch: Batch::Strided(27), ..floats(0, [4, 4], [1, 5]) };
        for (out, count, elements) in [
            (floats(0, [long, 3], [1, long as isize + 1]), 1, 3 * long),
            (floats(0, [3, long], [1, 5]), 1, 3 * long),
            (padded, long, 16 * long),
            (Operand { structure: band, ..floats(0, [long, long], [1, 30]) }, 1, 31 * long),
        ] {
            let threads = copy(out, out, count).1 as usize * THREADS;
            assert!(threads <= elements + elements / 8, "{threads} threads for {out:?}");
        }
    }

    #[test]
    fn more_tiles_than_a_grid_has_blocks_are_shared_out() {
        let out = floats(0, [1 << 50, 1], [1, 0]);
        assert_eq!(copy(out, out, 1).1, i32::MAX as u32);
    }

    #[test]
    fn a_packed_update_of_rank_two_is_one_wide_pass() {
        let c = Operand::packed(0, DType::F32, 1001, Triangle::Lower).mirrored(Mirror::Symmetric);
        let (x, one) = (floats(4, [1001, 1], [-3, 0]), Coefficient::ONE);
        let math = MathMode::Default;
        let product = Product { alpha: one, a: x, b: x.t(), beta: one, c, symmetrized: true, count: 1, math };
        assert_eq!(planned(Op::Product(product)).0, "map_update_columns_f32");
    }
}
