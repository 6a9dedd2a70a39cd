"""Judge a cross-validation: each row's answer comes from the fold that was tested on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from seqtune import splits
from seqtune.data.labels import Labels, Target
from seqtune.data.labels.classes import Classes
from seqtune.data.labels.positions import Positions
from seqtune.dataset import Dataset
from seqtune.errors import TrainingError
from seqtune.metrics import Scores
from seqtune.notices import Notice
from seqtune.verdict import judging
from seqtune.verdict.calibration import Calibration
from seqtune.verdict.comparison import compare
from seqtune.verdict.judging import Verdict
from seqtune.verdict.scoring import Predictions, merit, truth_of


def with_all_labels(dataset: Dataset) -> Dataset:
    """A fold knows only the classes that it trained on."""
    labels = type(dataset.label_map).fit(dataset.targets, np.flatnonzero(dataset.split != splits.UNLABELLED))
    if isinstance(labels, Classes) and (positive := dataset.recipe.data.positive_class) is not None:
        labels = labels.with_positive(positive)
    positions = dataset.positions
    if positions and isinstance(labels, Positions):
        ids = labels.align(dataset.targets[0], np.diff(positions.offsets).tolist(), None, []).ids
        positions = replace(positions, ids=ids)
    return replace(dataset, label_map=labels, labels=labels.encode(dataset.targets, []), positions=positions)


def widened(values: np.ndarray, own: Labels, whole: Labels, fill: float = 0.0) -> np.ndarray:
    """Outputs with a column for each of `own`'s names, as outputs with one for each of `whole`'s."""
    if own.names == whole.names:
        return values
    if values.dtype == object:
        return np.fromiter((widened(row, own, whole, fill) for row in values), object, len(values))
    result, places = np.full((len(values), whole.width), fill, values.dtype), _places(own, whole)
    result[:, places[places < whole.width]] = values[:, places < whole.width]
    return result


def _places(own: Labels, whole: Labels) -> np.ndarray:
    if isinstance(whole, Classes):  # it knows a class under any spelling
        return whole.encode([Target(whole.targets[0], own.names, str)], [])[:, 0].astype(np.int64)
    return np.array([whole.names.index(name) if name in whole.names else whole.width for name in own.names])


@dataclass(frozen=True)
class Fold:
    """What a fold's model and baselines say of its test rows, in the labels of the whole data set."""

    rows: np.ndarray
    assignment: splits.Split
    model: Predictions
    baselines: dict[str, Predictions]
    validation: dict[str, Scores]  # of the baselines
    notices: list[Notice]

    @classmethod
    def of(
        cls, dataset: Dataset, whole: Dataset, outputs: np.ndarray, calibration: Calibration | None, metric: str
    ) -> "Fold":
        task, rows, own = str(dataset.recipe.task), dataset.rows(splits.TEST), dataset.label_map

        def shared(said: Predictions) -> Predictions:
            values = widened(said.values, own, whole.label_map)
            decisions: np.ndarray | None = said.decisions
            if task == "classification":
                decisions = _places(own, whole.label_map)[said.decisions]
            elif task == "multilabel":
                decisions = widened(said.decisions, own, whole.label_map)
            elif task == "tokens":
                decisions = None
            return Predictions.of(task, whole.label_map, truth_of(whole)[rows], values, None, decisions)

        model = Predictions.of(task, own, truth_of(dataset)[rows], outputs, calibration)
        if not whole.recipe.training.baselines:
            return cls(rows, dataset.assignment, shared(model), {}, {}, [])
        from seqtune.verdict import baselines  # loads SciPy

        metric = judging.usable_metric(task, metric, model.scores())
        problem = baselines.Problem.of(dataset, metric, dataset.recipe.seed)
        fitted = baselines.fit(problem)
        said = {name: shared(problem.predict(each, rows)) for name, each in fitted.items()}
        validation = {name: problem.predict(each, problem.tuning).scores() for name, each in fitted.items()}
        return cls(rows, dataset.assignment, shared(model), said, validation, problem.notices)


def tested(whole: Dataset, folds: Sequence[Fold]) -> Dataset:
    """The data set with every row that a fold was tested on as a test row."""
    rows = np.concatenate([fold.rows for fold in folds])
    if len(np.unique(rows)) < len(rows):
        raise TrainingError("The folds overlap, so their scores cannot be pooled.\nTrain again with another --out.")
    parts, numbers = whole.split.copy(), np.zeros(len(whole.split), np.int64)
    leaked, exact = np.zeros((2, len(parts)), bool)
    for number, fold in enumerate(folds, 1):
        own = fold.rows
        parts[own], numbers[own] = splits.TEST, number
        leaked[own], exact[own] = fold.assignment.leaked[own], fold.assignment.exact_leaked[own]
    assignment = replace(folds[0].assignment, parts=parts, folds=numbers, leaked=leaked, exact_leaked=exact)
    return replace(whole, assignment=assignment)


def pooled(folds: Sequence[Fold], baseline: str | None = None) -> Predictions:
    """In the order of the rows."""
    parts = [fold.baselines[baseline] if baseline else fold.model for fold in folds]
    joined = {name: np.concatenate([vars(part)[name] for part in parts]) for name in ("truth", "values", "decisions")}
    result = Predictions(parts[0].task, parts[0].names, **joined)
    if baseline == "constant" and result.values.dtype != object:
        # Each fold's constant leans away from its own test rows. Pooled, that would score below chance.
        values = np.broadcast_to(result.values.mean(axis=0), result.values.shape).copy()
        result = replace(result, values=values, decisions=values if result.task == "regression" else result.decisions)
    return result.take(np.argsort(np.concatenate([fold.rows for fold in folds])))


def judge_folds(dataset: Dataset, folds: Sequence[Fold], metric: str) -> Verdict:
    """`dataset` is from `tested`."""
    model, groups, seed = pooled(folds), dataset.groups[dataset.rows(splits.TEST)], dataset.recipe.seed
    verdict = judging.of_model(dataset, model, "test", metric, seed)
    metric = verdict.metric
    rivals = {name: pooled(folds, name) for name in folds[0].baselines if all(name in f.baselines for f in folds)}
    if not rivals:
        return verdict
    validation = {name: summary([fold.validation[name] for fold in folds])[0] for name in rivals}
    best = max(rivals, key=lambda name: merit(validation[name], metric))
    comparison = compare(model, rivals, best, "test", metric, groups, seed)
    lost = [] if comparison.beats else [Notice("baseline-not-beaten", 1, comparison.sentence)]
    return replace(
        verdict,
        baselines={name: {"valid": validation[name], "test": each.scores()} for name, each in rivals.items()},
        methods=dict.fromkeys(rivals, "fitted in each fold"),
        comparison=comparison,
        notices=[*verdict.notices, *folds[0].notices, *lost],
    )


def summary(scores: Sequence[Mapping[str, float | None]]) -> tuple[Scores, Scores]:
    """Each score's mean and standard deviation, over those that define it."""
    means: Scores = {}
    spreads: Scores = {}
    for name in scores[0]:
        values = [value for each in scores if (value := each.get(name)) is not None]
        means[name] = float(np.mean(values)) if values else None
        spreads[name] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return means, spreads
