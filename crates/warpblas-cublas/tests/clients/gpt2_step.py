"""Training steps of a model of GPT-2's size, with random weights, in f32 and under bf16 autocast.

It prints the first steps' losses as a line of JSON. Then, for each precision named on a line of its input, it
prints the milliseconds of some more steps, so that two such processes can take turns.
"""

import json
import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

VOCABULARY, WIDTH, HEADS, LAYERS, CONTEXT, BATCH = 50257, 768, 12, 12, 1024, 8


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in self.project(x).split(WIDTH, 2))
        x = x + self.merge(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(VOCABULARY, WIDTH))
        self.positions = nn.Parameter(0.01 * torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))

    def forward(self, text: Tensor) -> Tensor:
        logits = F.linear(self.blocks(F.embedding(text[:, :-1], self.tokens) + self.positions), self.tokens)
        return F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())


def trainer(precision: str) -> Callable[[], Tensor]:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model, text = Model(), torch.randint(VOCABULARY, (BATCH, CONTEXT + 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step() -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=precision == "bf16"):
            loss = model(text)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def milliseconds(step: Callable[[], Tensor], steps: int) -> list[float]:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(steps + 1)]
    for event in events:
        step()
        event.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in zip(events, events[1:])]


def main() -> None:
    steps = {precision: trainer(precision) for precision in ["f32", "bf16"]}
    print(json.dumps({precision: [step().item() for _ in range(3)] for precision, step in steps.items()}), flush=True)
    for line in sys.stdin:
        print(json.dumps(milliseconds(steps[line.strip()], 3)), flush=True)


if __name__ == "__main__":
    main()
