//! Section C: the routines other than gemm.

use std::rc::Rc;

use warpblas::{Element, Real, Side, Triangle, bf16};

use super::{Build, Row, Target, Work, ratios};
use crate::trial::formula::{self, Formula};
use crate::trial::{Reduction, Triangular};

/// Each size passes through `scale`, so that tests can run the rows small.
pub fn rows(scale: fn(usize) -> usize) -> Vec<Row> {
    let n = scale(8192);
    let half = row::<bf16>(
        "syrk",
        format!("{n}, against gemm"),
        sums(formula::syrk::<bf16>(n)),
        cubed(1.0, n),
        ratios(1.6, 1.95),
    );
    let levels = [level3::<f32>, level3::<f64>, level2::<f32>, level2::<f64>, level1::<f32>, level1::<f64>];
    [half].into_iter().chain(levels.into_iter().flat_map(|level| level(scale))).collect()
}

fn level3<T: Real>(scale: fn(usize) -> usize) -> Vec<Row> {
    let (large, small) = (scale(8192), scale(1024));
    let mut rows = Vec::new();
    for (n, targets) in [(large, by_type::<T>(ratios(1.8, 3.5), ratios(0.95, 1.15))), (small, ratios(0.9, 1.5))] {
        let routines = [
            ("syrk", sums(formula::syrk::<T>(n)), 1.0),
            ("syr2k", sums(formula::syr2k::<T>(n)), 2.0),
            ("symm", sums(formula::symm::<T>(n)), 2.0),
            ("trmm", in_place::<T>(lower_left(false, n, n)), 1.0),
        ];
        rows.extend(routines.map(|(name, build, factor)| row::<T>(name, n, build, cubed(factor, n), targets)));
    }
    for (side, side_name) in [(Side::Left, "left"), (Side::Right, "right")] {
        for (triangle, triangle_name) in [(Triangle::Lower, "lower"), (Triangle::Upper, "upper")] {
            let build = in_place::<T>(Triangular { side, triangle, ..lower_left(true, large, large) });
            let targets = by_type::<T>(ratios(1.8, 4.0), ratios(1.2, 1.6));
            rows.push(row::<T>(
                "trsm",
                format!("{large} {side_name} {triangle_name}"),
                build,
                cubed(1.0, large),
                targets,
            ));
        }
    }
    rows.push(row::<T>(
        "trsm",
        small,
        in_place::<T>(lower_left(true, small, small)),
        cubed(1.0, small),
        ratios(1.2, 2.5),
    ));
    let (build, work) = (in_place::<T>(lower_left(true, large, 16)), moving::<T>(triangle(large) + 2 * 16 * large));
    rows.push(row::<T>("trsm", format!("{large}x16"), build, work, ratios(2.0, 6.0)));
    rows
}

fn level2<T: Real>(scale: fn(usize) -> usize) -> Vec<Row> {
    let (n, long) = (scale(16384), scale(1 << 22));
    let streaming = [Target::RatioOrRate(0.95, 2.95e12), Target::Rate(3.0e12)];
    let mut rows = Vec::new();
    for (m, n) in [(n, n), (long, 16)] {
        for (letter, transposed) in [('N', false), ('T', true)] {
            let (build, work) = (sums(formula::gemv::<T>(m, n, transposed)), moving::<T>(m * n + m + n));
            rows.push(row::<T>("gemv", format!("{letter} {m}x{n}"), build, work, streaming));
        }
    }
    let half = triangle(n) + 2 * n;
    let routines = [
        ("ger", sums(formula::ger::<T>(n)), 2 * n * n + 2 * n, streaming),
        ("syr", sums(formula::syr::<T>(n)), 2 * triangle(n) + n, streaming),
        ("symv", sums(formula::symv::<T>(n, false)), half, by_type::<T>(ratios(1.0, 1.2), ratios(1.4, 1.85))),
        ("trmv", in_place::<T>(lower_left(false, n, 1)), half, by_type::<T>(ratios(12.0, 18.0), ratios(7.0, 9.0))),
        ("spmv", sums(formula::symv::<T>(n, true)), half, by_type::<T>(ratios(5.0, 8.0), ratios(3.3, 4.8))),
        ("trsv", in_place::<T>(lower_left(true, n, 1)), half, ratios(1.0, 2.0)),
    ];
    rows.extend(
        routines.map(|(name, build, elements, targets)| row::<T>(name, n, build, moving::<T>(elements), targets)),
    );
    // cuBLAS takes seconds over this one.
    let (build, work) = (sums(formula::gbmv::<T>(long, 15)), moving::<T>((31 + 2) * long));
    rows.push(row::<T>("gbmv", format!("{long}, 15+1+15"), build, work, [1.8e12, 2.8e12].map(Target::Rate)));
    rows
}

fn level1<T: Real>(scale: fn(usize) -> usize) -> Vec<Row> {
    let streaming = [Target::RatioOrRate(0.97, 2.95e12), Target::Rate(3.1e12)];
    let mut rows = Vec::new();
    for (n, is_long, targets) in [(scale(1 << 27), true, streaming), (scale(1 << 14), false, ratios(0.9, 1.5))] {
        let work = |passes: usize| if is_long { moving::<T>(passes * n) } else { Work::Latency };
        rows.push(row::<T>("axpy", n, sums(formula::axpy::<T>(n)), work(3), targets));
        for reduction in [Reduction::Dot, Reduction::Nrm2, Reduction::Asum, Reduction::Iamax] {
            let build: Build = Box::new(move |blas, copies| reduction.trial::<T>(blas, n, copies));
            rows.push(row::<T>(reduction.name(), n, build, work(reduction.vectors()), targets));
        }
    }
    rows
}

fn row<T: Element>(routine: &str, size: impl ToString, build: Build, work: Work, targets: [Target; 2]) -> Row {
    Row::on_device::<T>(format!("C/{routine} {} {}", T::NAME, size.to_string()), build, work, targets)
}

fn sums<T: Element>(formula: Formula<T>) -> Build {
    let formula = Rc::new(formula);
    Box::new(move |blas, copies| formula.trial(blas, copies))
}

fn in_place<T: Real>(problem: Triangular) -> Build {
    Box::new(move |blas, copies| problem.trial::<T>(blas, copies))
}

fn lower_left(solves: bool, n: usize, right_hand_sides: usize) -> Triangular {
    Triangular { solves, side: Side::Left, triangle: Triangle::Lower, n, right_hand_sides }
}

fn by_type<T: Real>(single: [Target; 2], double: [Target; 2]) -> [Target; 2] {
    if size_of::<T>() == size_of::<f32>() { single } else { double }
}

fn cubed(factor: f64, n: usize) -> Work {
    Work::Flops(factor * (n as f64).powi(3))
}

fn moving<T>(elements: usize) -> Work {
    Work::Bytes((elements * size_of::<T>()) as f64)
}

/// The elements of a triangle of order `n`.
fn triangle(n: usize) -> usize {
    n * (n + 1) / 2
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use warpblas::{Device, Handle};

    use super::*;
    use crate::bench::device_time;
    use crate::bench::rows::Method;

    #[test]
    fn every_row_passes_its_check_only_if_the_routine_runs() {
        let [cpu, emulated] = ["cpu", "emu:sm90"].map(|name| Handle::new(&Device::open(name).unwrap()).unwrap());
        for row in rows(|size| 2 * size.ilog2() as usize + 1) {
            let Method::DeviceTime { build, .. } = &row.method else {
                panic!("{} is not timed on the device", row.name)
            };
            let lines =
                device_time::measure(&mut *build(&emulated, 2).unwrap(), &emulated, &[None], None, 1, Duration::ZERO);
            assert!(matches!(lines.as_deref(), Ok([Ok(_)])), "{}: {lines:?}", row.name);

            // A dry run makes no call.
            let (mut trial, mut verdict) = (build(&cpu, 1).unwrap(), Ok(()));
            let dry_run = cpu.explain(|idle| {
                verdict = trial.check(idle);
                Ok(())
            });
            assert!(dry_run.is_ok() && verdict.is_err_and(|fault| fault.to_string().contains("wrong")), "{}", row.name);
            trial.check(&cpu).unwrap();
        }
    }

    #[test]
    fn reductions_of_vectors_that_repeat_are_checked() {
        let cpu = Handle::new(&Device::cpu()).unwrap();
        for reduction in [Reduction::Dot, Reduction::Nrm2, Reduction::Asum, Reduction::Iamax] {
            reduction.trial::<f64>(&cpu, 600_000, 1).unwrap().check(&cpu).unwrap();
        }
    }
}
