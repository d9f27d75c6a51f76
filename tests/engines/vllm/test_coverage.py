# SPDX-License-Identifier: Apache-2.0
"""Parameters of GPU kernels that no server here can run, written as vLLM's loaders write them."""

import itertools
import unittest
from types import SimpleNamespace as Fields

import torch

from gpuwire.integrations.vllm.weights.coverage import Coverage

EXPERTS, PADDED, WIDE, HIDDEN = 3, 8, 6, 4


def make_experts(name, shape, tp_rank=0, **attributes):
    module = torch.nn.Module()
    module.moe_config = Fields(is_act_and_mul=True, tp_rank=tp_rank)
    module.register_parameter(name, parameter := torch.nn.Parameter(torch.zeros(shape), False))
    vars(parameter).update(attributes)
    return module, parameter.data


class Experts(unittest.TestCase):
    def load(self, module, views):
        with Coverage(module) as coverage:
            for view in views:
                view.copy_(torch.ones(view.shape))
        coverage.check((), {}, ())

    def refuses(self, module, views):
        self.assertRaisesRegex(ValueError, "no tensor for part of w", self.load, module, views)

    def test_padded_ones_need_each_experts_gate_and_up(self):
        for transposed in (False, True):
            shape = (EXPERTS, HIDDEN, 2 * PADDED) if transposed else (EXPERTS, 2 * PADDED, HIDDEN)
            flags = {"fill_on_reload": True, "is_transposed": transposed}
            module, data = make_experts("w13_weight", shape, **flags)
            data = data.transpose(1, 2) if transposed else data
            gates, ups = data[:, :WIDE, :3], data[:, PADDED : PADDED + WIDE, :3]
            parts = [*gates, *ups]
            for whole in (parts, [gates, ups], [data[:, : 2 * WIDE]]):  # the last is interleaved
                self.load(module, whole)
            for some in (
                *itertools.combinations(parts, len(parts) - 1),
                *(gates, ups, [gates], [ups], [gates[:2], ups[:2]]),
                [gates[0, :-1], *parts[1:]],
            ):
                self.refuses(module, some)

    def test_a_later_rank_may_have_only_padding(self):
        module, _ = make_experts("w2_weight", (EXPERTS, HIDDEN, PADDED), 1, fill_on_reload=True)
        self.load(module, [])

    def test_a_scale_that_gate_and_up_both_write_stands_in_for_no_other(self):
        module, data = make_experts("w13_input_scale", (EXPERTS,))
        self.load(module, [*data, *data])
        self.refuses(module, [*data[:-1], *data[:-1]])
