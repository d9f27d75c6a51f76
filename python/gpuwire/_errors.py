# SPDX-License-Identifier: Apache-2.0
"""One exception for each thing that a program might do about a failure."""

from __future__ import annotations

import errno
import logging

LOGGER = logging.getLogger("gpuwire")


class Error(OSError):
    """`errno` is the C library's result, and `strerror` its sentence with the cause."""

    def __str__(self) -> str:
        return self.strerror or super().__str__()


class ArgumentError(Error, ValueError):
    """The call was refused, and nothing moved."""


class ClosedError(Error, ValueError):
    """The object or its node is closed, or belongs to the process that forked this one."""


class AccessError(Error, PermissionError):
    """A wrong key, a right that the region does not give, or read-only memory."""


class NotFoundError(Error, LookupError):
    """No such region, device or launcher."""


class BusyError(Error):
    """The queue is full, or the memory is still in use. Try again."""


class PendingError(Error, TimeoutError):
    """A wait ran out. What it waited for goes on."""


class DeadlineError(Error, TimeoutError):
    """The operation met its deadline, or made no progress for the node's timeout."""


class CancelledError(Error):
    """The request was cancelled, or one before its fence failed."""


class StaleError(Error):
    """The region has been closed, or its memory was freed or moved."""


class PeerError(Error, ConnectionError):
    """The peer cannot be reached, or has gone."""

    peer: object = None  # the Peer, when next_notification raises it


class NotificationError(Error):
    """Every byte of a get has arrived, but the peer did not confirm its notification."""


class VerifyError(Error):
    """The bytes that arrived differ from the source's."""


_CLASSES: dict[int, type[Error]] = {
    number: kind
    for kind, numbers in (
        (ArgumentError, (errno.EINVAL, errno.ERANGE, errno.E2BIG, errno.EEXIST)),
        (ClosedError, (errno.EBADF,)),
        (AccessError, (errno.EACCES, errno.EPERM)),
        (NotFoundError, (errno.ENOENT, errno.ENODEV)),
        (BusyError, (errno.EAGAIN, errno.EBUSY)),
        (PendingError, (errno.EINPROGRESS,)),
        (DeadlineError, (errno.ETIMEDOUT,)),
        (CancelledError, (errno.ECANCELED,)),
        (StaleError, (errno.ESTALE,)),
        (PeerError, (errno.ECONNRESET, errno.ECONNREFUSED, errno.ENOTCONN, errno.EPIPE)),
        (PeerError, (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EPROTO)),
        (VerifyError, (errno.EBADMSG,)),
        (NotificationError, (errno.ENOMSG,)),
    )
    for number in numbers
}


def make_error(number: int, sentence: str) -> Error:
    return _CLASSES.get(number, Error)(number, sentence)


def refusal(sentence: str) -> Error:
    return ArgumentError(errno.EINVAL, sentence)


def log_lost(sentence: str) -> None:
    LOGGER.warning("a request that nobody waited for failed: %s", sentence)
