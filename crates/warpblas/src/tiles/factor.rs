//! LU, QR and their solves as tasks on tiles.
//!
//! A pivot may lie anywhere in its column, and a reflector spans all of it. So a panel is one task on a whole column of
//! tiles, and so is a set of row swaps. All the rest is products and solves on single tiles.

use std::ops::Range;
use std::sync::Arc;

use warpblas_core::{Coefficient, Map, Op, Operand, Structure, Triangle};

use super::action::Action;
use super::algorithms::{Order, expand};
use super::scope::{Argument, require};
use super::task::{Mode, Task, Use};
use super::view::Block;
use super::{Scope, Tiled};
use crate::handle::Call;
use crate::routines::Column;
use crate::{ErrorKind, Field, Handle, Result, Side, Transpose};

/// # LU and QR
///
/// Each means what [`Handle`]'s of the same name does, and stores the same. The budget must hold a column of tiles
/// twice, and a few tiles more.
impl Scope<'_> {
    /// Replaces a matrix with its LU factors. `pivots` has one column.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (mut a, mut pivots, mut b) = ([1.0f64, 4.0, 2.0, 2.0], [0; 2], [9.0, 6.0]);
    /// Runtime::new()?.with_tile_size(1).scope(|scope| {
    ///     let a = scope.output("a", MatrixMut::from_slice(&mut a, Layout::row_major(2, 2))?)?;
    ///     let pivots = scope.output("pivots", VectorMut::from_slice(&mut pivots))?;
    ///     scope.lu(a, pivots)?;
    ///     scope.lu_solve(Transpose::No, a, pivots, scope.output("b", VectorMut::from_slice(&mut b))?)
    /// })?;
    /// assert_eq!((pivots, b), ([2, 2], [1.0, 2.0]));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless there are min(m, n) pivots, and `TooLarge` for 2³¹ rows or more. Also
    /// [those of every call](Self#errors). After a zero pivot the factors are still completed, and then the scope
    /// ends with [`Singular`](ErrorKind::Singular) for the first. A later [`Self::lu_solve`] leaves its `b` as it was.
    pub fn lu<T: Field>(&self, a: Tiled<'_, T>, pivots: Tiled<'_, i32>) -> Result<()> {
        let arguments = [Argument::new("a", a), Argument::new("pivots", pivots)];
        self.factoring("lu", arguments, 2, |[a, pivots], room| {
            require_pivots(a)?;
            let first_zero = self.finding();
            let tasks = move |to: &mut Tasks<'_>| {
                let ([down, across], panels) = (a.grid(), pivots.grid()[0]);
                let update = |to: &mut Tasks<'_>, k: usize, cols: Range<usize>| {
                    cols.clone().for_each(|j| to.swap(a, j, k..down, pivots, k..k + 1, false));
                    for j in cols {
                        let (order, top) = (pivots.tile(k, 0).shape.rows, a.tile(k, j));
                        let lower = unit_lower(a.tile(k, k).first(order, order));
                        to.action(Action::Solve { alpha: Coefficient::ONE, a: lower, b: top });
                        (k + 1..down).for_each(|i| to.product([-1.0, 1.0], a.tile(i, k), top, a.tile(i, j)));
                    }
                };
                to.by_groups([panels, across], &update, &|to, k| {
                    let others = [Use { tile: pivots.tile(k, 0), mode: Mode::Overwrite }];
                    let first_zero = Arc::clone(&first_zero);
                    to.column(a, k, k..down, Mode::Update, &others, PANEL, move |blas, column, rest| {
                        // Each panel waits for the one before it.
                        if let Some(zero) = column.lu(blas, rest[0])? {
                            first_zero.get_or_init(|| zero);
                        }
                        Ok(())
                    });
                });
                // Until now each panel has had its rows as the later columns had theirs when it met them.
                (1..panels).rev().for_each(|k| to.swap(a, k - 1, k..down, pivots, k..panels, false));
            };
            Ok((room(a), tasks))
        })
    }

    /// `b = a⁻¹ b`, or the same with the transpose or the adjoint, given what [`Self::lu`] has made of a square `a`.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `factors` is n×n, and `pivots` and `b` have n rows. Also [those of every
    /// call](Self#errors).
    pub fn lu_solve<T: Field>(
        &self,
        transpose: Transpose,
        factors: Tiled<'_, T>,
        pivots: Tiled<'_, i32>,
        b: Tiled<'_, T>,
    ) -> Result<()> {
        let arguments = [Argument::new("factors", factors), Argument::new("pivots", pivots), Argument::new("b", b)];
        self.factoring("lu_solve", arguments, 1, |[factors, pivots, b], room| {
            let is_square = factors.shape.rows == factors.shape.cols;
            require(is_square, ErrorKind::ShapeMismatch, format_args!("factors is {factors}; it must be square"))?;
            require_pivots(factors)?;
            self.await_findings();
            let (lu, is_plain) =
                (if transpose == Transpose::Adjoint { factors.conj() } else { factors }, transpose == Transpose::No);
            let tasks = move |to: &mut Tasks<'_>| {
                let [down, across] = b.grid();
                let swap =
                    |to: &mut Tasks<'_>| (0..across).for_each(|j| to.swap(b, j, 0..down, pivots, 0..down, !is_plain));
                if is_plain {
                    swap(to);
                    [unit_lower(lu), upper(lu)].into_iter().for_each(|a| to.solve(a, b));
                } else {
                    [upper(lu), unit_lower(lu)].into_iter().for_each(|a| to.solve(a.t(), b));
                    swap(to);
                }
            };
            Ok((room(b), tasks))
        })
    }

    /// Replaces a matrix with its QR factors. `tau` has one column.
    ///
    /// ```
    /// # use warpblas::{tiles::Runtime, *};
    /// let (mut a, mut tau, mut b) = ([0.0f64, 2.0], [0.0], [1.0, 6.0]);
    /// Runtime::new()?.scope(|scope| {
    ///     let a = scope.output("a", VectorMut::from_slice(&mut a))?;
    ///     let tau = scope.output("tau", VectorMut::from_slice(&mut tau))?;
    ///     scope.qr(a, tau)?;
    ///     scope.qr_solve(Transpose::No, a, tau, scope.output("b", VectorMut::from_slice(&mut b))?)
    /// })?;
    /// assert_eq!(b[0], 3.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `tau` has min(m, n) elements. Also [those of every call](Self#errors).
    pub fn qr<T: Field>(&self, a: Tiled<'_, T>, tau: Tiled<'_, T>) -> Result<()> {
        self.factoring("qr", [Argument::new("a", a), Argument::new("tau", tau)], 2, |[a, tau], room| {
            let reflectors = Reflectors::new(self, a, tau, a)?;
            let tasks = move |to: &mut Tasks<'_>| {
                let update =
                    |to: &mut Tasks<'_>, k, cols: Range<usize>| cols.for_each(|j| reflectors.apply(to, k, true, a, j));
                to.by_groups([tau.grid()[0], a.grid()[1]], &update, &|to, k| reflectors.prepare(to, k, false));
            };
            Ok((room(a), tasks))
        })
    }

    /// Least squares, or for a transpose the solution of least norm, given what [`Self::qr`] has made of an m×n matrix.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless m ≥ n, `tau` has n elements and `b` has m rows. Also [those of every call](Self#errors).
    pub fn qr_solve<T: Field>(
        &self,
        transpose: Transpose,
        factors: Tiled<'_, T>,
        tau: Tiled<'_, T>,
        b: Tiled<'_, T>,
    ) -> Result<()> {
        let arguments = [Argument::new("factors", factors), Argument::new("tau", tau), Argument::new("b", b)];
        self.factoring("qr_solve", arguments, 1, |[a, tau, b], room| {
            let (Operand { rows, cols, .. }, is_plain) = (a.shape, transpose == Transpose::No);
            let text = format_args!("factors is {a}; for a wide system, factor its transpose");
            require(rows >= cols, ErrorKind::ShapeMismatch, text)?;
            let [a, tau] = if transpose == Transpose::Yes { [a.conj(), tau.conj()] } else { [a, tau] };
            let reflectors = Reflectors::new(self, a, tau, b)?;
            let tasks = move |to: &mut Tasks<'_>| {
                let (r, top) = (upper(a.first(cols, cols)), b.first(cols, b.shape.cols));
                if !is_plain {
                    to.solve(r.t().conj(), top);
                    to.clear_from(cols, b);
                }
                reflectors.apply_all(to, is_plain, b);
                if is_plain {
                    to.solve(r, top);
                }
            };
            Ok((room(a), tasks))
        })
    }

    /// Checks a matrix, its pivots or taus, and any right-hand side, of which the last `outputs` are written. `plan`
    /// checks the rest. It gives the workspace for a column of some matrix, and what makes the tasks.
    fn factoring<const N: usize, F: Fn(&mut Tasks<'_>)>(
        &self,
        routine: &'static str,
        arguments: [Argument; N],
        outputs: usize,
        plan: impl FnOnce([Block; N], &dyn Fn(Block) -> Block) -> Result<(Block, F)>,
    ) -> Result<()> {
        let submit = || {
            let (a, list) = (arguments[0], arguments[1]);
            let len = a.block.shape.rows.min(a.block.shape.cols);
            let fits = (list.block.shape.rows, list.block.shape.cols) == (len, 1);
            require(fits, ErrorKind::ShapeMismatch, format_args!("{a} and {list}, which must be {len}x1"))?;
            for b in &arguments[2..] {
                let text = format_args!("{a} and {b}; they must have as many rows as each other");
                require(b.block.shape.rows == a.block.shape.rows, ErrorKind::ShapeMismatch, text)?;
            }
            self.check(&arguments[..N - outputs], &arguments[N - outputs..])?;
            let room =
                |like: Block| self.room(like.shape.dtype, like.shape.rows, like.shape.cols.min(self.tile_size()));
            let (room, tasks) = plan(arguments.map(|argument| argument.block), &room)?;
            // Three columns are left for the workspace, for the panel that passes, and for the next one.
            let group = (self.slots_for(a.block) / a.block.grid()[0].max(1)).saturating_sub(3).max(1);
            self.submit_all(&|emit| tasks(&mut Tasks { routine, room, group, emit }))
        };
        submit().map_err(|error| error.during(routine))
    }
}

/// [`Handle::qr_apply`] by tiles, of `q` or its `adjoint`. The factors have a column for each reflector.
pub fn qr_apply_by_tiles<T: Field>(
    scope: &Scope<'_>,
    side: Side,
    adjoint: bool,
    [factors, tau, c]: [Tiled<'_, T>; 3],
) -> Result<()> {
    // The transpose of `c q` is the adjoint of `q`'s conjugate, times that of `c`.
    let (views, adjoint) =
        if side == Side::Left { ([factors, tau, c], adjoint) } else { ([factors.conj(), tau.conj(), c.t()], !adjoint) };
    let arguments = [Argument::new("factors", views[0]), Argument::new("tau", views[1]), Argument::new("c", views[2])];
    scope.factoring("qr_apply", arguments, 1, |[a, tau, c], room| {
        require(a.shape.rows >= a.shape.cols, ErrorKind::ShapeMismatch, format_args!("factors is {a}, which is wide"))?;
        let reflectors = Reflectors::new(scope, a, tau, c)?;
        Ok((room(a), move |to: &mut Tasks<'_>| reflectors.apply_all(to, adjoint, c)))
    })
}

/// Replaces `a`, whose first columns hold a reflector for each of `tau`, with as many columns of `q` as it has.
pub fn qr_form_q_by_tiles<T: Field>(scope: &Scope<'_>, a: Tiled<'_, T>, tau: Tiled<'_, T>) -> Result<()> {
    let (whole, count) = (Argument::new("a", a), tau.rows());
    let text = format_args!("qr_form_q: {whole}, and there are {count} reflectors");
    require((count..=a.rows()).contains(&a.cols()), ErrorKind::ShapeMismatch, text)?;
    scope.check(&[Argument::new("tau", tau)], &[whole])?;
    let arguments = [whole.map(|a| a.first(a.shape.rows, count)), Argument::new("tau", tau)];
    scope.factoring("qr_form_q", arguments, 0, |[factors, tau], room| {
        let reflectors = Reflectors::new(scope, factors, tau, whole.block)?;
        Ok((room(whole.block), move |to: &mut Tasks<'_>| reflectors.form_q(to, whole.block)))
    })
}

fn require_pivots(a: Block) -> Result<()> {
    require(
        a.shape.rows <= i32::MAX as usize,
        ErrorKind::TooLarge,
        format_args!("the matrix is {a}; pivots have 31 bits"),
    )
}

fn structured(a: Block, structure: Structure) -> Block {
    Block { shape: Operand { structure, ..a.shape }, ..a }
}

fn upper(a: Block) -> Block {
    structured(a, Structure::GENERAL.restricted_to(Triangle::Upper))
}

fn unit_lower(a: Block) -> Block {
    structured(a, Structure { above: 0, unit_diagonal: true, ..Structure::GENERAL })
}

/// How long a task on a column of tiles takes, beside a product with the same tiles.
const PANEL: f64 = 2.0;
const SWAPS: f64 = 0.15;

/// Where the tasks of a call go.
struct Tasks<'a> {
    routine: &'static str,
    /// Workspace for a column of tiles.
    room: Block,
    /// The columns of tiles that a cache can keep while others pass by.
    group: usize,
    emit: &'a mut dyn FnMut(Task),
}

impl Tasks<'_> {
    fn action(&mut self, action: Action<Block>) {
        (self.emit)(Task::new(self.routine, action));
    }

    /// `c = alpha a b + beta c`, on single tiles.
    fn product(&mut self, scalars: [f64; 2], a: Block, b: Block, c: Block) {
        let [alpha, beta] = scalars.map(Coefficient::real);
        self.action(Action::Product { alpha, a, b, beta, c, symmetrized: false });
    }

    /// `b = a⁻¹ b`, on any number of tiles.
    fn solve(&mut self, a: Block, b: Block) {
        let order = Order { opening: 0, group: self.group };
        expand(Action::Solve { alpha: Coefficient::ONE, a, b }, order, &mut |action| self.action(action));
    }

    /// Zeroes the rows of `b` from this one on.
    fn clear_from(&mut self, row: usize, b: Block) {
        let ([down, across], routine) = (b.grid(), self.routine);
        for (i, j) in (row / b.tile_size..down).flat_map(|i| (0..across).map(move |j| (i, j))) {
            let kept = row.saturating_sub(i * b.tile_size);
            let used = Use { tile: b.tile(i, j), mode: if kept == 0 { Mode::Overwrite } else { Mode::Update } };
            let clear = move |blas: &Handle, tiles: &[Operand]| {
                let rest = tiles[0].block(kept..tiles[0].rows, 0..tiles[0].cols);
                Call::new(blas, routine).run(Op::Map(Map::rescale(rest, Coefficient::ZERO, 1)))
            };
            (self.emit)(Task::of_closure(routine, [used].into_iter().collect(), Box::new(clear), 0.0));
        }
    }

    /// One task on some `rows` of tiles in column `j`, and on some `others`.
    #[allow(clippy::too_many_arguments, reason = "the first four name the tiles")]
    fn column(
        &mut self,
        a: Block,
        j: usize,
        rows: Range<usize>,
        mode: Mode,
        others: &[Use],
        slowness: f64,
        body: impl FnOnce(&Handle, Column<'_>, &[Operand]) -> Result<()> + Send + 'static,
    ) {
        if rows.is_empty() {
            return;
        }
        let (first, count, width) = (rows.start * a.tile_size, rows.len(), a.tile(rows.start, j).shape.cols as f64);
        let operations = 2.0 * (a.shape.rows - first) as f64 * width * width * slowness;
        let uses = [Use { tile: self.room, mode: Mode::Scratch }].into_iter().chain(others.iter().copied());
        let uses = uses.chain(rows.map(|i| Use { tile: a.tile(i, j), mode })).collect();
        let closure = move |blas: &Handle, operands: &[Operand]| {
            let (others, tiles) = operands[1..].split_at(operands.len() - 1 - count);
            body(blas, Column { tiles, room: operands[0], first }, others)
        };
        (self.emit)(Task::of_closure(self.routine, uses, Box::new(closure), operations));
    }

    /// Makes or `undoes` the swaps of some `panels` in column `j`.
    fn swap(&mut self, a: Block, j: usize, rows: Range<usize>, pivots: Block, panels: Range<usize>, undoes: bool) {
        let pivots: Vec<_> = panels.map(|k| Use { tile: pivots.tile(k, 0), mode: Mode::Read }).collect();
        self.column(a, j, rows, Mode::Update, &pivots, SWAPS, move |blas, column, pivots| {
            column.swap(blas, pivots, undoes)
        });
    }

    /// Goes through the columns a group at a time, so that each is loaded once for all of its updates. The panels
    /// before a group pass by it, and then it is factored. Every column meets the panels in their order, whatever the
    /// groups are.
    fn by_groups(
        &mut self,
        [panels, across]: [usize; 2],
        update: &dyn Fn(&mut Self, usize, Range<usize>),
        factor: &dyn Fn(&mut Self, usize),
    ) {
        for left in (0..across).step_by(self.group) {
            let right = across.min(left + self.group);
            for k in 0..panels.min(right) {
                if k >= left {
                    factor(self, k);
                }
                update(self, k, left.max(k + 1)..right);
            }
        }
    }
}

/// QR factors, and the scope's own matrices for applying each panel's reflectors as `I - v t vᴴ`.
#[derive(Clone, Copy)]
struct Reflectors {
    a: Block,
    tau: Block,
    /// On their diagonals: the first tile of each `v`, and each `t`.
    tops: Block,
    triangles: Block,
    /// A row of tiles, and one of the last panel's height.
    products: [Block; 2],
}

impl Reflectors {
    /// For applying them to `c`.
    fn new(scope: &Scope<'_>, a: Block, tau: Block, c: Block) -> Result<Self> {
        let (own, order) = (|shape| scope.own(a.shape.dtype, shape), tau.shape.rows);
        let products = [order.min(a.tile_size), order % a.tile_size].map(|rows| own([rows, c.shape.cols]));
        let [full, last] = products;
        Ok(Self { a, tau, tops: own([a.shape.rows, order])?, triangles: own([order; 2])?, products: [full?, last?] })
    }

    /// Makes panel `k` ready to be applied, and first factors it unless it `is_factored`.
    fn prepare(&self, to: &mut Tasks<'_>, k: usize, is_factored: bool) {
        let [of_a, of_tau] = if is_factored { [Mode::Read; 2] } else { [Mode::Update, Mode::Overwrite] };
        let made = |all: Block| Use { tile: all.tile(k, k), mode: Mode::Overwrite };
        let others = [Use { tile: self.tau.tile(k, 0), mode: of_tau }, made(self.tops), made(self.triangles)];
        to.column(self.a, k, k..self.a.grid()[0], of_a, &others, PANEL, move |blas, column, others| {
            column.reflectors(blas, is_factored, [others[0], others[1], others[2]])
        });
    }

    fn triangle(&self, k: usize) -> Block {
        upper(self.triangles.tile(k, k))
    }

    /// Where `t vᴴ c` goes, for panel `k` and column `j`.
    fn losses(&self, k: usize, j: usize) -> Block {
        self.products[usize::from(self.triangle(k).shape.rows < self.products[0].shape.rows)].tile(0, j)
    }

    /// `c = q c`, or the same with its `adjoint`.
    fn apply_all(&self, to: &mut Tasks<'_>, adjoint: bool, c: Block) {
        let panels = self.tau.grid()[0];
        for k in (0..panels).map(|turn| if adjoint { turn } else { panels - 1 - turn }) {
            self.prepare(to, k, true);
            (0..c.grid()[1]).for_each(|j| self.apply(to, k, adjoint, c, j));
        }
    }

    /// Applies `q` to the identity, over the factors themselves. A panel changes no column before its own, so from the
    /// last one back each is used up just before its place is needed.
    fn form_q(&self, to: &mut Tasks<'_>, q: Block) {
        let ([down, across], panels) = (q.grid(), self.tau.grid()[0]);
        for k in (0..across).rev() {
            let (corner, has_panel) = (q.tile(k, k), k < panels);
            if has_panel {
                self.prepare(to, k, true);
                (k + 1..across).for_each(|j| self.apply(to, k, false, q, j));
            }
            for i in (0..k).chain(if has_panel { 0..0 } else { k + 1..down }) {
                to.action(Action::Rescale { beta: Coefficient::ZERO, x: q.tile(i, k) });
            }
            let uses = [Use { tile: corner, mode: Mode::Overwrite }].into_iter().collect();
            (to.emit)(Task::of_closure(
                to.routine,
                uses,
                Box::new(|blas, tiles| Column::identity(blas, tiles[0])),
                0.0,
            ));
            if has_panel {
                let (top, losses) = (self.tops.tile(k, k), self.losses(k, k));
                to.product([1.0, 0.0], top.t().conj(), corner, losses);
                to.action(Action::Multiply { alpha: Coefficient::ONE, a: self.triangle(k), b: losses });
                to.product([-1.0, 1.0], top, losses, corner);
                let others = [Use { tile: losses, mode: Mode::Read }];
                to.column(q, k, k + 1..down, Mode::Update, &others, 1.0, |blas, column, others| {
                    column.negated_times(blas, others[0])
                });
            }
        }
    }

    /// Applies panel `k`, or its `adjoint`, to column `j` of `c`.
    fn apply(&self, to: &mut Tasks<'_>, k: usize, adjoint: bool, c: Block, j: usize) {
        let (t, losses, rows) = (self.triangle(k), self.losses(k, j), k..self.a.grid()[0]);
        let v = |i| if i == k { self.tops.tile(k, k) } else { self.a.tile(i, k) };
        rows.clone().for_each(|i| to.product([1.0, f64::from(i > k)], v(i).t().conj(), c.tile(i, j), losses));
        to.action(Action::Multiply { alpha: Coefficient::ONE, a: if adjoint { t.t().conj() } else { t }, b: losses });
        rows.for_each(|i| to.product([-1.0, 1.0], v(i), losses, c.tile(i, j)));
    }
}
