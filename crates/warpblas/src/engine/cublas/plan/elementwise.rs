//! copy, scal, axpy, geam, dgmm, swap, rot and rotm.

use warpblas_core::{Coefficient, DType, Formula, Map, MathMode, Operand, Rotate, Rotation};

use super::layout::{Dense, Form, Vector, fits_grid, is_small};
use super::{Planner, on_host, require, scalar};
use crate::Side;
use crate::engine::cublas::arguments::{Reals, Scalar, Transpose};
use crate::engine::cublas::routines::Routine;

impl Planner {
    pub(super) fn map(&mut self, Map { out, formula, count }: Map) -> Option<()> {
        require(count == 1 && out.is_general() && out.dtype != DType::I8)?;
        let turns = !out.runs_down_columns();
        let arranged = |operand: Operand| if turns { operand.t() } else { operand };
        let out = arranged(out);
        match formula {
            // Only vectors: geam would multiply, and so change the bits of a NaN.
            Formula::Copy { x } => {
                let (from, to) = (Vector::of(arranged(x))?, Vector::of(out)?);
                require(x.dtype == out.dtype && from.address != to.address)?;
                self.vectors(Routine::Copy(out.rows, from.address, from.inc, to.address, to.inc), out.dtype, false)
            }
            // cuBLAS does not say whether it multiplies by zero or overwrites.
            Formula::Scale { alpha: Coefficient::ZERO } => None,
            Formula::Scale { alpha } if out.cols == 1 => self.scal(alpha, out),
            Formula::Scale { alpha } => self.geam([(alpha, out), (Coefficient::ZERO, out)], out),
            Formula::Combine { alpha, x, beta, y } => {
                let (x, y) = (arranged(x), arranged(y));
                match out.cols == 1 && beta == Coefficient::ONE && y == out {
                    true => self.axpy(alpha, x, out),
                    false => self.geam([(alpha, x), (beta, y)], out),
                }
            }
            Formula::Multiply { x, y } => self.dgmm(arranged(x), arranged(y), out),
        }
    }

    pub(super) fn rotate(&mut self, Rotate { x, y, rotation }: Rotate) -> Option<()> {
        let (n, dtype, x, y) = (x.rows, x.dtype, Vector::of(x)?, Vector::of(y)?);
        let (routine, real_sine) = match rotation {
            Rotation::Swap => (Routine::Swap(n, x.address, x.inc, y.address, y.inc), false),
            Rotation::Plane { c, s } => {
                let (cosine, sine) = (scalar(c, dtype)?, scalar(s, dtype)?);
                (Routine::Rot(n, x.address, x.inc, y.address, y.inc, cosine, sine), on_host(s)?.im == 0.0)
            }
            Rotation::Modified(parameters @ [-1.0 | 0.0 | 1.0, ..]) => {
                (Routine::Rotm(n, x.address, x.inc, y.address, y.inc, Reals::new(parameters, dtype)), false)
            }
            Rotation::Modified(_) | Rotation::ModifiedAt(_) => return None,
        };
        self.vectors(routine, dtype, real_sine)
    }

    /// A call that no math mode bears on.
    pub(super) fn vectors(&mut self, routine: Routine, dtype: DType, twin: bool) -> Option<()> {
        self.call(routine, dtype, twin, MathMode::Default)
    }

    fn scal(&mut self, alpha: Coefficient, out: Operand) -> Option<()> {
        let (n, dtype, x) = (out.rows, out.dtype, Vector::of(out)?);
        let alpha = weight(alpha, dtype)?;
        let routine = match dtype.is_half() {
            true => Routine::ScalEx(n, alpha, DType::F32, x.address, dtype, x.inc, DType::F32),
            false => Routine::Scal(n, alpha, x.address, x.inc),
        };
        self.vectors(routine, dtype, false)
    }

    fn axpy(&mut self, alpha: Coefficient, x: Operand, out: Operand) -> Option<()> {
        let (n, dtype, x, y) = (out.rows, out.dtype, Vector::of(x)?, Vector::of(out)?);
        require(x.address != y.address)?;
        let alpha = weight(alpha, dtype)?;
        let routine = match dtype.is_half() {
            true => Routine::AxpyEx(n, alpha, DType::F32, x.address, dtype, x.inc, y.address, dtype, y.inc, DType::F32),
            false => Routine::Axpy(n, alpha, x.address, x.inc, y.address, y.inc),
        };
        self.vectors(routine, dtype, false)
    }

    fn geam(&mut self, terms: [(Coefficient, Operand); 2], out: Operand) -> Option<()> {
        let c = whole_matrix(out).filter(|c| c.transpose == Transpose::No)?;
        let [first, second] = terms.map(|(coefficient, input)| {
            // An operand that is never read has no say.
            let input = if coefficient == Coefficient::ZERO { c } else { whole_matrix(input)? };
            require(input.address != c.address || (input.ld, input.transpose) == (c.ld, c.transpose))?;
            Some((weight(coefficient, out.dtype)?, input))
        });
        let ((alpha, a), (beta, b)) = (first?, second?);
        #[rustfmt::skip]
        let routine = Routine::Geam(
            a.transpose, b.transpose, out.rows, out.cols, alpha, a.address, a.ld, beta, b.address, b.ld, c.address, c.ld,
        );
        self.vectors(routine, out.dtype, false)
    }

    /// `factors` is one row or column, repeated.
    fn dgmm(&mut self, a: Operand, factors: Operand, out: Operand) -> Option<()> {
        let [a, c] = [a, out].map(|operand| whole_matrix(operand).filter(|dense| dense.transpose == Transpose::No));
        let (a, c) = (a?, c?);
        let mut sides = [(Side::Left, factors), (Side::Right, factors.t())].into_iter();
        let (side, x) = sides.find(|(_, factors)| factors.cols == 1 || factors.col_stride == 0)?;
        let x = Vector::of(Operand { cols: 1, ..x }).filter(|x| x.address != c.address)?;
        let routine = Routine::Dgmm(side, out.rows, out.cols, a.address, a.ld, x.address, x.inc, c.address, c.ld);
        self.vectors(routine, out.dtype, false)
    }
}

fn whole_matrix(operand: Operand) -> Option<Dense> {
    Dense::of(operand, Form::Single).filter(|_| fits_grid(operand) && is_small(operand))
}

/// cuBLAS would multiply by a real coefficient as by a complex one, and let an infinite part spoil the other.
fn weight(coefficient: Coefficient, dtype: DType) -> Option<Scalar> {
    let value = on_host(coefficient)?;
    (!dtype.is_complex() || value.im != 0.0 || value.re == 0.0).then(|| Scalar::of(value, dtype))
}
