"""JAX's products on a GPU, against NumPy in double precision. JAX finds cuBLAS with dlsym."""

import os
import unittest

import jax
import jax.numpy as jnp
import numpy as np

# XLA would otherwise make kernels of its own for some of these, and would put none in a graph.
FLAGS = "--xla_gpu_enable_triton_gemm=false --xla_gpu_autotune_level=0 --xla_gpu_graph_min_graph_size=1"
IN_GRAPHS = "FUSION,CUBLAS,CUBLASLT"


def dot(a, b):
    return jnp.matmul(a, b, precision="highest")


def gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


class Cases(unittest.TestCase):
    def check(self, function, definition, shapes, dtype, epsilon):
        compiled, random = jax.jit(function), np.random.default_rng(0)
        # XLA records a graph on one of the first calls, and later replays or updates it.
        for turn in range(4):
            values = [random.standard_normal(shape) for shape in shapes]
            if jnp.issubdtype(dtype, jnp.complexfloating):
                values = [real + 1j * random.standard_normal(real.shape) for real in values]
            arguments = [(20 * each if dtype == jnp.int8 else each).astype(dtype) for each in values]
            right = definition(*(each.astype(values[0].dtype) for each in arguments))
            error = np.asarray(compiled(*arguments)).astype(right.dtype) - right
            self.assertLessEqual(np.linalg.norm(error), epsilon * np.linalg.norm(right), f"call {turn}")

    def test_types(self):
        for dtype, epsilon in [
            (jnp.bfloat16, 2**-8),
            (jnp.float16, 2**-11),
            (jnp.float32, 2**-19),
            (jnp.float64, 2**-47),
            (jnp.complex64, 2**-19),
        ]:
            with self.subTest(dtype=dtype):
                self.check(dot, np.matmul, [(520, 392), (392, 776)], dtype, epsilon)

    def test_integers(self):
        def product(a, b):
            return jnp.matmul(a, b.T, preferred_element_type=jnp.int32)

        self.check(product, lambda a, b: a @ b.T, [(512, 384), (768, 384)], jnp.int8, 0)

    def test_a_product_that_needs_workspace(self):
        self.check(dot, np.matmul, [(2048, 2048), (2048, 2048)], jnp.float32, 2**-19)

    def test_a_transposed_batch(self):
        shapes = [(5, 200, 136), (5, 200, 72)]
        self.check(lambda a, b: dot(a.mT, b), lambda a, b: a.mT @ b, shapes, jnp.float32, 2**-19)

    def test_an_addend(self):
        shapes = [(300, 200), (200, 400), (300, 400)]
        self.check(lambda a, b, c: 3 * dot(a, b) + c, lambda a, b, c: 3 * a @ b + c, shapes, jnp.float32, 2**-19)

    def test_two_layers(self):
        def layers(x, w, b, v, c):
            return jax.nn.relu(dot(jax.nn.gelu(dot(x, w) + b), v) + c)

        def definition(x, w, b, v, c):
            return np.maximum(gelu(x @ w + b) @ v + c, 0)

        self.check(layers, definition, [(333, 256), (256, 512), (512,), (512, 128), (128,)], jnp.float32, 2**-18)


def setUpModule():
    # XLA reads these when it is first used.
    graphs = IN_GRAPHS if os.environ.get("IN_GRAPHS") else ""
    os.environ["XLA_FLAGS"] = f"{FLAGS} --xla_gpu_enable_command_buffer={graphs}"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_enable_x64", True)
    assert jax.default_backend() != "cpu", "JAX has found no GPU"


if __name__ == "__main__":
    unittest.main()
