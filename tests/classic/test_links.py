# SPDX-License-Identifier: Apache-2.0
"""gpu-rdma's commands on a machine with no RDMA device, where they speak gpuwire's protocol."""

import itertools
import json
import re
import socket
import subprocess
import unittest
from pathlib import Path

from fixture import BUILD, GPUWIRE, SOURCE, Case, link, stand_in

PREFIX_FOR = {"host": "host", "cuda": "cuda", "rocm": "rocm", "dcu": "rocm", "mlu": "cnnl"}


class Words(Case):
    def test_help_names_the_link_and_every_option_is_documented(self) -> None:
        reference = (SOURCE / "docs/commands.md").read_text().partition("## gpu-rdma")[2]
        for prefix, role in itertools.product(set(PREFIX_FOR.values()), ("server", "client")):
            name = f"{prefix}_rdma_{role}"
            out, _ = self.finish(self.start(str(BUILD / name), "--help"))
            self.assertTrue(out.startswith(f"Usage: {name} "), out)
            for option in {word for word in out.split() if word.startswith("--")}:
                self.assertTrue(option in reference or option in ("--help", "--version"), option)

    def test_bad_words(self) -> None:
        cases = {
            "client": "-s STRING",
            "client -s": "needs a value",
            "client -s hi --size 4": "see 'host_rdma_client --help'",
            "client -s hi ping": "unexpected argument 'ping'",
            "server -p 65536": "--port",
            "server -s hi": "see 'host_rdma_server --help'",
        }
        for line, cause in cases.items():
            role, *words = line.split()
            out, err = self.finish(self.start(link("host", role), *words), status=2)
            self.assertEqual(out, "")
            self.assertIn(cause, err)

    def test_a_name_that_is_no_link_is_gpuwire(self) -> None:
        for name in ("rdma_server", "host_rdma_", "host_rdma_server2"):
            (self.folder / name).symlink_to(GPUWIRE)
            out, _ = self.finish(self.start(str(self.folder / name), "--help"))
            self.assertTrue(out.startswith("Usage: gpuwire COMMAND"), out)

    def test_classic_refuses_what_its_protocol_lacks(self) -> None:
        for word in (
            *("--encrypt", "--verify", "--transport=tcp", "--lanes=2", "--rdma-devices=rxe0"),
            *("--gid=1", "--service-level=1", "--traffic-class=4"),
        ):
            error = self.error("ping", "--classic", word, status=2)
            self.assertEqual(error, f"{word.partition('=')[0]} does not go with --classic")
        self.assertIn("under 4 GiB", self.error("ping", "--classic", "--size=4G", status=2))

    def test_a_missing_device_is_named(self) -> None:
        present = {device["kind"] for device in self.result("devices")["devices"]}
        words = ("-s", "hi", "-p", str(self.reserve_port().getsockname()[1]))
        for prefix, kinds in (("cuda", {"cuda"}), ("rocm", {"rocm", "dcu"}), ("cnnl", {"mlu"})):
            if not kinds & present:
                out, err = self.finish(self.start(link(prefix, "client"), *words), status=1)
                self.assertEqual(out, "")
                for word in (*kinds, "host_rdma_"):
                    self.assertIn(word, err)


class WithoutRdma(Case):
    def setUp(self) -> None:
        super().setUp()
        devices = self.result("devices")
        if any(Path("/sys/class/infiniband").glob("*")):
            self.skipTest("this machine has RDMA")
        self.reason = devices["rdma_reason"]

    def test_each_vendor_serves_one_client_of_the_next(self) -> None:
        plain = self.env
        for kind, next_kind in itertools.pairwise([*PREFIX_FOR, "host"]):
            with self.subTest(server=kind, client=next_kind):
                self.env = plain | stand_in(kind)
                server = self.listen(link(PREFIX_FOR[kind], "server"))
                self.expect(server.greeting, classic=False)
                self.env = plain | stand_in(next_kind)
                client = link(PREFIX_FOR[next_kind], "client")
                out, err = self.finish(self.start(client, "-p", server.port, "-s", "a\033b"))
                self.assertRegex(out, f"^local   {next_kind}.*\nremote  {kind}(.*\n)+SUCCESS.*\n$")
                transport, path = re.findall(r"\npath +(\w+), (\w+)", out)[0]
                self.assertIn(f"by {transport} ({path}), not by RDMA", out.splitlines()[-1])
                self.assertIn(f"no RDMA ({self.reason}), so using gpuwire's own protocol", err)
                self.finish(server.process)
                self.assertRegex(server.log(), rf"{kind}(:0)? memory holds: a\\x1bb\n")

    def test_strays_and_wrong_keys_are_not_the_one_client(self) -> None:
        server = self.listen(link("host", "server"))
        words = (link("host", "client"), "-a", server.address, "-s", "hi")
        socket.create_connection(("127.0.0.1", int(server.port))).close()
        self.env["GPUWIRE_KEY"] = "another key, and long enough"
        self.assertNotIn("SUCCESS", self.finish(self.start(*words), status=1)[0])
        del self.env["GPUWIRE_KEY"]
        result = json.loads(self.finish(self.start(*words, "--json"))[0])
        self.expect(result, ok=True, classic=False, bytes=2)
        self.finish(server.process)

    def test_a_server_that_refused_its_client_fails(self) -> None:
        server = self.listen(link("host", "server"))
        error = self.error("bench", "-a", server.address, "--size=4097M")
        self.assertIn("over the cap", error)
        self.finish(server.process, status=1)

    def test_no_server(self) -> None:
        port = str(self.reserve_port().getsockname()[1])
        out, err = self.finish(self.start(link("host", "client"), "-p", port, "-s", "hi"), status=1)
        self.assertEqual(out, "")
        self.assertRegex(err, f"127.0.0.1:{port}.*refused")

    def test_an_rdma_device_that_cannot_be_used_is_a_failure(self) -> None:
        add = "mount -t tmpfs none /sys/class && mkdir -p /sys/class/infiniband/mlx5_0"
        with_device = ("unshare", "-rm", "sh", "-c", f'{add} && exec "$@"', "sh")
        if subprocess.run([*with_device, "true"], check=False).returncode:
            self.skipTest("cannot make a mount namespace")
        server = self.serve()  # which the client would reach by gpuwire's own protocol
        for role, words in (("client", ("-p", server.port, "-shi")), ("server", ("-p0",))):
            out, err = self.finish(self.start(*with_device, link("host", role), *words), status=1)
            self.assertEqual(out, "")
            self.assertRegex(err, "has an RDMA device, but cannot use it: .*'gpuwire doctor'")

    def test_classic_by_name_does_not_fall_back(self) -> None:
        for words in (("ping",), ("serve", "-a127.0.0.1", "-p0")):
            error = self.error(*words, "--classic")
            self.assertEqual(error, f"--classic needs RDMA: {self.reason}")


if __name__ == "__main__":
    unittest.main()
