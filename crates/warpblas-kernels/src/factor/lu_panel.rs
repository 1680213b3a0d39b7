//! LU of a panel by one block or one cluster, a strip of columns at a time. It leaves the swaps to a later launch.
//!
//! Each warp, and then each block, offers its best row whole, so one exchange settles a pivot and delivers it. A
//! thread's elements move one register to the left with every column, which lets the loop over columns stay rolled up.

use warpblas_core::{DType, Lu};
use warpblas_ptx::build::*;

use super::PanelArgs;
use super::pivot::{Claim, swapped};
use super::team::{Post, Team, load_row};
use crate::parts::{Matrix, Number, NumberVar, Precision, Staged, Variables, load_or_zero, warp_index};

/// A claim's last word has a row's position, subtracted from this, above the row's own number.
const LAST_ROW: u32 = 0xffff;
const CLAIM_BYTES: u32 = 16;

pub(super) fn body<F: Precision>(args: Param<PanelArgs>, dtype: DType, team: Team) {
    let (member, width) = (team.member(), team.strip(dtype));
    let a = Matrix::in_batch(args.part(|args| &args.a), dtype, member);
    let (panel, cols, failure) = (Panel::new(a, team), a.cols.cast::<u32>(), Var::new(0u32));
    let (record, is_leader) = (PanelArgs::pivot(args, member), panel.rows[0].place.eq(0));
    for_range(0, cols, width, |left| {
        let is_live: Vec<_> = panel.rows.iter().map(|row| row.is_from(left)).collect();
        let load = |(row, &is_live): (&Row, _)| load_row::<F>(&a, is_live, [row.place, left], width);
        let strip: Vec<_> = panel.rows.iter().zip(&is_live).map(load).collect();
        for_range(left, cols.min(left + width), 1, |col| {
            let (claim, pivot_row) = panel.choose(&strip, col);
            let (place, position) = (claim.ties()[0] & LAST_ROW, val(LAST_ROW) - (claim.ties()[0] >> 16));
            panel.eliminate(&strip, &is_live, &claim, pivot_row, [col, position]);
            failure.set(claim.first_failure(failure.get(), col));
            when(thread_index().eq(0), || panel.chosen.offset((col - left) * 4).store(place));
            when(is_leader, || record(col, position));
        });
        when((left + width).lt(cols), || panel.update::<F>(&is_live, left));
    });
    when(is_leader, || PanelArgs::report(args, member, failure.get()));
}

struct Row {
    /// Where it is in memory.
    place: Val<u32>,
    /// Negative for a row beyond the matrix.
    position: Var<i32>,
}

impl Row {
    fn is_from(&self, first: Val<u32>) -> Val<bool> {
        self.position.get().ge(first.cast::<i32>())
    }
}

struct Panel {
    a: Matrix,
    team: Team,
    post: Option<Post>,
    rows: Vec<Row>,
    /// The columns of a strip.
    width: u32,
    /// The places of the strip's pivot rows.
    chosen: Shared,
}

impl Panel {
    fn new(a: Matrix, team: Team) -> Self {
        let row = |place: Val<u32>| Row {
            place,
            position: Var::new(place.lt(a.rows.cast::<u32>()).select(place.cast(), -1)),
        };
        let (rows, width) = (team.places().into_iter().map(row).collect(), team.strip(a.dtype));
        Self { a, team, post: Post::open(team), rows, width, chosen: Shared::allocate(4 * width, 16) }
    }

    /// The claim that wins column `col`, and where the rest of its row is.
    fn choose<F: Precision>(&self, strip: &[Vec<NumberVar<F>>], col: Val<u32>) -> (Claim, Staged<F>) {
        let Team { blocks, threads, .. } = self.team;
        let offer_bytes = CLAIM_BYTES + self.width * self.a.dtype.bytes() as u32;
        let board = |offers: u32| {
            let all = Shared::allocate(2 * offers * offer_bytes, 16).offset(col % 2 * (offers * offer_bytes));
            move |index: Val<u32>| all.offset(index % offers * offer_bytes)
        };
        let claim = |(row, values): (&Row, &Vec<NumberVar<F>>)| {
            let is_live = row.is_from(col);
            let precedence = is_live.select(val(LAST_ROW) - row.position.get().cast::<u32>(), 0);
            Claim::new(values[0].get(), is_live, &[(precedence << 16) | row.place])
        };
        let own = self.rows.iter().zip(strip).map(claim).reduce(Claim::or).expect("a thread has rows");
        let row_of = |offer: Shared| Staged::at(offer.offset(CLAIM_BYTES), self.a.dtype);
        let place_of = |claim: &Claim| claim.ties()[0] & LAST_ROW;
        let best_of = |offer: Shared| own.with(offer.load_vector(4)).best_among(32);

        let (of_warps, best) = (board(threads / 32), own.best_among(32));
        let (offer, winner) = (of_warps(warp_index()), place_of(&best));
        for (row, values) in self.rows.iter().zip(strip) {
            when(row.place.eq(winner), || {
                offer.store_vector(&best.padded());
                row_of(offer).set_run(&values.values());
            });
        }
        sync_block();
        let best = best_of(of_warps(lane_index()));
        let offer = of_warps(place_of(&best) / 32);
        let Some(post) = self.post else { return (best, row_of(offer)) };

        let (of_blocks, part) = (board(blocks), lane_index() * 16);
        when(part.lt(offer_bytes), || {
            post.send(col, of_blocks(cluster_rank()).offset(part), &offer.offset(part).load_vector::<u32>(4));
        });
        post.receive(col, blocks * offer_bytes);
        let best = best_of(of_blocks(lane_index()));
        let offer = of_blocks(place_of(&best) / threads);
        (best, row_of(offer))
    }

    /// Swaps the column's own position with its pivot's, writes the column out, and subtracts it from the rest of the
    /// strip.
    fn eliminate<F: Precision>(
        &self,
        strip: &[Vec<NumberVar<F>>],
        is_live: &[Val<bool>],
        claim: &Claim,
        pivot_row: Staged<F>,
        swap @ [col, _]: [Val<u32>; 2],
    ) {
        let (dtype, mut finished) = (self.a.dtype, Vec::new());
        let pivot_row = pivot_row.run(0, self.width);
        let denominator = claim.denominator(pivot_row[0]);
        for (row, values) in self.rows.iter().zip(strip) {
            row.position.set(swapped(row.position.get(), swap.map(Val::cast)));
            let (is_below, first) = (row.is_from(col + 1), values[0].get());
            let quotient = denominator.divide(first);
            let factor = -Number::select(is_below, quotient, Number::constant(dtype, 0.0));
            for (pair, &above) in values.windows(2).zip(&pivot_row[1..]) {
                pair[0].set(factor.mul_add(above, pair[1].get()));
            }
            finished.push(Number::select(is_below, quotient, first));
        }
        for ((row, value), &is_live) in self.rows.iter().zip(finished).zip(is_live) {
            when(is_live, || self.a.store(row.place, col, value));
        }
    }

    /// The strip's rows of `u`, a column for each to its right, in shared memory. Every block works them all out.
    fn solve_top<F: Precision>(&self, left: Val<u32>, rest: Val<u32>) -> impl Fn(Val<u32>) -> Staged<F> {
        let (&Self { a, width, .. }, dtype, thread) = (self, self.a.dtype, thread_index());
        let in_pivot_row = |index: Val<u32>, col: Val<u32>| a.load(self.chosen.offset(index * 4).load::<u32>(), col);
        // The padding spreads the columns over the banks.
        let (pitch, lower) = (width + 16 / dtype.bytes() as u32, Staged::<F>::allocate(dtype, width * width));
        let upper = Staged::allocate(dtype, (Lu::WIDEST as u32 - width) * pitch);

        self.team.sync();
        let top = NumberVar::<F>::zeros(dtype, width);
        when(thread.lt(rest), || top.assign((0..).map(|row| in_pivot_row(val(row), left + width + thread))));
        for_range(thread, val(width * width), self.team.threads, |index| {
            let value = in_pivot_row(index % width, left + index / width);
            lower.skip(index).set(0, value);
        });
        // Their owners are about to overwrite the pivot rows.
        self.team.sync();
        when(thread.lt(rest), || {
            let mut x = top.values();
            for col in 0..width as usize - 1 {
                let (solved, column) = (x[col], lower.run(col as u32 * width, width));
                x.iter_mut().zip(column).skip(col + 1).for_each(|(x, factor)| *x = (-factor).mul_add(solved, *x));
            }
            upper.line(thread, pitch).set_run(&x);
        });
        sync_block();
        move |col| upper.line(col, pitch)
    }

    /// Subtracts the strip at `left` from the rest of the panel. That also makes its pivot rows those of `u`.
    fn update<F: Precision>(&self, is_live: &[Val<bool>], left: Val<u32>) {
        let (&Self { a, width, .. }, dtype) = (self, self.a.dtype);
        let rest = a.cols.cast::<u32>() - left - width;
        let upper = self.solve_top::<F>(left, rest);
        let factors = |row: &Row| {
            let factor = |col: Val<u32>| a.load_if::<F>(row.is_from(col + 1), row.place, col);
            (0..width).map(|col| factor(left + col)).collect::<Vec<_>>()
        };
        let factors: Vec<_> = self.rows.iter().map(factors).collect();

        // The next few columns are on their way while these are worked on.
        let together = (64 / dtype.bytes() as u32 / self.team.rows).clamp(1, 4);
        let places = |first: Val<u32>| {
            let place = move |col: Val<u32>, (row, &is_live): (&Row, &Val<bool>)| {
                (is_live & col.lt(rest), a.at(row.place.cast(), (left + width + col).cast()))
            };
            (0..together).flat_map(move |col| self.rows.iter().zip(is_live).map(move |row| place(first + col, row)))
        };
        let fetch = |first| places(first).map(|(exists, at)| load_or_zero::<F>(exists, dtype, at));
        let fetched: Vec<_> = fetch(val(0)).map(NumberVar::new).collect();
        for_range(0, rest, together, |first| {
            let mut values = fetched.values();
            fetched.assign(fetch(first + together));
            for (col, values) in (0u32..).zip(values.chunks_mut(self.rows.len())) {
                let column = upper((first + col).min(rest - 1)).run(0, width);
                for (value, factors) in values.iter_mut().zip(&factors) {
                    *value = factors.iter().zip(&column).fold(*value, |sum, (&l, &u)| (-l).mul_add(u, sum));
                }
            }
            places(first).zip(values).for_each(|((exists, at), value)| when(exists, || value.store(dtype, at)));
        });
    }
}
