# SPDX-License-Identifier: Apache-2.0
"""What a node's names stand for, so that what loses its name to `replace` can be closed."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from . import _native
from ._errors import BusyError
from ._time import SLICE_MS


class Names:
    """It has handles only: a Region would keep its node from closing when it is dropped."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._handles: dict[str, list[_native.Handle]] = {}
        self._replaced: list[_native.Handle] = []  # withdrawn, but still in use

    def give(
        self, name: str, handles: list[_native.Handle], replace: bool, expose: Callable[[], None]
    ) -> None:
        with self._lock:  # or of two that replace at once, the winner could be closed
            expose()
            earlier, self._handles[name] = self._handles.get(name, []), handles
            if not replace:
                return
            closing, self._replaced = [*self._replaced, *earlier], []
        # The first pass withdraws them all. A stopped peer must not hold the caller up for long.
        for end in (0, time.monotonic() + SLICE_MS / 1000):
            closing = [handle for handle in closing if not _close(handle, end)]
        with self._lock:
            self._replaced += closing

    def forget(self, name: str, handle: _native.Handle) -> None:
        with self._lock:
            if self._handles.get(name, [None])[-1] is handle:
                del self._handles[name]


def _close(handle: _native.Handle, end: float) -> bool:
    try:
        _native.close(handle, max(0, int((end - time.monotonic()) * 1000)))
    except BusyError:
        return False
    return True
