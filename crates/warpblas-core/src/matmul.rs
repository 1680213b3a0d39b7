//! The products that go beyond BLAS: mixed types, fused epilogues, invariant bits and groups.

use std::ops::Range;

use crate::{BlockScales, Coefficient, DType, Operand, Product};

/// A function of each element of a real product, applied before it is rounded to the output's type.
///
/// All of them pass a NaN on, keep +∞, and give zero for -∞.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `x`.
    #[default]
    None,
    /// `max(x, 0)`.
    Relu,
    /// GELU in its tanh form, as in cuBLASLt: `x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2`.
    Gelu,
    /// `x / (1 + exp(-x))`, also called swish.
    Silu,
}

/// A value for each element of an output: one for all, one for each row, or one for each column.
/// All matrices of a batch share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Broadcast {
    /// Where the value for element `(0, 0)` is.
    pub address: u64,
    /// The type of the values.
    pub dtype: DType,
    /// Elements from one row's value to the next.
    pub row_stride: isize,
    /// Elements from one column's value to the next. This or `row_stride` is zero.
    pub col_stride: isize,
}

impl Broadcast {
    /// The values for the transposed output.
    pub fn t(self) -> Self {
        Self { row_stride: self.col_stride, col_stride: self.row_stride, ..self }
    }

    /// The address of the value for an element.
    #[inline]
    pub fn address_of(&self, row: usize, col: usize) -> u64 {
        let elements = row as isize * self.row_stride + col as isize * self.col_stride;
        self.address.wrapping_add_signed((elements * self.dtype.bytes() as isize) as i64)
    }
}

/// `c = activation(alpha scales[0] scales[1] (a b) + beta addend + bias)`, computed in the
/// [scalar type](DType::scalar) of `c` and rounded once.
///
/// All operands are general, and their types are a row of [`Factor`](crate::Factor)'s table. Integers wrap, and have
/// no scales. Only real floats have an activation. With a zero `alpha` or no depth, the first term is left out, and
/// neither `a`, `b` nor a scale is used; with a zero `beta`, the same holds of `addend`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Matmul {
    /// Its `c` is written, and is read only if it is the addend.
    pub product: Product,
    /// It has the type and shape of `c`, and is `c` itself or apart from it.
    pub addend: Operand,
    /// Those of `a` and of `b`, in `F32`.
    pub scales: [Option<Broadcast>; 2],
    /// Those of the blocks of `a` and of `b`, which then are FP8 and stand for their elements times these.
    pub block_scales: Option<[BlockScales; 2]>,
    /// In the type of `c`.
    pub bias: Option<Broadcast>,
    /// What is applied last.
    pub activation: Activation,
    /// Whether the bits of an element must not depend on the other rows and columns of `c`, on how many there are,
    /// or on the rest of the batch.
    pub invariant: bool,
}

/// The product alone, with nothing fused.
impl From<Product> for Matmul {
    fn from(product: Product) -> Self {
        Self {
            product,
            addend: product.c,
            scales: [None; 2],
            block_scales: None,
            bias: None,
            activation: Activation::None,
            invariant: false,
        }
    }
}

impl Matmul {
    /// The same result, computed as its transpose.
    pub fn t(self) -> Self {
        Self {
            product: self.product.t(),
            addend: self.addend.t(),
            scales: [self.scales[1], self.scales[0]].map(|scale| scale.map(Broadcast::t)),
            block_scales: self.block_scales.map(|[a, b]| [b, a]),
            bias: self.bias.map(Broadcast::t),
            ..self
        }
    }

    /// Whether it computes more than `c = alpha a b + beta c`.
    pub fn has_epilogue(&self) -> bool {
        let adds_another = self.product.beta != Coefficient::ZERO && self.addend != self.product.c;
        adds_another || self.scales != [None; 2] || self.bias.is_some() || self.activation != Activation::None
    }

    /// Whether its product says all that there is to say.
    pub fn is_plain(&self) -> bool {
        !self.has_epilogue() && !self.invariant && self.product.a.dtype == self.product.c.dtype
    }

    /// The share of it that computes a block of `c`, in some matrices of the batch.
    pub fn part(self, rows: Range<usize>, cols: Range<usize>, batch: Range<usize>) -> Self {
        let Product { a, b, c, .. } = self.product;
        let block = |operand: Operand, rows: &Range<usize>, cols: &Range<usize>| {
            operand.skip_batch(batch.start).block(rows.clone(), cols.clone())
        };
        let moved = |values: Broadcast| Broadcast { address: values.address_of(rows.start, cols.start), ..values };
        let depth = 0..a.cols;
        let (a, b, c) = (block(a, &rows, &depth), block(b, &depth, &cols), block(c, &rows, &cols));
        Self {
            product: Product { a, b, c, count: batch.len(), ..self.product },
            addend: block(self.addend, &rows, &cols),
            scales: self.scales.map(|scale| scale.map(moved)),
            block_scales: self
                .block_scales
                .map(|[a, b]| [a.skip(rows.start, batch.start), b.skip(cols.start, batch.start)]),
            bias: self.bias.map(moved),
            ..self
        }
    }
}

/// A [`Matmul`] where the rows of the single matrices `a` and `c` are cut into `product.count` consecutive groups, and
/// each group is multiplied by its own matrix of the batch `b`.
///
/// Rows after the last group are left alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grouped {
    /// It is not invariant. The batches of all but `b` and its block scales are `Strided(0)`.
    pub matmul: Matmul,
    /// The address of an `i32` for each group: the row at which it ends. Any values are safe, since each is
    /// clamped between the clamped end before it, or zero, and the number of rows.
    pub ends: u64,
}
