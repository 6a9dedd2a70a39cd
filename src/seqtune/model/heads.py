"""Heads: from a vector of the backbone's width to a task's outputs."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqtune.model.backbones import Backbone
from seqtune.model.dropout import dropout
from seqtune.recipe.model import ModelSettings

_WEIGHT_SCALE = 0.02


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
        self.dense = _linear(width, inner) if dense else None
        self.out = _linear(inner, outputs)

    def forward(self, vectors: Tensor) -> Tensor:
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
        return _started_from(backbone, head)
    return Head(width, outputs, rate, (settings.head_width, functional.gelu) if settings.head == "mlp" else None)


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
