# SPDX-License-Identifier: Apache-2.0
"""doctor, and check with no launcher, on real NVIDIA GPUs, against nvidia-smi.

usage: test_operator.py BUILD [UNITTEST_OPTION...]
"""

import json
import re
import socket
import subprocess
import sys
import unittest
from pathlib import Path

LIMIT_S = 120


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=LIMIT_S).stdout


def smi(address, query):
    """Its fields as numbers, with None for those that the card does not give."""
    line = output("nvidia-smi", f"--id={address}", f"--query-{query}", "--format=csv,noheader")
    return [int(field) if field.strip().isdigit() else None for field in line.split(",")]


def gpuwire(*words):
    return json.loads(output(program, *words, "--json"))


def gpus():
    devices = gpuwire("devices")["devices"]
    return {d["device"]: d["pci_address"] for d in devices if d["kind"] == "cuda"}


class Doctor(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.result = gpuwire("doctor")
        cls.gpus = gpus()
        for finding in cls.result["findings"]:
            print(f"{finding['level']:8} {finding['check']:20} {finding['saw']}")

    def said(self, name):
        return "\n".join(f["saw"] for f in self.result["findings"] if f["saw"].startswith(name + " "))

    def figure(self, name, pattern):
        found = re.search(pattern, self.said(name))
        return found and int(found[1])

    def each_gpu(self):
        self.assertTrue(self.gpus)
        return self.gpus.items()

    def test_it_names_the_host_and_finds_no_fault(self):
        self.assertEqual(self.result["host"], socket.gethostname())
        self.assertEqual([f for f in self.result["findings"] if f["level"] == "fault"], [])

    def test_ecc_errors(self):
        for name, address in self.each_gpu():
            (errors,) = smi(address, "gpu=ecc.errors.uncorrected.volatile.total")
            self.assertEqual(self.figure(name, r"(\d+) uncorrected ECC"), errors)

    def test_retired_memory(self):
        for name, address in self.each_gpu():
            rows = smi(address, "remapped-rows=remapped_rows.correctable,remapped_rows.uncorrectable")
            pages = smi(address, "gpu=retired_pages.sbe,retired_pages.dbe")
            counts = [sum(fields) for fields in (rows, pages) if None not in fields]
            found = self.figure(name, r"(\d+) (?:remapped row|retired page)")
            self.assertEqual(found, max(counts, default=None))

    def test_pcie_lanes(self):
        for name, address in self.each_gpu():
            (lanes,) = smi(address, "gpu=pcie.link.width.current")
            self.assertEqual(self.figure(name, r"(\d+) (?:of its \d+ )?PCIe lanes"), lanes)

    def test_throttling(self):
        for name, address in self.each_gpu():
            query = "--query-gpu=clocks_throttle_reasons.active"
            reasons = output("nvidia-smi", f"--id={address}", query, "--format=csv,noheader")
            # The power cap comes and goes with the load, so it is not compared.
            slowed = int(reasons, 16) & 0xE8 != 0
            expected = "throttled by (?!its power cap)" if slowed else "no throttling|its power cap"
            self.assertRegex(self.said(name), expected)

    def test_nvlinks(self):
        for name, address in self.each_gpu():
            links = output("nvidia-smi", "nvlink", "--status", "-i", address)
            down = self.figure(name, r"(\d+) of its \d+ NVLinks down") or 0
            up = (self.figure(name, r"(\d+) NVLinks") or 0) - down
            self.assertEqual(up, len(re.findall(r"Link \d+: [\d.]+ GB/s", links)), links)


class Check(unittest.TestCase):
    def test_every_gpu_of_this_host_and_host_memory(self):
        result = gpuwire("check")
        for pair in result["pairs"]:
            print({key: pair.get(key) for key in ("device", "remote_device", "gb_per_s", "path")})
        self.assertTrue(result["ok"], result)
        devices = [rank["device"] for rank in result["ranks"]]
        self.assertGreater(len(devices), 1)
        self.assertEqual(devices, [*gpus(), "host"])
        passed = [pair for pair in result["pairs"] if pair["ok"]]
        self.assertEqual(len(passed), len(devices) * (len(devices) - 1))


if __name__ == "__main__":
    program = str(Path(sys.argv.pop(1)) / "gpuwire")
    unittest.main(verbosity=2)
