"""The part of `compare.py` that runs on JAX."""

import os
import time

import jax
import jax.numpy as jnp

import turns

SIZE, REPEATS = 8192, 5


def main() -> None:
    # The other processes need the GPU's memory too.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    assert jax.default_backend() != "cpu", "JAX has found no GPU"
    a, b = (jax.random.normal(jax.random.key(seed), (SIZE, SIZE), jnp.float32).block_until_ready() for seed in [0, 1])
    product = jax.jit(lambda a, b: jnp.matmul(a, b, precision="highest"))

    def turn() -> tuple[float, list[float]]:
        # XLA times its candidates in the first call, so that must wait until the GPU is this process's alone.
        sample = jax.device_get(product(a, b)[-1])[::32].tolist()
        start = time.perf_counter()
        jax.block_until_ready([product(a, b) for _ in range(REPEATS)])
        return (time.perf_counter() - start) / REPEATS, sample

    turns.take({f"JAX, f32 {SIZE}^3 at the highest precision": turn})


if __name__ == "__main__":
    main()
