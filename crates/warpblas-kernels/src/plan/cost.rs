//! The terms in which each family estimates its time.
//!
//! All times are nanoseconds on an H100, for a call among others in a graph. The families' constants were fitted
//! together, to the times of thousands of drawn products on every kernel that can run them. On another GPU only their
//! ratios matter.

use warpblas_core::{Batch, Coefficient, DType, Mirror, Operand, Product};

use super::Planner;
use crate::Variant;

/// Bytes a nanosecond.
pub(super) const MEMORY_RATE: f32 = 3000.0;
/// Adding up the parts of k: a launch, and so much for each byte of them.
const PARTS_LAUNCH: f32 = 2100.0;
const PARTS_BYTE: f32 = 0.00055;

/// A way to run a product, and its time.
#[derive(Clone, Copy)]
pub(super) struct Offer<T> {
    pub way: T,
    pub time: f32,
}

impl<T> Offer<T> {
    pub fn map<U>(self, wrap: impl FnOnce(T) -> U) -> Offer<U> {
        Offer { way: wrap(self.way), time: self.time }
    }

    /// This one, unless the other is quicker.
    pub fn or(self, other: Self) -> Self {
        if other.time < self.time { other } else { self }
    }
}

/// How a launch fills the multiprocessors.
pub(super) struct Load {
    /// The blocks that the busiest one gets.
    pub blocks: f32,
    /// How many times it is filled, and at least one.
    pub waves: f32,
}

impl Planner<'_> {
    pub(super) fn load(&self, blocks: usize, resident: u32) -> Load {
        let each = blocks as f32 / self.gpu.multiprocessors as f32;
        Load {
            blocks: blocks.div_ceil(self.gpu.multiprocessors as usize) as f32,
            waves: (each / resident as f32).max(1.0),
        }
    }

    /// The offer of a kernel that stands aside when any other is forced, and beats all others when it is.
    pub(super) fn offer<T>(&self, kernel: impl Into<Variant>, way: T, time: f32) -> Option<Offer<T>> {
        self.takes(kernel, true)
            .then_some(Offer { way, time: if self.resources.forced.is_some() { 0.0 } else { time } })
    }
}

/// Three bounds on one launch, such as latency, instructions and memory. They hide each other, but not wholly.
pub(super) fn overlapped(bounds: [f32; 3]) -> f32 {
    // The squares of the very largest times would overflow `f32`.
    bounds.into_iter().map(|bound| f64::from(bound).powi(2)).sum::<f64>().sqrt() as f32
}

/// `time` if the condition holds.
pub(super) fn only_if(condition: bool, time: f32) -> f32 {
    if condition { time } else { 0.0 }
}

pub(super) fn reads_c(product: &Product) -> bool {
    product.beta != Coefficient::ZERO
}

/// Whether an input is a triangle, whose zeros the tiles skip.
pub(super) fn has_zeros(product: &Product) -> bool {
    [&product.a, &product.b].iter().any(|input| !input.is_general() && input.structure.mirror == Mirror::None)
}

/// The matrices that differ in a batch of `count`.
pub(super) fn matrices(operand: &Operand, count: usize) -> f32 {
    if operand.batch == Batch::Strided(0) { 1.0 } else { count as f32 }
}

fn bytes(operand: &Operand, count: usize) -> f32 {
    let whole = operand.rows as f32 * operand.cols as f32 * operand.dtype.bytes() as f32 * matrices(operand, count);
    if operand.is_general() { whole } else { whole / 2.0 }
}

pub(super) fn input_time(product: &Product) -> f32 {
    (bytes(&product.a, product.count) + bytes(&product.b, product.count)) / MEMORY_RATE
}

pub(super) fn output_time(product: &Product) -> f32 {
    bytes(&product.c, product.count) * if reads_c(product) { 2.0 } else { 1.0 } / MEMORY_RATE
}

/// What the memory needs for the operands, if each crosses it once.
pub(super) fn memory_time(product: &Product) -> f32 {
    input_time(product) + output_time(product)
}

/// Adding up `parts` parts of `bytes` each, if there is more than one.
pub(super) fn adding_time(parts: usize, bytes: f32) -> f32 {
    only_if(parts > 1, PARTS_LAUNCH + PARTS_BYTE * bytes * parts as f32)
}

/// The size of one part's sums.
pub(super) fn sum_bytes(Product { c, count, .. }: &Product) -> f32 {
    c.rows as f32 * c.cols as f32 * *count as f32 * c.dtype.scalar().bytes() as f32
}

/// How much of a tile's `side` lies inside a matrix's, on average.
pub(super) fn filled(size: usize, side: u32) -> f32 {
    size as f32 / size.div_ceil(side as usize) as f32
}

/// A product's multiply-adds, of which a triangle saves half.
pub(super) fn work(product: &Product) -> f32 {
    let all = product.c.rows as f32 * product.c.cols as f32 * product.a.cols as f32 * product.count as f32;
    if has_zeros(product) || !product.c.is_general() { all / 2.0 } else { all }
}

/// A fused multiply-add of this type, in those of `f32`.
pub(super) fn multiply_adds(dtype: DType) -> f32 {
    (dtype.scalar().real().bytes() / 4 * if dtype.is_complex() { 4 } else { 1 }) as f32
}
