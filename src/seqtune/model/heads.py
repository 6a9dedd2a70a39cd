"""Heads: from a vector of the backbone's width to a task's outputs."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seqtune.model.backbones import Backbone
from seqtune.model.dropout import dropout
from seqtune.recipe.model import ModelSettings

_WEIGHT_SCALE = 0.02
# Of the mean variance. It keeps a feature that hardly varies from being blown up.
_VARIANCE_FLOOR = 0.01


class Standardiser(nn.Module):
    """Its statistics are set once. Those of each batch would tie a row's loss to its neighbours."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, vectors: np.ndarray) -> None:
        variance = vectors.var(axis=0, dtype=np.float64)
        self.centre.copy_(torch.from_numpy(vectors.mean(axis=0, dtype=np.float64)))
        if variance.mean() > 1e-12:
            self.spread.copy_(torch.from_numpy(np.sqrt(variance + _VARIANCE_FLOOR * variance.mean())))

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) / self.spread


class Head(nn.Module):
    """Dropout and a linear layer, after an optional dense layer.

    `published` maps its layers to their names in a checkpoint that may hold them.
    """

    def __init__(
        self,
        width: int,
        outputs: int,
        rate: float,
        dense: tuple[int, Callable[[Tensor], Tensor]] | None = None,
        published: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.rate, self.published = rate, published or {}
        inner, self.activation = dense or (width, torch.clone)
        self.standardiser: Standardiser | None = None
        self.dense = _linear(width, inner) if dense else None
        self.out = _linear(inner, outputs)

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = vectors if self.standardiser is None else self.standardiser(vectors)
        inner = vectors if self.dense is None else self.activation(self.dense(vectors))
        outputs: Tensor = self.out(dropout(inner, self.rate if self.training else 0.0))
        return outputs

    def from_published(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Those of a checkpoint's tensors that fit this head, under its names."""
        found = {}
        for name, own in self.state_dict().items():
            layer, _, kind = name.partition(".")
            tensor = tensors.get(f"{self.published.get(layer)}.{kind}")
            if tensor is not None and tensor.shape == own.shape:
                found[name] = tensor
        return found


def make_head(backbone: Backbone, outputs: int, settings: ModelSettings) -> Head:
    width, rate = backbone.width, backbone.dropout if settings.head_dropout is None else settings.head_dropout
    if settings.head == "pooler":
        head = Head(width, outputs, rate, (width, torch.tanh), {"dense": "pooler.dense", "out": "classifier"})
        head = _started_from(backbone, head)
    else:
        head = Head(width, outputs, rate, (settings.head_width, functional.gelu) if settings.head == "mlp" else None)
    head.standardiser = Standardiser(width) if settings.standardise else None
    return head


def discriminator_head(backbone: Backbone) -> Head:
    """ELECTRA's: for each token, the logit of its having been replaced."""
    published = {"dense": "discriminator_predictions.dense", "out": "discriminator_predictions.dense_prediction"}
    return _started_from(backbone, Head(backbone.width, 1, 0.0, (backbone.width, functional.gelu), published))


def _started_from(backbone: Backbone, head: Head) -> Head:
    head.load_state_dict(head.from_published(backbone.extras), strict=False)
    return head


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=_WEIGHT_SCALE)
    nn.init.zeros_(layer.bias)
    return layer
