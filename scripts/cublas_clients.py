#!/usr/bin/env python3
"""Runs unchanged cuBLAS clients on warpblas, and checks from the summary that their calls were served.

It needs a GPU, a Python with PyTorch, CuPy and JAX, a C compiler, and the CUDA toolkit with cuBLAS.
"""

import argparse
import difflib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent / "crates/warpblas-cublas/tests"
# What warpblas lacks, and so goes to NVIDIA's library.
FORWARDED = re.compile(r"Emulation")
ROW = r"^warpblas:   (?:cublas|cusolverDn)(\w+): (\d+) served, (\d+) forwarded, (\d+) refused$"
# For each precision: how far the losses may differ, and the least speed-up.
TRAINING = {"f32": (2**-16, 1.5), "bf16": (2**-9, 1.0)}
LT_TIMEOUT = ["timeout", "--signal=ABRT", "--kill-after=3", "50"]
# The cases stop starting after 21 s, which leaves time to exit with a summary.
LINALG_SECONDS, LINALG_TIMEOUT = 21, ["timeout", "--signal=ABRT", "--kill-after=1", "27"]

Command = Sequence[str | Path]


class Failure(Exception):
    """A client went wrong."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def each_type(*routines: str) -> list[str]:
    return [letter + routine for routine in routines for letter in "SDCZ"]


def run(command: Command, must_succeed: bool = True) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(["timeout", "300", *command], capture_output=True, text=True, check=False)
    require(done.returncode == 0 or not must_succeed, f"exit status {done.returncode}\n{done.stdout}{done.stderr}")
    return done


def served(log: str, expected: Sequence[str]) -> str:
    """Checks a summary, and gives its totals."""
    rows = re.findall(ROW, log, re.MULTILINE)
    counts = {name: [int(count) for count in row] for name, *row in rows}
    missed = [name for name in expected if counts.get(name, [0])[0] == 0]
    passed_on = {name: row for name, row in counts.items() if row[2] or (row[1] and not FORWARDED.search(name))}
    require(not missed and not passed_on, f"never served: {missed}; not always served: {passed_on}")
    return "{} calls served and {} forwarded".format(*map(sum, zip(*counts.values())))


class Clients:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.on_warpblas: list[str | Path] = ["env", "WARPBLAS_LOG=summary", options.warpblas, "run"]
        self.on_warpblas += ["--library", options.library] if options.library else []

    def torch(self) -> str:
        expected = each_type("gemm_v2", "gemmStridedBatched", "gemv_v2", "trsm_v2", "trsmBatched")
        expected += ["GemmEx", "GemmStridedBatchedEx", "DotEx", "Sdot_v2", "Ddot_v2", "Cdotu_v2", "Zdotc_v2"]
        return served(run([*self.on_warpblas, sys.executable, TESTS / "clients/torch_cases.py"]).stderr, expected)

    def on_lt(self, script: str, *arguments: str, variables: Sequence[str] = ()) -> str:
        """Unit tests that must reach cublasLtMatmul. On a timeout, Python says where it was."""
        program = [sys.executable, "-X", "faulthandler", TESTS / "clients" / script, *arguments]
        log = run(["env", *variables, *LT_TIMEOUT, *self.on_warpblas, "--", *program]).stderr
        try:
            return served(log, ["LtMatmul"]) + "; " + ", ".join(re.findall(r"cublas\w+: \d+", log))
        except Failure as failure:
            raise Failure(f"{failure}\n{log}") from failure

    def linear(self) -> str:
        with ThreadPoolExecutor() as pool:
            groups = [["Linear.test_bf16"], ["Linear.test_f16", "Linear.test_f64"], ["Linear.test_f32"]]
            return " | ".join(pool.map(lambda tests: self.on_lt("torch_lt_cases.py", *tests), groups))

    def scaled_mm(self) -> str:
        return self.on_lt("torch_lt_cases.py", "ScaledMm")

    def int_mm(self) -> str:
        return self.on_lt("torch_lt_cases.py", "IntMm")

    def jax(self) -> str:
        return self.on_lt("jax_cases.py")

    def jax_graphs(self) -> str:
        return self.on_lt("jax_cases.py", variables=["IN_GRAPHS=1"])

    def lt(self) -> str:
        """Drawn products on NVIDIA's cuBLASLt, to show that the program expects what that gives, and then on ours."""
        program, cuda = self.folder / "lt", self.options.cuda
        options = ["-fPIC", "-DNVIDIA_HEADERS", f"-I{cuda}/include", f"-L{cuda}/lib64", f"-Wl,-rpath,{cuda}/lib64"]
        run(["cc", TESTS / "c/lt.c", "-o", program, *options, "-lcublas", "-lcublasLt", "-lm"])
        ways: list[Command] = [[program, "many_products"], [*self.on_warpblas, program, "few_products"]]
        with ThreadPoolExecutor() as pool:
            theirs, ours = pool.map(lambda way: run([*LT_TIMEOUT, *way], must_succeed=False), ways)
        report = f"on NVIDIA's: {theirs.stdout[-3000:]}{theirs.stderr[-300:]}on ours: {ours.stdout}"
        require(" 0 wrong" in theirs.stdout and " 0 wrong, 0 refused" in ours.stdout, report + ours.stderr)
        return report + served(ours.stderr, ["LtMatmul"])

    def cupy(self) -> str:
        expected = each_type("gemv_v2", "trsm_v2", "axpy_v2", "syrk_v2", "geam", "dgmm")
        expected += ["GemmEx", "GemmStridedBatchedEx", "Isamax_v2", "Dznrm2_v2"]
        return served(run([*self.on_warpblas, sys.executable, TESTS / "clients/cupy_cases.py"]).stderr, expected)

    def linalg(self) -> str:
        """A process for each type and part, so that they compile their kernels side by side, and a fault stops only one."""
        jobs = []
        for letter, dtype in zip("SDCZ", ["float32", "float64", "complex64", "complex128"]):
            q = "or" if letter in "SD" else "un"
            square = ["getrf", "getrfBatched", "getrsBatched", "potrfBatched", "potrsBatched"]
            for script, part, typed, generic in [
                ("torch", "square", square, ["Xpotrf", "Xpotrs"]),
                ("torch", "qr", [f"{q}gqr", f"{q}mqr", "geqrfBatched", "gelsBatched"], ["Xgeqrf"]),
                ("cupy", "square", [*square, "getrs", "getriBatched", "potrf", "potrs"], []),
                ("cupy", "qr", ["geqrf", f"{q}gqr", f"{q}mqr"], []),
            ]:
                jobs.append((script, dtype, part, [letter + routine for routine in typed] + generic))
        deadline = str(time.time() + LINALG_SECONDS)

        def check(script: str, dtype: str, part: str, expected: Sequence[str]) -> str:
            program = [sys.executable, "-BX", "faulthandler", TESTS / f"clients/{script}_linalg_cases.py"]
            way = ["env", "OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1", *LINALG_TIMEOUT, *self.on_warpblas, "--"]
            done = run([*way, *program, dtype, part, deadline], must_succeed=False)
            report = "; ".join(done.stdout.splitlines())
            try:
                totals = served(done.stderr, expected)
                require(done.returncode == 0, totals)
            except Failure as failure:
                rest = re.sub(r"^warpblas:   .* 0 forwarded, 0 refused\n", "", done.stderr, flags=re.MULTILINE)
                raise Failure(f"{report}\n  exit status {done.returncode}; {failure}\n{rest[-1200:]}") from failure
            return f"{report}; {totals}"

        with ThreadPoolExecutor(len(jobs)) as pool:
            outcomes = list(pool.map(lambda job: passes(" ".join(job[:3]), lambda: check(*job)), jobs))
        require(all(outcomes), f"{outcomes.count(False)} of {len(jobs)} processes")
        return f"{len(jobs)} processes"

    def cudarc(self) -> str:
        program = self.options.cudarc_program or self.folder / "debug/cudarc-program"
        if not self.options.cudarc_program:
            run(["cargo", "build", "--manifest-path", TESTS / "clients/cudarc/Cargo.toml", "--target-dir", self.folder])
        expected = ["GemmEx", "GemmStridedBatchedEx", "GemmGroupedBatchedEx", "Sgemm_v2", "Sgemv_v2", "Sasum_v2"]
        return served(run([*self.on_warpblas, program]).stderr, expected)

    def c(self) -> str:
        """One program, on NVIDIA's library, on ours alone, and on ours beside NVIDIA's."""
        program, cuda = self.folder / "routines", self.options.cuda
        options = ["-fPIC", "-DNVIDIA_HEADERS", f"-I{cuda}/include", f"-L{cuda}/lib64", f"-Wl,-rpath,{cuda}/lib64"]
        run(["cc", TESTS / "c/routines.c", "-o", program, *options, "-Wl,--enable-new-dtags", "-lcublas", "-lm"])
        ways: dict[str, Command] = {"NVIDIA's": [], "alone": [*self.on_warpblas, "--alone"], "beside": self.on_warpblas}
        with ThreadPoolExecutor() as pool:
            outputs = dict(zip(ways, pool.map(lambda way: run([*way, program], must_succeed=False), ways.values())))
        expected = (TESTS / "c/routines.txt").read_text().splitlines()
        differences = []
        for name, output in outputs.items():
            lines = [line for line in output.stdout.splitlines() if "** On entry to" not in line]
            lines += [f"exit status {output.returncode}: {output.stderr[-300:]}"] if output.returncode else []
            differences += list(difflib.unified_diff(expected, lines, "routines.txt", name, n=0, lineterm=""))[:60]
        require(not differences, "\n".join(differences))
        require(" 0 forwarded" in re.findall("calls of .*", outputs["alone"].stderr)[-1], "it was not alone")
        return f"the same {len(expected)} lines from NVIDIA's library, from ours alone, and from ours beside it"

    def start_training(self) -> Callable[[], str]:
        """Both processes warm up now. The result times them in turn, so nothing else may be running by then."""
        program, pipe = [sys.executable, TESTS / "clients/gpt2_step.py"], subprocess.PIPE
        sides = [
            subprocess.Popen([*way, *program], stdin=pipe, stdout=pipe, stderr=pipe, text=True)
            for way in ([], self.on_warpblas)
        ]

        def answer(side: subprocess.Popen[str], question: str = "") -> str:
            assert side.stdin and side.stdout
            print(question, end="", file=side.stdin, flush=True)
            if line := side.stdout.readline():
                return line
            raise Failure(side.communicate()[1])

        def finish() -> str:
            losses, report, is_met = [json.loads(answer(side)) for side in sides], "", True
            for precision, (tolerance, least) in TRAINING.items():
                turns = [[json.loads(answer(side, precision + "\n")) for side in sides] for _ in range(3)]
                theirs, ours = (statistics.median(ms for turn in side for ms in turn) for side in zip(*turns))
                pairs = list(zip(*(side[precision] for side in losses)))
                is_met &= theirs / ours >= least and all(abs(a - b) <= tolerance * a for a, b in pairs)
                report += f"\n  {precision}: {theirs:.1f} ms on cuBLAS, {ours:.1f} ms on warpblas, {theirs / ours:.2f}x"
                report += "; losses " + ", ".join(f"{a:.6f} and {b:.6f}" for a, b in pairs)
            log = [side.communicate()[1] for side in sides][1]
            require(is_met, report)
            return served(log, ["Sgemm_v2", "GemmEx"]) + report

        return finish


def passes(name: str, client: Callable[[], str]) -> bool:
    start = time.monotonic()
    try:
        is_right, text = True, client()
    except (Failure, OSError) as failure:
        is_right, text = False, f"FAILED: {failure}"
    print(f"{name} ({time.monotonic() - start:.0f} s): {text}", flush=True)
    return is_right


def main() -> int:
    names = ["torch", "cupy", "cudarc", "c", "linear", "scaled_mm", "int_mm", "jax", "jax_graphs", "lt"]
    names += ["linalg", "gpt2"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("warpblas", type=os.path.abspath, help="the path of the command")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="the clients to run")
    parser.add_argument("--library", type=Path, help="libwarpblas_cublas.so, if it is not beside the command")
    parser.add_argument("--cuda", default=os.environ.get("CUDA_HOME", "/usr/local/cuda"), help="the toolkit's folder")
    parser.add_argument("--cudarc-program", type=os.path.abspath, help="that program built, if there is no cargo")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        clients = Clients(options, Path(folder))
        training = clients.start_training() if "gpt2" in options.only else None
        with ThreadPoolExecutor() as pool:
            untimed = [name for name in options.only if name not in ("linalg", "gpt2")]
            outcomes = list(pool.map(lambda name: passes(name, getattr(clients, name)), untimed))
        # It has a deadline, and processes enough for every core.
        outcomes += [passes("linalg", clients.linalg)] if "linalg" in options.only else []
        outcomes += [passes("gpt2", training)] if training else []
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
