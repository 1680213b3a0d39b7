//! Evenly spaced elements, and the loops over them that everything but faer's products is made of.

use std::marker::PhantomData;
use std::ops::Range;

use warpblas_core::Operand;

use crate::number::{Number, Stored, load, store};

/// Elements that a contiguous loop takes at once. It loads them all before it stores any, which lets
/// the compiler vectorise although an input may be the output.
const CHUNK: usize = 8;

/// Part of a column. It is raw addresses, since the memory around and between may not be ours.
#[derive(Clone, Copy)]
pub struct Line<T> {
    address: u64,
    stride: isize,
    pub len: usize,
    conjugate: bool,
    element: PhantomData<T>,
}

impl<T: Stored> Line<T> {
    /// These `rows` of a column, which must be evenly spaced if there are several.
    #[inline(always)]
    pub fn of(a: &Operand, rows: Range<usize>, col: usize) -> Self {
        debug_assert!(a.dtype == T::DTYPE && (a.row_curve == 0 || rows.len() <= 1));
        let (address, len) = (address_of(a, rows.start, col), rows.len());
        Self { address, stride: a.row_stride, len, conjugate: a.conjugate, element: PhantomData }
    }

    /// The first column, whole.
    #[inline(always)]
    pub fn vector(x: &Operand) -> Self {
        Self::of(x, 0..x.rows, 0)
    }

    #[inline(always)]
    pub fn contiguous(address: u64, len: usize) -> Self {
        Self { address, stride: 1, len, conjugate: false, element: PhantomData }
    }

    /// As a column.
    #[inline(always)]
    pub fn operand(self) -> Operand {
        Operand {
            conjugate: self.conjugate,
            ..Operand::strided(self.address, T::DTYPE, [self.len, 1], [self.stride, 0])
        }
    }

    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Self {
        Self { address: self.address_at(range.start), len: range.len(), ..self }
    }

    #[inline(always)]
    fn address_at(self, index: usize) -> u64 {
        let bytes = self.stride.wrapping_mul(size_of::<T>() as isize).wrapping_mul(index as isize);
        self.address.wrapping_add_signed(bytes as i64)
    }

    /// What a stored element stands for.
    #[inline(always)]
    pub fn value(self, stored: T) -> T::Wide {
        stored.widen().conj_if(self.conjugate)
    }

    #[inline(always)]
    pub unsafe fn load(self, index: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { load(self.address_at(index)) }
    }

    #[inline(always)]
    pub unsafe fn get(self, index: usize) -> T::Wide {
        // SAFETY: the caller's promise.
        self.value(unsafe { self.load(index) })
    }

    #[inline(always)]
    pub unsafe fn set(self, index: usize, value: T) {
        // SAFETY: the caller's promise.
        unsafe { store(self.address_at(index), value) }
    }

    #[inline(always)]
    pub unsafe fn fill(self, value: T) {
        // SAFETY: every index is below the length.
        unsafe {
            if self.stride == 1 {
                (0..self.len).for_each(|index| store(self.packed_at(index), value));
            } else {
                (0..self.len).for_each(|index| self.set(index, value));
            }
        }
    }

    /// Asks for what lies some way past `COUNT` elements of a long, contiguous line. The processor itself stops
    /// fetching ahead at the end of each page.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn fetch_ahead<const COUNT: usize>(self, index: usize) {
        #[cfg(target_arch = "x86_64")]
        for line in 0..(COUNT * size_of::<T>()).div_ceil(64) as u64 {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            let ahead = if self.len >= 8192 / size_of::<T>() { 2048 } else { 0 };
            // SAFETY: every x86-64 has SSE, and a prefetch cannot fault.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(self.packed_at(index).wrapping_add(ahead + 64 * line) as *const i8) };
        }
    }

    /// The address of an element of a contiguous line, in a form that the compiler can follow.
    #[inline(always)]
    fn packed_at(self, index: usize) -> u64 {
        self.address.wrapping_add(index.wrapping_mul(size_of::<T>()) as u64)
    }
}

#[inline(always)]
pub fn address_of(a: &Operand, row: usize, col: usize) -> u64 {
    if a.is_packed() {
        return a.address_at(a.offset(row, col));
    }
    a.address_at((row as isize).wrapping_mul(a.row_stride).wrapping_add((col as isize).wrapping_mul(a.col_stride)))
}

/// The value of one stored element.
#[inline(always)]
pub unsafe fn element<T: Stored>(a: &Operand, row: usize, col: usize) -> T::Wide {
    // SAFETY: the caller's promise.
    unsafe { load::<T>(address_of(a, row, col)) }.widen().conj_if(a.conjugate)
}

#[inline(always)]
pub fn intersection(a: Range<usize>, b: Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

/// The part of `rows` before `diagonal`, and the part after it.
#[inline(always)]
pub fn around(rows: Range<usize>, diagonal: usize) -> [Range<usize>; 2] {
    [intersection(rows.clone(), 0..diagonal), intersection(rows, diagonal + 1..usize::MAX)]
}

/// Runs `body` compiled for the processor's wide vectors. Nothing is fused or reordered, so the bits
/// are those of the baseline code.
#[inline(always)]
pub fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(body) };
    }
    body()
}

/// `out = f(x, y)`, where either input may be `out`.
#[inline(always)]
pub unsafe fn zip<O: Stored, X: Stored, Y: Stored>(out: Line<O>, x: Line<X>, y: Line<Y>, f: impl Fn(X, Y) -> O) {
    let chunks = if (out.stride, x.stride, y.stride) == (1, 1, 1) { out.len / CHUNK } else { 0 };
    // SAFETY: every index is below the length, which the caller promises for all three.
    unsafe {
        for chunk in 0..chunks {
            let at = opaque(chunk).wrapping_mul(CHUNK);
            x.fetch_ahead::<CHUNK>(at);
            y.fetch_ahead::<CHUNK>(at);
            let (xs, ys): ([X; CHUNK], [Y; CHUNK]) = (load(x.packed_at(at)), load(y.packed_at(at)));
            let mut results = [O::default(); CHUNK];
            for lane in 0..CHUNK {
                results[lane] = f(xs[lane], ys[lane]);
            }
            store(out.packed_at(at), results);
        }
        for index in chunks * CHUNK..out.len {
            out.set(index, f(x.load(index), y.load(index)));
        }
    }
}

/// `(x, y) = f(x, y)`.
#[inline(always)]
pub unsafe fn exchange<T: Stored>(x: Line<T>, y: Line<T>, f: impl Fn(T, T) -> (T, T)) {
    let chunks = if (x.stride, y.stride) == (1, 1) { x.len / CHUNK } else { 0 };
    // SAFETY: every index is below the length, which the caller promises for both.
    unsafe {
        for chunk in 0..chunks {
            let at = opaque(chunk).wrapping_mul(CHUNK);
            let (mut xs, mut ys): ([T; CHUNK], [T; CHUNK]) = (load(x.packed_at(at)), load(y.packed_at(at)));
            for lane in 0..CHUNK {
                (xs[lane], ys[lane]) = f(xs[lane], ys[lane]);
            }
            store(x.packed_at(at), xs);
            store(y.packed_at(at), ys);
        }
        for index in chunks * CHUNK..x.len {
            let (new_x, new_y) = f(x.load(index), y.load(index));
            x.set(index, new_x);
            y.set(index, new_y);
        }
    }
}

/// For each of `xs`, merges `term(x, y)` of every pair, in `LANES` independent runs whatever the
/// strides. Several `xs`, which must have one stride, share the loads of `y`.
#[inline(always)]
pub unsafe fn fold<const LINES: usize, const LANES: usize, T: Stored, A: Copy>(
    (xs, y): ([Line<T>; LINES], Line<T>),
    identity: A,
    term: impl Fn(T, T) -> A,
    merge: impl Fn(A, A) -> A,
) -> [A; LINES] {
    let chunks = y.len / LANES;
    let mut totals = [identity; LINES];
    // SAFETY: every index is below the length, which the caller promises for all the lines.
    unsafe {
        if chunks > 0 {
            let runs = if (xs[0].stride, y.stride) == (1, 1) {
                let mut runs = [[identity; LANES]; LINES];
                for chunk in 0..chunks {
                    let at = opaque(chunk).wrapping_mul(LANES);
                    // Several lines keep the memory busy by themselves.
                    if LINES == 1 {
                        xs[0].fetch_ahead::<LANES>(at);
                        y.fetch_ahead::<LANES>(at);
                    }
                    let y: [T; LANES] = load(y.packed_at(at));
                    for line in 0..LINES {
                        let x: [T; LANES] = load(xs[line].packed_at(at));
                        for lane in 0..LANES {
                            runs[line][lane] = merge(runs[line][lane], term(x[lane], y[lane]));
                        }
                    }
                }
                // Left in view, the merging of lanes makes the compiler pair them up across vectors in the loop.
                std::hint::black_box(runs)
            } else {
                let mut runs = [[identity; LANES]; LINES];
                for index in 0..chunks * LANES {
                    let (lane, y) = (index % LANES, y.load(index));
                    for line in 0..LINES {
                        runs[line][lane] = merge(runs[line][lane], term(xs[line].load(index), y));
                    }
                }
                runs
            };
            for (total, mut lanes) in totals.iter_mut().zip(runs) {
                for half in (0..LANES.ilog2()).rev().map(|level| 1 << level) {
                    (0..half).for_each(|lane| lanes[lane] = merge(lanes[lane], lanes[lane + half]));
                }
                *total = lanes[0];
            }
        }
        for index in chunks * LANES..y.len {
            for line in 0..LINES {
                totals[line] = merge(totals[line], term(xs[line].load(index), y.load(index)));
            }
        }
    }
    totals
}

/// The sum of `x y`.
#[inline(always)]
pub unsafe fn dot<T: Stored>(x: Line<T>, y: Line<T>) -> T::Wide {
    // SAFETY: the caller's promise.
    unsafe { fold::<1, 16, _, _>(([x], y), T::Wide::ZERO, |a, b| x.value(a) * y.value(b), |a, b| a + b)[0] }
}

/// [`dot`] for several lines of one matrix.
#[inline(always)]
pub unsafe fn dots<const LINES: usize, T: Stored>(xs: [Line<T>; LINES], y: Line<T>) -> [T::Wide; LINES] {
    let term = |a, b| xs[0].value(a) * y.value(b);
    // SAFETY: the caller's promise.
    unsafe {
        // As many lanes as keep the sums in registers.
        match LINES * size_of::<T::Wide>() {
            ..=32 => fold::<LINES, 8, _, _>((xs, y), T::Wide::ZERO, term, |a, b| a + b),
            _ if !T::COMPLEX => fold::<LINES, 4, _, _>((xs, y), T::Wide::ZERO, term, |a, b| a + b),
            _ => fold::<LINES, 2, _, _>((xs, y), T::Wide::ZERO, term, |a, b| a + b),
        }
    }
}

/// `sum += x factor`, for each of several lines of one matrix.
#[inline(always)]
pub unsafe fn add_multiples<const LINES: usize, T: Stored>(
    sum: Line<T::Wide>,
    xs: [Line<T>; LINES],
    factors: [T::Wide; LINES],
) {
    let chunks = if (sum.stride, xs[0].stride) == (1, 1) { sum.len / CHUNK } else { 0 };
    // SAFETY: every index is below the length, which the caller promises for all the lines.
    unsafe {
        for chunk in 0..chunks {
            let at = opaque(chunk).wrapping_mul(CHUNK);
            let mut sums: [T::Wide; CHUNK] = load(sum.packed_at(at));
            for line in 0..LINES {
                let x: [T; CHUNK] = load(xs[line].packed_at(at));
                for lane in 0..CHUNK {
                    sums[lane] += xs[0].value(x[lane]) * factors[line];
                }
            }
            store(sum.packed_at(at), sums);
        }
        for index in chunks * CHUNK..sum.len {
            let terms = (0..LINES).map(|line| xs[line].get(index) * factors[line]);
            sum.set(index, terms.fold(sum.load(index), |sum, term| sum + term));
        }
    }
}

/// [`add_multiples`], and in the same pass the sum of `x y` for each line, which is conjugated if `conjugates`.
/// All are contiguous.
#[inline(always)]
pub unsafe fn add_multiples_and_dots<const LINES: usize, S: Number>(
    sum: Line<S>,
    xs: [Line<S>; LINES],
    factors: [S; LINES],
    y: Line<S>,
    conjugates: bool,
) -> [S; LINES] {
    #[inline(always)]
    unsafe fn in_lanes<const LINES: usize, const LANES: usize, S: Number>(
        (sum, xs, factors, y): (Line<S>, [Line<S>; LINES], [S; LINES], Line<S>),
        conjugates: bool,
    ) -> [S; LINES] {
        let (chunks, mut runs) = (sum.len / LANES, [[S::ZERO; LANES]; LINES]);
        // SAFETY: every index is below the length, which the caller promises for all the lines.
        unsafe {
            for chunk in 0..chunks {
                let at = opaque(chunk).wrapping_mul(LANES);
                let (mut sums, y): ([S; LANES], [S; LANES]) = (load(sum.packed_at(at)), load(y.packed_at(at)));
                for line in 0..LINES {
                    let x: [S; LANES] = load(xs[line].packed_at(at));
                    for lane in 0..LANES {
                        let x = xs[0].value(x[lane]);
                        sums[lane] += x * factors[line];
                        runs[line][lane] += x.conj_if(conjugates) * y[lane];
                    }
                }
                store(sum.packed_at(at), sums);
            }
            let mut dots = std::hint::black_box(runs).map(|lanes| lanes.into_iter().fold(S::ZERO, |a, b| a + b));
            for index in chunks * LANES..sum.len {
                for line in 0..LINES {
                    let x = xs[line].get(index);
                    sum.set(index, sum.load(index) + x * factors[line]);
                    dots[line] += x.conj_if(conjugates) * y.load(index);
                }
            }
            dots
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        // As many lanes as keep the sums in registers.
        match size_of::<S>() {
            4 => in_lanes::<LINES, 8, S>((sum, xs, factors, y), conjugates),
            8 => in_lanes::<LINES, 4, S>((sum, xs, factors, y), conjugates),
            _ => in_lanes::<LINES, 2, S>((sum, xs, factors, y), conjugates),
        }
    }
}

/// Copies a matrix whose rows are contiguous to one whose columns are, in squares that stay in registers.
pub unsafe fn transpose<T: Stored>(out: &Operand, x: &Operand) {
    /// Columns of a strip, whose lines of `out` stay in the cache from one square to the next.
    const STRIP: usize = 64;
    const SIDE: usize = 4;
    let (rows, cols) = (out.rows / SIDE * SIDE, out.cols / SIDE * SIDE);
    let [out_step, x_step] =
        [out.col_stride, x.row_stride].map(|stride| stride.wrapping_mul(size_of::<T>() as isize) as u64);
    let at = |base: u64, step: u64, line: usize, index: usize| {
        base.wrapping_add(step.wrapping_mul(line as u64)).wrapping_add((index * size_of::<T>()) as u64)
    };
    let (to, from) = (out.address, x.address);
    vectorized(
        #[inline(always)]
        // SAFETY: the caller's promise, and every place is within the shape.
        || unsafe {
            for strip in (0..cols).step_by(STRIP) {
                for i in (0..rows).step_by(SIDE) {
                    for j in (strip..cols.min(strip + STRIP)).step_by(SIDE).map(opaque) {
                        let square: [[T; SIDE]; SIDE] = std::array::from_fn(|row| load(at(from, x_step, i + row, j)));
                        for col in 0..SIDE {
                            store(at(to, out_step, j + col, i), square.each_ref().map(|row| row[col]));
                        }
                    }
                }
            }
            for j in if rows == out.rows { cols } else { 0 }..out.cols {
                for i in if j < cols { rows } else { 0 }..out.rows {
                    store(at(to, out_step, j, i), load::<T>(at(from, x_step, i, j)));
                }
            }
        },
    );
}

/// The number of a chunk, hidden from the compiler: it would vectorise across chunks, by gathering,
/// instead of within them.
#[inline(always)]
pub fn opaque(mut chunk: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) chunk, options(pure, nomem, nostack, preserves_flags));
    }
    chunk
}
