"""What a task trains: a backbone, and what it puts on top."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from seqtune.model.backbones import Backbone
from seqtune.model.batch import PackedBatch, owners
from seqtune.model.heads import Head
from seqtune.model.lora import Adapters
from seqtune.model.parent import Parent

# A row's windows must meet before the head. Past this many tokens they pass the backbone a few at a time.
_MOST_WINDOW_TOKENS = 16_384
# About how many tokens' states one changed letter moves.
REACH_OF_A_CHANGE = 8


class Network(nn.Module):
    """All use of the weights goes through `forward`, where DDP and FSDP have their hooks."""

    def __init__(self, backbone: Backbone, head: nn.Module | None = None, generator: Backbone | None = None) -> None:
        super().__init__()
        self.backbone, self.head, self.generator = backbone, head, generator
        self.adapters: Adapters | None = None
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
        if owner == "adapters":
            layer, _, part = rest.partition(".")
            return self.backbone.published_name(f"{layer.replace('/', '.')}.weight").replace(".weight", f".lora_{part}")
        backbone: Backbone = getattr(self, owner)
        return ("" if owner == "backbone" else f"{owner}.") + backbone.published_name(rest)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.steady_backbone:
            self.backbone.eval()
        return self


class Headed(Network, ABC):
    """Vectors from the backbone, under a head."""

    head: Head

    def forward(self, inputs: PackedBatch | Tensor, tokens: Tensor | None = None, *, headless: bool = False) -> Tensor:
        """(vectors, outputs), in fp32 whatever the backbone's precision. `inputs` may be what `headless` gave."""
        vectors = inputs if isinstance(inputs, Tensor) else self.vectors(inputs, tokens)
        if headless:
            return vectors
        with torch.autocast(vectors.device.type, enabled=False):
            outputs: Tensor = self.head(vectors)
        return outputs

    @abstractmethod
    def vectors(self, batch: PackedBatch, tokens: Tensor | None) -> Tensor: ...


class Tagger(Headed):
    """One vector for each of `tokens`, or for every token of the pack."""

    def vectors(self, batch: PackedBatch, tokens: Tensor | None) -> Tensor:
        states = _in_parts(lambda part: self.backbone(part).float(), self.backbone, batch)
        return states if tokens is None else states.index_select(0, tokens)


class Pooled(Headed):
    """One vector for each row."""

    def __init__(self, backbone: Backbone, head: Head, pooling: str, parent: Parent | None = None) -> None:
        super().__init__(backbone, head)
        self.pooling, self.parent = pooling, parent

    def vectors(self, batch: PackedBatch, tokens: Tensor | None) -> Tensor:
        if self.parent is None:
            return pool_rows(self.backbone, batch, self.pooling)
        wanted, counts = self.parent.pooled(batch, self.pooling)
        if batch.windows.max() == 1 and len(wanted) and (np.diff(wanted) > 0).all():
            states = self.backbone(batch, batch.index(wanted)).float()
        else:
            states = _in_parts(lambda part: self.backbone(part).float(), self.backbone, batch)
            states = states.index_select(0, batch.index(wanted))
        return (_means if self.pooling == "variable" else _sums)(states, counts, batch)


def pool_rows(backbone: Backbone, batch: PackedBatch, pooling: str, *, with_specials: bool = True) -> Tensor:
    """(rows, width): each sequence's `first` token or the `mean` of its tokens, averaged over a row's windows."""
    if pooling == "difference":
        return _differences(backbone, batch)
    pooled = _in_parts(
        partial(_pool_sequences, backbone, pooling=pooling, with_specials=with_specials), backbone, batch
    )
    return pooled if batch.windows.max() == 1 else _means(pooled, batch.windows, batch)


def _in_parts(function: Callable[[PackedBatch], Tensor], backbone: Backbone, batch: PackedBatch) -> Tensor:
    """Each part of a very long row is run again for the backward pass, so memory does not grow with its length."""
    if batch.windows.max() == 1 or len(batch.tokens) <= _MOST_WINDOW_TOKENS or backbone.recompute:
        return function(batch)
    count, step = len(batch.lengths), max(1, _MOST_WINDOW_TOKENS // 4 // int(batch.lengths.max()))
    parts = (batch.sequences(start, min(start + step, count)) for start in range(0, count, step))
    return torch.cat([_run_and_forget(function, part) for part in parts])


def _differences(backbone: Backbone, batch: PackedBatch) -> Tensor:
    """Second half less first half, for a pack of `PairsApart`."""
    pool = partial(_pool_sequences, backbone, pooling="mean", with_specials=True)
    first, second = _in_parts(pool, backbone, batch).chunk(2)
    # One changed letter moves a mean by about 1 / length, so undo that.
    changes = (second - first) * batch.index(batch.lengths[: len(first)])[:, None] / REACH_OF_A_CHANGE
    return changes if batch.windows.max() == 1 else _sums(changes, batch.windows[: len(batch.windows) // 2], batch)


def _run_and_forget(function: Callable[[PackedBatch], Tensor], batch: PackedBatch) -> Tensor:
    # torch replays dropout only on the devices of the tensors that it is handed, and it cannot see into a batch.
    return checkpoint(lambda _: function(batch), batch.tokens, use_reentrant=False)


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
    return _sums(values, counts, batch) / batch.index(counts)[:, None]


def _sums(values: Tensor, counts: np.ndarray, batch: PackedBatch) -> Tensor:
    return values.new_zeros(len(counts), values.shape[1]).index_add(0, batch.index(owners(counts)), values)
