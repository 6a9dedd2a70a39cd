"""What a task trains: a backbone, and what it puts on top."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from seqtune.model.backbones import Backbone
from seqtune.model.batch import PackedBatch, owners

# A row's windows must meet before the head. Past this many tokens they pass the backbone a few at a time.
_MOST_WINDOW_TOKENS = 16_384
# About how many tokens' states one changed letter moves.
_REACH_OF_A_CHANGE = 8


class Network(nn.Module):
    """All use of the weights goes through `forward`, where DDP and FSDP have their hooks."""

    def __init__(self, backbone: Backbone, head: nn.Module | None = None, generator: Backbone | None = None) -> None:
        super().__init__()
        self.backbone, self.head, self.generator = backbone, head, generator
        self.steady_backbone = False  # no dropout in it, even in training

    @property
    def backbones(self) -> list[Backbone]:
        return [self.backbone] if self.generator is None else [self.backbone, self.generator]

    def blocks(self) -> list[nn.Module]:
        return [block for backbone in self.backbones for block in backbone.blocks()]

    def published_name(self, name: str) -> str:
        """A parameter's name for users. The head's stay as they are."""
        owner, _, rest = name.partition(".")
        if owner == "head":
            return name
        backbone: Backbone = getattr(self, owner)
        return ("" if owner == "backbone" else f"{owner}.") + backbone.published_name(rest)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.steady_backbone:
            self.backbone.eval()
        return self


class Pooled(Network):
    """One vector for each row, under a head."""

    head: nn.Module

    def __init__(self, backbone: Backbone, head: nn.Module, pooling: str) -> None:
        super().__init__(backbone, head)
        self.pooling = pooling

    def forward(self, batch: PackedBatch) -> Tensor:
        """(rows, outputs), in fp32 whatever the backbone's precision."""
        pooled = pool_rows(self.backbone, batch, self.pooling)
        with torch.autocast(pooled.device.type, enabled=False):
            outputs: Tensor = self.head(pooled)
        return outputs


def pool_rows(backbone: Backbone, batch: PackedBatch, pooling: str, *, with_specials: bool = True) -> Tensor:
    """(rows, width): each sequence's `first` token or the `mean` of its tokens, averaged over a row's windows."""
    if pooling == "difference":
        return _differences(backbone, batch)
    if batch.windows.max() == 1:
        return _pool_sequences(backbone, batch, pooling, with_specials)
    if len(batch.tokens) <= _MOST_WINDOW_TOKENS or backbone.recompute:
        pooled = _pool_sequences(backbone, batch, pooling, with_specials)
    else:
        # Each part is run again for the backward pass, so memory does not grow with the length of the row.
        count, step = len(batch.lengths), max(1, _MOST_WINDOW_TOKENS // 4 // int(batch.lengths.max()))
        parts = (batch.sequences(start, min(start + step, count)) for start in range(0, count, step))
        pooled = torch.cat([_pool_and_forget(backbone, part, pooling, with_specials) for part in parts])
    return _means(pooled, batch.windows, batch)


def _differences(backbone: Backbone, batch: PackedBatch) -> Tensor:
    """Second half less first half, for a pack of `PairsApart`."""
    first, second = _pool_sequences(backbone, batch, "mean", with_specials=True).chunk(2)
    # One changed letter moves a mean by about 1 / length, so undo that.
    return (second - first) * batch.index(batch.lengths[: len(first)])[:, None] / _REACH_OF_A_CHANGE


def _pool_and_forget(backbone: Backbone, batch: PackedBatch, pooling: str, with_specials: bool) -> Tensor:
    # torch replays dropout only on the devices of the tensors that it is handed, and it cannot see into a batch.
    return checkpoint(
        lambda _: _pool_sequences(backbone, batch, pooling, with_specials), batch.tokens, use_reentrant=False
    )


def _pool_sequences(backbone: Backbone, batch: PackedBatch, pooling: str, with_specials: bool) -> Tensor:
    if pooling == "first":
        first: Tensor = backbone(batch, batch.index(batch.offsets[:-1]))
        return first.float()
    states = backbone(batch).float()
    if with_specials:
        return _means(states, batch.lengths, batch)
    plain = (~batch.special).float()[:, None]
    return _means(states * plain, batch.lengths, batch) / _means(plain, batch.lengths, batch).clamp(min=1e-12)


def _means(values: Tensor, counts: np.ndarray, batch: PackedBatch) -> Tensor:
    """The mean of each run of `counts` consecutive rows."""
    if counts.min() == counts.max():
        return values.view(len(counts), -1, values.shape[1]).mean(dim=1)
    sums = values.new_zeros(len(counts), values.shape[1]).index_add(0, batch.index(owners(counts)), values)
    return sums / batch.index(counts)[:, None]
