"""Does the model beat the best baseline?"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from seqtune.verdict import intervals
from seqtune.verdict.intervals import Interval
from seqtune.verdict.scoring import Predictions, direction

TITLES = {
    "constant": "constant",
    "kmer": "k-mer",
    "onehot": "one-hot",
    "window": "window",
    "nearest": "nearest-neighbour",
}
PARTS = {"valid": "validation", "test": "test"}


@dataclass(frozen=True)
class Comparison:
    baseline: str
    split: str
    metric: str
    difference: float | None  # the model's score minus the baseline's
    interval: Interval
    p: float | None
    beats: bool  # the whole interval is on the model's side of 0
    sentence: str


def compare(
    model: Predictions,
    baselines: Mapping[str, Predictions],
    best: str,
    split: str,
    metric: str,
    groups: np.ndarray,
    seed: int,
) -> Comparison:
    """The `best` baseline may do badly on these rows by chance, so a model that beats it must beat the constant too."""
    comparisons = []
    for name in dict.fromkeys([best, "constant"]):
        found = intervals.difference(model, baselines[name], metric, groups, seed)
        leads = [direction(metric) * end for end in found.interval or [0.0]]
        beats, sentence = min(leads) > 0, _sentence(found, leads, name, split, metric)
        comparisons.append(Comparison(name, split, metric, found.value, found.interval, found.p, beats, sentence))
        if not beats:
            return comparisons[-1]
    return comparisons[0]


def _sentence(found: intervals.Difference, leads: list[float], baseline: str, split: str, metric: str) -> str:
    rival, rows = f"the {TITLES[baseline]} baseline", f"the {PARTS[split]} rows"
    if found.value is None or found.interval is None or found.p is None:
        return f"The model is not shown to beat {rival}: {rows} are too few, or too alike, to compare by {metric}."
    outcome = "beats" if min(leads) > 0 else "is worse than" if max(leads) < 0 else "is not clearly better than"
    low, high = found.interval
    p = "p < 0.001" if found.p < 0.001 else f"p = {found.p:.2g}"
    caveat = "; there is no test split, and both were tuned on these rows" if split == "valid" else ""
    return (
        f"The model {outcome} {rival} on {rows}: its {metric} is {abs(found.value):.3g} "
        f"{'lower' if found.value < 0 else 'higher'} (95% interval {low:+.3g} to {high:+.3g}, {p}){caveat}."
    )
