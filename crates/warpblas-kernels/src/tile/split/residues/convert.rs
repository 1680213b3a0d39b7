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
use super::{CELL, Moduli, ROUNDER, ResiduePass, Round, low_bytes, power_of_two};
use crate::parts::{Matrix, MatrixArg, Number, NumberVar, spaced};

const LINES: u32 = 32;
const SHARERS: u32 = 8;
pub(super) const THREADS: u32 = LINES * SHARERS;
/// More blocks than so many for each multiprocessor would be slow to leave when they are not needed.
const MOST_BLOCKS: u32 = 24;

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

/// Writes the low bytes of a thread's numbers to the next plane.
type Store<'a> = &'a mut dyn FnMut(&[Val<i32>]);

/// Gives `convert` each of a thread's shares of the scaled input.
fn for_each_share(dtype: DType, args: Param<Args>, convert: impl FnOnce(Vec<Number<f64>>, Store<'_>)) {
    let (len, pitch, [top, bottom]) =
        (share(dtype), args.get(|args| &args.pitch), [0, 1].map(|end| args.get(|args| &args.rows[end])));
    let admits = Verdict::at(args.get(|args| &args.verdict)).admits(args.get(|args| &args.round));
    let (input, across) = (Matrix::in_batch(args.part(|args| &args.input), dtype, val(0)), pitch / (SHARERS * len));
    let input = Matrix { cols: args.get(|args| &args.depth).cast(), ..input };
    for_range(block_index(), admits.select((bottom - top).div_ceil(LINES) * across, 0), block_count(), |patch| {
        let (down, sharer) = (patch / across, thread_index() % SHARERS);
        let (line, left) = (down * LINES + thread_index() / SHARERS, (patch - down * across) * (SHARERS * len));
        when((top + line).lt(bottom), || {
            let scale = power_of_two(Record::read(args.get(|args| &args.records), top + line).shift);
            let values = fetch(&input, (top + line).cast(), (left + sharer).cast(), len);
            let offset = line.cast::<i64>() * pitch.cast::<i64>() + (left + sharer * len).cast::<i64>();
            let mut at = Global::at(args.get(|args| &args.planes)).offset(offset);
            convert(values.iter().map(|value| value.get().map(|part| part * scale)).collect(), &mut |bytes| {
                at.store_vector(&Vec::from_iter(bytes.chunks(4).map(low_bytes)));
                at = at.offset(args.get(|args| &args.plane_bytes));
            });
        });
    });
}

/// Every eighth element of a row, from `first` on.
fn fetch(input: &Matrix, row: Val<i64>, first: Val<i64>, len: u32) -> Vec<NumberVar<f64>> {
    let (values, step) = (Vec::from_iter((0..len).map(|_| NumberVar::zero(input.dtype))), i64::from(SHARERS));
    let last = first + step * i64::from(len - 1);
    let is_stored = (row - first).lt(input.below) & (last - row).lt(input.above);
    let is_mirrored = (first - row).gt(input.above) | (row - last).gt(input.below);
    let at_once = || {
        let start = input.at(is_mirrored.select(first, row), is_mirrored.select(row, first));
        let addresses = spaced(start, is_mirrored.select(input.row_stride, input.col_stride) * step, len);
        let conjugate = input.conjugate ^ (input.hermitian & is_mirrored);
        values
            .iter()
            .zip(addresses)
            .for_each(|(value, at)| value.set(Number::load(input.dtype, at).conj_if(conjugate)));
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
        store(&Vec::from_iter(values.into_iter().map(byte)));
    });
}

pub(super) fn residues(dtype: DType, args: Param<Args>) {
    for_each_share(dtype, args, |values, store| {
        let integers = Vec::from_iter(values.into_iter().flat_map(Number::parts).map(Integer::nearest));
        let moduli = Moduli::of(dtype);
        for &modulus in moduli.all {
            let residues = Vec::from_iter(integers.iter().map(|integer| integer.residue(modulus, moduli.radius())));
            if !dtype.is_complex() {
                store(&residues);
                continue;
            }
            for root in [1, -1].map(|sign| sign * root_of_minus_one(modulus)) {
                let reduced = |pair: &[Val<i32>]| {
                    let sum = pair[1] * root + pair[0];
                    ((sum * ((1 << 23) / modulus) + (1 << 22)) >> 23) * -modulus + sum
                };
                store(&Vec::from_iter(residues.chunks(2).map(reduced)));
            }
        }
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

    /// One that fits a signed byte, for an integer of at most this `radius`.
    fn residue(&self, modulus: i32, radius: f64) -> Val<i32> {
        let reciprocal = f64::from(modulus).recip();
        let residue = self.value.mul_add(reciprocal, ROUNDER).split::<i32>()[0] * -modulus + self.low;
        // The reciprocal's own error takes the residue a little beyond half the modulus. Those of 256 may wrap.
        let reach = f64::from(modulus) / 2.0 + reciprocal.mul_add(modulus.into(), -1.0).abs() * radius * 1.001;
        assert!(reach < 129.0, "no residue of {modulus} is under -128");
        if reach >= 128.0 && modulus < 256 { residue.gt(127).select(residue - modulus, residue) } else { residue }
    }
}
