//! An array as one side of a product or of a system.

use std::ffi::OsStr;

use warpblas::Layout;

use crate::Result;
use crate::array::{Array, Dtype, shape_text};
use crate::output::tell;

pub struct Factor {
    pub name: String,
    pub array: Array,
    /// Of the matrix that is used, or of the first in a stack. A transpose only changes this.
    pub layout: Layout,
    /// The size and the stride of each axis before the last two.
    pub stack: Vec<(usize, usize)>,
    pub transposed: bool,
}

impl Factor {
    /// As in NumPy, a vector is a row on the left and a column on the right, and is its own transpose.
    pub fn open(operand: &OsStr, on_the_left: bool, transposed: bool) -> Result<Self> {
        let (name, array) = (operand.display().to_string(), Array::open(operand)?);
        let (layout, stack) = match *array.shape() {
            [] => return Err(format!("{name} is 0-D, a single number; a vector or a matrix is needed").into()),
            [len] if on_the_left => (Layout::row_major(1, len), Vec::new()),
            [len] => (Layout::col_major(len, 1), Vec::new()),
            ref shape => {
                let mut stack = axes(shape, array.is_column_major());
                let last = stack.split_off(shape.len() - 2);
                let [(rows, down), (cols, across)] = [last[usize::from(transposed)], last[usize::from(!transposed)]];
                (Layout::strided(rows, cols, down.cast_signed(), across.cast_signed()), stack)
            }
        };
        Ok(Self { name, transposed: transposed && array.shape().len() > 1, array, layout, stack })
    }

    /// The type that was `asked` for, or else the one that NumPy would compute in.
    pub fn common_type([a, b]: [&Self; 2], asked: Option<Dtype>) -> Result<Dtype> {
        let promoted = a.array.format().promote(b.array.format());
        let dtype = asked.unwrap_or(promoted);
        if promoted.is_complex() && !dtype.is_complex() {
            return Err(format!("--dtype {dtype} would drop an operand's imaginary parts; use c32 or c64").into());
        }
        Ok(dtype)
    }

    pub fn note_integers(&self, dtype: Dtype) {
        if let (format, name) = (self.array.format(), &self.name)
            && format.is_integer()
        {
            tell("note", format_args!("{name} holds {format}, and was multiplied as floats, in {dtype}"));
        }
    }

    pub fn warn_of_overflow(&self, dtype: Dtype, overflowed: bool) {
        if overflowed {
            tell("warning", format_args!("{} holds values too large for {dtype}, which became infinite", self.name));
        }
    }

    pub fn is_vector(&self) -> bool {
        self.array.shape().len() == 1
    }

    pub fn describe(&self) -> String {
        let (name, rows, cols) = (&self.name, self.layout.rows(), self.layout.cols());
        let transposed = if self.transposed { " transposed" } else { "" };
        match self.array.shape() {
            [len] => format!("{name} is a vector of {len}"),
            [_, _] => format!("{name}{transposed} is {rows}x{cols}"),
            shape => {
                format!("{name}{transposed} is a {} stack of {rows}x{cols}", shape_text(&shape[..self.stack.len()]))
            }
        }
    }
}

/// Says that a result is not finite although all that went into it is.
pub fn warn_of_infinite_result(dtype: Dtype) {
    let advice = match dtype {
        Dtype::F16 => "; try --dtype f32",
        Dtype::Bf16 | Dtype::F32 => "; try --dtype f64",
        Dtype::C32 => "; try --dtype c64",
        Dtype::F64 | Dtype::C64 => "",
    };
    tell("warning", format_args!("the result overflowed {dtype}, and holds Inf or NaN{advice}"));
}

/// The size and the stride of each axis. An empty array has nowhere to step to.
pub fn axes(shape: &[usize], is_column_major: bool) -> Vec<(usize, usize)> {
    let (mut axes, mut stride) = (vec![(0, 0); shape.len()], usize::from(!shape.contains(&0)));
    for axis in (0..shape.len()).map(|index| if is_column_major { index } else { shape.len() - 1 - index }) {
        axes[axis] = (shape[axis], stride);
        stride *= shape[axis];
    }
    axes
}
