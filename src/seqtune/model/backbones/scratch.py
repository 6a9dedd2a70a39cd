"""seqtune's own model, for data that has no pretrained one: learned positions, and a stem for DNA and protein."""

from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from seqtune.model.backbones.base import NativeBackbone
from seqtune.model.batch import PackedBatch
from seqtune.model.dropout import dropout
from seqtune.model.encoder import Encoder, EncoderConfig
from seqtune.model.linear import Linear
from seqtune.model.stem import ConvolutionStem

_LETTER_WIDTH = 16
# Positions start about as strong as the stem's output. At the usual 0.02 they are drowned, and are learned late.
_POSITION_SCALE = 0.3
_WEIGHT_SCALE = 0.02


class Scratch(NativeBackbone):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config, Encoder(EncoderConfig.from_config({"layer_norm_eps": 1e-5} | config, norm_first=True)))
        kernels, stride = config["stem_kernels"], config["stem_stride"]
        token_width = _LETTER_WIDTH if kernels else self.width
        self.words = nn.Embedding(config["vocab_size"], token_width)
        self.segments = nn.Embedding(2, token_width)
        self.stem = ConvolutionStem(token_width, self.width, kernels, stride) if kernels else None
        self.positions = nn.Embedding(-(-config["max_position_embeddings"] // stride), self.width)
        self.norm = nn.LayerNorm(self.width)

        nn.init.zeros_(self.segments.weight)
        nn.init.normal_(self.words.weight, std=1.0 if kernels else _WEIGHT_SCALE)
        nn.init.normal_(self.positions.weight, std=_POSITION_SCALE if kernels else _WEIGHT_SCALE)
        for module in self.encoder.modules():
            if isinstance(module, Linear):
                nn.init.normal_(module.weight, std=_WEIGHT_SCALE)
                nn.init.zeros_(module.bias)

    @classmethod
    def build(cls, config: dict[str, Any]) -> Self:
        return cls(config)

    def forward(self, batch: PackedBatch, wanted: Tensor | None = None) -> Tensor:
        hidden = self.words(batch.tokens) + self.segments(batch.segments)
        if self.stem is None:
            return self._encode(hidden + self.positions(batch.positions), batch.lengths, wanted)
        blocks = self.stem(hidden, batch)
        states = self._encode(blocks.states + self.positions(blocks.positions), blocks.lengths, None)
        # Each token takes the state of its block.
        return states.index_select(0, blocks.block_of_token if wanted is None else blocks.block_of_token[wanted])

    def _encode(self, hidden: Tensor, lengths: np.ndarray, wanted: Tensor | None) -> Tensor:
        hidden = dropout(hidden, self.dropout if self.training else 0.0)
        states: Tensor = self.norm(self.encoder(hidden, lengths, wanted))
        return states
