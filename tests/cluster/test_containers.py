# SPDX-License-Identifier: Apache-2.0
"""Pods, each a network namespace with a host name and an /etc/hosts of its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from fixture import BUILD, GPUWIRE, STAND_IN, link, read_line, wait_for
from job import CHECK, TIMED_CHECK, Job, isolate, named, need, run_together, skip_all

WAITER = str(BUILD / "tests/cluster/cluster_waiter")
PROXY = (sys.executable, "-S", str(Path(__file__).with_name("proxy.py")))
OWN_PIDS = ("unshare", "--pid", "--fork", "--mount-proc", "--kill-child")
KEY = "the key that is in the secret"


class Pod:
    def __init__(self, case, name):
        self.case, self.name = case, name
        self.namespace = f"{case.env['GPUWIRE_JOB']}-{name}"
        self.hosts = case.folder / f"hosts-{name}"
        self.resolves()
        subprocess.run(["ip", "netns", "add", self.namespace], check=True)
        self.ip("link set lo up")
        mount = f'mount --bind {self.hosts} /etc/hosts && exec "$@"'
        self.prefix = ("ip", "netns", "exec", self.namespace, "sh", "-c", mount, "sh", *named(name))

    def ip(self, *lines):
        command = ["ip", "-n", self.namespace, "-batch", "-"]
        subprocess.run(command, input="\n".join(lines) + "\n", text=True, check=True)

    def resolves(self, **addresses):
        lines = (f"{address} {name}\n" for name, address in addresses.items())
        self.hosts.write_text("127.0.0.1 localhost\n" + "".join(lines))

    def start(self, *command):
        return self.case.start(*self.prefix, *command)

    def run(self, *command):
        return self.case.finish(self.start(*command))[0]

    def result(self, *words, status=0):
        return json.loads(self.case.finish(self.start(GPUWIRE, *words, "--json"), status)[0])

    def serve(self, *words):
        return self.case.listen(*self.prefix, GPUWIRE, "serve", *words, where=())

    def proxy(self, manner):
        proxy = self.start(*PROXY, manner)
        self.case.assertEqual(read_line(proxy.stdout), "listening")
        return proxy


class Pods(Job):
    def pods(self, count=2, prefix="192.0.2.", suffix="/24"):
        """Pod i is named pod<i>, and has the address <prefix><i + 1>."""
        switch = Pod(self, "switch")
        switch.ip("link add name br0 up type bridge")
        pods = [Pod(self, f"pod{i}") for i in range(count)]
        for i, pod in enumerate(pods):
            switch.ip(f"link add name p{i} up master br0 type veth peer eth0 netns {pod.namespace}")
            pod.ip("link set eth0 up", f"address add dev eth0 {prefix}{i + 1}{suffix}")
        return pods

    def check(self, pods, *options, **variables):
        command = (*TIMED_CHECK, "--json", *options)
        ranks = [
            self.rank(rank, len(pods), *pod.prefix, *command, **variables)
            for rank, pod in enumerate(pods)
        ]
        result = self.timed_survey(ranks)
        self.expect_all_passed(result, len(pods))
        return result


class Addresses(Pods):
    def test_a_pod_gives_an_address_that_other_pods_reach(self):
        owner, other = self.pods()
        owner.resolves(pod0="192.0.2.1")
        address = owner.serve().address
        self.assertEqual(address, "192.0.2.1:20886")
        self.expect(other.result("ping", "-a", address), ok=True)

    def test_of_several_the_named_one_wins_and_then_the_default_route(self):
        (pod,) = self.pods(1)
        pod.ip("link add name eth1 up type veth peer name eth2", "link set eth2 up")
        pod.ip("address add 169.254.3.1/16 dev eth2", "address add 198.51.100.1/24 dev eth1")
        pod.ip("route add default dev eth2 metric 1", "route add default dev eth1 metric 2")
        for name_is, chosen in (("127.0.1.1", "198.51.100.1"), ("192.0.2.1", "192.0.2.1")):
            pod.resolves(pod0=name_is)
            self.assertEqual(pod.serve("-p0").address.split(":")[0], chosen)

    def test_a_host_with_no_network_gives_loopback(self):
        self.assertEqual(Pod(self, "alone").serve().address, "127.0.0.1:20886")

    def test_listening_on_the_hosts_name_lets_other_hosts_in(self):
        owner, other = self.pods()
        owner.resolves(pod0="127.0.1.1")
        other.resolves(pod0="192.0.2.1")
        self.assertEqual(owner.serve("-a", "pod0").address, "192.0.2.1:20886")
        for pod in (other, owner):
            self.expect(pod.result("ping", "-a", "pod0"), ok=True)

    def test_listening_on_loopback_keeps_them_out(self):
        owner, other = self.pods()
        owner.resolves(pod0="127.0.1.1", service="127.0.1.1")
        for name in ("localhost", "127.0.1.1", "service"):
            port = owner.serve("-a", name, "-p0").port
            refusal = other.result("ping", "-a", f"192.0.2.1:{port}", status=1)
            self.assertIn("nobody listens", refusal["error"])


class Retry(Pods):
    def wait(self, pod, address, timeout_ms=100_000):
        waiter = pod.start(WAITER, address, str(timeout_ms))
        self.assertEqual(read_line(waiter.stdout), "not yet")
        return waiter

    def expect_connected(self, waiter):
        self.assertEqual(self.finish(waiter)[0], "connected\n")

    def test_a_name_that_appears_late(self):
        owner, other = self.pods()
        owner.serve()
        waiter = self.wait(other, "owner")
        other.resolves(owner="192.0.2.1")
        self.expect_connected(waiter)

    def test_a_name_that_moves_from_a_pod_that_refuses_or_is_silent(self):
        owner, other, _ = self.pods(3)
        owner.serve()
        other.ip("neighbour add 192.0.2.77 lladdr 02:00:00:00:00:99 dev eth0 nud permanent")
        for old in ("192.0.2.3", "192.0.2.77"):
            other.resolves(owner=old)
            waiter = self.wait(other, "owner")
            other.resolves(owner="192.0.2.1")
            self.expect_connected(waiter)

    def test_a_proxy_with_nothing_behind_it_yet(self):
        owner, other = self.pods()
        for manner in ("close", "reset", "hold"):
            proxy = owner.proxy(manner)
            waiter = self.wait(other, "192.0.2.1")
            self.assertEqual(read_line(proxy.stdout), "done")
            server = owner.serve()
            self.expect_connected(waiter)
            server.process.terminate()
            server.process.wait()

    def test_a_socket_that_is_given_the_port_that_it_dials(self):
        pod = Pod(self, "alone")
        ports = "echo {} >/proc/sys/net/ipv4/ip_local_port_range"
        pod.run("sh", "-c", ports.format("20886 20887"))
        self.assertIn("nobody listens", self.finish(self.wait(pod, "127.0.0.1", 2000), 1)[0])

    def test_the_deadline_tells_what_stood_in_the_way(self):
        said = self.finish(self.wait(Pod(self, "alone"), "owner", 2000), 1)[0]
        self.assertRegex(said, 'deadline.*cannot find the host "owner"')


class Sidecars(Pods):
    def meshed(self, count):
        pods = self.pods(count)
        for pod in pods:
            rules = "add table ip t; add chain ip t p { type nat hook prerouting priority -100; };"
            pod.run("nft", rules + "add rule ip t p iif eth0 meta l4proto tcp redirect to :15006")
            pod.proxy("sidecar")
        return pods

    def test_check_reaches_every_rank(self):
        pods = self.meshed(3)
        self.check([pods[0], *pods], MASTER_ADDR="192.0.2.1")

    def test_a_server_knows_its_client_by_the_clients_own_address(self):
        owner, other = self.meshed(2)
        server = owner.serve()
        self.expect(other.result("ping", "-a", server.address), ok=True)
        wait_for(lambda: "192.0.2.2:" in server.log(), "the client's address in the log")


class Neighbours(Pods):
    """Containers of one host. Each has a PID namespace, and a /dev/shm unless it is given one."""

    def setUp(self):
        super().setUp()
        self.shared = self.folder / (" longer than the address of a socket" * 4)
        self.shared.mkdir()
        self.shared.chmod(0o1777)
        self.owner, self.other, self.far = self.pods(3)

    def contain(self, pod, mounted_at=None, *then):
        mounts = "mount -t tmpfs none /dev/shm"
        mounts += (
            f' && mkdir -p {mounted_at} && mount --bind "$0" {mounted_at}' if mounted_at else ""
        )
        pod.prefix += ("sh", "-c", f'{mounts} && exec "$@"', str(self.shared), *then)

    def contain_both(self, mounted_at):
        for pod in (self.owner, self.other):
            self.contain(pod, mounted_at, *OWN_PIDS)

    def serve(self):
        """Its process, unshare, passes no signal on, and so can only be killed."""
        server = self.owner.start(GPUWIRE, "serve", "-p0", "--json")
        return server, json.loads(read_line(server.stdout))["address"]

    def name_a_folder(self, pod, path, *then):
        self.contain(pod, path, "env", f"GPUWIRE_SOCKET_DIR={path}", *then)

    def test_a_shared_dev_shm_is_enough(self):
        self.contain_both("/dev/shm")
        self.env |= STAND_IN
        address = self.serve()[1]
        for device in ("host", "cuda"):
            self.expect(self.other.result("ping", "-a", address, "-d", device), transport="local")

    def test_with_no_shared_folder_the_reason_says_so(self):
        self.contain_both(None)
        result = self.other.result("ping", "-a", self.serve()[1])
        self.expect(result, transport="tcp")
        self.assertIn("shares no socket folder (see GPUWIRE_SOCKET_DIR)", result["reason"])

    def test_namespaces_that_are_no_containers_stand_for_hosts(self):
        for pod in (self.owner, self.other):
            self.contain(pod, "/dev/shm")
        self.expect(self.other.result("ping", "-a", self.serve()[1]), transport="tcp")
        self.assertEqual(list(self.shared.iterdir()), [])

    def test_a_named_folder_may_be_mounted_anywhere_and_gpus_are_mapped(self):
        self.env |= STAND_IN
        self.name_a_folder(self.owner, "/dev/shm/here")
        self.contain(self.other, None, "env", f"GPUWIRE_SOCKET_DIR={self.shared}")
        result = self.other.result("ping", "-a", self.serve()[1])
        self.expect(result, transport="local", path="direct", device="cuda:0")

    def test_files_are_private_and_go_with_their_node_or_the_next(self):
        for pod in (self.owner, self.other):
            self.name_a_folder(pod, "/dev/shm/sockets")
        bystander = self.shared / f"gpuwire-lane-{'0' * 32}"
        bystander.touch()
        servers, files = [], [{bystander}]
        for number in range(3):
            server, address = self.serve()
            self.assertEqual(set(self.shared.iterdir()), set().union(*files))
            self.expect(self.other.result("ping", "-a", address), transport="local")
            made = set(self.shared.iterdir()).difference(*files)
            self.assertEqual([file.stat().st_mode & 0o077 for file in made], [0, 0])
            if number == 1:
                server.kill()
                server.wait()
            else:
                servers.append(server)
            files.append(made)
        self.assertEqual(set(self.shared.iterdir()), files[0] | files[1] | files[3])
        for server in servers:
            server.terminate()
            server.wait()
        self.assertEqual(list(self.shared.iterdir()), [bystander])

    def test_another_user_or_another_key_gets_no_local_path(self):
        if Path("/proc/self/uid_map").read_text().split()[2] == "1":
            self.skipTest("needs a second user")
        self.folder.chmod(0o755)
        self.env["GPUWIRE_KEY"] = "the key of both users"
        program = shutil.copy(GPUWIRE, self.folder / "program")
        for pod in (self.owner, self.other):
            self.name_a_folder(pod, "/dev/shm/sockets")
        nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", program)
        address = self.serve()[1]
        stranger = self.other.start(
            "env", f"GPUWIRE_KEY={'x' * 16}", program, "ping", "-a", address
        )
        self.assertIn("different key", self.finish(stranger, 1)[1])
        self.assertEqual(list(self.shared.iterdir()), [])
        theirs = self.listen(*self.owner.prefix, *nobody, "serve", where=("-p0",)).address
        for client, server in ((nobody, address), ((program,), theirs)):
            result = json.loads(self.other.run(*client, "ping", "--json", "-a", server))
            self.expect(result, transport="tcp")
            self.assertIn("another user", result["reason"])

    def test_a_peer_that_cannot_be_seen_is_watched_all_the_same(self):
        try:
            os.close(os.pidfd_open(os.getpid()))
        except OSError:
            self.skipTest("needs pidfd_open")
        self.contain_both("/dev/shm")
        unshare, address = self.serve()
        (server,) = Path(f"/proc/{unshare.pid}/task/{unshare.pid}/children").read_text().split()
        self.other.start(GPUWIRE, "bench", "-a", address, "--size=8", "--iterations=10000000")
        listing = ("ls", "-l", f"/proc/{server}/fd")
        wait_for(
            lambda: b"pidfd" in subprocess.run(listing, capture_output=True, check=False).stdout,
            "the server to hold a pidfd of its client",
        )

    def test_check_takes_them_for_one_host(self):
        for pod in (self.owner, self.other):
            self.name_a_folder(pod, "/dev/shm/sockets")
        result = self.check([self.owner, self.other, self.far], MASTER_ADDR="192.0.2.1")
        for pair in result["pairs"]:
            near = max(pair["from"], pair["to"]) < 2
            self.expect(pair, transport="local" if near else "tcp", slower_path=False)

    def test_a_folder_that_cannot_be_used_is_refused(self):
        for folder, why in (("/nowhere", "No such file"), (GPUWIRE, "Not a directory")):
            self.env["GPUWIRE_SOCKET_DIR"] = folder
            self.assertRegex(self.error("serve", "-p0"), f"{why}.*GPUWIRE_SOCKET_DIR")


class Secrets(Job):
    """The key file as Kubernetes mounts it: root's, behind two links, perhaps read-only."""

    def setUp(self):
        super().setUp()
        if Path("/proc/self/uid_map").read_text().split()[2] == "1":
            self.skipTest("needs a second user")
        self.folder.chmod(0o755)
        self.program = shutil.copy(GPUWIRE, self.folder / "program")
        volume = self.key_file.parent
        (volume / "..2026").mkdir(parents=True)
        (volume / "..data").symlink_to("..2026")
        self.key_file.symlink_to("..data/key")
        self.key_file.write_text(KEY)
        self.env["GPUWIRE_KEY"] = KEY
        self.address = self.serve().address
        del self.env["GPUWIRE_KEY"]

    def attempt(self, user, mode, mount, command, owner=0):
        os.chown(self.key_file, owner, 2000)
        self.key_file.chmod(mode)
        script = f'mount --bind -o {mount} "$0" "$0" && exec "$@"'
        words = ("unshare", "--mount", "sh", "-c", script, str(self.key_file.parent), "setpriv")
        words += (f"--reuid={user}", "--regid=3000", "--groups=2000", self.program, *command)
        return json.loads(self.start(*words, "--json").communicate()[0])

    def ping(self, user, mode, mount, owner=0):
        return self.attempt(user, mode, mount, ("ping", "-a", self.address), owner).get("error")

    def test_it_serves_as_the_key(self):
        for user in (0, 1000):
            for mode, mount in ((0o440, "rw"), (0o440, "ro"), (0o644, "ro"), (0o660, "ro")):
                self.assertIsNone(self.ping(user, mode, mount), (user, oct(mode), mount))

    def test_a_file_that_others_reach_is_still_refused(self):
        for mode in (0o644, 0o444, 0o460):
            self.assertIn("mode 440, or mount it read-only", self.ping(1000, mode, "rw"))
        self.assertIn("chmod 600", self.ping(1000, 0o644, "ro", owner=1000))
        self.assertIn("a copy of your own", self.ping(1000, 0o440, "ro", owner=1001))

    def test_one_that_is_closed_gets_advice_that_can_be_followed(self):
        self.assertIn("fsGroup", self.ping(1000, 0o400, "ro"))
        findings = self.attempt(1000, 0o400, "ro", ("doctor",))["findings"]
        (finding,) = (f for f in findings if f["check"] == "key")
        self.assertIn("mend the secret", finding["fix"])


class NoIpv4(Pods):
    def pods(self, count=2):
        pods = super().pods(count, "2001:db8::", "/64 nodad")
        for pod in pods:
            pod.ip("address del 127.0.0.1/8 dev lo")
        return pods

    def test_commands_on_one_host(self):
        (pod,) = self.pods(1)
        self.expect(pod.result("ping"), transport="local")
        self.expect(pod.result("bench", "--size=4k", "--iterations=2", "--transport=tcp"), ok=True)
        self.expect_all_passed(self.survey([pod.start(*CHECK, "--json")]), 2)
        findings = json.loads(pod.start(GPUWIRE, "doctor", "--json").communicate()[0])["findings"]
        self.assertEqual([f["level"] for f in findings if f["check"] == "transfer.local"], ["ok"])
        self.listen(*pod.prefix, link("host", "server"), where=())
        self.assertIn("SUCCESS", pod.run(link("host", "client"), "-s", "hello"))

    def test_ranks_of_one_host(self):
        (pod,) = self.pods(1)
        self.check([pod, pod], LOCAL_WORLD_SIZE=2)

    def test_commands_between_hosts(self):
        owner, other = self.pods()
        address = owner.serve().address
        self.assertEqual(address, "[2001:db8::1]:20886")
        self.expect(other.result("ping", "-a", address), ok=True)
        self.check([owner, owner, other])


if __name__ == "__main__":
    isolate()
    need("nft")
    # The namespaces' names live here, and go with this process's own mounts.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    Path("/run/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    subprocess.run(["mount", "--bind", "/run/nsswitch.conf", "/etc/nsswitch.conf"], check=True)
    trial = "ip link add name v0 type veth peer name v1 && ip link add name br0 type bridge"
    trial += " && ip address add 2001:db8::1/64 dev v0"
    trial += " && nft 'add table ip t; add chain ip t p { type nat hook prerouting priority 0; }'"
    if subprocess.run(["sh", "-c", trial], check=False).returncode:
        skip_all("this kernel lacks veth, bridges, IPv6 or NAT")
    run_together()
