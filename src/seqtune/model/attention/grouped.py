"""Attend neighbours of similar length together. Only here is anything padded."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from seqtune.model.attention.blocks import plan_blocks
from seqtune.model.attention.dense import additive, attend
from seqtune.model.attention.pattern import Heads, Pattern
from seqtune.model.batch import owners, places
from seqtune.runtime.device import to_device

# Starting another group costs about as much as this many wasted query-key scores.
_CPU_GROUP_COST = 3000
_GPU_GROUP_COST = 4_000_000


class Padding:
    """Moves consecutive sequences between their packed form and one in which all are as long as the longest."""

    def __init__(self, lengths: np.ndarray, device: torch.device) -> None:
        self.count, self.length, self.tokens = len(lengths), int(lengths.max()), int(lengths.sum())
        self.real: Tensor | None = None  # (count, 1, 1, length); None if nothing is padded
        if self.tokens < self.count * self.length:
            slots = owners(lengths) * self.length + places(lengths)
            # Padding repeats a token of its own sequence, so that even a NaN cannot reach another.
            sources = np.repeat(np.cumsum(lengths) - lengths, self.length)
            sources[slots] = np.arange(self.tokens)
            real = np.arange(self.length) < lengths[:, None, None, None]
            self._slots, self._sources, self.real = (to_device(a, device) for a in (slots, sources, real))

    def pad(self, rows: Tensor, parts: int, heads: int) -> list[Tensor]:
        """(tokens, parts * heads * size) -> `parts` of (count, heads, length, size)"""
        padded = rows if self.real is None else rows.index_select(0, self._sources)
        return [part.transpose(1, 2) for part in padded.view(self.count, self.length, parts, heads, -1).unbind(2)]

    def unpad(self, padded: Tensor) -> Tensor:
        rows = padded.transpose(1, 2).reshape(self.count * self.length, -1)
        return rows if self.real is None else rows.index_select(0, self._slots)


class GroupedAttention:
    def __init__(self, pattern: Pattern) -> None:
        self.queries: list[Padding] = []
        self.keys: list[Padding] = []
        self.kernels: list[Callable[..., Tensor]] = []
        for span in _groups(pattern):
            queries = Padding(pattern.lengths[span], pattern.device)
            keys = queries if pattern.key_lengths is None else Padding(pattern.key_lengths[span], pattern.device)
            self.queries.append(queries)
            self.keys.append(keys)
            self.kernels.append(plan_blocks(pattern, pattern.lengths[span]) or _masked(pattern, keys))

    def __call__(self, projected: Tensor, heads: Heads, key_value: Tensor | None = None) -> Tensor:
        if key_value is None:
            inputs = _padded(projected, self.queries, 3, heads)
        else:
            pairs = zip(
                _padded(projected, self.queries, 1, heads), _padded(key_value, self.keys, 2, heads), strict=True
            )
            inputs = (query + rest for query, rest in pairs)
        outputs = [
            padding.unpad(kernel(*parts, heads=heads))
            for padding, kernel, parts in zip(self.queries, self.kernels, inputs, strict=True)
        ]
        if filler := len(projected) - sum(padding.tokens for padding in self.queries):
            outputs.append(outputs[0].new_zeros(filler, outputs[0].shape[1]))
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _groups(pattern: Pattern) -> Iterator[slice]:
    """Any order is right, but lengths in order make the fewest groups."""
    allowance = _CPU_GROUP_COST if pattern.device.type == "cpu" else _GPU_GROUP_COST
    key_lengths = pattern.lengths if pattern.key_lengths is None else pattern.key_lengths
    start = most_queries = most_keys = useful = 0
    for place, (queries, keys) in enumerate(zip(pattern.lengths.tolist(), key_lengths.tolist(), strict=True)):
        most_queries, most_keys, useful = max(most_queries, queries), max(most_keys, keys), useful + queries * keys
        if (place - start + 1) * most_queries * most_keys - useful > allowance:
            yield slice(start, place)
            start, most_queries, most_keys, useful = place, queries, keys, queries * keys
    yield slice(start, None)


def _padded(rows: Tensor, paddings: Sequence[Padding], parts: int, heads: Heads) -> Iterator[list[Tensor]]:
    sizes = [padding.tokens for padding in paddings]
    filler = len(rows) - sum(sizes)
    groups = rows.split([*sizes, filler]) if filler or len(sizes) > 1 else [rows]
    return (padding.pad(group, parts, heads.count) for padding, group in zip(paddings, groups, strict=False))


def _masked(pattern: Pattern, keys: Padding) -> Callable[..., Tensor]:
    """Dense attention for one group, with the pattern as a mask."""
    sparse = pattern.window is not None or pattern.layout is not None
    if not sparse and not pattern.relative_bias:
        # Padding comes last, so a causal query never sees it.
        plain = None if pattern.causal or keys.real is None else additive(keys.real)
        return partial(attend, mask=plain, causal=pattern.causal)

    length = keys.length
    positions = torch.arange(length, device=pattern.device)
    distances = positions - positions[:, None]
    seen = (distances <= (0 if pattern.causal else length))[None, None]
    if pattern.window is not None:
        seen = seen & (distances.abs() <= pattern.window)
    if pattern.layout is not None:
        count, blocks = -(-length // pattern.block), positions // pattern.block
        seen = seen & to_device(pattern.layout[:, :count, :count], pattern.device)[:, blocks][:, :, blocks]
    if keys.real is not None and not pattern.causal:
        seen = seen & (keys.real | ~keys.real.mT)  # padding may see padding, so that no row of scores is empty
    mask = additive(seen)
    if pattern.relative_bias:
        by_distance = pattern.relative_bias(torch.arange(1 - length, length, device=pattern.device))
        mask = (mask + by_distance.unfold(1, length, 1).flip(1)).contiguous()
    return partial(attend, mask=mask)
