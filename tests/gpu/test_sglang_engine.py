# SPDX-License-Identifier: Apache-2.0
"""The SGLang plug-in's engine between two processes, on a KV cache of PyTorch tensors.

usage: test_sglang_engine.py [UNITTEST_OPTION...]

This process is the decode. gpuwire and tests/python must be on PYTHONPATH.
"""

import json
import os
import random
import signal
import unittest

import torch
from support import Case, wait_for

from gpuwire.integrations.sglang._engine import Engine

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPE = LAYERS, PAGES, PAGE = 6, 512, 16384  # the caching allocator puts two layers in a block

PREFILL = f"""
    import json, logging, torch
    from gpuwire.integrations.sglang._engine import ROOM, Engine
    logging.basicConfig(level="INFO")
    torch.manual_seed(1)
    cache = [layer.to({DEVICE!r}) for layer in torch.randint(256, {SHAPE}, dtype=torch.uint8)]
    engine = Engine("127.0.0.1")
    engine.batch_register([each.data_ptr() for each in cache], [each.nbytes for each in cache])
    for room, session, targets, pairs in map(json.loads, sys.stdin):
        ROOM.set(room)
        rows = [
            (layer[here].data_ptr(), target + there * {PAGE}, {PAGE})
            for layer, target in zip(cache, targets)
            for here, there in pairs
        ]
        print(engine.batch_transfer_sync(session, *zip(*rows)))
"""


class Local(Case):
    transport = "local"
    allocator = "expandable_segments:False"  # the prefill's

    def setUp(self):
        settings = {"GPUWIRE_TRANSPORT": self.transport, "PYTORCH_CUDA_ALLOC_CONF": self.allocator}
        self.prefill = self.script(PREFILL, env=os.environ | settings)
        torch.manual_seed(1)
        self.sent = torch.randint(256, SHAPE, dtype=torch.uint8)
        self.random = random.Random(1)
        self.decode = Engine("127.0.0.1")
        self.addCleanup(self.decode.close)
        self.allocate()

    def allocate(self):
        self.expected = torch.zeros(SHAPE, dtype=torch.uint8)
        self.cache = [layer.to(DEVICE, copy=True) for layer in self.expected]
        self.addresses = [layer.data_ptr() for layer in self.cache]
        self.decode.batch_register(self.addresses, [PAGES * PAGE] * LAYERS)

    def send(self, room, result):
        here, there = (self.random.sample(range(PAGES), 100) for _ in range(2))
        words = room, self.decode.get_session_id(), self.addresses, list(zip(here, there))
        print(json.dumps(words), file=self.prefill.stdin, flush=True)
        self.assertEqual(
            self.prefill.stdout.readline() or self.prefill.stderr.read(), f"{result}\n"
        )
        if result == 0:
            self.expected[:, there] = self.sent[:, here]
        self.assertTrue(torch.equal(torch.stack(self.cache).cpu(), self.expected))

    def test_pages_arrive_except_for_a_revoked_room(self):
        self.send(room=1, result=0)
        self.send(room=2, result=0)
        self.prefill.send_signal(signal.SIGSTOP)
        os.waitpid(self.prefill.pid, os.WUNTRACED)
        with self.assertLogs("gpuwire", "WARNING"):
            self.decode.revoke(2)
        if DEVICE == "cuda" and self.transport == "local":  # the prefill has the pages mapped
            self.assertFalse(self.decode.revocations_done())
        self.prefill.send_signal(signal.SIGCONT)
        wait_for(self.decode.revocations_done)
        self.send(room=2, result=-1)
        self.send(room=3, result=0)

        # As when SGLang sleeps and wakes.
        self.decode.batch_deregister(self.addresses)
        self.send(room=4, result=-1)
        del self.cache
        torch.cuda.empty_cache()
        self.allocate()
        self.send(room=5, result=0)

        log = self.prefill.communicate()[1]
        self.assertEqual(self.prefill.returncode, 0, log)
        self.assertIn(f"go over {self.transport}", log)


class Expandable(Local):
    allocator = "expandable_segments:True"


class Tcp(Local):
    transport = "tcp"


if __name__ == "__main__":
    unittest.main()
