# SPDX-License-Identifier: Apache-2.0
"""GrabGPU's command lines."""

import os
import shlex
import shutil
import sys

from box import BUILD, GIB, Box, main, read_line, read_until

GG = BUILD / "gg"


class Gg(Box):
    def setUp(self):
        super().setUp()
        self.install("cuda", 4)
        (self.folder / "run.sh").write_text('printf "<%s>" $CUDA_VISIBLE_DEVICES "$@"; exit 7\n')

    def gg(self, *words, status=0):
        return self.finish(self.start(GG, *words), status)

    def test_the_old_form_and_the_new(self):
        cards = "0,1,2,3"
        for line in ("16 24 0,1,2,3", "16 24 0,1,2,3 0.5", "0 0 -1", ".5 1.5 -1 1", "1G 2h -1 50%"):
            out, _ = self.gg(*line.split(), "run.sh", "a b", "", "-x", "0.5", status=7)
            self.assertEqual(out, f"<{cards}><a b><><-x><0.5>")

    def test_lists_as_people_type_them(self):
        for ids in ("0, 1", "0 ,1", "0 , 1 0.5", "0\uff0c1", "0\uff0c \uff11 1", "0,1, 0.5"):
            self.assertEqual(self.gg("1", "1", *ids.split(), "run.sh", status=7)[0], "<0,1>", ids)
        out, err = self.gg("1", "1", "0", "1", "run.sh", status=7)
        self.assertEqual((out, "two GPUs are 0,1" in err), ("<0>", True))

    def script(self, content, name="job.sh"):
        (self.folder / name).write_bytes(content)
        return "1", "1", "0", name

    def test_a_script_runs_as_its_first_line_says(self):
        (self.folder / "settings").write_text("words=(from bash)\n")
        body = b'\nsource ./settings\necho "${words[@]}" $0 $1\n'
        for line in (
            b"#!/bin/bash",
            b"#! /usr/bin/env bash ",
            b"#!/usr/bin/env -S bash -e",
            b"#!/bin/bash -e -u",
            b"\n #!/bin/bash",
        ):
            self.assertEqual(self.gg(*self.script(line + body), "a")[0], "from bash job.sh a\n")
        python = f"\ufeff#!{sys.executable}\r\nprint(6 * 7)\r\n".encode()
        self.assertEqual(self.gg(*self.script(python, "训练\uff081\uff09.py"))[0], "42\n")
        shutil.copy(shutil.which("echo"), self.folder / "echo")
        self.assertEqual(self.gg("1", "1", "0", "echo", "program")[0], "program\n")

    def test_a_command_and_one_quoted_word(self):
        shutil.copy(self.folder / "run.sh", self.folder / "my run.sh")
        for words in (
            ("bash", "run.sh", "a", "b c"),
            ("run.sh a 'b c'",),
            ("bash run.sh a", "b c"),
            ("my run.sh", "a", "b c"),
        ):
            self.assertEqual(self.gg("1", "1", "2", *words, status=7)[0], "<2><a><b c>", words)

    def test_what_a_shell_would_misread_is_refused_before_the_wait(self):
        self.job("--gpus=0")
        for content, status, cause in (
            (b"#!/bin/bash\r\ncd sub\r\n", 126, "carriage returns.*dos2unix"),
            (b"#!/usr/bin/env bash\ntrue\ncd sub\r\n", 126, "carriage returns"),
            (b"cd sub\rtrue\r", 126, "mac2unix"),
            (b"\xef\xbb\xbfcd sub\n", 126, "byte order mark"),
            ("#!/bin/bash\n".encode("utf-16"), 126, "UTF-16"),
            (b"#!/bin/bsah\n", 127, "/bin/bsah.*interpreter of 'job.sh'"),
            (b"#!/usr/bin/env bsah\n", 127, "bsah"),
        ):
            self.assertRegex(self.gg(*self.script(content), status=status)[1], cause)
        self.assertIn("python x.py", self.gg(*self.script(b"import os\n", "x.py"), status=126)[1])
        self.assertIn("blank", self.gg("1", "1", "0", " ", status=2)[1])
        for word in ("run.sh > log", "run.sh $HOME", "run.sh `true`", "run.sh 'a"):
            self.assertIn("sh -c", self.gg("1", "1", "0", word, status=2)[1])

    def test_source_with_no_first_line_is_refused_where_sh_lacks_it(self):
        words = self.script(b"true\nsource ./run.sh\n")
        if os.path.realpath("/bin/sh").endswith("/dash"):
            self.assertIn("'source' of line 2", self.gg(*words, status=126)[1])
        else:
            self.gg(*words, status=7)

    def test_what_only_bash_reads_is_refused_wherever_a_command_can_start(self):
        if not os.path.realpath("/bin/sh").endswith("/dash"):
            return
        self.job("--gpus=0")
        for line, name in {
            "cd /tmp && source x": "source",
            "if true; then A=1 source x; fi": "source",
            'echo "$(source x)"': "source",
            "case a in (a|b) source x;; esac": "source",
            "if [[ 1 == 1 ]]; then :; fi": "[[",
            "[ a == b ]": "==",
            "function f { :; }": "function",
            "for ((i = 0; i < 2; i++)); do :; done": "((...))",
            "A=(1 2)": "array=(...)",
            "A+=1": "name+=",
            "true &> log": "&>",
            "cat <<< a": "<<<",
            "exec > >(tee log)": ">(",
            "for i in {1..3}; do :; done": "{1..9}",
            'echo "${A//a/b}"': "${name/old/new}",
        }.items():
            words = self.script(f"cat <<E\nit's\nE\n{line}\n".encode())
            self.assertIn(f"'{name}' of line 4", self.gg(*words, status=126)[1], line)
        for words in (("sh", "job.sh"), ("sh", "-c", "true; source x")):
            self.assertIn("bash", self.gg("1", "1", "0", *words, status=126)[1])

    def test_valid_sh_is_not_refused(self):
        for text in (
            "# a; source x\ntrue # ; source x",
            "echo source '; source x' \"; [[ a &> b\" \\; source \\\n source",
            "cat <<-'E' <<F\n\tsource x\n\tE\n[[\nF",
            "case a in\nsource) ;;\nlet | select) ;; esac",
            "source() { :; }; source x",
            "((true); (true)); echo $((1 << 2)) ${A:-a; source} ${A#*/} [[:alpha:]] 2>&1",
            'if [ -n "$BASH_VERSION" ]; then source /dev/null; fi',
            "exit 0\nsource of an archive",
        ):
            self.gg(*self.script(text.encode()))

    def test_the_advice_for_a_redirection_works(self):
        for mode in (0o644, 0o755):
            (self.folder / "run.sh").chmod(mode)
            err = self.gg("1", "1", "0", "run.sh 'a b' > log", status=2)[1]
            self.gg("1", "1", "0", *shlex.split(err.partition("; write ")[2]), status=7)
            self.assertEqual((self.folder / "log").read_text(), "<0><a b>")
        for words in (("run.sh",), ("sh", "-c", "run.sh > log")):
            self.assertIn("write ./run.sh", self.gpuwire("run", *words, status=127)[1])

    def test_hours_do_not_end_a_script(self):
        (self.folder / "slow.sh").write_text("sleep 0.3; exit 4\n")
        self.gg("1", "0.000001", "0", "slow.sh", status=4)

    def test_a_script_waits_for_the_memory(self):
        outsider = self.outsider(1, "8G")
        self.assertEqual(self.gg("8", "1", "1", "run.sh", status=7)[0], "<1>")
        process = self.start(GG, "8.5", "1", "3,1", "run.sh")
        self.assertIn("2 GPUs with 8.5 GiB free", read_line(process.stderr))
        outsider.terminate()
        self.assertEqual(self.finish(process, 7)[0], "<3,1>")

    def test_with_no_script_it_holds(self):
        hold = self.start(GG, "0.25", "1.5", "1,2")
        read_until(hold.stderr, b"holding 256 MiB on cuda:1,2 for 1h30m")
        self.assertEqual(
            [c["used_bytes"] for c in self.status()["gpus"]], [0, GIB // 4, GIB // 4, 0]
        )
        self.assertRegex(self.gg("1", "0.0001", "0", "0.5")[0], "held 1 GiB for 360ms, at a load")

    def test_mistakes(self):
        self.assertIn("Usage: gg", self.gg("--help")[0])
        for line, status, cause in (
            ("", 2, "usage"),
            ("1 1", 2, "usage"),
            ("lots 1 0", 2, "GB"),
            ("-1 1 0", 2, "GB"),
            ("1 0 0", 2, "HOURS"),
            ("1 long 0 run.sh", 2, "HOURS"),
            ("1 1 0 50", 2, "UTILISATION"),
            ("1 1 0 -0.5", 2, "neither"),
            ("1 1 4", 1, "no GPU '4'"),
            ("17 1 0", 1, "largest"),
            ("1 1 4 run.sh", 125, "no GPU '4'"),
            ("1 1 0 missing.sh", 127, "missing.sh"),
            ("1 1 0 no-python train.py", 127, "no such file or command"),
            ("1 1 0 bash -euo pipefail missing.sh", 127, "missing.sh"),
            ("1 1 0 1 2 run.sh", 2, "with commas"),
            ("1 1 0 2 run.sh", 2, "with commas"),
            ("1 1 0 cards", 126, "directory"),
        ):
            self.assertIn(cause, self.gg(*line.split(), status=status)[1], line)


if __name__ == "__main__":
    main()
