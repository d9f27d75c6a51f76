# SPDX-License-Identifier: Apache-2.0
"""The KV connector's own logic, on real nodes and without vLLM. tests/engines/vllm has vLLM."""

import ctypes
import hashlib
import hmac
import itertools
import json
import logging
import math
import random
import socket
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from unittest import mock

from support import LIMIT_S, LOOPBACK, Case

import gpuwire
from gpuwire.integrations import vllm as plugin
from gpuwire.integrations.vllm.kv import LOGGER, Refused, prefill, scheduler
from gpuwire.integrations.vllm.kv.cache import Cache
from gpuwire.integrations.vllm.kv.geometry import Part, find_spans
from gpuwire.integrations.vllm.kv.media import MissingMedia
from gpuwire.integrations.vllm.kv.options import read_options
from gpuwire.integrations.vllm.kv.ticket import (
    Media,
    Prefill,
    digest_prompt,
    read_ticket,
    write_ticket,
)
from gpuwire.integrations.vllm.kv.worker import Worker

LAYOUTS = ("LBHNC", "LBNHC", "LHBNC", "BLHNC", "BLNHC", "BHLNC")
LAYERS, BLOCKS, CELL, WINDOW, LEASE_S = 2, 40, 16, 10, 30
PROMPT = digest_prompt([1, 2, 3])


def content(*where):
    return hashlib.blake2b(repr(where).encode(), digest_size=CELL).digest()


def signed_for(address, signer, params, request_id="id"):
    ticket = read_ticket(params)
    moved = ticket._replace(prefill=Prefill(address, ticket.prefill.epoch))
    return write_ticket(moved, signer.identity, request_id)


class Engine:
    """Schedulers and workers, stepped as vLLM steps them."""

    def __init__(self, test, ranks, address=LOOPBACK, model="m", **options):
        """`ranks` has each rank's parts."""
        self.workers = [
            Worker(Cache({"lanes": 1, **options}, model, rank, len(ranks), parts, self), True)
            for rank, parts in enumerate(ranks)
        ]
        test.addCleanup(self.close)
        greetings, barrier = {}, threading.Barrier(len(ranks), timeout=LIMIT_S)

        def serve(rank):
            def gather(greeting):
                greetings[rank] = greeting
                barrier.wait()
                return [greetings[each] for each in range(len(ranks))]

            return self.workers[rank].serve(address, gather, LEASE_S)

        with ThreadPoolExecutor(len(ranks)) as pool:
            self.identity = list(pool.map(serve, range(len(ranks))))[0]
        self.prefill = scheduler.PrefillScheduler(self.identity)
        self.decode = scheduler.DecodeScheduler(1)
        self.freed, self.loaded, self._reports = set(), {}, {}

    def close(self):
        for worker in self.workers:
            worker.close()

    def step(self):
        step = self.decode.take_step()
        self.prefill.fill(step)
        for worker in self.workers:
            worker.start(step)
            ended, pulls = worker.poll()
            for name, result in [*dict.fromkeys(ended).items(), *pulls.items()]:
                reports = self._reports.setdefault(name, [])
                reports.append(result)
                if len(reports) == len(self.workers) and result is None:
                    self.prefill.ended(name)
                    self.freed.add(name)
                elif len(reports) == len(self.workers):
                    self.decode.pulled(name)
                    self.loaded[name] = all(reports)

    def until(self, condition, *others):
        deadline = time.monotonic() + LIMIT_S
        while not condition():
            assert time.monotonic() < deadline, "gave up waiting"
            for engine in (self, *others):
                engine.step()
            time.sleep(0.0005)

    def begin(self, name, params, blocks, tokens, first=0):
        self.decode.add(name, json.loads(json.dumps(params)), lambda _: PROMPT)
        self.decode.start(name, blocks, self.decode.count(name, tokens + 1, first))

    def pull(self, name, *arguments):
        self.begin(name, *arguments)
        self.until(lambda: name in self.loaded)
        return self.loaded[name]

    def seen(self, kind):
        return [each for worker in self.workers for each in worker.stats.take().get(kind, [])]


class Paged(Engine):
    """Its cache groups overlay each other, as vLLM's do. A cell's bytes say whose it is."""

    def __init__(
        self, test, layout="LBHNC", ranks=1, heads=4, block=4, page=None, groups=("all",), **more
    ):
        self.block, self.page, self.groups = block, page or block, groups
        self.heads, self.own = heads, max(1, heads // ranks)
        sizes = {"L": LAYERS, "B": BLOCKS * block // self.page, "H": self.own, "N": self.page}
        sizes["C"] = CELL
        self.strides = {a: math.prod(map(sizes.get, layout[layout.index(a) + 1 :])) for a in layout}
        size, device = math.prod(sizes.values()), more.pop("device", "host")
        self.memories = [gpuwire.Buffer(size, device) for _ in range(ranks)]
        encoding = more.pop("encoding", "bytes")
        parts = [
            [
                Part(
                    *(f"{keeps}.{layer}", group, encoding, keeps, block, self.page),
                    memory.address + layer * self.strides["L"],
                    *([each[axis] for axis in "BHNC"] for each in (sizes, self.strides)),
                )
                for group, keeps in enumerate(groups)
                for layer in range(LAYERS)
            ]
            for memory in self.memories
        ]
        self.random = random.Random(f"{layout}{ranks}{block}")
        super().__init__(test, parts, **more)

    def allocate(self, tokens):
        free = iter(self.random.sample(range(1, BLOCKS), BLOCKS - 1))
        kept = {"all": tokens, "window": WINDOW}
        return [
            [
                next(free) if (index + 1) * self.block > tokens - kept[keeps] else 0
                for index in range(-(-tokens // self.block))
            ]
            for keeps in self.groups
        ]

    def cells(self, rank, blocks, first, end):
        """Gives each cell's offset, and what it should hold."""
        stride, first_head = self.strides, rank * self.heads // len(self.memories)
        for keeps, table in zip(self.groups, blocks):
            start = max(first, end - WINDOW) if keeps == "window" else first
            axes = range(LAYERS), range(self.own), range(start, end)
            for layer, head, token in itertools.product(*axes):
                slot = table[token // self.block] * self.block + token % self.block
                place = {"L": layer, "B": slot // self.page, "H": head, "N": slot % self.page}
                offset = sum(index * stride[axis] for axis, index in place.items())
                yield offset, content(keeps, layer, first_head + head, token)

    def compute(self, name, tokens):
        blocks = self.allocate(tokens)
        for rank, memory in enumerate(self.memories):
            image = bytearray(b"\1" * memory.nbytes)
            for offset, cell in self.cells(rank, blocks, 0, tokens):
                image[offset : offset + CELL] = cell
            memory.write(image)
        return self.prefill.lease(name, blocks, tokens, PROMPT)


class Case(Case):
    names = (f"request {number}" for number in itertools.count())

    def setUp(self):
        self.log = []
        handler = logging.Handler()
        handler.emit = lambda record: self.log.append(f"{record.levelname} {record.getMessage()}")
        LOGGER.addHandler(handler)
        LOGGER.setLevel(logging.INFO)
        self.addCleanup(LOGGER.removeHandler, handler)

    def hand_over(self, source, target, tokens=37, first=0):
        """The right bytes come, new blocks are filled, no others change, and the lease ends."""
        lease, name = next(self.names), next(self.names)
        params, blocks = source.compute(lease, tokens), target.allocate(tokens)
        for memory in target.memories:
            memory.write(bytes(memory.nbytes))
        self.assertTrue(target.pull(name, params, blocks, tokens, first), self.log)
        new = sum(block != 0 for table in blocks for block in table[first // target.block :])
        for rank, memory in enumerate(target.memories):
            image = memory.read()
            for offset, cell in target.cells(rank, blocks, first, tokens):
                self.assertEqual(image[offset : offset + CELL], cell)
            written = sum(any(image[at : at + CELL]) for at in range(0, len(image), CELL))
            self.assertEqual(written, new * target.block * target.own * LAYERS)
        source.until(lambda: lease in source.freed, target)

    def fails(self, target, params, cause, message, tokens=8):
        target.seen("failed")
        self.assertFalse(target.pull(next(self.names), params, target.allocate(tokens), tokens))
        self.assertEqual(set(target.seen("failed")), {cause})
        self.assertRegex(self.log[-1], message)

    def clock(self, module, seconds):
        """Sets that module's clock ahead."""
        later = types.SimpleNamespace(monotonic=lambda: time.monotonic() + seconds)
        return mock.patch.object(module, "time", later)


class Shapes(Case):
    def each_pair(self, *shapes, firsts=(0,)):
        ends = [[(shape, Paged(self, **shape)) for shape in shapes] for _ in range(2)]
        for (one, source), (other, target), first in itertools.product(*ends, firsts):
            with self.subTest(prefill=one, decode=other, first=first):
                self.hand_over(source, target, first=first)

    def test_layouts_and_block_sizes(self):
        sizes = (4, 8, 6, 4, 12, 2)
        self.each_pair(*(dict(layout=name, block=size) for name, size in zip(LAYOUTS, sizes)))

    def test_blocks_of_several_pages(self):
        pages = ((8, 2), (12, 4), (6, 6))
        self.each_pair(*(dict(layout="LBNHC", block=block, page=page) for block, page in pages))

    def test_tensor_parallelism_with_copies_of_heads(self):
        ranks = {"LBNHC": 1, "LHBNC": 2, "BHLNC": 4}
        self.each_pair(*(dict(layout=name, ranks=n, heads=2) for name, n in ranks.items()))

    def test_tensor_parallelism_that_does_not_divide(self):
        self.each_pair(dict(ranks=2, heads=6), dict(ranks=3, heads=6, layout="LHBNC"))

    def test_one_latent_on_every_rank(self):
        self.each_pair(dict(ranks=2, heads=1), dict(ranks=3, heads=1))

    def test_prefix_hits(self):
        self.each_pair(dict(block=4), dict(block=6), firsts=(12, 36))

    def test_windows_in_groups_of_another_order(self):
        one = dict(block=2, groups=("all", "window"))
        other = dict(layout="BLNHC", block=8, groups=("window", "all"))
        self.each_pair(one, other, firsts=(0, 32))

    def test_a_hand_over_is_one_get_for_each_pair_of_ranks(self):
        for ranks, decode_ranks, pairs in ((1, 2, 2), (2, 1, 2), (2, 2, 2)):
            source, target = (
                Paged(self, ranks=n, groups=("all", "window")) for n in (ranks, decode_ranks)
            )
            self.hand_over(source, target)
            self.assertEqual(len(target.seen("moved")), pairs)

    def test_attention_and_a_recurrent_state_come_in_one_get(self):
        memories = [bytearray(range(64)), bytearray(64)]
        source, target = (
            Engine(
                self,
                [
                    [
                        Part("a", 0, "", "all", 4, 4, at, (8, 1, 4, 2), (8, 8, 2, 1)),
                        Part("s", 1, "", "state", 8, 8, at, (8, 1, 1, 6), (8, 6, 6, 1)),
                    ]
                ],
            )
            for memory in memories
            for at in [ctypes.addressof(ctypes.c_char.from_buffer(memory))]
        )
        params = source.prefill.lease("lease", [[4, 2], [7]], 8, PROMPT)
        self.assertTrue(target.pull("request", params, [[1, 3], [2]], 8))
        expected = [*range(32, 40), *range(56, 62), 0, 0, *range(16, 24)]
        self.assertEqual(memories[1], bytes(8) + bytes(expected) + bytes(32))
        self.assertEqual(len(target.seen("moved")), 1)

    def test_a_recurrent_state_is_the_last_block(self):
        memories = [bytearray(range(64)), bytearray(64)]
        source, target = (
            Engine(self, [[Part("s", 0, "", "state", size, size, at, (8, 2, 1, 4), (8, 4, 4, 1))]])
            for size, memory in zip((4, 16), memories)
            for at in [ctypes.addressof(ctypes.c_char.from_buffer(memory))]
        )
        params = source.prefill.lease("lease", [[0, 2, 5, 7]], 10, PROMPT)
        self.assertFalse(target.pull("shorter", params, [[3]], 9))
        self.assertRegex(self.log[-1], "state is after 10 tokens, not 9")
        params = source.prefill.lease("another", [[0, 2, 5, 7]], 10, PROMPT)
        self.assertTrue(target.pull("as long", params, [[3, 6]], 10))
        self.assertEqual(memories[1], bytes(24) + bytes(range(40, 48)) + bytes(32))

    def test_what_lies_between_heads_is_not_registered(self):
        part = Part("a", 0, "", "all", 4, 4, 1000, (3, 2, 4, 8), (32, 500, 8, 1))
        self.assertEqual(find_spans([part]), [(1000, 1096), (1500, 1596)])

    def test_unlike_caches_fail_with_the_reason_and_are_released(self):
        source = Paged(self)
        for options, message in (
            ({"encoding": "fp8"}, "all.0 is fp8 .* here, but bytes .* at the prefill"),
            ({"heads": 8}, "other heads in all.0"),
            ({"groups": ("window",)}, "no cache for window.0"),
            ({"model": "n"}, "serves 'm', not 'n'"),
        ):
            target, lease = Paged(self, **options), next(self.names)
            self.fails(target, source.compute(lease, 8), "mismatch", message)
            source.until(lambda lease=lease: lease in source.freed, target)


class Paths(Case):
    def test_gpus_on_one_host_go_direct_and_say_so_once(self):
        if not gpuwire.devices("cuda"):
            self.skipTest("there is no CUDA driver, real or stand-in")
        source, target = Paged(self, device="cuda"), Paged(self, "LBNHC", block=8, device="cuda")
        self.hand_over(source, target)
        self.hand_over(source, target)
        self.assertEqual({moved[:2] for moved in target.seen("moved")}, {("local", "direct")})
        self.assertRegex("\n".join(self.log), r"\AINFO [^\n]* over local, direct\Z")

    def test_a_slower_path_is_a_warning_unless_it_was_asked_for(self):
        source = Paged(self, local=False)
        self.hand_over(source, Paged(self))
        self.assertRegex(self.log.pop(), "WARNING .* over tcp, direct: .* doctor")
        self.hand_over(source, Paged(self, transport="tcp"))
        self.assertRegex(self.log.pop(), "INFO .* over tcp, direct$")


class Leases(Case):
    def setUp(self):
        super().setUp()
        self.source, self.target = Paged(self, ranks=2), Paged(self)
        self.params = self.source.compute("lease", 8)

    def watch_notifications(self):
        real = prefill.PrefillWorker.notified
        return mock.patch.object(prefill.PrefillWorker, "notified", autospec=True, side_effect=real)

    def expire(self):
        self.source.step()
        with self.clock(prefill, LEASE_S):
            self.source.step()

    def test_one_that_has_run_out_is_not_used_even_once_its_slot_is_leased_again(self):
        self.expire()
        self.assertEqual((self.source.freed, self.source.seen("expired")), ({"lease"}, [1, 1]))
        again = self.source.compute("again", 8)
        self.assertEqual(read_ticket(again).lease.slot, read_ticket(self.params).lease.slot)
        self.fails(self.target, self.params, "lease", "taken the blocks back")
        # The late release of the old lease must not end the new one.
        self.target.step()
        self.source.step()
        self.assertTrue(self.target.pull("request", again, self.target.allocate(8), 8))

    def test_one_that_ends_on_one_rank_while_the_blocks_are_read_is_not_used(self):
        self.source.step()
        real, gets = gpuwire.Layout.get, []

        def get_and_expire(*arguments, **options):
            gets.append(request := real(*arguments, **options))
            request.wait()
            if len(gets) == 2:
                with self.clock(prefill, LEASE_S):
                    self.assertEqual(self.source.workers[1].poll()[0], {"lease"})
            return request

        with mock.patch.object(gpuwire.Layout, "get", get_and_expire):
            self.fails(self.target, self.params, "lease", "taken the blocks back")

    def test_it_is_checked_only_once_the_blocks_have_come(self):
        real = gpuwire.Remote.get
        with mock.patch.object(gpuwire.Remote, "get", autospec=True, side_effect=real) as get:
            self.assertTrue(self.target.pull("request", self.params, self.target.allocate(8), 8))
        self.assertEqual([call.kwargs.get("fence") for call in get.mock_calls[-2:]], [True, True])

    def test_a_release_may_overtake_its_lease(self):
        self.assertTrue(self.target.pull("request", self.params, self.target.allocate(8), 8))
        self.target.step()
        for worker in self.source.workers:
            with self.watch_notifications() as notified:
                self.target.until(lambda worker=worker: worker.poll() and notified.called)
        self.source.step()
        self.assertEqual((self.source.freed, self.source.seen("expired")), ({"lease"}, []))

    def test_a_waiting_request_renews_it(self):
        self.source.step()
        self.target.decode.add("request", self.params, lambda _: PROMPT)
        with self.clock(prefill, LEASE_S / 2), self.watch_notifications() as notified:
            self.source.until(
                lambda: len({id(c.args[0]) for c in notified.mock_calls}) == 2, self.target
            )
        self.expire()
        self.assertEqual(self.source.freed, set())
        with self.clock(prefill, 3 * LEASE_S):
            self.source.step()
        self.assertEqual(self.source.freed, {"lease"})

    def test_an_abort_or_a_whole_prefix_hit_releases_it(self):
        decode, other = self.target.decode, self.source.compute("other", 8)
        decode.add("aborted", self.params, lambda _: PROMPT)
        decode.drop("aborted")
        self.assertTrue(decode.has_releases())
        self.target.begin("hit", other, self.target.allocate(8), 8, first=8)
        self.source.until(lambda: self.source.freed == {"lease", "other"}, self.target)
        self.assertEqual(self.target.loaded, {})

    def test_it_is_released_after_the_last_request_that_shares_it(self):
        decode = self.target.decode
        decode.add("second", self.params, lambda _: PROMPT)
        self.target.begin("first", self.params, self.target.allocate(8), 8)
        decode.drop("first")  # an abort does not stop the pull
        self.target.until(lambda: "first" in self.target.loaded)
        self.assertFalse(decode.has_releases())
        decode.drop("second")
        self.assertTrue(decode.has_releases())

    def test_a_request_that_comes_after_its_release_loads_nothing(self):
        self.assertTrue(self.target.pull("first", self.params, self.target.allocate(8), 8))
        self.assertTrue(self.target.decode.add("late", self.params, lambda _: PROMPT))
        self.assertEqual(self.target.decode.count("late", 9, 0), 0)

    def test_another_prompt_loads_nothing_and_leaves_it_to_the_right_one(self):
        decode, other = self.target.decode, digest_prompt([1, 2, 4])
        self.assertTrue(decode.add("right", self.params, {8: PROMPT}.get))
        self.assertFalse(decode.add("other", self.params, {8: other}.get))
        self.assertEqual([decode.count(name, 9, 0) for name in ("right", "other")], [8, 0])
        self.assertFalse(decode.has_releases())
        forged = self.params["remote_request_id"].replace(PROMPT, other)
        ticket = read_ticket(self.params | {"remote_request_id": forged})
        self.assertFalse(ticket.is_signed(self.source.identity.secret))

    def test_changed_parameters_move_nothing(self):
        for change in ({"remote_block_ids": [[1, 2]]}, {"remote_num_tokens": 7}):
            self.fails(self.target, self.params | change, "params", "not as the prefill wrote")
        self.assertFalse(any(self.target.memories[0].read()))
        self.assertTrue(self.target.pull("request", self.params, self.target.allocate(8), 8))

    def test_malformed_parameters(self):
        wrong = (None, "", "a\nb", -1, 1e300, math.nan, 0.5, True, [1], [["1"]], [[-1]], {"a": 1})
        keys = ("request_id", "block_ids", "num_tokens")
        for key, value in itertools.product(keys, wrong):
            with self.assertRaisesRegex(Refused, f"remote_{key} in kv_transfer_params"):
                read_ticket(self.params | {f"remote_{key}": value})
        self.fails(self.target, {}, "params", "not from a prefill that runs GpuwireConnector")

    def test_parameters_survive_a_protobuf_struct_and_ipv6(self):
        floats = json.loads(json.dumps(self.params), parse_int=float)
        self.assertEqual(repr(read_ticket(floats)), repr(read_ticket(self.params)))
        for address in ("[::1]:5", "[fe80::1%eth0]:5", "prefill-0.example:5"):
            params = signed_for(address, self.source, self.params, "id@with:signs")
            self.assertEqual(read_ticket(params).prefill.address, address)

    def test_an_address_is_dialled_only_if_a_holder_of_the_key_signed_it(self):
        target, ours = self.target, self.source.identity.prefill.address
        with socket.create_server(("127.0.0.1", 0)) as other:
            address = f"127.0.0.1:{other.getsockname()[1]}"
            name = self.params["remote_request_id"].replace(ours, address)
            stranger = Paged(self, key="the key of another cluster")
            for params in (
                self.params | {"remote_request_id": name},
                signed_for(address, stranger, self.params),
            ):
                with mock.patch.object(gpuwire.Node, "connect") as connect:
                    target.decode.add("waits", params, lambda _: PROMPT)  # which renews the lease
                    with self.clock(scheduler, LEASE_S):
                        target.step()
                    self.fails(target, params, "params", "not as the prefill wrote.* another key")
                    target.decode.drop("waits")  # which releases it
                    target.step()
                    self.assertEqual(target.workers[0]._decode._links, {})
                    connect.assert_not_called()
            rewritten = {"remote_host": "localhost", "remote_port": other.getsockname()[1]}
            self.assertTrue(target.pull("routed", self.params | rewritten, target.allocate(8), 8))
            other.setblocking(False)
            self.assertRaises(BlockingIOError, other.accept)

    def test_the_secret_depends_on_the_key_and_the_purpose(self):
        key = "correct-horse-battery-staple"
        shared = hmac.digest(b"gpuwire pre-shared key 1", key.encode(), "sha256")
        with gpuwire.Node(key=key) as node:
            for purpose in ("", "tickets"):
                expected = hmac.digest(shared, purpose.encode(), "sha256")
                self.assertEqual(node.secret(purpose), expected)
        self.assertRaises(gpuwire.ClosedError, node.secret, "tickets")


class Images(Case):
    def setUp(self):
        super().setUp()
        self.source, self.missing = Paged(self), MissingMedia()

    def params(self, image="cat", end=6):
        """Of a prompt with that image at tokens 0 and 4."""
        prompt = digest_prompt([1, 2, 3], media=[(image, 0), (image, 4)])
        blocks = self.source.allocate(8)
        return self.source.prefill.lease(next(self.names), blocks, 8, prompt, Media(2, end))

    def test_a_request_without_them_loads_their_blocks(self):
        target = Paged(self)
        self.assertTrue(target.pull("request", self.params(), target.allocate(8), 8))

    def test_it_may_compute_only_what_follows_them_and_fails_for_good(self):
        self.missing.add("request", self.params(), [])
        allowed = [self.missing.may_compute("request", first) for first in (8, 6, 5, 0, 8)]
        self.assertEqual(allowed, [True, True, False, False, False])
        self.assertRegex("\n".join(self.log), r"\A.*'request' fails.* token 5, .*images.* 6 .*\Z")
        self.missing.drop("request")
        self.assertNotIn("request", self.missing)
        self.assertTrue(self.missing.may_compute("request", 0))

    def test_which_requests_lack_them(self):
        params = self.params()
        for its_params, offsets, lacks in (
            (params, [0, 4], False),
            (params, [0], True),
            (params, [0, 9], True),
            (params | {"remote_block_ids": None}, [], True),
            (self.source.compute("text", 8), [], False),
            ({}, [], False),
        ):
            name = next(self.names)
            self.assertEqual(bool(self.missing.add(name, its_params, offsets)), lacks)
            self.assertEqual(self.missing.may_compute(name, 0), not lacks)

    def test_only_the_same_images_with_the_same_end_share_a_salt(self):
        kinds = (("cat", 6), ("cat", 6), ("dog", 6), ("cat", 5))
        salts = [self.missing.add("request", self.params(*kind), []) for kind in kinds]
        self.assertEqual(list(map(salts.index, salts)), [0, 0, 2, 3])

    def test_their_end_is_signed(self):
        ticket, secret = read_ticket(self.params()), self.source.identity.secret
        self.assertTrue(ticket.is_signed(secret))
        self.assertFalse(ticket._replace(media=Media(2, 5)).is_signed(secret))


class Faults(Case):
    def test_a_dead_prefill_and_its_successor_at_the_same_port(self):
        source, target = Paged(self), Paged(self)
        self.hand_over(source, target)
        params, later = source.compute("lease", 8), source.compute("later", 8)
        source.close()
        self.fails(target, params, "peer", "did not come")
        successor = Paged(self, address=source.identity.prefill.address)
        self.hand_over(successor, target)
        self.fails(target, later, "lease", "has restarted")

    def test_a_silent_prefill_holds_up_neither_the_step_nor_other_pulls(self):
        source, target = Paged(self), Paged(self)
        with socket.create_server(("127.0.0.1", 0)) as silent:
            address = f"127.0.0.1:{silent.getsockname()[1]}"
            params = signed_for(address, source, source.compute("lease", 8))
            target.begin("stalled", params, target.allocate(8), 8)
            self.hand_over(source, target)
            self.assertNotIn("stalled", target.loaded)
            self.fails(Paged(self, timeout=0.2), params, "timeout", "did not come")

    def test_sleep_and_wake_at_either_end(self):
        source, target = Paged(self, ranks=2), Paged(self)
        self.hand_over(source, target)
        for worker in (*source.workers, *target.workers):
            for call in (worker.sleep, worker.sleep, worker.wake, worker.wake):
                call()
            self.hand_over(source, target)
        source.workers[1].sleep()
        self.fails(target, source.compute("lease", 8), "transfer", "no region")


class Plugin(Case):
    def test_it_is_an_entry_point_that_loads_no_framework(self):
        points = metadata.distribution("gpuwire").entry_points
        (point,) = (each for each in points if each.group == "vllm.general_plugins")
        self.assertIs(point.load(), plugin.register)
        self.assertFalse(
            {"vllm", "torch"}
            & set(
                self.finish(
                    self.script("""
            import gpuwire.integrations.vllm
            print(*sys.modules)
        """)
                ).split()
            )
        )

    def test_another_version_of_vllm_is_refused(self):
        with mock.patch.dict(sys.modules, vllm=types.SimpleNamespace(__version__="0.3.6")):
            with self.assertRaisesRegex(RuntimeError, "vLLM 0.36, and this is 0.3.6"):
                plugin.GpuwireConnector

    def test_options(self):
        options = read_options({"kv_lease_duration": 5, "transport": "tcp"})
        self.assertEqual(options, (5, 0, {"transport": "tcp", "timeout": 30}))
        for name, value in (
            *(("kv_lease_duration", value) for value in (0, "30", math.nan)),
            *(("port", -1), ("plaintext", "false"), ("key", "secret"), ("backends", ["UCX"])),
        ):
            self.assertRaisesRegex(ValueError, name, read_options, {name: value})
