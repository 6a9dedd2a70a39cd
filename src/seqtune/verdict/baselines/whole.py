"""Baselines for tasks that give a whole sequence, or a pair, its numbers or classes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit, softmax

from seqtune import splits
from seqtune.verdict.baselines import features, linear
from seqtune.verdict.baselines.features import Matrix, Reader, Vocabulary
from seqtune.verdict.baselines.problem import Baseline, Problem
from seqtune.verdict.calibration import Calibration

Layout = Callable[[Vocabulary, list[Matrix]], Matrix]  # from the counts of each input column to a row of features

_MOST_TERMS, _MOST_WEIGHTS = 200_000, 1_000_000
_LONGEST_KMER = {"dna": 6, "rna": 6, "protein": 3}
_COSINE_WEIGHT = 3.0  # so that the penalty on thousands of other features does not flatten this one


def constant(problem: Problem) -> Baseline:
    """The mean of each target, or the share of each class, over all training rows."""
    means = _column_means(_targets(problem, problem.dataset.rows(splits.TRAIN)))
    method = {"regression": "the mean", "classification": "the largest class"}.get(problem.task, "the commoner answer")
    return Baseline(method, lambda rows: np.tile(_full_width(problem, means[None]), (len(rows), 1)))


def kmer(problem: Problem) -> Baseline:
    layouts: dict[str, Layout] = {"": _side_by_side}
    if len(problem.dataset.inputs) == 2:
        layouts = {" of each half": _halves, " that the halves share": _likeness, " gained or lost": _change}
    return _best(problem, readers(problem.dataset.cleaner.alphabet), layouts)


def onehot(problem: Problem) -> Baseline | None:
    labelled = np.flatnonzero(problem.dataset.split != splits.UNLABELLED)
    if any(len(set(map(len, column))) > 1 for column in problem.columns(labelled)):
        return None
    return _best(problem, {"each letter at each position": features.positions}, {"": _counts})


def readers(alphabet: str) -> dict[str, Reader]:
    if alphabet in _LONGEST_KMER:
        return {f"{k}-mers": features.kmers(k) for k in range(1, _LONGEST_KMER[alphabet] + 1)}
    letters = {f"character {k}-grams": features.characters(k) for k in (3, 4)}
    return {"words": features.words(False), "words and word pairs": features.words(True), **letters}


@dataclass(frozen=True)
class _Candidate:
    loss: float
    name: str
    vocabulary: Vocabulary
    layout: Layout
    model: linear.Linear


def _best(problem: Problem, ways: dict[str, Reader], layouts: dict[str, Layout]) -> Baseline:
    """Chosen by held-out loss, which is steadier than any one metric."""
    numbers = problem.task == "regression"
    training, tuning = _targets(problem, problem.training), _targets(problem, problem.tuning)
    mean, scale = np.zeros(1), np.ones(1)
    if numbers:
        mean = _column_means(training)
        scale = np.sqrt(_column_means((training - mean) ** 2))
        scale[scale == 0] = 1
    best = min(
        _candidates(problem, ways.items(), layouts, (training - mean) / scale, (tuning - mean) / scale),
        key=lambda candidate: candidate.loss,
    )

    def outputs(rows: np.ndarray) -> np.ndarray:
        counts = [best.vocabulary.counts(column) for column in problem.columns(rows)]
        values = best.model(best.layout(best.vocabulary, counts))
        if numbers:
            return values * scale + mean
        if problem.task == "classification" and values.shape[1] > 1:  # each class was fitted against the rest
            return softmax(log_expit(values), axis=1)
        return _full_width(problem, expit(values))

    seen = problem.truth[problem.training]
    calibration = Calibration.fit(problem.task, problem.truth[problem.tuning], outputs(problem.tuning), seen)
    return Baseline(f"{'ridge' if numbers else 'logistic'} regression on {best.name}", outputs, calibration)


def _candidates(
    problem: Problem,
    ways: Iterable[tuple[str, Reader]],
    layouts: dict[str, Layout],
    targets: np.ndarray,
    held_targets: np.ndarray,
) -> Iterator[_Candidate]:
    sequences = [sequence for column in problem.columns(problem.training) for sequence in column]
    held, size = problem.columns(problem.tuning), len(problem.training)
    for name, reader in ways:
        vocabulary, stacked = Vocabulary.fit(reader, sequences, min(_MOST_TERMS, _MOST_WEIGHTS // targets.shape[1]))
        counts = [stacked] if len(held) == 1 else [stacked[:size], stacked[size:]]
        held_counts = [vocabulary.counts(column) for column in held]
        for detail, layout in layouts.items():
            loss, model = linear.tune(
                layout(vocabulary, counts),
                targets,
                layout(vocabulary, held_counts),
                held_targets,
                logistic=problem.task != "regression",
            )
            yield _Candidate(loss, name + detail, vocabulary, layout, model)


def _targets(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """A column for each output, except that two classes need only the second's."""
    labels, classes = problem.truth[rows], problem.dataset.label_map.width
    if problem.task != "classification":
        return labels
    return (labels == np.arange(1 if classes == 2 else 0, classes)).astype(np.float64)


def _full_width(problem: Problem, values: np.ndarray) -> np.ndarray:
    return np.hstack([1 - values, values]) if values.shape[1] < problem.dataset.label_map.width else values


def _column_means(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)


def _counts(vocabulary: Vocabulary, counts: list[Matrix]) -> Matrix:
    return _joined(counts)


def _side_by_side(vocabulary: Vocabulary, counts: list[Matrix]) -> Matrix:
    return _joined(list(map(vocabulary.tfidf, counts)))


def _halves(vocabulary: Vocabulary, counts: list[Matrix]) -> Matrix:
    """For halves that each matter in themselves, as a peptide and a receptor do."""
    first, second = map(vocabulary.tfidf, counts)
    return _joined([first, second, _cosine(first * second)])


def _likeness(vocabulary: Vocabulary, counts: list[Matrix]) -> Matrix:
    """For a label that says how alike the halves are."""
    first, second = map(vocabulary.tfidf, counts)
    return _joined([abs(first - second), first * second, _cosine(first * second)])


def _change(vocabulary: Vocabulary, counts: list[Matrix]) -> Matrix:
    """For a reference and its variant."""
    return counts[1] - counts[0]


def _cosine(products: Matrix) -> Matrix:
    return Matrix(_COSINE_WEIGHT * products.sum(axis=1)[:, None])


def _joined(blocks: list[Matrix]) -> Matrix:
    return blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr")
