"""Choose one of several classes, by cross-entropy."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqtune.tasks.pooled import PooledTask


class Classification(PooledTask):
    def targets(self, labels: np.ndarray) -> tuple[Tensor, float]:
        known = labels[:, 0] < self.labels.width  # neither missing, nor a class that training never saw
        return torch.from_numpy(np.where(known, labels[:, 0], -1).astype(np.int64)), float(known.sum())

    def loss_sum(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, ignore_index=-1, reduction="sum")

    def predictions(self, outputs: Tensor) -> np.ndarray:
        return outputs.softmax(dim=1).numpy()
