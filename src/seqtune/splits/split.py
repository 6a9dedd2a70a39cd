"""What a split is asked with, and what it gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqtune.data.table import Table
from seqtune.notices import Notice
from seqtune.recipe import DataSettings
from seqtune.splits.shares import NAMES, UNLABELLED


@dataclass(frozen=True)
class Request:
    """Arrays and columns have an entry for each row of the training, validation and test files, in that order."""

    seed: int
    data: DataSettings
    parts: Mapping[str, list[Table]]
    inputs: list[list[str]]  # cleaned
    alphabet: str
    given: np.ndarray  # the split of each row's file, or UNLABELLED
    strata: list[str] | None
    saved: tuple[np.ndarray, np.ndarray] | None = None  # each row's split and group, from the run being resumed


@dataclass(frozen=True)
class Split:
    parts: np.ndarray
    groups: np.ndarray  # related rows share a number
    copies: np.ndarray  # so do exact copies
    method: str  # for people
    notices: list[Notice]
    leaked: np.ndarray  # held-out rows with an exact or near copy in training
    exact_leaked: np.ndarray
    folds: np.ndarray | None  # with data.folds, each row's fold from 1, or 0 if it is in none
    measure_similarity: Callable[[], np.ndarray] = field(repr=False)

    @property
    def similarity(self) -> np.ndarray:
        """Each held-out row's estimated identity to its nearest training row, else NaN. The first use may search."""
        return self.measure_similarity()

    def columns(self) -> dict[str, list[Any]]:
        """As they are written beside the rows' ids. A row with no label has no split and no fold."""
        names = ["" if part == UNLABELLED else NAMES[part] for part in self.parts.tolist()]
        folds = {} if self.folds is None else {"fold": [fold or None for fold in self.folds.tolist()]}
        return {"split": names, "cluster": self.groups.tolist(), **folds}
