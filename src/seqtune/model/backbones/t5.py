"""T5, Flan-T5 and mT5: an encoder and a decoder, with RMS norms and a learned bias for each relative position."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from seqtune.model.backbones.native import Embedding, NativeBackbone, in_layers
from seqtune.model.batch import PackedBatch
from seqtune.model.language_head import LanguageHead
from seqtune.model.layer import ACTIVATIONS, LayerConfig
from seqtune.model.stack import Stack


class RelativeBias(Embedding):
    """Near distances have a bucket each, and far ones share buckets that widen geometrically."""

    def __init__(self, config: Mapping[str, Any], causal: bool) -> None:
        super().__init__(config.get("relative_attention_num_buckets", 32), config["num_heads"])
        self.farthest, self.causal = config.get("relative_attention_max_distance", 128), causal

    def forward(self, input: Tensor) -> Tensor:
        """Key position less query position, (n,) -> (heads, n)."""
        each_side = self.num_embeddings if self.causal else self.num_embeddings // 2
        distance, exact = (-input).clamp(min=0) if self.causal else input.abs(), each_side // 2
        share = (distance.clamp(min=exact).float() / exact).log() / math.log(self.farthest / exact)
        far = (exact + (share * (each_side - exact)).long()).clamp(max=each_side - 1)
        buckets = torch.where(distance < exact, distance, far)
        return super().forward(buckets if self.causal else buckets + (input > 0) * each_side).t().contiguous()


def _stack_names(stack: str, gated: bool) -> dict[str, str]:
    last = "layer.2" if stack == "decoder" else "layer.1"
    parts = {
        "attention_out": "layer.0.SelfAttention.o",
        "attention_norm": "layer.0.layer_norm",
        "cross_out": "layer.1.EncDecAttention.o",
        "cross_norm": "layer.1.layer_norm",
        "gate": f"{last}.DenseReluDense.wi_0",
        "up": f"{last}.DenseReluDense.{'wi_1' if gated else 'wi'}",
        "down": f"{last}.DenseReluDense.wo",
        "feed_forward_norm": f"{last}.layer_norm",
    }
    for part in ("query", "key", "value"):
        parts |= {part: f"layer.0.SelfAttention.{part[0]}", f"cross_{part}": f"layer.1.EncDecAttention.{part[0]}"}
    return {
        f"{stack}.norm": f"{stack}.final_layer_norm",
        f"{stack}.relative_bias": f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias",
        **in_layers(stack, f"{stack}.block", parts),
    }


class T5(NativeBackbone):
    architectures = ("T5EncoderModel", "T5ForConditionalGeneration")
    dropout_keys = ("dropout_rate",)
    usual_feed_forward = "relu"

    def __init__(self, config: dict[str, Any]) -> None:
        rate, (activation, gated) = config.get("dropout_rate", 0.1), self._feed_forward(config)
        layers = LayerConfig(
            width=config["d_model"],
            heads=config["num_heads"],
            head_size=config["d_kv"],
            feed_forward=config["d_ff"],
            activation=activation,
            gated=gated,
            norm_eps=config.get("layer_norm_epsilon", 1e-6),
            norm_first=True,
            rms_norm=True,
            scaled=False,
            attention_bias=False,
            feed_forward_bias=False,
            attention_dropout=rate,
            attention_out_dropout=rate,
            inner_dropout=rate,
            feed_forward_dropout=rate,
        )
        super().__init__(config, _stack(config, layers, config["num_layers"]))
        self.words = Embedding(config["vocab_size"], self.width)
        self.names = {"words": "shared", "head.output": "lm_head"}
        self.names |= _stack_names("encoder", gated) | _stack_names("decoder", gated)

    @classmethod
    def supports(cls, config: Mapping[str, Any]) -> bool:
        return cls._feed_forward(config)[0] in ACTIVATIONS

    @classmethod
    def _feed_forward(cls, config: Mapping[str, Any]) -> tuple[str, bool]:
        """The activation, and whether it is gated."""
        name = config.get("feed_forward_proj", cls.usual_feed_forward)
        activation = "gelu_new" if name == "gated-gelu" else name.removeprefix("gated-")
        return config.get("dense_act_fn", activation), name.startswith("gated-")

    def add_language_head(self, tied: bool) -> None:
        config = self.config
        depth = config.get("num_decoder_layers") or self.depth
        self.decoder = _stack(config, replace(self.encoder.config, cross_attention=True), depth)
        self.head = LanguageHead(self.vocabulary_size, self.width, tied=tied, bias=False, scale=self._output_scale())

    def _output_scale(self) -> float:
        scales = self.config.setdefault("scale_decoder_outputs", self.config.get("tie_word_embeddings", True))
        return self.width**-0.5 if scales else 1.0

    def embed(self, batch: PackedBatch, positions: Tensor) -> Tensor:
        return self.words(batch.tokens)

    def weight_scale(self, module: str) -> float:
        """One over the root of a layer's inputs. The query's also stands in for scaling the scores."""
        layers, part = self.encoder.config, module.rpartition(".")[2].removeprefix("cross_")
        inputs = {
            "words": 1,
            "query": self.width * layers.head_size,
            "attention_out": layers.heads * layers.head_size,
            "out": layers.heads * layers.head_size,
            "down": layers.feed_forward,
        }
        return self.config.get("initializer_factor", 1.0) * inputs.get(part, self.width) ** -0.5

    def with_bare_names(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        alias = "encoder.embed_tokens.weight"
        return ({"shared.weight": tensors[alias]} if alias in tensors else {}) | dict(tensors)


class Mt5(T5):
    architectures = ("MT5EncoderModel", "MT5ForConditionalGeneration")
    usual_feed_forward = "gated-gelu"

    def _output_scale(self) -> float:
        return 1.0


def _stack(config: Mapping[str, Any], layers: LayerConfig, depth: int) -> Stack:
    causal, rate = layers.cross_attention, layers.feed_forward_dropout
    bias = RelativeBias(config, causal)
    return Stack(
        layers, depth, causal=causal, last_norm=True, first_dropout=rate, last_dropout=rate, relative_bias=bias
    )
