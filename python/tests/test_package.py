"""The installed wheel, with PyPI's NumPy and SciPy. Each case is a new process, as the order of imports matters."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).with_name("warpblas")
ENABLE = "import warpblas; warpblas.enable()\n"
BY_TILES = {"offload": "all", "device": "emu:sm90", "workspace": "8KiB"}
HELPERS = """
import numpy as np, scipy.linalg as sl, warpblas
rng = np.random.default_rng(0)
def served():
    return {name: calls.served for name, calls in warpblas.summary().items() if calls.served}
"""


def python(code, launch="enable", **variables):
    """What the code says on standard error."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("WARPBLAS_")}
    own |= {f"WARPBLAS_{name.upper()}": value for name, value in variables.items()}
    start = {"enable": ENABLE + HELPERS, "run": HELPERS, "bare": ""}[launch]
    command = [sys.executable, "-c", start + textwrap.dedent(code)]
    command = [COMMAND, "run", "--", *command] if launch == "run" else command
    done = subprocess.run(command, env=own, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize(("launch", "device", "types"), [("enable", "cpu", "fdFD"), ("run", "emu:sm90", "d")])
def test_numpy_and_scipy_are_served_and_right(launch, device, types):
    code = f"""
    def near(got, expected):
        assert np.abs(got - expected).max() <= 300 * np.finfo(got.dtype).eps * np.abs(expected).max()
    def times(a, b):
        return np.einsum("ik,kj->ij", a, b)
    for dtype in map(np.dtype, "{types}"):
        a, b = (rng.standard_normal((40, 40, 2)).dot([1, 1j]) for _ in range(2))
        a, b = ((x if dtype.kind == "c" else x.real).astype(dtype) for x in (a, b[:, :7]))
        definite = times(a, a.conj().T) + 40 * np.eye(40, dtype=dtype)
        near(a @ b, times(a, b))
        near(a.T @ a, times(a.T, a))
        near(sl.get_blas_funcs("gemm", [a])(2, a, b, trans_a=2), 2 * times(a.conj().T, b))
        lower = np.linalg.cholesky(definite)
        near(times(lower, lower.conj().T), definite)
        near(times(definite, sl.cho_solve(sl.cho_factor(definite), b)), b)
        near(times(definite, np.linalg.solve(definite, b)), b)
        near(times(definite.T, sl.lu_solve(sl.lu_factor(definite), b, trans=1)), b)
        near(times(*np.linalg.qr(a[:, :25])), a[:, :25])
        x = sl.get_lapack_funcs("gels", [a])(definite[:9], b, trans="C" if dtype.kind == "c" else "T")[1][:9]
        near(times(definite[:9], times(definite[:9].conj().T, x)), times(definite[:9], b))
    names = "cblas_dgemm64_ cblas_dsyrk64_ dgemm_ dpotrf_64_ dpotrf_ dpotrs_ dgesv_64_ dgetrf_ dgetrs_ dgeqrf_64_ dgels_"
    assert {{"scipy_" + name for name in names.split()}} <= set(served()), served()
    """
    assert python(code, launch, offload="all", device=device) == ""


def test_only_large_calls_leave_and_only_for_a_gpu():
    code = """
    a = rng.integers(-9, 9, (400, 400)).astype(float)
    assert (a[:8, :8] @ a[:8, 8:16] == np.einsum("ik,kj->ij", a[:8, :8], a[:8, 8:16])).all()
    assert (a @ (a + 1) == np.einsum("ik,kj->ij", a, a + 1)).all()
    expected = warpblas.Calls(served=%d, forwarded=%d, refused=0)
    assert warpblas.summary() == {"scipy_cblas_dgemm64_": expected}, warpblas.summary()
    """
    python(code % (1, 1), device="emu:sm90", threads="1")
    python(code % (0, 2), device="emu:sm90", threads="1", offload="none")
    told = python(code % (0, 2), device="cpu", threads="1", log="summary")
    assert re.search(r"^warpblas: BLAS and LAPACK calls of .*: 0 served, 2 forwarded, 0 refused$", told, re.MULTILINE)
    assert "\nwarpblas:   scipy_cblas_dgemm64_: 0 served, 2 forwarded, 0 refused\n" in told
    assert "stayed with the program: WARPBLAS_DEVICE is cpu" in told
    assert "keeps its BLAS calls: WARPBLAS_DEVICE: " in python(code % (0, 2), device="cuda:99", threads="1")


def test_a_bad_matrix_gets_its_own_librarys_answer():
    code = """
    import pytest
    with pytest.raises(np.linalg.LinAlgError, match="2-th leading minor|Internal potrf return info = .2"):
        sl.cholesky([[1.0, 2.0], [2.0, 1.0]])
    assert not served()
    """
    python(code, offload="all", device="cpu")


def test_a_cholesky_that_does_not_fit_goes_by_tiles():
    code = """
    a = np.asfortranarray(np.ones((50, 50)) + np.eye(50))
    factor, x, info = sl.lapack.dposv(a, a[:, 3])
    assert info == 0 and np.allclose(x, np.eye(50)[3]) and np.allclose(np.triu(factor), sl.cholesky(a))
    a[7, 7] = -1
    assert sl.lapack.dpotrf(a)[1] == 8
    assert served() == {"scipy_dposv_": 1, "scipy_dpotrf_": 2}, served()
    """
    python(code, **BY_TILES)


def test_lu_by_tiles_finishes_a_singular_matrix_and_leaves_its_right_side():
    code = """
    a, x = rng.standard_normal((50, 50)), rng.standard_normal((50, 2))
    b = np.einsum("ik,kj->ij", a, x)
    assert np.allclose(np.linalg.solve(a, b), x) and np.allclose(sl.lu_solve(sl.lu_factor(a.T), b, trans=1), x)
    a[:, [20, 37]] = 0
    factors, pivots, left, info = sl.lapack.dgesv(a, b)
    assert info == sl.lapack.dgetrf(a[:, :40])[2] == 21 and (left == b).all()
    for row, pivot in enumerate(pivots):
        a[[row, pivot]] = a[[pivot, row]]
    assert np.allclose(np.einsum("ik,kj->ij", np.tril(factors, -1) + np.eye(50), np.triu(factors)), a)
    assert served() == {"scipy_dgesv_64_": 1, "scipy_dgesv_": 1, "scipy_dgetrf_": 2, "scipy_dgetrs_": 1}, served()
    """
    python(code, **BY_TILES)


def test_qr_by_tiles_forms_q_applies_it_and_solves():
    code = """
    def times(a, b):
        return np.einsum("ik,kj->ij", a, b)
    a, c = (rng.standard_normal((40, cols, 2)).dot([1, 1j]) for cols in (21, 18))
    q, r = np.linalg.qr(a, mode="complete")
    assert np.allclose(times(q, r), a) and np.allclose(times(q, q.conj().T), np.eye(40))
    factors, tau = sl.lapack.zgeqrf(a)[:2]
    assert np.allclose(sl.lapack.zungqr(factors, tau)[0], q[:, :21])
    for trans, turned in [("N", q), ("C", q.conj().T)]:
        assert np.allclose(sl.lapack.zunmqr("L", trans, factors, tau, c, 40)[0], times(turned, c))
        assert np.allclose(sl.lapack.zunmqr("R", trans, factors, tau, c.T, 40)[0], times(c.T, turned))
    b, wide = c[:, :2], a.conj().T
    for matrix, tall_way, wide_way in [(a, "N", "C"), (wide, "C", "N")]:
        x = sl.lapack.zgels(matrix, b, trans=tall_way)[1][:21]
        assert np.allclose(times(wide, times(a, x)), times(wide, b))
        x = sl.lapack.zgels(matrix, b, trans=wide_way)[1]
        assert np.allclose(times(wide, x), b[:21]) and np.allclose(times(q[:, 21:].conj().T, x), 0)
    a[:, 4] = 0
    assert sl.lapack.zgels(a, b)[2] == 5 and sl.lapack.zgels(0 * a, b)[2] == 0
    counts = {"geqrf_64": 1, "ungqr_64": 1, "geqrf": 1, "ungqr": 1, "unmqr": 4, "gels": 5}
    assert served() == {f"scipy_z{name}_": count for name, count in counts.items()}, served()
    """
    python(code, **BY_TILES)


def test_a_forked_child_carries_on_with_its_own_blas():
    code = """
    import multiprocessing
    def square(value):
        a = np.full((9, 9), float(value))
        return (a @ (a + 0))[0, 0], served()
    assert square(1) == (9, {"scipy_cblas_dgemm64_": 1})
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(square, [2, 3]) == [(36, served()), (81, served())]
    """
    assert python(code, offload="all", device="emu:sm90", log="summary").count("BLAS and LAPACK calls of") == 1


def test_enable_says_when_it_is_too_late():
    told = python("import numpy, warpblas; warpblas.enable(); assert warpblas.summary() == {}", "bare")
    assert "RuntimeWarning: warpblas.enable() came too late for NumPy, " in told
    assert python("warpblas.enable()") == python("warpblas.enable()", "run") == ""


def test_threadpoolctl_sees_and_limits_the_threads():
    code = """
    import os, threadpoolctl
    def count():
        [ours] = [pool for pool in threadpoolctl.threadpool_info() if pool["internal_api"] == "warpblas"]
        a = np.ones((400, 400))
        a @ (a + 0)
        names = [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]
        return ours["num_threads"], 1 + sum(name.startswith("warpblas-") for name in names)
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        assert count() == (1, 1)
    assert count()[0] == 3
    """
    python(code, offload="all", device="cpu", threads="3")


def test_the_wheel_has_libblas_and_assembled_kernels():
    folder = Path(sys.prefix, "lib/warpblas")
    python(f"import ctypes; assert ctypes.CDLL('{folder}/libblas.so.3').cblas_idamax(0, None, 1) == 0", "bare")
    kernels = list((folder / "kernels").iterdir())
    assert kernels
    assert all(kernel.read_bytes().startswith(b"\x7fELF") for kernel in kernels)
