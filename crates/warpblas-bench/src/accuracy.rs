//! `bench --accuracy`: our error beside cuBLAS's, on well and badly scaled data.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;
use warpblas::{Complex, Device, Engine, Field, Handle, MathMode, Matrix, Stream};
use warpblas_check::Sum;

use crate::Result;
use crate::run::cublas_beside;
use crate::trial::case::MATH_MODES;
use crate::trial::scalar;

/// The rows and columns of the result, and the depth.
const SIZES: [usize; 2] = [1024, 4096];
/// The same in 64 bits, where only larger products go to the INT8 tensor cores.
const DOUBLE_SIZES: [usize; 2] = [4096, 4096];
/// About so many rows and columns are sampled.
const SAMPLED: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Data {
    Normal,
    Positive,
    ScaledLines,
    WideRanges,
    LogNormal,
    ScaledDepth,
}

const DATA: [(Data, &str); 6] = [
    (Data::Normal, "normal"),
    (Data::Positive, "all positive"),
    (Data::ScaledLines, "rows and columns times 2^-60 to 2^60"),
    (Data::WideRanges, "each element times 2^-40 to 2^40"),
    (Data::LogNormal, "each element times exp(normal)"),
    (Data::ScaledDepth, "opposite scales of 2^-4 to 2^4 along k"),
];

/// A row of `a` or a column of `b`.
struct Line<T> {
    values: Vec<T>,
    scale: f64,
}

impl Data {
    fn line<T: Field>(self, seed: usize, is_row: bool, len: usize) -> Line<T> {
        let mut random = SmallRng::seed_from_u64(seed as u64);
        let scale = if self == Self::ScaledLines { 2f64.powi(random.random_range(-60..=60)) } else { 1.0 };
        let value = |k: usize| {
            let value = Complex::<f64>::new(random.sample(StandardNormal), random.sample(StandardNormal));
            T::from_c64(match self {
                Self::Normal => value,
                Self::Positive => Complex::new(value.re.abs(), value.im.abs()),
                // The quarter keeps the largest sums finite.
                Self::ScaledLines => value * scale / 4.0,
                Self::WideRanges => value * 2f64.powi(random.random_range(-40..=40)),
                Self::LogNormal => value * random.sample::<f64, _>(StandardNormal).exp(),
                Self::ScaledDepth => value * 2f64.powi(((k % 9) as i32 - 4) * if is_row { 1 } else { -1 }),
            })
        };
        Line { values: (0..len).map(value).collect(), scale }
    }
}

/// A Markdown table of the errors of our products and cuBLAS's, and whether our results keep the contract in
/// the modes that must.
pub fn accuracy(device: &Device) -> Result<(String, bool)> {
    let ours = Handle::on_stream(Stream::new(device)?, Engine::Native)?;
    table(&ours, cublas_beside(&ours).ok().as_ref(), [SIZES, DOUBLE_SIZES])
}

fn table(ours: &Handle, peer: Option<&Handle>, sizes: [[usize; 2]; 2]) -> Result<(String, bool)> {
    let titles = MATH_MODES.map(|(mode, _)| format!("{mode}: norm | worst")).join(" | ");
    let [single, double] = sizes.map(|[n, k]| format!("{n}x{n}x{k}"));
    let mut lines = vec![
        format!("{single} in 32 bits, and {double} in 64. Each cell has our error, and then cuBLAS's.\n"),
        format!("| type | data | {titles} |"),
        format!("|---|---|{}", "---|".repeat(2 * MATH_MODES.len())),
    ];
    let mut is_kept = true;
    let types = [errors::<f32>, errors::<Complex<f32>>, errors::<f64>, errors::<Complex<f64>>];
    for (index, (name, errors)) in ["f32", "c32", "f64", "c64"].into_iter().zip(types).enumerate() {
        let is_double = index >= 2;
        for (data, description) in DATA {
            let errors = errors([Some(ours), peer], data, sizes[usize::from(is_double)])?;
            let mut cells = vec![name.to_string(), description.into()];
            for (sides, (_, mode)) in errors.chunks(2).zip(MATH_MODES) {
                is_kept &= (mode == MathMode::Fast && !is_double) || sides[0].is_some_and(|[_, worst]| worst <= 1.0);
                let figure =
                    |side: usize, which: usize| sides[side].map_or("-".into(), |both| format!("{:.1e}", both[which]));
                cells.extend([0, 1].map(|which| format!("{} / {}", figure(0, which), figure(1, which))));
            }
            lines.push(format!("| {} |", cells.join(" | ")));
        }
    }
    Ok((lines.join("\n"), is_kept))
}

/// For each math mode and then each side: the norm of a sample's error over the sample's own, with the scales of
/// rows and columns undone, and the largest error over the contract's bound.
fn errors<T: Field>(sides: [Option<&Handle>; 2], data: Data, [n, k]: [usize; 2]) -> Result<Vec<Option<[f64; 2]>>> {
    let lines: Vec<Line<T>> = (0..2 * n).into_par_iter().map(|seed| data.line(seed, seed < n, k)).collect();
    let (rows, cols) = lines.split_at(n);
    let sampled = || (0..n).step_by((n / SAMPLED) | 1);
    let places: Vec<_> = sampled().flat_map(|i| sampled().map(move |j| (i, j))).collect();
    let right = places.par_iter().map(|&(i, j)| {
        let sum = Sum::of_products(rows[i].values.iter().zip(&cols[j].values).map(|(a, b)| [a.to_c64(), b.to_c64()]));
        let [unit, least] = match T::DTYPE.real().bytes() {
            4 => [2f64.powi(-24), 2f64.powi(-149)],
            _ => [2f64.powi(-53), f64::from_bits(1)],
        };
        let factor = if T::DTYPE.is_complex() { 8f64.sqrt() } else { 1.0 };
        (sum, factor * (k + 8) as f64 * (unit * sum.size + least) + unit * sum.rounded().norm())
    });
    let right: Vec<_> = right.collect();

    let blas = sides[0].ok_or("our side is missing")?;
    let upload = |lines: &[Line<T>]| {
        Matrix::from_col_major(blas, k, n, &lines.iter().map(|line| &line.values[..]).collect::<Vec<_>>().concat())
    };
    let (a, b) = (upload(rows)?, upload(cols)?);
    let measure = |blas: Handle| -> Result<[f64; 2]> {
        let mut c = Matrix::zeros(&blas, n, n)?;
        blas.gemm(scalar::<T>(1.0), a.t(), &b, scalar::<T>(0.0), &mut c)?;
        let (c, [mut errors, mut values, mut worst]) = (c.to_col_major(&blas)?, [0.0f64; 3]);
        for (&(i, j), &(right, bound)) in places.iter().zip(&right) {
            let (error, scale) = (right.distance(c[i + j * n].to_c64()), rows[i].scale * cols[j].scale);
            (errors, values) = (errors + (error / scale).powi(2), values + (right.rounded() / scale).norm_sqr());
            worst = worst.max(if error.is_nan() { f64::INFINITY } else { error / bound });
        }
        Ok([(errors / values).sqrt(), worst])
    };
    let handles = MATH_MODES.iter().flat_map(|&(_, mode)| sides.map(|side| side.map(|blas| blas.with_math_mode(mode))));
    handles.map(|blas| blas.map(measure).transpose()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpu_has_the_error_of_f32_on_all_data() {
        let cpu = Handle::new(&Device::cpu()).unwrap();
        for (data, name) in DATA {
            let [norm, worst] = errors::<Complex<f32>>([Some(&cpu), None], data, [24, 200]).unwrap()[0].unwrap();
            assert!((1e-8..1e-6).contains(&norm) && (1e-4..0.1).contains(&worst), "{name}: {norm} {worst}");
        }
        let [norm, _] = errors::<f64>([Some(&cpu), None], Data::Normal, [24, 200]).unwrap()[0].unwrap();
        assert!((1e-17..2e-15).contains(&norm), "{norm}");
        let (table, is_kept) = table(&cpu, None, [[8, 50]; 2]).unwrap();
        assert!(is_kept && table.lines().skip(2).all(|line| line.matches('|').count() == 9), "{table}");
    }
}
