"""What the cases of linear algebra share. Their arguments are a type, a part, and the time after which none starts."""

import sys
import time

import numpy as np

DTYPE, PART, DEADLINE = sys.argv[1], sys.argv[2], float(sys.argv[3])
WIDE = np.promote_types(DTYPE, "float64")
RANDOM = np.random.default_rng(0)
# The error allowed, relative to the norm of a result. Every matrix has a condition number under 10.
ROUNDINGS = 400


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def random(*shape):
    values = RANDOM.standard_normal((*shape, 2)) @ [1, 1j]
    return (values if "complex" in DTYPE else values.real).astype(DTYPE)


def square(*shape):
    """Nearly unitary, so that LU has to pivot."""
    return np.linalg.qr(random(*shape))[0] + random(*shape) / (8 * shape[-1] ** 0.5)


def definite(*shape):
    a = square(*shape)
    a = a @ adjoint(a)
    return (a + adjoint(a)) / 2


def error(results, expected):
    """The largest, in roundings. It is NaN if any is."""
    assert [a.shape for a in results] == [a.shape for a in expected], "the shapes differ"
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(results, expected, strict=True)]
    return np.max(errors) / np.finfo(DTYPE).eps


def run(cases):
    """Each case is a name, a function that gives an error, and perhaps a bound on that. None stops another."""
    failures = 0
    for name, case, *bound in cases:
        print(name, end=" ", flush=True)
        try:
            assert time.time() < DEADLINE, "late"
            roundings = case()
            assert roundings <= max(bound, default=ROUNDINGS), f"{roundings:.3g} roundings"
            print(f"{roundings:.0f}", flush=True)
        except Exception as failure:  # noqa: BLE001
            failures += 1
            print(f"FAILED ({type(failure).__name__}: {str(failure)[:200]})", flush=True)
    sys.exit(failures > 0)
