# SPDX-License-Identifier: Apache-2.0
"""What a job leaves running, and jobs that name their own cards."""

import contextlib
import os
import re
import signal
import sys
from pathlib import Path

from box import BOTH_WAYS, HASTY, TRAINER, Box, main, read_line, read_until, state_of, wait_for

# Nothing but descent connects the trainer with its job: no variable, descriptor or session.
DETACH = """
import os, subprocess, sys
keep = {k: v for k, v in os.environ.items() if k.startswith(("FAKE", "LD_", "CUDA", "ASAN"))}
subprocess.Popen(sys.argv[1:], env=keep, start_new_session=True, stderr=subprocess.DEVNULL)
"""


class Trainers(Box):
    def order(self, process, number=signal.SIGUSR1):
        os.kill(process.job, number)
        self.assertEqual(read_line(process.stdout), "done")


class Background(Trainers):
    def leave(self, *words, env=None):
        """Runs a job that leaves a trainer behind, under a clock that `skip` moves on."""
        command = (HASTY, "run", "-q", *words, sys.executable, "-Sc", DETACH, TRAINER)
        process = self.running(self.start(*command, env=env))
        self.assertEqual(process.wait(), 0)
        (claim,) = self.claims.glob("claim.*")
        folder = Path(f"/proc/{self.lock_holder_of(claim)}/cwd")
        wait_for(lambda: folder.readlink() == Path("/"), "the lock holder to start its watcher")
        return process

    @contextlib.contextmanager
    def between_looks(self, seconds):
        """The body happens between two looks of the lock holder, which are that long apart."""
        (claim,) = self.claims.glob("claim.*")
        holder = self.kill_at_end(self.lock_holder_of(claim))
        wait_for(lambda: state_of(holder) == "S", "the lock holder to sleep")
        os.kill(holder, signal.SIGSTOP)
        yield holder
        with claim.open() as file:

            def renewed_or_ended():
                return os.stat(file.fileno()).st_mtime > 1 or not claim.exists()

            self.skip(seconds)
            os.kill(holder, signal.SIGCONT)
            # It renews the claim before each look, so the second renewal follows the first look.
            for _ in range(2):
                os.utime(file.fileno(), (1, 1))
                self.skip(1)
                wait_for(renewed_or_ended, "a renewal")

    def await_a_reading(self, holder):
        """The lock holder's child has read the cards once it has gone to sleep twice more."""

        def status_of(process):
            with contextlib.suppress(OSError):
                return (process / "status").read_text()
            return ""

        def sleeps():
            return int(re.findall(r"\nvoluntary_ctxt_switches:\s(\d+)", status_of(watcher))[0])

        everyone = Path("/proc").glob("[0-9]*")
        (watcher,) = (each for each in everyone if f"PPid:\t{holder}\n" in status_of(each))
        wait_for(lambda: "libnvidia-ml" in (watcher / "maps").read_text(), "the watcher to start")
        before = sleeps()
        wait_for(lambda: sleeps() >= before + 2, "a reading")

    def test_the_claim_lasts_from_before_the_first_allocation_to_the_end(self):
        for way in BOTH_WAYS:
            process = self.leave(*way)
            self.assertFalse(self.tries("--memory=1B"))
            self.expect(self.status()["gpus"][0]["claims"][0], background=True, pid=None)
            self.assertIn("(in the background)", self.gpuwire("status")[0])
            waiter = self.waiter("--memory=1B")
            os.kill(process.job, signal.SIGKILL)
            self.finish(self.running(waiter))
            self.await_no_claims()

    def test_the_jobs_pipes_close_meanwhile(self):
        script = "sleep 0.4; sleep 1000 >&- 2>&- & echo $!"
        self.kill_at_end(int(self.gpuwire("run", "sh", "-c", script)[0]))
        self.assertEqual(self.states(), ["claimed"])

    def test_a_sleeping_daemon_loses_the_claim_and_is_left_alone(self):
        process = self.leave("--time=1h")
        # The first look may still find that it has computed, to start.
        for seconds, state in ((10, "claimed"), (31, "idle")):
            with self.between_looks(seconds):
                wait_for(lambda: state_of(process.job) == "S", "it to sleep")
            self.assertEqual(self.states(), [state])
        self.assertNotEqual(state_of(process.job), "Z")

    def test_a_shell_that_waits_for_a_child_keeps_it_longer_but_not_for_ever(self):
        waits = ("sh", "-c", "exec 3<&0; (cat <&3; true) & echo $!")
        self.running(self.start(HASTY, "run", *waits)).wait()
        for seconds, state in ((100, "claimed"), (100, "claimed"), (700, "idle")):
            with self.between_looks(seconds):
                pass
            self.assertEqual(self.states(), [state])

    def test_one_that_opens_the_card_after_the_claims_end_is_marked(self):
        process = self.leave()
        with self.between_looks(1000):
            pass
        self.order(process)
        self.expect(self.status()["gpus"][0]["processes"][0], claim_ended=True, outside_claim=[])
        self.assertIn("OUTSIDE ITS CLAIM, which has ended", self.gpuwire("status")[0])

    def test_one_that_computes_keeps_it_longer_but_not_for_ever(self):
        process = self.leave()
        for seconds, state in ((100, "claimed"), (800, "idle")):
            with self.between_looks(seconds):
                self.order(process, signal.SIGUSR2)
            self.assertEqual(self.states(), [state])

    def test_one_on_the_card_keeps_it_even_in_a_container_that_hides_pids(self):
        for hidden in "01":
            process = self.leave(env={"FAKE_HIDDEN_PIDS": hidden})
            self.order(process)
            with self.between_looks(1000) as holder:
                self.await_a_reading(holder)
                if hidden == "1":
                    self.order(process, signal.SIGUSR2)
            self.assertEqual(self.states(), ["claimed"])
            os.kill(process.job, signal.SIGKILL)
            self.await_no_claims()

    def test_the_time_limit_reaches_it(self):
        process = self.leave("--time=20s")
        self.skip(21)
        wait_for(lambda: state_of(process.job) == "Z", "its end")

    def test_a_job_has_two_minutes_to_save_and_keeps_its_card_meanwhile(self):
        save = "kill -9 $! 2>&-; echo saving; read go <&3; echo saved; exit"
        saver = f"sleep 1000 & trap '{save}' TERM; echo $$; wait"
        script = 'exec 3<&0; sh -c "$0" & wait'
        process = self.running(self.start(HASTY, "run", "--time=1h", "sh", "-c", script, saver))
        self.skip(3600)
        process.send_signal(signal.SIGWINCH)  # it looks at the clock after any signal
        self.assertEqual(read_line(process.stdout), "saving")
        self.skip(20)
        process.send_signal(signal.SIGWINCH)
        self.assertFalse(self.tries())
        self.assertEqual(self.finish(process, 124)[0], "saved\n")


class OwnCards(Trainers):
    def setUp(self):
        super().setUp()
        self.install("cuda", 3)

    def test_a_line_that_spells_out_another_card_is_named_before_the_job_starts(self):
        for line, named in {
            "export CUDA_VISIBLE_DEVICES=0": True,
            "  CUDA_VISIBLE_DEVICES='2,10' true": True,
            ": os.environ['CUDA_VISIBLE_DEVICES'] = '1'": True,
            "CUDA_VISIBLE_DEVICES=2 true": False,
            "# CUDA_VISIBLE_DEVICES=0": False,
            "true # CUDA_VISIBLE_DEVICES=0": False,
            'echo "CUDA_VISIBLE_DEVICES=3"': False,
            "true && printf 'a; CUDA_VISIBLE_DEVICES=3'": False,
            "echo $CUDA_VISIBLE_DEVICES; CUDA_VISIBLE_DEVICES=3 true": True,
            "sh -c 'CUDA_VISIBLE_DEVICES=3 true'": True,
            "echo CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES": False,
        }.items():
            (self.folder / "run.sh").write_text(f"true\n{line}\n")
            _, err = self.gpuwire("run", "-q", "--gpus=2", "sh", "run.sh")
            self.assertRegex(err, "not claimed" if named else "^$", line)
            self.assertEqual(f"run.sh, line 2: {line.strip()}\n" in err, named)
        _, err = self.gpuwire("run", "--gpus=2", "env", "CUDA_VISIBLE_DEVICES=0", "true")
        self.assertIn("the command: CUDA_VISIBLE_DEVICES=0", err)

    def test_a_process_on_anothers_card_is_told_and_marked(self):
        rightful = self.job("--gpus=0", command=[TRAINER])
        self.order(rightful)
        (self.folder / "run.sh").write_text(f"CUDA_VISIBLE_DEVICES=$1 {TRAINER}; true\n")
        # The card is not even among those that this gpuwire was shown.
        env = {"CUDA_VISIBLE_DEVICES": "2"}
        stray = self.job("-q", command=("sh", "run.sh", "0"), env=env)
        self.order(stray)
        self.assertRegex(
            read_line(stray.stderr),
            rf"process {stray.job} .* is on cuda:0, but this job has claimed only cuda:2.*"
            r"run.sh, line 1: CUDA_VISIBLE_DEVICES=\$1",
        )
        marks = {p["pid"]: p["outside_claim"] for p in self.status()["gpus"][0]["processes"]}
        self.assertEqual(marks, {rightful.job: None, stray.job: ["cuda:2"]})
        self.assertIn("OUTSIDE ITS CLAIM, which is on cuda:2", self.gpuwire("status")[0])
        rightful.kill()
        self.assertEqual(self.finish(rightful, -9)[1], "")

    def test_so_is_one_in_the_background(self):
        script = f"n=0; CUDA_VISIBLE_DEVICES=$n {TRAINER} &"
        stray = self.job("--gpus=1", command=("sh", "-c", script))
        stray.wait()
        self.order(stray)
        read_until(stray.stderr, b"is on cuda:0")


if __name__ == "__main__":
    main()
