//! What a thread remembers of its choices, so that a repeated call does not pay for weighing every candidate again.
//!
//! Nothing here can change a plan: a choice is a function of its key. Each thread has its own, so there is no lock.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use warpblas_core::{Matmul, Product};

use super::{Candidate, Gpu, Problem};
use crate::cost::{CostTable, Entry, Pass, Row};

/// With more, all are forgotten. A QR of order 16384 has over a thousand shapes, and in `f32` could wait for their choices.
const MOST_CHOICES: usize = 4096;

/// A problem's outline, and its GPU. Tables are never freed, so an address names one.
type Key = (Problem, (u32, u32), u32, *const CostTable);
type Choice = Option<Rc<Candidate>>;

thread_local! {
    static CHOICES: RefCell<FxHashMap<u64, Box<(Key, Choice)>>> = RefCell::default();
    static ROWS: RefCell<FxHashMap<(*const CostTable, Entry), Option<Row>>> = RefCell::default();
}

/// What `choose` gives for this outline. A thread that is ending has no memory, and chooses anew.
pub(super) fn recall(outline: &Problem, gpu: &Gpu, choose: impl Fn() -> Choice) -> Choice {
    let Matmul { product: Product { a, b, c, count, math, .. }, activation, bias, .. } = &outline.matmul;
    let hash = FxBuildHasher.hash_one((a, b, c, count, math, activation, bias.is_some(), outline.reads_c() > 0.0));
    let key: Key = (*outline, gpu.capability, gpu.multiprocessors, gpu.costs);
    let recalled = CHOICES.try_with(|choices| {
        let mut choices = choices.borrow_mut();
        if let Some(known) = choices.get(&hash).filter(|known| known.0 == key) {
            return known.1.clone();
        }
        if choices.len() >= MOST_CHOICES {
            choices.clear();
        }
        let choice = choose();
        choices.insert(hash, Box::new((key, choice.clone())));
        choice
    });
    recalled.unwrap_or_else(|_| choose())
}

/// The first of those with the least estimate. One with a kernel that has no row is the last resort.
pub(super) fn quickest(candidates: Vec<Candidate>, gpu: &Gpu) -> Choice {
    let time = |pass: &Pass| {
        let read = || gpu.costs.row(&pass.entry.to_string());
        let row = ROWS.try_with(|rows| *rows.borrow_mut().entry((gpu.costs, pass.entry)).or_insert_with(read));
        row.unwrap_or_else(|_| read()).map_or(f64::INFINITY, |row| row.time(&pass.work))
    };
    let timed = candidates.into_iter().map(|candidate| (candidate.passes.iter().map(time).sum::<f64>(), candidate));
    timed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| Rc::new(candidate))
}
