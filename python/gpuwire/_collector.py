# SPDX-License-Identifier: Apache-2.0
"""Uses of the garbage collector, which leave it as the program set it."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator
from typing import Any

from . import _native


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """A large set makes many objects and no garbage. Collecting meanwhile would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_collections()
def all_objects() -> list[Any]:
    """Unlike gc.get_objects(), with those that gc.freeze() hides. vLLM and SGLang call that."""
    objects = gc.get_objects()
    # Python 3.12 freezes a few objects by itself, but only gc.freeze() takes the module sys.
    if not gc.get_freeze_count() or id(sys) in map(id, objects):
        return objects
    del objects
    objects = _native.objects_with_frozen(gc)
    gc.collect(1)  # the others are all young again, and would make a later collection pause
    return objects
