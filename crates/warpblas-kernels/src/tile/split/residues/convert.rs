//! From an input to planes of bytes that run along k: its magnitudes for the guard, or its residues.
//!
//! Eight lanes share a line, and each takes every eighth element and stores its own bytes side by side. That orders k in
//! another way, which is the same for both inputs. So whole sectors are read whichever way an input runs, with no shared memory.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Batch, DType, Operand};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;

use super::guard::{Verdict, magnitude_unit};
use super::moduli::root_of_minus_one;
use super::survey::Record;
use super::{CELL, Moduli, ResiduePass, Round, power_of_two};
use crate::parts::{Matrix, MatrixArg, Number, NumberVar, ROUNDER, Variables, join_bytes, spaced};

const LINES: u32 = 16;
const SHARERS: u32 = 8;
pub(super) const THREADS: u32 = LINES * SHARERS;
/// More blocks than so many for each multiprocessor would be slow to leave when they are not needed.
const MOST_BLOCKS: u32 = 30;

/// Some rows of a, or of the transpose of b, and the planes that they become in a round.
#[derive(Clone)]
pub(crate) struct Lines {
    pub round: Round,
    pub input: Operand,
    pub rows: Range<usize>,
    pub address: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    input: MatrixArg,
    records: u64,
    verdict: u64,
    planes: u64,
    plane_bytes: i64,
    rows: [u32; 2],
    /// That of the input, and that of the planes, which have zeros beyond it.
    depth: u32,
    pitch: u32,
    round: u32,
    bytes_per_unit: f32,
}

/// The elements of a thread.
fn share(dtype: DType) -> u32 {
    128 / dtype.bytes() as u32
}

impl Lines {
    /// The first of the batch of planes.
    pub fn plane(&self) -> Operand {
        let pitch = self.round.depth(self.input.cols).next_multiple_of(CELL as usize);
        let plane = Operand::strided(self.address, DType::I8, [self.rows.len(), pitch], [pitch as isize, 1]);
        Operand { batch: Batch::Strided((self.rows.len() * pitch) as isize), ..plane }
    }

    pub fn bytes(&self) -> usize {
        (self.rows.len() * self.plane().cols * self.round.planes(self.input.dtype)).next_multiple_of(256)
    }

    pub fn launch(&self, records: u64, verdict: u64, multiprocessors: u32) -> (ResiduePass, Launch) {
        let (Operand { dtype, cols: k, .. }, plane) = (self.input, self.plane());
        let args = Args {
            input: self.input.into(),
            records,
            verdict,
            planes: self.address,
            plane_bytes: (plane.rows * plane.cols) as i64,
            rows: [self.rows.start as u32, self.rows.end as u32],
            depth: self.round.depth(k) as u32,
            pitch: plane.cols as u32,
            round: self.round as u32,
            // Less than all that rounding to `f32` can add.
            bytes_per_unit: (0.9999 / magnitude_unit(dtype, k)) as f32,
        };
        let patches = (plane.rows as u32).div_ceil(LINES) * (args.pitch / (SHARERS * share(dtype)));
        let kernel = if self.round == Round::Residues { ResiduePass::Convert } else { ResiduePass::Magnitudes };
        (kernel(dtype), Launch::new(patches.min(MOST_BLOCKS * multiprocessors), &args))
    }
}

/// Writes the low bytes of a thread's numbers to a plane.
type Store<'a> = &'a dyn Fn(Val<u32>, Vec<Val<i32>>);

/// Gives `convert` each of a thread's shares of the scaled input. Whole warps take part.
fn for_each_share(dtype: DType, args: Param<Args>, convert: impl FnOnce(Vec<Number<f64>>, Store<'_>)) {
    let (len, pitch, [top, bottom]) =
        (share(dtype), args.get(|args| &args.pitch), [0, 1].map(|end| args.get(|args| &args.rows[end])));
    let admits = Verdict::at(args.get(|args| &args.verdict)).admits(args.get(|args| &args.round));
    let (input, across) = (Matrix::in_batch(args.part(|args| &args.input), dtype, val(0)), pitch / (SHARERS * len));
    let input = Matrix { cols: args.get(|args| &args.depth).cast(), ..input };
    for_range(block_index(), admits.select((bottom - top).div_ceil(LINES) * across, 0), block_count(), |patch| {
        let (down, sharer) = (patch / across, thread_index() % SHARERS);
        let (line, left) = (down * LINES + thread_index() / SHARERS, (patch - down * across) * (SHARERS * len));
        let row = (top + line).min(bottom - 1);
        let scale = power_of_two(Record::read(args.get(|args| &args.records), row).shift);
        let values = fetch(&input, row.cast(), (left + sharer).cast(), len);
        let offset = line.cast::<i64>() * pitch.cast::<i64>() + (left + sharer * len).cast::<i64>();
        let first = Global::at(args.get(|args| &args.planes)).offset(offset);
        convert(values.iter().map(|value| value.get().map(|part| part * scale)).collect(), &|plane, bytes| {
            let at = first.offset(plane.cast::<i64>() * args.get(|args| &args.plane_bytes));
            let words = join_bytes(&Vec::from_iter(bytes.into_iter().map(Val::bitcast)), 0);
            when((top + line).lt(bottom), || at.store_vector(&words));
        });
    });
}

/// Every eighth element of a row, from `first` on.
fn fetch(input: &Matrix, row: Val<i64>, first: Val<i64>, len: u32) -> Vec<NumberVar<f64>> {
    let (values, step) = (NumberVar::zeros(input.dtype, len), i64::from(SHARERS));
    let last = first + step * i64::from(len - 1);
    let is_stored = (row - first).lt(input.below) & (last - row).lt(input.above);
    let is_mirrored = (first - row).gt(input.above) | (row - last).gt(input.below);
    let at_once = || {
        let start = input.at(is_mirrored.select(first, row), is_mirrored.select(row, first));
        let addresses = spaced(start, is_mirrored.select(input.row_stride, input.col_stride) * step, len);
        let conjugate = input.conjugate ^ (input.hermitian & is_mirrored);
        values.assign(addresses.into_iter().map(|at| Number::load(input.dtype, at).conj_if(conjugate)));
    };
    // In a loop, which keeps the code short. The values move up a place each time.
    let one_by_one = |k: Val<i64>| {
        values.windows(2).for_each(|pair| pair[0].set(pair[1].get()));
        values[len as usize - 1].set(input.element(row, k));
    };
    branch((is_stored | is_mirrored) & last.lt(input.cols), at_once, || for_range(first, last + 1, step, one_by_one));
    values
}

pub(super) fn magnitudes(dtype: DType, args: Param<Args>) {
    for_each_share(dtype, args, |values, store| {
        let byte = |value: Number<f64>| {
            let Number { re, im } = value.map(|part| part.cast::<f32>().abs());
            let at_least = im.map_or(re, |im| re.max(im).max((re + im) * std::f32::consts::FRAC_1_SQRT_2));
            (at_least * args.get(|args| &args.bytes_per_unit)).cast::<i32>().min(127)
        };
        store(val(0), values.into_iter().map(byte).collect());
    });
}

pub(super) fn residues(dtype: DType, args: Param<Args>) {
    let (moduli, lane) = (Moduli::of(dtype), lane_index());
    let (negated, reciprocal) =
        (moduli.pick(lane, |modulus| -modulus), moduli.pick(lane, |modulus| f64::from(modulus).recip()));
    let for_complex =
        dtype.is_complex().then(|| [root_of_minus_one, |modulus| (1 << 23) / modulus].map(|of| moduli.pick(lane, of)));
    for_each_share(dtype, args, |values, store| {
        let integers = Vec::from_iter(values.into_iter().flat_map(Number::parts).map(Integer::nearest));
        // Unrolled, this loop would have all its stores put last, and run out of registers.
        for_range(0, val(moduli.all.len() as u32), 1, |index| {
            let (negated, reciprocal) = (negated.shuffle(index), reciprocal.shuffle(index));
            let residue = |integer: &Integer| {
                integer.value.mul_add(reciprocal, ROUNDER).split::<i32>()[0] * negated + integer.low
            };
            let residues = Vec::from_iter(integers.iter().map(residue));
            let Some([root, multiplier]) = for_complex.map(|both| both.map(|own| own.shuffle(index))) else {
                let may_pass = moduli.overreaching().fold(val(false), |any, modulus| any | negated.eq(-modulus));
                let mended =
                    || residues.iter().map(|&residue| residue.gt(127).select(residue + negated, residue)).collect();
                return branch(may_pass, || store(index, mended()), || store(index, residues.clone()));
            };
            for (plane, root) in [(index * 2, root), (index * 2 + 1, -root)] {
                let reduced = |pair: &[Val<i32>]| {
                    let sum = pair[1] * root + pair[0];
                    ((sum * multiplier + (1 << 22)) >> 23) * negated + sum
                };
                store(plane, residues.chunks(2).map(reduced).collect());
            }
        });
    });
}

/// One of up to 56 bits, and its low 32.
struct Integer {
    value: Val<f64>,
    low: Val<i32>,
}

impl Integer {
    /// In two steps, since [`ROUNDER`] takes only 51 bits.
    fn nearest(value: Val<f64>) -> Self {
        let coarse = value + ROUNDER * 256.0;
        let most = coarse - ROUNDER * 256.0;
        let fine = (value - most) + ROUNDER;
        Self { value: most + (fine - ROUNDER), low: coarse.split::<i32>()[0] * 256 + fine.split::<i32>()[0] }
    }
}
