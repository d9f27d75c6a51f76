# SPDX-License-Identifier: Apache-2.0
"""Two processes with models and KV caches, which answer shapes.py job after job."""

import statistics
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
import torch.multiprocessing  # registers the pickling of CUDA tensors
from python_worker import DEVICE, main, settle

import gpuwire

Json = dict[str, Any]
Move = Callable[[], Any]  # gives a request, or None for work on the current stream

LINKS: dict[str, Json] = {
    "local": {"transport": "local"},
    "tcp": {"transport": "tcp"},
    "plaintext": {"transport": "tcp", "plaintext": True},
}
LAYERS, POOL, TOKENS, HEADS, HEAD_BYTES = 64, 512, 16, 8, 256
PAGE = TOKENS * HEADS * HEAD_BYTES
GROUP_BYTES = 1 << 28
TRIAL_S = 0.15


def noise(nbytes: int, seed: int) -> Any:
    """The same bytes in both processes."""
    words = torch.empty((nbytes + 7) // 8, dtype=torch.int64, device=DEVICE)
    words.random_(-(2**63), None, generator=torch.Generator(DEVICE).manual_seed(seed))
    return words.view(torch.uint8)[:nbytes]


def groups(tensors: list[Any]) -> Iterator[tuple[list[Any], Any]]:
    """Some tensors at a time, with the bytes that they should hold."""
    first = nbytes = 0
    for end, tensor in enumerate(tensors, 1):
        nbytes += len(tensor)
        if nbytes >= GROUP_BYTES or end == len(tensors):
            yield tensors[first:end], noise(nbytes, first)
            first, nbytes = end, 0


def require(right: bool) -> None:
    if not right:
        raise RuntimeError("the data arrived wrong")


class End:
    """The initiator calls these on itself, and through a pipe on the owner."""

    def __init__(self) -> None:
        self.nodes: list[gpuwire.Node] = []
        self.tensors: list[Any] = []
        self.flat: Any = None

    def allocate(self, sizes: list[list[int]], pinned: bool) -> None:
        """`sizes` has pairs of a count and a length. Each tensor is allocated by itself."""
        self.tensors, self.flat = [], None
        if DEVICE == "cuda":
            torch.cuda.empty_cache()
        where: Json = {"pin_memory": DEVICE == "cuda"} if pinned else {"device": DEVICE}
        lengths = (length for count, length in sizes for _ in range(count))
        self.tensors = [torch.empty(length, dtype=torch.uint8, **where) for length in lengths]

    def named(self) -> dict[str, Any]:
        return {f"layers.{index}.weight": tensor for index, tensor in enumerate(self.tensors)}

    def fill(self) -> None:
        for group, data in groups(self.tensors):
            torch._foreach_copy_(group, data.split([len(tensor) for tensor in group]))
        settle()

    def clear(self) -> None:
        torch._foreach_zero_(self.tensors)
        settle()

    def check(self) -> None:
        for group, data in groups(self.tensors):
            require(torch.equal(torch.cat(group).to(DEVICE), data))

    def whole(self) -> Any:
        if self.flat is None:
            self.flat = torch.cat(self.tensors)
            settle()
        return self.flat

    def share(self) -> bytes:
        """PyTorch is given one allocation to map, which is its best case."""
        return bytes(ForkingPickler.dumps(self.whole()))

    def open(self, link: str) -> gpuwire.Node:
        self.nodes.append(gpuwire.Node(**LINKS[link]))
        return self.nodes[-1]

    def serve(self, link: str, what: str) -> tuple[str, float]:
        node, named, start = self.open(link), self.named(), time.perf_counter()
        if what == "set":
            node.expose_tensors("set", named, "rw")
        elif what == "whole":
            node.expose("whole", self.whole())
        else:
            for name, tensor in named.items():
                node.expose(name, tensor, "rw")
        return node.listen("127.0.0.1:0"), time.perf_counter() - start

    def close(self) -> None:
        while self.nodes:
            self.nodes.pop().close()


def timed(move: Move, seconds: float, before: Callable[[], None] = lambda: None) -> float:
    """The median time from post to completion."""
    times: list[float] = []
    while sum(times) < seconds:
        before()
        start = time.perf_counter()
        if isinstance(request := move(), gpuwire.Request):
            request.wait()
        else:
            settle()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Initiator:
    def __init__(self, end: End, pipe: Connection) -> None:
        self.end, self.pipe = end, pipe
        self.data: object = None
        self.moves: dict[tuple[str, str], Any] = {}  # kept while the data stays the same

    def on_owner(self, name: str, *arguments: Any) -> Any:
        self.pipe.send((name, arguments))
        return self.pipe.recv()

    def connect(self, link: str, what: str) -> gpuwire.Peer:
        address, self.exposing = self.on_owner("serve", link, what)
        return self.end.open(link).connect(address)

    def disconnect(self) -> None:
        self.moves.clear()
        self.end.close()
        self.on_owner("close")

    def once(self, link: str, what: str, make: Callable[[], Any]) -> Any:
        if (link, what) not in self.moves:
            self.moves[link, what] = make()
        return self.moves[link, what]

    def shared(self) -> Any:
        return self.once("torch", "", lambda: ForkingPickler.loads(self.on_owner("share")))

    def cold(self, job: Json) -> Json:
        self.disconnect()
        self.end.clear()
        peer, named = self.connect(job["link"], "set"), self.end.named()
        start = time.perf_counter()
        remote, looked_up = peer.lookup_tensors("set"), time.perf_counter()
        prepared, ready = remote.prepare(named), time.perf_counter()
        prepared.get().wait()
        end = time.perf_counter()
        self.end.check()
        steps = {"expose_s": self.exposing, "lookup_s": looked_up - start}
        return steps | {
            "prepare_s": ready - looked_up,
            "pull_s": end - ready,
            "seconds": end - start,
        }

    def pull(self, job: Json) -> Json:
        link, tensors = job["link"], self.end.tensors

        def make() -> Move:
            if link == "torch":
                views = self.shared().split([len(tensor) for tensor in tensors])
                return lambda: torch._foreach_copy_(tensors, views)
            return self.connect(link, "set").lookup_tensors("set").prepare(self.end.named()).get

        move = self.once(link, "set", make)
        timed(move, 1e-9)
        self.end.clear()
        seconds = timed(move, TRIAL_S)
        self.end.check()
        return {"seconds": seconds, "bytes": sum(map(len, tensors))}

    def push(self, job: Json) -> Json:
        peer = self.once(job["link"], "peer", lambda: self.connect(job["link"], "set"))
        with peer.lookup_tensors("set").prepare(self.end.named()) as prepared:
            self.end.fill()
            timed(prepared.put, 1e-9)
            self.on_owner("clear")
            seconds = timed(prepared.put, TRIAL_S)
        self.on_owner("check")
        return {"seconds": seconds, "bytes": sum(map(len, self.end.tensors))}

    def piece(self, job: Json) -> Json:
        """One contiguous run: by a link, or as a copy within this process."""
        link, nbytes = job["link"], job["bytes"]
        near = torch.zeros(nbytes, dtype=torch.uint8, device=DEVICE)
        if link in LINKS:
            expected = self.shared()[:nbytes]
            remote = self.once(link, "whole", lambda: self.connect(link, "whole").lookup("whole"))
            with remote.prepare(near, [(0, 0, nbytes)]) as prepared:
                timed(prepared.get, 1e-9)
                near.zero_()
                seconds = timed(prepared.get, TRIAL_S)
            require(torch.equal(near, expected))
            return {"seconds": seconds, "bytes": nbytes}
        other = noise(nbytes, 0)
        if link != "device" and DEVICE == "cuda":
            other = other.cpu().pin_memory()
        to, source = (other, near) if link == "to host" else (near, other)
        return {"seconds": timed(lambda: to.copy_(source, True), TRIAL_S), "bytes": nbytes}

    def kv(self, job: Json) -> Json:
        """New pages each time. The destination's hold only the heads that move, from the third."""
        link, count, run = job["link"], job["pages"], job["heads"] * HEAD_BYTES
        start, row = (0 if job["heads"] == HEADS else 2 * HEAD_BYTES), HEADS * HEAD_BYTES
        far = self.shared().view(LAYERS, POOL, TOKENS, row)[..., start : start + run]
        near = torch.zeros(far.shape, dtype=torch.uint8, device=DEVICE)
        pages = [torch.zeros(0)] * 2

        def draw() -> None:
            pages[:] = (torch.randperm(POOL)[:count] for _ in range(2))
            if link == "torch":
                pages[:] = (each.to(DEVICE) for each in pages)

        if link == "torch":
            wide, source = near.view(torch.complex128), far.view(torch.complex128)
            move: Move = lambda: wide.__setitem__((slice(None), pages[0]), source[:, pages[1]])  # noqa: E731
        else:
            peer = self.once(link, "peer", lambda: self.connect(link, "each"))
            tokens = [(TOKENS, run, row)]
            layout = peer.layout(
                gpuwire.Layer(gpuwire.Block(layer, name, 0, start, run, tokens), TOKENS * run, PAGE)
                for layer, name in zip(near, self.end.named())
            )
            move = lambda: layout.get(*pages)  # noqa: E731
        timed(move, TRIAL_S / 8, draw)
        seconds = timed(move, TRIAL_S, draw)
        require(torch.equal(near[:, pages[0]], far[:, pages[1]]))
        return {"seconds": seconds, "bytes": LAYERS * count * TOKENS * run}

    def measure(self, job: Json) -> Json:
        if (data := (job["sizes"], job.get("pinned", False))) != self.data:
            self.disconnect()
            self.end.allocate(job["sizes"], False)
            self.on_owner("allocate", *data)
            self.on_owner("fill")
            self.data = data
        result: Json = getattr(self, job["do"])(job)
        return result


if __name__ == "__main__":
    main(lambda _: End(), Initiator)
