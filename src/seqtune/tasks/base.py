"""The contract between a task and the training loop."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor, nn

from seqtune.data.labels import Labels
from seqtune.model.backbones import Backbone
from seqtune.model.network import Network


class Task(ABC):
    """A loss is a set of named sums, each with a count. The loop divides once, by the count of the whole step."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    def build(self, backbone: Backbone, pooling: str) -> Network:
        head = nn.Linear(backbone.width, self.labels.width)
        nn.init.normal_(head.weight, std=0.02)
        nn.init.zeros_(head.bias)
        return Network(backbone, head, pooling)

    @abstractmethod
    def targets(self, labels: np.ndarray) -> tuple[Tensor, dict[str, float]]:
        """Targets made from some rows' encoded labels, and how many terms each loss sum will have."""

    @abstractmethod
    def loss_sums(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def predictions(self, outputs: Tensor) -> np.ndarray:
        """The network's outputs in the user's units, or as probabilities."""
