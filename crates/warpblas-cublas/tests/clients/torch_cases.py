"""Ordinary PyTorch on a GPU, against PyTorch in double precision on the CPU."""

import threading
import unittest
from functools import partial

import torch
import torch.nn.functional as F

HALVES = [torch.float16, torch.bfloat16]
FIELDS = [torch.float32, torch.float64, torch.complex64, torch.complex128]


def solve(a, b, **options):
    """A triangular solve whose matrix is well conditioned."""
    order = a.shape[-1]
    a = a / order + torch.eye(order, dtype=a.dtype, device=a.device)
    return torch.linalg.solve_triangular(a, b, **options)


# What to compute, the shapes of its arguments, and its types.
CASES = {
    "mm": (torch.mm, [(520, 392), (392, 776)], HALVES + FIELDS),
    "mm, odd": (lambda a, b: a.mH @ b[1:, 1:].T, [(257, 301), (203, 258)], HALVES + FIELDS),
    "bmm": (torch.bmm, [(5, 40, 72), (5, 72, 56)], HALVES + FIELDS),
    "bmm, broadcast": (lambda a, b: torch.bmm(a.expand(3, -1, -1), b.mT), [(1, 33, 17), (3, 9, 17)], HALVES + FIELDS),
    "linear": (F.linear, [(4, 32, 136), (200, 136), (200,)], HALVES + FIELDS),
    "mv": (torch.mv, [(300, 1000), (1000,)], HALVES + FIELDS),
    "dot": (lambda x, y: torch.dot(x / 16, (x.conj() + y) / 16), [(30_011,), (30_011,)], HALVES + FIELDS),
    "vdot": (lambda x, y: torch.vdot(x[::2], y), [(200,), (100,)], FIELDS),
    "solve": (partial(solve, upper=False), [(300, 300), (300, 70)], FIELDS),
    "solve, right": (partial(solve, upper=True, left=False, unitriangular=True), [(90, 90), (5, 90)], FIELDS),
    "solve, batch": (partial(solve, upper=True), [(20, 24, 24), (20, 24, 5)], FIELDS),
}


def random(shapes, dtype):
    return [torch.randn(shape, dtype=dtype, device="cuda").requires_grad_() for shape in shapes]


def with_gradients(function, arguments):
    result = function(*arguments)
    return [result.detach(), *torch.autograd.grad(result, arguments, result.detach() / 16)]


def widened(tensor):
    return tensor.detach().cpu().to(torch.complex128 if tensor.is_complex() else torch.float64)


class Cases(unittest.TestCase):
    def setUp(self):
        self.capturing_stream = torch.cuda.Stream()
        torch.manual_seed(0)

    def assert_close(self, got, expected, epsilon=None):
        """Within a few roundings in norm, which TF32 in the place of f32 is not."""
        epsilon = epsilon or torch.finfo(got.dtype).eps * (2 if got.dtype in HALVES else 64)
        self.assertLessEqual((widened(got) - expected).norm().item(), epsilon * expected.norm().item())

    def assert_right(self, results, function, arguments):
        expected = with_gradients(function, [widened(argument).requires_grad_() for argument in arguments])
        for got, wanted in zip(results, expected, strict=True):
            self.assert_close(got, wanted)

    def each_case(self, run):
        for name, (function, shapes, dtypes) in CASES.items():
            for dtype in dtypes:
                with self.subTest(name, dtype=dtype):
                    arguments = random(shapes, dtype)
                    self.assert_right(run(function, arguments), function, arguments)

    def replayed(self, function, arguments):
        """Captures with no warm-up, and replays on new values."""
        graph, stream = torch.cuda.CUDAGraph(), self.capturing_stream
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            graph.capture_begin()
            try:
                results = with_gradients(function, arguments)
            finally:
                graph.capture_end()
        for _ in range(2):
            for argument in arguments:
                argument.detach().normal_()
            graph.replay()
        torch.cuda.synchronize()
        return results

    def test_1_the_first_calls_are_captured(self):
        # NVIDIA's library cannot make a handle in a capture. Autograd's thread has one of its own.
        torch.cuda.current_blas_handle()
        x = torch.ones(1, device="cuda", requires_grad=True)
        x.register_hook(lambda _: torch.cuda.current_blas_handle() and None)
        (2 * x).backward()
        self.each_case(self.replayed)

    def test_default_stream(self):
        self.each_case(with_gradients)

    def test_side_streams(self):
        def behind_other_work(function, arguments):
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                # A call on any other stream would run first, and see the old values.
                torch.cuda._sleep(5_000_000)
                for argument in arguments:
                    argument.detach().neg_()
                results = with_gradients(function, arguments)
            stream.synchronize()
            return results

        self.each_case(behind_other_work)

    def test_graphs_that_share_a_large_workspace(self):
        a, b = torch.randn(2, 4096, 4096, device="cuda")
        graphs, c = [torch.cuda.CUDAGraph() for _ in range(4)], torch.empty_like(a)
        for graph in graphs:
            with torch.cuda.graph(graph, stream=self.capturing_stream):
                torch.mm(a, b, out=c)
        for graph in graphs:
            c.zero_()
            graph.replay()
            self.assert_close(c[:64], widened(a[:64]) @ widened(b))

    def test_exact_beside_another_stream(self):
        noise, other = torch.randn(4096, 4096, device="cuda"), torch.cuda.Stream()
        for dtype in [torch.float16, *FIELDS]:
            with self.subTest(dtype=dtype):
                a, b, c = torch.randint(-1, 2, (3, 1024, 1024), device="cuda").to(dtype)
                exact, results = (widened(c) + widened(a) @ widened(b)).to("cuda", dtype), []
                for _ in range(50):
                    with torch.cuda.stream(other):
                        noise.t().contiguous()
                    results.append(torch.addmm(c, a, b))
                self.assertEqual(sum(not torch.equal(result, exact) for result in results), 0)

    def test_batches_of_empty_systems(self):
        """PyTorch passes null tables for these, and the summary must still show them as served."""
        for dtype in FIELDS:
            for order, columns in [(0, 0), (0, 3), (5, 0)]:
                a = torch.eye(order, dtype=dtype, device="cuda").repeat(12, 1, 1)
                b = torch.ones(12, order, columns, dtype=dtype, device="cuda")
                self.assertEqual(torch.linalg.solve_triangular(a, b, upper=True).shape, b.shape)

    def test_threads(self):
        ones, wrong = torch.ones(1024, 1024, device="cuda"), []
        torch.cuda.synchronize()

        def work(value, stream):
            with torch.cuda.stream(stream):
                products = [(ones * value) @ ones for _ in range(20)]
                wrong.append(sum(bool((product != 1024 * value).any()) for product in products))

        streams = [torch.cuda.default_stream()] * 2 + [torch.cuda.Stream(), torch.cuda.Stream()]
        threads = [threading.Thread(target=work, args=pair) for pair in enumerate(streams, 1)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        self.assertEqual(wrong, [0] * 4)

    def test_other_precisions(self):
        a, b = torch.randn(2, 512, 512, device="cuda")
        torch.backends.cuda.matmul.allow_tf32 = True
        self.addCleanup(setattr, torch.backends.cuda.matmul, "allow_tf32", False)
        self.assert_close(a @ b, widened(a) @ widened(b), 2**-9)
        a, b = a.bfloat16(), b.bfloat16()
        self.assert_close(torch.mm(a, b, out_dtype=torch.float32), widened(a) @ widened(b))

    def test_cusolver(self):
        for dtype in FIELDS:
            with self.subTest(dtype=dtype):
                a, batch = (torch.randn(shape, dtype=dtype, device="cuda") for shape in [(600, 600), (40, 12, 12)])
                definite, batch = (x @ x.mH + x.shape[-1] * torch.eye(x.shape[-1], device="cuda") for x in (a, batch))
                lower, (q, r) = torch.linalg.cholesky(definite), torch.linalg.qr(a)
                (u, s, vh), (w, v) = torch.linalg.svd(a[:200, :100], False, driver="gesvd"), torch.linalg.eigh(definite)
                for left, right, product in [
                    (lower, lower.mH, definite),
                    (q, r, a),
                    (u * s, vh, a[:200, :100]),
                    (v * w, v.mH, definite),
                    (definite, torch.linalg.solve(definite, a), a),
                    (batch, torch.linalg.solve(batch, batch.mH), batch.mH),
                ]:
                    self.assert_close(product, widened(left) @ widened(right), 600 * torch.finfo(dtype).eps)


if __name__ == "__main__":
    unittest.main()
