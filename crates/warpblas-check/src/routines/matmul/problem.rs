//! One call of `matmul`: its options, its operands and its oracle.

use std::cell::LazyCell;

use num_complex::Complex64;
use warpblas::{Activation, Handle, MathMode, Result};
use warpblas_core::DType;

use super::kinds::Kind;
use crate::dice::Dice;
use crate::operand::{At, Format, Habit, Operand, Placed, Role, Shape, Values};
use crate::oracle::{Bound, Lines, Sum, check_exact};
use crate::routines::{MATH_MODES, all, is_sampled};
use crate::trial::Trial;
use crate::{Context, Failure};

/// Alpha, a, b, beta, c, the addend, two scales and the bias. One that the options leave out is empty.
pub const OPERANDS: usize = 9;
/// The place of c among them.
pub const C: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Addend {
    #[default]
    None,
    Apart,
    Output,
}

/// What a bias has an element for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bias {
    Rows,
    Columns,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scales {
    PerTensor,
    PerLine,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    pub addend: Addend,
    pub scales: [Option<Scales>; 2],
    pub bias: Option<Bias>,
    pub activation: Activation,
    pub invariant: bool,
    /// The rows of two groups, if it has groups.
    pub groups: Option<[usize; 2]>,
}

impl Options {
    /// Any that an output of this type can have.
    pub fn draw(dtype: DType, dice: &mut Dice) -> Self {
        use Activation::{Gelu, Relu, Silu};
        let is_scaled = !dtype.is_integer() && dice.one_in(3);
        let scales = [None, Some(Scales::PerTensor), Some(Scales::PerLine), Some(Scales::PerLine)];
        let activations = [Activation::None, Activation::None, Relu, Gelu, Silu];
        Self {
            addend: dice.pick(&[Addend::None, Addend::None, Addend::Apart, Addend::Output]),
            scales: [(); 2].map(|()| dice.pick(&scales).filter(|_| is_scaled)),
            bias: dice.pick(&[None, Some(Bias::Rows), Some(Bias::Columns)]),
            activation: if dtype.is_integer() || dtype.is_complex() {
                Activation::None
            } else {
                dice.pick(&activations)
            },
            invariant: dice.one_in(5),
            groups: None,
        }
    }

    pub fn has_epilogue(self) -> bool {
        let plain = Self { addend: self.addend, invariant: self.invariant, ..Self::default() };
        self != plain || self.addend == Addend::Apart
    }
}

pub struct Problem {
    pub kind: Kind,
    pub options: Options,
    pub trial: Trial,
    /// Whether the data leaves nothing to round before the activation.
    pub is_exact: bool,
    /// What a, b and the terms that are added have been filled with.
    values: [Values; 3],
}

impl Problem {
    /// Its matrices and vectors have no values yet. Without `habits` for a, b and c, they have any layout.
    pub fn new(
        kind: Kind,
        options: Options,
        [m, n, k]: [usize; 3],
        batch: Option<usize>,
        habits: Option<[Habit; 3]>,
        dice: &mut Dice,
    ) -> Self {
        let dtype = kind.types[2];
        let mut matrix = |name, role, index: usize, [rows, cols]: [usize; 2]| {
            let batch = options.groups.filter(|_| index == 1).map_or(batch, |groups| Some(groups.len()));
            let shape = Shape { batch, ..Shape::new(kind.types[index], rows, cols) };
            let Some(habits) = habits else {
                let conjugated = dtype.is_complex() && role == Role::Input && dice.one_in(2);
                return Operand::new(name, role, Shape { transposed: dice.one_in(2), conjugated, ..shape }, dice);
            };
            Operand::with_habit(name, role, shape, habits[index], dice)
        };
        let (a, b) = (matrix("a", Role::Input, 0, [m, k]), matrix("b", Role::Input, 1, [k, n]));
        let c = matrix("c", Role::Output, 2, [m, n]);
        let addend =
            matrix("the addend", Role::Input, 2, if options.addend == Addend::Apart { [m, n] } else { [0; 2] });

        let [scale_a, scale_b] = [(0, "scale_a", m), (1, "scale_b", n)].map(|(side, name, lines)| {
            let len = options.scales[side].map_or(0, |scales| if scales == Scales::PerLine { lines } else { 1 });
            Operand::new(name, Role::Input, Shape::new(DType::F32, len, 1), dice)
        });
        let len = options.bias.map_or(0, |bias| if bias == Bias::Rows { m } else { n });
        let bias = Operand::new("the bias", Role::Input, Shape::new(dtype, len, 1), dice);
        let alpha = coefficient("alpha", dtype, 16, dice);
        let beta = match options.addend {
            Addend::None => Operand::constant("beta", dtype.scalar(), Complex64::ZERO, dice),
            _ => coefficient("beta", dtype, 6, dice),
        };
        let trial = Trial::new("", vec![alpha, a, b, beta, c, addend, scale_a, scale_b, bias]);
        Self {
            kind,
            options,
            trial: Trial { math: dice.pick(&MATH_MODES), ..trial },
            is_exact: false,
            values: [Values::ORDINARY; 3],
        }
    }

    pub fn operands(&self) -> &[Operand; OPERANDS] {
        self.trial.operands[..].try_into().expect("a problem has all its operands")
    }

    pub fn operands_mut(&mut self) -> &mut [Operand; OPERANDS] {
        (&mut self.trial.operands[..]).try_into().expect("a problem has all its operands")
    }

    /// Sets alpha or beta to a value on the host.
    pub fn fix(&mut self, name: &'static str, value: f64, dice: &mut Dice) {
        let scalar =
            self.trial.operands.iter_mut().find(|operand| operand.name == name).expect("it is a scalar's name");
        *scalar = Operand::constant(name, scalar.shape.dtype, value.into(), dice);
    }

    /// Data that tests the error bound or, where that is loose, data that leaves no error.
    pub fn draw_values(&self, dice: &mut Dice) -> [Values; 3] {
        let ([input, ..], depth) = (self.kind.types, self.operands()[1].shape.cols);
        match input {
            DType::I8 => [Values::Anything; 3],
            DType::E4M3 | DType::E5M2 => {
                let (spoiled, ordinary) = (Values::Spoiled(2 * depth + 2), Values::ORDINARY);
                let [a, b] = match dice.below(8) {
                    0..4 => [Values::Integers; 2],
                    4 => dice.pick(&[[spoiled, ordinary], [ordinary, spoiled], [Values::Positive; 2]]),
                    5 => [Values::Anything; 2],
                    _ => [ordinary; 2],
                };
                [a, b, ordinary]
            }
            _ => Values::for_product(input, depth, true, dice),
        }
    }

    /// What a zero alpha or beta leaves out stays NaN.
    pub fn fill(&mut self, values: [Values; 3], dice: &mut Dice) {
        let is_own_addend = self.options.addend == Addend::Output;
        self.values = values;
        let [alpha, a, b, beta, c, addend, scale_a, scale_b, bias] = self.operands_mut();
        if alpha.value() != Complex64::ZERO {
            fill(a, values[0], dice);
            fill(b, values[1], dice);
            for scales in [scale_a, scale_b] {
                scales.fill_with(&mut |_| Values::Positive.draw(DType::F32, dice) * dice.pick(&[1.0, -1.0, 0.25]));
            }
        }
        if beta.value() != Complex64::ZERO {
            fill(if is_own_addend { c } else { addend }, values[2], dice);
        }
        fill(bias, values[2], dice);
    }

    pub fn invoke(&self, blas: &Handle, placed: &mut [Placed<'_>]) -> Result<()> {
        (self.kind.call)(blas, self.options, all(placed))
    }

    pub fn run(&mut self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        self.trial.title = format!("matmul with {:?}, values {:?}", self.options, self.values);
        let ([input, _, output], [alpha, a, b, beta, c, ..]) = (self.kind.types, self.operands());
        let (Shape { rows, cols, .. }, depth) = (c.shape, a.shape.cols);
        let has_fp8_sums = input.is_fp8()
            && context.handle.device().compute_capability() == Some((9, 0))
            && self.trial.math != MathMode::Pedantic
            && self.values[0] != Values::Integers;
        // Each way to run the call is judged by the same sums.
        let products = LazyCell::new(|| {
            let lines = |a, b| (Lines::rows(a).into_members(), Lines::columns(b).into_members());
            let (factors, mut sums) = (lines(a, b), Vec::new());
            let normal = has_fp8_sums.then(|| [a, b].map(at_least_normal));
            let sizes = normal.as_ref().map(|[a, b]| lines(a, b));
            c.shape.for_each(&mut |at| {
                let of_b = self.options.groups.map_or(at.member, |[first, _]| usize::from(at.row >= first));
                let product =
                    |(a, b): &(Vec<Lines>, Vec<Lines>)| a[at.member].product(&b[of_b], At { member: 0, ..at });
                sums.push(is_sampled(rows, cols, depth, at).then(|| {
                    let sum = product(&factors);
                    sizes.as_ref().map_or(sum, |sizes| sum.with_size(product(sizes).size))
                }));
            });
            sums
        });
        let product = |at: At| products[(at.member * cols + at.col) * rows + at.row];
        self.trial.run(context, dice, &|blas, placed| self.invoke(blas, placed), &|after| {
            if output.is_integer() {
                return check_exact(&after[C], &|at| {
                    product(at).map_or(after[C].stored(at), |sum| {
                        let ([addend, bias], whole) = (self.terms(at), |value: Complex64| value.re as i64);
                        let total = whole(alpha.value()).wrapping_mul(whole(sum.rounded()));
                        f64::from(total.wrapping_add(whole(beta.value()) * whole(addend) + whole(bias)) as i32).into()
                    })
                });
            }
            let zero_mean = self.values == [Values::ORDINARY; 3] && !a.placement.repeats() && !b.placement.repeats();
            let on_gpu = !context.handle.device().is_cpu();
            let bound = Bound::for_matmul([input, output], depth, self.trial.math, on_gpu, zero_mean);
            let bound = if has_fp8_sums { bound.with_fp8_sums(depth) } else { bound };
            let bound = if self.is_exact { Bound::exact(output) } else { bound };
            bound.check_activated(self.options.activation, &after[C], &|at| {
                let [addend, bias] = self.terms(at);
                let scaled = self.scales(at).into_iter().fold(product(at)?, Sum::times);
                let term = if depth == 0 { Sum::default() } else { scaled.times(alpha.value()) };
                Some(term + Sum::of(addend).times(beta.value()) + Sum::of(bias))
            })
        })
    }

    /// The addend and the bias for an element.
    fn terms(&self, at: At) -> [Complex64; 2] {
        let [.., c, addend, _, _, bias] = self.operands();
        let addend = match self.options.addend {
            Addend::None => Complex64::ZERO,
            Addend::Apart => addend.get(at),
            Addend::Output => c.get(at),
        };
        let row = self.options.bias.map(|bias| if bias == Bias::Rows { at.row } else { at.col });
        [addend, row.map_or(Complex64::ZERO, |row| bias.get(At { row, ..At::default() }))]
    }

    fn scales(&self, at: At) -> [Complex64; 2] {
        let [.., scale_a, scale_b, _] = self.operands();
        [(0, scale_a, at.row), (1, scale_b, at.col)].map(|(side, scales, row)| match self.options.scales[side] {
            None => Complex64::ONE,
            Some(Scales::PerTensor) => scales.value(),
            Some(Scales::PerLine) => scales.get(At { row, ..At::default() }),
        })
    }
}

/// An alpha or a beta for an output of type `dtype`.
fn coefficient(name: &'static str, dtype: DType, zero_odds: usize, dice: &mut Dice) -> Operand {
    if !dtype.is_integer() {
        return Operand::coefficient(name, dtype.scalar(), zero_odds, dice);
    }
    let any = dice.bits() as i32;
    let value = if dice.one_in(zero_odds) { 0 } else { dice.pick(&[1, 1, -1, 3, any, i32::MIN]) };
    let mut scalar = Operand::constant(name, dtype, f64::from(value).into(), dice);
    scalar.on_host = !dice.one_in(3);
    scalar
}

/// Integers get any bits. For FP8, anything is any finite number, since a NaN in each sum would hide all else.
fn fill(operand: &mut Operand, values: Values, dice: &mut Dice) {
    let dtype = operand.shape.dtype;
    if !(dtype.is_integer() || (dtype.is_fp8() && values == Values::Anything)) {
        return operand.fill(values, dice);
    }
    operand.fill_with_bits(dice);
    let bits = operand.clone();
    operand.fill_with(&mut |at| Some(bits.get(at)).filter(|value| value.is_finite()).unwrap_or_default());
}

/// The sizes that a tensor core aligns FP8 by.
fn at_least_normal(operand: &Operand) -> Operand {
    let (mut sizes, least) = (operand.clone(), Format::of(operand.shape.dtype).smallest_normal());
    sizes.fill_with(&mut |at| operand.get(at).re.abs().max(least).into());
    sizes
}
