"""Turn a model's raw probabilities into calibrated ones, and those into decisions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from seqtune.metrics import weighted

_PRIOR_WIDTH = 0.5  # of a normal prior around no change, on the shift and on the logarithm of the slope
_LEAST_GAIN = 2.0  # in log likelihood, net of the prior. Less is what chance alone gives.
_IMBALANCE = 2.0  # the largest class over the smallest
_SUREST_LOG = 30.0  # so that a probability of exactly 0 cannot decide the fit
_POWERS = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class Calibration:
    """Log probabilities become `slope * log + shift`. The slope is positive, so their order is kept.

    Classification has one slope, and one shift, which is that of the second class of two and otherwise 0. Multilabel
    has one of each for each label. `thresholds` has an entry for each class or label: the class predicted is the one
    with the highest probability over its threshold, and a label is predicted once it reaches its own.
    """

    task: str
    slopes: list[float]
    shifts: list[float]
    thresholds: list[float]

    @classmethod
    def fit(cls, task: str, labels: np.ndarray, probabilities: np.ndarray, training_labels: np.ndarray) -> Self | None:
        """From the validation rows. Both kinds of labels are encoded. Other tasks, and no rows, give None."""
        if task not in ("classification", "multilabel") or not len(labels):
            return None
        if task == "classification":
            slope, shift, thresholds = _fit(labels[:, 0], probabilities, training_labels[:, 0])
            return cls(task, [slope], [shift], thresholds)
        columns = zip(labels.T, probabilities.T, training_labels.T, strict=True)
        slopes, shifts, pairs = zip(*(_fit(truth, _no_yes(raw), seen) for truth, raw, seen in columns), strict=True)
        return cls(task, list(slopes), list(shifts), [yes for _, yes in pairs])

    def probabilities(self, raw: np.ndarray) -> np.ndarray:
        if self.task == "classification":
            return _adjust(raw, self.slopes[0], self.shifts[0])
        columns = zip(raw.T, self.slopes, self.shifts, strict=True)
        return np.stack([_adjust(_no_yes(column), slope, shift)[:, 1] for column, slope, shift in columns], axis=1)

    def decisions(self, calibrated: np.ndarray) -> np.ndarray:
        """Each row's class, or a 0 or 1 for each row and label."""
        if self.task == "classification":
            return (calibrated / self.thresholds).argmax(axis=1)
        return (calibrated >= self.thresholds).astype(np.int64)


def _fit(truth: np.ndarray, raw: np.ndarray, training_truth: np.ndarray) -> tuple[float, float, list[float]]:
    classes = raw.shape[1]
    usable = (truth < classes) & np.isfinite(raw).all(axis=1)  # neither missing, nor a class that training never saw
    truth, raw = truth[usable].astype(np.int64), raw[usable]
    if len(np.unique(truth)) < 2:
        return 1.0, 0.0, [1 / classes] * classes
    slope, shift = _fit_curve(truth, raw)
    counts = np.bincount(training_truth[training_truth < classes].astype(np.int64), minlength=classes)
    return slope, shift, _fit_thresholds(truth, _adjust(raw, slope, shift), np.maximum(counts, 1))


def _fit_curve(truth: np.ndarray, raw: np.ndarray) -> tuple[float, float]:
    """Platt scaling for two classes, and temperature scaling for more."""
    from scipy.optimize import minimize

    logs, rows = np.maximum(_logs(raw), -_SUREST_LOG), np.arange(len(truth))
    shifted = np.array([0.0, 1.0]) if raw.shape[1] == 2 else np.zeros(raw.shape[1])

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(point[0]) * logs
        errors = _softmax(scaled + point[1] * shifted)
        loss = -_logs(errors[rows, truth]).sum() + point @ point / (2 * _PRIOR_WIDTH**2)
        errors[rows, truth] -= 1
        return loss, np.array([np.vdot(errors, scaled), errors.sum(axis=0) @ shifted]) + point / _PRIOR_WIDTH**2

    best = minimize(cost, np.zeros(2), jac=True, method="L-BFGS-B", bounds=[(-4, 3), (-20, 20)])
    if cost(np.zeros(2))[0] - best.fun < _LEAST_GAIN:
        return 1.0, 0.0
    return float(np.exp(best.x[0])), float(best.x[1])


def _fit_thresholds(truth: np.ndarray, calibrated: np.ndarray, counts: np.ndarray) -> list[float]:
    """Thresholds go as a power of the class sizes, from 0, the likeliest class, to 1, as if classes were equal.

    One number is chosen however many classes there are, which leaves a small validation set little to overfit.
    """
    candidates = counts ** _POWERS[:, None]
    candidates /= candidates.sum(axis=1, keepdims=True)
    if counts.max() <= _IMBALANCE * counts.min():
        return candidates[0].tolist()
    metric, once = "mcc" if len(counts) == 2 else "f1_macro", np.ones((1, len(truth)))
    scores = np.array(
        [weighted.agreement(truth, (calibrated / each).argmax(axis=1))(once)[metric][0] for each in candidates]
    )
    best = np.flatnonzero(scores == scores.max())
    return candidates[0 if best[0] == 0 else best[len(best) // 2]].tolist()


def _adjust(raw: np.ndarray, slope: float, shift: float) -> np.ndarray:
    if (slope, shift) == (1, 0):
        return raw
    logs = slope * _logs(raw)
    logs[:, 1] += shift
    return _softmax(logs)


def _no_yes(probability: np.ndarray) -> np.ndarray:
    return np.stack([1 - probability, probability], axis=1)


def _logs(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, np.finfo(np.float64).tiny, dtype=np.float64))


def _softmax(logs: np.ndarray) -> np.ndarray:
    powers = np.exp(logs - logs.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
