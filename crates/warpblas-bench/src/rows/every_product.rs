//! Section B: products of other shapes and types.

use super::{Method, OnDevice, Row, Work, ratios};
use crate::direct;
use crate::trial::case::Layer;
use crate::trial::{Extended, GROUP_SIZES, Shape};

pub fn rows() -> Vec<Row> {
    let cube = |dtype: &str, n: usize| format!("{dtype} NN {n}x{n}x{n}");
    let tn = |n| Shape { transposed: [true, false], ..Shape::cube(n) };
    let mut rows = Vec::new();
    rows.extend([512, 1024, 2048].map(|n| product(&cube("bf16", n), 0.85, 1.1)));
    rows.extend([4095, 4097].map(|n| product(&cube("bf16", n), 3.0, 4.5)));
    rows.push(product("bf16 TN 50257x2048x768", 4.0, 6.5));
    rows.extend([1, 16, 64].map(|n| product(&format!("bf16 TN 4096x{n}x4096"), 0.95, 1.2)));
    rows.extend([1, 16, 128].map(|n| product(&format!("bf16 TN 14336x{n}x4096"), 0.9, 1.05)));
    rows.push(product("bf16 TN 128x128x262144", 0.9, 1.05));
    rows.push(extended(Extended::Layer(Layer::BIAS_GELU, 1), tn(4096), 0.95, 1.05));
    rows.push(extended(Extended::Grouped, Shape { n: GROUP_SIZES.iter().sum(), ..tn(4096) }, 1.0, 1.3));
    rows.extend([4096, 8192].map(|n| Row { bounds_error: true, ..product(&cube("f32", n), 2.0, 4.0) }));
    rows.extend([product(&cube("f32", 1024), 1.2, 2.5), product(&cube("f32", 256), 0.85, 1.2)]);
    rows.push(product("f32 NN 4096x4096x4096 math=pedantic", 0.85, 1.0));
    rows.push(product("f32 TN 4096x4096x4096 math=fast", 0.9, 1.0));
    rows.push(product("f32 NN 4096x4096x4096 math=fast", 0.75, 1.0));
    rows.extend([1024, 4096, 8192].map(|n| product(&cube("f64", n), 0.9, 1.05)));
    rows.extend([product(&cube("c64", 4096), 0.9, 1.05), product(&cube("c32", 4096), 1.8, 3.5)]);
    rows.push(extended(Extended::Integers, tn(8192), 0.9, 1.05));
    rows.push(extended(Extended::Integers, Shape::cube(4096), 5.0, 9.0));
    rows.push(extended(Extended::Integers, Shape::cube(8192), 6.0, 10.0));
    rows.push(extended(Extended::Fp8, tn(8192), 0.97, 1.05));
    rows.extend([product("f32 TN 16x16x4194304", 2.2, 3.2), product("f32 NN 4194304x16x16", 1.4, 1.75)]);
    for dtype in ["f32", "f64"] {
        for (n, must, goal) in [(4, 15.0, 25.0), (8, 4.5, 6.5), (16, 1.4, 1.8), (32, 0.85, 1.0), (64, 0.85, 1.0)] {
            rows.push(product(&format!("{} batch={}", cube(dtype, n), (1 << 25) / (n * n)), must, goal));
        }
    }
    let mut older = product(&cube("bf16", 4096), 0.55, 0.7);
    older.name += ", sm80 kernels";
    if let Method::DeviceTime(OnDevice { forced, .. }) = &mut older.method {
        *forced = Some("sm80");
    }
    rows.push(older);
    rows
}

/// A product that the cuBLAS engine does not give to cuBLAS whole, so that its peers are called directly.
fn extended(kind: Extended, shape: Shape, must: f64, goal: f64) -> Row {
    let lt: direct::Build = Box::new(move |blas, at| direct::matmul(blas, kind, shape, at));
    let (name, limit, direct_peers): (_, _, Vec<direct::Build>) = match kind {
        Extended::Integers => {
            (format!("i8 {shape}"), 1450e12, vec![Box::new(move |blas, _| direct::integers(blas, shape))])
        }
        Extended::Fp8 => (format!("e4m3 {shape}"), 1450e12, vec![lt]),
        Extended::Layer(..) => (format!("bf16 {shape}, bias and GELU"), 790e12, vec![lt]),
        Extended::Grouped => (
            format!("bf16 {shape}, {} groups", GROUP_SIZES.len()),
            790e12,
            vec![
                Box::new(move |blas, at| direct::grouped(blas, shape, at)),
                Box::new(move |blas, _| direct::looped(blas, shape)),
            ],
        ),
    };
    let build = Box::new(move |blas: &_| kind.trial(blas, shape));
    let method = Method::DeviceTime(OnDevice { build, has_engine_peer: false, direct_peers, forced: None });
    Row {
        limit: Some(limit),
        ..Row::new(format!("B/gemm {name}"), method, Work::Flops(shape.flops()), ratios(must, goal))
    }
}

fn product(arguments: &str, must: f64, goal: f64) -> Row {
    Row::listed(format!("B/gemm {arguments}"), &format!("gemm {arguments}"), ratios(must, goal))
}
