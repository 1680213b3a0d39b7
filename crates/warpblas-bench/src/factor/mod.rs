//! Factorisations of resident matrices beside NVIDIA's, one call at a time.
//!
//! Both sides store their factors as LAPACK does, so each result is checked by solving with it.

mod peers;
pub mod tiles;

use warpblas::{BatchMut, BatchRef, Handle, Layout, Real, Transpose, Vector, VectorRef};

use self::peers::Peer;
use crate::Result;
use crate::measurement::{Measurement, Missing, Outcome, alternate};
use crate::trial::{Fill, Noise};

/// The most rounds of calls that take tens of milliseconds.
const FEW_ROUNDS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Routine {
    Lu,
    Qr,
    Cholesky,
    /// From LU factors.
    Inverse,
    /// With one right-hand side. The peer factors in the matrix's own type.
    Refined,
}

#[derive(Clone, Copy)]
pub struct Problem {
    pub routine: Routine,
    pub is_single: bool,
    pub rows: usize,
    pub cols: usize,
    pub count: usize,
}

impl Problem {
    pub fn flops(&self) -> f64 {
        let (m, n) = (self.rows as f64, self.cols as f64);
        let each = match self.routine {
            Routine::Lu | Routine::Refined => n * n * (m - n / 3.0),
            Routine::Qr => 2.0 * n * n * (m - n / 3.0),
            Routine::Cholesky => n * n * n / 3.0,
            Routine::Inverse => 4.0 * n * n * n / 3.0,
        };
        each * self.count as f64
    }

    pub fn measure(self, blas: &Handle, rounds: usize) -> Outcome {
        let rounds = if self.flops() > 5e10 { rounds.min(FEW_ROUNDS) } else { rounds };
        blas.device().trim();
        if self.is_single { self.measure_in::<f32>(blas, rounds) } else { self.measure_in::<f64>(blas, rounds) }
    }

    fn measure_in<T: Real>(self, blas: &Handle, rounds: usize) -> Outcome {
        let mut data = Data::<T>::new(self, blas)?;
        let peer = Peer::new(&data).map_err(Missing::not_run)?;
        let sample = |data: &mut Data<T>, is_ours: bool| match is_ours {
            true => Ok(data.time(|data| Ok(data.run(self.routine, blas)?))?),
            false => data.time(|data| peer.call(data)).map_err(Missing::of_peer),
        };
        // The first calls load their kernels.
        let errors = [true, false].map(|is_ours| sample(&mut data, is_ours).and_then(|_| Ok(data.error()?)));
        let [ours, of_peer] = errors;
        let (errors, note) = (Some([ours?, of_peer?]), data.note.clone());
        let [ours, peer_times] = alternate(rounds, |is_ours| sample(&mut data, is_ours))?;
        // A dry run has no norms, so it would show refinement's fallback.
        let kernels =
            blas.explain(|blas| if self.routine == Routine::Refined { Ok(()) } else { data.run(self.routine, blas) })?;
        Ok(Measurement { ours, peer: peer_times, kernels, peer_kernels: vec![peer.name], errors, note })
    }
}

/// A batch by columns, without gaps, and all that its factors need.
struct Data<T> {
    problem: Problem,
    blas: Handle,
    original: Vector<T>,
    a: Vector<T>,
    /// The taus, or the inverses.
    out: Vector<T>,
    pivots: Vector<i32>,
    status: Vector<i32>,
    /// For each matrix, a right-hand side that has a solution, and room for that.
    b: Vector<T>,
    x: Vector<T>,
    note: Option<String>,
}

fn batch<T: warpblas::Storable>(all: &Vector<T>, [rows, cols, count]: [usize; 3]) -> warpblas::Result<BatchRef<'_, T>> {
    all.view().as_batch(Layout::col_major(rows, cols), count, (rows * cols) as isize)
}

fn batch_mut<T: warpblas::Storable>(
    all: &mut Vector<T>,
    [rows, cols, count]: [usize; 3],
) -> warpblas::Result<BatchMut<'_, T>> {
    all.view_mut().as_batch(Layout::col_major(rows, cols), count, (rows * cols) as isize)
}

fn number<T: Real>(value: f64) -> T {
    T::from_re_im(value, 0.0)
}

impl<T: Real> Data<T> {
    fn new(problem @ Problem { routine, rows, cols, count, .. }: Problem, blas: &Handle) -> Result<Self> {
        let noise = |operand, len| Noise::normal::<T>(operand, len, 1.0).vector::<T>(blas, len, Fill::Copies);
        let (mut original, shape) = (noise(0, rows * cols * count)?, [rows, cols, count]);
        let mut a = Vector::zeros(blas, original.len())?;
        if routine == Routine::Cholesky {
            // `g gᵀ + n I`, whose condition number is about five.
            let diagonals = Layout::strided(rows, count, rows as isize + 1, (rows * rows) as isize);
            let order = Vector::from_slice(blas, &[number::<T>(rows as f64)])?;
            blas.copy(order.view().as_matrix(Layout::strided(rows, count, 0, 0))?, a.view_mut().as_matrix(diagonals)?)?;
            let (g, one) = (batch(&original, shape)?, number::<T>(1.0));
            blas.gemm_batched(one, g.clone(), g.t(), one, batch_mut(&mut a, shape)?)?;
            std::mem::swap(&mut a, &mut original);
        }
        let (solution, mut b) = (noise(1, cols * count)?, Vector::zeros(blas, rows * count)?);
        let (one, zero, product) = (number::<T>(1.0), number::<T>(0.0), batch_mut(&mut b, [rows, 1, count])?);
        blas.gemv_batched(one, batch(&original, shape)?, batch(&solution, [cols, 1, count])?, zero, product)?;
        let out = Vector::zeros(blas, if routine == Routine::Inverse { a.len() } else { cols * count })?;
        let (pivots, status, x) =
            (Vector::zeros(blas, cols * count)?, Vector::zeros(blas, count)?, Vector::zeros(blas, b.len())?);
        Ok(Self { problem, blas: blas.clone(), original, a, out, pivots, status, b, x, note: None })
    }

    /// The shapes of the matrices, of their pivots or taus, and of their right-hand sides.
    fn shapes(&self) -> [[usize; 3]; 3] {
        let Problem { rows, cols, count, .. } = self.problem;
        [[rows, cols, count], [cols, 1, count], [rows, 1, count]]
    }

    /// The seconds that the GPU spends on `call`, from fresh inputs.
    fn time(&mut self, call: impl FnOnce(&mut Self) -> Result<()>) -> Result<f64> {
        let blas = self.blas.clone();
        blas.copy(&self.b, &mut self.x)?;
        blas.copy(&self.original, &mut self.a)?;
        if self.problem.routine == Routine::Inverse {
            self.run(Routine::Lu, &blas)?;
        }
        let start = blas.record_event()?;
        call(self)?;
        let end = blas.record_event()?;
        end.synchronize()?;
        Ok(end.elapsed_since(&start)?.as_secs_f64())
    }

    fn run(&mut self, routine: Routine, blas: &Handle) -> warpblas::Result<()> {
        let ([shape, short, _], Self { original, a, out, pivots, status, b, x, note, .. }) = (self.shapes(), self);
        match routine {
            Routine::Lu => blas.lu_batched(batch_mut(a, shape)?, batch_mut(pivots, short)?, status),
            Routine::Qr => blas.qr_batched(batch_mut(a, shape)?, batch_mut(out, short)?),
            Routine::Cholesky => blas.cholesky_batched(batch_mut(a, shape)?.lower(), status),
            Routine::Inverse => {
                blas.lu_inverse_batched(batch(a, shape)?, batch(pivots, short)?, batch_mut(out, shape)?)
            }
            Routine::Refined => {
                let solves =
                    blas.solve_refined(original.view().as_matrix(Layout::col_major(shape[0], shape[1]))?, &*b, x)?;
                *note = Some(solves.map_or("fell back".into(), |solves| format!("{solves} solves")));
                Ok(())
            }
        }
    }

    /// Solves with the last call's result, and gives the norm of the residuals over that of the right-hand sides.
    fn error(&mut self) -> Result<f64> {
        let ([shape, short, long], Self { problem, blas, original, a, out, pivots, status, b, x, .. }) =
            (self.shapes(), self);
        if let Some(info) = status.to_vec(blas)?.into_iter().find(|&info| info != 0) {
            return Err(format!("a status is {info}").into());
        }
        let (factors, one, solutions) = (batch(a, shape)?, number::<T>(1.0), batch_mut(x, long)?);
        match problem.routine {
            Routine::Lu => blas.lu_solve_batched(Transpose::No, factors, batch(pivots, short)?, solutions),
            Routine::Qr => blas.qr_solve_batched(Transpose::No, factors, batch(out, short)?, solutions),
            Routine::Cholesky => blas.cholesky_solve_batched(factors.lower(), solutions),
            Routine::Inverse => {
                blas.gemv_batched(one, batch(out, shape)?, batch(b, long)?, number::<T>(0.0), solutions)
            }
            Routine::Refined => Ok(()),
        }?;
        let mut residual = Vector::zeros(blas, b.len())?;
        blas.copy(&*b, &mut residual)?;
        let solutions = x.view().as_batch(Layout::col_major(problem.cols, 1), problem.count, problem.rows as isize)?;
        blas.gemv_batched(number::<T>(-1.0), batch(original, shape)?, solutions, one, batch_mut(&mut residual, long)?)?;
        let norm = |vector: VectorRef<'_, T>| blas.nrm2(vector).map(Into::<f64>::into);
        let (error, epsilon) = (
            norm(residual.view())? / norm(b.view())?,
            if problem.is_single { f32::EPSILON.into() } else { f64::EPSILON },
        );
        // LAPACK's bound. An inverse times a vector is not backward stable, and loses the digits of the condition
        // number too.
        let bound =
            if problem.routine == Routine::Inverse { epsilon.sqrt() } else { 15.0 * problem.cols as f64 * epsilon };
        if error <= bound { Ok(error) } else { Err(format!("the residual is {error:.1e}, above {bound:.1e}").into()) }
    }
}

#[cfg(test)]
mod tests {
    use warpblas::Device;

    use super::*;

    #[test]
    fn our_results_pass_their_check_and_unfactored_matrices_do_not() {
        let blas = Handle::new(&Device::cpu()).unwrap();
        let problems = [
            (Routine::Lu, [9, 9, 3]),
            (Routine::Qr, [40, 9, 1]),
            (Routine::Qr, [9, 9, 3]),
            (Routine::Cholesky, [9, 9, 3]),
            (Routine::Inverse, [9, 9, 3]),
            (Routine::Refined, [9, 9, 1]),
        ];
        for (routine, [rows, cols, count]) in problems {
            let mut data = Data::<f64>::new(Problem { routine, is_single: false, rows, cols, count }, &blas).unwrap();
            data.time(|_| Ok(())).unwrap();
            assert!(data.error().is_err());
            data.time(|data| Ok(data.run(routine, &blas)?)).unwrap();
            assert!(data.error().unwrap() < 1e-12);
        }
    }
}
