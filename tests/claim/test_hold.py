# SPDX-License-Identifier: Apache-2.0
"""gpuwire hold."""

import json
import os
import signal

from box import GIB, HASTY, VISIBLE, Box, main, read_line, read_until, state_of, wait_for


class Hold(Box):
    def test_it_allocates_on_its_own_cards_until_a_signal(self):
        for vendor, number in zip(VISIBLE, (signal.SIGTERM, signal.SIGHUP) * 2, strict=True):
            self.install(vendor, 3)
            hold = self.hold("--gpus=2,0", "--memory=1.5G")
            self.assertEqual(self.used(), [3 * GIB // 2, 0, 3 * GIB // 2])
            idle, claimed = self.status()["gpus"][1:]
            self.assertEqual(idle["processes"], [])
            self.assertEqual(
                claimed["claims"][0]["command"], "gpuwire hold --memory '1.5 GiB' --time 1h"
            )
            self.assertFalse(self.can_hold("--gpus=0"))
            hold.send_signal(number)
            self.assertRegex(self.finish(hold)[0], f"^{vendor}:2: held 1.5 GiB.*\n{vendor}:0: held")
            self.assertEqual(self.used(), [0, 0, 0])

    def test_a_repeated_signal_keeps_the_result_but_a_second_control_c_kills(self):
        self.install("cuda", 2)
        for number, status in ((signal.SIGTERM, 0), (signal.SIGINT, -signal.SIGINT)):
            hold = self.hold(
                "-n2", "--memory=1M", preexec_fn=lambda n=number: signal.signal(n, signal.SIG_DFL)
            )
            slow = self.status()["gpus"][1]["processes"][0]["pid"]
            os.kill(slow, signal.SIGSTOP)
            wait_for(lambda slow=slow: state_of(slow) == "T", "one card's process to stop")
            hold.send_signal(number)
            wait_for(lambda: self.used() == [0, 1 << 20], "the other to let go")
            hold.send_signal(number)
            if status == 0:
                os.kill(slow, signal.SIGCONT)
            self.assertEqual("held 1 MiB" in self.finish(hold, status)[0], status == 0)

    def test_it_ends_by_itself(self):
        result = self.result("hold", "--memory=1G", "--time=0.3s")
        self.expect(result, bytes=GIB, seconds=0.3, method=None)
        self.gpuwire("run", "true")

    def test_a_suspended_one_is_ended_a_minute_past_its_time(self):
        self.install("cuda", 2)
        hold = self.start(HASTY, "hold", "-n2", "--memory=1M", "--time=1h")
        read_until(hold.stderr, b"holding")
        pids = [gpu["processes"][0]["pid"] for gpu in self.status()["gpus"]]
        os.killpg(hold.pid, signal.SIGSTOP)
        wait_for(lambda: {state_of(pid) for pid in pids} == {"T"}, "the hold to stop")
        self.assertFalse(self.can_hold())
        self.skip(3600 + 60)
        self.assertIn("held 1 MiB for 1h", self.finish(hold)[0])
        self.assertEqual(self.used(), [0, 0])
        self.gpuwire("run", "-n2", "true")

    def test_it_is_always_bounded(self):
        for words in (["--memory=1G"], ["--time=1s"], ["--memory=1G", "--time=0"]):
            self.gpuwire("hold", *words, status=2)
        for load in ("1.5", "-1", "nan", "50", "0.001", "half", "1e-1", ""):
            self.gpuwire("hold", "--memory=1G", "--time=1s", f"--load={load}", status=2)

    def test_it_waits_its_turn_and_leaves_room_for_its_context(self):
        outsider = self.outsider(0, "8G")
        self.assertIn("gave up", self.error("hold", "--memory=8G", "--time=1s", "--wait=0"))
        self.assertIn("largest", self.error("hold", "--memory=17G", "--time=1s"))
        hold = self.start(self.program, "hold", "--memory=8G", "--time=1h")
        self.assertIn("waiting", read_line(hold.stderr))
        outsider.kill()
        read_until(hold.stderr, b"holding")

    def test_kill_9_of_any_of_its_processes_frees_every_card(self):
        self.install("cuda", 2)
        for victim, status in ((0, 1), (1, 1), (2, -9)):
            hold = self.hold("-n2", "--memory=1G")
            pids = [*(gpu["processes"][0]["pid"] for gpu in self.status()["gpus"]), hold.pid]
            os.kill(pids[victim], signal.SIGKILL)
            self.finish(hold, status)
            wait_for(lambda pids=pids: {state_of(pid) for pid in pids} == {"Z"}, "their end")
            self.gpuwire("run", "-n2", "true")


class Load(Box):
    def loaded(self, *words, status=0, **env):
        out, err = self.gpuwire("hold", "--memory=1M", "--json", *words, env=env, status=status)
        return json.loads(out), err

    def test_nvidia_has_a_kernel_even_with_driver_418(self):
        for driver in ("cuda", "cuda-10.1"):
            self.install(driver, 2)
            result, _ = self.loaded("-n2", "--time=0.5s", "--load=50%")
            self.assertEqual(result["method"], "kernel")
            for card in result["gpus"]:
                self.assertGreater(card["bursts"], 0)

    def test_the_others_say_that_they_copy(self):
        for vendor in ("rocm", "dcu", "mlu"):
            self.install(vendor, 1)
            result, err = self.loaded("--time=0.3s", "--load=.3")
            self.assertIn(f"no compute kernel for {vendor}", err)
            self.assertEqual(result["method"], "copies")
            self.assertGreater(result["gpus"][0]["bursts"], 0)

    def test_gpu_burn_7_a_failed_load_is_a_failure(self):
        self.install("cuda", 2)
        result, _ = self.loaded("-n2", "--time=1h", "--load=1", status=1, FAKE_NO_KERNELS="1")
        self.assertRegex(result["error"], "cuda:0: cannot start the load.*cuModuleLoadData")

    def test_one_wrong_bit_is_a_failure(self):
        result, _ = self.loaded("--time=1h", "--load=0.5", status=1, FAKE_WRONG_LAUNCH="9")
        self.assertRegex(result["error"], "cuda:0: the device computed wrongly: 1 of")
        self.assertEqual(result["gpus"][0]["bursts"], 8)


if __name__ == "__main__":
    main()
