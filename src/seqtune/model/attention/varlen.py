"""Flash attention on a pack as it lies, with no padding.

torch's public form of it has no dropout, so this calls the private operator beneath, and tries that once first.
"""

from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqtune.model.attention.grouped import GroupedAttention
from seqtune.model.attention.pattern import Heads, Pattern
from seqtune.runtime.device import to_device

_LARGEST_HEAD = 128  # some cards have no backward kernel for much larger ones
MOST_SEQUENCES = 2**15  # the kernel's grid has an axis for them


class VarlenAttention:
    """fp32 and odd head sizes have no such kernel, and are padded instead."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern, self.tokens, self.longest = pattern, int(pattern.lengths.sum()), int(pattern.lengths.max())

    @cached_property
    def offsets(self) -> Tensor:
        return _offsets(self.pattern.lengths, self.pattern.device)

    @cached_property
    def _other_keys(self) -> tuple[Tensor, int, int]:
        lengths = self.pattern.key_lengths
        assert lengths is not None
        return _offsets(lengths, self.pattern.device), int(lengths.max()), int(lengths.sum())

    @cached_property
    def _padded(self) -> GroupedAttention:
        return GroupedAttention(self.pattern)

    def __call__(self, projected: Tensor, heads: Heads, key_value: Tensor | None = None) -> Tensor:
        size = projected.shape[1] // heads.count // (3 if key_value is None else 1)
        if not has_kernel(projected.dtype, size):
            return self._padded(projected, heads, key_value)
        if key_value is None:
            query, key, value = _first(projected, self.tokens).view(-1, 3, heads.count, size).unbind(1)
            key_offsets, longest_key = self.offsets, self.longest
        else:
            key_offsets, longest_key, keys = self._other_keys
            query = _first(projected, self.tokens).view(-1, heads.count, size)
            key, value = _first(key_value, keys).view(-1, 2, heads.count, size).unbind(1)
        window, causal = self.pattern.window, self.pattern.causal
        output: Tensor = torch.ops.aten._flash_attention_forward.default(
            *(query, key, value, self.offsets, key_offsets, self.longest, longest_key, heads.dropout, causal, False),
            scale=heads.scale,
            window_size_left=window,
            window_size_right=0 if causal and window is not None else window,
        )[0].flatten(1)
        filler = len(projected) - self.tokens
        return functional.pad(output, (0, 0, 0, filler)) if filler else output


def has_kernel(dtype: torch.dtype, head_size: int) -> bool:
    return dtype in (torch.bfloat16, torch.float16) and head_size % 8 == 0 and head_size <= _LARGEST_HEAD


@cache
def flash_works(device: torch.device) -> bool:
    """It needs an Ampere card or a later one, and a build of torch that has it."""
    pattern, heads = Pattern(np.array([5, 3]), device, window=2), Heads(2, 0.5, 0.0)
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            rows = torch.arange(8.0 * 48, device=device).sin().view(8, 48)
            found, expected = VarlenAttention(pattern)(rows.half(), heads), GroupedAttention(pattern)(rows, heads)
        return torch.allclose(found.float(), expected, atol=0.01)
    except torch.OutOfMemoryError:
        raise
    except (AttributeError, RuntimeError, TypeError):
        return False


def _offsets(lengths: np.ndarray, device: torch.device) -> Tensor:
    return to_device(np.concatenate([[0], np.cumsum(lengths)]), device, torch.int32)


def _first(rows: Tensor, count: int) -> Tensor:
    return rows if len(rows) == count else rows[:count]
