"""Attention on a pack as it lies, with dropout, a window and a learned bias."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from seqtune.kernels.calling import Dropout, run

EVERYTHING = 2**30
# These bound what c/attention.c takes: lanes in a vector, and queries or keys in a block.
_LANES, _BLOCK = 16, 64
_COLUMNS_IN_AN_ITEM = 64
_ITEMS_FOR_A_THREAD = 4


@dataclass(frozen=True)
class Sequences:
    offsets: Tensor
    tokens: int
    longest: int

    @classmethod
    def of(cls, lengths: np.ndarray) -> Self:
        offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
        return cls(torch.from_numpy(offsets), int(offsets[-1]), int(lengths.max(initial=0)))


@dataclass(frozen=True)
class Spans:
    """A query sees the keys of its own sequence from `before` it to `after` it."""

    queries: Sequences
    keys: Sequences
    before: int = EVERYTHING
    after: int = EVERYTHING

    @property
    def reach(self) -> int:
        """No distance that the kernel looks up is as far as this, filler included."""
        return max(self.queries.longest, self.keys.longest) + _LANES


def attend(
    projected: Tensor,
    key_value: Tensor | None,
    bias: Tensor | None,
    spans: Spans,
    heads: int,
    scale: float,
    rate: float,
) -> Tensor:
    """`bias` is (heads, 2 * reach), by query position less key position, from -reach."""
    keys = projected if key_value is None else key_value
    width = projected.shape[1] // (3 if key_value is None else 1)
    assert len(projected) >= spans.queries.tokens
    assert len(keys) >= spans.keys.tokens
    assert key_value is None or key_value.shape[1] == 2 * width
    assert len(spans.queries.offsets) == len(spans.keys.offsets)
    assert bias is None or bias.shape == (heads, 2 * spans.reach)
    return _Attention.apply(
        projected.contiguous(),
        None if key_value is None else key_value.to(projected.dtype).contiguous(),
        None if bias is None else bias.float().contiguous(),
        _Call(spans, heads, width // heads, float(scale), Dropout.draw(rate)),
    )


@dataclass(frozen=True)
class _Call:
    spans: Spans
    heads: int
    size: int
    scale: float
    dropout: Dropout

    def run(
        self,
        inputs: tuple[Tensor, Tensor, Tensor | None],
        output: Tensor,
        log_sums: Tensor,
        gradients: tuple[Tensor | None, ...] = (None,) * 4,
    ) -> None:
        """Given the gradient of the output, and room for those of the queries, keys and bias, it runs backward."""
        (queries, keys, bias), spans, threads = inputs, self.spans, torch.get_num_threads()
        sequences = len(spans.queries.offsets) - 1
        share = sequences * self.heads // (_ITEMS_FOR_A_THREAD * threads)
        each = max(1, min(share, _COLUMNS_IN_AN_ITEM // self.size))
        # Backward takes four matrices of queries, five of keys, a block of gradients and three blocks of scores.
        rows = 4 * (spans.queries.longest + 2 * _LANES) + 5 * (spans.keys.longest + 2 * _LANES) + _BLOCK
        room = log_sums.new_empty(threads, rows * (self.size + -self.size % _LANES) + 3 * _BLOCK**2)
        run(
            "attend",
            sequences * -(-self.heads // each),
            *(queries, keys, output, log_sums, spans.queries.offsets, spans.keys.offsets, bias, room, *gradients),
            *(len(queries), queries.shape[1], keys.shape[1], self.heads, each, self.size, spans.reach, room.shape[1]),
            *(spans.before, spans.after, self.scale, *self.dropout),
            threads=threads,
        )


def _zeros_for_filler(like: Tensor, sequences: Sequences, width: int) -> Tensor:
    rows = like.new_empty(len(like), width)
    if len(rows) > sequences.tokens:
        rows[sequences.tokens :] = 0
    return rows


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projected: Tensor, key_value: Tensor | None, bias: Tensor | None, call: _Call) -> Tensor:
        output = _zeros_for_filler(projected, call.spans.queries, call.heads * call.size)
        log_sums = torch.empty(call.heads, len(projected), dtype=torch.float32)
        call.run((projected, projected if key_value is None else key_value, bias), output, log_sums)
        ctx.save_for_backward(projected, key_value, output, log_sums, bias)
        ctx.call = call
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None, None]:
        (projected, key_value, output, log_sums, bias), spans = ctx.saved_tensors, ctx.call.spans
        keys, of_projected = projected, _zeros_for_filler(projected, spans.queries, projected.shape[1])
        of_keys = of_projected
        if key_value is not None:
            keys, of_keys = key_value, _zeros_for_filler(key_value, spans.keys, key_value.shape[1])
        shares = bias.new_zeros(len(spans.queries.offsets) - 1, *bias.shape) if ctx.needs_input_grad[2] else None
        ctx.call.run((projected, keys, bias), output, log_sums, (grads[0].contiguous(), of_projected, of_keys, shares))
        return of_projected, None if key_value is None else of_keys, None if shares is None else shares.sum(0), None
