"""Predict one or several numbers, by squared error on standardised targets."""

import numpy as np
import torch
from torch import Tensor

from seqtune.data.labels.numbers import Numbers
from seqtune.tasks.base import Task


class Regression(Task):
    labels: Numbers

    def targets(self, labels: np.ndarray) -> tuple[Tensor, dict[str, float]]:
        scaled = (labels - self.labels.mean) / self.labels.scale
        return torch.from_numpy(scaled).float(), {"squared_error": float((~np.isnan(labels)).sum())}

    def loss_sums(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        # A missing target is replaced before the subtraction: masking afterwards would leave NaN in the gradient.
        errors = (outputs - targets.nan_to_num(0.0)) * ~targets.isnan()
        return {"squared_error": errors.square().sum()}

    def predictions(self, outputs: Tensor) -> np.ndarray:
        return outputs.cpu().double().numpy() * self.labels.scale + self.labels.mean
