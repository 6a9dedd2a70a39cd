"""Rotary positions as one complex multiplication.

Published weights turn dimension i of a head together with dimension i + size/2. Reordering the query and key weights
as they are joined makes those two neighbours, and leaves every query-key product as it was.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from seqtune.model.linear import filled


def frequencies(size: int, base: float) -> Tensor:
    return 1 / base ** (torch.arange(0, size, 2) / size)


def rotation_table(positions: Tensor, frequencies: Tensor, heads: int, head_size: int) -> Tensor:
    """A turn for each pair of a joined query, key and value row. The rest turn by zero, which spares slicing it."""
    angles = filled(positions)[:, None].float() * frequencies.float()
    angles = functional.pad(angles, (0, head_size // 2 - len(frequencies)))
    turns = torch.complex(angles.cos(), angles.sin()).repeat(1, heads)
    return torch.cat([turns, turns, torch.ones_like(turns)], dim=1)


def rotate(qkv: Tensor, table: Tensor) -> Tensor:
    pairs = torch.view_as_complex(qkv.float().view(len(qkv), -1, 2))
    turned = torch.view_as_real(pairs * table).flatten(1)
    return turned if qkv.is_cpu else turned.to(qkv.dtype)  # on a CPU, attention runs in fp32


def join_in_pairs(parts: Sequence[Tensor], heads: int, size: int) -> Tensor:
    """Join query, key and value, with the first `size` outputs of each query and key head in neighbouring pairs."""
    query, key, value = parts
    by_head = torch.cat([query, key]).unflatten(0, (2 * heads, -1))
    paired = by_head[:, :size].unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
    if size < by_head.shape[1]:
        paired = torch.cat([paired, by_head[:, size:]], dim=1)
    return torch.cat([paired.flatten(0, 1), value])
