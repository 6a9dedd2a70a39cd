"""A stack of layers: an encoder, a causal model or a decoder."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from seqtune.model.attention import Pattern
from seqtune.model.dropout import dropout
from seqtune.model.layer import Layer, LayerConfig, Sight
from seqtune.model.linear import filled
from seqtune.model.replay import Replay


class Stack(nn.Module):
    def __init__(
        self,
        config: LayerConfig,
        depth: int,
        *,
        causal: bool = False,
        last_norm: bool = False,
        first_dropout: float = 0.0,
        last_dropout: float = 0.0,
        relative_bias: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        if depth < 1:
            raise ValueError(f"it has {depth} layers")
        self.config, self.causal, self.relative_bias = config, causal, relative_bias
        self.first_dropout, self.last_dropout = first_dropout, last_dropout
        self.layers = nn.ModuleList(Layer(config) for _ in range(depth))
        self.norm = config.new_norm() if last_norm else nn.Identity()
        self.replay: Replay | None = None
        self.flex = False

    def pattern(self, lengths: np.ndarray, device: torch.device) -> Pattern:
        return Pattern(lengths, device, causal=self.causal, relative_bias=self.relative_bias, flex=self.flex)

    def forward(
        self,
        hidden: Tensor,
        sights: Sequence[Sight],
        wanted: Tensor | None = None,
        *,
        layer: int | None = None,
        memory: Tensor | None = None,
        recompute: bool = False,
    ) -> Tensor:
        """(tokens, width) -> (tokens, width), or only the `wanted` tokens, which spares most of the last layer.

        There is a sight for each layer. With `layer`, only that many are run.
        """
        tokens, depth = len(hidden), len(self.layers) if layer is None else layer
        hidden = dropout(hidden, self.first_dropout if self.training else 0.0)
        if not depth:
            return hidden if wanted is None else hidden[wanted]
        learns = self.training and torch.is_grad_enabled() and layer is None and not recompute
        if learns and self.replay and self.replay.suits(hidden, sights):
            hidden = self.replay(hidden, sights)
            return self._last(hidden if wanted is None else hidden.index_select(0, wanted))
        hidden, memory = filled(hidden), None if memory is None else filled(memory)
        for number, (block, sight) in enumerate(zip(self.layers, sights[:depth], strict=False), 1):
            inputs = (hidden, sight, filled(wanted) if wanted is not None and number == depth else None, memory)
            again = recompute and torch.is_grad_enabled()
            hidden = checkpoint(block, *inputs, use_reentrant=False) if again else block(*inputs)
        count = tokens if wanted is None else len(wanted)
        hidden = hidden if len(hidden) == count else hidden[:count]
        return hidden if depth < len(self.layers) else self._last(hidden)

    def _last(self, hidden: Tensor) -> Tensor:
        return dropout(self.norm(hidden), self.last_dropout if self.training else 0.0)
