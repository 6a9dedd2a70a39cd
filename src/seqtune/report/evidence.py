"""What a report needs of the data and the predictions, boiled down to a bounded size while they are at hand."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from seqtune import findings, registry, seeds, splits
from seqtune.data.corpus import Corpus
from seqtune.data.labels.positions import UNCOUNTED
from seqtune.dataset import Dataset
from seqtune.report.text import short
from seqtune.verdict.scoring import Predictions

FORMAT_VERSION = 1
_DOTS, _TARGETS, _CURVES, _CURVE_POINTS, _CLASSES, _LISTED, _LETTERS = 1500, 4, 6, 200, 10, 10, 240
_BANDS, _FEWEST_IN_BAND = 5, 15
# Scores by band come from a sample of at most this many rows times outputs, or this many letters of generated text.
_MOST_CELLS, _MOST_GENERATED = 100_000, 20_000


def gather(data: Dataset | Corpus, held_out: Mapping[str, Predictions], metric: str) -> dict[str, Any]:
    content: dict[str, Any] = {"format_version": FORMAT_VERSION}
    if isinstance(data, Corpus):
        return content | {"data": data.describe()}
    lengths = np.sum([np.fromiter(map(len, column), dtype=np.int64) for column in data.inputs], axis=0)
    content |= {
        "data": {name: short(line, 600) for name, line in _described(data).items()},
        "method": data.assignment.method,
        "unit": {"protein": "residues", "text": "characters"}.get(data.cleaner.alphabet, "bases"),
        "parts": {name: _part(data, lengths, part) for part, name in enumerate(splits.NAMES) if len(data.rows(part))},
    }
    split = next((name for name in ("test", "valid") if name in held_out), None)
    if split is None or not len(known := held_out[split].labelled()):
        return content
    said, rows = held_out[split].take(known), data.rows(splits.NAMES.index(split))[known]
    if said.task == "seq2seq":
        some = _sample(len(said), max(50, _MOST_GENERATED * len(said) // max(1, sum(map(len, said.truth)))))
        content["examples"] = [_entry(data, said, rows, place) for place in _sample(len(said), _LISTED)]
    else:
        some = _sample(len(said), max(_BANDS * _FEWEST_IN_BAND * 2, _MOST_CELLS // said.width))
        content |= {"fits": _fits(said)} if said.task == "regression" else _classes(said)
    scorer = said.take(some).scorer()
    if metric not in scorer(np.ones((1, len(some)))):  # the loss: the verdict goes by another score too
        metric = "chrf" if said.task == "seq2seq" else registry.TASKS[str(data.recipe.task)].default_metric
    content |= {"split": split, "metric": metric, "count": len(said)}

    def bands(values: np.ndarray) -> list[dict[str, Any]]:
        members = _bands(values)
        scores = scorer(members.astype(float))[metric] if len(members) else np.zeros(0)
        return [
            {"low": _plain(values[m].min()), "high": _plain(values[m].max()), "count": int(m.sum()), "score": _plain(s)}
            for m, s in zip(members, scores, strict=True)
        ]

    similarity = data.assignment.similarity[rows[some]]
    content |= {"by_length": bands(lengths[rows[some]]), "by_similarity": bands(np.round(similarity, 2))}
    return content | {"worst": _worst(data, said, rows, some)}


def _described(data: Dataset) -> dict[str, str]:
    if len(data.rows(splits.TRAIN)):
        return findings.describe(data)
    # Folds that are pooled: every row is a test row, and has trained the other folds.
    parts = np.where(data.split == splits.TEST, splits.TRAIN, data.split)
    lines = findings.describe(replace(data, assignment=replace(data.assignment, parts=parts)))
    return lines | {"Rows": f"{len(data.rows(splits.TEST)):,}, each tested in one of {data.recipe.data.folds} folds"}


def _part(data: Dataset, lengths: np.ndarray, part: int) -> dict[str, Any]:
    rows = data.rows(part)
    return {
        "rows": len(rows),
        "groups": len(np.unique(data.groups[rows])),
        "lengths": [int(each) for each in np.percentile(lengths[rows], [0, 50, 100])],
        "leaked": int(data.assignment.leaked[rows].sum()),
    }


def _sample(count: int, most: int) -> np.ndarray:
    return np.arange(count) if count <= most else np.sort(seeds.generator(0, "report").choice(count, most, False))


def _plain(value: Any) -> float | None:
    return float(f"{value:.6g}") if np.isfinite(value) else None


def _pairs(first: np.ndarray, second: np.ndarray) -> list[list[float | None]]:
    return [[_plain(x), _plain(y)] for x, y in zip(first, second, strict=True)]


def _bands(values: np.ndarray) -> np.ndarray:
    """For each band, which rows are in it. Bands are of about equal size, and equal values share one."""
    known = np.sort(values[np.isfinite(values)])
    if not len(known):
        return np.zeros((0, len(values)), bool)
    size, starts = max(_FEWEST_IN_BAND, len(known) // _BANDS), [0]
    for place in np.flatnonzero(np.diff(known)) + 1:
        if place - starts[-1] >= size and len(known) - place >= max(_FEWEST_IN_BAND, size // 4):
            starts.append(int(place))
    return np.array([(values >= low) & (values < high) for low, high in pairwise([*known[starts], np.inf])])


def _fits(said: Predictions) -> list[dict[str, Any]]:
    fits = []
    for column, name in enumerate(said.names[:_TARGETS]):
        known = np.flatnonzero(np.isfinite(said.truth[:, column]) & np.isfinite(said.values[:, column]))
        shown = known[_sample(len(known), _DOTS)]
        points = _pairs(said.truth[shown, column], said.values[shown, column])
        fits.append({"target": short(name, 60), "count": len(known), "of": len(said.names), "points": points})
    return fits


def _classes(said: Predictions) -> dict[str, Any]:
    """Curves are for the commonest classes, each against the rest."""
    if said.task == "tokens":
        ids, values, decided = (np.concatenate(list(each)) for each in (said.truth, said.values, said.decisions))
        counted = ids != UNCOUNTED
        said = Predictions("classification", said.names, ids[counted, None], values[counted], decided[counted])
    if said.task == "multilabel":
        known, is_so = ~np.isnan(said.truth), said.truth == 1
        chances, outcomes = said.values[known], is_so[known]
        confusion = _confusion(["absent", "present"], outcomes.astype(int), said.decisions[known])
    else:
        truth = said.truth[:, 0].astype(int)
        is_so = truth[:, None] == np.arange(said.width)
        known, confusion = np.ones_like(is_so), _confusion(said.names, truth, said.decisions)
        chances, outcomes = said.values.max(axis=1), said.values.argmax(axis=1) == truth
    two = said.task == "classification" and said.width == 2
    if two:
        chances, outcomes = said.values[:, 1], is_so[:, 1]
    columns = [1] if two else np.argsort(-is_so.sum(axis=0), kind="stable")[:_CURVES].tolist()
    curves = [_curves(said.names[c], is_so[known[:, c], c], said.values[known[:, c], c]) for c in columns]
    tenth = np.minimum(chances * 10, 9).astype(int)
    filled = [tenth == each for each in np.unique(tenth)]
    return {
        "confusion": confusion,
        "curves": [each for each in curves if each],
        "classes": 1 if two else said.width,
        "calibration": [[_plain(chances[m].mean()), _plain(outcomes[m].mean()), int(m.sum())] for m in filled],
    }


def _confusion(names: list[str], truth: np.ndarray, decided: np.ndarray) -> dict[str, Any]:
    """Rare classes, and those that training never saw, count as one."""
    sizes = np.bincount(truth, minlength=len(names) + 1)[: len(names)]
    kept = np.sort(np.argsort(-sizes, kind="stable")[:_CLASSES])
    place = np.full(max(len(names), truth.max()) + 1, len(kept))
    place[kept] = range(len(kept))
    counts = np.zeros((len(kept) + 1,) * 2, dtype=int)
    np.add.at(counts, (place[truth], place[decided]), 1)
    size = len(kept) + bool(counts[-1].any() or counts[:, -1].any())
    return {"names": [*(short(names[c], 40) for c in kept), "(other)"][:size], "counts": counts[:size, :size].tolist()}


def _curves(name: str, is_so: np.ndarray, chances: np.ndarray) -> dict[str, Any] | None:
    if is_so.all() or not is_so.any():
        return None
    order = np.argsort(-chances, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(chances[order]), 1))  # rows that tie are passed together
    true = np.cumsum(is_so[order])[ends]
    recall, fallout, precision = true / true[-1], (ends + 1 - true) / (~is_so).sum(), true / (ends + 1)
    # Even steps along the curve, so that a rare class keeps its shape.
    shown = np.unique(np.searchsorted(recall + fallout, np.linspace(0, 2, _CURVE_POINTS)))
    return {
        "name": short(name, 40),
        "share": _plain(is_so.mean()),
        "roc": [[0, 0], *_pairs(fallout[shown], recall[shown])],
        "precision": [[0, _plain(precision[0])], *_pairs(recall[shown], precision[shown])],
    }


def _worst(data: Dataset, said: Predictions, rows: np.ndarray, some: np.ndarray) -> list[dict[str, str]]:
    if said.task == "tokens":
        sizes = np.array([(ids != UNCOUNTED).sum() for ids in said.truth])
        wrong = sizes - [(ids == decided).sum() for ids, decided in zip(said.truth, said.decisions, strict=True)]
        worst = [place for place in np.argsort(-wrong / sizes, kind="stable")[:_LISTED] if wrong[place]]
        return [_row(data, rows[place]) | {"detail": f"{wrong[place]:,} of {sizes[place]:,} labels"} for place in worst]
    if said.task == "seq2seq":
        errors = np.zeros(len(said))
        errors[some] = [_unlike(said.truth[place], said.values[place]) for place in some]
    elif said.task == "classification":
        truth = said.truth[:, 0].astype(int)
        own = (said.values * (truth[:, None] == np.arange(said.width))).sum(axis=1)
        errors = np.where(said.decisions == truth, 0, 2 - own)
    else:
        misses = np.nan_to_num(np.abs(said.values - said.truth))
        if said.task == "regression":
            spread = [np.std(column[~np.isnan(column)]) if np.isfinite(column).any() else 1 for column in said.truth.T]
            errors = (misses / np.where(spread, spread, 1)).max(axis=1)
        else:
            errors = (misses * (said.decisions != said.truth)).sum(axis=1)
    return [_entry(data, said, rows, place) for place in np.argsort(-errors, kind="stable")[:_LISTED] if errors[place]]


def _unlike(wanted: str, given: str) -> float:
    """The share of their pairs of letters that two texts do not have in common."""
    first, second = (set(pairwise(f" {text.strip()} ")) for text in (wanted, given))
    return 1 - len(first & second) / len(first | second)


def _row(data: Dataset, row: int) -> dict[str, str]:
    texts = (short(column[row], _LETTERS // len(data.inputs)) for column in data.inputs)
    return {"id": short(data.ids[row], 60), "input": "\n".join(texts)}


def _entry(data: Dataset, said: Predictions, rows: np.ndarray, place: int) -> dict[str, str]:
    truth, values, decided = said.truth[place], said.values[place], said.decisions[place]
    if said.task == "classification":
        wanted = said.names[int(truth[0])] if truth[0] < said.width else data.targets[0].cells[rows[place]]
        given = f"{short(said.names[decided], 80)} (p = {values[decided]:.2f})"
    elif said.task == "multilabel":
        wanted, given = (", ".join(said.names[c] for c in np.flatnonzero(on == 1)) or "none" for on in (truth, decided))
    elif said.task == "regression":
        wanted, given = (", ".join("?" if np.isnan(x) else f"{x:.4g}" for x in each) for each in (truth, values))
    else:
        wanted, given = truth, values
    return _row(data, rows[place]) | {"truth": short(wanted, _LETTERS), "prediction": short(given, _LETTERS)}
