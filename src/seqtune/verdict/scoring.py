"""From a model's raw outputs to its final scores."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from seqtune import metrics
from seqtune.data.labels import Labels
from seqtune.dataset import Dataset
from seqtune.metrics import Scorer, Scores, text, weighted
from seqtune.verdict import positions
from seqtune.verdict.calibration import Calibration


@dataclass(frozen=True)
class Predictions:
    """What a model finally says about some labelled rows, beside the truth. Arrays have an entry for each row."""

    task: str
    names: list[str]
    truth: np.ndarray  # encoded labels, the reference texts of seq2seq, or for tokens an array of ids
    values: np.ndarray  # numbers, calibrated probabilities or texts
    decisions: np.ndarray  # the same, with classes or flags in place of probabilities

    @classmethod
    def of(
        cls,
        task: str,
        label_map: Labels,
        labels: np.ndarray,
        outputs: np.ndarray,
        calibration: Calibration | None,
        decisions: np.ndarray | None = None,
    ) -> Self:
        if task == "seq2seq":
            labels, outputs = np.asarray(labels, dtype=object), np.asarray(outputs, dtype=object)
        if calibration:
            outputs = calibration.probabilities(outputs)
        if decisions is None:
            decisions = calibration.decisions(outputs) if calibration else _plain_decisions(task, outputs)
        return cls(task, label_map.names, labels, outputs, decisions)

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def width(self) -> int:
        cells = sum(row.size for row in self.values) if self.task == "tokens" else self.values.size
        return cells // len(self)

    def labelled(self) -> np.ndarray:
        """The rows that have a label."""
        if self.task == "seq2seq":
            return np.flatnonzero([bool(cell.strip()) for cell in self.truth])
        if self.task == "tokens":
            return positions.labelled(self.truth)
        return np.flatnonzero(~np.isnan(self.truth).all(axis=1))

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, truth=self.truth[rows], values=self.values[rows], decisions=self.decisions[rows])

    def scorer(self) -> Scorer:
        """For rows that all have a label."""
        match self.task:
            case "regression":
                return weighted.by_column(weighted.regression, self.names, self.truth, self.values)
            case "classification":
                return weighted.classification(self.truth[:, 0], self.values, self.decisions)
            case "multilabel":
                return weighted.by_column(weighted.binary, None, self.truth, self.values, self.decisions)
            case "tokens":
                return positions.scorer(self.truth, self.values)
            case "seq2seq":
                return text.texts(self.truth.tolist(), self.values.tolist())
        raise ValueError(f"The task {self.task} is not scored against labels.")

    def scores(self) -> Scores:
        rows = self.labelled()
        return metrics.plain(self.take(rows).scorer(), len(rows)) if len(rows) else {}


def score(
    task: str,
    label_map: Labels,
    labels: np.ndarray,
    outputs: np.ndarray,
    calibration: Calibration | None,
    *,
    decisions: np.ndarray | None = None,
) -> Scores:
    """Score raw outputs on the rows that have a label. For seq2seq, `labels` and `outputs` are texts.

    Folds that each have their own calibration are pooled by passing calibrated outputs, None, and their `decisions`.
    """
    return Predictions.of(task, label_map, labels, outputs, calibration, decisions).scores()


def truth_of(dataset: Dataset) -> np.ndarray:
    """What each row is scored against."""
    if dataset.positions:
        return dataset.positions.truth(np.arange(len(dataset.ids)))
    return np.array(dataset.targets[0].cells, dtype=object) if dataset.recipe.task == "seq2seq" else dataset.labels


def direction(metric: str) -> int:
    """1 if higher is better, else -1."""
    return -1 if metric.partition("/")[0] in metrics.LOWER_IS_BETTER else 1


def merit(scores: Scores, metric: str) -> float:
    """A score signed so that higher is better. A constant has no correlation, but in a comparison it has earned 0."""
    return direction(metric) * (scores.get(metric) or 0.0)


def _plain_decisions(task: str, outputs: np.ndarray) -> np.ndarray:
    if task == "tokens":
        return positions.decisions(outputs)
    if task == "classification":
        return outputs.argmax(axis=1)
    return (outputs >= metrics.THRESHOLD).astype(np.int64) if task == "multilabel" else outputs
