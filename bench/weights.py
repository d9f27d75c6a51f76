#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Measures weight sync beside plain pulls, the link, and broadcasts by NCCL and gloo.

It needs root, iproute2, and a Python with PyTorch and gpuwire. All suites but fanout need a GPU of
80 GB, unless they are shrunk. The exit status is that of run.py.
"""

import argparse
import contextlib
import functools
import json
import math
import os
import secrets
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from harness import report
from harness.hosts import Host, make_switch, on_all
from harness.machine import BENCH, Machine
from harness.model import CEILING, GPUWIRE, MET, PEER, Failure, Row, Sample, Series, Suite, measure
from harness.work import MIB
from weights_member import Member

Shapes = list[tuple[int, ...]]

DEVICE = "cuda" if torch.backends.cuda.is_built() else "cpu"
LAYER = [(4096, 4096), (1024, 4096)] * 2 + [(14336, 4096)] * 2 + [(4096, 14336), (4096,), (4096,)]
LLAMA_3_8B: Shapes = [(128256, 4096), *LAYER * 32, (4096,), (128256, 4096)]
SMALL_MODEL: Shapes = [(512, 1024)] * 32
FAST_LINK, SLOW_LINK = 10e9, 200e6


def series(
    work: str, name: str, unit: str, trial: Callable[[], float], role: str = GPUWIRE
) -> Series:
    return Series(name, {"": lambda: Sample(trial())}, role != CEILING, unit, work, role)


class Cluster:
    """A trainer and its workers. Each step is checked, outside the time that it gives."""

    def __init__(self, shapes: Shapes, device: str, workers: int, rate: float = 0) -> None:
        self.nbytes = 2 * sum(map(math.prod, shapes))
        make_switch()
        self.hosts = [Host(partial(Member, n, device, shapes), n, rate) for n in range(workers + 1)]
        self.trainer, *self.workers = self.hosts
        self.folder = tempfile.TemporaryDirectory()
        self.joined = False

    def close(self) -> None:
        for host in self.hosts:
            host.close()
        self.folder.cleanup()

    def connect(self, transport: str = "auto") -> None:
        for host in self.hosts:
            host.call("connect", self.trainer.address, transport)

    def check(self) -> None:
        expected, *found = on_all(self.hosts, "digest")
        if any(digest != expected for digest in found):
            raise Failure("the weights arrived wrong")

    def step(self, how: str, pull_alone: bool = False) -> tuple[float, int, int]:
        """Seconds from publish to the end of the last pull, and the bytes of a worker and the trainer."""
        self.trainer.call("change", how)
        self.trainer.ask("publish")
        if pull_alone:
            on_all(self.workers, "await_version")
        pulls = on_all(self.workers, "pull")
        began = self.trainer.answer()[0]
        self.check()
        began = pulls[0][0] if pull_alone else began
        sent = sum(fetched - relayed for _, _, fetched, relayed in pulls)
        return max(pull[1] for pull in pulls) - began, pulls[0][2], sent

    def plain(self) -> float:
        seconds: float = self.workers[0].call("pull_plain")
        self.check()
        return seconds

    def broadcast(self, backend: str, piece_bytes: int) -> float:
        if not self.joined:
            on_all(self.hosts, "join", f"{self.folder.name}/store", len(self.hosts))
        self.joined = True
        seconds: float = max(on_all(self.hosts, "broadcast", backend, piece_bytes))
        self.check()
        return seconds


@contextlib.contextmanager
def link(shapes: Shapes) -> Iterator[Suite]:
    """What fills the link for the whole model's time is measured once."""
    with contextlib.closing(Cluster(shapes, DEVICE, 1, FAST_LINK)) as cluster:
        cluster.connect()
        cluster.trainer.call("expose")
        work, size = "10 Gb/s link", cluster.nbytes
        first = cluster.step("everything")[0]
        cluster.step("optimizer")
        whole = series(work, "the whole model", "MB", lambda: size / 1e6, CEILING)

        def megabytes(how: str) -> float:
            return cluster.step(how)[1] / 1e6

        fetched = {
            how: series(work, f"fetched, 1% changed: {how}", "MB", partial(megabytes, how))
            for how in ("optimizer", "random")
        }
        ours = series(
            work, "publish and pull, 1% changed", "s", lambda: cluster.step("optimizer")[0]
        )
        line = series(
            work, "the model at the link's rate", "s", lambda: 8 * size / FAST_LINK, CEILING
        )
        backends = {"nccl": 1 << 40, "gloo": 256 * MIB} if DEVICE == "cuda" else {"gloo": 16 * MIB}
        peers = [
            series(
                work,
                f"{name} broadcast",
                "s",
                functools.cache(partial(cluster.broadcast, name, piece)),
                PEER,
            )
            for name, piece in backends.items()
        ]
        full = series(work, "publish and first pull", "s", lambda: first)
        plain = series(work, "a plain pull", "s", functools.cache(cluster.plain))
        yield Suite(
            [
                Row(
                    fetched["optimizer"].name,
                    "<= 1/100 of the model",
                    fetched["optimizer"],
                    1 / 100,
                    [whole],
                ),
                Row(
                    fetched["random"].name,
                    "<= 1/50 of the model",
                    fetched["random"],
                    1 / 50,
                    [whole],
                ),
                *(
                    Row(ours.name, f"<= 1/50 of {each.name}", ours, 1 / 50, [each])
                    for each in (line, *peers)
                ),
                Row(full.name, ">= 0.9x a plain pull's rate", full, 1 / 0.9, [plain]),
            ]
        )


@contextlib.contextmanager
def loopback(shapes: Shapes, transport: str) -> Iterator[Suite]:
    with contextlib.closing(Cluster(shapes, DEVICE, 1)) as cluster:
        cluster.connect(transport)
        cluster.trainer.call("expose")
        for _ in range(2):
            cluster.step("everything")
        cluster.plain()
        pull = series(
            transport,
            "a pull, everything changed",
            "s",
            lambda: cluster.step("everything", True)[0],
        )
        plain = series(transport, "a plain pull", "s", cluster.plain)
        delta = series(
            transport, "publish and pull, 1% changed", "s", lambda: cluster.step("optimizer")[0]
        )
        yield Suite(
            [
                Row(
                    f"{transport}: {pull.name}",
                    ">= 0.9x a plain pull's rate",
                    pull,
                    1 / 0.9,
                    [plain],
                )
            ],
            [pull, delta, plain],
        )


@contextlib.contextmanager
def trainer(shapes: Shapes) -> Iterator[Suite]:
    with contextlib.closing(Cluster(shapes, DEVICE, 1)) as cluster:
        alone, worker = cluster.hosts
        cluster.connect("tcp")

        def gpu_bytes() -> int:
            """Each process reads the whole GPU's use, so both must have emptied their caches."""
            worker.call("used")
            return int(alone.call("used")[0])

        used = [gpu_bytes()]
        alone.call("publish")
        used.append(gpu_bytes())
        worker.call("pull")
        cluster.step("optimizer")
        used.append(gpu_bytes())

        def held(how: str) -> float:
            alone.call("change", how)
            return 1e3 * float(alone.call("held_for", "publish"))

        work = "the trainer's stream is held"
        copy = series(
            work, "a device copy", "ms", lambda: 1e3 * alone.call("held_for", "copy"), CEILING
        )
        ours = [
            series(work, f"publish: {how}", "ms", partial(held, how))
            for how in ("optimizer", "everything")
        ]
        shown = [
            series(work, "the call itself", "ms", lambda: 1e3 * alone.call("publish")[1]),
            series("GPU memory", "the model", "MB", lambda: cluster.nbytes / 1e6, CEILING),
            series("GPU memory", "more at the trainer", "MB", lambda: (used[1] - used[0]) / 1e6),
            series(
                "GPU memory", "more once a worker pulls", "MB", lambda: (used[2] - used[1]) / 1e6
            ),
        ]
        rows = [Row(each.name, "<= 2x a device copy", each, 2, [copy]) for each in ours]
        yield Suite(rows, [*ours, copy, *shown])


@contextlib.contextmanager
def many(shrink: int) -> Iterator[Suite]:
    def contenders(cluster: Cluster, count: int) -> list[Series]:
        cluster.connect()
        on_all(cluster.hosts, "change", "optimizer")  # so that PyTorch's own growth is not counted
        on_all(cluster.hosts, "digest")
        before = sum(used[1] for used in on_all(cluster.hosts, "used"))
        work, first = f"{count:,} tensors of 32 KiB", cluster.step("everything")[0]

        def growth() -> float:
            return float(sum(used[1] for used in on_all(cluster.hosts, "used")) - before) / 1e6

        return [
            series(work, "publish and first pull", "s", lambda: first),
            series(work, "publish and pull, 1% changed", "s", lambda: cluster.step("optimizer")[0]),
            series(work, "host memory of both", "MB", growth),
        ]

    with contextlib.ExitStack() as stack:
        few, more = (
            contenders(
                stack.enter_context(contextlib.closing(Cluster([(64, 256)] * count, DEVICE, 1))),
                count,
            )
            for count in (14_000 // shrink, 140_000 // shrink)
        )
        yield Suite(
            [
                Row(f"{b.work}: {b.name}", "<= 12x a tenth as many", b, 12, [a])
                for a, b in zip(few, more)
            ]
        )


@contextlib.contextmanager
def fanout(shrink: int) -> Iterator[Suite]:
    """In host memory, since so many processes would take turns on one GPU."""

    def start(count: int) -> Cluster:
        cluster = Cluster(SMALL_MODEL[::shrink], "cpu", count, SLOW_LINK)
        stack.enter_context(contextlib.closing(cluster)).connect()
        cluster.step("everything")
        return cluster

    def step(cluster: Cluster) -> Sample:
        seconds, _, sent = cluster.step("everything")
        return Sample(seconds, {"copies_from_the_trainer": sent / cluster.nbytes})

    with contextlib.ExitStack() as stack:
        ours, shown = {}, []
        for count in (1, 8, 32):
            cluster, work = start(count), f"{count} on links of 200 Mb/s"
            ours[count] = Series("publish and pull", {"": partial(step, cluster)}, True, "s", work)
            gloo = functools.cache(partial(cluster.broadcast, "gloo", MIB))
            shown += [ours[count], series(work, "gloo broadcast", "s", gloo, PEER)]
        bounds = {8: 1.3, 32: 1.6}
        yield Suite(
            [
                Row(ours[n].work, f"<= {bound}x one", ours[n], bound, [ours[1]])
                for n, bound in bounds.items()
            ],
            shown,
        )


def main() -> int:
    names = ("link", "local", "tcp", "trainer", "many", "fanout")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(names)}")
    parser.add_argument("--build", type=Path, metavar="DIR", default=BENCH.parent / "build")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every sample there")
    parser.add_argument("--repeats", type=int, metavar="N", default=3, help="default: 3")
    parser.add_argument("--shrink", type=int, metavar="N", default=1, help="for a quick trial")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"there is no suite {min(unknown)!r}")
    shapes = [(max(4, rows // options.shrink // 4 * 4), *rest) for rows, *rest in LLAMA_3_8B]
    suites = {
        "link": partial(link, shapes),
        "local": partial(loopback, shapes, "local"),
        "tcp": partial(loopback, shapes, "tcp"),
        "trainer": partial(trainer, shapes),
        "many": partial(many, options.shrink),
        "fanout": partial(fanout, options.shrink),
    }

    results = {}
    os.environ["GPUWIRE_KEY"] = secrets.token_hex(16)
    machine = Machine(options.build.resolve(), {}, options.repeats, None).describe()
    for name in options.suites or names:
        with suites[name]() as suite:
            results[name] = measure(suite.rows, options.repeats, lambda _: None, suite.series)
        results[name] |= {"machine": machine, "repeats": options.repeats}
        print(report.render_suite(name, results[name]), flush=True)
        if options.json:
            options.json.write_text(json.dumps({"suites": results}, indent=2) + "\n")
    return int(any(row["verdict"] != MET for each in results.values() for row in each["rows"]))


if __name__ == "__main__":
    sys.exit(main())
