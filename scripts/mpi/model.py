#!/usr/bin/env python3
"""Prints a model of the time that the distributed routines take in f64 on H100s. No cluster has been measured."""

import argparse
import math
from dataclasses import dataclass

ELEMENT = 8
# Measured on one H100: a product's rate, and the host's time for a call.
GPU_RATE = 52.9e12
CALL = 4e-6
# About what PCIe 5.0 x16 delivers.
BUS = 50e9


@dataclass
class Cluster:
    """A grid with a matrix on its GPUs, and what is assumed of its network and its hosts."""

    rows: int
    cols: int
    order: int
    block: int
    network: float
    latency: float
    host_rate: float

    def move(self, elements: float) -> float:
        """From one GPU to others: down the bus, over the network and up again."""
        return ELEMENT * elements * (1 / self.network + 2 / BUS) + self.round(self.rows * self.cols)

    def round(self, ranks: int) -> float:
        return self.latency * math.log2(ranks)

    def parts(self) -> list[tuple[float, float]]:
        """The local rows and columns that are left at each step of a factorisation."""
        return [(left / self.rows, left / self.cols) for left in range(self.order, 0, -self.block)]

    def gemm(self) -> float:
        (rows, cols), width = self.parts()[0], self.block
        panels = self.move((rows + cols) * width)
        return panels + len(self.parts()) * max(2 * rows * cols * width / GPU_RATE, panels)

    def cholesky(self) -> float:
        total, width = 0.0, self.block
        for rows, cols in self.parts():
            ahead = 2 * rows * width**2 / GPU_RATE + ELEMENT * rows * width / BUS
            # The transposed panel crosses the network twice: to the root of its broadcast, and from there.
            panels = rows * width**2 / GPU_RATE + self.move((rows + 2 * cols) * width)
            total += ahead + max(rows * cols * width / GPU_RATE, panels)
        return total

    def lu(self) -> float:
        total, width = 0.0, self.block
        for rows, cols in self.parts():
            swaps = self.move(width * self.order / self.cols) + 2 * width * CALL
            upper = cols * width**2 / GPU_RATE + self.move(cols * width)
            ahead = 2 * rows * width**2 / GPU_RATE + ELEMENT * rows * width / BUS
            panel = rows * width**2 / self.host_rate + width * self.round(self.rows) + self.move(rows * width)
            total += swaps + upper + ahead + max(2 * rows * cols * width / GPU_RATE, panel)
        return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--network", type=float, default=25, help="GB/s into each rank")
    parser.add_argument("--latency", type=float, default=5, help="microseconds for a message")
    parser.add_argument("--host", type=float, default=200, help="GFLOP/s of a rank's cores on an LU panel")
    parser.add_argument("--part", type=int, default=49152, help="the order of a square as large as a rank's part")
    parser.add_argument("--block", type=int, default=1024, help="the block size")
    args = parser.parse_args()

    print("| GPUs | grid | order | gemm | Cholesky | LU |\n|---|---|---|---|---|---|")
    for power in range(3, 10):
        gpus, rows = 2**power, 2 ** (power // 2)
        order = round(args.part * math.sqrt(gpus) / args.block) * args.block
        assumed = (args.network * 1e9, args.latency * 1e-6, args.host * 1e9)
        cluster = Cluster(rows, gpus // rows, order, args.block, *assumed)
        times = [(cluster.gemm(), 2.0), (cluster.cholesky(), 1 / 3), (cluster.lu(), 2 / 3)]
        cells = [f"{time:.0f} s ({work * order**3 / (time * gpus * GPU_RATE):.0%})" for time, work in times]
        print(f"| {gpus} | {rows}x{gpus // rows} | {order} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
