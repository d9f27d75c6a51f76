# SPDX-License-Identifier: Apache-2.0
"""Uses of the garbage collector, which leave it as the program set it."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator
from types import ModuleType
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
def instances_of(*kinds: type) -> list[Any]:
    """With those that gc.freeze() hides from gc.get_objects(). vLLM and SGLang call that."""
    found = _native.instances(gc, (*kinds, ModuleType), False)
    # Python 3.12 freezes a few objects by itself, but only gc.freeze() takes the module sys.
    if id(sys) in map(id, found) or not gc.get_freeze_count():
        return [each for each in found if issubclass(type(each), kinds)]
    found = _native.instances(gc, kinds, True)
    gc.collect(1)  # the others are all young again, and would make a later collection pause
    return found
