//! Refusing what the host has no room for. Linux may grant such an allocation, and kill the process that then uses it.

use std::fs;

use crate::Result;

/// Refuses `bytes` that are more than the host has in all.
pub fn require(what: &str, bytes: u128) -> Result<()> {
    let total = total_bytes();
    if bytes <= total {
        return Ok(());
    }
    let [needed, total] = [bytes, total].map(|bytes| bytes as f64 / f64::from(1 << 30));
    Err(format!("{what} would take {needed:.1} GiB of memory, and there are {total:.1} GiB").into())
}

/// The machine's memory, or its container's limit. Where neither is known, the allocator decides.
fn total_bytes() -> u128 {
    let number = |path: &str, after: &str| {
        fs::read_to_string(path).ok()?.split_once(after)?.1.split_whitespace().next()?.parse::<u128>().ok()
    };
    let machine = number("/proc/meminfo", "MemTotal:").map(|kibibytes| kibibytes << 10);
    machine.into_iter().chain(number("/sys/fs/cgroup/memory.max", "")).min().unwrap_or(isize::MAX as u128)
}
