# SPDX-License-Identifier: Apache-2.0
"""Sharing with gpuwire 0.1. It wrote the files in format1/; only their boot id is changed."""

import fcntl
import json
import os
import shutil
import struct
import time
from pathlib import Path

from box import GIB, Box, main, uuid

LOCK_HOLDER = 1
FLOCK = "hhqqi"


class Release01(Box):
    def setUp(self):
        super().setUp()
        self.install("cuda", 4)
        shutil.copytree(Path(__file__).with_name("format1"), self.claims)

    def lock(self, path, byte):
        file = path.open("r+")
        self.addCleanup(file.close)
        fcntl.lockf(file, fcntl.LOCK_EX, 1, byte)

    def test_live_files_open_whole_and_are_honoured(self):
        job, hold, wait = sorted(self.claims.iterdir())
        before = [path.read_bytes() for path in (job, hold, wait)]
        for path, byte in ((job, LOCK_HOLDER), (hold, 0), (wait, 0)):
            self.lock(path, byte)
        os.utime(wait)
        status = self.status()
        first, second = (card["claims"][0] for card in status["gpus"][:2])
        self.expect(first, command="sleep 1.5", gpus=["cuda:0"], count=1, limit_ms=7_200_000)
        self.expect(first, since=0x18F652E1211D3E3D // 10**9, until=first["since"] + 7200)
        self.expect(second, gpus=["cuda:1"], memory_bytes=2 * GIB, background=False)
        (waiter,) = status["queue"]
        self.expect(waiter, command="echo '训练' 'a b'", gpus=["cuda:1", "cuda:2"], count=2)
        self.expect(waiter, memory_bytes=8 * GIB, limit_ms=None, backfill_ms=None)

        for card in range(2):
            self.assertFalse(self.tries(f"--gpus={card}", "--memory=1B", "--time=1s"))
        self.assertTrue(self.tries("--gpus=3"))
        self.assertIn("no hold", self.error("release"))
        self.assertEqual([path.read_bytes() for path in (job, hold, wait)], before)

    def test_its_waiter_keeps_its_place(self):
        wait = max(self.claims.iterdir()).rename(self.claims / f"wait.{1:016x}.{1:016x}")
        self.lock(wait, 0)
        os.utime(wait, (time.time() + 2,) * 2)
        self.assertIn("place 2", self.waiter("--gpus=2", "--time=1s").said)

    def test_dead_files_block_nobody(self):
        max(self.claims.iterdir()).rename(self.claims / f"wait.{1:016x}.{1:016x}")
        self.assertTrue(self.tries("-n4"))

    def test_todays_claims_have_what_it_reads(self):
        old = json.loads(min(self.claims.iterdir()).read_text())
        shutil.rmtree(self.claims)
        out, _ = self.gpuwire("run", "sh", "-c", "sleep 1000 >&- 2>&- & echo $!")
        self.kill_at_end(int(out))
        (claim,) = self.claims.iterdir()
        with claim.open() as file:
            record = json.load(file)
            lock = fcntl.fcntl(file, fcntl.F_GETLK, struct.pack(FLOCK, fcntl.F_RDLCK, 0, 0, 0, 0))
        self.assertEqual({k: type(record[k]) for k in old}, {k: type(old[k]) for k in old})
        self.expect(record, format=1, cards=[uuid(0)])
        # It takes a claim for dead if the job has ended and the only lock is on this byte.
        kind, _, byte, _, _ = struct.unpack(FLOCK, lock)
        self.assertEqual(kind, fcntl.F_WRLCK)
        self.assertNotEqual(byte, LOCK_HOLDER)


if __name__ == "__main__":
    main()
