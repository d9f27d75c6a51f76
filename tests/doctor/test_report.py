# SPDX-License-Identifier: Apache-2.0
"""The command as a whole: its output, its usage, the key, and that it changes nothing."""

import json
import os
import socket
from pathlib import Path

from patient import AS_USER, Patient, main

KEY = "a key that is long enough"


class Whole(Patient):
    def test_a_machine_with_no_gpu_and_no_rdma_is_not_broken(self) -> None:
        report = self.doctor()
        self.assertNotIn("fault", [finding["level"] for finding in report.all], report.text)
        report.has("rdma.none", "note")
        report.passes("gpu.none", "modules", "limits.memlock")
        self.assertIn("arrived whole", report.of("transfer.local")[0]["saw"])

    def test_the_json_names_the_host(self) -> None:
        out, _ = self.finish(self.launch("--json"))
        self.assertEqual(json.loads(out)["host"], socket.gethostname())

    def test_text_gives_what_it_saw_the_cost_and_the_fix(self) -> None:
        self.env["GPUWIRE_KEY"] = "short"
        out, err = self.finish(self.launch(), status=1)
        self.assertRegex(
            out, r"\nKey\n  FAULT +.*5 bytes.*\n +cost: No node.*\n +fix:  unset GPUWIRE_KEY"
        )
        self.assertRegex(out, r"\n1 fault, \d+ warnings?, \d+ notes?\n$")
        self.assertEqual(err, "gpuwire: the doctor found 1 fault\n")

    def test_it_leaves_no_file_behind_even_when_a_driver_crashes(self) -> None:
        self.prelude = "ulimit -c hard\n"
        before = sorted(self.folder.rglob("*"))
        for gpus in ("1", "crash"):
            self.use_driver(FAKE_GPUS=gpus)
            self.doctor().has("key", "note", "no key yet")
        self.assertEqual(sorted(self.folder.rglob("*")), before)

    def test_usage(self) -> None:
        for words in ("-p5", "-dhost", "-a:5", "-ax:0", "-aa;b", "-a[x", "--timeout=soon", "node1"):
            with self.subTest(words):
                self.error("doctor", words, status=2)

    def test_a_local_transfer_that_fails(self) -> None:
        self.prelude = "unshare -n"  # where lo is down
        self.doctor().has("transfer.local", "fault", "failed", fix="lo must be up")


class Key(Patient):
    def place(self, text: str, mode: int = 0o600) -> None:
        self.write({"key": text}, self.key_file.parent)
        self.key_file.chmod(mode)

    def test_a_sound_key_is_found_and_never_shown(self) -> None:
        self.place(KEY)
        report = self.doctor()
        report.has("key", "ok", str(self.key_file))
        self.assertNotIn(KEY, report.text)
        self.env["GPUWIRE_KEY"] = KEY
        self.doctor().has("key", "ok", "GPUWIRE_KEY")

    def test_a_key_that_others_can_read(self) -> None:
        self.place(KEY, 0o644)
        finding = self.doctor().has("key", "fault", "other users", fix="chmod 600")
        self.assertEqual(self.key_file.stat().st_mode & 0o777, 0o644)
        self.after_fix(finding).passes("key")

    def test_a_key_of_another_user(self) -> None:
        self.place(KEY)
        os.chown(self.key_file, 12345, 12345)
        self.prelude = AS_USER
        self.doctor().has("key", "fault", "Permission denied", fix="chown")

    def test_a_malformed_key(self) -> None:
        self.place("short")
        self.after_fix(self.doctor().has("key", "fault", "5 bytes")).has("key", "note")

    def test_a_link_to_nothing_stays_one(self) -> None:
        self.write({"key": self.folder / "nothing"}, self.key_file.parent)
        self.doctor().has("key", "fault", "link to nothing")
        self.assertEqual(list(self.key_file.parent.iterdir()), [self.key_file])

    def test_a_folder_where_no_key_can_be_made(self) -> None:
        self.key_file.parent.mkdir(0o500)
        self.prelude = AS_USER
        self.doctor().has("key", "fault", "cannot be made", "Permission denied")

    def test_odd_names_stay_text_and_their_fixes_work(self) -> None:
        for name in ("a b'c$(touch x)`touch x`;*", "it's\n\x1b[2J\\!\udcff\u202e\u00e9"):
            with self.subTest(name):
                self.env["XDG_CONFIG_HOME"] = str(self.folder / name)
                self.key_file = Path(self.folder, name, "gpuwire/key")
                self.prelude = ""
                self.place(KEY, 0o644)
                finding = self.doctor().has("key", "fault")
                self.assertRegex(finding["saw"] + finding["fix"], "^[ -~\u00e9]*$")
                self.after_fix(finding).passes("key")
                self.assertNotRegex(self.finish(self.launch())[0], "[\x1b\u202e]")
                self.assertFalse((self.folder / "x").exists())

    def test_a_fix_shows_a_chinese_path_readably(self) -> None:
        self.key_file = Path(self.folder, "我的配置/gpuwire/key")
        self.env["XDG_CONFIG_HOME"] = str(self.key_file.parents[1])
        self.place(KEY, 0o644)
        finding = self.doctor().has("key", "fault", fix=f"chmod 600 '{self.key_file}'")
        self.after_fix(finding).passes("key")

    def test_a_fix_is_never_cut_short(self) -> None:
        self.key_file = Path(self.folder, *["d" * 200] * 6, "gpuwire/key")
        self.env["XDG_CONFIG_HOME"] = str(self.key_file.parents[1])
        self.place("short")
        self.assertTrue(self.doctor().has("key", "fault")["fix"].startswith("#"))


if __name__ == "__main__":
    main()
