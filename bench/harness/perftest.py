# SPDX-License-Identifier: Apache-2.0
"""`gpuwire bench` between two hosts, beside ib_write_bw and ib_read_bw on the same two ports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from . import children
from .model import CEILING, NOT_RUN, Absent, Json, Sample, Series, measure
from .peers import read_perftest
from .remote import LIMIT_S, Host, Pair

TOOLS = {"put": "ib_write_bw", "get": "ib_read_bw"}
QUEUE_PAIRS = (1, 4)
PAGE = 4096
LEAST_ITERATIONS = 5  # that perftest takes


@dataclass
class Comparison:
    pair: Pair
    device: str
    depth: int
    repeats: int
    gid: int | None
    tool_options: Sequence[str]  # for perftest at both ends

    def bench(self, title: str, rail: Json | None, *options: str) -> Series:
        """On that rail alone, or else on all."""
        near = [f"--rdma-devices={rail['device']}:{rail['port']}"] if rail else []
        far = [f"--rdma-devices={rail['remote_device']}:{rail['remote_port']}"] if rail else []

        def trial() -> Sample:
            words = (*self.pair.node(self.device), *near, f"--depth={self.depth}", *options)
            with self.pair.serve(self.device, *far) as address:
                result = self.pair.here.ask("bench", f"-a{address}", *words)
            return Sample(result["gb_per_s"], result)

        return Series("gpuwire", {"": trial}, checks_data=True, work=title)

    def port_options(self, host: Host, device: str, number: int) -> list[str]:
        options = ["-d", device, "-i", str(number)]
        for port in host.devices["rdma"]:
            if (port["device"], port["port"]) != (device, number):
                continue
            # With a GID, perftest would add a routing header that gpuwire does not.
            if port["fabric"] != "InfiniBand":
                options += ["-x", str(port["gid_index"] if self.gid is None else self.gid)]
        return options

    def memory_settings(self, tool: str) -> dict[str, list[str]]:
        """The ways in which both hosts' builds of the tool can reach the device."""
        kind, _, index = self.device.partition(":")
        use = f"--use_{kind}"
        ways = {"peer memory": [f"{use}={index}"], "dmabuf": [f"{use}={index}", f"{use}_dmabuf"]}
        for host in self.pair.hosts:
            usage = host.run("bash", "-c", f"! type {tool} &>/dev/null || {tool} --help; true")
            if not usage.strip():
                raise Absent(f"{host.name} has no {tool}; its package is perftest")
            if "Usage" not in usage:
                cause = usage.strip().splitlines()[-1]
                raise Absent(f"{tool} on {host.name} does not start: {cause}")
            if kind != "host" and f"{use}=" not in usage:
                raise Absent(f"{tool} on {host.name} was built without {use}")
            if f"{use}_dmabuf" not in usage:
                ways.pop("dmabuf", None)
        return {"": []} if kind == "host" else ways

    def run_tool(
        self, tool: str, rail: Json, port: str, subject: Series, queue_pairs: int, memory: list[str]
    ) -> Sample:
        """It moves as many messages as gpuwire did, which takes about a second."""
        if not subject.samples:
            raise Absent("gpuwire has no figure to compare it with")
        done = subject.samples[0].details
        count = max(LEAST_ITERATIONS, done["iterations"] // queue_pairs)
        pair = self.pair
        both: children.Command = [
            *(tool, "-s", done["bytes"], "-n", count, "-t", min(self.depth, count)),
            *("-q", queue_pairs, "-F", "-N", "-p", port),
            *memory,
            *self.tool_options,
            *["--ipv6-addr"] * (":" in pair.address),
        ]
        server = [*both, *self.port_options(pair.there, rail["remote_device"], rail["remote_port"])]
        client = [*both, *self.port_options(pair.here, rail["device"], rail["port"]), pair.address]
        output = children.run_pair(pair.there.command(server), client, LIMIT_S)
        return Sample(read_perftest(output, done["bytes"]))

    def rivals(self, op: str, rail: Json | None, port: str, subjects: list[Series]) -> list[Series]:
        tool = TOOLS[op]
        rivals = [
            Series(tool, {}, checks_data=False, work=it.work, role=CEILING) for it in subjects
        ]
        try:
            if self.pair.transport == "fabric":
                raise Absent("perftest does not drive libfabric")
            if not rail:
                raise Absent(f"gpuwire used {self.pair.transport}, and no RDMA port")
            ways = self.memory_settings(tool)
        except Absent as absent:
            for rival in rivals:
                rival.problem, rival.cause = NOT_RUN, str(absent)
            return rivals
        for rival, subject in zip(rivals, subjects, strict=True):
            rival.settings = {
                f"-q {count}, {way}".rstrip(", "): partial(
                    self.run_tool, tool, rail, port, subject, count, memory
                )
                for count in QUEUE_PAIRS
                for way, memory in ways.items()
            }
        return rivals

    def run(self, sizes: Sequence[str], announce: Callable[[str], None]) -> list[Json]:
        """Each row has gpuwire's series, and perftest's where it has a like for it."""
        pair = self.pair
        last = f"--size={sizes[-1]}"
        # Once that server has gone, its port is one that is known to be free there.
        with pair.serve(self.device) as address:
            probe = pair.here.ask("ping", *pair.node(self.device), f"-a{address}", last)
        port = address.rpartition(":")[2]
        rail = max(probe["rails"], key=lambda it: it["bytes"], default=None)
        scattered = f"--segments={max(1, probe['bytes'] // PAGE)}"

        rows: list[tuple[Series, Series | None]] = []
        for op in TOOLS:
            title, flag = f"{self.device}, {op}", f"--op={op}"
            subjects = [self.bench(f"{title}, {it}", rail, flag, f"--size={it}") for it in sizes]
            rows += zip(subjects, self.rivals(op, rail, port, subjects), strict=True)
            title += f", {sizes[-1]}"
            rows += [(self.bench(f"{title}, in 4K pages", rail, flag, last, scattered), None)]
            if len(probe["rails"]) > 1:
                rows += [(self.bench(f"{title}, all rails", None, flag, last), None)]
        measure([], self.repeats, announce, [it for row in rows for it in row if it])
        return [
            {"gpuwire": subject.to_json(), "perftest": rival.to_json() if rival else None}
            for subject, rival in rows
        ]
