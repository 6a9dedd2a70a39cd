"""Large gradients, written where the last step's were.

Autograd makes a new tensor for each pass and then adds it. Fresh memory is slow to touch, and a table of words may be
most of a small model.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from seqtune.kernels.calling import unwritten

GradientStore = dict[Tensor, Tensor]  # a parameter -> the memory of its gradient

_store: GradientStore | None = None


@contextmanager
def gradients_in_place(store: GradientStore) -> Iterator[None]:
    """Inside, a backward pass may add straight to `.grad`. So it must be `backward`, and not `autograd.grad`."""
    global _store
    outer, _store = _store, store
    try:
        yield
    finally:
        _store = outer


def gradient_targets(weights: Sequence[Tensor]) -> tuple[list[Tensor], bool, Sequence[Tensor | None]]:
    """Where to write the weights' gradients, whether to add to what is there, and what to hand to autograd."""
    if _store is None or not all(_takes_it(each) for each in weights):
        fresh = [torch.empty_like(each) for each in weights]
        return fresh, False, fresh
    add, found = any(each.grad is not None for each in weights), []
    for each in weights:
        if each.grad is None:
            if each not in _store:
                _store[each] = unwritten(each, *each.shape)
            each.grad = _store[each].zero_() if add else _store[each]
        found.append(each.grad)
    return found, add, [None] * len(weights)


def _takes_it(weight: Tensor) -> bool:
    plain = isinstance(weight, nn.Parameter) and weight.requires_grad
    return plain and (weight.grad is None or weight.grad.is_contiguous())


def look_up(table: Tensor, numbers: Tensor) -> Tensor:
    """An embedding."""
    return _LookUp.apply(table, numbers)


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, numbers: Tensor) -> Tensor:
        ctx.table, ctx.numbers = table, numbers
        return torch.embedding(table, numbers)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, None]:
        [target], add, [returned] = gradient_targets([ctx.table])
        (target if add else target.zero_()).index_add_(0, ctx.numbers.flatten(), grads[0].flatten(0, -2))
        return returned, None
