# SPDX-License-Identifier: Apache-2.0
"""Named sets, with arrays of the standard library."""

import array
import json
import pickle
import select
import threading

from support import LIMIT_S, Case, noise, wait_for

import gpuwire


def tensors(seed):
    return {
        f"层.{number}": array.array("fhBq"[number % 4], noise(8 * number, seed + number))
        for number in range(300)
    }


class Tensors(Case):
    def setUp(self):
        self.pair()

    def test_a_set_is_described_pulled_and_pushed(self):
        far, near = tensors(1), tensors(1000)
        exposed = self.owner.expose_tensors("set", far, "rw")
        remote = self.peer.lookup_tensors("set")
        self.assertEqual(remote.specs, exposed.specs)
        self.assertEqual(list(remote.specs), list(far))
        self.assertEqual(remote.specs["层.5"], gpuwire.TensorSpec((20,), "int16", 40))
        request = remote.get(near, notification=b"all", tag=4, verify=True)
        self.assertEqual(self.owner.next_notification(LIMIT_S).data, b"all")
        self.assertEqual(list(map(bytes, near.values())), list(map(bytes, far.values())))
        request.wait()
        self.assertEqual((request.info.nbytes, request.info.tag), (8 * sum(range(300)), 4))
        with remote.prepare({"层.2": near["层.2"]}) as part:
            for value in (1, 2):
                near["层.2"][0] = value
                part.put().wait()
                self.assertEqual(far["层.2"][0], value)
        self.assertRaises(gpuwire.ClosedError, part.put)
        remote.get({}).wait()

    def test_a_mismatch_names_the_tensor_and_nothing_moves(self):
        self.owner.expose_tensors("set", {"a": b"aaaa", "b": b"bbbb"})
        remote, room = self.peer.lookup_tensors("set"), bytearray(8)
        first = memoryview(room)[:4]
        for name, tensor, cause in (
            ("b", array.array("i", [0]), r"'b': it is int32 \(1,\) here, and uint8 \(4,\)"),
            ("c", bytearray(4), "'c': .* none of that name"),
            ("b", memoryview(room)[2:6], "'b': it shares memory with 'a' here"),
            ("b", memoryview(bytearray(8))[::2], "'b': .* not contiguous"),
            ("b", bytes(4), "read-only"),
        ):
            self.assertRaisesRegex(gpuwire.Error, cause, remote.get, {"a": first, name: tensor})
        self.assertEqual(room, bytes(8))

    def test_nested_names_are_joined_by_dots(self):
        self.owner.expose_tensors("set", {"model": {"a": b"aa"}, "state": {0: {"b": b"bb"}}})
        remote, near = self.peer.lookup_tensors("set"), (bytearray(2), bytearray(2))
        self.assertEqual(list(remote.specs), ["model.a", "state.0.b"])
        remote.get({"model.a": near[0], "state": {"0.b": near[1]}}).wait()
        self.assertEqual(near, (b"aa", b"bb"))
        twice, endless = {"model": {"a": near[0]}, "model.a": near[1]}, {}
        endless["again"] = endless
        self.assertRaisesRegex(ValueError, "two tensors .*'model.a'", remote.get, twice)
        self.assertRaisesRegex(ValueError, "nested", remote.get, endless)

    def test_a_set_is_a_mapping(self):
        self.owner.expose_tensors("set", {"a": b"aaaa"})
        remote, pairs = self.peer.lookup_tensors("set"), [("a", bytearray(4))]
        self.assertRaisesRegex(TypeError, "this is of type list", remote.get, pairs)
        self.assertRaisesRegex(TypeError, "state_dict", self.owner.expose_tensors, "b", pairs)

    def test_tied_tensors_move_once(self):
        self.owner.expose_tensors("set", dict.fromkeys("ab", b"tied"))
        near = dict.fromkeys("ab", bytearray(4))
        request = self.peer.lookup_tensors("set").get(near)
        request.wait()
        self.assertEqual((near["b"], request.info.nbytes), (b"tied", 4))

    def test_weights_may_be_tied_on_one_side_only(self):
        tied, apart = bytearray(b"tied"), {"a": bytearray(4), "b": bytearray(4)}
        self.owner.expose_tensors("tied", dict.fromkeys("ab", tied), "rw")
        self.owner.expose_tensors("apart", apart, "rw")
        remote, near = self.peer.lookup_tensors("tied"), {"a": bytearray(4), "b": bytearray(4)}
        remote.get(near).wait()
        self.peer.lookup_tensors("apart").put(dict.fromkeys("ab", tied)).wait()
        self.assertEqual([*near.values(), *apart.values()], [b"tied"] * 4)
        remote.put({"a": b"same", "b": bytearray(b"same")}).wait()
        one = bytearray(4)
        self.peer.lookup_tensors("apart").get(dict.fromkeys("ab", one)).wait()
        self.assertEqual((tied, one), (b"same", b"tied"))

    def test_tied_weights_are_not_filled_from_sources_that_differ(self):
        self.owner.expose_tensors("tied", dict.fromkeys("ab", bytearray(4)), "rw")
        self.owner.expose_tensors("apart", apart := {"a": b"aaaa", "b": b"bbbb"})
        self.assertRaises(gpuwire.VerifyError, self.peer.lookup_tensors("tied").put(apart).wait)
        get = self.peer.lookup_tensors("apart").get(dict.fromkeys("ab", bytearray(4)))
        self.assertRaises(gpuwire.VerifyError, get.wait)

    def test_a_tied_weight_may_be_missing_at_the_peer(self):
        self.owner.expose_tensors("set", {"embedding": b"tied"})
        near = dict.fromkeys(("head", "embedding"), bytearray(4))
        self.peer.lookup_tensors("set").get(near).wait()
        self.assertEqual(near["head"], b"tied")

    def test_a_tensor_and_a_view_of_its_start_cross(self):
        far, near = noise(8), bytearray(8)
        self.owner.expose_tensors("set", {"all": far, "start": memoryview(far)[:4]})
        self.peer.lookup_tensors("set").get({"all": near, "start": memoryview(near)[:4]}).wait()
        self.assertEqual(near, far)

    def test_a_bad_option_is_refused_before_any_tensor_is_posted(self):
        self.owner.expose_tensors("set", {"a": b"data"})
        remote, near = self.peer.lookup_tensors("set"), {"a": bytearray(4)}
        before = self.node.counters()
        self.assertRaisesRegex(ValueError, "limit", remote.get, near, notification=bytes(65537))
        self.assertRaises(TypeError, remote.get, near, tag="first")
        self.assertRaises(OverflowError, remote.get, near, tag=-1)
        self.assertEqual((self.node.counters(), near["a"]), (before, bytes(4)))

    def test_a_new_set_is_not_taken_for_the_old(self):
        with self.owner.expose_tensors("set", {"a": b"old"}):
            old = self.peer.lookup_tensors("set")
        with self.assertRaisesRegex(TypeError, "'b'"):
            self.owner.expose_tensors("set", {"a": (kept := bytearray(3)), "b": 5})
        kept.clear()
        self.owner.expose_tensors("set", {"a": b"new"})
        with self.assertRaises(gpuwire.StaleError):
            old.get({"a": bytearray(3)}).wait()

    def test_a_bad_description_is_refused(self):
        def described(**changes):
            fields = {"format": "gpuwire tensors 2", "regions": [["x", 4, 0]], "names": ["a"]}
            fields |= {"forms": [[[4], [1], 1, "uint8"]], "form": [0], "region": [0], "offset": [0]}
            return json.dumps(fields | changes).encode()

        self.owner.expose("x", bytes(4))
        with self.owner.expose("set", described(later="a field of a later version")):
            self.assertEqual(self.peer.lookup_tensors("set").specs["a"].shape, (4,))
        forms = ([[-1], [1], 1, "a"], [4, [1], 1, "a"], [[4], [], 1, "a"], [[4], [1], 1, "\x1b[J"])
        for data in (
            *(pickle.dumps({"a": 1}), b"[" * 100_000, b"[]", b"\xff", bytes((256 << 20) + 1)),
            *(described(forms=[form]) for form in forms),
            *(described(regions=regions) for regions in ([], [["x", 5, 0]], [["x", 4, -1]], [4])),
            *(described(form=[1]), described(region=[1]), described(offset=[-1])),
            *(described(offset=[]), described(offset=["0"]), described(names=[1])),
        ):
            with self.owner.expose("set", data), self.assertRaisesRegex(ValueError, "not a set"):
                self.peer.lookup_tensors("set")
        with self.owner.expose("set", described(offset=[1])):
            outside = self.peer.lookup_tensors("set")
            self.assertRaises(gpuwire.ArgumentError, outside.get, {"a": bytearray(4)})

    def test_a_pull_can_be_cancelled_or_time_out(self):
        self.stalled()
        near = {"a": bytearray(8), "b": bytearray(8)}
        request = self.set.get(near)
        self.assertRaises(gpuwire.PendingError, request.wait, 0.01)
        request.cancel()
        self.assertRaises(gpuwire.CancelledError, request.wait)
        self.assertRaises(gpuwire.DeadlineError, self.set.get(near, timeout=0.01).wait)
        near["b"].clear()

    def test_the_event_says_what_the_request_does(self):
        self.owner.expose_tensors("set", tensors(1))
        remote = self.peer.lookup_tensors("set")
        for near, nbytes in ((tensors(2), 8 * sum(range(300))), ({}, 0)):
            request = remote.get(near, report=True, tag=2**64 - 1)
            request.wait()
            info = self.node.next_event(LIMIT_S).info
            self.assertEqual((info, info.nbytes, info.tag), (request.info, nbytes, 2**64 - 1))

    def test_a_reported_failure_has_its_cause_and_spares_the_next_pull(self):
        self.pair(transport="tcp")  # on one host, the post itself would be refused
        near = {"a": bytearray(3), "b": bytearray(3)}
        with self.owner.expose_tensors("set", {"a": b"old", "b": b"OLD"}):
            old = self.peer.lookup_tensors("set")
        self.owner.expose_tensors("set", {"a": b"new", "b": b"NEW"})
        old.get(near, report=True)
        self.assertIsInstance(self.node.next_event(LIMIT_S).info.error, gpuwire.StaleError)
        self.peer.lookup_tensors("set").get(near, report=True)
        self.assertIsNone(self.node.next_event(LIMIT_S).info.error)
        self.assertEqual(near, {"a": b"new", "b": b"NEW"})
        near["a"].clear()

    def test_a_failure_whose_event_is_dropped_fails_the_next_fence(self):
        remote = self.stalled()
        for post, near in ((self.set.get, {"a": bytearray(8)}), (remote.get, bytearray(4096))):
            post(near, report=True, timeout=0)
            wait_for(lambda: select.select([self.node], [], [], 0)[0])
            with self.assertLogs("gpuwire", "WARNING") as log:
                self.assertRaises(gpuwire.PendingError, self.node.next_notification, 0.2)
            self.assertIn("deadline passed", log.output[0])
            with self.assertRaisesRegex(gpuwire.CancelledError, "fence failed: the deadline"):
                self.peer.notify(fence=True, timeout=1).wait()
        self.resume()
        self.peer.notify(fence=True).wait()

    def test_a_set_is_one_request(self):
        self.pair(max_requests=1)
        self.owner.expose_tensors("set", tensors(1))
        prepared = self.peer.lookup_tensors("set").prepare(tensors(2))
        before = self.node.counters().requests
        prepared.get().wait()
        self.assertEqual(self.node.counters().requests, before + 1)

    def test_neighbours_share_a_region_and_a_gap_is_not_exposed(self):
        room = memoryview(noise(1000))
        parts = {str(start): room[start : start + 10] for start in range(0, 1000, 10)}
        del parts["500"]
        self.owner.expose_tensors("set", parts)
        remote = self.peer.lookup_tensors("set")
        self.assertEqual([each.nbytes for each in remote._remotes], [500, 490])
        near = {name: bytearray(10) for name in parts}
        remote.get(near).wait()
        self.assertEqual(near, parts)

    def test_a_set_is_replaced_in_one_step(self):
        first = bytearray(b"\0" * 8)
        self.owner.expose_tensors("set", {"a": first})
        old = self.peer.lookup_tensors("set")
        self.assertRaises(gpuwire.Error, self.owner.expose_tensors, "set", {"a": bytes(8)})

        def replace():
            for version in range(1, 100):
                self.owner.expose_tensors("set", {"a": bytes([version]) * 8}, replace=True)

        replacing = threading.Thread(target=replace)
        replacing.start()
        while replacing.is_alive():
            self.assertEqual(list(self.peer.lookup_tensors("set").specs), ["a"])
        near = {"a": bytearray(8)}
        self.peer.lookup_tensors("set").get(near).wait()
        self.assertEqual((near["a"], self.peer.names()), (bytes([99]) * 8, ["set"]))
        with self.assertRaises(gpuwire.StaleError):
            old.get(near).wait()
        first.clear()  # refused while it is registered

    def test_events_may_be_read_while_another_thread_posts(self):
        self.owner.expose_tensors("set", {"a": b"aa", "b": b"bbb"})
        prepared = self.peer.lookup_tensors("set").prepare({"a": bytearray(2), "b": bytearray(3)})

        def post():
            for tag in range(500):
                prepared.get(report=True, tag=tag)

        poster = threading.Thread(target=post)
        poster.start()
        infos = [self.node.next_event(LIMIT_S).info for _ in range(500)]
        poster.join()
        self.assertEqual(
            sorted((info.tag, info.nbytes, info.error) for info in infos),
            [(tag, 5, None) for tag in range(500)],
        )
