# SPDX-License-Identifier: Apache-2.0
"""GpuwireConnector between real vLLM servers on a CPU. Servers start slowly, so tests share them."""

import contextlib
import http.client
import itertools
import os
import random
import signal
import sys
import tempfile
import threading
import time
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import models
from servers import (
    CPU_FLAGS,
    FOR_A_DECODE,
    LIMIT_S,
    Failed,
    Server,
    connector,
    free_port,
    import_once_for_the_cpu,
    make_prompt,
    swap,
)

NEVER_S = 10 * LIMIT_S  # with such a lease, blocks that come free were released
BOTH = connector("kv_both", kv_lease_duration=NEVER_S)
TWO_RANKS = "--tensor-parallel-size=2"


def setUpModule():
    import_once_for_the_cpu()


def wait_for(condition, what):
    deadline = time.monotonic() + LIMIT_S / 10
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.05)


class Case(unittest.TestCase):
    MODEL = models.DENSE
    SERVERS = {}  # each one's layout and flags
    seeds = itertools.count()

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.model = models.make_model(cls.folder / "model", cls.MODEL)
        cls.servers = {name: cls.start(name, *how) for name, how in cls.SERVERS.items()}
        for server in cls.servers.values():
            server.wait()

    @classmethod
    def start(cls, name, layout, *flags):
        environment = {"VLLM_KV_CACHE_LAYOUT": layout}
        log = Path(os.environ.get("LOGS", cls.folder), f"{cls.__name__}-{name}.log")
        server = Server(cls.model, log, [*CPU_FLAGS, *flags], environment)
        cls.addClassCleanup(server.kill)
        return server

    def tearDown(self):
        for server in self.servers.values():
            server.wait_until_empty()

    def prompt(self, length):
        return make_prompt(next(self.seeds), length)

    def check_pair(self, prefill, decode, lengths):
        """The control: the decode is sent another prompt, and answers the prefill's."""
        for length in lengths:
            prompt, other = self.prompt(length), self.prompt(length)
            expected = prefill.answer(prompt)
            self.assertEqual(decode.answer(prompt, prefill.prefill(prompt)), expected, length)
            if length > 8:
                self.assertNotEqual(decode.answer(other), expected)
                self.assertEqual(
                    decode.answer(other, swap(prefill.prefill(prompt), other)), expected, length
                )

    def check_prefix_hits(self, prefill, decode):
        """Either end has the first 192 tokens already. The decode is sent another rest."""
        start, salt = self.prompt(200), {"cache_salt": f"{next(self.seeds)}"}
        decode.answer(start, prefill.prefill(start, **salt), **salt)
        prompt, other = (start[:192] + self.prompt(90) for _ in range(2))
        answer = decode.answer(other, swap(prefill.prefill(prompt, **salt), other), **salt)
        self.assertEqual(answer, prefill.answer(prompt))
        self.assertNotEqual(answer, prefill.answer(other))


class Pairs:
    """Every server decodes for every other, and for itself."""

    LENGTHS = (1, 2, 17, 63, 64, 65, 200)

    def each_pair(self, check, *arguments):
        for names in itertools.product(self.servers, repeat=2):
            with self.subTest(prefill=names[0], decode=names[1]):
                check(*map(self.servers.get, names), *arguments)

    def test_the_tokens_are_those_of_one_instance(self):
        self.each_pair(self.check_pair, self.LENGTHS)

    def test_prefix_hits(self):
        self.each_pair(self.check_prefix_hits)

    def test_a_failed_load_fails_only_its_request(self):
        prefill, *_, decode = self.servers.values()
        params = prefill.prefill(prompt := self.prompt(100))
        changed = params | {"remote_block_ids": [[1, 2]]}
        self.assertRaisesRegex(Failed, "500", decode.answer, prompt, changed)
        self.assertEqual(decode.answer(prompt, params), prefill.answer(prompt))

    def test_blocks_serve_only_their_own_prompt(self):
        prefill, *_, decode = self.servers.values()
        prompt = self.prompt(100)
        for other in (self.prompt(100), prompt[:50], prompt[:60] + self.prompt(60)):
            self.assertEqual(decode.answer(other, prefill.prefill(prompt)), prefill.answer(other))


class Layouts(Pairs, Case):
    LENGTHS = (17, 150)
    SERVERS = {
        "LBHNC": ("LBHNC", BOTH),
        "LBNHC": ("LBNHC", BOTH, "--block-size=32", TWO_RANKS),
        "LHBNC": ("LHBNC", BOTH, "--block-size=48"),
        "BLHNC": ("BLHNC", connector("kv_both", kv_lease_duration=NEVER_S, transport="tcp")),
        "BLNHC": ("BLNHC", BOTH, "--block-size=64"),
        "BHLNC": ("BHLNC", BOTH, TWO_RANKS),
    }

    def test_a_hand_over_is_one_request_for_each_pair_of_ranks(self):
        for one, other, pairs in (
            ("LBHNC", "LHBNC", 1),
            ("LBNHC", "LBHNC", 2),
            ("LBNHC", "BHLNC", 2),
        ):
            prefill, decode, prompt = self.servers[one], self.servers[other], self.prompt(193)
            before = [decode.metric(f"gpuwire_{name}_total") for name in ("requests", "bytes")]
            decode.answer(prompt, prefill.prefill(prompt))
            after = [decode.metric(f"gpuwire_{name}_total") for name in ("requests", "bytes")]
            nbytes = 192 * 4 * 4 * 2 * 32 * 4  # tokens, layers, heads, K and V, floats, bytes
            self.assertEqual([b - a for a, b in zip(before, after)], [pairs, nbytes])

    def test_then_each_link_has_logged_its_path_once(self):
        decode = self.servers["LBHNC"]
        for prefill in [*self.servers.values()] * 2:
            self.check_pair(prefill, decode, [9])
        found = decode.logged(r"(INFO|WARNING) .*transfers with (\S+) go over (\w+)")
        self.assertEqual(len(found), 8)
        self.assertEqual(len({address for _, address, _ in found}), 8)
        self.assertEqual([level for level, _, path in found if path == "tcp"], ["WARNING"])
        self.assertGreater(decode.metric("gpuwire_bytes_total", 'transport="tcp"'), 0)
        self.assertGreater(decode.metric("gpuwire_handover_seconds_sum"), 0)


class Fp8(Pairs, Case):
    SERVERS = {
        "one": ("LBHNC", BOTH, "--kv-cache-dtype=fp8"),
        "other": ("BLNHC", BOTH, "--kv-cache-dtype=fp8", "--block-size=32"),
    }


class Hybrid(Pairs):
    def test_both_groups_come_in_one_request(self):
        decode, before = self.servers["one"], self.servers["one"].metric("gpuwire_requests_total")
        decode.answer(prompt := self.prompt(200), self.servers["other"].prefill(prompt))
        self.assertEqual(decode.metric("gpuwire_requests_total"), before + 1)


class Windows(Hybrid, Case):
    MODEL = models.WINDOWED
    SERVERS = {"one": ("LBHNC", BOTH), "other": ("BLNHC", BOTH, "--block-size=32", TWO_RANKS)}


class Latent(Pairs, Case):
    MODEL = models.LATENT
    SERVERS = {"one": ("LBHNC", BOTH), "other": ("LBNHC", BOTH, TWO_RANKS)}


class Recurrent(Hybrid, Case):
    MODEL = models.RECURRENT
    SERVERS = {"one": ("LBHNC", BOTH), "other": ("LBNHC", BOTH, "--block-size=32")}


class Refusals(Case):
    def test_what_cannot_be_served_is_refused_at_start_up(self):
        cases = {
            "has no option 'lanse'": [connector("kv_producer", lanse=2)],
            "cannot serve --pipeline-parallel-size above 1": [BOTH, "--pipeline-parallel-size=2"],
        }
        for index, (reason, flags) in enumerate(cases.items()):
            server = self.start(index, "LBHNC", *flags)
            self.assertRaises(Failed, server.wait)
            self.assertTrue(server.logged(reason), reason)


class MissingImages(Case):
    """The decode's first 50 tokens differ from the prefill's, as placeholders do from an image."""

    FEW_BLOCKS = "--num-gpu-blocks-override=34"  # one request of the longest kind fits
    SERVERS = {
        "prefill": ("LBHNC", BOTH),
        "recomputes": ("LBNHC", connector("kv_consumer", "recompute"), FEW_BLOCKS),
    }
    CAUSE = "came without the images"

    def setUp(self):
        self.prefill, self.decode = self.servers.values()
        self.real = self.prompt(100)
        self.tokens = self.prompt(50) + self.real[50:]

    def params(self, end=50):
        return swap(self.prefill.prefill(self.real), self.tokens, "cat", end)

    @contextlib.contextmanager
    def fails(self, server):
        before = len(server.logged(self.CAUSE))
        with self.assertRaisesRegex(Failed, "500"):
            yield
        self.assertEqual(len(server.logged(self.CAUSE)), before + 1)

    def check_answer(self, params, **fields):
        answer = self.decode.answer(self.tokens, params, **fields)
        self.assertEqual(answer, self.prefill.answer(self.real))

    def test_a_failed_hand_over_is_not_recomputed_and_leaves_nothing_in_the_cache(self):
        params = self.params()
        for blocks in ([[1, 2]], "malformed"):
            with self.fails(self.decode):
                changed = params | {"remote_block_ids": blocks}
                self.decode.answer(self.tokens, changed, cache_salt="s")
        self.check_answer(params, cache_salt="s")

    def test_the_last_token_is_computed_unless_it_is_a_placeholder(self):
        self.check_answer(self.params(end=99))
        with self.fails(self.decode):
            self.decode.answer(self.tokens, self.params(end=100))

    def test_a_ticket_that_ends_inside_the_image(self):
        with self.fails(self.decode):
            params = swap(self.prefill.prefill(self.real[:40]), self.tokens, "cat")
            self.decode.answer(self.tokens, params)

    def test_prompt_logprobs_for_which_vllm_loads_nothing(self):
        with self.fails(self.decode):
            self.decode.answer(self.tokens, self.params(), prompt_logprobs=0)

    def test_parameters_that_come_again_need_the_image_in_the_prefix_cache(self):
        params = self.params()
        for _ in range(2):
            self.check_answer(params, cache_salt="s")
        with self.fails(self.decode):
            self.decode.answer(self.tokens, params, cache_salt="another")

    def start_long(self, pool, *request, max_tokens=400):
        before = self.decode.metric("generation_tokens_total")
        answer = pool.submit(self.decode.answer, *request, max_tokens=max_tokens)
        wait_for(lambda: self.decode.metric("generation_tokens_total") > before, "it runs")
        return answer

    def test_a_preemption_fails_only_that_request(self):
        """The older request grows until it has evicted the image's blocks."""
        other, params = self.prompt(20), self.params()
        with ThreadPoolExecutor() as pool:
            older = self.start_long(pool, other, max_tokens=490)
            with self.fails(self.decode):
                self.decode.answer(self.tokens, params, max_tokens=400)
            self.assertEqual(older.result()[:4], self.prefill.answer(other))
        self.assertGreater(self.decode.metric("num_preemptions_total"), 0)

    def test_it_goes_on_after_a_preemption_that_leaves_the_image_in_the_prefix_cache(self):
        params, before = self.params(), self.decode.metric("num_preemptions_total")
        with ThreadPoolExecutor() as pool:
            self.start_long(pool, self.prompt(20))
            answer = self.decode.answer(self.tokens, params, max_tokens=300)
        self.assertGreater(self.decode.metric("num_preemptions_total"), before)
        self.assertEqual(answer, self.prefill.answer(self.real, max_tokens=300))

    def test_a_reset_of_the_prefix_cache_while_it_runs(self):
        with ThreadPoolExecutor() as pool:
            answer = self.start_long(pool, self.tokens, self.params())
            with self.fails(self.decode):
                self.decode.call("/reset_prefix_cache?reset_running_requests=true")
                answer.result()


class Faults(Case):
    LEASE_S = 8
    SLEEPS = "--enable-sleep-mode"
    # A restart is hardest to notice at the same port.
    PREFILL = connector("kv_producer", kv_lease_duration=LEASE_S, port=free_port())
    SERVERS = {
        "prefill": ("LBHNC", PREFILL, SLEEPS),
        "fails": ("LBNHC", connector("kv_consumer"), SLEEPS, "--max-num-seqs=1"),
        "recomputes": ("LBNHC", connector("kv_consumer", "recompute", transport="tcp", timeout=3)),
    }

    def setUp(self):
        self.prefill, self.fails, self.recomputes = self.servers.values()
        for decode in (self.fails, self.recomputes):
            self.check_pair(self.prefill, decode, [40])
        self.other = self.prompt(100)

    def swapped(self):
        return swap(self.prefill.prefill(self.prompt(100)), self.other)

    @contextlib.contextmanager
    def counted(self, server, name, label="", count=1):
        before = server.metric(name, label)
        yield
        wait_for(lambda: server.metric(name, label) >= before + count, f"{name} has grown")
        self.assertEqual(server.metric(name, label), before + count)

    def check_policies(self, params, cause):
        """The parameters are swapped, so only a recompute gives the right answer."""
        prompt = self.other
        with self.counted(self.fails, "gpuwire_failures_total", cause):
            self.assertRaisesRegex(Failed, "500", self.fails.answer, prompt, params)
        with self.counted(self.recomputes, "gpuwire_failures_total", cause):
            self.assertEqual(self.recomputes.answer(prompt, params), self.fails.answer(prompt))

    def test_bad_parameters(self):
        params = self.swapped()
        for change in (
            {"remote_block_ids": [[1, 2, 3, 4, 5, 6, 7]]},
            {"remote_block_ids": "x"},
            {"remote_num_tokens": None},
            {"remote_request_id": "cmpl-1"},
        ):
            with self.subTest(change):
                self.check_policies(params | change, "params")

    def test_blocks_that_were_taken_back_are_not_used(self):
        with self.counted(self.prefill, "gpuwire_expired_leases_total"):
            params = self.swapped()
        self.check_policies(params, "lease")

    def test_a_request_that_waits_keeps_its_lease(self):
        def occupy(_):
            with contextlib.suppress(TimeoutError):
                self.fails.answer([7], max_tokens=500, timeout=2 * self.LEASE_S)

        prompt = self.prompt(100)
        with ThreadPoolExecutor(100) as pool:
            pool.map(occupy, range(100))
            wait_for(lambda: self.fails.metric("num_requests_waiting") > 50, "requests wait")
            params, leased = self.prefill.prefill(prompt), time.monotonic()
            self.assertEqual(self.fails.answer(prompt, params), self.prefill.answer(prompt))
            self.assertGreater(time.monotonic() - leased, self.LEASE_S, "it did not wait")

    def test_a_rejected_request_releases_its_lease(self):
        with self.counted(self.prefill, "gpuwire_expired_leases_total", count=0):
            params = self.prefill.prefill(prompt := self.prompt(100))
            self.assertRaisesRegex(Failed, "400", self.fails.answer, prompt, params, max_tokens=999)
            self.tearDown()

    def test_several_choices_share_a_lease(self):
        for _ in range(20):  # the choices reach the engine one by one
            params = self.prefill.prefill(prompt := self.prompt(100))
            # The fixture's sampler is greedy at any temperature.
            reply = self.fails.complete(prompt, kv_transfer_params=params, n=4, temperature=1)
            answers = [choice["token_ids"] for choice in reply["choices"]]
            self.assertEqual(answers, [self.prefill.answer(prompt)] * 4)

    def test_parameters_that_come_again_load_nothing(self):
        params = self.prefill.prefill(prompt := self.prompt(100))
        with self.counted(self.fails, "gpuwire_requests_total"):
            answers = [self.fails.answer(prompt, params) for _ in range(2)]
        self.assertEqual(answers, [self.prefill.answer(prompt)] * 2)

    def test_each_prompt_of_a_list_gets_its_own_answer(self):
        prompts = [self.prompt(100) for _ in range(3)]
        reply = self.prefill.complete(prompts, kv_transfer_params=FOR_A_DECODE, max_tokens=1)
        reply = self.fails.complete(prompts, kv_transfer_params=reply["kv_transfer_params"])
        answers = [choice["token_ids"] for choice in reply["choices"]]
        self.assertEqual(answers, list(map(self.prefill.answer, prompts)))

    def test_prompts_that_come_without_their_images_share_no_prefix(self):
        """The prefill's other tokens stand for what an image does to the blocks."""
        salt = {"cache_salt": "everybody"}
        for image in ("cat", "dog"):
            params = self.prefill.prefill(prompt := self.prompt(100))
            params = swap(params, self.other, image)
            answer = self.fails.answer(self.other, params, **salt)
            self.assertEqual(answer, self.prefill.answer(prompt), image)
        self.assertEqual(self.fails.answer(self.other, **salt), self.prefill.answer(self.other))

    def test_a_stalled_prefill_holds_up_no_other_request(self):
        params, prompt = self.swapped(), self.other
        expected = self.fails.answer(prompt)
        self.prefill.signal(signal.SIGSTOP)
        self.addCleanup(self.prefill.signal, signal.SIGCONT)
        with self.counted(self.recomputes, "gpuwire_failures_total", "timeout"):
            with ThreadPoolExecutor() as pool:
                stalled = pool.submit(self.recomputes.answer, prompt, params)
                wait_for(lambda: self.recomputes.metric("num_requests_waiting"), "it waits")
                self.assertEqual(self.recomputes.answer(prompt), expected)
                self.assertFalse(stalled.done())
                self.assertEqual(stalled.result(), expected)
        self.prefill.signal(signal.SIGCONT)

    def test_sleep_and_wake(self):
        for sleeper in (self.prefill, self.fails):
            sleeper.call("/sleep?level=1")
            sleeper.call("/wake_up")
            self.check_pair(self.prefill, self.fails, [100])

    def test_a_thousand_requests_with_aborts_and_a_restart(self):
        prompts = [self.prompt(random.Random(seed).randrange(2, 300)) for seed in range(50)]
        expected = [self.prefill.answer(prompt) for prompt in prompts]
        old = self.swapped()
        serving, first = threading.Event(), threading.Lock()
        serving.set()

        def restart():
            serving.clear()
            self.prefill.kill()
            self.prefill.start()
            self.prefill.wait()
            serving.set()

        def route(number):
            dice = random.Random(number)
            which, decode = dice.randrange(len(prompts)), dice.choice([self.fails, self.recomputes])
            limits = [10 ** dice.uniform(-2, 0) if dice.random() < 0.1 else LIMIT_S for _ in "pd"]
            prompt, fields = prompts[which], {"cache_salt": "s"} if dice.random() < 0.3 else {}
            serving.wait(LIMIT_S)
            try:
                params = self.prefill.prefill(prompt, timeout=limits[0], **fields)
            except TimeoutError:
                return "aborted at the prefill" if limits[0] < LIMIT_S else "hung"
            except (ConnectionError, http.client.HTTPException):
                return "lost with the prefill"
            if number >= 400 and first.acquire(blocking=False):
                restart()
            try:
                answer = decode.answer(prompt, params, timeout=limits[1], **fields)
            except TimeoutError:
                return "aborted at the decode" if limits[1] < LIMIT_S else "hung"
            except Failed:
                lost = params["remote_engine_id"] == old["remote_engine_id"] and first.locked()
                return "lost with the prefill" if lost and decode is self.fails else "failed"
            return "right" if answer == expected[which] else "wrong"

        with ThreadPoolExecutor(32) as pool:
            outcomes = Counter(pool.map(route, range(1000)))
        print(dict(outcomes), file=sys.stderr)
        self.assertEqual({"wrong", "hung", "failed"} & set(outcomes), set())
        self.assertLessEqual(outcomes["lost with the prefill"], 32)
        self.assertTrue(outcomes["aborted at the prefill"] and outcomes["aborted at the decode"])
        self.check_policies(old, "lease")
