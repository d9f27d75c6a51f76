# SPDX-License-Identifier: Apache-2.0
"""Four hosts, each a network namespace on one bridge, with a link slowed or cut."""

import json
import subprocess

from fixture import STAND_IN
from job import (
    CHECK,
    TIMED_CHECK,
    Job,
    all_pairs,
    common,
    failed,
    isolate,
    marked,
    named,
    need,
    run_together,
    skip_all,
)

HOSTS = range(4)
# Even the healthy links are shaped, far below what a busy machine manages, so load slows none.
HEALTHY = "40mbit"
SLOW = "4mbit"


def batch(tool, namespace, lines):
    subprocess.run([tool, "-n", namespace, "-batch", "-"], input=lines, text=True, check=True)


def address(host):
    return f"192.0.2.{host + 1}"


class Network(Job):
    wrapper = ()  # what to put before each rank's command

    def setUp(self):
        super().setUp()
        switch = self.add_namespace("switch")
        batch("ip", switch, "link add name br0 up type bridge\n")
        self.hosts = [self.add_namespace(f"n{host}") for host in HOSTS]
        for host, namespace in enumerate(self.hosts):
            veth = f"link add name p{host} up master br0 type veth peer name eth0 netns {namespace}"
            batch("ip", switch, veth + "\n")
            up = f"link set lo up\nlink set eth0 up\naddress add {address(host)}/24 dev eth0\n"
            batch("ip", namespace, up)
            shape = "qdisc add dev eth0 root handle 1: htb default 1\n"
            for number, rate in ((1, HEALTHY), (2, SLOW)):
                shape += f"class add dev eth0 parent 1: classid 1:{number} htb rate {rate}"
                shape += " burst 16k cburst 16k quantum 1514\n"
            batch("tc", namespace, shape)

    def add_namespace(self, name):
        namespace = f"{self.env['GPUWIRE_JOB']}-{name}"
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        return namespace

    def slow_down(self, sender, receiver):
        rule = f"filter add dev eth0 parent 1: protocol ip u32 match ip dst {address(receiver)}"
        batch("tc", self.hosts[sender], rule + " flowid 1:2\n")

    def start_ranks(self, hosts, *command):
        """Rank i runs on hosts[i]."""
        ranks = []
        for rank, host in enumerate(hosts):
            there = ("ip", "netns", "exec", self.hosts[host], *self.wrapper, *named(f"n{host}"))
            ranks.append(self.rank(rank, len(hosts), *there, *command, "--json"))
        return ranks

    def check(self, *options, hosts=HOSTS, status=0):
        return self.survey(self.start_ranks(hosts, *TIMED_CHECK, *options), status)

    def test_pairs_inside_a_host_are_no_yardstick_for_the_rest(self):
        result = self.timed_survey(self.start_ranks([0, 0, 1, 1], *TIMED_CHECK))
        self.expect_all_passed(result, 4)
        for pair in result["pairs"]:
            inside = pair["from"] // 2 == pair["to"] // 2
            self.expect(pair, transport="local" if inside else "tcp", slower_path=False)
            self.assertTrue(inside or not pair["slow"], pair)

    def test_a_rank_beside_rank_0_is_not_sought_at_a_private_address(self):
        private_first = "address flush dev eth0\naddress add 198.51.100.1/24 dev eth0\n"
        batch("ip", self.hosts[0], f"{private_first}address add {address(0)}/24 dev eth0\n")
        self.expect_all_passed(self.survey(self.start_ranks([0, 0, 1], *CHECK)), 3)

    def test_one_slow_link_is_singled_out(self):
        self.slow_down(1, 3)
        result = self.check("--root", address(0), status=1)
        self.expect_all_passed(result, 4)
        self.expect(result, bad_hosts=[])
        self.assertEqual(marked(result, "slow"), [(1, 3)])
        self.assertEqual([(f["kind"], f["ranks"]) for f in result["findings"]], [("slow", [1, 3])])
        self.assertRegex(result["findings"][0]["text"], r"^rank 1 \(n1\) to rank 3 \(n3\): 0.000")

    def test_a_slow_host_is_what_they_have_in_common(self):
        for host in (0, 1, 3):
            self.slow_down(host, 2)
        result = self.check("--folder", str(self.folder / "meet"), status=1)
        self.assertEqual(marked(result, "slow"), [(0, 2), (1, 2), (3, 2)])
        self.assertEqual(
            common(result, "slow"), ["rank 2 (n2) is in all 3 slow pairs, always as the receiver"]
        )

    def test_half_of_the_hosts_are_slow(self):
        for sender, receiver in all_pairs(HOSTS):
            if max(sender, receiver) > 1:
                self.slow_down(sender, receiver)
        result = self.check("--size=16k", status=1)
        self.expect(result, bad_hosts=["n2", "n3"])
        self.assertEqual([p for p in marked(result, "slow") if max(p) < 2], [])

    def test_a_fabric_that_is_slow_everywhere(self):
        result = self.check("--min-rate=100Mb/s", hosts=[0, 1], status=1)
        self.assertEqual(marked(result, "slow"), all_pairs([0, 1]))
        self.expect(self.check("--min-rate=1Mb/s", hosts=[0, 1]), findings=[])

    def test_an_rdma_device_that_is_present_and_unused(self):
        add = "mount -t tmpfs none /sys/class && mkdir -p /sys/class/infiniband/mlx5_0"
        self.wrapper = ("sh", "-c", f'{add} && exec "$@"', "sh")
        result = self.check(hosts=[0, 1], status=1)
        self.assertEqual(marked(result, "unused_rdma"), all_pairs([0, 1]))
        self.assertIn("took tcp, though n0 has mlx5_0", result["findings"][0]["text"])
        self.assertIn("gpuwire doctor", result["error"])
        self.expect(self.check("--transport=tcp", hosts=[0, 1]), findings=[])

    def test_a_slingshot_nic_that_is_present_and_unused(self):
        add = "mount -t tmpfs none /sys/class && mkdir -p /sys/class/cxi/cxi0"
        self.wrapper = ("sh", "-c", f'{add} && exec "$@"', "sh")
        result = self.check(hosts=[0, 1], status=1)
        self.assertIn("took tcp, though n0 has cxi0", result["findings"][0]["text"])

    def close_ports(self, host, action):
        rules = f"""add table ip t
            add chain ip t in {{ type filter hook input priority 0; }}
            add rule ip t in iif eth0 tcp flags == syn {action}
            """
        command = ["ip", "netns", "exec", self.hosts[host], "nft", "-f", "-"]
        subprocess.run(command, input=rules, text=True, check=True)

    def check_with_closed_ports(self, actions):
        """Rank 0's result, for three hosts. The others wait out their own deadlines."""
        for host, action in actions.items():
            self.close_ports(host, action)
        ranks = self.start_ranks(range(3), *TIMED_CHECK, "--timeout=6s")
        result = json.loads(self.finish(ranks[0], 1)[0])
        for host in actions:
            self.assertRegex(
                result["findings"][host - 1]["text"],
                rf"^rank {host} \(n{host}\): rank 0 cannot reach .*{address(host)}.*--ports",
            )
        return result

    def test_a_host_whose_firewall_drops_is_named(self):
        self.expect(self.check_with_closed_ports({1: "drop"}), bad_hosts=["n1"])

    def test_a_host_whose_firewall_rejects_is_named(self):
        self.expect(self.check_with_closed_ports({1: "reject with tcp reset"}), bad_hosts=["n1"])

    def test_a_firewall_on_every_other_host_blames_none(self):
        self.expect(self.check_with_closed_ports({1: "drop", 2: "drop"}), bad_hosts=[])

    def test_every_gpu_of_hosts_behind_a_firewall(self):
        for namespace in self.hosts[:2]:
            rules = """add table ip t
                add chain ip t in { type filter hook input priority 0; }
                add rule ip t in tcp flags == syn tcp dport != 30000-30009 reject with tcp reset
                """
            command = ["ip", "netns", "exec", namespace, "nft", "-f", "-"]
            subprocess.run(command, input=rules, text=True, check=True)
        self.env |= STAND_IN | {"FAKE_GPUS": "2", "FAKE_PEER_ACCESS": "1"}
        for venue in (("--root", address(0)), ()):
            result = self.check("--ports=30000-30009", "--sample=2", *venue, hosts=[0, 1])
            self.assertEqual(len(marked(result, "ok")), 8)
            self.assertCountEqual(
                [(rank["host"], rank["device"]) for rank in result["ranks"]],
                [(host, gpu) for host in ("n0", "n1") for gpu in ("cuda:0", "cuda:1")],
            )

    def test_the_interface_that_is_named_is_the_one_tested(self):
        switch = f"{self.env['GPUWIRE_JOB']}-switch"
        for host in range(2):
            veth = f"link add name q{host} up master br0 type veth peer name eth1"
            batch("ip", switch, f"{veth} netns {self.hosts[host]}\n")
            up = f"link set eth1 up\naddress add {address(100 + host)}/24 dev eth1\n"
            batch("ip", self.hosts[host], up)
        options = ("--root", address(0), "--timeout=3s", "--interface=eth1")
        self.expect_all_passed(self.check(*options, hosts=[0, 1]), 2)
        batch("ip", switch, "link set q1 nomaster\n")
        self.assertIn((1, 0), failed(self.check(*options, hosts=[0, 1], status=1)))

    def test_a_link_that_swallows_packets_is_singled_out(self):
        nowhere = f"neighbour add {address(2)} lladdr 02:00:00:00:00:99 dev eth0 nud permanent\n"
        batch("ip", self.hosts[1], nowhere)
        result = self.check("--root", address(0), "--timeout=5s", status=1)
        self.assertEqual(failed(result), [(1, 2), (2, 1)])
        self.assertEqual(len(marked(result, "ok")), len(all_pairs(HOSTS)) - 2)
        self.assertIn("2 pairs failed", result["error"])
        self.assertEqual(common(result, "failed"), [])


if __name__ == "__main__":
    isolate()
    need("tc", "nft")
    # The namespaces' names live here, and go with this process's own mounts.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    trial = "ip link add name v0 type veth peer name v1 && ip link add name br0 type bridge"
    trial += " && tc qdisc add dev v0 root handle 1: htb"
    trial += " && tc filter add dev v0 parent 1: protocol ip u32 match ip dst 192.0.2.1 flowid 1:1"
    trial += " && nft add table ip t"
    if subprocess.run(["sh", "-c", trial], check=False).returncode:
        skip_all("this kernel lacks veth, bridges, nftables, or tc's htb and u32")
    run_together()
