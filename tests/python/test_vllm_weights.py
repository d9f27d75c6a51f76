# SPDX-License-Identifier: Apache-2.0
"""The logic of vLLM's weight adapters, on real nodes and without vLLM or PyTorch."""

import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from support import LIMIT_S, LOOPBACK, Case

from gpuwire.integrations import vllm as plugin
from gpuwire.integrations.vllm.weights.offer import Offer
from gpuwire.integrations.vllm.weights.options import engine_options, loader_options, read_version
from gpuwire.integrations.vllm.weights.ranks import Ranks
from gpuwire.integrations.vllm.weights.source import Source

HOST = LOOPBACK.partition(":")[0]
ALONE = Ranks(0, 1, HOST, lambda value: [value])


def on_two_ranks(work):
    """Gives each rank's future, once both are done."""
    barrier, values = threading.Barrier(2, timeout=LIMIT_S), [None, None]

    def run(rank):
        def gather(value):
            values[rank] = value
            barrier.wait()
            gathered = list(values)
            barrier.wait()
            return gathered

        return work(Ranks(rank, 2, HOST, gather))

    with ThreadPoolExecutor(2) as pool:
        return [pool.submit(run, rank) for rank in range(2)]


class Pulls(Case):
    def setUp(self):
        node = self.open()
        self.address, self.publisher = node.listen(LOOPBACK), node.publisher("model")
        self.publisher.publish({"w": b"first"})

    def source(self, ranks, **options):
        source = Source(engine_options({"address": self.address, **options}), ranks)
        self.addCleanup(source.close)
        return source

    def test_a_rank_that_pulled_an_earlier_version_catches_up(self):
        overtaken = threading.Event()

        def work(ranks):
            def gather(value):
                if ranks.rank == 0 and not overtaken.is_set():  # it has just pulled version 1
                    self.publisher.publish({"w": b"later"})
                    overtaken.set()
                return ranks.gather(value)

            if ranks.rank == 1:
                self.assertTrue(overtaken.wait(LIMIT_S))
            weights = bytearray(5)
            return self.source(ranks._replace(gather=gather)).pull({"w": weights}, 1), weights

        self.assertEqual([each.result() for each in on_two_ranks(work)], [(2, b"later")] * 2)

    def test_one_ranks_failure_is_every_ranks(self):
        def work(ranks):
            self.source(ranks).pull({"other" if ranks.rank else "w": bytearray(5)}, 1)

        first, second = (str(each.exception()) for each in on_two_ranks(work))
        self.assertIn("other", second)
        self.assertEqual(first, f"rank 1 failed with ArgumentError: {second}")

    def test_a_version_that_does_not_come_is_an_error(self):
        source = self.source(ALONE)
        self.assertEqual(source.wait(1)["w"].shape, (5,))
        source._timeout = 0.05
        with self.assertRaisesRegex(TimeoutError, "no version 2 in 0.05 s: its latest is 1"):
            source.wait(2)

    def test_an_offer_that_cannot_follow_an_update_ends(self):
        offer = Offer(loader_options({"serve_port": 0}), ALONE, 0)
        self.addCleanup(offer.close)
        offer.publish({"w": b"offer"})
        self.address, weights = offer._node.address, bytearray(5)
        self.source(ALONE).pull({"w": weights}, 1)
        self.assertEqual(weights, b"offer")
        with self.assertLogs(plugin.LOGGER, "ERROR"):
            offer.publish({"w": None})
        with self.assertRaisesRegex(Exception, "out of reach"):
            self.source(ALONE, timeout=0.1).wait(1)

    def test_a_load_on_one_rank_that_bypasses_gpuwire_ends_the_offer_on_all(self):
        def work(ranks):
            offer = Offer(loader_options({"serve_port": 0}), ranks, 0)
            self.addCleanup(offer.close)
            offer.publish({"w": b"offer"})
            offer.watch(model := types.SimpleNamespace(load_weights=len))
            with offer.updating():
                self.assertEqual(model.load_weights("ours"), 4)
            self.assertEqual(ranks.gather(offer._node.closed), [False, False])
            if ranks.rank:
                with self.assertLogs(plugin.LOGGER, "ERROR"):
                    model.process_weights_after_loading()
            offer.publish({"w": b"later"})
            return offer._node.closed

        self.assertEqual([each.result() for each in on_two_ranks(work)], [True, True])


class Options(Case):
    def test_bad_options_are_refused_with_the_cause(self):
        for read, given, cause in [
            (engine_options, {}, 'needs the publisher\'s "address"'),
            (engine_options, {"address": "a:1", "serve_port": 1}, "no option 'serve_port'"),
            (engine_options, {"address": "a:1", "key": "secret"}, "no option 'key'"),
            (engine_options, {"address": 20886}, "address is a text"),
            (engine_options, {"address": "a:1", "relay": "false"}, "relay is true or false"),
            (engine_options, {"address": "a:1", "timeout": 0}, "timeout is a number"),
            (loader_options, {}, "needs --model-loader-extra-config"),
            (loader_options, {"serve_port": True}, "serve_port is a number"),
            (read_version, {}, "the number that publish gave"),
            (read_version, {"version": 0}, "the number that publish gave"),
            (read_version, {"version": 1, "names": []}, "the number that publish gave"),
        ]:
            with self.subTest(given), self.assertRaisesRegex(ValueError, cause):
                read(given)

    def test_another_version_of_vllm_is_refused(self):
        with mock.patch.dict(sys.modules, vllm=types.SimpleNamespace(__version__="0.3.6")):
            for name in ("GpuwireEngine", "GpuwireLoader"):
                with self.assertRaisesRegex(RuntimeError, "vLLM 0.36, and this is 0.3.6"):
                    getattr(plugin, name)
