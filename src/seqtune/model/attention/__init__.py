"""Attention over a pack. It is planned once for a batch, and every layer then calls the plan."""

from seqtune.model.attention.grouped import GroupedAttention
from seqtune.model.attention.pattern import Attention, Heads, Pattern

__all__ = ["Attention", "Heads", "Pattern", "plan_attention"]


def plan_attention(pattern: Pattern) -> Attention:
    """The one place that chooses how attention is computed."""
    return GroupedAttention(pattern)
