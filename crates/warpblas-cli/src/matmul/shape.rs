//! How the shapes of two arrays make a product, by the rules of `numpy.matmul`.

use warpblas::Layout;

use crate::Result;
use crate::array::{self, Dtype, shape_text};
use crate::factor::{Factor, axes};

/// An axis along which a product is repeated.
#[derive(Clone, Copy)]
pub struct Axis {
    pub len: usize,
    /// In A, B and the result. That of an operand which is broadcast is 0.
    pub strides: [usize; 3],
}

/// The products of matrices that make up a result.
pub struct Products {
    /// Of the result, without the side that a vector stands for.
    pub shape: Vec<usize>,
    /// Of the first matrix of A, B and the result.
    pub layouts: [Layout; 3],
    /// As few as can stand for those of the stack. The result's matrices follow each other in this order.
    pub axes: Vec<Axis>,
}

impl Products {
    pub fn new(factors @ [a, b]: [&Factor; 2], dtype: Dtype) -> Result<Self> {
        require_equal_depth(factors)?;
        let (rank, mut rows, cols) = (a.stack.len().max(b.stack.len()), a.layout.rows(), b.layout.cols());
        let [left, right] =
            factors.map(|factor| [vec![(1, 0); rank - factor.stack.len()], factor.stack.clone()].concat());
        let broadcast = |(&(left, _), &(right, _)): (&(usize, _), &(usize, _))| match (left, right) {
            (1, len) | (len, 1) => Ok(len),
            _ if left == right => Ok(left),
            _ => Err(format!(
                "{} and {}; the stacks' sizes, {left} and {right}, must be equal unless one is 1",
                a.describe(),
                b.describe()
            )),
        };
        let stack = left.iter().zip(&right).map(broadcast).collect::<Result<Vec<_>, _>>()?;
        let sides = [(a, rows), (b, cols)].into_iter().filter(|(factor, _)| !factor.is_vector()).map(|(_, len)| len);
        let shape = Vec::from_iter(stack.iter().copied().chain(sides));
        if array::byte_count(&shape, dtype.bytes()).is_none() {
            return Err(format!("a result of shape {} is too large for any array", shape_text(&shape)).into());
        }

        let mut merged: Vec<Axis> = Vec::new();
        for ((left, right), result) in
            left.into_iter().zip(right).zip(axes(&[&stack[..], &[rows, cols]].concat(), false))
        {
            let (len, strides) =
                (result.0, [left, right, result].map(|(len, stride)| if len == 1 { 0 } else { stride }));
            match merged.last_mut() {
                _ if len == 1 => {}
                Some(outer) if outer.strides == strides.map(|stride| stride * len) => {
                    *outer = Axis { len: outer.len * len, strides };
                }
                _ => merged.push(Axis { len, strides }),
            }
        }
        // Matrices that lie one below another and meet the same B are one tall matrix.
        let mut down = a.layout.row_stride();
        if let Some(&Axis { len, strides: [stride, 0, _] }) = merged.last()
            && (rows == 1 || stride == rows * down.cast_unsigned())
        {
            (rows, down) = (rows * len, if rows == 1 { stride.cast_signed() } else { down });
            merged.pop();
        }
        let tall = Layout::strided(rows, a.layout.cols(), down, a.layout.col_stride());
        Ok(Self { shape, layouts: [tall, b.layout, Layout::row_major(rows, cols)], axes: merged })
    }

    /// The result's number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Where each product along `axes` has its three matrices.
    pub fn offsets(&self, axes: &[Axis]) -> impl Iterator<Item = [usize; 3]> {
        let count = if self.len() == 0 { 0 } else { axes.iter().map(|axis| axis.len).product() };
        (0..count).map(move |mut index: usize| {
            axes.iter().rfold([0; 3], |offsets, axis| {
                let step = index % axis.len;
                index /= axis.len;
                [0, 1, 2].map(|operand| offsets[operand] + step * axis.strides[operand])
            })
        })
    }

    /// The longest axis, which makes one batched call, and the others.
    pub fn batches(&self) -> (Option<Axis>, Vec<Axis>) {
        let mut others = self.axes.clone();
        ((0..others.len()).max_by_key(|&axis| others[axis].len).map(|longest| others.remove(longest)), others)
    }
}

fn require_equal_depth(factors @ [a, b]: [&Factor; 2]) -> Result<()> {
    let (left, right) = (a.layout.cols(), b.layout.rows());
    if left == right {
        return Ok(());
    }
    let [turned_left, turned_right] =
        [(a, a.layout.rows()), (b, b.layout.cols())].map(|(factor, len)| (!factor.is_vector()).then_some(len));
    let [turn_a, turn_b] = [0, 1].map(|side| {
        format!("{} --transpose-{}", if factors[side].transposed { "without" } else { "with" }, ["a", "b"][side])
    });
    let hint = match (turned_left == Some(right), turned_right == Some(left)) {
        (true, true) => format!(", as they are {turn_b}, or {turn_a}"),
        (true, false) => format!(", as they are {turn_a}"),
        (false, true) => format!(", as they are {turn_b}"),
        _ if turned_left.is_some() && turned_left == turned_right => format!(", as they are {turn_a} and {turn_b}"),
        _ => String::new(),
    };
    Err(format!("{} and {}; the inner sizes, {left} and {right}, must be equal{hint}", a.describe(), b.describe())
        .into())
}
