"""Ordinary CuPy, against NumPy in double precision."""

import unittest

import cupy as cp
import cupy.cublas
import cupyx.scipy.linalg
import numpy as np

FIELDS = ["float32", "float64", "complex64", "complex128"]
SHAPES = [(520, 392), (392, 776)], [(7, 33, 20), (7, 20, 9)], [(2, 1, 8, 9), (3, 9, 4)], [(300, 90), (90,)]
RANDOM = np.random.default_rng(0)


def random(dtype, *shape):
    values = RANDOM.standard_normal((*shape, 2)) @ [1, 1j]
    return (values if "complex" in dtype else values.real).astype(dtype)


def wide(array):
    return cp.asnumpy(array).astype(np.complex128)


def lower(dtype, order):
    return np.tril(random(dtype, order, order) / order) + np.eye(order, dtype=dtype)


class Cases(unittest.TestCase):
    def assert_close(self, got, expected, roundings=64):
        epsilon = np.finfo(got.dtype).eps * (2 if got.dtype == "float16" else roundings)
        self.assertLessEqual(np.linalg.norm(wide(got) - expected), epsilon * np.linalg.norm(expected))

    def products(self):
        for dtype in ["float16", *FIELDS]:
            for shapes in SHAPES:
                with self.subTest(dtype=dtype, shapes=shapes):
                    a, b = (random(dtype, *shape) for shape in shapes)
                    self.assert_close(cp.asarray(a) @ cp.asarray(b), wide(a) @ wide(b))

    def test_products(self):
        self.products()

    def test_products_on_streams_that_are_then_destroyed(self):
        for _ in range(3):
            with cp.cuda.Stream(non_blocking=True):
                self.products()
        cp.cuda.Device().synchronize()

    def test_a_product_in_a_graph(self):
        for dtype in ["float16", *FIELDS]:
            with self.subTest(dtype=dtype), cp.cuda.Stream(non_blocking=True) as stream:
                a, b = cp.asarray(random(dtype, 1100, 1030)), cp.asarray(random(dtype, 1030, 1200))
                c = a @ b
                stream.begin_capture()
                try:
                    cp.matmul(a, b, out=c)
                except NotImplementedError as refusal:
                    self.skipTest(f"CuPy says: {refusal}")
                finally:
                    graph = stream.end_capture()
                for _ in range(2):
                    a.set(random(dtype, *a.shape))
                    graph.launch()
                    self.assert_close(c, wide(a) @ wide(b))

    def test_triangular_solves(self):
        for dtype in FIELDS:
            with self.subTest(dtype=dtype):
                a, b = lower(dtype, 200), random(dtype, 200, 30)
                x = cupyx.scipy.linalg.solve_triangular(cp.asarray(a), cp.asarray(b), lower=True)
                self.assert_close(x, np.linalg.solve(wide(a), wide(b)))

    def test_its_own_blas_functions(self):
        blas = cupy.cublas
        for dtype in FIELDS:
            with self.subTest(dtype=dtype):
                on_host = random(dtype, 50, 50), random(dtype, 40_000), random(dtype, 40_000)
                (a, x, y), (wa, wx, wy) = map(cp.asarray, on_host), map(wide, on_host)
                sizes = abs(wx.real) + abs(wx.imag)
                self.assert_close(blas.dotc(x, x), np.vdot(wx, wx))
                self.assert_close(blas.nrm2(x), np.linalg.norm(wx))
                self.assert_close(blas.asum(x, out=np.empty((), x.real.dtype)), sizes.sum())
                self.assertEqual(int(blas.iamax(x)), sizes.argmax() + 1)
                self.assertEqual(int(blas.iamin(x, out=np.empty((), np.int32))), sizes.argmin() + 1)
                blas.axpy(cp.asarray(3, dtype), x, y)
                self.assert_close(y, 3 * wx + wy)
                blas.gemv("T", 2, a, x[:50], 0, y[:50])
                self.assert_close(y[:50], 2 * wa.T @ wx[:50])
                self.assert_close(blas.geam("N", "T", 2, a, 3, a), 2 * wa + 3 * wa.T)
                self.assert_close(blas.dgmm("L", a, x[:50]), wx[:50, None] * wa)
                self.assert_close(blas.syrk("N", a, lower=True), np.tril(wa @ wa.T))
                blas.geru(2, x[:50], x[50:100], a)
                self.assert_close(a, wa + 2 * np.outer(wx[:50], wx[50:100]))

    def test_cusolver(self):
        for dtype in FIELDS:
            with self.subTest(dtype=dtype):
                factor, b = lower(dtype, 400), random(dtype, 400, 3)
                a = wide(factor) @ wide(factor).conj().T
                a = (a if "complex" in dtype else a.real).astype(dtype)
                self.assert_close(cp.linalg.solve(cp.asarray(a), cp.asarray(b)), np.linalg.solve(wide(a), wide(b)), 400)
                self.assert_close(cp.linalg.cholesky(cp.asarray(a)), np.linalg.cholesky(wide(a)), 400)
                self.assert_close(cp.linalg.eigvalsh(cp.asarray(a)), np.linalg.eigvalsh(wide(a)), 400)
                batch = np.stack([lower(dtype, 8) for _ in range(5)])
                self.assert_close(cp.linalg.inv(cp.asarray(batch)), np.linalg.inv(wide(batch)))


if __name__ == "__main__":
    unittest.main()
