"""Answer yes or no for each of several labels, by binary cross-entropy."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqtune.tasks.pooled import PooledTask


class Multilabel(PooledTask):
    def targets(self, labels: np.ndarray) -> tuple[Tensor, float]:
        return torch.from_numpy(labels).float(), float((~np.isnan(labels)).sum())

    def loss_sum(self, outputs: Tensor, targets: Tensor) -> Tensor:
        known = (~targets.isnan()).float()
        return functional.binary_cross_entropy_with_logits(outputs, targets.nan_to_num(0.0), known, reduction="sum")

    def predictions(self, outputs: Tensor) -> np.ndarray:
        return outputs.sigmoid().numpy()
