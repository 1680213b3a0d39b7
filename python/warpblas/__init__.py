"""Runs NumPy's, SciPy's and PyTorch's matrix products and factorisations on warpblas.

import warpblas
warpblas.enable()  # before NumPy, SciPy or PyTorch is imported

import numpy as np
a = np.random.rand(8192, 8192)
a @ a
print(warpblas.summary())
"""

import ctypes
import sys
import warnings
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import threadpoolctl

__all__ = ["Calls", "enable", "summary"]
__version__ = metadata.version("warpblas")

_LIBRARIES = ("cublas", "offload")
# Each package, and a module of it whose calls are bound to a library as it is imported.
_CLIENTS = {
    "NumPy": "numpy",
    "SciPy": "scipy.linalg._fblas",
    "PyTorch": "torch",
    "CuPy": "cupy_backends.cuda.libs.cublas",
}
_Visitor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint64)


@dataclass(frozen=True, kw_only=True)
class Calls:
    """What became of the calls of one routine."""

    served: int
    """They ran on warpblas."""
    forwarded: int
    """They went to the library that the program came with."""
    refused: int
    """They ended in an error."""


def enable() -> None:
    """Does for this process what `warpblas run` does for a program. A second call changes nothing.

    Packages that have been imported already keep their own libraries, and a `RuntimeWarning` names them.
    """
    missing = [name for name in _LIBRARIES if not hasattr(ctypes.CDLL(None), f"warpblas_{name}_summary")]
    for name in missing:
        ctypes.CDLL(str(_find(f"libwarpblas_{name}.so")), mode=ctypes.RTLD_GLOBAL)
    late = [package for package, module in _CLIENTS.items() if module in sys.modules]
    if missing and late:
        warnings.warn(
            f"warpblas.enable() came too late for {' and '.join(late)}, whose calls will not reach warpblas. Call it "
            "before any other import (in a notebook, restart the kernel first), or start Python with `warpblas run`.",
            RuntimeWarning,
            stacklevel=2,
        )


def summary() -> dict[str, Calls]:
    """The calls that have reached warpblas so far, by the name of their symbol."""
    rows: dict[str, Calls] = {}

    def note(name: int, length: int, served: int, forwarded: int, refused: int) -> None:
        rows[ctypes.string_at(name, length).decode()] = Calls(served=served, forwarded=forwarded, refused=refused)

    for library in _LIBRARIES:
        if visit := getattr(ctypes.CDLL(None), f"warpblas_{library}_summary", None):
            visit(_Visitor(note))
    return rows


def _find(file: str) -> Path:
    """The wheel puts its libraries in `lib` under the prefix that this package is installed under."""
    places = [folder / "lib" / file for folder in Path(__file__).parents[1:5]]
    for place in places:
        if place.is_file():
            return place
    raise FileNotFoundError(f"{file} is not installed with this package; it is none of {', '.join(map(str, places))}")


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = "blas"
    internal_api = "warpblas"
    filename_prefixes = ("libwarpblas_offload", "libwarpblas_blas", "libblas.so")
    check_symbols = ("warpblas_get_num_threads",)

    def get_num_threads(self) -> int:
        return int(self.dynlib.warpblas_get_num_threads())

    def set_num_threads(self, num_threads: int) -> None:
        self.dynlib.warpblas_set_num_threads(num_threads)

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_Controller)
