#!/usr/bin/env python3
"""Times NumPy and SciPy under `warpblas run` and without it, and PyTorch's first calls. It needs a GPU.

scripts/time_python.py WARPBLAS [ORDER]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg


def least(call: Callable[[Any], object], fresh: Callable[[], object], rounds: int) -> list[float]:
    """The seconds of the first call and of the quickest, each on a fresh argument."""
    times = []
    for _ in range(rounds):
        argument = fresh()
        start = time.perf_counter()
        call(argument)
        times.append(time.perf_counter() - start)
    return [times[0], min(times)]


def dense(order: int, rounds: int) -> dict[str, list[float]]:
    rng = np.random.default_rng(0)
    a, b, x = rng.standard_normal((order, order)), rng.standard_normal((order, order)), rng.standard_normal(order)
    definite = a + a.T + 4 * order**0.5 * np.eye(order)
    small, in_place = a[:8, :8].copy(), {"overwrite_a": True, "check_finite": False}
    rows: dict[str, tuple[Callable[[Any], object], Callable[[], object]]] = {
        "a @ b": (lambda a: a @ b, lambda: a),
        "lu_factor": (lambda a: scipy.linalg.lu_factor(a, **in_place), lambda: a.copy().T),
        "cho_factor": (lambda a: scipy.linalg.cho_factor(a, **in_place), lambda: definite.copy().T),
        "numpy.linalg.solve": (lambda a: np.linalg.solve(a, x), lambda: a),
    }
    times = {name: least(call, fresh, rounds) for name, (call, fresh) in rows.items()}
    times["1000 of a @ b, order 8"] = least(lambda b: [small @ b for _ in range(1000)], small.copy, 300)
    return times


def together(order: int) -> dict[str, float]:
    """Relative errors in one program that uses all three, on the CPU and the GPU."""
    import torch

    rng = np.random.default_rng(1)
    a, x = rng.standard_normal((order, order)), rng.standard_normal((order, 4))
    on_gpu, on_cpu = torch.tensor(a, device="cuda"), torch.tensor(a)
    definite = a @ a.T + order * np.eye(order)
    q, r = scipy.linalg.qr(a[:, : order // 2], mode="economic")
    pairs = {
        "NumPy's product": (definite @ x, a @ (a.T @ x) + order * x),
        "PyTorch's on the GPU": ((on_gpu @ on_gpu.T).cpu().numpy() @ x, a @ (a.T @ x)),
        "PyTorch's on the CPU": ((on_cpu @ on_cpu).numpy() @ x, a @ (a @ x)),
        "cho_solve": (definite @ scipy.linalg.cho_solve(scipy.linalg.cho_factor(definite), x), x),
        "lu_solve": (a @ scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), x), x),
        "qr": (q @ (r @ x[: order // 2]), a[:, : order // 2] @ x[: order // 2]),
        "numpy.linalg.solve": (a @ np.linalg.solve(a, x), x),
        "torch.linalg.solve on the CPU": (a @ torch.linalg.solve(on_cpu, torch.tensor(x)).numpy(), x),
    }
    return {name: float(np.abs(got - want).max() / np.abs(want).max()) for name, (got, want) in pairs.items()}


def first_calls() -> list[float]:
    """The seconds that 1500 products of drawn shapes and types take the first time, and the second."""
    import torch

    rng = np.random.default_rng(2)
    types = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128]
    stocks = [torch.ones(2048 * 2048, dtype=dtype, device="cuda") for dtype in types]
    calls = []
    for _ in range(1500):
        stock, (m, n, k) = stocks[rng.integers(len(stocks))], (int(2**power) for power in rng.uniform(0, 11, 3))
        a = stock[: m * k].view(m, k) if rng.integers(2) else stock[: m * k].view(k, m).T
        calls.append((a, stock[: k * n].view(k, n) if rng.integers(2) else stock[: k * n].view(n, k).T))

    def multiply(_: object) -> None:
        for a, b in calls:
            a @ b
        torch.cuda.synchronize()

    torch.cuda.current_blas_handle()
    return least(multiply, torch.cuda.synchronize, 2)


def child(launcher: list[str], *arguments: object, **variables: str) -> Any:
    command = [*launcher, sys.executable, __file__, "--child", *map(str, arguments)]
    return json.loads(subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True).stdout)


def main(warpblas: str, order: str = "8192") -> None:
    ours = [warpblas, "run", "--"]
    with tempfile.TemporaryDirectory() as cache:
        first, second = child(ours, "first_calls", CUDA_CACHE_PATH=cache)
    print(f"1500 products with an empty cache: {first:.2f} s, and then {second:.2f} s", flush=True)
    own, served = child([], "dense", order, 2), child(ours, "dense", order, 4, WARPBLAS_LOG="summary")
    for name, (first, quickest) in served.items():
        ratio = own[name][1] / quickest
        print(f"{name:24} {own[name][1]:8.4f} s alone, {quickest:8.4f} s on warpblas (first {first:.3f}): {ratio:.2f}")
    errors = child(ours, "together", int(order) // 2, WARPBLAS_LOG="summary", WARPBLAS_DEVICE="cuda")
    print("\n".join(f"{name:32} is off by {error:.1e}" for name, error in errors.items()))
    sys.exit(not all(error < 1e-7 for error in errors.values()))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(globals()[sys.argv[2]](*map(int, sys.argv[3:]))))
    elif len(sys.argv) in (2, 3):
        main(*sys.argv[1:])
    else:
        sys.exit(__doc__)
