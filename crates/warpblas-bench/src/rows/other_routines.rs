//! Section C: the routines other than gemm.

use super::{CPU_TARGETS, Row, Target, parsed, ratios};

const TYPES: [&str; 2] = ["f32", "f64"];

pub fn level3() -> Vec<Row> {
    let half = Row::listed("C/syrk bf16 8192, against gemm".into(), "syrk bf16 LN 8192x8192", ratios(1.6, 1.95));
    [half].into_iter().chain(TYPES.into_iter().flat_map(level3_in)).collect()
}

pub fn level2() -> Vec<Row> {
    TYPES.into_iter().flat_map(level2_in).collect()
}

pub fn level1() -> Vec<Row> {
    TYPES.into_iter().flat_map(level1_in).collect()
}

pub fn on_cpu() -> Vec<Row> {
    let calls = [
        ("dot", "16777216"),
        ("axpy", "16777216"),
        ("gemv", "N 8192x8192"),
        ("gemv", "T 8192x8192"),
        ("syrk", "LN 2048x2048"),
        ("trsm", "LLNN 2048x2048"),
    ];
    let cases = TYPES.into_iter().flat_map(|dtype| calls.map(|(routine, rest)| format!("{routine} {dtype} {rest}")));
    cases.map(|case| Row::on_cpu(format!("C/cpu {case}"), parsed(&case), CPU_TARGETS)).collect()
}

fn level3_in(dtype: &str) -> Vec<Row> {
    let mut rows = Vec::new();
    for (n, targets) in [(8192, by_type(dtype, ratios(1.8, 3.5), ratios(0.95, 1.15))), (1024, ratios(0.9, 1.5))] {
        let routines = [("syrk", "LN"), ("syr2k", "LN"), ("symm", "LL"), ("trmm", "LLNN")];
        let targets = |name| if (name, dtype, n) == ("trmm", "f32", 8192) { ratios(3.3, 4.5) } else { targets };
        rows.extend(routines.map(|(name, letters)| row(name, dtype, n, &format!("{letters} {n}x{n}"), targets(name))));
    }
    for (place, letters) in [("left lower", "LL"), ("left upper", "LU"), ("right lower", "RL"), ("right upper", "RU")] {
        let targets = by_type(dtype, ratios(1.8, 4.0), ratios(1.2, 1.6));
        rows.push(row("trsm", dtype, format!("8192 {place}"), &format!("{letters}NN 8192x8192"), targets));
    }
    rows.push(row("trsm", dtype, 1024, "LLNN 1024x1024", ratios(1.2, 2.5)));
    rows.push(row("trsm", dtype, "8192x16", "LLNN 8192x16", ratios(2.0, 6.0)));
    rows
}

fn level2_in(dtype: &str) -> Vec<Row> {
    let streaming = [Target::RatioOrRate(0.95, 2.95e12), Target::Rate(3.0e12)];
    let shapes = ["N 16384x16384", "T 16384x16384", "N 4194304x16", "T 4194304x16"];
    let mut rows = Vec::from(shapes.map(|shape| row("gemv", dtype, shape, shape, streaming)));
    let routines = [
        ("ger", "16384x16384", streaming),
        ("syr", "L 16384", streaming),
        ("symv", "L 16384", by_type(dtype, ratios(1.0, 1.2), ratios(1.4, 1.85))),
        ("trmv", "LNN 16384", by_type(dtype, ratios(12.0, 18.0), ratios(7.0, 9.0))),
        ("spmv", "L 16384", by_type(dtype, ratios(5.0, 8.0), ratios(3.3, 4.8))),
        ("trsv", "LNN 16384", ratios(1.0, 2.0)),
    ];
    rows.extend(routines.map(|(name, arguments, targets)| row(name, dtype, 16384, arguments, targets)));
    // cuBLAS takes seconds over this one.
    rows.push(row("gbmv", dtype, "4194304, 15+1+15", "N 4194304x4194304 band=15", [1.8e12, 2.8e12].map(Target::Rate)));
    rows
}

fn level1_in(dtype: &str) -> Vec<Row> {
    let streaming = [Target::RatioOrRate(0.97, 2.95e12), Target::Rate(3.1e12)];
    let routines = |(n, targets): (usize, _)| {
        ["axpy", "dot", "nrm2", "asum", "iamax"].map(|name| row(name, dtype, n, &n.to_string(), targets))
    };
    [(1 << 27, streaming), (1 << 14, ratios(0.9, 1.5))].into_iter().flat_map(routines).collect()
}

fn row(routine: &str, dtype: &str, label: impl ToString, arguments: &str, targets: [Target; 2]) -> Row {
    let name = format!("C/{routine} {dtype} {}", label.to_string());
    Row::listed(name, &format!("{routine} {dtype} {arguments}"), targets)
}

fn by_type(dtype: &str, single: [Target; 2], double: [Target; 2]) -> [Target; 2] {
    if dtype == "f32" { single } else { double }
}
