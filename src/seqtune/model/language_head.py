"""The head that turns a token's state into a score for each word of the vocabulary."""

import torch
from torch import Tensor, nn

from seqtune.model.layer import activate
from seqtune.model.linear import Linear, filled, project


class LanguageHead(nn.Module):
    """A `tied` head has no output weights of its own, and takes the word embeddings at each call."""

    def __init__(
        self,
        vocabulary_size: int,
        width: int,
        *,
        tied: bool,
        bias: bool,
        transform: tuple[Linear, str, nn.Module] | None = None,
        scale: float = 1.0,
    ) -> None:
        """`transform` is a layer, activation and norm to pass first, and `width` is that of its output."""
        super().__init__()
        self.dense: nn.Module | None
        self.norm: nn.Module
        self.dense, self.activation, self.norm = transform or (None, "", nn.Identity())
        self.output = None if tied else Linear(width, vocabulary_size, bias=False)
        self.bias = nn.Parameter(torch.zeros(vocabulary_size)) if bias else None
        self.scale = scale

    def forward(self, states: Tensor, words: Tensor) -> Tensor:
        rows = filled(states if self.scale == 1 else states * self.scale)
        if self.dense is not None:
            rows = self.norm(activate(self.dense(rows), self.activation))
        logits = project(rows, [words if self.output is None else self.output.weight], [self.bias])
        return logits if len(logits) == len(states) else logits[: len(states)]
