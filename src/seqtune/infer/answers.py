"""From a model's raw outputs to what users are told."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from seqtune.data.labels.base import Choices, as_cells
from seqtune.infer.saved import Card


@dataclass(frozen=True)
class Answers:
    card: Card
    raw: np.ndarray
    spread: np.ndarray | None = None  # among an ensemble's members: a column for each regression target, or else one

    @property
    def values(self) -> np.ndarray:
        """Numbers, calibrated probabilities or texts."""
        return self.card.calibration.probabilities(self.raw) if self.card.calibration else self.raw

    def decoded(self) -> np.ndarray:
        labels, calibration, values = self.card.labels, self.card.calibration, self.values
        if calibration and isinstance(labels, Choices):
            return labels.decode(values, calibration.decisions(values))
        return labels.decode(values) if labels else values

    def columns(self) -> dict[str, list[Any]]:
        labels, calibration, values = self.card.labels, self.card.calibration, self.values
        if calibration and isinstance(labels, Choices):
            return labels.columns(values, calibration.decisions(values))
        return labels.columns(values) if labels else {"prediction": values.tolist()}

    def doubts(self, margins: np.ndarray) -> dict[str, list[Any]]:
        """The columns that say how sure these answers are. `margins` is empty where there are no intervals."""
        ends = {"lower": self.raw - margins, "upper": self.raw + margins} if len(margins) else {}
        columns: dict[str, list[Any]] = {}
        for name, values in (ends | ({} if self.spread is None else {"spread": self.spread})).items():
            names = [name] if values.shape[1] == 1 else [f"{name}_{target}" for target in self.card.targets]
            for each, column in zip(names, values.T, strict=True):
                columns[each] = [None] * len(column) if np.isnan(column).any() else list(as_cells(column))
        return columns
