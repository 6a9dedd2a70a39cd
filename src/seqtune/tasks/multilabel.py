"""Answer yes or no for each of several labels, by binary cross-entropy."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqtune.tasks.base import Task


class Multilabel(Task):
    def targets(self, labels: np.ndarray) -> tuple[Tensor, dict[str, float]]:
        return torch.from_numpy(labels).float(), {"cross_entropy": float((~np.isnan(labels)).sum())}

    def loss_sums(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        known = (~targets.isnan()).float()
        loss = functional.binary_cross_entropy_with_logits(outputs, targets.nan_to_num(0.0), known, reduction="sum")
        return {"cross_entropy": loss}

    def predictions(self, outputs: Tensor) -> np.ndarray:
        return outputs.cpu().double().sigmoid().numpy()
