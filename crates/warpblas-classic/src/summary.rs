//! What became of a library's calls: for `WARPBLAS_LOG=summary` when the process ends, and for the Python package.
//!
//! Counting takes no lock, so it is cheap enough to be always on, and a fork can leave nothing held.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use once_cell::race::OnceBox;

#[derive(Clone, Copy)]
pub enum Fate {
    Served,
    Forwarded,
    Refused,
}

/// A symbol's calls, by [`Fate`].
struct Row {
    name: &'static str,
    counts: [AtomicU64; 3],
}

/// A hash table by the address of the name, with room for every symbol of any library.
static ROWS: [OnceBox<Row>; 4096] = [const { OnceBox::new() }; 4096];
/// The process that made the first call.
static PROCESS: AtomicU32 = AtomicU32::new(0);

pub fn count(name: &'static str, fate: Fate) {
    let new_row = || {
        _ = PROCESS.compare_exchange(0, std::process::id(), Relaxed, Relaxed);
        Box::new(Row { name, counts: Default::default() })
    };
    let first = name.as_ptr().addr().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48;
    let mut rows = (first..first + ROWS.len()).map(|index| ROWS[index % ROWS.len()].get_or_init(new_row));
    if let Some(row) = rows.find(|row| std::ptr::eq(row.name, name)) {
        row.counts[fate as usize].fetch_add(1, Relaxed);
    }
}

/// By symbol and by [`Fate`].
fn counts() -> BTreeMap<&'static str, [u64; 3]> {
    let mut counts = BTreeMap::<_, [u64; 3]>::new();
    for row in ROWS.iter().filter_map(OnceBox::get) {
        let sums = counts.entry(row.name).or_default();
        sums.iter_mut().zip(&row.counts).for_each(|(sum, count)| *sum += count.load(Relaxed));
    }
    counts
}

/// Is told a symbol's name, the length of that, and its counts.
pub type Visitor = unsafe extern "C" fn(*const u8, usize, u64, u64, u64);

pub unsafe fn visit(visitor: Visitor) {
    for (name, [served, forwarded, refused]) in counts() {
        // SAFETY: the caller's promise.
        unsafe { visitor(name.as_ptr(), name.len(), served, forwarded, refused) };
    }
}

/// Whether `WARPBLAS_LOG` asks for it.
pub fn is_wanted() -> bool {
    variable("WARPBLAS_LOG").is_some_and(|value| value == "summary")
}

/// Prints the calls of this `kind`, if that is wanted, and then the `notes`.
pub fn print(kind: &str, notes: impl FnOnce() -> Vec<String>) {
    let process = std::process::id();
    // A forked child has the counts of its parent, which prints them itself.
    if !is_wanted() || ![0, process].contains(&PROCESS.load(Relaxed)) {
        return;
    }
    let line =
        |[served, forwarded, refused]: [u64; 3]| format!("{served} served, {forwarded} forwarded, {refused} refused");
    let counts = counts();
    let total = [0, 1, 2].map(|fate| counts.values().map(|counts| counts[fate]).sum());
    let program = std::fs::read_to_string("/proc/self/comm").unwrap_or_default();
    let mut text = format!("{kind} calls of {} ({process}): {}", program.trim_end(), line(total));
    text.extend(counts.iter().map(|(name, &counts)| format!("\nwarpblas:   {name}: {}", line(counts))));
    text.extend(notes().iter().map(|note| format!("\nwarpblas:   {note}")));
    tell(text);
}

/// A setting from the environment. An empty one is unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into())
}

/// A line on standard error. There is nobody to tell if that is closed.
pub fn tell(text: impl Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("warpblas: {text}\n").as_bytes());
}
