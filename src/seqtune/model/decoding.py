"""Run a native decoder one token at a time."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from seqtune.model.attention import Pattern
from seqtune.model.attention.cached import KeyValueCache
from seqtune.model.batch import PackedBatch
from seqtune.model.layer import Sight
from seqtune.runtime.device import to_device

if TYPE_CHECKING:
    from seqtune.model.backbones.native import NativeBackbone


class CachedDecoding:
    def __init__(self, backbone: "NativeBackbone", batch: PackedBatch) -> None:
        self.backbone, self.stack = backbone, backbone.decoder or backbone.encoder
        depth, prompts, memory = len(self.stack.layers), batch, None
        self.cross: list[KeyValueCache] = []
        if backbone.decoder is not None:
            ones = np.ones_like(batch.lengths)
            prompts, memory = PackedBatch.of_tokens(batch.index(ones * backbone.start_id), ones), backbone(batch)
            self.cross = KeyValueCache.for_layers(Pattern(ones, batch.device, key_lengths=batch.lengths), depth)
        self.own = KeyValueCache.for_layers(self.stack.pattern(prompts.lengths, batch.device), depth)
        self.sights = [Sight(own, None, self.cross[i] if self.cross else None) for i, own in enumerate(self.own)]

        self.lengths, self.beams = prompts.lengths, 1
        # The last tokens of each row, as many as an embedding depends on. A short row's first columns mean nothing.
        ends = prompts.offsets[1:, None]
        self.recent = prompts.tokens[prompts.index(np.maximum(ends + np.arange(-backbone.reach, 0), 0))]
        hidden = backbone.embed_target(prompts, prompts.positions)
        self._predict(hidden, prompts.index(prompts.offsets[1:] - 1), memory)

    def advance(self, rows: np.ndarray, tokens: Tensor, beams: int) -> None:
        index = to_device(rows, tokens.device)
        if not np.array_equal(rows, np.arange(len(self.lengths))):
            for cache in self.own:
                cache.keep(index)
        for cache in self.cross:  # the beams of one source share its keys
            if len(rows) // beams < len(self.lengths) // self.beams:
                cache.keep(index[::beams] // self.beams)
            cache.beams = beams
        self.lengths, self.beams = self.lengths[rows] + 1, beams
        self.recent = torch.cat([self.recent[index, 1:], tokens[:, None]], dim=1)

        reach = self.backbone.reach
        counts = np.minimum(self.lengths, reach)
        real = np.flatnonzero(np.arange(reach) >= reach - counts[:, None])
        tails = PackedBatch.of_tokens(self.recent.flatten()[to_device(real, tokens.device)], counts)
        positions = tails.positions + tails.index(np.repeat(self.lengths - counts, counts))
        self._predict(self.backbone.embed_target(tails, positions)[tails.index(tails.offsets[1:] - 1)], None, None)

    def _predict(self, hidden: Tensor, wanted: Tensor | None, memory: Tensor | None) -> None:
        self.logits = self.backbone.word_logits(self.stack(hidden, self.sights, wanted, memory=memory))
