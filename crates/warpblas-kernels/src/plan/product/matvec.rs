//! Candidates for a matrix-vector product, and how it is divided to fill the GPU.

use warpblas_core::{Batch, Operand, Product, Result};

use super::candidate::{Arithmetic, Candidate, input_priced_as};
use super::problem::{Problem, flag, terms};
use crate::cost::{Pass, Traffic, Work};
use crate::matvec::{
    Band, Direct, Form, Gather, Matvec, Method, Partials, Split, THREADS, Tiling, patch_cols, patch_rows,
};
use crate::plan::shapes::{has_aligned_columns, part_of_batch, per_grid, ranges};
use crate::plan::{Gpu, Planner};

/// Blocks for each multiprocessor that keep the memory busy.
const ENOUGH_BLOCKS: usize = 2;
/// Blocks for each multiprocessor at which the last ones to end matter little: of strips, and of the
/// tiles and bands whose edges cost more.
const STRIP_BLOCKS: usize = 16;
const TILE_BLOCKS: usize = 8;
/// Steps of a block that pay for its start and end, and steps that take longer than a second launch.
const LEAST_STEPS: usize = 2;
const MANY_STEPS: usize = 8;
/// Steps that end sooner than a second launch would, however few blocks make them.
const FEW_STEPS: usize = 5;
/// The threads down a column that a team has if the shape allows: runs of 512 bytes. And the fewest: runs of 64.
const TEAM_HEIGHT: usize = 32;
const LOWEST_TEAM: usize = 4;

/// All that decides the order of a product's sums. It holds for any part of the batch that it was made for.
#[derive(Clone, Copy, Debug)]
enum Division {
    Direct,
    Band(Band),
    Split(Form, Split),
    Tiles(Tiling),
}

impl Division {
    fn method(self) -> Method {
        match self {
            Self::Direct => Method::Direct,
            Self::Band(_) => Method::Band,
            Self::Split(form, _) => Method::Patches(form),
            Self::Tiles(_) => Method::Patches(Form::Mirrored),
        }
    }

    fn slots(self) -> usize {
        match self {
            Self::Split(_, split) if split.chunks > 1 => split.chunks as usize,
            Self::Tiles(tiling) => tiling.slots(),
            _ => 0,
        }
    }

    /// Those of one product. The direct kernel's limit is on threads, of which it has one for each output.
    fn blocks(self, y: &Operand) -> usize {
        match self {
            Self::Direct => y.rows,
            Self::Band(band) => band.blocks(),
            Self::Split(_, split) => split.strips as usize * split.chunks as usize,
            Self::Tiles(tiling) => tiling.blocks(),
        }
    }

    fn gather(self, y: &Operand) -> Option<Gather> {
        let tiling = if let Self::Tiles(tiling) = self { Some(tiling) } else { None };
        (self.slots() > 0).then(|| Gather::new(y.rows, self.slots(), tiling))
    }
}

/// Whether a problem or its transpose is a matrix times one plain column.
pub(super) fn takes(problem: &Problem) -> bool {
    let Product { a, b, c, .. } = problem.product();
    let has_vector = (c.cols == 1 && b.is_general()) || (c.rows == 1 && a.is_general());
    has_vector && c.is_general() && problem.matmul.is_plain() && problem.ends().is_none()
}

pub(super) fn list(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    let transposed = problem.product().c.cols > 1 || !problem.product().b.is_general();
    let problem = &problem.transposed_if(transposed);
    let (product, multiprocessors) = (problem.product(), gpu.multiprocessors as usize);
    let ((stored, form), count) = (Form::of(product.a), product.count);
    let height = (product.c.rows.saturating_mul(count) / (TILE_BLOCKS * multiprocessors)).max(THREADS as usize / 4);
    let aligned = is_aligned(&stored, count) && (form != Form::Columns || is_aligned(&product.b, count));
    let blocks = |each: usize| (each * multiprocessors).div_ceil(count);
    let divisions = [
        Some(match form {
            Form::Mirrored => Division::Tiles(tiling(&stored, aligned, blocks(TILE_BLOCKS))),
            _ => Division::Split(form, split(&stored, form, aligned, [ENOUGH_BLOCKS, STRIP_BLOCKS].map(blocks))),
        }),
        Band::new(stored, form, height).map(Division::Band),
        (stored.rows.max(stored.cols) <= Direct::LIMIT).then_some(Division::Direct),
    ];
    for division in divisions.into_iter().flatten() {
        let launcher =
            move |planner: &mut Planner<'_>, problem: &Problem| launch(planner, *problem.product(), division);
        all.push(Candidate {
            transposed,
            ..Candidate::new(Arithmetic::Fma, passes(division, aligned, problem, gpu), launcher)
        });
    }
}

fn passes(division: Division, aligned: bool, problem: &Problem, gpu: &Gpu) -> impl Iterator<Item = Pass> {
    let Product { a, b, c, count, .. } = problem.product();
    let pass = |method, blocks: f64, traffic, own: [f64; 12]| {
        let kernel = Matvec { dtype: a.dtype, method };
        let work = Work::new(gpu.multiprocessors, blocks, kernel.resident_blocks(), traffic, own);
        Pass::new(kernel, Matvec { dtype: input_priced_as(a), method }, work)
    };
    let (whole, slots, (stored, form)) = (problem.traffic(), division.slots() as f64, Form::of(*a));
    let sums = c.rows as f64 * *count as f64 * slots * c.dtype.scalar().bytes() as f64;
    let traffic = if slots > 0.0 { Traffic { written: sums, reread: 0.0, ..whole } } else { whole };
    let blocks = division.blocks(c) as f64 * *count as f64;
    let (terms, is_banded) = (terms(a) as f64, a.structure.is_banded());
    // The sectors that a warp of the direct kernel touches with each load.
    let apart = if form == Form::Rows && !is_banded { 1 } else { stored.col_stride.unsigned_abs() };
    let sectors = (apart.min(32) * a.dtype.bytes()).min(32) as f64;
    // A block's steps in turn, and what else makes them longer.
    let (blocks, steps, detail) = match division {
        Division::Direct => ((blocks / f64::from(Direct::THREADS)).ceil(), terms, terms * sectors),
        Division::Band(_) => (blocks, terms, c.rows as f64 / division.blocks(c) as f64),
        Division::Split(_, split) => {
            let height = 1 << split.height_log;
            let step =
                if form == Form::Rows { THREADS / height * patch_cols(a.dtype) } else { height * patch_rows(a.dtype) };
            (blocks, (terms.min(split.chunk as f64) / f64::from(step)).ceil(), f64::from(split.height_log))
        }
        Division::Tiles(tiling) => {
            let side = stored.rows.min(1 << tiling.side_log) as f64;
            (blocks, side * side.min(terms), side)
        }
    };
    let [unaligned, structured, strided] =
        [!aligned, !a.is_general(), b.row_stride != 1].map(|is_so| steps * flag(is_so));
    let (unaligned_bytes, reads) = (whole.inputs / blocks * flag(!aligned), problem.reads_c());
    let [of_columns, mirrored] =
        [Form::Columns, Form::Mirrored].map(|other| whole.inputs / blocks * flag(form == other));
    let [packed, crowded] = [flag(a.is_packed()), terms.min(64.0)].map(|share| steps * share);
    let own = [
        steps,
        detail,
        unaligned,
        structured,
        strided,
        unaligned_bytes,
        packed,
        reads,
        of_columns,
        mirrored,
        crowded,
        steps * flag(*count > 1),
    ];
    let gathering = division.gather(c).map(|gather| {
        let mut own = [0.0; 12];
        own[..3].copy_from_slice(&[slots, slots.log2(), reads]);
        pass(Method::Gather, gather.blocks() as f64 * *count as f64, Traffic { inputs: sums, ..whole }, own)
    });
    let role = if is_banded && division.method() != Method::Band { "band" } else { "" };
    [pass(division.method(), blocks, traffic, own).in_role(role)].into_iter().chain(gathering)
}

/// Runs as much of the batch at once as the grid and the scratch allow.
fn launch(planner: &mut Planner<'_>, product: Product, division: Division) -> Result<()> {
    let (stored, slots, gather) = (Form::of(product.a).0, division.slots(), division.gather(&product.c));
    let in_grid = per_grid(division.blocks(&product.c))?;
    let bytes = product.c.rows.saturating_mul(slots * product.c.dtype.scalar().bytes());
    let in_scratch = (planner.scratch_left() / 256 * 256).checked_div(bytes).unwrap_or(usize::MAX).max(1);
    let at_once = per_grid(gather.map_or(1, Gather::blocks))?.min(in_grid).min(in_scratch).min(product.count);
    let kernel = |method| Matvec { dtype: stored.dtype, method };

    planner.with_scratch(bytes * at_once, |planner, address| {
        let partials = Partials { address, slots: slots as u64 };
        for batch in ranges(product.count, at_once) {
            let (stored, part) = (stored.skip_batch(batch.start), part_of_batch(product, batch));
            let launch = match division {
                Division::Direct => Direct::launch(&part),
                Division::Band(band) => band.launch(&part, stored),
                Division::Split(_, split) => split.launch(&part, stored, partials),
                Division::Tiles(tiling) => tiling.launch(&part, stored, partials),
            };
            planner.push(kernel(division.method()), launch);
            if let Some(gather) = gather {
                planner.push(kernel(Method::Gather), gather.launch(&part, partials));
            }
        }
        Ok(())
    })
}

/// These kernels look at no address of a list, and step down even a column of one.
fn is_aligned(operand: &Operand, count: usize) -> bool {
    let is_plain = matches!(operand.batch, Batch::Strided(_)) && operand.row_stride == 1 && !operand.is_packed();
    is_plain && has_aligned_columns(operand, count)
}

/// A count for a kernel's parameters. One too large for them is too large for a grid too, and is refused there.
fn saturated(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// Strips and chunks for about `wanted` blocks. Short sums stay whole if they make `enough`.
fn split(stored: &Operand, form: Form, aligned: bool, [enough, wanted]: [usize; 2]) -> Split {
    let (dtype, threads) = (stored.dtype, THREADS as usize);
    let (rows, cols) = (patch_rows(dtype) as usize, patch_cols(dtype) as usize);
    let band = stored.structure.below.min(stored.rows) + stored.structure.above.min(stored.cols);
    // Half of a triangle's blocks are empty.
    let is_triangle = stored.structure.triangle().is_some() && band >= stored.rows.max(stored.cols) / 2;
    let [enough, wanted] = [enough, wanted].map(|blocks| blocks << usize::from(is_triangle));

    // For a team of some height: its strips, the most terms that one of them has, and the terms in a step.
    let shape = |height: usize| {
        let (down, across) = (height * rows, threads / height * cols);
        if form == Form::Rows {
            (stored.rows.div_ceil(down), stored.cols.min(band + down), across)
        } else {
            (stored.cols.div_ceil(across), stored.rows.min(band + cols + Split::column_start(dtype) as usize), down)
        }
    };
    let tallest = stored.rows.min(band + 1).div_ceil(rows).next_power_of_two().min(threads);
    let mut height = tallest.min(TEAM_HEIGHT);
    if form == Form::Rows && band < stored.cols {
        // A strip spans its own height more columns than the band has, and most of those patches are partial.
        height = height.min((tallest / 4).max(8));
    }
    // A taller team is a narrower one: for few columns, or to have more strips of them.
    let too_wide = |height: usize| threads / height * cols >= 2 * stored.cols;
    let too_few = |height: usize| {
        let (strips, terms, step) = shape(height);
        let helps = form == Form::Columns && shape(tallest).0 >= enough;
        helps && (strips < enough || (strips < wanted && terms > MANY_STEPS * step))
    };
    while height < tallest && (too_wide(height) || too_few(height)) {
        height *= 2;
    }

    let steps = |&height: &usize| shape(height).1.div_ceil(shape(height).2);
    let is_whole = |height: usize| steps(&height) <= if shape(height).0 >= enough { MANY_STEPS } else { FEW_STEPS };
    if stored.is_general() && !is_whole(height) {
        // A team with fewer outputs may spare the second launch.
        let heights = (LOWEST_TEAM.ilog2()..=tallest.ilog2()).map(|log| 1 << log);
        let quickest = heights.filter(|&height| shape(height).0 <= enough).min_by_key(steps);
        height = quickest.filter(|best| steps(best) < FEW_STEPS).unwrap_or(height);
    }

    let (strips, terms, step) = shape(height);
    let chunks = if is_whole(height) { 1 } else { (wanted / strips).max(1) };
    // While multiprocessors are idle, more blocks cost nothing.
    let least_steps = if strips.saturating_mul(terms.div_ceil(step)) <= enough { 1 } else { LEAST_STEPS };
    let chunk = terms.div_ceil(chunks).next_multiple_of(step).max(least_steps * step);
    Split {
        chunk: chunk as u64,
        chunks: terms.div_ceil(chunk) as u32,
        strips: saturated(strips),
        height_log: height.ilog2(),
        aligned: aligned.into(),
    }
}

/// The largest tiles, and so the fewest partial sums, that make `wanted` blocks with work to do.
fn tiling(stored: &Operand, aligned: bool, wanted: usize) -> Tiling {
    let band = stored.structure.below + stored.structure.above;
    let with_side = |side_log: u32| {
        let tiles = stored.rows.div_ceil(1 << side_log);
        let reach = band.div_ceil(1 << side_log).min(tiles - 1);
        Tiling { side_log, tiles: saturated(tiles), reach: saturated(reach), aligned: aligned.into() }
    };
    let side_logs = Tiling::side_logs(stored.dtype);
    let smallest = with_side(*side_logs.start());
    side_logs.rev().map(with_side).find(|tiling| tiling.blocks() / 2 >= wanted).unwrap_or(smallest)
}

#[cfg(test)]
mod tests {
    use warpblas_core::{Coefficient, DType, ErrorKind, MathMode, Mirror, Op, Structure, Triangle};

    use super::*;
    use crate::plan::fixtures::h100;
    use crate::{Plan, Resources, plan};

    fn planned(a: Operand, count: usize, scratch_limit: usize) -> Result<Plan> {
        let [b, c] = [a.cols, a.rows].map(|len| Operand::contiguous(0, a.dtype, len, 1));
        let (alpha, beta, math) = (Coefficient::ONE, Coefficient::ZERO, MathMode::Default);
        let product = Product { alpha, a, b, beta, c, symmetrized: false, count, math };
        // In 16 bits Hopper's kernel competes, whose blocks are of another kind.
        let forced = a.dtype.is_half().then_some("matvec");
        plan(&Op::Product(product), h100(), Resources { scratch_limit, forced, ..Resources::default() })
    }

    fn band(dtype: DType, n: usize, below: usize, above: usize) -> Operand {
        let structure = Structure { below, above, ..Structure::GENERAL };
        Operand { structure, ..Operand::strided(0, dtype, [n, n], [1, (below + above) as isize]) }
    }

    #[test]
    fn large_matrices_of_every_shape_fill_the_gpu_with_little_scratch() {
        for dtype in DType::ALL {
            let general = [[16384, 16384], [1 << 22, 16], [16, 1 << 22], [35783, 65133], [4096, 4096]];
            let general = general.map(|[rows, cols]| Operand::contiguous(0, dtype, rows, cols));
            let triangle = Operand::packed(0, dtype, 16384, Triangle::Lower);
            let bands = [band(dtype, 1 << 22, 15, 15), band(dtype, 1 << 20, 300, 0).mirrored(Mirror::Hermitian)];
            let all = general.into_iter().chain(bands).chain([triangle, triangle.mirrored(Mirror::Symmetric)]);
            for a in all.flat_map(|a| [a, a.t()]) {
                let plan = planned(a, 1, usize::MAX).unwrap();
                assert!(plan.steps.len() <= 2 && plan.steps[0].launch.blocks >= 132, "{a:?}");
                assert!(plan.scratch_bytes <= 64 << 20, "{a:?} takes {}", plan.scratch_bytes);
            }
        }
    }

    #[test]
    fn a_narrow_band_and_a_batch_of_tiny_matrices_are_one_launch_each() {
        let tiny = Operand::contiguous(0, DType::F64, 4, 4);
        for (a, count, name) in [(band(DType::F64, 1 << 22, 15, 15), 1, "band"), (tiny, 70000, "direct")] {
            let plan = planned(a, count, 0).unwrap();
            assert!(plan.steps.len() == 1 && plan.steps[0].variant.name().contains(name) && plan.scratch_bytes == 0);
        }
    }

    #[test]
    fn a_few_megabytes_are_one_launch_of_many_blocks() {
        let contiguous = |rows, cols| Operand::contiguous(0, DType::BF16, rows, cols);
        for a in [contiguous(5120, 512), contiguous(6144, 1280).t()] {
            let plan = planned(a, 1, usize::MAX).unwrap();
            assert!(plan.steps.len() == 1 && plan.steps[0].launch.blocks >= 132, "{a:?}");
        }
    }

    #[test]
    fn a_batch_is_cut_to_fit_the_scratch_and_the_grid() {
        let a = Operand::packed(0, DType::F32, 300, Triangle::Upper).mirrored(Mirror::Symmetric);
        let (whole, cut) = (planned(a, 10, usize::MAX).unwrap(), planned(a, 10, 10_000).unwrap());
        assert!(whole.scratch_bytes > 10_000 && cut.scratch_bytes <= 10_000);
        let blocks = |plan: &Plan| plan.steps.iter().map(|step| u64::from(step.launch.blocks)).sum::<u64>();
        assert_eq!(blocks(&whole), blocks(&cut));

        let huge = planned(Operand::contiguous(0, DType::F16, 2, 2), 1 << 32, 0).unwrap();
        assert!(huge.steps.len() > 1 && 64 * blocks(&huge) >= 1 << 33);
    }

    #[test]
    fn an_output_beyond_any_grid_is_refused() {
        let broadcast = Operand::strided(0, DType::F32, [1 << 50, 20], [0, 1]);
        let symmetric = band(DType::F32, 1 << 50, Structure::ALL, 0).mirrored(Mirror::Symmetric);
        for a in [broadcast, band(DType::F32, 1 << 50, 1, 1), symmetric] {
            assert_eq!(planned(a, 1, 0).unwrap_err().kind(), ErrorKind::TooLarge);
        }
    }
}
