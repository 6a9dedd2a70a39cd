"""What torch's compiler adds on request: fused layers, replayed ones and sparse attention."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from seqtune.errors import UserError
from seqtune.model.layer import Layer
from seqtune.model.network import Network
from seqtune.model.replay import Layers, Replay
from seqtune.model.stack import Stack
from seqtune.runtime.device import Runtime


def speed_up(network: Network, runtime: Runtime) -> None:
    """For a network that is on its device, and whose parameters are all in place."""
    if runtime.group.size > 1:
        torch._dynamo.config.optimize_ddp = False  # it would cut up each layer, and they are apart already
    for module in network.modules():
        # The compiler cannot tell layers apart by their adapters' hooks.
        if isinstance(module, Layer) and network.adapters is None:
            for work in (Layer.before_attention, Layer.after_attention):
                setattr(module, work.__name__, partial(_fused(work), module))
    if runtime.device.type == "cuda" and not runtime.sharded:
        add_replays(network)


def use_flex_attention(network: Network) -> None:
    for module in network.modules():
        if isinstance(module, Stack):
            module.flex = True


def add_replays(network: Network) -> None:
    for module in network.modules():
        if isinstance(module, Stack):
            module.replay = Replay(Layers(module.layers, network.adapters), module.config)


def give_up_replays(network: Network) -> None:
    """Free the memory that their graphs hold."""
    for module in network.modules():
        if isinstance(module, Stack):
            module.replay = None


@cache
def _fused(work: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """One compilation serves every layer of one shape, and any number of tokens."""
    # Left to itself, the compiler fuses a norm's two sums only above some size, and so compiles again on passing it.
    always_fuse = "triton.mix_order_reduction_non_strict_mode"
    options: Any = {always_fuse: True} if always_fuse in torch._inductor.list_options() else {}
    compiled = torch.compile(work, dynamic=False, options=options)

    def run(layer: Layer, hidden: Tensor, *others: Any) -> Tensor:
        # Evaluation and a lone row would each be compiled apart, and not repay it.
        if not (layer.training and torch.is_grad_enabled()) or len(hidden) < 2:
            return work(layer, hidden, *others)
        for each in (hidden, *others):
            if isinstance(each, Tensor):
                torch._dynamo.maybe_mark_dynamic(each, 0)
        try:
            return compiled(layer, hidden, *others)
        except torch._dynamo.exc.ShortenTraceback as error:
            if "out of memory" in str(error):
                raise
            problem = f"torch.compile does not work here: {str(error).splitlines()[0]}"
            raise UserError(problem, "Install a C++ compiler, or leave out runtime.compile.") from error

    return run
