# SPDX-License-Identifier: Apache-2.0
"""For `--worker-extension-cls`: what a program with its own code in vLLM's workers may do."""

import os

import torch
from safetensors.torch import load_file
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method as experts


def pad_experts():
    """As vLLM does for some kernels on a GPU."""
    create = experts.UnquantizedFusedMoEMethod.create_weights

    def create_zeroed(self, layer, **sizes):
        create(self, layer, **sizes)
        layer.w13_weight.data.zero_()
        layer.w2_weight.data.zero_()

    def round_up(backend, hidden, wide):
        return hidden, wide + 32

    experts.UnquantizedFusedMoEMethod.create_weights = create_zeroed
    experts.unquantized_round_up_hidden_size_and_intermediate_size = round_up


if os.environ.get("PAD_EXPERTS"):
    pad_experts()


class Loads:
    def reload_tensors(self, path):
        self.reload_weights(weights_iterator=load_file(path).items())

    @torch.no_grad()
    def reload_kernel_tensors(self, path):
        norm = [("model.norm.weight", 2 * load_file(path)["model.norm.weight"])]
        self.reload_weights(weights_iterator=norm, is_checkpoint_format=False)

    def load_tensors(self, path):
        self.get_model().load_weights(load_file(path).items())
