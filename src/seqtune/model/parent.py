"""Pooling for variants of one parent, whose few changed letters would barely move a mean over all of them."""

from collections.abc import Sequence

import numpy as np

from seqtune.data.alignment import align
from seqtune.data.stitching import Stitching
from seqtune.data.tokenize import Tokenizer
from seqtune.data.windows import encode_rows
from seqtune.model.batch import PackedBatch


class Parent:
    """A row is compared with it token by token, each with its windows laid end to end."""

    def __init__(
        self, sequence: str, positions: Sequence[int], tokenizer: Tokenizer, alphabet: str, limit: int
    ) -> None:
        """`positions` are the letters that vary, counted from 1."""
        encoded, row = encode_rows(tokenizer, [[sequence]], alphabet, limit, "window"), np.array([0])
        self.tokens = encoded.pack(row).tokens
        before = np.concatenate([[0], np.cumsum(np.isin(np.arange(len(sequence)) + 1, positions))])
        starts, ends = tokenizer.spans([sequence], alphabet)[0].T
        self.varying = Stitching(encoded, row).sources[before[ends] > before[starts]]

    def pooled(self, batch: PackedBatch, pooling: str) -> tuple[np.ndarray, np.ndarray]:
        """The tokens of the pack to pool, and how many of them each row has."""
        ends = batch.offsets[np.cumsum(batch.windows)]
        rows = np.split(batch.tokens_on_host, ends[:-1])
        found = [self._variable(row) if pooling == "variable" else self._mutated(row) for row in rows]
        counts = np.array([len(each) for each in found])
        return np.concatenate(found) + np.repeat([0, *ends[:-1]], counts), counts

    def _variable(self, row: np.ndarray) -> np.ndarray:
        return self.varying if len(row) == len(self.tokens) else self._aligned(row)[0][self.varying]

    def _mutated(self, row: np.ndarray) -> np.ndarray:
        return np.flatnonzero(row != self.tokens if len(row) == len(self.tokens) else self._aligned(row)[1])

    def _aligned(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each of the parent's tokens is in the row, and which of the row's are new.

        The token after a deletion stands in for it.
        """
        places, changed = np.zeros(len(self.tokens), dtype=np.int64), np.zeros(len(row), dtype=bool)
        for kind, start, end, own_start, own_end in align(self.tokens.tolist(), row.tolist()):
            own_start = min(own_start, len(row) - 1)
            places[start:end] = own_start if kind == "delete" else own_start + np.arange(end - start)
            changed[own_start : max(own_end, own_start + 1)] |= kind != "equal"
        return places, changed
