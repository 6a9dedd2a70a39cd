"""Attention over a pack. It is planned once for a batch, and every layer then calls the plan."""

import torch

from seqtune import kernels
from seqtune.model.attention.flex import FlexAttention, suits_flex
from seqtune.model.attention.fused import FusedAttention
from seqtune.model.attention.grouped import GroupedAttention
from seqtune.model.attention.pattern import Attention, Heads, Pattern
from seqtune.model.attention.varlen import MOST_SEQUENCES, VarlenAttention, flash_works
from seqtune.model.linear import product_dtype

__all__ = ["Attention", "Heads", "Pattern", "plan_attention"]


def plan_attention(pattern: Pattern) -> Attention:
    """The one place that chooses how attention is computed."""
    if pattern.device.type == "cuda" and not pattern.relative_bias:
        if pattern.layout is not None:
            return FlexAttention(pattern) if suits_flex(pattern) else GroupedAttention(pattern)
        if len(pattern.lengths) <= MOST_SEQUENCES and flash_works(pattern.device):
            return VarlenAttention(pattern)
    if pattern.device.type == "cpu" and pattern.layout is None and product_dtype() != torch.float16:
        return FusedAttention(pattern) if kernels.available() else GroupedAttention(pattern)
    return GroupedAttention(pattern)
