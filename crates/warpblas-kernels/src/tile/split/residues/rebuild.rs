//! From the residues of the sums to c, by the Chinese remainder theorem.
//!
//! The integers are kept in three limbs. Each is an `f64` that stays under 2^53 of its unit, and so is never rounded.

use warpblas_core::DType;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::Target;

use super::guard::Verdict;
use super::moduli::{limbs, root_of_minus_one};
use super::reduction::{Cell, PanelArg};
use super::{CELL, Moduli, power_of_two};
use crate::parts::{Access, Number, ROUNDER, warp_index};
use crate::tile::epilogue::{Epilogue, Site};

pub(super) const THREADS: u32 = 128;
/// The columns of a cell that a block takes. With all of them, a small panel would wait long for its few blocks.
pub(crate) const STRIP: u32 = 32;
/// A digit becomes an `f64` with no conversion, as this plus the digit: it is the second byte of the high word.
pub(super) const OFFSET: f64 = 4096.0;

pub(super) fn body(dtype: DType, args: Param<PanelArg>) {
    let (cell, moduli) = (Cell::new(args, dtype, STRIP), Moduli::of(dtype));
    let (c, verdict) = (&cell.c, args.get(|args| &args.verdict));
    let offset = args.get(|args| &args.offset).split::<u32>()[1];
    let is_due = Var::new(cell.is_stored & cell.rows[0].lt(cell.end[0]));
    // A cell outside a triangle has no mark.
    when(is_due.get(), || is_due.set(!Verdict::leaves(verdict, c.rows, cell.corner)));
    when(is_due.get(), || {
        let epilogue = Epilogue::new(Target::Sm80, dtype, args.part(|args| &args.coefficients));
        let [top, left] = cell.corner.map(Val::cast::<i64>);
        let is_wide = ((c.origin.address() | c.col_stride.cast::<u64>()) % 16).eq(0)
            & c.row_stride.eq(dtype.bytes() as i64)
            & (top + i64::from(CELL)).le(c.rows)
            & (top.ne(left & -i64::from(CELL)) | (c.below.ne(0) & c.above.ne(0)));
        let row_shifts = cell.rows.map(|row| cell.record(0, row).shift);
        for_range(cell.corner[1] + warp_index(), cell.end[1], THREADS / 32, |col| {
            let (words, shift) = (cell.words(col, moduli.planes()), cell.record(1, col).shift);
            let shifts = row_shifts.map(|own| own + shift);
            let sums = Vec::from_iter((0..).zip(shifts).map(|(byte, shift)| {
                // Two halves of the way, since their product may be no `f64`.
                let half = shift >> 1;
                element(moduli, &words, byte, offset)
                    .map(|part| part * power_of_two(-half) * power_of_two(half - shift))
            }));
            let update = |access: Access, is_whole: bool| {
                let site = |(rows, sums): (&[Val<u32>], &[Number<f64>])| {
                    let (row, col) = (rows[0].cast::<i64>(), col.cast::<i64>());
                    let (at, stored) = (c.at(row, col), row.lt(c.rows) & c.in_band(row, col));
                    let site = Site { at, stored, real: c.hermitian & row.eq(col) };
                    (if is_whole { Site::new(at, val(true)) } else { site }, sums.to_vec())
                };
                let runs = cell.rows.chunks(access.len).zip(sums.chunks(access.len));
                epilogue.update(access, &Vec::from_iter(runs.map(site)));
            };
            branch(is_wide, || update(Access::widest(dtype), true), || update(Access::single(dtype), false));
        });
    });
}

/// The element whose residues are byte number `byte` of the `words`. `offset` is the high word of [`OFFSET`].
fn element(moduli: Moduli, words: &[Val<u32>], byte: u32, offset: Val<u32>) -> Number<f64> {
    let digit = |word: Val<u32>, around: Val<u32>| permute_bytes(word, around, 0x7604 + (byte << 4));
    if moduli.parts == 1 {
        return Number::real(integer(moduli, OFFSET, &|index, _| (digit(words[index], offset), 1)));
    }
    // The planes of a modulus hold `re + im s` and `re - im s`.
    let [plus, minus] = [(0, offset + (256 << 8)), (1, val(0))]
        .map(|(first, around)| Vec::from_iter(words[first..].iter().step_by(2).map(|&word| digit(word, around))));
    let re = integer(moduli, OFFSET + 256.0, &|index, _| (plus[index] + minus[index], 2));
    let im =
        integer(moduli, OFFSET + 256.0, &|index, modulus| (plus[index] - minus[index], 2 * root_of_minus_one(modulus)));
    Number { re, im: Some(im) }
}

/// For each modulus and its number: the high word of an offset plus the residue of a multiple of an integer, and which multiple.
type Digits<'a> = &'a dyn Fn(usize, i32) -> (Val<u32>, i32);

/// The `f64` that is nearest to the integer with these `digits`.
fn integer(moduli: Moduli, offset: f64, digits: Digits<'_>) -> Val<f64> {
    let terms = Vec::from_iter(moduli.all.iter().enumerate().map(|(index, &modulus)| {
        let (high, factor) = digits(index, modulus);
        (Val::<f64>::join(val(0), high), limbs(moduli.weight(modulus, factor)))
    }));
    let sums = [0, 1, 2].map(|limb| {
        let start = -offset * terms.iter().map(|(_, weight)| weight[limb]).sum::<f64>();
        terms.iter().fold(val(start), |sum, (digit, weight)| digit.mul_add(weight[limb], sum))
    });
    // The integer is well under half the product of the moduli, so the top limb tells how many times that is too much.
    let excess = sums[2].mul_add((moduli.product() as f64).recip(), ROUNDER) - ROUNDER;
    let [low, middle, high] = [0, 1, 2].map(|limb| excess.mul_add(-limbs(moduli.product())[limb], sums[limb]));

    // Each first term is a multiple of the second's last place, so the errors are exact.
    let with_error = |first: Val<f64>, second: Val<f64>| {
        let sum = first + second;
        (sum, (first - sum) + second)
    };
    let (most, rest) = with_error(high, middle);
    let (rest, lost) = with_error(rest, low);
    // The rest is rounded to odd, so that the last addition is the one rounding.
    let bits = rest.bitcast::<i64>();
    let odd = (bits + ((bits ^ lost.bitcast::<i64>()) >> 63)) | 1;
    most + lost.ne(0.0).select(odd, bits).bitcast::<f64>()
}
