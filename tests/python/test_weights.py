# SPDX-License-Identifier: Apache-2.0
"""Weight sync with PyTorch: on a GPU if there is one."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path

import numpy
import torch
from support import LIMIT_S, LOOPBACK, Case, wait_for

import gpuwire
from gpuwire import Shard

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device=DEVICE).to(dtype)


def bits(tensor):
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8)


def blank(tensors):
    return {name: torch.zeros_like(tensor) for name, tensor in tensors.items()}


def nudge(tensor, share=0.01):
    """As an optimizer does: a few values move by a few units in the last place."""
    moves = torch.randint(1, 4, tensor.shape) * (torch.randint(0, 2, tensor.shape) * 2 - 1)
    tensor.view(torch.int16).add_((moves * (torch.rand(tensor.shape) < share)).to(DEVICE).short())


def listening_ports():
    ports = set()
    for fd in map(int, os.listdir("/proc/self/fd")):
        with (
            contextlib.suppress(OSError),
            socket.fromfd(fd, socket.AF_INET, socket.SOCK_STREAM) as each,
        ):
            family = each.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN)
            if family != socket.AF_UNIX and each.getsockopt(
                socket.SOL_SOCKET, socket.SO_ACCEPTCONN
            ):
                ports.add(each.getsockname()[1])
    return ports


class Weights(Case):
    def setUp(self):
        torch.manual_seed(1)
        self.trainer = self.open()
        self.address = self.trainer.listen(LOOPBACK)

    def both(self, **options):
        self.publisher = self.trainer.publisher("policy", **options)
        self.subscriber = self.subscribe()

    def subscribe(self, **options):
        return self.open(**options).subscribe(self.address, "policy")

    def sync(self, theirs, ours):
        version = self.publisher.publish(theirs)
        update = self.subscriber.pull(ours, timeout=LIMIT_S)
        self.assertEqual((update.version, self.subscriber.version), (version, version))
        return update.nbytes

    def assertSame(self, ours, theirs):
        for name, tensor in ours.items():
            self.assertTrue(torch.equal(bits(tensor), bits(theirs[name])), name)


class Versions(Weights):
    def test_a_model_of_every_type_and_shape_arrives(self):
        self.both()
        theirs = {
            "matrix": random(300, 700),
            "scalar": random(dtype=torch.float64),
            "empty": random(0, 5),
            "mask": random(77) > 0,
            "fp8": random(33, 9, dtype=torch.float8_e4m3fn),
            "conv": random(8, 6, 3, 3).contiguous(memory_format=torch.channels_last),
            "offloaded": random(50, 50).cpu(),
        }
        ours = blank(theirs) | {"matrix": random(700, 300).t(), "conv": random(8, 6, 3, 3)}
        self.assertIsNone(self.subscriber.version)
        self.sync({"model": theirs}, {"model": ours})
        specs = self.subscriber.specs()
        self.assertEqual(list(specs), sorted(f"model.{name}" for name in theirs))
        self.assertEqual(specs["model.conv"], gpuwire.TensorSpec((8, 6, 3, 3), "bfloat16", 864))
        self.assertEqual(specs["model.scalar"], gpuwire.TensorSpec((), "float64", 8))
        self.assertSame(ours, theirs)

    def test_later_changes_do_not_reach_a_version(self):
        self.both()
        theirs = {"w": random(1000, 1000)}
        expected, ours = {"w": theirs["w"].clone()}, blank(theirs)
        self.assertEqual(self.publisher.publish(theirs), 1)
        theirs["w"].zero_()
        self.subscriber.pull(ours)
        self.assertSame(ours, expected)

    def test_a_snapshot_is_taken_in_the_order_of_the_stream(self):
        self.both()
        theirs = {"w": random(1000, 1000)}
        ours, stream = blank(theirs), torch.cuda.Stream() if DEVICE == "cuda" else None
        self.sync(theirs, ours)
        with torch.cuda.stream(stream):
            for value in 1, 2:  # the first time, loading a kernel may wait
                if stream:
                    torch.cuda._sleep(10**9)
                theirs["w"].fill_(value)
                version = self.publisher.publish(theirs)
                theirs["w"].fill_(0)
                self.assertFalse(stream and value == 2 and stream.query())
                self.subscriber.pull(ours, version=version)
                self.assertTrue((ours["w"] == value).all())

    def test_casts_round_as_pytorch_does(self):
        every_half = torch.arange(-(2**15), 2**15).short()
        singles = torch.randint(-(2**31), 2**31, (200_003,)).int()
        singles[::3] &= ~0xFFF  # ties, for both 16-bit types
        singles[::6] &= ~0x7FFF
        theirs = {
            "float32": singles.view(torch.float32),
            "small": torch.randn(9999) * 1e-5,
            "float64": torch.randn(101, 7, dtype=torch.float64).float().double().t(),
            "float16": every_half.view(torch.float16),
            "bfloat16": every_half.view(torch.bfloat16),
        }
        theirs = {name: tensor.to(DEVICE) for name, tensor in theirs.items()}
        for dtype in (torch.bfloat16, torch.float16, torch.float32):
            self.both(dtype=dtype)
            expected = {name: tensor.to(dtype) for name, tensor in theirs.items()}
            ours, steps = blank(expected), {"steps": torch.tensor([7])}
            self.sync(theirs | steps, ours | steps)
            for name, tensor in ours.items():
                self.assertTrue(torch.equal(tensor.isnan(), expected[name].isnan()), name)
                self.assertSame({name: tensor.nan_to_num()}, {name: expected[name].nan_to_num()})
            self.publisher.close()
        with self.assertRaisesRegex(ValueError, 'not to "int8"'):
            self.trainer.publisher("policy", dtype=numpy.int8)

    def test_a_mismatch_is_refused_before_anything_moves(self):
        self.both()
        theirs = {"a": random(4, 6), "b": random(4, 6)}
        ours = blank(theirs)
        self.sync(theirs, ours)
        before = {"a": ours["a"].clone()}
        self.publisher.publish({name: tensor + 1 for name, tensor in theirs.items()})
        for wrong, cause in (
            ({"c": random(4, 6)}, '"c": the publisher has none'),
            ({"b": random(6, 4)}, r'"b": it is bfloat16 \(6, 4\) here, and bfloat16 \(4, 6\)'),
            ({"b": random(4, 6).half()}, '"b": it is float16'),
            ({"b": Shard(random(2, 6), (3, 0))}, r'"b": .* \(2, 6\) at \(3, 0\) here'),
            ({"b": Shard(random(2, 6), (0,))}, "'b': .* for each axis"),
            ({"b": Shard(random(2, 6), (0, 0), (8, 6))}, r'"b": .* \(8, 6\) here'),
            ({"b": random(6).expand(4, 6)}, '"b": its elements share memory'),
            ({"b": Shard(ours["a"][1:], (0, 0))}, 'shares a part of its memory with "a"'),
        ):
            with self.assertRaisesRegex(gpuwire.ArgumentError, cause):
                self.subscriber.pull({"a": ours["a"]} | wrong, timeout=LIMIT_S)
            self.assertSame(before, ours)
            self.assertEqual(self.subscriber.version, 1)
        with self.assertRaisesRegex(TypeError, "'b'"):
            self.subscriber.pull({"b": None})
        with self.assertRaisesRegex(gpuwire.ArgumentError, '"b": two of its shards overlap'):
            self.publisher.publish({"b": [Shard(random(3, 6), (row, 0), (4, 6)) for row in (0, 1)]})
        self.assertEqual(self.subscriber.pull(ours, timeout=LIMIT_S).version, 2)

    def test_tensors_are_read_afresh(self):
        self.both()
        theirs, ours = (torch.nn.Linear(300, 300, device=DEVICE) for _ in range(2))
        self.sync(theirs.state_dict(), ours.state_dict())
        for change in (
            lambda: setattr(theirs.weight, "data", theirs.weight.data + 1),
            lambda: setattr(ours.weight, "data", ours.weight.data.clone()),
            theirs.cpu,
            ours.cpu,
            lambda: (theirs.double(), ours.double()),
        ):
            change()
            self.sync(theirs.state_dict(), ours.state_dict())
            self.assertSame(ours.state_dict(), theirs.state_dict())
        for model in theirs, ours:
            model.weight.untyped_storage().resize_(0)  # nothing holds it between calls
        with self.assertRaisesRegex(gpuwire.ArgumentError, "'weight'"):
            self.publisher.publish(theirs.state_dict())

    def test_tied_weights_move_once_or_must_agree(self):
        self.both()
        shared, ours = random(200, 200), random(200, 200)
        tied = {"embed": ours, "head": ours}
        self.assertEqual(self.sync({"embed": shared, "head": shared}, tied), shared.nbytes)
        self.sync({"head": shared}, tied)
        self.sync({"embed": shared, "head": shared.clone()}, tied)
        nudge(shared)
        self.assertLess(self.sync({"embed": shared, "head": shared.clone()}, tied), 8000)
        self.assertSame({"w": ours}, {"w": shared})
        with self.assertRaisesRegex(gpuwire.VerifyError, '"head": it is tied to "embed"'):
            self.sync({"embed": shared, "head": shared + 1}, tied)
        self.assertIsNone(self.subscriber.version)

    def test_the_publisher_sees_its_workers_and_waits_for_them(self):
        self.both()
        theirs, late = {"w": random(8)}, self.subscribe()
        self.sync(theirs, blank(theirs))
        wait_for(lambda: len(self.publisher.workers()) == 2)
        self.assertCountEqual([worker.version for worker in self.publisher.workers()], [1, None])
        self.publisher.wait(workers=1, timeout=0)
        with self.assertRaisesRegex(gpuwire.PendingError, "a connected worker has yet to pull"):
            self.publisher.wait(timeout=0.01)
        with self.assertRaisesRegex(gpuwire.PendingError, "1 of 2 workers have pulled version 1"):
            self.publisher.wait(workers=2, timeout=0)
        late.pull(blank(theirs))
        late.close()
        self.publisher.wait(1, workers=2, timeout=0)
        asyncio.run(self.publisher.wait_async())
        self.assertEqual(list(self.trainer.events()), [])

    def test_a_pull_that_runs_out_says_whether_the_publisher_has_answered(self):
        self.both()
        ours = {"w": random(8)}
        self.sync(ours, blank(ours))
        with self.assertRaisesRegex(gpuwire.PendingError, "no new version came in time$"):
            self.subscriber.pull(ours, version=2, timeout=0.05)
        with socket.create_server(("127.0.0.1", 0)) as silent, gpuwire.Node() as node:
            address = f"127.0.0.1:{silent.getsockname()[1]}"
            with self.assertRaisesRegex(gpuwire.PendingError, f"{address} is out of reach"):
                node.subscribe(address, "policy").pull(ours, timeout=0.05)

    def test_a_wait_for_a_version_ends_and_leaves_the_one_held(self):
        self.both()
        theirs = {"w": random(8)}
        ours = blank(theirs)
        self.sync(theirs, ours)
        for timeout in 0, 0.02:
            with self.assertRaises(gpuwire.PendingError):
                self.subscriber.pull(ours, timeout=timeout)
        with self.assertRaises(asyncio.TimeoutError):
            asyncio.run(asyncio.wait_for(self.subscriber.pull_async(ours), 0.05))
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        with self.assertRaises(KeyboardInterrupt):
            self.subscriber.pull(ours)
        self.publisher.publish(theirs)
        wait_for(lambda: self.subscriber.latest == 2)
        self.assertEqual(
            (self.subscriber.version, self.subscriber.pull(ours, timeout=0).version), (1, 2)
        )
        threading.Timer(0.05, self.subscriber._node.close).start()
        with self.assertRaises(gpuwire.ClosedError):
            self.subscriber.pull(ours)

    def test_a_publisher_that_is_out_of_reach_is_named(self):
        with self.assertRaisesRegex(gpuwire.NotFoundError, 'it has no publisher named "policy"'):
            self.subscribe(timeout=0.5).pull({})
        with self.assertRaisesRegex(gpuwire.AccessError, "different key"):
            self.subscribe(key="some other key than theirs").pull({})
        self.both()
        with self.assertRaisesRegex(gpuwire.ArgumentError, "already"):
            self.trainer.publisher("policy")
        with self.assertRaisesRegex(gpuwire.NotFoundError, 'but has a publisher named "policy"'):
            self.open(timeout=0.5).subscribe(self.address, "polcy").pull({})

    def test_a_restarted_trainer_counts_from_one_again(self):
        self.both()
        theirs = {"w": random(500, 500)}
        ours = blank(theirs)
        for _ in range(3):
            self.sync(theirs, ours)
        self.trainer.close()
        self.trainer = self.open()
        self.trainer.listen(self.address)
        self.publisher = self.trainer.publisher("policy")
        self.assertFalse(self.subscriber.outdated)
        nudge(theirs["w"])
        self.publisher.publish(theirs)
        wait_for(lambda: self.subscriber.outdated)
        self.assertEqual(self.subscriber.pull(ours, timeout=0).version, 1)
        self.assertSame(ours, theirs)

    def test_a_worker_may_listen_after_it_has_subscribed(self):
        self.both()
        node = self.subscriber._node
        implied = f"127.0.0.1:{node.address.rpartition(':')[2]}"
        self.assertRaisesRegex(OSError, "in use", node.listen, self.address)
        self.open().connect(implied)
        address = node.listen(LOOPBACK)
        self.assertRaisesRegex(gpuwire.PeerError, "refused", self.open().connect, implied)
        self.assertEqual(self.open().connect(address).info.address, address)
        self.sync({"w": random(8)}, {"w": random(8)})

    def test_a_worker_may_listen_on_its_relay_port_though_it_advertises_another(self):
        before = listening_ports()
        node = self.subscribe(advertise="127.0.0.1:1")._node
        (port,) = listening_ports() - before
        self.assertEqual(node.listen(f"127.0.0.1:{port}"), "127.0.0.1:1")
        self.open().connect(f"127.0.0.1:{port}")


class Deltas(Weights):
    def test_only_what_changed_is_fetched(self):
        for snapshot in "device", "host":
            self.both(snapshot=snapshot)
            theirs = {"w": random(2048, 2048), "norm": random(256)}
            ours, size = blank(theirs), theirs["w"].nbytes + 512
            self.assertEqual(self.sync(theirs, ours), size)
            nudge(theirs["w"])
            self.assertLess(self.sync(theirs, ours), size / 100)
            changed = torch.rand(2048, 2048, device=DEVICE) < 0.01
            theirs["w"][changed] = random(2048, 2048)[changed]
            theirs["norm"] += 1
            self.assertLess(self.sync(theirs, ours), size / 50)
            self.assertSame(ours, theirs)
            theirs["w"] += 1
            self.assertEqual(self.sync(theirs, ours), size)
            self.assertSame(ours, theirs)
            self.publisher.close()

    def test_a_worker_that_missed_versions_catches_up(self):
        self.both()
        theirs = {"w": random(512, 512)}
        ours, size = blank(theirs), theirs["w"].nbytes
        self.sync(theirs, ours)
        for missed, least, most in (3, 0, size / 20), (40, size, size):
            for _ in range(missed):
                nudge(theirs["w"])
                version = self.publisher.publish(theirs)
            self.assertTrue(least <= self.subscriber.pull(ours, version=version).nbytes <= most)
            self.assertEqual(self.subscriber.pull(ours, version=1), gpuwire.Update(version, 0, 0))
            self.assertSame(ours, theirs)

    def test_touched_tensors_are_fetched_again(self):
        self.both()
        theirs = {"touched": random(64, 64), "left": random(512, 512)}
        ours = blank(theirs)
        self.sync(theirs, ours)
        ours["touched"][5, 3] *= -1
        ours["touched"][9, 3] *= -1
        self.assertEqual(self.subscriber.pull(ours, timeout=LIMIT_S), gpuwire.Update(1, 8192, 0))
        ours["touched"].zero_()
        nudge(theirs["left"])
        self.assertLess(self.sync(theirs, ours), 20_000)
        self.assertSame(ours, theirs)

    def test_a_worker_reads_just_its_rows_and_columns(self):
        self.both()
        theirs = {name: random(1024, 1024) for name in ("q", "k", "o")}
        fused, columns = random(512, 1024), random(1024, 256)
        ours = {
            "q": Shard(fused[:256], (256, 0)),
            "k": [Shard(fused[256:384], (0, 0)), Shard(fused[384:], (512, 0), (1024, 1024))],
            "o": Shard(columns, (0, 768)),
        }
        size = fused.nbytes + columns.nbytes
        self.assertEqual(self.sync(theirs, ours), size)
        for tensor in theirs.values():
            nudge(tensor)
        self.assertLess(self.sync(theirs, ours), size / 100)
        rows = torch.cat([theirs["q"][256:512], theirs["k"][:128], theirs["k"][512:640]])
        self.assertSame({"fused": fused, "o": columns}, {"fused": rows, "o": theirs["o"][:, 768:]})


class Relays(Weights):
    def test_workers_that_start_at_any_time_get_it_all_through_small_buffers(self):
        publisher, theirs = self.trainer.publisher("policy"), {"w": random(4096, 4096)}
        nodes = [self.open(transport="tcp", lanes=1) for _ in range(3)]
        workers = [node.subscribe(self.address, "policy", buffer_bytes=1 << 20) for node in nodes]
        copies = [blank(theirs) for _ in workers]

        async def pull(index, ahead):
            while index and nodes[index - 1].counters().nbytes < ahead[index - 1]:
                await asyncio.sleep(0.001)
            return await workers[index].pull_async(copies[index], timeout=LIMIT_S)

        async def pull_all(lead):
            ahead = [node.counters().nbytes + lead for node in nodes]
            return await asyncio.gather(*(pull(index, ahead) for index in range(3)))

        relayed = 0
        for lead in 0, 1 << 20, 8 << 20:
            theirs["w"].normal_()
            publisher.publish(theirs)
            relayed += sum(update.nbytes_relayed for update in asyncio.run(pull_all(lead)))
            for ours in copies:
                self.assertSame(ours, theirs)
        self.assertGreater(relayed, 0)

    def test_a_relay_that_is_stopped_or_killed_is_passed_by(self):
        publisher, theirs = self.trainer.publisher("policy"), {"w": random(9999).view(torch.uint8)}
        for ending in signal.SIGSTOP, signal.SIGKILL:
            theirs["w"] += 1
            publisher.publish(theirs)
            relay = self.script(f"""
                subscriber = gpuwire.Node(transport="tcp").subscribe({self.address!r}, "policy")
                print(subscriber.pull({{"w": bytearray(19998)}}).version)
                sys.stdin.read()
            """)
            self.assertTrue(relay.stdout.readline())
            relay.send_signal(ending)
            os.waitid(os.P_PID, relay.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            with self.subscribe(transport="tcp") as subscriber:
                ours = blank(theirs)
                self.assertEqual(subscriber.pull(ours, timeout=LIMIT_S).nbytes_relayed, 0)
            self.assertSame(ours, theirs)

    def test_a_second_worker_reads_from_the_first(self):
        self.both()
        workers = [(self.subscribe(transport="tcp"), {"w": random(700, 700)}) for _ in range(2)]
        theirs = {"w": random(700, 700)}
        for _ in range(2):
            nudge(theirs["w"])
            self.publisher.publish(theirs)
            first, second = (subscriber.pull(ours) for subscriber, ours in workers)
            self.assertEqual(first.nbytes_relayed, 0)
            self.assertEqual(second.nbytes_relayed, second.nbytes)
            self.assertSame(workers[1][1], theirs)


def save(path, tensors, **header):
    """Writes a safetensors file. `header` overrides fields of each entry."""
    names = {torch.bfloat16: "BF16", torch.float32: "F32", torch.int64: "I64"}
    entries, data = {"__metadata__": {"format": "pt"}}, b""
    for name, tensor in tensors.items():
        raw = bits(tensor).numpy().tobytes()
        place = [len(data), len(data) + len(raw)]
        entries[name] = {
            "dtype": names[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": place,
        } | header
        data += raw
    text = json.dumps(entries).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


OVERLAY_ON_TMPFS = """mkdir t && mount -t tmpfs none t && cd t && mkdir lower upper work merged &&
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none merged || exit 77
cp ../model.safetensors merged && cd merged && exec "$@"
"""
WRITE_THROUGH_A_MAPPING = """
import gpuwire, mmap, numpy, time
with open("model.safetensors", "r+b") as file, gpuwire.Node() as node:
    mapped, ours = mmap.mmap(file.fileno(), 0), numpy.zeros(64, "float32")
    mapped[-1] = mapped[-1]
    address = node.listen("127.0.0.1:0")
    node.publisher("model").publish("model.safetensors")
    time.sleep(0.02)  # a clock tick
    mapped[-1] ^= 1
    try:
        gpuwire.Node().subscribe(address, "model", relay=False).pull({"w": ours})
        print("whole" if (ours == 1).all() else "mixed")
    except gpuwire.VerifyError:
        print("refused")
"""


class Checkpoints(Weights):
    def setUp(self):
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.theirs = {
            "a": random(300, 301),
            "b": random(7, dtype=torch.float32),
            "é": torch.tensor(3),
        }
        self.both()

    def save_sharded(self):
        files = {
            name: f"model-{n:05}-of-00003.safetensors" for n, name in enumerate(self.theirs, 1)
        }
        for name, file in files.items():
            save(self.folder / file, {name: self.theirs[name]})
        index = self.folder / "model.safetensors.index.json"
        index.write_text(json.dumps({"weight_map": files}, indent=1), "utf-8-sig")
        return index

    def test_a_file_an_index_or_a_folder_is_published(self):
        index = self.save_sharded()
        for path in save(self.folder / "whole.bin", self.theirs), str(index), self.folder:
            ours = blank(self.theirs)
            self.sync(path, ours)
            self.assertSame(ours, self.theirs)
        index.unlink()
        columns = random(300, 100)
        self.assertEqual(self.sync(self.folder, {"a": Shard(columns, (0, 9))}), columns.nbytes)
        self.assertSame({"a": columns}, {"a": self.theirs["a"][:, 9:109]})
        self.sync({"a": columns + 1}, {"a": columns})

    def test_a_damaged_file_is_refused_with_the_cause(self):
        path = self.folder / "model.safetensors"
        whole = save(path, self.theirs).read_bytes()
        for content, cause in (
            (whole[:-1], "cut short: it has 180635 bytes of tensors, and its header lists 180636"),
            (whole[:50], "cut short, within its header"),
            (b"", "cut short: it has 0 bytes"),
            (whole + b"\0", "damaged: it has 180637"),
            (whole[:20] + b"\xff" + whole[21:], "damaged header"),
            (b"PK\3\4" + b"\x08" * 99, "torch.save"),
            (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
            (save(path, self.theirs, dtype="Q4").read_bytes(), 'tensor "a": its dtype'),
            (save(path, self.theirs, shape=[2**62, 4]).read_bytes(), "does not fit"),
            (
                save(path, {"a\x1b": random(2)}, data_offsets=[2, 6]).read_bytes(),
                r'"a\\x1b": it does not start',
            ),
        ):
            path.write_bytes(content)
            with self.assertRaisesRegex(gpuwire.ArgumentError, f"model.safetensors .*{cause}"):
                self.publisher.publish(self.folder)
        path.unlink()
        index = self.save_sharded()
        (self.folder / "model-00002-of-00003.safetensors").unlink()
        with self.assertRaisesRegex(gpuwire.NotFoundError, "cannot open .*00002-of"):
            self.publisher.publish(self.folder)
        index.unlink()
        with self.assertRaisesRegex(gpuwire.ArgumentError, "one of 3 files, and its folder has 2"):
            self.publisher.publish(self.folder)

    def test_a_file_that_is_changed_fails_the_pull_unless_it_is_replaced(self):
        path, ours = self.folder / "model.safetensors", blank(self.theirs)
        for size in 1000, None:
            os.utime(save(path, self.theirs), (1, 1))
            self.publisher.publish(path)
            wait_for(lambda: time.time() > path.stat().st_ctime + 0.02)  # a clock tick later
            with path.open("r+b") as file:
                file.truncate(size) if size else file.write(file.read(1))
            os.utime(path, (1, 1))
            with self.assertRaisesRegex(gpuwire.VerifyError, "model.safetensors has been changed"):
                self.subscriber.pull(ours, timeout=LIMIT_S)
            self.assertIsNone(self.subscriber.version)
        self.publisher.publish(save(path, self.theirs))
        save(self.folder / "next", ours).replace(path)
        self.subscriber.pull(ours, timeout=LIMIT_S)
        self.assertSame(ours, self.theirs)

    def write_through_a_mapping(self, *prefix):
        save(self.folder / "model.safetensors", {"w": torch.ones(64)})
        command = [*prefix, sys.executable, "-c", WRITE_THROUGH_A_MAPPING]
        env = os.environ | {"GPUWIRE_KEY": "a key for this test"}
        done = subprocess.run(
            command, cwd=self.folder, env=env, capture_output=True, text=True, check=False
        )
        if done.returncode == 77 or done.stderr.startswith("unshare:"):
            self.skipTest("this user may not mount an overlay")
        self.assertIn(done.stdout.strip(), ("whole", "refused"), done.stderr)

    def test_a_write_through_a_mapping_reaches_no_worker(self):
        self.write_through_a_mapping()

    def test_a_write_through_a_mapping_of_an_overlay_on_tmpfs_reaches_no_worker(self):
        self.write_through_a_mapping("unshare", "-rm", "sh", "-c", OVERLAY_ON_TMPFS, "sh")

    def test_what_an_earlier_save_left_behind_is_not_served(self):
        self.save_sharded()
        later = {"a": self.theirs["a"] + 1}
        save(self.folder / "model.safetensors", later)
        with self.assertRaisesRegex(gpuwire.ArgumentError, "two checkpoints"):
            self.publisher.publish(self.folder)
        for shard in self.folder.glob("*-of-*"):
            shard.unlink()
        ours = blank(later)
        self.sync(self.folder, ours)
        self.assertSame(ours, later)

    def test_the_command_serves_until_its_workers_have_pulled(self):
        self.save_sharded()
        command = Path(gpuwire.__file__).parent / "bin/gpuwire"
        server = self.start(
            command, "publish", self.folder, "-a", LOOPBACK, "--workers=1", "--json"
        )
        started, ours = json.loads(server.stdout.readline()), blank(self.theirs)
        self.assertEqual((started["tensors"], started["bytes"]), (3, 180636))
        self.open().subscribe(started["address"], "model").pull(ours, timeout=LIMIT_S)
        self.assertSame(ours, self.theirs)
        self.assertEqual(server.wait(LIMIT_S), 0)


if __name__ == "__main__":
    unittest.main()
