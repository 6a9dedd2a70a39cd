"""ESM-2: norms before each block, rotary positions, and embeddings rescaled for the share of masked tokens."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from seqtune.model import rotary
from seqtune.model.backbones.base import Embedding, NativeBackbone
from seqtune.model.batch import PackedBatch
from seqtune.model.encoder import Encoder, EncoderConfig

# In pretraining, 15% of tokens were chosen and 80% of those were masked, with their embeddings zeroed.
_PRETRAINING_MASK_SHARE = 0.15 * 0.8
_FREQUENCIES = "rotary_emb.inv_freq"


class Esm(NativeBackbone):
    prefix = "esm."
    architecture = "EsmModel"
    names: ClassVar[Mapping[str, str]] = {
        "words": "embeddings.word_embeddings",
        "norm": "encoder.emb_layer_norm_after",
        "frequencies": _FREQUENCIES,
    }
    layer_names: ClassVar[Mapping[str, str]] = {
        "attention_out": "attention.output.dense",
        "attention_norm": "attention.LayerNorm",
        "up": "intermediate.dense",
        "down": "output.dense",
        "feed_forward_norm": "LayerNorm",
    }
    frequencies: Tensor

    def __init__(self, config: dict[str, Any]) -> None:
        # Transformers runs ESM with the exact GELU whatever `hidden_act` says.
        super().__init__(config, Encoder(EncoderConfig.from_config(config | {"hidden_act": "gelu"}, norm_first=True)))
        self.heads = self.encoder.config.heads
        self.words = Embedding(config["vocab_size"], self.width)
        self.norm = nn.LayerNorm(self.width, self.encoder.config.norm_eps)
        # The published files hold these rounded to half precision, and the weights were trained with that rounding.
        size = self.width // self.heads
        self.register_buffer("frequencies", 1 / config.get("rope_theta", 10_000) ** (torch.arange(0, size, 2) / size))

    @classmethod
    def build(cls, config: dict[str, Any]) -> Self:
        return cls(config)

    @classmethod
    def supports(cls, config: Mapping[str, Any]) -> bool:
        is_esm2 = config.get("position_embedding_type") == "rotary" and not config.get("emb_layer_norm_before")
        return super().supports(config) and is_esm2 and not config.get("is_folding_model")

    def forward(self, batch: PackedBatch, wanted: Tensor | None = None) -> Tensor:
        hidden = self.words(batch.tokens)
        if self.config.get("token_dropout"):
            visible = (batch.tokens != self.config["mask_token_id"]).float()
            visible_share = visible.new_zeros(len(batch.lengths)).index_add(0, batch.sequence_of_token, visible)
            visible_share = visible_share / batch.index(batch.lengths)
            hidden = (
                hidden * (visible * (1 - _PRETRAINING_MASK_SHARE) / visible_share[batch.sequence_of_token])[:, None]
            )
        turns = rotary.rotation_table(batch.positions, self.frequencies, self.heads)
        states: Tensor = self.norm(self.encoder(hidden, batch.lengths, wanted, turns))
        return states

    def fuse(self, parts: list[Tensor]) -> Tensor:
        query, key, value = parts
        return torch.cat([rotary.interleave(query, self.heads), rotary.interleave(key, self.heads), value])

    def unfuse(self, tensor: Tensor) -> list[Tensor]:
        query, key, value = super().unfuse(tensor)
        return [rotary.separate(query, self.heads), rotary.separate(key, self.heads), value]

    def current_name(self, name: str) -> str:
        return _FREQUENCIES if name.endswith(".inv_freq") else super().current_name(name)

    def optional_weights(self) -> dict[str, Tensor]:
        return {_FREQUENCIES: self.frequencies}
