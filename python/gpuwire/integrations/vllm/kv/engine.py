# SPDX-License-Identifier: Apache-2.0
"""Reads vLLM's configuration and tensors: what is refused, and the parts of a rank's cache."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.kv_cache_interface import AttentionSpec, MambaSpec

from .geometry import Part
from .ticket import Media, digest_prompt

# By exact name, since a subclass may give its blocks another meaning.
_KEEPS = {
    "FullAttentionManager": "all",
    "SlidingWindowManager": "window",
    "ChunkedLocalAttentionManager": "window",
    "MambaManager": "state",
}
# These backends arrange a page in their own way, whatever its strides say.
_PACKING_BACKENDS = ("ROCM", "CPU_ATTN", "AMX")


def _obstacles(config: Any, caches: Any) -> Iterator[str]:
    for name in ("pipeline", "decode_context", "prefill_context"):
        if getattr(config.parallel_config, f"{name}_parallel_size") > 1:
            yield f"--{name.replace('_', '-')}-parallel-size above 1"
    if config.kv_transfer_config.enable_kv_checksum:
        yield "enable_kv_checksum"
    if not caches.transfer_groups:
        yield "a model that has no KV cache"
    for group in caches.kv_cache_groups:
        if group.manager_cls.__name__ not in _KEEPS:
            yield f"a cache that is kept by {group.manager_cls.__name__}"
        if group.prefix_replay_tokens or group.host_resident or not group.enable_kv_transfer:
            yield "a cache that vLLM replays, rebuilds or keeps in host memory"
        for spec in group.kv_cache_specs.values():
            if not isinstance(spec, (AttentionSpec, MambaSpec)):
                yield f"a cache of the kind {type(spec).__name__}"


def check_config(config: Any, caches: Any) -> None:
    if found := dict.fromkeys(_obstacles(config, caches)):
        raise ValueError(f"GpuwireConnector cannot serve {'; nor '.join(found)}")


def keeps_all_tokens(caches: Any) -> bool:
    return all(_KEEPS[group.manager_cls.__name__] == "all" for group in caches.kv_cache_groups)


def shorten_prompt(config: Any, caches: Any, request: Any, count: int) -> None:
    """Makes a prefill stop `count` tokens before the end of its prompt."""
    if request.num_prompt_tokens <= count or request.skip_reading_external_kv:
        return  # its decode will load nothing
    if request.prompt_token_ids is not None:
        request.prompt_token_ids = request.prompt_token_ids[:-count]
    if request.prompt_embeds is not None:
        request.prompt_embeds = request.prompt_embeds[:-count]
    del request._all_token_ids[-count:]
    request.num_prompt_tokens -= count
    request.max_tokens = 1
    request.truncate_block_hashes(caches.hash_block_size, config.num_hash_lookahead_tokens)


def add_salt(request: Any, salt: str) -> None:
    """Makes a new request share the prefix cache only with those that are given the same salt."""
    request.cache_salt = repr((request.cache_salt, salt))
    request.block_hashes.clear()
    request.update_block_hashes()


def find_scheduler() -> Any:
    """The one that is calling. vLLM hands a connector neither it nor a way to fail a request."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(caller := frame.f_locals.get("self"), Scheduler):
            return weakref.proxy(caller)
    raise ValueError("GpuwireConnector cannot serve a --scheduler-cls that is no vLLM Scheduler")


def count_loaded(scheduler: Any, request: Any, computed: int, offered: int) -> int:
    """How many of the offered tokens the scheduler will load. It computes the others."""
    if request.skip_reading_external_kv:  # after a failed load, or for prompt_logprobs
        return 0
    if auxiliary := scheduler.aux_output_connector:  # it returns routed experts
        return int(auxiliary.cap_external_hit(request, computed, offered))
    return offered


def fail_request(scheduler: Any, request: Any) -> None:
    """It ends in an error after this step, as when vLLM itself misses an encoder's input.

    Until then it must be given None matched tokens, which keeps it from running.
    """
    scheduler.encoder_cache_mismatch_reqs.add(request.request_id)
    # With either of these, the scheduler would take None for 0.
    request.has_failed_kv_load, request.prefix_cache_hit_limit = False, None


def find_media(request: Any) -> Media:
    places = [feature.mm_position for feature in request.mm_features]
    ends = (last + 1 for place in places for _, last in place.extract_embeds_range())
    end = max(ends, default=0)
    return Media(sum(place.offset < end for place in places), end)


def digest_request(request: Any, tokens: int) -> str:
    """Of the first tokens of its prompt."""
    ids, embeddings = request.prompt_token_ids, request.prompt_embeds
    return digest_prompt(
        () if ids is None else ids[:tokens],
        b""
        if embeddings is None
        else embeddings[:tokens].cpu().contiguous().view(torch.uint8).numpy().tobytes(),
        request.lora_request.lora_name if request.lora_request else "",
        [
            (feature.identifier, feature.mm_position.offset)
            for feature in request.mm_features
            if feature.mm_position.offset < tokens
        ],
    )


def _attention_encoding(config: Any, name: str, spec: Any, page_tokens: int) -> str:
    backend = config.compilation_config.static_forward_context[name].get_attn_backend().get_name()
    dtype = str(spec.dtype).removeprefix("torch.")
    if spec.dtype.itemsize == 1:  # every quantised format is stored as bytes
        given = config.cache_config.cache_dtype
        dtype = "fp8_e4m3" if given == "fp8" else given
    packed = spec.state_content_bytes or spec.num_head_slots or spec.tokens_per_state != 1
    if packed or getattr(spec, "model_version", None) or backend.startswith(_PACKING_BACKENDS):
        layout = config.cache_config.get_resolved_kv_cache_layout().name
        return f"{dtype} of {backend}, packed in {layout} pages of {page_tokens} tokens"
    return f"{dtype} of {backend}"


def find_parts(config: Any, caches: Any, tensors: Mapping[str, Any]) -> Iterator[Part]:
    for index, group in enumerate(caches.kv_cache_groups):
        manager, params = group.manager_cls.__name__, group.manager_config.params
        window = getattr(params, "sliding_window", 0) or getattr(params, "attention_chunk_size", 0)
        kind = f"{manager}({window or ''})" if _KEEPS[manager] != "all" else "full attention"
        for name, spec in group.kv_cache_specs.items():
            view, block = tensors[name].view(torch.uint8), group.block_size
            if isinstance(spec, MambaSpec):
                page, encoding = block, ", ".join(map(str, spec.dtypes))
            else:
                page = int(view.shape[2] * spec.tokens_per_state)
                encoding = _attention_encoding(config, name, spec, page)
            # In some layouts the view also covers address space that vLLM has only reserved.
            view = view[: caches.num_blocks * (block // page)]
            for component, each in spec.slice_for_tp_transfer(view).items():
                yield Part(
                    f"{name}/{component}".rstrip("/"),
                    *(index, f"{kind}, {encoding}", _KEEPS[manager], block, page),
                    *(each.data_ptr(), tuple(each.shape), each.stride()),
                )
