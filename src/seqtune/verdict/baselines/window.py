"""Baselines for the tokens task: the commonest label, and a position's label from the letters or words around it."""

from collections import Counter

import numpy as np
from scipy.special import log_expit, softmax

from seqtune import seeds, splits
from seqtune.data.labels.positions import UNCOUNTED, as_objects
from seqtune.verdict.baselines import linear
from seqtune.verdict.baselines.features import Matrix
from seqtune.verdict.baselines.problem import Baseline, Problem

_LETTERS, _WORDS = 15, 3  # in a window
_MOST_POSITIONS, _MOST_WORK, _MOST_TERMS = 200_000, 600_000, 20_000  # work is positions times labels
_OUTSIDE, _UNKNOWN = 0, 1


def constant(problem: Problem) -> Baseline:
    dataset, width = problem.dataset, problem.dataset.label_map.width
    assert dataset.positions
    counts = np.bincount(dataset.positions.counted(dataset.rows(splits.TRAIN)), minlength=width)
    shares = counts / counts.sum()
    return Baseline(
        "the commonest label", lambda rows: as_objects([np.tile(shares, (len(row), 1)) for row in problem.truth[rows]])
    )


def window(problem: Problem) -> Baseline:
    dataset, width = problem.dataset, problem.dataset.label_map.width
    is_text = dataset.cleaner.alphabet == "text"
    size = _WORDS if is_text else _LETTERS

    def terms(rows: np.ndarray) -> list[list[str]]:
        return [text.lower().split() if is_text else list(text) for text in problem.columns(rows)[0]]

    seen = Counter(term for row in terms(problem.training) for term in row)
    codes = {term: code for code, (term, _) in enumerate(seen.most_common(_MOST_TERMS), _UNKNOWN + 1)}
    kinds, margin = len(codes) + 2, [_OUTSIDE] * (size // 2)

    def windows(row: list[str]) -> np.ndarray:
        strip = np.array([*margin, *(codes.get(term, _UNKNOWN) for term in row), *margin], dtype=np.int32)
        return np.lib.stride_tricks.sliding_window_view(strip, size)

    def one_hot(found: np.ndarray) -> Matrix:
        columns = (found + kinds * np.arange(size)).ravel()
        return Matrix((np.ones(len(columns)), columns, size * np.arange(len(found) + 1)), (len(found), size * kinds))

    def sample(rows: np.ndarray, most: int) -> tuple[Matrix, np.ndarray]:
        ids = np.concatenate(list(problem.truth[rows]))
        chosen = seeds.generator("window baseline").permutation(np.flatnonzero(ids != UNCOUNTED))[:most]
        found = np.concatenate([windows(row) for row in terms(rows)])[chosen]
        return one_hot(found), (ids[chosen, None] == np.arange(width)).astype(np.float64)

    most = min(_MOST_POSITIONS, _MOST_WORK // width)
    features, targets = sample(problem.training, most)
    _, model = linear.tune(features, targets, *sample(problem.tuning, most // 4), logistic=True)

    def outputs(rows: np.ndarray) -> np.ndarray:
        return as_objects([softmax(log_expit(model(one_hot(windows(row)))), axis=1) for row in terms(rows)])

    what = "words" if is_text else "letters"
    return Baseline(f"logistic regression on the {size} nearest {what}, fitted to {len(targets):,} positions", outputs)
