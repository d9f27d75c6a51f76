# SPDX-License-Identifier: Apache-2.0
"""Real vLLM servers on loopback, and the router's part in a hand-over."""

from __future__ import annotations

import contextlib
import http.client
import json
import multiprocessing
import os
import random
import re
import secrets
import signal
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from models import VOCABULARY

import gpuwire
from gpuwire.integrations.vllm.kv.ticket import (
    SECRET_PURPOSE,
    Identity,
    Media,
    digest_prompt,
    read_ticket,
    write_ticket,
)

LIMIT_S = 600  # only so that a hang ends
ENVIRONMENT = {
    "GPUWIRE_KEY": os.environ.setdefault("GPUWIRE_KEY", secrets.token_hex(16)),
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_SERVER_DEV_MODE": "1",  # for /sleep and /reset_prefix_cache
    "OMP_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
}
CPU_ENVIRONMENT = {"VLLM_TORCH_CPU": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
CPU_FLAGS = [
    *("--dtype=float32", "--enforce-eager", "--max-model-len=512", "--max-num-seqs=8"),
    *("--block-size=16", f"--kv-cache-memory-bytes={64 << 20}"),
    '--kernel-config={"enable_jit_warmup":false}',
]
FORKS = multiprocessing.get_context("forkserver")
PRELOADED = [
    *("vllm.entrypoints.cli.main", "vllm.entrypoints.cli.serve", "vllm.v1.engine.core"),
    *("vllm_torch_cpu.worker", "vllm_torch_cpu.attention", "vllm.v1.worker.cpu.model_runner"),
]
GIVEN_PORTS: set[int] = set()
FOR_A_DECODE = {"do_remote_decode": True, "do_remote_prefill": False}


class Failed(Exception):
    """The server answered with an error."""


def free_port() -> int:
    """One below the kernel's ephemeral ports, which any connection may take while a server starts."""
    while True:
        port = 10000 + secrets.randbelow(10000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in GIVEN_PORTS:
                GIVEN_PORTS.add(port)
                return port


def swap(
    params: Mapping[str, Any], prompt: list[int], image: str = "", end: int = 50
) -> dict[str, Any]:
    """Signs a prefill's parameters for another prompt, as only a key holder can.

    A decode that answers that prompt with the first one's tokens has used the prefill's blocks.
    With `image`, the tokens before `end` pass for its placeholders.
    """
    ticket = read_ticket(params)
    with gpuwire.Node(transport="tcp") as node:
        identity = Identity(ticket.prefill, params["tp_size"], node.secret(SECRET_PURPOSE).hex())
    digest = digest_prompt(prompt[: ticket.tokens], media=[(image, 0)] if image else [])
    swapped = ticket._replace(prompt=digest, media=Media(1, end) if image else ticket.media)
    return {**params, **write_ticket(swapped, identity, "swapped")}


def make_prompt(seed: int, length: int) -> list[int]:
    """All end alike: a decode computes the last token itself, even after a swapped prefill."""
    return [*random.Random(seed).choices(range(10, VOCABULARY), k=length - 1), 7]


def connector(role: str, policy: str = "fail", name: str = "GpuwireConnector", **extra: Any) -> str:
    config = {"kv_connector": name, "kv_role": role, "kv_load_failure_policy": policy}
    return f"--kv-transfer-config={json.dumps(config | {'kv_connector_extra_config': extra})}"


def import_once_for_the_cpu() -> None:
    """Servers are forked from one process that has imported vLLM, which takes most of a start."""
    os.environ.update(ENVIRONMENT | CPU_ENVIRONMENT)
    FORKS.set_forkserver_preload(PRELOADED)


def _serve(words: list[str], environment: Mapping[str, str], log: Path) -> None:
    os.setpgrp()
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(environment)
    from vllm.entrypoints.cli.main import main

    sys.argv = ["vllm", "serve", *words]
    main()


class Server:
    """Starts at once; `wait` until it is ready. Of two uses of a flag, the later counts."""

    def __init__(self, model: Path, log: Path, flags: Sequence[str], env: Mapping[str, str]):
        self.log, self.port = log, free_port()
        self._environment = ENVIRONMENT | dict(env)
        self._words = [
            *(str(model), "--served-model-name=m", "--skip-tokenizer-init"),
            *("--disable-uvicorn-access-log", "--host=127.0.0.1", f"--port={self.port}", *flags),
        ]
        log.write_text("")
        self.start()

    def start(self) -> None:
        process = FORKS.Process(target=_serve, args=(self._words, self._environment, self.log))
        process.start()
        self._process, self._group = process, process.pid

    def signal(self, number: int) -> None:
        """Reaches the engine and its workers too."""
        if self._group:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._group, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self._process.kill()  # it may not have made its group yet
        self._process.join()
        self._group = None

    def wait(self, limit: float = LIMIT_S) -> None:
        deadline = time.monotonic() + limit
        while True:
            with contextlib.suppress(OSError):
                self.call("/health", method="GET")
                return
            if not self._process.is_alive() or time.monotonic() > deadline:
                errors = "\n".join(self.logged(r".*(?:Error|Exception): .*")[-5:])
                raise Failed(f"{self.log} did not start:\n{errors}")
            time.sleep(0.2)

    def wait_until_empty(self) -> None:
        """Resets the prefix cache, which vLLM does only if no block is in use."""
        deadline = time.monotonic() + LIMIT_S / 10
        while not json.loads(self.call("/reset_prefix_cache"))["success"]:
            if time.monotonic() > deadline:
                raise Failed(f"{self.log.stem} has not freed every block")
            time.sleep(0.02)

    def logged(self, pattern: str) -> list[Any]:
        return re.findall(pattern, self.log.read_text(errors="replace"))

    def call(
        self, path: str, body: object = None, method: str = "POST", timeout: float = LIMIT_S
    ) -> str:
        """A timeout closes the connection, which aborts the request."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout)
        with contextlib.closing(connection):
            text = None if body is None else json.dumps(body)
            connection.request(method, path, text, {"content-type": "application/json"})
            response = connection.getresponse()
            answer = response.read().decode()
        if response.status != 200:
            raise Failed(f"{self.log.stem}: {response.status} {answer[:300]}")
        return answer

    def complete(self, prompt: list[int], timeout: float = LIMIT_S, **fields: Any) -> Any:
        """Unless `cache_salt` is given, nothing comes from the prefix cache."""
        body = {"model": "m", "prompt": prompt, "max_tokens": 4, "temperature": 0}
        body |= {"ignore_eos": True, "return_token_ids": True, "cache_salt": secrets.token_hex(8)}
        return json.loads(self.call("/v1/completions", body | fields, timeout=timeout))

    def answer(self, prompt: list[int], params: object = None, **fields: Any) -> list[int]:
        reply = self.complete(prompt, kv_transfer_params=params, **fields)
        return list(reply["choices"][0]["token_ids"])

    def prefill(self, prompt: list[int], **fields: Any) -> dict[str, Any]:
        reply = self.complete(prompt, kv_transfer_params=FOR_A_DECODE, **{"max_tokens": 1} | fields)
        return dict(reply["kv_transfer_params"])

    def metric(self, name: str, label: str = "") -> float:
        """The sum of the series whose labels contain that text."""
        found = re.findall(
            rf"^vllm:{name}{{(.*)}} (\S+)$", self.call("/metrics", None, "GET"), re.M
        )
        return sum(float(value) for labels, value in found if label in labels)
