# SPDX-License-Identifier: Apache-2.0
"""The three protocols and streams, with no framework. The GPU is the stand-in, or a real one."""

import array
import ctypes
import mmap
import threading
import unittest
import weakref
from ctypes import byref, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace

from support import LIMIT_S, Case, noise

import gpuwire

CPU, CUDA, ROCM, EXTENSION = 1, 2, 10, 12
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Managed(ctypes.Structure):
    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("owner", c_void_p * 2), ("flags", c_uint64)),
        *(("data", c_void_p), ("device", c_int32 * 2), ("dimensions", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", c_void_p), ("strides", c_void_p), ("offset", c_uint64)),
    )


class Packed:
    """Bytes of a Buffer, from its ninth, by DLPack alone."""

    def __init__(self, buffer, device=CPU, stride=1, legacy=False, **fields):
        self.buffer, self.legacy, self.exports = buffer, legacy, 0
        self.sizes = (c_int64 * 2)((buffer.nbytes - 8) // stride, stride)
        shape = ctypes.addressof(self.sizes)
        plain = {"major": 1, "dimensions": 1, "code": 1, "bits": 8, "lanes": 1, "offset": 8}
        where = {"data": buffer.address, "device": (device, 0), "shape": shape}
        self.managed = Managed(**{**plain, **where, "strides": shape + 8, **fields})

    def __dlpack__(self, **options):
        if self.legacy and options:
            raise TypeError("unexpected keyword")
        self.exports += 1
        if self.legacy:
            return new_capsule(byref(self.managed, Managed.data.offset), b"dltensor", None)
        return new_capsule(byref(self.managed), b"dltensor_versioned", None)


class Host(Case):
    def setUp(self):
        self.pair()

    def test_buffers_of_the_standard_library(self):
        remote = self.offer(noise(64))
        view = memoryview(bytearray(80))[8:72]
        for near in (array.array("d", [0] * 8), mmap.mmap(-1, 64), (c_int32 * 4 * 4)(), view):
            remote.get(near).wait()
            self.assertEqual(bytes(near), noise(64))
        self.assertEqual(view.obj[:8] + view.obj[72:], bytes(16))

    def test_read_only_memory_is_never_written(self):
        remote, data = self.offer(noise(8)), bytearray(8)
        flagged = Packed(gpuwire.Buffer(16, "host"), flags=1)
        for near in (bytes(8), memoryview(data).toreadonly(), flagged):
            self.assertTrue(self.node.register(near).readonly)
            self.assertRaisesRegex(gpuwire.AccessError, "read-only", remote.get, near)
            self.assertRaises(gpuwire.AccessError, self.node.expose, "x", near, "rw")
        self.assertRaises(gpuwire.AccessError, remote.get, self.node.register(data, readonly=True))
        self.assertEqual(data, bytes(8))

    def test_dlpack_old_and_new(self):
        remote = self.offer(noise(56))
        for options in ({}, {"legacy": True}, {"strides": None}):
            buffer = gpuwire.Buffer(64, "host")
            remote.get(Packed(buffer, **options)).wait()
            self.assertEqual(buffer.read(), bytes(8) + noise(56))

    def test_what_cannot_be_moved_is_refused_with_the_reason(self):
        buffer = gpuwire.Buffer(64, "host")
        for memory, cause in (
            (memoryview(bytes(8))[::-1], r"not contiguous.*\(8,\).*\(-1,\)"),
            (Packed(buffer, stride=2), "not contiguous"),
            (Packed(buffer, flags=2), "only a copy"),
            (Packed(buffer, major=2), "version"),
            (Packed(buffer, bits=4), "4 bits"),
            (Packed(buffer, CUDA), "no runtime"),
            (SimpleNamespace(__dlpack__=lambda **_: None), "capsule"),
            ((ctypes.py_object * 2)(), "references"),
            (b"", "length of 0"),
        ):
            self.assertRaisesRegex(gpuwire.ArgumentError, cause, self.node.register, memory)
        self.assertRaisesRegex(TypeError, "type list has no DLPack", self.node.register, [1])
        self.assertRaises(gpuwire.Error, self.node.register, gpuwire.Pointer(8, 8))

    def test_a_pointer_keeps_its_owner(self):
        buffer = gpuwire.Buffer(8, "host")
        buffer.write(b"abcd", 4)
        self.assertRaisesRegex(ValueError, "outside", buffer.write, b"abcd", 5)
        self.assertRaisesRegex(ValueError, "outside", buffer.read, -1)
        remote = self.offer(gpuwire.Pointer(buffer.address + 4, 4, owner=buffer))
        alive, found = weakref.ref(buffer), bytearray(4)
        del buffer
        remote.get(found).wait()
        self.assertEqual((found, alive().read(5, 2)), (b"abcd", b"bc"))


class Vendors(Case):
    def test_each_vendor_that_is_here_moves_dlpack_after_the_default_stream(self):
        kinds = {"cuda": CUDA, "rocm": ROCM, "dcu": ROCM, "mlu": EXTENSION}
        cards = gpuwire.devices()[1:]
        if not cards:
            self.skipTest("there is no accelerator")
        self.pair()
        for card in cards:
            near, far = gpuwire.Buffer(4104, card.device), gpuwire.Buffer(4096, card.device)
            near.write(noise(4096), 8)
            packed = Packed(near, kinds[card.device.partition(":")[0]])
            region, remote = self.node.register(packed, device=card.device), self.offer(far)
            remote.put(region, before=gpuwire.CURRENT).wait()
            self.assertEqual((far.read(), region.device), (noise(4096), card.device))
            self.assertEqual(packed.exports, 3)
            self.assertLessEqual(gpuwire.device_usage(card.device).free_bytes, card.total_bytes)
            self.assertRaisesRegex(
                ValueError, "not on host", self.node.register, far, device="host"
            )


@unittest.skipUnless(gpuwire.devices("cuda"), "there is no CUDA device")
class Streams(Case):
    def cuda(self, name, *arguments, expected=0):
        self.assertEqual(getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments), expected)

    def setUp(self):
        self.pair()
        self.near, self.far = gpuwire.Buffer(4096, "cuda"), gpuwire.Buffer(4096, "cuda")
        self.remote = self.offer(self.far)
        context, self.stream = c_void_p(), c_void_p()
        self.cuda("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.cuda("cuCtxPushCurrent_v2", context)
        self.addCleanup(self.cuda, "cuCtxPopCurrent_v2", byref(context))
        self.cuda("cuStreamCreateWithPriority", byref(self.stream), 1, 0)
        self.interface = {"shape": (1024,), "typestr": "<f4", "version": 3}
        self.interface.update(data=(self.near.address, False), stream=None)
        self.array = SimpleNamespace(__cuda_array_interface__=self.interface)
        self.region = self.node.register(self.array)

    def fill_later(self, value):
        """Gives the function that lets the stream go on."""
        go = threading.Event()
        self.addCleanup(go.set)
        self.stall = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: go.wait(LIMIT_S) and None)
        self.cuda("cuLaunchHostFunc", self.stream, self.stall, None)
        self.cuda(
            "cuMemsetD8Async", c_uint64(self.near.address), value, c_uint64(4096), self.stream
        )
        return go.set

    def test_a_put_follows_a_stream_in_every_form(self):
        handle = self.stream.value
        forms = (
            handle,
            gpuwire.Stream(handle, "cuda:0"),
            SimpleNamespace(cuda_stream=handle, device_index=0),
            SimpleNamespace(ptr=handle, device_id=-1),
            SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
            gpuwire.CURRENT,
        )
        for value, after in enumerate(forms, 1):
            self.interface["stream"] = handle if after is gpuwire.CURRENT else None
            go = self.fill_later(value)
            request = self.remote.put(self.region, after=after)
            self.assertRaises(gpuwire.PendingError, request.wait, 0.02)
            go()
            request.wait()
            self.assertEqual(self.far.read(), bytes([value]) * 4096)

    def test_the_current_stream_is_the_default_everywhere(self):
        listed = self.remote.prepare(self.region)
        layout = self.peer.layout([self.region], [self.remote], 4096)
        back = self.owner.next_event().peer
        self.interface["stream"] = self.stream.value
        go = self.fill_later(9)
        self.region.expose("late")
        requests = [self.remote.put(self.region), listed.put(), layout.put([0], [0])]
        requests.append(self.peer.notify(after=self.stream.value))
        self.assertRaises(gpuwire.DeadlineError, back.lookup, "late", timeout=0.05)
        self.assertFalse(any(request.done() for request in requests))
        self.peer.notify(after=None).wait()
        go()
        for request in requests:
            request.wait()
        self.assertEqual((back.lookup("late").device, self.far.read(0, 1)), ("cuda:0", b"\x09"))

    def test_a_layout_follows_the_stream_of_each_of_its_arrays(self):
        self.spare = gpuwire.Buffer(4096, "cuda")  # freeing it would wait for the stalled stream
        interface = {**self.interface, "data": (self.spare.address, False)}
        first = SimpleNamespace(__cuda_array_interface__=interface)
        remotes = [self.offer(bytearray(4096)), self.remote]
        layout = self.peer.layout([first, self.array], remotes, 4096)
        self.interface["stream"] = self.stream.value
        go = self.fill_later(3)
        request = layout.put([0], [0])
        self.assertRaises(gpuwire.PendingError, request.wait, 0.05)
        interface["stream"] = 1
        both = layout.put([0], [0])
        self.assertRaises(gpuwire.PendingError, both.wait, 0.05)
        with self.assertRaisesRegex(gpuwire.ArgumentError, "current streams"):
            layout.put([0], [0], before=gpuwire.CURRENT)
        go()
        request.wait()
        both.wait()
        self.assertEqual(self.far.read(), b"\3" * 4096)

    def test_a_stream_waits_for_a_transfer(self):
        request = self.stalled().get(self.near, before=self.stream.value)
        self.cuda("cuStreamQuery", self.stream, expected=600)
        self.resume()
        self.cuda("cuStreamSynchronize", self.stream)
        self.assertEqual(self.near.read(), b"\7" * 4096)
        request.wait()

    def test_the_interface_is_honoured(self):
        self.interface["data"] = (self.near.address, True)
        self.assertRaises(gpuwire.AccessError, self.remote.get, self.array)
        self.near.write(noise(4096))
        self.interface.update(shape=(512,), strides=(8,), typestr="|u1")
        self.offer(far := bytearray(512)).put(self.array).wait()
        self.assertEqual(far, noise(4096)[::8])
        self.assertRaisesRegex(ValueError, "not contiguous", self.node.register, self.array)
