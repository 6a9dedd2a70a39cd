"""Speak in units that users count: the letters of a sequence, and the words of a text."""

import re
from collections.abc import Sequence

import numpy as np

from seqtune.data import alphabets
from seqtune.data.stitching import by_letter
from seqtune.infer.predictor import Predictor

_WORD = re.compile(r"\S+")


def alphabet_of(predictor: Predictor) -> str:
    return predictor.card.cleaner.alphabet if predictor.card else predictor.tokenizer.alphabet


def substitutes(alphabet: str) -> str:
    return alphabets.BASES if alphabets.is_nucleic(alphabet) else alphabets.RESIDUES


def units(text: str, alphabet: str) -> list[str]:
    return text.split() if alphabet == "text" else list(text)


def word_spans(text: str) -> list[tuple[int, int]]:
    return [word.span() for word in _WORD.finditer(text)]


def by_unit(values: np.ndarray, spans: np.ndarray, text: str, alphabet: str, *, shared: bool = False) -> np.ndarray:
    """From a value for each token that was read to one for each unit: the mean of the tokens that touch it.

    With `shared`, a token's value is divided among its units, so that the total stays. An unread unit gets NaN.
    """
    spans = spans[: len(values)]
    if alphabet != "text" and not shared:
        return by_letter(values, spans, len(text))
    bounds = np.array(word_spans(text)).reshape(-1, 2) if alphabet == "text" else np.arange(len(text))[:, None] + [0, 1]
    first = np.searchsorted(bounds[:, 1], spans[:, 0], side="right")
    counts = np.maximum(0, np.searchsorted(bounds[:, 0], spans[:, 1], side="left") - first)
    token = np.repeat(np.arange(len(spans)), counts)
    unit = first[token] + np.arange(len(token)) - (np.cumsum(counts) - counts)[token]
    sums = np.zeros((len(bounds), *values.shape[1:]), dtype=values.dtype)
    np.add.at(sums, unit, values[token] / counts[token] if shared else values[token])
    touched = np.bincount(unit, minlength=len(bounds))
    sums[touched == 0] = np.nan
    return sums if shared else (sums.T / np.maximum(1, touched).astype(sums.dtype)).T


def runs(sizes: Sequence[int] | np.ndarray, budget: int) -> list[np.ndarray]:
    """Cut 0, 1, 2... into runs whose sizes add up to about `budget`, leaving aside the last of each."""
    starts = np.cumsum(sizes) - sizes
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(starts // max(1, budget))) + 1)


def ragged(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """An array of arrays, even where they happen to have one shape."""
    return np.fromiter(arrays, dtype=object, count=len(arrays))
