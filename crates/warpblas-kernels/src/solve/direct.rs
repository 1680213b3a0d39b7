//! A thread for each right-hand side, for systems too small to share out.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Triangular};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use super::divisor::Divisor;
use super::{System, SystemArg};
use crate::parts::{Number, NumberVar, Precision, Staged, Walk, in_runs, spaced};

const THREADS: u32 = 64;

/// Elements that a thread loads at once.
const LOADS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Direct {
    pub dtype: DType,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    system: SystemArg,
    /// Right-hand sides in each system, and in the whole batch.
    cols: u32,
    all_cols: u32,
}

impl Direct {
    /// The largest triangle.
    pub const ORDER: usize = 32;

    /// For at most `i32::MAX` right-hand sides in all.
    pub fn launch(self, system: &Triangular) -> Launch {
        let (cols, all_cols) = (system.b.cols as u32, (system.b.cols * system.count) as u32);
        Launch::new(all_cols.div_ceil(THREADS), &Args { system: system.into(), cols, all_cols })
    }

    pub(super) fn build<F: Precision>(self, name: String) -> Kernel {
        kernel(Header { resident_blocks: 8, ..Header::new(name, Target::Sm75, THREADS) }, |args: Param<Args>| {
            let (own, cols) = (block_index() * THREADS + thread_index(), args.get(|args| &args.cols));
            when(own.lt(args.get(|args| &args.all_cols)), || {
                let index = own / cols;
                let system = System::<F>::new(args.part(|args| &args.system), self.dtype, index);
                solve_column(&system, (own - index * cols).cast());
            });
        })
    }
}

fn solve_column<F: Precision>(system: &System<F>, col: Val<i64>) {
    let System { dtype, a, b, alpha, .. } = *system;
    let (order, top) = (a.rows.cast::<i32>(), b.origin.offset(col * b.col_stride));
    let b_at = |row: Val<i32>| top.offset(row.cast::<i64>() * b.row_stride);
    let column = Staged::<F>::allocate(dtype, Direct::ORDER as u32 * THREADS).skip(thread_index());
    let x_from = |row: Val<i32>| column.skip(row.cast::<u32>() * THREADS);
    let substitute = |row: Val<i32>| {
        let start = (row.cast::<i64>() - a.below).max(0);
        let (walk, rest) = (Walk::new(&a, row.cast(), start, val(false)), NumberVar::new(x_from(row).get(0)));
        let elements = |len| walk.take(len).into_iter().map(|at| Number::load(dtype, at).conj_if(a.conjugate));
        in_runs(start.cast(), row, LOADS, |first, len| {
            let x = x_from(first);
            rest.set((0..).zip(elements(len)).fold(rest.get(), |rest, (n, a)| (-a).mul_add(x.get(n * THREADS), rest)));
        });
        when(!a.unit_diagonal, || elements(1).for_each(|pivot| rest.set(Divisor::new(pivot).divide(rest.get()))));
        x_from(row).set(0, rest.get());
        rest.get().store(dtype, b_at(row));
    };
    branch(
        alpha.is_zero(),
        || for_range(0, order, 1, |row| Number::<F>::constant(dtype, 0.0).store(dtype, b_at(row))),
        || {
            in_runs(val(0), order, LOADS, |first, len| {
                let addresses = spaced(b_at(first), b.row_stride, len);
                let (x, values) = (x_from(first), Vec::from_iter(addresses.iter().map(|&at| Number::load(dtype, at))));
                (0..).zip(values).for_each(|(n, value)| x.set(n * THREADS, alpha.scale(value)));
            });
            for_range(0, order, 1, substitute);
        },
    );
}
