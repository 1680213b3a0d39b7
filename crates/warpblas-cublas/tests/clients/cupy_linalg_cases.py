"""CuPy's linear algebra, against NumPy's in double precision."""

import cupy as cp
import cupyx.lapack
import numpy as np
from linalg import PART, WIDE, definite, error, random, run, square


def same(ours, theirs, *arrays, finish=lambda result: [result]):
    def case():
        with cp.cuda.Stream(non_blocking=True):
            results = ours(*map(cp.asarray, arrays))
            results = tuple(map(cp.asnumpy, results)) if isinstance(results, tuple) else cp.asnumpy(results)
        return error(finish(results), finish(theirs(*(a.astype(WIDE) for a in arrays))))

    return case


def with_positive_diagonal(factors):
    q, r = factors
    signs = np.sign(r.diagonal(axis1=-2, axis2=-1).real)
    return [q * signs[..., None, :], r * signs[..., None]]


def square_cases():
    for prefix, shape in [("", (150, 150)), ("batch ", (20, 12, 12))]:
        yield prefix + "solve", same(cp.linalg.solve, np.linalg.solve, square(*shape), random(*shape[:-1], 3))
        yield prefix + "inv", same(cp.linalg.inv, np.linalg.inv, square(*shape))
        yield prefix + "cholesky", same(cp.linalg.cholesky, np.linalg.cholesky, definite(*shape))
        yield prefix + "posv", same(cupyx.lapack.posv, np.linalg.solve, definite(*shape), random(*shape[:-1], 1))


def qr_cases():
    for prefix, shape in [("", (300, 70)), ("batch ", (4, 30, 6))]:
        yield prefix + "qr", same(cp.linalg.qr, np.linalg.qr, random(*shape), finish=with_positive_diagonal)
    # cupy.linalg.lstsq is an SVD.
    for name, shape in [("gels", (300, 70)), ("wide gels", (70, 300))]:
        yield name, same(cupyx.lapack.gels, lambda a, b: np.linalg.pinv(a) @ b, random(*shape), random(shape[0], 3))


if __name__ == "__main__":
    run({"square": square_cases, "qr": qr_cases}[PART]())
