# SPDX-License-Identifier: Apache-2.0
"""The weight-transfer engine and `--load-format gpuwire`, in real vLLM servers.

They run on the CPU, unless GPU_FLAGS is set to more flags for `vllm serve`, which may be none. Then
the servers have one rank each and share a GPU with the publishers' tensors.
"""

import contextlib
import json
import os
import select
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path

import models
import torch
from safetensors.torch import load_file, save_file
from servers import (
    CPU_FLAGS,
    Failed,
    Server,
    free_port,
    import_once_for_the_cpu,
    make_prompt,
)

import gpuwire

ENGINE = '--weight-transfer-config={"backend":"gpuwire"}'
EXTENSION = "--worker-extension-cls=extension.Loads"
if ON_GPU := "GPU_FLAGS" in os.environ:
    DEVICE, DTYPE, OTHER_DTYPE, RANKS = "cuda", torch.bfloat16, torch.float32, 1
    FLAGS = [*CPU_FLAGS, "--dtype=bfloat16", "--gpu-memory-utilization=0.05"]
    FLAGS += shlex.split(os.environ["GPU_FLAGS"])
else:
    DEVICE, DTYPE, OTHER_DTYPE, RANKS, FLAGS = "cpu", torch.float32, torch.bfloat16, 2, CPU_FLAGS
ALL_RANKS = f"--tensor-parallel-size={RANKS}"
PROMPTS = [make_prompt(seed, 24) for seed in range(2)]
KEYS = "model.layers.1.self_attn.k_proj.weight"
DOWN = "model.layers.1.mlp.down_proj.weight"


def setUpModule():
    if not ON_GPU:
        import_once_for_the_cpu()


def loader(**options):
    return "--load-format=gpuwire", f"--model-loader-extra-config={json.dumps(options)}"


def output(server):
    """The tokens, and their log-probabilities, which show a change too small to alter a token."""
    fields = {"logprobs": 0, "return_tokens_as_token_ids": True}
    choices = [server.complete(prompt, **fields)["choices"][0] for prompt in PROMPTS]
    return [(each["token_ids"], each["logprobs"]["token_logprobs"]) for each in choices]


def tokens(server):
    return [server.answer(prompt) for prompt in PROMPTS]


def subscribe(server, address, **options):
    server.call("/init_weight_transfer_engine", {"init_info": {"address": address, **options}})


def update(server, version):
    """Gives the bytes that the ranks fetched."""
    pulls = r"pulled version \d+ of .*: (\d+) bytes"
    earlier = len(server.logged(pulls))
    server.call("/pause")
    server.call("/start_weight_update")
    server.call("/update_weights", {"update_info": {"version": version}})
    server.call("/finish_weight_update")
    server.call("/resume")
    return sum(map(int, server.logged(pulls)[earlier:]))


def landed(server):
    """The bytes that the latest rank to plan takes into its parameters, and into host memory."""
    return tuple(map(int, server.logged(r"(\d+) bytes of weights land .* (\d+) in host")[-1]))


class Cutter:
    """Forwards connections to `target`. Once that has sent `limit` bytes, it calls `cut` and ends."""

    def __init__(self, target, limit, cut):
        self._left, self._cut, self.has_cut = limit, cut, False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=(target.split(":"),), daemon=True).start()

    def _accept(self, target):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                threading.Thread(target=self._forward, args=(near, target), daemon=True).start()

    def _forward(self, near, target):
        with contextlib.suppress(OSError), near, socket.create_connection(target) as far:
            while self._left > 0:
                ready = select.select([near, far], [], [])[0][0]
                if not (data := ready.recv(1 << 16)):
                    return
                (near if ready is far else far).sendall(data)
                self._left -= len(data) if ready is far else 0
            self.has_cut = True
            self._cut()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, name, model, *flags, **environment):
        log = Path(os.environ.get("LOGS", self.folder), f"{type(self).__name__}-{name}.log")
        server = Server(model, log, [*FLAGS, *flags], environment)
        self.addCleanup(server.kill)
        return server

    def make(self, name, config, seed):
        """Gives the model's folder, and its weights in the servers' type."""
        model = models.make_model(self.folder / name, config, seed)
        weights = load_file(model / "model.safetensors")
        return model, {name: tensor.to(DEVICE, DTYPE) for name, tensor in weights.items()}

    def save(self, name, model, weights=None):
        """A folder with that model's configuration, and these weights or none."""
        (folder := self.folder / name).mkdir()
        shutil.copy(model / "config.json", folder)
        if weights:
            copies = {name: tensor.clone() for name, tensor in weights.items()}
            save_file(copies, folder / "model.safetensors")
        return folder

    def publisher(self, port=0, **options):
        node = self.enterContext(gpuwire.Node())
        address = node.listen(f"127.0.0.1:{port}")
        return node, node.publisher("model", **options), address

    def publish_files(self, model):
        address = f"127.0.0.1:{free_port()}"
        host, port = address.split(":")
        words = ["publish", str(model), "--address", host, "--port", port, "--quiet"]
        process = subprocess.Popen([sys.executable, "-m", "gpuwire", *words])
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process, address

    def refuses(self, server, version, cause):
        with self.assertRaisesRegex(Failed, cause):
            update(server, version)

    def check_bad_tensors(self, server, publisher, weights):
        """The server stays paused, so that a later update can repair it."""
        without_keys = {name: each for name, each in weights.items() if name != KEYS}
        for tensors, cause in [
            (without_keys, "no tensor for part of model.layers.1.self_attn.qkv_proj.weight"),
            (weights | {"model.stray.weight": torch.ones(2)}, "model.stray.weight"),
            (weights | {DOWN: torch.ones(100, 100)}, DOWN),
            (weights | {DOWN: torch.ones(256, 512)}, rf"{DOWN} \(256, 512\) is larger"),
            ({name: each for name, each in weights.items() if name != DOWN}, DOWN),
        ]:
            with self.subTest(cause):
                self.refuses(server, publisher.publish(tensors), cause)


class Training(Case):
    def test_a_trainers_steps_reach_all_ranks_and_the_replicas_that_start_from_them(self):
        import transformers

        config = models.DENSE | {"tie_word_embeddings": True, "vocab_size": models.VOCABULARY + 6}
        torch.manual_seed(0)
        trainer = transformers.MistralForCausalLM(
            transformers.MistralConfig(**config, initializer_range=0.1)
        ).to(DEVICE)
        (bare := self.folder / "bare").mkdir()
        (bare / "config.json").write_text(json.dumps(config))

        def checkpoint(name):
            weights = trainer.state_dict()
            del weights["lm_head.weight"]
            return self.save(name, bare, weights)

        def train(parameters):
            batch = torch.tensor(PROMPTS, device=DEVICE)
            trainer.zero_grad()
            trainer(batch, labels=batch).loss.backward()
            torch.optim.SGD(parameters, lr=0.1).step()

        port = free_port()
        flags = (ENGINE, ALL_RANKS, *loader(serve_port=port))
        server = self.start("running", checkpoint("first"), *flags)
        _, publisher, address = self.publisher(dtype=DTYPE if ON_GPU else None)
        server.wait()
        subscribe(server, address)
        size = sum(each.numel() for each in trainer.parameters()) * DTYPE.itemsize
        seen = [output(server)]
        sparse = [trainer.get_parameter(KEYS), trainer.model.norm.weight]
        for parameters in (trainer.parameters(), trainer.parameters(), sparse):
            train(parameters)
            fetched = update(server, publisher.publish(trainer.state_dict()))
            self.assertNotIn(output(server), seen)
            seen.append(output(server))
        self.assertLess(0, fetched)
        self.assertLess(fetched, size / 20)
        self.assertEqual(landed(server)[1], 0)
        self.assertLess(landed(server)[0], size * 1.02 / RANKS)

        fresh = self.start("fresh", checkpoint("last"), ALL_RANKS)
        replica = self.start("replica", bare, *loader(address=f"127.0.0.1:{port}"))
        fresh.wait()
        self.assertEqual(output(server), output(fresh))
        replica.wait()
        self.assertEqual(tokens(replica), tokens(fresh))  # one rank rounds otherwise than two
        self.assertNotEqual(tokens(replica), [ids for ids, _ in seen[0]])

        self.check_bad_tensors(server, publisher, trainer.state_dict())
        update(server, publisher.publish(trainer.state_dict()))
        self.assertEqual(output(server), output(fresh))


class Faults(Case):
    def test_an_instance_answers_only_from_a_whole_version(self):
        first, old = self.make("first", models.DENSE, 1)
        second, new = self.make("second", models.DENSE, 2)
        server, fresh = self.start("running", first, ENGINE), self.start("fresh", second)
        server.wait()
        fresh.wait()
        before, after = output(server), output(fresh)
        fresh.kill()
        self.assertNotEqual(before, after)

        self.refuses(server, 1, "call init_weight_transfer_engine first")
        port = free_port()
        subscribe(server, f"127.0.0.1:{port}", timeout=4)
        self.refuses(server, 1, f"127.0.0.1:{port}")
        node, publisher, _ = self.publisher(port)
        publisher.publish(new)
        self.refuses(server, 2, "no version 2 in 4 s: its latest is 1")
        server.call("/resume")
        self.assertEqual(output(server), before)
        update(server, 1)
        self.assertEqual(output(server), after)

        node.close()  # a restarted trainer counts from 1 again
        node, publisher, address = self.publisher(port)
        update(server, publisher.publish(old))
        self.assertEqual(output(server), before)

        subscribe(server, address)
        self.check_bad_tensors(server, publisher, new)
        cast = {name: each.to(OTHER_DTYPE) for name, each in new.items()}
        update(server, publisher.publish(cast))
        self.assertEqual(landed(server)[0], 0)  # another type is cast from host memory
        self.assertEqual(output(server), after)

        # Under its name in Mistral's own format, the loader permutes a tensor, so no view fits.
        mixed = {name: each for name, each in old.items() if name != KEYS}
        keys = old[KEYS].view(4, 2, 16, 256).transpose(1, 2).reshape(128, 256)
        update(server, publisher.publish(mixed | {"layers.1.attention.wk.weight": keys}))
        self.assertEqual(landed(server)[1], keys.nbytes)
        self.assertEqual(output(server), before)

        self.kill_the_publisher_during_a_pull(server, self.save("files", first, old))
        server.call("/resume")
        with self.assertRaises((Failed, OSError)):
            output(server)
        self.assertTrue(server.logged("weights are of no version"))

    def kill_the_publisher_during_a_pull(self, server, model):
        process, address = self.publish_files(model)
        cutter = Cutter(address, 1 << 20, process.kill)
        self.addCleanup(cutter.close)
        subscribe(server, cutter.address, timeout=5, transport="tcp")
        self.refuses(server, 1, "publisher")
        self.assertTrue(cutter.has_cut)


class Layerwise(Case):
    """vLLM reloads so with online quantization, LoRA or offloading. It makes no load plan then."""

    def test_the_weights_go_through_host_memory_and_vllms_loaders(self):
        config = models.DENSE | {"tie_word_embeddings": True}
        first, old = self.make("first", config, 1)
        _, new = self.make("second", config, 2)
        for weights in (old, new):
            del weights["lm_head.weight"]
            weights["model.norm.weight"].normal_()  # or tied embeddings only repeat the input
        _, publisher, address = self.publisher()
        publisher.publish(old)
        flags = (ENGINE, *loader(address=address))
        server = self.start(
            "running", self.save("bare", first), *flags, VLLM_RELOAD_MODE="layerwise"
        )
        last = new | {KEYS: old[KEYS]}
        fresh = self.start("fresh", self.save("last", first, last))
        server.wait()
        subscribe(server, address)
        before = output(server)
        self.check_bad_tensors(server, publisher, new)
        size = update(server, publisher.publish(new))
        self.assertEqual(landed(server)[0], 0)
        fresh.wait()
        self.assertNotIn(output(fresh), [before, output(server)])
        self.assertLess(update(server, publisher.publish(last)), size / 20)
        self.assertEqual(output(server), output(fresh))


class Latent(Case):
    """MLA derives tensors from its weights after loading, and those must follow too."""

    MODEL, FLAGS, LEFT_OUT = models.LATENT, (), DOWN

    def test_it_starts_from_gpuwire_publish_and_takes_an_update(self):
        first, _ = self.make("first", self.MODEL, 1)
        second, new = self.make("second", self.MODEL, 2)
        _, files = self.publish_files(second)
        server = self.start("running", first, ENGINE, *self.FLAGS, *loader(address=files))
        fresh = self.start("fresh", second, *self.FLAGS)
        server.wait()
        fresh.wait()
        expected = output(fresh)
        self.assertEqual(output(server), expected)
        _, publisher, address = self.publisher()
        subscribe(server, address)
        version = publisher.publish(self.make("third", self.MODEL, 3)[1])
        update(server, version)
        third = output(server)
        self.assertNotEqual(third, expected)
        server.call("/collective_rpc", {"method": "reload_weights"})  # from the files' publisher
        self.assertEqual(output(server), expected)
        update(server, version)  # which the subscriber held before the reload
        self.assertEqual(output(server), third)
        rest = {name: each for name, each in new.items() if name != self.LEFT_OUT}
        self.refuses(server, publisher.publish(rest), "the publisher has no tensor for")
        update(server, publisher.publish(new))
        self.assertEqual(output(server), expected)


@unittest.skipUnless(ON_GPU, "on a CPU, the other models cover it")
class Dense(Latent):
    MODEL = models.DENSE


@unittest.skipUnless(ON_GPU, "vLLM frees only a GPU's memory")
class Sleep(Case):
    def test_an_update_or_a_reload_restores_what_sleep_discarded(self):
        first, _ = self.make("first", models.DENSE, 1)
        _, new = self.make("second", models.DENSE, 2)
        # vLLM asserts that sleep frees memory, whatever other processes allocate meanwhile.
        flags = ("--enable-sleep-mode", f"--kv-cache-memory-bytes={6 << 30}")
        server = self.start("running", first, ENGINE, *flags, *loader(serve_port=0))
        _, publisher, address = self.publisher()
        server.wait()
        subscribe(server, address)
        before = output(server)
        update(server, version := publisher.publish(new))
        after = output(server)
        self.assertNotEqual(after, before)
        for level, restore, expected in [
            (1, lambda: None, after),
            (2, lambda: update(server, version), after),  # which the subscriber held already
            (2, lambda: server.call("/collective_rpc", {"method": "reload_weights"}), before),
        ]:
            server.call(f"/sleep?level={level}")
            server.call("/wake_up")
            restore()
            self.assertEqual(output(server), expected)


class Recurrent(Latent):
    MODEL, LEFT_OUT = models.RECURRENT, KEYS


class Experts(Latent):
    """vLLM repacks the experts in place after each load."""

    MODEL, FLAGS = models.EXPERTS, (ALL_RANKS,)
    LEFT_OUT = "model.layers.1.block_sparse_moe.experts.2.w3.weight"


class PaddedExperts(Experts):
    FLAGS = (ALL_RANKS, EXTENSION)

    def start(self, *arguments):
        return super().start(*arguments, PAD_EXPERTS="1")


class Lora(Latent):
    """vLLM wraps the layers after loading, which changes the parameters' names."""

    MODEL, FLAGS = models.DENSE, ("--enable-lora",)


class Quantized(Latent):
    MODEL, FLAGS, LEFT_OUT = models.DENSE, ("--quantization=fp8", "--dtype=bfloat16"), KEYS


class QuantizedCheckpoint(Quantized):
    """vLLM rescales and transposes its fused weights after each load."""

    FLAGS, LEFT_OUT = ("--dtype=bfloat16",), f"{KEYS}_scale"
    MODEL = models.DENSE | {
        "quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}
    }

    def make(self, name, config, seed):
        model, weights = super().make(name, config, seed)
        for name, tensor in list(weights.items()):
            weights[name] = tensor.bfloat16()
            if name.endswith("_proj.weight"):
                weights[f"{name}_scale"] = scale = tensor.abs().max() / 448
                weights[name] = (tensor / scale).to(torch.float8_e4m3fn)
        save_file(weights, model / "model.safetensors")
        return model, weights


class OtherLoads(Case):
    def test_a_replica_serves_the_weights_that_it_has_or_none(self):
        first, old = self.make("first", models.DENSE, 1)
        second, new = self.make("second", models.DENSE, 2)
        _, publisher, address = self.publisher()
        publisher.publish(old)
        ports = {
            x: free_port() for x in ("reload_tensors", "reload_kernel_tensors", "load_tensors")
        }
        servers = {
            method: self.start(method, first, EXTENSION, *loader(address=address, serve_port=port))
            for method, port in ports.items()
        }

        def served(port):
            with gpuwire.Node(timeout=2) as node:
                subscriber = node.subscribe(f"127.0.0.1:{port}", "model", relay=False)
                dtype = getattr(torch, subscriber.specs()[DOWN].dtype)
                subscriber.pull({DOWN: (tensor := torch.empty_like(old[DOWN], dtype=dtype))})
                return tensor.to(DTYPE)

        for server in servers.values():
            server.wait()
        publisher.publish(new)  # which a reload from a path must not take
        for method, server in servers.items():
            before = output(server)
            self.assertTrue(served(ports[method]).equal(old[DOWN]))
            for path, weights in ((first, old), (second, new), (first, old)):
                arguments = {"weights_path": str(path)}
                server.call("/collective_rpc", {"method": "reload_weights", "kwargs": arguments})
                self.assertTrue(served(ports[method]).equal(weights[DOWN]))
                self.assertEqual(output(server) == before, weights is old)
            path = str(second / "model.safetensors")
            server.call("/collective_rpc", {"method": method, "args": [path]})
            self.assertNotEqual(output(server), before)
            self.assertRaises(gpuwire.Error, served, ports[method])
            self.assertTrue(server.logged("no longer serves its weights"))


class Refusals(Case):
    def test_an_instance_does_not_start_without_all_its_weights(self):
        model, weights = self.make("model", models.DENSE, 1)
        _, publisher, address = self.publisher()
        del weights[KEYS]
        publisher.publish(weights)
        cases = {
            "no tensor for part of": loader(address=address),
            "out of reach": loader(address=f"127.0.0.1:{free_port()}", timeout=1),
            "would miss the updates": (*loader(serve_port=0), ENGINE.replace("gpuwire", "ipc")),
        }
        servers = {cause: self.start(cause, model, *flags) for cause, flags in cases.items()}
        for cause, server in servers.items():
            self.assertRaisesRegex(Failed, cause, server.wait)
