# SPDX-License-Identifier: Apache-2.0
"""Prefill hands a paged KV cache to decode, which must compute what one process would.

  python kv_cache.py                          decode, with a prefill process of its own
  python kv_cache.py --listen :20886          decode alone
  python kv_cache.py --connect HOST:20886     prefill alone

Two machines give equal outputs only if they have the same kind of device and the same PyTorch.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
from collections.abc import Sequence
from typing import TypeVar

import torch

import gpuwire

LAYERS, HEADS, HEAD_SIZE, VOCABULARY = 8, 4, 32, 1000
PAGES, PAGE_TOKENS = 256, 16
WIDTH = HEADS * HEAD_SIZE
NAMES = [f"layer{layer}.{part}" for layer in range(LAYERS) for part in ("keys", "values")]

E = TypeVar("E", bound=gpuwire.Event)


class Engine:
    """Layers of attention over a paged cache. Every process draws the same weights."""

    def __init__(self, device: str | torch.device) -> None:
        seeded = torch.Generator().manual_seed(1)
        self.embedding = torch.randn(VOCABULARY, WIDTH, generator=seeded).to(device)
        self.weights = (torch.randn(LAYERS, WIDTH, 3 * WIDTH, generator=seeded) / 11).to(device)
        shape = (PAGES, PAGE_TOKENS, HEADS, HEAD_SIZE)
        self.cache = [
            torch.full(shape, torch.nan, dtype=torch.bfloat16, device=device) for _ in NAMES
        ]

    def run(self, tokens: list[int], start: int, pages: Sequence[int]) -> torch.Tensor:
        """Adds tokens to the cache from position `start`, and gives the last attention output."""
        device = self.embedding.device
        table = torch.as_tensor(pages, device=device)
        places = torch.arange(start + len(tokens), device=device)
        slots = table[places // PAGE_TOKENS] * PAGE_TOKENS + places % PAGE_TOKENS
        future = places[None, :] > places[start:, None]
        state = self.embedding[tokens]
        for layer, weights in enumerate(self.weights):
            normal = torch.nn.functional.layer_norm(state, (WIDTH,))
            query, key, value = (normal @ weights).view(-1, 3, HEADS, HEAD_SIZE).unbind(1)
            keys, values = (part.flatten(0, 1) for part in self.cache[2 * layer : 2 * layer + 2])
            keys[slots[start:]], values[slots[start:]] = key.bfloat16(), value.bfloat16()
            scores = torch.einsum("qhd,khd->hqk", query, keys[slots].float()) / HEAD_SIZE**0.5
            shares = scores.masked_fill(future, -torch.inf).softmax(-1)
            output = torch.einsum("hqk,khd->qhd", shares, values[slots].float()).flatten(1)
            state = state + output
        return output[-1]


def allocate(tokens: int) -> list[int]:
    """A real allocator's free pages are as scattered."""
    return random.sample(range(PAGES), -(-tokens // PAGE_TOKENS))


def prefill(node: gpuwire.Node, engine: Engine, address: str) -> None:
    peer = node.connect(address, retry=True)
    layout = peer.layout(engine.cache, NAMES, page_size=engine.cache[0][0].nbytes)
    while isinstance(event := node.next_event(), gpuwire.Notification):
        order = json.loads(event.data)
        pages = allocate(len(order["prompt"]))
        engine.run(order["prompt"], 0, pages)
        # No synchronize: the put starts once the current stream has filled the pages.
        request = layout.put(pages, order["pages"][: len(pages)], notification=b"filled")
        request.wait()
        info = request.info
        print(f"prefill: {info.nbytes:,} bytes over {info.transport}, {info.path}", flush=True)
        if order["last"]:
            return
    sys.exit(f"decode has gone: {event.error}")


def expect(node: gpuwire.Node, kind: type[E]) -> E:
    event = node.next_event(timeout=600)
    if not isinstance(event, kind):
        sys.exit(f"expected {kind.__name__}, and got {event}")
    return event


def decode(node: gpuwire.Node, engine: Engine, requests: int) -> None:
    alone = Engine(engine.embedding.device)
    peer = expect(node, gpuwire.Connected).peer
    for number in range(1, requests + 1):
        *prompt, token = random.choices(range(VOCABULARY), k=random.randrange(20, 300))
        pages = allocate(len(prompt) + 1)
        # This too follows the current stream, so earlier kernels are done with the pages.
        order = {"prompt": prompt, "pages": pages, "last": number == requests}
        peer.notify(json.dumps(order).encode()).wait()
        expect(node, gpuwire.Notification)
        output = engine.run([token], len(prompt), pages)

        in_order = range(len(pages))
        alone.run(prompt, 0, in_order)
        if not torch.equal(output, alone.run([token], len(prompt), in_order)):
            sys.exit(f"request {number}: the output differs from a single process's")
    expect(node, gpuwire.Gone)
    print(f"decode: {requests} outputs equal a single process's")


def main() -> int | None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--listen", metavar="ADDRESS")
    parser.add_argument("--connect", metavar="ADDRESS")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--transport", default="auto")
    parser.add_argument("--requests", type=int, default=5)
    options = parser.parse_args()

    engine = Engine(options.device)
    with gpuwire.Node(transport=options.transport) as node:
        if options.connect:
            return prefill(node, engine, options.connect)
        for name, tensor in zip(NAMES, engine.cache):
            node.expose(name, tensor, "w")
        address = node.listen(options.listen or "127.0.0.1:0")
        if options.listen:
            return decode(node, engine, options.requests)
        other = subprocess.Popen([sys.executable, *sys.argv, "--connect", address])
        decode(node, engine, options.requests)
    return other.wait()


if __name__ == "__main__":
    sys.exit(main())
