//! Figures as people read them.

/// A time in the unit that suits it.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.2} us", seconds * 1e6),
        ..1.0 => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

/// A rate with the prefix that suits it, which leaves at least three digits.
pub fn rate(per_second: f64, unit: &str) -> String {
    let prefixes = [("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)];
    let (prefix, scale) = prefixes.into_iter().find(|(_, scale)| per_second >= 10.0 * scale).unwrap_or(("", 1.0));
    format!("{:.1} {prefix}{unit}", per_second / scale)
}
