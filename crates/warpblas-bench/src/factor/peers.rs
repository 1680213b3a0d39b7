//! cuSOLVER, and cuBLAS for the batches that it has. Each call is queued on our stream.

use std::ffi::c_int;

use warpblas::{Real, Vector};

use super::{Data, Problem, Routine};
use crate::Result;
use crate::direct::{Cublas, Pointer as P, status};
use crate::host_memory::LibraryHandle;
use crate::trial::address;

const LOWER: c_int = 0;
const NOT_TRANSPOSED: c_int = 0;

/// The addresses of the GPU's memory.
type At = u64;

enum Library {
    Solver(LibraryHandle),
    Cublas(Cublas),
}

pub struct Peer<T> {
    pub name: String,
    library: Library,
    /// That of the function, after its library's prefix.
    function: String,
    workspace: Vector<T>,
    /// The addresses of the members of `a` and of `out`, which a batched call takes as lists.
    lists: [Vector<f64>; 2],
}

impl<T: Real> Peer<T> {
    pub(super) fn new(data: &Data<T>) -> Result<Self> {
        type Size = unsafe extern "C" fn(P, c_int, c_int, At, c_int, *mut c_int) -> c_int;
        let (Problem { routine, rows, cols, count, is_single }, blas) = (data.problem, &data.blas);
        let stem = match routine {
            Routine::Lu | Routine::Refined => "getrf",
            Routine::Qr => "geqrf",
            Routine::Cholesky => "potrf",
            Routine::Inverse => "getri",
        };
        let function = format!("{}{stem}{}", if is_single { "S" } else { "D" }, if count > 1 { "Batched" } else { "" });
        let ([m, n], mut len) = ([c_int::try_from(rows)?, c_int::try_from(cols)?], 0);
        let (library, prefix) = match count > 1 && routine != Routine::Cholesky {
            true => (Library::Cublas(Cublas::new(blas)?), "cublas"),
            false => (Library::Solver(LibraryHandle::solver(blas)?), "cusolverDn"),
        };
        if let (Library::Solver(solver), 1) = (&library, count) {
            let (first, a) = (if routine == Routine::Cholesky { LOWER } else { m }, address(data.a.view()));
            // SAFETY: all three have that signature.
            unsafe {
                solver.call(&format!("{function}_bufferSize"), |size: Size| {
                    size(solver.handle, first, n, a, m, &raw mut len)
                })
            }?;
        }
        let list = |all: &Vector<T>| {
            let (first, bytes) = (address(all.view()), all.len() / count * size_of::<T>());
            // Copies keep every bit.
            let entries: Vec<_> = (0..count).map(|member| f64::from_bits(first + (member * bytes) as u64)).collect();
            Vector::from_slice(blas, &entries)
        };
        let name = format!("{prefix}{function}{}", if routine == Routine::Refined { " and getrs" } else { "" });
        let (workspace, lists) = (Vector::zeros(blas, usize::try_from(len)?)?, [list(&data.a)?, list(&data.out)?]);
        Ok(Self { name, library, function, workspace, lists })
    }

    /// `data` is that for which this was made.
    pub(super) fn call(&self, data: &Data<T>) -> Result<()> {
        type Getrf = unsafe extern "C" fn(P, c_int, c_int, At, c_int, At, At, At) -> c_int;
        type Getrs = unsafe extern "C" fn(P, c_int, c_int, c_int, At, c_int, At, At, c_int, At) -> c_int;
        type Geqrf = unsafe extern "C" fn(P, c_int, c_int, At, c_int, At, At, c_int, At) -> c_int;
        type Potrf = unsafe extern "C" fn(P, c_int, c_int, At, c_int, At, c_int, At) -> c_int;
        type PotrfBatched = unsafe extern "C" fn(P, c_int, c_int, At, c_int, At, c_int) -> c_int;
        type GetrfBatched = unsafe extern "C" fn(P, c_int, At, c_int, At, At, c_int) -> c_int;
        type GetriBatched = unsafe extern "C" fn(P, c_int, At, c_int, At, At, c_int, At, c_int) -> c_int;
        type GeqrfBatched = unsafe extern "C" fn(P, c_int, c_int, At, c_int, At, *mut c_int, c_int) -> c_int;

        let (Problem { routine, rows, cols, count, .. }, name) = (data.problem, self.function.as_str());
        let [m, n, count, len] = [rows, cols, count, self.workspace.len()].map(|size| size as c_int);
        let [a, out, x, work] = [&data.a, &data.out, &data.x, &self.workspace].map(|all| address(all.view()));
        let [pivots, info] = [&data.pivots, &data.status].map(|all| address(all.view()));
        let [each_a, each_out] = self.lists.each_ref().map(|list| address(list.view()));
        let stream = data.blas.stream().as_raw().ok_or("it needs a GPU")?;
        // SAFETY: those are the signatures, the buffers have these sizes, and all their other uses are on the same
        // stream.
        unsafe {
            match &self.library {
                Library::Solver(solver @ LibraryHandle { handle: h, .. }) => match routine {
                    Routine::Cholesky if count > 1 => {
                        solver.call(name, |f: PotrfBatched| f(*h, LOWER, n, each_a, n, info, count))
                    }
                    Routine::Cholesky => solver.call(name, |f: Potrf| f(*h, LOWER, n, a, n, work, len, info)),
                    Routine::Qr => solver.call(name, |f: Geqrf| f(*h, m, n, a, m, out, work, len, info)),
                    Routine::Refined => {
                        solver.call(name, |f: Getrf| f(*h, m, n, a, m, work, pivots, info)).and_then(|()| {
                            let name = name.replace("getrf", "getrs");
                            solver.call(&name, |f: Getrs| f(*h, NOT_TRANSPOSED, n, 1, a, n, pivots, x, n, info))
                        })
                    }
                    _ => solver.call(name, |f: Getrf| f(*h, m, n, a, m, work, pivots, info)),
                },
                Library::Cublas(cublas) => cublas.context.run(|| {
                    let (h, name) = (cublas.on(stream)?, self.name.as_str());
                    let code = match routine {
                        Routine::Qr => {
                            cublas.function::<GeqrfBatched>(name)?(h, m, n, each_a, m, each_out, &mut 0, count)
                        }
                        Routine::Inverse => {
                            cublas.function::<GetriBatched>(name)?(h, n, each_a, n, pivots, each_out, n, info, count)
                        }
                        _ => cublas.function::<GetrfBatched>(name)?(h, n, each_a, n, pivots, info, count),
                    };
                    status(name, code)
                }),
            }
        }
    }
}
