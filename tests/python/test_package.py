# SPDX-License-Identifier: Apache-2.0
"""An installed package: its files, and the command that it carries."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from support import LIMIT_S, SOURCE, Case

import gpuwire

PACKAGE = Path(gpuwire.__file__).parent
SCRIPTS = Path(sysconfig.get_path("scripts"))
WAYS = ([SCRIPTS / "gpuwire"], [sys.executable, "-m", "gpuwire"])


class Package(Case):
    def test_it_stands_alone(self):
        self.assertNotIn(SOURCE / "python", PACKAGE.resolve().parents)
        self.assertEqual(metadata.version("gpuwire"), gpuwire.__version__)
        self.assertFalse(metadata.requires("gpuwire"))
        for name in ("py.typed", "_native.pyi", "include/gpuwire.h"):
            self.assertTrue((PACKAGE / name).is_file(), name)
        loaded = set(re.findall(r"/\S*libgpuwire\S*", Path("/proc/self/maps").read_text()))
        self.assertEqual(loaded, {str(PACKAGE.resolve() / "lib/libgpuwire.so.0")})
        heavy = "print({'numpy', 'torch', 'asyncio', 'typing_extensions'} & set(sys.modules))"
        self.assertEqual(self.finish(self.script(heavy)), "set()\n")

    def test_every_function_of_the_library_is_bound(self):
        declared = re.findall(
            r"^GW_API .*?(gw_\w+)\(", (PACKAGE / "include/gpuwire.h").read_text(), re.M
        )
        extension = (PACKAGE / "_native.abi3.so").read_bytes()
        unbound = [name for name in declared if f"{name}\0".encode() not in extension]
        # gw_expose_after and gw_prepare_layers do the same.
        self.assertEqual(unbound, ["gw_expose", "gw_prepare_layout"])

    def test_the_command_keeps_its_output_and_status(self):
        for way in WAYS:
            result = json.loads(self.finish(self.start(*way, "ping", "-d", "host", "--json")))
            self.assertTrue(result["ok"])
            self.assertEqual(self.start(*way, "no such command").wait(LIMIT_S), 2)

    def test_the_process_becomes_the_command(self):
        for way in WAYS:
            server = self.start(*way, "serve", "-a", "127.0.0.1", "-p", "0", "-d", "host", "--json")
            self.assertTrue(json.loads(server.stdout.readline())["ok"])
            process = Path("/proc", str(server.pid))
            self.assertEqual((process / "exe").resolve(), PACKAGE.resolve() / "bin/gpuwire")
            ignored = int(re.search(r"SigIgn:\s*(\w+)", (process / "status").read_text())[1], 16)
            self.assertFalse(ignored >> (signal.SIGXFSZ - 1) & 1)
            server.send_signal(signal.SIGUSR2)
            self.assertEqual(server.wait(LIMIT_S), -signal.SIGUSR2)

    def test_the_other_names_do_what_links_to_the_command_do(self):
        names = re.findall(r"^(\w+) = .*__main__", (SOURCE / "pyproject.toml").read_text(), re.M)
        self.assertIn("gg", names)
        for name in names:
            words = [os.fspath(SCRIPTS / name), "--help"]
            ours, linked = (
                subprocess.run(words, executable=program, capture_output=True, timeout=LIMIT_S)
                for program in (SCRIPTS / name, PACKAGE / "bin/gpuwire")
            )
            self.assertEqual((ours.returncode, ours.stdout), (linked.returncode, linked.stdout))
