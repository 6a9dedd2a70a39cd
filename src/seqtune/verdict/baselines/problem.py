"""The rows that the baselines learn from and are tuned on, and what a fitted baseline is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from seqtune import seeds, splits
from seqtune.dataset import Dataset
from seqtune.notices import Notice
from seqtune.verdict.calibration import Calibration
from seqtune.verdict.scoring import Predictions, merit, truth_of

# The work of a fit goes as its letters times its outputs.
_MOST_ROWS, _MOST_LETTERS, _MOST_WORK, _FEWEST_ROWS = 100_000, 5_000_000, 20_000_000, 100
_MOST_PAIRS = 1_000_000_000
_TUNING_SHARE = 0.25  # of those limits


@dataclass(frozen=True)
class Baseline:
    method: str  # for people
    outputs: Callable[[np.ndarray], np.ndarray]  # raw, as a model's are, for some rows of the data set
    calibration: Calibration | None = None


@dataclass(frozen=True)
class Problem:
    dataset: Dataset
    metric: str
    truth: np.ndarray  # of every row
    lengths: np.ndarray  # of every row, in letters
    training: np.ndarray
    tuning: np.ndarray
    notices: list[Notice]

    @classmethod
    def of(cls, dataset: Dataset, metric: str, seed: int) -> Self:
        training, tuning = dataset.rows(splits.TRAIN), dataset.rows(splits.VALID)
        if not len(tuning):
            held = splits.hold_out(dataset.groups[training], None, [splits.VALID], seed) == splits.VALID
            training, tuning = (training[~held], training[held]) if held.any() else (training, training)
        lengths = np.sum([list(map(len, column)) for column in dataset.inputs], axis=0)
        letters = min(_MOST_LETTERS, _MOST_WORK / max(1, dataset.label_map.width))
        most = _MOST_ROWS
        if dataset.recipe.task == "seq2seq":  # each held-out row is compared with each training row
            held_out = int((dataset.split > splits.TRAIN).sum())
            most = int(np.clip(_MOST_PAIRS // max(1, held_out), 2000, _MOST_ROWS))
        rng, notices = seeds.generator(seed, "baselines"), []

        def sample(rows: np.ndarray, share: float) -> np.ndarray:
            shuffled = rng.permutation(rows)
            fitting = int(np.searchsorted(np.cumsum(lengths[shuffled]), share * letters, "right"))
            return np.sort(shuffled[: np.clip(fitting, _FEWEST_ROWS, int(share * most))])

        used = sample(training, 1)
        if len(used) < len(training):
            message = (
                f"To stay quick, the baselines learned from {len(used):,} of the {len(training):,} training rows, "
                "drawn at random. With all of them they might score higher."
            )
            notices.append(Notice("baseline-sampled", len(training) - len(used), message))
        return cls(dataset, metric, truth_of(dataset), lengths, used, sample(tuning, _TUNING_SHARE), notices)

    @property
    def task(self) -> str:
        return str(self.dataset.recipe.task)

    def columns(self, rows: np.ndarray) -> list[list[str]]:
        return [[column[row] for row in rows.tolist()] for column in self.dataset.inputs]

    def predict(self, baseline: Baseline, rows: np.ndarray) -> Predictions:
        outputs = np.concatenate([baseline.outputs(batch) for batch in self._batches(rows)])
        return Predictions.of(self.task, self.dataset.label_map, self.truth[rows], outputs, baseline.calibration)

    def merit(self, baseline: Baseline, rows: np.ndarray) -> float:
        """Its score on these rows, signed so that higher is better."""
        return merit(self.predict(baseline, rows).scores(), self.metric)

    def _batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        yield from np.split(rows, 1 + np.flatnonzero(np.diff(np.cumsum(self.lengths[rows]) // _MOST_LETTERS)))
