"""Tokenized rows with their targets, as a task takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from seqtune.data.labels.positions import PositionLabels, count_positions
from seqtune.data.stitching import NOWHERE, Stitching, token_of_letters, token_of_words
from seqtune.data.tokenize import Template, Tokenizer
from seqtune.data.windows import EncodedRows, Pack
from seqtune.errors import plural
from seqtune.notices import Notice

_SPANS_AT_ONCE = 1024


class Encoded(Protocol):
    """`lengths` and `sizes` take an array of rows: the tokens of one of a row's sequences, and of all of them."""

    @property
    def lengths(self) -> Any: ...

    @property
    def sizes(self) -> Any: ...

    def pack(self, rows: np.ndarray) -> Pack: ...


@dataclass(frozen=True)
class Examples:
    encoded: Encoded
    labels: np.ndarray | None = None
    positions: PositionLabels | None = None


class Translations:
    """Inputs, each with the text that a decoder should write for it."""

    def __init__(self, inputs: EncodedRows, texts: Sequence[str], tokenizer: Tokenizer, max_length: int) -> None:
        nothing, end = np.zeros(0, dtype=np.int32), np.array([tokenizer.special_ids["eos"]], dtype=np.int32)
        template = Template([nothing, end], [nothing, np.zeros_like(end)], [0])
        self.texts, self.pack, self._unknown_id = texts, inputs.pack, tokenizer.unknown_id
        self.targets = EncodedRows([tokenizer.encode(texts, "text")], template, max_length, "truncate")
        self.lengths, self.sizes = inputs.lengths, inputs.sizes + self.targets.sizes

    def notices(self, rows: np.ndarray) -> list[Notice]:
        notices, [tokens] = [], self.targets.inputs
        if cut := int((self.targets.full > self.targets.kept)[rows].sum()):
            message = (
                f"The limit is {self.targets.max_length:,} tokens, so {plural(cut, 'longer target')} will be cut for "
                "the loss. Generated text is scored against the whole target."
            )
            notices.append(Notice("truncated", cut, message))
        owners = np.searchsorted(tokens.offsets, np.flatnonzero(tokens.ids == self._unknown_id), side="right") - 1
        if unknown := len(np.intersect1d(owners, rows)):
            message = (
                f"The model has no token for some characters of {plural(unknown, 'target')}, and cannot write them."
            )
            notices.append(Notice("unknown-tokens", unknown, message))
        return notices


class PositionRows:
    """Inputs, with the token that answers for each residue, base or word."""

    def __init__(self, inputs: EncodedRows, texts: Sequence[str], tokenizer: Tokenizer, alphabet: str) -> None:
        self.inputs, self.pack, self.lengths, self.sizes = inputs, inputs.pack, inputs.lengths, inputs.sizes
        self.positions = np.array(count_positions(texts, alphabet), dtype=np.int64)
        self._own: list[np.ndarray] | None = None  # None where each position is a token
        if alphabet == "text" or not tokenizer.by_letter:
            self._own = []
            for start in range(0, len(texts), _SPANS_AT_ONCE):
                some = texts[start : start + _SPANS_AT_ONCE]
                for text, spans in zip(some, tokenizer.spans(some, alphabet), strict=True):
                    found = token_of_words(spans, text) if alphabet == "text" else token_of_letters(spans, len(text))
                    # What the tokenizer drops is answered for by the token before it.
                    self._own.append(np.maximum.accumulate(np.where(found == NOWHERE, 0, found)).astype(np.int32))

    def tokens(self, rows: np.ndarray) -> np.ndarray:
        """For each position of these rows, its token in `pack(rows)`."""
        stitching = Stitching(self.inputs, rows)
        if self._own is None:
            return stitching.sources
        starts = np.cumsum(self.sizes[rows]) - self.sizes[rows]
        each = zip(rows.tolist(), stitching.by_row(stitching.sources), starts, strict=True)
        return np.concatenate([(own if len(own) else np.array([start]))[self._own[row]] for row, own, start in each])

    def notices(self, labels: PositionLabels, rows: np.ndarray) -> list[Notice]:
        """Letters that share a token share its answer, so some of their labels may be out of reach."""
        if self._own is None:
            return []
        ids = np.concatenate(list(labels.truth(rows)))
        tokens = np.concatenate([self.inputs.inputs[0].offsets[row] + self._own[row] for row in rows.tolist()])
        width = int(ids.max()) + 1
        pairs, counts = np.unique((tokens * width + ids)[ids >= 0], return_counts=True)
        best = np.maximum.reduceat(counts, np.flatnonzero(np.diff(pairs // width, prepend=-1)))
        if not (lost := int(counts.sum() - best.sum())):
            return []
        message = (
            f"The letters of one token get one label, so {plural(lost, 'position')} cannot be right, and accuracy "
            f"cannot pass {best.sum() / counts.sum():.3f}. A model with one token a letter has no such limit."
        )
        return [Notice("shared-tokens", lost, message)]


class Vectors:
    """What a frozen backbone made of some rows, `counts` vectors for each. A row's size is now that count."""

    def __init__(self, inputs: Encoded, rows: np.ndarray, counts: np.ndarray, values: np.ndarray) -> None:
        self.pack, self._values = inputs.pack, values
        self.lengths = self.sizes = np.zeros(rows.max() + 1, dtype=np.int64)
        self.sizes[rows] = counts
        self._starts = np.cumsum(self.sizes) - self.sizes

    def of(self, rows: np.ndarray) -> np.ndarray:
        counts = self.sizes[rows]
        return self._values[
            np.repeat(self._starts[rows] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        ]
