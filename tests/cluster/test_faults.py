# SPDX-License-Identifier: Apache-2.0
"""Ranks that never start, die, stop or hang. Nobody waits for them for ever."""

import errno
import json
import signal
import time
from pathlib import Path

from fixture import wait_for
from job import CHECK, JOINER, Joining, all_pairs, failed, isolate, marked, run_together

TIMEOUT = "--timeout=5s"
ALARM_S = 15  # with that timeout, SIGALRM ends a rank that has hung for so long


def wait_until_stopped(process):
    status = Path(f"/proc/{process.pid}/status")
    wait_for(lambda: "State:\tT" in status.read_text(), "the rank to stop")


class Faults(Joining):
    def strike(self, fault, victim, *options):
        """Gives the victim of four ranks, and the others."""
        command = (*CHECK, "--json", *options)
        ranks = [self.rank(i, 4, *command, FAULT=fault * (i == victim)) for i in range(4)]
        return ranks.pop(victim), ranks

    def expect_rank_2_lost(self, others, cause):
        result = self.survey(others, 1)
        self.assertIn("rank 2 (localhost) is lost", result["error"])
        self.assertRegex(result["ranks"][2]["error"], cause)
        self.assertEqual(failed(result), [])
        self.assertLess(set(all_pairs([0, 1, 3])), set(marked(result, "ok")))

    def expect_rank_0_lost(self, others, cause):
        """Rank 1 prints the job's one object."""
        outputs = [self.finish(process, 1) for process in others]
        self.assertRegex(json.loads(outputs[0][0])["error"], cause)
        for rank, (out, err) in enumerate(outputs[1:], 2):
            self.assertEqual(out, "")
            self.assertRegex(err, rf"^gpuwire: rank {rank} \(localhost\): .*{cause}")

    def test_join_names_the_missing_ranks_to_all_by_the_first_deadline(self):
        ranks = [self.rank(i, 6, JOINER, TIMEOUT_MS=5000 if i == 1 else -1) for i in (0, 2, 1)]
        for rank in ranks:
            self.expect_failure(rank, errno.ETIMEDOUT, "ranks 3-5 of 6 did not join")

    def test_a_partial_join_goes_on(self):
        ranks = [self.rank(i, 3, JOINER, TIMEOUT_MS=5000, PARTIAL=1) for i in (0, 2)]
        for rank in ranks:
            self.expect(self.outcome(rank), status="0", **{"1": "missing"})

    def test_a_rank_that_never_starts(self):
        result = self.survey([self.rank(i, 4, *CHECK, "--json", TIMEOUT) for i in (0, 1, 3)], 1)
        self.assertIn("rank 2 is missing", result["error"])
        self.expect(result["findings"][0], kind="missing", ranks=[2])
        self.assertEqual(marked(result, "ok"), all_pairs([0, 1, 3]))
        self.expect(result["pairs"][1], to=2, tested=False, error="not tested: rank 2 is missing")

    def test_a_rank_that_dies(self):
        self.expect_rank_2_lost(self.strike("die", 2)[1], "died|reset")

    def test_a_rank_that_hangs(self):
        victim, others = self.strike("hang", 2, TIMEOUT)
        self.expect_rank_2_lost(others, "stopped answering")
        self.finish(victim, -signal.SIGALRM)

    def test_a_rank_that_hangs_in_its_driver_has_a_host(self):
        victim, others = self.strike("driver", 2, TIMEOUT)
        result = self.survey(others, 1)
        self.assertIn("rank 2 (localhost) is lost", result["error"])
        self.assertEqual(marked(result, "ok"), all_pairs([0, 1, 3]))
        self.finish(victim, -signal.SIGALRM)

    def test_only_two_steps_wait_out_the_whole_timeout(self):
        ranks = self.ranks(3, *CHECK, "--json", TIMEOUT, FAULT="stall")
        result = self.survey(ranks, 1)
        self.assertEqual(failed(result), all_pairs(range(3)))
        self.assertEqual(sum("it had 2.0 s" in pair["error"] for pair in result["pairs"]), 4)

    def test_a_rank_with_another_key_names_itself_and_prints_no_object(self):
        command = (*CHECK, "--json", TIMEOUT)
        root = self.rank(0, 2, *command)
        out, err = self.finish(self.rank(1, 2, *command, GPUWIRE_KEY="k" * 20), 1)
        self.assertEqual(out, "")
        self.assertRegex(err, r"^gpuwire: rank 1 \(localhost\): .* different key")
        self.assertIn("another key", self.survey([root], 1)["ranks"][1]["error"])

    def test_a_rank_that_stops_ends_once_it_goes_on(self):
        victim, others = self.strike("stop", 2, TIMEOUT)
        wait_until_stopped(victim)
        time.sleep(ALARM_S + 1)
        self.expect_rank_2_lost(others, "stopped answering")
        victim.send_signal(signal.SIGCONT)
        self.assertRegex(self.finish(victim, 1)[1], r"suspended for \d+ s: .*given up on rank 2")

    def test_a_job_that_was_suspended_blames_no_host(self):
        victim, others = self.strike("stop", 2, TIMEOUT)
        wait_until_stopped(victim)
        for process in others:
            process.send_signal(signal.SIGSTOP)
        time.sleep(8)
        for process in others:
            process.send_signal(signal.SIGCONT)
        result = json.loads(self.finish(others[0], 1)[0])
        self.assertRegex(result["error"], r"^rank 0 was suspended for \d+ s")
        self.assertEqual(result["bad_hosts"], [])

    def test_rank_0_never_starts(self):
        others = [self.rank(i, 3, *CHECK, "--json", "--timeout=1s") for i in (1, 2)]
        self.expect_rank_0_lost(others, "rank 0 is missing")

    def test_rank_0_dies(self):
        self.expect_rank_0_lost(self.strike("die", 0)[1], "rank 0 has died")

    def test_rank_0_stops(self):
        self.expect_rank_0_lost(self.strike("stop", 0, TIMEOUT)[1], "rank 0 has stopped")

    def test_rank_0_never_gets_through(self):
        self.expect_rank_0_lost(self.strike("mute", 0, TIMEOUT)[1], "cannot connect to this host")

    def test_a_signal_to_all_gives_the_results_so_far(self):
        victim, others = self.strike("stop", 2, "--timeout=1h")
        wait_until_stopped(victim)
        for process in others:
            process.terminate()
        result = json.loads(self.finish(others[0], 1)[0])
        self.assertIn("signal 15 ended the check", result["error"])
        self.assertGreaterEqual(len(marked(result, "ok")), 4)
        self.assertEqual(failed(result), [])
        for process in others[1:]:
            self.assertEqual(self.finish(process, 1)[0], "")


if __name__ == "__main__":
    isolate()
    run_together()
