"""Dropout with cheap masks. On a CPU, torch's own spends about ten times as long drawing them."""

import torch
from torch import Tensor
from torch.nn import functional

from seqtune import kernels

_LEVELS = 2**16


def dropout(values: Tensor, rate: float) -> Tensor:
    """Zero each entry with probability `rate`, and scale the rest so that the mean stays."""
    if not rate:
        return values
    if kernels.suits(values):
        return kernels.drop(values, rate)
    return values * _mask(values, rate) if _draws_slowly(values) else functional.dropout(values, rate)


def add_dropped(residual: Tensor, update: Tensor, rate: float) -> Tensor:
    """residual + dropout(update), in one pass where that is possible."""
    if (rate or update.dtype != residual.dtype) and kernels.suits(update) and kernels.suits(residual):
        return kernels.drop(update, rate, residual)
    if rate and _draws_slowly(update) and update.dtype == residual.dtype:
        return torch.addcmul(residual, update, _mask(update, rate))
    return residual + dropout(update, rate)


def _draws_slowly(values: Tensor) -> bool:
    return values.is_cpu and not torch.compiler.is_compiling()


def _mask(like: Tensor, rate: float) -> Tensor:
    """Each 64-bit draw is cut into four 16-bit ones, which is fine enough for any rate."""
    size, dropped = like.numel(), min(round(rate * _LEVELS), _LEVELS - 1)
    draws = torch.empty((size + 3) // 4, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[:size].view(like.shape).float().ge_(dropped - _LEVELS // 2)
    return kept.mul_(_LEVELS / (_LEVELS - dropped)).to(like.dtype)
