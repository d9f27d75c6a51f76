# SPDX-License-Identifier: Apache-2.0
"""The worker's half: one node for a rank that prefills, decodes or does both."""

from __future__ import annotations

import secrets
from collections.abc import Callable

from .... import Gone, Notification
from .cache import Cache, Manifest
from .decode import DecodeWorker
from .prefill import PrefillWorker
from .scheduler import Step
from .stats import Stats
from .ticket import Identity, Prefill

Greeting = tuple[str, str]  # a rank's address, and an epoch that it made


class Worker:
    def __init__(self, cache: Cache, decodes: bool) -> None:
        self.stats = Stats()
        self._cache = cache
        self._prefill: PrefillWorker | None = None
        self._decode = DecodeWorker(cache, self.stats) if decodes else None
        cache.register()

    def serve(
        self, address: str, gather: Callable[[Greeting], list[Greeting]], lease: float
    ) -> Identity:
        """Makes it a prefill. `gather` gives every rank's argument, in order."""
        cache = self._cache
        ranks = gather((cache.node.listen(address), secrets.token_hex(8)))
        first, epoch = ranks[0]
        manifest = Manifest(cache.model, epoch, [rank[0] for rank in ranks], cache.parts)
        self._prefill = PrefillWorker(cache, manifest, lease, self.stats)
        self._prefill.expose()
        return Identity(Prefill(first, epoch), len(ranks), cache.secret)

    def start(self, step: Step) -> None:
        if self._prefill:
            self._prefill.add(step.leases)
        if self._decode:
            self._decode.start(step)

    def poll(self) -> tuple[set[str], dict[str, bool]]:
        """Gives the leases that have ended, and the pulls, with whether each succeeded."""
        for event in self._cache.node.events():
            if self._prefill and isinstance(event, Notification):
                self._prefill.notified(event.data)
            elif self._decode and isinstance(event, Gone):
                self._decode.peer_gone(event.peer)
        return (
            self._prefill.poll() if self._prefill else set(),
            self._decode.poll() if self._decode else {},
        )

    def sleep(self) -> None:
        if self._decode:
            self._decode.disconnect()
        self._cache.unregister()

    def wake(self) -> None:
        if not self._cache.regions:
            self._cache.register()
            if self._prefill:
                self._prefill.expose()

    def close(self) -> None:
        if self._decode:
            self._decode.close()
        self._cache.node.close()
