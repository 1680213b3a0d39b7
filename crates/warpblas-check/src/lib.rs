//! The conformance suite, which both `cargo test` and `warpblas check` run. Internal to warpblas.
//!
//! [`cases`] lists it and [`run`] runs it on any device. Most cases are seeded sweeps: each draws the
//! operands of many calls, surrounds them with NaN, and judges every element of each result. The benchmark judges
//! samples of its own results with the same oracle: a [`Sum`] is a right answer, and a [`Bound`] says how near is near enough.

mod busy;
mod case;
mod dice;
mod expect;
mod operand;
mod oracle;
mod pitfalls;
#[cfg(test)]
mod planted;
pub mod probes;
mod refusals;
mod routines;
mod runner;
mod runtime;
mod tiles;
mod trial;

pub use crate::case::{Case, Context, Failure, Need};
pub use crate::oracle::{Bound, Sum, activate};
pub use crate::runner::{Options, Outcome, Report, Verdict, run, soak};

/// Every case. A name is a path, such as `gemm/f32`, and no two are the same.
pub fn cases() -> Vec<Case> {
    let mut cases = pitfalls::cases();
    cases.extend(routines::cases());
    cases.extend(busy::twins(&cases));
    cases.extend(refusals::cases());
    cases.extend(runtime::cases());
    cases.extend(tiles::cases());
    cases.extend(probes::cases());
    cases
}
