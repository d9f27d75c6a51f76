# SPDX-License-Identifier: Apache-2.0
"""Measures a peer between two processes, job after job, as worker/main.c does for gpuwire.

python -m peer nixl     host|cuda BYTES THREADS
python -m peer mooncake host|cuda BYTES PROTOCOL
python -m peer nccl     cuda      BYTES NEW_FILE
python -m peer pytorch  cuda      BYTES indexing|index_select
"""

import ctypes
import json
import multiprocessing
import os
import signal
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from .common import Job, Memory, Peer, numpy
from .mooncake import Mooncake
from .nccl import Nccl
from .nixl import Nixl
from .pytorch import PyTorch

PEERS: dict[str, Callable[[Memory, bool, str], Peer]] = {
    "mooncake": Mooncake,
    "nccl": Nccl,
    "nixl": Nixl,
    "pytorch": PyTorch,
}
PR_SET_PDEATHSIG = 1


def serve(pipe: Connection, memory: Memory, peer: Peer) -> None:
    calls: dict[str, Callable[..., Any]] = {
        "fill": memory.fill,
        "clear": memory.clear,
        "check": memory.check,
        "process_time": time.process_time,
    }
    pipe.send(peer.card)
    while True:
        name, arguments = pipe.recv()
        if name == "assist":
            peer.assist(*arguments)
        else:
            pipe.send(calls[name](*arguments))


class Initiator:
    def __init__(self, pipe: Connection, memory: Memory, peer: Peer) -> None:
        self.pipe, self.memory, self.peer = pipe, memory, peer
        self.random = numpy.random.default_rng()
        self.warm: set[Job] = set()
        peer.connect(pipe.recv(), lambda *arguments: pipe.send(("assist", arguments)))

    def on_owner(self, name: str, *arguments: Any) -> Any:
        self.pipe.send((name, arguments))
        return self.pipe.recv()

    def on_self(self, name: str, *arguments: Any) -> Any:
        return getattr(self.memory, name)(*arguments)

    def cpu_time(self) -> float:
        return float(self.on_owner("process_time")) + time.process_time()

    def measure(self, job: Job) -> dict[str, Any]:
        ends = (self.on_self, self.on_owner)
        on_source, on_destination = reversed(ends) if job.get else ends
        origins = numpy.full(job.tensors * job.pool, -1)
        choose = self.peer.prepare(job)

        def draw() -> tuple[Any, Any]:
            source, to = (self.random.permutation(job.pool)[: job.count] for _ in range(2))
            origins[job.in_every_tensor(to)] = job.in_every_tensor(source)
            return (to, source) if job.get else (source, to)

        on_source("fill", job)
        move = choose(*draw())
        # Only once, as one request can take a second.
        if job not in self.warm:
            self.warm.add(job)
            move()
        on_destination("clear", job)
        if job.posting == "fresh":
            origins[:] = -1

        times: list[float] = []
        start, cpu_before = time.perf_counter(), self.cpu_time()
        while not times or time.perf_counter() - start < job.milliseconds / 1e3:
            pages = draw() if job.posting == "fresh" else None
            posted = time.perf_counter()
            if pages:
                move = choose(*pages)
            move()
            times.append(time.perf_counter() - posted)
        cores = (self.cpu_time() - cpu_before) / (time.perf_counter() - start)

        on_destination("check", job, origins)
        requests = job.depth * len(times)
        return {
            "gb_per_s": requests * job.tensors * job.count * job.page_bytes / sum(times) / 1e9,
            "p50_us": statistics.median(times) * 1e6,
            "cpu_cores": cores,
            "requests": requests,
            "version": self.peer.version,
        }


def reply(result: dict[str, Any]) -> None:
    """In one write and on a new line, as peers log to the same file."""
    os.write(1, f"\n{json.dumps(result)}\n".encode())


def main() -> None:
    if len(sys.argv) != 5 or sys.argv[1] not in PEERS:
        raise RuntimeError(f"usage: {__doc__}")
    name, kind, size, setting = sys.argv[1:]
    ends = multiprocessing.Pipe()
    initiator = os.fork() != 0
    ends[not initiator].close()
    if not initiator:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    # NCCL refuses two ranks on one GPU unless it takes them for two hosts, joined by sockets.
    os.environ["NCCL_HOSTID"] = "initiator" if initiator else "owner"

    memory = Memory(kind, int(size))
    peer = PEERS[name](memory, initiator, setting)
    if not initiator:
        serve(ends[initiator], memory, peer)
    driver = Initiator(ends[initiator], memory, peer)
    reply({})
    for line in sys.stdin:
        reply(driver.measure(Job(**json.loads(line))))


if __name__ == "__main__":
    # Without the peers' destructors, which wait for the other end.
    try:
        main()
    except (EOFError, ConnectionError):
        os._exit(1)
    except Exception:  # noqa: BLE001 (it is printed, and the process ends)
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
