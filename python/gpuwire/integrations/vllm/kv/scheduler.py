# SPDX-License-Identifier: Apache-2.0
"""The scheduler's half: which tokens are loaded, and which blocks are leased."""

from __future__ import annotations

import itertools
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import Refused
from .options import RENEWAL_INTERVAL
from .ticket import (
    LEASE_SLOTS,
    NO_MEDIA,
    Identity,
    Lease,
    Media,
    Ticket,
    is_same_prompt,
    read_ticket,
    write_ticket,
)


class Pull(NamedTuple):
    ticket: Ticket
    blocks: Sequence[Sequence[int]]  # the decode's, for each cache group
    first: int  # token
    end: int


@dataclass
class Step:
    """What the workers are told with one step of the engine. The keys are request ids."""

    leases: dict[str, Lease] = field(default_factory=dict)
    pulls: dict[str, Pull] = field(default_factory=dict)
    malformed: dict[str, str] = field(default_factory=dict)  # why its parameters are no ticket
    renewals: list[Ticket] = field(default_factory=list)
    releases: list[Ticket] = field(default_factory=list)


class PrefillScheduler:
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._free: list[Lease] = []
        self._leases: dict[str, Lease] = {}
        self._new: dict[str, Lease] = {}

    def lease(
        self,
        request_id: str,
        blocks: Iterable[Iterable[int]],
        tokens: int,
        prompt: str,
        media: Media = NO_MEDIA,
    ) -> dict[str, Any] | None:
        """Gives the parameters for the decode, or None if the blocks are not held."""
        if len(self._leases) == LEASE_SLOTS:
            return None
        lease = self._free.pop() if self._free else Lease(len(self._leases), 0)
        self._leases[request_id] = self._new[request_id] = lease
        groups = [list(group) for group in blocks]
        ticket = Ticket(self._identity.prefill, lease, tokens, groups, prompt, media)
        return write_ticket(ticket, self._identity, request_id)

    def ended(self, request_id: str) -> None:
        """Every rank has moved the lease's slot on to the next generation."""
        if lease := self._leases.pop(request_id, None):
            self._free.append(Lease(lease.slot, lease.generation + 1))

    def fill(self, step: Step) -> None:
        step.leases, self._new = self._new, {}


class DecodeScheduler:
    def __init__(self, recomputed: int) -> None:
        """The decode computes that many of a prompt's last tokens itself."""
        self._recomputed = recomputed
        self._waiting: dict[str, Ticket | str] = {}  # for blocks; text is why it has no ticket
        self._first: dict[str, int] = {}
        self._pulling: dict[str, Ticket] = {}
        self._users: Counter[str] = Counter()  # of a signature: with n > 1 requests share a ticket
        self._released: OrderedDict[int, None] = OrderedDict()  # the last tickets, hashed
        self._step = Step()
        self._renewed = 0.0

    def add(self, request_id: str, params: Mapping[str, Any], digest: Callable[[int], str]) -> bool:
        """False if the ticket is of another prompt. `digest` is of so many of this one's tokens.

        vLLM gives the first prompt's ticket to every prompt of a list, and to each of `n` choices,
        which may arrive after the first has released it. Those requests load nothing.
        """
        try:
            ticket = read_ticket(params)
        except Refused as refusal:
            self._waiting[request_id] = str(refusal)
            return True
        is_its_own = is_same_prompt(ticket.prompt, digest(ticket.tokens))
        if hash(repr(ticket)) not in self._released:
            self._waiting[request_id] = ticket
            self._users[ticket.signature] += 1
            if not is_its_own:
                self.drop(request_id)
        return is_its_own

    def is_waiting(self, request_id: str) -> bool:
        return request_id in self._waiting

    def count(self, request_id: str, prompt_tokens: int, computed: int) -> int:
        """How many tokens there are to load, after those that the prefix cache has."""
        if (ticket := self._waiting.get(request_id)) is None:
            return 0
        self._first[request_id] = computed
        end = prompt_tokens - self._recomputed
        return max(0, (end if isinstance(ticket, str) else min(end, ticket.tokens)) - computed)

    def start(self, request_id: str, blocks: Sequence[Sequence[int]], count: int) -> None:
        if not count:
            return self.drop(request_id)
        ticket, first = self._waiting.pop(request_id), self._first.pop(request_id)
        if isinstance(ticket, str):  # only a worker can report a failed load
            self._step.malformed[request_id] = ticket
        else:
            self._pulling[request_id] = ticket
            self._step.pulls[request_id] = Pull(ticket, blocks, first, first + count)

    def drop(self, request_id: str) -> None:
        """The request loads nothing. A pull that has begun still ends in `pulled`."""
        self._first.pop(request_id, None)
        self._release(self._waiting.pop(request_id, None))

    def pulled(self, request_id: str) -> None:
        """Every rank has stopped reading, well or badly."""
        self._release(self._pulling.pop(request_id, None))

    def _release(self, ticket: Ticket | str | None) -> None:
        if isinstance(ticket, Ticket):
            self._users[ticket.signature] -= 1
            if not self._users[ticket.signature]:
                del self._users[ticket.signature]
                self._step.releases.append(ticket)
                self._released[hash(repr(ticket))] = None
                if len(self._released) > LEASE_SLOTS:
                    self._released.popitem(last=False)

    def has_releases(self) -> bool:
        return bool(self._step.releases)

    def take_step(self) -> Step:
        step, self._step = self._step, Step()
        if self._users and (now := time.monotonic()) >= self._renewed + RENEWAL_INTERVAL:
            self._renewed = now
            held = itertools.chain(self._waiting.items(), self._pulling.items())
            step.renewals = [
                ticket
                for request_id, ticket in held
                if isinstance(ticket, Ticket) and request_id not in step.pulls
            ]
        return step
