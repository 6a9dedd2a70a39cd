"""Baselines for tasks that give a whole sequence, or a pair, its numbers or classes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit, softmax

from seqtune import splits
from seqtune.verdict.baselines import features, linear
from seqtune.verdict.baselines.features import Matrix, Reader, Vocabulary
from seqtune.verdict.baselines.problem import Baseline, Problem
from seqtune.verdict.calibration import Calibration
from seqtune.verdict.scoring import merit, score

Layout = Callable[[Vocabulary, list[Matrix]], Matrix]  # from the counts of each input column to a row of features
Way = tuple[Reader, dict[str, Layout]]  # terms to count, and named ways to lay the counts out

_MOST_TERMS, _MOST_WEIGHTS = 200_000, 1_000_000
_LONGEST_KMER = {"dna": 6, "rna": 6, "protein": 3}
_CHANGED_KMERS = {"dna": (4, 6), "rna": (4, 6), "protein": (1, 3)}
_COSINE_WEIGHT = 3.0  # so that the penalty on thousands of other features does not flatten this one


def constant(problem: Problem) -> Baseline:
    """The mean of each target, or the share of each class, over all training rows."""
    means = linear.column_means(_targets(problem, problem.dataset.rows(splits.TRAIN)))
    method = {"regression": "the mean", "classification": "the largest class"}.get(problem.task, "the commoner answer")
    return Baseline(method, lambda rows: np.tile(_full_width(problem, means[None]), (len(rows), 1)))


def kmer(problem: Problem) -> Baseline:
    alphabet = problem.dataset.cleaner.alphabet
    if len(problem.dataset.inputs) == 1:
        return _best(problem, [(reader, {name: _weighted}) for name, reader in readers(alphabet).items()])
    ways: list[Way] = [
        (reader, {f"{name} of each half": _halves, f"{name} that the halves share": _likeness})
        for name, reader in readers(alphabet).items()
    ]
    # A variant changes few long k-mers, and training has seen fewer still, so the short ones stay in.
    changes = {f"1- to {k}-mers": features.kmers_up_to(k) for k in _CHANGED_KMERS.get(alphabet, ())}
    for name, reader in (changes or {"words": features.words(False)}).items():
        ways.append((reader, {f"{name} gained or lost": _change}))
    return _best(problem, ways)


def onehot(problem: Problem) -> Baseline | None:
    labelled = np.flatnonzero(problem.dataset.split != splits.UNLABELLED)
    if any(len(set(map(len, column))) > 1 for column in problem.columns(labelled)):
        return None
    return _best(problem, [(features.positions, {"each letter at each position": _counts})])


def readers(alphabet: str) -> dict[str, Reader]:
    if alphabet in _LONGEST_KMER:
        return {f"{k}-mers": features.kmers(k) for k in range(1, _LONGEST_KMER[alphabet] + 1)}
    letters = {f"character {k}-grams": features.characters(k) for k in (3, 4)}
    return {"words": features.words(False), "words and word pairs": features.words(True), **letters}


@dataclass(frozen=True)
class _Model:
    problem: Problem
    vocabulary: Vocabulary
    layout: Layout
    fitted: linear.Linear

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        counts = [self.vocabulary.counts(column) for column in self.problem.columns(rows)]
        return self.outputs(self.layout(self.vocabulary, counts))

    def outputs(self, matrix: Matrix) -> np.ndarray:
        values = self.fitted(matrix)
        if self.problem.task == "regression":
            return values
        if self.problem.task == "classification" and values.shape[1] > 1:  # each class was fitted against the rest
            return softmax(log_expit(values), axis=1)
        return _full_width(self.problem, expit(values))


def _best(problem: Problem, ways: list[Way]) -> Baseline:
    """Held-out loss chooses each penalty, the run's metric chooses the features, and the loss breaks its ties."""
    return max(_candidates(problem, ways), key=lambda candidate: candidate[0])[1]


def _candidates(problem: Problem, ways: list[Way]) -> Iterator[tuple[tuple[float, float], Baseline]]:
    task, size = problem.task, len(problem.training)
    sequences = [sequence for column in problem.columns(problem.training) for sequence in column]
    targets, held_targets = _targets(problem, problem.training), _targets(problem, problem.tuning)
    held, held_truth = problem.columns(problem.tuning), problem.truth[problem.tuning]
    for reader, layouts in ways:
        vocabulary, stacked = Vocabulary.fit(reader, sequences, min(_MOST_TERMS, _MOST_WEIGHTS // targets.shape[1]))
        counts = [stacked] if len(held) == 1 else [stacked[:size], stacked[size:]]
        held_counts = [vocabulary.counts(column) for column in held]
        for name, layout in layouts.items():
            matrix, held_matrix = layout(vocabulary, counts), layout(vocabulary, held_counts)
            loss, fitted = linear.tune(matrix, targets, held_matrix, held_targets, logistic=task != "regression")
            model = _Model(problem, vocabulary, layout, fitted)
            outputs = model.outputs(held_matrix)
            calibration = Calibration.fit(task, held_truth, outputs, problem.truth[problem.training])
            scores = score(task, problem.dataset.label_map, held_truth, outputs, calibration)
            method = f"{'ridge' if task == 'regression' else 'logistic'} regression on {name}"
            yield (merit(scores, problem.metric), -loss), Baseline(method, model, calibration)


def _targets(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """A column for each output, except that two classes need only the second's."""
    labels, classes = problem.truth[rows], problem.dataset.label_map.width
    if problem.task != "classification":
        return labels
    return (labels == np.arange(1 if classes == 2 else 0, classes)).astype(np.float64)


def _full_width(problem: Problem, values: np.ndarray) -> np.ndarray:
    return np.hstack([1 - values, values]) if values.shape[1] < problem.dataset.label_map.width else values


def _counts(vocabulary: Vocabulary, counts: list[Matrix]) -> Matrix:
    return _joined(counts)


def _weighted(vocabulary: Vocabulary, counts: list[Matrix]) -> Matrix:
    return vocabulary.tfidf(counts[0])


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
