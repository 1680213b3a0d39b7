//! Debian's ScaLAPACK and warpblas, on the very same local arrays.

use warpblas::{Complex, Field, Result, Side, Transpose, Triangle};
use warpblas_mpi::{DistMut, DistRef, Grid, Options};

use crate::rig::{Dice, assert_close, on_ranks, shapes};
use crate::scalapack::{Array, Scalapack};

fn compare<T: Field>(grid: &Grid, theirs: &Scalapack, dice: &mut Dice) -> Result<()> {
    let ([m, n, k], block) = ([(); 3].map(|()| 1 + dice.below(24)), 1 + dice.below(6));
    let (source, mut own) = ([dice.below(grid.shape().0), dice.below(grid.shape().1)], Dice(grid.rank() as u64));
    let mut array = |size: [usize; 2], diagonal: f64| {
        let mut array = theirs.array::<T>(size, block, source, 3);
        let element = |row, col| T::from_c64(own.value::<T>().to_c64() + if row == col { diagonal } else { 0.0 });
        grid.fill(DistMut::from_scalapack(grid, &array.descriptor, &mut array.elements)?, element).map(|()| array)
    };
    fn input<'a, T: Field>(grid: &'a Grid, array: &'a Array<T>) -> Result<DistRef<'a, T>> {
        DistRef::from_scalapack(grid, &array.descriptor, &array.elements)
    }
    // It runs both on copies of one array, and gives what we made of it.
    type Ours<'a, T> = &'a mut dyn FnMut(DistMut<'_, T>) -> Result<()>;
    let both = |what: &str, mut array: Array<T>, ours: Ours<'_, T>, theirs: &mut dyn FnMut(&mut Array<T>)| {
        let mut expected = array.clone();
        theirs(&mut expected);
        ours(DistMut::from_scalapack(grid, &array.descriptor, &mut array.elements)?)?;
        let what = format!("{what} of {:?} on {grid:?}", array.descriptor);
        // A rank's part is compared on the scale of the whole.
        let [found, wanted] = [&array, &expected].map(|array| grid.gather(0, input(grid, array)?));
        assert_close(&found?.unwrap_or_default(), &wanted?.unwrap_or_default(), 200.0, &what);
        Ok(array)
    };

    let (alpha, beta) = (dice.value::<T>(), dice.value::<T>());
    let (a, b) = (array([k, m], 0.0)?, array([k, n], 0.0)?);
    let ours = &mut |c: DistMut<'_, T>| grid.gemm(alpha, input(grid, &a)?.adjoint(), input(grid, &b)?, beta, c);
    both("gemm", array([m, n], 0.0)?, ours, &mut |c| theirs.gemm(*b"CN", alpha, &a, &b, beta, c))?;

    let (triangle, letter) = if dice.flip() { (Triangle::Lower, b'L') } else { (Triangle::Upper, b'U') };
    let ours = &mut |c: DistMut<'_, T>| grid.syrk(alpha, input(grid, &a)?, beta, c.triangle(triangle));
    both("syrk", array([k, k], 0.0)?, ours, &mut |c| theirs.syrk(letter, alpha, &a, beta, c))?;

    let ours = &mut |a: DistMut<'_, T>| grid.cholesky(a.triangle(triangle));
    let factor = both("cholesky", array([m, m], 50.0)?, ours, &mut |a| theirs.potrf(letter, a))?;
    let ours = &mut |b: DistMut<'_, T>| grid.cholesky_solve(input(grid, &factor)?.triangle(triangle), b);
    both("cholesky_solve", array([m, n], 0.0)?, ours, &mut |b| theirs.potrs(letter, &factor, b))?;
    let ours = &mut |b: DistMut<'_, T>| grid.trsm(Side::Right, alpha, input(grid, &factor)?.triangle(triangle), b);
    both("trsm", array([n, m], 0.0)?, ours, &mut |b| theirs.trsm_on_the_right(letter, alpha, &factor, b))?;

    let (mut pivots, mut expected) = (vec![0; m], Vec::new());
    let factors =
        both("lu", array([m, m], 0.0)?, &mut |a| grid.lu(a, &mut pivots), &mut |a| expected = theirs.getrf(a))?;
    let local = Vec::from_iter(input(grid, &factors)?.local_rows().flatten().map(|row| pivots[row]));
    assert_eq!(local, expected[..local.len()]);
    let ours = &mut |b: DistMut<'_, T>| grid.lu_solve(Transpose::No, input(grid, &factors)?, &pivots, b);
    both("lu_solve", array([m, n], 0.0)?, ours, &mut |b| theirs.getrs(&factors, &expected, b)).map(drop)
}

#[test]
fn results_agree_on_the_same_arrays() {
    on_ranks(&[1, 2, 3, 4, 6], |world| {
        let mut dice = Dice(11);
        for (rows, cols) in shapes(world) {
            let (by_columns, options) = (dice.flip(), Options::new().with_shape(rows, cols));
            let grid = Grid::with_options(world, if by_columns { options.with_column_order() } else { options })?;
            let theirs = Scalapack::open([rows, cols], by_columns).expect("this test needs libscalapack-openmpi-dev");
            for compare in [compare::<f32>, compare::<f64>, compare::<Complex<f32>>, compare::<Complex<f64>>] {
                compare(&grid, &theirs, &mut dice)?;
            }
        }
        Ok(())
    });
}
