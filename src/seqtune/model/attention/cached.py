"""Attention for decoding, which keeps its keys and values and takes one new token for each row at a time."""

import torch
from torch import Tensor
from torch.nn import functional

from seqtune.model.attention import plan_attention
from seqtune.model.attention.dense import additive, attend
from seqtune.model.attention.grouped import Padding
from seqtune.model.attention.pattern import Attention, Heads, Pattern


class KeyValueCache:
    """One layer's keys and values. The first call attends a whole pack, and fills the cache."""

    def __init__(self, pattern: Pattern, first: Attention, padding: Padding) -> None:
        self.pattern, self.first, self.padding = pattern, first, padding
        self.cached: list[Tensor] = []  # keys and values, each (rows, heads, length, head size)
        self.mask = None if padding.real is None else additive(padding.real)
        self.beams = 1  # consecutive queries that share a row of keys

    @classmethod
    def for_layers(cls, pattern: Pattern, layers: int) -> list["KeyValueCache"]:
        first = plan_attention(pattern)
        padding = Padding(pattern.lengths if pattern.key_lengths is None else pattern.key_lengths, pattern.device)
        return [cls(pattern, first, padding) for _ in range(layers)]

    def __call__(self, projected: Tensor, heads: Heads, key_value: Tensor | None = None) -> Tensor:
        if not self.cached:
            source, parts = (projected, 3) if key_value is None else (key_value, 2)
            kept = self.padding.pad(source[: self.padding.tokens], parts, heads.count)[-2:]
            self.cached = [(part.float() if part.is_cpu else part).contiguous() for part in kept]
            return self.first(projected, heads, key_value)
        rows, _, _, size = self.cached[0].shape
        count = rows * self.beams
        query, *new = projected[:count].view(rows, self.beams, -1, heads.count, size).permute(2, 0, 3, 1, 4)
        if new:
            self.cached = [torch.cat(pair, dim=2) for pair in zip(self.cached, new, strict=True)]
            self.mask = None if self.mask is None else functional.pad(self.mask, (0, 1))
        key, value = self.cached
        mask = self.mask
        if self.pattern.relative_bias:  # only in decoders, whose rows all start from one token
            mask = self.pattern.relative_bias(torch.arange(1 - key.shape[2], 1, device=key.device))[None, :, None]
        output = attend(query, key, value, mask, heads).transpose(1, 2).reshape(count, -1)
        return output if len(projected) == count else functional.pad(output, (0, 0, 0, len(projected) - count))

    def keep(self, rows: Tensor) -> None:
        self.cached = [part.index_select(0, rows) for part in self.cached]
        self.mask = None if self.mask is None else self.mask.index_select(0, rows)
