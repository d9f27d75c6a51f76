# SPDX-License-Identifier: Apache-2.0
"""Finds the changes to PyTorch modules that no hook or dict watcher reports."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Iterator
from typing import Protocol

from . import _native

_PERIOD_S = 0.1
# The thread holds the GIL, so with many tensors it polls less often.
_MOST_LOAD = 0.005


class Polled(Protocol):
    def changes(self) -> set[int]: ...

    def check(self) -> None: ...

    def make_stale(self) -> None: ...


class Poller:
    """One for a node. Its thread starts only if there is something to poll, and ends with the node."""

    def __init__(self, node: _native.Handle) -> None:
        self._node, self._started = node, threading.Lock()
        # Unlike a WeakSet, it can be listed while another thread adds.
        self._polled: weakref.WeakValueDictionary[int, Polled] = weakref.WeakValueDictionary()

    def add(self, polled: Polled) -> None:
        self._polled[id(polled)] = polled
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._run, name="gpuwire-modules", daemon=True).start()

    def _each(self) -> Iterator[Polled]:
        return filter(None, (reference() for reference in self._polled.valuerefs()))

    def check(self) -> None:
        for polled in self._each() if self._polled else ():
            polled.check()

    def _poll(self, earlier: dict[int, set[int]]) -> dict[int, set[int]]:
        """A hook runs just before its write, so a change counts only when it is seen twice."""
        found = {}
        for polled in self._each():
            found[id(polled)] = polled.changes()
            if not found[id(polled)].isdisjoint(earlier.get(id(polled), ())):
                polled.make_stale()
        return found

    def _run(self) -> None:
        found: dict[int, set[int]] = {}
        while not _native.is_closed(self._node):
            begun = time.thread_time()
            found = self._poll(found)
            time.sleep(max(_PERIOD_S, (time.thread_time() - begun) / _MOST_LOAD))
