"""Cross-entropy that makes no copy of its logits."""

from typing import Any

import torch
from torch import Tensor

from seqtune.kernels.calling import Rows, unwritten


def cross_entropies(logits: Tensor, targets: Tensor) -> Tensor:
    """Each row's loss, in fp32. Every row counts: no target stands for one to leave out."""
    if targets.shape != logits.shape[:1] or ((targets < 0) | (targets >= logits.shape[1])).any():
        raise IndexError("A target has no logit.")
    return _CrossEntropy.apply(logits.contiguous(), targets.long().contiguous())


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
        sums, losses = (torch.empty(len(logits), *shape, dtype=torch.float32) for shape in ([2], []))
        Rows.of(logits).run("cross_entropy", logits, targets, sums, losses, None)
        ctx.save_for_backward(logits, targets, sums)
        return losses

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        logits, targets, sums = ctx.saved_tensors
        of_logits = unwritten(logits, *logits.shape)
        Rows.of(logits).run("cross_entropy_backward", logits, targets, sums, grads[0].contiguous(), of_logits)
        return of_logits, None
