# SPDX-License-Identifier: Apache-2.0
"""Caches that no server here can fill: vLLM's own specs and views, with random bytes in them."""

import itertools
import math
from types import SimpleNamespace as Fields

import torch
from test_vllm_kv import PROMPT, Case, Engine
from vllm import SamplingParams
from vllm.lora.request import LoRARequest
from vllm.model_executor.layers.mamba.mamba_utils import create_conv_temporal_state_spec
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.kv_cache_interface import (
    AttentionSpec,
    KVCacheConfig,
    KVCacheGroup,
    KVCacheTensor,
    MambaSpec,
    MLAAttentionSpec,
    create_kv_cache_views,
)
from vllm.v1.kv_cache_layout import KVCacheLayout
from vllm.v1.request import Request

from gpuwire.integrations.vllm.kv.engine import check_config, digest_request, find_media, find_parts
from gpuwire.integrations.vllm.kv.ticket import is_same_prompt

BLOCKS, LAYOUT = 8, KVCacheLayout.LBNHC


def describe(spec, manager, dtype="auto"):
    backend = Fields(get_attn_backend=lambda: Fields(get_name=lambda: "FLASH_ATTN"))
    sizes = ("pipeline", "decode_context", "prefill_context")
    config = Fields(
        parallel_config=Fields(**{f"{name}_parallel_size": 1 for name in sizes}),
        kv_transfer_config=Fields(enable_kv_checksum=False),
        compilation_config=Fields(static_forward_context={"layer": backend}),
        cache_config=Fields(cache_dtype=dtype, get_resolved_kv_cache_layout=lambda: LAYOUT),
    )
    group = KVCacheGroup.from_layers({"layer": manager.layer_config(spec)})
    return config, KVCacheConfig(BLOCKS, [], [group])


class Shapes(Case):
    def engine(self, spec, manager=managers.FullAttentionManager, ranks=1, page=None, **options):
        config, caches = describe(spec, manager, **options)
        check_config(config, caches)
        size = BLOCKS * spec.page_size_bytes
        tensor = KVCacheTensor(size, ["layer"], size, spec.page_size_bytes)
        memories = torch.randint(64, (ranks, size), dtype=torch.int8)
        views = [
            create_kv_cache_views(each, spec, BLOCKS, LAYOUT, tensor, page)[0] for each in memories
        ]
        parts = [list(find_parts(config, caches, {"layer": view})) for view in views]
        return Engine(self, parts), views

    def pull(self, source, theirs, target, ours, tokens):
        params = source.prefill.lease(next(self.names), [theirs], tokens, PROMPT)
        return target.pull(next(self.names), params, [ours], tokens)

    def mamba2(self, ranks, channels_first):
        """It has 4 heads of 8 channels, and 2 groups of 4: 4 ranks have copies of the groups."""
        parts = {"x": 32 // ranks, "B": max(4, 8 // ranks), "C": max(4, 8 // ranks)}
        conv = (sum(parts.values()), 3)
        shapes = (conv if channels_first else conv[::-1], (4 // ranks, 8, 4))
        spec = MambaSpec(64, shapes=shapes, dtypes=(torch.bfloat16, torch.float32))
        spec = create_conv_temporal_state_spec(spec, parts, channels_first, {"B": 2, "C": 2})
        engine, views = self.engine(spec, managers.MambaManager, ranks)

        def states(block):
            """Each rank's part of the whole model's state: its name, first row and tensor."""
            for rank, view in enumerate(views):
                conv, temporal = (state[block] for state in spec.split_states(view))
                pieces = (conv if channels_first else conv.T).split(list(parts.values()))
                for name, piece in (*zip(parts, pieces), ("temporal", temporal)):
                    shards = min(ranks, 2) if name in "BC" else ranks
                    yield name, rank * shards // ranks * len(piece), piece

        return engine, states

    def test_mamba2_with_unlike_tensor_parallelism_and_state_layouts(self):
        shapes = list(itertools.product((1, 2, 4), (True, False)))
        ends = [[self.mamba2(*shape) for shape in shapes] for _ in range(2)]
        for (source, theirs), (target, ours) in itertools.product(*ends):
            sizes = {"x": (32, 3), "B": (8, 3), "C": (8, 3), "temporal": (4, 8, 4)}
            whole = {name: torch.randn(size).bfloat16() for name, size in sizes.items()}
            for name, row, piece in theirs(5):
                piece.copy_(whole[name][row : row + len(piece)])
            self.assertTrue(self.pull(source, [0, 5], target, [0, 2], 100), self.log)
            for name, row, piece in ours(2):
                self.assertTrue(torch.equal(piece.bfloat16(), whole[name][row:][: len(piece)]))

    def test_blocks_that_a_kernel_splits(self):
        def tokens(view, blocks):
            by_block = view.unflatten(0, (BLOCKS, -1))[blocks]
            return by_block.transpose(2, 3).flatten(0, 2)[:100]

        def attention(block, page):
            spec = AttentionSpec(block, num_kv_heads=2, head_size=8, dtype=torch.int16)
            engine, (view,) = self.engine(spec, page=page)
            return engine, view, [6, 1, 4][: math.ceil(100 / block)]

        shapes = ((64, 16), (96, 32), (48, 48))
        for one, other in itertools.product(shapes, repeat=2):
            (source, far, theirs), (target, near, ours) = attention(*one), attention(*other)
            self.assertTrue(self.pull(source, theirs, target, ours, 100), self.log)
            self.assertTrue(torch.equal(tokens(near, ours), tokens(far, theirs)))

    def test_packed_pages_move_whole_or_not_at_all(self):
        def latent(block):
            shape = {"num_kv_heads": 1, "head_size": 576, "state_content_bytes": 656}
            spec = MLAAttentionSpec(block, dtype=torch.uint8, alignment=576, **shape)
            return self.engine(spec, dtype="fp8_ds_mla")

        (source, (far,)), (target, (near,)) = latent(64), latent(64)
        self.assertTrue(self.pull(source, [3, 1], target, [2, 7], 100), self.log)
        self.assertTrue(torch.equal(near[[2, 7]], far[[3, 1]]))
        self.assertFalse(self.pull(source, [3, 1], latent(128)[0], [2], 100))
        self.assertRegex(self.log[-1], "pages of 128 tokens.* here, but .*pages of 64 tokens")

    def test_unlike_fp8_formats_do_not_meet(self):
        spec = AttentionSpec(16, num_kv_heads=2, head_size=8, dtype=torch.uint8)
        source, same, other = (
            self.engine(spec, dtype=x)[0] for x in ("fp8", "fp8_e4m3", "fp8_e5m2")
        )
        self.assertTrue(self.pull(source, [1], same, [1], 16))
        self.assertFalse(self.pull(source, [1], other, [1], 16))
        self.assertRegex(self.log[-1], "fp8_e5m2 .* here, but .*fp8_e4m3")

    def test_another_kind_of_cache_is_refused(self):
        spec = AttentionSpec(16, num_kv_heads=2, head_size=8, dtype=torch.float16)
        with self.assertRaisesRegex(ValueError, "kept by CircularBufferManager"):
            check_config(*describe(spec, managers.CircularBufferManager))


class Prompts(Case):
    def digest(self, image=None, adapter=None, path="/here"):
        features = image and [
            MultiModalFeatureSpec(
                data=None, modality="image", identifier=image, mm_position=PlaceholderRange(1, 2)
            )
        ]
        request = Request(
            "id",
            [1, 9, 9, 2],
            SamplingParams(max_tokens=1),
            None,
            mm_features=features,
            lora_request=adapter and LoRARequest(adapter, 1, path),
        )
        return digest_request(request, 4)

    def test_the_same_tokens_with_another_image_or_adapter_are_another_prompt(self):
        prefills = self.digest("cat", "french")
        self.assertTrue(is_same_prompt(prefills, self.digest("cat", "french", "/there")))
        self.assertTrue(is_same_prompt(prefills, self.digest(None, "french")))
        for other in ("dog", "french"), ("cat", "german"), ("cat", None):
            self.assertFalse(is_same_prompt(prefills, self.digest(*other)), other)
        self.assertFalse(is_same_prompt(self.digest(), self.digest("cat")))

    def test_images_end_after_the_last_token_that_an_encoder_replaces(self):
        framed = PlaceholderRange(10, 5, torch.tensor([False, True, False, True, False]))
        for places, media in (
            ([], (0, 0)),
            ([PlaceholderRange(2, 4)], (1, 6)),
            ([PlaceholderRange(2, 4), framed], (2, 14)),
        ):
            request = Fields(mm_features=[Fields(mm_position=place) for place in places])
            self.assertEqual(find_media(request), media)
