"""Attention on padded sequences."""

import torch
from torch import Tensor
from torch.nn import functional

from seqtune.model.attention.pattern import Heads
from seqtune.model.dropout import dropout


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, heads: Heads, causal: bool = False
) -> Tensor:
    """Each of (sequences, heads, length, head size). `mask` is added to the scores, and does not go with `causal`."""
    if not query.is_cpu:
        mask = None if mask is None else mask.to(query.dtype)
        return functional.scaled_dot_product_attention(
            query, key, value, mask, heads.dropout, causal, scale=heads.scale
        )
    # torch's CPU attention is slower in bf16 than in fp32, and leaves its fused kernel for dropout or a learned mask.
    with torch.autocast("cpu", enabled=False):
        query, key, value = query.float(), key.float(), value.float()
        if not heads.dropout and (mask is None or not mask.requires_grad):
            return functional.scaled_dot_product_attention(query, key, value, mask, 0.0, causal, scale=heads.scale)
        scores = (query * heads.scale) @ key.transpose(2, 3)
        if causal:
            mask = scores.new_full(scores.shape[2:], -torch.inf).triu_(1)
        weights = (scores if mask is None else scores.add_(mask)).softmax(-1)
        return dropout(weights, heads.dropout) @ value


def additive(seen: Tensor) -> Tensor:
    """0 where a key is seen, and minus infinity where it is not."""
    return torch.where(seen, 0.0, -torch.inf)
