# SPDX-License-Identifier: Apache-2.0
"""A shared machine for each test: stand-in GPUs, and a claim folder of its own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cli"))
import fixture
from fixture import BUILD, LIMIT_S, read_line, read_until, wait_for

__all__ = ["BUILD", "LIMIT_S", "read_line", "read_until", "wait_for"]

GIB = 1 << 30
HASTY = BUILD / "tests/claim/claim_hasty"  # gpuwire, with a clock that Box.skip moves on
TRAINER = BUILD / "tests/claim/claim_trainer"
VISIBLE = {
    "cuda": "CUDA_VISIBLE_DEVICES",
    "rocm": "HIP_VISIBLE_DEVICES",
    "dcu": "HIP_VISIBLE_DEVICES",
    "mlu": "MLU_VISIBLE_DEVICES",
}
# Prints its pid, and ends when its input does.
JOB = ("sh", "-c", "echo $$; exec cat")
BOTH_WAYS = ((), ("--time=1h",))  # gpuwire becomes the job, or stays as its parent


def uuid(card, prefix="GPU"):
    return f"{prefix}-{card:02x}fafafa-fafa-fafa-fafa-fafafafafafa"


def state_of(pid):
    """As in /proc; Z once it has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def files_of(process):
    """What a process has open. It may close a descriptor between the listing and the reading."""
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            yield descriptor.readlink()


class Box(fixture.Case):
    def setUp(self):
        super().setUp()
        self.folder.chmod(0o1777)
        self.claims = self.folder / "claims"
        self.cards = self.folder / "cards"
        self.cards.mkdir()
        self.cards.chmod(0o1777)
        self.build = BUILD
        self.has_held = False
        self.env = {k: v for k, v in self.env.items() if not k.endswith("_VISIBLE_DEVICES")}
        self.env |= {"GPUWIRE_CLAIM_DIR": str(self.claims), "FAKE_GPU_STATE": str(self.cards)}
        self.env["SKIP_FILE"] = str(self.folder / "skip")
        self.install("cuda", 1)
        self.addCleanup(self.end_kept_holds)

    def end_kept_holds(self):
        """The lock holder of a short job is in no test's session, and would outlive it by an hour."""
        # A search can miss a lock holder that is closing descriptors, as it does when its job ends.
        for claim in [*self.claims.glob("claim.*")] * 3 if self.has_held else ():
            with contextlib.suppress(OSError, AssertionError):
                os.kill(self.lock_holder_of(claim), signal.SIGKILL)

    def skip(self, seconds):
        with open(self.env["SKIP_FILE"], "ab") as file:
            file.write(bytes(seconds))

    @property
    def program(self):
        return str(self.build / "gpuwire")

    def install(self, vendor, count):
        self.env |= {"LD_LIBRARY_PATH": str(self.build / "fakes" / vendor), "FAKE_GPUS": str(count)}

    def start(self, *command, env=None, user=None, **options):
        """In a session of its own, all of which is killed at the end."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [str(word) for word in command],
            env=self.env | (env or {}),
            cwd=self.folder,
            start_new_session=True,
            user=user,
            group=user,
            **pipes | options,
        )
        self.addCleanup(self.end_session, process)
        return process

    def end_session(self, process):
        with process:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)

    def kill_at_end(self, pid):
        handle = os.pidfd_open(pid)

        def kill():
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(handle, signal.SIGKILL)
            os.close(handle)

        self.addCleanup(kill)
        return pid

    def gpuwire(self, *words, status=0, **options):
        return self.finish(self.start(self.program, *words, **options), status)

    def status(self, **options):
        return json.loads(self.gpuwire("status", "--json", **options)[0])

    def states(self):
        return [card["state"] for card in self.status()["gpus"]]

    def used(self):
        return [card["used_bytes"] for card in self.status()["gpus"]]

    def running(self, process):
        """Waits for JOB to start."""
        process.job = self.kill_at_end(int(read_line(process.stdout)))
        return process

    def job(self, *words, command=JOB, **options):
        return self.running(self.start(self.program, "run", *words, "--", *command, **options))

    def waiter(self, *words, command=JOB, **options):
        """Returns once it has looked, and found that it must wait."""
        process = self.start(self.program, "run", *words, "--", *command, **options)
        process.said = read_line(process.stderr)
        self.assertIn("waiting for", process.said)
        return process

    def hold(self, *words, **options):
        process = self.start(self.program, "hold", "--time=1h", *words, **options)
        read_until(process.stderr, b"holding")
        self.has_held = True
        return process

    def outsider(self, card, memory="1G"):
        """A process on a card, by PCI order, that no claim shows."""
        env = {"GPUWIRE_CLAIM_DIR": str(self.folder / f"elsewhere{card}"), "FAKE_REVERSED": "0"}
        return self.hold(f"--gpus={card}", f"--memory={memory}", env=env)

    def tries(self, *words, **options):
        """Whether a job gets its cards at once."""
        process = self.start(self.program, "run", "--wait=0", *words, "true", **options)
        _, err = process.communicate(timeout=LIMIT_S)
        self.assertIn(process.returncode, (0, 124), err)
        if process.returncode == 0:
            self.await_release(process.pid)
        return process.returncode == 0

    def can_hold(self, *words, **options):
        """Whether a hold gets its cards at once. Unlike a job, it takes over no other hold."""
        words = ("hold", "--wait=0", "--memory=1B", "--time=1ms", *words)
        process = self.start(self.program, *words, **options)
        _, err = process.communicate(timeout=LIMIT_S)
        self.assertTrue(process.returncode == 0 or b"gave up waiting" in err, err)
        return process.returncode == 0

    def await_release(self, pid):
        def claimed():
            return any(c["pid"] == pid for card in self.status()["gpus"] for c in card["claims"])

        wait_for(lambda: not claimed(), "the claim's end")

    def seen(self, *words, **options):
        """The cards, by PCI order, that a job's own runtime shows it."""
        out, _ = self.gpuwire("run", *words, self.program, "devices", "--json", **options)
        self.await_no_claims()
        addresses = [d["pci_address"] for d in json.loads(out)["devices"] if d["kind"] != "host"]
        return [int(address.split(":")[1], 16) - 0xE0 for address in addresses]

    def await_no_claims(self):
        wait_for(lambda: not list(self.claims.glob("claim.*")), "the claims' end")

    def lock_holder_of(self, entry):
        """The one of our own processes that is a lock holder and has this file open."""
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "comm").read_text() == "gw-keeper\n" and entry in files_of(process):
                    return int(process.name)
        raise AssertionError(f"{entry} has no lock holder")


def main():
    """A skip is reported as one."""
    result = unittest.main(exit=False).result
    sys.exit(1 if not result.wasSuccessful() else 77 if result.skipped else 0)
