# SPDX-License-Identifier: Apache-2.0
"""gpu-rdma's protocol over soft-RoCE, against a peer that shares no code with gpuwire.

tests/cli/test_lab.py runs these, inside the lab.
"""

import json
import struct
import subprocess
import unittest

from fixture import BUILD, STAND_IN, Case, Puppet, Server, link, order

PEER = BUILD / "tests/classic/classic_peer"
HOST = "192.0.2.1"
SECOND_ADDRESS = "192.0.2.2"
RECORD = struct.Struct("<QII")  # address, length, key
CLASSIC = ("--classic", "--device=host")
DENIED = "remote access error"
GONE = "RDMA_CM_EVENT_DISCONNECTED"


def registrable(kind: str) -> dict[str, str]:
    """A stand-in driver, behind the shim that lets soft-RoCE reach its memory."""
    return STAND_IN | {"LD_LIBRARY_PATH": f"{BUILD}/fakes/verbs:{BUILD}/fakes/{kind}"}


def setUpModule() -> None:
    if not PEER.exists():
        raise unittest.SkipTest("built without librdmacm")


class Classic(Case):
    def setUp(self) -> None:
        super().setUp()
        self.peer = self.start(str(PEER))

    def do(self, line: str, answer: str = "ok") -> None:
        self.assertEqual(order(self.peer, line), answer, line)

    def receive(self) -> tuple[int, ...]:
        return RECORD.unpack(bytes.fromhex(order(self.peer, "receive")))


class ItsServer(Classic):
    def connect(self, server: Server) -> None:
        self.do(f"connect {HOST} {server.port}")

    def borrow(self, server: Server, length: int) -> tuple[int, ...]:
        self.connect(server)
        self.do(f"send {RECORD.pack(0, length, 0).hex()}")
        return self.receive()

    def test_a_link_serves_one_client_on_the_default_port(self) -> None:
        self.env |= registrable("cuda")
        server = self.listen(link("cuda", "server"), where=())
        self.expect(server.greeting, address="0.0.0.0:20886", classic=True, device="cuda:0")
        self.connect(server)
        self.do("disconnect")  # having asked for nothing, this is not the one
        address, length, key = self.borrow(server, 7)
        self.assertEqual(length, 7)
        text = b"a\033[2J\nz".hex()
        self.do(f"write {address} {key} {text}")
        self.do(f"read {address + 1} {key} 6")
        self.do("show 6", text[2:])
        self.do("disconnect")
        self.finish(server.process)
        self.assertIn(r"client 2: cuda:0 memory holds: a\x1b[2J\x0az", server.log())

    def test_a_link_that_refused_its_client_fails(self) -> None:
        server = self.listen(link("host", "server"), where=("-a", HOST, "-p0"))
        self.assertEqual(self.borrow(server, (64 << 20) + 1), (0, 0, 0))
        self.do("write 0 0 00", DENIED)  # what gpu-rdma's client does next
        self.do("disconnect")
        self.finish(server.process, status=1)
        self.assertIn("over the cap of 64 MiB", server.log())

    def test_a_client_reaches_only_a_fresh_buffer_of_its_own(self) -> None:
        self.check_isolation("host")
        self.env |= registrable("cuda") | {"FAKE_VERBS_DMABUF": "0", "FAKE_VERBS_PEER_MEMORY": "1"}
        self.check_isolation("cuda:0")

    def check_isolation(self, device: str) -> None:
        server = self.serve("--classic", "-d", device, address=HOST)
        address, _, key = self.borrow(server, 8)
        self.do(f"write {address} {key} {'ff' * 8}")
        self.do("disconnect")
        server.await_log(f"client 1: {device} memory holds: " + r"\xff" * 8)

        address, _, key = self.borrow(server, 8)
        self.do(f"read {address} {key} 8")
        self.do("show 8", "00" * 8)
        self.borrow(server, 8)
        self.do(f"read {address} {key} 8", DENIED)
        address, _, key = self.borrow(server, 8)
        self.do(f"write {address} {key} {'ff' * 9}", DENIED)

    def test_caps_and_bad_records(self) -> None:
        server = self.serve(*CLASSIC, "--max-client=8k", "--max-total=12k", address=HOST)
        self.assertEqual(self.borrow(server, 8192)[1], 8192)
        for length, cause in (
            (0, "at least 1 byte"),
            (8193, "cap of 8 KiB a client"),
            (2**32 - 1, "3.99 GiB is over the cap"),
            (4097, "cap of 12 KiB in total"),
        ):
            self.assertEqual(self.borrow(server, length), (0, 0, 0))
            server.await_log(cause)
        for length in (0, 15):
            self.connect(server)
            self.do(f"send {'01' * length}")
            self.assertEqual(self.receive(), (0, 0, 0))
            server.await_log(f"it sent {length} bytes, not a record of 16")
        self.connect(server)
        order(self.peer, f"send {'01' * 17}")
        server.await_log("client 8: cut off: its record of 16 bytes did not arrive")

        self.peer.kill()
        server.await_log("client 1: gone")
        ping = ("ping", *CLASSIC, "-a", server.address, "--size")
        self.expect(self.result(*ping, "8k"), bytes=8192, classic=True, remote_device="unknown")
        self.assertIn("refused 8193 bytes", self.error(*ping, "8193"))

    def test_a_stay_has_a_limit(self) -> None:
        server = self.serve(*CLASSIC, "--timeout=2s", address=HOST)
        self.connect(server)
        self.do("await", GONE)
        server.await_log("client 1: cut off: its time is up")

    def test_a_silent_client_gives_way_at_the_limit_of_clients(self) -> None:
        server = self.serve(*CLASSIC, "--timeout=1h", address=HOST)
        self.connect(server)
        for _ in range(64):
            self.assertEqual(self.borrow(server, 1)[1], 1)
        self.assertIn("client 1: cut off: it said nothing", server.log())
        self.do(f"connect {HOST} {server.port}", "refused")
        self.assertIn("there are 64 clients already", server.log())

    def test_loopback_is_for_this_host_only(self) -> None:
        where = [f"{SECOND_ADDRESS}/32", "dev", "lab0"]
        subprocess.run(["ip", "address", "add", *where], check=True)
        self.addCleanup(subprocess.run, ["ip", "address", "del", *where])
        server = self.serve(*CLASSIC)
        self.do(f"connect {HOST} {server.port} {SECOND_ADDRESS}", "refused")
        self.assertIn("for this host only", server.log())
        self.connect(server)

    def test_an_address_of_no_port(self) -> None:
        error = self.error("serve", *CLASSIC, "-a", "192.0.2.99")
        self.assertIn("no RDMA port has that address", error)


class ItsClient(Classic):
    def accept(self, text: str, *words: str, prefix: str = "host") -> Puppet:
        port = order(self.peer, f"listen {HOST}")
        client = self.start(link(prefix, "client"), "-a", HOST, "-p", port, "-s", text, *words)
        self.do("accept", "3 3")
        self.assertEqual(self.receive()[1], len(text))  # with no NUL, as gpu-rdma counts
        return client

    def offer(self, length: int, wrong_key: int = 0) -> str:
        address, key = map(int, order(self.peer, "offer").split())
        return RECORD.pack(address, length, key ^ wrong_key).hex()

    def lend(self, length: int) -> None:
        self.do(f"send {self.offer(length)}")

    def fails(self, client: Puppet, cause: str) -> None:
        out, err = self.finish(client, status=1)
        self.assertEqual(out, "")
        self.assertIn(cause, err)

    def test_a_short_string_comes_back_into_device_memory(self) -> None:
        self.env |= registrable("cuda")  # whose shim crashes where mlx5 would
        client = self.accept("textstring", prefix="cuda")
        self.lend(10)
        self.do("await", GONE)
        self.do("show 10", b"textstring".hex())
        out, _ = self.finish(client)
        self.assertRegex(out, "^local   cuda:0\n(.*\n)+SUCCESS.* by RDMA, in cuda memory\n$")

    def test_a_string_that_comes_back_changed(self) -> None:
        client = self.accept("a" * 4096 + "b")
        self.lend(4097)
        self.fails(client, "arrived wrong: byte 0")

    def test_bad_answers(self) -> None:
        # A send may complete in error: the client may end the connection before it is acknowledged.
        # The client's message shows that it arrived.
        client = self.accept("text")
        order(self.peer, f"send {self.offer(3)}")
        self.fails(client, "it lent 3 bytes, not 4")
        client = self.accept("text")
        order(self.peer, f"send {self.offer(4, wrong_key=1)}")
        self.fails(client, f"the put failed: {DENIED}")
        client = self.accept("text")
        order(self.peer, "send 0102")
        self.fails(client, "it sent 2 bytes, not a record of 16")

    def test_a_server_that_dies(self) -> None:
        client = self.accept("text")
        self.peer.kill()
        self.fails(client, "the server disconnected, or died")

    def test_a_server_that_never_accepts_and_none_at_all(self) -> None:
        words = (link("host", "client"), "-s", "text", "-a")
        silent = f"{HOST}:{order(self.peer, f'listen {HOST}')}"
        self.fails(self.start(*words, silent, "--timeout=300ms"), "no answer within 0.3 s")
        self.fails(self.start(*words, f"{HOST}:1"), "no gpu-rdma or --classic server listens")
        self.fails(self.start(*words, "203.0.113.1"), "no RDMA port here has a way there")


class BothEnds(Case):
    def test_two_vendors_go_direct_by_dmabuf_and_need_no_address_on_one_host(self) -> None:
        self.env |= registrable("mlu")
        server = self.listen(link("cnnl", "server"), where=())
        self.env |= registrable("dcu")
        out, err = self.finish(self.start(link("rocm", "client"), "-s", "hi", "--json"))
        self.expect(json.loads(out), classic=True, transport="verbs", device="dcu:0", reason="")
        self.assertEqual(err, "")
        self.finish(server.process)
        self.assertIn("mlu:0 memory holds: hi\n", server.log())
        self.assertFalse(self.key_file.exists())

    def test_device_memory_that_rdma_cannot_reach_is_no_success_at_either_end(self) -> None:
        self.env |= STAND_IN
        server = self.listen(link("cuda", "server"), where=("-a", HOST, "-p0"))
        cause = "RDMA cannot reach cuda:0 memory: "
        for prefix, words in (("cuda", cause), ("host", "it refused 2 bytes")):
            client = self.start(link(prefix, "client"), "-a", server.address, "-shi")
            out, err = self.finish(client, status=1)
            self.assertEqual(out, "")
            self.assertRegex(err, f"{words}.*'gpuwire doctor'")
        self.finish(server.process, status=1)
        self.assertRegex(server.log(), f"(?s){cause}.*'gpuwire doctor'")

    def test_ping_starts_its_own_peer_and_cuts_up_what_one_message_cannot_hold(self) -> None:
        self.expect(self.result("ping", *CLASSIC, "--size=8193k"), bytes=8193 << 10)

    def test_every_ipv6_address_takes_in_ipv4(self) -> None:
        port = self.serve(*CLASSIC, address="::").port
        for host in ("2001:db8::1", HOST):
            self.expect(self.result("ping", *CLASSIC, "-a", host, "-p", port, "-shi"), bytes=2)

    def test_ports_that_have_only_ipv6_need_no_address_either(self) -> None:
        for address, device in ((HOST, "lab0"), ("198.51.100.1", "lab1")):
            where = [f"{address}/24", "dev", device]
            subprocess.run(["ip", "address", "del", *where], check=True)
            self.addCleanup(subprocess.run, ["ip", "address", "add", *where])
        self.expect(self.result("ping", *CLASSIC, "-shi"), bytes=2)
        server = self.listen(link("host", "server"), where=())
        self.assertEqual(server.address, "[::]:20886")
        self.assertIn("by RDMA", self.finish(self.start(link("host", "client"), "-shi"))[0])
        self.finish(server.process)
