//! Quantising and dequantising, and conversions with FP8 and the integers. Each result is fixed to the bit.

use num_complex::{Complex32, Complex64};
use warpblas::{Element, Handle, QuantizedElement, Result, Storable, bf16, e4m3, e5m2, f16};
use warpblas_core::DType;

use super::{all, for_large};
use crate::dice::{Dice, Style, sweep};
use crate::operand::{At, Format, Habit, Operand, Placed, Role, Shape, Values, power_of_two};
use crate::oracle::check_exact;
use crate::trial::Trial;
use crate::{Case, Context, Failure, Need};

type Call = fn(&Handle, &mut [Placed<'_>]) -> Result<()>;

const WHOLE: usize = usize::MAX;
const BLOCKS: [[usize; 2]; 6] = [[1, 128], [128, 1], [128, 128], [1, WHOLE], [WHOLE, 1], [WHOLE, WHOLE]];

/// The types of the values and of the codes, and the calls that quantise and dequantise them.
#[derive(Clone, Copy)]
struct Pair([DType; 2], [Call; 2]);

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for pair in [pairs::<f16>(), pairs::<bf16>(), pairs::<f32>()].into_iter().flatten() {
        let Pair([values, codes], _) = pair;
        cases.push(sweep(format!("quantize/{values}/{codes}"), 12, move |context, dice| {
            let (block, shape) = (dice.turn(&BLOCKS), draw_shape(dice));
            pair.quantize(block, shape, context, dice)
        }));
        cases.push(sweep(format!("dequantize/{codes}/{values}"), 12, move |context, dice| {
            let (block, shape) = (dice.turn(&BLOCKS), draw_shape(dice));
            pair.dequantize(block, shape, context, dice)
        }));
    }
    let [pair, ..] = pairs::<bf16>();
    cases.push(sweep("quantize/long".into(), 1, move |context, dice| {
        let (block, shape) = dice.turn(&[(0, [1, 65_700]), (4, [65_664, 1]), (3, [2, 65_541]), (3, [3, 9000])]);
        pair.quantize(BLOCKS[block], shape, context, dice)?;
        pair.dequantize(BLOCKS[block], shape, context, dice)
    }));
    let large = sweep("quantize/large".into(), 1, move |context, dice| {
        let block = dice.turn(&BLOCKS);
        pair.quantize(block, [2100, 2056], context, &mut for_large(context, dice)?)
    });
    cases.push(large.needs(Need::RealGpu));
    cases.extend([with::<e4m3>(), with::<e5m2>(), with::<i8>(), with::<i32>()].into_iter().flatten());
    cases
}

fn pairs<T: Element<Scalar = f32>>() -> [Pair; 3] {
    fn pair<T: Element<Scalar = f32>, Q: QuantizedElement>() -> Pair {
        let quantize: Call = |blas, placed| {
            let [x, q, scales] = all(placed);
            blas.quantize::<T, Q>(x.matrix()?, q.matrix_mut()?, scales.matrix_mut()?)
        };
        let dequantize: Call = |blas, placed| {
            let [x, q, scales] = all(placed);
            blas.dequantize::<Q, T>(q.matrix()?, scales.matrix()?, x.matrix_mut()?)
        };
        Pair([T::DTYPE, Q::DTYPE], [quantize, dequantize])
    }
    [pair::<T, e4m3>(), pair::<T, e5m2>(), pair::<T, i8>()]
}

/// Every other one is aligned and has several blocks each way, so that a kind of block is told from the others.
fn draw_shape(dice: &mut Dice) -> [usize; 2] {
    if dice.turn(&[false, true]) {
        return dice.sizes([300, 1100], 40_000);
    }
    dice.style = Style::Aligned;
    [(); 2].map(|()| dice.pick(&[130, 136, 136, 160]))
}

impl Pair {
    /// The values, the codes and the scales.
    fn operands(self, block: [usize; 2], [rows, cols]: [usize; 2], dequantizes: bool, dice: &mut Dice) -> [Operand; 3] {
        let count = |size: usize, side: usize| if side == WHOLE { 1 } else { size.div_ceil(side) };
        let shapes = [[rows, cols], [rows, cols], [count(rows, block[0]), count(cols, block[1])]];
        // Whole rows have a kernel of their own if the values and the codes both run along them.
        let is_by_rows = dice.style == Style::Aligned && block == [1, WHOLE];
        [("x", self.0[0], 0), ("q", self.0[1], 1), ("scales", DType::F32, 2)].map(|(name, dtype, index)| {
            let role = if (index == 0) == dequantizes { Role::Output } else { Role::Input };
            let shape = Shape::new(dtype, shapes[index][0], shapes[index][1]);
            match is_by_rows {
                true => Operand::with_habit(name, role, shape, Habit::aligned(true), dice),
                false => Operand::new(name, role, Shape { transposed: dice.one_in(2), ..shape }, dice),
            }
        })
    }

    fn quantize(self, block: [usize; 2], shape: [usize; 2], context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let ([dtype, code_type], [mut x, q, scales]) = (self.0, self.operands(block, shape, false, dice));
        let (format, ordinary) = (Format::of(dtype), Values::ORDINARY);
        let [tiny, huge] = [format.smallest_normal(), format.largest()].map(Values::Within);
        let values = dice.pick(&[
            ordinary,
            ordinary,
            Values::Wide,
            Values::Integers,
            Values::Spoiled(9000),
            tiny,
            huge,
            Values::Within(0.0),
        ]);
        x.fill(values, dice);
        if x.shape.rows * x.shape.cols == 0 {
            let trial = Trial::new("quantize", vec![x, q, scales]);
            return trial.run(context, dice, &self.1[0], &|_| Ok(()));
        }
        let number = |at: At| at.row / block[0] * scales.shape.cols + at.col / block[1];
        let mut right = vec![0f32; scales.shape.rows * scales.shape.cols];
        x.shape.for_each(&mut |at| {
            let (largest, size) = (&mut right[number(at)], x.get(at).re.abs() as f32);
            *largest = if size.is_finite() && !largest.is_nan() { largest.max(size) } else { f32::NAN };
        });
        for scale in right.iter_mut().filter(|scale| !scale.is_nan()) {
            *scale = (*scale / largest(code_type) as f32).max(f32::MIN_POSITIVE);
        }
        let trial =
            Trial::new(format!("quantize in blocks of {block:?}, values {values:?}"), vec![x, q, scales.clone()]);
        trial.run(context, dice, &self.1[0], &|after| {
            check_exact(&after[2], &|at| f64::from(right[at.row * scales.shape.cols + at.col]).into())?;
            check_exact(&after[1], &|at| match right[number(at)] {
                scale if scale.is_nan() => after[1].stored(at),
                scale => nearest(code_type, (after[0].get(at).re as f32 * scale.recip()).into()).into(),
            })
        })
    }

    fn dequantize(
        self,
        block: [usize; 2],
        shape: [usize; 2],
        context: &Context,
        dice: &mut Dice,
    ) -> Result<(), Failure> {
        let [x, mut q, mut scales] = self.operands(block, shape, true, dice);
        q.fill_with_bits(dice);
        scales.fill(dice.pick(&[Values::ORDINARY, Values::Anything]), dice);
        let trial = Trial::new(format!("dequantize in blocks of {block:?}"), vec![x, q, scales]);
        trial.run(context, dice, &self.1[1], &|after| {
            check_exact(&after[0], &|at| {
                let scale = after[2].get(At { row: at.row / block[0], col: at.col / block[1], ..at });
                nearest(self.0[0], (after[1].get(at).re as f32 * scale.re as f32).into()).into()
            })
        })
    }
}

/// The largest finite number of an 8-bit type, or of `i32`.
fn largest(dtype: DType) -> f64 {
    match dtype {
        DType::E4M3 => 448.0,
        DType::E5M2 => 57344.0,
        DType::I8 => 127.0,
        _ => i32::MAX.into(),
    }
}

/// What `value` becomes in `dtype`, from the definition.
fn nearest(dtype: DType, value: f64) -> f64 {
    let most = largest(dtype);
    match dtype {
        DType::I8 | DType::I32 if value.is_nan() => 0.0,
        // An integer has no negative zero.
        DType::I8 | DType::I32 => value.round_ties_even().clamp(-most - 1.0, most) + 0.0,
        DType::E4M3 if !value.is_finite() => f64::NAN,
        // Its format leaves out the last binade.
        DType::E4M3 if value.abs() > 128.0 => 2.0 * Format::of(dtype).round(value.clamp(-most, most) / 2.0),
        DType::E5M2 if value.is_finite() => Format::of(dtype).round(value.clamp(-most, most)),
        _ => Format::of(dtype).round(value),
    }
}

/// The conversions from `Q` to each other type, and to `Q` from each real element.
fn with<Q: Storable>() -> Vec<Case> {
    fn of<T: Storable, U: Storable>() -> ([DType; 2], Call) {
        ([T::DTYPE, U::DTYPE], |blas, placed| {
            let [x, y] = all(placed);
            blas.convert::<T, U, _, _>(x.matrix()?, y.matrix_mut()?)
        })
    }
    let narrowing = [of::<f16, Q>(), of::<bf16, Q>(), of::<f32, Q>(), of::<f64, Q>()];
    let widening =
        [of::<Q, f16>(), of::<Q, bf16>(), of::<Q, f32>(), of::<Q, f64>(), of::<Q, Complex32>(), of::<Q, Complex64>()];
    let others = [of::<Q, e4m3>(), of::<Q, e5m2>(), of::<Q, i8>(), of::<Q, i32>()];
    let calls = narrowing.into_iter().chain(widening).chain(others).filter(|([from, to], _)| from != to);
    calls
        .map(|(types @ [from, to], call)| {
            sweep(format!("convert/{from}/{to}"), 1, move |context, dice| convert(types, call, context, dice))
        })
        .collect()
}

fn convert([from, to]: [DType; 2], call: Call, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    // A vector, a transposition, and anything.
    let ([rows, cols], by_rows) = match dice.turn(&[0, 1, 2]) {
        0 => ([1000 + dice.below(40), 1], Some([false; 2])),
        1 => ([33, 70], Some([true, false])),
        _ => (dice.sizes([100, 100], 2000), None),
    };
    let [mut x, y] = [("x", Role::Input, from, 0), ("y", Role::Output, to, 1)].map(|(name, role, dtype, index)| {
        let shape = Shape::new(dtype, rows, cols);
        let habit = by_rows.map_or(Habit::draw(&shape, role, dice), |by_rows| Habit::aligned(by_rows[index]));
        Operand::with_habit(name, role, shape, habit, dice)
    });
    if from.bytes() == 1 {
        x.fill_with_bits(dice);
    } else {
        let nudge = if from.is_integer() { 0.0 } else { 2.0 * Format::of(from).unit_roundoff() };
        x.fill_with(&mut |_| match dice.below(3) {
            0 if from.is_integer() => f64::from(dice.bits() as i32 >> dice.below(32)).into(),
            0 => Values::Anything.draw(from, dice),
            // Few bits make ties, and beside those rounding twice goes wrong.
            kind => {
                let few_bits =
                    (dice.signed() * 32.0).round() * power_of_two(dice.below(48 / kind) as i32 - 20 / kind as i32);
                (few_bits * (1.0 + dice.pick(&[0.0, nudge, -nudge]))).into()
            }
        });
    }
    let trial = Trial::new("convert", vec![x, y]);
    trial.run(context, dice, &call, &|after| check_exact(&after[1], &|at| nearest(to, after[0].get(at).re).into()))
}
