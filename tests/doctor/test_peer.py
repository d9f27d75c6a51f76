# SPDX-License-Identifier: Apache-2.0
"""The way to a peer, on loopback and between network namespaces."""

import socket
import threading

from fixture import GPUWIRE, read_line
from patient import Patient, main


class Peer(Patient):
    def test_the_path_to_a_peer_on_this_host(self) -> None:
        self.use_driver()
        port = self.serve().port
        report = self.doctor("-a", "localhost", "-p", port)
        report.has("peer.reach", "ok", "127.0.0.1")
        report.has("peer.transfer", "ok", "cuda:0", "arrived whole: local, direct")
        report.lacks("peer.name", "peer.route", "peer.refused", "peer.silent", "peer.key")
        report = self.doctor("-a", "localhost", "-p", port, "-d", "host")
        report.has("peer.transfer", "warning", "host memory", "staged", "different kinds")

    def test_a_device_that_is_not_here_is_not_the_peers_fault(self) -> None:
        report = self.doctor("-a", self.serve().address, "-d", "cuda:5")
        report.has("peer.transfer", "fault", "nothing to send", fix="gpuwire devices")

    def test_tcp_is_the_best_there_is_without_rdma(self) -> None:
        self.use_driver()
        address = self.serve("--transport=tcp").address
        self.doctor("-a", address).has("peer.transfer", "ok", "tcp, staged", "sockets cannot reach")

    def test_a_name_that_does_not_resolve(self) -> None:
        self.prelude = "unshare -n"
        self.doctor("-a", "nobody.invalid").has("peer.name", "fault", fix="nobody.invalid")

    def test_no_route(self) -> None:
        self.prelude = "unshare -n"
        self.doctor("-a", "192.0.2.9").has("peer.route", "fault", fix="ip route get 192.0.2.9")

    def test_nobody_listens(self) -> None:
        port = self.reserve_port().getsockname()[1]
        report = self.doctor("-a", f"127.0.0.1:{port}")
        report.has("peer.refused", "fault", fix=f"gpuwire serve -p {port}")
        report.lacks("peer.transfer")

    def test_packets_are_dropped(self) -> None:
        full = self.reserve_port()
        full.listen(0)
        host, port = full.getsockname()
        with socket.create_connection((host, port)):
            report = self.doctor("-a", f"{host}:{port}", "--timeout=6s")
        report.has("peer.silent", "fault", "timed out", fix=f"--add-port={port}/tcp")

    def test_another_service(self) -> None:
        service = self.reserve_port()
        service.listen()

        def greet() -> None:
            for _ in range(2):
                with service.accept()[0] as client:
                    client.sendall(b"SSH-2.0-\x1b[2J\r\n")

        threading.Thread(target=greet, daemon=True).start()
        self.env["GPUWIRE_KEY"] = "a key that is long enough"
        report = self.doctor("-a", f"127.0.0.1:{service.getsockname()[1]}")
        report.has("peer.transfer", "fault", fix="gpuwire serve")

    def test_a_server_that_is_silent_is_not_blamed_for_its_version(self) -> None:
        silent = self.reserve_port()
        silent.listen()
        self.env["GPUWIRE_KEY"] = "a key that is long enough"
        report = self.doctor("-a", f"127.0.0.1:{silent.getsockname()[1]}", "--timeout=4s")
        report.has("peer.transfer", "fault", fix="MTU on the way back")
        report.lacks("peer.mtu")

    def test_a_switch_that_drops_jumbo_frames(self) -> None:
        self.expect_path_mtu(9000, 1500)

    def test_an_unusual_path_mtu_is_measured(self) -> None:
        self.expect_path_mtu(1500, 1200)

    def expect_path_mtu(self, host_mtu: int, path_mtu: int) -> None:
        self.env["GPUWIRE_KEY"] = "a key that is long enough"
        hosts = [self.start("unshare", "-n", "sh", "-c", "echo; exec cat") for _ in range(3)]
        for host in hosts:
            read_line(host.stdout)
        here, there, switch = (f"nsenter -n -t {host.pid}" for host in hosts)
        script = f"{switch} ip link add br0 up type bridge\n"
        for number, (enter, port_mtu) in enumerate(((here, host_mtu), (there, path_mtu)), 1):
            script += f"""
                {switch} ip link add p{number} up master br0 mtu {port_mtu} \\
                    type veth peer name eth0 netns {hosts[number - 1].pid}
                {enter} ip link set eth0 up mtu {host_mtu} gso_max_segs 1
                {enter} ip link set lo up
                {enter} ip address add 192.0.2.{number}/24 dev eth0"""
        self.finish(self.start("sh", "-ec", script))
        server = self.listen(*there.split(), GPUWIRE, "serve", where=("-p0", "-a192.0.2.2"))
        self.prelude = here
        report = self.doctor("-a", server.address, "--timeout=4s")
        sizes = (f"{host_mtu} bytes are lost", f"{path_mtu} arrive")
        finding = report.has("peer.mtu", "fault", *sizes, fix=f"ip link set eth0 mtu {path_mtu} ")
        report.lacks("peer.transfer")
        self.finish(self.start("sh", "-c", finding["fix"].replace("sudo", here)))
        self.doctor("-a", server.address).passes("peer.transfer")

    def test_another_key_and_none(self) -> None:
        self.env["GPUWIRE_KEY"] = "the key that the server has"
        address = self.serve().address
        self.env["GPUWIRE_KEY"] = "the key that the doctor has"
        self.doctor("-a", address).has("peer.key", "fault", "different key", fix="ssh -- 127.0.0.1")
        del self.env["GPUWIRE_KEY"]
        self.doctor("-a", address).has("peer.key", "fault", "no usable key")
        self.assertFalse(self.key_file.parent.exists())


if __name__ == "__main__":
    main()
