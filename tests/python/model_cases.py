# SPDX-License-Identifier: Apache-2.0
"""Regions and sets follow the PyTorch modules that hold their tensors. Others choose the device."""

import collections
import copy
import gc
import io
import itertools
import random
import sys
import threading
import time
import warnings
import weakref
from operator import delitem, setitem
from unittest import mock

from framework_cases import TorchCase
from support import LIMIT_S

import gpuwire
from gpuwire._collector import instances_of
from gpuwire._models import _expected_of, _registered, expectations
from gpuwire._module_index import KNOWN_MODULES, ModuleIndex

WATCHES_DICTS = sys.version_info >= (3, 12)


class ModelCases(TorchCase):
    def test_a_model_that_was_offloaded_is_neither_served_nor_filled(self):
        torch = self.torch
        for transport in ("local", "tcp"):
            self.pair(transport=transport)
            back = self.owner.next_event().peer
            for number, weights in enumerate(
                (torch.nn.Module.state_dict, lambda model: dict(model.named_parameters()))
            ):
                trainer, worker = (torch.nn.Linear(4, 4, device=self.device) for _ in range(2))
                self.owner.expose_tensors(f"model{number}", weights(trainer))
                remote = self.peer.lookup_tensors(f"model{number}")
                prepared = remote.prepare(weights(worker))
                prepared.get().wait()
                self.assertTrue(torch.equal(trainer.weight, worker.weight))

                worker.double().float()
                self.assertRaisesRegex(gpuwire.StaleError, "moved", prepared.get)
                remote.get(weights(worker)).wait()
                trainer.double().float()
                back.notify(b"pull")
                self.node.next_notification(LIMIT_S)
                with self.assertRaisesRegex(gpuwire.StaleError, "moved"):
                    remote.get(weights(worker)).wait()
                self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, f"model{number}")

    def test_a_state_dict_outlives_its_model(self):
        model = self.torch.nn.Linear(4, 4, device=self.device)
        expected, near = model.weight.detach().clone(), self.torch.zeros(4, 4, device=self.device)
        self.owner.expose_tensors("model", model.state_dict())
        del model
        gc.collect()
        self.peer.lookup_tensors("model").get({"weight": near}).wait()
        self.assertTrue(self.torch.equal(near, expected))

    def test_a_set_goes_stale_however_its_model_leaves_it(self):
        torch = self.torch

        def make():
            model, flat = torch.nn.Linear(4, 4, bias=False), torch.zeros(32, device=self.device)
            model.weight.data = flat[:16].view(4, 4)
            model.register_buffer("steps", torch.zeros(4, device=self.device))
            return model, flat

        for index, leave in enumerate(
            (
                lambda model, flat: setattr(model.weight, "data", flat[16:].view(4, 4)),
                lambda model, _: model.load_state_dict(make()[0].state_dict(), assign=True),
                lambda model, _: model.to("meta").to_empty(device=self.device),
                lambda model, _: setattr(model, "weight", torch.nn.Parameter(model.weight.t())),
                lambda model, _: setattr(model, "steps", model.steps.view(torch.int32)),
                lambda model, _: setattr(model, "steps", model.steps + 1),
                lambda model, _: setattr(model, "steps", torch.nn.Parameter(model.steps + 1)),
                lambda model, _: setattr(model.steps, "data", model.steps + 1),
                lambda model, _: model._apply(lambda each: each if each.ndim > 1 else each + 1),
            )
        ):
            far, near = make(), make()
            self.owner.expose_tensors(str(index), far[0].state_dict())
            published = self.peer.lookup_tensors(str(index))
            pulled = published.prepare(near[0].state_dict())
            pulled.get().wait()
            leave(*near)
            with self.subTest(index, side="near"), self.assertRaises(gpuwire.StaleError):
                pulled.get().wait()
            leave(*far)
            with self.subTest(index, side="far"):
                self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, str(index))
                self.stale(published.get, make()[0].state_dict())

    def test_a_set_goes_stale_when_one_of_its_tensors_takes_the_place_of_another(self):
        for index, (name, other) in enumerate(
            (("weight", "bias"), ("running_var", "running_mean"))
        ):
            model = self.torch.nn.BatchNorm1d(4, device=self.device)
            self.owner.expose_tensors(str(index), model.state_dict())
            setattr(model, name, getattr(model, other))
            self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, str(index))

    def test_using_a_model_leaves_its_set_fresh(self):
        torch = self.torch

        class Counter(torch.nn.BatchNorm1d):
            def forward(self, batch):
                self.running_mean += 1
                return batch * self.weight

        model, batch = Counter(4, device=self.device), torch.ones(2, 4, device=self.device)
        parent = torch.nn.Sequential(model)
        parent.scale = torch.nn.Parameter(batch + 1)
        self.owner.expose_tensors("set", {**model.state_dict(), "scale": parent.scale})
        model.to(self.device).load_state_dict(model.state_dict())
        model.register_buffer("another", batch)
        model(batch)
        torch.compile(model, backend="eager", fullgraph=True)(batch)
        torch.func.functional_call(model, {"weight": batch[0]}, batch)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch has deprecated TorchScript
            torch.jit.script(parent)
        self.peer.lookup_tensors("set").get({"running_mean": batch[0]}).wait()
        self.assertEqual(batch[0].tolist(), [3] * 4)

    def test_a_set_finds_a_frozen_model(self):
        far, near = (self.torch.nn.Linear(4, 4, device=self.device) for _ in range(2))
        KNOWN_MODULES.__init__()  # as in a program that makes its model before it uses gpuwire
        gc.freeze()
        self.addCleanup(gc.unfreeze)
        self.owner.expose_tensors("set", far.state_dict())
        pulled = self.peer.lookup_tensors("set").prepare(near.state_dict())
        near.double()
        self.assertRaises(gpuwire.StaleError, pulled.get)
        far.double()
        self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, "set")

    def test_a_set_goes_stale_when_a_submodule_is_replaced_but_not_when_it_is_wrapped(self):
        nn = self.torch.nn
        far, near = (nn.Sequential(nn.Linear(4, 4, device=self.device)) for _ in range(2))
        self.owner.expose_tensors("set", far.state_dict())
        pulled = self.peer.lookup_tensors("set").prepare(near.state_dict())
        near[0] = nn.Sequential(near[0])
        pulled.get().wait()
        self.assertTrue(self.torch.equal(near[0][0].weight, far[0].weight))
        near[0] = nn.Linear(4, 4, device=self.device)
        self.assertRaises(gpuwire.StaleError, pulled.get)

    def test_a_set_follows_its_layers_into_a_new_container(self):
        nn, back = self.torch.nn, self.owner.next_event(LIMIT_S).peer

        def layer():
            return nn.Linear(4, 4, device=self.device)

        for index, change in enumerate(
            (
                lambda model: setitem(model, 0, nn.Sequential(layer(), *model[0])),
                lambda model: setitem(model, 0, nn.Sequential(*reversed(model[0]))),
                lambda model: delitem(model[0], 0),
                lambda model: model[0].insert(0, layer()),
                lambda model: setitem(model[0]._modules, "1", layer()),
                lambda model: (kept := copy.copy(model), setattr(kept, "_modules", {})),
            )
        ):
            model = nn.Sequential(nn.Sequential(layer(), layer()))
            with self.subTest(index), self.owner.expose_tensors("set", model.state_dict()):
                model[0] = nn.Sequential(*model[0], layer())
                model[0]._modules["2"] = layer()  # the set has nothing of this one
                back.notify().wait()
                self.peer.lookup_tensors("set")
                _kept = change(model)
                back.notify().wait()
                self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, "set")

    def test_a_write_to_a_modules_dicts_makes_its_set_stale(self):
        nn = self.torch.nn

        def make():
            return nn.Sequential(nn.Sequential(nn.BatchNorm1d(4, device=self.device)))

        def refill(holder, **items):
            holder.clear()
            holder.update(items)

        def set_aside(module, kind, other):
            vars(module).update({"original": vars(module)[kind], kind: vars(other)[kind]})

        writes = [
            lambda model: setitem(model[0][0]._parameters, "bias", None),
            lambda model: setitem(model[0][0]._parameters, "weight", make()[0][0].weight),
            lambda model: setitem(model[0][0]._buffers, "running_var", self.random(16)),
            lambda model: delattr(model[0][0], "weight"),
            lambda model: refill(model[0][0]._parameters, **make()[0][0]._parameters),
            lambda model: setattr(model[0][0], "_buffers", make()[0][0]._buffers),
            lambda model: setattr(model, "_modules", make()._modules),
            lambda model: set_aside(model[0][0], "_parameters", make()[0][0]),
            lambda model: set_aside(model[0][0], "_buffers", make()[0][0]),
            lambda model: set_aside(model[0], "_modules", make()[0]),
            lambda model: setattr(model, "_modules", dict(model._modules)),
            lambda model: model[0][0].__init__(4),
            lambda model: model[0][0].__setstate__(vars(make()[0][0])),
            lambda model: setitem(model[0]._modules, "0", make()[0][0]),
            lambda model: setitem(model._modules, "0", make()[0]),
            lambda model: (delattr(model, "0"), model.add_module("0", make()[0])),
            lambda model: (delattr(model, "0"), setitem(model._modules, "0", make()[0])),
        ]
        back = self.owner.next_event(LIMIT_S).peer
        for index, write in enumerate(writes):
            far, near = make(), make()
            self.owner.expose_tensors(str(index), far.state_dict())
            pulled = self.peer.lookup_tensors(str(index)).prepare(near.state_dict())
            pulled.get().wait()
            write(near)
            with self.subTest(index, side="near"):
                self.assertRaises(gpuwire.StaleError, pulled.get)
            write(far)
            if not WATCHES_DICTS:
                back.notify().wait()
            with self.subTest(index, side="far"):
                self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, str(index))

    def test_after_any_edits_a_set_is_stale_or_its_model_still_has_its_tensors(self):
        nn, back = self.torch.nn, self.owner.next_event(LIMIT_S).peer

        def layer():
            return nn.Linear(2, 2, device=self.device)

        def addresses(model):
            return {name: each.data_ptr() for name, each in model.state_dict().items()}

        def regrouped(old, order):
            return nn.Sequential(*order(list(old))) if isinstance(old, nn.Sequential) else old

        successors = [
            lambda old: old,
            lambda old: layer(),
            nn.Sequential,
            lambda old: regrouped(old, list),
            lambda old: regrouped(old, lambda layers: [*layers, layer()]),
            lambda old: regrouped(old, lambda layers: [layer(), *layers]),
            lambda old: regrouped(old, reversed),
            copy.copy,
            copy.deepcopy,
        ]

        def edit(model, choose):
            module = choose(list(model.modules()))
            kind = "_modules" if isinstance(module, nn.Sequential) else "_parameters"
            holder = vars(module)[kind]
            if not holder:
                return None
            name, old = choose(list(holder.items()))
            if kind == "_modules":
                new = choose(successors)(old)
            else:
                new = nn.Parameter(choose((old.data, old.data, old.data.clone())))
            choose(
                [lambda: setattr(module, name, new)] * 8
                + [
                    lambda: setitem(holder, name, new),
                    lambda: setattr(module, kind, {**holder, name: new}),
                    lambda: delattr(module, name),
                ]
            )()
            return old, holder

        fresh = 0
        for seed in range(300):
            choose, kept = random.Random(seed).choice, []
            model = nn.Sequential(nn.Sequential(layer(), nn.Sequential(layer(), layer())), layer())
            exposed = addresses(model)
            with self.subTest(seed=seed), self.owner.expose_tensors("set", model.state_dict()):
                for _ in range(8):
                    model = choose((model, model, copy.copy(model)))
                    kept.append(edit(model, choose))
                    if choose((True, False)):
                        kept.clear()
                    back.notify().wait()
                    self.node.next_notification(LIMIT_S)
                    try:
                        self.peer.lookup_tensors("set")
                    except gpuwire.StaleError:
                        break
                    now = addresses(model)
                    self.assertLessEqual(set(exposed.values()), set(now.values()))
                    # A tensor may get a new name, but no other tensor may take its old one.
                    self.assertEqual({**exposed, **now}, {**now, **exposed})
                    exposed = {name: at for name, at in now.items() if at in exposed.values()}
                    fresh += 1
        self.assertGreater(fresh, 100)

    def goes_stale(self, name):
        give_up = time.monotonic() + LIMIT_S
        with self.assertRaises(gpuwire.StaleError):
            while time.monotonic() < give_up:
                self.peer.lookup_tensors(name)
                time.sleep(0.02)

    def test_a_change_with_no_hook_is_found_though_the_owner_calls_nothing(self):
        torch = self.torch

        def make():
            return torch.nn.Sequential(torch.nn.Linear(4, 4, device=self.device))

        written, replaced, late = make(), make(), make()
        self.owner.expose_tensors("written", written.state_dict())
        self.owner.expose_tensors("replaced", replaced.state_dict())
        tensors = {name: each.clone() for name, each in late.state_dict().items()}
        self.owner.expose_tensors("late", tensors)
        for model in (late, make()):
            model.load_state_dict(tensors, assign=True)
        written[0]._parameters["weight"] = make()[0].weight
        replaced._modules["0"] = make()[0]
        late[0].weight.data = late[0].weight.data.clone()
        for name in ("written", "replaced", "late"):
            with self.subTest(name):
                self.goes_stale(name)

    def test_a_tensor_that_is_swapped_in_for_one_call_leaves_a_set_fresh(self):
        torch, back = self.torch, self.owner.next_event(LIMIT_S).peer

        class Notifier(torch.nn.Linear):
            def forward(self, batch):
                back.notify().wait()
                return batch

        model, batch = Notifier(4, 4, device=self.device), torch.ones(4, device=self.device)
        self.owner.expose_tensors("set", model.state_dict())
        torch.func.functional_call(model, {"bias": batch}, batch)
        model(batch)
        self.peer.lookup_tensors("set")
        model._parameters["bias"] = batch
        self.goes_stale("set")

    def test_a_set_follows_a_torchscript_module(self):
        torch, batch = self.torch, self.torch.ones(2, 4, device=self.device)
        self.node.register(self.random(8)).close()

        def eager():
            return torch.nn.Sequential(torch.nn.BatchNorm1d(4, device=self.device))

        def loaded():
            file = io.BytesIO()
            torch.jit.save(torch.jit.script(eager()), file)
            return torch.jit.load(io.BytesIO(file.getvalue()))

        def traced():
            return torch.jit.trace(eager().eval(), batch)

        def layer(model):
            return getattr(model, "0")

        hooked = [
            lambda model: model.double(),
            lambda model: model._apply(lambda each: each if each.requires_grad else each + 1),
            lambda model: model.load_state_dict(eager().state_dict(), assign=True),
            lambda model: setattr(layer(model), "running_var", layer(model).running_var + 1),
        ]
        unhooked = [
            lambda model: setattr(layer(model).bias, "data", layer(model).bias + 1),
            lambda model: setitem(layer(model)._buffers, "running_var", batch[0] + 1),
        ]
        for make, (index, leave) in itertools.product(
            (loaded, traced), enumerate(hooked + unhooked)
        ):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # PyTorch has deprecated TorchScript
                far, near = make(), make()
            exposed = self.owner.expose_tensors("set", far.state_dict())
            with self.subTest(make=make.__name__, leave=index), exposed:
                one = self.node.register(layer(near).running_var.data)
                published = self.peer.lookup_tensors("set")
                pulled = published.prepare(near.state_dict())
                near.to(self.device)(batch)
                near.load_state_dict(near.state_dict(), assign=True)
                pulled.get().wait()
                leave(near)
                leave(far)
                self.assertRaises(gpuwire.StaleError, pulled.get)
                if leave in hooked:
                    self.assertRaises(gpuwire.StaleError, one.expose, "one")
                    self.stale(published.get, eager().state_dict())
                self.goes_stale("set")

    def scripted_counter(self):
        torch = self.torch

        class Counter(torch.nn.Module):
            def __init__(self, flat):
                super().__init__()
                self.register_buffer("count", flat[2:4])
                self.register_buffer("other", flat[4:])

            def forward(self, step: int):
                if step == 0:
                    self.count += 1
                elif step == 1:
                    self.count = self.count + 1
                else:
                    self.count, self.other = self.other, self.count

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch has deprecated TorchScript
            return torch.jit.script(Counter(torch.zeros(6, device=self.device)))

    def test_a_set_goes_stale_when_torchscript_code_replaces_a_buffer(self):
        for step in (1, 2):
            model = self.scripted_counter()
            for _ in range(2):  # the second time, no hook has seen the buffers
                with self.subTest(step), self.owner.expose_tensors("set", model.state_dict()):
                    pulled = self.peer.lookup_tensors("set").prepare(model.state_dict())
                    model(0)
                    pulled.get().wait()
                    model(step)
                    self.assertRaises(gpuwire.StaleError, pulled.get)
                    self.goes_stale("set")

    def test_a_buffer_that_came_without_a_hook_is_followed_however_it_is_exposed(self):
        def eager():
            model = self.torch.nn.Module()
            model.register_buffer("count", self.torch.zeros(2, device=self.device))
            return model, lambda: setitem(model._buffers, "count", model.count + 1)

        def scripted():
            model = self.scripted_counter()
            return model, lambda: model(1)

        ways = [
            lambda model: self.owner.expose("set", model.count),
            lambda model: self.owner.expose_tensors("set", dict(model.named_buffers())),
            lambda model: self.owner.expose_tensors("set", model.state_dict()),
        ]
        back, kept = self.owner.next_event(LIMIT_S).peer, []
        for make, way, inference in itertools.product((eager, scripted), range(3), (False, True)):
            model, replace = make()
            kept += model, model.count  # so that no address in the index is used again
            self.owner.register(model.count).close()
            with self.torch.inference_mode(inference):
                replace()
                with self.subTest(make.__name__, way=way, inference=inference), ways[way](model):
                    look_up = self.peer.lookup_tensors if way else self.peer.lookup
                    look_up("set")
                    replace()
                    back.notify(b"").wait()
                    self.assertRaises(gpuwire.StaleError, look_up, "set")

    def test_no_attribute_is_taken_from_a_torchscript_module_that_may_be_running(self):
        """Its code replaces them without the GIL, so taking one could corrupt the heap."""
        model, pool = self.scripted_counter(), self.random(64).clone()
        back = self.owner.next_event(LIMIT_S).peer
        self.owner.expose_tensors("set", model.state_dict())
        taken = []
        with mock.patch.multiple(
            type(model._buffers),
            __getitem__=lambda holder, name: taken.append(name),
            items=lambda holder: taken.append("items") or [],
        ):
            back.notify(b"").wait()
            self.owner._poller._poll({})
            self.owner.register(pool.detach()).close()
            self.owner.expose_tensors("unrelated", {"pool": pool.detach()})
        self.assertEqual(taken, [])
        self.peer.lookup_tensors("set")

    def test_polling_ends_with_the_node(self):
        model, cache = self.torch.nn.Module(), self.torch.zeros(4, device=self.device)
        before = set(threading.enumerate())
        self.owner.expose("cache", cache)
        model.register_buffer("cache", cache)
        (thread,) = set(threading.enumerate()) - before
        self.owner.close()
        thread.join(LIMIT_S)
        self.assertFalse(thread.is_alive())

    def test_a_dropped_model_leaves_no_trace_on_later_ones(self):
        nn = self.torch.nn
        for index in range(20):  # the new dicts get the addresses of the old
            model = nn.Sequential(nn.Linear(4, 4, device=self.device))
            model.cycle = [model]
            self.owner.expose_tensors(str(index), model.state_dict())
            if index % 2:
                model[0] = nn.Linear(4, 4, device=self.device)
            del model
            gc.collect(1)
        for index in range(0, 20, 2):
            self.assertIn("0.bias", self.peer.lookup_tensors(str(index)).specs)

    def test_a_closed_regions_guard_keeps_its_address_until_it_is_forgotten(self):
        """A later guard at that address would be forgotten with it, and miss its module's writes."""
        model = self.torch.nn.Linear(4, 4, device=self.device)
        with self.node.register(model.bias.data):
            guard = weakref.ref(expectations(model._parameters, "bias")[0][1].guard)
        del model
        self.assertIsNotNone(guard())
        self.node.register(self.random(8)).close()
        self.assertIsNone(guard())

    def test_a_set_follows_whichever_of_two_shallow_copies_is_left(self):
        back = self.owner.next_event(LIMIT_S).peer
        for copied_first, left, hooked in itertools.product((True, False), (0, 1), (True, False)):
            models = [self.torch.nn.Linear(4, 4, device=self.device)]
            if copied_first:
                models.append(copy.copy(models[0]))
            exposed = self.owner.expose_tensors("set", models[0].state_dict())
            if not copied_first:
                models.append(copy.copy(models[0]))
            models = [models[left]]
            with self.subTest(copied_first=copied_first, left=left, hooked=hooked), exposed:
                self.peer.lookup_tensors("set")
                bias = self.torch.nn.Parameter(models[0].bias + 1)
                if hooked:
                    models[0].bias = bias
                else:
                    models[0]._parameters["bias"] = bias
                    back.notify().wait()
                self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, "set")

    def test_one_tensor_follows_its_module(self):
        torch = self.torch

        def built():
            return torch.nn.BatchNorm1d(4, device=self.device)

        def reassigned():
            model = built()
            self.node.register(model.bias).close()  # so the index has its old address
            model.weight.data = model.weight.data.clone()
            return model

        def move(model):
            model.double()

        def replace(model):
            model.load_state_dict(built().state_dict(), assign=True)

        self.node.register(self.random(8)).close()  # the heap is searched only this once
        makers = [built, reassigned, lambda: copy.deepcopy(built()), lambda: built().half()]
        views = [
            lambda model: model.weight,
            lambda model: model.weight.data,
            lambda model: model.weight.detach()[1:],
            lambda model: model.weight.data.view(torch.uint8)[2:],
            lambda model: model.weight.untyped_storage(),
            lambda model: model.running_mean,
        ]
        cases = itertools.product(enumerate(makers), enumerate(views), (move, replace))
        for (maker, make), (index, view), leave in cases:
            model = make()
            with self.subTest(maker=maker, view=index, leave=leave.__name__):
                with self.owner.expose("one", view(model)):
                    self.peer.lookup("one")
                    leave(model)
                    self.assertRaises(gpuwire.StaleError, self.peer.lookup, "one")

    def test_a_peer_with_direct_access_knows_once_the_model_has_moved(self):
        torch = self.torch
        for leave in (
            lambda model: model.double(),
            lambda model: model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True),
            lambda model: setattr(model.weight, "data", model.weight.data + 1),
            lambda model: setattr(model.weight, "data", model.weight.data.t()),
        ):
            far, near = (torch.nn.Linear(4, 4, device=self.device) for _ in range(2))
            with self.owner.expose_tensors("set", far.state_dict()):
                pulled = self.peer.lookup_tensors("set").prepare(near.state_dict())
                request = pulled.get()
                request.wait()
                self.assertEqual(request.info.transport, "local")
                leave(far)
                self.assertRaises(gpuwire.StaleError, lambda: pulled.get().wait())  # noqa: B023

    def test_tensors_follow_a_module_that_takes_them_later(self):
        torch = self.torch
        source = torch.nn.Linear(4, 4, device=self.device)
        self.owner.expose_tensors("set", source.state_dict())
        for leave in (
            lambda model: model.double(),
            lambda model: setattr(model, "bias", None),
            lambda model: setitem(model._parameters, "bias", None),
            lambda model: setattr(model.weight, "data", model.weight.data.clone()),
        ):
            tensors = {name: torch.zeros_like(each) for name, each in source.state_dict().items()}
            pulled = self.peer.lookup_tensors("set").prepare(tensors)
            model = torch.nn.Linear(4, 4, device="meta")
            model.load_state_dict(tensors, assign=True)
            pulled.get().wait()
            self.assertTrue(torch.equal(model.weight, source.weight))
            leave(model)
            self.assertRaises(gpuwire.StaleError, pulled.get)

        model, cache = torch.nn.Module(), torch.zeros(4, device=self.device)
        self.owner.expose("cache", cache)
        model.register_buffer("cache", cache)
        model.double()
        self.assertRaises(gpuwire.StaleError, self.peer.lookup, "cache")

    def test_another_tensor_of_the_same_memory_is_followed_in_turn(self):
        far, near = (self.torch.nn.BatchNorm1d(4, device=self.device) for _ in range(2))
        self.owner.expose_tensors("set", far.state_dict())
        pulled = self.peer.lookup_tensors("set").prepare(near.state_dict())
        near.load_state_dict(near.state_dict(), assign=True)
        near.running_mean = near.running_mean.detach()
        pulled.get().wait()
        near.double()
        self.assertRaises(gpuwire.StaleError, pulled.get)

    def test_a_set_searches_the_heap_only_for_a_tensor_of_unknown_origin(self):
        torch = self.torch
        self.node.register(self.random(8)).close()
        model = torch.nn.Linear(4, 4, device=self.device)
        loose = torch.nn.Parameter(model.bias.detach().clone())
        with mock.patch("gpuwire._module_index.instances_of", side_effect=instances_of) as search:
            self.owner.expose_tensors("known", {**model.state_dict(), "plain": loose.data + 1})
            search.assert_not_called()
            self.owner.expose_tensors("loose", {"loose": loose.data})
        loose.data = loose.data.clone()
        self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, "loose")

    def test_a_set_follows_the_module_behind_a_storage_or_a_numpy_array(self):
        views = [lambda weight: weight.untyped_storage()]
        if self.device == "cpu":
            views.append(lambda weight: weight.detach().numpy())
        for index, view in enumerate(views):
            far, near = (self.torch.nn.Linear(4, 4, device=self.device) for _ in range(2))
            self.owner.expose_tensors(str(index), {"weight": view(far.weight)})
            pulled = self.peer.lookup_tensors(str(index)).prepare({"weight": view(near.weight)})
            pulled.get().wait()
            near.double()
            self.assertRaises(gpuwire.StaleError, pulled.get)
            far.double()
            self.assertRaises(gpuwire.StaleError, self.peer.lookup_tensors, str(index))

    def test_one_tensor_outlasts_changes_to_the_others_and_its_model(self):
        model = self.torch.nn.Linear(4, 4, device=self.device)
        expected, near = model.weight.detach().clone(), self.torch.zeros(4, 4, device=self.device)
        remote, alive = self.offer(model.weight.data), weakref.ref(model)
        model.bias = None
        del model
        self.assertIsNone(alive())
        remote.get(near).wait()
        self.peer.lookup_many(self.peer.names())
        self.assertTrue(self.torch.equal(near, expected))

    def test_registering_many_tensors_reads_each_module_once(self):
        torch, pool = self.torch, self.random(4096).clone()
        self.node.register(pool).close()
        with mock.patch.object(
            ModuleIndex, "add", autospec=True, side_effect=ModuleIndex.add
        ) as add:
            layers, views = [], pool.chunk(50)
            for view in views:
                layers.append(torch.nn.Linear(4, 4, device=self.device))
                with torch.inference_mode():
                    fresh = view.clone()
                    part = fresh[1:]
                for tensor in (layers[-1].weight.data, view, view.clone(), part, pool.detach()):
                    self.node.register(tensor).close()
        reads = collections.Counter(id(call.args[1]) for call in add.call_args_list)
        self.assertLessEqual(max(reads.values()), 2)  # the index may have been due for a rebuild

    def test_closed_regions_leave_nothing_behind(self):
        model = self.torch.nn.Linear(4, 4, device=self.device)
        for _ in range(5):
            self.node.register(model.weight.data).close()
        self.assertLessEqual(len(_expected_of(model._parameters, "weight")), 1)
        self.assertLessEqual(len(_registered[model.weight.data_ptr()]), 1)
