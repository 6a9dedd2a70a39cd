"""Choose one of several classes, by cross-entropy."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqtune.tasks.base import Task


class Classification(Task):
    def targets(self, labels: np.ndarray) -> tuple[Tensor, dict[str, float]]:
        known = labels[:, 0] < self.labels.width  # neither missing, nor a class that training never saw
        classes = np.where(known, labels[:, 0], -1).astype(np.int64)
        return torch.from_numpy(classes), {"cross_entropy": float(known.sum())}

    def loss_sums(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"cross_entropy": functional.cross_entropy(outputs, targets, ignore_index=-1, reduction="sum")}

    def predictions(self, outputs: Tensor) -> np.ndarray:
        return outputs.cpu().double().softmax(dim=1).numpy()
