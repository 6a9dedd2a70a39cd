"""The transformer layer that every native backbone shares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from seqtune import kernels
from seqtune.model import rotary
from seqtune.model.attention import Attention, Heads
from seqtune.model.dropout import add_dropped, dropout
from seqtune.model.linear import Join, Linear, project
from seqtune.model.norm import LayerNorm, RmsNorm

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
}


def activate(values: Tensor, name: str, rate: float = 0.0) -> Tensor:
    """The activation, and then dropout."""
    return kernels.activate(values, name, rate) if kernels.suits(values) else dropout(ACTIVATIONS[name](values), rate)


@dataclass(frozen=True, kw_only=True)
class LayerConfig:
    width: int
    heads: int
    head_size: int
    feed_forward: int
    activation: str
    norm_eps: float
    norm_first: bool
    attention_dropout: float  # of the attention weights
    attention_out_dropout: float
    inner_dropout: float = 0.0  # inside the feed-forward network
    feed_forward_dropout: float
    attention_bias: bool = True
    feed_forward_bias: bool = True
    norm_bias: bool = True
    rms_norm: bool = False
    gated: bool = False
    scaled: bool = True  # whether scores are divided by the root of the head size
    rotary_size: int = 0  # how many of a head's dimensions turn
    cross_attention: bool = False

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"its activation is none of {', '.join(ACTIVATIONS)}")
        if self.rotary_size and (self.rotary_size % 2 or self.head_size % 2 or self.rotary_size > self.head_size):
            raise ValueError(f"rotary positions cannot turn {self.rotary_size} of a head's {self.head_size} dimensions")

    @classmethod
    def from_config(cls, config: Mapping[str, Any], *, norm_first: bool) -> "LayerConfig":
        """Read a config.json in BERT's style, with Transformers' defaults for the keys that it may leave out."""
        rate = config.get("hidden_dropout_prob", 0.1)
        return cls(
            width=config["hidden_size"],
            heads=config["num_attention_heads"],
            head_size=head_size(config["hidden_size"], config["num_attention_heads"]),
            feed_forward=config["intermediate_size"],
            activation=config.get("hidden_act", "gelu"),
            norm_eps=config.get("layer_norm_eps", 1e-12),
            norm_first=norm_first,
            attention_dropout=config.get("attention_probs_dropout_prob", 0.1),
            attention_out_dropout=rate,
            feed_forward_dropout=rate,
        )

    def new_norm(self, width: int | None = None) -> nn.Module:
        if self.rms_norm:
            return RmsNorm(width or self.width, self.norm_eps)
        return LayerNorm(width or self.width, self.norm_eps, bias=self.norm_bias)


def head_size(width: int, heads: int) -> int:
    if heads < 1 or width % heads:
        raise ValueError(f"a width of {width} cannot be split among {heads} heads")
    return width // heads


@dataclass(frozen=True)
class Sight:
    """What one layer's tokens look at in one batch."""

    attention: Attention
    turns: Tensor | None = None  # from `rotary.rotation_table`
    cross_attention: Attention | None = None


class Layer(nn.Module):
    """Query, key and value are separate parameters, as optimizers and adapters expect, but make one product."""

    def __init__(self, config: LayerConfig) -> None:
        super().__init__()
        self.config = config
        width, inner, bias = config.width, config.heads * config.head_size, config.attention_bias
        self.query, self.key, self.value = (Linear(width, inner, bias) for _ in range(3))
        self.attention_out = Linear(inner, width, bias)
        self.attention_norm = config.new_norm()
        if config.cross_attention:
            self.cross_query, self.cross_key, self.cross_value = (Linear(width, inner, bias) for _ in range(3))
            self.cross_out = Linear(inner, width, bias)
            self.cross_norm = config.new_norm()
        self.gate = Linear(width, config.feed_forward, config.feed_forward_bias) if config.gated else None
        self.up = Linear(width, config.feed_forward, config.feed_forward_bias)
        self.down = Linear(config.feed_forward, width, config.feed_forward_bias)
        self.feed_forward_norm = config.new_norm()

    def forward(
        self, hidden: Tensor, sight: Sight, wanted: Tensor | None = None, memory: Tensor | None = None
    ) -> Tensor:
        """`memory` is the encoder's states. A cross-attention that has cached them needs none."""
        config = self.config
        scale = config.head_size**-0.5 if config.scaled else 1.0
        heads = Heads(config.heads, scale, self._rate(config.attention_dropout))

        mixed = sight.attention(self.before_attention(hidden, sight.turns), heads)
        norm, out = self.attention_norm, self.attention_out
        if sight.cross_attention is not None:
            hidden = self._add(hidden, out(mixed), norm, config.attention_out_dropout)
            norm, out = self.cross_norm, self.cross_out
            key_value = None if memory is None else _together(memory, self.cross_key, self.cross_value)
            mixed = sight.cross_attention(self.cross_query(self._input(hidden, norm)), heads, key_value)
        if wanted is not None:  # no token looks at another from here on
            hidden, mixed = hidden.index_select(0, wanted), mixed.index_select(0, wanted)
        return self.after_attention(hidden, mixed, out, norm)

    def before_attention(self, hidden: Tensor, turns: Tensor | None) -> Tensor:
        """Each token's query, key and value, side by side."""
        hidden = self._input(hidden, self.attention_norm)
        if turns is None:
            return _together(hidden, self.query, self.key, self.value)
        join = partial(rotary.join_in_pairs, heads=self.config.heads, size=self.config.rotary_size)
        return rotary.rotate(_together(hidden, self.query, self.key, self.value, join=join), turns)

    def after_attention(self, hidden: Tensor, mixed: Tensor, out: Linear, norm: nn.Module) -> Tensor:
        """Add what the layer's last attention found, through its `out` and `norm`, and feed forward."""
        config, rate = self.config, self._rate(self.config.inner_dropout)
        hidden = self._add(hidden, out(mixed), norm, config.attention_out_dropout)
        inputs = self._input(hidden, self.feed_forward_norm)
        if self.gate is None:
            inner = activate(self.up(inputs), config.activation, rate)
        else:
            inner = dropout(activate(self.gate(inputs), config.activation) * self.up(inputs), rate)
        return self._add(hidden, self.down(inner), self.feed_forward_norm, config.feed_forward_dropout)

    def _input(self, hidden: Tensor, norm: nn.Module) -> Tensor:
        return norm(hidden, for_product=True) if self.config.norm_first else hidden

    def _add(self, hidden: Tensor, update: Tensor, norm: nn.Module, rate: float) -> Tensor:
        hidden = add_dropped(hidden, update, self._rate(rate))
        return hidden if self.config.norm_first else norm(hidden)

    def _rate(self, rate: float) -> float:
        return rate if self.training else 0.0


def _together(rows: Tensor, *layers: Linear, join: Join | None = None) -> Tensor:
    return project(rows, [layer.weight for layer in layers], [layer.bias for layer in layers], join)
