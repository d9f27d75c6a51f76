# SPDX-License-Identifier: Apache-2.0
"""Several users, and what one of them may leave in the folder."""

import fcntl
import json
import os
import shutil
import stat
import unittest

from box import BUILD, JOB, Box, main, read_until, uuid, wait_for

ALICE, BOB = 61001, 61002


def entry(kind, number):
    return f"{kind}.{number:016x}.{number:016x}"


@unittest.skipUnless(os.geteuid() == 0, "only root can be two users")
class Users(Box):
    def setUp(self):
        super().setUp()
        # The build folder may be closed to them.
        self.build = self.folder / "build"
        shutil.copytree(BUILD / "fakes/cuda", self.build / "fakes/cuda", symlinks=True)
        shutil.copy(BUILD / "gpuwire", self.build)
        for path in (self.build, *self.build.rglob("*")):
            path.chmod(0o755)
        self.install("cuda", 1)

    def test_claims_and_the_queue_hold_across_users_whatever_their_umask(self):
        alice = self.job(user=ALICE, umask=0o77)
        self.assertEqual(stat.S_IMODE(self.claims.stat().st_mode), 0o1777)
        bob = self.waiter(user=BOB, umask=0o77)
        again = self.waiter(user=ALICE, umask=0o77)
        self.assertIn("place 2", again.said)
        status = self.status(user=BOB)
        self.expect(status["gpus"][0]["claims"][0], uid=ALICE, user=str(ALICE), pid=alice.pid)
        self.assertEqual([waiter["uid"] for waiter in status["queue"]], [BOB, ALICE])
        self.finish(alice)
        self.finish(self.running(bob))
        self.finish(self.running(again))

    def test_a_job_that_fails_at_once_does_not_lose_a_held_card_to_a_waiter(self):
        self.hold("--memory=1G", user=ALICE)
        waiter = self.waiter(user=BOB)
        for _ in range(5):
            self.gpuwire("run", "--wait=0", "false", user=ALICE, status=1)
        self.assertEqual([each["pid"] for each in self.status()["queue"]], [waiter.pid])
        self.gpuwire("release", user=ALICE)
        self.finish(self.running(waiter))

    def test_only_its_owner_can_use_or_end_a_hold(self):
        hold = self.hold("--memory=1G", user=ALICE)
        bob = self.waiter(user=BOB)
        for user in (BOB, 0):
            self.assertFalse(self.tries("--memory=1B", user=user))
            self.assertIn("no hold", self.gpuwire("release", user=user, status=1)[1])
        alice = self.job(user=ALICE)
        self.finish(hold)
        self.assertEqual([waiter["uid"] for waiter in self.status()["queue"]], [BOB])
        self.finish(alice)
        self.gpuwire("release", user=ALICE)
        self.running(bob)

    def test_hidepid_hides_commands_here_too(self):
        mount = 'mount -t proc -o hidepid=2 proc /proc && exec "$@"'
        if self.start("unshare", "-pfm", "sh", "-c", mount, "sh", "true").wait():
            self.skipTest("cannot mount /proc with hidepid")
        self.install("cuda", 2)
        self.job(command=(*JOB, "PUBLIC"), user=ALICE)
        script = f"""
            as() {{ id=$1; shift; setpriv --reuid $id --regid $id --clear-groups "$@"; }}
            mkfifo -m 666 started
            as {ALICE} {self.program} run sh -c 'echo > started; read x; :' SECRET <&3 &
            read x < started
            as {BOB} {self.program} status --json; as {ALICE} {self.program} status --json
            cat claims/claim.*; echo end; read x"""
        command = ("unshare", "-pfm", "sh", "-c", mount, "sh", "sh", "-c", f"exec 3<&0; {script}")
        process = self.start(*command)
        bob, alice, files = read_until(process.stdout, b"end\n").split("\n", 2)
        self.assertEqual([c["claims"][0]["command"] for c in json.loads(bob)["gpus"]], [None] * 2)
        self.assertIn("SECRET", alice)
        self.assertEqual(("PUBLIC" in files, "SECRET" in files), (True, False))

    def test_canhazgpu_30_what_a_killed_user_leaves_blocks_nobody(self):
        alice = self.job(user=ALICE)
        (claim,) = self.claims.iterdir()
        waiting = self.waiter(user=ALICE)
        bob = self.waiter(user=BOB)
        for pid in (waiting.pid, self.lock_holder_of(claim), alice.pid):
            os.kill(pid, 9)
        self.finish(self.running(bob))
        self.assertTrue(claim.exists())
        self.assertTrue(self.tries(user=ALICE))
        wait_for(lambda: not list(self.claims.iterdir()), "her next run to clear up")

    def test_task_spooler_59_jobs_that_allocate_nothing_never_overlap(self):
        self.install("cuda", 2)
        script = "mkdir $CUDA_VISIBLE_DEVICES && sleep 0.1 && rmdir $CUDA_VISIBLE_DEVICES"
        command = (self.program, "run", "sh", "-c", script)
        for process in [self.start(*command, user=user) for user in (ALICE, BOB) * 4]:
            self.finish(process)

    def test_another_users_link_in_place_of_the_folder_is_refused(self):
        private = self.folder / "private"
        private.mkdir(0o700)
        self.claims.symlink_to(private)
        os.lchown(self.claims, BOB, BOB)
        for ending in ("", "/", "/."):
            env = {"GPUWIRE_CLAIM_DIR": f"{self.claims}{ending}"}
            self.assertIn(
                "another user's link", self.gpuwire("run", "true", env=env, status=125)[1]
            )
        self.assertEqual((list(private.iterdir()), private.stat().st_mode & 0o7777), ([], 0o700))
        os.lchown(self.claims, 0, 0)
        self.assertTrue(self.tries())

    def test_a_folder_that_cannot_be_used_is_an_error(self):
        self.claims.mkdir(0o755)
        self.assertIn("chmod 1777", self.gpuwire("run", "true", user=BOB, status=125)[1])
        self.claims.rmdir()
        os.mkfifo(self.claims)
        self.assertIn("Not a directory", self.gpuwire("run", "true", user=BOB, status=125)[1])

    def test_links_fifos_and_rubbish_are_neither_written_nor_obeyed(self):
        precious, absent = self.folder / "precious", self.folder / "absent"
        precious.write_text("keep")
        os.chown(precious, ALICE, ALICE)
        before = precious.stat().st_mtime_ns
        self.claims.mkdir()
        self.claims.chmod(0o1777)
        record = json.dumps({"format": 1, "cards": [uuid(0)], "pid": 1, "started": -1})
        makers = (
            lambda path: path.symlink_to(precious),
            lambda path: path.symlink_to(absent),
            lambda path: os.link(precious, path),
            os.mkfifo,
            os.mkdir,
            lambda path: path.write_text(record),
            lambda path: path.write_text("[" * 100_000),
            lambda path: path.touch(0),
        )
        for number, make in enumerate(makers):
            for kind in ("claim", "wait", "draft"):
                path = self.claims / entry(kind, number)
                make(path)
                if path.lstat().st_nlink == 1:
                    os.lchown(path, BOB, BOB)
        for user in (ALICE, 0):
            self.assertEqual(self.status(user=user)["queue"], [])
            self.assertTrue(self.tries(user=user))
        self.assertEqual((precious.read_text(), precious.stat().st_mtime_ns), ("keep", before))
        self.assertFalse(absent.exists())

    def test_a_reader_cannot_keep_a_dead_claim_alive(self):
        alice = self.job(user=ALICE)
        (claim,) = self.claims.iterdir()
        os.kill(self.lock_holder_of(claim), 9)
        self.finish(alice)
        with open(claim) as reader:
            fcntl.flock(reader, fcntl.LOCK_EX)
            fcntl.lockf(reader, fcntl.LOCK_SH)
            self.assertTrue(self.tries(user=BOB))

    def test_a_second_name_for_a_waiters_file_does_not_unseat_it(self):
        first = self.job()
        waiter = self.waiter(user=ALICE)
        (wait,) = self.claims.glob("wait.*")
        os.link(wait, self.claims / entry("claim", 1))
        self.assertFalse(self.tries())
        self.finish(first)
        self.running(waiter)

    def test_a_live_claim_of_a_later_format_covers_every_card(self):
        self.install("cuda", 2)
        self.claims.mkdir()
        with open(self.claims / entry("claim", 1), "w") as later:
            json.dump({"format": 2, "cards": []}, later)
            later.flush()
            fcntl.lockf(later, fcntl.LOCK_EX)
            self.assertEqual(self.states(), ["claimed"] * 2)
            self.assertFalse(self.tries())
        self.assertTrue(self.tries())


if __name__ == "__main__":
    main()
