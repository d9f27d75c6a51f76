# SPDX-License-Identifier: Apache-2.0
"""What must hold for NumPy, PyTorch and JAX on any device. Others choose the device."""

import copy
import gc
import importlib
import itertools
import math
import random
import unittest
import warnings
import weakref
from multiprocessing.reduction import ForkingPickler

from support import Case, noise, wait_for

import gpuwire


def need(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        raise unittest.SkipTest(f"there is no {name}") from None


class ArrayCases(Case):
    """For NumPy and CuPy."""

    library = "numpy"

    def setUp(self):
        self.xp = need(self.library)
        self.pair()

    def test_arrays_of_many_types_cross(self):
        xp = self.xp
        for dtype in ("bool", "int8", "uint16", "float16", "float64", "complex64"):
            for shape in ((), (1,), (3, 1, 50)):
                far = xp.asarray(xp.random.rand(*shape) * 100 + 1).astype(dtype)
                near = xp.zeros_like(far)
                with self.owner.expose_tensors("set", {"a": far}):
                    remote = self.peer.lookup_tensors("set")
                    remote.get({"a": near}).wait()
                self.assertEqual(remote.specs["a"], gpuwire.TensorSpec(shape, dtype, far.nbytes))
                self.assertTrue(xp.array_equal(near, far))

    def test_views_move_in_row_major_order(self):
        base = self.xp.zeros((6, 8), "uint8")
        remote = self.offer(noise(16))
        remote.get(base[2:4]).wait()
        self.assertEqual(base.tobytes(), bytes(16) + noise(16) + bytes(16))
        for view in (base[::3], base[:2].T, base[3:1:-1], base[:2, ::-1]):
            base[:] = 0
            remote.get(view).wait()
            self.assertEqual((view.tobytes(), int(base.sum())), (noise(16), sum(noise(16))))
            self.assertRaisesRegex(ValueError, "not contiguous", remote.get, view, [(0, 0, 1)])

    def test_random_views_cross_in_a_set(self):
        xp, chance = self.xp, random.Random(5)

        def view_of(shape, dtype):
            """Gives a base of noise, and the function that takes a view of this shape of it."""
            order = chance.sample(range(len(shape)), len(shape))
            steps = [chance.choice((1, 1, 1, 2, -1, -3)) for _ in shape]
            sizes = [shape[axis] * abs(steps[axis]) for axis in order]
            data = noise(math.prod(sizes) * xp.dtype(dtype).itemsize, chance.random())
            back = [order.index(axis) for axis in range(len(shape))]
            slices = tuple(slice(None, None, step) for step in steps)
            base = xp.asarray(need("numpy").frombuffer(data, dtype)).reshape(sizes)
            return base, lambda array: array.transpose(back)[slices]

        for transport, put in itertools.product(("auto", "tcp"), (False, True)):
            self.pair(transport=transport)
            shapes = [
                [chance.randint(1, 4) for _ in range(chance.randint(1, 7))] for _ in range(40)
            ]
            kinds = [(shape, chance.choice(("uint8", "int16", "int64"))) for shape in shapes]
            sources, destinations = ([view_of(*kind) for kind in kinds] for _ in range(2))
            expected = [base.copy() for base, _ in destinations]
            for model, (_, view), (base, source) in zip(expected, destinations, sources):
                view(model)[...] = source(base)
            near, far = (
                {str(index): view(base) for index, (base, view) in enumerate(side)}
                for side in ((sources, destinations) if put else (destinations, sources))
            )
            self.owner.expose_tensors("set", far, "rw")
            remote = self.peer.lookup_tensors("set")
            (remote.put if put else remote.get)(near).wait()
            for model, (base, _) in zip(expected, destinations):
                self.assertEqual(base.tobytes(), model.tobytes())

    def test_indices_are_arrays_of_any_stride(self):
        xp, near = self.xp, bytearray(8)
        remote = self.offer(bytes(range(8)), "r")
        table = xp.asarray([[0, 7], [1, 5], [2, 3]])
        self.peer.layout([near], [remote], 1).get(
            table[::-1, 0], table[:, 1].astype("int16")
        ).wait()
        remote.get(near, xp.asarray([[4, 6], [1, 6], [2, 2]]).T).wait()
        self.assertEqual(list(near), [3, 5, 7, 0, 1, 2, 6, 7])


class TorchCase(Case):
    device = "cpu"

    def setUp(self):
        self.torch = need("torch")
        self.pair()

    def random(self, count, seed=1):
        return self.torch.frombuffer(noise(count, seed), dtype=self.torch.uint8).to(self.device)

    def bytes_of(self, tensor):
        return bytes(tensor.detach().reshape(-1).view(self.torch.uint8).tolist())

    def stale(self, request, *arguments):
        """A peer on this host reaches the memory unseen, and finds out within a moment."""

        def raises():
            try:
                request(*arguments).wait()
            except gpuwire.StaleError as error:
                return "moved" in str(error)
            return False

        wait_for(raises)


class TorchCases(TorchCase):
    def test_every_type_and_rank_crosses_in_a_set(self):
        torch = self.torch
        types = ("bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "int64", "complex64")

        def tensors(seed):
            made = {name: self.random(64, seed).view(getattr(torch, name)) for name in types}
            made["scalar"] = self.random(8, seed).view(torch.float64)[0]
            made["empty"] = torch.zeros(3, 0, device=self.device)
            made["bool"] = self.random(9, seed) > 128
            made["gradient"] = torch.nn.Parameter(self.random(64, seed).view(torch.bfloat16))
            made["computed"] = (
                torch.full((2, 3), seed, device=self.device).float().requires_grad_() * 2
            )
            return made

        far, near = tensors(1), tensors(2)
        self.owner.expose_tensors("set", far)
        remote = self.peer.lookup_tensors("set")
        remote.get(near).wait()
        for name in far:
            self.assertEqual(self.bytes_of(near[name]), self.bytes_of(far[name]), name)
        self.assertEqual([remote.specs[name].dtype for name in types], list(types))
        self.assertEqual((remote.specs["scalar"].shape, remote.specs["empty"].shape), ((), (3, 0)))

    def test_views_are_moved_or_refused(self):
        torch, remote = self.torch, self.offer(self.random(16))
        base = torch.zeros(6, 8, dtype=torch.uint8, device=self.device)
        remote.get(base[2:4].unsqueeze(1)).wait()
        self.assertEqual(self.bytes_of(base), bytes(16) + noise(16) + bytes(16))
        for view in (base[::3], base[:2].T):
            remote.get(view).wait()
            self.assertEqual(self.bytes_of(view), noise(16))
        self.offer(twice := bytearray(16)).put(self.random(8).expand(2, 8)).wait()
        self.assertEqual(twice, noise(8) * 2)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            sparse = torch.ones(4).to_sparse()
        for tensor, cause in (
            (base[0].expand(2, 8), "share memory"),
            (torch.ones(2, dtype=torch.complex64, device=self.device).conj(), "resolve_conj"),
            (torch.ones(4, device="meta"), "meta"),
            (sparse, "sparse"),
            (base[:0], "length of 0"),
        ):
            self.assertRaisesRegex(gpuwire.ArgumentError, cause, remote.get, tensor)

    def test_a_set_moves_between_any_strides_and_equal_ones_are_one_run(self):
        torch = self.torch
        for number, order in enumerate(orders := list(itertools.permutations(range(3)))):
            far = self.random(27, number).view(3, 3, 3).permute(order).unsqueeze(1)
            self.owner.expose_tensors(str(number), {"w": far})
            remote = self.peer.lookup_tensors(str(number))
            for other in orders:
                near = self.random(27, 9).view(3, 3, 3).permute(other).unsqueeze(1)
                (request := remote.get({"w": near})).wait()
                self.assertTrue(torch.equal(near, far))
                self.assertEqual(request.info.runs == 1, other == order)
        base = self.random(54).view(3, 1, 3, 6)
        between = base[..., 1::2].clone()
        remote.get({"w": base[..., ::2]}).wait()
        self.assertTrue(torch.equal(base[..., ::2], far) and torch.equal(base[..., 1::2], between))

    def test_a_model_crosses_between_memory_formats(self):
        torch = self.torch
        trainer, worker = (torch.nn.Conv2d(3, 8, 3, device=self.device) for _ in range(2))
        self.owner.expose_tensors(
            "model", trainer.to(memory_format=torch.channels_last).state_dict()
        )
        self.peer.lookup_tensors("model").get(worker.state_dict()).wait()
        self.assertTrue(torch.equal(trainer.weight, worker.weight))

    def test_the_columns_of_a_fused_tensor_are_filled_apart(self):
        far = {name: self.random(64, name).view(8, 8) for name in "qkv"}
        fused = self.random(192).view(8, 24)
        self.owner.expose_tensors("set", far)
        self.peer.lookup_tensors("set").get(dict(zip("qkv", fused.split(8, 1)))).wait()
        self.assertTrue(self.torch.equal(fused, self.torch.cat(list(far.values()), 1)))

    def test_a_storage_moves_whole(self):
        far, near = self.random(64).clone().view(8, 8).T, self.random(64, 2).clone().view(8, 8).T
        self.offer(far.untyped_storage()).get(near.untyped_storage()).wait()
        self.assertTrue(self.torch.equal(near, far))

    def test_a_tensor_that_leaves_its_memory_goes_stale(self):
        for move in (
            lambda tensor: setattr(tensor, "data", self.random(1 << 20, 2)),
            lambda tensor: tensor.set_(self.random(1 << 20, 2)),
            lambda tensor: tensor.as_strided_((8,), (1,), 8),
        ):
            tensor, near = self.random(1 << 20).clone(), self.random(1 << 20, 3).clone()
            remote, alive = self.offer(tensor), weakref.ref(tensor)
            prepared = remote.prepare(near)
            prepared.get().wait()
            move(near)
            self.assertRaisesRegex(gpuwire.StaleError, "moved", prepared.get)
            move(tensor)
            del tensor
            self.stale(remote.get, self.random(1 << 20))
            self.assertIsNotNone(alive())
            self.region.close()
            self.assertIsNone(alive())

    def test_registered_memory_cannot_be_freed_until_its_regions_are_closed(self):
        tensor = self.random(4096).clone()
        remote, second = self.offer(tensor), self.node.register(tensor[8:])
        frees = [lambda: tensor.untyped_storage().resize_(0)]
        if self.device == "cpu":
            frees += [tensor.share_memory_, lambda: ForkingPickler.dumps(tensor)]
        for region in (self.region, second):
            for free in frees:
                self.assertRaisesRegex(gpuwire.BusyError, "registered", free)
                self.assertRaises(RuntimeError, free)
            self.assertEqual(self.bytes_of(copy.deepcopy(tensor)), noise(4096))
            region.close()
        remote = self.offer(self.random(4096))
        request = gpuwire.wait_any([remote.put(tensor)])
        for free in reversed(frees):
            free()
        self.assertEqual((tensor.untyped_storage().nbytes(), request.info.error), (0, None))

    def test_a_registered_tensor_cannot_grow_until_its_last_region_is_closed(self):
        tensor = self.torch.zeros(1024, device=self.device)
        regions = [self.node.register(tensor), self.node.register(tensor[8:])]
        for region in regions:
            self.assertRaisesRegex(RuntimeError, "not resizable", tensor.detach().resize_, 1 << 20)
            region.close()
        self.assertEqual(tensor.resize_(1 << 20).untyped_storage().nbytes(), 4 << 20)

    def test_a_tensor_that_reaches_past_its_storage_is_refused(self):
        tensor = self.torch.zeros(1024, device=self.device)
        tensor.untyped_storage().resize_(4092)
        self.assertRaisesRegex(ValueError, "past its storage", self.node.register, tensor)

    def test_the_tensor_behind_a_numpy_array_stays_in_place(self):
        tensor = self.torch.zeros(1024)
        with self.node.register(tensor.numpy()[8:]):
            self.assertRaises(gpuwire.BusyError, tensor.share_memory_)
        self.assertRaisesRegex(RuntimeError, "not resizable", tensor.resize_, 1 << 20)

    def test_a_tensor_that_refers_to_its_region_is_freed(self):
        tensor = self.torch.zeros(8, device=self.device)
        tensor.region, storage = self.node.register(tensor), tensor.untyped_storage()
        alive = weakref.ref(tensor)
        del tensor
        gc.collect()
        self.assertIsNone(alive())
        storage.resize_(0)

    def test_views_that_overlap_at_the_destination_must_overlap_alike_at_the_source(self):
        def views(fused):
            return {"fused": fused, "q": fused[:16], "k": fused[16:32], "across": fused[8:24]}

        far, near = views(self.random(64)), views(self.random(64, 2))
        apart = {name: tensor.clone() for name, tensor in far.items()}
        self.owner.expose_tensors("fused", far, "rw")
        self.owner.expose_tensors("apart", apart, "rw")
        fused, separate = self.peer.lookup_tensors("fused"), self.peer.lookup_tensors("apart")
        self.assertRaisesRegex(ValueError, "shares memory with .* here", separate.get, near)
        self.assertRaisesRegex(ValueError, "shares memory with .* at the peer", fused.put, apart)
        shifted = {"q": near["fused"][:16], "across": near["fused"][4:20]}
        self.assertRaisesRegex(ValueError, "'across'.*'q'", fused.get, shifted)
        self.assertEqual(self.bytes_of(near["fused"]), noise(64, 2))
        fused.get(near).wait()
        separate.put(near).wait()
        separate.get({name: near[name] for name in "qk"}).wait()
        self.assertEqual(self.bytes_of(near["fused"]), noise(64))

    def test_pages_are_tensors(self):
        torch = self.torch
        far, near = self.random(64 * 32).view(64, 32), self.random(64 * 32, 2).view(64, 32)
        layout = self.peer.layout([near], [self.offer(far)], 32)
        here, there = (torch.randperm(64, device=self.device)[:40] for _ in range(2))
        layout.get(here.int(), there.cpu()).wait()
        self.assertTrue(torch.equal(near[here], far[there]))


class JaxCases(Case):
    platform = "cpu"

    def test_an_array_is_read_and_never_written(self):
        jax, numpy = need("jax"), need("numpy")
        self.pair()
        for dtype in ("float32", "bfloat16", "int8"):
            array = jax.device_put(numpy.arange(96).reshape(8, 12), jax.devices(self.platform)[0])
            array = array.astype(dtype) + 1
            expected = numpy.asarray(array).tobytes()
            far = bytearray(len(expected))
            remote = self.offer(far)
            remote.put(array).wait()
            self.assertEqual(far, expected)
            self.assertRaisesRegex(gpuwire.AccessError, "read-only", remote.get, array)
            self.assertRaises(gpuwire.AccessError, self.node.expose, "x", array, "rw")

            far[:] = bytes(len(far))
            region = self.node.register(array)
            array.delete()
            jax.numpy.zeros((8, 12), dtype).block_until_ready()
            remote.put(region).wait()
            self.assertEqual(far, expected)
            self.assertEqual(region.device, "host" if self.platform == "cpu" else "cuda:0")
