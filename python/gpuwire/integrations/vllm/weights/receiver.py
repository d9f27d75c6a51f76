# SPDX-License-Identifier: Apache-2.0
"""Brings a source's versions into a model: at its start, and while it runs."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any, NoReturn

import torch
from vllm.distributed import get_world_group
from vllm.model_executor.layers.fused_moe import UnquantizedFusedMoEMethod
from vllm.model_executor.model_loader.reload import finish_reload, start_reload
from vllm.model_executor.model_loader.reload.direct import (
    begin_direct_reload,
    direct_reload_enabled,
    record_checkpoint_layout,
    reloads_directly,
)
from vllm.model_executor.model_loader.reload.layerwise import get_layerwise_info
from vllm.platforms import current_platform
from vllm.utils.network_utils import get_ip

from .coverage import find_ties
from .landing import Landing
from .offer import Offer
from .options import Options
from .ranks import Ranks
from .source import Source

OFFERS: weakref.WeakKeyDictionary[Any, Offer] = weakref.WeakKeyDictionary()  # by model
# A CUDA graph replays `forward` without Python, but every answer passes through one of these.
_OUTPUTS = ("compute_logits", "compute_logits_local", "get_top_tokens")


def find_ranks(options: Options) -> Ranks:
    group = get_world_group()

    def gather(value: object) -> list[Any]:
        gathered = [value] * group.world_size
        if group.world_size > 1:
            torch.distributed.all_gather_object(gathered, value, group=group.cpu_group)
        return gathered

    host = "" if options.node.get("interface") else get_ip()
    return Ranks(group.rank_in_group, group.world_size, host, gather)


def _refuse(*args: object, **keywords: object) -> NoReturn:
    raise RuntimeError("a weight update failed part-way, so the model's weights are of no version")


def _allow_answers(model: Any, allowed: bool) -> None:
    """vLLM itself goes on serving after an update that failed."""
    outputs = [(model, name) for name in _OUTPUTS] + [(getattr(model, "pooler", None), "forward")]
    for owner, name in outputs:
        if hasattr(owner, name) and not allowed:
            vars(owner).setdefault("_gpuwire_hidden", {}).setdefault(name, vars(owner).get(name))
            vars(owner)[name] = _refuse
        elif name in (hidden := getattr(owner, "_gpuwire_hidden", {})):
            del vars(owner)[name]
            if own := hidden.pop(name):
                vars(owner)[name] = own


class Receiver:
    """Every rank makes the same calls, and each call succeeds on all or raises on all."""

    def __init__(self, source: Source, model: Any, model_config: Any) -> None:
        self._source, self._model, self._config = source, model, model_config
        self._together, self._ties = source.ranks.together, find_ties(model)
        self._landing: Landing | None = None
        self.close = source.close

    def load(self) -> None:
        """Fills a new model, which vLLM's loader then processes."""
        model, specs = self._model, self._source.wait(1)
        if direct_reload_enabled():
            record_checkpoint_layout(model)
        if reloads_directly(model):
            begin_direct_reload(model)  # vLLM makes a load plan only during a reload
        self._fill(self._pull(specs, 1), kept=())
        vars(model).pop("_direct_reload_begun", None)

    def update(self, version: int, device: Any) -> None:
        offer = OFFERS.get(self._model)
        with offer.updating() if offer else contextlib.nullcontext():
            self._update(version, device)

    def _update(self, version: int, device: Any) -> None:
        """The model stays as it is for as long as possible, since vLLM cannot undo a reload."""
        specs = self._source.wait(version)
        if all(self._together(lambda: not reloads_directly(self._model))):
            landing = self._pull(specs, version)
            self._together(self._start)
        else:
            self._together(self._start)
            landing = self._pull(specs, version)
        self._fill(landing, self._config.sleep_preserve_parameter_names)
        self._together(lambda: finish_reload(self._model, self._config, device))
        _allow_answers(self._model, True)

    def _start(self) -> None:
        _allow_answers(self._model, False)
        for module in self._model.modules():
            info = get_layerwise_info(module)  # a failed layerwise reload leaves tensors queued
            info.loaded_weights.clear()
            info.load_numel = 0
            # On a CPU vLLM packs experts only when it makes their kernel, which a reload skips.
            method: Any = getattr(module, "quant_method", None)
            if current_platform.is_cpu() and isinstance(method, UnquantizedFusedMoEMethod):
                method.moe_kernel = None
        start_reload(self._model)

    def _pull(self, specs: Any, version: int) -> Landing:
        def plan() -> None:
            if not self._landing or self._landing.specs != specs:
                self._landing = None  # frees its host tensors first
                self._landing = Landing(self._model, specs)

        self._together(plan)
        assert self._landing
        self._source.pull(self._landing.shards, version)
        return self._landing

    def _fill(self, landing: Landing, kept: Any) -> None:
        reaches = self._together(lambda: landing.load(self._ties, kept))
        self._together(lambda: landing.check_reach(reaches))
        if offer := OFFERS.get(self._model):  # before processing changes the parameters
            offer.publish(landing.shards)
