"""95% intervals and a paired test, by a bootstrap that draws whole clusters of related rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from seqtune import seeds
from seqtune.data.labels import Labels
from seqtune.errors import plural
from seqtune.metrics import Scorer
from seqtune.metrics.weighted import Draws, ratio
from seqtune.notices import Notice
from seqtune.verdict.calibration import Calibration
from seqtune.verdict.scoring import Predictions

Interval = list[float] | None  # None where the score is undefined, or the rows are too few
Intervals = dict[str, Interval]

_TAIL = 0.025
_FEWEST_CLUSTERS = 3
# Work is counted in cells, which are rows times outputs.
_MOST_DRAWS, _FEWEST_DRAWS, _CELLS_OVER_DRAWS = 1000, 200, 50_000_000
_MOST_CELLS, _SMALLEST_SAMPLE = 500_000, 2000
_WEIGHTS_AT_ONCE = 60_000  # stays in the cache

_CORRELATIONS = ("pearson", "spearman", "pearson_r2")
_SHARES = ("accuracy", "exact_match")
_RANGES = {
    **dict.fromkeys(("pearson", "spearman", "mcc"), (-1.0, 1.0)),
    **dict.fromkeys(("pearson_r2", "f1_macro", "auroc", "auprc", *_SHARES), (0.0, 1.0)),
    **dict.fromkeys(("bleu", "chrf"), (0.0, 100.0)),
    "r2": (-math.inf, 1.0),
}


@dataclass(frozen=True)
class Difference:
    """The first model's score minus the second's, and the two-sided p-value against their being equal."""

    value: float | None
    interval: Interval
    p: float | None


def bootstrap(
    task: str,
    label_map: Labels,
    labels: np.ndarray,
    outputs: np.ndarray,
    calibration: Calibration | None,
    groups: np.ndarray,
    seed: int,
    *,
    decisions: np.ndarray | None = None,
) -> Intervals:
    """An interval for each score that `scoring.score` gives. Related rows share a number in `groups`."""
    return intervals_of(Predictions.of(task, label_map, labels, outputs, calibration, decisions), groups, seed)


def intervals_of(predictions: Predictions, groups: np.ndarray, seed: int) -> Intervals:
    if not len(rows := predictions.labelled()):
        return {}
    labelled = predictions.take(rows)
    resampled = _resample(lambda sample: labelled.take(sample).scorer(), groups[rows], labelled.width, seed)
    return {metric: resampled.interval(metric) for metric in resampled.scores}


def mean_interval(sums: np.ndarray, counts: np.ndarray, groups: np.ndarray, seed: int) -> Interval:
    """For `sums.sum() / counts.sum()`, such as a loss or an accuracy. Perplexity's is the exponential of the loss's."""
    counted = np.asarray(counts) > 0
    if not counted.any():
        return None
    terms = np.stack([sums, counts], axis=1).astype(np.float64)[counted]

    def scorer(sample: np.ndarray) -> Scorer:
        own = terms[sample]
        return lambda weights: {"mean": ratio(*(weights @ own).T)}

    return _resample(scorer, np.asarray(groups)[counted], 1, seed).interval("mean")


def difference(first: Predictions, second: Predictions, metric: str, groups: np.ndarray, seed: int) -> Difference:
    """Compare two models on the same labelled rows. Each draw scores both, so what they get wrong alike cancels."""

    def scorer(sample: np.ndarray) -> Scorer:
        one, other = first.take(sample).scorer(), second.take(sample).scorer()
        return lambda weights: {metric: _comparable(one(weights), metric) - _comparable(other(weights), metric)}

    return _resample(scorer, groups, first.width, seed).test(metric)


def cluster_notices(groups: np.ndarray) -> list[Notice]:
    """Says so when these rows have too few clusters to draw from."""
    if _effective(groups) >= _FEWEST_CLUSTERS or len(groups) < _FEWEST_CLUSTERS:
        return []
    clusters = len(np.unique(groups))
    found = (
        f"form only {plural(clusters, 'cluster')}" if clusters < _FEWEST_CLUSTERS else "are mostly in a few clusters"
    )
    message = (
        f"The {plural(len(groups), 'scored row')} {found}, so the intervals treat rows as unrelated. "
        "They hold for these clusters, and are too narrow for new ones."
    )
    return [Notice("few-clusters", clusters, message)]


@dataclass(frozen=True)
class _Resampled:
    scores: dict[str, float]
    deviations: Draws  # of each draw from the score
    clusters: float  # the effective number

    def interval(self, metric: str) -> Interval:
        """The percentile interval, widened as Student's t widens a normal one."""
        from scipy.special import ndtri

        if (deviations := self._defined(metric)) is None:
            return None
        score, kind = self.scores[metric], metric.partition("/")[0]
        down, up = np.quantile(deviations, [_TAIL, 1 - _TAIL]) * self._critical() / ndtri(1 - _TAIL)
        if kind in _SHARES and score in (0, 1):  # every draw agrees, so take the exact binomial bound
            up = 1 - _TAIL ** (1 / self.clusters)
            down = -up
        lowest, highest = _RANGES.get(kind, (0.0, math.inf))
        return [float(min(score, max(lowest, score + down))), float(max(score, min(highest, score + up)))]

    def test(self, metric: str) -> Difference:
        from scipy.special import stdtr

        value = self.scores[metric]
        if (deviations := self._defined(metric)) is None:
            return Difference(value if math.isfinite(value) else None, None, None)
        spread = float(deviations.std(ddof=1))
        margin, error = spread * self._critical(), spread * self._unbiased()
        p = 2 * float(stdtr(self.clusters - 1, -abs(value) / error)) if error else float(value == 0)
        return Difference(value, [value - margin, value + margin], p)

    def _defined(self, metric: str) -> np.ndarray | None:
        deviations = self.deviations[metric][np.isfinite(self.deviations[metric])]
        return deviations if len(deviations) > 1 and self.clusters >= _FEWEST_CLUSTERS else None

    def _unbiased(self) -> float:
        return math.sqrt(self.clusters / (self.clusters - 1))

    def _critical(self) -> float:
        from scipy.special import stdtrit

        return float(stdtrit(self.clusters - 1, 1 - _TAIL)) * self._unbiased()


def _resample(scorer_of: Callable[[np.ndarray], Scorer], groups: np.ndarray, width: int, seed: int) -> _Resampled:
    """`scorer_of` gives the scorer of some of the rows."""
    rng, rows = seeds.generator(seed, "bootstrap"), np.arange(len(groups))
    if _effective(groups) < _FEWEST_CLUSTERS:
        groups = rows
    scorer = scorer_of(rows)
    scores = centre = scorer(np.ones((1, len(rows))))
    names, cluster = np.unique(groups, return_inverse=True)
    clusters, effective = len(names), _effective(groups)
    # A sample of the clusters has the same spread but for a known factor. Big clusters would make it unreliable.
    share = max(_MOST_CELLS / (len(rows) * width), _SMALLEST_SAMPLE / effective)
    if share < 1:
        clusters = math.ceil(share * clusters)
        cluster = rng.permutation(len(names))[cluster]
        rows = np.flatnonzero(cluster < clusters)
        scorer, cluster = scorer_of(rows), cluster[rows]
        centre = scorer(np.ones((1, len(rows))))
    total = int(np.clip(_CELLS_OVER_DRAWS // (len(rows) * width), _FEWEST_DRAWS, _MOST_DRAWS))
    step, draws = max(1, _WEIGHTS_AT_ONCE // len(rows)), []
    for start in range(0, total, step):
        size = min(step, total - start)
        picks = rng.integers(clusters, size=(size, clusters)) + clusters * np.arange(size)[:, None]
        counts = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
        draws.append(scorer(counts.astype(np.float64).take(cluster, axis=1)))
    factor = math.sqrt(clusters / len(names))
    deviations = {metric: (np.concatenate([d[metric] for d in draws]) - centre[metric]) * factor for metric in centre}
    scores = {metric: value for metric, value in scores.items() if metric in centre}
    return _Resampled({metric: float(value) for metric, [value] in scores.items()}, deviations, effective)


def _effective(groups: np.ndarray) -> float:
    """How many clusters of equal size would tell as much (Kish's formula)."""
    sizes = np.unique(groups, return_counts=True)[1].astype(np.float64)
    return float(sizes.sum() ** 2 / (sizes @ sizes)) if len(sizes) else 0.0


def _comparable(draws: Draws, metric: str) -> np.ndarray:
    """A constant has no correlation, but in a comparison it has earned 0."""
    return np.nan_to_num(draws[metric]) if metric.partition("/")[0] in _CORRELATIONS else draws[metric]
