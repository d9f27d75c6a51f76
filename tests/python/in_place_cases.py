# SPDX-License-Identifier: Apache-2.0
"""Changes to a PyTorch tensor that stays in its module. Others choose the device."""

import itertools
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

from framework_cases import TorchCase
from support import LIMIT_S

import gpuwire

FREES_AT_EXIT = """
import os, sys, torch, gpuwire
gpuwire.Node().register(torch.ones(2)).close()
class Late:
    def __del__(self, weight=torch.nn.Parameter(torch.ones(2)), none=torch.ones(0), write=os.write):
        weight.untyped_storage().resize_(0)
        weight.data = none
        write(1, b"freed\\n")
sys.late = Late()
"""


class InPlaceCases(TorchCase):
    def setUp(self):
        super().setUp()
        self.back, self.numbers = self.owner.next_event(LIMIT_S).peer, itertools.count()

    def module(self, tensor, is_parameter):
        model = self.torch.nn.Module()
        if is_parameter:
            model.weight = self.torch.nn.Parameter(tensor, requires_grad=False)
        else:
            model.register_buffer("weight", tensor)
        return model

    def replace(self, model, tensor):
        model.weight = self.module(tensor, is_parameter=bool(model._parameters)).weight

    def expect(self, is_stale, make, change):
        """On both sides, for a parameter and a buffer, passed as they are or detached."""
        for is_parameter, keep_vars in itertools.product((True, False), repeat=2):
            far, near = (self.module(make(), is_parameter) for _ in range(2))
            name = str(next(self.numbers))
            self.owner.expose_tensors(name, far.state_dict(keep_vars=keep_vars))
            pulled = self.peer.lookup_tensors(name).prepare(near.state_dict(keep_vars=keep_vars))
            pulled.get().wait()
            with self.subTest(shape=far.weight.shape, parameter=is_parameter, keep_vars=keep_vars):
                change(near)
                change(far)
                if is_stale:
                    self.assertRaises(gpuwire.StaleError, pulled.get)
                self.back.notify().wait()
                if is_stale:
                    self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, name)
                else:
                    far.weight.add_(1)
                    self.back.notify().wait()
                    pulled.get().wait()
                    self.assertTrue(self.torch.equal(near.weight, far.weight))

    def of_shape(self, *shape):
        return lambda: self.torch.rand(shape, device=self.device)

    def by_data(self, view):
        return lambda model: setattr(model.weight, "data", view(model.weight.data))

    def test_a_set_goes_stale_when_a_tensor_changes_shape_or_strides(self):
        def once_wrapped(model):
            self.replace(model, model.weight.data)
            model.weight.transpose_(-1, -2)

        views = [
            lambda data: data.transpose(0, -1),
            lambda data: data.transpose(-1, -2)[None],
            lambda data: data[:2],
            lambda data: data[..., :2],
            lambda data: data[..., :1].expand(data.shape),
            lambda data: data.view(-1),
        ]
        changes = [
            *map(self.by_data, views),
            lambda model: model.weight.transpose_(-1, -2),
            lambda model: model.weight.unsqueeze_(-1),
            once_wrapped,
        ]
        # Past five dimensions PyTorch keeps the sizes and strides outside the tensor.
        for ndim, (index, change) in itertools.product((2, 5, 6), enumerate(changes)):
            with self.subTest(index):
                self.expect(True, self.of_shape(*[3] * ndim), change)

    def test_a_view_of_the_same_elements_leaves_a_set_fresh(self):
        def depthwise():
            return self.of_shape(8, 1, 3, 3)().to(memory_format=self.torch.channels_last)

        def wrapped(model):
            self.replace(model, model.weight.view(8, 1, 3, 3))

        self.expect(False, depthwise, self.by_data(lambda data: data.view_as(data)))
        self.expect(False, depthwise, wrapped)

    def test_a_set_goes_stale_when_its_bytes_get_another_meaning(self):
        def make():
            return self.torch.rand(4, dtype=self.torch.complex64, device=self.device)

        self.expect(True, make, self.by_data(self.torch.conj))
        model = self.module(self.of_shape(4)(), is_parameter=True)
        self.owner.expose_tensors("set", model.state_dict())
        model.weight.data = model.weight.data.view(self.torch.int32)
        self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, "set")

    def test_the_base_of_a_view_may_change_shape(self):
        flat = self.of_shape(8)()
        self.owner.expose_tensors("set", {"half": flat[:4]})
        flat.unsqueeze_(0)
        self.back.notify().wait()
        self.assertEqual(self.peer.lookup_tensors("set").specs["half"].shape, (4,))

    def test_a_single_region_is_only_bytes(self):
        model = self.module(self.of_shape(4, 4)(), is_parameter=True)
        self.owner.expose("one", model.weight)
        self.by_data(self.torch.t)(model)
        self.back.notify().wait()
        self.assertEqual(self.peer.lookup("one").nbytes, 64)

    def test_a_set_goes_stale_when_an_empty_tensor_is_filled(self):
        self.expect(False, self.of_shape(0), lambda model: model.to(self.device))
        for fill in (
            lambda model: model.weight.resize_(4),
            lambda model: self.replace(model, self.of_shape(4)()),
            self.by_data(lambda _: self.of_shape(4)()),
        ):
            self.expect(True, self.of_shape(0), fill)

    def test_the_name_of_a_stale_set_can_be_given_to_a_new_one(self):
        model = self.module(self.of_shape(4)(), is_parameter=True)
        exposed = self.owner.expose_tensors("set", model.state_dict())
        for closes_first in (True, False):
            model.weight.data = model.weight + 1
            self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, "set")
            old = exposed
            if closes_first:
                old.close()
            exposed = self.owner.expose_tensors("set", model.state_dict(), replace=not closes_first)
            old.close()
            near = self.of_shape(4)()
            self.peer.lookup_tensors("set").get({"weight": near}).wait()
            self.assertTrue(self.torch.equal(near, model.weight))

    def test_each_of_many_tensors_on_the_same_memory_is_followed(self):
        for index in range(6):
            memory = self.of_shape(4)()
            models = [self.module(memory.detach(), is_parameter=False) for _ in range(6)]
            self.owner.expose_tensors(f"set{index}", models[index].state_dict())
            self.owner.expose(f"region{index}", models[index].weight.data)
            models[index].weight.data = memory + 1
            self.back.notify().wait()
            with self.subTest(index):
                self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, f"set{index}")
                self.assertRaises(gpuwire.StaleError, self.peer.lookup, f"region{index}")

    def test_a_list_follows_each_name_of_a_tensor_that_moves_only_once(self):
        far = self.of_shape(4)()
        self.owner.expose_tensors("set", {"a": far, "b": far})
        changes = (lambda each: setattr(each, "data", each + 1), lambda each: each.unsqueeze_(0))
        for name, change in itertools.product(("a", "b", "not at the peer"), changes):
            memory = self.of_shape(4)()
            near = {each: memory.detach() for each in ("a", "b", "not at the peer")}
            pulled = self.peer.lookup_tensors("set").prepare(near)
            pulled.get().wait()
            change(near[name])
            with self.subTest(name):
                self.assertRaises(gpuwire.StaleError, pulled.get)

    def test_the_guards_of_many_neighbours_fit_their_regions(self):
        flat = self.of_shape(500, 32)()
        models = [
            self.module(row.view([2] * 5).detach(), is_parameter=False)
            for row in flat
            for _ in range(2)
        ]
        tensors = {str(index): model.weight.detach() for index, model in enumerate(models)}
        self.assertEqual(len(self.owner.expose_tensors("set", tensors).specs), 1000)

    def test_other_uses_of_a_parameter_work_as_before(self):
        torch = self.torch
        model, batch = torch.nn.Linear(4, 4, device=self.device), self.of_shape(2, 4)()
        self.owner.expose_tensors("set", model.state_dict())
        alias = torch.nn.Parameter(model.weight.data)
        alias.data = alias.data + 1
        model.weight.data *= 2
        reads = torch.compile(lambda: batch @ model.weight.data, backend="eager", fullgraph=True)
        self.assertTrue(torch.equal(reads(), batch @ model.weight))

        def drops_gradient():
            model.weight.grad = None
            return model(batch)

        model(batch).sum().backward()
        torch.compile(drops_gradient, backend="eager", fullgraph=True)()
        self.assertIsNone(model.weight.grad)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # lazy modules are new
            lazy = torch.nn.LazyLinear(4, device=self.device)
        self.assertEqual(lazy(batch).shape, (2, 4))
        self.peer.lookup_tensors("set")

        def writes():
            model.weight.data = model.weight.data + 1

        expected = model.weight + 1
        torch.compile(writes, backend="eager")()
        self.assertTrue(torch.equal(model.weight, expected))
        self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, "set")

    def test_a_subclass_keeps_its_own_data_and_is_not_called_by_the_poll(self):
        torch, calls = self.torch, []

        class Packed(torch.Tensor):
            data = property(lambda _: "unpacked", lambda _, new: calls.append(new))

        class PackedParameter(torch.nn.Parameter, Packed):
            pass

        class Watched(torch.nn.Parameter):
            @classmethod
            def __torch_function__(cls, function, _, arguments=(), options=None):
                calls.append(function)
                with torch._C.DisableTorchFunction():
                    return function(*arguments, **options or {})

        model = torch.nn.Module()
        model.weight = Watched(self.of_shape(0)())
        self.owner.expose_tensors("set", model.state_dict())
        packed = PackedParameter(self.of_shape(4)())
        calls.clear()
        self.back.notify().wait()
        packed.data = "new"
        self.assertEqual((packed.data, calls), ("unpacked", ["new"]))

    def test_a_finalizer_may_free_tensors_at_exit(self):
        self.assertEqual(self.finish(self.start(sys.executable, "-c", FREES_AT_EXIT)), "freed\n")

    def test_threads_that_register_one_tensor_keep_it_from_being_resized(self):
        tensor = self.of_shape(4)()
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1e-6)

        def register(_):
            with self.node.register(tensor):
                self.assertRaisesRegex(RuntimeError, "not resizable", tensor.detach().resize_, 8)
                self.assertRaises(gpuwire.BusyError, tensor.untyped_storage().resize_, 0)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(register, range(1000)))
        self.assertEqual(tensor.resize_(8).untyped_storage().nbytes(), 32)

    def test_backward_raises_if_a_get_or_a_pull_overwrote_the_weights_that_it_needs(self):
        torch = self.torch
        far, near = (torch.nn.Linear(4, 4, device=self.device) for _ in range(2))
        self.owner.expose_tensors("set", far.state_dict(), "rw")
        publisher = self.owner.publisher("policy")
        publisher.publish(far.state_dict() | {"other": far.weight + 1})
        wrongly_tied = dict.fromkeys(("weight", "other"), near.weight)
        subscriber = self.node.subscribe(self.owner.address, "policy")
        remote = self.peer.lookup_tensors("set")
        prepared = remote.prepare(near.state_dict())

        def loss():
            return near(self.of_shape(2, 4)().requires_grad_()).sum()

        for write in (
            lambda: remote.get(near.state_dict()).wait(),
            lambda: prepared.get().wait(),
            lambda: remote.get({"weight": near.weight.data, "tied": near.weight}).wait(),
            lambda: self.assertRaises(gpuwire.VerifyError, subscriber.pull, wrongly_tied),
            lambda: subscriber.pull(near.state_dict(), timeout=LIMIT_S),
        ):
            pending = loss()
            write()
            self.assertRaisesRegex(RuntimeError, "inplace operation", pending.backward)
        pending = loss()
        prepared.put().wait()
        self.assertEqual(subscriber.pull(near.state_dict(), version=1).nbytes, 0)
        self.assertRaises(gpuwire.PendingError, subscriber.pull, near.state_dict(), timeout=0)
        pending.backward()
        with torch.inference_mode():
            frozen = torch.zeros(4, device=self.device)
        remote.get({"bias": frozen}).wait()
        self.assertTrue(torch.equal(frozen, far.bias))
