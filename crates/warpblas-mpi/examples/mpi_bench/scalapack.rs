//! Debian's ScaLAPACK for Open MPI, opened at run time, for the benchmark and the tests.

#![allow(dead_code, reason = "the benchmark calls fewer routines than the tests do")]

use std::ffi::c_void;

use libloading::Library;
use warpblas::Field;

/// A Fortran argument.
type Pointer = *const c_void;
/// Submatrices start at the first row and column.
const FIRST: &i32 = &1;

pub struct Scalapack {
    library: &'static Library,
    context: i32,
    shape: [usize; 2],
    position: [i32; 2],
}

/// A descriptor, and this rank's array.
#[derive(Clone)]
pub struct Array<T> {
    pub descriptor: [i32; 9],
    pub elements: Vec<T>,
}

fn by<T>(value: &T) -> Pointer {
    std::ptr::from_ref(value).cast()
}

impl<T> Array<T> {
    fn rows(&self) -> Pointer {
        by(&self.descriptor[2])
    }

    fn cols(&self) -> Pointer {
        by(&self.descriptor[3])
    }

    fn read(&self) -> [Pointer; 4] {
        [self.elements.as_ptr().cast(), by(FIRST), by(FIRST), by(&self.descriptor)]
    }

    fn written(&mut self) -> [Pointer; 4] {
        [self.elements.as_mut_ptr().cast_const().cast(), by(FIRST), by(FIRST), by(&self.descriptor)]
    }
}

impl Scalapack {
    /// A grid of all the ranks.
    pub fn open(shape: [usize; 2], by_columns: bool) -> Result<Self, libloading::Error> {
        type Create = unsafe extern "C" fn(&mut i32, *const u8, i32, i32);
        type Locate = unsafe extern "C" fn(i32, &mut i32, &mut i32, &mut i32, &mut i32);
        let (mut context, [mut row, mut col]) = (0, [0; 2]);
        // SAFETY: the library is ScaLAPACK, and these are BLACS's signatures. It is never unloaded, as it keeps communicators.
        unsafe {
            let library = Box::leak(Box::new(Library::new("libscalapack-openmpi.so")?));
            library.get::<unsafe extern "C" fn(i32, i32, &mut i32)>("Cblacs_get")?(0, 0, &mut context);
            let order = if by_columns { b"C\0" } else { b"R\0" };
            library.get::<Create>("Cblacs_gridinit")?(&mut context, order.as_ptr(), shape[0] as i32, shape[1] as i32);
            library.get::<Locate>("Cblacs_gridinfo")?(context, &mut 0, &mut 0, &mut row, &mut col);
            Ok(Self { library, context, shape, position: [row, col] })
        }
    }

    /// Zeros, with `gap` elements between columns.
    pub fn array<T: Field>(&self, size: [usize; 2], block: usize, source: [usize; 2], gap: i32) -> Array<T> {
        type Numroc = unsafe extern "C" fn(&i32, &i32, &i32, &i32, &i32) -> i32;
        let ([size, source, shape], block) =
            ([size, source, self.shape].map(|pair| pair.map(|n| n as i32)), block as i32);
        // SAFETY: that is its signature.
        let [rows, cols] = [0, 1].map(|index| unsafe {
            let numroc = self.library.get::<Numroc>("numroc_").unwrap();
            numroc(&size[index], &block, &self.position[index], &source[index], &shape[index])
        });
        let lead = rows.max(1) + gap;
        let descriptor = [1, self.context, size[0], size[1], block, block, source[0], source[1], lead];
        Array { descriptor, elements: vec![T::default(); lead as usize * cols.max(1) as usize] }
    }

    /// # Safety
    ///
    /// The arguments are the routine's. In the C conventions of 64-bit Linux a routine ignores further ones, which are all 1,
    /// and so serve as the hidden lengths of Fortran's strings.
    unsafe fn call<T: Field>(&self, routine: &str, arguments: &[&[Pointer]]) {
        type P = Pointer;
        type Routine = unsafe extern "C" fn(P, P, P, P, P, P, P, P, P, P, P, P, P, P, P, P, P, P, P, P);
        let letter =
            ["f32", "f64", "c32", "c64"].iter().zip("sdcz".chars()).find(|(name, _)| **name == T::NAME).unwrap().1;
        let mut arguments = arguments.iter().copied().flatten().copied();
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t] =
            std::array::from_fn(|_| arguments.next().unwrap_or(std::ptr::without_provenance(1)));
        // SAFETY: the caller's promise.
        unsafe {
            let routine = self.library.get::<Routine>(&*format!("p{letter}{routine}_")).unwrap();
            routine(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t);
        }
    }

    /// # Safety
    ///
    /// As for `call`, but for the last argument, `info`.
    unsafe fn call_checked<T: Field>(&self, routine: &str, arguments: &[&[Pointer]]) {
        let mut info = 0i32;
        // SAFETY: the caller's promise.
        unsafe { self.call::<T>(routine, &[&arguments.concat(), &[(&raw mut info).cast_const().cast()]]) };
        assert_eq!(info, 0, "{routine}");
    }

    pub fn gemm<T: Field>(&self, transposes: [u8; 2], alpha: T, a: &Array<T>, b: &Array<T>, beta: T, c: &mut Array<T>) {
        let depth = if transposes[0] == b'N' { a.cols() } else { a.rows() };
        let first = [by(&transposes[0]), by(&transposes[1]), c.rows(), c.cols(), depth, by(&alpha)];
        // SAFETY: these are its arguments, and it checks the sizes against the descriptors.
        unsafe { self.call::<T>("gemm", &[&first, &a.read(), &b.read(), &[by(&beta)], &c.written()]) }
    }

    pub fn syrk<T: Field>(&self, triangle: u8, alpha: T, a: &Array<T>, beta: T, c: &mut Array<T>) {
        let first = [by(&triangle), by(&b'N'), a.rows(), a.cols(), by(&alpha)];
        // SAFETY: as for gemm.
        unsafe { self.call::<T>("syrk", &[&first, &a.read(), &[by(&beta)], &c.written()]) }
    }

    pub fn trsm_on_the_right<T: Field>(&self, triangle: u8, alpha: T, a: &Array<T>, b: &mut Array<T>) {
        let first = [by(&b'R'), by(&triangle), by(&b'N'), by(&b'N'), b.rows(), b.cols(), by(&alpha)];
        // SAFETY: as for gemm.
        unsafe { self.call::<T>("trsm", &[&first, &a.read(), &b.written()]) }
    }

    pub fn potrf<T: Field>(&self, triangle: u8, a: &mut Array<T>) {
        // SAFETY: as for gemm.
        unsafe { self.call_checked::<T>("potrf", &[&[by(&triangle), a.rows()], &a.written()]) }
    }

    pub fn potrs<T: Field>(&self, triangle: u8, factor: &Array<T>, b: &mut Array<T>) {
        // SAFETY: as for gemm.
        unsafe {
            self.call_checked::<T>("potrs", &[&[by(&triangle), b.rows(), b.cols()], &factor.read(), &b.written()])
        }
    }

    /// Gives the pivots of this rank's rows.
    pub fn getrf<T: Field>(&self, a: &mut Array<T>) -> Vec<i32> {
        let mut pivots = vec![0; (a.descriptor[8] + a.descriptor[4]) as usize];
        let last = [pivots.as_mut_ptr().cast_const().cast()];
        // SAFETY: as for gemm, and there is room for a block more than the local rows.
        unsafe { self.call_checked::<T>("getrf", &[&[a.rows(), a.cols()], &a.written(), &last]) };
        pivots
    }

    /// `pivots` are those of [`Self::getrf`].
    pub fn getrs<T: Field>(&self, factors: &Array<T>, pivots: &[i32], b: &mut Array<T>) {
        let (first, mut pivots) = ([by(&b'N'), b.rows(), b.cols()], pivots.to_vec());
        let pivots = [pivots.as_mut_ptr().cast_const().cast()];
        // SAFETY: as for getrf.
        unsafe { self.call_checked::<T>("getrs", &[&first, &factors.read(), &pivots, &b.written()]) }
    }
}
