//! Sums of products in twice the precision of `f64`.

use std::ops::Add;

use num_complex::Complex64;
use warpblas_core::DType;

use crate::operand::{At, Operand};

/// `high` is what plain arithmetic gives, infinities and all, and `low` is what that lost.
#[derive(Clone, Copy, Debug, Default)]
struct Wide {
    high: f64,
    low: f64,
}

impl Wide {
    /// Both errors are exact: the product's by a fused multiply-add, and the sum's by Knuth's two-sum.
    #[inline(always)]
    fn add_product(&mut self, a: f64, b: f64) {
        let product = a * b;
        let sum = self.high + product;
        let taken = sum - self.high;
        self.low += (self.high - (sum - taken)) + (product - taken) + a.mul_add(b, -product);
        self.high = sum;
    }

    /// A zero factor adds nothing, not even to an infinity: a real number does not mix a complex one's parts.
    fn add_scaled(&mut self, other: Self, factor: f64) {
        if factor != 0.0 {
            self.add_product(other.high, factor);
            self.low += other.low * factor;
        }
    }
}

/// The true value of a formula, and its value with each term replaced by its magnitude.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    re: Wide,
    im: Wide,
    /// The sum of the terms' magnitudes, which bounds are relative to.
    pub size: f64,
}

impl Sum {
    /// One term.
    pub fn of(value: Complex64) -> Self {
        let [re, im] = [value.re, value.im].map(|high| Wide { high, low: 0.0 });
        Self { re, im, size: magnitude(value) }
    }

    /// It is zero if `factor` is, whatever `self` holds.
    pub fn times(self, factor: Complex64) -> Self {
        let mut product = Self::default();
        if factor != Complex64::ZERO {
            product.re.add_scaled(self.re, factor.re);
            product.re.add_scaled(self.im, -factor.im);
            product.im.add_scaled(self.im, factor.re);
            product.im.add_scaled(self.re, factor.im);
            product.size = self.size * magnitude(factor);
        }
        product
    }

    /// Unlike [`Self::times`], it makes a NaN of zero times an infinity.
    pub fn product(a: Complex64, b: Complex64) -> Self {
        if b == Complex64::ZERO { Self::of(a * 0.0) } else { Self::of(a).times(b) }
    }

    /// The sum of the products of pairs.
    pub fn of_products(pairs: impl IntoIterator<Item = [Complex64; 2]>) -> Self {
        let mut sum = Self::default();
        for [a, b] in pairs {
            sum.re.add_product(a.re, b.re);
            if a.im != 0.0 || b.im != 0.0 {
                sum.re.add_product(-a.im, b.im);
                sum.im.add_product(a.re, b.im);
                sum.im.add_product(a.im, b.re);
            }
            sum.size += magnitude(a) * magnitude(b);
        }
        sum
    }

    /// The same value, to be judged as if its terms had this size.
    pub fn with_size(self, size: f64) -> Self {
        Self { size, ..self }
    }

    /// The conjugate.
    pub fn conj(self) -> Self {
        Self { im: Wide { high: -self.im.high, low: -self.im.low }, ..self }
    }

    /// The nearest value in `f64`.
    pub fn rounded(self) -> Complex64 {
        let part = |Wide { high, low }| if high.is_finite() { high + low } else { high };
        Complex64::new(part(self.re), part(self.im))
    }

    /// How far `actual` is from it.
    pub fn distance(self, actual: Complex64) -> f64 {
        magnitude(Complex64::new(actual.re - self.re.high - self.re.low, actual.im - self.im.high - self.im.low))
    }
}

impl Add for Sum {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.re.add_scaled(other.re, 1.0);
        self.im.add_scaled(other.im, 1.0);
        Self { size: self.size + other.size, ..self }
    }
}

pub fn magnitude(value: Complex64) -> f64 {
    if value.im == 0.0 { value.re.abs() } else { value.re.hypot(value.im) }
}

/// The rows or the columns of an operand, written out so that they can be multiplied quickly.
pub struct Lines {
    dtype: DType,
    count: usize,
    /// Lines in each member, and elements in each line.
    sizes: [usize; 2],
    /// The real part, the imaginary part and the magnitude.
    elements: Vec<[f64; 3]>,
}

impl Lines {
    pub fn rows(operand: &Operand) -> Self {
        Self::new(operand, [operand.shape.rows, operand.shape.cols], &|at| operand.get(at))
    }

    pub fn columns(operand: &Operand) -> Self {
        Self::new(operand, [operand.shape.cols, operand.shape.rows], &|at| operand.get(at.t()))
    }

    /// So many lines of so many elements, for each member of `operand`.
    pub fn new(operand: &Operand, sizes: [usize; 2], get: &dyn Fn(At) -> Complex64) -> Self {
        let mut elements = Vec::with_capacity(operand.shape.count() * sizes[0] * sizes[1]);
        for member in 0..operand.shape.count() {
            for row in 0..sizes[0] {
                for col in 0..sizes[1] {
                    let value = get(At { member, row, col });
                    elements.push([value.re, value.im, magnitude(value)]);
                }
            }
        }
        Self { dtype: operand.shape.dtype, count: operand.shape.count(), sizes, elements }
    }

    pub fn conj(mut self) -> Self {
        self.elements.iter_mut().for_each(|element| element[1] = -element[1]);
        self
    }

    /// The same values, to be summed as if they had this type.
    pub fn widened(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Those of each member of a batch, on their own.
    pub fn into_members(self) -> Vec<Self> {
        let len = self.sizes[0] * self.sizes[1];
        let member = |index: usize| Self { elements: self.elements[index * len..][..len].to_vec(), count: 1, ..self };
        (0..self.count).map(member).collect()
    }

    fn line(&self, member: usize, index: usize) -> &[[f64; 3]] {
        &self.elements[(member * self.sizes[0] + index) * self.sizes[1]..][..self.sizes[1]]
    }

    /// One element of the product of these rows and `columns`.
    pub fn product(&self, columns: &Self, at: At) -> Sum {
        let (row, column, mut sum) = (self.line(at.member, at.row), columns.line(at.member, at.col), Sum::default());
        let (is_complex, is_double) = (self.dtype.is_complex(), self.dtype.real() == DType::F64);
        // Plain `f64` has 29 bits to spare for the other types.
        let add = |part: &mut Wide, a: f64, b: f64| if is_double { part.add_product(a, b) } else { part.high += a * b };
        // Most of the suite's time on the host goes here, and a lightly optimised build makes iterators slow.
        let mut index = 0;
        while index < row.len() {
            let ([a_re, a_im, a_size], [b_re, b_im, b_size]) = (row[index], column[index]);
            add(&mut sum.re, a_re, b_re);
            if is_complex {
                add(&mut sum.re, -a_im, b_im);
                add(&mut sum.im, a_re, b_im);
                add(&mut sum.im, a_im, b_re);
            }
            sum.size += a_size * b_size;
            index += 1;
        }
        sum
    }
}
