//! One `tracing` event for each call.

use warpblas_core::{Grouped, Map, Matmul, Op, Operand, Reduce, Rotate, WeightTask, Weighted};

use super::Invocation;
use crate::MathMode;

impl Invocation<'_> {
    /// The names of the `kernels` are worked out only if someone listens.
    #[inline]
    pub(super) fn trace(&self, kernels: impl FnOnce() -> Vec<String>) {
        tracing::debug!(
            target: "warpblas",
            routine = self.routine,
            device = %self.handle.device(),
            shapes = shapes(self.op),
            math = math_mode(self.op).map(tracing::field::debug),
            kernels = kernels().join(", "),
        );
    }
}

fn math_mode(op: &Op) -> Option<MathMode> {
    match op {
        Op::Product(product)
        | Op::Matmul(Matmul { product, .. })
        | Op::Grouped(Grouped { matmul: Matmul { product, .. }, .. }) => Some(product.math),
        Op::TriangularProduct(triangular) | Op::Solve(triangular) => Some(triangular.math),
        Op::Weighted(Weighted { task: WeightTask::Multiply(matmul), .. }) => Some(matmul.product.math),
        _ => None,
    }
}

fn shapes(op: &Op) -> String {
    let operands: &[&Operand] = match op {
        Op::Map(Map { out, .. }) => &[out],
        Op::Scaling(scaling) => &[&scaling.values, &scaling.scales],
        Op::Rotate(Rotate { x, .. }) | Op::Reduce(Reduce { x, .. }) => &[x],
        Op::Product(product)
        | Op::Matmul(Matmul { product, .. })
        | Op::Grouped(Grouped { matmul: Matmul { product, .. }, .. }) => &[&product.a, &product.b, &product.c],
        Op::TriangularProduct(triangular) | Op::Solve(triangular) => &[&triangular.a, &triangular.b],
        Op::Factoring(factoring) => &[factoring.step.summary().1],
        Op::Weighted(Weighted { task: WeightTask::Multiply(matmul), .. }) => return shapes(&Op::Matmul(*matmul)),
        Op::Weighted(Weighted { task: WeightTask::Dequantize(out), .. }) => &[out],
        Op::Givens(_) | Op::ModifiedGivens(_) => return "scalars".into(),
    };
    let sizes: Vec<String> = operands.iter().map(|operand| format!("{}x{}", operand.rows, operand.cols)).collect();
    let batch = if op.count() == 1 { String::new() } else { format!(", {} times", op.count()) };
    format!("{} {}{batch}", operands[0].dtype, sizes.join(" "))
}
