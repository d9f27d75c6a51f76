# SPDX-License-Identifier: Apache-2.0
"""A decode rank: it runs pulls, and never waits for the network on the engine's thread."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from .... import DeadlineError, Error, Peer, PeerError, Request
from . import LOGGER, Refused
from .cache import Cache
from .link import Link, Source
from .scheduler import Pull, Step
from .stats import Stats
from .ticket import Prefill, Ticket

_DIALLERS = 64  # each prefill that does not answer holds one for the node's timeout
_UNSIGNED = "kv_transfer_params are not as the prefill wrote them, or the prefill has another key"


@dataclass
class Attempt:
    pull: Pull
    link: Future[Link]
    began: float
    may_retry: bool
    posted: list[tuple[Source, list[Request]]] = field(default_factory=list)
    error: BaseException | None = None


def _when_open(link: Future[Link], action: Callable[[Link], None]) -> None:
    link.add_done_callback(lambda _: None if _failed(link) else action(link.result()))


def _failed(link: Future[Link]) -> bool:
    return link.done() and (link.cancelled() or link.exception() is not None)


def _cause(error: BaseException) -> str:
    if isinstance(error, Refused):
        return error.cause
    if isinstance(error, DeadlineError):
        return "timeout"
    return "peer" if isinstance(error, PeerError) else "transfer"


class DecodeWorker:
    def __init__(self, cache: Cache, stats: Stats) -> None:
        self._cache, self._stats = cache, stats
        self._diallers = ThreadPoolExecutor(_DIALLERS, "gpuwire-dial")
        self._links: dict[Prefill, Future[Link]] = {}
        self._attempts: dict[str, Attempt] = {}
        self._ended: dict[str, bool] = {}

    def _link(self, prefill: Prefill) -> Future[Link]:
        if prefill not in self._links or _failed(self._links[prefill]):
            self._links = {key: link for key, link in self._links.items() if not _failed(link)}
            self._links[prefill] = self._diallers.submit(Link, self._cache, prefill)
        return self._links[prefill]

    def _drop(self, prefill: Prefill) -> None:
        _when_open(self._links.pop(prefill), Link.close)

    def start(self, step: Step) -> None:
        for request_id, pull in step.pulls.items():
            if not pull.ticket.is_signed(self._cache.secret):  # so its address is not dialled
                self._fail(request_id, Refused("params", _UNSIGNED))
                continue
            began, link = time.monotonic(), self._link(pull.ticket.prefill)
            # A link that was open already may be to memory from before the prefill's sleep.
            attempt = self._attempts[request_id] = Attempt(pull, link, began, link.done())
            self._post(attempt)
        for request_id, why in step.malformed.items():
            self._fail(request_id, Refused("params", why))
        if self._cache.rank == 0:
            self._notify(False, step.renewals)
            self._notify(True, step.releases)

    def _notify(self, release: bool, tickets: Iterable[Ticket]) -> None:
        by_prefill = defaultdict(list)
        for ticket in tickets:
            if ticket.is_signed(self._cache.secret):
                by_prefill[ticket.prefill].append(ticket)
        for prefill, its in by_prefill.items():
            _when_open(self._link(prefill), partial(Link.notify, release=release, tickets=its))

    def _post(self, attempt: Attempt) -> None:
        if attempt.posted or attempt.error or not attempt.link.done():
            return
        try:
            for source in attempt.link.result().sources():
                requests: list[Request] = []  # filled even if a later post is refused
                attempt.posted.append((source, requests))
                source.post(attempt.pull, requests)
        except Exception as error:  # whatever it is, one request's failure must not end the engine
            attempt.error = error

    def _result(self, attempt: Attempt) -> BaseException | None:
        # Reading a request's result also keeps its failure from failing later fences.
        infos = [(source, [each.info for each in its]) for source, its in attempt.posted]
        errors = [info.error for _, its in infos for info in its if info.error]
        if errors or attempt.error:
            return errors[0] if errors else attempt.error
        if not all(source.held(attempt.pull.ticket.lease) for source, _ in infos):
            return Refused("lease", "the prefill has taken the blocks back")
        for source, (info, _) in infos:
            source.paths.note(info)
            self._stats.add("moved", (info.transport, info.path, info.nbytes))
        return None

    def _finish(self, request_id: str, attempt: Attempt) -> None:
        error, prefill = self._result(attempt), attempt.pull.ticket.prefill
        if error is None:
            self._stats.add("seconds", time.monotonic() - attempt.began)
            self._ended[request_id] = True
            return
        if isinstance(error, Error):
            if self._links.get(prefill) is attempt.link:
                self._drop(prefill)
            if attempt.may_retry and not isinstance(error, DeadlineError):
                again = Attempt(attempt.pull, self._link(prefill), attempt.began, False)
                self._attempts[request_id] = again
                return
        self._fail(request_id, error, f" from {prefill.address}")

    def _fail(self, request_id: str, error: BaseException, source: str = "") -> None:
        LOGGER.warning("The KV cache of request %r did not come%s: %s", request_id, source, error)
        self._stats.add("failed", _cause(error))
        self._ended[request_id] = False

    def poll(self) -> dict[str, bool]:
        """Gives the pulls that no longer write their blocks, and whether each succeeded."""
        for request_id, attempt in list(self._attempts.items()):
            self._post(attempt)
            if (attempt.posted or attempt.error) and all(
                request.done() for _, requests in attempt.posted for request in requests
            ):
                self._finish(request_id, self._attempts.pop(request_id))
        ended, self._ended = self._ended, {}
        return ended

    def peer_gone(self, peer: Peer) -> None:
        for prefill, link in list(self._links.items()):
            if link.done() and not _failed(link) and peer in link.result().peers.values():
                self._drop(prefill)

    def disconnect(self) -> None:
        for prefill in list(self._links):
            self._drop(prefill)

    def close(self) -> None:
        self._diallers.shutdown(wait=False, cancel_futures=True)
