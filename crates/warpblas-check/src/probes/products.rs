//! wgmma and a warp's `mma`: the layout of their operands and sums, and how they round.
//!
//! A probe takes four steps of 32 bytes along k and stores the sums after each, so that any value can be traced
//! to one step, its factors and the sum before it. Threads fill shared memory, so TMA plays no part.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use warpblas::{bf16, f16};
use warpblas_ptx::build::*;
use warpblas_ptx::ir::TensorInput::{BF16, E4M3, E5M2, F16, I8, TF32};
use warpblas_ptx::ir::{Header, Kernel, Target};

use super::Probe;
use super::case::{Case, Expected, Rounding, at, probe_kernel};
use super::formats::{decode, encode, smallest_normal};

const THREADS: u32 = 128;
const ROWS: usize = 64;
const STEPS: usize = 4;
/// 64 rows of A or columns of B, in either layout.
const PART_BYTES: usize = 64 * 32 * STEPS;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Data {
    Integers,
    /// Integers, with infinities and NaNs here and there.
    NotFinite,
    /// Powers of two whose sums pass the largest `f32`.
    Overflowing,
    Random,
    /// Large products that nearly cancel in pairs, among small ones.
    Cancelling,
    Wide,
    /// Subnormal factors, products that underflow, and zeros of both signs.
    Tiny,
}

#[derive(Clone, Copy)]
struct Product {
    /// Whether it runs on wgmma, rather than on `mma`.
    by_warpgroup: bool,
    inputs: [TensorInput; 2],
    columns: usize,
    transposed: [bool; 2],
    data: Data,
}

pub(super) fn probes() -> Vec<Probe> {
    let mut probes = Vec::new();
    let mut add = |detail: &str, product: Product| {
        let (unit, target) = if product.by_warpgroup { ("wgmma", Target::Sm90a) } else { ("mma", Target::Sm80) };
        let [a, b] = product.inputs.map(|input| format!("{input:?}").to_lowercase());
        let name = if a == b { format!("{unit}_{a}_{detail}") } else { format!("{unit}_{a}_{b}_{detail}") };
        probes.push(Probe::new(&name, target, THREADS, move |header| product.case(header)));
    };
    let widths: [(_, &[usize]); 7] = [
        ([F16; 2], &[24, 128]),
        ([BF16; 2], &[8, 112, 256]),
        ([TF32; 2], &[16]),
        ([E4M3; 2], &[32]),
        ([E5M2; 2], &[8]),
        ([E4M3, E5M2], &[112]),
        ([I8; 2], &[24, 256]),
    ];
    for (inputs, widths) in widths {
        let layouts = [[false, false], [false, true], [true, false], [true, true]];
        let plain = Product { by_warpgroup: true, inputs, columns: 64, transposed: [false; 2], data: Data::Integers };
        for transposed in layouts.into_iter().take(if inputs[0].bytes() == 2 { 4 } else { 1 }) {
            let [a, b] = transposed.map(|transposed| if transposed { "mn" } else { "k" });
            for &columns in widths {
                add(&format!("{a}_{b}_n{columns}"), Product { columns, transposed, ..plain });
            }
        }
        let kinds = [
            ("random", Data::Random),
            ("not_finite", Data::NotFinite),
            ("cancelling", Data::Cancelling),
            ("wide", Data::Wide),
            ("tiny", Data::Tiny),
            ("overflowing", Data::Overflowing),
        ];
        // Integers are exact, and only products with the range of `f32` can overflow.
        let count = match inputs[0] {
            I8 => 1,
            BF16 | TF32 => 6,
            _ => 5,
        };
        for (kind, data) in kinds.into_iter().take(count) {
            add(kind, Product { data, ..plain });
            if !inputs[0].is_fp8() {
                add(kind, Product { by_warpgroup: false, columns: 16, data, ..plain });
            }
        }
    }
    probes
}

impl Product {
    fn depth(self) -> usize {
        self.inputs[0].depth() as usize
    }

    /// The rows of A, and then the columns of B.
    fn lines(self) -> Vec<Vec<u32>> {
        let mut random = SmallRng::seed_from_u64(self.data as u64);
        let mut lines = vec![vec![0; STEPS * self.depth()]; ROWS + self.columns];
        for (index, line) in lines.iter_mut().enumerate() {
            let (is_a, input) = (index < ROWS, self.inputs[usize::from(index >= ROWS)]);
            let (normal, spread) = (smallest_normal(input), if matches!(input, BF16 | TF32) { 40 } else { 12 });
            for k in 0..line.len() {
                let unit = random.random_range(-1.0..1.0f32);
                let value = match self.data {
                    _ if input == I8 => random.random_range(-128..=127) as f32,
                    Data::NotFinite if random.random_ratio(1, 200) => [f32::INFINITY, -f32::INFINITY, f32::NAN][k % 3],
                    Data::Integers | Data::NotFinite => random.random_range(-8..=8) as f32,
                    Data::Overflowing => {
                        2f32.powi(random.random_range(60..=63)) * if index % 3 == 0 { -1.0 } else { 1.0 }
                    }
                    Data::Random => unit,
                    Data::Cancelling if k % 8 == 0 => 1024.0 * unit,
                    Data::Cancelling if k % 8 == 5 => decode(input, line[k - 5]) as f32 * if is_a { -1.0 } else { 1.0 },
                    Data::Cancelling => unit,
                    Data::Wide => unit * 2f32.powi(random.random_range(-spread..=spread)),
                    Data::Tiny if index == 0 => -0.0,
                    Data::Tiny if index == ROWS => 1.0,
                    Data::Tiny if is_a => unit * normal * 2f32.powi(index as i32 % 8 - 4),
                    Data::Tiny => unit * 2f32.powi(8 - index as i32 % 32),
                };
                line[k] = encode(input, value);
            }
        }
        lines
    }

    /// Both operands as they lie in shared memory, each in parts of 64 lines.
    fn image(self, lines: &[Vec<u32>]) -> Vec<u8> {
        let (mut image, bytes) = (vec![0; lines.len().div_ceil(64) * PART_BYTES], self.inputs[0].bytes() as usize);
        for (index, line) in lines.iter().enumerate() {
            for (k, bits) in line.iter().enumerate() {
                let (row, column) =
                    if self.transposed[usize::from(index >= ROWS)] { (k, index % 64) } else { (index % 64, k) };
                let offset = index / 64 * PART_BYTES + row * 128 + ((column * bytes) ^ (row % 8 * 16));
                image[offset..][..bytes].copy_from_slice(&bits.to_le_bytes()[..bytes]);
            }
        }
        image
    }

    fn kernel(self, header: Header, image_bytes: u32) -> Kernel {
        let columns = self.columns as u32;
        probe_kernel(header, |input, output| {
            let (tiles, thread) = (Shared::allocate(image_bytes, 1024), thread_index());
            for_range(thread * 16, val(image_bytes), 16 * THREADS, |offset| {
                tiles.offset(offset).store_vector(&at(input, offset).load_vector::<u32>(4));
            });
            if self.by_warpgroup {
                fence_async_proxy();
            }
            sync_block();
            let mine = at(output, ((thread / 32 * 16 + thread % 32 / 4) * columns + thread % 4 * 2) * 4);
            let (accumulator, mut sums) = (Accumulator::new(columns), vec![val(0.0); self.columns / 2]);
            for step in 0..STEPS as u32 {
                sums = if self.by_warpgroup {
                    self.wgmma(tiles, step, &accumulator)
                } else {
                    self.mma(tiles, step, &sums)
                };
                for (i, pair) in (0..).zip(sums.chunks(2)) {
                    let element = (step * ROWS as u32 + i % 2 * 8) * columns + i / 2 * 8;
                    mine.offset(i64::from(4 * element)).store_vector(pair);
                }
            }
        })
    }

    fn wgmma(self, tiles: Shared, step: u32, sums: &Accumulator) -> Vec<Val<f32>> {
        let descriptors = [0, 1].map(|side| {
            let (advance, leading) = if self.transposed[side] { (2048, PART_BYTES as u64) } else { (32, 16) };
            let start = tiles.address() + ((side * PART_BYTES) as u32 + step * advance);
            ((start >> 4) & 0x3FFF).cast::<u64>() | (1 << 62 | (1024 / 16) << 32 | (leading / 16) << 16)
        });
        // One step takes a from registers, where the kernels do.
        let in_registers = step == 2 && self.inputs[0].bytes() == 2 && self.transposed == [false; 2];
        let a = in_registers.then(|| Self::fragment(tiles, thread_index() / 32 * 16, step));
        wgmma_fence();
        match a {
            Some(a) => sums.multiply_registers(self.inputs[0], a, descriptors[1], val(true)),
            None => sums.multiply(self.inputs, descriptors, self.transposed, val(step > 0)),
        }
        wgmma_commit();
        wgmma_wait(0);
        (0..self.columns as u32 / 2).map(|i| sums.get(i)).collect()
    }

    /// A step of the 16 lines from `first` on.
    fn fragment(tiles: Shared, first: Val<u32>, step: u32) -> [Val<u32>; 4] {
        let lane = lane_index();
        load_matrices(tiles.offset((first + lane % 16) * 128 + ((lane / 16 + 2 * step) ^ (lane % 8)) * 16), false)
    }

    /// Each warp takes 16 rows, and there are 16 columns.
    fn mma(self, tiles: Shared, step: u32, sums: &[Val<f32>]) -> Vec<Val<f32>> {
        let [a, b] = [thread_index() / 32 * 16, val(ROWS as u32)].map(|first| Self::fragment(tiles, first, step));
        let multiply = |(half, &c): (usize, &[Val<f32>; 4])| match (self.inputs[0], [b[half], b[half + 2]]) {
            (F16, b) => mma_half::<f16>(a, b, c),
            (BF16, b) => mma_half::<bf16>(a, b, c),
            (TF32, b) => mma_tf32(a, b, c),
            (_, b) => mma_i8(a, b, c.map(Val::bitcast)).map(Val::bitcast),
        };
        sums.as_chunks().0.iter().enumerate().flat_map(multiply).collect()
    }

    /// The sum of one row and one column after each step.
    fn sums(self, a: &[f64], b: &[f64]) -> [Expected; STEPS] {
        // A subnormal factor or sum is aligned as if it were the smallest normal one.
        let normals = self.inputs.map(|input| f64::from(smallest_normal(input)));
        let weight = |value: f64, side: usize| if value == 0.0 { 0.0 } else { value.abs().max(normals[side]) };
        let [term_bits, sum_bits] = if self.inputs[0].is_fp8() { [13, 13] } else { [25, 23] };
        let (mut exact, mut bound, depth) = (0f64, 0f64, self.depth());
        std::array::from_fn(|step| {
            let mut largest = (exact.abs() + bound).max(f32::MIN_POSITIVE.into());
            for k in depth * step..depth * (step + 1) {
                (exact, largest) = (exact + a[k] * b[k], largest.max(weight(a[k], 0) * weight(b[k], 1)));
            }
            // Each term loses under one kept bit of the largest, and their sum under one of its own.
            bound += (depth + 1) as f64 * 2f64.powi(-term_bits) * largest;
            bound += 2f64.powi(-sum_bits) * (exact.abs() + bound) + 2f64.powi(-149);
            match self.data {
                _ if self.inputs[0] == I8 => Expected::exactly(exact as i32),
                Data::Integers | Data::NotFinite | Data::Overflowing => Expected::exactly(exact as f32),
                _ => Expected::rounded(Rounding { exact, bound }),
            }
        })
    }

    fn case(self, header: Header) -> Case {
        let (lines, columns, depth) = (self.lines(), self.columns, self.depth());
        let (input, count) = (self.image(&lines), ROWS * columns);
        let values: Vec<Vec<f64>> = (lines.iter().enumerate())
            .map(|(index, line)| {
                line.iter().map(|&bits| decode(self.inputs[usize::from(index >= ROWS)], bits)).collect()
            })
            .collect();
        let sums: Vec<_> = (0..count).map(|i| self.sums(&values[i / columns], &values[ROWS + i % columns])).collect();
        let describe = move |i: usize, values: &[u64]| {
            let (step, row, column) = (i / count, i % count / columns, i % columns);
            let [a, b] = [row, ROWS + column].map(|line| &lines[line][depth * step..][..depth]);
            let before = i.checked_sub(count).map_or("nothing".into(), |i| format!("{:#010x}", values[i]));
            format!("step {step}, row {row}, column {column} adds {a:x?} times {b:x?} to {before}")
        };
        Case {
            kernel: self.kernel(header, input.len() as u32),
            input,
            tensor_map: None,
            slot_bytes: 4,
            expected: (0..STEPS).flat_map(|step| sums.iter().map(move |sums| sums[step])).collect(),
            describe: Box::new(describe),
        }
    }
}
