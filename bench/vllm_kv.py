# SPDX-License-Identifier: Apache-2.0
"""GpuwireConnector beside NixlConnector, in real vLLM servers that share one GPU.

It needs vLLM, NIXL, this package and 120 GiB of GPU memory. Arguments after -- go to each server.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

BENCH = Path(__file__).resolve().parent
sys.path.append(str(BENCH.parent / "tests/engines/vllm"))

from models import DENSE, make_model  # noqa: E402
from servers import Failed, Server, connector, free_port, make_prompt, swap  # noqa: E402

# The cache of Llama 3 8B, 128 KiB a token, behind small matrices.
MODEL = DENSE | {"num_hidden_layers": 32, "num_attention_heads": 16, "num_key_value_heads": 8}
MODEL |= {"head_dim": 128, "hidden_size": 512, "intermediate_size": 1024}
SIZES, CROWD = (2048, 8192), 16
LONGEST = max(SIZES) + 256
REQUEST_BYTES = LONGEST * 32 * 8 * 2 * 128 * 2
FLAGS = [
    *("--dtype=bfloat16", "--block-size=16", f"--max-num-seqs={CROWD}"),
    *(f"--max-model-len={LONGEST}", f"--max-num-batched-tokens={LONGEST}"),
    *("--worker-cls=vllm_hooks.Worker", "--scheduler-cls=vllm_hooks.Scheduler"),
]
UCX = {
    "UCX_NET_DEVICES": "lo",
    "UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on",  # or it reads over TCP where it sees no NVLink
    "UCX_CUDA_IPC_MAX_POLL": "256",
    "UCX_TCP_TX_SEG_SIZE": "4m",
    "UCX_TCP_RX_SEG_SIZE": "4m",
    "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
}
UCX_TCP = {"UCX_TLS": "tcp,cuda_copy,self"}
# With all layers of a block side by side, NIXL needs one descriptor a block, not one a layer.
BY_BLOCK = {"VLLM_KV_CACHE_LAYOUT": "BLHNC"}
NIXL, NIXL_TUNED = {"name": "NixlConnector"}, {"name": "NixlConnector", "num_threads": 0}


class Engine(NamedTuple):
    prefill: str | None  # that a decode reads from
    requests: int  # that its cache must hold
    options: Mapping[str, Any]
    environment: Mapping[str, str] = {}
    extensible: bool = False  # vLLM's default cache, which it turns off for NIXL on one host


ENGINES = {
    "gpuwire prefill": Engine(None, 2, {}, extensible=True),
    "NIXL prefill": Engine(None, 2, NIXL, UCX),
    "NIXL BLHNC prefill": Engine(None, 2, NIXL_TUNED, UCX | BY_BLOCK),
    "gpuwire": Engine("gpuwire prefill", CROWD, {}, extensible=True),
    "NIXL": Engine("NIXL prefill", CROWD, NIXL, UCX),
    "NIXL BLHNC": Engine("NIXL BLHNC prefill", CROWD, NIXL_TUNED, UCX | BY_BLOCK),
    "gpuwire TCP": Engine("gpuwire prefill", CROWD, {"transport": "tcp"}),
    "NIXL TCP": Engine("NIXL prefill", 2, NIXL, UCX | UCX_TCP),
    "NIXL BLHNC TCP": Engine("NIXL BLHNC prefill", CROWD, NIXL_TUNED, UCX | BY_BLOCK | UCX_TCP),
}


def start(name: str, engine: Engine, folder: Path, logs: Path, flags: Sequence[str]) -> Server:
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    nbytes = engine.requests * REQUEST_BYTES
    share = (nbytes + (4 << 30)) / (int(subprocess.check_output(query)) << 20)
    role = "kv_consumer" if engine.prefill else "kv_producer"
    own = [connector(role, **engine.options), f"--gpu-memory-utilization={share:.3f}"]
    own += [] if engine.extensible else [f"--kv-cache-memory-bytes={nbytes}"]
    environment = {
        "BENCH_FOLDER": str(folder),
        "VLLM_NIXL_SIDE_CHANNEL_PORT": str(free_port()),
        **engine.environment,
    }
    log = logs / f"{name.replace(' ', '-')}.log"
    return Server(folder / "model", log, [*FLAGS, *own, *flags], environment)


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.1f} ({min(values):.1f}-{max(values):.1f})"


class Bench:
    def __init__(self, folder: Path, servers: Mapping[str, Server]) -> None:
        self.folder, self.servers = folder, servers
        self.decodes = {name: prefill for name in servers if (prefill := ENGINES[name].prefill)}
        self.seeds, self.good = itertools.count(), True

    @contextlib.contextmanager
    def trying(self, name: str) -> Iterator[None]:
        """A contender that fails or answers wrongly is left out from then on."""
        try:
            yield
        except (Failed, OSError) as error:
            print(f"{name} FAILED: {error}", flush=True)
            self.good = False
            self.decodes.pop(name, None)

    def check(self, name: str, limit: float) -> None:
        """The control: the decode is sent another prompt, and must answer the prefill's."""
        prefill, decode = self.servers[self.decodes[name]], self.servers[name]
        prefill.wait(limit)
        decode.wait(limit)
        prompt, other = (make_prompt(next(self.seeds), 257) for _ in range(2))
        params = prefill.prefill(prompt, cache_salt="check", timeout=60)
        if "gpuwire" in name:
            params = swap(params, other)
        # In bfloat16 only a prefix hit on 16n+1 tokens rounds as a decode does.
        expected = prefill.answer(prompt, cache_salt="check")
        if decode.answer(other, params, timeout=60) != expected or decode.answer(other) == expected:
            raise Failed("its tokens are not the prefill's")

    def hand_over(self, name: str, prompt: list[int], crowd: int) -> list[tuple[float, float]]:
        """Gives each request's hand-over time and time to its first token at the decode, in ms.

        The requests share their blocks at the prefill, but not at the decode.
        """
        prefill, decode = self.servers[self.decodes[name]], self.servers[name]
        one: dict[str, Any] = {"max_tokens": 1, "timeout": 30}

        def ask(params: object, salt: str) -> float:
            began = time.perf_counter()
            decode.answer(prompt, params, cache_salt=salt, **one)
            return 1e3 * (time.perf_counter() - began)

        decode.wait_until_empty()
        salts = [secrets.token_hex(8) for _ in range(crowd)]
        with ThreadPoolExecutor(crowd) as pool:
            tickets = list(pool.map(lambda _: prefill.prefill(prompt, cache_salt="p"), salts))
            first_tokens = list(pool.map(ask, tickets, salts))
        hand_overs = map(float, decode.logged(r"HAND-OVER (\S+)")[-crowd:])
        # A prefix hit on the blocks that came, outside the timed part.
        answer = decode.answer(prompt, cache_salt=secrets.choice(salts), **one)
        if answer != prefill.answer(prompt, cache_salt="p", **one):
            raise Failed("its token is not the prefill's")
        return list(zip(hand_overs, first_tokens))

    def measure(self, pool: str, size: int, crowd: int, rounds: int) -> None:
        """The contenders take turns, with a new prompt in each round, after one that warms up."""
        (self.folder / "pool").write_text(pool)
        times: dict[str, list[tuple[float, float]]] = {}
        for turn in range(-1, rounds):
            prompt = make_prompt(next(self.seeds), size + 1)
            for prefill in map(self.servers.__getitem__, set(self.decodes.values())):
                prefill.wait_until_empty()
                prefill.answer(prompt, max_tokens=1, cache_salt="p")
            for name in [name for name in self.decodes if ENGINES[name].requests >= crowd]:
                with self.trying(name):
                    found = self.hand_over(name, prompt, crowd)
                    times.setdefault(name, []).extend(found if turn >= 0 else [])
        print(
            f"{size} tokens, {pool} pool, {crowd} at a time; ms, median (range) of {rounds} rounds"
        )
        for name in filter(self.decodes.__contains__, times):
            hand_over, first = map(spread, zip(*times[name]))
            print(f"  {name:15} hand-over {hand_over:26} first token {first}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="alone; a crowd has half as many")
    parser.add_argument("--only", choices=("local", "tcp"), help="default: both transports")
    parser.add_argument("--logs", type=Path, help="a folder in which to keep the servers' logs")
    parser.add_argument("--start-limit", type=float, default=600, help="in seconds")
    parser.add_argument("flags", nargs="*", help="more flags for vllm serve")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        logs = arguments.logs or folder
        logs.mkdir(parents=True, exist_ok=True)
        make_model(folder / "model", MODEL)
        servers, deadline = {}, time.monotonic() + arguments.start_limit
        for name, engine in ENGINES.items():
            transport = "tcp" if name.endswith("TCP") else "local"
            if engine.prefill and arguments.only not in (None, transport):
                continue
            servers[name] = start(name, engine, folder, logs, arguments.flags)
            stack.callback(servers[name].kill)
        bench = Bench(folder, servers)

        def check(name: str) -> None:
            with bench.trying(name):
                bench.check(name, deadline - time.monotonic())
                print(name, "gives the prefill's tokens", *servers[name].logged(r" over (\w+, .*)"))

        with ThreadPoolExecutor(len(ENGINES)) as pool:
            list(pool.map(check, list(bench.decodes)))
        for order, crowd in (("shuffled", 1), ("fresh", 1), ("shuffled", CROWD)):
            for size in SIZES:
                rounds = max(1, arguments.rounds // 2) if crowd > 1 else arguments.rounds
                bench.measure(order, size, crowd, rounds)
        return 0 if bench.good else 1


if __name__ == "__main__":
    sys.exit(main())
