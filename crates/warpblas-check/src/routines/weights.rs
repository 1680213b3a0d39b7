//! Quantised weights: their products, dequantising, quantising, and what is refused.

use std::cell::LazyCell;

use num_complex::Complex64;
use warpblas::internal::limiting_scratch;
use warpblas::{
    Activation, BatchMut, Element, ErrorKind, Factor, Groups, Handle, Layout, MathMode, Matrix, MatrixRef,
    QuantizedElement, QuantizedMatrix, Result, Storable, VectorRef, WeightFormat, bf16, e4m3, f16,
};
use warpblas_core::{DType, WeightLayout};

use super::{all, for_large, is_sampled};
use crate::dice::{Dice, Style, sweep};
use crate::expect::{elements, equal};
use crate::operand::{At, Format, Habit, Operand, Placed, Role, Shape, Values, power_of_two};
use crate::oracle::{Bound, Sum, check_bits, check_exact};
use crate::trial::Trial;
use crate::{Case, Context, Failure, Need};

/// Alpha, a, beta, c, the addend, the scales of a, and the bias. One that the options leave out is empty.
type Operands<'a> = [Placed<'a>; 7];
type Multiply = fn(&Handle, &QuantizedMatrix, Options, &mut Operands<'_>) -> Result<()>;

#[derive(Clone, Copy)]
struct Kind {
    format: WeightFormat,
    dtype: DType,
    /// Into that type, and into `f32`.
    multiply: [Multiply; 2],
    dequantize: fn(&Handle, &QuantizedMatrix, &mut Placed<'_>) -> Result<()>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Options {
    accumulates: bool,
    adds: bool,
    is_scaled: bool,
    /// Whether there is one for each row, or else for each column.
    bias_by_rows: Option<bool>,
    activation: Activation,
    invariant: bool,
}

pub fn cases() -> Vec<Case> {
    let mut cases = vec![Case::new("weights/refusals", refusals), Case::new("weights/graph", graph)];
    cases.push(Case::new("weights/panels", panels).needs(Need::RealGpu));
    for format in WeightFormat::ALL {
        let name = format!("weights/{}", format.name());
        cases.push(
            sweep(format!("{name}/quantize"), 1, move |context, dice| quantize(format, context, dice)).without_twin(),
        );
        for kind in [Kind::of::<f16>(format), Kind::of::<bf16>(format), Kind::of::<f32>(format)] {
            let case = |what: &str, trials, run: fn(Kind, &Context, &mut Dice) -> Result<(), Failure>| {
                sweep(format!("{name}/{}{what}", kind.dtype), trials, move |context, dice| run(kind, context, dice))
            };
            cases.extend([case("", 12, Kind::any), case("/dequantize", 6, Kind::dequantize)]);
            cases.push(case("/invariant", 1, Kind::invariant).without_twin());
            if format == WeightFormat::Int8 {
                cases.push(case("/strips", 1, Kind::strips).needs(Need::Gpu).without_twin());
            }
            if kind.dtype.is_half() {
                cases.push(case("/tiles", 1, Kind::tiles));
                cases.push(case("/large", 1, Kind::large).needs(Need::RealGpu));
            }
        }
    }
    cases
}

fn multiply<A: Element<Scalar = f32> + Factor<A, C, Sum = f32>, C: Storable>(
    blas: &Handle,
    weights: &QuantizedMatrix,
    options: Options,
    [alpha, a, beta, c, addend, scales, bias]: &mut Operands<'_>,
) -> Result<()> {
    let blas = blas.with_batch_invariance(options.invariant);
    let matmul = blas.matmul_quantized::<A, C>(a.matrix::<A>()?, weights).alpha(alpha.scalar::<f32>()?);
    let matmul = if options.is_scaled { matmul.scale_a(scales.vector::<f32>()?) } else { matmul };
    let matmul = if options.adds { matmul.add(beta.scalar::<f32>()?, addend.matrix::<C>()?) } else { matmul };
    let matmul = match options.bias_by_rows {
        Some(true) => matmul.row_bias(bias.vector::<C>()?),
        Some(false) => matmul.bias(bias.vector::<C>()?),
        None => matmul,
    };
    let (matmul, c) = (matmul.activation(options.activation), c.matrix_mut::<C>()?);
    if options.accumulates { matmul.accumulate(beta.scalar::<f32>()?, c) } else { matmul.store(c) }
}

fn columns<T: Storable>(elements: &[T], rows: usize, cols: usize) -> Result<MatrixRef<'_, T>> {
    VectorRef::from_slice(elements).as_matrix(Layout::col_major(rows, cols))
}

/// Weights as a checkpoint has them, column after column.
struct Weights {
    format: WeightFormat,
    shape: [usize; 2],
    group: usize,
    bits: Vec<u8>,
    scales: Vec<f32>,
    offsets: Option<Vec<f32>>,
}

impl Weights {
    /// With any values at all. If `is_exact`, each weight is a small integer or a half.
    fn draw(
        format: WeightFormat,
        [k, n]: [usize; 2],
        (group, has_offsets): (usize, bool),
        is_exact: bool,
        dice: &mut Dice,
    ) -> Self {
        let group = if group == 0 { k } else { group };
        let value = |_| match (format, dice.bits() as i8) {
            (WeightFormat::E4m3, bits) if is_exact => e4m3::from_f32((bits >> 4).into()).to_bits(),
            (WeightFormat::E4m3, bits) => {
                if bits & 0x7f == 0x7f {
                    0
                } else {
                    bits as u8
                }
            }
            (_, bits) if is_exact || format == WeightFormat::Int4 => (bits >> 4) as u8,
            (_, bits) => bits as u8,
        };
        let bits = (0..k * n).map(value).collect();
        let mut factors = |size: f64| {
            let factor = |_| match is_exact {
                true => dice.pick(&[1.0, -1.0, 0.5, 2.0, 0.0]),
                false => (dice.signed() * size * power_of_two(-(dice.below(4) as i32))) as f32,
            };
            Vec::from_iter((0..k.div_ceil(group.max(1)) * n).map(factor))
        };
        let scales = factors(if format == WeightFormat::Int4 { 0.25 } else { 0.01 });
        Self { format, shape: [k, n], group, bits, scales, offsets: has_offsets.then(|| factors(1.0)) }
    }

    fn build(&self, blas: &Handle) -> Result<QuantizedMatrix> {
        if self.format == WeightFormat::E4m3 { self.build_from::<e4m3>(blas) } else { self.build_from::<i8>(blas) }
    }

    fn build_from<V: QuantizedElement>(&self, blas: &Handle) -> Result<QuantizedMatrix> {
        let Self { format, group, shape: [k, n], .. } = *self;
        let factors = |all| columns(all, k.div_ceil(group.max(1)), n);
        let (values, scales) = (columns::<V>(bytemuck::cast_slice(&self.bits), k, n)?, factors(&self.scales)?);
        match &self.offsets {
            None => QuantizedMatrix::from_values(blas, format, group, values, scales),
            Some(all) => QuantizedMatrix::from_values_with_offsets(blas, format, group, values, scales, factors(all)?),
        }
    }

    /// The value, the scale and the offset of a weight. Adding -0 changes nothing.
    fn parts(&self, row: usize, col: usize) -> [f32; 3] {
        let (bits, k) = (self.bits[col * self.shape[0] + row], self.shape[0]);
        let value =
            if self.format == WeightFormat::E4m3 { e4m3::from_bits(bits).to_f32() } else { (bits as i8).into() };
        let index = col * k.div_ceil(self.group) + row / self.group;
        [value, self.scales[index], self.offsets.as_ref().map_or(-0.0, |offsets| offsets[index])]
    }

    /// A row of activations times a column. No weight's size counts as less than `least`.
    fn product(&self, row: &[f64], col: usize, least: f64) -> Sum {
        let (mut sum, mut size) = (0.0, 0.0);
        for (k, x) in row.iter().enumerate() {
            let [value, scale, offset] = self.parts(k, col).map(f64::from);
            sum += x * (value * scale + offset);
            size += x.abs() * ((value * scale).abs() + offset.abs()).max(least);
        }
        Sum::of(sum.into()).with_size(size)
    }
}

/// The rows of a group, or zero for all, and whether there are offsets.
const GROUPINGS: [(usize, bool); 8] =
    [(128, false), (32, true), (0, true), (64, false), (128, true), (32, false), (0, false), (64, true)];

impl Kind {
    fn of<A: Element<Scalar = f32> + Factor<A, A, Sum = f32> + Factor<A, f32, Sum = f32>>(
        format: WeightFormat,
    ) -> Self {
        Self {
            format,
            dtype: A::DTYPE,
            multiply: [multiply::<A, A>, multiply::<A, f32>],
            dequantize: |blas, weights, out| weights.dequantize(blas, out.matrix_mut::<A>()?),
        }
    }

    fn any(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let sizes = match dice.below(6) {
            0 => [513 + dice.below(60), dice.size(20), dice.size(70)],
            _ => dice.sizes([140, 300, 700], 1 << 19),
        };
        let math = dice.pick(&[MathMode::Default, MathMode::Default, MathMode::Fast, MathMode::Pedantic]);
        let (grouping, is_exact) = (dice.pick(&GROUPINGS), dice.one_in(3));
        self.run(context, dice, sizes, grouping, math, is_exact)
    }

    /// Each tile of tokens with each of its loops, deep enough for the pipeline to go round or for k to be shared.
    fn tiles(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let tokens = dice.turn(&[8, 16, 32, 64]) - dice.below(8);
        let groupings = if context.emulator.is_some() { &GROUPINGS[..4] } else { &GROUPINGS };
        let (grouping, depth) = (dice.turn(groupings), self.format.block_depth() as usize);
        let [n, k] = match context.handle.device().raw_context() {
            Some(_) => dice.pick(&[[520, 12 * depth], [100, 30 * depth], [64, depth]]),
            None if dice.one_in(4) => dice.pick(&[[128, 5 * depth], [300, 5 * depth], [600, depth]]),
            None => [100, 2 * depth],
        };
        let (sizes, is_exact) = ([tokens, n, k - dice.pick(&[0, 8, 45])], dice.one_in(2));
        self.run(context, dice, sizes, grouping, MathMode::Default, is_exact)
    }

    /// Layers that fill a real GPU, some of them several times.
    fn large(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let sizes =
            dice.turn(&[[3, 18_000, 1300], [12, 18_000, 1300], [30, 9000, 1300], [150, 7000, 1100], [700, 1100, 1024]]);
        let (dice, grouping) = (&mut for_large(context, dice)?, dice.pick(&GROUPINGS));
        self.run(context, dice, sizes, grouping, MathMode::Default, true)
    }

    /// With no workspace to spare, weights for many tokens are dequantised a strip at a time, and no kernel's bits change.
    fn strips(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        // A large `f32` product with a bias has no plan that may be cut.
        for _ in 0..20 {
            if self.runs_in_strips(context, dice)? {
                return Ok(());
            }
        }
        Err("no kernel has run in strips".into())
    }

    /// Compares the bits of one drawn call, on each kernel that cuts it. It tells whether any does.
    fn runs_in_strips(self, context: &Context, dice: &mut Dice) -> Result<bool, Failure> {
        let is_emulated = context.emulator.is_some();
        let sizes @ [_, n, k] = if is_emulated { [264, 256 + dice.pick(&[1, 8]), 24] } else { [600, 1033, 1100] };
        let options = Options { bias_by_rows: dice.pick(&[None, Some(false)]), ..Options::default() };
        let weights = Weights::draw(self.format, [k, n], (32, true), false, dice).build(&context.handle)?;
        let mut trial = Trial::new("matmul_quantized", self.operands(self.dtype, sizes, options, dice).into());
        trial.operands[1].fill(Values::ORDINARY, dice);
        let invoke = |blas: &Handle, placed: &mut [Placed<'_>]| self.multiply[0](blas, &weights, options, all(placed));
        let mut was_cut = false;
        for blas in trial.handles(context, &invoke)? {
            let limited = limiting_scratch(blas.clone(), 0);
            if trial.kernels(&limited, &invoke)?.iter().filter(|name| name.starts_with("unpack")).count() > 1 {
                was_cut = true;
                check_bits(&trial.execute(&limited, &invoke)?[3], &trial.execute(&blas, &invoke)?[3])?;
            }
        }
        Ok(was_cut)
    }

    /// The operands of a call, of which a, c and the addend have no values yet.
    fn operands(self, output: DType, [m, n, k]: [usize; 3], options: Options, dice: &mut Dice) -> [Operand; 7] {
        let mut matrix = |name, role, dtype, [rows, cols]: [usize; 2]| {
            let shape = Shape::new(dtype, rows, cols);
            match name == "a" && dice.style != Style::Wild {
                true => Operand::with_habit(name, role, shape, Habit::aligned(true), dice),
                false => Operand::new(name, role, Shape { transposed: cols > 1 && dice.one_in(2), ..shape }, dice),
            }
        };
        let (a, c) = (matrix("a", Role::Input, self.dtype, [m, k]), matrix("c", Role::Output, output, [m, n]));
        let addend = matrix("the addend", Role::Input, output, if options.adds { [m, n] } else { [0; 2] });
        let mut scales = matrix("scale_a", Role::Input, DType::F32, [if options.is_scaled { m } else { 0 }, 1]);
        let len = options.bias_by_rows.map_or(0, |by_rows| if by_rows { m } else { n });
        let mut bias = matrix("the bias", Role::Input, output, [len, 1]);
        scales.fill(Values::Positive, dice);
        bias.fill(Values::Integers, dice);
        let [alpha, beta] =
            [("alpha", 1.0), ("beta", 0.0)].map(|(name, it)| Operand::constant(name, DType::F32, it.into(), dice));
        [alpha, a, beta, c, addend, scales, bias]
    }

    fn run(
        self,
        context: &Context,
        dice: &mut Dice,
        sizes @ [m, n, k]: [usize; 3],
        grouping: (usize, bool),
        math: MathMode,
        is_exact: bool,
    ) -> Result<(), Failure> {
        let (is_wide, addend) = (dice.one_in(2), dice.below(4));
        let activations = [Activation::None, Activation::Relu, Activation::Gelu, Activation::Silu];
        let options = Options {
            accumulates: addend == 0 && m * n * k <= 1 << 28,
            adds: addend == 1,
            is_scaled: !is_exact && dice.one_in(4),
            bias_by_rows: dice.pick(&[None, Some(false), Some(true)]),
            activation: dice.pick(&activations[..if is_exact { 2 } else { 4 }]),
            invariant: dice.one_in(6),
        };
        let output = if is_wide { DType::F32 } else { self.dtype };
        let [_, mut a, mut beta, mut c, mut addend, scales, bias] = self.operands(output, sizes, options, dice);
        let mut coefficient = |name, zero_odds| match is_exact {
            true => Operand::constant(name, DType::F32, (-2.0).into(), dice),
            false => Operand::coefficient(name, DType::F32, zero_odds, dice),
        };
        let alpha = coefficient("alpha", 12);
        if options.accumulates || options.adds {
            beta = coefficient("beta", 6);
        }
        let values = if is_exact { Values::Integers } else { dice.pick(&[Values::ORDINARY, Values::Positive]) };
        // An offset may turn an infinity into a NaN, and so may a weight that is rounded to zero.
        let may_spoil = !is_exact && !grouping.1 && m * n * k <= 1 << 24 && m <= 256 && math != MathMode::Pedantic;
        a.fill_unless_zero(&alpha, if may_spoil && dice.one_in(3) { Values::Spoiled(2 * k + 2) } else { values }, dice);
        if options.adds { &mut addend } else { &mut c }.fill_unless_zero(&beta, values, dice);
        let weights = Weights::draw(self.format, [k, n], grouping, is_exact, dice);
        let built = weights.build(&context.handle)?;

        let title = format!("matmul_quantized of {built:?} in groups {grouping:?} with {options:?}, values {values:?}");
        let trial = Trial { math, ..Trial::new(title, vec![alpha, a, beta, c, addend, scales, bias]) };
        let invoke = |blas: &Handle, placed: &mut [Placed<'_>]| {
            self.multiply[usize::from(is_wide)](blas, &built, options, all(placed))
        };
        let [alpha, a, beta, c, addend, scales, bias] = &trial.operands[..] else { unreachable!() };
        // Only weights that go through workspace are rounded to the activations' type.
        let is_rounded = !context.handle.device().is_cpu()
            && ((m > 256 && !options.invariant)
                || math == MathMode::Pedantic
                || context.handle.device().compute_capability() < Some((8, 0)));
        let (format, on_gpu) = (Format::of(self.dtype), !context.handle.device().is_cpu());
        let bound = Bound::for_matmul([self.dtype, output], k, math, on_gpu, false);
        let (bound, least) =
            if is_rounded { (bound.widened(format.unit_roundoff()), format.smallest_normal()) } else { (bound, 0.0) };
        let rows = LazyCell::new(|| {
            Vec::from_iter((0..m).map(|row| Vec::from_iter((0..k).map(|col| a.get(At { member: 0, row, col }).re))))
        });
        trial.run(context, dice, &invoke, &|after| {
            let bound = if is_exact { Bound::exact(output) } else { bound };
            bound.check_activated(options.activation, &after[3], &|at| {
                let of = |vector: &Operand, row| vector.get(At { row, ..At::default() });
                let product = is_sampled(m, n, 16 * k, at).then(|| weights.product(&rows[at.row], at.col, least));
                let product = product?.times(if options.is_scaled { of(scales, at.row) } else { Complex64::ONE });
                let old = Sum::of(if options.adds { addend } else { c }.get(at)).times(beta.value());
                let bias = options.bias_by_rows.map(|by_rows| of(bias, if by_rows { at.row } else { at.col }));
                Some(product.times(alpha.value()) + old + Sum::of(bias.unwrap_or_default()))
            })
        })
    }

    fn dequantize(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let ([k, n], grouping) = (dice.sizes([600, 300], 1 << 16), dice.pick(&GROUPINGS));
        let weights = Weights::draw(self.format, [k, n], grouping, false, dice);
        let (built, shape) = (weights.build(&context.handle)?, Shape::new(self.dtype, k, n));
        let out = Operand::new("out", Role::Output, Shape { transposed: dice.one_in(2), ..shape }, dice);
        let trial = Trial::new(format!("dequantize of {built:?} in groups {grouping:?}"), vec![out]);
        trial.run(context, dice, &|blas, placed| (self.dequantize)(blas, &built, &mut placed[0]), &|after| {
            check_exact(&after[0], &|at| {
                let [value, scale, offset] = weights.parts(at.row, at.col);
                Format::of(self.dtype).round(value.mul_add(scale, offset).into()).into()
            })
        })
    }

    /// Some tokens have the same bits alone as among many. An output of `f32` shows the order of the sums.
    fn invariant(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let [m, n, k] = context.handle.device().raw_context().map_or([66, 20, 520], |_| [600, 300, 2100]);
        let built = Weights::draw(self.format, [k, n], dice.pick(&GROUPINGS), false, dice).build(&context.handle)?;
        let options = Options { invariant: true, ..Options::default() };
        let run = |operands: [Operand; 7]| {
            let invoke =
                |blas: &Handle, placed: &mut [Placed<'_>]| self.multiply[1](blas, &built, options, all(placed));
            Trial::new("", operands.into()).execute(&context.handle, &invoke).map(|mut after| after.swap_remove(3))
        };
        let mut whole = self.operands(DType::F32, [m, n, k], options, dice);
        whole[1].fill(Values::ORDINARY, dice);
        let (a, result) = (whole[1].clone(), run(whole)?);
        for rows in [1, 12, 30] {
            dice.style = Style::Aligned;
            let (mut part, first) = (self.operands(DType::F32, [rows, n, k], options, dice), dice.below(m - rows));
            part[1].fill_with(&mut |at| a.get(At { row: first + at.row, ..at }));
            let actual = run(part)?;
            let mut expected = actual.clone();
            expected.fill_with(&mut |at| result.get(At { row: first + at.row, ..at }));
            check_bits(&actual, &expected)
                .map_err(|text| format!("{text}\nin {rows} rows from {first}, times {built:?}"))?;
        }
        Ok(())
    }
}

/// Each weight comes back within half a step of a format whose values span its group.
fn quantize(format: WeightFormat, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (blas, [k, n], (group, has_offsets)) = (&context.handle, [200 + dice.below(100), 9], dice.turn(&GROUPINGS));
    let group = if group == 0 { k } else { group };
    // Columns of zeros, of one constant, of one sign, and near both ends of the range.
    let [middles, spreads] = [[0.0, 3.0, 5.0, -5.0, 0.0, 0.0], [0.0, 0.0, 1.0, 1.0, 1e38, 1e-30]];
    let weight = |at: usize| middles.get(at / k).unwrap_or(&0.0) + spreads.get(at / k).unwrap_or(&1.0) * dice.signed();
    let weights = Vec::from_iter((0..k * n).map(weight).map(|weight| weight as f32));
    let on_device = Matrix::from_col_major(blas, k, n, &weights)?;
    let matrix = if dice.one_in(2) { on_device.view() } else { columns(&weights, k, n)? };
    let built = match has_offsets {
        true => QuantizedMatrix::quantize_with_offsets(blas, format, group, matrix),
        false => QuantizedMatrix::quantize(blas, format, group, matrix),
    };
    let mut back = Matrix::<f32>::zeros(blas, k, n)?;
    built?.dequantize(blas, &mut back)?;
    let back = back.to_col_major(blas)?;
    for (given, back) in weights.chunks(k).zip(back.chunks(k)).flat_map(|(a, b)| a.chunks(group).zip(b.chunks(group))) {
        let [least, most] = [f32::min, f32::max].map(|pick| f64::from(given.iter().copied().fold(given[0], pick)));
        let largest = most.max(-least);
        // The widest steps of `e4m3` are 32.
        let steps = [[14.0, 15.0], [254.0, 255.0], [28.0, 28.0]][format as usize][usize::from(has_offsets)];
        let allowed = if has_offsets { most - least } else { 2.0 * largest } / steps / 2.0 + largest * 1e-6;
        if let Some(pair) = given.iter().zip(back).find(|&(&a, &b)| !(0.0..=allowed).contains(&f64::from(a - b).abs()))
        {
            return Err(format!("in groups of {group} ({has_offsets}), {pair:?} differ by more than {allowed}").into());
        }
    }
    Ok(())
}

fn refusals(context: &Context) -> Result<(), Failure> {
    use ErrorKind::{InvalidArgument, ShapeMismatch, Unsupported};
    use WeightFormat::{E4m3, Int4};
    fn refused<T>(outcome: Result<T>, kind: ErrorKind, text: &str) -> Result<(), Failure> {
        let error = outcome.err().ok_or_else(|| format!("a call was not refused with {text:?}"))?;
        equal(
            &format!("the kind and the text of {error:?}"),
            (error.kind(), error.to_string().contains(text)),
            (kind, true),
        )
    }
    let (blas, mut integers, mut floats) = (&context.handle, [7i8; 140], [1f32; 140]);
    (integers[73], floats[139]) = (8, f32::INFINITY);
    let (values, scales) = (columns(&integers, 70, 1)?, columns(&floats, 3, 1)?);
    let build = |group, values, scales| QuantizedMatrix::from_values::<i8>(blas, Int4, group, values, scales);
    refused(build(48, values, scales), InvalidArgument, "it must be 32, 64, 128 or all 70")?;
    refused(build(64, values, scales), ShapeMismatch, "scales are 3x1; 70x1 values in groups of 64 need 2x1")?;
    refused(
        QuantizedMatrix::from_values_with_offsets(blas, Int4, 32, values, scales, scales.t()),
        ShapeMismatch,
        "the offsets are 1x3",
    )?;
    refused(build(32, values, columns(&floats[137..], 3, 1)?), InvalidArgument, "(2, 0) of the scales")?;
    refused(build(70, columns(&integers, 70, 2)?, columns(&floats, 1, 2)?), InvalidArgument, "(3, 1) of the values")?;
    refused(QuantizedMatrix::from_values(blas, E4m3, 32, values, scales), Unsupported, "E4m3 takes e4m3")?;
    let nans = [e4m3::from_f32(f32::NAN); 70];
    refused(QuantizedMatrix::from_values(blas, E4m3, 32, columns(&nans, 70, 1)?, scales), InvalidArgument, "NaN")?;
    refused(
        QuantizedMatrix::quantize(blas, Int4, 32, columns(&floats, 70, 2)?),
        InvalidArgument,
        "(69, 1) of the matrix",
    )?;

    let (weights, x) = (build(32, values, scales)?, Matrix::<f16>::zeros(blas, 2, 70)?);
    let mut y = Matrix::<f16>::zeros(blas, 2, 2)?;
    refused(blas.matmul_quantized(x.t(), &weights).store(&mut y), ShapeMismatch, "a is 70x2 and b is 70x1")?;
    refused(blas.matmul_quantized(&x, &weights).store(&mut y), ShapeMismatch, "2x2")?;
    refused(weights.dequantize(blas, &mut y), ShapeMismatch, "the weights are 70x1 and out is 2x2")?;

    let (mut y, text) = (Matrix::<f16>::zeros(blas, 2, 1)?, "matmul_quantized: quantised weights take no groups");
    let matmul = || blas.matmul_quantized::<f16, f16>(&x, &weights);
    refused(matmul().groups(Groups::from_sizes(&[2])).store(&mut y), Unsupported, text)?;
    let table = Matrix::<f64>::zeros(blas, 1, 1)?;
    // SAFETY: the call is refused before anything reads the list.
    let list = unsafe { BatchMut::from_raw_list(blas.device(), table.view().as_ptr().cast(), y.layout(), 1) };
    refused(matmul().store(list?), Unsupported, text)
}

/// A graph keeps its weights alive, and each replay reads the tokens anew.
fn graph(context: &Context) -> Result<(), Failure> {
    let (blas, k) = (&context.handle, 1024);
    let (values, mut y) = (vec![-3i8; k], Matrix::<f32>::zeros(blas, 1, 1)?);
    let weights =
        QuantizedMatrix::from_values(blas, WeightFormat::Int4, k, columns(&values, k, 1)?, columns(&[0.5], 1, 1)?)?;
    let mut x = Matrix::<bf16>::zeros(blas, 1, k)?;
    let graph = blas.capture(|blas| blas.matmul_quantized(&x, &weights).store(&mut y))?;
    drop(weights);
    for token in [1.0, 4.0] {
        blas.upload(columns(&vec![bf16::from_f32(token); k], 1, k)?, &mut x)?;
        blas.replay(&graph)?;
        equal("the replay's result", y.to_row_major(blas)?, vec![-1536.0 * token])?;
    }
    Ok(())
}

/// More weights than are dequantised at once. Each column's scale is its number.
fn panels(context: &Context) -> Result<(), Failure> {
    let (blas, k, n) = (&context.handle, 4096, 17_000);
    if context.quick {
        return Err(Failure::skip("too large for a quick run"));
    }
    let (values, scales) = (vec![2i8; k * n], Vec::from_iter((0..n).map(|col| col as f32)));
    let weights =
        QuantizedMatrix::from_values(blas, WeightFormat::Int4, k, columns(&values, k, n)?, columns(&scales, 1, n)?)?;
    let (mut x, mut y) = (vec![0f32; k], Matrix::<f32>::zeros(blas, 1, n)?);
    (x[0], x[k - 1]) = (1.0, 3.0);
    let (x, bias) = (Matrix::from_row_major(blas, 1, k, &x)?, Matrix::from_row_major(blas, 1, n, &scales)?);
    blas.matmul_quantized(&x, &weights).bias(bias.row(0)?).store(&mut y)?;
    elements(blas, "the product", y.elements(), &|col| 9.0 * col as f64)
}
