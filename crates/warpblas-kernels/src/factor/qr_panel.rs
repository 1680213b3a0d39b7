//! Householder QR of a panel that a team keeps in its registers.
//!
//! A column needs one sum over the team: of its products with every column. With itself that is its norm, with later
//! ones it is what they lose, and with earlier ones it is a column of `t`. A thread's elements go round by one register
//! with every column, which lets the loop over columns stay rolled up.

use bytemuck::{Pod, Zeroable};
use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::quotient::{Denominator, larger_part, normaliser, squared};
use super::team::{Post, Team, load_row};
use crate::parts::{
    Matrix, MatrixArg, Number, NumberVar, Precision, Staged, Variables, clamped, scatter_across_lanes, two_to,
};

/// Each team has a chunk of rows of one matrix. Outputs with no rows are not written.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    pub a: MatrixArg,
    pub tau: MatrixArg,
    /// The chunks' squares, one below another: their `t`, and copies of their `r` with zeros under the diagonal.
    pub t: MatrixArg,
    pub r: MatrixArg,
    pub count: i64,
    /// In each matrix.
    pub chunks: i64,
}

/// Columns are scaled to a largest element of about 2 to this power, in `f32` and in `f64`, which leaves room for the sum
/// of their squares.
const SCALED_SIZE: [i32; 2] = [40, 400];
/// What remains of a column is taken for zero if that sum is under 2 to this power, where it would lose digits.
const LEAST_SQUARES: [i32; 2] = [-90, -900];

/// The rows of chunk number `chunk` in a stack of chunks of this height.
pub(super) fn chunk_of(a: Matrix, chunk: Val<i64>, height: Val<i64>) -> Matrix {
    Matrix { origin: a.at(chunk * height, val(0)), rows: (a.rows - chunk * height).min(height), ..a }
}

pub(super) fn body<F: Precision>(args: Param<Args>, dtype: DType, team: Team) {
    let (count, chunks, unit) = (args.get(|args| &args.count), args.get(|args| &args.chunks), team.member());
    let (member, chunk) =
        if team == Team::CHUNK { (unit / chunks, unit % chunks) } else { (unit.min(count - 1), val(0)) };
    let matrix = |arg| Matrix::in_batch(arg, dtype, member);
    let a = chunk_of(matrix(args.part(|args| &args.a)), chunk, val(team.height() as i64));
    let (rows, cols) = (unit.lt(count * chunks).select(a.rows.cast::<u32>(), 0), a.cols.cast::<u32>());
    let panel = Panel::<F>::load(&a, rows, team);
    let (width, top) = (panel.width, panel.places[0]);

    let unscale = panel.scale();
    let overlaps = (!team.is_tiny()).then(|| Staged::allocate(dtype, width * width));
    let own_tau = NumberVar::<F>::zero(dtype);
    for_range(0, cols, 1, |col| {
        let (tau, overlap) = panel.reflect(col);
        own_tau.set(Number::select(top.eq(col), tau, own_tau.get()));
        if let Some(overlaps) = overlaps {
            let at = overlaps.skip(col * width + (top + col) % width);
            when(top.lt(width), || at.set(0, overlap));
        }
    });

    let square = |arg| chunk_of(matrix(arg), chunk, a.cols);
    let (tau, r) = (matrix(args.part(|args| &args.tau)), square(args.part(|args| &args.r)));
    when(top.lt(rows.min(clamped(tau.rows, width))), || tau.store(top, val(0i64), own_tau.get()));
    let unscales = panel.broadcast(unscale.map(|part| part.shuffle(panel.first_lane + (panel.index + cols) % width)));
    for (register, unscale) in (0u32..).zip(unscales) {
        let col = (cols + register) % width;
        for (slot, (values, &row)) in panel.values.iter().zip(&panel.places).enumerate() {
            let mut value = values[register as usize].get();
            if slot == 0 {
                let in_r = value.map(|part| part * unscale.re);
                value = Number::select(row.le(col), in_r, value);
                if team == Team::CHUNK {
                    let copy = Number::select(row.le(col), in_r, Number::constant(dtype, 0.0));
                    when(r.contains(row.cast(), col.cast()), || r.store(row, col, copy));
                }
            }
            when(row.lt(rows) & col.lt(cols), || a.store(row, col, value));
        }
    }
    if let Some(overlaps) = overlaps {
        let t = square(args.part(|args| &args.t));
        sync_warp();
        when(top.lt(clamped(t.rows, width)), || panel.store_t(overlaps, &t));
    }
}

struct Panel<F> {
    dtype: DType,
    team: Team,
    post: Option<Post>,
    width: u32,
    places: Vec<Val<u32>>,
    /// By row, and then by register.
    values: Vec<Vec<NumberVar<F>>>,
    /// The register whose total this lane gets, and the nearest lane before it that gets the first.
    index: Val<u32>,
    first_lane: Val<u32>,
    /// The lanes of a warp that share a matrix.
    lanes: u32,
    /// Room for a row for each such group, and for two rounds of [`Self::total`].
    broadcasts: Staged<F>,
    of_warps: Staged<F>,
    of_blocks: Staged<F>,
}

impl<F: Precision> Panel<F> {
    fn load(a: &Matrix, rows: Val<u32>, team: Team) -> Self {
        let (dtype, width, places, lanes) = (a.dtype, team.qr_width(a.dtype), team.places(), team.threads.min(32));
        let (post, index) = (Post::open(team), lane_index() % width);
        let values = places.iter().map(|&row| load_row(a, row.lt(rows), [row, val(0)], width)).collect();
        let room = |rows: u32| Staged::allocate(dtype, rows * width);
        let groups = team.block_threads() / lanes;
        let (broadcasts, of_warps) = (room(groups), room(2 * (groups + 1)));
        let of_blocks = room(post.map_or(0, |_| 2 * (team.blocks + 1)));
        let first_lane = lane_index() - index;
        Self { dtype, team, post, width, places, values, index, first_lane, lanes, broadcasts, of_warps, of_blocks }
    }

    /// Whether it is the first of its group to get its register's total.
    fn speaks(&self) -> Val<bool> {
        if self.width == self.lanes { val(true) } else { lane_index().lt(self.width) }
    }

    /// Each register's number, as the lane that gets that register has it.
    fn broadcast(&self, own: Number<F>) -> Vec<Number<F>> {
        let row = self.broadcasts.line(thread_index() / self.lanes, self.width);
        sync_warp();
        when(self.speaks(), || row.skip(self.index).set(0, own));
        sync_warp();
        row.run(0, self.width)
    }

    /// Combines a term for each register over the whole team. It gives the total of this lane's register, the same in
    /// every warp, and a copy of the matrix's row `shown`.
    fn total(
        &self,
        [round, shown]: [Val<u32>; 2],
        term: &dyn Fn(usize) -> Number<F>,
        combine: fn(Val<F>, Val<F>) -> Val<F>,
    ) -> (Number<F>, Staged<F>) {
        let (blocks, width, bytes) = (self.team.blocks, self.width, self.width * self.dtype.bytes() as u32);
        let (groups, group) = (self.team.block_threads() / self.lanes, thread_index() / self.lanes);
        let board = |all: Staged<F>, rows: u32| move |row: Val<u32>| all.line(round % 2 * (rows + 1) + row, width);
        let gather = |board: &dyn Fn(Val<u32>) -> Staged<F>, rows: u32| {
            let mut terms: Vec<_> = (0..rows).map(|row| board(val(row)).skip(self.index).get(0)).collect();
            while terms.len() > 1 {
                terms = terms.chunks(2).map(|pair| pair[0].zip(pair[1], combine)).collect();
            }
            terms[0]
        };
        let of_warps = board(self.of_warps, groups);
        let copy = of_warps(if self.team.is_tiny() { group } else { val(groups) });
        when(self.places[0].eq(shown), || copy.set_run(&self.values[0].values()));
        let masks = (0..width.ilog2()).rev().chain(width.ilog2()..self.lanes.ilog2()).map(|bit| 1 << bit);
        let total = scatter_across_lanes((width as usize, term), &Vec::from_iter(masks), combine);
        if self.team.is_tiny() {
            sync_warp();
            return (total, copy);
        }
        when(self.speaks(), || of_warps(group).skip(self.index).set(0, total));
        sync_block();
        let total = gather(&of_warps, groups);
        let Some(post) = self.post else { return (total, copy) };

        let of_blocks = board(self.of_blocks, blocks);
        when(self.speaks(), || post.send(round, of_blocks(cluster_rank()).skip(self.index).start, &total.parts()));
        when(cluster_rank().eq(0) & (lane_index() * 16).lt(bytes), || {
            let [from, to] = [copy, of_blocks(val(blocks))].map(|row| row.start.offset(lane_index() * 16));
            post.send(round, to, &from.load_vector::<u32>(4));
        });
        post.receive(round, (blocks + 1) * bytes);
        (gather(&of_blocks, blocks), of_blocks(val(blocks)))
    }

    /// Scales each column by a power of two, which changes no reflector. It gives what undoes that for this lane's
    /// column.
    fn scale(&self) -> Number<F> {
        let size = |register: usize| {
            let sizes = self.values.iter().map(|values| values[register].get().map(Val::abs));
            sizes.reduce(|a, b| a.zip(b, |a, b| a.max(b))).expect("a thread has rows")
        };
        let (largest, _) = self.total([val(0); 2], &size, |a, b| a.max(b));
        let [scale, unscale] =
            normaliser(larger_part(largest), SCALED_SIZE[size_of::<F>() / 8]).map(|re| Number { re, ..largest });
        for (register, scale) in self.broadcast(scale).into_iter().enumerate() {
            self.values.iter().for_each(|values| values[register].set(values[register].get().map(|x| x * scale.re)));
        }
        unscale
    }

    /// Makes the reflector of column `col`, which is in the first register, and applies it. It gives tau, and this
    /// lane's entry for [`Self::store_t`].
    fn reflect(&self, col: Val<u32>) -> (Number<F>, Number<F>) {
        let [zero, one] = [0.0, 1.0].map(|value| Number::<F>::constant(self.dtype, value));
        let below = |(values, row): (&Vec<NumberVar<F>>, &Val<u32>)| Number::select(row.gt(col), values[0].get(), zero);
        let x: Vec<_> = self.values.iter().zip(&self.places).map(below).collect();
        let product = |register: usize| {
            let mut terms = x.iter().zip(&self.values).map(|(x, values)| (x.conj(), values[register].get()));
            let first = terms.next().map(|(x, value)| x * value).expect("a thread has rows");
            terms.fold(first, |sum, (x, value)| x.mul_add(value, sum))
        };
        let (total, diagonal_row) = self.total([col + 1, col], &product, |a, b| a + b);
        let [alpha, own] = [diagonal_row, diagonal_row.skip(self.index)].map(|at| at.get(0));

        let rest = total.re.shuffle(self.first_lane);
        let all = rest + squared(alpha);
        let is_finished = Number { re: rest, ..alpha }.is_zero();
        let is_identity = is_finished | all.lt(two_to(LEAST_SQUARES));
        let norm = all.sqrt();
        let beta = Number { re: alpha.re.lt(F::from(0.0)).select(norm, -norm), ..zero };
        let by_beta = Denominator::new(Number::real(beta.re));
        let tau = (beta - alpha).map(|re| by_beta.divide(Number::real(re)).re);
        let [tau, scale] =
            [tau, Denominator::new(alpha - beta).divide(one)].map(|x| Number::select(is_identity, zero, x));
        let beta = Number { re: is_identity.select(alpha.re, beta.re), ..zero };

        let (along, is_later) = (scale.conj().mul_add(total, own), (self.index + col).lt(self.width));
        let losses = self.broadcast(Number::select(is_later, -(tau.conj() * along), zero));
        for (slot, ((values, row), x)) in self.values.iter().zip(&self.places).zip(x).enumerate() {
            let (mut v, mut finished) = (x * scale, x * scale);
            if slot == 0 {
                v = Number::select(row.eq(col), one, v);
                finished = Number::select(row.gt(col), v, Number::select(row.eq(col), beta, values[0].get()));
            }
            values.windows(2).zip(&losses[1..]).for_each(|(pair, &loss)| pair[0].set(v.mul_add(loss, pair[1].get())));
            values[self.width as usize - 1].set(finished);
        }
        (tau, Number::select(self.index.eq(0), tau, -(tau * along.conj())))
    }

    /// larft, for this thread's row of `t`. Row `j` of `overlaps` has `-tau vᴴ v` for each earlier reflector and number
    /// `j`, and then that one's tau.
    fn store_t(&self, overlaps: Staged<F>, t: &Matrix) {
        let (dtype, row, cols) = (self.dtype, self.places[0], t.cols.cast::<u32>());
        let mut own = Vec::<Number<F>>::new();
        for col in 0..self.width {
            let terms = overlaps.line((cols - 1).min(col), self.width).run(0, (col + 1).next_multiple_of(4));
            let sum =
                own.iter().zip(&terms).fold(Number::constant(dtype, 0.0), |sum, (&t, &term)| t.mul_add(term, sum));
            let value = Number::select(row.eq(col), terms[col as usize], sum);
            when(cols.gt(col), || t.store(row, val(i64::from(col)), value));
            own.push(value);
        }
    }
}
