"""Ridge and logistic regression on sparse features, with the penalty chosen on held-out rows.

All outputs are fitted together, each on the rows that have its label, and each penalty starts from the last one's
answer. scikit-learn does neither, and takes longer to import than a small run takes to fit.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from seqtune.verdict.baselines.features import Matrix

# As multiples of a row's mean squared distance from the centre, so that they suit features of any scale.
_PENALTIES = 10.0 ** np.arange(3, -3.1, -0.5)
_MOST_NEWTON_STEPS, _MOST_DIRECTIONS, _MOST_HALVINGS = 8, 40, 10
_TOLERANCE = 0.03  # of the gradient at the start of a fit
_LEAST_GAIN = 1e-3  # in held-out loss, as a share of it


@dataclass(frozen=True)
class Linear:
    weights: np.ndarray  # (features, outputs)
    intercepts: np.ndarray

    def __call__(self, features: Matrix) -> np.ndarray:
        """Values, or log odds."""
        return features @ self.weights + self.intercepts


def tune(
    features: Matrix, targets: np.ndarray, held_features: Matrix, held_targets: np.ndarray, logistic: bool
) -> tuple[float, Linear]:
    """The lowest held-out loss, and its model. Targets are numbers, or 0 and 1, with NaN where one is missing."""
    mean, scale = np.zeros(1), np.ones(1)
    if not logistic:
        mean = column_means(targets)
        scale = np.sqrt(column_means((targets - mean) ** 2))
        scale[scale == 0] = 1
    fit, held = _Fit(features, (targets - mean) / scale, logistic), _Loss((held_targets - mean) / scale, logistic)
    best, last_gain = None, 0.0
    for penalty in _PENALTIES:
        model = fit.solve(penalty)
        loss = float(held(model(held_features)).sum())
        gain = best[0] - loss if best else 0.0
        if best is None or gain > 0:
            best = loss, model
        # Gains are small under strong penalties too, but there they are still growing.
        if gain < min(last_gain, _LEAST_GAIN * loss):
            break
        last_gain = gain
    assert best
    loss, model = best
    return loss, Linear(model.weights * scale, model.intercepts * scale + mean)


def column_means(values: np.ndarray) -> np.ndarray:
    """Of the values that are there, and 0 if none is."""
    return np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)


class _Loss:
    def __init__(self, targets: np.ndarray, logistic: bool) -> None:
        self.known, self.targets, self.logistic = ~np.isnan(targets), np.nan_to_num(targets), logistic

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        """Summed over rows, for each output."""
        if self.logistic:
            return _dot(self.known, np.logaddexp(0, outputs) - self.targets * outputs)
        return _dot(self.known, (outputs - self.targets) ** 2) / 2

    def derivatives(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = expit(outputs) if self.logistic else outputs
        return (means - self.targets) * self.known, self.known * (means * (1 - means) if self.logistic else 1.0)


class _Fit:
    """Newton's method with conjugate gradients. Features are centred without being made dense."""

    def __init__(self, features: Matrix, targets: np.ndarray, logistic: bool) -> None:
        rows, width = features.shape
        self.features, self.transposed, self.loss = features, features.T, _Loss(targets, logistic)
        self.centre = self.transposed @ np.full(rows, 1 / rows)
        spread = max(float(features.data @ features.data / rows - self.centre @ self.centre), 1e-9)
        # The intercept is a last feature, about as large as the others so that it does not slow the solver.
        self.unit = np.sqrt(spread / min(width, rows))
        self.point = np.zeros((width + 1, targets.shape[1]))
        if logistic:
            share = (self.loss.targets.sum(axis=0) + 0.5) / (self.loss.known.sum(axis=0) + 1)
            self.point[-1], spread = np.log(share / (1 - share)) / self.unit, spread * share * (1 - share)
        self.scale = np.append(np.ones(width), 0)[:, None] * spread
        self.outputs = self._forward(self.point)

    def solve(self, penalty: float) -> Linear:
        ridge, goal = penalty * self.scale, None
        for _ in range(_MOST_NEWTON_STEPS if self.loss.logistic else 1):
            slopes, curvatures = self.loss.derivatives(self.outputs)
            gradient = self._backward(slopes) + ridge * self.point
            size = _dot(gradient, gradient)
            goal = _TOLERANCE**2 * size if goal is None else goal
            if size.sum() <= goal.sum():
                break
            self._step(self._direction(gradient, curvatures, ridge, goal), ridge)
        weights = self.point[:-1].copy()
        return Linear(weights, self.unit * self.point[-1] - self.centre @ weights)

    def _direction(
        self, gradient: np.ndarray, curvatures: np.ndarray, ridge: np.ndarray, goal: np.ndarray
    ) -> np.ndarray:
        answer, residual, search = np.zeros_like(gradient), -gradient, -gradient
        size = _dot(residual, residual)
        for _ in range(_MOST_DIRECTIONS):
            product = self._backward(curvatures * self._forward(search)) + ridge * search
            length = size / np.maximum(_dot(search, product), 1e-300)
            answer += length * search
            residual -= length * product
            size, before = _dot(residual, residual), size
            if size.sum() <= goal.sum():
                break
            search = residual + size / np.maximum(before, 1e-300) * search
        return answer

    def _step(self, direction: np.ndarray, ridge: np.ndarray) -> None:
        """Halve the step of each output until its cost falls."""
        change, lengths = self._forward(direction), np.ones(direction.shape[1])
        before = self.loss(self.outputs) + _dot(ridge * self.point, self.point) / 2
        for _ in range(_MOST_HALVINGS):
            point, outputs = self.point + lengths * direction, self.outputs + lengths * change
            worse = self.loss(outputs) + _dot(ridge * point, point) / 2 > before
            if not worse.any():
                break
            lengths[worse] /= 2
        self.point, self.outputs = point, outputs

    def _forward(self, point: np.ndarray) -> np.ndarray:
        return self.features @ point[:-1] + (self.unit * point[-1] - self.centre @ point[:-1])

    def _backward(self, slopes: np.ndarray) -> np.ndarray:
        total = slopes.sum(axis=0)
        return np.vstack([self.transposed @ slopes - self.centre[:, None] * total, self.unit * total])


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", first, second)
