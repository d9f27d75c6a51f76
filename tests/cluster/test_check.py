# SPDX-License-Identifier: Apache-2.0
"""gpuwire check on one host: its options and what it prints."""

import html.parser
import socket
import unittest

from fixture import GPUWIRE, STAND_IN
from job import CHECK, TIMED_CHECK, Job, all_pairs, common, ends, failed, isolate, marked, named

HOSTILE = "<img src=x onerror=alert(1)>\"'&$%s\x1b[2J\udcff"
SHOWN = "<img src=x onerror=alert(1)>\"'&$%s\\x1b[2J\\xff"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


class Check(Job):
    def test_every_ordered_pair_has_its_figures(self):
        for ranks, options, transport in (
            (2, [], "local"),
            (5, ["--transport=tcp", "--lanes=3", "--size=1"], "tcp"),
            (2, ["--encrypt", "--verify", "--interface=lo"], "tcp"),
        ):
            with self.subTest(options):
                result = self.timed_survey(self.ranks(ranks, *TIMED_CHECK, "--json", *options))
                self.expect_all_passed(result, ranks)
                self.expect(result, sampled=False, launcher="environment")
                for pair in result["pairs"]:
                    self.expect(pair, transport=transport, device="host", remote_device="host")
                    self.expect(pair, bytes=1 if ranks == 5 else 65536)
                    self.assertIn(pair["path"], ("direct", "staged"))
                    self.assertTrue(pair["gb_per_s"] > 0 and 0 < pair["p50_us"] <= pair["p99_us"])

    def test_the_text_has_both_matrices_and_the_path(self):
        text = self.output(self.ranks(3, *CHECK, "--transport=tcp"))
        self.assertIn("3 ranks on 1 host; all 6 ordered pairs; puts of 64 KiB", text)
        self.assertRegex(text, r"(?s)Throughput.*\n +1 localhost +[\d.!]+ +- +[\d.!]+\n.*Latency")
        self.assertRegex(text, r"on one host +tcp, direct +6 .*\n +no faster path: .* set to tcp")
        self.assertRegex(
            text, r"\nok +6 of 6 pairs moved their data correctly.*; no rank used a GPU"
        )

    def test_a_sample_tests_each_rank_both_ways(self):
        result = self.survey(self.ranks(18, *CHECK, "--json", "--sample=2"))
        self.expect(result, sampled=True, rounds=2)
        pairs = marked(result, "ok")
        self.assertEqual([sender for sender, _ in pairs], sorted(2 * list(range(18))))
        self.assertEqual(pairs, sorted((to, sender) for sender, to in ends(result["pairs"])))

    def test_ranks_take_the_gpus_in_turn(self):
        self.env |= STAND_IN | {"FAKE_GPUS": "2"}
        result = self.survey(self.ranks(3, *CHECK, "--json"))
        self.expect_all_passed(result, 3)
        self.assertEqual([r["device"] for r in result["ranks"]], ["cuda:0", "cuda:1", "cuda:0"])
        # The stand-in's two cards have no peer access.
        self.assertEqual(marked(result, "slower_path"), [(0, 1), (1, 0), (1, 2), (2, 1)])
        self.assertEqual(
            common(result, "slower_path"),
            ["rank 1 (localhost, cuda:1) is in all 4 pairs on a slower path"],
        )
        result = self.survey(self.ranks(2, *CHECK, "--json", "-d", "cuda:1"))
        self.expect(result["pairs"][0], device="cuda:1", remote_device="cuda:1", path="direct")
        self.expect(result, untested_gpus=[{"host": "localhost", "device": "cuda:0"}])

    def test_gpus_that_no_rank_took_get_ranks_of_their_own(self):
        self.env |= STAND_IN | {"FAKE_GPUS": "4", "FAKE_PEER_ACCESS": "1"}
        # Both call their second GPU cuda:1, and both see the host's third.
        ranks = [
            self.rank(rank, 2, *CHECK, "--json", CUDA_VISIBLE_DEVICES=visible, LOCAL_RANK=0)
            for rank, visible in enumerate(("0,1,2", "2,3"))
        ]
        result = self.survey(ranks)
        self.expect_all_passed(result, 4)
        self.assertEqual(
            [(rank["device"], rank.get("started_by")) for rank in result["ranks"]],
            [("cuda:0", None), ("cuda:0", None), ("cuda:1", 0), ("cuda:1", 1)],
        )
        self.expect(result, untested_gpus=[], bad_hosts=[])

    def test_with_no_launcher_it_tests_this_host(self):
        self.env |= STAND_IN | {"FAKE_GPUS": "2"}
        for options, devices in (
            ([], ["cuda:0", "cuda:1", "host"]),
            (["-dhost"], ["host", "host"]),
        ):
            result = self.survey([self.start(*CHECK, "--json", *options)])
            self.expect_all_passed(result, len(devices))
            self.assertEqual([rank["device"] for rank in result["ranks"]], devices)
            self.expect(result, launcher="none", findings=[])
        out, err = self.finish(self.start(*CHECK, "-d", "cuda:1"))
        self.assertRegex(out, r"\nok +2 of 2 pairs .*; not tested: localhost cuda:0\n$")
        self.assertIn("only this host", err)
        self.assertIn("cuda:7", self.error("check", "-d", "cuda:7"))
        self.assertFalse(self.key_file.exists())

    def test_a_started_rank_that_fails_is_named_and_its_host_is_bad(self):
        self.env |= STAND_IN | {"FAKE_GPUS": "2"}
        result = self.survey([self.rank(0, 1, *CHECK, "--json", FAULT="started")], 1)
        self.assertEqual([r["state"] for r in result["ranks"]], ["present", "broken", "broken"])
        self.expect(result, bad_hosts=["localhost"])

    def test_too_few_ports_are_refused_with_the_number_needed(self):
        self.env |= STAND_IN | {"FAKE_GPUS": "3", "CUDA_VISIBLE_DEVICES": "0,1,2"}
        root, other = self.ranks(2, *CHECK, "--ports=5000-5004")
        out, err = self.finish(root, 2)
        self.assertIn("has 5 ports, and localhost needs 6", err)
        self.assertNotIn("bad hosts", out)
        self.finish(other, 1)
        self.expect_all_passed(self.survey(self.ranks(2, *CHECK, "--json", "--ports=5000-5005")), 3)

    def test_ports_that_other_programs_hold_blame_no_host(self):
        self.env |= STAND_IN | {"FAKE_GPUS": "2"}
        # With 5 held, a started rank cannot listen for orders; with 2, a rank cannot for data.
        for port in range(5100, 5105):
            self.addCleanup(socket.create_server(("127.0.0.1", port)).close)
        for ports in ("5100-5105", "5103-5108"):
            result = self.survey([self.start(*CHECK, "--json", f"--ports={ports}")], 1)
            broken = [rank for rank in result["ranks"] if rank["state"] == "broken"]
            self.assertIn("is in use; give --ports a longer range", broken[0]["error"])
            self.expect(result, bad_hosts=[])

    def test_a_rank_without_a_gpu_is_a_warning_unless_strict(self):
        for options, status in (([], 0), (["--strict"], 1)):
            command = (*CHECK, "--json", *options)
            ranks = [self.rank(0, 2, *command, **STAND_IN), self.rank(1, 2, *command)]
            result = self.survey(ranks, status)
            self.expect(result["findings"][0], kind="no_gpu", ranks=[1])
        report = self.folder / "report.html"
        command = (*CHECK, "--report", str(report))
        text = self.output([self.rank(0, 2, *command, **STAND_IN), self.rank(1, 2, *command)])
        self.assertRegex(text, r"\nno_gpu .*\nwarning +2 of 2 pairs")
        self.assertNotIn("Passed", report.read_text())

    def test_a_host_with_fewer_gpus_is_a_warning_unless_strict(self):
        self.env |= STAND_IN | {"FAKE_PEER_ACCESS": "1"}
        for options, status, bad in (([], 0, []), (["--strict"], 1, ["n1"])):
            command = (*CHECK, "--json", "-dcuda", *options)
            ranks = [
                self.rank(i, 3, *named(f"n{i}"), *command, FAKE_GPUS=gpus)
                for i, gpus in enumerate((2, 1, 2))
            ]
            result = self.survey(ranks, status)
            [finding] = [f for f in result["findings"] if f["kind"] == "fewer_gpus"]
            self.assertIn("host n1 shows 1 GPU, where like hosts show 2", finding["text"])
            self.expect(result, bad_hosts=bad)

    def test_a_rank_that_cannot_get_ready_says_why(self):
        for option, words in (
            ("--device=cuda:7", "cuda:7"),
            ("--interface=none0", "none0"),
            ("--rdma-devices=none_0", "verbs"),
        ):
            ranks = [self.rank(i, 3, *CHECK, "--json", *[option] * (i == 1)) for i in range(3)]
            result = self.survey(ranks, 1)
            self.assertIn("rank 1 (localhost) is broken", result["error"])
            self.assertIn(words, result["ranks"][1]["error"])
            self.assertEqual(marked(result, "ok"), all_pairs([0, 2]))
        result = self.survey(self.ranks(2, *CHECK, "--json", "--size=1000T"), 1)
        self.assertRegex(result["findings"][0]["text"], "^ranks 0-1 .* do not fit")
        self.expect(result, bad_hosts=[])

    def test_options_that_differ_between_ranks_are_refused(self):
        report = f"--report={self.folder}/report.html"
        options = ["--min-rate=8Gb/s", "--size=1k", "--sample=all", "--strict", "--timeout=40s"]
        options += ["--transport=tcp", "--encrypt", "--verify", report]
        root, other = self.rank(0, 2, *CHECK), self.rank(1, 2, *CHECK, *options)
        error = self.finish(root, 2)[1]
        self.finish(other, 1)
        self.assertIn("rank 1 (localhost) has other options", error)
        self.assertIn("--min-rate is 1GB/s there and unset on rank 0", error)
        for option in options:
            self.assertIn(option.split("=")[0] + " is ", error)
        only_here = (report, "--min-rate=0.01MB/s", "--sample=all")
        self.output([self.rank(0, 2, *CHECK, *only_here), self.rank(1, 2, *CHECK, "--size=65536")])

    def test_wrong_data_fails_the_pair(self):
        command = (*CHECK, "--json")
        ranks = [self.rank(i, 3, *command, FAULT="short" * (i == 2)) for i in range(3)]
        result = self.survey(ranks, 1)
        self.assertEqual(failed(result), [(2, 0), (2, 1)])
        self.assertRegex(result["pairs"][-1]["error"], r"arrived wrong: byte 655\d\d")
        self.assertNotIn("gb_per_s", result["pairs"][-1])
        self.assertEqual(
            common(result, "failed"),
            ["rank 2 (localhost) is in all 2 failed pairs, always as the sender"],
        )

    def test_a_rank_whose_answers_are_garbled_is_broken(self):
        command = (*CHECK, "--json")
        for fault in ("garble", "blank"):
            ranks = [self.rank(i, 3, *command, FAULT=fault * (i == 1)) for i in range(3)]
            result = self.survey(ranks, 1)
            self.assertIn("makes no sense", result["ranks"][1]["error"])
            self.assertEqual(marked(result, "ok"), all_pairs([0, 2]))

    def test_a_hostile_host_name_stays_text(self):
        report = self.folder / "report.html"
        report.write_text("old " * 10000)
        command = (*CHECK, "--report", str(report))
        hostile = self.rank(1, 2, *named(HOSTILE), *command, FAULT="short")
        ranks = [self.rank(0, 2, *command), hostile]
        self.assertIn(f"rank 1 ({SHOWN}) to rank 0", self.output(ranks, 1))

        page = Page(report.read_text())
        self.assertIn(f"rank 1 ({SHOWN}) to rank 0", page.text)
        self.assertNotIn("old old", page.text)
        tags = "html meta title style h1 h2 p br b span div table tr th td small sup"
        self.assertLessEqual({tag for tag, _ in page.tags}, set(tags.split()))
        attributes = "lang charset name content http-equiv class title scope"
        self.assertLessEqual({a for _, given in page.tags for a in given}, set(attributes.split()))
        cells = [given["title"] for tag, given in page.tags if tag == "td" and given]
        self.assertEqual([SHOWN in title for title in cells], 4 * [True])

    def test_bad_hosts_are_a_list_that_is_safe_to_paste(self):
        hosts = ("good", "gpu-01", "gpu-02.site", "$(reboot)")
        ranks = [
            self.rank(i, 4, *named(host), *CHECK, *["--interface=none0"] * (i > 0))
            for i, host in enumerate(hosts)
        ]
        self.assertRegex(self.output(ranks, 1), r"\nbad hosts +gpu-01,gpu-02.site\nnot ok ")

    def test_a_report_that_cannot_be_written_fails_the_job(self):
        for path in (str(self.folder / "no/report.html"), "/dev/full"):
            result = self.survey(self.ranks(2, *CHECK, "--json", "--report", path), 1)
            self.assertIn(f"cannot write the report {path}", result["error"])
        self.expect_all_passed(result, 2)

    def test_misuse_says_what_to_do(self):
        self.assertIn("srun -N 2 gpuwire check", self.error("check", "--root=head", status=2))
        self.env |= {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2"}
        self.assertIn("srun gpuwire check", self.error("check", status=2))
        for variables, words, expected in (
            ({"WORLD_SIZE": "1"}, ["--folder=/tmp"], "two or more"),
            ({"WORLD_SIZE": "x"}, [], "WORLD_SIZE"),
            ({"WORLD_SIZE": "1024"}, ["--sample=all"], "--sample 256 or less"),
            ({}, ["--sample=1"], "--sample"),
            ({}, ["--min-rate=10G"], "20GB/s, 100Gb/s"),
            *(({}, [f"--ports={text}"], "--ports") for text in ("80", "9-5", "0-5", "1-65536", "1-2x")),
            ({}, ["--root=a/b"], "--root"),
            ({}, ["--root=head:0"], "--root"),
        ):
            self.env |= {"RANK": "0", "WORLD_SIZE": "2"} | variables
            self.assertIn(expected, self.error("check", *words, status=2))

    def test_too_few_descriptors_are_refused_at_once(self):
        root = self.rank(0, 4000, "prlimit", "--nofile=1024", GPUWIRE, "check")
        self.assertIn("ulimit -Hn", self.finish(root, 1)[1])


if __name__ == "__main__":
    isolate()
    unittest.main()
