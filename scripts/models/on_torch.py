"""The parts of `compare.py` that run on PyTorch. The arguments are a part's name, a seed and a number of layers."""

import math
import random
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import turns

# Weights rotate through four times an H100's L2 cache.
OUT_OF_CACHE = 200 << 20


def seconds(step: Callable[[], object], repeats: int) -> float:
    """Of one step. An untimed one goes first, since the other process has had the GPU."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    step()
    start.record()
    for _ in range(repeats):
        step()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / repeats


def row(step: Callable[[], object], result: Tensor, turn_seconds: float, calls_per_step: int = 1) -> turns.Row:
    sample = result.flatten()[:: result.numel() // 256 | 1].tolist()
    repeats = 0

    def turn() -> tuple[float, list[float]]:
        nonlocal repeats
        repeats = repeats or math.ceil(turn_seconds / seconds(step, 1))
        return seconds(step, repeats) / calls_per_step, sample

    return turn


def layers(seed: int, count: int) -> dict[str, turns.Row]:
    dice, stream = random.Random(seed), torch.cuda.Stream()
    weights, inputs, biases = (
        torch.randn(size, device="cuda", dtype=torch.bfloat16) for size in [20000 * 20000, 8192 * 20000, 20000]
    )

    def draw(least: int, most: int) -> int:
        return min(int(math.exp(dice.uniform(math.log(least), math.log(most + 1)))), most)

    def layer(tokens: int, n: int, k: int, has_bias: bool) -> turns.Row:
        copies = weights[: math.ceil(OUT_OF_CACHE / (2 * n * k)) * n * k].view(-1, n, k)
        x, bias, graph = inputs[: tokens * k].view(tokens, k), biases[:n] if has_bias else None, torch.cuda.CUDAGraph()
        first = F.linear(x, copies[0], bias)
        with torch.cuda.graph(graph, stream=stream):
            for w in copies:
                F.linear(x, w, bias)

        def replay() -> object:
            # A graph does not hold the tensors that it reads.
            return graph.replay(), x, copies, bias

        return row(replay, first, 4e-3, len(copies))

    rows: dict[str, turns.Row] = {}
    while len(rows) < count:
        n, k = (64 * draw(768 // 64, 20000 // 64) for _ in range(2))
        tokens, has_bias = draw(1, 8192), len(rows) % 2 == 1
        # `warpblas bench --case` takes the name.
        rows[f"gemm bf16 TN {n}x{tokens}x{k} layer={'bias' if has_bias else 'plain'}"] = layer(tokens, n, k, has_bias)
    return rows


def bert_inference() -> dict[str, turns.Row]:
    from transformers import BertConfig, BertModel

    with torch.device("cuda"):
        model = BertModel(BertConfig()).half().eval()

    def inference(batch: int, tokens: int) -> turns.Row:
        text = torch.randint(model.config.vocab_size, (batch, tokens), device="cuda")

        def step() -> Any:
            with torch.inference_mode():
                return model(input_ids=text).last_hidden_state

        return row(step, step(), 0.05)

    return {f"BERT-base inference, f16, {batch} x {n}": inference(batch, n) for batch, n in [(32, 384), (1, 64)]}


def training(model: Any, inputs: dict[str, Tensor], in_bf16: bool) -> turns.Row:
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5, fused=True)

    def step() -> Any:
        with torch.autocast("cuda", torch.bfloat16, enabled=in_bf16):
            loss = model(**inputs).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return row(step, torch.stack([step() for _ in range(3)]), 0.15)


def vit_training() -> dict[str, turns.Row]:
    from transformers import ViTConfig, ViTForImageClassification

    with torch.device("cuda"):
        model = ViTForImageClassification(ViTConfig(num_labels=1000))
        inputs = {"pixel_values": torch.randn(64, 3, 224, 224), "labels": torch.randint(1000, (64,))}
    return {"ViT-B/16 training step, bf16 autocast, batch 64": training(model, inputs, in_bf16=True)}


def bert_training() -> dict[str, turns.Row]:
    from transformers import BertConfig, BertForSequenceClassification

    with torch.device("cuda"):
        model = BertForSequenceClassification(BertConfig())
        inputs = {"input_ids": torch.randint(model.config.vocab_size, (32, 384)), "labels": torch.randint(2, (32,))}
    return {"BERT-base training step, f32, 32 x 384": training(model, inputs, in_bf16=False)}


def int_mm() -> dict[str, turns.Row]:
    a, b = torch.randint(-128, 128, (2, 4096, 4096), device="cuda", dtype=torch.int8)
    return {"torch._int_mm 4096^3, both row-major": row(lambda: torch._int_mm(a, b), torch._int_mm(a, b), 0.02)}


def main() -> None:
    part, seed, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    parts: dict[str, Callable[[], dict[str, turns.Row]]] = {
        "layers": lambda: layers(seed, count),
        "bert_inference": bert_inference,
        "vit_training": vit_training,
        "bert_training": bert_training,
        "int_mm": int_mm,
    }
    torch.manual_seed(seed)
    rows = parts[part]()
    torch.cuda.synchronize()
    turns.take(rows)


if __name__ == "__main__":
    main()
