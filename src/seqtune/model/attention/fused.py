"""A CPU's fused attention on a pack as it lies, with no padding."""

from functools import cached_property

import torch
from torch import Tensor

from seqtune import kernels
from seqtune.kernels.attention import EVERYTHING, Sequences, Spans, attend
from seqtune.model.attention.grouped import GroupedAttention
from seqtune.model.attention.pattern import Heads, Pattern


class FusedAttention:
    """Types other than fp32 and bf16 have no such kernel, and are padded instead."""

    def __init__(self, pattern: Pattern) -> None:
        queries, window = Sequences.of(pattern.lengths), EVERYTHING if pattern.window is None else pattern.window
        keys = queries if pattern.key_lengths is None else Sequences.of(pattern.key_lengths)
        self.pattern, self.spans = pattern, Spans(queries, keys, window, 0 if pattern.causal else window)
        reach = self.spans.reach
        self.bias = pattern.relative_bias(torch.arange(reach, -reach, -1)) if pattern.relative_bias else None

    @cached_property
    def _padded(self) -> GroupedAttention:
        return GroupedAttention(self.pattern)

    def __call__(self, projected: Tensor, heads: Heads, key_value: Tensor | None = None) -> Tensor:
        if not kernels.suits(projected):
            return self._padded(projected, heads, key_value)
        return attend(projected, key_value, self.bias, self.spans, heads.count, heads.scale, heads.dropout)
