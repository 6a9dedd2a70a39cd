"""The stack of transformer layers that every native backbone shares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from seqtune.model import rotary
from seqtune.model.attention import Group, attend, group_sequences
from seqtune.model.dropout import add_dropped
from seqtune.model.linear import ROW_MULTIPLE, Linear

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
}


@dataclass(frozen=True)
class EncoderConfig:
    width: int
    layers: int
    heads: int
    feed_forward: int
    activation: str
    norm_eps: float
    dropout: float
    attention_dropout: float
    norm_first: bool

    @classmethod
    def from_config(cls, config: Mapping[str, Any], *, norm_first: bool) -> "EncoderConfig":
        """Read a config.json, with Transformers' defaults for the keys that it may leave out."""
        return cls(
            width=config["hidden_size"],
            layers=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            feed_forward=config["intermediate_size"],
            activation=config.get("hidden_act", "gelu"),
            norm_eps=config.get("layer_norm_eps", 1e-12),
            dropout=config.get("hidden_dropout_prob", 0.1),
            attention_dropout=config.get("attention_probs_dropout_prob", 0.1),
            norm_first=norm_first,
        )


class Layer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.qkv = Linear(config.width, 3 * config.width)
        self.attention_out = Linear(config.width, config.width)
        self.attention_norm = nn.LayerNorm(config.width, config.norm_eps)
        self.up = Linear(config.width, config.feed_forward)
        self.down = Linear(config.feed_forward, config.width)
        self.feed_forward_norm = nn.LayerNorm(config.width, config.norm_eps)

    def forward(self, hidden: Tensor, groups: list[Group], turns: Tensor | None, wanted: Tensor | None) -> Tensor:
        config = self.config
        rate, attention_rate = (config.dropout, config.attention_dropout) if self.training else (0.0, 0.0)

        qkv = self.qkv(self.attention_norm(hidden) if config.norm_first else hidden)
        mixed = attend(qkv if turns is None else rotary.rotate(qkv, turns), groups, config.heads, attention_rate)
        if wanted is not None:  # no token looks at another from here on
            hidden, mixed = hidden[wanted], mixed[wanted]
        hidden = add_dropped(hidden, self.attention_out(mixed), rate)
        hidden = hidden if config.norm_first else self.attention_norm(hidden)

        inner = self.up(self.feed_forward_norm(hidden) if config.norm_first else hidden)
        hidden = add_dropped(hidden, self.down(ACTIVATIONS[config.activation](inner)), rate)
        return hidden if config.norm_first else self.feed_forward_norm(hidden)


class Encoder(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))

    def forward(
        self, hidden: Tensor, lengths: np.ndarray, wanted: Tensor | None = None, turns: Tensor | None = None
    ) -> Tensor:
        """(tokens, width) -> (tokens, width), or only the `wanted` tokens, which spares most of the last layer."""
        tokens = len(hidden)
        if filler := -tokens % ROW_MULTIPLE if hidden.is_cpu else 0:
            hidden = functional.pad(hidden, (0, 0, 0, filler))
            turns = None if turns is None else functional.pad(turns, (0, 0, 0, filler))
        groups = group_sequences(lengths, hidden.device)
        for layer in self.layers:
            hidden = layer(hidden, groups, turns, wanted if layer is self.layers[-1] else None)
        return hidden[:tokens] if wanted is None and filler else hidden
