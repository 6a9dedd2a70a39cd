"""From a model's raw outputs to what users are told."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from seqtune.data.labels.base import as_cells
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
        return self.card.labels.decode(self._decided()) if self.card.labels else self.raw

    def columns(self) -> dict[str, list[Any]]:
        if self.card.labels is None:
            return {"prediction": self.raw.tolist()}
        columns = self.card.labels.columns(self.values)
        if self.card.calibration:
            decided = self.card.labels.columns(self._decided())
            columns |= {name: cells for name, cells in decided.items() if name.startswith("prediction")}
        return columns

    def doubts(self, margins: np.ndarray) -> dict[str, list[Any]]:
        """The columns that say how sure these answers are. `margins` is empty where there are no intervals."""
        ends = {"lower": self.raw - margins, "upper": self.raw + margins} if len(margins) else {}
        columns: dict[str, list[Any]] = {}
        for name, values in (ends | ({} if self.spread is None else {"spread": self.spread})).items():
            names = [name] if values.shape[1] == 1 else [f"{name}_{target}" for target in self.card.targets]
            for each, column in zip(names, values.T, strict=True):
                columns[each] = [None] * len(column) if np.isnan(column).any() else list(as_cells(column))
        return columns

    def _decided(self) -> np.ndarray:
        """The values; or, where thresholds decide, 1 for each class or label chosen and 0 for the rest."""
        if self.card.calibration is None:
            return self.values
        decisions = self.card.calibration.decisions(self.values)
        return decisions if decisions.ndim == 2 else decisions[:, None] == np.arange(self.raw.shape[1])
