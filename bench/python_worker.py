# SPDX-License-Identifier: Apache-2.0
"""Two processes with PyTorch tensors, which answer python.py job after job, as worker/main.c does.

python_worker.py local|tcp|nccl NEW_FILE
"""

import datetime
import json
import multiprocessing
import os
import secrets
import statistics
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.distributed as dist
from harness.children import die_with_parent

import gpuwire

Json = dict[str, Any]
Tensors = dict[str, Any]

WIDTH, HIDDEN, KEYS, LAYERS, VOCABULARY = 896, 4864, 128, 24, 151_936
MODEL_BYTES = 1 << 30  # about; a smaller job has fewer rows
PULL_S = 0.4


def noise(shape: tuple[int, ...], seed: int) -> Any:
    """The same bytes in both processes, so that either can check."""
    generator = torch.Generator(DEVICE).manual_seed(seed)
    return torch.randint(256, shape, dtype=torch.uint8, device=DEVICE, generator=generator)


def pools(job: Json) -> Tensors:
    shape = (job["pool"], job["page_bytes"])
    return {str(index): noise(shape, index) for index in range(job["tensors"])}


def model(job: Json) -> Tensors:
    """The shapes of a language model of half a billion weights: bfloat16, with float32 vectors."""
    layer = (
        [(WIDTH, WIDTH), (KEYS, WIDTH)] * 2 + [(HIDDEN, WIDTH)] * 3 + [(WIDTH,)] * 3 + [(KEYS,)] * 2
    )
    tensors = {}
    for index, (rows, *more) in enumerate([(VOCABULARY, WIDTH), *layer * LAYERS, (WIDTH,)]):
        if more:
            shape = (max(1, rows * job["bytes"] // MODEL_BYTES), 2 * more[0])
            tensors[str(index)] = noise(shape, index).view(torch.bfloat16)
        else:
            tensors[str(index)] = noise((4 * rows,), index).view(torch.float32)
    return tensors


def settle() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


class End:
    """The initiator calls these on itself, and through a pipe on the owner."""

    def __init__(self, way: str, store: str, rank: int) -> None:
        self.rank = rank
        self.exposed: list[Any] = []
        if way == "nccl":
            # The time-out also counts while the harness holds this process stopped.
            patience = datetime.timedelta(hours=1)
            backend = "nccl" if DEVICE == "cuda" else "gloo"
            dist.init_process_group(backend, f"file://{store}", patience, 2, rank)
        self.node = gpuwire.Node(transport="tcp" if way == "nccl" else way)

    def listen(self) -> str:
        return self.node.listen("127.0.0.1:0")

    def fill(self, job: Json) -> None:
        for each in self.exposed:
            each.close()
        self.tensors = model(job) if "weights" in job else pools(job)
        self.exposed = []
        if self.rank and "weights" not in job:
            self.exposed = [self.node.expose(*each, "rw") for each in self.tensors.items()]
        elif self.rank and not dist.is_initialized():
            self.exposed = [self.node.expose_tensors("model", self.tensors)]
        settle()

    def clear(self) -> None:
        for tensor in self.tensors.values():
            tensor.zero_()
        settle()

    def check(self, job: Json, origins: list[int] | None = None) -> None:
        """`origins` has the page last moved to each page, or -1."""
        for name, expected in (pools(job) if origins else model(job)).items():
            if origins:
                pages = torch.tensor(origins, device=DEVICE)
                expected = expected[pages] * (pages >= 0)[:, None]
            if not torch.equal(self.tensors[name].view(torch.uint8), expected.view(torch.uint8)):
                raise RuntimeError("the data arrived wrong")

    def exchange(self, way: str) -> None:
        tensors, other = list(self.tensors.values()), 1 - self.rank
        if way == "a send each":
            for tensor in tensors:
                (dist.send if self.rank else dist.recv)(tensor, other)
        elif way == "batch_isend_irecv":
            operation = dist.isend if self.rank else dist.irecv
            for work in dist.batch_isend_irecv([dist.P2POp(operation, t, other) for t in tensors]):
                work.wait()
        else:
            flat = [tensor.view(-1).view(torch.uint8) for tensor in tensors]
            sizes = [len(part) for part in flat]
            if self.rank:
                dist.send(torch.cat(flat), other)
            else:
                dist.recv(packed := flat[0].new_empty(sum(sizes)), other)
                torch._foreach_copy_(flat, packed.split(sizes))
        settle()

    def cpu_time(self) -> float:
        return time.process_time()


def run(post: Callable[[], Any], depth: int, seconds: float, prepare: Callable[[], None]) -> Json:
    """As worker/job.c: one at a time, only the time from post to completion counts."""
    clock, times = time.perf_counter, []
    running: deque[tuple[float, Any]] = deque()
    start = now = clock()
    while running or now - start < seconds:
        while len(running) < depth and now - start < seconds:
            prepare()
            running.append((clock(), post()))
        posted, request = running.popleft()
        if request:
            request.wait()
        del request
        now = clock()
        times.append(now - posted)
    moving = now - start if depth > 1 else sum(times)
    return {"requests": len(times), "seconds": moving, "p50_us": statistics.median(times) * 1e6}


class Initiator:
    def __init__(self, end: End, pipe: Connection) -> None:
        self.end, self.pipe = end, pipe
        self.peer = end.node.connect(self.on_owner("listen"))

    def on_owner(self, name: str, *arguments: Any) -> Any:
        self.pipe.send((name, arguments))
        return self.pipe.recv()

    def on_self(self, name: str, *arguments: Any) -> Any:
        return getattr(self.end, name)(*arguments)

    def timed(self, nbytes: int, loop: Callable[[], Json]) -> Json:
        start, before = time.perf_counter(), self.on_owner("cpu_time") + time.process_time()
        result = loop()
        used = self.on_owner("cpu_time") + time.process_time() - before
        rate = nbytes * result["requests"] / result["seconds"] / 1e9
        return result | {"gb_per_s": rate, "cpu_cores": used / (time.perf_counter() - start)}

    def pull(self, job: Json) -> Json:
        tensors, way = self.end.tensors, job["weights"]

        def exchange() -> None:
            self.pipe.send(("exchange", (way,)))
            self.end.exchange(way)
            self.pipe.recv()

        def afresh() -> gpuwire.Request:
            return self.peer.lookup_tensors("model").get(tensors)

        post: Callable[[], Any] = exchange if dist.is_initialized() else afresh
        if way == "prepared":
            post = self.peer.lookup_tensors("model").prepare(tensors).get
        run(post, 1, 1e-3, lambda: None)
        self.end.clear()
        nbytes = sum(tensor.nbytes for tensor in tensors.values())
        result = self.timed(nbytes, lambda: run(post, 1, PULL_S, lambda: None))
        self.end.check(job)
        return result | {"bytes": nbytes}

    def poster(self, job: Json, pages: list[Any]) -> Callable[[], Any]:
        """`pages` has the local and the remote ones."""
        stream = torch.cuda.default_stream() if DEVICE == "cuda" else None
        after = {"current": gpuwire.CURRENT, "given": stream, "none": None}[job["after"]]
        op, tensors = "get" if job["get"] else "put", self.end.tensors
        if job["posting"] == "fresh":
            move = getattr(self.peer.layout(tensors.values(), tensors, job["page_bytes"]), op)
            return lambda: move(pages[0], pages[1], after=after)
        remote, local = self.peer.lookup("0"), tensors["0"]
        if job["posting"] == "prepared":
            rows = torch.stack([*pages, torch.ones_like(pages[0])], 1) * job["page_bytes"]
            move = getattr(remote.prepare(local, rows), op)
            return lambda: move(after=after)
        move = getattr(remote, op)
        local = local if job["posting"] == "tensor" else self.end.node.register(local)
        return lambda: move(local, after=after)

    def transfer(self, job: Json) -> Json:
        origins, pages = torch.full((job["pool"],), -1), [torch.zeros(0), torch.zeros(0)]

        def note() -> None:
            origins[pages[not job["get"]]] = pages[job["get"]]

        def draw() -> None:
            pages[:] = (torch.randperm(job["pool"])[: job["count"]] for _ in range(2))
            note()

        draw()
        post, seconds = self.poster(job, pages), job["milliseconds"] / 1e3
        prepare = draw if job["posting"] == "fresh" else lambda: None
        run(post, job["depth"], seconds / 8, prepare)
        on_destination = self.on_self if job["get"] else self.on_owner
        on_destination("clear")
        origins.fill_(-1)
        nbytes = job["tensors"] * job["count"] * job["page_bytes"]
        result = self.timed(nbytes, lambda: run(post, job["depth"], seconds, prepare))
        note()
        on_destination("check", job, origins.tolist())
        return result

    def measure(self, job: Json) -> Json:
        self.on_owner("fill", job)
        self.end.fill(job)
        return self.pull(job) if "weights" in job else self.transfer(job)


def serve(make_end: Callable[[int], Any], make_initiator: Callable[[Any, Connection], Any]) -> None:
    os.environ["GPUWIRE_KEY"] = secrets.token_hex(16)
    pipes = multiprocessing.Pipe()
    rank = int(os.fork() == 0)
    pipes[1 - rank].close()
    # NCCL refuses two ranks on one GPU unless it takes them for two hosts, joined by sockets.
    os.environ["NCCL_HOSTID"] = f"host{rank}"
    torch.set_num_threads(1)
    if rank:
        die_with_parent()
    end = make_end(rank)
    settle()
    while rank:
        name, arguments = pipes[rank].recv()
        pipes[rank].send(getattr(end, name)(*arguments))
    initiator = make_initiator(end, pipes[rank])
    print("\n{}", flush=True)
    for line in sys.stdin:
        print(f"\n{json.dumps(initiator.measure(json.loads(line)))}", flush=True)


def main(make_end: Callable[[int], Any], make_initiator: Callable[[Any, Connection], Any]) -> None:
    """Exits without NCCL's destructors, which wait for the other end."""
    try:
        serve(make_end, make_initiator)
    except EOFError:
        os._exit(1)
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


# With no GPU it still runs, which is how it is tested.
DEVICE = "cuda" if torch.backends.cuda.is_built() else "cpu"

if __name__ == "__main__":
    main(lambda rank: End(sys.argv[1], sys.argv[2], rank), Initiator)
