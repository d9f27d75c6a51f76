#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Measures models of many tensors, and slices of KV caches, beside the limits and PyTorch's IPC.

It needs a GPU of 64 GB, and a Python with PyTorch and gpuwire. The exit status is that of run.py.
"""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from harness import children, report
from harness.machine import BENCH, Machine
from harness.model import CEILING, GPUWIRE, MET, PEER, Json, Row, Sample, Series, measure
from harness.work import KIB, MIB
from harness.workers import START_LIMIT_S, Worker, read_object

NAMES = {
    "local": "same host",
    "tcp": "TCP",
    "plaintext": "TCP, plaintext",
    "torch": "PyTorch CUDA IPC",
    "device": "a device copy",
    "from host": "the bus, to the GPU",
    "to host": "the bus, to the host",
}
TCP_LINKS = ("tcp", "plaintext")
MANY = 18_432
# Counts and lengths, in bfloat16.
LLAMA_3_8B = [[2, 1_050_673_152], [64, 32 * MIB], [64, 8 * MIB], [96, 112 * MIB], [65, 8 * KIB]]


def start_worker(settings: Mapping[str, str]) -> Worker:
    def launch(stack: contextlib.ExitStack) -> tuple[list[children.Child], Callable[[], object]]:
        command: children.Command = [sys.executable, "-B", BENCH / "shapes_worker.py"]
        env = children.environment("PYTORCH_") | dict(settings)
        child = stack.enter_context(children.start(command, START_LIMIT_S, env))
        return [child], partial(read_object, child)

    return Worker(launch, spins=False)


class Bench:
    def __init__(self, usual: Worker, shrink: int) -> None:
        self.usual, self.shrink = usual, shrink

    def series(self, work: str, link: str, job: Json, worker: Worker | None = None) -> Series:
        cold = job["do"] == "cold"

        def trial() -> Sample:
            result = (worker or self.usual).ask({**job, "link": link})
            seconds = result["seconds"]
            return Sample(seconds * 1e3 if cold else result["bytes"] / seconds / 1e9, result)

        role = GPUWIRE if link in ("local", *TCP_LINKS) else PEER if link == "torch" else CEILING
        unit = "ms" if cold else "GB/s"
        return Series(NAMES[link], {"": trial}, role != CEILING, unit, work, role)

    def tensors(self) -> list[Row]:
        count = MANY // self.shrink
        job, work = {"do": "pull", "sizes": [[count, 256 * KIB]]}, f"{count:,} tensors of 256 KiB"
        piece = job | {"do": "piece", "bytes": count * 256 * KIB}
        local, whole = self.series(work, "local", job), "the same bytes in one piece"
        rows = [
            Row(work, ">= 0.75x a device copy", local, 0.75, [self.series(whole, "device", piece)]),
            Row(work, ">= PyTorch", local, 1, [self.series(work, "torch", job)]),
        ]
        for link in TCP_LINKS:
            ours, limit = self.series(work, link, job), self.series(whole, link, piece)
            rows.append(Row(f"{work}, {NAMES[link]}", ">= 0.85x one piece", ours, 0.85, [limit]))
        return rows

    def model(self) -> list[Row]:
        job = {"do": "pull", "sizes": [[n, size // self.shrink] for n, size in LLAMA_3_8B]}
        work = "Llama-3-8B's 291 tensors"
        ours, theirs = (self.series(work, link, job) for link in ("local", "torch"))
        return [Row(work, ">= PyTorch", ours, 1, [theirs])]

    def cold(self, worker: Worker, label: str) -> list[Row]:
        def series(count: int) -> Series:
            work = f"lookup, prepare and first pull of {count:,} tensors of 256 KiB{label}"
            return self.series(work, "local", {"do": "cold", "sizes": [[count, 256 * KIB]]}, worker)

        few, many = series(MANY // self.shrink // 10), series(MANY // self.shrink)
        return [
            Row(many.work, "<= 12x a tenth as many", many, 12, [few]),
            Row(many.work, "<= 1 s", many, 1000),
        ]

    def kv(self) -> list[Row]:
        cache = {"sizes": [[64, 16 * MIB]]}

        def series(link: str, tokens: int, heads: int = 8) -> Series:
            work = f"KV cache, 64 tensors, {tokens:,} tokens, {heads} heads of 8"
            return self.series(
                work, link, cache | {"do": "kv", "pages": tokens // 16, "heads": heads}
            )

        rows, sliced = [], {link: series(link, 2048, 2) for link in ("local", *TCP_LINKS)}
        for link, ours in sliced.items():
            work, whole = f"{ours.work}, {NAMES[link]}", series(link, 512)
            rows.append(Row(work, "<= 1.5x the time of whole pages", ours, 1 / 1.5, [whole]))
        for link in TCP_LINKS:
            piece = self.series(
                "16 MiB in one piece", link, cache | {"do": "piece", "bytes": 16 * MIB}
            )
            ours = series(link, 128)
            work = f"{ours.work}, {NAMES[link]}"
            rows.append(Row(work, "<= 1.3x the time of one piece", ours, 1 / 1.3, [piece]))
        for tokens, heads in ((2048, 2), (2048, 8), (128, 8)):
            ours = sliced["local"] if heads == 2 else series("local", tokens)
            rows.append(Row(ours.work, ">= PyTorch", ours, 1, [series("torch", tokens, heads)]))
        return rows

    def host(self) -> list[Row]:
        size, rows = 1024 * MIB // self.shrink, []
        for do, bus, way in (("pull", "from host", "from"), ("push", "to host", "to")):
            job: Json = {"do": do, "sizes": [[1, size]], "pinned": True, "bytes": size}
            work = f"{size // MIB} MiB {way} another process's pinned memory"
            limit = self.series(work, bus, job | {"do": "piece"})
            rows.append(Row(work, ">= 0.7x the bus", self.series(work, "local", job), 0.7, [limit]))
        return rows


def main() -> int:
    usual = start_worker({})
    expandable = start_worker({"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    suites: dict[str, Callable[[Bench], list[Row]]] = {
        "kv": Bench.kv,
        "host": Bench.host,
        "tensors": Bench.tensors,
        "cold": lambda bench: bench.cold(usual, ""),
        "expandable": lambda bench: bench.cold(expandable, ", expandable segments"),
        "model": Bench.model,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(suites)}")
    parser.add_argument("--build", type=Path, metavar="DIR", default=BENCH.parent / "build")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every sample there")
    parser.add_argument("--repeats", type=int, metavar="N", default=3, help="default: 3")
    parser.add_argument("--shrink", type=int, metavar="N", default=1, help="for a quick trial")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"there is no suite {min(unknown)!r}")

    results = {}
    machine = Machine(options.build.resolve(), {}, options.repeats, None).describe()
    with contextlib.closing(usual), contextlib.closing(expandable):
        for name in options.suites or suites:
            rows = suites[name](Bench(usual, options.shrink))
            results[name] = measure(rows, options.repeats, lambda _: None)
            results[name] |= {"machine": machine, "repeats": options.repeats}
            print(report.render_suite(name, results[name]), flush=True)
            if options.json:
                options.json.write_text(json.dumps({"suites": results}, indent=2) + "\n")
    return int(any(row["verdict"] != MET for each in results.values() for row in each["rows"]))


if __name__ == "__main__":
    sys.exit(main())
