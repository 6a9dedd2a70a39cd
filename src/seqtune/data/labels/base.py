"""What every kind of label provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from seqtune.notices import Notice


@dataclass(frozen=True)
class Target:
    """One target column, and how to find a row of it in the user's files."""

    name: str
    cells: list[str]
    where: Callable[[int], str]


@dataclass(frozen=True)
class Labels(ABC):
    """The map between a user's labels and numbers. It is learned from training rows, and its fields are saved as JSON.

    Encoded labels are a float array of (rows, columns), with NaN where one is missing. A model's outputs are
    (rows, width): values in the user's units, or probabilities.
    """

    targets: list[str]  # the columns
    names: list[str]  # one for each output: a target, class or label

    @classmethod
    @abstractmethod
    def labelled(cls, targets: Sequence[Target]) -> np.ndarray:
        """Which rows have any label."""

    @classmethod
    @abstractmethod
    def fit(cls, targets: Sequence[Target], training_rows: np.ndarray) -> Self: ...

    @classmethod
    def strata(cls, targets: Sequence[Target]) -> list[str] | None:
        """A key for each row whose shares every split should keep."""
        return None

    @property
    def width(self) -> int:
        return len(self.names)

    @abstractmethod
    def encode(self, targets: Sequence[Target], notices: list[Notice]) -> np.ndarray: ...

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Predictions as `Model.predict` returns them."""

    @abstractmethod
    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        """Predictions as the columns of an output table."""

    @abstractmethod
    def score(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, float | None]: ...

    @abstractmethod
    def describe(self, labels: np.ndarray) -> str:
        """A short account of encoded labels, for people."""


@dataclass(frozen=True)
class Choices(Labels):
    """Labels whose outputs are probabilities. `decisions` are what was made of them, where thresholds decide."""

    @abstractmethod
    def decode(self, outputs: np.ndarray, decisions: np.ndarray | None = None) -> np.ndarray: ...

    @abstractmethod
    def columns(self, outputs: np.ndarray, decisions: np.ndarray | None = None) -> dict[str, list[Any]]: ...


def as_cells(values: np.ndarray) -> list[float]:
    """Numbers for a table, without digits that single precision never had."""
    return [float(f"{value:.8g}") for value in values.tolist()]
