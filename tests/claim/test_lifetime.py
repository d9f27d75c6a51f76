# SPDX-License-Identifier: Apache-2.0
"""A claim lasts as long as the command's process, however that or gpuwire ends."""

import os
import shutil
import signal
import sys

from box import BOTH_WAYS, BUILD, JOB, Box, main, read_line, read_until, state_of, wait_for

CLOSER = (
    sys.executable,
    "-c",
    "import os; os.closerange(3, 9999); print(os.getpid(), flush=True); os.read(0, 1)",
)


class Lifetime(Box):
    def kill(self, pid):
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: state_of(pid) == "Z", "its end")

    def kill_lock_holder(self):
        (entry,) = self.claims.glob("claim.*")
        self.kill(self.lock_holder_of(entry))

    def lasts_until_killed(self, process):
        self.assertFalse(self.tries())
        waiter = self.waiter()
        self.kill(process.job)
        self.finish(self.running(waiter))
        wait_for(lambda: not list(self.claims.iterdir()), "an empty folder")

    def test_canhazgpu_30_kill_9_of_the_job(self):
        for way in BOTH_WAYS:
            self.lasts_until_killed(self.job(*way))

    def test_kill_9_of_gpuwire_alone(self):
        process = self.job("--time=1h", command=CLOSER)
        self.kill(process.pid)
        self.lasts_until_killed(process)

    def test_a_stopped_gpuwire_does_not_keep_it(self):
        process = self.job("--time=1h")
        process.send_signal(signal.SIGSTOP)
        self.lasts_until_killed(process)

    def test_nor_does_a_stopped_lock_holder(self):
        for way in BOTH_WAYS:
            process = self.job(*way, command=CLOSER)
            (entry,) = self.claims.glob("claim.*")
            os.kill(self.kill_at_end(self.lock_holder_of(entry)), signal.SIGSTOP)
            self.assertFalse(self.tries())
            self.kill(process.job)
            wait_for(lambda process=process: state_of(process.pid) == "Z", "gpuwire's end")
            self.assertEqual(self.states(), ["idle"])
            self.assertTrue(self.tries())
            self.await_no_claims()

    def test_kill_9_of_all_but_a_job_that_has_closed_its_descriptors(self):
        for way in BOTH_WAYS:
            process = self.job(*way, command=CLOSER)
            self.kill_lock_holder()
            if way:
                self.kill(process.pid)
            self.lasts_until_killed(process)

    def test_without_pidfd(self):
        for way in BOTH_WAYS:
            old = BUILD / "tests/claim/claim_old_kernel"
            self.lasts_until_killed(
                self.running(self.start(old, self.program, "run", *way, *CLOSER))
            )

    def test_deleted_files_are_put_back_and_no_waiter_takes_the_card_meanwhile(self):
        folders = [self.folder / "whole", self.folder / "emptied"]
        ways = [{"GPUWIRE_CLAIM_DIR": str(folder)} for folder in folders]
        jobs = [self.job(env=env) for env in ways]
        waiters = [self.waiter(env=env) for env in ways]
        shutil.rmtree(folders[0].rename(self.folder / "old"))
        for entry in sorted(folders[1].iterdir(), reverse=True):
            entry.unlink()
        for folder, env, job, waiter in zip(folders, ways, jobs, waiters, strict=True):

            def pids(env=env):
                status = self.status(env=env)
                return [e["pid"] for e in status["gpus"][0]["claims"] + status["queue"]]

            wait_for(lambda job=job: job.pid in pids(), "the claim")
            wait_for(lambda w=waiter: w.pid in pids() or w.poll() is not None, "the waiter")
            self.assertEqual(pids(), [job.pid, waiter.pid])
            self.assertEqual(len(list(folder.glob("claim.*"))), 1)
            self.assertFalse(self.tries(env=env))
        for job in jobs:
            self.finish(job)
        for folder, waiter in zip(folders, waiters, strict=True):
            self.finish(self.running(waiter))
            wait_for(lambda folder=folder: not list(folder.iterdir()), "an empty folder")

    def test_a_job_shares_out_its_own_cards(self):
        self.install("cuda", 2)
        run = f"{self.program} run -q"
        card = "\\$CUDA_VISIBLE_DEVICES"
        inner = f'sh -c "mkdir {card} && sleep 0.1 && rmdir {card} && echo ok"'
        script = f"echo $$; read go; for i in 1 2 3 4 5; do {run} {inner} & done; wait"
        outer = self.job("-n2", command=("sh", "-c", script))
        outside = self.waiter()
        self.assertEqual(self.finish(outer), ("ok\n" * 5, ""))
        self.finish(self.running(outside))
        self.gpuwire("run", self.program, "run", "true")

    def test_a_waiter_that_outlives_the_job_around_it_joins_the_common_queue(self):
        self.install("cuda", 2)
        other = self.job("--gpus=1")
        trial = f"{self.program} run sh -c 'echo started; exec sleep 1000'"
        script = f"echo $$; read go; {trial} & echo $! >&2; read stop"
        outer = self.job("--gpus=0", command=("sh", "-c", script))
        large = self.waiter("-n2")
        outsider = self.outsider(0)
        outer.stdin.write(b"\n")
        outer.stdin.flush()
        said = sorted(read_line(outer.stderr) for _ in range(2))
        self.kill_at_end(int(said[0]))
        self.assertIn("place 1", said[1])
        self.kill(outer.job)
        read_until(outer.stderr, b"place 2")
        outsider.terminate()
        self.finish(other)
        self.finish(self.running(large))
        self.assertEqual(read_line(outer.stdout), "started")


class Containers(Box):
    """The claimant has a PID namespace of its own, so only locks can speak for it."""

    def setUp(self):
        super().setUp()
        if self.start("unshare", "-pf", "--mount-proc", "true").wait():
            self.skipTest("cannot make a PID namespace")

    def contained(self, *words, proc=("--mount-proc",)):
        # The shell stays as the first process, whose end would kill the rest.
        shell = ("sh", "-c", '"$@"; echo ended; cat', "sh")
        return self.start("unshare", "-pf", *proc, *shell, self.program, "run", *words)

    def check(self, process):
        self.assertFalse(self.tries())
        self.assertEqual(self.states(), ["claimed"])
        waiter = self.waiter()
        process.stdin.write(b"\n")
        process.stdin.flush()
        self.finish(self.running(waiter))
        self.await_no_claims()

    def test_a_job_that_closes_its_descriptors(self):
        for way in BOTH_WAYS:
            for proc in (("--mount-proc",), ()):
                process = self.contained(*way, *CLOSER, proc=proc)
                process.stdout.readline()
                self.check(process)

    def test_a_job_whose_lock_holder_is_killed(self):
        for way in BOTH_WAYS:
            process = self.contained(*way, "sh", "-c", "echo; read x")
            process.stdout.readline()
            (entry,) = self.claims.glob("claim.*")
            os.kill(self.lock_holder_of(entry), signal.SIGKILL)
            self.check(process)

    def test_a_stopped_waiter_that_cannot_be_seen_is_passed_over(self):
        first = self.job()
        stopped = self.waiter()
        stopped.send_signal(signal.SIGSTOP)
        second = self.contained(*JOB)
        self.assertIn(b"waiting", second.stderr.readline())
        self.finish(first)
        self.assertTrue(second.stdout.readline().strip().isdigit())


if __name__ == "__main__":
    main()
