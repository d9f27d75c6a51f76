# SPDX-License-Identifier: Apache-2.0
"""A lease as it travels through the router, in NixlConnector's `kv_transfer_params`."""

from __future__ import annotations

import array
import hashlib
import hmac
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import Refused

LEASE_SLOTS = 1 << 16  # the most requests whose blocks one prefill holds at once
SECRET_PURPOSE = "vllm.1.tickets"

_LEASE_IN_ID = re.compile(
    r"@([][A-Za-z0-9_.:%-]{1,270}):([0-9a-f]{16}):([0-9]{1,9}):([0-9]{1,18})"
    r":([0-9a-f]{32}):([0-9]{1,9}):([0-9]{1,9}):([0-9a-f]{32})\Z"
)
_NO_DIGEST = "0" * 16


class Prefill(NamedTuple):
    """One run of a prefill engine: a restart at the same address has another `epoch`."""

    address: str  # of its rank 0
    epoch: str


class Identity(NamedTuple):
    """What a prefill's scheduler needs to write tickets."""

    prefill: Prefill
    ranks: int
    secret: str  # derived from the key


class Lease(NamedTuple):
    """It holds while that slot of the prefill's lease table still has this generation."""

    slot: int
    generation: int


class Media(NamedTuple):
    """A prompt's images and sounds, for which its tokens have only placeholders."""

    items: int
    end: int  # the token after the last placeholder


NO_MEDIA = Media(0, 0)


class Ticket(NamedTuple):
    prefill: Prefill
    lease: Lease
    tokens: int
    blocks: list[list[int]]  # for each cache group; 0 where the prefill has dropped one
    prompt: str  # the digest of those tokens
    media: Media  # of the whole prompt, which may go on after those tokens
    signature: str = ""

    def sign(self, secret: str) -> str:
        fields = (*self.prefill, *self.lease, self.tokens, self.blocks, self.prompt, *self.media)
        text = repr(fields).encode()
        return hashlib.blake2b(text, key=secret.encode(), digest_size=16).hexdigest()

    def is_signed(self, secret: str) -> bool:
        """Tickets pass through clients, who must not get to name an address or blocks."""
        return hmac.compare_digest(self.signature, self.sign(secret))


def digest_prompt(
    token_ids: Iterable[int],
    embeddings: bytes = b"",
    adapter: str = "",
    media: Sequence[tuple[str, int]] = (),
) -> str:
    """`media` has the hash and the place of each image or sound. Its digest is the second half."""
    text = hashlib.blake2b(repr(adapter).encode(), digest_size=8)
    text.update(array.array("q", token_ids).tobytes() + embeddings)
    rest = hashlib.blake2b(repr(list(media)).encode(), digest_size=8).hexdigest()
    return text.hexdigest() + (rest if media else _NO_DIGEST)


def is_same_prompt(prefills: str, decodes: str) -> bool:
    """A router may send the decode only the tokens, and it then cannot compute the prompt."""
    return decodes in (prefills, prefills[: -len(_NO_DIGEST)] + _NO_DIGEST)


def write_ticket(ticket: Ticket, identity: Identity, request_id: str) -> dict[str, Any]:
    """Routers may drop keys that they do not know, so the lease rides in the request's id.

    So does the address, since some routers rewrite `remote_host`, which would break the signature.
    """
    host, _, port = ticket.prefill.address.rpartition(":")
    signature = ticket.sign(identity.secret)
    fields = (*ticket.prefill, *ticket.lease, ticket.prompt, *ticket.media, signature)
    return {
        "do_remote_prefill": True,
        "do_remote_decode": False,
        "remote_request_id": f"{request_id}@{':'.join(map(str, fields))}",
        "remote_host": host.strip("[]"),
        "remote_port": int(port),
        "remote_block_ids": ticket.blocks,
        "remote_num_tokens": ticket.tokens,
        "tp_size": identity.ranks,
        "dcp_size": 1,
        "pp_size": 1,
        "transfer_mode": "pull",
    }


def _bad(key: str, wanted: str) -> Refused:
    return Refused("params", f"{key} in kv_transfer_params is not {wanted}")


def _number(value: Any, key: str, limit: int) -> int:
    """A protobuf Struct turns every number into a float."""
    if type(value) not in (int, float) or not 0 <= value < limit or value % 1:
        raise _bad(key, f"made of whole numbers below {limit}")
    return int(value)


def read_media(params: Mapping[str, Any]) -> tuple[Media, str]:
    """Also gives their digest. It needs only the request's id: the rest may be malformed."""
    name = params.get("remote_request_id")
    if not isinstance(name, str) or not (found := _LEASE_IN_ID.search(name)):
        return NO_MEDIA, _NO_DIGEST
    return Media(int(found[6]), int(found[7])), found[5][-len(_NO_DIGEST) :]


def read_ticket(params: Mapping[str, Any]) -> Ticket:
    name, groups = params.get("remote_request_id"), params.get("remote_block_ids")
    if not isinstance(name, str) or not (found := _LEASE_IN_ID.search(name)):
        raise _bad("remote_request_id", "from a prefill that runs GpuwireConnector")
    if not isinstance(groups, (list, tuple)) or not all(isinstance(g, list) for g in groups):
        raise _bad("remote_block_ids", "a list of lists")
    return Ticket(
        Prefill(found[1], found[2]),
        Lease(int(found[3]), int(found[4])),
        _number(params.get("remote_num_tokens"), "remote_num_tokens", 1 << 32),
        [[_number(block, "remote_block_ids", 1 << 32) for block in group] for group in groups],
        found[5],
        Media(int(found[6]), int(found[7])),
        found[8],
    )
