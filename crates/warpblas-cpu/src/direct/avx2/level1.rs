//! Level 1. An element gets the same arithmetic wherever it lies, and whatever the steps are.

use std::convert::identity;

use super::pack::{Dot, Multiplier, Pack, Place, for_many_packs, for_packs};
use crate::direct::Vector;
use crate::number::{Number, power_of_two};

impl<T> Vector<T> {
    #[inline(always)]
    pub(super) fn at(self, index: usize) -> *mut T {
        self.start.wrapping_offset(self.step.wrapping_mul(index as isize))
    }
}

/// `y = f(x, y).1`, and `x = f(x, y).0` too if `BOTH`.
#[inline(always)]
unsafe fn update<T: Number, const BOTH: bool>(
    len: usize,
    [x, y]: [Vector<T>; 2],
    f: impl Fn(Pack<T>, Pack<T>) -> (Pack<T>, Pack<T>),
) {
    // SAFETY: the caller's promise, and every index is below the length.
    let step = identity(
        #[inline(always)]
        |x: *mut T, y: *mut T, len: usize| unsafe {
            let (new_x, new_y) = f(Pack::load(x, len), Pack::load(y, len));
            new_y.store(y, len);
            if BOTH {
                new_x.store(x, len);
            }
        },
    );
    // Elements that are less than a pack apart must see each other's results.
    let distance = x.start.addr().abs_diff(y.start.addr());
    if (x.step, y.step) == (1, 1) && !(1..size_of::<Pack<T>>()).contains(&distance) {
        for_many_packs::<T>(
            0..len,
            #[inline(always)]
            |at, len| step(x.start.wrapping_add(at), y.start.wrapping_add(at), len),
        );
    } else {
        for index in 0..len {
            step(x.at(index), y.at(index), 1);
        }
    }
}

/// Folds the pairs into four sums in turn, and merges those. Zeros, which fill a short pack, must change nothing.
#[inline(always)]
unsafe fn fold<T: Number, A: Copy>(
    len: usize,
    [x, y]: [Vector<T>; 2],
    zero: A,
    step: impl Fn(A, Pack<T>, Pack<T>) -> A,
    merge: impl Fn(A, A) -> A,
) -> A {
    let (mut sums, mut at, whole) = ([zero; 4], 0, Pack::<T>::LEN);
    // SAFETY: the caller's promise, and every index is below the length.
    unsafe {
        if (x.step, y.step) == (1, 1) {
            while at + 4 * whole <= len {
                for sum in &mut sums {
                    *sum = step(
                        *sum,
                        Pack::load(x.start.wrapping_add(at), whole),
                        Pack::load(y.start.wrapping_add(at), whole),
                    );
                    at += whole;
                }
            }
            for_packs::<T>(
                at..len,
                #[inline(always)]
                |at, len| {
                    sums[0] = step(
                        sums[0],
                        Pack::load(x.start.wrapping_add(at), len),
                        Pack::load(y.start.wrapping_add(at), len),
                    )
                },
            );
        } else {
            while at + 4 <= len {
                for sum in &mut sums {
                    *sum = step(*sum, Pack::load(x.at(at), 1), Pack::load(y.at(at), 1));
                    at += 1;
                }
            }
            for at in at..len {
                sums[0] = step(sums[0], Pack::load(x.at(at), 1), Pack::load(y.at(at), 1));
            }
        }
    }
    merge(sums[0], merge(merge(sums[1], sums[2]), sums[3]))
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn copy<T: Number>(len: usize, x: Vector<T>, y: Vector<T>) {
    // SAFETY: the caller's promise.
    unsafe { update::<T, false>(len, [x, y], |x, _| (x, x)) }
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn swap<T: Number>(len: usize, x: Vector<T>, y: Vector<T>) {
    // SAFETY: the caller's promise.
    unsafe { update::<T, true>(len, [x, y], |x, y| (y, x)) }
}

#[target_feature(enable = "avx2,fma")]
unsafe fn scale<T: Number>(len: usize, alpha: T, x: Vector<T>, y: Vector<T>) {
    let alpha = Multiplier::coefficient(alpha);
    // SAFETY: the caller's promise.
    unsafe { update::<T, false>(len, [x, y], |x, _| (x, alpha.times(x))) }
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn scal<T: Number>(len: usize, alpha: T, x: Vector<T>) {
    // SAFETY: the caller's promise.
    unsafe { scale(len, alpha, x, x) }
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn axpby<T: Number>(len: usize, alpha: T, x: Vector<T>, beta: T, y: Vector<T>) {
    let (first, second) = (Multiplier::coefficient(alpha), Multiplier::coefficient(beta));
    // SAFETY: the caller's promise.
    unsafe {
        match (alpha == T::ZERO, beta) {
            (true, beta) if beta == T::ONE => {}
            (true, beta) if beta == T::ZERO => (0..len).for_each(|index| y.at(index).set(T::ZERO)),
            (true, beta) => scale(len, beta, y, y),
            (_, beta) if beta == T::ONE => update::<T, false>(len, [x, y], |x, y| (x, first.add_times(x, y))),
            (_, beta) if beta == T::ZERO => scale(len, alpha, x, y),
            _ => update::<T, false>(len, [x, y], |x, y| (x, first.add_times(x, second.times(y)))),
        }
    }
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn rotate<T: Number>(len: usize, x: Vector<T>, y: Vector<T>, matrix: [f64; 4]) {
    let entry = |index: usize| Pack::<T>::splat(T::from_re_im(matrix[index], 0.0).re());
    let [h11, h21, h12, h22] = [entry(0), entry(1), entry(2), entry(3)];
    // SAFETY: the caller's promise.
    unsafe { update::<T, true>(len, [x, y], |x, y| (x.mul(h11).add(y.mul(h12)), x.mul(h21).add(y.mul(h22)))) }
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn dot<T: Number>(len: usize, x: Vector<T>, y: Vector<T>, conjugates: bool) -> T {
    // SAFETY: the caller's promise.
    unsafe { fold(len, [x, y], Dot::zero(), Dot::plus, Dot::add) }.total(conjugates)
}

/// The sum of all the parts.
#[inline(always)]
fn total<T: Number>(sums: Pack<T>) -> f64 {
    let sum = sums.summed().first();
    (sum.re() + sum.im()).into()
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn wide_dot<T: Number>(len: usize, x: Vector<T>, y: Vector<T>) -> f64 {
    // SAFETY: the caller's promise.
    unsafe {
        if const { !Pack::<T>::SINGLE } {
            return total(fold(len, [x, y], Pack::zero(), |sum, x, y| x.mul_add(y, sum), Pack::add));
        }
        let step = |sum, x: Pack<T>, y: Pack<T>| {
            let (x, y) = (x.widened(), y.widened());
            x[0].mul_add(y[0], x[1].mul(y[1])).add(sum)
        };
        total(fold(len, [x, y], Pack::<f64>::zero(), step, Pack::add))
    }
}

/// The squares of `f32` cannot leave the range of `f64`. Those of `f64` are scaled by what the largest part needs.
#[target_feature(enable = "avx2,fma")]
pub unsafe fn nrm2<T: Number>(len: usize, x: Vector<T>) -> f64 {
    // SAFETY: the caller's promise.
    unsafe {
        if const { Pack::<T>::SINGLE } {
            return wide_dot(len, x, x).sqrt();
        }
        let largest = fold(len, [x, x], Pack::zero(), |most, x, _| x.abs().max(most), Pack::max).merged(Pack::max);
        let exponent = match largest.max(largest.swapped()).first().re().into() {
            size if size > power_of_two(400) => -600,
            size if size < power_of_two(-400) => 600,
            _ => 0,
        };
        let scale = Pack::splat(T::from_re_im(power_of_two(exponent), 0.0).re());
        let squares = fold(len, [x, x], Pack::zero(), |sum, x, _| x.mul(scale).mul_add(x.mul(scale), sum), Pack::add);
        total(squares).sqrt() * power_of_two(-exponent)
    }
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn asum<T: Number>(len: usize, x: Vector<T>) -> f64 {
    // SAFETY: the caller's promise.
    total(unsafe { fold(len, [x, x], Pack::zero(), |sum, x, _| x.abs().add(sum), Pack::add) })
}

#[target_feature(enable = "avx2,fma")]
pub unsafe fn iamax<T: Number>(len: usize, x: Vector<T>) -> usize {
    let whole = Pack::<T>::LEN;
    // SAFETY: the caller's promise, and every index is below the length.
    unsafe {
        if x.step == 1 && len >= 2 * whole {
            let size = |x: Pack<T>| if T::COMPLEX { x.abs().add(x.abs().swapped()) } else { x.abs() };
            let infinity = Pack::splat(T::from_re_im(f64::INFINITY, 0.0).re());
            // An Inf or a NaN leaves its mark, which is itself a NaN, and the search to the loop below.
            let marked = |marks: Pack<T>, x: Pack<T>| x.reaches(infinity).add(marks);
            let step = |(most, marks): (Pack<T>, _), x, _| (size(x).max(most), marked(marks, size(x)));
            let (most, marks) =
                fold(len, [x, x], (Pack::zero(), Pack::zero()), step, |a, b| (a.0.max(b.0), a.1.add(b.1)));
            if marks.reaches(infinity).first_set() >= whole {
                let most = most.merged(Pack::max);
                // The last pack overlaps the one before it.
                for at in (0..len).step_by(whole).map(|at| at.min(len - whole)) {
                    let found = size(Pack::load(x.start.wrapping_add(at), whole)).reaches(most).first_set();
                    if found < whole {
                        return at + found;
                    }
                }
            }
        }
        let (mut best, mut most) = (0, T::Part::ZERO);
        for index in 0..len {
            let size = x.at(index).get().magnitude();
            match size.partial_cmp(&most) {
                None => return index,
                Some(std::cmp::Ordering::Greater) => (best, most) = (index, size),
                _ => {}
            }
        }
        best
    }
}
