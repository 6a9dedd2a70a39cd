"""What kind of kinship there is among a data set's rows, and which rows it joins."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from seqtune.data import alphabets
from seqtune.recipe import DataSettings
from seqtune.splits import clusters, mmseqs, positions, shares, similarity
from seqtune.splits.cores import Cores
from seqtune.splits.letters import RULES

_SAMPLE_ROWS = 2000
_FEW_EDITS = 5

_found: ContextVar[dict[bytes, np.ndarray] | None] = ContextVar("links found", default=None)


@contextmanager
def clustering_once() -> Iterator[None]:
    """For several splits of the same rows, as in a cross-validation: a search is not repeated while this lasts."""
    before = _found.set({})
    try:
        yield
    finally:
        _found.reset(before)


def _links(sequences: list[str], alphabet: str, identity: float | None, program: str) -> np.ndarray:
    search = mmseqs.links if program == "mmseqs2" else similarity.links
    if (found := _found.get()) is None:
        return search(sequences, alphabet, identity)
    key = hashlib.sha256(json.dumps([sequences, alphabet, identity, program]).encode()).digest()
    if key not in found:
        found[key] = search(sequences, alphabet, identity)
    return found[key]


class Relations:
    """`rows` are the rows of the data that are in use."""

    def __init__(self, inputs: list[list[str]], alphabet: str, data: DataSettings, rows: np.ndarray) -> None:
        self.alphabet, self._data = alphabet, data
        rules = RULES[alphabets.family(alphabet)]
        self.identity = data.identity or rules.identity
        self.copies = shares.copies(inputs, alphabet)
        _, first_row = np.unique(self.copies[rows], return_index=True)
        sample = rows[np.sort(first_row)][:: max(1, len(first_row) // _SAMPLE_ROWS)].tolist()
        # A half that nearly all pairs share, such as the one wild type, tells no rows apart.
        self.columns = [column for column in inputs if not _is_constant([column[row] for row in sample])] or inputs
        sequences = list(dict.fromkeys(column[row] for column in self.columns for row in sample))
        self._cores = Cores(sequences, alphabet)
        self.parent = positions.find_parent(sequences) if sequences and alphabet != "text" else None
        if self.parent and self._cores.templates and self.parent.typical_edits > _FEW_EDITS:
            self.parent = None  # short inserts between long constant flanks
        lengths = [len(core) for core in self._cores.of(sequences)] or [0]
        self.too_short = bool(np.quantile(lengths, 0.9) < rules.shortest)

    @property
    def meaningful(self) -> bool:
        """Whether being alike sets some pairs of rows apart from the rest."""
        return not self.parent and not self.too_short

    def links(self, rows: np.ndarray, program: str = "seqtune") -> np.ndarray:
        """Pairs of places in `rows` that are related. Pairs of inputs are related if any two halves are."""
        chosen = rows.tolist()
        cores = [core for column in self.columns for core in self._cores.of([column[row] for row in chosen])]
        place, numbers = np.tile(np.arange(len(rows)), len(self.columns)), shares.number_groups(cores)
        first = place[np.unique(numbers, return_index=True)[1]]
        near = first[_links(list(dict.fromkeys(cores)), self.alphabet, self._data.identity, program)]
        copies = shares.renumber(self.copies[rows])
        first_copy = np.unique(copies, return_index=True)[1][copies]
        found = np.concatenate([near, np.column_stack([place, first[numbers]]), np.c_[place[: len(rows)], first_copy]])
        return found[found[:, 0] != found[:, 1]]

    def clusters(self, rows: np.ndarray) -> np.ndarray:
        if not self.meaningful or not len(rows):
            return self.copies[rows]
        return clusters.connected(len(rows), self.links(rows))

    def nearest(self, training: np.ndarray, held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each held-out row, its identity to training and whether it has a relative there.

        A pair has the mean of its halves, and counts as having a relative only if both do.
        """
        known = [column[row] for column in self.columns for row in training.tolist()]
        asked = [column[row] for column in self.columns for row in held_out.tolist()]
        found = similarity.NearestTraining(known, self.alphabet, self._data.identity).search(asked)
        shape = (len(self.columns), len(held_out))
        return found.identity.reshape(shape).mean(axis=0), found.related.reshape(shape).min(axis=0)

    def mutations(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The place in `rows` and the position of every difference from the parent."""
        assert self.parent
        found = [
            positions.mutated([column[row] for row in rows.tolist()], self.parent.sequence) for column in self.columns
        ]
        return np.concatenate([each[0] for each in found]), np.concatenate([each[1] for each in found])


def _is_constant(cells: Sequence[str]) -> bool:
    return len(cells) >= 10 and max(Counter(cells).values()) > 0.8 * len(cells)
