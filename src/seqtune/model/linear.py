"""A linear layer that takes the faster matrix multiply where torch's default is slow.

On AMD processors with AVX-512, torch's fp32 default (MKL) runs at under half the speed of oneDNN, which torch also
ships. oneDNN is reached through a private operator, so it is tried once against the default before it is used.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqtune.runtime.device import cpu_features, uses_avx512

# oneDNN compiles a kernel for each shape and keeps it, so callers round their row counts up to a multiple of this.
ROW_MULTIPLE = 32
# Below these sizes its cost for each call outweighs its speed.
_FEWEST_ROWS = 128
_NARROWEST = 128


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        suits = input.is_cpu and input.ndim == 2 and len(input) >= _FEWEST_ROWS and len(input) % ROW_MULTIPLE == 0
        if suits and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu") and onednn_is_faster():
            output: Tensor = OneDnnLinear.apply(input, self.weight, self.bias)
            return output
        return functional.linear(input, self.weight, self.bias)

    def reset_parameters(self) -> None:
        """Every weight is loaded or drawn by its model, so torch's own draw would only cost time."""


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        rows, weight = ctx.saved_tensors
        grad = grads[0].contiguous()
        for_rows, for_weight, for_bias = ctx.needs_input_grad
        return (
            _product(grad, weight.t()) if for_rows else None,
            _weight_gradient(grad, rows) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )


def _weight_gradient(grad: Tensor, rows: Tensor) -> Tensor:
    if min(grad.shape[1], rows.shape[1]) < _NARROWEST:
        return grad.t() @ rows
    # The first operand is copied to transpose it, so the narrower one goes first.
    if grad.shape[1] <= rows.shape[1]:
        return _product(grad.t(), rows.t())
    return _product(rows.t(), grad.t()).t()


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows @ weight.T + bias"""
    output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return output


@cache
def onednn_is_faster() -> bool:
    """Decided by the processor's features and not by timing, so that two runs on one machine agree."""
    is_amd = cpu_features().get("sse4a", False)  # only AMD has these instructions
    return bool(is_amd and uses_avx512() and onednn_works())


def onednn_works() -> bool:
    rows, weight = torch.arange(12.0).view(3, 4), torch.arange(8.0).view(4, 2)
    try:
        return torch.equal(_product(rows, weight.t()), rows @ weight)
    except (AttributeError, RuntimeError):
        return False
