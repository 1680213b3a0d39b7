//! The operands of any operation, and what it does with each.

use crate::{
    Coefficient, Formula, Grouped, Map, Matmul, Op, Operand, Product, Reduce, Reduction, Rotate, Scaling, Triangular,
    WeightTask, Weighted,
};

/// What an operation does with an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role {
    /// Whether its values are used. An addend whose coefficient is known to be zero is not read.
    pub reads: bool,
    /// Whether it is an output.
    pub writes: bool,
}

impl Role {
    pub(crate) const INPUT: Self = Self { reads: true, writes: false };
    pub(crate) const OUTPUT: Self = Self { reads: false, writes: true };
    pub(crate) const UPDATED: Self = Self { reads: true, writes: true };

    fn times(self, coefficient: Coefficient) -> Self {
        Self { reads: coefficient != Coefficient::ZERO, ..self }
    }
}

impl Op {
    /// Its operands, inputs first. One that it names twice, as syrk does its input, comes twice. Memory at a bare
    /// address, such as a bias or a reduction's result, is not an operand.
    pub fn operands(mut self) -> impl Iterator<Item = (Operand, Role)> {
        self.slots().map(|slot| slot.map(|(operand, role)| (*operand, role))).into_iter().flatten()
    }

    /// The same, for moving the operation to other memory.
    pub fn operands_mut(&mut self) -> impl Iterator<Item = (&mut Operand, Role)> {
        self.slots().into_iter().flatten()
    }

    /// The problems in its batch, or its groups.
    pub fn count(&self) -> usize {
        match self {
            Self::Map(Map { count, .. })
            | Self::Product(Product { count, .. })
            | Self::TriangularProduct(Triangular { count, .. })
            | Self::Solve(Triangular { count, .. }) => *count,
            Self::Matmul(Matmul { product, .. }) | Self::Grouped(Grouped { matmul: Matmul { product, .. }, .. }) => {
                product.count
            }
            Self::Factoring(factoring) => factoring.count,
            Self::Scaling(_) | Self::Weighted(_) => 1,
            Self::Rotate(_) | Self::Reduce(_) | Self::Givens(_) | Self::ModifiedGivens(_) => 1,
        }
    }

    fn slots(&mut self) -> Slots<'_> {
        let (input, output, updated) = (Role::INPUT, Role::OUTPUT, Role::UPDATED);
        match self {
            Self::Map(Map { out, formula, .. }) => match formula {
                Formula::Copy { x } => slots([(x, input), (out, output)]),
                Formula::Scale { .. } => slots([(out, updated)]),
                Formula::Combine { alpha, x, beta, y } => {
                    slots([(x, input.times(*alpha)), (y, input.times(*beta)), (out, output)])
                }
                Formula::Multiply { x, y } => slots([(x, input), (y, input), (out, output)]),
            },
            Self::Rotate(Rotate { x, y, .. }) => slots([(x, updated), (y, updated)]),
            Self::Reduce(Reduce { x, reduction: Reduction::Dot { y, .. }, .. }) => slots([(x, input), (y, input)]),
            Self::Reduce(Reduce { x, .. }) => slots([(x, input)]),
            Self::Product(Product { a, b, beta, c, .. }) => slots([(a, input), (b, input), (c, updated.times(*beta))]),
            Self::Matmul(Matmul { product: Product { a, b, beta, c, .. }, addend, .. }) => {
                slots([(a, input), (b, input), (addend, input.times(*beta)), (c, output)])
            }
            // The rows after the last group keep their values, whatever beta is.
            Self::Grouped(Grouped {
                matmul: Matmul { product: Product { a, b, beta, c, .. }, addend, .. }, ..
            }) => slots([(a, input), (b, input), (addend, input.times(*beta)), (c, updated)]),
            Self::Scaling(Scaling { values, codes, scales, dequantizes, .. }) => match dequantizes {
                true => slots([(codes, input), (scales, input), (values, output)]),
                false => slots([(values, input), (codes, output), (scales, output)]),
            },
            Self::TriangularProduct(Triangular { a, b, .. }) | Self::Solve(Triangular { a, b, .. }) => {
                slots([(a, input), (b, updated)])
            }
            Self::Weighted(Weighted { task, .. }) => match task {
                WeightTask::Multiply(Matmul { product: Product { a, beta, c, .. }, addend, .. }) => {
                    slots([(a, input), (addend, input.times(*beta)), (c, output)])
                }
                WeightTask::Dequantize(out) => slots([(out, output)]),
            },
            Self::Factoring(factoring) => factoring.step.slots(),
            Self::Givens(_) | Self::ModifiedGivens(_) => slots([]),
        }
    }
}

/// A list that needs no allocation.
pub(crate) type Slots<'a> = [Option<(&'a mut Operand, Role)>; 4];

pub(crate) fn slots<const N: usize>(operands: [(&mut Operand, Role); N]) -> Slots<'_> {
    const { assert!(N <= 4) };
    let mut operands = operands.into_iter();
    std::array::from_fn(|_| operands.next())
}
