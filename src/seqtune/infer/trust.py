"""What a model carries to say how far each prediction can be trusted: its validation errors and its training rows."""

import gzip
import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from seqtune import seeds
from seqtune.errors import UserError, plural
from seqtune.hub import read_json
from seqtune.notices import Notice
from seqtune.runs import storage
from seqtune.splits.shares import copies
from seqtune.splits.similarity import NearestTraining

FORMAT_VERSION = 1

_TRUST, _ROWS = "trust.json", "training-rows.json.gz"
_MOST_RESIDUALS = 2000
_MOST_ROWS, _MOST_LETTERS, _VALIDATION_SHARE = 200_000, 20_000_000, 0.0025
_MOST_BYTES = 16 * _MOST_LETTERS  # JSON spells a character with at most 12
# A row is far when it is less like training than all but this share of validation rows, by a margin.
_RARE, _MARGINS = 0.01, (0.02, 0.1)
_LENGTH_FACTOR = 2
_RESTORE = "Restore it from a copy of the run."


@dataclass(frozen=True)
class Trust:
    strands: str = "forward"  # how the rows behind `residuals` were read, and so how new ones are
    residuals: list[list[float]] = field(default_factory=list)  # for each target, absolute and in rising order

    @classmethod
    def read(cls, folder: Path | None) -> "Trust":
        """A checkpoint, and a model from elsewhere, carry nothing."""
        if folder is None or not (path := folder / _TRUST).is_file():
            return cls()
        content = read_json(path)
        if (version := content.pop("format_version", None)) != FORMAT_VERSION:
            raise UserError(f"this seqtune cannot read format {version}.", "Upgrade seqtune.", str(path))
        try:
            return cls(**content)
        except TypeError:
            raise UserError("it is damaged.", _RESTORE, str(path)) from None

    def write(self, folder: Path) -> None:
        storage.write_whole(folder / _TRUST, json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}) + "\n")

    def margins(self, coverage: float, notices: list[Notice]) -> np.ndarray:
        """For each target, how far a split conformal interval reaches on either side. NaN where it has no end."""
        if not 0 < coverage < 1:
            raise UserError(f"--coverage is {coverage:g}.", "Give a share between 0 and 1, such as 0.9.")
        margins = np.full(len(self.residuals), np.nan)
        for target, errors in enumerate(self.residuals):
            if (rank := max(1, math.ceil((len(errors) + 1) * coverage - 1e-9))) <= len(errors):
                margins[target] = errors[rank - 1]
        if open_ended := int(np.isnan(margins).sum()):
            needed, fewest = math.ceil(coverage / (1 - coverage) - 1e-9), min(map(len, self.residuals))
            message = (
                f"An interval of {100 * coverage:g}% needs the errors of {plural(needed, 'validation row')}, and the "
                f"model has {fewest:,}, so its ends are left empty. Lower --coverage."
            )
            notices.append(Notice("no-interval", open_ended, message))
        return margins


def residuals(truth: np.ndarray, predictions: np.ndarray) -> list[list[float]]:
    """Of very many, evenly spaced ranks are kept, rounded up so that no interval gets narrower."""
    found = []
    for column in np.abs(truth - predictions).T:
        errors = np.sort(column[~np.isnan(column)])
        kept = min(len(errors), _MOST_RESIDUALS)
        found.append(errors[-(-np.arange(1, kept + 1) * len(errors) // max(1, kept)) - 1].tolist())
    return found


def write_rows(folder: Path, inputs: Sequence[list[str]], training: np.ndarray, validation: np.ndarray) -> None:
    """Nothing is searched yet, so training pays only for the writing."""
    letters = np.sum([list(map(len, column)) for column in inputs], axis=0)

    def sample(rows: np.ndarray, share: float) -> np.ndarray:
        rows = seeds.generator("stored rows").permutation(rows)[: int(share * _MOST_ROWS)]
        fitting = int(np.searchsorted(np.cumsum(letters[rows]), max(share, 0.05) * _MOST_LETTERS, "right"))
        return np.sort(rows[:fitting])

    def cells(rows: np.ndarray) -> list[list[str]]:
        return [[column[row] for row in rows.tolist()] for column in inputs]

    usual = sample(validation, _VALIDATION_SHARE)
    kept = sample(training, 1)
    content = {
        "training": cells(np.setdiff1d(kept, validation)),
        "validation": cells(usual),
        # In a cross-validation, one member's validation rows train the others.
        "also_training": cells(np.intersect1d(kept, validation)),
        "rows": len(training),
        "lengths": [int(letters[training].min()), int(letters[training].max())],
    }
    (folder / _ROWS).unlink(missing_ok=True)  # it may be a link to another model's
    (folder / _ROWS).write_bytes(gzip.compress(json.dumps(content).encode(), 1, mtime=0))


class TrainingRows:
    """Compares new rows with those that `write_rows` stored. A pair has the mean of its halves."""

    def __init__(self, path: Path, alphabet: str) -> None:
        try:
            with gzip.open(path) as stream:
                content = json.loads(stream.read(_MOST_BYTES))
            training, others, self._validation = content["training"], content["also_training"], content["validation"]
            self._stored, self._total = len(training[0]) + len(others[0]), int(content["rows"])
            self._shortest, self._longest = content["lengths"]
        except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError):
            raise UserError("it is damaged.", _RESTORE, str(path)) from None
        self._columns, self._alphabet = [own + more for own, more in zip(training, others, strict=True)], alphabet
        self._nearest = NearestTraining(list(chain(*training, *others)), alphabet)
        self._apart_from_validation = NearestTraining(list(chain(*training)), alphabet) if others[0] else self._nearest

    @classmethod
    def read(cls, folder: Path | None, alphabet: str) -> "TrainingRows | None":
        return cls(folder / _ROWS, alphabet) if folder and (folder / _ROWS).is_file() else None

    def similarity(self, inputs: Sequence[list[str]]) -> np.ndarray:
        return _similarity(self._nearest, inputs)

    def leaks(self, inputs: Sequence[list[str]]) -> list[Notice]:
        """Count the rows that are copies of training rows, as a split's audit does."""
        groups = copies([own + new for own, new in zip(self._columns, inputs, strict=True)], self._alphabet)
        count = int(np.isin(groups[self._stored :], groups[: self._stored]).sum())
        message = (
            f"The model was trained on {'at least ' * (self._stored < self._total)}{count:,} of these "
            f"{plural(len(inputs[0]), 'row')}, or on copies of them, which flatters the scores."
        )
        return [Notice("duplicates", count, message)] * bool(count)

    def far(self, inputs: Sequence[list[str]], similarity: np.ndarray) -> np.ndarray:
        lengths = np.sum([list(map(len, column)) for column in inputs], axis=0)
        odd_length = (lengths * _LENGTH_FACTOR < self._shortest) | (lengths > _LENGTH_FACTOR * self._longest)
        return odd_length | (similarity < self._lowest_usual)

    def far_notice(self, count: int, first: str) -> Notice:
        unlike = f"a similarity under {self._lowest_usual:.2f}, which is rare among validation rows, or "
        message = (
            f"The model has seen nothing like {plural(count, 'row')}, so its scores and intervals may not hold there; "
            f"the first is at {first}. Such a row has {unlike * (self._lowest_usual > 0)}a length far outside "
            f"training's {self._shortest:,} to {self._longest:,}."
        )
        return Notice("far-from-training", count, message)

    @property
    def notices(self) -> list[Notice]:
        message = (
            f"The model keeps {self._stored:,} of its {plural(self._total, 'training row')}, drawn at random, so a "
            "row may be more similar to training than it is shown to be."
        )
        return [Notice("similarity-sampled", self._total - self._stored, message)] * (self._stored < self._total)

    @cached_property
    def _lowest_usual(self) -> float:
        if not self._validation[0]:
            return 0.0
        low = float(np.quantile(_similarity(self._apart_from_validation, self._validation), _RARE, method="lower"))
        return low - float(np.clip(1 - low, *_MARGINS))


def _similarity(nearest: NearestTraining, inputs: Sequence[list[str]]) -> np.ndarray:
    identity, _ = nearest.query(list(chain(*inputs)))
    return identity.reshape(len(inputs), len(inputs[0])).mean(axis=0)
