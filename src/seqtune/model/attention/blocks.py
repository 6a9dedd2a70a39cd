"""Sparse attention that gathers the blocks of keys which each block of queries sees. Its cost is linear in length."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from seqtune.model.attention.dense import additive, attend
from seqtune.model.attention.pattern import Heads, Pattern
from seqtune.runtime.device import to_device

# Gathering copies the keys, so it pays only when it leaves out most of them.
_LARGEST_SHARE_GATHERED = 0.4
_SMALLEST_WINDOW_BLOCK = 16
_MOST_COPIES_KEPT = 3


def plan_blocks(pattern: Pattern, lengths: np.ndarray) -> "GatheredBlocks | None":
    """For sequences padded to the longest of `lengths`. None where dense attention under a mask is quicker."""
    if pattern.causal or pattern.relative_bias or (pattern.layout is None) == (pattern.window is None):
        return None
    block = pattern.block if pattern.window is None else max(pattern.window, _SMALLEST_WINDOW_BLOCK)
    count = -(-int(lengths.max()) // block)
    if pattern.layout is None:
        layout = abs(np.arange(count) - np.arange(count)[:, None])[None] <= 1
    else:
        layout = pattern.layout[:, :count, :count]
    # The first blocks of a BigBird layout see everything, and are attended apart.
    open_rows = int(np.cumprod(layout.all(axis=(0, 2))).sum()) if pattern.window is None else 0
    if open_rows == count or layout[:, open_rows:].sum(-1).max() > _LARGEST_SHARE_GATHERED * count:
        return None
    return GatheredBlocks(pattern, lengths, layout[:, open_rows:].transpose(1, 0, 2), block)


class GatheredBlocks:
    def __init__(self, pattern: Pattern, lengths: np.ndarray, layout: np.ndarray, block: int) -> None:
        """`layout` is (the last blocks of queries, heads or 1, all blocks of keys)."""
        device, (rows, _, count) = pattern.device, layout.shape
        self.block, self.count, self.open_tokens = block, count, (count - rows) * block
        # A row's open blocks come first. One with fewer than the most is filled up with closed ones, which are masked.
        chosen = np.argsort(~layout, axis=-1, kind="stable")[..., : layout.sum(-1).max()]
        self.chosen = to_device(chosen, device)
        is_open = to_device(np.take_along_axis(layout, chosen, -1).repeat(block, -1), device)

        inside = torch.arange(block, device=device)
        keys = (self.chosen[..., None] * block + inside).flatten(2)[:, :, None]
        queries = torch.arange(self.open_tokens, count * block, block, device=device).view(-1, 1, 1, 1)
        seen = is_open[:, :, None]
        if pattern.window is not None:
            queries = queries + inside[:, None]
            seen = seen & ((keys - queries).abs() <= pattern.window)
        ends = to_device(lengths, device).view(-1, 1, 1, 1, 1)
        # Padding may see padding, so that no row of scores is empty.
        self.mask = additive(seen & ((keys < ends) | (queries >= ends))).flatten(0, 1)
        self.open_mask = additive(torch.arange(int(lengths.max()), device=device) < ends[:, 0])

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, heads: Heads) -> Tensor:
        if self.chosen.shape[2] <= _MOST_COPIES_KEPT:
            return self._attend(query, key, value, self.chosen, self.mask, heads)
        # The copies of the keys would outweigh the rest of a layer, so they are made again for the backward pass.
        # A CPU takes one head at a time, which keeps them in its cache.
        step = 1 if query.is_cpu else heads.count
        by_head = (
            query,
            key,
            value,
            self.chosen.expand(-1, heads.count, -1),
            self.mask.expand(-1, heads.count, -1, -1),
        )
        outputs = [
            checkpoint(self._attend, *parts, replace(heads, count=step), use_reentrant=False)
            for parts in zip(*(tensor.split(step, dim=1) for tensor in by_head), strict=True)
        ]
        return torch.cat(outputs, dim=1)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, chosen: Tensor, mask: Tensor, heads: Heads) -> Tensor:
        sequences, _, length, size = query.shape
        index = (torch.arange(heads.count, device=query.device)[:, None] * self.count + chosen).flatten()

        def in_blocks(rows: Tensor) -> Tensor:
            return functional.pad(rows, (0, 0, 0, -length % self.block)).unflatten(2, (-1, self.block))

        def gathered(rows: Tensor) -> Tensor:
            blocks = in_blocks(rows).reshape(sequences * heads.count * self.count, -1)
            firsts = torch.arange(0, len(blocks), heads.count * self.count, device=rows.device)
            taken = blocks.index_select(0, (firsts[:, None] + index).flatten())
            return taken.view(sequences * len(self.chosen), heads.count, -1, size)

        first, rest = query.split([self.open_tokens, length - self.open_tokens], dim=2)
        output = attend(in_blocks(rest).transpose(1, 2).flatten(0, 1), gathered(key), gathered(value), mask, heads)
        output = output.unflatten(0, (sequences, -1)).transpose(1, 2).flatten(2, 3)[:, :, : rest.shape[2]]
        return torch.cat([attend(first, key, value, self.open_mask, heads), output], 2) if self.open_tokens else output
