"""Rotary positions as one complex multiplication.

Published weights turn dimension i of a head together with dimension i + size/2. Reordering the query and key weights
at load time makes those two neighbours, and leaves every query-key product as it was.
"""

import torch
from torch import Tensor


def rotation_table(positions: Tensor, frequencies: Tensor, heads: int) -> Tensor:
    """A turn for each pair of a fused query, key and value row. Values turn by zero, which spares slicing the row."""
    angles = positions[:, None].float() * frequencies.float()
    turns = torch.complex(angles.cos(), angles.sin()).repeat(1, heads)
    return torch.cat([turns, turns, torch.ones_like(turns)], dim=1)


def rotate(qkv: Tensor, table: Tensor) -> Tensor:
    pairs = torch.view_as_complex(qkv.float().view(len(qkv), -1, 2))
    turned = torch.view_as_real(pairs * table).flatten(1)
    return turned if qkv.is_cpu else turned.to(qkv.dtype)  # on a CPU, attention runs in fp32


def interleave(weight: Tensor, heads: int) -> Tensor:
    """Reorder a projection's outputs from each head's two halves to neighbouring pairs."""
    return weight.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def separate(weight: Tensor, heads: int) -> Tensor:
    """Undo `interleave`."""
    return weight.unflatten(0, (heads, -1, 2)).transpose(1, 2).flatten(0, 2)
