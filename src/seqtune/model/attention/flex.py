"""Block-sparse attention through FlexAttention, which skips each tile of scores that the layout leaves empty."""

import math
import warnings
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqtune.model.attention.grouped import GroupedAttention
from seqtune.model.attention.pattern import Heads, Pattern
from seqtune.model.batch import owners, places
from seqtune.runtime.device import to_device

_TILE = 128
_HEAD_SIZES = (16, 32, 64, 128)
# Its kernels must first be compiled, which shorter sequences do not repay.
_SHORTEST = 1024
_SMALLEST_BLOCK = 16

_compiles = True  # until it has failed to


def suits_flex(pattern: Pattern) -> bool:
    only_a_layout = not pattern.causal and pattern.window is None and pattern.key_lengths is None
    fits = pattern.block >= _SMALLEST_BLOCK and _TILE % pattern.block == 0
    return pattern.flex and only_a_layout and fits and int(pattern.lengths.max()) >= _SHORTEST


class FlexAttention:
    """The pack is spread over one strip, where each sequence starts a tile. Dropout and fp32 are gathered instead."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern, lengths = pattern, pattern.lengths
        self.spans = -(-lengths // _TILE) * _TILE
        slots = np.repeat(np.cumsum(self.spans) - self.spans, lengths) + places(lengths)
        # Padding repeats a token of its own sequence, so that even a NaN cannot reach another.
        sources = np.repeat(np.cumsum(lengths) - lengths, self.spans)
        sources[slots] = np.arange(len(slots))
        self.slots, self.sources = to_device(slots, pattern.device), to_device(sources, pattern.device)

    @cached_property
    def _gathered(self) -> GroupedAttention:
        return GroupedAttention(self.pattern)

    def __call__(self, projected: Tensor, heads: Heads, key_value: Tensor | None = None) -> Tensor:
        global _compiles
        size = projected.shape[1] // (3 * heads.count)
        if not _compiles or heads.dropout or size not in _HEAD_SIZES or projected.dtype == torch.float32:
            return self._gathered(projected, heads)
        strip = projected.index_select(0, self.sources)
        for tensor in (strip, *self._mask):
            torch._dynamo.maybe_mark_dynamic(tensor, [0] if tensor is strip else list(range(1, tensor.ndim)))
        try:
            output = _kernel()(strip, *self._mask, heads.count, heads.scale, self.pattern.block)
        except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
            reason = str(error).splitlines()[0]
            warnings.warn(
                f"FlexAttention does not compile here, so blocks are gathered instead: {reason}", stacklevel=1
            )
            _compiles = False
            return self._gathered(projected, heads)
        output = output.index_select(0, self.slots)
        filler = len(projected) - len(output)
        return functional.pad(output, (0, 0, 0, filler)) if filler else output

    @cached_property
    def _mask(self) -> tuple[Tensor, ...]:
        """Which blocks see which; which keys are real; and the open tiles of each row, and of each column."""
        pattern, device = self.pattern, self.pattern.device
        assert pattern.layout is not None
        counts, layout = self.spans // pattern.block, to_device(pattern.layout, device)
        owner, place = to_device(np.stack([owners(counts), places(counts).clip(max=layout.shape[1] - 1)]), device)
        seen = layout[:, place[:, None], place] & (owner[:, None] == owner)
        real = to_device(places(self.spans) < np.repeat(pattern.lengths, self.spans), device)
        each = _TILE // pattern.block
        tiles = seen.unflatten(2, (-1, each)).any(3).unflatten(1, (-1, each)).any(2)
        return seen, real[None], *_listed(tiles), *_listed(tiles.mT)


def _listed(tiles: Tensor) -> tuple[Tensor, Tensor]:
    order = tiles.to(torch.int8).argsort(dim=2, descending=True, stable=True)
    return tiles.sum(2, dtype=torch.int32), order.to(torch.int32, memory_format=torch.contiguous_format)


@cache
def _kernel() -> Callable[..., Tensor]:
    from torch.nn.attention.flex_attention import BlockMask, flex_attention

    def attend(strip: Tensor, seen: Tensor, real: Tensor, *rest: Any) -> Tensor:
        *listed, heads, scale, block = rest
        shift, last_head = int(math.log2(block)), len(seen) - 1

        def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return seen[head.clamp(max=last_head), query >> shift, key >> shift] & real[0, key]

        row_counts, rows, column_counts, columns = (each[None] for each in listed)
        lists = (row_counts, rows, None, None, column_counts, columns, None, None)
        mask = BlockMask((len(strip), len(strip)), *lists, BLOCK_SIZE=(_TILE, _TILE), mask_mod=sees)
        query, key, value = strip.view(1, len(strip), 3, heads, -1).permute(2, 0, 3, 1, 4).unbind()
        output: Any = flex_attention(query, key, value, block_mask=mask, scale=scale)
        return output[0].transpose(0, 1).flatten(1)

    return torch.compile(attend, dynamic=False, fullgraph=True)
