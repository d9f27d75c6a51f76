# SPDX-License-Identifier: Apache-2.0
"""A job runs just as the shell would have run it."""

import fcntl
import json
import os
import signal
import sys
import termios
from pathlib import Path

from box import BOTH_WAYS, LIMIT_S, Box, main, read_line, read_until, state_of, uuid, wait_for

COUNTER = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print("ready", flush=True)
while signal.sigwait([signal.SIGINT, signal.SIGUSR1]) == signal.SIGINT:
    print("interrupted", flush=True)
"""


def odd_inheritance():
    os.umask(0o27)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGCHLD, signal.SIGRTMIN])
    for number in (signal.SIGPIPE, signal.SIGHUP, signal.SIGRTMIN):
        signal.signal(number, signal.SIG_IGN)


class Running(Box):
    def test_grabgpu_8_arguments_and_exit_status(self):
        words = ["a b", "", "it's", '"', "-n", "--", "--json", "$HOME", "*", "\n", "é"]
        for way in BOTH_WAYS:
            script = 'printf "<%s>" "$@"; exit 7'
            out, err = self.gpuwire("run", "-q", *way, "sh", "-c", script, "sh", *words, status=7)
            self.assertEqual((out, err), ("".join(f"<{word}>" for word in words), ""))

    def test_a_job_killed_by_a_signal(self):
        for way in BOTH_WAYS:
            for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGPIPE):
                self.gpuwire("run", *way, "sh", "-c", f"kill -{number.value} $$", status=-number)

    def test_input_and_environment(self):
        for way in BOTH_WAYS:
            process = self.start(self.program, "run", *way, "cat")
            self.assertEqual(process.communicate(b"in\0put", LIMIT_S)[0], b"in\0put")
            direct, _ = self.finish(self.start("env", "-0"))
            ours, _ = self.gpuwire("run", *way, "env", "-0")
            changed = set(ours.split("\0")) ^ set(direct.split("\0"))
            self.assertEqual(changed, {"CUDA_VISIBLE_DEVICES=0"})

    def test_signals_and_umask_are_the_callers_even_after_a_wait_in_the_queue(self):
        look = ("grep", "-E", "^(Sig(Pnd|Blk|Ign)|ShdPnd|Umask)", "/proc/self/status")

        def no_children():
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)

        for prepare in (None, odd_inheritance, no_children):
            direct, _ = self.finish(self.start(*look, preexec_fn=prepare))
            first = self.job()
            second = self.waiter(command=("true",))
            waiters = [self.waiter(*way, command=look, preexec_fn=prepare) for way in BOTH_WAYS]
            self.finish(first)
            self.finish(second)
            self.assertEqual([self.finish(waiter)[0] for waiter in waiters], [direct] * 2)

    def test_it_gets_the_callers_descriptors_and_the_claim_and_no_child(self):
        with open(self.folder / "extra", "w") as extra:
            for way in BOTH_WAYS:
                job = self.job(*way, pass_fds=[extra.fileno()]).job
                proc = Path(f"/proc/{job}")
                wait_for(lambda proc=proc: state_of(proc.name) == "S", "the job to settle")
                *plain, claim = sorted(int(fd.name) for fd in (proc / "fd").iterdir())
                self.assertEqual(plain, [0, 1, 2, extra.fileno()])
                self.assertEqual((proc / f"fd/{claim}").readlink().parent, self.claims)
                os.kill(job, signal.SIGKILL)
        script = "import os\ntry: os.waitpid(-1, os.WNOHANG)\nexcept ChildProcessError: exit(9)"
        self.gpuwire("run", sys.executable, "-c", script, status=9)

    def test_closed_standard_descriptors_stay_closed(self):
        script = "for n in 0 1 2; do [ -e /proc/$$/fd/$n ] && exit 1; done; exit 9"
        for way in BOTH_WAYS:
            self.gpuwire(
                "run", *way, "sh", "-c", script, status=9, preexec_fn=lambda: os.closerange(0, 3)
            )

    def test_json_comes_before_the_jobs_output(self):
        for way in BOTH_WAYS:
            first, rest = self.gpuwire("run", "--json", *way, "echo", "--json")[0].split("\n", 1)
            self.expect(json.loads(first)["gpus"][0], device="cuda:0", id=uuid(0))
            self.assertEqual(rest, "--json\n")

    def test_commands_that_cannot_run_fail_before_the_wait(self):
        self.job()
        (self.folder / "plain").write_text("true\n")
        for name, line in {"dos": "/bin/sh\r", "env": " /usr/bin/env  no-python "}.items():
            (self.folder / name).write_text(f"#!{line}\ntrue\n")
            (self.folder / name).chmod(0o755)
        for command, status, cause in (
            ("no-such-command", 127, "command not found"),
            ("", 127, "command not found"),
            ("./missing", 127, "No such file"),
            ("./plain", 126, "Permission denied"),
            ("./cards", 126, "Is a directory"),
            ("./dos", 127, r"'/bin/sh\x0d'"),
            ("./env", 127, "'no-python': command not found"),
        ):
            self.assertIn(cause, self.gpuwire("run", "--wait=0", command, status=status)[1])

    def test_first_lines_that_go_through_env(self):
        script = self.folder / "script"
        for line in ("sh", "/bin/sh\t", "-S sh -e"):
            script.write_text(f"#!/usr/bin/env {line}\nexit 5\n")
            script.chmod(0o755)
            self.gpuwire("run", script, status=5)

    def test_a_script_with_no_first_line_and_one_that_goes_during_the_wait(self):
        script = self.folder / "script"
        for way in BOTH_WAYS:
            script.write_text("exit 5\n")
            script.chmod(0o755)
            self.gpuwire("run", *way, "script", env={"PATH": "/nowhere::/bin"}, status=5)
            first = self.job()
            waiter = self.waiter(*way, command=[script])
            script.unlink()
            self.finish(first)
            self.finish(waiter, 127)


class Signals(Box):
    def on_terminal(self, *command):
        screen, device = self.terminal()
        process = self.start(
            *command,
            stdin=device,
            stdout=device,
            stderr=device,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        return process, screen, lambda keys: os.write(screen.fileno(), keys)

    def test_a_signal_to_gpuwire_reaches_the_job(self):
        script = "trap 'kill -9 $!; exit 42' TERM HUP USR1; sleep 1000 >&- 2>&- & echo $$; wait"
        for way in BOTH_WAYS:
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
                process = self.job(*way, command=("sh", "-c", script))
                process.send_signal(number)
                self.finish(process, 42)

    def test_so_does_one_from_a_child_that_is_not_the_jobs(self):
        script = 'exec 3<&0; (read go <&3; kill $$; read end <&3) & exec "$@"'
        command = (self.program, "run", "--time=1h", "sh", "-c", "echo $$; exec sleep 1000")
        process = self.running(self.start("sh", "-c", script, "sh", *command))
        process.stdin.write(b"\n")
        process.stdin.flush()
        self.assertEqual(process.wait(LIMIT_S), -signal.SIGTERM)

    def test_control_c_arrives_once(self):
        for way in BOTH_WAYS:
            process, screen, press = self.on_terminal(
                self.program, "run", "-q", *way, sys.executable, "-c", COUNTER
            )
            read_until(screen, b"ready")
            press(b"\x03")
            read_until(screen, b"interrupted")
            wait_for(lambda process=process: state_of(process.pid) == "S", "gpuwire to settle")
            process.send_signal(signal.SIGUSR1)
            self.assertEqual(process.wait(LIMIT_S), 0)
            press(b"end\n")
            self.assertNotIn("interrupted", read_until(screen, b"end"))

    def test_job_control_in_a_shell(self):
        _, screen, press = self.on_terminal("bash", "--norc", "--noediting", "+o", "history", "-i")
        for way in BOTH_WAYS:
            job = "sh -c 'echo pid=$$.; read x; echo got=$x.; exit 3'"
            press(f"{self.program} run {' '.join(way)} {job}\n".encode())
            read_until(screen, b"exit 3'")
            read_until(screen, b"pid=")
            pid = self.kill_at_end(int(read_until(screen, b".")[:-1]))
            press(b"\x1a")
            read_until(screen, b"Stopped")
            wait_for(lambda pid=pid: state_of(pid) == "T", "the job to stop")
            self.assertFalse(self.tries())
            press(b"fg; echo status=$?.\nword\n")
            read_until(screen, b"got=word.")
            read_until(screen, b"status=3.")

    def test_an_interrupted_waiter_leaves_nothing(self):
        self.job()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            waiter = self.waiter(preexec_fn=lambda n=number: signal.signal(n, signal.SIG_DFL))
            waiter.send_signal(number)
            self.finish(waiter, -number)
            self.assertEqual(list(self.claims.glob("wait.*")), [])

    def test_a_waiter_under_nohup_survives_a_hangup(self):
        first = self.job()
        waiter = self.waiter(preexec_fn=odd_inheritance)
        waiter.send_signal(signal.SIGHUP)
        self.finish(first)
        self.finish(self.running(waiter))


class Limits(Box):
    def test_wait(self):
        self.job()
        for time in ("0", "200ms"):
            _, err = self.gpuwire("run", "--wait", time, "touch", "ran", status=124)
            self.assertIn(
                "gave up waiting for 1 idle GPU: place 1 in the queue; cuda:0 claimed", err
            )
        self.assertFalse((self.folder / "ran").exists())

    def test_time_ends_the_whole_job_even_parts_that_resist(self):
        script = "trap '' TERM; (setsid sleep 1000 & echo $!); sleep 1000 & echo $!; wait"
        process = self.start(self.program, "run", "--time=2s", "--grace=0.5s", "sh", "-c", script)
        parts = [self.kill_at_end(int(read_line(process.stdout))) for _ in range(2)]
        self.assertRegex(self.finish(process, 124)[1], "time limit.*killed.*--grace")
        wait_for(lambda: all(state_of(pid) == "Z" for pid in parts), "their end")

    def test_a_job_hears_of_its_end_first(self):
        script = "trap 'echo saved; exit 0' TERM; kill -STOP $$"
        self.assertEqual(
            self.gpuwire("run", "--time=1s", "sh", "-c", script, status=124)[0], "saved\n"
        )

    def test_time_spares_children_that_are_not_the_jobs(self):
        # The shell makes the reader a child of the process that then becomes gpuwire.
        script = 'exec "$@" > >(cat; echo whole)'
        command = (self.program, "run", "--time=0.2s", "sleep", "1000")
        out, _ = self.finish(self.start("bash", "-c", script, "bash", *command), 124)
        self.assertEqual(out, "whole\n")

    def test_time_does_not_count_the_wait(self):
        first = self.job()
        waiter = self.waiter("--time=2s", command=("true",))
        self.gpuwire("run", "--wait=2.1s", "true", status=124)
        self.finish(first)
        self.finish(waiter)

    def test_time_holds_after_gpuwire_is_killed(self):
        process = self.job("--time=1s")
        process.kill()
        wait_for(lambda: state_of(process.job) == "Z", "the job's end")


if __name__ == "__main__":
    main()
