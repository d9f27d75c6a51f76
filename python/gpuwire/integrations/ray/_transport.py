# SPDX-License-Identifier: Apache-2.0
"""Ray's TensorTransportManager on a Store. The receiver pulls."""

from __future__ import annotations

import math
import os
import secrets
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import ray
import torch
from ray._private.ray_constants import RDT_FETCH_FAIL_TIMEOUT_SECONDS
from ray.experimental import (
    CommunicatorMetadata,
    TensorTransportManager,
    TensorTransportMetadata,
    internal_kv,
)
from ray.experimental.rdt.tensor_transport_manager import FetchRequest

import gpuwire

from ._store import Abort, Store


@dataclass
class Offer(TensorTransportMetadata):
    address: str = ""
    devices: list[str] = field(default_factory=list)  # the type of each tensor's


@dataclass
class Transfer(CommunicatorMetadata):
    """Ray makes one for each transfer, and names it in an abort."""

    token: str = field(default_factory=secrets.token_hex)


@dataclass
class Fetch(FetchRequest):
    offer: Offer


def _cluster_key() -> str | None:
    """The first process to ask makes it. Unlike a runtime_env, the GCS's store is in no log."""
    if os.environ.get("GPUWIRE_KEY"):
        return None  # the library reads it, and the GCS never sees it
    made = f"gpuwire-1-{secrets.token_hex(32)}"
    internal_kv._internal_kv_put("key", made, overwrite=False, namespace="gpuwire")
    return str(internal_kv._internal_kv_get("key", namespace="gpuwire").decode())


def _plain(tensor: Any) -> Any:
    """The tensor's own memory if that holds its values in row-major order, or else a copy."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        raise TypeError("gpuwire cannot send a sparse, nested, quantized or meta tensor")
    values = tensor.detach().resolve_conj().resolve_neg()
    # PyTorch cannot copy some one-byte types, such as uint4.
    return (values.view(torch.uint8) if values.element_size() == 1 else values).contiguous()


def _allocate(offer: Offer) -> list[Any]:
    return [
        torch.empty(shape, dtype=dtype, device=device)
        for (shape, dtype), device in zip(offer.tensor_meta, offer.devices)
    ]


class GpuwireTransport(TensorTransportManager):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._opened: tuple[str, Store] | None = None
        self._aborts: defaultdict[str, Abort] = defaultdict(Abort)

    def _store(self) -> Store:
        # After ray.shutdown() a driver may join another cluster, which has another key.
        ray_node = ray.get_runtime_context().get_node_id()
        with self._lock:
            if self._opened is None or self._opened[0] != ray_node:
                if self._opened:
                    self._opened[1].close()
                self._opened = ray_node, Store(_cluster_key(), ray.util.get_node_ip_address())
            return self._opened[1]

    def tensor_transport_backend(self) -> str:
        return "GPUWIRE"

    @staticmethod
    def is_one_sided() -> bool:
        return True

    @staticmethod
    def can_abort_transport() -> bool:
        """Otherwise Ray kills both actors when a transfer times out."""
        return True

    def actor_has_tensor_transport(self, actor: object) -> bool:
        return True

    def get_communicator_metadata(
        self, src_actor: object, dst_actor: object, backend: str | None = None
    ) -> Transfer:
        return Transfer()

    # ---- The source ----

    def extract_tensor_transport_metadata(self, obj_id: str, rdt_object: list[Any]) -> Offer:
        tensors = [_plain(tensor) for tensor in rdt_object]
        devices = [tensor.device.type for tensor in rdt_object]
        return Offer(
            tensor_meta=[(tensor.shape, tensor.dtype) for tensor in rdt_object],
            tensor_device=devices[0] if devices else None,
            address=self._store().offer(obj_id, [each for each in tensors if each.numel()]),
            devices=devices,
        )

    def send_multiple_tensors(self, *arguments: object) -> None:
        raise NotImplementedError("gpuwire's transport is one-sided: the receiver pulls")

    def garbage_collect(self, obj_id: str, tensor_transport_meta: Offer, tensors: object) -> None:
        self._store().withdraw(obj_id)

    # ---- The receiver ----

    def _pull(
        self, obj_id: str, offer: Offer, tensors: list[Any], timeout: float, abort: Abort
    ) -> list[Any]:
        try:
            if filled := [tensor for tensor in tensors if tensor.numel()]:
                self._store().pull(offer.address, obj_id, filled, timeout, abort)
        except gpuwire.Error as error:
            sentence = f"gpuwire could not fetch object {obj_id} from {offer.address}: {error}"
            if isinstance(error, gpuwire.AccessError):
                sentence += (
                    f". GPUWIRE_KEY is {'set' if os.environ.get('GPUWIRE_KEY') else 'not set'} here:"
                    " give every Ray node and the driver the same value, or set it for none"
                )
            raise type(error)(error.errno, sentence) from None
        return tensors

    def recv_multiple_tensors(
        self,
        obj_id: str,
        tensor_transport_metadata: Offer,
        communicator_metadata: Transfer,
        target_buffers: list[Any] | None = None,
    ) -> list[Any]:
        """For a task's argument."""
        offer, token = tensor_transport_metadata, communicator_metadata.token
        with self._lock:
            abort = self._aborts[token]
        try:
            tensors = target_buffers or _allocate(offer)
            return self._pull(obj_id, offer, tensors, RDT_FETCH_FAIL_TIMEOUT_SECONDS, abort)
        finally:
            del self._aborts[token]

    def abort_transport(self, obj_id: str, communicator_metadata: Transfer) -> None:
        """The transfer may still be in the receiver's queue."""
        with self._lock:
            abort = self._aborts[communicator_metadata.token]
        abort.ask()

    def fetch_multiple_tensors(
        self,
        obj_id: str,
        tensor_transport_metadata: Offer,
        communicator_metadata: Transfer,
        target_buffers: list[Any] | None = None,
    ) -> Fetch:
        """For ray.get, whose timeout only wait_fetch_complete is told. So the pull is made there."""
        offer = tensor_transport_metadata
        return Fetch(obj_id, target_buffers or _allocate(offer), offer)

    def wait_fetch_complete(self, fetch_request: Fetch, timeout: float = -1) -> list[Any]:
        fetch, seconds = fetch_request, math.inf if timeout < 0 else timeout
        return self._pull(fetch.obj_id, fetch.offer, fetch.tensors, seconds, Abort())
