# SPDX-License-Identifier: Apache-2.0
"""Starts ranks by hand, inside namespaces that reach nothing else."""

import concurrent.futures
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import unittest

from fixture import BUILD, GPUWIRE, LIMIT_S, Case

SKIP = 77
FAULTY = str(BUILD / "tests/cluster/cluster_faulty")
JOINER = str(BUILD / "tests/cluster/cluster_joiner")
RANKS = str(BUILD / "tests/cluster/ranks")
CHECK = (FAULTY, "check", "--size=64k")
TIMED_CHECK = (GPUWIRE, *CHECK[1:])  # which reports the figures that it measured
LAUNCHERS = ("SLURM", "OMPI_", "PMI", "MPI_", "TORCH", "MASTER_", "RANK", "WORLD_", "LOCAL_")
RENAME = """import os, socket, sys
socket.sethostname(os.fsencode(sys.argv[1]))
os.execvp(sys.argv[2], sys.argv[2:])"""

job_numbers = itertools.count(1)


def skip_all(why):
    print(f"skipped: {why}")
    sys.exit(SKIP)


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            skip_all(f"{tool} is not installed")


def isolate():
    """Goes on in new namespaces, whose only interface is loopback."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if "ISOLATED" not in os.environ:
        need("unshare", "ip")
        unshare = ["unshare", "--net", "--uts", "--mount"]
        unshare += ["--map-root-user"] if os.geteuid() else []
        if subprocess.run([*unshare, "true"], check=False).returncode:
            skip_all("cannot create namespaces")
        command = [*unshare, sys.executable, "-B", *sys.argv]
        os.execvpe("unshare", command, os.environ | {"ISOLATED": "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    socket.sethostname("localhost")


class Together(unittest.TestSuite):
    """For tests that spend their time waiting for a deadline."""

    def run(self, result):
        with concurrent.futures.ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda test: test(result), self))
        return result


def run_together():
    loader = unittest.TestLoader()
    loader.suiteClass = Together
    unittest.main(testLoader=loader)


def named(host):
    """What to put before a command, to give it another host name."""
    return ("unshare", "--uts", sys.executable, "-S", "-c", RENAME, host)


def ends(pairs):
    return sorted((pair["from"], pair["to"]) for pair in pairs)


def all_pairs(ranks):
    return list(itertools.permutations(ranks, 2))


def marked(result, field):
    return ends(pair for pair in result["pairs"] if pair.get(field))


def failed(result):
    return ends(pair for pair in result["pairs"] if pair["tested"] and not pair["ok"])


def common(result, kind):
    return [f["text"] for f in result["findings"] if f["kind"] == kind and "common" in f]


class Job(Case):
    def setUp(self):
        super().setUp()
        self.env = {k: v for k, v in self.env.items() if not k.startswith(LAUNCHERS)}
        self.env["GPUWIRE_JOB"] = str(next(job_numbers))

    def rank(self, rank, ranks, *command, **variables):
        place = {"RANK": rank, "WORLD_SIZE": ranks} | variables
        return self.start("env", *(f"{name}={value}" for name, value in place.items()), *command)

    def ranks(self, ranks, *command, **variables):
        return [self.rank(rank, ranks, *command, **variables) for rank in range(ranks)]

    def output(self, processes, status=0):
        """What the first prints. The others must print nothing, and exit as it does."""
        out = self.finish(processes[0], status)[0]
        for process in processes[1:]:
            self.assertEqual(self.finish(process, status), ("", ""))
        return out

    def survey(self, processes, status=0):
        result = json.loads(self.output(processes, status))
        self.assertIs(result["ok"], status == 0)
        self.assertEqual("error" in result, status != 0)
        return result

    def timed_survey(self, processes):
        """A busy machine may make a pair slow. Then, and only then, every rank must fail."""
        status = processes[0].wait(LIMIT_S)  # a few ranks' result fits in the pipe
        result = self.survey(processes, status)
        self.assertEqual(status, 1 if marked(result, "slow") else 0, result)
        return result

    def expect_all_passed(self, result, ranks):
        self.assertEqual(marked(result, "ok"), all_pairs(range(ranks)))
        self.assertEqual(len(result["pairs"]), ranks * (ranks - 1))


class Joining(Job):
    def outcome(self, process):
        lines = self.finish(process)[0].splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def expect_met(self, processes):
        """Each has the port at which each listens, and no events of the meeting."""
        outcomes = [self.outcome(process) for process in processes]
        for outcome in outcomes:
            self.expect(outcome, status="0", error="", events="0")
            for rank, owner in enumerate(outcomes):
                self.assertEqual(outcome[str(rank)].split(":")[-1], owner["own"].split(":")[-1])
        return outcomes

    def expect_failure(self, process, code, words):
        outcome = self.outcome(process)
        self.assertEqual(outcome["status"], str(-code), outcome)
        self.assertIn(words, outcome["error"])

    def notices(self):
        return list(self.folder.glob("gpuwire/jobs/*-0"))
