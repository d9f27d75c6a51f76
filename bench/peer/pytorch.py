# SPDX-License-Identifier: Apache-2.0
"""PyTorch's own CUDA IPC: the owner shares one tensor, and the initiator indexes it."""

import importlib
from collections.abc import Callable
from typing import Any

from .common import Array, Job, Memory, Peer


class PyTorch(Peer):
    def __init__(self, memory: Memory, initiator: bool, way: str) -> None:
        self.torch = torch = importlib.import_module("torch")
        self.version, self.way = torch.__version__, way
        # PyTorch shares only what its own allocator gave.
        memory.call("cuMemFree_v2", memory.address)
        self.near = torch.empty(memory.size, dtype=torch.uint8, device="cuda")
        memory.address = self.near.data_ptr()
        if not initiator:
            reductions = importlib.import_module("torch.multiprocessing.reductions")
            self.card = reductions.reduce_tensor(self.near)

    def connect(self, card: Any, tell_owner: Callable[..., None]) -> None:
        rebuild, arguments = card
        self.far = rebuild(*arguments)

    def prepare(self, job: Job) -> Callable[[Array, Array], Callable[[], None]]:
        torch = self.torch
        # Its indexing kernels move an element a thread, so the widest type is the fastest.
        widest = torch.int64 if job.page_bytes % 16 else torch.complex128
        ends = (self.far, self.near) if job.get else (self.near, self.far)
        source, to = (end[: job.bytes].view(widest).view(job.tensors, job.pool, -1) for end in ends)

        def choose(local: Array, remote: Array) -> Callable[[], None]:
            pages = (remote, local) if job.get else (local, remote)
            picked, placed = (torch.from_numpy(each).cuda() for each in pages)

            def move() -> None:
                for _ in range(job.depth):
                    if job.pool == 1:
                        to.copy_(source)
                    elif self.way == "indexing":
                        to[:, placed] = source[:, picked]
                    else:
                        to.index_copy_(1, placed, source.index_select(1, picked))
                torch.cuda.synchronize()

            return move

        return choose
