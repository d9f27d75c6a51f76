# SPDX-License-Identifier: Apache-2.0
"""A running replica's publisher, from which new replicas start."""

from __future__ import annotations

import contextlib
import functools
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .... import Job, Node
from .. import LOGGER
from .options import Options
from .ranks import Ranks

# Every load passes through one of these methods of the model. vLLM calls the second if it exists.
_LOADS = ("load_weights", "process_weights_after_loading")


def _meeting_place(address: str) -> str:
    """A free port on the host of that address."""
    host = address.rpartition(":")[0]
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host.strip("[]"), 0), family=family) as reserved:
        return f"{host}:{reserved.getsockname()[1]}"


def _join(node: Node, ranks: Ranks) -> Job:
    root = ranks.together(lambda: _meeting_place(str(node.address)))[0]
    return node.join(root=root, rank=ranks.rank, ranks=ranks.size)


class Offer:
    """Each rank publishes what it has just pulled, so a new replica may have other ranks."""

    def __init__(self, options: Options, ranks: Ranks, port: int) -> None:
        self._ranks, self._name, self._version = ranks, options.name, 0
        self._is_updating = False
        self._node = node = Node(**options.node)
        ranks.together(lambda: node.listen(ranks.address(0 if ranks.rank else port)))
        job = _join(node, ranks) if ranks.size > 1 else None
        self._publisher = node.publisher(options.name, job=job, snapshot="host")

    def publish(self, tensors: Mapping[str, object]) -> None:
        """A failure ends the offer, which would be out of date. Only the first one raises."""
        if any(self._ranks.together(lambda: self._publisher.closed)):
            return self.close()
        try:
            self._version = self._ranks.together(lambda: self._publisher.publish(tensors))[0]
        except Exception as error:
            self.close()
            if not self._version:
                raise
            LOGGER.error("This replica no longer serves its weights: %s", error)
        else:
            if self._version == 1 and self._ranks.rank == 0:
                LOGGER.info("New replicas can load %r from %s", self._name, self._node.address)

    def watch(self, model: Any) -> None:
        """From now on, a load that is not within `updating` ends the offer."""
        for name in _LOADS:
            setattr(model, name, self._watched(getattr(model, name, lambda: None)))

    def _watched(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            if not self._is_updating and not self._publisher.closed:
                self.close()
                LOGGER.error(
                    "This replica no longer serves its weights: it was given new ones other than"
                    " through gpuwire"
                )
            return method(*arguments, **keywords)

        return watched

    @contextlib.contextmanager
    def updating(self) -> Iterator[None]:
        self._is_updating = True
        try:
            yield
        finally:
            self._is_updating = False

    def close(self) -> None:
        self._publisher.close()
        self._node.close()
