"""Cross-entropy over a vocabulary, whose logits can be the largest tensor of a step."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from seqtune import kernels

_PIECE = 2**26  # logits that are held in fp32 at a time


def cross_entropy_sum(logits: Tensor, targets: Tensor) -> Tensor:
    """Computed in fp32. A GPU keeps one tensor for the backward pass, in the logits' own precision."""
    if kernels.suits(logits):
        return kernels.cross_entropies(logits, targets).sum()
    if not logits.is_cuda:
        return functional.cross_entropy(logits.float(), targets, reduction="sum")
    total: Tensor = InPieces.apply(logits, targets)
    return total


def cross_entropies(logits: Tensor, targets: Tensor) -> Tensor:
    """Each token's loss."""
    if kernels.suits(logits):
        return kernels.cross_entropies(logits, targets)
    pieces = _pieces(logits, targets)
    return torch.cat([functional.cross_entropy(piece.float(), own, reduction="none") for piece, own in pieces])


class InPieces(torch.autograd.Function):
    """The gradient is the probabilities less one at the target, so the forward pass writes it as it goes."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
        gradient, found = logits.new_empty(logits.shape), []
        for piece, own, out in _pieces(logits, targets[:, None], gradient):
            log_probabilities = piece.log_softmax(1, dtype=torch.float32)
            found.append(log_probabilities.gather(1, own))
            torch.exp(log_probabilities, out=out)
        of_targets = torch.cat(found)
        # Subtracting after the rounding would lose the gradient of a token that is nearly certain.
        ctx.save_for_backward(gradient.scatter_(1, targets[:, None], of_targets.expm1().to(logits.dtype)))
        return -of_targets.sum()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        [gradient] = ctx.saved_tensors
        return gradient.mul_(grads[0].view(1, 1)), None  # with dimensions, the factor stays in fp32


def _pieces(logits: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    rows = max(1, _PIECE // logits.shape[1])
    return zip(*(tensor.split(rows) for tensor in (logits, *others)), strict=True)
