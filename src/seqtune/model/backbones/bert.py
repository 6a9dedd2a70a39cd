"""BERT, which includes ProtBert and MiniLM, and its near relations RoBERTa and ELECTRA."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from seqtune.model.backbones.native import Embedding, NativeBackbone, in_layers
from seqtune.model.batch import PackedBatch
from seqtune.model.dropout import dropout
from seqtune.model.language_head import LanguageHead
from seqtune.model.layer import LayerConfig
from seqtune.model.linear import Linear
from seqtune.model.stack import Stack

LAYER_NAMES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
}
ROBERTA_HEAD_NAMES = {
    "head.dense": "lm_head.dense",
    "head.norm": "lm_head.layer_norm",
    "head.output": "lm_head.decoder",
    "head.bias": "lm_head.bias",
}


class Bert(NativeBackbone):
    prefix = "bert."
    architectures = ("BertModel", "BertForMaskedLM")
    names: Mapping[str, str] = {
        "words": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "segments": "embeddings.token_type_embeddings",
        "norm": "embeddings.LayerNorm",
        **in_layers("encoder", "encoder.layer", LAYER_NAMES),
        "head.dense": "cls.predictions.transform.dense",
        "head.norm": "cls.predictions.transform.LayerNorm",
        "head.output": "cls.predictions.decoder",
        "head.bias": "cls.predictions.bias",
    }
    head_activation: str | None = None  # where it is not the layers'

    def __init__(self, config: dict[str, Any], encoder: Stack | None = None, embedding_width: int = 0) -> None:
        encoder = encoder or Stack(LayerConfig.from_config(config, norm_first=False), config["num_hidden_layers"])
        super().__init__(config, encoder)
        width = embedding_width or self.width
        self.words = Embedding(config["vocab_size"], width)
        self.positions = None if encoder.config.rotary_size else Embedding(config["max_position_embeddings"], width)
        self.segments = Embedding(config.get("type_vocab_size", 2), width)
        self.norm = encoder.config.new_norm(width)
        self.widen = nn.Identity() if width == self.width else Linear(width, self.width)

    @classmethod
    def supports(cls, config: Mapping[str, Any]) -> bool:
        return super().supports(config) and config.get("position_embedding_type", "absolute") == "absolute"

    def add_language_head(self, tied: bool) -> None:
        layers, width = self.encoder.config, self.words.embedding_dim
        transform = (Linear(self.width, width), self.head_activation or layers.activation, layers.new_norm(width))
        self.head = LanguageHead(self.vocabulary_size, width, tied=tied, bias=True, transform=transform)

    def embed(self, batch: PackedBatch, positions: Tensor) -> Tensor:
        hidden = self.words(batch.tokens) + self.segments(batch.segments.clamp(max=self.segments.num_embeddings - 1))
        if self.positions is not None:
            hidden = hidden + self.positions(positions + self.first_position)
        return self.widen(dropout(self.norm(hidden), self.dropout if self.training else 0.0))

    # Transformers has the head's bias under two names. In an untied head they can differ, and the second counts.
    def with_bare_names(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        bare, second = super().with_bare_names(tensors), self.bare_name("head.output.bias")
        return bare | ({self.bare_name("head.bias"): bare[second]} if second in bare else {})

    def to_published(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        published = super().to_published(tensors)
        if "head.output.weight" in tensors and "head.bias" in tensors:
            published[self.bare_name("head.output.bias")] = tensors["head.bias"].clone()
        return published


class Roberta(Bert):
    """BERT, with positions numbered from the padding token's id plus one."""

    prefix = "roberta."
    architectures = ("RobertaModel", "RobertaForMaskedLM")
    names: Mapping[str, str] = {**Bert.names, **ROBERTA_HEAD_NAMES}
    head_activation = "gelu"

    @property
    def first_position(self) -> int:
        return self.config.get("pad_token_id", 1) + 1


class XlmRoberta(Roberta):
    architectures = ("XLMRobertaModel", "XLMRobertaForMaskedLM")


class Electra(Bert):
    """BERT, with embeddings that may be narrower than its layers. Its language head is the generator's."""

    prefix = "electra."
    architectures = ("ElectraModel", "ElectraForMaskedLM")
    names: Mapping[str, str] = {
        **Bert.names,
        "widen": "embeddings_project",
        "head.dense": "generator_predictions.dense",
        "head.norm": "generator_predictions.LayerNorm",
        "head.output": "generator_lm_head",
        "head.bias": "generator_lm_head.bias",
    }
    head_activation = "gelu"

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config, embedding_width=config.get("embedding_size", 128))
