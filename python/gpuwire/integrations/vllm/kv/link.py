# SPDX-License-Identifier: Apache-2.0
"""A decode rank's connections to the ranks of one prefill."""

from __future__ import annotations

import array
import contextlib
from collections import defaultdict
from collections.abc import Iterable

from .... import Block, Error, Layer, Peer, Request
from ..._path_log import PathLog
from . import LOGGER, Refused
from .cache import LEASES, MANIFEST, REGION, Cache, Manifest
from .geometry import Copy, Route, check_parts, find_copies, find_shards, find_spans, locate
from .prefill import NOTICE
from .scheduler import Pull
from .ticket import Lease, Prefill, Ticket

_NOTICES_A_NOTIFICATION = 65536 // NOTICE.size
_FIXES = {
    "local": "Let each engine see the other's GPUs. With sleep mode, leave vLLM's extensible KV"
    " cache on. On CPUs, use the same cache layout at both ends",
    "verbs": "Run `gpuwire doctor` on both hosts: it names what GPUDirect RDMA lacks",
    "fabric": "Run `gpuwire doctor` on both hosts: it names what GPUDirect RDMA lacks",
    "tcp": "Run `gpuwire doctor` on both hosts: it names what RDMA lacks. Engines on one host must"
    " share a user, and a network namespace or GPUWIRE_SOCKET_DIR."
    ' To accept TCP, set "transport": "tcp" in kv_connector_extra_config',
}


def _read_manifest(peer: Peer) -> Manifest:
    remote = peer.lookup(MANIFEST)
    remote.get(text := bytearray(remote.nbytes)).wait()
    return Manifest.decode(text)


class Source:
    """A prefill rank that has some of this rank's heads."""

    def __init__(
        self, cache: Cache, peer: Peer, manifest: Manifest, copies: dict[Route, set[Copy]]
    ) -> None:
        if not (regions := cache.regions):
            raise Refused("transfer", "this engine is asleep")
        spans = find_spans(manifest.parts)
        self._table, *remotes = peer.lookup_many([LEASES, *map(REGION.format, range(len(spans)))])
        self._generations = array.array("Q", bytes(self._table.nbytes))
        self._mirror = cache.node.register(self._generations)
        self.paths = PathLog(peer.info.address, LOGGER, cache.asked_for, _FIXES)

        def layer(copy: Copy) -> Layer:
            near, offset = locate(cache.spans, copy.near)
            far, far_offset = locate(spans, copy.far)
            page = Block(regions[near], remotes[far], offset, far_offset, *copy[2:4])
            return Layer(page, copy.near_stride, copy.far_stride)

        # Cache groups overlay each other. Those with the same pages share the layers of the layout.
        alike: dict[frozenset[Copy], list[Route]] = defaultdict(list)
        for route, each in copies.items():
            alike[frozenset(each)].append(route)
        self._groups = [(len(each), routes) for each, routes in alike.items()]
        self._layout = peer.layout(layer(copy) for each in alike for copy in sorted(each))

    def post(self, pull: Pull, requests: list[Request]) -> None:
        """Appends the get of the blocks, and that of the lease's generation."""
        near: list[int] = []
        far: list[int] = []
        groups = []
        for layers, routes in self._groups:
            before = len(near)
            for route in routes:
                ours, theirs = route.pages(pull)
                near += ours
                far += theirs
            groups.append((layers, len(near) - before))
        # vLLM gives a load only blocks that no queued kernel writes, so it follows no stream.
        requests.append(self._layout.get(near, far, groups=groups, after=None))
        at = 8 * pull.ticket.lease.slot
        requests.append(self._table.get(self._mirror, [(at, at, 8)], after=None, fence=True))

    def held(self, lease: Lease) -> bool:
        """Whether the lease outlasted the get, which must have succeeded."""
        return self._generations[lease.slot] == lease.generation


class Link:
    """Opening one waits for the network. Nothing else here does."""

    def __init__(self, cache: Cache, prefill: Prefill) -> None:
        self._cache = cache
        self.peers = {0: cache.node.connect(prefill.address)}
        self._sources: list[Source] = []
        self._refusal: Refused | None = None
        try:
            self._manifest = _read_manifest(self.peers[0])
            if self._manifest.epoch != prefill.epoch:
                raise Refused("lease", "the prefill has restarted")
            if cache.rank == 0:  # it renews and releases leases, for all ranks
                for rank in range(len(self._manifest.addresses)):
                    self._connect(rank)
            try:
                self._sources = self._find_sources()
            except Refused as refusal:
                if refusal.cause != "mismatch":
                    raise
                self._refusal = refusal  # the link stays, to release what it cannot pull
        except BaseException:
            self.close()
            raise

    def _connect(self, rank: int) -> Peer:
        if rank not in self.peers:
            self.peers[rank] = self._cache.node.connect(self._manifest.addresses[rank])
        return self.peers[rank]

    def _find_sources(self) -> list[Source]:
        cache, first = self._cache, self._manifest
        if first.model != cache.model:
            raise Refused("mismatch", f"the prefill serves {first.model!r}, not {cache.model!r}")
        manifests, parts = {0: first}, {0: {part.name: part for part in first.parts}}
        copies: dict[int, dict[Route, set[Copy]]] = defaultdict(lambda: defaultdict(set))
        for near in cache.parts:
            far = check_parts(near, parts[0].get(near.name))
            for shard in find_shards(near, cache.rank, cache.ranks, far, len(first.addresses)):
                if shard.rank not in manifests:
                    manifest = manifests[shard.rank] = _read_manifest(self._connect(shard.rank))
                    if manifest.epoch != first.epoch:
                        raise Refused("lease", "the prefill has restarted")
                    parts[shard.rank] = {part.name: part for part in manifest.parts}
                route, found = find_copies(near, parts[shard.rank][near.name], shard)
                copies[shard.rank][route].update(found)
        return [Source(cache, self.peers[r], manifests[r], each) for r, each in copies.items()]

    def sources(self) -> list[Source]:
        if self._refusal:
            raise Refused(self._refusal.cause, str(self._refusal))
        return self._sources

    def notify(self, release: bool, tickets: Iterable[Ticket]) -> None:
        """Renews or releases the leases. If that is lost, they expire."""
        notices = [NOTICE.pack(release, *each.lease) for each in tickets]
        for start in range(0, len(notices), _NOTICES_A_NOTIFICATION):
            data = b"".join(notices[start : start + _NOTICES_A_NOTIFICATION])
            for peer in self.peers.values():
                with contextlib.suppress(Error):
                    peer.notify(data, after=None)

    def close(self) -> None:
        for peer in self.peers.values():
            peer.close()
