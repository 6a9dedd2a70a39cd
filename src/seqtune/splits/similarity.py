"""Which sequences are related, and how near each new one is to the training set. Sequences must be cleaned."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqtune.data import alphabets
from seqtune.splits import clusters
from seqtune.splits.alignment import Aligner
from seqtune.splits.candidates import Hits, Search, joined
from seqtune.splits.cores import Cores
from seqtune.splits.letters import Letters

_ALIGNED_PER_ROW = 6


def links(sequences: Sequence[str], alphabet: str, identity: float | None = None) -> np.ndarray:
    """Related pairs, as (pairs, 2): not all of them, but enough to connect each family."""
    letters = Letters(sequences, alphabet)
    aligner = Aligner(letters, len(sequences), identity)
    cluster, found, tried = np.arange(len(sequences)), list[tuple[int, int]](), set[tuple[int, int, int]]()
    for hits in Search(letters, len(sequences)).within(cluster):
        before = len(found)
        for pair in aligner.candidates(hits.best(_ALIGNED_PER_ROW)):
            one, other = clusters.root(cluster, pair.first), clusters.root(cluster, pair.second)
            attempt = (pair.first, pair.second, (pair.here - pair.there) // 32)
            if one == other or attempt in tried:
                continue
            if aligner.compare(pair)[1]:
                cluster[max(one, other)] = min(one, other)
                found.append((pair.first, pair.second))
            else:
                tried.add(attempt)
        if len(found) > before:
            clusters.flatten(cluster)
    return np.array(found, np.int64).reshape(-1, 2)


@dataclass(frozen=True)
class Nearest:
    identity: np.ndarray
    index: np.ndarray
    related: np.ndarray  # whether any training sequence is a relative


class NearestTraining:
    """Each call reads the whole training set once, so ask for many sequences at a time."""

    def __init__(self, sequences: Sequence[str], alphabet: str, identity: float | None = None) -> None:
        self._alphabet, self._identity = alphabet, identity
        self._cores = Cores(sequences, alphabet)
        self._first_row: dict[str, int] = {}
        for row, core in enumerate(self._cores.of(sequences)):
            self._first_row.setdefault(core, row)

    def query(self, sequences: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """For each sequence, the share of its letters that the nearest training sequence matches, and that one's index.

        Constant flanks do not count. Where nothing is alike enough to be found, the result is 0 and -1.
        """
        nearest = self.search(sequences)
        return nearest.identity, nearest.index

    def search(self, sequences: Sequence[str]) -> Nearest:
        cores = self._cores.of(sequences)
        index = np.array([self._copy_of(core) for core in cores], np.int64)
        nearest = Nearest((index >= 0).astype(float), index, index >= 0)
        others = np.flatnonzero(index < 0).tolist()
        known, rows = len(self._first_row), list(self._first_row.values())
        if not others or not known:
            return nearest
        letters = Letters([*self._first_row, *(cores[row] for row in others)], self._alphabet)
        aligner = Aligner(letters, known, self._identity)
        best: list[Hits] = []
        for hits in Search(letters, known).across():
            best = [joined([*best, hits]).best(4 * _ALIGNED_PER_ROW)]
        for pair in aligner.candidates(best[0].best(_ALIGNED_PER_ROW)):
            row, (identity, related) = others[pair.first - known], aligner.compare(pair)
            nearest.related[row] |= related
            if identity > nearest.identity[row]:
                nearest.identity[row], nearest.index[row] = identity, rows[pair.second]
        return nearest

    def _copy_of(self, core: str) -> int:
        if core not in self._first_row and self._alphabet == "dna":
            core = alphabets.reverse_complement(core)
        return self._first_row.get(core, -1)
