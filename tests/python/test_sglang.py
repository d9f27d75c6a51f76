# SPDX-License-Identifier: Apache-2.0
"""The SGLang plug-in's own logic, without SGLang. tests/engines/sglang has the real servers."""

import contextvars
import math
import os
import queue
import signal
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

from support import Case, noise, wait_for

import gpuwire
from gpuwire.integrations import sglang
from gpuwire.integrations.sglang import _engine, _start
from gpuwire.integrations.sglang._engine import ROOM, Engine
from gpuwire.integrations.sglang._rooms import guard_rooms

SIZE = 4096
DEVICE = "cuda:0" if gpuwire.devices("cuda") else "host"
VARIABLE = "SGLANG_MOONCAKE_TRANSFER_ENGINE"


class Loading(unittest.TestCase):
    def test_unasked_it_does_not_import_sglang(self):
        with mock.patch.dict(os.environ, {VARIABLE: "te"}):
            with mock.patch.dict(sys.modules, sglang=None):
                self.assertIsNone(sglang.install())
                os.environ[VARIABLE] = "gpuwire"
                self.assertRaises(ImportError, sglang.install)

    def test_an_unknown_version_is_refused(self):
        with mock.patch.dict(os.environ, {VARIABLE: "gpuwire"}):
            with mock.patch.dict(sys.modules, sglang=SimpleNamespace(__version__="1.0.10")):
                self.assertRaisesRegex(SystemExit, "1.0.1, and this is 1.0.10", sglang.install)

    def test_other_uses_of_the_engine_are_refused(self):
        context = mock.Mock()
        moe, disagg = context.get_exec().moe, context.get_disagg()
        with mock.patch.dict(sys.modules, {"sglang.srt.runtime_context": context}):
            self.assertRaisesRegex(ValueError, "elastic-ep", _start._refuse_other_uses)
            moe.elastic_ep_backend, disagg.encoder_transfer_backend = None, "mooncake"
            self.assertRaisesRegex(ValueError, "encoder-transfer", _start._refuse_other_uses)
            disagg.encoder_only = disagg.language_only = False
            disagg.disaggregation_transfer_backend = "nixl"
            self.assertRaisesRegex(ValueError, "backend nixl", _start._refuse_other_uses)
            disagg.disaggregation_transfer_backend = "mooncake"
            _start._refuse_other_uses()


class Ranks(Case):
    def rank(self, device=DEVICE, fill=False):
        """An engine, and its two buffers."""
        buffers = [gpuwire.Buffer(SIZE, device) for _ in range(2)]
        for seed, buffer in enumerate(buffers if fill else ()):
            buffer.write(noise(SIZE, seed))
        engine = Engine("127.0.0.1")
        self.addCleanup(lambda: (engine.close(), buffers))
        engine.batch_register([each.address for each in buffers], [SIZE, SIZE])
        return engine, buffers

    def setUp(self):
        self.prefill, self.sources = self.rank(fill=True)
        self.decode, self.targets = self.rank()
        self.session = self.decode.get_session_id()

    def send(self, rows=None, room=1):
        """Rows are (source address, target address, length)."""
        rows = rows or [(self.sources[0].address, self.targets[0].address, SIZE)]
        context = contextvars.copy_context()
        context.run(ROOM.set, room)
        return context.run(self.prefill.batch_transfer_sync, self.session, *zip(*rows))

    def refused(self, cause, *arguments, **options):
        with self.assertLogs("gpuwire", "ERROR") as logs:
            self.assertEqual(self.send(*arguments, **options), -1)
        self.assertRegex(logs.output[0], cause)


class Transfers(Ranks):
    def test_rows_reach_their_buffers_and_the_path_is_logged_once(self):
        for device in sorted({"host", DEVICE}):
            self.prefill, (a, b) = self.rank(device, fill=True)
            decode, (x, y) = self.rank(device)
            self.session = decode.get_session_id()
            rows = [(a, 0, x, 96, 32), (a, 64, y, 0, 8), (b, SIZE - 8, y, 8, 8), (a, 8, x, 0, 0)]
            rows += [(a, 128, x, SIZE - 16, 16)]
            batch = [(s.address + here, t.address + there, n) for s, here, t, there, n in rows]
            with self.assertLogs("gpuwire", "INFO") as logs:
                self.assertEqual([self.send(batch), self.send(batch)], [0, 0])
            self.assertEqual(["go over local" in line for line in logs.output], [True])
            expected = {x: bytearray(SIZE), y: bytearray(SIZE)}
            for source, here, target, there, length in rows:
                expected[target][there : there + length] = source.read(here, length)
            self.assertEqual({x: x.read(), y: y.read()}, expected)

    def test_a_buffer_inside_another_hides_none_of_it(self):
        self.decode.batch_register([self.targets[0].address + n for n in (0, 64)], [8, 8])
        self.assertEqual(
            self.send([(self.sources[0].address, self.targets[0].address + 64, 99)]), 0
        )
        self.assertEqual(self.targets[0].read(64, 99), self.sources[0].read(0, 99))

    def test_a_row_outside_the_buffers_moves_nothing(self):
        source, target = self.sources[0].address, self.targets[0].address
        self.refused("decode has not registered", [(source, target, 8), (source, target + 1, SIZE)])
        self.refused("prefill has not registered", [(source, target, 8), (8, target, 8)])
        self.assertEqual(self.targets[0].read(), bytes(SIZE))

    def test_buffers_are_followed_through_a_sleep(self):
        self.assertEqual(self.send(), 0)
        for _ in range(2):
            self.decode.batch_deregister([self.targets[0].address])
            self.refused("decode has not registered")
            self.targets[0].write(bytes(SIZE))
            self.decode.batch_register([self.targets[0].address], [SIZE])
            self.assertEqual(self.send(), 0)
            self.assertEqual(self.targets[0].read(), self.sources[0].read())

    def test_a_wrong_decode_is_named(self):
        address = self.session.partition("@")[2]
        for self.session, cause in (
            (address, f"without {VARIABLE}"),
            (f"old@{address}", "no region"),
        ):
            self.refused(cause)
            self.assertEqual(self.prefill.send_probe(self.session), -1)
        with mock.patch.dict(os.environ, GPUWIRE_KEY="another key, long enough"):
            self.session = self.rank()[0].get_session_id()
        self.refused("key")

    def test_a_decode_that_has_gone(self):
        self.assertEqual((self.send(), self.prefill.send_probe(self.session)), (0, 0))
        self.decode.close()
        self.assertEqual(self.prefill.send_probe(self.session), -1)
        self.refused("refused")

    def test_a_stalled_decode_fails_the_write_and_is_found_again(self):
        other = self.script("""
            from gpuwire.integrations.sglang._engine import Engine
            engine, buffer = Engine("127.0.0.1"), gpuwire.Buffer(8, "host")
            engine.batch_register([buffer.address], [8])
            print(engine.get_session_id(), buffer.address)
            sys.stdin.read()
        """)
        self.session, target = other.stdout.readline().split()
        other.send_signal(signal.SIGSTOP)
        os.waitpid(other.pid, os.WUNTRACED)
        with mock.patch.object(_engine, "_STALL_SECONDS", 0.3):
            self.prefill, (source, _) = self.rank()
        self.refused("was not sent", [(source.address, int(target), 8)])
        other.send_signal(signal.SIGCONT)
        wait_for(lambda: self.prefill.send_probe(self.session) == 0)


class Revocation(Ranks):
    def revoke(self, room):
        with self.assertLogs("gpuwire", "WARNING"):
            self.decode.revoke(room)

    def test_only_the_revoked_room_is_refused(self):
        for room in 0, 2**63 + 5:  # before the prefill has connected, and after
            self.targets[0].write(bytes(SIZE))
            self.revoke(room)
            wait_for(self.decode.revocations_done)
            self.refused("gave the request up", room=room)
            self.assertEqual(self.targets[0].read(), bytes(SIZE))
            self.assertEqual(self.send(room=1), 0)

    def test_another_room_survives_being_cut_off(self):
        self.assertEqual(self.send(), 0)
        self.revoke(2)
        wait_for(self.decode.revocations_done)
        self.assertEqual(self.send([(self.sources[1].address, self.targets[1].address, SIZE)]), 0)
        self.assertEqual(self.targets[1].read(), self.sources[1].read())

    @unittest.skipUnless(gpuwire.devices("cuda"), "it needs a CUDA driver, or the stand-in")
    def test_it_waits_for_a_stopped_prefill_that_has_mapped_the_pages(self):
        self.decode, (target, _) = self.rank("cuda:0")
        other = self.script(f"""
            from gpuwire.integrations.sglang._engine import ROOM, Engine
            engine, buffer = Engine("127.0.0.1"), gpuwire.Buffer(8, "cuda:0")
            engine.batch_register([buffer.address], [8])
            ROOM.set(1)
            session = {self.decode.get_session_id()!r}
            print(engine.batch_transfer_sync(session, [buffer.address], [{target.address}], [8]))
            sys.stdin.read()
        """)
        self.assertEqual(other.stdout.readline(), "0\n")
        other.send_signal(signal.SIGSTOP)
        os.waitpid(other.pid, os.WUNTRACED)
        self.revoke(1)
        self.assertFalse(self.decode.revocations_done())
        other.kill()
        wait_for(self.decode.revocations_done)


class Hooks(unittest.TestCase):
    def guard(self, ack_timeout):
        class Manager:
            acks = 0

            def transfer_worker(self, chunks, executor, seen):
                while chunks.get() is not None:
                    seen.append((ROOM.get(), executor.submit(ROOM.get).result()))

            def is_abort_release_safe(self, room, required_acks):
                return self.acks >= required_acks

            def clear_deferred_abort_state(self, room):
                self.acks = 0

        class TransferQueue:
            def __init__(self):
                self.deferred_kv_release_timeout = ack_timeout

        self.engine = mock.Mock(Engine, **{"revocations_done.return_value": False})
        guard_rooms(self.engine, Manager, TransferQueue, ack_timeout)
        self.assertEqual(TransferQueue().deferred_kv_release_timeout, math.inf)
        return Manager()

    def test_each_write_knows_its_room(self):
        chunks, seen = queue.Queue(), []
        for chunk in SimpleNamespace(room=7), SimpleNamespace(room=8), None:
            chunks.put(chunk)
        with ThreadPoolExecutor(1) as executor:
            contextvars.copy_context().run(self.guard(0).transfer_worker, chunks, executor, seen)
        self.assertEqual(seen, [(7, 7), (8, 8)])

    def test_an_acknowledged_abort_needs_no_revocation(self):
        manager = self.guard(3600)
        self.assertFalse(manager.is_abort_release_safe(7, 1))
        manager.acks = 1
        self.assertTrue(manager.is_abort_release_safe(7, 1))
        self.engine.revoke.assert_not_called()

    def test_after_the_timeout_pages_wait_for_the_revocation(self):
        manager = self.guard(0)
        self.assertFalse(manager.is_abort_release_safe(7, 1))
        self.engine.revocations_done.return_value = True
        self.assertTrue(manager.is_abort_release_safe(7, 1))
        self.engine.revoke.assert_called_once_with(7)
        manager.clear_deferred_abort_state(7)
        manager.is_abort_release_safe(7, 1)
        self.assertEqual(self.engine.revoke.call_count, 2)
