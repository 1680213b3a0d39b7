//! Every routine against one process, on drawn shapes and distributions.

use warpblas::internal::driver::emulated::{Architecture, Config};
use warpblas::internal::emulated_device;
use warpblas::{Complex, Field, Result, Side, Transpose, Triangle, VectorMut, VectorRef};
use warpblas_mpi::{DistMatrix, Distribution, Grid, Options};

use crate::rig::{Dice, Setting, cpu, number, on_ranks, shapes};

const COUNTS: &[usize] = &[1, 2, 3, 4, 6];

/// Runs each routine once, with sizes that `size` draws. It returns the bytes of the results.
pub fn try_all<T: Field>(setting: Setting<'_>, dice: &mut Dice, size: fn(&mut Dice) -> usize) -> Result<Vec<u8>> {
    let (grid, blas, mut results) = (setting.grid, cpu(), Vec::<T>::new());
    let [m, n, k] = [(); 3].map(|()| size(dice));
    let roundoffs = 4.0 * (m.max(n).max(k) + 8) as f64;
    let mut scalar = || if dice.below(6) == 0 { number(dice.below(2) as f64) } else { dice.value::<T>() };
    let (alpha, beta) = (scalar(), scalar());
    let triangle = if dice.flip() { Triangle::Lower } else { Triangle::Upper };
    // An operand that must not be read is full of NaN.
    let operand = |dice: &mut Dice, size: [usize; 2], factor: T| match factor == number(0.0) {
        true => setting.pair(dice, size, &vec![number::<T>(f64::NAN); size[0] * size[1]]),
        false => setting.random(dice, size, 0.0),
    };

    let (a, b, mut c) = (operand(dice, [m, k], alpha)?, operand(dice, [k, n], alpha)?, operand(dice, [m, n], beta)?);
    let (a, b, output) = (a.views(), b.views(), c.views_mut());
    let [a, b] =
        [a, b].map(|(spread, whole)| if dice.flip() { (spread.conj(), whole.conj()) } else { (spread, whole) });
    grid.gemm(alpha, a.0, b.0, beta, output.0)?;
    blas.gemm(alpha, a.1, b.1, beta, output.1)?;
    results.extend(c.check(grid, roundoffs, "gemm")?);

    let mut c = setting.random::<T>(dice, [m, m], 0.0)?;
    let (spread, whole) = c.views_mut();
    if dice.flip() {
        grid.syrk(alpha, a.0, beta, spread.triangle(triangle))?;
        blas.syrk(alpha, a.1, beta, whole.triangle(triangle))?;
    } else {
        let [alpha, beta] = [alpha, beta].map(|scalar| number::<T::Real>(scalar.to_re_im().0));
        grid.herk(alpha, a.0, beta, spread.triangle(triangle))?;
        blas.herk(alpha, a.1, beta, whole.triangle(triangle))?;
    }
    results.extend(c.check(grid, roundoffs, "syrk or herk")?);

    let side = if dice.flip() { Side::Left } else { Side::Right };
    let order = if side == Side::Left { m } else { n };
    let small = |value: &T| T::from_c64(value.to_c64() / order as f64);
    let elements = Vec::from_iter(dice.elements([order; 2], 3.0 * order as f64).iter().map(small));
    let (a, mut b) = (setting.pair(dice, [order; 2], &elements)?, operand(dice, [m, n], alpha)?);
    let (mut a, output) = ((a.views().0.triangle(triangle), a.views().1.triangle(triangle)), b.views_mut());
    if dice.flip() {
        a = (a.0.adjoint(), a.1.adjoint());
    }
    if dice.flip() {
        a = (a.0.unit_diagonal(), a.1.unit_diagonal());
    }
    grid.trsm(side, alpha, a.0, output.0)?;
    blas.trsm(side, alpha, a.1, output.1)?;
    results.extend(b.check(grid, roundoffs, "trsm")?);

    let (mut a, mut b) = (setting.random::<T>(dice, [m, m], 2.0 * m as f64 + 2.0)?, setting.random(dice, [m, n], 0.0)?);
    grid.cholesky(a.views_mut().0.triangle(triangle))?;
    blas.cholesky(a.views_mut().1.triangle(triangle))?;
    results.extend(a.check(grid, roundoffs, "cholesky")?);
    grid.cholesky_solve(a.views().0.triangle(triangle), b.views_mut().0)?;
    blas.cholesky_solve(a.views().1.triangle(triangle), b.views_mut().1)?;
    results.extend(b.check(grid, roundoffs, "cholesky_solve")?);

    // A heavy diagonal with its rows shuffled: nearly every row moves, and yet the matrix is well conditioned.
    for cols in [k, m] {
        let mut elements = dice.elements::<T>([m, cols], 2.0 * m as f64 + 2.0);
        for row in 0..m {
            let other = dice.below(m);
            (0..cols).for_each(|col| elements.swap(col * m + row, col * m + other));
        }
        let mut a = setting.pair(dice, [m, cols], &elements)?;
        let (mut pivots, mut expected) = (vec![0; m.min(cols)], vec![0; m.min(cols)]);
        grid.lu(a.views_mut().0, &mut pivots)?;
        blas.lu(a.views_mut().1, VectorMut::from_slice(&mut expected))?;
        assert_eq!(pivots, expected, "{} on {grid:?}", a.views().0);
        results.extend(a.check(grid, roundoffs, "lu")?);
        if cols == m {
            let transpose = [Transpose::No, Transpose::Yes, Transpose::Adjoint][dice.below(3)];
            let mut b = setting.random(dice, [m, n], 0.0)?;
            grid.lu_solve(transpose, a.views().0, &pivots, b.views_mut().0)?;
            blas.lu_solve(transpose, a.views().1, VectorRef::from_slice(&pivots), b.views_mut().1)?;
            results.extend(b.check(grid, roundoffs, "lu_solve")?);
        }
    }
    Ok(bytemuck::cast_slice(&results).into())
}

type Trial = fn(Setting<'_>, &mut Dice, fn(&mut Dice) -> usize) -> Result<Vec<u8>>;
const IN_EACH_TYPE: [Trial; 4] = [try_all::<f32>, try_all::<f64>, try_all::<Complex<f32>>, try_all::<Complex<f64>>];

/// Often so small that some ranks own nothing, and sometimes nothing at all.
fn ragged(dice: &mut Dice) -> usize {
    if dice.below(4) == 0 { dice.below(4) } else { dice.below(30) }
}

#[test]
fn the_cpu_matches_one_process() {
    on_ranks(COUNTS, |world| {
        let mut dice = Dice(1);
        for (rows, cols) in shapes(world) {
            let options = Options::new().with_shape(rows, cols);
            let grid = Grid::with_options(world, if dice.flip() { options.with_column_order() } else { options })?;
            for (block, trial) in
                [None, None, Some(4)].into_iter().flat_map(|block| IN_EACH_TYPE.map(|trial| (block, trial)))
            {
                trial(Setting { grid: &grid, is_on_device: false, block }, &mut dice, ragged)?;
            }
        }
        Ok(())
    });
}

#[test]
fn emulated_gpus_match_one_process() {
    on_ranks(COUNTS, |world| {
        let shapes = shapes(world);
        let mut dice = Dice(shapes[0].1 as u64);
        for (turn, trial) in IN_EACH_TYPE.into_iter().enumerate() {
            let (rows, cols) = shapes[(turn + 1) % shapes.len()];
            let grid =
                Grid::with_options(world, Options::new().with_shape(rows, cols).with_devices("emu:sm90,emu:sm80"))?;
            assert_eq!(grid.device().to_string(), ["emu:sm90", "emu:sm80"][grid.rank() % 2]);
            let (is_on_device, block) = ((turn + rows * cols) % 2 == 0, dice.flip().then_some(5));
            trial(Setting { grid: &grid, is_on_device, block }, &mut dice, |dice| 3 + dice.below(14))?;
        }
        Ok(())
    });
}

#[test]
fn a_part_that_is_larger_than_its_gpu_goes_by_tiles() {
    on_ranks(&[2], |world| {
        // At these sizes a part and its panels take over half of the GPU, so they do not stay there.
        const BUDGET: usize = 512 << 10;
        let config = Config { architecture: Architecture::Sm80, multiprocessors: 2, memory_bytes: 2 * BUDGET, seed: 0 };
        let options = Options::new().with_shape(2, 1).with_memory(BUDGET);
        let grid = Grid::with_options(world, options.with_device(emulated_device(config).0))?;
        let setting = Setting { grid: &grid, is_on_device: false, block: Some(70) };
        try_all::<f64>(setting, &mut Dice(3), |dice| 141 + dice.below(8))?;

        // Each part of this one is larger than the whole GPU.
        let mut dice = Dice(4);
        let (a, mut c) = (setting.random::<f64>(&mut dice, [560, 2], 0.0)?, setting.random(&mut dice, [560; 2], 0.0)?);
        grid.syrk(1.0, a.views().0, 2.0, c.views_mut().0.upper())?;
        cpu().syrk(1.0, a.views().1, 2.0, c.views_mut().1.upper())?;
        c.check(&grid, 4.0, "syrk").map(drop)
    });
}

#[test]
fn the_same_grid_gives_the_same_bits() {
    on_ranks(&[4], |world| {
        let results = || {
            let grid = Grid::new(world)?;
            try_all::<f32>(Setting { grid: &grid, is_on_device: false, block: Some(16) }, &mut Dice(5), |_| 150)
        };
        assert!(results()? == results()?);
        Ok(())
    });
}

#[test]
fn a_matrix_moves_to_any_other_grid_and_block_size() {
    on_ranks(&[1, 6], |world| {
        let grids = shapes(world).into_iter().flat_map(|(rows, cols)| {
            [Options::new(), Options::new().with_column_order()]
                .map(|options| Grid::with_options(world, options.with_shape(rows, cols)))
        });
        let (grids, mut dice) = (grids.collect::<Result<Vec<_>>>()?, Dice(7));
        for _ in 0..24 {
            let [from, to] =
                [(); 2].map(|()| Setting { grid: &grids[dice.below(grids.len())], is_on_device: false, block: None });
            let size = [ragged(&mut dice), ragged(&mut dice)];
            let (source, mut target) =
                (from.random::<Complex<f32>>(&mut dice, size, 0.0)?, to.random(&mut dice, size, 0.0)?);
            to.grid.copy(source.views().0.conj(), target.views_mut().0)?;
            cpu().copy(source.views().1.conj(), target.views_mut().1)?;
            target.check(to.grid, 0.0, "copy")?;
        }

        // This one is filled and moved in several slabs.
        let ([rows, cols], grid) = ([1100, 2100], &grids[grids.len() / 2]);
        let mut a = DistMatrix::zeros(grid, Distribution::new(rows, cols, 100))?;
        grid.fill(&mut a, |row, col| (row + col * rows) as f32)?;
        let all = grid.gather(0, &a)?;
        assert_eq!(all.is_some(), grid.rank() == 0);
        assert!(all.is_none_or(|all| all.into_iter().eq((0..rows * cols).map(|index| index as f32))));
        Ok(())
    });
}

#[test]
fn messages_may_have_over_2_to_the_31_bytes() {
    on_ranks(&[2], |world| {
        // The one panel of A is sent from rank 1 to the root of its broadcast, which is rank 0.
        let (rows, depth, grid) = ((1 << 19) + 5, 1024, Grid::with_options(world, Options::new().with_shape(1, 2))?);
        let mut transposed = DistMatrix::<f32>::zeros(&grid, Distribution::new(depth, rows, rows).with_source(0, 1))?;
        let marked = [0, rows / 2, rows - 1];
        for col in marked {
            grid.fill(transposed.view_mut().block(.., col..=col), |_, _| (col % 1000 + 1) as f32)?;
        }
        let mut b = DistMatrix::zeros(&grid, Distribution::new(depth, 2, depth).with_block(depth, 1))?;
        let mut c = DistMatrix::zeros(&grid, Distribution::new(rows, 2, 1).with_block(rows, 1))?;
        grid.fill(&mut b, |_, _| 1.0)?;
        grid.gemm(1.0, transposed.t(), &b, 0.0, &mut c)?;
        assert!(grid.bytes_received() > 1 << 31);
        let expected = (0..rows).map(|row| if marked.contains(&row) { ((row % 1000 + 1) * depth) as f32 } else { 0.0 });
        assert!(c.local().host()?.iter().copied().eq(expected));
        Ok(())
    });
}
