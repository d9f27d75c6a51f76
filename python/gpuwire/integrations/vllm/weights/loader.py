# SPDX-License-Identifier: Apache-2.0
"""The model loader, for `--load-format gpuwire`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import torch
from vllm.config import get_current_vllm_config
from vllm.model_executor.model_loader import BaseModelLoader, DefaultModelLoader
from vllm.model_executor.model_loader.weight_utils import download_weights_from_hf

from .offer import Offer
from .options import loader_options
from .receiver import OFFERS, Receiver, find_ranks
from .source import Source

_CHECKPOINT_FILES = ["*.safetensors", "*.safetensors.index.json"]


class GpuwireLoader(BaseModelLoader):
    def __init__(self, load_config: Any) -> None:
        super().__init__(load_config)
        self._options = loader_options(load_config.model_loader_extra_config)

    def download_model(self, model_config: Any) -> None:
        self._checkpoint(model_config)

    def _checkpoint(self, model_config: Any) -> str | None:
        if self._options.address:
            return None
        if os.path.isdir(model := model_config.model):
            return str(model)
        folder, ignored = self.load_config.download_dir, self.load_config.ignore_patterns
        revision = model_config.revision
        return str(
            download_weights_from_hf(
                model, folder, _CHECKPOINT_FILES, revision, ignore_patterns=ignored
            )
        )

    @contextlib.contextmanager
    def _receiver(self, model: Any, model_config: Any) -> Iterator[Receiver]:
        source = Source(self._options, find_ranks(self._options), self._checkpoint(model_config))
        with contextlib.closing(source):
            yield Receiver(source, model, model_config)

    def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
        if model_config.runner == "draft":  # the publisher has the target's weights
            changes = {"load_format": "auto", "model_loader_extra_config": {}}
            from_files = DefaultModelLoader(dataclasses.replace(self.load_config, **changes))
            return from_files.load_model(vllm_config, model_config, prefix)
        # A head that has its own tensor keeps it, or an offer would lose that name at an update.
        model_config.word_embeddings_untied_by_checkpoint = False
        model = super().load_model(vllm_config, model_config, prefix)
        model._gpuwire_first_path = model_config.model
        if offer := OFFERS.get(model):
            offer.watch(model)
        return model

    def load_weights(self, model: Any, model_config: Any) -> None:
        if (port := self._options.serve_port) is not None:
            config = get_current_vllm_config()
            if (transfer := config.weight_transfer_config) and transfer.backend != "gpuwire":
                raise ValueError(
                    f"serve_port would miss the updates of the {transfer.backend} weight-transfer"
                    " backend, and serve old weights: use the gpuwire backend"
                )
            port = port and port + config.parallel_config.data_parallel_index
            OFFERS[model] = Offer(self._options, find_ranks(self._options), port)
        with self._receiver(model, model_config) as receiver:
            receiver.load()

    def reload_model(self, vllm_config: Any, model_config: Any, model: Any, **unused: Any) -> None:
        # vLLM puts a `weights_path` there. It may equal the first path, but is another object.
        if model_config.model is not getattr(model, "_gpuwire_first_path", None):  # or a draft
            self._options = self._options._replace(address=None)
        device = torch.device(self.load_config.device or vllm_config.device_config.device)
        with self._receiver(model, model_config) as receiver:
            receiver.update(1, device)
