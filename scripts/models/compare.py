#!/usr/bin/env python3
"""Times models and their layers with and without `warpblas run`, and compares their results.

It needs a GPU with 64 GiB, and a Python with PyTorch, transformers and JAX. The weights are random. All processes
warm up together, and then the two of each part take turns. A ratio is cuBLAS's time over ours.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# For each part, how far its two results may differ in norm.
PARTS = {
    "layers": 2**-7,
    "bert_inference": 2**-6,
    "vit_training": 2**-7,
    "bert_training": 2**-12,
    "int_mm": 0.0,
    "jax": 2**-17,
}


class Failure(Exception):
    """A part went wrong."""


class Side:
    """A process that speaks as `turns.py` does."""

    def __init__(self, name: str, command: Sequence[str], folder: str) -> None:
        self.name, self.log = name, Path(folder, name)
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )

    def answer(self, question: str, seconds: float) -> Any:
        assert self.process.stdin and self.process.stdout
        timer = threading.Timer(seconds, self.process.terminate)
        timer.start()
        try:
            print(question, end="", file=self.process.stdin, flush=True)
            line = self.process.stdout.readline()
        except BrokenPipeError:
            line = ""
        finally:
            timer.cancel()
        if not line:
            raise Failure(f"{self.name} ended with status {self.process.wait()}:\n{self.log.read_text()}")
        return json.loads(line)

    def finish(self) -> str:
        """Ends the process, and gives its standard error."""
        try:
            self.process.communicate(timeout=10)
        except (subprocess.TimeoutExpired, BrokenPipeError):
            self.process.kill()
        return self.log.read_text()


def compare(part: str, sides: list[Side], rows: list[str], options: argparse.Namespace) -> None:
    ratios, wrong = {}, []
    for row in rows:
        times: list[list[float]] = [[], []]
        samples: list[list[float]] = [[], []]
        for turn in range(options.rounds):
            for index in [turn % 2, 1 - turn % 2]:
                seconds, samples[index] = sides[index].answer(row + "\n", options.timeout)
                times[index].append(seconds)
        each = [theirs / ours for theirs, ours in zip(*times, strict=True)]
        ratios[row], difference = statistics.median(each), math.dist(*samples) / math.hypot(*samples[0])
        theirs, ours = (1e6 * statistics.median(side) for side in times)
        spread = f"{ratios[row]:.3f} ({min(each):.2f}-{max(each):.2f})"
        print(f"{row:48} {ours:9.1f} {theirs:9.1f}  {spread}  {difference:.1e}", flush=True)
        wrong += [] if difference <= PARTS[part] else [row]
    if part == "layers":
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
        print(
            f"{len(rows)} layers of seed {options.seed}: geometric mean {mean:.3f}, worst {ratios[worst]:.3f}, {worst}"
        )
    log = sides[1].finish()
    summary = re.findall(r"^warpblas:   (cublas\w+: (\d+) served, (\d+) forwarded, (\d+) refused)$", log, re.MULTILINE)
    print("  " + "; ".join(line for line, *_ in summary))
    if wrong or not summary or any(int(forwarded) + int(refused) for *_, forwarded, refused in summary):
        raise Failure(f"not all was served, or these results differ: {wrong}\n{log}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("warpblas", type=os.path.abspath, help="the path of the command")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    parser.add_argument("--seed", type=int, default=1, help="draws the layers")
    parser.add_argument("--layers", type=int, default=60, help="how many to draw")
    parser.add_argument("--rounds", type=int, default=5, help="the turns that each side gets")
    parser.add_argument("--timeout", type=float, default=75, help="the seconds for warming up, and for each turn")
    options = parser.parse_args()
    if min(options.layers, options.rounds) < 1:
        parser.error("there must be at least one layer and one round")
    ways = {"cuBLAS": [], "warpblas": ["env", "WARPBLAS_LOG=summary", options.warpblas, "run", "--"]}
    start, parts = time.monotonic(), [part for part in PARTS if part in options.only]
    failed: set[str] = set()

    def fail(part: str) -> None:
        failed.add(part)
        print(f"{part} FAILED: {traceback.format_exc()}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        sides, rows = {}, {}
        for part in parts:
            script = Path(__file__).with_name("on_jax.py" if part == "jax" else "on_torch.py")
            program = [sys.executable, str(script), part, str(options.seed), str(options.layers)]
            sides[part] = [Side(f"{part} on {name}", [*way, *program], folder) for name, way in ways.items()]
        for part in parts:
            for side in sides[part]:
                try:
                    rows[part] = side.answer("", max(start + options.timeout - time.monotonic(), 1))
                except (Failure, ValueError):
                    fail(part)
        print(f"warm after {time.monotonic() - start:.0f} s")
        print(f"{'':48} {'ours, us':>9} {'cuBLAS':>9}  ratio (range)      difference", flush=True)
        for part in parts:
            try:
                if part not in failed:
                    compare(part, sides[part], rows[part], options)
            except (Failure, ValueError, ZeroDivisionError):
                fail(part)
        for part in parts:
            for side in sides[part]:
                side.process.kill()
                side.process.wait()
    print(f"{len(parts) - len(failed)} of {len(parts)} parts passed, in {time.monotonic() - start:.0f} s")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
