//! The launches for each step of a factorisation.

use bytemuck::Pod;
use warpblas_core::{
    Cholesky, Coefficient, DType, Error, ErrorKind, FactorStep, Factoring, Interchange, Lu, MathMode, Op, Operand, Qr,
    Result, Structure, Substitute, Triangle, Triangular,
};
use warpblas_ptx::Launch;

use super::team::Team;
use super::tuning::FEWEST_TRACED;
use super::{Factoriser, Job, PanelArgs, THREADS, interchange, lu_column, passes, qr_panel, qr_tall, tiny};
use crate::plan::Planner;

impl Planner<'_> {
    pub(crate) fn factor(&mut self, Factoring { step, count }: Factoring) -> Result<()> {
        let mut steps = Steps { dtype: step.summary().1.dtype, count, planner: self };
        match step {
            FactorStep::Cholesky(op) => steps.cholesky(op),
            FactorStep::Lu(op) => steps.lu(op),
            FactorStep::Interchange(op) => steps.interchange(op),
            FactorStep::Substitute(op) => steps.substitute(op),
            FactorStep::Qr(op) => steps.qr(op),
            FactorStep::Densify { x, out } => {
                let [a, out] = if out.runs_down_columns() { [x, out] } else { [x.t(), out.t()] };
                steps.pass(Job::Densify, [a, out], out.rows * out.cols.div_ceil(passes::TOGETHER))
            }
            FactorStep::ColumnNorms { a, out } => steps.pass(Job::ColumnNorms, [a, out], a.cols.saturating_mul(32)),
            FactorStep::ZeroPivot { a, status } => {
                let order = 0..a.rows.min(a.cols);
                steps.pass(Job::ZeroPivot, [a.block(order.clone(), order), status], 32)
            }
        }
    }
}

struct Steps<'a, 'b> {
    planner: &'a mut Planner<'b>,
    dtype: DType,
    count: usize,
}

impl Steps<'_, '_> {
    fn launch(&mut self, job: Job, blocks: usize, args: &impl Pod) -> Result<()> {
        let Ok(blocks) = i32::try_from(blocks) else {
            return Err(Error::new(ErrorKind::TooLarge, "the batch has more parts than a GPU has blocks"));
        };
        self.planner.push(Factoriser { job, dtype: self.dtype }, Launch::new(blocks as u32, args));
        Ok(())
    }

    /// The blocks of a launch that has so many for each matrix.
    fn each(&self, blocks: usize) -> usize {
        blocks.saturating_mul(self.count)
    }

    fn is_forced(&self, job: Job) -> bool {
        self.planner.is_forced(Factoriser { job, dtype: self.dtype })
    }

    /// The smallest of the teams that hold so many rows, unless another is forced. `None` stands for the `fallback`.
    fn team(
        &self,
        teams: impl Iterator<Item = Team>,
        rows: usize,
        job: fn(Team) -> Job,
        fallback: Job,
    ) -> Option<Team> {
        let gpu = self.planner.gpu;
        let able: Vec<_> = teams.filter(|team| rows <= team.height() && team.runs_on(gpu)).collect();
        let forced = able.iter().find(|&&team| self.is_forced(job(team)));
        forced.or_else(|| able.iter().find(|team| team.fits(gpu) && !self.is_forced(fallback))).copied()
    }

    /// Lends workspace for a batch of matrices of this shape.
    fn with_matrices(
        &mut self,
        dtype: DType,
        [rows, cols]: [usize; 2],
        body: impl FnOnce(&mut Steps<'_, '_>, Operand) -> Result<()>,
    ) -> Result<()> {
        let (bytes, own, count) = (self.each(rows * cols).saturating_mul(dtype.bytes()), self.dtype, self.count);
        self.planner.with_scratch(bytes, |planner, address| {
            body(&mut Steps { planner, dtype: own, count }, Operand::contiguous(address, dtype, rows, cols))
        })
    }

    fn cholesky(&mut self, Cholesky { a, first, status }: Cholesky) -> Result<()> {
        let args = PanelArgs::new([a, Operand::absent(DType::I32), status], first, self.count);
        match Team::tiny(self.dtype).find(|team| a.rows <= team.height()) {
            Some(team) => self.launch(Job::CholeskyTiny(team), team.grid(self.count), &args),
            None => self.launch(Job::Cholesky, self.count, &args),
        }
    }

    fn lu(&mut self, op: Lu) -> Result<()> {
        let (a, job) = (op.panel(), |team: Team| if team.is_tiny() { Job::LuTiny(team) } else { Job::LuPanel(team) });
        let args = PanelArgs::new([a, op.pivots, op.status], op.first, self.count);
        let team = self.team(Team::tiny(self.dtype).chain(Team::for_lu()), a.rows, job, Job::LuColumn);
        match team {
            Some(team) => self.launch(job(team), team.grid(self.count), &args),
            None => self.lu_by_columns(args, &a),
        }?;
        // Only a tiny team puts its rows where they belong.
        let done = if team.is_some_and(Team::is_tiny) { op.skip..op.skip + a.cols } else { 0..0 };
        let unswapped = [0..done.start, done.end..op.a.cols].into_iter().filter(|cols| !cols.is_empty());
        unswapped.map(|cols| op.interchange(cols)).try_for_each(|swaps| self.interchange(swaps))
    }

    fn lu_by_columns(&mut self, panel: PanelArgs, a: &Operand) -> Result<()> {
        let blocks = a.rows.div_ceil(THREADS as usize).min(THREADS as usize);
        self.with_matrices(DType::I32, [a.rows, 1], |steps, positions| {
            steps.with_matrices(DType::I8, [lu_column::CLAIM_BYTES * blocks, 2], |steps, claims| {
                let halves = [0, steps.each(claims.rows)].map(|offset| claims.address + offset as u64);
                (0..=a.cols).try_for_each(|col| {
                    let (positions, claims) = (positions.address, [halves[col % 2], halves[1 - col % 2]]);
                    let args = lu_column::Args { panel, positions, claims, blocks: blocks as u32, col: col as u32 };
                    steps.launch(Job::LuColumn, steps.each(blocks), &args)
                })
            })
        })
    }

    fn interchange(&mut self, Interchange { a, first, pivots, undoes }: Interchange) -> Result<()> {
        let args = |traced: Operand, blocks: usize| interchange::Args {
            a: a.into(),
            pivots: pivots.into(),
            traced: traced.into(),
            first: first as i64,
            undoes: undoes.into(),
            blocks: blocks as u32,
        };
        let is_long = pivots.rows >= FEWEST_TRACED && a.runs_down_columns();
        if !is_long && !self.is_forced(Job::InterchangeTraced) {
            let blocks = a.cols.div_ceil(interchange::COLUMNS as usize);
            return self.launch(Job::Interchange, self.each(blocks), &args(Operand::absent(DType::I32), blocks));
        }
        self.with_matrices(DType::I32, [pivots.rows, 2], |steps, traced| {
            let (blocks, count) = (pivots.rows.div_ceil(interchange::RUN as usize), steps.count);
            let mut tracing = Steps { planner: steps.planner, dtype: Factoriser::TRACE_SWAPS.dtype, count };
            tracing.launch(Job::TraceSwaps, tracing.each(blocks), &args(traced, blocks))?;
            steps.launch(Job::InterchangeTraced, steps.each(a.cols), &args(traced, a.cols))
        })
    }

    fn substitute(&mut self, op: Substitute) -> Result<()> {
        let Substitute { lower, upper, pivots, swaps_last, b, inverts, .. } = op;
        // One team takes the right-hand sides in turn.
        let Some(team) = Team::tiny(self.dtype).find(|team| b.rows <= team.height() && b.cols <= 32) else {
            return op.steps(self.count).try_for_each(|op| self.planner.op(op));
        };
        let args = tiny::SubstituteArgs {
            triangles: [lower.into(), upper.into()],
            pivots: pivots.into(),
            b: b.into(),
            count: self.count as i64,
            swaps_last: swaps_last.into(),
            inverts: inverts.into(),
        };
        self.launch(Job::SubstituteTiny(team), team.grid(self.count), &args)
    }

    fn qr(&mut self, Qr { a, tau, t }: Qr) -> Result<()> {
        let (dtype, square) = (self.dtype, [a.cols; 2]);
        let teams = Team::tiny(dtype).filter(|_| t.is_empty()).chain(Team::for_qr(dtype));
        let teams = teams.filter(|team| a.cols <= team.qr_width(dtype) as usize);
        if let Some(team) = self.team(teams, a.rows, Job::Qr, Job::QrReconstruct) {
            return self.qr_of_chunks(team, [a, tau, t, Operand::absent(dtype)]);
        }
        self.with_matrices(dtype, square, |steps, r| {
            let (top, below) = (a.block(0..a.cols, 0..a.cols), a.block(a.cols..a.rows, 0..a.cols));
            steps.orthonormalise(a, r)?;
            let args = qr_tall::ReconstructArgs { a: top.into(), r: r.into(), tau: tau.into(), t: t.into() };
            steps.launch(Job::QrReconstruct, steps.count, &args)?;
            let upper = Operand { structure: Structure::GENERAL.restricted_to(Triangle::Upper), ..r };
            let lower = Operand { structure: Structure { unit_diagonal: true, ..upper.structure.transposed() }, ..top };
            [(upper.t(), below.t()), (lower.conj(), t.t())].into_iter().try_for_each(|(a, b)| {
                let (alpha, count, math) = (Coefficient::ONE, steps.count, MathMode::Pedantic);
                steps.planner.op(Op::Solve(Triangular { alpha, a, b, count, math }))
            })
        })
    }

    fn qr_of_chunks(&mut self, team: Team, operands: [Operand; 4]) -> Result<()> {
        let (chunks, [a, tau, t, r]) = (operands[0].rows.div_ceil(team.height()), operands.map(Into::into));
        let args = qr_panel::Args { a, tau, t, r, count: self.count as i64, chunks: chunks as i64 };
        self.launch(Job::Qr(team), team.grid(self.each(chunks)), &args)
    }

    /// TSQR: replaces `a` with orthonormal columns, and leaves in `r` what they must be multiplied by to give it back.
    fn orthonormalise(&mut self, a: Operand, r: Operand) -> Result<()> {
        let (dtype, chunks) = (self.dtype, a.rows.div_ceil(Team::CHUNK.height()));
        self.with_matrices(dtype, [chunks * a.cols, 2 * a.cols], |steps, both| {
            let [t, stack] = [0, a.cols].map(|left| both.block(0..both.rows, left..left + a.cols));
            steps.qr_of_chunks(Team::CHUNK, [a, Operand::absent(dtype), t, if chunks > 1 { stack } else { r }])?;
            let c = if chunks > 1 { steps.orthonormalise(stack, r).map(|()| stack)? } else { stack.identity() };
            let args = qr_tall::ExpandArgs { a: a.into(), t: t.into(), c: c.into(), chunks: chunks as i64 };
            steps.launch(Job::QrExpand, steps.each(chunks), &args)
        })
    }

    fn pass(&mut self, job: Job, [a, out]: [Operand; 2], threads: usize) -> Result<()> {
        let args = passes::Args { a: a.into(), out: out.into(), count: self.count as i64 };
        self.launch(job, self.each(threads).div_ceil(THREADS as usize), &args)
    }
}
