//! Substitution: `b = alpha inverse(a) b`, in place.
//!
//! The kernels know lower triangles only. An upper one is a lower one with its indices reversed.

mod chain;
mod direct;
mod divisor;
mod panel;
mod tensor;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand, Triangle, Triangular};
use warpblas_ptx::build::*;
use warpblas_ptx::ir::Kernel;

pub(crate) use chain::Chain;
pub(crate) use direct::Direct;
pub(crate) use divisor::{Divisor, QuickDivisor};
pub(crate) use panel::Panel;

use crate::parts::{CoefficientArg, Matrix, MatrixArg, Number, Precision};
use crate::variant::Family;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Solver {
    Direct(Direct),
    Chain(Chain),
    Panel(Panel),
}

impl Family for Solver {
    fn all() -> Vec<Self> {
        let each = |dtype| {
            let chains = [false, true].map(|several| Self::Chain(Chain { dtype, several }));
            let panels = [false, true].map(|large| Self::Panel(Panel { dtype, large, on_tensor_cores: false }));
            chains.into_iter().chain(panels).chain([Self::Direct(Direct { dtype })])
        };
        let on_tensor_cores = Self::Panel(Panel { dtype: DType::F64, large: true, on_tensor_cores: true });
        DType::ALL.into_iter().filter(|dtype| !dtype.is_half()).flat_map(each).chain([on_tensor_cores]).collect()
    }

    fn name(self) -> String {
        match self {
            Self::Direct(Direct { dtype }) => format!("solve_direct_{dtype}"),
            Self::Chain(chain) => format!("solve_chain_{}_{}", chain.width(), chain.dtype),
            Self::Panel(panel) if panel.on_tensor_cores => format!("solve_panel_{}_dmma", panel.order()),
            Self::Panel(panel) => format!("solve_panel_{}_{}", panel.order(), panel.dtype),
        }
    }

    fn build(self) -> Kernel {
        let (Self::Direct(Direct { dtype }) | Self::Chain(Chain { dtype, .. }) | Self::Panel(Panel { dtype, .. })) =
            self;
        if dtype.real() == DType::F64 { self.build_in::<f64>() } else { self.build_in::<f32>() }
    }
}

impl Solver {
    fn build_in<F: Precision>(self) -> Kernel {
        match self {
            Self::Direct(direct) => direct.build::<F>(self.name()),
            Self::Chain(chain) => chain.build::<F>(self.name()),
            Self::Panel(panel) => panel.build::<F>(self.name()),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SystemArg {
    a: MatrixArg,
    b: MatrixArg,
    alpha: CoefficientArg,
    /// For a and b: whether neighbouring threads should read down a column.
    runs_down: [u32; 2],
}

impl From<&Triangular> for SystemArg {
    fn from(system: &Triangular) -> Self {
        let Triangular { a, b, .. } = with_triangle(*system, Triangle::Lower);
        let runs_down = [a, b].map(|operand| operand.runs_down_columns().into());
        Self { a: a.into(), b: b.into(), alpha: system.alpha.into(), runs_down }
    }
}

/// The same problem with `a` in the given `triangle`. The other one gets there by reversing its indices.
pub(crate) fn with_triangle(problem: Triangular, triangle: Triangle) -> Triangular {
    let Triangular { a, b, .. } = problem;
    if a.structure.triangle() == Some(triangle) {
        return problem;
    }
    let reversed = upside_down(upside_down(a).t()).t();
    Triangular { a: Operand { structure: a.structure.transposed(), ..reversed }, b: upside_down(b), ..problem }
}

/// The same storage with its rows in the opposite order. A curve reads the same from either end.
fn upside_down(operand: Operand) -> Operand {
    let slope = operand.row_stride.wrapping_add(isize::from(operand.row_curve) * operand.rows as isize);
    let address = operand.address_at(operand.offset(operand.rows - 1, 0));
    Operand { address, row_stride: slope.wrapping_neg(), ..operand }
}

/// One system of the batch, with `a` lower triangular.
#[derive(Clone, Copy)]
struct System<F> {
    dtype: DType,
    a: Matrix,
    b: Matrix,
    alpha: Number<F>,
    a_runs_down: Val<bool>,
    b_runs_down: Val<bool>,
}

impl<F: Precision> System<F> {
    fn new(arg: Param<SystemArg>, dtype: DType, index: Val<u32>) -> Self {
        let [a_runs_down, b_runs_down] = [0, 1].map(|operand| arg.get(|arg| &arg.runs_down[operand]).ne(0));
        Self {
            dtype,
            a: Matrix::in_batch(arg.part(|arg| &arg.a), dtype, index.cast()),
            b: Matrix::in_batch(arg.part(|arg| &arg.b), dtype, index.cast()),
            alpha: CoefficientArg::read(arg.part(|arg| &arg.alpha), dtype),
            a_runs_down,
            b_runs_down,
        }
    }
}
