"""Scores. One that the data leaves undefined, such as a correlation with a constant, is None.

They are computed with NumPy because importing scikit-learn and SciPy takes longer than a small run's evaluation.
The tests hold each one to those libraries.
"""

from collections.abc import Callable, Sequence

import numpy as np

Scores = dict[str, float | None]

THRESHOLD = 0.5
LOWER_IS_BETTER = {"loss", "mse", "mae"}


def regression(truth: np.ndarray, predicted: np.ndarray) -> Scores:
    error = predicted - truth
    pearson = _pearson(truth, predicted)
    mse = float(np.mean(error**2))
    return {
        "pearson": pearson,
        "spearman": _pearson(_ranks(truth), _ranks(predicted)),
        "pearson_r2": None if pearson is None else pearson**2,
        "r2": 1 - mse / float(truth.var()) if np.ptp(truth) > 0 else None,
        "mse": mse,
        "mae": float(np.mean(np.abs(error))),
    }


def classification(truth: np.ndarray, probabilities: np.ndarray) -> Scores:
    """AUROC and AUPRC are those of the second class if there are two, else means over one class against the rest."""
    classes = probabilities.shape[1]
    ranked = [_ranking(truth == c, probabilities[:, c]) for c in ([1] if classes == 2 else range(classes))]
    agreement, f1 = _agreement(truth, probabilities.argmax(axis=1))
    return {**agreement, "f1_macro": float(np.nanmean(f1)), **_mean(ranked)}


def binary(truth: np.ndarray, probability: np.ndarray) -> Scores:
    """One label of a multilabel task. Its F1 is that of the positives, so the mean over labels is the macro F1."""
    agreement, f1 = _agreement(truth.astype(np.int64), (probability >= THRESHOLD).astype(np.int64))
    positives = None if np.isnan(f1[1]) else float(f1[1])
    if np.ptp(truth) == 0:  # a zero here would drag down the mean over labels
        agreement["mcc"] = None
    return {**agreement, "f1_macro": positives, **_ranking(truth == 1, probability)}


def by_column(
    score: Callable[[np.ndarray, np.ndarray], Scores],
    names: Sequence[str] | None,
    truth: np.ndarray,
    outputs: np.ndarray,
) -> Scores:
    """Score each column on the rows that have it, and average. Given several names, also list each as `metric/name`."""
    columns = {}
    for column in range(truth.shape[1]):
        known = ~np.isnan(truth[:, column])
        if known.any():
            columns[column] = score(truth[known, column], outputs[known, column])
    scores = _mean(list(columns.values()))
    if names and len(names) > 1:
        scores |= {f"{metric}/{names[c]}": value for c, each in columns.items() for metric, value in each.items()}
    return scores


def _mean(scores: list[Scores]) -> Scores:
    defined = {metric: [value for each in scores if (value := each[metric]) is not None] for metric in scores[0]}
    return {metric: float(np.mean(values)) if values else None for metric, values in defined.items()}


def _pearson(first: np.ndarray, second: np.ndarray) -> float | None:
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    first, second = first - first.mean(), second - second.mean()
    return float(np.clip((first / np.linalg.norm(first)) @ (second / np.linalg.norm(second)), -1, 1))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1, with ties sharing their mean."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[group]


def _agreement(truth: np.ndarray, predicted: np.ndarray) -> tuple[Scores, np.ndarray]:
    """Accuracy and MCC, and each class's F1, which is NaN for a class neither present nor predicted."""
    classes = max(2, int(truth.max()) + 1, int(predicted.max()) + 1)
    actual, called, hits = (
        np.bincount(values, minlength=classes).astype(np.float64)
        for values in (truth, predicted, truth[truth == predicted])
    )
    total = float(len(truth))
    spread = np.sqrt((total**2 - actual @ actual) * (total**2 - called @ called))
    mcc = (hits.sum() * total - actual @ called) / spread if spread else 0.0
    with np.errstate(invalid="ignore"):
        return {"accuracy": float(hits.sum() / total), "mcc": float(mcc)}, 2 * hits / (actual + called)


def _ranking(positive: np.ndarray, scores: np.ndarray) -> Scores:
    positives, negatives = int(positive.sum()), int((~positive).sum())
    if not positives or not negatives:
        return {"auroc": None, "auprc": None}
    auroc = (_ranks(scores)[positive].sum() - positives * (positives + 1) / 2) / (positives * negatives)
    _, level, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    found = np.bincount(level, weights=positive)
    return {"auroc": float(auroc), "auprc": float(found @ (np.cumsum(found) / np.cumsum(sizes)) / positives)}
