"""Self-attention over a pack. Neighbours of similar length are attended together; only here is anything padded."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqtune.model.batch import owners, places
from seqtune.model.dropout import dropout

# Starting another group costs about as much as this many wasted query-key scores.
_CPU_GROUP_COST = 3000
_GPU_GROUP_COST = 2_000_000


@dataclass(frozen=True)
class Group:
    """`count` consecutive sequences, padded to `length`. The tensors are None if they all have that length."""

    count: int
    length: int
    tokens: int
    padded_from: Tensor | None = None  # the token that fills each padded slot
    real_slots: Tensor | None = None
    mask: Tensor | None = None  # (count, 1, 1, length), added to the scores


def group_sequences(lengths: np.ndarray, device: torch.device) -> list[Group]:
    """Any order is right, but lengths in order make the fewest groups."""
    allowance = _CPU_GROUP_COST if device.type == "cpu" else _GPU_GROUP_COST
    groups, start, longest, useful = [], 0, 0, 0
    for place, length in enumerate(lengths.tolist()):
        longest, useful = max(longest, length), useful + length**2
        if (place - start + 1) * longest**2 - useful > allowance:
            groups.append(_group(lengths[start:place], device))
            start, longest, useful = place, length, length**2
    return [*groups, _group(lengths[start:], device)]


def _group(lengths: np.ndarray, device: torch.device) -> Group:
    count, length, tokens = len(lengths), int(lengths.max()), int(lengths.sum())
    if tokens == count * length:
        return Group(count, length, tokens)
    real_slots = owners(lengths) * length + places(lengths)
    # Padding repeats a token of its own sequence, so that even a NaN cannot reach another.
    padded_from = np.repeat(np.cumsum(lengths) - lengths, length)
    padded_from[real_slots] = np.arange(tokens)
    mask = np.full(count * length, -np.inf, dtype=np.float32)
    mask[real_slots] = 0
    arrays = (padded_from, real_slots, mask.reshape(count, 1, 1, length))
    return Group(count, length, tokens, *(torch.as_tensor(array, device=device) for array in arrays))


def attend(qkv: Tensor, groups: list[Group], heads: int, dropout_rate: float) -> Tensor:
    """(rows, 3 * width) -> (rows, width). Rows after the last sequence are filler, and come out as zeros."""
    width = qkv.shape[1] // 3
    sizes = [group.tokens for group in groups]
    filler = len(qkv) - sum(sizes)
    parts = qkv.split([*sizes, filler]) if filler or len(groups) > 1 else [qkv]
    outputs = []
    for group, part in zip(groups, parts, strict=False):
        padded = part if group.padded_from is None else part.index_select(0, group.padded_from)
        query, key, value = (
            each.transpose(1, 2) for each in padded.view(group.count, group.length, 3, heads, -1).unbind(2)
        )
        output = _attention(query, key, value, group.mask, dropout_rate).transpose(1, 2).reshape(-1, width)
        outputs.append(output if group.real_slots is None else output.index_select(0, group.real_slots))
    if filler:
        outputs.append(outputs[0].new_zeros(filler, width))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout_rate: float) -> Tensor:
    """Each of (sequences, heads, length, head size)."""
    if not query.is_cpu:
        return functional.scaled_dot_product_attention(
            query, key, value, None if mask is None else mask == 0, dropout_rate
        )
    # torch's CPU attention is slower in bf16 than in fp32, and with dropout it leaves its fused kernel.
    with torch.autocast("cpu", enabled=False):
        query, key, value = query.float(), key.float(), value.float()
        if not dropout_rate:
            return functional.scaled_dot_product_attention(query, key, value, mask)
        scores = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
        weights = (scores if mask is None else scores.add_(mask)).softmax(-1)
        return dropout(weights, dropout_rate) @ value
