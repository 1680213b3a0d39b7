//! `WARPBLAS_LOG=summary`: what became of the calls, when the process ends.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use parking_lot::Mutex;

use crate::{tell, variable};

#[derive(Clone, Copy)]
pub enum Fate {
    Served,
    Forwarded,
    Refused,
}

/// By symbol and by [`Fate`], with the process that made the calls.
static COUNTS: Mutex<(u32, BTreeMap<&str, [u64; 3]>)> = Mutex::new((0, BTreeMap::new()));

static IS_WANTED: LazyLock<bool> = LazyLock::new(|| match variable("WARPBLAS_LOG").as_deref() {
    None => false,
    Some("summary") => true,
    Some(other) => {
        tell(format_args!("WARPBLAS_LOG={other} means nothing; its one value is summary"));
        false
    }
});

pub fn count(name: &'static str, fate: Fate) {
    if *IS_WANTED {
        let (process, counts) = &mut *COUNTS.lock();
        if *process == 0 {
            *process = std::process::id();
        }
        counts.entry(name).or_default()[fate as usize] += 1;
    }
}

/// The loader runs it even if nothing has called the library, which is when it is needed most.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = print;

extern "C" fn print() {
    // A thread that a fork left behind may hold the lock for ever.
    let Some(counts) = IS_WANTED.then(|| COUNTS.try_lock_for(std::time::Duration::from_secs(1))).flatten() else {
        return;
    };
    let ((process, counts), this_process) = (&*counts, std::process::id());
    if ![0, this_process].contains(process) {
        // They are the counts of the parent, which prints them itself.
        return;
    }
    let line =
        |[served, forwarded, refused]: [u64; 3]| format!("{served} served, {forwarded} forwarded, {refused} refused");
    let total = [0, 1, 2].map(|fate| counts.values().map(|counts| counts[fate]).sum());
    let program = std::fs::read_to_string("/proc/self/comm").unwrap_or_default();
    let mut text = format!("cuBLAS calls of {} ({this_process}): {}", program.trim_end(), line(total));
    text.extend(counts.iter().map(|(name, &counts)| format!("\nwarpblas:   {name}: {}", line(counts))));
    tell(text);
}
