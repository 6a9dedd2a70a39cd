"""GPT-2: a causal model with learned positions and norms before each block."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from seqtune.model.backbones.native import Embedding, NativeBackbone, in_layers
from seqtune.model.batch import PackedBatch
from seqtune.model.language_head import LanguageHead
from seqtune.model.layer import ACTIVATIONS, LayerConfig, head_size
from seqtune.model.stack import Stack

_LAYER_NAMES = {
    **dict.fromkeys(("query", "key", "value"), "attn.c_attn"),
    "attention_out": "attn.c_proj",
    "attention_norm": "ln_1",
    "up": "mlp.c_fc",
    "down": "mlp.c_proj",
    "feed_forward_norm": "ln_2",
}


class Gpt2(NativeBackbone):
    prefix = "transformer."
    architectures = ("GPT2Model", "GPT2LMHeadModel")
    dropout_keys = ("resid_pdrop", "embd_pdrop", "attn_pdrop")
    names: Mapping[str, str] = {
        "words": "wte",
        "positions": "wpe",
        "encoder.norm": "ln_f",
        **in_layers("encoder", "h", _LAYER_NAMES),
        "head.output": "lm_head",
    }

    def __init__(self, config: dict[str, Any]) -> None:
        width = config["n_embd"]
        layers = LayerConfig(
            width=width,
            heads=config["n_head"],
            head_size=head_size(width, config["n_head"]),
            feed_forward=config.get("n_inner") or 4 * width,
            activation=config.get("activation_function", "gelu_new"),
            norm_eps=config.get("layer_norm_epsilon", 1e-5),
            norm_first=True,
            scaled=config.get("scale_attn_weights", True),
            attention_dropout=config.get("attn_pdrop", 0.1),
            attention_out_dropout=config.get("resid_pdrop", 0.1),
            feed_forward_dropout=config.get("resid_pdrop", 0.1),
        )
        rate = config.get("embd_pdrop", 0.1)
        super().__init__(config, Stack(layers, config["n_layer"], causal=True, last_norm=True, first_dropout=rate))
        self.words = Embedding(config["vocab_size"], width)
        self.positions = Embedding(config["n_positions"], width)
        self.position_limit = config["n_positions"]

    @classmethod
    def supports(cls, config: Mapping[str, Any]) -> bool:
        unusual = config.get("scale_attn_by_inverse_layer_idx") or config.get("add_cross_attention")
        return not unusual and config.get("activation_function", "gelu_new") in ACTIVATIONS

    def add_language_head(self, tied: bool) -> None:
        self.head = LanguageHead(self.vocabulary_size, self.width, tied=tied, bias=False)

    def embed(self, batch: PackedBatch, positions: Tensor) -> Tensor:
        return self.words(batch.tokens) + self.positions(positions)

    def weight_scale(self, module: str) -> float:
        writes_out = module.endswith(("attention_out", "down"))
        return super().weight_scale(module) / ((2 * self.depth) ** 0.5 if writes_out else 1)

    def is_transposed(self, name: str) -> bool:
        return name.startswith("encoder.layers.") and name.endswith(".weight") and "norm" not in name
