# SPDX-License-Identifier: Apache-2.0
"""Using and ending one's own hold."""

import os
import shutil
import signal

from box import BOTH_WAYS, GIB, HASTY, JOB, VISIBLE, Box, main, read_line, state_of, wait_for

HELD = 64 << 20


class Takeover(Box):
    def test_a_job_gets_the_held_card_empty_and_before_those_who_wait(self):
        for vendor in VISIBLE:
            self.install(vendor, 1)
            hold = self.hold("--memory=64M")
            other = self.start(self.program, "hold", "--memory=64M", "--time=1ms")
            self.assertIn("waiting", read_line(other.stderr))
            job = self.job("--wait=0")
            self.assertIn("letting go", self.finish(hold)[1])
            (card,) = self.status()["gpus"]
            self.assertEqual((card["used_bytes"], card["claims"][0]["pid"]), (0, job.pid))
            self.assertIsNone(other.poll())
            self.finish(job)
            self.finish(other)

    def test_it_prefers_held_cards_and_the_rest_stay_held(self):
        self.install("cuda", 4)
        hold = self.hold("--gpus=1-3", "--memory=64M")
        out, _ = self.gpuwire("run", "--memory=16G", "printenv", VISIBLE["cuda"])
        self.assertEqual((out, self.used()), ("1\n", [0, 0, HELD, HELD]))
        self.assertEqual(self.gpuwire("release", "--gpus=1")[0], "released cuda:1\n")
        self.assertEqual(self.states(), ["idle", "idle", "claimed", "claimed"])
        self.job("-n3")
        self.assertEqual(self.states(), ["claimed", "idle", "claimed", "claimed"])
        self.assertEqual(self.finish(hold)[0].count("held 64 MiB"), 3)

    def test_jobs_that_start_together_each_get_another_card(self):
        self.install("cuda", 4)
        hold = self.hold("-n4", "--memory=64M")
        for job in [self.start(self.program, "run", *JOB) for _ in range(4)]:
            self.running(job)
        self.finish(hold)
        self.assertEqual([len(card["claims"]) for card in self.status()["gpus"]], [1] * 4)

    def test_a_hold_stays_for_a_job_that_would_not_fit(self):
        self.outsider(0, "8G")
        hold = self.hold("--memory=4G")
        self.assertFalse(self.tries())
        self.assertFalse(self.tries("--memory=9G"))
        self.assertEqual(self.used(), [12 * GIB])
        self.assertTrue(self.tries("--memory=8G"))
        self.finish(hold)

    def test_a_job_that_fails_at_once_leaves_the_held_cards_claimed(self):
        self.install("cuda", 2)
        for way in BOTH_WAYS:
            hold = self.hold("--gpus=1", "--memory=64M")
            until = self.status()["gpus"][1]["claims"][0]["until"]
            for script in ("exit 2", "sleep 0.4; exit 2"):
                _, err = self.gpuwire("run", "--wait=0", "-n2", *way, "sh", "-c", script, status=2)
                self.assertIn("took over your hold on cuda:1", err)
                self.assertEqual(self.states(), ["idle", "claimed"])
            self.finish(hold)
            self.assertAlmostEqual(self.status()["gpus"][1]["claims"][0]["until"], until, delta=2)
            self.assertEqual(self.gpuwire("release")[0], "released cuda:1\n")
            self.await_no_claims()

    def test_that_claim_ends_by_time_by_a_signal_or_for_a_new_hold(self):
        self.hold("--memory=64M")
        self.gpuwire("run", "false", status=1)
        self.hold("--memory=64M", "--wait=0")
        self.gpuwire("run", "false", status=1)
        os.kill(self.status()["gpus"][0]["claims"][0]["pid"], signal.SIGTERM)
        self.await_no_claims()
        read_line(self.start(self.program, "hold", "--memory=64M", "--time=2s").stderr)
        self.gpuwire("run", "false", status=1)
        self.await_no_claims()

    def test_a_job_that_has_run_for_a_minute_ends_the_hold(self):
        self.hold("--memory=64M")
        job = self.running(self.start(HASTY, "run", *JOB))
        self.skip(61)
        self.finish(job)
        self.assertEqual(self.states(), ["idle"])

    def test_release_ends_queued_holds_and_no_queued_job(self):
        self.install("cuda", 2)
        self.job("-n2")
        holds = [
            self.start(self.program, "hold", f"--gpus={card}", "--memory=1M", "--time=1h")
            for card in "01"
        ]
        for hold in holds:
            self.assertIn("waiting", read_line(hold.stderr))
        waiter = self.waiter()
        self.assertEqual(self.gpuwire("release", "--gpus=0")[0], "ended 1 queued hold\n")
        self.assertEqual(len(self.status()["queue"]), 2)
        os.killpg(holds[1].pid, signal.SIGSTOP)
        self.expect(self.result("release"), gpus=[], queued=1)
        for hold in holds:
            self.assertIn("leaving the queue", self.finish(hold)[1])
        self.assertEqual([each["pid"] for each in self.status()["queue"]], [waiter.pid])

    def test_a_suspended_hold(self):
        self.install("cuda", 2)
        hold = self.hold("-n2", "--memory=64M")
        os.killpg(hold.pid, signal.SIGSTOP)
        wait_for(lambda: state_of(hold.pid) == "T", "the hold to stop")
        self.assertTrue(self.tries("-n2"))
        self.finish(hold)

    def test_release(self):
        self.install("cuda", 4)
        self.assertIn("no hold", self.error("release"))
        job = self.job("--gpus=0")
        holds = [self.hold(f"--gpus={cards}", "--memory=64M") for cards in ("1,2", "3")]
        self.assertIn("no hold on cuda:0", self.error("release", "--gpus=0"))
        self.assertEqual(self.gpuwire("release", "--gpus=2")[0], "released cuda:2\n")
        self.assertEqual(self.used(), [0, HELD, 0, HELD])
        self.assertEqual([card["index"] for card in self.result("release")["gpus"]], [1, 3])
        self.assertEqual(self.states(), ["claimed", "idle", "idle", "idle"])
        for process in (*holds, job):
            self.finish(process)

    def test_a_hold_whose_file_was_deleted(self):
        self.install("cuda", 2)
        self.hold("-n2", "--memory=64M")
        shutil.rmtree(self.claims.rename(self.folder / "old"))
        wait_for(lambda: self.states() == ["claimed"] * 2, "the claim to be put back")
        self.gpuwire("release", "--gpus=0")
        self.assertEqual(self.states(), ["idle", "claimed"])


if __name__ == "__main__":
    main()
