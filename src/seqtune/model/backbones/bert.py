"""BERT, which includes ProtBert and MiniLM, and RoBERTa."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from seqtune.model.backbones.base import Embedding, NativeBackbone
from seqtune.model.batch import PackedBatch
from seqtune.model.dropout import dropout
from seqtune.model.encoder import Encoder, EncoderConfig


class Bert(NativeBackbone):
    prefix = "bert."
    architecture = "BertModel"
    names: ClassVar[Mapping[str, str]] = {
        "words": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "segments": "embeddings.token_type_embeddings",
        "norm": "embeddings.LayerNorm",
    }
    layer_names: ClassVar[Mapping[str, str]] = {
        "attention_out": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "up": "intermediate.dense",
        "down": "output.dense",
        "feed_forward_norm": "output.LayerNorm",
    }

    def __init__(self, config: dict[str, Any], first_position: int) -> None:
        super().__init__(config, Encoder(EncoderConfig.from_config(config, norm_first=False)))
        self.first_position = first_position
        self.words = Embedding(config["vocab_size"], self.width)
        self.positions = Embedding(config["max_position_embeddings"], self.width)
        self.segments = Embedding(config.get("type_vocab_size", 2), self.width)
        self.norm = nn.LayerNorm(self.width, self.encoder.config.norm_eps)

    @classmethod
    def build(cls, config: dict[str, Any]) -> Self:
        return cls(config, first_position=0)

    @classmethod
    def supports(cls, config: Mapping[str, Any]) -> bool:
        return super().supports(config) and config.get("position_embedding_type", "absolute") == "absolute"

    def forward(self, batch: PackedBatch, wanted: Tensor | None = None) -> Tensor:
        segments = batch.segments.clamp(max=self.segments.num_embeddings - 1)
        hidden = (
            self.words(batch.tokens) + self.segments(segments) + self.positions(batch.positions + self.first_position)
        )
        hidden = dropout(self.norm(hidden), self.dropout if self.training else 0.0)
        states: Tensor = self.encoder(hidden, batch.lengths, wanted)
        return states


class Roberta(Bert):
    """BERT, with positions numbered from the padding token's id plus one."""

    prefix = "roberta."
    architecture = "RobertaModel"

    @classmethod
    def build(cls, config: dict[str, Any]) -> Self:
        return cls(config, first_position=config.get("pad_token_id", 1) + 1)
