"""ModernBERT: rotary positions, a gated feed-forward network, and most layers attending only within a window."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from seqtune.model import rotary
from seqtune.model.attention import Pattern, plan_attention
from seqtune.model.backbones.native import Embedding, NativeBackbone, in_layers
from seqtune.model.batch import PackedBatch
from seqtune.model.language_head import LanguageHead
from seqtune.model.layer import ACTIVATIONS, LayerConfig, Sight, head_size
from seqtune.model.linear import Linear
from seqtune.model.norm import NoNorm
from seqtune.model.stack import Stack

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"
_LAYER_NAMES = {
    **dict.fromkeys(("query", "key", "value"), "attn.Wqkv"),
    "attention_out": "attn.Wo",
    "attention_norm": "attn_norm",
    **dict.fromkeys(("gate", "up"), "mlp.Wi"),
    "down": "mlp.Wo",
    "feed_forward_norm": "mlp_norm",
}


class ModernBert(NativeBackbone):
    prefix = "model."
    architectures = ("ModernBertModel", "ModernBertForMaskedLM")
    dropout_keys = ("attention_dropout", "embedding_dropout", "mlp_dropout")
    names: Mapping[str, str] = {
        "words": "embeddings.tok_embeddings",
        "norm": "embeddings.norm",
        "encoder.norm": "final_norm",
        **in_layers("encoder", "layers", _LAYER_NAMES),
        "head.output": "decoder",
        "head.bias": "decoder.bias",
    }

    def __init__(self, config: dict[str, Any]) -> None:
        size, depth = head_size(config["hidden_size"], config["num_attention_heads"]), config["num_hidden_layers"]
        layers = LayerConfig(
            width=config["hidden_size"],
            heads=config["num_attention_heads"],
            head_size=size,
            rotary_size=size,
            feed_forward=config["intermediate_size"],
            activation=config.get("hidden_activation", "gelu"),
            gated=True,
            norm_eps=config.get("norm_eps", 1e-5),
            norm_first=True,
            norm_bias=config.get("norm_bias", False),
            attention_bias=config.get("attention_bias", False),
            feed_forward_bias=config.get("mlp_bias", False),
            attention_dropout=config.get("attention_dropout", 0.0),
            attention_out_dropout=config.get("attention_dropout", 0.0),
            inner_dropout=config.get("mlp_dropout", 0.0),
            feed_forward_dropout=0.0,
        )
        super().__init__(config, Stack(layers, depth, last_norm=True, first_dropout=config.get("embedding_dropout", 0)))
        self.dropout = layers.inner_dropout
        self.encoder.layers[0].attention_norm = NoNorm()  # the embeddings have just had one
        self.words = Embedding(config["vocab_size"], self.width)
        self.norm = layers.new_norm()

        every = config.get("global_attn_every_n_layers", 3)
        types = config.get("layer_types") or [_LOCAL if layer % every else _GLOBAL for layer in range(depth)]
        if len(types) < depth:
            raise ValueError(f"layer_types names {len(types)} layers of {depth}")
        self.layer_types = types[:depth]
        if config.get("layer_types"):
            config["layer_types"] = self.layer_types
        global_base = config.get("global_rope_theta", 160_000)
        older = {_GLOBAL: global_base, _LOCAL: config.get("local_rope_theta", 10_000) or global_base}
        for kind, base in older.items():
            base = ((config.get("rope_parameters") or {}).get(kind) or {}).get("rope_theta", base)
            self.register_buffer(f"{kind}_frequencies", rotary.frequencies(size, base), persistent=False)

    @classmethod
    def supports(cls, config: Mapping[str, Any]) -> bool:
        ropes = [rope or {} for rope in (config.get("rope_parameters") or {}).values()]
        plain = all(isinstance(rope, dict) and rope.get("rope_type", "default") == "default" for rope in ropes)
        known = all(config.get(key, "gelu") in ACTIVATIONS for key in ("hidden_activation", "classifier_activation"))
        return plain and known and not config.get("rope_scaling")

    def add_language_head(self, tied: bool) -> None:
        config, width = self.config, self.width
        dense = Linear(width, width, config.get("classifier_bias", False))
        transform = (dense, config.get("classifier_activation", "gelu"), self.encoder.config.new_norm())
        bias = config.get("decoder_bias", True)
        self.head = LanguageHead(self.vocabulary_size, width, tied=tied, bias=bias, transform=transform)

    def embed(self, batch: PackedBatch, positions: Tensor) -> Tensor:
        return self.norm(self.words(batch.tokens))

    def sights(self, batch: PackedBatch) -> list[Sight]:
        layers, sights = self.encoder.config, {}
        for kind in set(self.layer_types):
            window = self.config.get("local_attention", 128) // 2 if kind == _LOCAL else None
            frequencies = self.get_buffer(f"{kind}_frequencies")
            turns = rotary.rotation_table(batch.positions, frequencies, layers.heads, layers.head_size)
            sights[kind] = Sight(plan_attention(Pattern(batch.lengths, batch.device, window=window)), turns)
        return [sights[kind] for kind in self.layer_types]

    def weight_scale(self, module: str) -> float:
        writes_out = module.endswith(("attention_out", "down")) or module.startswith("head.")
        return super().weight_scale(module) / ((2 * self.depth) ** 0.5 if writes_out else 1)
