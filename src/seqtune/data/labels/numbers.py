"""Regression targets: one or several columns of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from seqtune import metrics
from seqtune.data.labels import cells
from seqtune.data.labels.base import Labels, Target, as_cells
from seqtune.errors import UserError, quote
from seqtune.notices import Notice


@dataclass(frozen=True)
class Numbers(Labels):
    """The model works on (value - mean) / scale, so that the same rates suit any units."""

    mean: list[float]
    scale: list[float]

    @classmethod
    def labelled(cls, targets: Sequence[Target]) -> np.ndarray:
        return np.any([cells.present(target.cells, cells.is_missing_number) for target in targets], axis=0)

    @classmethod
    def fit(cls, targets: Sequence[Target], training_rows: np.ndarray) -> Self:
        means, scales = [], []
        for target in targets:
            values = cells.read_numbers(target, [])[training_rows]
            values = values[~np.isnan(values)]
            with np.errstate(over="ignore", invalid="ignore"):
                spread = float(values.std()) if len(values) and values.min() < values.max() else 0.0
            if not 0 < spread < np.inf:
                found = "values too large to compute with" if spread else "fewer than two different values"
                raise UserError(
                    f"column {quote(target.name)} has {found} among the training rows.",
                    "Check --target and the split.",
                    target.where(int(training_rows[0])),
                )
            means.append(float(values.mean()))
            scales.append(spread)
        names = [target.name for target in targets]
        return cls(names, names, means, scales)

    def encode(self, targets: Sequence[Target], notices: list[Notice]) -> np.ndarray:
        return np.stack([cells.read_numbers(target, notices) for target in targets], axis=1)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0] if self.width == 1 else outputs

    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        names = ["prediction"] if self.width == 1 else [f"prediction_{target}" for target in self.targets]
        return {name: as_cells(values) for name, values in zip(names, outputs.T, strict=True)}

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, float | None]:
        return metrics.by_column(metrics.regression, self.targets, labels, outputs)

    def describe(self, labels: np.ndarray) -> str:
        ranges = zip(np.nanmin(labels, axis=0), np.nanmax(labels, axis=0), strict=True)
        return "; ".join(f"{low:.4g} to {high:.4g}" for low, high in list(ranges)[:6])
