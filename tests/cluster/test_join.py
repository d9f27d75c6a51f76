# SPDX-License-Identifier: Apache-2.0
"""gw_join, and the example that uses it."""

import errno
import socket
import subprocess
import time
import unittest

from fixture import wait_for
from job import JOINER, RANKS, Joining, isolate, named

DIRECT = {"MASTER_ADDR": "127.0.0.1"}


class Join(Joining):
    def meeting_port(self):
        """The port that this job's rank 0 takes now. It is killed, and leaves its notice."""
        for stale in self.notices():
            stale.unlink()
        root = self.rank(0, 2, JOINER, ROOT="127.0.0.1", FOLDER=self.folder / "gpuwire/jobs")
        wait_for(self.notices, "a notice")
        root.kill()
        root.wait()
        return int(self.notices()[0].read_text().split()[0].split(":")[1])

    def occupy(self, port):
        silent = socket.create_server(("127.0.0.1", port))
        self.addCleanup(silent.close)
        return silent

    def test_more_ranks_than_seats_make_one_key_and_greet_each_other(self):
        count = 136
        for rank, process in enumerate(self.ranks(count, RANKS)):
            expected = f"rank {rank} of {count} got: hello from rank {(rank - 1) % count}\n"
            self.assertEqual(self.finish(process)[0], expected)
        left = sorted(path.name for path in self.folder.rglob("*") if path.is_file())
        self.assertEqual(left, ["key"])

    def test_one_rank_is_a_job(self):
        self.expect_met(self.ranks(1, JOINER))

    def test_a_launchers_address_or_a_root_needs_no_folder(self):
        for way in (DIRECT, {"ROOT": "localhost"}, {"ROOT": "127.0.0.1:20000"}):
            with self.subTest(way):
                self.expect_met(self.ranks(3, JOINER, KEY="sixteen letters or more", **way))
                self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_node_keeps_the_address_that_it_listens_on(self):
        ranks = [self.rank(i, 2, JOINER, LISTEN=f"127.0.0.{5 + i}:0", **DIRECT) for i in range(2)]
        outcome = self.expect_met(ranks)[0]
        self.assertRegex(outcome["0"] + " " + outcome["1"], r"^127.0.0.5:\d+ 127.0.0.6:\d+$")

    def test_ranks_that_wait_for_rank_0_do_not_connect_to_each_others_nodes(self):
        ports = {"FIRST_PORT": 4020, "LAST_PORT": 4023, **DIRECT}
        early = [self.rank(rank, 3, JOINER, **ports) for rank in (1, 2)]
        time.sleep(0.5)
        self.expect_met([self.rank(0, 3, JOINER, **ports), *early])

    def test_nodes_listen_within_a_range_of_ports(self):
        for way in (DIRECT, {}):
            ranks = self.ranks(3, JOINER, FIRST_PORT=4000, LAST_PORT=4003, **way)
            ports = [outcome["own"].split(":")[-1] for outcome in self.expect_met(ranks)]
            self.assertLess(set(ports), {"4000", "4001", "4002", "4003"})
        self.occupy(4010)
        full = self.rank(0, 2, JOINER, FIRST_PORT=4010, LAST_PORT=4010)
        self.expect_failure(full, errno.EADDRINUSE, "every port from 4010 to 4010")
        for first, last in ((0, 5), (5, 4), (1, 65536)):
            rank = self.rank(0, 2, JOINER, FIRST_PORT=first, LAST_PORT=last)
            self.expect_failure(rank, errno.EINVAL, "no range of ports")

    def test_a_host_name_need_not_resolve_or_be_valid(self):
        self.expect_met(self.ranks(2, *named("<no: such host>"), JOINER))

    def test_a_process_joins_with_several_nodes(self):
        self.expect_met(self.ranks(3, JOINER, JOINS=3))

    def test_a_stale_or_damaged_notice_is_passed_over(self):
        self.meeting_port()
        notice = self.notices()[0]
        notice.write_bytes(b"\xff junk\n" + b"x" * 999 + b"\n" + notice.read_bytes())
        late = self.rank(1, 2, JOINER)
        self.expect_met([self.rank(0, 2, JOINER), late])
        self.assertEqual(self.notices(), [])

    def test_a_port_that_is_taken_is_passed_over(self):
        self.occupy(self.meeting_port())
        self.expect_met(self.ranks(2, JOINER, **DIRECT))

    def test_with_every_port_taken_the_folder_serves(self):
        for _ in range(4):
            taken = self.occupy(self.meeting_port())
        self.expect_failure(self.rank(0, 2, JOINER, **DIRECT), errno.EADDRINUSE, "HOST:PORT")
        port = taken.getsockname()[1]
        self.assertNotEqual(self.meeting_port(), port)
        root = self.rank(0, 2, JOINER, ROOT="127.0.0.1", FOLDER=self.folder / "new")
        wait_for(lambda: list(self.folder.glob("new/*-0")), "a notice")
        self.expect_met([root, self.rank(1, 2, JOINER, FOLDER=self.folder / "new")])

    def test_another_job_at_the_same_port_is_not_joined(self):
        port = self.meeting_port()
        other = {"GPUWIRE_JOB": "other", "ROOT": f"127.0.0.1:{port}"}
        waiting = self.rank(0, 2, JOINER, **other)
        wait_for(lambda: f":{port} " in subprocess.check_output(["ss", "-ltn"], text=True), "it")
        self.expect_met(self.ranks(2, JOINER, **DIRECT))
        self.expect_met([waiting, self.rank(1, 2, JOINER, **other)])

    def test_a_rank_that_is_taken_is_refused(self):
        root = self.rank(0, 3, JOINER)
        twins = [self.rank(1, 3, JOINER) for _ in range(2)]
        wait_for(lambda: any(twin.poll() is not None for twin in twins), "a refusal")
        twins.sort(key=lambda twin: twin.returncode is None)
        self.expect_failure(twins[0], errno.EEXIST, "GPUWIRE_JOB")
        self.expect_met([root, twins[1], self.rank(2, 3, JOINER)])

    def test_another_key_is_named(self):
        self.rank(0, 2, JOINER, ROOT="127.0.0.1:20001")
        stranger = self.rank(1, 2, JOINER, ROOT="127.0.0.1:20001", GPUWIRE_KEY="k" * 20)
        self.expect_failure(stranger, errno.EACCES, "different key")

    def test_bad_options_are_refused(self):
        (self.folder / "file").touch()
        for options, code, words in (
            ({"ROOT": ":5"}, errno.EINVAL, "no host"),
            ({"ROOT": "a b"}, errno.EINVAL, "character"),
            ({"FOLDER": ""}, errno.EINVAL, "empty"),
            ({"FOLDER": "x" * 5000}, errno.ENAMETOOLONG, "too long"),
            ({"FOLDER": self.folder / "file"}, errno.ENOTDIR, "cannot leave"),
            ({"TIMEOUT_MS": -2}, errno.EINVAL, "-2 ms"),
            ({"HOME": "", "XDG_CONFIG_HOME": "", "KEY": "k" * 20}, errno.EINVAL, "name a root"),
        ):
            with self.subTest(words):
                self.expect_failure(self.rank(0, 2, JOINER, **options), code, words)

    def test_without_rank_0_the_place_that_was_tried_is_named(self):
        for way, words in ((DIRECT, "connect to 127.0.0.1"), ({}, "no address in .*gpuwire/jobs")):
            outcome = self.outcome(self.rank(1, 2, JOINER, TIMEOUT_MS=300, **way))
            self.assertEqual(outcome["status"], str(-errno.ETIMEDOUT))
            self.assertRegex(outcome["error"], f"^rank 0 is missing: .*{words}")


if __name__ == "__main__":
    isolate()
    unittest.main()
