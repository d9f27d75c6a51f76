# SPDX-License-Identifier: Apache-2.0
"""The tensor transport on a Ray cluster of two hosts. Tensors are on the GPU if there is one.

With GPUWIRE_TEST_ONE_HOST=1 it needs no namespaces: both of Ray's nodes are on loopback.
"""

import gc
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import unittest
import weakref
import zlib
from pathlib import Path

# Ray reads these on import. The timeout is long enough for a healthy transfer on a busy machine.
os.environ["RAY_rdt_fetch_fail_timeout_milliseconds"] = "20000"
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)

import ray
import torch
from ray.experimental import internal_kv
from second_host import HERE, LIMIT_S, THERE, kill, second_host, start, wait_for

import gpuwire
from gpuwire.integrations.ray import register

SOURCE = Path(__file__).resolve().parents[3]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
GPUS = int(DEVICE == "cuda")  # of each Ray node: the same one
if ONE_HOST := bool(os.environ.get("GPUWIRE_TEST_ONE_HOST")):
    HERE, THERE = "127.0.0.2", "127.0.0.3"  # Ray swaps 127.0.0.1 for an outside address
ADDRESS = f"{HERE}:6379"

register()


def start_node(name, address, prefix, *options):
    """Each host has its own home folder."""
    (home := folder / name).mkdir()
    env = os.environ | {"HOME": str(home)}
    command = [*prefix, sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *options]
    command += [f"--node-ip-address={address}", f'--resources={{"{name}": 100}}', "--num-cpus=1"]
    command += ["--object-store-memory=100000000", "--disable-usage-stats", f"--num-gpus={GPUS}"]
    with open(log := folder / f"{name}.log", "w") as output:
        node = start(command, env=env, stdout=output, stderr=subprocess.STDOUT)
    unittest.addModuleCleanup(kill, node)
    wait_for(lambda: node.poll() is not None or "runtime started" in log.read_text(), name)
    assert node.poll() is None, log.read_text()


def setUpModule():
    global folder
    os.environ.pop("GPUWIRE_KEY", None)
    folder = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))
    if ONE_HOST:
        enter = ["env", "GPUWIRE_TRANSPORT=tcp"]
    else:
        enter = unittest.enterModuleContext(second_host())
    head = ["--head", "--include-dashboard=false", f"--temp-dir={folder}/ray"]
    start_node("here", HERE, [], *head)
    start_node("there", THERE, enter, f"--address={ADDRESS}")
    unittest.addModuleCleanup(ray.shutdown)
    ray.init(ADDRESS, _node_ip_address=HERE, log_to_driver=False)


def samples():
    generator = torch.Generator().manual_seed(1)
    noise = torch.randint(256, (6, 8, 160), dtype=torch.uint8, generator=generator).to(DEVICE)
    cube = torch.randn(4, 5, 6, 7, generator=generator).to(DEVICE)
    waves = torch.randn(9, dtype=torch.complex64, generator=generator).to(DEVICE)
    dtypes = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    named = {str(each): each for each in dtypes if not re.search("qu?int|bool", str(each))}
    return {
        **{name: noise.view(dtype) for name, dtype in named.items()},
        **{f"strided {name}": noise.view(dtype)[:, ::2] for name, dtype in named.items()},
        "bool": noise > 99,
        "transposed": cube.transpose(0, 3),
        "sliced": cube[1:, ::2, :, 3],
        "channels last": cube.contiguous(memory_format=torch.channels_last),
        "expanded": cube[0, 0, :1].expand(5, 7),
        "offset": cube[2],
        "conjugate": waves.conj(),
        "negated": waves.conj().imag,
        "scalar": cube[0, 0, 0, 1],
        "empty": cube[:, :0],
        "with gradient": cube.clone().requires_grad_() * 2,
        "parameter": torch.nn.Parameter(cube),
        "large": torch.arange(2**23, device=DEVICE),
        "in host memory": torch.arange(99),
    }


def fingerprint(tensor):
    values = tensor.detach().resolve_conj().resolve_neg().unsqueeze(-1)
    data = values.view(torch.uint8).cpu().numpy().tobytes() if values.numel() else b""
    return tuple(tensor.shape), str(tensor.dtype), tensor.device.type, zlib.crc32(data)


def fingerprints(tensors):
    return {name: fingerprint(tensor) for name, tensor in tensors.items()}


@ray.remote(num_cpus=0, num_gpus=GPUS / 32)
class Worker:
    def __init__(self, registers=False):
        if registers:
            register()

    @ray.method(tensor_transport="gpuwire")
    def send(self, make):
        return make()

    def apply(self, call, *values):
        return call(*values)

    @ray.method(tensor_transport="gpuwire")
    def send_watched(self):
        """The storage lives for as long as any tensor or region has it."""
        tensor = torch.ones(1024, 2, device=DEVICE)
        self.storage = weakref.ref(tensor.untyped_storage())
        return tensor, tensor.t()

    @ray.method(tensor_transport="gpuwire")
    def send_weight(self):
        self.model = torch.nn.Linear(10, 1, device=DEVICE)
        self.model.weight.data.copy_(ten())
        return self.model.weight.data

    def move_model(self):
        self.model.double()

    def holds_watched(self):
        gc.collect()
        return self.storage() is not None


def worker(host, *arguments, **options):
    return Worker.options(resources={host: 1}, **options).remote(*arguments)


def get(ref):
    return ray.get(ref, timeout=LIMIT_S)


def logs():
    files = [path for path in folder.rglob("*") if path.is_file()]
    return b"".join(path.read_bytes() for path in files)


def ten():
    return torch.arange(10, device=DEVICE)


def total(tensor):
    assert tensor.device.type == DEVICE
    return int(tensor.sum())


class Transport(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.source, cls.near, cls.far = worker("here"), worker("here"), worker("there")

    def test_any_type_and_strides(self):
        ref, expected = self.source.send.remote(samples), fingerprints(samples())
        self.assertEqual(get(self.near.apply.remote(fingerprints, ref)), expected)
        self.assertEqual(get(self.far.apply.remote(fingerprints, ref)), expected)
        self.assertEqual(fingerprints(get(ref)), expected)
        self.assertIn(b"go over tcp", logs())

    def test_many_tensors_and_none(self):
        ref = self.far.send.remote(
            lambda: [torch.full((3,), n, device=DEVICE) for n in range(5000)]
        )
        self.assertEqual(torch.stack(get(ref))[:, 2].tolist(), list(range(5000)))
        self.assertEqual(get(self.near.apply.remote(str, self.far.send.remote(lambda: 7))), "7")

    @unittest.skipUnless(GPUS, "it needs a GPU")
    def test_a_tensor_that_a_kernel_is_still_writing(self):
        def late():
            values, tensor = ten(), torch.zeros_like(ten())
            torch.cuda._sleep(2_000_000_000)  # a second or so
            return tensor.copy_(values)

        for receiver in self.near, self.far:
            self.assertEqual(get(receiver.apply.remote(total, self.source.send.remote(ten))), 45)
            self.assertEqual(get(receiver.apply.remote(total, self.source.send.remote(late))), 45)

    def test_put_and_a_borrowed_reference(self):
        ref = ray.put(ten(), _tensor_transport="gpuwire")
        self.assertEqual(get(self.far.apply.remote(total, ref)), 45)
        self.assertEqual(get(self.far.apply.remote(lambda refs: total(get(refs[0])), [ref])), 45)

    def test_target_buffers(self):
        ref, target = self.far.send.remote(ten), torch.zeros_like(ten())
        ray.experimental.set_target_for_ref(ref, [target])
        self.assertIs(get(ref), target)
        self.assertEqual(total(target), 45)

    def test_an_object_outlasts_a_move_of_its_model(self):
        ref = self.source.send_weight.remote()
        get(self.source.move_model.remote())
        self.assertEqual(get(self.far.apply.remote(total, ref)), 45)

    def test_dropping_the_reference_frees_the_memory(self):
        ref = self.source.send_watched.remote()
        for receiver in self.near, self.far:
            self.assertEqual(get(receiver.apply.remote(lambda pair: total(pair[1]), ref)), 2048)
        self.assertTrue(get(self.source.holds_watched.remote()))
        del ref
        wait_for(lambda: not get(self.source.holds_watched.remote()), "the memory")

    def test_a_sparse_tensor_is_refused(self):
        ref = self.source.send.remote(lambda: torch.eye(3).to_sparse())
        for each in self.far.apply.remote(total, ref), ref:
            self.assertRaisesRegex(TypeError, "cannot send a sparse", get, each)
        self.assertEqual(total(get(self.source.send.remote(ten))), 45)

    def test_the_key_is_needed_and_in_no_file(self):
        ref = self.far.send.remote(ten)
        self.assertEqual(total(get(ref)), 45)
        key = internal_kv._internal_kv_get("key", namespace="gpuwire")
        self.assertNotIn(key[-32:], logs())
        self.assertEqual(list(folder.glob("*/.config/gpuwire")), [])
        manager = ray._private.worker.global_worker.rdt_manager
        address = manager.get_rdt_metadata(ref.hex()).tensor_transport_meta.address
        with gpuwire.Node(key=secrets.token_hex(16)) as node:
            self.assertRaises(gpuwire.AccessError, node.connect, address)

    def test_the_operators_key_is_used_and_a_mismatch_is_named(self):
        def keyed(host, key):
            actor = worker(host)
            get(actor.apply.remote(lambda: os.environ.update(GPUWIRE_KEY=key)))
            return actor

        key = secrets.token_hex(16)
        source, same, other = keyed("here", key), keyed("there", key), keyed("there", key[::-1])
        ref = source.send.remote(ten)
        self.assertEqual(get(same.apply.remote(total, ref)), 45)
        for receiver, state in (other, "set"), (self.far, "not set"):
            with self.assertRaisesRegex(ray.exceptions.RayError, f"GPUWIRE_KEY is {state} here"):
                get(receiver.apply.remote(total, ref))
        self.assertRaisesRegex(gpuwire.AccessError, "the driver the same value", get, ref)

    def test_a_dead_source_is_an_error_and_a_restarted_one_serves(self):
        source = worker("there", True, max_restarts=1, max_task_retries=-1)
        ref, pid = source.send.remote(ten), get(source.apply.remote(os.getpid))
        self.assertEqual(get(self.near.apply.remote(total, ref)), 45)
        os.kill(pid, signal.SIGKILL)
        self.assertNotEqual(get(source.apply.remote(os.getpid)), pid)
        for receiver in self.near, self.far:  # one has a connection, and one has none
            with self.assertRaisesRegex(ray.exceptions.RayError, "gpuwire could not fetch"):
                get(receiver.apply.remote(total, ref))
        self.assertRaisesRegex(gpuwire.PeerError, "could not fetch", get, ref)
        self.assertEqual(get(self.near.apply.remote(total, source.send.remote(ten))), 45)

    def test_a_killed_receiver_leaks_nothing(self):
        ref, receiver = self.source.send_watched.remote(), worker("here")
        self.assertEqual(get(receiver.apply.remote(len, ref)), 2)
        os.kill(pid := get(receiver.apply.remote(os.getpid)), signal.SIGSTOP)
        pending = receiver.apply.remote(len, ref)
        os.kill(pid, signal.SIGKILL)
        self.assertRaises(ray.exceptions.RayActorError, get, pending)
        del ref, pending
        wait_for(lambda: not get(self.source.holds_watched.remote()), "the memory")

    def test_a_stalled_source_times_out_and_both_actors_live(self):
        ref, second = self.source.send.remote(ten), self.source.send.remote(ten)
        pid = get(self.source.apply.remote(os.getpid))
        self.assertEqual(get(self.far.apply.remote(total, ref)), 45)
        receiver = worker("here")
        get(receiver.apply.remote(int))
        os.kill(pid, signal.SIGSTOP)
        try:
            self.assertRaises(ray.exceptions.GetTimeoutError, ray.get, ref, timeout=1)
            running, queued = (receiver.apply.remote(total, each) for each in (ref, second))
            self.assertRaisesRegex(Exception, "could not fetch|may have failed", get, running)
            self.assertRaisesRegex(ray.exceptions.RayError, "Ray aborted", get, queued)
            self.assertEqual(get(receiver.apply.remote(total, self.far.send.remote(ten))), 45)
        finally:
            os.kill(pid, signal.SIGCONT)
        self.assertEqual(total(get(ref)), 45)
        self.assertEqual(get(receiver.apply.remote(total, self.source.send.remote(ten))), 45)

    def test_the_manual(self):
        (code,) = re.findall(r"```python\n(.*?)```", (SOURCE / "docs/ray.md").read_text(), re.S)
        env = os.environ | {"RAY_ADDRESS": ADDRESS}
        subprocess.run([sys.executable, "-c", code], env=env, check=True, timeout=LIMIT_S)


class NextCluster(unittest.TestCase):
    def test_a_driver_takes_the_key_of_its_new_cluster(self):
        self.assertEqual(total(get((first := worker("there")).send.remote(ten))), 45)
        del first
        ray.shutdown()
        self.addCleanup(ray.init, ADDRESS, _node_ip_address=HERE, log_to_driver=False)
        self.addCleanup(ray.shutdown)
        options = {"include_dashboard": False, "object_store_memory": 10**8, "num_cpus": 1}
        options["num_gpus"] = GPUS
        ray.init("local", _node_ip_address=HERE, _temp_dir=f"{folder}/next", **options)
        second = Worker.remote()
        self.assertEqual(total(get(second.send.remote(ten))), 45)


if __name__ == "__main__":
    unittest.main()
