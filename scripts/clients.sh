#!/bin/bash
# Checks that a library can stand in for Debian's libblas.so.3: it has libblas3's symbols and declarations, gives
# its results, and Debian's NumPy and reference LAPACK run on it unchanged.
#
#   scripts/clients.sh LIBRARY [DEVICE]
set -euo pipefail

fail() { echo "clients.sh: $*" >&2; exit 1; }
file_of() { dpkg -L "$1" 2>/dev/null | grep -m 1 "$2" || fail "install $1"; }
exports() { nm -D --defined-only --format=just-symbols "$1" | sort; }

[[ $# = 1 || $# = 2 ]] || fail "usage: clients.sh LIBRARY [DEVICE]"
[[ -f $1 ]] || fail "$1 is not a file; build it with: cargo build -p warpblas-blas"
library=$(realpath "$1")
reference=$(file_of libblas3 '/libblas\.so\.3$')
lapack=$(file_of liblapack3 '/liblapack\.so\.3$')
file_of python3-numpy '/numpy/__init__\.py$' >/dev/null

missing=$(comm -23 <(exports "$reference") <(exports "$library"))
[[ -z $missing ]] || fail "$library lacks" $missing
added=$(comm -13 <(exports "$reference") <(exports "$library"))
[[ $added = "$(printf '%s\n' {s,d,c,z}{axpby,gemmt,gemmtr}_ cblas_{s,d,c,z}{axpby,gemmt,gemmtr} warpblas_{get,set}_num_threads | sort)" ]] ||
    fail "$library adds" $added
echo "it exports the $(exports "$reference" | wc -l) symbols of libblas3, axpby, gemmtr and the number of threads, and nothing else"

# C refuses a second declaration that differs from the first.
header=$(dirname "$0")/../crates/warpblas-blas/include/cblas.h
sed -n '/Level 1/,/^\/\* Is told/p' "$header" | cc -fsyntax-only -include "$(file_of libblas-dev '/cblas-netlib\.h$')" -x c -
echo "its header agrees with netlib's"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
ln -s "$library" "$work/libblas.so.3"
ln -s "$lapack" "$work/liblapack.so.3"

# On a stack as small as a thread's can be.
cc -O2 -w "$(dirname "$0")/../crates/warpblas-blas/tests/routines.c" -o "$work/routines" -ldl -lm
(ulimit -s 64 && WARPBLAS_DEVICE=${2:-cpu} "$work/routines" compare "$library" "$reference")

# BLAS comes before LAPACK, so LAPACK's complaints are ours to hear; or they are the program's, which throws as Octave does.
cat >"$work/handlers.cpp" <<'CPP'
extern "C" void dgetrf_(int *, int *, double *, int *, int *, int *);
extern "C" void dger_(int *, int *, double *, double *, int *, double *, int *, double *, int *);
#ifdef THROWS
extern "C" void xerbla_(const char *, int *position) { throw *position; }
#endif

int main() {
    int two = 2, one = 1, pivots[2], info = 0;
    double a[4] = {};
#ifdef THROWS
    try { dger_(&two, &two, a, a, &one, a, &one, a, &one); } catch (int position) { return position != 9; }
#else
    dger_(&two, &two, a, a, &one, a, &one, a, &two);
    dgetrf_(&two, &two, a, &one, pivots, &info);
#endif
    return info != -4;
}
CPP
for variant in RETURNS THROWS; do
    c++ -D$variant "$work/handlers.cpp" "$work/libblas.so.3" "$work/liblapack.so.3" -o "$work/handlers"
    LD_LIBRARY_PATH=$work WARPBLAS_DEVICE=${2:-cpu} "$work/handlers" 2>/dev/null || fail "an illegal argument goes wrong if xerbla_ ${variant,,}"
done
echo "an illegal argument gives LAPACK's info, and a handler's exception passes through"

LD_LIBRARY_PATH=$work WARPBLAS_DEVICE=${2:-cpu} /usr/bin/python3 - "$library" <<'PYTHON'
import sys

import numpy as np
from numpy import linalg

with open("/proc/self/maps") as maps:
    mapped = {line.split(None, 5)[-1].strip() for line in maps}
loaded = {path for path in mapped if path == sys.argv[1] or "blas" in path.rsplit("/", 1)[-1]}
assert loaded == {sys.argv[1]}, f"NumPy loaded {loaded}"

n = 150  # Past the sizes at which LAPACK turns to its blocked algorithms.
rng = np.random.default_rng(0)


def times(a, b):
    """A product that does not use BLAS."""
    return np.einsum("ik,kj->ij", a, b, optimize=False)


for dtype in map(np.dtype, "fdFD"):
    a, b = (rng.standard_normal((n, n, 2)).dot([1, 1j]) for _ in range(2))
    a, b = ((x if dtype.kind == "c" else x.real).astype(dtype) for x in (a, b))
    definite = times(a, a.conj().T) + n * np.eye(n, dtype=dtype)
    q, r = linalg.qr(a)
    u, s, vh = linalg.svd(a)
    lower = linalg.cholesky(definite)
    w, v = linalg.eigh(definite)
    values, vectors = linalg.eig(a)
    for name, (got, expected) in {
        "gemm": (a @ b[:, :99], times(a, b[:, :99])),
        "syrk": (a.T @ a, times(a.T, a)),
        "gemv": (a @ b[:, 3], times(a, b[:, 3:4])[:, 0]),
        "dot": (np.vdot(a, a + b), (a.conj() * (a + b)).sum()),
        "solve": (times(definite, linalg.solve(definite, b)), b),
        "lstsq": (times(definite, linalg.lstsq(definite, b, rcond=None)[0]), b),
        "qr": (times(q, r), a),
        "svd": (times(u * s, vh), a),
        "cholesky": (times(lower, lower.conj().T), definite),
        "eigh": (times(definite, v), v * w),
        "eig": (times(a, vectors), vectors * values),
    }.items():
        error = np.abs(got - expected).max() / np.abs(expected).max()
        assert error <= n * np.finfo(dtype).eps, f"{name} in {dtype} is off by {error}"
    print(f"NumPy and LAPACK are right in {dtype}")
PYTHON
