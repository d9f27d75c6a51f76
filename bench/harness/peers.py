# SPDX-License-Identifier: Apache-2.0
"""The peers other than UCX, each with the settings that are worth trying."""

import contextlib
import importlib.util
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import children, ucx
from .machine import BENCH, Machine
from .model import CEILING, PEER, Absent, Failure, Sample, Series, Trial
from .work import MIB, Job, Work, room_needed
from .workers import START_LIMIT_S, Worker, read_object

NOTE = (
    "NIXL and Mooncake are called through their Python bindings, whose cost is in their figures."
    " Their tensors share one allocation, where gpuwire's have one each."
)
NCCL_SOCKETS = {
    "NCCL_NET": "Socket",
    "NCCL_SOCKET_IFNAME": "lo",
    "TORCH_NCCL_ENABLE_MONITORING": "0",
}
NCCL_TUNING = {
    "NCCL_SOCKET_NTHREADS": "8",
    "NCCL_NSOCKS_PERTHREAD": "1",
    "NCCL_BUFFSIZE": str(64 * MIB),
    "NCCL_P2P_NET_CHUNKSIZE": str(8 * MIB),
}


def python_worker(
    machine: Machine, memory: str, peer: str, setting: str, settings: Mapping[str, str]
) -> Worker:
    def launch(stack: contextlib.ExitStack) -> tuple[list[children.Child], Callable[[], object]]:
        machine.require(memory)
        paths = {}
        argument = setting
        if peer not in ("nccl", "pytorch"):
            folder = machine.folder(peer, "fetch-wheel")
            paths = {"PYTHONPATH": folder, "LD_LIBRARY_PATH": folder / "lib"}
        elif not importlib.util.find_spec("torch"):
            raise Absent(f"{Path(sys.executable).name} has no PyTorch")
        elif peer == "nccl":
            argument = f"{stack.enter_context(tempfile.TemporaryDirectory())}/store"
        env = children.environment("UCX_", "NCCL_", "NIXL_", "MC_", **paths) | dict(settings)
        size = room_needed(machine.transfer_bytes)
        command: children.Command = [sys.executable, "-Bm", "peer", peer, memory, size, argument]
        child = stack.enter_context(children.start(command, START_LIMIT_S, env, cwd=BENCH))
        child.name = peer
        return [child], partial(read_object, child)

    key = (peer, memory, setting, *settings.items())
    return machine.worker(key, Worker(launch, spins=True))


def trial_of(worker: Worker, work: Work, job: Job) -> Trial:
    """Only a copy within a GPU ends so soon that one request at a time leaves gaps."""
    if job.count > 1 or not work.link.local:
        job = replace(job, depth=1)
    return lambda: work.sample(worker.ask(job.fields()))


def nccl(machine: Machine, work: Work) -> Series:
    def has_no_get() -> Sample:
        raise Absent("it has no get: the other side must send")

    worker = python_worker(machine, "cuda", "nccl", "", NCCL_SOCKETS | NCCL_TUNING)
    job = replace(work.job, depth=2 if work.job.pool == 1 else 1)

    def trial() -> Sample:
        return work.sample(worker.ask(job.fields()))

    way = "send/recv" if job.pool == 1 else "gather, send/recv, scatter"
    setting = f"{way}, 8 threads, 8 MiB chunks"
    series = work.series("NCCL (sockets)", PEER, {setting: has_no_get if job.get else trial})
    series.note = "NCCL's two ranks count as two hosts, and their kernels take turns on the GPU."
    return series


def pytorch(machine: Machine, work: Work) -> Series:
    def trial(way: str) -> Trial:
        worker = python_worker(machine, "cuda", "pytorch", way, {})
        return lambda: work.sample(worker.ask(work.job.fields()))

    ways = ("indexing", "index_select")
    settings = {way: trial(way) for way in ways} if work.job.pool > 1 else {"copy_": trial(ways[0])}
    note = "PyTorch indexes all the tensors as one, in elements of 16 bytes."
    return work.series("PyTorch CUDA IPC", PEER, settings, note=note)


def nixl(machine: Machine, work: Work) -> Series:
    link, job = work.link, work.job

    def trial(threads: int, tuning: Mapping[str, str]) -> Trial:
        env = {**ucx.transports(link), **tuning}
        worker = python_worker(machine, link.memory, "nixl", str(threads), env)
        return trial_of(worker, work, job.cut(1024) if threads else job)

    label, tuning = (
        ("IPC tuning", ucx.LOCAL_TUNING) if link.local else ("4m segments", ucx.segments("4m"))
    )
    settings = {label: trial(0, tuning)}
    if job.get:
        settings["default"] = trial(0, {})
    elif job.count > 1 or not link.local:
        settings[f"{label}, 4 threads"] = trial(4, tuning)
    return work.series("NIXL", PEER, settings, note=NOTE)


def mooncake(machine: Machine, work: Work) -> Series:
    def trial(protocol: str, job: Job, env: Mapping[str, str]) -> Trial:
        env = {"MC_TCP_BIND_ADDRESS": "127.0.0.1", **env}
        worker = python_worker(machine, work.link.memory, "mooncake", protocol, env)
        return trial_of(worker, work, job)

    if work.link.local:
        settings = {"nvlink_intra": trial("nvlink_intra", work.job, {"MC_INTRANODE_NVLINK": "1"})}
        return work.series("Mooncake", PEER, settings, note=NOTE)
    # With its default queues it refuses a batch of this many pages.
    env = {
        "MC_FORCE_TCP": "1",
        "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
        "MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER": "65535",
        "MC_TCP_ADMISSION_TIMEOUT_MS": "20000",
    }
    lanes = str(machine.default_lanes)
    wide = {"MC_TCP_LANES_PER_PEER": lanes, "MC_NUM_TCP_IO_THREADS": lanes}
    settings = {
        "long queues": trial("tcp", work.job, env),
        f"long queues, {lanes} lanes and threads, 4 MiB slices": trial(
            "tcp", work.job.cut(64), env | wide | {"MC_TCP_SLICE_SIZE": str(4 * MIB)}
        ),
    }
    return work.series("Mooncake", PEER, settings, note=NOTE)


def read_ucx(output: str) -> float:
    return float(ucx.read_result(output)["gb_per_s"])


def read_perftest(output: str, size: int) -> float:
    """GB/s from perftest's average, which is in MiB/s though headed MB/sec."""
    for line in output.splitlines():
        columns = line.split()  # bytes, iterations, peak, average, message rate
        if len(columns) == 5 and columns[0] == str(size):
            return float(columns[3]) * MIB / 1e9
    raise Failure(f"no bandwidth in the output: {output[-300:]!r}")


def perftest(machine: Machine, title: str, tool: str, size: int, depth: int, count: int) -> Series:
    """ib_write_bw or ib_read_bw, on the port and GID that gpuwire uses."""

    def trial() -> Sample:
        if not machine.devices["rdma"]:
            raise Absent(machine.devices["rdma_reason"])
        port = machine.devices["rdma"][0]
        server: children.Command = [
            *(tool, "-d", port["device"], "-i", port["port"], "-x", port["gid_index"]),
            *("-s", size, "-t", depth, "-n", count, "-F", "-N", "-p", children.free_port()),
        ]
        output = children.run_pair(server, [*server, "127.0.0.1"], 180)
        return Sample(read_perftest(output, size))

    return Series(tool, {"": trial}, checks_data=False, work=title, role=CEILING)
