"""ESM-2: norms before each block, rotary positions, and embeddings rescaled for the share of masked tokens."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from seqtune.model import rotary
from seqtune.model.backbones.bert import LAYER_NAMES, ROBERTA_HEAD_NAMES
from seqtune.model.backbones.native import Embedding, NativeBackbone, in_layers
from seqtune.model.batch import PackedBatch
from seqtune.model.language_head import LanguageHead
from seqtune.model.layer import LayerConfig, Sight
from seqtune.model.linear import Linear
from seqtune.model.stack import Stack

# In pretraining, 15% of tokens were chosen and 80% of those were masked, with their embeddings zeroed.
_PRETRAINING_MASK_SHARE = 0.15 * 0.8
_FREQUENCIES = "rotary_emb.inv_freq"
_NORMS = {"attention_norm": "attention.LayerNorm", "feed_forward_norm": "LayerNorm"}


class Esm(NativeBackbone):
    prefix = "esm."
    architectures = ("EsmModel", "EsmForMaskedLM")
    names: Mapping[str, str] = {
        "words": "embeddings.word_embeddings",
        "encoder.norm": "encoder.emb_layer_norm_after",
        "frequencies": _FREQUENCIES,
        **in_layers("encoder", "encoder.layer", LAYER_NAMES | _NORMS),
        **ROBERTA_HEAD_NAMES,
    }
    frequencies: Tensor

    def __init__(self, config: dict[str, Any]) -> None:
        layers = LayerConfig.from_config(config, norm_first=True)
        # Transformers runs ESM with the exact GELU whatever `hidden_act` says.
        layers = replace(layers, activation="gelu", rotary_size=layers.head_size)
        super().__init__(config, Stack(layers, config["num_hidden_layers"], last_norm=True))
        self.words = Embedding(config["vocab_size"], self.width)
        # The published files hold these rounded to half precision, and the weights were trained with that rounding.
        self.register_buffer("frequencies", rotary.frequencies(layers.head_size, config.get("rope_theta", 10_000)))

    @classmethod
    def supports(cls, config: Mapping[str, Any]) -> bool:
        is_esm2 = config.get("position_embedding_type") == "rotary" and not config.get("emb_layer_norm_before")
        return super().supports(config) and is_esm2 and not config.get("is_folding_model")

    def add_language_head(self, tied: bool) -> None:
        transform = (Linear(self.width, self.width), "gelu", self.encoder.config.new_norm())
        self.head = LanguageHead(self.vocabulary_size, self.width, tied=tied, bias=True, transform=transform)

    def embed(self, batch: PackedBatch, positions: Tensor) -> Tensor:
        hidden: Tensor = self.words(batch.tokens)
        if not self.config.get("token_dropout"):
            return hidden
        visible = (batch.tokens != self.config["mask_token_id"]).float()
        visible_share = visible.new_zeros(len(batch.lengths)).index_add(0, batch.sequence_of_token, visible)
        visible_share = visible_share.clamp(min=1) / batch.index(batch.lengths)
        return hidden * (visible * (1 - _PRETRAINING_MASK_SHARE) / visible_share[batch.sequence_of_token])[:, None]

    def sights(self, batch: PackedBatch) -> list[Sight]:
        layers = self.encoder.config
        turns = rotary.rotation_table(batch.positions, self.frequencies, layers.heads, layers.head_size)
        return [replace(super().sights(batch)[0], turns=turns)] * self.depth

    def with_bare_names(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        bare = super().with_bare_names(tensors)
        return {_FREQUENCIES if name.endswith(".inv_freq") else name: tensor for name, tensor in bare.items()}

    def optional_weights(self) -> dict[str, Tensor]:
        return {"frequencies": self.frequencies}
