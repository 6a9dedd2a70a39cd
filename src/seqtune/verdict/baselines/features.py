"""Sparse features of sequences. A feature is a 64-bit hash, so one code path serves bases, residues and words."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse

Matrix: TypeAlias = sparse.csr_array
Terms = tuple[np.ndarray, np.ndarray]  # the hash of each term, and its row
Reader = Callable[[Sequence[str]], Terms]

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_WORD = re.compile(r"\w+|[^\w\s]")
_UNSEEN_COLUMNS = 1021


def kmers(k: int) -> Reader:
    return lambda sequences: _windows(*_letters(sequences), k)


def kmers_up_to(longest: int) -> Reader:
    def read(sequences: Sequence[str]) -> Terms:
        letters, lengths = _letters(sequences)
        hashes, rows = zip(*(_windows(letters, lengths, k) for k in range(1, longest + 1)), strict=True)
        return np.concatenate(hashes), np.concatenate(rows)

    return read


def characters(k: int) -> Reader:
    """K-mers of text, in which case is folded and the ends count as spaces."""
    return lambda texts: _windows(*_letters([f" {text.casefold()} " for text in texts]), k)


def words(with_pairs: bool) -> Reader:
    def read(texts: Sequence[str]) -> Terms:
        rows = [_WORD.findall(text.casefold()) for text in texts]
        if with_pairs:
            rows = [[*row, *map(" ".join, pairwise(row))] for row in rows]
        hashes = [zlib.crc32(word.encode(errors="replace")) for row in rows for word in row]
        return np.array(hashes, dtype=np.uint64), _rows(np.array(list(map(len, rows))))

    return read


def positions(sequences: Sequence[str]) -> Terms:
    """Each letter together with its place."""
    letters, lengths = _letters(sequences)
    return _places(lengths).astype(np.uint64) << np.uint64(32) | letters, _rows(lengths)


@dataclass(frozen=True)
class Vocabulary:
    """The terms of the training rows. Others share a few last columns, so that two texts can still match in them."""

    reader: Reader
    terms: np.ndarray  # sorted
    rarity: np.ndarray  # the inverse document frequency of each column

    @classmethod
    def fit(cls, reader: Reader, sequences: Sequence[str], most: int) -> tuple[Self, Matrix]:
        """With the counts of these sequences. Only the `most` commonest terms get a column of their own."""
        hashes, rows = reader(sequences)
        terms, uses = np.unique(hashes, return_counts=True)
        if len(terms) > most:
            terms = np.sort(terms[np.argsort(-uses, kind="stable")[:most]])
        counts = _count(terms, hashes, rows, len(sequences))
        rows_with = np.bincount(counts.indices, minlength=counts.shape[1])
        return cls(reader, terms, 1 + np.log((1 + len(sequences)) / (1 + rows_with))), counts

    def counts(self, sequences: Sequence[str]) -> Matrix:
        return _count(self.terms, *self.reader(sequences), len(sequences))

    def tfidf(self, counts: Matrix) -> Matrix:
        """Rows of length 1."""
        values = counts.data * self.rarity[counts.indices]
        row = _rows(np.diff(counts.indptr))
        values /= np.sqrt(np.bincount(row, weights=values**2))[row]
        return Matrix((values, counts.indices, counts.indptr), shape=counts.shape)


def _count(terms: np.ndarray, hashes: np.ndarray, rows: np.ndarray, size: int) -> Matrix:
    columns = np.searchsorted(terms, hashes)
    unseen = np.append(terms, np.uint64(0))[columns] != hashes
    columns[unseen] = len(terms) + hashes[unseen] % _UNSEEN_COLUMNS
    width = len(terms) + _UNSEEN_COLUMNS
    cells, counts = np.unique(rows * width + columns, return_counts=True)
    starts = np.searchsorted(cells, np.arange(size + 1) * width).astype(np.int32)
    return Matrix((counts.astype(np.float64), (cells % width).astype(np.int32), starts), shape=(size, width))


def _letters(sequences: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The letters of all sequences, end to end, and how many each has."""
    letters = np.frombuffer("".join(sequences).encode("utf-32-le", "replace"), dtype="<u4")
    return letters.astype(np.uint64), np.array(list(map(len, sequences)))


def _rows(lengths: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(lengths)), lengths)


def _places(lengths: np.ndarray) -> np.ndarray:
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _windows(letters: np.ndarray, lengths: np.ndarray, k: int) -> Terms:
    hashes, counts = letters.copy(), np.maximum(lengths - k + 1, 0)
    for offset in range(1, k):
        hashes *= _MIXER
        hashes[:-offset] += letters[offset:]
    return hashes[_places(lengths) < np.repeat(counts, lengths)], _rows(counts)
