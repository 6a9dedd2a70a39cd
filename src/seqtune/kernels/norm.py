"""Layer norm and RMS norm."""

from typing import Any

import torch
from torch import Tensor

from seqtune.kernels.calling import Rows

_FEWEST_ROWS = 64  # in an item, each of which has a sum of its own for the weight's gradient


def normalise(
    values: Tensor, weight: Tensor, bias: Tensor | None, eps: float, *, centred: bool, dtype: torch.dtype
) -> Tensor:
    assert weight.shape == values.shape[-1:]
    return _Norm.apply(values.contiguous(), weight, bias, float(eps), centred, dtype)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, weight: Tensor, bias: Tensor | None, eps: float, centred: bool, dtype: torch.dtype
    ) -> Tensor:
        rows = Rows.of(values, _FEWEST_ROWS)
        output, moments = torch.empty_like(values, dtype=dtype), torch.empty(rows.number, 2, dtype=torch.float32)
        rows.run("normalise", values, weight, moments, bias, output, centred, eps)
        ctx.save_for_backward(values, weight, moments)
        ctx.rows, ctx.centred = rows, centred
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight, moments), rows = ctx.saved_tensors, ctx.rows
        of_values, shares = torch.empty_like(values), moments.new_empty(rows.items, 2, rows.width)
        rows.run("normalise_backward", values, weight, moments, grads[0].contiguous(), of_values, shares, ctx.centred)
        of_weight, of_bias = shares.sum(0)
        return of_values, of_weight, of_bias if ctx.needs_input_grad[2] else None, None, None, None
