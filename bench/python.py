#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Measures the Python package against the C library, and a weight pull against NCCL, in one run.

It needs a GPU, and a Python with PyTorch and gpuwire. The exit status is that of run.py.
"""

import argparse
import contextlib
import importlib.util
import json
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from harness import children, own, report
from harness.machine import BENCH, Machine
from harness.model import GPUWIRE, MET, NOT_RUN, PEER, Absent, Row, Sample, Series, Suite, measure
from harness.peers import NCCL_SOCKETS, NCCL_TUNING
from harness.work import KIB, LOCAL, TCP, Work, contiguous, layout, scattered, small_get
from harness.workers import START_LIMIT_S, Worker, read_object

WEIGHTS = "GPU to GPU over TCP, the 290 tensors of a model"
CHANNELS = {"NCCL_NCHANNELS_PER_NET_PEER": "8", "NCCL_MIN_P2P_NCHANNELS": "8"}
NCCL_TUNINGS = {
    "8 threads, 8 MiB chunks": NCCL_TUNING,
    "8 threads, 8 MiB chunks, 8 channels": NCCL_TUNING | CHANNELS,
}
NCCL_WAYS = ("a send each", "batch_isend_irecv", "packed into one")


def worker(machine: Machine, way: str, settings: Mapping[str, str]) -> Worker:
    def launch(stack: contextlib.ExitStack) -> tuple[list[children.Child], Callable[[], object]]:
        machine.require("cuda")
        if not all(map(importlib.util.find_spec, ("torch", "gpuwire"))):
            raise Absent(f"{Path(sys.executable).name} lacks PyTorch or gpuwire")
        store = Path(stack.enter_context(tempfile.TemporaryDirectory()), "store")
        command: children.Command = [sys.executable, "-B", BENCH / "python_worker.py", way, store]
        env = children.environment("NCCL_") | dict(settings)
        child = stack.enter_context(children.start(command, START_LIMIT_S, env))
        return [child], partial(read_object, child)

    return machine.worker((way, *settings.items()), Worker(launch, spins=way == "nccl"))


def from_c(machine: Machine, work: Work, stream: bool = False) -> Series:
    tool = own.gpuwire_worker(machine, work.link)

    def trial() -> Sample:
        return work.sample(tool.ask({**work.job.fields(), "after": stream}))

    return work.series("C, stream given" if stream else "C", GPUWIRE, {"": trial})


def from_python(machine: Machine, work: Work, after: str = "current", **changes: str) -> Series:
    tool = worker(machine, work.link.transport, {})

    def trial() -> Sample:
        return work.sample(tool.ask({**work.job.fields(), "after": after, **changes}))

    name = {"current": "Python", "given": "Python, stream given", "none": "Python, no stream"}
    return work.series(", ".join((name[after], *changes.values())), GPUWIRE, {"": trial})


def added(name: str, slower: Series, base: Series) -> Series:
    """Both come earlier in the same round."""

    def trial() -> Sample:
        if slower.problem or base.problem:
            raise Absent("one of its two series has no figure")
        return Sample(max(0, slower.samples[-1].value - base.samples[-1].value))

    return Series(name, {"": trial}, checks_data=True, unit="us", work=base.work)


def weight_pull(machine: Machine) -> list[Series]:
    def trial(tool: Worker, way: str) -> Sample:
        result = tool.ask({"weights": way, "bytes": 4 * machine.transfer_bytes})
        return Sample(result["gb_per_s"], result)

    tcp = worker(machine, "tcp", {})
    ours = [
        Series(f"Python, {way}", {"": partial(trial, tcp, way)}, True, work=WEIGHTS)
        for way in ("prepared", "with lookup and registration")
    ]
    plain = partial(trial, worker(machine, "tcp", {"GPUWIRE_PLAINTEXT": "1"}), "prepared")
    ours.append(Series("Python, prepared, plaintext", {"": plain}, True, work=WEIGHTS))

    def nccl(name: str, ways: Sequence[str], tunings: Mapping[str, Mapping[str, str]]) -> Series:
        settings: dict[str, Callable[[], Sample]] = {
            f"{way}; {label}": partial(
                trial, worker(machine, "nccl", {**NCCL_SOCKETS, **tuning}), way
            )
            for label, tuning in tunings.items()
            for way in ways
        }
        return Series(f"NCCL sockets, {name}", settings, True, work=WEIGHTS, role=PEER)

    return [
        *ours,
        nccl("defaults", NCCL_WAYS, {"defaults": {}}),
        nccl("tuned", NCCL_WAYS[:-1], NCCL_TUNINGS),
        nccl("tuned and packed", NCCL_WAYS[-1:], NCCL_TUNINGS),
    ]


def targets(machine: Machine) -> Suite:
    size = machine.transfer_bytes
    rows, shown = [], []
    for link in (LOCAL, TCP):
        for work in (contiguous(link, size), scattered(link, size, 16 * KIB)):
            shown += [from_c(machine, work), from_python(machine, work)]
            rows.append(Row(work.title, ">= 0.95x C", shown[-1], 0.95, [shown[-2]]))
    shown += [each(machine, layout(LOCAL, size)) for each in (from_c, from_python)]

    get = small_get(LOCAL)
    base, given = from_c(machine, get, stream=True), from_python(machine, get, "given")
    shown += [base, given, added("added by Python, stream given", given, base)]
    rows.append(Row(f"{get.title}, stream given", "<= 5 us added to C", shown[-1], 5))
    shown += [from_c(machine, get), from_python(machine, get, "none"), from_python(machine, get)]
    shown += [from_python(machine, get, "given", posting=how) for how in ("unprepared", "tensor")]

    prepared, unprepared, plaintext, *nccl = weight_pull(machine)
    rows += [Row(WEIGHTS, f">= 4x {each.name}", prepared, 4, [each]) for each in nccl]
    return Suite(rows, [*shown, unprepared, plaintext])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, metavar="DIR", default=BENCH.parent / "build")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every sample there")
    parser.add_argument("--repeats", type=int, metavar="N", default=5, help="default: 5")
    parser.add_argument("--size", type=int, metavar="BYTES", help="for a quick trial")
    options = parser.parse_args()
    if not (options.build / "gpuwire").is_file():
        parser.error(f"there is no gpuwire in {options.build}; build it, or give --build")

    with contextlib.closing(
        Machine(options.build.resolve(), {}, options.repeats, options.size)
    ) as machine:
        suite = targets(machine)
        machine.start_workers()
        results = measure(suite.rows, options.repeats, lambda _: None, suite.series)
        results |= {"machine": machine.describe(), "repeats": options.repeats}
    if options.json:
        options.json.write_text(json.dumps({"suites": {"python": results}}, indent=2) + "\n")
    print(report.render_suite("python", results))
    verdicts = {row["verdict"] for row in results["rows"]} - {MET}
    return 77 if verdicts == {NOT_RUN} else 1 if verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
