"""Rotary positions as one complex multiplication.

Published weights turn dimension i of a head together with dimension i + size/2. Reordering the query and key weights
as they are joined makes those two neighbours, and leaves every query-key product as it was.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from seqtune import kernels
from seqtune.model.linear import filled


def frequencies(size: int, base: float) -> Tensor:
    return 1 / base ** (torch.arange(0, size, 2) / size)


def rotation_table(positions: Tensor, frequencies: Tensor, heads: int, head_size: int) -> Tensor:
    """A cosine and sine for each pair of a joined query, key and value row: (tokens, parts, 1, pairs, 2).

    The value turns by zero, which spares slicing the row. torch on a CPU is faster with the whole row as one part.
    """
    angles = filled(positions)[:, None].float() * frequencies.float()
    angles = functional.pad(angles, (0, head_size // 2 - len(frequencies)))
    turns = torch.complex(angles.cos(), angles.sin())
    whole_row = turns.is_cpu and not kernels.available()
    turns = turns.repeat(1, heads) if whole_row else turns
    table = torch.view_as_real(torch.cat([turns, turns, torch.ones_like(turns)], dim=1))
    return table.view(len(table), 1 if whole_row else 3, 1, -1, 2).detach()  # no longer a view of a complex one


def rotate(qkv: Tensor, table: Tensor) -> Tensor:
    if kernels.suits(qkv):
        return kernels.rotate(qkv, table)
    pairs = qkv.float().view(len(qkv), table.shape[1], -1, table.shape[3], 2)
    if torch.compiler.is_compiling():  # the compiler has no complex numbers
        signs = torch.arange(-1, 2, 2, device=qkv.device)
        turned = (pairs * table[..., :1] + pairs.flip(-1) * table[..., 1:] * signs).flatten(1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(table)).flatten(1)
    return turned if qkv.is_cpu else turned.to(qkv.dtype)  # torch's attention on a CPU runs in fp32


def join_in_pairs(parts: Sequence[Tensor], heads: int, size: int) -> Tensor:
    """Join query, key and value, with the first `size` outputs of each query and key head in neighbouring pairs."""
    query, key, value = parts
    by_head = torch.cat([query, key]).unflatten(0, (2 * heads, -1))
    paired = by_head[:, :size].unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
    if size < by_head.shape[1]:
        paired = torch.cat([paired, by_head[:, size:]], dim=1)
    return torch.cat([paired.flatten(0, 1), value])
