"""Dropout, activations and rotary positions."""

from typing import Any

import torch
from torch import Tensor

from seqtune.kernels.calling import Dropout, Rows

_ACTIVATIONS = {"gelu": 0, "gelu_new": 1, "gelu_pytorch_tanh": 1, "relu": 2, "silu": 3}


def drop(values: Tensor, rate: float, residual: Tensor | None = None) -> Tensor:
    """dropout(values), plus a `residual` of the same shape."""
    assert residual is None or residual.shape == values.shape
    return _Drop.apply(values, residual, Dropout.draw(rate))


def activate(values: Tensor, name: str, rate: float) -> Tensor:
    """dropout(activation(values))"""
    return _Activate.apply(values.contiguous(), _ACTIVATIONS[name], Dropout.draw(rate))


def rotate(qkv: Tensor, turns: Tensor) -> Tensor:
    """`turns` is (tokens, 3, 1, pairs in a head, 2)."""
    assert turns.shape[:3] == (len(qkv), 3, 1)
    return _Rotate.apply(qkv, turns.contiguous())


def _written(kernel: str, values: Tensor, other: Tensor | None, dtype: torch.dtype, *settings: float) -> Tensor:
    output = torch.empty(values.shape, dtype=dtype)
    Rows.of(values).run(kernel, values.contiguous(), None if other is None else other.contiguous(), output, *settings)
    return output


class _Drop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, residual: Tensor | None, dropout: Dropout) -> Tensor:
        ctx.dropout, ctx.dtype = dropout, values.dtype
        dtype = values.dtype if residual is None else torch.promote_types(values.dtype, residual.dtype)
        return _written("drop", values, residual, dtype, *dropout)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor | None, None]:
        [grad] = grads
        same = grad.dtype == ctx.dtype and not ctx.dropout.threshold
        of_values = grad if same else _written("drop", grad, None, ctx.dtype, *ctx.dropout)
        return of_values, grad if ctx.needs_input_grad[1] else None, None


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, kind: int, dropout: Dropout) -> Tensor:
        ctx.save_for_backward(values)
        ctx.settings = (*dropout, kind)
        return _written("activate", values, None, values.dtype, *ctx.settings)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        [values] = ctx.saved_tensors
        return _written("activate", values, grads[0], values.dtype, *ctx.settings), None, None


class _Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, turns: Tensor) -> Tensor:
        ctx.save_for_backward(turns)
        return _written("rotate", qkv, turns, qkv.dtype, 2 * turns.shape[3], 1.0)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        [turns] = ctx.saved_tensors
        return _written("rotate", grads[0], turns, grads[0].dtype, 2 * turns.shape[3], -1.0), None
