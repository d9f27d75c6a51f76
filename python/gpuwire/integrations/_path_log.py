# SPDX-License-Identifier: Apache-2.0
"""Tells an engine's operator which path a connection's transfers take."""

from __future__ import annotations

import logging
from collections.abc import Mapping

from .. import RequestInfo

LOGGER = logging.getLogger("gpuwire")


class PathLog:
    """One for each connection. It logs each path once, and a slower one as a warning."""

    def __init__(
        self,
        address: str,
        logger: logging.Logger = LOGGER,
        asked_for: str | None = None,
        fixes: Mapping[str, str] | None = None,
    ) -> None:
        """`asked_for` is a transport that the operator chose. `fixes` has advice by transport."""
        self._address, self._logger, self._asked_for = address, logger, asked_for
        self._fixes = fixes or {}
        self._seen: set[tuple[str, str]] = set()

    def note(self, info: RequestInfo) -> None:
        if (info.transport, info.path) in self._seen:
            return
        self._seen.add((info.transport, info.path))
        line = f"gpuwire: transfers with {self._address} go over {info.transport}, {info.path}"
        at_its_best = info.transport == "tcp" or info.path == "direct"
        if info.reason and not (info.transport == self._asked_for and at_its_best):
            fix = self._fixes.get(info.transport)
            self._logger.warning("%s: %s%s", line, info.reason, f". {fix}" if fix else "")
        else:
            self._logger.info("%s", line)
