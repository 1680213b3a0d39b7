//! 32 bytes of elements in a register.

use std::arch::x86_64::*;
use std::marker::PhantomData;
use std::ops::Range;

use crate::line::opaque;
use crate::number::{Number, load, store};

/// Its arithmetic is on the real parts and the imaginary ones alike; [`Multiplier`] and [`Dot`] mix them.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pack<T>(__m256, PhantomData<T>);

/// Operations that take packs and give one, each with its instruction for `f32` and for `f64`.
macro_rules! operations {
    ($($(#[$doc:meta])* fn $name:ident($($other:ident),*) = $single:expr, $double:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(self, $($other: Self),*) -> Self {
            // SAFETY: the processor has the features.
            unsafe {
                if Self::SINGLE {
                    Self($single(self.0, $($other.0),*), PhantomData)
                } else {
                    Self::of_doubles($double(self.doubles(), $($other.doubles()),*))
                }
            }
        }
    )*};
}

impl<T: Number> Pack<T> {
    pub const LEN: usize = 32 / size_of::<T>();
    pub const SINGLE: bool = size_of::<T::Part>() == 4;

    operations! {
        fn add(other) = _mm256_add_ps, _mm256_add_pd;
        fn mul(other) = _mm256_mul_ps, _mm256_mul_pd;
        fn div(other) = _mm256_div_ps, _mm256_div_pd;
        /// `self factor + addend`, rounded once.
        fn mul_add(factor, addend) = _mm256_fmadd_ps, _mm256_fmadd_pd;
        /// `other` where either is a NaN.
        fn max(other) = _mm256_max_ps, _mm256_max_pd;
        fn and(other) = _mm256_and_ps, _mm256_and_pd;
        fn xor(other) = _mm256_xor_ps, _mm256_xor_pd;
        /// The bits of `other` that it lacks.
        fn removed_from(other) = _mm256_andnot_ps, _mm256_andnot_pd;
        /// All ones where it is not less than `other`, or either is a NaN.
        fn reaches(other) = _mm256_cmp_ps::<_CMP_NLT_UQ>, _mm256_cmp_pd::<_CMP_NLT_UQ>;
        /// With neighbouring parts exchanged.
        fn swapped() = _mm256_permute_ps::<0b1011_0001>, _mm256_permute_pd::<0b0101>;
    }

    #[inline(always)]
    fn of_doubles(doubles: __m256d) -> Self {
        Self(bytemuck::cast(doubles), PhantomData)
    }

    #[inline(always)]
    fn doubles(self) -> __m256d {
        bytemuck::cast(self.0)
    }

    #[inline(always)]
    pub fn zero() -> Self {
        Self(bytemuck::Zeroable::zeroed(), PhantomData)
    }

    /// `even` and `odd` in turn, and so in the real and the imaginary parts.
    #[inline(always)]
    pub fn alternating(even: T::Part, odd: T::Part) -> Self {
        // SAFETY: the processor has the features.
        unsafe {
            let [even, odd] = [Self::splat(even), Self::splat(odd)];
            Self(
                if Self::SINGLE {
                    _mm256_blend_ps::<0xaa>(even.0, odd.0)
                } else {
                    _mm256_blend_ps::<0xcc>(even.0, odd.0)
                },
                PhantomData,
            )
        }
    }

    #[inline(always)]
    pub fn splat(part: T::Part) -> Self {
        // SAFETY: the processor has the features, and the part has the type that it is read as.
        unsafe {
            match Self::SINGLE {
                true => Self(_mm256_set1_ps(*(&raw const part).cast()), PhantomData),
                false => Self::of_doubles(_mm256_set1_pd(*(&raw const part).cast())),
            }
        }
    }

    /// The sign bits of the real parts, of the imaginary ones, or of both.
    #[inline(always)]
    pub fn signs(even: bool, odd: bool) -> Self {
        let sign = <T::Part as warpblas_core::Element>::from_re_im(-0.0, 0.0);
        Self::alternating(sign.kept_if(even), sign.kept_if(odd))
    }

    /// Ones in every bit of the first `len` elements.
    #[inline(always)]
    pub fn mask(len: usize) -> Self {
        static EDGE: [i64; 8] = [-1, -1, -1, -1, 0, 0, 0, 0];
        // SAFETY: it starts in the first half of the table.
        unsafe {
            Self::load(EDGE.as_ptr().cast_mut().cast::<T>().wrapping_add(Self::LEN - len.min(Self::LEN)), Self::LEN)
        }
    }

    /// One element, half a pack or a whole one, and zeros after that. The length should be a constant.
    #[inline(always)]
    pub unsafe fn load(from: *mut T, len: usize) -> Self {
        // SAFETY: the caller's promise covers that many elements.
        let low = unsafe {
            match len * size_of::<T>() {
                4 => _mm_set_ss(from.cast::<f32>().get()),
                8 => _mm_castpd_ps(_mm_set_sd(from.cast::<f64>().get())),
                16 => from.cast::<__m128>().get(),
                _ => return from.cast::<Self>().get(),
            }
        };
        // SAFETY: the processor has the features.
        Self(unsafe { _mm256_zextps128_ps256(low) }, PhantomData)
    }

    /// The elements under a [mask](Self::mask), and zeros.
    #[inline(always)]
    pub unsafe fn load_masked(from: *mut T, mask: Self) -> Self {
        // SAFETY: the caller's promise covers those elements, and no others are touched.
        Self(unsafe { _mm256_maskload_ps(from.cast(), _mm256_castps_si256(mask.0)) }, PhantomData)
    }

    /// Its first elements, as many as [`Self::load`] takes.
    #[inline(always)]
    pub unsafe fn store(self, to: *mut T, len: usize) {
        // SAFETY: the caller's promise covers that many elements.
        unsafe {
            let low = _mm256_castps256_ps128(self.0);
            match len * size_of::<T>() {
                4 => to.cast::<f32>().set(_mm_cvtss_f32(low)),
                8 => to.cast::<f64>().set(_mm_cvtsd_f64(_mm_castps_pd(low))),
                16 => to.cast::<__m128>().set(low),
                _ => to.cast::<Self>().set(self),
            }
        }
    }

    #[inline(always)]
    pub fn first(self) -> T {
        // SAFETY: it holds at least one element.
        unsafe { *(&raw const self).cast() }
    }

    /// In every element.
    #[inline(always)]
    pub fn repeating(value: T) -> Self {
        if T::COMPLEX { Self::alternating(value.re(), value.im()) } else { Self::splat(value.re()) }
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self::signs(true, true).removed_from(self)
    }

    /// Merges its elements into the first, by halves.
    #[inline(always)]
    pub fn merged(self, merge: impl Fn(Self, Self) -> Self) -> Self {
        // SAFETY: the processor has the features.
        unsafe {
            let mut all = merge(self, Self(_mm256_permute2f128_ps::<1>(self.0, self.0), PhantomData));
            if Self::LEN >= 4 {
                all = merge(all, Self(_mm256_permute_ps::<0b0100_1110>(all.0), PhantomData));
            }
            if Self::LEN == 8 { merge(all, all.swapped()) } else { all }
        }
    }

    /// With the sum of its elements in the first.
    #[inline(always)]
    pub fn summed(self) -> Self {
        self.merged(Self::add)
    }

    /// The first element whose sign bit is set, or a number past the last.
    #[inline(always)]
    pub fn first_set(self) -> usize {
        // SAFETY: the processor has the features.
        unsafe { _mm256_movemask_ps(self.0) }.trailing_zeros() as usize / (size_of::<T>() / 4)
    }

    /// The halves of a pack of `f32` parts, widened.
    #[inline(always)]
    pub fn widened(self) -> [Pack<f64>; 2] {
        // SAFETY: the processor has the features.
        unsafe {
            let [low, high] = [_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0)];
            [Pack::of_doubles(_mm256_cvtps_pd(low)), Pack::of_doubles(_mm256_cvtps_pd(high))]
        }
    }
}

/// Visits `range` in whole packs, half a pack and single elements, each by its start and its length.
#[inline(always)]
pub fn for_packs<T: Number>(Range { start: mut at, end }: Range<usize>, mut visit: impl FnMut(usize, usize)) {
    let len = Pack::<T>::LEN;
    while at + len <= end {
        visit(at, len);
        at += len;
    }
    if len > 2 && at + len / 2 <= end {
        visit(at, len / 2);
        at += len / 2;
    }
    while at < end {
        visit(opaque(at), 1);
        at = if len > 4 { at + 1 } else { end };
    }
}

/// The same, unrolled, for a visit so short that the loop would cost as much.
#[inline(always)]
pub fn for_many_packs<T: Number>(Range { start: mut at, end }: Range<usize>, mut visit: impl FnMut(usize, usize)) {
    while at + 4 * Pack::<T>::LEN <= end {
        for _ in 0..4 {
            visit(at, Pack::<T>::LEN);
            at += Pack::<T>::LEN;
        }
    }
    for_packs::<T>(at..end, visit);
}

/// Reads and writes at any address, without the calls that debug assertions add to a pointer's own methods.
pub trait Place<T> {
    unsafe fn get(self) -> T;
    unsafe fn set(self, value: T);
}

impl<T: Copy> Place<T> for *mut T {
    #[inline(always)]
    unsafe fn get(self) -> T {
        // SAFETY: the caller's promise.
        unsafe { load(self as u64) }
    }

    #[inline(always)]
    unsafe fn set(self, value: T) {
        // SAFETY: the caller's promise.
        unsafe { store(self as u64, value) }
    }
}

/// A number, laid out to multiply packs by.
#[derive(Clone, Copy)]
pub struct Multiplier<T> {
    straight: Pack<T>,
    crossed: Pack<T>,
    /// No bits, if the parts of an element are not to meet.
    crosses: Pack<T>,
}

impl<T: Number> Multiplier<T> {
    /// It multiplies the elements of a pack, or their conjugates.
    #[inline(always)]
    pub fn new(value: T, conjugates: bool) -> Self {
        Self {
            straight: Pack::splat(value.re()).xor(Pack::signs(false, T::COMPLEX && conjugates)),
            crossed: Pack::splat(value.im()).xor(Pack::signs(!conjugates, false)),
            crosses: Pack::mask(Pack::<T>::LEN),
        }
    }

    /// An alpha or a beta. A real one keeps the parts apart, so that an Inf in one puts no NaN in the other.
    #[inline(always)]
    pub fn coefficient(value: T) -> Self {
        let crosses = Pack::mask(if value.im() == T::Part::ZERO { 0 } else { Pack::<T>::LEN });
        Self { crosses, ..Self::new(value, false) }
    }

    #[inline(always)]
    pub fn times(self, x: Pack<T>) -> Pack<T> {
        self.with_crossed(x, x.mul(self.straight))
    }

    /// `sum + self x`.
    #[inline(always)]
    pub fn add_times(self, x: Pack<T>, sum: Pack<T>) -> Pack<T> {
        self.with_crossed(x, x.mul_add(self.straight, sum))
    }

    /// `sum - self x`.
    #[inline(always)]
    pub fn subtract_times(self, x: Pack<T>, sum: Pack<T>) -> Pack<T> {
        let signs = Pack::signs(true, true);
        Self { straight: self.straight.xor(signs), crossed: self.crossed.xor(signs), ..self }.add_times(x, sum)
    }

    #[inline(always)]
    fn with_crossed(self, x: Pack<T>, sum: Pack<T>) -> Pack<T> {
        if T::COMPLEX { x.swapped().and(self.crosses).mul_add(self.crossed, sum) } else { sum }
    }
}

/// A sum of products under way: of like parts, and of unlike ones.
#[derive(Clone, Copy)]
pub struct Dot<T>(Pack<T>, Pack<T>);

impl<T: Number> Dot<T> {
    #[inline(always)]
    pub fn zero() -> Self {
        Self(Pack::zero(), Pack::zero())
    }

    #[inline(always)]
    pub fn plus(self, x: Pack<T>, y: Pack<T>) -> Self {
        Self(x.mul_add(y, self.0), if T::COMPLEX { x.mul_add(y.swapped(), self.1) } else { self.1 })
    }

    #[inline(always)]
    pub fn add(self, other: Self) -> Self {
        Self(self.0.add(other.0), self.1.add(other.1))
    }

    /// The sum of `x y`, with `x` conjugated or not.
    #[inline(always)]
    pub fn total(self, conjugates: bool) -> T {
        Self(self.0.summed(), self.1.summed()).first(conjugates)
    }

    /// The same if only single elements were added.
    #[inline(always)]
    pub fn first(self, conjugates: bool) -> T {
        let (like, unlike) = (self.0.first().conj_if(!conjugates), self.1.first().conj_if(conjugates));
        if T::COMPLEX { T::from_parts(like.re() + like.im(), unlike.re() + unlike.im()) } else { like }
    }
}

/// The columns of a block that [`transpose_block`] moves. It has four rows.
pub const fn block_width<T>() -> usize {
    16 / size_of::<T>()
}

/// Copies four rows of 16 bytes, `from_step` elements apart, to columns that are `to_step` apart.
#[inline(always)]
pub unsafe fn transpose_block<T>(to: *mut T, to_step: isize, from: *mut T, from_step: isize) {
    // SAFETY: the caller's promise covers both blocks.
    unsafe {
        let row = |index: isize| from.wrapping_offset(index * from_step).cast::<__m128>().get();
        let [mut a, mut b, mut c, mut d] = [row(0), row(1), row(2), row(3)];
        match size_of::<T>() {
            4 => {
                _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
                for (index, column) in [a, b, c, d].into_iter().enumerate() {
                    to.wrapping_offset(index as isize * to_step).cast::<__m128>().set(column);
                }
            }
            8 => {
                let [even, odd] = [_mm256_castps_pd(_mm256_set_m128(c, a)), _mm256_castps_pd(_mm256_set_m128(d, b))];
                to.cast::<__m256d>().set(_mm256_unpacklo_pd(even, odd));
                to.wrapping_offset(to_step).cast::<__m256d>().set(_mm256_unpackhi_pd(even, odd));
            }
            _ => to.cast::<[__m256; 2]>().set([_mm256_set_m128(b, a), _mm256_set_m128(d, c)]),
        }
    }
}

/// True quotients: a reciprocal would overflow for a subnormal.
#[inline(always)]
pub fn divide<T: Number, const PACKS: usize>(values: &mut [Pack<T>; PACKS], divisor: T) {
    if divisor.im() == T::Part::ZERO {
        for value in values {
            *value = value.div(Pack::splat(divisor.re()));
        }
        return;
    }
    // Both sides are multiplied by the divisor's conjugate, scaled by a power of two so that nothing grows.
    let constant = |value: f64| Pack::<T>::splat(T::from_re_im(value, 0.0).re());
    let (re, im) = (Pack::splat(divisor.re()), Pack::splat(divisor.im()));
    let least = constant(if Pack::<T>::SINGLE { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE });
    // Inverting the bits of the exponent turns 2^e into 2^(1 - e).
    let scale = re.abs().max(im.abs()).max(least).removed_from(constant(f64::INFINITY)).mul(constant(0.125));
    let (straight, crossed) = (re.mul(scale), im.mul(scale));
    let real = re.mul_add(straight, im.mul(crossed));
    if real.first().re().is_normal() {
        let crossed = crossed.xor(Pack::signs(false, true));
        for value in values {
            *value = value.swapped().mul_add(crossed, value.mul(straight)).div(real);
        }
    } else {
        // Only a copy has its address taken, so that the values can stay in registers.
        let mut copy = *values;
        // SAFETY: the packs are that many elements.
        let elements = unsafe { std::slice::from_raw_parts_mut(copy.as_mut_ptr().cast::<T>(), PACKS * Pack::<T>::LEN) };
        divide_each(elements, divisor);
        *values = copy;
    }
}

#[cold]
fn divide_each<T: Number>(elements: &mut [T], divisor: T) {
    elements.iter_mut().for_each(|element| *element = element.over(divisor));
}
