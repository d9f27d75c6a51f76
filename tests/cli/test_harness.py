# SPDX-License-Identifier: Apache-2.0
"""The benchmark in bench/: its verdicts, its reading of peers, and short real runs."""

import json
import sys
import unittest

from fixture import BUILD, SOURCE, STAND_IN, Case, Json

sys.path.insert(0, str(SOURCE / "bench"))

from harness import children, peers
from harness.model import Absent, Failure, Row, Sample, Series, Trial, measure


def gives(*outcomes: float | Exception) -> Trial:
    remaining = list(outcomes)

    def trial() -> Sample:
        outcome = remaining.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return Sample(outcome)

    return trial


def series(*outcomes: float | Exception) -> Series:
    return Series("", {"": gives(*outcomes)}, checks_data=False)


def judge(subject: Series, bound: float, *rivals: Series, repeats: int = 1) -> Json:
    row: Json = measure([Row("", "", subject, bound, rivals)], repeats, lambda _: None)["rows"][0]
    return row


class Verdicts(Case):
    def test_medians_are_compared_with_the_best_rival(self) -> None:
        row = judge(series(1, 12, 90), 6, series(1, 1, 1), series(9, 2, 1), repeats=3)
        self.expect(row, measured=12, against=2, ratio=6, verdict="met")
        self.expect(judge(series(11.9), 6, series(2)), verdict="missed")

    def test_limits(self) -> None:
        self.expect(judge(series(128), 128), verdict="met")
        self.expect(judge(series(129), 128), verdict="missed")

    def test_an_absent_or_failed_rival_is_never_a_pass(self) -> None:
        self.expect(judge(series(9), 1, series(1), series(Absent())), verdict="not run", ratio=None)
        self.expect(judge(series(9), 1, series(1), series(Failure())), verdict="failed")
        self.expect(judge(series(9), 1, series(0)), verdict="failed")
        self.expect(judge(series(9, Failure()), 1, series(1, 1), repeats=2), verdict="failed")

    def test_a_rival_is_repeated_at_its_best_setting(self) -> None:
        settings = {"slow": gives(1), "fast": gives(3, 4, 5), "broken": gives(Failure("why"))}
        rival = Series("", settings, checks_data=False)
        self.expect(judge(series(8, 8, 8), 1, rival, repeats=3), against=4)
        self.assertEqual(rival.tried, {"slow": 1, "fast": 3, "broken": "why"})

    def test_peer_output_becomes_decimal_gigabytes(self) -> None:
        ucx = (
            "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n"
            "   6,2.594,114149.809,114149.809,2242.67,2242.67,9,9\n"
        )
        self.assertAlmostEqual(peers.read_ucx(ucx), (256 << 20) / 114149.809 / 1e3, places=4)
        perftest = " 1048576    96             0.00               50.00  \t\t   0.000050\n"
        self.assertAlmostEqual(peers.read_perftest(perftest, 1 << 20), (50 << 20) / 1e9)
        self.assertRaises(Failure, peers.read_ucx, "UCX  ERROR")
        self.assertRaises(Failure, peers.read_perftest, "Couldn't connect", 1 << 20)

    def test_a_child_that_hangs_is_stopped(self) -> None:
        with (
            self.assertRaisesRegex(Failure, "took over"),
            children.start(["sleep", 600], 0.1) as child,
        ):
            child.finish()
        self.assertIsNotNone(child.process.returncode)


class Runs(Case):
    def run_suite(self, name: str) -> Json:
        results = self.folder / "results.json"
        harness = self.start(
            *(sys.executable, "-B", "-S", str(SOURCE / "bench/run.py"), name),  # -S hides PyTorch
            *(f"--build={BUILD}", f"--json={results}", "--repeats=1", "--size=1048576"),
        )
        out, err = harness.communicate()
        self.assertIn(f"## {name}", out.decode(), err.decode())
        suite: Json = json.loads(results.read_text())["suites"][name]
        verdicts = {row["verdict"] for row in suite["rows"]}
        self.assertNotIn("failed", verdicts, out.decode())
        self.assertEqual(harness.returncode == 0, verdicts == {"met"})
        return suite

    def test_gpu_suite_without_peers(self) -> None:
        self.env |= STAND_IN
        for row in self.run_suite("gpu")["rows"]:
            self.assertGreater(row["measured"], 0)
            needs_a_peer = "UCX" in row["target"] or "peer" in row["target"]
            self.assertEqual(row["verdict"] == "not run", needs_a_peer)

    def test_memory_suite_sees_the_staging_buffers(self) -> None:
        self.env |= STAND_IN
        *staging, idle = self.run_suite("memory")["rows"]
        self.assertGreater(min(row["measured"] for row in staging), 1)
        self.assertIsNotNone(idle["measured"])


if __name__ == "__main__":
    unittest.main()
