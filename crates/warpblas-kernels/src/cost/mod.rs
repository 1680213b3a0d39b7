//! The time of a launch: a family says what its blocks do, and a table says what that costs on one model of GPU.

mod table;

use std::fmt;

use warpblas_core::DType;

pub use self::table::CostTable;
use crate::Variant;

/// The quantities that describe a block: one, its shares of the bytes read, written and reread, four that say
/// where those bytes come from, and up to fourteen of its family's own.
pub const QUANTITIES: usize = 22;
/// What is paid once, and the three bounds: see [`Work::counts`].
pub const TERMS: usize = 4;

/// About the size of an L2 cache.
const CACHE_BYTES: f64 = 50e6;

/// One launch of a candidate, as the cost model sees it.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// The kernel, unless it is left to the planner of maps.
    pub variant: Option<Variant>,
    /// The row of the table that prices it.
    pub entry: Entry,
    /// What it does.
    pub work: Work,
}

impl Pass {
    /// A launch of `variant`, which shares its row with `like`.
    pub(crate) fn new(variant: impl Into<Variant>, like: impl Into<Variant>, work: Work) -> Self {
        Self { variant: Some(variant.into()), entry: Entry { kernel: Some(like.into()), role: "" }, work }
    }

    /// A step that is known only by its role.
    pub(crate) fn named(role: &'static str, work: Work) -> Self {
        Self { variant: None, entry: Entry { kernel: None, role }, work }
    }

    /// With a row of its own, for a use of the kernel that is unlike its others.
    pub(crate) fn in_role(self, role: &'static str) -> Self {
        Self { entry: Entry { role, ..self.entry }, ..self }
    }
}

/// The name of a row. Kernels that differ only in layout, or in `f16` against `bf16`, share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    kernel: Option<Variant>,
    role: &'static str,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kernel, self.role) {
            (None, role) => f.write_str(role),
            (Some(kernel), "") => f.write_str(&kernel.name()),
            (Some(kernel), role) => write!(f, "{}/{role}", kernel.name()),
        }
    }
}

/// The bytes that a launch moves if each crosses the memory once.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub inputs: f64,
    pub written: f64,
    /// Of the old output.
    pub reread: f64,
    pub is_cold: bool,
}

/// Whether a call does little with each of the many `bytes` of a, b and c. Its operands are then taken not to wait in the
/// L2 cache, as a program's weights seldom do, and it is timed so. A model's layer, whose inputs both run `along_k` and
/// differ in size, may do more and still count.
pub fn is_cold(dtype: DType, real_multiply_adds: f64, bytes @ [a, b, _]: [f64; 3], along_k: bool) -> bool {
    let (bytes, is_layer) = (bytes.iter().sum::<f64>(), along_k && a.max(b) > 1.5 * a.min(b));
    let little = match dtype.real() {
        DType::F64 => 5.0,
        _ if is_layer && dtype.is_half() => 600.0,
        _ if dtype.bytes() <= 2 && bytes > 2.0 * CACHE_BYTES => 120.0,
        _ => 20.0,
    };
    bytes > 1e6 && real_multiply_adds < bytes * little
}

/// What a launch does.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// How often a block's cost is paid in each term: once; for each wave, which gives the latency; for each block of
    /// the busiest multiprocessor, which gives its throughput; and for each block of an average one, which gives that of
    /// what they all share, such as the memory.
    pub counts: [f64; TERMS],
    /// What one block does.
    pub each: [f64; QUANTITIES],
}

impl Work {
    /// `blocks`, of which a multiprocessor holds `resident`, and each of which does so much of its family's `own` quantities.
    /// The first of those counts its trips to memory.
    pub(crate) fn new<const N: usize>(
        multiprocessors: u32,
        blocks: f64,
        resident: u32,
        traffic: Traffic,
        own: [f64; N],
    ) -> Self {
        const { assert!(8 + N <= QUANTITIES) };
        let (mean, mut each) = (blocks / f64::from(multiprocessors), [0.0; QUANTITIES]);
        let [inputs, written, reread] = [traffic.inputs, traffic.written, traffic.reread].map(|bytes| bytes / blocks);
        let trips = own.first().copied().unwrap_or(0.0);
        let cold = if traffic.is_cold { 1.0 } else { 0.0 };
        // Blocks find less of what they share in the cache, the further the inputs outgrow it.
        let missed = traffic.inputs / (traffic.inputs + CACHE_BYTES);
        let spilled = traffic.written / (traffic.written + CACHE_BYTES);
        each[..8].copy_from_slice(&[
            1.0,
            inputs,
            written,
            reread,
            cold * trips,
            missed * trips,
            cold * inputs,
            spilled * written,
        ]);
        each[8..8 + N].copy_from_slice(&own);
        Self { counts: [1.0, (mean.ceil() / f64::from(resident)).ceil(), mean.ceil(), mean], each }
    }

    /// The same for blocks of unequal lengths that start with the longest, and so leave no multiprocessor idle for long.
    pub(crate) fn evened_out(self, resident: u32) -> Self {
        let mean = self.counts[3];
        Self { counts: [1.0, (mean / f64::from(resident)).max(1.0), mean.max(1.0), mean], ..self }
    }
}

/// The nanoseconds that one of each quantity costs in each term.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row(pub [[f64; QUANTITIES]; TERMS]);

impl Row {
    /// What is paid once, and the three bounds.
    pub fn terms(&self, work: &Work) -> [f64; TERMS] {
        let cost =
            |prices: &[f64; QUANTITIES]| prices.iter().zip(&work.each).map(|(price, each)| price * each).sum::<f64>();
        std::array::from_fn(|term| work.counts[term] * cost(&self.0[term]))
    }

    /// Nanoseconds, for a launch among others in a graph. The bounds hide each other, but not wholly.
    pub fn time(&self, work: &Work) -> f64 {
        let [once, bounds @ ..] = self.terms(work);
        once + bounds.iter().map(|bound| bound * bound).sum::<f64>().sqrt()
    }
}
