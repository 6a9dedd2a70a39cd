"""Fit rows to a model's length limit, and lay them end to end.

A row is one example. It becomes one sequence, or several windows if it is too long. A pack holds whole rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from seqtune.data.tokenize import Template, Tokenizer, Tokens
from seqtune.errors import UserError, plural
from seqtune.notices import Notice

# Neighbouring windows share at least this much, so that no motif is only ever seen cut in two.
_OVERLAP = 1 / 8


@dataclass(frozen=True)
class Pack:
    tokens: np.ndarray
    segments: np.ndarray
    special: np.ndarray  # whether each token is one that the template added
    lengths: np.ndarray  # of each sequence
    windows: np.ndarray  # how many sequences each row has


class EncodedRows:
    """Tokenized rows. Special tokens and windows are made as each pack is, so the ids are stored once."""

    def __init__(self, inputs: Sequence[Tokens], template: Template, max_length: int, long: str) -> None:
        room = max_length - template.size
        if room < len(inputs):
            raise UserError(
                f"A maximum length of {max_length} leaves no room beside the {template.size} special tokens.",
                "Raise --max-length.",
            )
        self.inputs, self.template, self.max_length, self._long = inputs, template, max_length, long
        self.full = np.stack([tokens.lengths for tokens in inputs], axis=1)
        self.kept = _fit(self.full, room)
        self.windows = np.ones(len(self.full), dtype=np.int64)
        if long == "window" and len(inputs) == 1:
            stride = room - int(room * _OVERLAP)
            self.windows += -(-(self.full - self.kept)[:, 0] // stride)
        self.lengths = self.kept.sum(axis=1) + template.size
        self.sizes = self.lengths * self.windows

    def followed_by(self, other: "EncodedRows") -> Self:
        """These rows and then the other's."""
        inputs = [
            Tokens(np.concatenate([one.ids, two.ids]), np.concatenate([one.offsets[:-1], two.offsets + len(one.ids)]))
            for one, two in zip(self.inputs, other.inputs, strict=True)
        ]
        return type(self)(inputs, self.template, self.max_length, self._long)

    def pack(self, rows: np.ndarray) -> Pack:
        template = self.template
        tokens = []
        for row in rows.tolist():
            kept, count = self.kept[row].tolist(), int(self.windows[row])
            for window in range(count):
                shift = (int(self.full[row, 0]) - kept[0]) * window // max(1, count - 1)
                tokens.append(template.specials[0])
                for source, length, after in zip(self.inputs, kept, template.specials[1:], strict=True):
                    start = source.offsets[row] + shift
                    tokens += [source.ids[start : start + length], after]
        pieces = np.array([len(piece) for piece in tokens])
        sequences = int(self.windows[rows].sum())
        is_special = np.tile(np.arange(2 * len(self.inputs) + 1) % 2 == 0, sequences)
        special = np.repeat(is_special, pieces)
        segments = np.repeat(np.tile([*np.ravel([(0, s) for s in template.input_segments]), 0], sequences), pieces)
        segments[special] = np.tile(np.concatenate(template.special_segments), sequences)
        lengths = np.repeat(self.lengths[rows], self.windows[rows])
        return Pack(np.concatenate(tokens), segments, special, lengths, self.windows[rows])

    def notices(self, rows: np.ndarray) -> list[Notice]:
        lost = (self.full - self.kept)[rows].sum(axis=1)
        if not (count := int((lost > 0).sum())):
            return []
        start = f"The limit is {self.max_length:,} tokens, so {plural(count, 'longer row')} (of {len(rows):,})"
        if self.windows.max() > 1:
            message = f"{start} will be read in {self.windows[rows][lost > 0].sum():,} windows. Nothing is cut."
            return [Notice("windowed", count, message)]
        message = f"{start} will be cut, losing {lost.sum():,} of all {self.full[rows].sum():,} tokens."
        return [Notice("truncated", count, message)]


class PairsApart(EncodedRows):
    """Each half of a pair is a sequence of its own, so that a model can read both alike and compare them.

    What both halves share adds nothing to their difference, so a long pair's window lies where they differ.
    """

    def __init__(self, inputs: Sequence[Tokens], template: Template, max_length: int, long: str) -> None:
        pieces = _around_differences(inputs[0], inputs[1], max_length - template.size) if long == "window" else inputs
        self._halves = [EncodedRows([tokens], template, max_length, long) for tokens in pieces]
        windows = np.maximum(self._halves[0].windows, self._halves[1].windows)
        for half in self._halves:  # each window is compared with its fellow
            half.windows, half.sizes = windows, half.lengths * windows
        self.inputs, self.template, self.max_length, self._long = inputs, template, max_length, long
        self.full = np.hstack([half.full for half in self._halves])
        self.kept = np.hstack([half.kept for half in self._halves])
        self.windows = self._halves[0].windows
        self.lengths = self._halves[0].lengths
        self.sizes = self._halves[0].sizes + self._halves[1].sizes

    def notices(self, rows: np.ndarray) -> list[Notice]:
        narrowed = (self.full[:, 0] < self.inputs[0].lengths) & (self.full == self.kept).all(axis=1)
        count = int(narrowed[rows].sum())
        message = (
            f"The limit is {self.max_length:,} tokens, so {plural(count, 'longer pair')} (of {len(rows):,}) will be "
            "read in a window that holds every difference between the halves."
        )
        return [Notice("windowed", count, message)] * bool(count) + super().notices(rows)

    def pack(self, rows: np.ndarray) -> Pack:
        """All the first halves, then all the second ones."""
        first, second = (vars(half.pack(rows)) for half in self._halves)
        return Pack(**{name: np.concatenate([first[name], second[name]]) for name in first})


def encode_rows(
    tokenizer: Tokenizer,
    inputs: Sequence[Sequence[str]],
    alphabet: str,
    max_length: int,
    long: str,
    pooling: str = "mean",
) -> EncodedRows:
    tokens = [tokenizer.encode(column, alphabet) for column in inputs]
    if pooling == "difference":
        return PairsApart(tokens, tokenizer.template(1), max_length, long)
    return EncodedRows(tokens, tokenizer.template(len(inputs)), max_length, long)


def _around_differences(first: Tokens, second: Tokens, room: int) -> list[Tokens]:
    """Long pairs lose the same flanks from both halves, until the longer half fits or only differences are left."""
    long = np.flatnonzero(np.maximum(first.lengths, second.lengths) > room)
    if not len(long):
        return [first, second]
    halves = [np.split(tokens.ids, tokens.offsets[1:-1]) for tokens in (first, second)]
    for row in long.tolist():
        one, other = halves[0][row], halves[1][row]
        before = _common_start(one, other)
        after = _common_start(one[before:][::-1], other[before:][::-1])
        spare = max(0, room - (max(len(one), len(other)) - before - after))
        left = min(before, max(spare // 2, spare - after))
        for half in halves:
            half[row] = half[row][before - left : len(half[row]) - after + min(after, spare - left)]
    return [Tokens(np.concatenate(half), np.cumsum([0, *map(len, half)])) for half in halves]


def _common_start(one: np.ndarray, other: np.ndarray) -> int:
    shorter = min(len(one), len(other))
    return int(np.append(one[:shorter] != other[:shorter], True).argmax())


def _fit(lengths: np.ndarray, room: int) -> np.ndarray:
    """How many tokens of each input fit. A pair loses from its longer half first, as in Transformers."""
    if lengths.shape[1] == 1:
        return np.minimum(lengths, room)
    shorter = np.minimum(lengths.min(axis=1), room // 2)
    longer = np.minimum(lengths.max(axis=1), room - shorter)
    first_is_longer = lengths[:, 0] > lengths[:, 1]
    return np.stack([np.where(first_is_longer, longer, shorter), np.where(first_is_longer, shorter, longer)], axis=1)
