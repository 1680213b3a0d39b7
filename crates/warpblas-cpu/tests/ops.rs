//! Seeded comparisons with definitions. Values are small integers, so every result is exact.

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use warpblas_core::{
    Batch, Coefficient, Element, Formula, Givens, Map, MathMode, Mirror, Op, Operand, Product, Reduce, Reduction,
    Storable, Structure, Triangle, Triangular, e4m3, e5m2,
};

const NAN: Complex64 = Complex64::new(f64::NAN, f64::NAN);

/// An operand in memory that is NaN wherever nothing is stored.
struct Owned<T> {
    memory: Vec<T>,
    at: Operand,
}

impl<T: Element> Owned<T> {
    fn new(rng: &mut SmallRng, [rows, cols]: [usize; 2], structure: Structure, output: bool) -> Self {
        let step = *[1, 1, 1, 2, -1].choose(rng).unwrap();
        let lead = |len: usize, rng: &mut SmallRng| (2 * len + 1) as isize * *[1, 1, -1].choose(rng).unwrap();
        let mut strides = if rng.random() { [step, lead(rows, rng)] } else { [lead(cols, rng), step] };
        if !output && structure.is_general() && rng.random_ratio(1, 6) {
            strides[rng.random_range(0..2)] = 0;
        }
        let at = Operand { structure, ..Operand::strided(0, T::DTYPE, [rows, cols], strides) };
        Self::filled(rng, at.mirrored(structure.mirror), output)
    }

    fn filled(rng: &mut SmallRng, mut at: Operand, output: bool) -> Self {
        let offsets = || places(at).map(|(i, j)| at.offset(i, j));
        let (low, high) = (offsets().min().unwrap(), offsets().max().unwrap());
        let mut memory = vec![T::from_c64(NAN); (high - low) as usize + 3];
        at.address = memory.as_mut_ptr().wrapping_offset(1 - low) as u64;
        let mut owned = Self { memory, at: if !output && rng.random() { at.conj() } else { at } };
        for (i, j) in places(at).filter(|&(i, j)| at.structure.stores(i, j)) {
            owned.set(i, j, Complex64::new(rng.random_range(-2..3).into(), rng.random_range(-2..3).into()));
        }
        owned
    }

    fn index(&self, i: usize, j: usize) -> usize {
        (self.at.address_at(self.at.offset(i, j)) - self.memory.as_ptr() as u64) as usize / size_of::<T>()
    }

    fn set(&mut self, i: usize, j: usize, value: Complex64) {
        let index = self.index(i, j);
        self.memory[index] = T::from_c64(value);
    }

    fn get(&self, i: usize, j: usize) -> Complex64 {
        let structure = self.at.structure;
        if structure.stores(i, j) {
            let value = self.memory[self.index(i, j)].to_c64();
            let value = if self.at.conjugate { value.conj() } else { value };
            return if i == j && structure.mirror == Mirror::Hermitian { value.re.into() } else { value };
        }
        match structure.mirror {
            _ if i == j => Complex64::ONE,
            Mirror::Symmetric if structure.stores(j, i) => self.get(j, i),
            Mirror::Hermitian if structure.stores(j, i) => self.get(j, i).conj(),
            _ => Complex64::ZERO,
        }
    }

    fn values(&self) -> Vec<Vec<Complex64>> {
        (0..self.at.rows).map(|i| (0..self.at.cols).map(|j| self.get(i, j)).collect()).collect()
    }

    /// Runs `op`, after which the stored elements are `expected` and the rest is still NaN.
    fn becomes(&self, op: Op, expected: impl Fn(usize, usize) -> Complex64) {
        run(op);
        let mut stored = 0;
        for (i, j) in places(self.at).filter(|&(i, j)| self.at.structure.stores(i, j)) {
            let got = self.memory[self.index(i, j)].to_c64();
            assert_eq!(got, T::from_c64(expected(i, j)).to_c64(), "({i}, {j}) of {op:#?}");
            stored += 1;
        }
        assert_eq!(self.memory.iter().filter(|x| !x.to_c64().is_nan()).count(), stored, "{op:#?}");
    }
}

fn places(a: Operand) -> impl Iterator<Item = (usize, usize)> {
    (0..a.cols).flat_map(move |j| a.structure.rows_of(j, a.rows).map(move |i| (i, j)))
}

fn run(op: Op) {
    if let Some(op) = op.simplified() {
        // SAFETY: each test keeps the memory of its operands alive.
        unsafe { warpblas_cpu::run(&op) }.unwrap();
    }
}

fn size(rng: &mut SmallRng) -> usize {
    *[1, 2, 3, 7, 16, 17, 33, 50, 97].choose(rng).unwrap()
}

fn triangle(rng: &mut SmallRng, mirrors: &[Mirror]) -> Structure {
    let half = Structure::GENERAL.restricted_to(if rng.random() { Triangle::Lower } else { Triangle::Upper });
    Structure { mirror: *mirrors.choose(rng).unwrap(), ..half }
}

/// A square triangle in full storage or, if it `may_compress`, in banded or packed storage.
fn square<T: Element>(
    rng: &mut SmallRng,
    n: usize,
    structure: Structure,
    may_compress: bool,
    output: bool,
) -> Owned<T> {
    match rng.random_range(0..3) {
        0 if may_compress => {
            let packed = if rng.random() {
                Operand::packed(0, T::DTYPE, n, structure.triangle().unwrap())
            } else {
                Operand::packed(0, T::DTYPE, n, structure.transposed().triangle().unwrap()).t()
            };
            Owned::filled(rng, Operand { structure, ..packed }.mirrored(structure.mirror), output)
        }
        1 if may_compress && !output => {
            let band = Structure { below: structure.below.min(3), above: structure.above.min(3), ..structure };
            Owned::new(rng, [n, n], band, output)
        }
        _ => Owned::new(rng, [n, n], structure, output),
    }
}

fn factor<T: Element>(rng: &mut SmallRng, real: bool) -> Complex64 {
    let value = *[(0.0, 0.0), (1.0, 0.0), (-2.0, 0.0), (2.0, 1.0), (0.5, -1.0)].choose(rng).unwrap();
    Complex64::new(value.0, if real || !T::DTYPE.is_complex() { 0.0 } else { value.1 })
}

const MIRRORS: [Mirror; 3] = [Mirror::None, Mirror::Symmetric, Mirror::Hermitian];

fn check_product<T: Element>(rng: &mut SmallRng, [m, n, k]: [usize; 3], kind: usize) {
    let general = |rng: &mut SmallRng, shape, output| Owned::<T>::new(rng, shape, Structure::GENERAL, output);
    let half = triangle(rng, &MIRRORS);
    let (a, mut c) = match kind {
        0 => (general(rng, [m, k], false), general(rng, [m, n], true)),
        1 => {
            let half = Structure { unit_diagonal: half.mirror == Mirror::None && rng.random(), ..half };
            let trapezoid = half.mirror == Mirror::None && rng.random();
            let a = if trapezoid { Owned::new(rng, [m, k], half, false) } else { square(rng, m, half, n == 1, false) };
            (a, general(rng, [m, n], true))
        }
        _ => (general(rng, [m, k], false), square(rng, m, half, k == 1, true)),
    };
    let b = general(rng, [a.at.cols, c.at.cols], false);
    let mirror = c.at.structure.mirror;
    let (alpha, beta) = (factor::<T>(rng, false), factor::<T>(rng, mirror == Mirror::Hermitian));
    let (left, right, old) = (a.values(), b.values(), c.values());
    if beta == Complex64::ZERO {
        c.memory.fill(T::from_c64(NAN));
    }
    let in_memory = T::Scalar::from_c64(alpha);
    let symmetrized = mirror != Mirror::None;
    let product = Product {
        alpha: match rng.random() {
            true => Coefficient::Host(alpha),
            false => Coefficient::Device { address: &raw const in_memory as u64, real: false, conjugate: false },
        },
        a: a.at,
        b: b.at,
        beta: Coefficient::Host(beta),
        c: c.at,
        symmetrized,
        count: 1,
        math: MathMode::Default,
    };
    if mirror == Mirror::Hermitian && beta == Complex64::ONE {
        // With nothing to add, the quick return leaves the diagonal as it is.
        (0..m).for_each(|i| c.set(i, i, old[i][i]));
    }
    let term = |i: usize, j: usize| alpha * left[i].iter().zip(&right).map(|(x, row)| x * row[j]).sum::<Complex64>();
    c.becomes(Op::Product(if rng.random() { product } else { product.t() }), |i, j| {
        let second = match mirror {
            Mirror::None => Complex64::ZERO,
            Mirror::Symmetric => term(j, i),
            Mirror::Hermitian => term(j, i).conj(),
        };
        term(i, j) + second + beta * old[i][j]
    });
}

fn products<T: Element>() {
    let rng = &mut SmallRng::seed_from_u64(T::DTYPE as u64);
    for round in 0..300 {
        let shape = [size(rng), size(rng), size(rng)];
        check_product::<T>(rng, shape, round % 3);
    }
    // Large enough for threads, and for several tiles and panels of 16-bit types.
    for (shape, kind) in [([530, 20, 520], 0), ([530, 20, 600], 1), ([530, 1, 600], 1), ([530, 0, 9], 2)] {
        check_product::<T>(rng, shape, kind);
    }
    // Matrices times vectors and updates of rank one, in several shares.
    for (shape, kind) in [([203, 1, 301], 0), ([1, 203, 301], 0), ([203, 301, 1], 0), ([301, 0, 1], 2)].repeat(4) {
        check_product::<T>(rng, shape, kind);
    }
    // Rows long enough to be summed in panels.
    for _ in 0..4 {
        check_product::<T>(rng, [9, 1, 9000], 0);
    }
}

#[test]
fn products_of_every_type_structure_and_layout() {
    products::<f16>();
    products::<bf16>();
    products::<f32>();
    products::<f64>();
    products::<Complex32>();
    products::<Complex64>();
}

fn triangles<T: Element>() {
    let rng = &mut SmallRng::seed_from_u64(T::DTYPE as u64);
    for round in 0..200 {
        let (m, n) = if round == 0 { (200, 300) } else { (size(rng), if round % 2 == 0 { 1 } else { size(rng) }) };
        let structure = Structure { unit_diagonal: rng.random(), ..triangle(rng, &[Mirror::None]) };
        let mut a = square::<T>(rng, m, structure, n == 1, false);
        if !structure.unit_diagonal {
            (0..m).for_each(|i| a.set(i, i, Complex64::new(3.0, (i % 2) as f64)));
        }
        let b = Owned::<T>::new(rng, [m, n], Structure::GENERAL, true);
        let (left, old) = (a.values(), b.values());
        let op =
            |alpha| Triangular { alpha: Coefficient::real(alpha), a: a.at, b: b.at, count: 1, math: MathMode::Default };
        let product = |i: usize, j: usize| 2.0 * (0..m).map(|k| left[i][k] * old[k][j]).sum::<Complex64>();
        b.becomes(Op::TriangularProduct(op(2.0)), product);
        b.becomes(Op::Solve(op(-0.5)), |i, j| -old[i][j]);
    }
}

#[test]
fn a_solve_undoes_a_triangular_product() {
    triangles::<f32>();
    triangles::<f64>();
    triangles::<Complex32>();
    triangles::<Complex64>();
}

/// Every value of a narrow type, in each place of a vector register and after the last, both ways round.
fn narrow_matrix_times_vector<A: Storable, C: Storable>(values: &[A], one: A, expected: impl Fn(A) -> C) {
    for (index, &value) in values.iter().enumerate() {
        let (row, col) = (index % 19, index % 21);
        let (mut a, mut x, mut y) = (vec![A::default(); 19 * 21], [A::default(); 21], [C::default(); 19]);
        for strides in [[1, 19], [21, 1]] {
            let at = Operand::strided(a.as_ptr() as u64, A::DTYPE, [19, 21], strides);
            a.fill(A::default());
            (a[at.offset(row, col) as usize], x[col]) = (value, one);
            let (b, c) = (vector(&x), Operand::contiguous(y.as_mut_ptr() as u64, C::DTYPE, 19, 1));
            let (alpha, beta, math) = (Coefficient::ONE, Coefficient::ZERO, MathMode::Default);
            run(Op::Matmul(Product { alpha, a: at, b, beta, c, symmetrized: false, count: 1, math }.into()));
            let is_right = |(place, got): (usize, &C)| {
                let expected = if place == row { expected(value) } else { C::default() };
                *got == expected || got.to_string() == expected.to_string()
            };
            assert!(y.iter().enumerate().all(is_right), "{value} in {} gave {y:?}", A::DTYPE);
        }
    }
}

#[test]
fn narrow_matrices_are_widened_exactly() {
    let (bytes, halves) = (Vec::from_iter(0..=u8::MAX), Vec::from_iter((0..=u16::MAX).step_by(37)));
    narrow_matrix_times_vector(bytemuck::cast_slice(&bytes), -3i8, |value| -3 * i32::from(value));
    narrow_matrix_times_vector(bytemuck::cast_slice(&bytes), e4m3::from_f32(1.0), e4m3::to_f32);
    narrow_matrix_times_vector(bytemuck::cast_slice(&bytes), e5m2::from_f32(1.0), e5m2::to_f32);
    narrow_matrix_times_vector(bytemuck::cast_slice(&halves), f16::ONE, f16::to_f32);
    narrow_matrix_times_vector(bytemuck::cast_slice(&halves), bf16::ONE, bf16::to_f32);
}

fn vector<T: Storable>(values: &[T]) -> Operand {
    Operand::contiguous(values.as_ptr() as u64, T::DTYPE, values.len(), 1)
}

#[test]
fn a_subnormal_diagonal_divides() {
    for n in [1, 40] {
        let tiny = f32::from_bits(3);
        let a: Vec<f32> = (0..40 * 40).map(|at| if at % 41 == 0 { tiny } else { 0.0 }).collect();
        let mut b = vec![2.0 * tiny; 40 * n];
        let lower = Structure::GENERAL.restricted_to(Triangle::Lower);
        run(Op::Solve(Triangular {
            alpha: Coefficient::ONE,
            a: Operand { structure: lower, ..Operand::contiguous(a.as_ptr() as u64, f32::DTYPE, 40, 40) },
            b: Operand::contiguous(b.as_mut_ptr() as u64, f32::DTYPE, 40, n),
            count: 1,
            math: MathMode::Default,
        }));
        assert_eq!(b, vec![2.0; 40 * n]);
    }
}

#[test]
fn a_rank_one_update_stays_in_range_if_its_result_does() {
    let cases = [[-600, 600, 600], [600, -600, -600], [600, -600, 600], [-600, 600, -600]];
    for (exponents, n) in cases.into_iter().flat_map(|exponents| [(exponents, 1), (exponents, 9)]) {
        let [alpha, x, y] = exponents.map(|exponent| 2f64.powi(exponent));
        let (x, y, mut c) = (vec![x; n], vec![y; n], vec![0.0; n * n]);
        run(Op::Product(Product {
            alpha: Coefficient::real(alpha),
            a: vector(&x),
            b: vector(&y).t(),
            beta: Coefficient::ONE,
            c: Operand::contiguous(c.as_mut_ptr() as u64, f64::DTYPE, n, n),
            symmetrized: false,
            count: 1,
            math: MathMode::Default,
        }));
        assert_eq!(c, vec![2f64.powi(exponents.iter().sum()); n * n], "{exponents:?}");
    }
}

#[test]
fn maps_convert_and_combine_between_any_storages() {
    let rng = &mut SmallRng::seed_from_u64(1);
    for round in 0..100 {
        let (n, half) = (if round == 0 { 600 } else { size(rng) }, triangle(rng, &[Mirror::None]));
        let out = square::<Complex32>(rng, n, half, true, true);
        let x = Owned::<Complex32>::new(rng, [n, n], Structure::GENERAL, false);
        let narrow = square::<f16>(rng, n, half, true, true);
        out.becomes(Op::Map(Map::copy(narrow.at, out.at, 1)), |i, j| narrow.get(i, j));
        let (alpha, beta) = (factor::<Complex32>(rng, false), factor::<Complex32>(rng, false));
        let formula =
            Formula::Combine { alpha: Coefficient::Host(alpha), x: x.at, beta: Coefficient::Host(beta), y: out.at };
        out.becomes(Op::Map(Map { out: out.at, formula, count: 1 }), |i, j| {
            alpha * x.get(i, j) + beta * narrow.get(i, j)
        });
    }
}

#[test]
fn a_long_batch_by_list_and_stride_reaches_its_last_matrix() {
    let count = 70_000;
    let a: Vec<f64> = (0..count).map(|i| i as f64).collect();
    let list: Vec<u64> = a.iter().rev().map(|x| std::ptr::from_ref(x) as u64).collect();
    let mut c = vec![f64::NAN; 2 * count];
    let b = [2.0, 3.0];
    run(Op::Product(Product {
        alpha: Coefficient::ONE,
        a: Operand { batch: Batch::List(list.as_ptr() as u64), ..Operand::contiguous(0, f64::DTYPE, 1, 1) },
        b: Operand { batch: Batch::Strided(0), ..vector(&b).t() },
        beta: Coefficient::ZERO,
        c: Operand::contiguous(c.as_mut_ptr() as u64, f64::DTYPE, 1, 2),
        symmetrized: false,
        count,
        math: MathMode::Default,
    }));
    assert!(c.into_iter().eq(a.iter().rev().flat_map(|x| [2.0 * x, 3.0 * x])));
}

fn reduce<R: Default>(x: Operand, reduction: Reduction) -> R {
    let mut result = R::default();
    run(Op::Reduce(Reduce { x, reduction, result: &raw mut result as u64 }));
    result
}

#[test]
fn reductions_agree_with_counting() {
    let rng = &mut SmallRng::seed_from_u64(2);
    for n in [1, 15, 16, 100, 2049, 5000, 300_000] {
        let [x, y] = [(); 2].map(|()| Owned::<Complex32>::new(rng, [n, 1], Structure::GENERAL, false));
        let values = || (0..n).map(|i| x.get(i, 0));
        let dot = reduce::<Complex32>(x.at, Reduction::Dot { y: y.at, sum: Complex32::DTYPE });
        assert_eq!(dot.to_c64(), (0..n).map(|i| x.get(i, 0) * y.get(i, 0)).sum());
        assert_eq!(reduce::<Complex32>(x.at, Reduction::Sum).to_c64(), values().sum());
        assert_eq!(reduce::<f32>(x.at, Reduction::AbsSum), values().map(|z| z.l1_norm()).sum::<f64>() as f32);
        assert_eq!(reduce::<f32>(x.at, Reduction::Norm), values().map(|z| z.norm_sqr()).sum::<f64>().sqrt() as f32);
        let first = |sign: f64| (0..n).min_by_key(|&i| (sign * x.get(i, 0).l1_norm()) as i64).unwrap() as u64;
        assert_eq!(reduce::<u64>(x.at, Reduction::MaxIndex), first(-1.0));
        assert_eq!(reduce::<u64>(x.at, Reduction::MinIndex), first(1.0));
    }
}

#[test]
fn norms_and_extremes_at_the_ends_of_the_range() {
    for unit in [f64::from_bits(1), 2f64.powi(-520), 2f64.powi(-467), 1.0, 2f64.powi(463), 2f64.powi(1021)] {
        let mut x = vec![0.0; 5000];
        (x[0], x[4999]) = (3.0 * unit, -4.0 * unit);
        assert_eq!(reduce::<f64>(vector(&x), Reduction::Norm), 5.0 * unit);
        x[7] = f64::INFINITY;
        assert_eq!(reduce::<f64>(vector(&x), Reduction::Norm), f64::INFINITY);
        (x[3000], x[4500]) = (f64::NAN, f64::NAN);
        assert!(reduce::<f64>(vector(&x), Reduction::Norm).is_nan());
        assert_eq!([Reduction::MaxIndex, Reduction::MinIndex].map(|which| reduce::<u64>(vector(&x), which)), [3000; 2]);
    }
}

/// `values[0]` at every place.
fn broadcast<T: Element>(values: &[T], shape: [usize; 2]) -> Operand {
    Operand::strided(values.as_ptr() as u64, T::DTYPE, shape, [0, 0])
}

#[test]
fn a_reduction_has_the_same_bits_at_any_stride() {
    for n in [17, 2048, 5000, 300_001] {
        let x = vec![Complex64::new(0.1, -0.7); 2 * n];
        let results = [1, 0, 2].map(|stride| {
            let x = Operand { row_stride: stride, ..vector(&x[..n]) };
            let sums = [Reduction::Sum, Reduction::Dot { y: x, sum: x.dtype }].map(|sum| reduce::<Complex64>(x, sum));
            (reduce::<f64>(x, Reduction::Norm), reduce::<f64>(x, Reduction::AbsSum), sums)
        });
        assert_eq!(results, [results[0]; 3]);
        let error = results[0].0 / (x[0].norm() * (n as f64).sqrt()) - 1.0;
        assert!(error.abs() < 8.0 * f64::EPSILON, "{error:e} at {n}");
    }
}

fn times_vector<T: Element>(a: Operand, x: Operand) -> Vec<T> {
    let mut y = vec![T::from_c64(NAN); a.rows];
    run(Op::Product(Product {
        alpha: Coefficient::ONE,
        a,
        b: x,
        beta: Coefficient::ZERO,
        c: Operand::contiguous(y.as_mut_ptr() as u64, T::DTYPE, a.rows, 1),
        symmetrized: false,
        count: 1,
        math: MathMode::Default,
    }));
    y
}

#[test]
fn long_sums_keep_their_terms() {
    let (n, ones) = (1 << 25, [1f32; 2]);
    let x = broadcast(&ones, [n, 1]);
    for reduction in [Reduction::Sum, Reduction::AbsSum, Reduction::Dot { y: x, sum: x.dtype }] {
        assert_eq!(reduce::<f32>(x, reduction), n as f32);
    }
    // The first is read down its columns, and the second along its rows.
    for row_stride in [0, 1] {
        assert_eq!(times_vector::<f32>(Operand { row_stride, ..broadcast(&ones, [2, n]) }, x), [n as f32; 2]);
    }
}

#[test]
fn a_long_row_keeps_small_terms_and_an_infinity() {
    let (n, ones) = (1 << 20, [1f32; 2]);
    let mut x = vec![1f32; n];
    // Beside 2^38, a whole panel of ones is less than half a unit in the last place.
    for first in [2f32.powi(38), f32::INFINITY] {
        x[0] = first;
        for row_stride in [0, 1] {
            let y = times_vector::<f32>(Operand { row_stride, ..broadcast(&ones, [2, n]) }, vector(&x));
            assert_eq!(y, [first + n as f32; 2]);
        }
    }
}

#[test]
fn a_mirrored_matrix_is_summed_in_strips() {
    let rng = &mut SmallRng::seed_from_u64(0);
    // Several strips, of which the last is narrow, and enough work for threads.
    for (n, triangle) in [(131, Triangle::Upper), (730, Triangle::Lower), (730, Triangle::Upper)] {
        let structure = Structure { mirror: Mirror::Hermitian, ..Structure::GENERAL.restricted_to(triangle) };
        let full = Operand { structure, ..Operand::contiguous(0, Complex32::DTYPE, n, n) };
        let packed = Operand::packed(0, Complex32::DTYPE, n, triangle).mirrored(Mirror::Hermitian);
        for storage in [full, full.t(), packed.conj()] {
            let a = Owned::<Complex32>::filled(rng, storage, false);
            let x = Owned::<Complex32>::new(rng, [n, 1], Structure::GENERAL, false);
            let (matrix, vector) = (a.values(), x.values());
            for (row, found) in matrix.iter().zip(times_vector::<Complex32>(a.at, x.at)) {
                assert_eq!(found.to_c64(), row.iter().zip(&vector).map(|(a, x)| a * x[0]).sum(), "{storage:?}");
            }
        }
    }
}

#[test]
fn wide_bands_are_summed_in_panels() {
    let (n, width, one) = (5000, 4200, [1f32]);
    let x: Vec<f32> = (0..n).map(|j| (j % 7) as f32).collect();
    let before = |j: usize| (j / 7 * 21 + (0..j % 7).sum::<usize>()) as f32;
    for (mirror, [below, above]) in MIRRORS.into_iter().flat_map(|mirror| [(mirror, [width, 0]), (mirror, [0, width])])
    {
        let structure = Structure { below, above, ..Structure::GENERAL };
        let a = Operand { structure, ..broadcast(&one, [n, n]) }.mirrored(mirror);
        let [left, right] = if mirror == Mirror::None { [below, above] } else { [width; 2] };
        let expected = (0..n).map(|i| before(n.min(i + right + 1)) - before(i.saturating_sub(left)));
        assert!(times_vector::<f32>(a, vector(&x)).into_iter().eq(expected), "{a:?}");
    }
}

/// r, z, c and s.
fn rotg<T: Element>(mut r: T, mut z: T) -> (T, T, f64, T) {
    assert_eq!(T::DTYPE.real(), f64::DTYPE);
    let (mut cosine, mut sine) = (f64::NAN, T::from_c64(NAN));
    let [a, b, s] = [&raw mut r, &raw mut z, &raw mut sine].map(|at| at as u64);
    run(Op::Givens(Givens { dtype: T::DTYPE, a, b, c: &raw mut cosine as u64, s }));
    (r, z, cosine, sine)
}

#[test]
fn a_rotation_keeps_the_smaller_input_at_any_distance() {
    let power = |exponent: i32| 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2);
    for (high, low) in
        (-1000..=1023).step_by(17).flat_map(|high| (-1074..high - 30).step_by(13).map(move |low| (high, low)))
    {
        let (large, small) = (power(high), -power(low));
        let ratio = small / large;
        assert_eq!(rotg(large, small), (large, ratio, 1.0, ratio), "2^{high}, 2^{low}");
        let z = if ratio == 0.0 { 1.0 } else { 1.0 / ratio };
        assert_eq!(rotg(small, large), (large, z, ratio, 1.0), "2^{low}, 2^{high}");

        let (i, large, small) = (Complex64::I, Complex64::I * large, Complex64::from(small));
        assert_eq!(rotg(large, small), (large, small, 1.0, i * ratio), "2^{high}, 2^{low}");
        assert_eq!(rotg(small, large), (i * large, large, -ratio, i), "2^{low}, 2^{high}");
    }
    for unit in [f64::from_bits(1), 1.0, power(1021), 1.75 * power(1021)] {
        assert_eq!(rotg(4.0 * unit, 3.0 * unit), (5.0 * unit, 0.6, 0.8, 0.6));
    }
}
