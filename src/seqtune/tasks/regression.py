"""Predict one or several numbers, by squared error."""

import numpy as np
import torch
from torch import Tensor

from seqtune.data.labels.numbers import Numbers
from seqtune.tasks.pooled import PooledTask


class Regression(PooledTask):
    labels: Numbers

    def targets(self, labels: np.ndarray) -> tuple[Tensor, float]:
        scaled = (labels - self.labels.mean) / self.labels.scale if self._standardised else labels
        return torch.from_numpy(scaled).float(), float((~np.isnan(labels)).sum())

    def loss_sum(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # A missing target is replaced before the subtraction: masking afterwards would leave NaN in the gradient.
        errors = (self._squashed(outputs) - targets.nan_to_num(0.0)) * ~targets.isnan()
        return errors.square().sum()

    def predictions(self, outputs: Tensor) -> np.ndarray:
        values = self._squashed(outputs).numpy()
        return values * self.labels.scale + self.labels.mean if self._standardised else values

    @property
    def _standardised(self) -> bool:
        return self.recipe.model.output == "standardised"

    def _squashed(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid() if self.recipe.model.output == "sigmoid" else outputs
