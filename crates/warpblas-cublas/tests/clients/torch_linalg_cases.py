"""torch.linalg and its gradients on a GPU, against the same in double precision on the CPU."""

import numpy as np
import torch
from linalg import PART, ROUNDINGS, WIDE, definite, error, random, run, square
from torch import linalg

GPU = "cuda"


def on_host(tensors):
    return [tensor.detach().cpu().resolve_conj().numpy() for tensor in tensors]


def listed(results):
    return list(results) if isinstance(results, tuple) else [results]


def on_both(arrays):
    return [torch.tensor(a.astype(WIDE)) for a in arrays], [torch.tensor(a, device=GPU) for a in arrays]


def values(function, *arrays):
    def case():
        # Otherwise many batches go to MAGMA.
        torch.backends.cuda.preferred_linalg_library("cusolver" if arrays[0].ndim > 2 else "default")
        expected, results = (on_host(listed(function(*inputs))) for inputs in on_both(arrays))
        return error(results, expected)

    return case


def gradients(function, *arrays):
    def backward(*inputs):
        outputs = listed(function(*(tensor.requires_grad_() for tensor in inputs)))
        if not weights:
            weights.extend(random(*output.shape) for output in outputs)
        given = [torch.tensor(w).to(output.dtype).to(output.device) for w, output in zip(weights, outputs, strict=True)]
        return torch.autograd.grad(outputs, inputs, given)

    weights = []
    return values(backward, *arrays)


def both(name, function, *arrays, gradient_bound=ROUNDINGS):
    return [(name, values(function, *arrays)), (f"d({name})", gradients(function, *arrays), gradient_bound)]


def replayed(function, *arrays):
    """A capture fails if a call waits, and a replay misses what was put on another stream."""

    def case():
        torch.backends.cuda.preferred_linalg_library("default")
        wide, inputs = on_both(arrays)
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            function(*inputs)
        with torch.cuda.graph(graph, stream=stream):
            results = listed(function(*inputs))
        for tensor in wide[0], inputs[0]:
            tensor.mul_(4)
        graph.replay()
        return error(on_host(results), on_host(listed(function(*wide))))

    return case


def third_column_fails(function, a):
    def case():
        a[..., 2] = a[..., 2, :] = 0
        info = function(torch.tensor(a, device=GPU)).info.cpu().numpy()
        assert np.all(info == 3), f"info is {info}"
        return 0

    return case


def qr(a):
    """With a positive diagonal, which makes it unique."""
    q, r = linalg.qr(a)
    signs = r.detach().diagonal(dim1=-2, dim2=-1).real.sign()
    return q * signs.unsqueeze(-2), r * signs.unsqueeze(-1)


def lstsq(a, b):
    return linalg.lstsq(a, b, driver="gels").solution


def cholesky_solve(a, b):
    return torch.cholesky_solve(b, linalg.cholesky(a))


def square_cases():
    for prefix, shape in [("", (150, 150)), ("batch ", (20, 12, 12))]:
        yield from both(prefix + "solve", linalg.solve, square(*shape), random(*shape[:-1], 3))
        yield from both(prefix + "inv", linalg.inv, square(*shape))
        yield from both(prefix + "cholesky", linalg.cholesky, definite(*shape))
        yield prefix + "potrs", values(cholesky_solve, definite(*shape), random(*shape[:-1], 1))
        yield prefix + "singular", third_column_fails(linalg.cholesky_ex, definite(*shape))
    yield "upper", values(lambda a: linalg.cholesky(a, upper=True), definite(150, 150))
    yield "zero pivot", third_column_fails(linalg.lu_factor_ex, square(150, 150))
    yield "graph cholesky", replayed(lambda a: linalg.cholesky_ex(a).L, definite(150, 150))
    yield "graph solve", replayed(lambda a, b: linalg.solve_ex(a, b).result, square(150, 150), random(150, 3))


def qr_cases():
    for prefix, shape in [("", (300, 70)), ("batch ", (20, 30, 6))]:
        yield from both(prefix + "qr", qr, random(*shape))
        # The gradient goes through NVIDIA's SVD by Jacobi rotations, which is less accurate.
        yield from both(prefix + "lstsq", lstsq, random(*shape), random(*shape[:-1], 3), gradient_bound=10 * ROUNDINGS)
    yield "wide lstsq", values(lstsq, random(70, 300), random(70, 3))
    yield "graph qr", replayed(qr, random(300, 70))


if __name__ == "__main__":
    run({"square": square_cases, "qr": qr_cases}[PART]())
