"""Puts the command, the libraries and Hopper's assembled kernels into the wheel, where scripts/install.sh would."""

import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ASSEMBLER = "nvidia-cuda-nvcc"
CRATES = ["cli", "blas", "cublas", "offload"]
LIBRARIES = {
    "libwarpblas_blas.so": "lib/warpblas/libblas.so.3",
    "libwarpblas_cublas.so": "lib/libwarpblas_cublas.so",
    "libwarpblas_offload.so": "lib/libwarpblas_offload.so",
}


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def dependencies(self) -> list[str]:
        return [] if os.environ.get("PTXAS") else [f"{ASSEMBLER}==13.0.88"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise RuntimeError("warpblas's wheel is for Linux on x86-64")
        built = Path(os.environ.get("WARPBLAS_BUILT") or self.compile()).resolve()
        ptxas = os.environ.get("PTXAS") or str(metadata.distribution(ASSEMBLER).locate_file("nvidia/cu13/bin/ptxas"))
        self.kernels = tempfile.TemporaryDirectory()
        # For the tests, which have no time to assemble every kernel.
        only = os.environ.get("WARPBLAS_ASSEMBLE", "")
        subprocess.run(
            [built / "warpblas", "assemble", "--ptxas", ptxas, "--only", only, self.kernels.name], check=True
        )

        build_data["shared_scripts"] = {str(built / "warpblas"): "warpblas"}
        build_data["shared_data"] = {str(built / file): place for file, place in LIBRARIES.items()}
        build_data["shared_data"][self.kernels.name] = "lib/warpblas/kernels"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.kernels.cleanup()

    def compile(self) -> Path:
        """Gives the folder with the command and the libraries."""
        if not shutil.which("cargo"):
            raise RuntimeError("building warpblas needs Rust, and `cargo` is not on PATH; see https://rustup.rs")
        packages = [f"--package=warpblas-{crate}" for crate in CRATES]
        command = ["cargo", "build", "--release", "--locked", "--config=profile.release.strip=true", *packages]
        # The user's configuration may name a target or a folder, so only cargo knows where the files are.
        command.append("--message-format=json-render-diagnostics")
        printed = subprocess.run(command, cwd=self.root, check=True, stdout=subprocess.PIPE).stdout
        messages = [json.loads(line) for line in printed.splitlines() if line.startswith(b"{")]
        [program] = [message["executable"] for message in messages if message.get("executable")]
        return Path(program).parent
