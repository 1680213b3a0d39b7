//! What `mma` and wgmma share: 16 rows of A times 8 columns of B, over 32 bytes of k.
//!
//! `E` holds the bits of an element, and `DEPTH` of them make the 32 bytes.

use std::cell::OnceCell;

use bytemuck::Pod;
use warpblas_ptx::ir::TensorInput;

use crate::registers::LANES;
use crate::simd::vectorised;
use crate::tensor_core::{COLUMNS, Factors, Format, multiply_add};

/// Eight rows of A or columns of B, by k.
pub(super) type Panel<E, const DEPTH: usize> = [[E; COLUMNS]; DEPTH];

/// From the first 16 bytes of each of its lines, and the second 16.
#[inline(always)]
pub(super) fn panel_of<E: Pod, const DEPTH: usize>(chunks: &[[[u8; 16]; COLUMNS]; 2]) -> Panel<E, DEPTH> {
    let mut panel = [[E::zeroed(); COLUMNS]; DEPTH];
    for (k, row) in panel.iter_mut().enumerate() {
        let at = k * size_of::<E>();
        for (value, chunk) in row.iter_mut().zip(&chunks[at / 16]) {
            *value = bytemuck::pod_read_unaligned(&chunk[at % 16..][..size_of::<E>()]);
        }
    }
    panel
}

/// What is sure of some factors.
#[derive(Clone, Copy)]
struct Contents {
    zero: bool,
    finite: bool,
}

impl Contents {
    #[inline(always)]
    fn of<E: Pod + Into<u32>>(format: Format, factors: &[E]) -> Self {
        let largest = factors.iter().fold(0, |largest, &bits| largest.max(format.magnitude(bits.into())));
        Self { zero: largest == 0, finite: format.is_finite(largest) }
    }

    fn gives_zeros_with(self, other: Self) -> bool {
        (self.zero && other.finite) || (other.zero && self.finite)
    }
}

/// A warp's 16 rows of A.
pub(super) struct Rows<E, const DEPTH: usize> {
    inputs: [TensorInput; 2],
    halves: [Panel<E, DEPTH>; 2],
    /// Made for the first columns that need them.
    factors: OnceCell<[Factors<DEPTH>; 16]>,
    contents: OnceCell<Contents>,
}

impl<E: Pod + Into<u32>, const DEPTH: usize> Rows<E, DEPTH> {
    pub fn new(inputs: [TensorInput; 2], halves: [Panel<E, DEPTH>; 2]) -> Self {
        Self { inputs, halves, factors: OnceCell::new(), contents: OnceCell::new() }
    }

    /// Adds their product with `columns` to the 16 x 8 sums that four registers hold.
    pub fn multiply(&self, columns: &Panel<E, DEPTH>, sums: &mut [[f32; LANES]; 4]) {
        vectorised(
            #[inline(always)]
            || match self.inputs.map(Format::of) {
                [Some(a), Some(b)] => self.multiply_floats([a, b], columns, sums),
                _ => self.multiply_integers(columns, sums),
            },
        );
    }

    #[inline(always)]
    fn multiply_floats(&self, [a, b]: [Format; 2], panel: &Panel<E, DEPTH>, sums: &mut [[f32; LANES]; 4]) {
        // Tiles of small problems are mostly the zeros that fill them out, and those need no arithmetic.
        let contents = self.contents.get_or_init(|| Contents::of(a, self.halves.as_flattened().as_flattened()));
        if contents.gives_zeros_with(Contents::of(b, panel.as_flattened())) && !a.has_short_sums() {
            return sums.as_flattened_mut().iter_mut().for_each(|sum| *sum += 0.0);
        }
        let rows = self.factors.get_or_init(|| {
            std::array::from_fn(|row| Factors::new(a, &self.halves[row / 8].map(|by_k| by_k[row % 8])))
        });
        let mut columns = [Factors::new(b, &panel[0]); DEPTH];
        for k in 1..DEPTH {
            columns[k] = Factors::new(b, &panel[k]);
        }
        each_row(
            sums,
            #[inline(always)]
            |row, line| multiply_add(a, &rows[row], &columns, line),
        );
    }

    #[inline(always)]
    fn multiply_integers(&self, panel: &Panel<E, DEPTH>, sums: &mut [[f32; LANES]; 4]) {
        let signed = |bits: E| i32::from(bits.into() as i8);
        each_row(
            sums,
            #[inline(always)]
            |row, line| {
                let line: &mut [i32; COLUMNS] = bytemuck::cast_mut(line);
                for (a, b) in self.halves[row / 8].iter().zip(panel) {
                    for (sum, &b) in line.iter_mut().zip(b) {
                        *sum = sum.wrapping_add(signed(a[row % 8]).wrapping_mul(signed(b)));
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn each_row(sums: &mut [[f32; LANES]; 4], update: impl Fn(usize, &mut [f32; COLUMNS])) {
    for (half, pair) in sums.as_chunks_mut::<2>().0.iter_mut().enumerate() {
        for row in 0..8 {
            let mut line = [0.0; COLUMNS];
            for j in 0..COLUMNS {
                line[j] = pair[j % 2][4 * row + j / 2];
            }
            update(8 * half + row, &mut line);
            for j in 0..COLUMNS {
                pair[j % 2][4 * row + j / 2] = line[j];
            }
        }
    }
}
