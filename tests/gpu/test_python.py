# SPDX-License-Identifier: Apache-2.0
"""The Python package with PyTorch, CuPy and JAX on a real GPU.

usage: test_python.py [UNITTEST_OPTION...]

gpuwire must be installed, or on PYTHONPATH. Exits with 77 where there is no GPU.
"""

import os
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import framework_cases  # noqa: E402
import in_place_cases  # noqa: E402
import model_cases  # noqa: E402

import gpuwire  # noqa: E402

LONG_KERNEL_CYCLES = 400_000_000  # a fifth of a second or so
SIZE = 1 << 20


class PyTorchModels(model_cases.ModelCases):
    device = "cuda"


class PyTorchInPlace(in_place_cases.InPlaceCases):
    device = "cuda"


class PyTorch(framework_cases.TorchCases):
    device = "cuda"

    def fill_late(self, tensor, value):
        """On the current stream. A kernel's first launch would wait for the device to load it."""
        tensor.new_empty(SIZE, device="cuda").fill_(0)
        self.torch.cuda._sleep(1)
        self.torch.cuda.synchronize()
        fresh = tensor.new_full((SIZE,), value, device="cuda")
        self.torch.cuda._sleep(LONG_KERNEL_CYCLES)
        tensor.copy_(fresh, non_blocking=True)

    def test_transfers_follow_the_current_stream(self):
        torch = self.torch
        for transport in ("local", "tcp"):
            self.pair(transport=transport)
            far = self.random(SIZE)
            remote = self.offer(far)
            for near in (self.random(SIZE), self.random(SIZE).cpu().pin_memory()):
                region = self.node.register(near)
                for value, stream in enumerate((torch.cuda.Stream(), torch.cuda.default_stream())):
                    with torch.cuda.stream(stream):
                        self.fill_late(near, value)
                        self.assertFalse(stream.query())
                        remote.put(region).wait()
                    self.assertEqual(far.unique().tolist(), [value])

    def test_no_stream_does_not_wait_and_a_given_one_does(self):
        stream, near, far = self.torch.cuda.Stream(), self.random(SIZE), self.random(SIZE, 2)
        remote, region = self.offer(far), self.node.register(near)
        with self.torch.cuda.stream(stream):
            self.fill_late(near, 5)
        remote.put(region, after=None).wait()
        self.assertFalse(stream.query())
        remote.put(region, after=stream).wait()
        self.assertEqual(far.unique().tolist(), [5])

    def test_notifications_and_lookups_follow_the_current_stream(self):
        stream, near = self.torch.cuda.Stream(), self.random(SIZE)
        region, back = self.node.register(near), self.owner.next_event().peer
        with self.torch.cuda.stream(stream):
            self.fill_late(near, 1)
            self.peer.notify().wait()
            self.assertTrue(stream.query())
            self.fill_late(near, 2)
            region.expose("late")
            back.lookup("late")
            self.assertTrue(stream.query())

    def test_a_notification_follows_a_copy_into_a_pinned_tensor(self):
        snapshot, back = self.random(SIZE).cpu().pin_memory(), self.owner.next_event().peer
        remote, found = self.offer(snapshot), bytearray(SIZE)
        self.fill_late(snapshot, 9)
        back.notify()
        self.node.next_notification(60)
        remote.get(found).wait()
        self.assertEqual(set(found), {9})

    def test_a_kernel_is_loaded_lazily_behind_a_held_stream(self):
        source = """
            import torch
            owner, node, peer = pair(transport=%r)
            owner.expose("w", torch.ones(1 << 24, device="cuda"))
            remote, near = peer.lookup("w"), torch.zeros(1 << 24, device="cuda")
            kernels = (torch.erf, torch.sinh, torch.lgamma)
            with torch.cuda.stream(torch.cuda.Stream()):
                for verify, kernel in zip((False, True, False), kernels):
                    near.zero_()
                    torch.cuda._sleep(10**8)
                    request = remote.get(near, before=gpuwire.CURRENT, verify=verify, timeout=20)
                    found = kernel(near)
                    request.wait()
                    assert torch.equal(found, kernel(torch.ones_like(near)))
        """
        lazy = {**os.environ, "CUDA_MODULE_LOADING": "LAZY"}
        for process in [self.script(source % each, env=lazy) for each in ("local", "tcp")]:
            self.finish(process)

    def test_the_current_stream_waits_for_a_set(self):
        self.pair(transport="tcp")
        far = {name: self.random(16 * SIZE, name) for name in "abc"}
        near = {name: self.torch.zeros_like(tensor) for name, tensor in far.items()}
        self.owner.expose_tensors("set", far)
        request = self.peer.lookup_tensors("set").get(near, before=gpuwire.CURRENT)
        copies = {name: tensor.clone() for name, tensor in near.items()}
        request.wait()
        self.assertTrue(all(self.torch.equal(copies[name], far[name]) for name in far))


class CuPy(framework_cases.ArrayCases):
    library = "cupy"

    def test_transfers_follow_the_current_stream_by_any_protocol(self):
        cupy = self.xp
        source = """extern "C" __global__ void late(int *word, int value, long long cycles) {
            for (long long start = clock64(); clock64() - start < cycles;) continue;
            *word = value;
        }"""
        late = cupy.RawKernel(source, "late")
        near, far = cupy.zeros(1, "int32"), cupy.zeros(1, "int32")

        class Packed:
            __dlpack__ = near.__dlpack__

        class Interfaced:
            __cuda_array_interface__ = property(lambda _: near.__cuda_array_interface__)

        remote = self.offer(far)
        for value, memory in enumerate((near, Packed(), Interfaced()), 1):
            region = self.node.register(memory)
            with cupy.cuda.Stream(non_blocking=True) as stream:
                late((1,), (1,), (near, cupy.int32(value), cupy.int64(LONG_KERNEL_CYCLES)))
                self.assertFalse(stream.done)
                remote.put(region).wait()
            self.assertEqual(far.tolist(), [value])
        remote.put(near, after=cupy.cuda.Stream(), before=cupy.cuda.Stream.null).wait()


class Jax(framework_cases.JaxCases):
    platform = "gpu"


if __name__ == "__main__":
    if not gpuwire.devices("cuda"):
        print("skipped: needs a CUDA GPU")
        sys.exit(77)
    unittest.main(verbosity=2)
