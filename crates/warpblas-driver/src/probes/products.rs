//! wgmma: the layout of its operands and sums, and how it rounds.
//!
//! A probe takes four steps of 16 along k and stores the sums after each, so that any value can be traced
//! to one step, its 32 factors and the sum before it. Threads fill shared memory, so TMA plays no part.

use half::{bf16, f16};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use super::Probe;
use super::case::{Case, Expected, Rounding, at, probe_kernel};

const THREADS: u32 = 128;
const ROWS: usize = 64;
const STEPS: usize = 4;
const DEPTH: usize = 16 * STEPS;
/// 64 rows of A or columns of B, in either layout.
const PART_BYTES: usize = 64 * DEPTH * 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    F16,
    BF16,
}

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
    format: Format,
    columns: usize,
    transposed: [bool; 2],
    data: Data,
}

pub(super) fn probes() -> Vec<Probe> {
    let mut probes = Vec::new();
    let mut add = |name: String, product: Product| {
        probes.push(Probe::new(&format!("wgmma_{name}"), Target::Sm90a, THREADS, move |header| product.case(header)));
    };
    for (name, format, widths) in [("f16", Format::F16, &[24, 128][..]), ("bf16", Format::BF16, &[8, 112, 256])] {
        for transposed in [[false, false], [false, true], [true, false], [true, true]] {
            let [a, b] = transposed.map(|transposed| if transposed { "mn" } else { "k" });
            for &columns in widths {
                add(
                    format!("{name}_{a}_{b}_n{columns}"),
                    Product { format, columns, transposed, data: Data::Integers },
                );
            }
        }
        let kinds = [
            ("not_finite", Data::NotFinite),
            ("overflowing", Data::Overflowing),
            ("random", Data::Random),
            ("cancelling", Data::Cancelling),
            ("wide", Data::Wide),
            ("tiny", Data::Tiny),
        ];
        // Products of f16 cannot overflow.
        for (kind, data) in kinds.into_iter().filter(|kind| (format, kind.1) != (Format::F16, Data::Overflowing)) {
            add(format!("{name}_{kind}"), Product { format, columns: 64, transposed: [false; 2], data });
        }
    }
    probes
}

impl Format {
    fn encode(self, value: f32) -> u16 {
        if self == Self::F16 { f16::from_f32(value).to_bits() } else { bf16::from_f32(value).to_bits() }
    }

    fn decode(self, bits: u16) -> f64 {
        if self == Self::F16 { f16::from_bits(bits).into() } else { bf16::from_bits(bits).into() }
    }

    fn smallest_normal(self) -> f32 {
        if self == Self::F16 { f16::MIN_POSITIVE.into() } else { bf16::MIN_POSITIVE.into() }
    }
}

impl Product {
    /// The rows of A, and then the columns of B.
    fn lines(self) -> Vec<[u16; DEPTH]> {
        let mut random = SmallRng::seed_from_u64(self.data as u64);
        let (normal, spread) = (self.format.smallest_normal(), if self.format == Format::F16 { 12 } else { 40 });
        let mut lines = vec![[0; DEPTH]; ROWS + self.columns];
        for (index, line) in lines.iter_mut().enumerate() {
            let is_a = index < ROWS;
            for k in 0..DEPTH {
                let unit = random.random_range(-1.0..1.0f32);
                line[k] = self.format.encode(match self.data {
                    Data::NotFinite if random.random_ratio(1, 200) => [f32::INFINITY, -f32::INFINITY, f32::NAN][k % 3],
                    Data::Integers | Data::NotFinite => random.random_range(-8..=8) as f32,
                    Data::Overflowing => {
                        2f32.powi(random.random_range(60..=63)) * if index % 3 == 0 { -1.0 } else { 1.0 }
                    }
                    Data::Random => unit,
                    Data::Cancelling if k % 8 == 0 => 1024.0 * unit,
                    Data::Cancelling if k % 8 == 5 => {
                        self.format.decode(line[k - 5]) as f32 * if is_a { -1.0 } else { 1.0 }
                    }
                    Data::Cancelling => unit,
                    Data::Wide => unit * 2f32.powi(random.random_range(-spread..=spread)),
                    Data::Tiny if index == 0 => -0.0,
                    Data::Tiny if index == ROWS => 1.0,
                    Data::Tiny if is_a => unit * normal * 2f32.powi(index as i32 % 8 - 4),
                    Data::Tiny => unit * 2f32.powi(8 - index as i32 % 32),
                });
            }
        }
        lines
    }

    /// Both operands as they lie in shared memory, each in parts of 64 lines.
    fn image(self, lines: &[[u16; DEPTH]]) -> Vec<u8> {
        let mut image = vec![0u16; lines.len().div_ceil(64) * PART_BYTES / 2];
        for (index, line) in lines.iter().enumerate() {
            for (k, &bits) in line.iter().enumerate() {
                let (row, column) =
                    if self.transposed[usize::from(index >= ROWS)] { (k, index % 64) } else { (index % 64, k) };
                image[index / 64 * PART_BYTES / 2 + row * 64 + ((column / 8) ^ (row % 8)) * 8 + column % 8] = bits;
            }
        }
        bytemuck::cast_slice(&image).to_vec()
    }

    fn kernel(self, header: Header, image_bytes: u32) -> Kernel {
        let columns = self.columns as u32;
        probe_kernel(header, |input, output| {
            let (tiles, thread) = (Shared::allocate(image_bytes, 1024), thread_index());
            for_range(thread * 16, val(image_bytes), 16 * THREADS, |offset| {
                tiles.offset(offset).store_vector(&at(input, offset).load_vector::<u32>(4));
            });
            fence_async_proxy();
            sync_block();
            let mine = at(output, ((thread / 32 * 16 + thread % 32 / 4) * columns + thread % 4 * 2) * 4);
            let sums = Accumulator::new(columns);
            for step in 0..STEPS as u32 {
                let descriptors = [0, 1].map(|side| {
                    let (advance, leading) = if self.transposed[side] { (2048, PART_BYTES as u64) } else { (32, 16) };
                    let start = tiles.address() + ((side * PART_BYTES) as u32 + step * advance);
                    ((start >> 4) & 0x3FFF).cast::<u64>() | (1 << 62 | (1024 / 16) << 32 | (leading / 16) << 16)
                });
                wgmma_fence();
                match self.format {
                    Format::F16 => sums.multiply::<f16>(descriptors, self.transposed, val(step > 0)),
                    Format::BF16 => sums.multiply::<bf16>(descriptors, self.transposed, val(step > 0)),
                }
                wgmma_commit();
                wgmma_wait(0);
                for i in (0..columns / 2).step_by(2) {
                    let element = (step * ROWS as u32 + i / 2 % 2 * 8) * columns + i / 4 * 8;
                    mine.offset(i64::from(4 * element)).store_vector(&[sums.get(i), sums.get(i + 1)]);
                }
            }
        })
    }

    /// The sum of one row and one column after each step.
    fn sums(self, a: &[u16; DEPTH], b: &[u16; DEPTH]) -> [Expected; STEPS] {
        // A subnormal factor or sum is aligned as if it were the smallest normal one.
        let weight =
            |value: f64| if value == 0.0 { 0.0 } else { value.abs().max(self.format.smallest_normal().into()) };
        let (mut exact, mut bound) = (0f64, 0f64);
        std::array::from_fn(|step| {
            let mut largest = (exact.abs() + bound).max(f32::MIN_POSITIVE.into());
            for k in 16 * step..16 * (step + 1) {
                let (a, b) = (self.format.decode(a[k]), self.format.decode(b[k]));
                (exact, largest) = (exact + a * b, largest.max(weight(a) * weight(b)));
            }
            // 17 terms each lose under 2^-25 of the largest, and their sum under one unit in its last place.
            bound += 17.0 * 2f64.powi(-25) * largest;
            bound += 2f64.powi(-23) * (exact.abs() + bound) + 2f64.powi(-149);
            match self.data {
                Data::Integers | Data::NotFinite | Data::Overflowing => Expected::exactly(exact as f32),
                _ => Expected::rounded(Rounding { exact, bound }),
            }
        })
    }

    fn case(self, header: Header) -> Case {
        let (lines, columns) = (self.lines(), self.columns);
        let (input, count) = (self.image(&lines), ROWS * columns);
        let sums: Vec<_> = (0..count).map(|i| self.sums(&lines[i / columns], &lines[ROWS + i % columns])).collect();
        let describe = move |i: usize, values: &[u64]| {
            let (step, row, column) = (i / count, i % count / columns, i % columns);
            let [a, b] = [row, ROWS + column].map(|line| &lines[line][16 * step..][..16]);
            let before = i.checked_sub(count).map_or("nothing".into(), |i| format!("{:#010x}", values[i]));
            format!("step {step}, row {row}, column {column} adds {a:04x?} times {b:04x?} to {before}")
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
