# SPDX-License-Identifier: Apache-2.0
"""run, hold, release and status on a real NVIDIA GPU that nobody else uses, against nvidia-smi.

usage: test_sharing.py BUILD [UNITTEST_OPTION...]

Exits with 77 where there is no PyTorch or no GPU.
"""

import importlib.util
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

LIMIT_S = 120
TORCH = """
import sys, torch
data = torch.ones(1 << 28, device="cuda")
print(torch.cuda.device_count(), torch.cuda.get_device_properties(0).uuid, int(data[:7].sum()))
sys.stdout.flush()
sys.stdin.read()
"""
# Takes no context until it is told to, as a program that loads its data first.
LATE = """
import ctypes, os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print(os.getpid(), flush=True)
signal.sigwait([signal.SIGUSR1])
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
print(cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), flush=True)
signal.pause()
"""


def smi(query):
    command = ["nvidia-smi", "--id=0", f"--query-{query}", "--format=csv,noheader,nounits"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


class Sharing(unittest.TestCase):
    program = ""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        (self.uuid,) = smi("gpu=uuid")
        self.env = os.environ | {
            "GPUWIRE_CLAIM_DIR": folder.name,
            "CUDA_VISIBLE_DEVICES": self.uuid,
        }

    def start(self, *command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(command, env=self.env, text=True, **pipes)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def finish(self, process):
        out, err = process.communicate(timeout=LIMIT_S)
        self.assertEqual(process.returncode, 0, out + err)
        return out

    def card(self):
        return json.loads(self.finish(self.start(self.program, "status", "--json")))["gpus"][0]

    def hold(self, *words):
        hold = self.start(self.program, "hold", "--json", "--time=2m", *words)
        for line in hold.stderr:
            if "holding" in line:
                return hold
        raise AssertionError(hold.stdout.read())

    def test_waiting_behind_pytorch_and_then_running_it(self):
        expected = f"1 {self.uuid.removeprefix('GPU-')} 7\n"
        outsider = self.start(sys.executable, "-c", TORCH)
        self.assertEqual(outsider.stdout.readline(), expected)
        before = smi("compute-apps=pid"), smi("gpu=memory.used")
        waiter = self.start(self.program, "run", "--", sys.executable, "-c", TORCH)
        self.assertIn("place 1 in the queue; cuda:0 in use", waiter.stderr.readline())
        self.assertEqual((smi("compute-apps=pid"), smi("gpu=memory.used")), before)
        self.assertEqual(self.card()["state"], "in use")
        self.finish(outsider)
        self.assertEqual(waiter.stdout.readline(), expected)
        self.assertEqual(self.card()["claims"][0]["pid"], waiter.pid)
        self.finish(waiter)

    def test_the_job_gets_nvidia_smis_number(self):
        given = self.finish(self.start(self.program, "run", "printenv", "CUDA_VISIBLE_DEVICES"))
        self.assertEqual(given.splitlines(), smi("gpu=index"))
        del self.env["CUDA_VISIBLE_DEVICES"]
        words = ("run", f"--gpus={self.uuid}", "printenv", "CUDA_VISIBLE_DEVICES")
        self.assertEqual(self.finish(self.start(self.program, *words)), given)

    def test_a_job_takes_over_a_hold_and_release_ends_one(self):
        hold = self.hold("--memory=2G", "--load=0.5")
        words = ("nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits")
        used = self.finish(self.start(self.program, "run", "--wait=0", *words))
        self.assertLess(int(used), 200)
        self.finish(hold)
        hold = self.hold("--memory=2G")
        self.assertEqual(self.finish(self.start(self.program, "release")), "released cuda:0\n")
        self.assertEqual(smi("compute-apps=pid"), [])
        self.finish(hold)

    def test_a_background_process_on_the_card_keeps_the_claim(self):
        script = ("sh", "-c", '"$@" &', "sh", sys.executable, "-c", LATE)
        job = self.start(self.program, "run", *script)
        pid = int(job.stdout.readline())
        try:
            self.assertEqual(job.wait(LIMIT_S), 0)
            self.assertTrue(self.card()["claims"][0]["background"])
            os.kill(pid, signal.SIGUSR1)
            self.assertEqual(job.stdout.readline(), "0 0\n")
            if smi("compute-apps=pid") != [str(pid)]:
                self.skipTest("the driver gives another namespace's pids")
            time.sleep(35)  # a process that only slept would have lost the claim by now
            self.assertEqual(self.card()["state"], "claimed")
        finally:
            os.kill(pid, signal.SIGKILL)
        self.finish(self.start(self.program, "run", "--wait=20s", "true"))

    def test_nvidia_smi_sees_a_hold(self):
        hold = self.hold("--memory=2G")
        used = int(smi("gpu=memory.used")[0])
        processes = smi("compute-apps=pid,name,used_memory")
        card = self.card()
        print(f"\n{card['name']}: nvidia-smi shows {used} MiB, {processes}", file=sys.stderr)
        print(self.finish(self.start(self.program, "status")), file=sys.stderr)
        self.assertTrue(2048 <= used <= 2048 + 768, used)
        self.assertAlmostEqual(card["used_bytes"] / 2**20, used, delta=2)
        self.assertEqual(len(processes), 1)
        self.assertEqual((card["id"], card["state"]), (self.uuid, "claimed"))
        hold.terminate()
        self.finish(hold)
        self.assertEqual(smi("compute-apps=pid"), [])

    def test_loads_are_within_5_points(self):
        for load in (0.3, 0.5, 0.9):
            with self.subTest(load):
                hold = self.hold("--memory=1G", f"--load={load}")
                time.sleep(1.5)
                samples = []
                for _ in range(8):
                    samples.append(int(smi("gpu=utilization.gpu")[0]))
                    time.sleep(0.25)
                hold.terminate()
                (card,) = json.loads(self.finish(hold))["gpus"]
                print(f"\n{load}: nvidia-smi {samples}, own {card['load']}", file=sys.stderr)
                self.assertAlmostEqual(statistics.mean(samples), 100 * load, delta=5)


def has_gpu():
    return (
        shutil.which("nvidia-smi")
        and not subprocess.run(["nvidia-smi", "-L"], check=False).returncode
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if not importlib.util.find_spec("torch") or not has_gpu():
        print("skipped: this needs PyTorch and an NVIDIA GPU")
        sys.exit(77)
    Sharing.program = str(Path(sys.argv.pop(1)).resolve() / "gpuwire")
    unittest.main()
