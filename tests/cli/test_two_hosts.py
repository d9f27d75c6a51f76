# SPDX-License-Identifier: Apache-2.0
"""bench/two_hosts.py, with a shell on this host in place of ssh.

With the word "lab" it boots the soft-RoCE machine, and runs the whole command there.
"""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

from fixture import BUILD, SOURCE, STAND_IN, Case, wait_for

sys.path.insert(0, str(SOURCE / "bench"))

from harness import faults, support
from harness.model import Sample, Series
from harness.perftest import Comparison
from harness.remote import Host, Pair

KEY = "a key that is long enough"
# As with ssh, what it starts is no child of the harness, and gets none of its signals.
SHELL = ("setsid", "--fork", "--wait", "sh", "-c")
PERFTEST = """#!/bin/sh
[ "$1" != --help ] || { echo "Usage: %s"; exit 1; }
echo "$*" >>"$0.log"
echo " 4096 1000 0.00 100.00 0.02"
"""


def new_pair(transport="tcp"):
    here, there = Host("here", BUILD, KEY), Host("there", BUILD, KEY, SHELL)
    return Pair(here, there, "127.0.0.1", transport, (), listens_only_there=True)


class Command(Case):
    def two_hosts(self, *words):
        return self.start(
            *(sys.executable, "-B", str(SOURCE / "bench/two_hosts.py"), "me@127.0.0.1"),
            *("--address=127.0.0.1", f"--shell={' '.join(SHELL)}", f"--build={BUILD}"),
            *(f"--report={self.folder}/report.md", *words),
        )

    def results(self):
        return json.loads((self.folder / "report.json").read_text())


class Refusals(Command):
    def test_bad_values_are_named_before_anything_runs(self):
        for word, cause in (
            ("--sizes=4K,lots", "lots"),
            ("--sizes=4K,,1M", "empty item"),
            ("--devices=tpu", "tpu"),
            ("--traffic-class=256", "256"),
            ("--link-down=no-such-link", "no-such-link"),
            ("--report=/no/such/folder/report.md", "no folder /no/such/folder"),
            (f"--build={self.folder}", "has no bench/faults"),
        ):
            self.assertIn(cause, self.finish(self.two_hosts(word), 2)[1].splitlines()[-1])

    def test_what_a_host_lacks_is_named(self):
        for word, cause in (
            ("--shell=sh -c 'echo cannot reach {}; exit 255'", "cannot reach me@127.0.0.1"),
            ("--remote-build=/no/build", "/no/build/gpuwire"),
            ("--devices=CUDA:7", "CUDA:7 is not on both hosts"),
        ):
            self.assertIn(cause, self.finish(self.two_hosts("--transport=tcp", word), 1)[1])
        self.assertFalse((self.folder / "report.md").exists())


class Remote(Case):
    def test_words_arrive_as_they_are_and_the_key_is_on_no_command_line(self):
        there = new_pair().there
        nasty = "a b'; echo $HOME `id` \"*"
        self.assertEqual(there.run("printf", "%s", nasty), nasty)
        self.assertEqual(there.run("printenv", "GPUWIRE_KEY"), f"{KEY}\n")
        with there.start("true") as child:
            self.assertNotIn(KEY, " ".join(child.process.args))

    def test_a_stopped_process_there_dies_with_the_connection(self):
        with new_pair().there.start("sh", "-c", "echo pid $$; exec sleep 600") as child:
            pid = int(child.await_line("pid").split()[1])
            process = os.pidfd_open(pid)
            self.addCleanup(os.close, process)
            os.kill(pid, signal.SIGSTOP)
            child.signal(signal.SIGKILL)
        wait_for(lambda: select.select([process], [], [], 0)[0], "its end")

    def test_inventory_reads_firmware_and_drivers(self):
        pci = "sys/devices/0000:1a:00.0"
        for name, text in {
            "sys/class/infiniband/mlx5_0/fw_ver": "28.39.1002",
            "sys/class/infiniband/mlx5_0/board_id": "MT_0000000838",
            "sys/class/infiniband/mlx5_0/ports/1/rate": "400 Gb/sec (4X NDR)",
            "sys/class/infiniband/rxe0/parent": "eth0",
            "sys/bus/pci/drivers/mlx5_core/module/version": "24.10-1.1.4",
            f"{pci}/current_link_width": "16",
            "sys/module/nvidia_peermem/version": "580.65",
            "proc/driver/nvidia/version": "NVRM version: Open Kernel Module 580.65\nGCC: 12",
            "proc/driver/nvidia/gpus/0000:18:00.0/information": "Video BIOS: \t 96.00.74.00.01",
        }.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(f"{text}\n")
        (self.folder / pci / "driver").symlink_to(self.folder / "sys/bus/pci/drivers/mlx5_core")
        (self.folder / "sys/class/infiniband/mlx5_0/device").symlink_to(self.folder / pci)
        self.env |= {"GPUWIRE_KEY": KEY, "GPUWIRE_LANES": "3"}

        out, _ = self.finish(self.start(str(BUILD / "bench/inventory"), str(self.folder)))
        found = dict(line.split("\t") for line in out.splitlines())
        wanted = {
            "NIC mlx5_0": "mlx5_core at 0000:1a:00.0, board MT_0000000838, firmware 28.39.1002,"
            " driver 24.10-1.1.4, x16, port 1 400 Gb/sec (4X NDR)",
            "Software RDMA rxe0": "on eth0",
            "NVIDIA driver": "Open Kernel Module 580.65",
            "VBIOS of 0000:18:00.0": "96.00.74.00.01",
            "Module nvidia_peermem": "580.65",
        }
        self.expect(found, **wanted)
        self.assertIn("GPUWIRE_LANES=3", found["Variables"])
        self.assertNotIn(KEY, out)


class Perftest(Case):
    RAIL = {"device": "mlx5_0", "port": 1, "remote_device": "mlx5_3", "remote_port": 2}  # noqa: RUF012

    def rival(self, device, usage):
        """With a perftest that has these options; or with none, on a path of only the tools."""
        for tool in ("bash", "sh", "setsid", "cat", "grep"):
            with contextlib.suppress(FileExistsError):
                (self.folder / tool).symlink_to(shutil.which(tool))
        if usage is not None:
            (self.folder / "ib_write_bw").write_text(PERFTEST % usage)
            (self.folder / "ib_write_bw").chmod(0o755)
        pair = new_pair("verbs")
        for host, name, number in ((pair.here, "mlx5_0", 1), (pair.there, "mlx5_3", 2)):
            port = {"device": name, "port": number, "fabric": "RoCE v2", "gid_index": 2 + number}
            host.devices = {"rdma": [port]}
        subject = Series("", {}, True, samples=[Sample(1, {"bytes": 4096, "iterations": 1000})])
        with mock.patch.dict(os.environ, PATH=str(self.folder)):
            comparison = Comparison(pair, device, 64, 1, None, ["--tclass=104"])
            (rival,) = comparison.rivals("put", self.RAIL, "4242", [subject])
            rival.take_sample()
        return rival

    def test_a_missing_one_and_one_without_gpus_are_skips(self):
        self.expect(
            self.rival("host", None).to_json(),
            problem="not run",
            cause="here has no ib_write_bw; its package is perftest",
        )
        self.expect(
            self.rival("cuda:0", "--use_rocm=<id>").to_json(),
            problem="not run",
            cause="ib_write_bw on here was built without --use_cuda",
        )

    def test_one_that_does_not_start_is_not_called_missing(self):
        (tool := self.folder / "ib_write_bw").write_text("#!/bin/sh\necho undefined symbol >&2")
        tool.chmod(0o755)
        cause = "ib_write_bw on here does not start: undefined symbol"
        self.expect(self.rival("host", None).to_json(), problem="not run", cause=cause)

    def test_each_end_gets_its_own_port_and_gid_and_the_gpu(self):
        rival = self.rival("cuda:1", "--use_cuda=<id> --use_cuda_dmabuf")
        self.assertEqual(len(rival.tried), 4)
        self.assertAlmostEqual(rival.median, (100 << 20) / 1e9)
        calls = (self.folder / "ib_write_bw.log").read_text().splitlines()
        both = "-s 4096 -n 250 -t 64 -q 4 -F -N -p 4242 --use_cuda=1 --use_cuda_dmabuf --tclass=104"
        self.assertIn(f"{both} -d mlx5_3 -i 2 -x 4", calls)
        self.assertIn(f"{both} -d mlx5_0 -i 1 -x 3 127.0.0.1", calls)


class Cells(Case):
    def cell(self, boot="b", nic="NIC mlx5_0", card="H100", path="direct", outcome="passed"):
        hosts = [
            {
                "inventory": {"boot": it, nic: ""},
                "devices": {"devices": [{"device": "cuda:0", "name": card}]},
            }
            for it in ("a", boot)
        ]
        rails = [{"device": "mlx5_0", "remote_device": "mlx5_0"}]
        sample = {"path": path, "segments": 1, "reason": "", "rails": rails}
        memory = {
            "device": "cuda:0",
            "error": "",
            "speed": [{"gpuwire": {"problem": "", "samples": [sample]}}],
            "faults": [{"outcome": outcome}],
        }
        return support.cell({"hosts": hosts, "transport": "verbs"}, memory)

    def test_only_a_clean_run_on_two_real_hosts_is_hardware(self):
        self.expect(self.cell(), path="verbs, direct", memory="cuda", value="hardware")
        self.expect(self.cell(path="staged"), path="verbs, staged", value="hardware")
        self.expect(self.cell(outcome="failed"), value="none: 1 failed")
        self.expect(self.cell(boot="a"), value="none: it ran on one host")
        self.expect(self.cell(nic="Software RDMA mlx5_0"), value="none: it ran on software RDMA")
        self.expect(self.cell(card="Fake CUDA GPU"), value="none: it ran on a stand-in GPU")

    def test_a_hosts_text_stays_text(self):
        row = support.table(["a"], [["<b>|[x](y)\n\x1b[2J"]]).splitlines()[2]
        self.assertEqual(row, r"| \<b\>\|\[x\](y)  \[2J |")


class Faults(Case):
    def outcomes(self):
        with mock.patch.dict(os.environ, self.env, clear=True):
            return faults.run(new_pair(), "host", "8M", "", lambda _: None)

    def test_all_pass_over_tcp_and_no_link_is_touched(self):
        with mock.patch.object(faults, "SETTLE_S", 0.05):
            *tests, link = self.outcomes()
        self.assertEqual([test for test in tests if test["outcome"] != "passed"], [])
        self.expect(link, outcome="skipped", cause="no --link-down was given")

    def test_puts_that_go_on_landing_fail_their_test(self):
        tell = faults.End.tell

        def without_cancel(end, steps):
            tell(end, steps.replace("end=cancel", ""))

        with (
            mock.patch.object(faults, "TESTS", [faults.cancelled_puts]),
            mock.patch.object(faults.End, "tell", without_cancel),
        ):
            (result,) = self.outcomes()
        self.assertEqual(result["outcome"], "failed")
        self.assertIn("the data arrived wrong", result["cause"])


class Lab(Command):
    def test_the_whole_command(self):
        self.env |= STAND_IN | {"LD_LIBRARY_PATH": f"{BUILD}/fakes/verbs:{BUILD}/fakes/cuda"}
        for tool in "ib_write_bw", "ib_read_bw":  # they need more of libmlx5 than the shim has
            script = f'#!/bin/sh\nexec env -u LD_LIBRARY_PATH {shutil.which(tool)} "$@"\n'
            (self.folder / tool).write_text(script)
            (self.folder / tool).chmod(0o755)
        self.env["PATH"] = f"{self.folder}:{self.env['PATH']}"
        process = self.two_hosts(
            "--sizes=4k,256k", "--depth=4", "--repeats=1", "--fault-size=512k", "--link-down=lab1"
        )
        out, err = (text.decode() for text in process.communicate())
        print(out)
        self.assertEqual(process.returncode, 0, err)
        self.assertEqual(out, (self.folder / "report.md").read_text())

        host, gpu = self.results()["memories"]
        for memory in (host, gpu):
            self.assertEqual({test["outcome"] for test in memory["faults"]}, {"passed"})
            self.assertGreater(min(row["gpuwire"]["median"] for row in memory["speed"]), 0)
        compared = [row for row in host["speed"] if row["perftest"]]
        self.assertEqual(len(compared), 4)
        for row in compared:
            self.assertGreater(row["perftest"]["median"], 0)
            self.assertEqual(len(row["gpuwire"]["samples"][0]["rails"]), 1)
        self.assertRegex(out, r"\| host, get, 256k, all rails \| direct \| rxe. to rxe., rxe")
        self.assertIn("ib_read_bw skipped for cuda:0: ib_read_bw on this host was built with", out)
        unreal = "none: it ran on one host, software RDMA"
        self.assertIn(f"| verbs, direct | host | {unreal} |", out)
        self.assertIn(f"| verbs, direct | cuda | {unreal}, a stand-in GPU |", out)
        self.assertIn(b",UP", subprocess.check_output(["ip", "link", "show", "lab1"]))


if __name__ == "__main__":
    if sys.argv[1:] == ["lab"]:
        lab = str(SOURCE / "tests/lab/rdma-lab")
        os.execv(lab, [lab, sys.executable, "-B", str(Path(__file__).resolve()), "-v", "Lab"])
    unittest.main(defaultTest=["Refusals", "Remote", "Perftest", "Cells", "Faults"])
