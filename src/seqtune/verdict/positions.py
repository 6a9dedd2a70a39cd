"""Scores of the tokens task. Every position that counts weighs the same, and a row is drawn with all of its own."""

import numpy as np

from seqtune.data.labels.positions import UNCOUNTED, as_objects
from seqtune.metrics import Scorer, weighted

_WEIGHTS_AT_ONCE = 500_000


def labelled(truth: np.ndarray) -> np.ndarray:
    return np.flatnonzero([(row != UNCOUNTED).any() for row in truth])


def decisions(outputs: np.ndarray) -> np.ndarray:
    return as_objects([row.argmax(axis=1) for row in outputs])


def scorer(truth: np.ndarray, values: np.ndarray) -> Scorer:
    ids = np.concatenate(list(truth))
    counted = ids != UNCOUNTED
    owners = np.repeat(np.arange(len(truth)), list(map(len, truth)))[counted]
    by_position = weighted.classification(ids[counted], np.concatenate(list(values))[counted])
    step = max(1, _WEIGHTS_AT_ONCE // len(owners))

    def score(weights: np.ndarray) -> weighted.Draws:
        parts = [by_position(weights[at : at + step].take(owners, axis=1)) for at in range(0, len(weights), step)]
        return {metric: np.concatenate([part[metric] for part in parts]) for metric in parts[0]}

    return score


def only_answer(truth: np.ndarray, decided: np.ndarray) -> int | None:
    """The label that a model gives every position, if it gives one where the truth varies."""
    ids = np.concatenate(list(truth))
    answers = np.unique(np.concatenate(list(decided))[ids != UNCOUNTED])
    return int(answers[0]) if len(answers) == 1 < len(np.unique(ids[ids != UNCOUNTED])) else None
