# SPDX-License-Identifier: Apache-2.0
"""Four ranks publish DTensors, and pull them as other DTensors. Run as a script, it is those ranks."""

import os
import sys
import tempfile
import traceback

from support import LIMIT_S, LOOPBACK, Case

import gpuwire

RANKS = 4


class DTensors(Case):
    def test_any_placements_reach_any_others(self):
        with tempfile.TemporaryDirectory() as folder:
            output = self.finish(self.start(sys.executable, __file__, folder), quiet=False)
        # Some releases of Gloo write to stdout too.
        self.assertEqual(output.count("equal\n"), RANKS, output)


def model_on(mesh):
    """FSDP2 over tensor parallelism, with rows that the ranks do not share evenly."""
    torch.manual_seed(2)
    model = torch.nn.Sequential(torch.nn.Linear(12, 10), torch.nn.Linear(10, 7))
    whole = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    return fully_shard(model, mesh=mesh["dp"]).state_dict(), whole


def be_rank(rank, folder):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS), GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", None, RANKS, rank)
    line = init_device_mesh("cpu", (RANKS,))
    square = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    ways = [
        (line, [Shard(0)]),
        (line, [Shard(1)]),
        (square, [Shard(0), Shard(1)]),
        (square, [Replicate(), Shard(-1)]),
        (square, [Shard(0), Shard(0)]),
        (line, [_StridedShard(0, split_factor=2)]),
    ]
    node = gpuwire.Node()
    node.listen(LOOPBACK)
    job = node.join(folder=folder)
    publisher = node.publisher("policy", job=job)
    subscriber = node.subscribe(job.address(0), "policy")

    def sync(theirs, ours, whole):
        versions = {name: tensor._version for name, tensor in ours.items()}
        subscriber.pull(ours, version=publisher.publish(theirs), timeout=LIMIT_S)
        assert all(ours[name]._version > version for name, version in versions.items())
        publisher.wait(workers=RANKS, timeout=LIMIT_S)
        for name, tensor in ours.items():
            expected = whole[name]
            if isinstance(tensor, DTensor):  # some PyTorch versions cannot gather a strided shard
                expected = distribute_tensor(expected, tensor.device_mesh, tensor.placements)
                tensor, expected = tensor.to_local(), expected.to_local()
            assert torch.equal(tensor, expected), name

    torch.manual_seed(1)
    for shift in range(len(ways)):
        whole, theirs, ours = {}, {}, {}
        for index, way in enumerate(ways):
            other = ways[(index + shift) % len(ways)]
            even = _StridedShard in (type(way[1][0]), type(other[1][0]))
            for shape in [(16, 6)] if even else [(13, 7), (2, 3)]:
                name = f"{index} {shape}"
                whole[name] = torch.randn(shape)
                theirs[name] = distribute_tensor(whole[name], *way)
                ours[name] = distribute_tensor(torch.zeros(shape), *other)
        sync(theirs, ours, whole)
    theirs, whole = model_on(square)
    sync(theirs, {name: torch.zeros_like(tensor) for name, tensor in whole.items()}, whole)
    try:
        subscriber.pull({"sum": DTensor.from_local(torch.ones(2), line, [Partial()])})
    except gpuwire.ArgumentError as error:
        assert "'sum'" in str(error) and "redistribute" in str(error)
        print("equal\n", end="", flush=True)
    torch.distributed.barrier()


if __name__ == "__main__":
    import torch
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )
    from torch.distributed.tensor.placement_types import _StridedShard

    for number in range(RANKS):
        if not os.fork():
            try:
                be_rank(number, sys.argv[1])
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
    sys.exit(max(os.wait()[1] for _ in range(RANKS)) > 0)
