//! Random programs of calls that share a few matrices, run by tiles and one call after another.

use num_complex::Complex64;
use warpblas::structure::Triangular;
use warpblas::tiles::{Report, Runtime, Scope, Tiled};
use warpblas::{Device, Element, Field, Handle, Layout, MatrixRef, MemoryKind, Result, Side, Triangle, Vector};

use crate::dice::Dice;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Routine {
    Gemm,
    Symm,
    Hemm,
    Gemmtr,
    Syrk,
    Herk,
    Syr2k,
    Her2k,
    Trmm,
    Trsm,
    Gemv,
    Trsv,
    Axpy,
    Copy,
    CopyTriangle,
    Scal,
    ScalTriangle,
    Cholesky,
    CholeskySolve,
    Task,
}

const ROUTINES: [Routine; 20] = {
    use Routine::*;
    [
        Gemm,
        Symm,
        Hemm,
        Gemmtr,
        Syrk,
        Herk,
        Syr2k,
        Her2k,
        Trmm,
        Trsm,
        Gemv,
        Trsv,
        Axpy,
        Copy,
        CopyTriangle,
        Scal,
        ScalTriangle,
        Cholesky,
        CholeskySolve,
        Task,
    ]
};

/// One of a program's matrices, in a buffer whose other elements are NaN.
struct Stored<T> {
    layout: Layout,
    /// The only part that is lent, if that is not all.
    half: Option<Triangle>,
    is_output: bool,
    /// Whether its diagonal dominates, so that it can be solved with. Only a factorisation may write such a one.
    is_regular: bool,
    elements: Vec<T>,
}

/// A view of a matrix. If the routine wants a triangle, that is taken first.
#[derive(Clone, Copy, Debug)]
struct Argument {
    matrix: usize,
    triangle: Triangle,
    transposed: bool,
    conjugated: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    routine: Routine,
    side: Side,
    unit_diagonal: bool,
    /// Whether a scope finishes its work before it goes on to this.
    waits: bool,
    scalars: [Complex64; 2],
    /// Two inputs, which not all routines have, and the output.
    arguments: [Argument; 3],
}

pub struct Program<T> {
    matrices: Vec<Stored<T>>,
    pub calls: Vec<Call>,
}

/// What a routine needs of an argument.
#[derive(Clone, Copy, PartialEq)]
enum Want {
    Whole,
    Half,
    Regular,
}

impl<T: Field> Program<T> {
    /// `length` calls on matrices whose sides are `m`, `n` and 1.
    pub fn new([m, n]: [usize; 2], length: usize, dice: &mut Dice) -> Self {
        let shapes = [[m, n], [n, m], [m, n], [m, m], [n, n], [m, m], [n, n], [m, 1], [m, 1], [n, 1], [n, 1]];
        let mut matrices: Vec<_> =
            shapes.into_iter().map(|shape| Stored::new(shape, false, Want::Whole, true, dice)).collect();
        for order in [m, n] {
            matrices.push(Stored::new([order; 2], true, Want::Half, true, dice));
            matrices.push(Stored::new([order; 2], dice.one_in(2), Want::Regular, false, dice));
            matrices.push(Stored::new([order; 2], dice.one_in(2), Want::Regular, true, dice));
        }
        let mut program = Self { matrices, calls: Vec::new() };
        // The first call takes each routine in turn.
        let first = ROUTINES[dice.index % ROUTINES.len()];
        while program.calls.len() < length {
            let routine = if program.calls.is_empty() { first } else { dice.pick(&ROUTINES) };
            program.calls.extend(program.draw(routine, [m, n], dice));
        }
        program
    }

    fn draw(&self, routine: Routine, sides: [usize; 2], dice: &mut Dice) -> Option<Call> {
        use {Routine::*, Want::*};
        let ([m, n, k], side) = ([(); 3].map(|()| dice.pick(&sides)), dice.pick(&[Side::Left, Side::Right]));
        let order = if side == Side::Left { m } else { n };
        let [a, b, c] = match routine {
            Gemm => [([m, k], Whole), ([k, n], Whole), ([m, n], Whole)],
            Symm | Hemm | Trmm => [([order; 2], Half), ([m, n], Whole), ([m, n], Whole)],
            Gemmtr => [([m, k], Whole), ([k, m], Whole), ([m, m], Half)],
            Syrk | Herk | Syr2k | Her2k => [([m, k], Whole), ([m, k], Whole), ([m, m], Half)],
            Trsm => [([order; 2], Regular), ([m, n], Whole), ([m, n], Whole)],
            Cholesky => [([m, m], Whole), ([m, m], Whole), ([m, m], Regular)],
            CholeskySolve => [([m, m], Regular), ([m, n], Whole), ([m, n], Whole)],
            Gemv => [([m, k], Whole), ([k, 1], Whole), ([m, 1], Whole)],
            Trsv => [([m, m], Regular), ([m, 1], Whole), ([m, 1], Whole)],
            Axpy | Copy | Scal | Task => [([m, dice.pick(&[n, n, 1])], Whole); 3],
            CopyTriangle | ScalTriangle => [([m, m], Whole), ([m, m], Whole), ([m, m], Half)],
        };
        let c = Argument { conjugated: false, ..self.find(c, None, dice)? };
        let arguments = [self.find(a, Some(c.matrix), dice)?, self.find(b, Some(c.matrix), dice)?, c];
        // Sums of products keep about the size of their inputs.
        let size =
            if matches!(routine, Trsm | Axpy | Scal | ScalTriangle) { 1.0 } else { (sides[0] as f64).powf(-0.5) };
        let scalars = [(size, 10), (1.0, 3)].map(|(size, zero_odds)| match dice.one_in(zero_odds) {
            true => Complex64::ZERO,
            false => dice.pick(&[Complex64::new(0.75, -0.5), Complex64::ONE]) * size,
        });
        Some(Call { routine, side, unit_diagonal: dice.one_in(3), waits: dice.one_in(5), scalars, arguments })
    }

    /// An input that is not `output`, or with `None` an output.
    fn find(&self, (shape, want): ([usize; 2], Want), output: Option<usize>, dice: &mut Dice) -> Option<Argument> {
        let views = (0..self.matrices.len()).flat_map(|matrix| [(matrix, false), (matrix, true)]);
        let fits = |&(matrix, transposed): &(usize, bool)| {
            let Stored { layout, half, is_output, is_regular, .. } = self.matrices[matrix];
            let own = if transposed { [layout.cols(), layout.rows()] } else { [layout.rows(), layout.cols()] };
            let suits = match want {
                Want::Regular => is_regular,
                _ => (want == Want::Half || half.is_none()) && !(is_regular && output.is_none()),
            };
            own == shape && suits && output.map_or(is_output, |output| output != matrix)
        };
        let views: Vec<_> = views.filter(fits).collect();
        let (matrix, transposed) = (!views.is_empty()).then(|| dice.pick(&views))?;
        let triangle = self.matrices[matrix].half.unwrap_or(dice.pick(&[Triangle::Lower, Triangle::Upper]));
        Some(Argument { matrix, triangle, transposed, conjugated: dice.one_in(3) })
    }

    pub fn writes(&self, matrix: usize) -> bool {
        self.calls.iter().any(|call| call.arguments[2].matrix == matrix)
    }

    /// Its matrices, each on the host or in some memory of one of `handles`' devices.
    pub fn place(&self, handles: &[Handle], dice: &mut Dice) -> Result<Vec<Placed<T>>> {
        let cpu = Handle::new(&Device::cpu())?;
        let place = |stored: &Stored<T>| {
            let blas = if handles.is_empty() || dice.one_in(2) { &cpu } else { &handles[dice.below(handles.len())] };
            let mut buffer =
                Vector::zeros_in(blas, stored.elements.len(), dice.pick(&[MemoryKind::Device, MemoryKind::Pinned]))?;
            blas.upload(warpblas::VectorRef::from_slice(&stored.elements), &mut buffer)?;
            Ok(Placed { buffer, blas: blas.clone() })
        };
        self.matrices.iter().map(place).collect()
    }

    /// The buffers as the CPU's routines leave them.
    pub fn run_in_sequence(&self) -> Result<Vec<Vec<T>>> {
        let blas = Handle::new(&Device::cpu())?;
        let mut buffers: Vec<Vec<T>> = self.matrices.iter().map(|stored| stored.elements.clone()).collect();
        for call in &self.calls {
            let [a, b, c] = call.arguments;
            let mut written = std::mem::take(&mut buffers[c.matrix]);
            let view = |x: Argument| MatrixRef::from_slice(&buffers[x.matrix], self.matrices[x.matrix].layout);
            let whole = |x: Argument| view(x).map(|view| x.turn(view, MatrixRef::t, MatrixRef::conj));
            let half = a.turn(view(a)?.triangle(a.triangle), MatrixRef::t, MatrixRef::conj);
            let out = warpblas::MatrixMut::from_slice(&mut written, self.matrices[c.matrix].layout)?;
            call.on_handle(&blas, whole(a)?, half, whole(b)?, out)?;
            buffers[c.matrix] = written;
        }
        Ok(buffers)
    }

    /// Matrix number `i` is named `m{i}.`.
    pub fn run_by_tiles(&self, runtime: &Runtime, placed: &mut [Placed<T>]) -> Result<Report> {
        runtime.scope(|scope| {
            let mut lent = Vec::new();
            for (index, (stored, Placed { buffer, .. })) in self.matrices.iter().zip(placed).enumerate() {
                let (name, layout) = (&format!("m{index}."), stored.layout);
                lent.push(match (stored.half, stored.is_output) {
                    (None, false) => Ok(scope.input(name, buffer.view().as_matrix(layout)?)?),
                    (None, true) => Ok(scope.output(name, buffer.view_mut().as_matrix(layout)?)?),
                    (Some(half), false) => Err(scope.input(name, buffer.view().as_matrix(layout)?.triangle(half))?),
                    (Some(half), true) => Err(scope.output(name, buffer.view_mut().as_matrix(layout)?.triangle(half))?),
                });
            }
            self.calls.iter().try_for_each(|call| {
                // A failure is the scope's error too, which names the outputs of the later calls if they are made.
                _ = call.waits.then(|| scope.wait());
                call.in_scope(scope, &lent)
            })
        })
    }
}

pub struct Placed<T> {
    buffer: Vector<T>,
    blas: Handle,
}

impl<T: Element> Placed<T> {
    pub fn download(&self) -> Result<Vec<T>> {
        self.buffer.to_vec(&self.blas)
    }
}

impl<T: Field> Stored<T> {
    fn new([rows, cols]: [usize; 2], is_half: bool, kind: Want, is_output: bool, dice: &mut Dice) -> Self {
        let is_regular = kind == Want::Regular;
        let (down, across, gap) = (rows as isize, cols as isize, dice.below(3) as isize);
        let (row_stride, col_stride) = dice.pick(&[(1, down + gap), (across + gap, 1), (1, down), (-2, 2 * down)]);
        let offset = if row_stride < 0 { 2 * rows } else { gap as usize };
        let layout = Layout::strided(rows, cols, row_stride, col_stride).with_offset(offset);
        let half = is_half.then(|| dice.pick(&[Triangle::Lower, Triangle::Upper]));
        let mut elements = vec![T::from_c64(Complex64::new(f64::NAN, f64::NAN)); 2 * (rows + 2) * (cols + 2)];
        for (row, col) in (0..cols).flat_map(|col| (0..rows).map(move |row| (row, col))) {
            if half.is_none_or(|half| row == col || (row > col) == (half == Triangle::Lower)) {
                let value = Complex64::new(dice.signed(), dice.signed());
                let value = if is_regular { value / (2 * rows) as f64 + f64::from(row == col) } else { value };
                let at = offset.wrapping_add_signed(row as isize * row_stride + col as isize * col_stride);
                elements[at] = T::from_c64(value);
            }
        }
        Self { layout, half, is_output, is_regular, elements }
    }
}

impl Argument {
    fn turn<V>(self, view: V, t: fn(V) -> V, conj: fn(V) -> V) -> V {
        let view = if self.transposed { t(view) } else { view };
        if self.conjugated { conj(view) } else { view }
    }
}

/// All of a matrix, or else the triangle that was lent.
type Lent<'scope, T> = std::result::Result<Tiled<'scope, T>, Tiled<'scope, T, Triangular>>;

impl Call {
    fn scalars<T: Field>(&self) -> ([T; 2], [T::Real; 2]) {
        (self.scalars.map(T::from_c64), self.scalars.map(T::Real::from_c64))
    }

    fn on_handle<T: Field>(
        &self,
        blas: &Handle,
        a: MatrixRef<'_, T>,
        half: MatrixRef<'_, T, Triangular>,
        b: MatrixRef<'_, T>,
        mut c: warpblas::MatrixMut<'_, T>,
    ) -> Result<()> {
        let (([alpha, beta], [real_alpha, real_beta]), side, out) = (self.scalars::<T>(), self.side, self.arguments[2]);
        let unit = if self.unit_diagonal { half.unit_diagonal() } else { half };
        let c_half = out.turn(c.reborrow().triangle(out.triangle), warpblas::MatrixMut::t, |c| c);
        match self.routine {
            Routine::Gemmtr => return blas.gemmtr(alpha, a, b, beta, c_half),
            Routine::Syrk => return blas.syrk(alpha, a, beta, c_half),
            Routine::Herk => return blas.herk(real_alpha, a, real_beta, c_half),
            Routine::Syr2k => return blas.syr2k(alpha, a, b, beta, c_half),
            Routine::Her2k => return blas.her2k(alpha, a, b, real_beta, c_half),
            Routine::CopyTriangle => return blas.copy(a, c_half),
            Routine::ScalTriangle => return blas.scal(alpha, c_half),
            Routine::Cholesky => return blas.cholesky(c_half),
            _ => {}
        }
        let c = out.turn(c, warpblas::MatrixMut::t, |c| c);
        match self.routine {
            Routine::Gemm | Routine::Gemv => blas.gemm(alpha, a, b, beta, c),
            Routine::Symm => blas.symm(side, alpha, half.symmetric(), b, beta, c),
            Routine::Hemm => blas.hemm(side, alpha, half.hermitian(), b, beta, c),
            Routine::Trmm => blas.trmm(side, alpha, unit, c),
            Routine::Trsm => blas.trsm(side, alpha, unit, c),
            Routine::Trsv => blas.trsv(unit, c.col(0)?),
            Routine::CholeskySolve => blas.cholesky_solve(half, c),
            Routine::Axpy => blas.axpy(alpha, a, c),
            Routine::Copy => blas.copy(a, c),
            Routine::Scal => blas.scal(alpha, c),
            _ => blas.geam(alpha, a, beta, b, c),
        }
    }

    fn in_scope<T: Field>(&self, scope: &Scope<'_>, lent: &[Lent<'_, T>]) -> Result<()> {
        let (([alpha, beta], [real_alpha, real_beta]), side) = (self.scalars::<T>(), self.side);
        let whole = |x: Argument| x.turn(lent[x.matrix].expect("it was drawn as a whole one"), Tiled::t, Tiled::conj);
        let half = |x: Argument| {
            x.turn(lent[x.matrix].map_or_else(|half| half, |all| all.triangle(x.triangle)), Tiled::t, Tiled::conj)
        };
        let unit = |x: Argument| if self.unit_diagonal { half(x).unit_diagonal() } else { half(x) };
        let [a, b, c] = self.arguments;
        match self.routine {
            Routine::Gemm => scope.gemm(alpha, whole(a), whole(b), beta, whole(c)),
            Routine::Symm => scope.symm(side, alpha, half(a).symmetric(), whole(b), beta, whole(c)),
            Routine::Hemm => scope.hemm(side, alpha, half(a).hermitian(), whole(b), beta, whole(c)),
            Routine::Gemmtr => scope.gemmtr(alpha, whole(a), whole(b), beta, half(c)),
            Routine::Syrk => scope.syrk(alpha, whole(a), beta, half(c)),
            Routine::Herk => scope.herk(real_alpha, whole(a), real_beta, half(c)),
            Routine::Syr2k => scope.syr2k(alpha, whole(a), whole(b), beta, half(c)),
            Routine::Her2k => scope.her2k(alpha, whole(a), whole(b), real_beta, half(c)),
            Routine::Trmm => scope.trmm(side, alpha, unit(a), whole(c)),
            Routine::Trsm => scope.trsm(side, alpha, unit(a), whole(c)),
            Routine::Gemv => scope.gemv(alpha, whole(a), whole(b), beta, whole(c)),
            Routine::Trsv => scope.trsv(unit(a), whole(c)),
            Routine::Axpy => scope.axpy(alpha, whole(a), whole(c)),
            Routine::Copy => scope.copy(whole(a), whole(c)),
            Routine::CopyTriangle => scope.copy(whole(a), half(c)),
            Routine::Scal => scope.scal(alpha, whole(c)),
            Routine::ScalTriangle => scope.scal(alpha, half(c)),
            Routine::Cholesky => scope.cholesky(half(c)),
            Routine::CholeskySolve => scope.cholesky_solve(half(a), whole(c)),
            Routine::Task => {
                let (down, across) = whole(c).grid();
                (0..down).flat_map(|i| (0..across).map(move |j| (i, j))).try_for_each(|(i, j)| {
                    let (reads, writes) = ([whole(a).tile(i, j)?, whole(b).tile(i, j)?], [whole(c).tile(i, j)?]);
                    scope.task("geam", reads, writes, move |blas, [a, b], [c]| blas.geam(alpha, a, beta, b, c))
                })
            }
        }
    }
}
