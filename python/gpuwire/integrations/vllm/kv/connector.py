# SPDX-License-Identifier: Apache-2.0
"""vLLM's hooks. vLLM makes one connector in its scheduler, and one in each worker."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from vllm.config import get_current_vllm_config_or_none
from vllm.config.kv_transfer import KVCacheAccess
from vllm.distributed import get_tp_group
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
    KVConnectorTransferResults,
    SupportsHMA,
)
from vllm.utils.network_utils import get_ip, join_host_port
from vllm.v1.metrics.cache_hit_source import CacheHitSource
from vllm.v1.request import RequestStatus

from . import LOGGER
from .cache import Cache
from .engine import (
    add_salt,
    check_config,
    count_loaded,
    digest_request,
    fail_request,
    find_media,
    find_parts,
    find_scheduler,
    keeps_all_tokens,
    shorten_prompt,
)
from .media import MissingMedia
from .metrics import GpuwireMetrics, GpuwireStats
from .options import read_options
from .scheduler import DecodeScheduler, PrefillScheduler, Step
from .stats import Observations
from .ticket import Identity
from .worker import Greeting, Worker

KVConnectorMetadata.register(Step)
KVConnectorHandshakeMetadata.register(Identity)

_COMPLETED = (RequestStatus.FINISHED_LENGTH_CAPPED, RequestStatus.FINISHED_STOPPED)


def _asks(request: Any, flag: str) -> bool:
    params = request.kv_transfer_params
    return isinstance(params, dict) and bool(params.get(flag))


def _gather(greeting: Greeting) -> list[Greeting]:
    group = get_tp_group()
    gathered = [greeting] * group.world_size
    if group.world_size > 1:
        torch.distributed.all_gather_object(gathered, greeting, group=group.cpu_group)
    return gathered


class GpuwireConnector(KVConnectorBase_V1, SupportsHMA):
    _cache_hit_source = CacheHitSource.P2P
    supports_transfer_polling = True

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        check_config(vllm_config, kv_cache_config)
        self._options = read_options(self._kv_transfer_config.kv_connector_extra_config)
        self._recomputed = max(1, vllm_config.num_reprefillable_tokens)
        self._prefill: PrefillScheduler | None = None
        self._decode = DecodeScheduler(self._recomputed)
        self._missing = MissingMedia()
        self._scheduler: Any = None
        self._worker: Worker | None = None
        self._identity: Identity | None = None

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: Any) -> Any:
        """vLLM's extensible cache can be mapped by a peer only if it is made with EXPORTS_FD.

        vLLM refuses that flag where it cannot use such a cache. So it is given only when a worker
        allocates, with the configuration current, and not while vLLM is still choosing.
        """
        read_options(kv_transfer_config.kv_connector_extra_config)  # before the model is loaded
        config = get_current_vllm_config_or_none()
        if config is not None and config.cache_config.enable_extensible_kv_cache:
            return KVCacheAccess.REGISTERS | KVCacheAccess.EXPORTS_FD
        return KVCacheAccess.REGISTERS

    # ---- The scheduler ----

    def bind_kv_cache_manager(self, kv_cache_manager: Any) -> None:
        super().bind_kv_cache_manager(kv_cache_manager)
        self._scheduler = find_scheduler()

    def set_xfer_handshake_metadata(self, metadata: Mapping[int, Identity]) -> None:
        if metadata and self._prefill is None:  # vLLM calls it again after each wake-up
            self._prefill = PrefillScheduler(metadata[0])

    def on_new_request(self, request: Any) -> None:
        config, caches = self._vllm_config, self._kv_cache_config
        if _asks(request, "do_remote_prefill"):
            name, params = request.request_id, request.kv_transfer_params
            if not self._kv_transfer_config.is_kv_consumer:
                LOGGER.warning("A kv_producer computes a request that has do_remote_prefill")
            elif not self._decode.add(name, params, partial(digest_request, request)):
                if not request.abort_immediately:  # a rejected request comes without its prompt
                    LOGGER.warning(
                        "Request %r is computed here: its kv_transfer_params are of another prompt",
                        name,
                    )
            offsets = (feature.mm_position.offset for feature in request.mm_features)
            if salt := self._missing.add(name, params, offsets):
                add_salt(request, salt)
        elif _asks(request, "do_remote_decode"):
            if self._prefill is None:
                LOGGER.warning("A kv_consumer keeps no blocks for do_remote_decode")
            elif config.num_reprefillable_tokens or not keeps_all_tokens(caches):
                # A recurrent state or a window cannot be wound back to where the decode starts.
                shorten_prompt(config, caches, request, self._recomputed)

    def may_load_async(self, request: Any) -> bool:
        return self._decode.is_waiting(request.request_id)

    def get_num_new_matched_tokens(self, request: Any, computed: int) -> tuple[int | None, bool]:
        """vLLM asks whenever a request starts: also after a preemption, or a failed load."""
        name = request.request_id
        count = self._decode.count(name, request.num_prompt_tokens, computed)
        if name in self._missing:
            first = computed + count_loaded(self._scheduler, request, computed, count)
            if not self._missing.may_compute(name, first):
                fail_request(self._scheduler, request)
                return None, False
        return count, count > 0

    def get_loaded_kv_cache_group_ids(self, request: Any) -> Any:
        return self._kv_cache_config.transfer_group_ids

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        if self._decode.is_waiting(request.request_id):
            self._decode.start(request.request_id, blocks.get_block_ids(), num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> Step:
        step = self._decode.take_step()
        if self._prefill:
            self._prefill.fill(step)
        return step

    def update_connector_output(self, connector_output: Any) -> None:
        for request_id in connector_output.finished_recving or ():
            self._decode.pulled(request_id)
        for request_id in connector_output.finished_sending or ():
            if self._prefill:
                self._prefill.ended(request_id)

    def has_pending_push_work(self) -> bool:
        """Releases leave with a step, which an engine with no request would not take."""
        return self._decode.has_releases()

    def request_finished_all_groups(
        self, request: Any, block_ids: tuple[list[int], ...]
    ) -> tuple[bool, dict[str, Any] | None]:
        self._decode.drop(request.request_id)
        self._missing.drop(request.request_id)
        wanted = _asks(request, "do_remote_decode") and not _asks(request, "do_remote_prefill")
        if not wanted or not self._prefill or request.status not in _COMPLETED:
            return False, None
        tokens = request.num_prompt_tokens
        if request.num_computed_tokens != tokens and not keeps_all_tokens(self._kv_cache_config):
            return False, None  # it went on generating, and its state is past the prompt
        prompt, media = digest_request(request, tokens), find_media(request)
        params = self._prefill.lease(request.request_id, block_ids, tokens, prompt, media)
        if not params:
            return False, None
        return True, {**params, "remote_engine_id": self._kv_transfer_config.engine_id}

    def request_finished(
        self, request: Any, block_ids: list[int]
    ) -> tuple[bool, dict[str, Any] | None]:
        return self.request_finished_all_groups(request, (block_ids,))

    # ---- A worker ----

    def register_kv_caches(self, kv_caches: Mapping[str, Any]) -> None:
        config, transfer, options = self._vllm_config, self._kv_transfer_config, self._options
        parts = list(find_parts(config, self._kv_cache_config, kv_caches))
        rank, ranks = get_tp_group().rank_in_group, get_tp_group().world_size
        model = str(config.model_config.served_model_name)
        cache = Cache(options.node, model, rank, ranks, parts, dict(kv_caches))
        self._worker = Worker(cache, transfer.is_kv_consumer)
        if transfer.is_kv_producer:
            offset = config.parallel_config.data_parallel_index * ranks + rank
            host = "" if options.node.get("interface") else get_ip()
            address = join_host_port(host, options.port and options.port + offset)
            self._identity = self._worker.serve(address, _gather, options.lease)
            LOGGER.info("Rank %d offers its KV cache at %s", rank, cache.node.address)

    def get_handshake_metadata(self) -> Identity | None:
        return self._identity

    def start_load_kv(self, forward_context: Any, **unused: Any) -> None:
        if self._worker:
            self._worker.start(self._get_connector_metadata())

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        sent, pulls = self._worker.poll() if self._worker else (set(), {})
        failed = {request_id for request_id, succeeded in pulls.items() if not succeeded}
        return KVConnectorTransferResults(sent, set(pulls), failed)

    def unregister_kv_caches(self) -> None:
        if self._worker:
            self._worker.sleep()

    def restore_kv_caches(self) -> None:
        if self._worker:
            self._worker.wake()

    def shutdown(self) -> None:
        if self._worker:
            self._worker.close()

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request runs only once all its layers have arrived."""

    def save_kv_layer(self, *arguments: Any, **unused: Any) -> None:
        """The decode reads the cache in place."""

    def wait_for_save(self) -> None:
        """Nothing is saved."""

    # ---- Metrics ----

    def get_kv_connector_stats(self) -> GpuwireStats | None:
        seen = self._worker.stats.take() if self._worker else None
        return GpuwireStats(seen) if seen else None

    @classmethod
    def build_kv_connector_stats(cls, data: Observations | None = None) -> GpuwireStats:
        return GpuwireStats(data or {})

    @classmethod
    def build_prom_metrics(cls, *arguments: Any) -> GpuwireMetrics:
        return GpuwireMetrics(*arguments)
