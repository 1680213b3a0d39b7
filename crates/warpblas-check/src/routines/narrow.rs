//! Moving the types that only `matmul` computes on.

use warpblas::{Handle, Layout, MatrixMut, MatrixRef, Result, Storable, Vector, e4m3, e5m2};
use warpblas_core::{DType, Mirror};

use super::all;
use crate::dice::{Dice, sweep};
use crate::expect::equal;
use crate::operand::{Operand, Placed, Role, STORAGES, Shape};
use crate::oracle::check_bits;
use crate::trial::Trial;
use crate::{Case, Context, Failure};

type Copy = fn(&Handle, &mut [Placed<'_>; 2]) -> Result<()>;

pub fn cases() -> Vec<Case> {
    [of::<i8>(48), of::<i32>(12), of::<e4m3>(12), of::<e5m2>(12)].into_iter().flatten().collect()
}

fn of<T: Storable>(trials: usize) -> [Case; 2] {
    let call: Copy = |blas, [x, y]| match y.shape().triangle {
        None => blas.copy(x.matrix::<T>()?, y.matrix_mut::<T>()?),
        Some(_) => blas.copy(x.triangle::<T>()?, y.triangle_mut::<T>()?),
    };
    [
        sweep(format!("copy/{}", T::NAME), trials, move |context, dice| copy(T::DTYPE, call, context, dice)),
        Case::new(format!("transfer/{}", T::NAME), |context| transfer::<T>(&context.handle)),
    ]
}

fn copy(dtype: DType, call: Copy, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let [rows, cols] = dice.sizes([300, 300], 1 << 14);
    let shape = match dice.below(4) {
        0 => Shape::new(dtype, rows.min(130), rows.min(130))
            .stored(dice.pick(&STORAGES), dice)
            .halved(Mirror::None, dice),
        _ => Shape::new(dtype, rows, cols),
    };
    let [mut x, y] = [("x", Role::Input), ("y", Role::Output)]
        .map(|(name, role)| Operand::new(name, role, Shape { transposed: dice.one_in(2), ..shape }, dice));
    x.fill_with_bits(dice);
    let trial = Trial::new("copy", vec![x, y]);
    trial.run(context, dice, &|blas, placed| call(blas, all(placed)), &|after| check_bits(&after[1], &after[0]))
}

/// An odd number of zeros, made anew by each replay, and a matrix that is turned on its way up and down.
fn transfer<T: Storable>(blas: &Handle) -> Result<(), Failure> {
    let (rows, cols) = (37, 71);
    let bytes: Vec<u8> = (0..rows * cols * size_of::<T>()).map(|index| (index * 7 % 251) as u8).collect();
    let (elements, by_rows) = (bytemuck::pod_collect_to_vec::<u8, T>(&bytes), Layout::row_major(rows, cols));
    let mut device = Vector::<T>::zeros(blas, 2 * rows * cols)?;
    let spread = Layout::strided(rows, cols, 2, 2 * rows as isize).with_offset(1);
    blas.upload(MatrixRef::from_slice(&elements, by_rows)?, device.view_mut().as_matrix(spread)?)?;
    let mut back = vec![T::default(); rows * cols];
    blas.download(device.view().as_matrix(spread)?, MatrixMut::from_slice(&mut back, by_rows)?)?;
    equal("whether the bytes came back", bytemuck::cast_slice::<T, u8>(&back) == bytes, true)?;

    let graph = blas.capture(|blas| {
        let mut zeros = Vector::<T>::zeros(blas, 5)?;
        let (first, second) = device.view_mut().split_at(5)?;
        blas.copy(&zeros, first)?;
        blas.copy(second.view().slice(..5)?, &mut zeros)
    })?;
    (0..2).try_for_each(|_| blas.replay(&graph))?;
    equal("the zeros", device.view().slice(..5)?.to_vec(blas)?, vec![T::default(); 5])
}
