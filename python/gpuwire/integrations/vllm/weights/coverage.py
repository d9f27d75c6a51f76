# SPDX-License-Identifier: Apache-2.0
"""Finds the parameters that a load leaves unwritten, and the tensors that it reads only in part.

vLLM passes a fused parameter that lacks one of its parts, since it checks only parameters' names.
And its loaders cut what they need out of a tensor that is too large.
"""

from __future__ import annotations

import fnmatch
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from vllm.model_executor.layers.quantization.kv_cache import BaseKVCacheMethod
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.model_executor.model_loader.default_loader import _CONFIG_BUILT_PARAMS
from vllm.model_executor.model_loader.reload.direct import reloads_directly


def find_ties(model: Any) -> dict[str, int]:
    """Equal for names that share a parameter. A layerwise reload parts them while it runs."""
    return {name: id(each) for name, each in model.named_parameters(remove_duplicate=False)}


def _storage(tensor: Any) -> int:
    """Unlike an address, it tells meta tensors apart."""
    return int(tensor.untyped_storage()._cdata)


def _is_optional(module: Any, name: str) -> bool:
    """Whether vLLM has a default for the parameter, or computes it."""
    method = getattr(module, "quant_method", None)
    quantizes = getattr(method, "uses_meta_device", False)
    return (
        isinstance(method, BaseKVCacheMethod)
        or name in _CONFIG_BUILT_PARAMS
        or (quantizes and not name.endswith(("weight", "bias")))
    )


class Write(NamedTuple):
    """The bytes of a view, counted from the start of its storage."""

    first: int
    last: int
    nbytes: int

    @classmethod
    def of(cls, view: Any) -> Write:
        span = sum((size - 1) * stride for size, stride in zip(view.shape, view.stride())) + 1
        first = view.storage_offset() * view.itemsize
        return cls(first, first + span * view.itemsize - 1, view.nbytes)


def _has_padded_experts(module: Any, parameter: Any) -> bool:
    return hasattr(module, "moe_config") and getattr(parameter, "fill_on_reload", False)


def _unpadded_bytes(module: Any, parameter: Any) -> int:
    """How many a load must write. For padded experts vLLM may not say, and then it is 0."""
    axis = getattr(parameter, "output_dim", None)
    if isinstance(module, VocabParallelEmbedding) and axis is not None:
        shard, rows = module.shard_indices, parameter.shape[axis]
        used = rows * shard.num_org_elements // module.num_embeddings_per_partition
        return int(parameter.nbytes // rows * used)
    unsaid = 0 if _has_padded_experts(module, parameter) else parameter.numel()
    count = getattr(parameter, "weight_loader_numel", unsaid)
    return int(min(count, parameter.numel()) * parameter.itemsize)


def _reaches_all_experts(module: Any, name: str, parameter: Any, writes: Collection[Write]) -> bool:
    """Whether all experts get equally many bytes, and some in both their gate and up halves."""
    start, stride = Write.of(parameter).first, parameter.stride(0) * parameter.itemsize
    halves = 2 if name.startswith("w13_") and module.moe_config.is_act_and_mul else 1
    axis = -1 if getattr(parameter, "is_transposed", False) else 1
    step, size = parameter.stride(axis) * parameter.itemsize, parameter.shape[axis]
    parts: set[tuple[int, int]] = set()
    shares: Counter[int] = Counter()
    for write in writes:
        first, last = write.first - start, write.last - start
        experts = range(first // stride, last // stride + 1)
        ends = [byte % stride // step % size * halves // size for byte in (first, last)]
        parts.update(itertools.product(experts, ends))
        shares.update(dict.fromkeys(experts, write.nbytes // len(experts)))
    return len(parts) == len(parameter) * halves and len(set(shares.values())) == 1


class Coverage(TorchDispatchMode):
    """While it is entered, it notes the bytes that are copied into each parameter, and
    how far each watched tensor is read."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.reach: dict[str, int] = {}  # by published name, the end of the last byte read
        self._writes: dict[int, set[Write]] = defaultdict(set)  # so a repeat counts once
        direct = reloads_directly(model)
        self._required = [
            (f"{prefix}.{name}".lstrip("."), parameter, _storage(parameter), module)
            for prefix, module in model.named_modules()
            for name, parameter in module.named_parameters(recurse=False)
            if parameter.numel() and not _is_optional(module, name)
            if not direct or hasattr(parameter, "_ckpt")  # the rest are derived from those
            # A later rank may have only padding. It takes the same tensors as the first.
            if not (_has_padded_experts(module, parameter) and module.moe_config.tp_rank)
        ]

    def add_write(self, view: Any) -> None:
        if view.numel():
            self._writes[_storage(view)].add(Write.of(view))

    def add_read(self, name: str, view: Any) -> None:
        """`view` is of a contiguous tensor that has the published shape."""
        self.reach[name] = max(self.reach.get(name, 0), Write.of(view).last + 1)

    def watch(self, name: str, tensor: Any) -> Any:
        tensor.untyped_storage().published_name = name
        return tensor

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.copy_.default:
            self.add_write(args[0])
        for each in () if getattr(op, "is_view", False) else tree_leaves(args):
            if type(each) is torch.Tensor and each.layout == torch.strided and each.numel():
                if name := getattr(each.untyped_storage(), "published_name", None):
                    self.add_read(name, each)
        return op(*args, **(kwargs or {}))

    def check(
        self, reported: Collection[str], ties: Mapping[str, int], kept: Collection[str]
    ) -> None:
        """`reported` vouches for loaders that do not copy. `kept` are patterns of frozen names."""
        lacking, whole = {}, set()
        for name, parameter, storage, module in self._required:
            writes, needed = self._writes[storage], _unpadded_bytes(module, parameter)
            written = sum(each.nbytes for each in writes)
            complete = written >= needed
            if _has_padded_experts(module, parameter):
                own_name = name.rpartition(".")[2]
                complete &= _reaches_all_experts(module, own_name, parameter, writes)
            if not written:
                complete |= name in reported or any(fnmatch.fnmatchcase(name, x) for x in kept)
            if complete:
                whole.add(ties.get(name, name))
            else:
                lacking[name] = f"part of {name}" if written else name
        if missing := [text for name, text in lacking.items() if ties.get(name, name) not in whole]:
            more = f" and {len(missing) - 3} more" if missing[3:] else ""
            raise ValueError(f"the publisher has no tensor for {', '.join(missing[:3])}{more}")
