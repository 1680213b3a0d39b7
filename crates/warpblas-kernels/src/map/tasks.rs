//! What becomes of the elements in a thread's slots.

use warpblas_ptx::build::*;

use super::slots::Slots;
use super::{Flag, Mode, OUT, TYPES, Task, X, Y};
use crate::parts::{CoefficientArg, Number, NumberVar, Pack, Precision};

/// After more blocks than these, the next kernel is likely to be one that an early start would crowd.
const FEW_BLOCKS: u32 = 64;

pub(super) fn run<F: Precision>(slots: &Slots) {
    match slots.kernel.task {
        Task::Combine => combine::<F>(slots),
        Task::Convert => convert(slots),
        Task::Rotate => rotate::<F>(slots),
        Task::Update => update::<F>(slots),
        Task::Copy => copy(slots),
    }
}

fn is(slots: &Slots, mode: Mode) -> Val<bool> {
    slots.args.get(|args| &args.mode).eq(mode.code())
}

fn coefficients<F: Precision>(slots: &Slots) -> [Number<F>; 2] {
    CoefficientArg::read_both(slots.args.part(|args| &args.coefficients), slots.kernel.dtype)
}

/// `alpha x + rest`, fused where the numbers are real.
fn scale_add<F: Precision>(alpha: Number<F>, x: Number<F>, rest: Number<F>) -> Number<F> {
    if alpha.im.is_some() { alpha.scale(x) + rest } else { alpha.mul_add(x, rest) }
}

/// `formula` of each two matching elements.
fn pairwise<F: Precision>(x: &Pack, y: &Pack, formula: impl Fn(Number<F>, Number<F>) -> Number<F>) -> Pack {
    let results: Vec<_> = x.numbers().into_iter().zip(y.numbers()).map(|(x, y)| formula(x, y)).collect();
    Pack::rounded(x.dtype, &results)
}

/// The planner gives a mode that has no alpha or beta one for each operand that it reads, and zero otherwise.
fn combine<F: Precision>(slots: &Slots) {
    let dtype = slots.kernel.dtype;
    let waits = slots.kernel.waits_for_itself();
    if waits {
        when(CoefficientArg::any_on_device(slots.args.part(|args| &args.coefficients)), await_previous_grid);
    }
    let [alpha, beta] = coefficients::<F>(slots);
    let [reads_x, reads_y] = [!alpha.is_zero() | is(slots, Mode::Scale), !beta.is_zero()];
    if waits {
        await_previous_grid();
        when(block_count().le(FEW_BLOCKS), release_next_grid);
    }
    let [x, y] = [(X, reads_x), (Y, reads_y)].map(|(operand, reads)| {
        let packs = slots.registers(dtype);
        when(reads, || slots.cursor(operand, dtype).load(&packs));
        packs
    });
    slots.settle(X, &x);
    when(!is(slots, Mode::Copy) & (reads_x | reads_y), || {
        slots.settle(Y, &y);
        let each = |formula: &dyn Fn(Number<F>, Number<F>) -> Number<F>| {
            x.iter().zip(&y).for_each(|(x, y)| x.set(&pairwise(&x.get(), &y.get(), formula)));
        };
        // A term that is left out becomes -0, the one number that changes no sum.
        let [alpha, beta] = [(alpha, reads_x), (beta, reads_y)]
            .map(|(coefficient, reads)| Number { re: reads.select(coefficient.re, F::from(-0.0)), ..coefficient });
        branch(is(slots, Mode::Multiply), || each(&|x, y| x * y), || each(&|x, y| scale_add(alpha, x, beta.scale(y))));
    });
    slots.mend_diagonal(&x);
    slots.cursor(OUT, dtype).store(&x);
}

fn copy(slots: &Slots) {
    let (dtype, x) = (slots.kernel.dtype, slots.registers(slots.kernel.dtype));
    slots.cursor(X, dtype).load(&x);
    slots.settle(X, &x);
    slots.cursor(OUT, dtype).store(&x);
}

fn convert(slots: &Slots) {
    let dtype = slots.kernel.dtype;
    let results = slots.registers(dtype);
    let sources = TYPES.into_iter().filter(|&source| source != dtype && source.is_complex() <= dtype.is_complex());
    for source in sources {
        when(is(slots, Mode::ConvertFrom(source)), || {
            let packs = slots.registers(source);
            slots.cursor(X, source).load(&packs);
            results.iter().zip(&packs).for_each(|(result, pack)| result.set(&pack.get().converted(dtype)));
        });
    }
    slots.settle(X, &results);
    slots.mend_diagonal(&results);
    slots.cursor(OUT, dtype).store(&results);
}

fn rotate<F: Precision>(slots: &Slots) {
    let dtype = slots.kernel.dtype;
    let [x_at, y_at] = [OUT, X].map(|operand| slots.cursor(operand, dtype));
    let [x, y] = [slots.registers(dtype), slots.registers(dtype)];
    x_at.load(&x);
    y_at.load(&y);
    // Each vector is written from the other's registers, so a swap only skips the arithmetic.
    let changes = Var::new(true);
    if !dtype.is_half() {
        when(!is(slots, Mode::Swap), || {
            let [h11, h21, h12, h22] = rotation::<F>(slots, changes);
            for (x, y) in x.iter().zip(&y) {
                let (old_x, old_y) = (x.get(), y.get());
                y.set(&pairwise(&old_x, &old_y, |x, y| scale_add(h11, x, h12.scale(y))));
                x.set(&pairwise(&old_x, &old_y, |x, y| scale_add(h22, y, h21.scale(x))));
            }
        });
    }
    when(changes.get(), || {
        x_at.store(&y);
        y_at.store(&x);
    });
}

/// The matrix that multiplies each pair, by columns. If it is rotm's identity, `changes` is cleared.
fn rotation<F: Precision>(slots: &Slots, changes: Var<bool>) -> [Number<F>; 4] {
    let (dtype, args) = (slots.kernel.dtype, slots.args);
    let [c, s] = coefficients::<F>(slots);
    let c = c.real_if(val(true));
    let matrix = [c, -s.conj(), s, c].map(NumberVar::new);
    when(if dtype.is_complex() { val(false) } else { !is(slots, Mode::Plane) }, || {
        let address = args.get(|args| &args.modified_at);
        let parameter = |index: usize, used: Val<bool>| {
            let value = Var::new(args.get(|args| &args.modified[index]).cast::<F>());
            let at = Global::at(address).offset((index * size_of::<F>()) as i64);
            when(used & is(slots, Mode::ModifiedAt(0)), || value.set(at.load::<F>()));
            value.get()
        };
        let flag = parameter(0, val(true));
        changes.set(flag.ne(F::from(-2.0)));
        let [has_diagonal, has_others] = [flag.ne(F::from(0.0)), flag.le(F::from(0.0))];
        let entries = [(has_diagonal, 1.0), (has_others, -1.0), (has_others, 1.0), (has_diagonal, 1.0)];
        for (index, (given, implied)) in entries.into_iter().enumerate() {
            let value = given.select(parameter(index + 1, given & changes.get()), F::from(implied));
            matrix[index].set(Number::real(value));
        }
    });
    matrix.map(NumberVar::get)
}

/// The slots lie along a row, so they share their elements of the left factor.
fn update<F: Precision>(slots: &Slots) {
    let dtype = slots.kernel.dtype;
    let [alpha, beta] = coefficients::<F>(slots);
    let (c_at, c) = (slots.cursor(OUT, dtype), slots.registers(dtype));
    when(!beta.is_zero(), || c_at.load(&c));
    let rescale = || {
        when(!(beta - Number::constant(dtype, 1.0)).is_zero(), || {
            slots.mend_diagonal(&c);
            c.iter().for_each(|c| c.set(&pairwise(&c.get(), &c.get(), |c, _| beta.scale(c))));
        });
    };
    let add = |[left, right]: [Vec<Number<F>>; 2], conjugate: Val<bool>| {
        for (c, right) in c.iter().zip(right) {
            let factor = alpha.scale(right).conj_if(conjugate);
            let sum = |(left, c): (&Number<F>, _)| left.conj_if(conjugate).mul_add(factor, c);
            c.set(&Pack::rounded(dtype, &left.iter().zip(c.get().numbers()).map(sum).collect::<Vec<_>>()));
        }
    };
    branch(alpha.is_zero(), rescale, || {
        // The factors are asked for before anything waits for c.
        let factors = slots.factors(X, Y);
        rescale();
        add(factors, val(false));
        when(is(slots, Mode::RankTwo), || add(slots.factors(Y, X), Flag::Hermitian.is_set(slots.args)));
    });
    slots.mend_diagonal(&c);
    c_at.store(&c);
}
