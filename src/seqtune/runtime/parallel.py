"""One network over a group's processes: a copy on each (DDP), or a share of it on each (FSDP2)."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from seqtune.runtime.device import Runtime


class Parallel:
    """Moves the network to its device. `blocks` are the units in which a sharded one is gathered."""

    def __init__(self, network: nn.Module, blocks: Sequence[nn.Module], runtime: Runtime, *, training: bool) -> None:
        self._called = network
        self.sharded, self._replicated = runtime.sharded, training and runtime.group.size > 1 and not runtime.sharded
        if self.sharded:
            from torch.distributed.device_mesh import init_device_mesh
            from torch.distributed.fsdp import fully_shard

            mesh = init_device_mesh(runtime.device.type, (runtime.group.size,))
            for module in [*blocks, network]:
                fully_shard(module, mesh=mesh, reshard_after_forward=True)
            return
        network.to(runtime.device)
        if self._replicated:
            # Looking for unused parameters also stops DDP from rearranging its buckets after the first step, which
            # would change the order of the sums, and so make a resumed run differ from an unbroken one.
            options: dict[str, Any] = {"find_unused_parameters": True, "gradient_as_bucket_view": True}
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self._called = nn.parallel.DistributedDataParallel(network, broadcast_buffers=False, **options)

    def __call__(self, *inputs: Any) -> Any:
        return self._called(*inputs)

    @contextmanager
    def one_pass(self, *, last: bool) -> Iterator[None]:
        """Copies exchange their gradients only in a step's last pass."""
        called: Any = self._called
        with called.no_sync() if self._replicated and not last else nullcontext():
            yield


def local(tensor: Tensor) -> Tensor:
    """This process's share of a sharded tensor, or else the tensor."""
    return getattr(tensor, "_local_tensor", tensor)


def is_sharded(tensor: Tensor) -> bool:
    return local(tensor) is not tensor


def whole(share: Tensor, like: Any) -> Tensor:
    """Gather the shares of a tensor that is divided as the parameter `like` is. Every process must call it."""
    if not is_sharded(like):
        return share
    from torch.distributed.tensor import DTensor

    layout = {"shape": like.shape, "stride": like.stride()}
    return DTensor.from_local(share, like.device_mesh, like.placements, **layout).full_tensor()


def share_of(tensor: Tensor, like: Any) -> Tensor:
    """Undo `whole`."""
    if not is_sharded(like):
        return tensor
    rows = -(-len(tensor) // like.device_mesh.size())
    return tensor[rows * like.device_mesh.get_local_rank() :][:rows]


def gathered_weights(network: nn.Module, *, keep: bool) -> dict[str, Tensor]:
    """The whole weights. Sharded ones are gathered one at a time, and kept on the CPU by the process that saves."""
    weights = {}
    with torch.no_grad():
        for name, tensor in network.state_dict().items():
            gathered = whole(local(tensor), tensor)
            if keep:
                weights[name] = gathered.cpu() if is_sharded(tensor) else gathered
    return weights
