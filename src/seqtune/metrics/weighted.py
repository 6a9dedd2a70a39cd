"""Scores of numbers and classes, for many weightings of the same rows at once.

Each function sorts its rows once and returns a scorer. The scorer takes whole-number weights of (draws, rows), which
say how often each row counts, and gives each metric's value in each draw, or NaN where it is undefined.
"""

from collections.abc import Callable, Sequence

import numpy as np

Draws = dict[str, np.ndarray]
Scorer = Callable[[np.ndarray], Draws]

THRESHOLD = 0.5


def regression(truth: np.ndarray, predicted: np.ndarray) -> Scorer:
    truth, predicted = np.asarray(truth, dtype=np.float64), np.asarray(predicted, dtype=np.float64)
    x, y, error = truth - truth.mean(), predicted - predicted.mean(), predicted - truth
    terms = np.stack([x, y, x * x, y * y, x * y, error**2, np.abs(error)], axis=1)
    rank_truth, rank_predicted = _ranker(truth), _ranker(predicted)

    def score(weights: np.ndarray) -> Draws:
        x, y, xx, yy, xy, mse, mae = ratio((weights @ terms).T, weights.sum(axis=1))
        first, second = rank_truth(weights), rank_predicted(weights)
        # Ranks are exact, so they tell a constant from a variance that rounding left above zero.
        first_spread, second_spread = (np.einsum("dr,dr,dr->d", weights, each, each) for each in (first, second))
        truth_variance, variance = (xx - x * x) * (first_spread > 0), (yy - y * y) * (second_spread > 0)
        pearson = _correlation(xy - x * y, truth_variance, variance)
        return {
            "pearson": pearson,
            "spearman": _correlation(np.einsum("dr,dr,dr->d", weights, first, second), first_spread, second_spread),
            "pearson_r2": pearson**2,
            "r2": 1 - ratio(mse, truth_variance),
            "mse": mse,
            "mae": mae,
        }

    return score


def classification(truth: np.ndarray, probabilities: np.ndarray, decisions: np.ndarray | None = None) -> Scorer:
    """AUROC and AUPRC are those of the second class if there are two, else means over one class against the rest."""
    classes = probabilities.shape[1]
    rankings = [_ranking(truth == c, probabilities[:, c]) for c in ([1] if classes == 2 else range(classes))]
    agree = agreement(truth, probabilities.argmax(axis=1) if decisions is None else decisions)
    return lambda weights: agree(weights) | _mean([ranking(weights) for ranking in rankings])


def binary(truth: np.ndarray, probability: np.ndarray, decisions: np.ndarray | None = None) -> Scorer:
    """One label of a multilabel task. Its F1 is that of the positives, so the mean over labels is the macro F1."""
    agree = agreement(truth, probability >= THRESHOLD if decisions is None else decisions, one_label=True)
    ranking = _ranking(truth == 1, probability)
    return lambda weights: agree(weights) | ranking(weights)


def agreement(truth: np.ndarray, decisions: np.ndarray, one_label: bool = False) -> Scorer:
    """Accuracy, MCC, and the mean F1 of the classes that are present or predicted."""
    truth, decisions = truth.astype(np.int64), decisions.astype(np.int64)
    classes = np.arange(max(2, int(truth.max()) + 1, int(decisions.max()) + 1) + 1)
    counters = [
        _weight_below(values, classes) for values in (truth, decisions, np.where(truth == decisions, truth, -1))
    ]

    def score(weights: np.ndarray) -> Draws:
        actual, called, hits = (np.diff(below(weights)) for below in counters)
        total, right = actual.sum(axis=1), hits.sum(axis=1)
        actual_spread, called_spread = (total**2 - (each**2).sum(axis=1) for each in (actual, called))
        mcc = np.nan_to_num(_correlation(right * total - (actual * called).sum(axis=1), actual_spread, called_spread))
        f1 = ratio(2 * hits, actual + called)
        if one_label:  # a zero for a label that never varies would drag down the mean over labels
            mcc[actual_spread == 0] = np.nan
        return {"accuracy": ratio(right, total), "mcc": mcc, "f1_macro": f1[:, 1] if one_label else _defined_mean(f1.T)}

    return score


def by_column(
    scorer: Callable[..., Scorer], names: Sequence[str] | None, truth: np.ndarray, *outputs: np.ndarray
) -> Scorer:
    """Score each column on the rows that have it, and average. Given several names, also list each as `metric/name`."""
    columns = {}
    for column, missing in enumerate(np.isnan(truth).T):
        if not missing.all():
            known = np.flatnonzero(~missing) if missing.any() else slice(None)
            columns[column] = known, scorer(*(values[known, column] for values in (truth, *outputs)))

    def score(weights: np.ndarray) -> Draws:
        each = {column: one(weights[:, known]) for column, (known, one) in columns.items()}
        draws = _mean(list(each.values()))
        if names and len(names) > 1:
            draws |= {f"{metric}/{names[c]}": values for c, one in each.items() for metric, values in one.items()}
        return draws

    return score


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """A quotient that is NaN unless the divisor is positive."""
    return above / np.where(below > 0, below, np.nan)


def _correlation(covariance: np.ndarray, first_variance: np.ndarray, second_variance: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.maximum(first_variance, 0) * np.maximum(second_variance, 0))
    return np.clip(ratio(covariance, scale), -1, 1)


def _mean(draws: list[Draws]) -> Draws:
    return {metric: _defined_mean(np.stack([each[metric] for each in draws])) for metric in draws[0]}


def _defined_mean(values: np.ndarray) -> np.ndarray:
    return ratio(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0))


def _weight_below(values: np.ndarray, cuts: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From weights to the weight of the rows whose value is below each cut: (draws, rows) -> (draws, cuts)."""
    order = np.argsort(values)
    places = np.searchsorted(values[order], cuts)
    return lambda weights: _running(weights, order).take(places, axis=1)


def _running(weights: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Column i is the weight of the first i rows in `order`."""
    sums = np.zeros((len(weights), len(order) + 1))
    np.cumsum(weights.take(order, axis=1), axis=1, out=sums[:, 1:])
    return sums


def _ranker(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From weights to each row's rank, centred and doubled: the weight below it minus the weight above."""
    order = np.argsort(values)
    start, end = (np.searchsorted(values[order], values, side) for side in ("left", "right"))

    def rank(weights: np.ndarray) -> np.ndarray:
        sums = _running(weights, order)
        return sums.take(start, axis=1) + sums.take(end, axis=1) - sums[:, -1:]

    return rank


def _ranking(positive: np.ndarray, scores: np.ndarray) -> Scorer:
    positives, negatives = (rows[np.argsort(-scores[rows])] for rows in map(np.flatnonzero, (positive, ~positive)))
    # For each positive row, how many positives score at least as high, and how many negatives higher or as high.
    level = -scores[positives]
    found = np.searchsorted(level, level, "right")
    above, as_high = (np.searchsorted(-scores[negatives], level, side) for side in ("left", "right"))

    def score(weights: np.ndarray) -> Draws:
        own, true, false = weights.take(positives, axis=1), _running(weights, positives), _running(weights, negatives)
        hits, alarms = true.take(found, axis=1), false.take(as_high, axis=1)
        misordered = np.vecdot(own, false.take(above, axis=1) + alarms) / 2
        precision = np.vecdot(own, hits / np.maximum(hits + alarms, 1))
        return {
            "auroc": 1 - ratio(misordered, true[:, -1] * false[:, -1]),
            "auprc": ratio(precision, true[:, -1] * (false[:, -1] > 0)),
        }

    return score
