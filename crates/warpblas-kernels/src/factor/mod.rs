//! The kernels of the factorisations: panels, tiny matrices, and the small steps around them.
//!
//! All else waits for a panel, so what counts is the time from one column to the next. Each thread keeps whole rows in
//! registers, and a column costs one exchange among the [team](Team) that shares the matrix.

mod cholesky;
mod interchange;
mod lu_column;
mod lu_panel;
mod passes;
mod pivot;
mod plan;
mod qr_panel;
mod qr_tall;
mod quotient;
mod team;
mod tiny;
mod tuning;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand, Qr};
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use self::team::Team;
pub use self::tuning::Blocking;
use crate::parts::{Matrix, MatrixArg, Precision};
use crate::variant::Family;

/// The threads of a block, unless its kernel says otherwise.
const THREADS: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Factoriser {
    job: Job,
    dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Job {
    Cholesky,
    CholeskyTiny(Team),
    LuTiny(Team),
    LuPanel(Team),
    LuColumn,
    Interchange,
    TraceSwaps,
    InterchangeTraced,
    SubstituteTiny(Team),
    Qr(Team),
    QrExpand,
    QrReconstruct,
    Densify,
    ColumnNorms,
    ZeroPivot,
}

impl Family for Factoriser {
    fn all() -> Vec<Self> {
        use Job::*;
        let of_type = |dtype| {
            let tiny =
                Team::tiny(dtype).flat_map(|team| [CholeskyTiny, LuTiny, SubstituteTiny, Qr].map(|job| job(team)));
            let panels = Team::for_lu().map(LuPanel).chain(Team::for_qr(dtype).map(Qr));
            let others = [
                Cholesky,
                LuColumn,
                Interchange,
                InterchangeTraced,
                QrExpand,
                QrReconstruct,
                Densify,
                ColumnNorms,
                ZeroPivot,
            ];
            tiny.chain(panels).chain(others).map(move |job| Self { job, dtype })
        };
        [DType::F32, DType::F64, DType::C32, DType::C64]
            .into_iter()
            .flat_map(of_type)
            .chain([Self::TRACE_SWAPS])
            .collect()
    }

    fn name(self) -> String {
        let job = match self.job {
            Job::Cholesky => "cholesky".into(),
            Job::CholeskyTiny(team) => format!("cholesky_{team}"),
            Job::LuTiny(team) | Job::LuPanel(team) => format!("lu_{team}"),
            Job::LuColumn => "lu_column".into(),
            Job::Interchange => "interchange".into(),
            Job::TraceSwaps => "trace_swaps".into(),
            Job::InterchangeTraced => "interchange_traced".into(),
            Job::SubstituteTiny(team) => format!("substitute_{team}"),
            Job::Qr(team) => format!("qr_{team}"),
            Job::QrExpand => "qr_expand".into(),
            Job::QrReconstruct => "qr_reconstruct".into(),
            Job::Densify => "densify".into(),
            Job::ColumnNorms => "column_norms".into(),
            Job::ZeroPivot => "zero_pivot".into(),
        };
        format!("{job}_{}", self.dtype)
    }

    fn build(self) -> Kernel {
        if self.dtype.real() == DType::F64 { self.build_in::<f64>() } else { self.build_in::<f32>() }
    }
}

impl Factoriser {
    const TRACE_SWAPS: Self = Self { job: Job::TraceSwaps, dtype: DType::I32 };

    fn build_in<F: Precision>(self) -> Kernel {
        let (dtype, name) = (self.dtype, self.name());
        let plain = |threads| Header::new(&name, Target::Sm75, threads);
        let shared_by = |team: Team| team.header(&name);
        match self.job {
            Job::Cholesky => kernel(plain(THREADS), |args| cholesky::body::<F>(args, dtype)),
            Job::CholeskyTiny(team) => kernel(shared_by(team), |args| tiny::cholesky::<F>(args, dtype, team)),
            Job::LuTiny(team) => kernel(shared_by(team), |args| tiny::lu::<F>(args, dtype, team)),
            Job::LuPanel(team) => kernel(shared_by(team), |args| lu_panel::body::<F>(args, dtype, team)),
            Job::LuColumn => kernel(plain(THREADS), |args| lu_column::body::<F>(args, dtype)),
            Job::Interchange => kernel(plain(THREADS), |args| interchange::short_runs::<F>(args, dtype)),
            Job::TraceSwaps => kernel(plain(THREADS), interchange::trace),
            Job::InterchangeTraced => kernel(plain(THREADS), |args| interchange::long_runs::<F>(args, dtype)),
            Job::SubstituteTiny(team) => kernel(shared_by(team), |args| tiny::substitute::<F>(args, dtype, team)),
            Job::Qr(team) => kernel(shared_by(team), |args| qr_panel::body::<F>(args, dtype, team)),
            Job::QrExpand => kernel(plain(THREADS), |args| qr_tall::expand::<F>(args, dtype)),
            Job::QrReconstruct => {
                kernel(plain(Qr::widest(dtype).pow(2) as u32), |args| qr_tall::reconstruct::<F>(args, dtype))
            }
            Job::Densify => kernel(plain(THREADS), |args| passes::densify::<F>(args, dtype)),
            Job::ColumnNorms => kernel(plain(THREADS), |args| passes::column_norms::<F>(args, dtype)),
            Job::ZeroPivot => kernel(plain(THREADS), |args| passes::zero_pivot::<F>(args, dtype)),
        }
    }
}

/// The parameters of the kernels for LU and Cholesky.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct PanelArgs {
    a: MatrixArg,
    pivots: MatrixArg,
    status: MatrixArg,
    count: i64,
    /// The number of the first column in the whole matrix.
    first: u32,
    /// Whether neighbouring threads should read down a column.
    runs_down: u32,
}

impl PanelArgs {
    fn new([a, pivots, status]: [Operand; 3], first: usize, count: usize) -> Self {
        let (count, first, runs_down) = (count as i64, first as u32, a.runs_down_columns().into());
        Self { a: a.into(), pivots: pivots.into(), status: status.into(), count, first, runs_down }
    }

    /// Keeps the first failure of a factorisation, given the panel's: its column there plus one, or zero.
    fn report(args: Param<Self>, member: Val<i64>, failure: Val<u32>) {
        let status = Matrix::in_batch(args.part(|args| &args.status), DType::I32, member).origin;
        let (first, has_failed) = (args.get(|args| &args.first), failure.ne(0));
        let is_due = Var::new(first.eq(0));
        when(first.ne(0) & has_failed, || is_due.set(status.load::<u32>().eq(0)));
        when(is_due.get(), || status.store(has_failed.select(first + failure, 0)));
    }

    /// Where the pivot of a column of the panel goes, and what it is for a row of the panel.
    fn pivot(args: Param<Self>, member: Val<i64>) -> impl Fn(Val<u32>, Val<u32>) {
        let pivots = Matrix::in_batch(args.part(|args| &args.pivots), DType::I32, member);
        move |col, row| pivots.at(col.cast(), val(0)).store(args.get(|args| &args.first) + row + 1)
    }
}
