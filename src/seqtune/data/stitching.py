"""From the tokens of a pack back to the tokens, letters and words of whole rows."""

import re
from collections.abc import Sequence

import numpy as np

from seqtune.data.windows import EncodedRows, PairsApart

NOWHERE = -1
_WORD = re.compile(r"\S+")


class Stitching:
    """How `encoded.pack(rows)` lies on those rows.

    A row's own tokens are those that the model reads, each once and without special ones; a pair's are those of its
    first half and then of its second. Where windows overlap, a token is taken from the one that gives it the most
    context.
    """

    def __init__(self, encoded: EncodedRows, rows: np.ndarray) -> None:
        windows, kept = encoded.windows[rows], encoded.kept[rows]
        self.lengths = np.where(windows > 1, encoded.full[rows, 0], kept.sum(axis=1))
        self.offsets = np.concatenate([[0], np.cumsum(self.lengths)])  # of each row, among all own tokens
        if isinstance(encoded, PairsApart):
            starts = np.concatenate([self.offsets[:-1], self.offsets[:-1] + kept[:, 0]])
            kept = kept.T.reshape(-1, 1)
        else:
            owner, window = np.repeat(np.arange(len(rows)), windows), _ranks(windows)
            spare = self.lengths - kept.sum(axis=1)
            starts = self.offsets[owner] + spare[owner] * window // np.maximum(1, windows[owner] - 1)
            kept = kept[owner]
        pieces = np.zeros((len(kept), 2 * kept.shape[1] + 1), dtype=np.int64)
        pieces[:, ::2], pieces[:, 1::2] = [len(special) for special in encoded.template.specials], kept
        is_own = np.repeat(np.tile(np.arange(pieces.shape[1]) % 2 == 1, len(kept)), pieces.ravel())
        sizes = kept.sum(axis=1)
        within = _ranks(sizes)
        own = np.repeat(starts, sizes) + within

        self.places = np.full(len(is_own), NOWHERE)  # for each token of the pack, which own token it is
        self.places[is_own] = own
        context = np.minimum(within, np.repeat(sizes, sizes) - 1 - within)
        order = np.lexsort((-context, own))
        # For each own token, which token of the pack speaks for it.
        self.sources = np.flatnonzero(is_own)[order[np.flatnonzero(np.diff(own[order], prepend=NOWHERE))]]

    def stitch(self, values: np.ndarray) -> list[np.ndarray]:
        """From a value for each token of the pack to, for each row, a value for each of its own tokens."""
        return self.by_row(values[self.sources])

    def by_row(self, values: np.ndarray) -> list[np.ndarray]:
        """Cut values of `sources` into rows."""
        return np.split(values, self.offsets[1:-1])


def token_of_letters(spans: np.ndarray, length: int) -> np.ndarray:
    """For each letter of a sequence, the token that holds it, or NOWHERE. Of overlapping k-mers, the middle one.

    `spans` is from `Tokenizer.spans`. For a row that was cut, pass only those of the tokens that were read.
    """
    first, stop = _covering(spans, np.arange(length), np.arange(length) + 1)
    return np.where(stop > first, (first + stop - 1) // 2, NOWHERE)


def token_of_words(spans: np.ndarray, text: str) -> np.ndarray:
    """For each word of `text.split()`, its first token, or NOWHERE."""
    starts, ends = np.array([word.span() for word in _WORD.finditer(text)], dtype=np.int64).reshape(-1, 2).T
    first, stop = _covering(spans, starts, ends)
    return np.where(stop > first, first, NOWHERE)


def by_letter(values: np.ndarray, spans: np.ndarray, length: int) -> np.ndarray:
    """From a value or vector for each own token of a sequence to one for each letter.

    A letter gets the mean of the tokens that hold it, or NaN if it was cut off or, like a space, has no token.
    """
    first, stop = _covering(spans[: len(values)], np.arange(length), np.arange(length) + 1)
    letters = np.full((length, *values.shape[1:]), np.nan, dtype=np.result_type(values, np.float32))
    counts = stop - first
    letters[counts > 0] = values[first[counts > 0]]
    for step in range(1, int(counts.max(initial=0))):
        more = counts > step
        letters[more] += (values[first[more] + step] - letters[more]) / (step + 1)
    return letters


def rows_by_letter(
    values: Sequence[np.ndarray], spans: Sequence[np.ndarray], sequences: Sequence[str]
) -> list[np.ndarray]:
    """`by_letter` for each row that `Stitching.stitch` gave."""
    return [by_letter(row, own, len(text)) for row, own, text in zip(values, spans, sequences, strict=True)]


def _covering(spans: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each stretch of letters, the range of tokens that touch it."""
    first = np.searchsorted(np.maximum.accumulate(spans[:, 1]), starts, side="right")
    return first, np.searchsorted(np.maximum.accumulate(spans[:, 0]), ends, side="left")


def _ranks(counts: np.ndarray) -> np.ndarray:
    """[2, 3] -> [0, 1, 0, 1, 2]"""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
