"""Scores. One that the data leaves undefined, such as a correlation with a constant, is None.

Each is defined once, for weighted rows, so that a score and its bootstrap cannot disagree. They are computed with NumPy
because importing scikit-learn takes longer than a small run's evaluation. The tests hold each one to that library.
"""

from collections.abc import Callable, Sequence

import numpy as np

from seqtune.metrics import text, weighted
from seqtune.metrics.weighted import THRESHOLD, Scorer

__all__ = [
    "LOWER_IS_BETTER",
    "THRESHOLD",
    "Scorer",
    "Scores",
    "binary",
    "by_column",
    "classification",
    "plain",
    "regression",
    "texts",
]

Scores = dict[str, float | None]

LOWER_IS_BETTER = {"loss", "mse", "mae", "perplexity", "token_error_rate"}


def plain(scorer: Scorer, rows: int) -> Scores:
    """The scores when each row counts once."""
    return _scores(scorer(np.ones((1, rows))))


def regression(truth: np.ndarray, predicted: np.ndarray) -> Scores:
    return plain(weighted.regression(truth, predicted), len(truth))


def classification(truth: np.ndarray, probabilities: np.ndarray, decisions: np.ndarray | None = None) -> Scores:
    """`decisions` are the classes predicted: by default the likeliest."""
    return plain(weighted.classification(truth, probabilities, decisions), len(truth))


def binary(truth: np.ndarray, probability: np.ndarray, decisions: np.ndarray | None = None) -> Scores:
    """One label of a multilabel task. `decisions` are 0 or 1: by default whether THRESHOLD is reached."""
    return plain(weighted.binary(truth, probability, decisions), len(truth))


def texts(truth: Sequence[str], predicted: Sequence[str]) -> Scores:
    """Generated text against its references. BLEU and chrF run from 0 to 100."""
    return plain(text.texts(truth, predicted), len(truth))


def by_column(
    score: Callable[..., Scores], names: Sequence[str] | None, truth: np.ndarray, *outputs: np.ndarray
) -> Scores:
    """Score each column on the rows that have it, and average. Given several names, also list each as `metric/name`."""

    def scorer(*columns: np.ndarray) -> Scorer:
        return lambda _: {metric: np.array([value], dtype=float) for metric, value in score(*columns).items()}

    return plain(weighted.by_column(scorer, names, truth, *outputs), len(truth))


def _scores(draws: weighted.Draws) -> Scores:
    return {metric: float(value) if np.isfinite(value) else None for metric, [value] in draws.items()}
