"""Baselines that write text by copying a training row's."""

from collections import Counter

import numpy as np

from seqtune import splits
from seqtune.verdict.baselines.features import Reader, Vocabulary
from seqtune.verdict.baselines.problem import Baseline, Problem
from seqtune.verdict.baselines.whole import readers

_MOST_TERMS = 1_000_000
_MOST_TUNING_ROWS = 300
_PAIRS_AT_ONCE = 4_000_000


def constant(problem: Problem) -> Baseline:
    [(text, _)] = Counter(problem.truth[problem.dataset.rows(splits.TRAIN)].tolist()).most_common(1)
    return Baseline("the commonest target", lambda rows: np.full(len(rows), text, dtype=object))


def nearest(problem: Problem) -> Baseline:
    tuning = problem.tuning[:: 1 + len(problem.tuning) // _MOST_TUNING_ROWS]
    candidates = (_copier(problem, *way) for way in readers(problem.dataset.cleaner.alphabet).items())
    return max(candidates, key=lambda baseline: problem.merit(baseline, tuning))


def _copier(problem: Problem, name: str, reader: Reader) -> Baseline:
    def joined(rows: np.ndarray) -> list[str]:
        return list(map(" ".join, zip(*problem.columns(rows), strict=True)))

    vocabulary, counts = Vocabulary.fit(reader, joined(problem.training), _MOST_TERMS)
    known, step = vocabulary.tfidf(counts).T.tocsr(), max(1, _PAIRS_AT_ONCE // len(problem.training))

    def outputs(rows: np.ndarray) -> np.ndarray:
        asked = vocabulary.tfidf(vocabulary.counts(joined(rows)))
        closest = [(asked[at : at + step] @ known).toarray().argmax(axis=1) for at in range(0, len(rows), step)]
        return problem.truth[problem.training[np.concatenate(closest)]]

    return Baseline(f"the target of the nearest training row, by {name}", outputs)
