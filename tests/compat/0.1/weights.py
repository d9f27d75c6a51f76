# SPDX-License-Identifier: Apache-2.0
"""A trainer publishes its state_dict. Workers pull it after each step, and must compute the same.

  python weights.py                          the trainer, with worker processes of its own
  python weights.py --listen :20886          the trainer alone, waiting for --workers
  python weights.py --connect HOST:20886     one worker

Two machines give equal outputs only if they have the same kind of device and the same PyTorch.
"""

from __future__ import annotations

import argparse
import hashlib
import subprocess
import sys

import torch
from torch import nn

import gpuwire

VOCABULARY, WIDTH, BLOCKS = 500, 64, 36


class Block(nn.Module):
    """Every one of its tensors counts towards the output."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 2 * WIDTH, dtype=torch.bfloat16)
        self.down = nn.Linear(2 * WIDTH, WIDTH, dtype=torch.float16)
        self.register_buffer("scale", torch.rand(WIDTH).to(torch.float8_e4m3fn))
        self.register_buffer("keep", torch.rand(2 * WIDTH) > 0.1)
        self.register_buffer("order", torch.randperm(WIDTH))
        self.register_buffer("gain", torch.rand((), dtype=torch.float64))

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        hidden = self.up(self.norm(state)[:, self.order].bfloat16()).relu() * self.keep
        return state + self.down(hidden.half()).float() * self.scale.float() * self.gain


def make_model(device: str) -> nn.Sequential:
    """Each process starts from random weights of its own."""
    torch.seed()
    embedding, head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
    head.weight = embedding.weight
    return nn.Sequential(embedding, *(Block() for _ in range(BLOCKS)), head).to(device)


@torch.no_grad()
def digest(model: nn.Sequential) -> bytes:
    output = model(torch.arange(32, device=model[0].weight.device))
    assert output.isfinite().all()
    return hashlib.sha256(repr(output.tolist()).encode()).digest()


def work(node: gpuwire.Node, model: nn.Sequential, address: str) -> None:
    trainer = node.connect(address, retry=True)
    weights = trainer.lookup_tensors("policy").prepare(model.state_dict())
    trainer.notify(b"ready").wait()
    while isinstance(event := node.next_event(), gpuwire.Notification):
        if event.data == b"stop":
            return
        request = weights.get()
        request.wait()
        info = request.info
        print(f"worker: {info.nbytes:,} bytes over {info.transport}, {info.path}", flush=True)
        trainer.notify(digest(model)).wait()
    sys.exit(f"the trainer has gone: {event.error}")


def train(node: gpuwire.Node, model: nn.Sequential, workers: int, steps: int) -> None:
    peers = [node.next_notification(timeout=600).peer for _ in range(workers)]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    seen = set()
    for step in range(steps):
        tokens = torch.randint(VOCABULARY, (33,), device=model[0].weight.device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens[:-1]), tokens[1:]).backward()
        optimizer.step()
        # These go once the current stream has updated the weights.
        for peer in peers:
            peer.notify(b"pull")
        # The next step must not change the weights before all have answered.
        answers = {node.next_notification(timeout=60).data for _ in peers}
        if answers != {digest(model)} or answers <= seen:
            sys.exit(f"step {step}: a worker's output differs from the trainer's, or is old")
        seen |= answers
    for peer in peers:
        peer.notify(b"stop").wait()
    count = len(model.state_dict())
    print(f"trainer: {workers} workers pulled {count} tensors {steps} times; all outputs are equal")


def main() -> bool | None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for role in ("--listen", "--connect"):
        parser.add_argument(role, metavar="ADDRESS")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--transport", default="auto")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    model = make_model(options.device)
    with gpuwire.Node(transport=options.transport) as node:
        if options.connect:
            return work(node, model, options.connect)
        node.expose_tensors("policy", model.state_dict())
        command = [
            sys.executable,
            *sys.argv,
            "--connect",
            node.listen(options.listen or "127.0.0.1:0"),
        ]
        own = [] if options.listen else [subprocess.Popen(command) for _ in range(options.workers)]
        train(node, model, options.workers, options.steps)
        return any([worker.wait() for worker in own])


if __name__ == "__main__":
    sys.exit(main())
