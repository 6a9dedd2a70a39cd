"""Put a run's scores in context: intervals, baselines, leaks, and what to warn of."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from seqtune import registry, splits
from seqtune.dataset import Dataset
from seqtune.errors import listing, plural, quote
from seqtune.metrics import Scores
from seqtune.notices import Notice
from seqtune.verdict import positions
from seqtune.verdict.calibration import Calibration
from seqtune.verdict.comparison import PARTS, TITLES, Comparison, compare
from seqtune.verdict.intervals import Intervals, cluster_notices, intervals_of
from seqtune.verdict.scoring import Predictions, merit, truth_of

_TEXT_METRIC = "chrf"  # for when a run is judged by its loss, which a baseline that copies does not have
_FLAT = 0.01  # predictions that vary by less than this share of the labels' spread are one value


@dataclass(frozen=True)
class Verdict:
    metric: str
    split: str | None = None  # the one judged: test, else valid, else none
    scores: Scores = field(default_factory=dict)
    intervals: Intervals = field(default_factory=dict)
    baselines: dict[str, dict[str, Scores]] = field(default_factory=dict)
    methods: dict[str, str] = field(default_factory=dict)
    comparison: Comparison | None = None
    without_duplicates: dict[str, Any] | None = None
    notices: list[Notice] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {
            "intervals": {self.split: self.intervals} if self.split else {},
            "baselines": self.baselines,
            "comparison": self.comparison and asdict(self.comparison),
            "without_duplicates": self.without_duplicates,
        }

    def lines(self) -> list[str]:
        """Plain text for the terminal. A comparison that the model lost is left to its notice."""
        if not self.split:
            return []
        metric, interval = self.metric, self.intervals.get(self.metric)
        span = f"95% interval {_shown(interval[0])} to {_shown(interval[1])}" if interval else "no interval"
        rows = [("model", self.scores, span)]
        if kept := self.without_duplicates:
            removed = plural(kept["removed"], "row")
            rows.append(("", kept["test"], f"without {removed} that training has a copy or near copy of"))
        rows += [(TITLES[name], parts[self.split], self.methods[name]) for name, parts in self.baselines.items()]
        width = max(len(name) for name, _, _ in rows)
        lines = [f"Test {metric}" if self.split == "test" else f"Validation {metric} (there is no test split)"]
        lines += [f"  {name:{width}}  {_shown(scores.get(metric)):>9}  {note}" for name, scores, note in rows]
        return [*lines, self.comparison.sentence] if self.comparison and self.comparison.beats else lines


def judge(
    dataset: Dataset,
    outputs: Mapping[str, np.ndarray],
    *,
    metric: str,
    calibration: Calibration | None,
    baselines: bool,
    seed: int,
) -> Verdict:
    """`outputs` holds the model's raw outputs for the rows of "valid", of "test" or of both."""
    rows = {part: found for part in PARTS if part in outputs and len(found := dataset.rows(splits.NAMES.index(part)))}
    if not rows:
        return Verdict(metric)
    task, split = str(dataset.recipe.task), list(rows)[-1]
    model = Predictions.of(task, dataset.label_map, truth_of(dataset)[rows[split]], outputs[split], calibration)
    verdict = of_model(dataset, model, split, metric, seed)
    return _with_baselines(verdict, dataset, model, rows, seed) if baselines else verdict


def of_model(dataset: Dataset, model: Predictions, split: str, metric: str, seed: int) -> Verdict:
    """What can be said without baselines. `model` has the rows of `split`."""
    scores, groups = model.scores(), dataset.groups[dataset.rows(splits.NAMES.index(split))]
    return Verdict(
        usable_metric(model.task, metric, scores),
        split,
        scores,
        intervals_of(model, groups, seed),
        without_duplicates=_without_duplicates(dataset, model) if split == "test" else None,
        notices=[*_constant_notices(model, scores, split), *cluster_notices(groups)],
    )


def usable_metric(task: str, metric: str, scores: Scores) -> str:
    if metric in scores:
        return metric
    return _TEXT_METRIC if task == "seq2seq" else registry.TASKS[task].default_metric


def _with_baselines(
    verdict: Verdict, dataset: Dataset, model: Predictions, rows: dict[str, np.ndarray], seed: int
) -> Verdict:
    from seqtune.verdict import baselines  # loads SciPy

    metric, split = verdict.metric, str(verdict.split)
    problem = baselines.Problem.of(dataset, metric, seed)
    fitted = baselines.fit(problem)
    said = {name: {part: problem.predict(each, rows[part]) for part in rows} for name, each in fitted.items()}
    scores = {name: {part: each.scores() for part, each in parts.items()} for name, parts in said.items()}
    if "valid" in rows:
        best = max(fitted, key=lambda name: merit(scores[name]["valid"], metric))
    else:
        best = max(fitted, key=lambda name: problem.merit(fitted[name], problem.tuning))
    rivals = {name: parts[split] for name, parts in said.items()}
    comparison = compare(model, rivals, best, split, metric, dataset.groups[rows[split]], seed)
    lost = [] if comparison.beats else [Notice("baseline-not-beaten", 1, comparison.sentence)]
    return replace(
        verdict,
        baselines=scores,
        methods={name: each.method for name, each in fitted.items()},
        comparison=comparison,
        notices=[*verdict.notices, *problem.notices, *lost],
    )


def _without_duplicates(dataset: Dataset, model: Predictions) -> dict[str, Any] | None:
    rows = dataset.rows(splits.TEST)
    leaked, exact = dataset.assignment.leaked[rows], dataset.assignment.exact_leaked[rows]

    def without(flagged: np.ndarray) -> dict[str, Any]:
        return {"removed": int(flagged.sum()), "test": model.take(np.flatnonzero(~flagged)).scores()}

    return without(leaked) | {"exact": without(exact)} if leaked.any() else None


def _constant_notices(model: Predictions, scores: Scores, split: str) -> list[Notice]:
    if model.task == "classification" and len(np.unique(model.truth)) == 1 < len(model):
        message = f"All {plural(len(model), f'{PARTS[split]} row')} have one class, so their scores say almost nothing."
        return [Notice("one-class", len(model), f"{message} Use --folds, or more rows of the other classes.")]
    if not (answer := _only_answer(model)):
        return []
    message = f"The model predicts {answer} for all {plural(len(model), f'{PARTS[split]} row')}, whose labels differ."
    if (mcc := scores.get("mcc")) is not None:
        message += f" Its MCC is {mcc:.3g}, and its accuracy and F1 say only how common each answer is."
    return [Notice("constant-prediction", len(model), f"{message} Try another --lr, or more --epochs.")]


def _only_answer(model: Predictions) -> str | None:
    """What the model says of every row, if it says one thing where the labels vary."""
    truth, decisions = model.truth, model.decisions
    if model.task == "regression":
        flat = np.flatnonzero(np.ptp(decisions, axis=0) < _FLAT * np.array(list(map(_spread, truth.T))))
        if len(flat) and model.width > 1:
            return f"one value of {listing(model.names[column] for column in flat)}"
        return f"{decisions.mean():.4g}" if len(flat) else None
    if model.task == "tokens":
        return None if (only := positions.only_answer(truth, decisions)) is None else quote(model.names[only])
    if model.task == "seq2seq":
        return quote(decisions[0]) if len(set(decisions)) == 1 < len(set(truth)) else None
    if (decisions != decisions[0]).any() or not any(map(_spread, truth.T)):
        return None
    if model.task == "classification":
        return quote(model.names[decisions[0]])
    return listing(model.names[column] for column in np.flatnonzero(decisions[0])) or "no label"


def _spread(labels: np.ndarray) -> float:
    """The range of the middle half of the distinct labels, which an outlier does not stretch."""
    distinct = np.unique(labels[~np.isnan(labels)])
    return float(np.ptp(np.quantile(distinct, [0.25, 0.75]))) if len(distinct) else 0.0


def _shown(value: float | None) -> str:
    return (
        "undefined" if value is None else f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1e4 else f"{value:.3g}"
    )
