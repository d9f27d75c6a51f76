# SPDX-License-Identifier: Apache-2.0
"""Blocks, layers and names."""

import asyncio
import threading

from support import LIMIT_S, Case, noise

import gpuwire
from gpuwire import Block, Layer


class Blocks(Case):
    def setUp(self):
        self.pair()

    def test_one_request_spans_regions_and_strides(self):
        far, near = (noise(64, 1), noise(64, 2)), (bytearray(8), bytearray(4))
        self.owner.expose("a", far[0], "rw")
        blocks = [
            Block(near[0], "a", 0, 3, 2, [(4, 2, 16)]),
            Block(near[1], self.offer(far[1]), 3, 0, 1, [(4, -1, 1)]),
        ]
        (request := self.peer.get(blocks, notification=b"both")).wait()
        self.assertEqual(near[0], b"".join(far[0][at : at + 2] for at in range(3, 64, 16)))
        self.assertEqual(near[1], far[1][3::-1])
        self.assertEqual((request.info.nbytes, request.info.runs), (12, 8))
        self.assertEqual(self.owner.next_notification(LIMIT_S).data, b"both")
        near[1][:] = b"abcd"
        with self.peer.prepare(blocks) as prepared:
            prepared.put().wait()
        self.assertEqual(far[1][:4], b"dcba")

    def test_a_bad_block_is_refused_and_nothing_moves(self):
        remote, near = self.offer(noise(64)), bytearray(64)
        for bad in (
            Block(near, remote, 0, 60, 8),
            Block(near, remote, -1, 0, 8),
            Block(near, remote, 0, 0, 1.5),
            Block(near, remote, 0, 0, 8, [(2, 8, -8)]),
            Block(near, remote, 0, 0, 1, [(2**63, 2, 2)]),
            Block(near, remote, 0, 0, 1, [(2, 1)]),
            Block(near, remote, 0, 0, 1, [(1, 0, 0)] * 5),
        ):
            with self.subTest(bad[2:]), self.assertRaises(gpuwire.ArgumentError):
                self.peer.get([Block(near, remote, 0, 0, 8), bad])
        self.assertRaises(gpuwire.NotFoundError, self.peer.get, [Block(near, "none", 0, 0, 8)])
        self.assertRaisesRegex(TypeError, "Block", self.peer.get, [(near, remote, 0, 0, 8)])
        self.assertEqual(near, bytes(64))

    def test_layers_differ_in_offset_stride_and_length(self):
        far, near = noise(256), [bytearray(16), bytearray(32)]
        remote = self.offer(far)
        layout = self.peer.layout(
            [
                Layer(Block(near[0], remote, 0, 1, 2, [(2, 2, 8)]), 4, 32),
                Layer(Block(near[1], remote, 0, 128, 8), 8, 16),
            ]
        )
        layout.get([3], [2], layers=range(1, 2)).wait()
        layout.get([0], [0], layers=range(0)).wait()
        self.assertEqual(near, [bytes(16), bytes(24) + far[160:168]])
        layout.get([1], [3]).wait()
        self.assertEqual(near[0], bytes(4) + far[97:99] + far[105:107] + bytes(8))
        self.assertEqual(near[1][8:16], far[176:184])
        for layers in (range(1, 3), range(0, 2, 2), range(-1, 1)):
            self.assertRaises(gpuwire.ArgumentError, layout.get, [0], [0], layers=layers)
        self.assertRaises(gpuwire.ArgumentError, layout.get, [4], [0])


class Names(Case):
    def setUp(self):
        self.pair()

    def test_names_are_listed_and_looked_up_together(self):
        names = [f"层 {number}" for number in range(1, 300)]
        for size, name in enumerate(names, 1):
            self.owner.expose(name, bytes(size))
        self.assertEqual(self.peer.names(), names)
        self.assertEqual([each.nbytes for each in self.peer.lookup_many(names)], [*range(1, 300)])
        self.assertEqual(self.peer.lookup_many([]), [])
        self.assertRaisesRegex(
            gpuwire.NotFoundError, "late", self.peer.lookup_many, ["层 1", "late"]
        )
        self.assertRaisesRegex(TypeError, "list of names", self.peer.lookup_many, "层 1")

    def test_a_lookup_waits_for_a_name(self):
        self.assertRaises(gpuwire.DeadlineError, self.peer.lookup, "late", wait=True, timeout=0.05)
        timer = threading.Timer(0.3, self.owner.expose_tensors, ("late", {"a": b"data"}))
        timer.start()
        found = asyncio.run(self.peer.lookup_tensors_async("late", wait=True))
        timer.join()
        self.assertEqual(list(found.specs), ["a"])

    def test_a_region_that_loses_its_name_is_closed(self):
        first, near = bytearray(b"old"), bytearray(3)
        region = self.owner.expose("x", first)
        old = self.peer.lookup("x")
        self.owner.expose("x", b"new", replace=True)
        self.peer.lookup("x").get(near).wait()
        with self.assertRaises(gpuwire.StaleError):
            old.get(near).wait()
        self.assertEqual((near, region.closed), (b"new", True))
        first.clear()  # refused while it is registered
