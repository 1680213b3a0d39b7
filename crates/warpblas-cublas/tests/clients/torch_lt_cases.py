"""What PyTorch gives to cuBLASLt, called as it is and replayed from a graph, against double precision on the CPU."""

import itertools
import unittest
from functools import partial

import torch
import torch.nn.functional as F

# Tokens, outputs and inputs: for decoding, for a prompt, and with sizes that are not round.
SHAPES = [(1, 768, 1024), (24, 1024, 2048), (777, 1280, 768)]


def widened(tensor):
    return tensor.cpu().double()


def refill(tensor):
    if tensor.dtype == torch.int8:
        return tensor.copy_(torch.randint(-128, 128, tensor.shape, device="cuda", dtype=torch.int8))
    return tensor.copy_(torch.randn(tensor.shape, device="cuda"))


def random(dtype, *shape):
    return refill(torch.empty(shape, dtype=dtype, device="cuda"))


class Products(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.stream = torch.cuda.Stream()
        # NVIDIA's library cannot make a handle in a capture.
        torch.cuda.current_blas_handle()

    def check(self, function, definition, arguments, epsilon):
        """The results must be within `epsilon` in norm."""

        def judge(result, how):
            right = definition(*map(widened, arguments))
            self.assertLessEqual((widened(result) - right).norm().item(), epsilon * right.norm().item(), how)

        judge(function(*arguments), "called")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream):
            result = function(*arguments)
        for _ in range(2):
            for argument in arguments:
                refill(argument)
            graph.replay()
            judge(result, "replayed")


class Linear(Products):
    def layers(self, dtype, shapes, epsilon):
        def activated(x, w, bias, use_gelu):
            return torch._addmm_activation(bias, x, w.T, use_gelu=use_gelu)

        kinds = {
            "bias": (F.linear, F.linear),
            "ReLU": (partial(activated, use_gelu=False), lambda *all: F.relu(F.linear(*all))),
            "GELU": (partial(activated, use_gelu=True), lambda *all: F.gelu(F.linear(*all), approximate="tanh")),
        }
        for (tokens, outputs, inputs), (kind, (function, definition)) in itertools.product(shapes, kinds.items()):
            with self.subTest(kind, shape=(tokens, outputs, inputs)):
                arguments = [random(dtype, tokens, inputs), random(dtype, outputs, inputs), random(dtype, outputs)]
                self.check(function, definition, arguments, epsilon)

    def test_bf16(self):
        self.layers(torch.bfloat16, [*SHAPES, (130, 1001, 333)], 2**-8)

    def test_f16(self):
        self.layers(torch.float16, SHAPES[1:], 2**-11)

    def test_f32(self):
        self.layers(torch.float32, [SHAPES[1], (2048, 2048, 1024)], 2**-19)

    def test_f64(self):
        self.layers(torch.float64, SHAPES[2:], 2**-47)


class ScaledMm(Products):
    def product(self, shape, a_type, out_dtype, by_row=False, has_bias=False):
        def function(x, w, x_scale, w_scale, bias=None):
            return torch._scaled_mm(x, w.T, x_scale, w_scale, bias=bias, out_dtype=out_dtype)

        def definition(x, w, x_scale, w_scale, bias=0):
            return x_scale * w_scale * (x @ w.T) + bias

        tokens, outputs, inputs = shape
        with self.subTest(shape=shape, a_type=a_type, out_dtype=out_dtype, by_row=by_row, has_bias=has_bias):
            arguments = [random(a_type, tokens, inputs), random(torch.float8_e4m3fn, outputs, inputs)]
            arguments += [
                random(torch.float32, *sizes) for sizes in ([(tokens, 1), (1, outputs)] if by_row else [(), ()])
            ]
            arguments += [random(out_dtype, outputs)] if has_bias else []
            # Hopper's tensor cores sum FP8 in about 14 bits.
            self.check(function, definition, arguments, max(torch.finfo(out_dtype).eps / 2, 2**-10))

    def test_tensor_scales(self):
        for shape, has_bias in itertools.product(SHAPES, [False, True]):
            self.product(shape, torch.float8_e4m3fn, torch.bfloat16, has_bias=has_bias)

    def test_vector_scales(self):
        for shape, has_bias in itertools.product([(32, 1024, 2048), (784, 1280, 768)], [False, True]):
            self.product(shape, torch.float8_e4m3fn, torch.bfloat16, by_row=True, has_bias=has_bias)

    def test_block_scales(self):
        def function(x, w, x_scale, w_scale):
            return torch._scaled_mm(x, w.T, x_scale.T, w_scale.T, out_dtype=torch.bfloat16)

        def definition(x, w, x_scale, w_scale):
            w_scale = w_scale.repeat_interleave(len(w) // len(w_scale), 0)
            return (x * x_scale.T.repeat_interleave(128, 1)) @ (w * w_scale.repeat_interleave(128, 1)).T

        shapes = [(32, 1024, 2048), (784, 1280, 1024)]
        for (tokens, outputs, inputs), is_square in itertools.product(shapes, [True, False]):
            with self.subTest(shape=(tokens, outputs, inputs), is_square=is_square):
                blocks = inputs // 128
                arguments = [random(torch.float8_e4m3fn, rows, inputs) for rows in (tokens, outputs)]
                arguments.append(random(torch.float32, blocks, tokens))
                if is_square:
                    arguments.append(random(torch.float32, outputs // 128, blocks))
                else:
                    arguments.append(random(torch.float32, blocks, outputs).T)
                self.check(function, definition, arguments, 2**-8)

    def test_other_types(self):
        self.product(SHAPES[2], torch.float8_e5m2, torch.float16, has_bias=True)
        self.product(SHAPES[2], torch.float8_e4m3fn, torch.float32)


class IntMm(Products):
    def test_rows_times_rows(self):
        for m, n, k in SHAPES[1:]:
            self.check(torch._int_mm, torch.mm, [random(torch.int8, m, k), random(torch.int8, k, n)], 0)

    def test_rows_times_columns(self):
        for m, n, k in SHAPES[1:]:
            self.check(torch._int_mm, torch.mm, [random(torch.int8, m, k), random(torch.int8, n, k).T], 0)


if __name__ == "__main__":
    unittest.main()
