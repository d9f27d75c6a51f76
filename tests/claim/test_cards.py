# SPDX-License-Identifier: Apache-2.0
"""Which cards a job gets, and requests that can never be met."""

import itertools
import json
import os
import signal

from box import BUILD, GIB, VISIBLE, Box, main, read_until, uuid


class Choosing(Box):
    def test_grabgpu_9_the_job_sees_the_free_cards_in_any_order_of_enumeration(self):
        for vendor in VISIBLE:
            self.install(vendor, 4)
            self.outsider(0)
            self.outsider(2)
            for backwards in "01":
                with self.subTest(vendor=vendor, backwards=backwards):
                    self.assertCountEqual(
                        self.seen("-n2", env={"FAKE_REVERSED": backwards}), [1, 3]
                    )
            self.doCleanups()
            self.setUp()

    def test_a_job_that_changes_the_order_still_gets_its_own_card(self):
        self.install("cuda", 4)
        words = ("--gpus=0", "env", "CUDA_DEVICE_ORDER=PCI_BUS_ID")
        self.assertEqual(self.seen(*words, env={"FAKE_REVERSED": "1"}), [3])

    def test_the_job_gets_numbers_that_mean_the_same_to_cuda_and_nvml(self):
        self.install("cuda", 4)
        show = ("sh", "-c", "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER")
        for env, given, cards in (
            ({}, "1,0", [1, 0]),
            ({"FAKE_REVERSED": "1"}, "2,3 PCI_BUS_ID", [2, 3]),
            ({"FAKE_REVERSED": "1", VISIBLE["cuda"]: "0,2"}, "1,3 PCI_BUS_ID", [1, 3]),
            ({VISIBLE["cuda"]: f"{uuid(2)},{uuid(0)}"}, "0,2 PCI_BUS_ID", [0, 2]),
        ):
            self.assertEqual(self.gpuwire("run", "--gpus=1,0", *show, env=env)[0], f"{given}\n")
            self.assertEqual(self.seen("--gpus=1,0", env=env), cards)

    def test_and_uuids_where_the_two_count_different_cards(self):
        self.install("cuda", 4)
        out, _ = self.gpuwire("run", "printenv", VISIBLE["cuda"], env={"FAKE_VISIBLE": "1,2"})
        self.assertEqual(out, f"{uuid(1)}\n")

    def test_processes_that_number_cards_differently_agree_on_claims(self):
        for vendor, variable in VISIBLE.items():
            with self.subTest(vendor):
                self.install(vendor, 3)
                self.job("--gpus=2")
                self.assertFalse(self.tries(env={variable: "2"}))
                self.assertFalse(self.tries("--gpus=0", env={"FAKE_REVERSED": "1"}))
                self.assertTrue(self.tries("--gpus=2", env={"FAKE_REVERSED": "1"}))

    def test_it_stays_inside_an_inherited_list(self):
        for vendor, variable in VISIBLE.items():
            with self.subTest(vendor):
                self.install(vendor, 4)
                env = {variable: "3,1"}
                self.assertEqual(self.seen("-n2", env=env), [3, 1])
                self.assertEqual(self.seen("--gpus=1", env=env), [1])
                self.assertIn("only 2", self.gpuwire("run", "-n3", "true", env=env, status=125)[1])
                _, err = self.gpuwire("run", "--gpus=3", "true", env=env, status=125)
                self.assertIn(f"sees {vendor}:0,1, counted within any visible-devices list", err)

    def test_inherited_uuids(self):
        self.install("cuda", 4)
        env = {"CUDA_VISIBLE_DEVICES": f"{uuid(2)},GPU-01"}
        self.assertEqual(self.seen("--gpus=all", env=env), [2, 1])

    def test_the_other_lists_that_hip_reads(self):
        self.install("rocm", 4)
        self.assertEqual(self.seen("--gpus=1", env={"ROCR_VISIBLE_DEVICES": "2,3"}), [3])
        env = {"ROCR_VISIBLE_DEVICES": "1,2,3", "CUDA_VISIBLE_DEVICES": "2,0"}
        self.assertEqual(self.seen("--gpus=0", env=env), [3])
        words = ("printenv", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
        self.assertEqual(self.gpuwire("run", *words, env=env)[0], "2\n2\n")

    def test_lists_as_people_type_them(self):
        self.install("cuda", 4)
        for text, cards in {
            "3,1": [3, 1],
            "0, 2-3": [0, 2, 3],
            "cuda:1,2": [1, 2],
            "0\uff0c\u3000\uff12\u30013": [0, 2, 3],
            "CUDA:1,gpu:3": [1, 3],
            "cuda": [0, 1, 2, 3],
            f"{uuid(2)},gpu-00": [2, 0],
            "00000000:E1:00.0,e3:00.0": [1, 3],
        }.items():
            self.assertEqual(self.seen("--gpus", text), cards, text)
        self.assertEqual(self.seen("--gpus=2,3", "-n1"), [2])

    def test_a_list_picks_the_vendor(self):
        self.env["LD_LIBRARY_PATH"] = f"{BUILD}/fakes/cuda:{BUILD}/fakes/mlu"
        self.job()
        self.assertEqual(self.gpuwire("run", "--gpus=mlu", "printenv", VISIBLE["mlu"])[0], "0\n")

    def test_memory_shares_a_card_and_prefers_the_least_used(self):
        self.install("cuda", 3)
        self.outsider(0, "12G")
        self.outsider(1, "6G")
        self.assertEqual(self.seen("--memory=4G"), [2])
        self.assertEqual(self.seen("--memory=4G", "--gpus=0,1", "-n1"), [1])
        self.assertTrue(self.tries("--memory=4G", "--gpus=0"))
        self.assertFalse(self.tries("--memory=4.01G", "--gpus=0"))

    def test_a_card_that_anyone_uses_is_not_idle(self):
        for vendor in (*VISIBLE, "cuda-10.1", "rocm-5"):
            with self.subTest(vendor):
                self.install(vendor, 1)
                self.assertTrue(self.tries())
                outsider = self.outsider(0, "1B")
                self.assertFalse(self.tries())
                outsider.terminate()
                self.finish(outsider)

    def test_nor_is_one_whose_processes_a_container_hides(self):
        self.outsider(0, "300M")
        self.assertFalse(self.tries(env={"FAKE_HIDDEN_PIDS": "1"}))


class Mig(Box):
    def setUp(self):
        super().setUp()
        self.install("cuda", 4)
        self.env["FAKE_MIG"] = "1"

    def given(self, *words, **options):
        return self.gpuwire("run", *words, "printenv", VISIBLE["cuda"], **options)[0].strip()

    def test_each_instance_is_a_gpu(self):
        self.assertEqual(
            [c["id"] for c in self.status()["gpus"]], [uuid(n, "MIG") for n in range(4)]
        )
        self.job()
        self.outsider(1)
        self.assertEqual(self.given("-n2"), f"{uuid(2, 'MIG')},{uuid(3, 'MIG')}")

    def test_an_inherited_list_of_instances(self):
        env = {VISIBLE["cuda"]: f"{uuid(3, 'MIG')},{uuid(1, 'MIG')}"}
        self.job("--gpus=3")
        self.assertEqual(self.given(env=env), uuid(1, "MIG"))
        self.gpuwire("run", "-n3", "true", env=env, status=125)

    def test_a_hold_reaches_every_instance(self):
        self.hold("--gpus=all", "--memory=1G")
        self.assertEqual([card["used_bytes"] for card in self.status()["gpus"]], [GIB] * 4)


class NeverMet(Box):
    def refused(self, *words, **env):
        return self.gpuwire("run", *words, "true", env=env, status=125)[1]

    def test_each_fails_at_once_even_while_every_card_is_claimed(self):
        self.install("cuda", 2)
        self.job("-n2")
        for word, cause in {
            "-n3": "only 2",
            "--memory=17G": "the largest has 16 GiB",
            "--gpus=2": "no GPU '2': this process sees cuda:0,1",
            "--gpus=1-0": "no GPU '1-0'",
            "--gpus=0-99999999999999999999": "no GPU",
            "--gpus=GPU-ff": "no GPU 'GPU-ff'",
            "--gpus=GPU-0": "could be any of",
            "--gpus=显卡": "no GPU '显卡'",
            "--gpus=cpu": "no GPU 'cpu'",
            "--gpus=0,0": "twice",
            "--gpus=,": "empty",
            "--gpus=cuda:0,mlu:0": "one vendor",
            "--gpus=mlu": "no GPU here",
            "-n0": "whole number",
            "--wait=soon": "takes a time",
            "--time=0": "must be from",
            "--time=400d": "366 days",
        }.items():
            self.assertIn(cause, self.refused(word))
        self.assertIn("only 1", self.refused("--gpus=0", "-n2"))
        self.assertIn("no command", self.gpuwire("run", status=125)[1])
        out, _ = self.gpuwire("run", "-n3", "--json", "true", status=125)
        self.assertIn("only 2", json.loads(out)["error"])

    def test_no_gpu(self):
        self.assertIn(
            "no GPU here with CUDA_VISIBLE_DEVICES set to ''", self.refused(CUDA_VISIBLE_DEVICES="")
        )
        self.assertIn("not installed", self.refused(CUDA_VISIBLE_DEVICES="", LD_LIBRARY_PATH=""))

    def test_grabgpu_5_a_failing_driver_is_named(self):
        self.assertRegex(self.refused(FAKE_INIT_ERROR="999"), "cuInit.*999")
        self.assertIn("version mismatch", self.refused(FAKE_MONITOR_ERROR="18"))
        for vendor, setting in itertools.product(
            VISIBLE, ("FAKE_INIT_ERROR", "FAKE_MONITOR_ERROR")
        ):
            self.install(vendor, 1)
            self.assertRegex(self.refused(**{setting: "999"}), "(?i)init.*999")

    def test_nvitop_75_an_unreadable_card_is_never_free(self):
        (self.cards / "lost.0").touch()
        for vendor in VISIBLE:
            self.install(vendor, 2)
            self.assertEqual(self.seen(), [1])
            self.assertEqual(self.seen("--memory=1B"), [1])
            self.assertEqual(self.states(), ["unreadable", "idle"])
            self.assertIn(f"cannot tell whether {vendor}:0 is free", self.refused("-n2"))

    def test_nvitop_75_missing_symbols_and_nonsense_pids(self):
        lacking = f"{BUILD}/fakes/nvml-lacking:{BUILD}/fakes/cuda"
        self.assertIn("lacks nvmlDeviceGetCompute", self.refused(LD_LIBRARY_PATH=lacking))
        self.assertTrue(self.tries("--memory=1G", env={"LD_LIBRARY_PATH": lacking}))
        self.env["FAKE_ODD_PIDS"] = "1"
        for vendor in VISIBLE:
            self.install(vendor, 1)
            self.outsider(0, "1B")
            self.assertFalse(self.tries())
            self.expect(self.status()["gpus"][0]["processes"][0], pid=None, bytes=None)
            self.gpuwire("status")

    def hanging(self, library):
        """Loading it never ends, since it is a pipe with no writer."""
        folder = self.folder / library
        folder.mkdir()
        os.mkfifo(folder / library)
        return {"LD_LIBRARY_PATH": f"{folder}:{self.env['LD_LIBRARY_PATH']}"}

    def test_wait_bounds_a_driver_that_hangs_and_blames_no_other(self):
        self.job()
        suspended = self.waiter("--wait=2s")
        suspended.send_signal(signal.SIGSTOP)
        runtime, monitor = self.hanging("libcuda.so.1"), self.hanging("libnvidia-ml.so.1")
        hold = ("hold", "--memory=1G", "--time=1s")
        hung = [
            (self.start(self.program, "--json", *words, env=env), status)
            for env in (runtime, monitor)
            for words, status in ((("run", "--wait=2s", "true"), 124), ((*hold, "--wait=0"), 1))
        ]
        for process, status in hung:
            self.assertIn("has not answered", json.loads(self.finish(process, status)[0])["error"])
        suspended.send_signal(signal.SIGCONT)
        self.assertIn("gave up waiting", suspended.said + self.finish(suspended, 124)[1])

    def test_memory_with_no_unit_is_refused(self):
        for size in ("16", "16.0", " 16 ", "81920"):
            self.assertIn("has no unit", self.refused("--memory", size))
        self.assertIn("write 16G", self.error("hold", "--memory=16", "--time=1s", status=2))
        for size in ("16B", "1048576"):
            self.assertEqual(self.gpuwire("run", "-q", "--memory", size, "true")[1], "")

    def test_commands_that_need_a_shell_or_other_line_ends(self):
        script = self.folder / "job.sh"
        script.write_bytes(b"#!/bin/sh\r\ntrue\r\n")
        script.chmod(0o755)
        for command, hint in ((script, "dos2unix"), ("echo hi", "sh -c"), ("A=1", "env NAME")):
            self.assertIn(hint, self.gpuwire("run", command, status=127)[1])
        self.assertIn("dos2unix", self.gpuwire("run", "bash", "-e", script, status=126)[1])

    def test_a_card_that_is_lost_during_the_wait(self):
        outsider = self.outsider(0)
        waiter = self.waiter()
        (self.cards / "lost.0").touch()
        outsider.terminate()
        read_until(waiter.stderr, b"cuda:0 unreadable")
        self.assertIn("GPU is lost", self.finish(waiter, 125)[1])


class Usage(Box):
    def usage(self, device, **env):
        out, _ = self.finish(self.start(BUILD / "tests/claim/claim_usage", device, env=env))
        return [int(word) for word in out.split()]

    def test_every_vendor(self):
        for vendor in VISIBLE:
            self.install(vendor, 3)
            self.outsider(0, "5G")
            self.assertEqual(self.usage(f"{vendor}:0"), [11 * GIB, 40, 16 * GIB])
            self.assertEqual(self.usage(f"{vendor}:2"), [16 * GIB, 0, 16 * GIB])
            self.assertEqual(self.usage(f"{vendor}:2", FAKE_REVERSED="1")[0], 11 * GIB)

    def test_an_instance_and_the_host_do_not_say_how_busy_they_are(self):
        self.assertEqual(self.usage("cuda", FAKE_MIG="1"), [16 * GIB, -1, 16 * GIB])
        free, utilisation, total = self.usage("host")
        self.assertTrue(0 < free < total)
        self.assertEqual(utilisation, -1)

    def test_an_unreadable_card_is_an_error(self):
        (self.cards / "lost.0").touch()
        _, err = self.finish(self.start(BUILD / "tests/claim/claim_usage", "cuda"), 1)
        self.assertIn("GPU is lost", err)


if __name__ == "__main__":
    main()
