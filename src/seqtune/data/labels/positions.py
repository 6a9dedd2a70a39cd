"""Targets of the tokens task: a label for each residue, base or word."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np

from seqtune import metrics
from seqtune.data.labels import cells
from seqtune.data.labels.base import Labels, Target
from seqtune.data.labels.texts import hashes
from seqtune.errors import UserError, listing, plural, quote
from seqtune.notices import Notice

UNCOUNTED = -1


@dataclass(frozen=True)
class PositionLabels:
    """Every row's labels, end to end. Row i is `ids[offsets[i]:offsets[i + 1]]`, as long as its input."""

    ids: np.ndarray  # places in `Positions.names`; the place after the last for a label that training never saw
    mask: np.ndarray  # whether each position counts in the loss and the scores
    offsets: np.ndarray

    def row(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """One row's ids and mask."""
        span = slice(self.offsets[row], self.offsets[row + 1])
        return self.ids[span], self.mask[span]

    def truth(self, rows: np.ndarray) -> np.ndarray:
        """An object for each row: its ids, with UNCOUNTED at the positions that are masked."""
        return as_objects([np.where(mask, ids, UNCOUNTED) for ids, mask in map(self.row, rows.tolist())])

    def counted(self, rows: np.ndarray) -> np.ndarray:
        """The ids that count, of some rows in file order."""
        chosen = np.zeros(len(self.offsets) - 1, dtype=bool)
        chosen[rows] = True
        return self.ids[np.repeat(chosen, np.diff(self.offsets)) & self.mask]


@dataclass(frozen=True)
class Positions(Labels):
    """`encode` gives a hash for each row, and `align` the labels themselves.

    Outputs for `decode` and `columns` are (rows,) objects, each (positions, width) probabilities. `score` takes the
    positions that count: their ids, and (positions, width) probabilities.
    """

    separator: str = ""  # none where each label is one character

    @classmethod
    def labelled(cls, targets: Sequence[Target]) -> np.ndarray:
        if len(targets) > 1:
            problem = f"The tokens task takes one target, not {listing(target.name for target in targets)}."
            raise UserError(problem, "Name one --target.")
        return np.array([bool(cell) for cell in targets[0].cells], dtype=bool)

    @classmethod
    def fit(cls, targets: Sequence[Target], training_rows: np.ndarray) -> Self:
        [target] = targets
        separator = separator_of(target.cells)
        names = sorted({name for row in training_rows for name in split(target.cells[row], separator)})
        if len(names) < 2:
            problem = f"the training rows have fewer than two different labels in {quote(target.name)}."
            raise UserError(problem, "Check the labels and the split.", target.where(int(training_rows[0])))
        return cls([target.name], names, separator)

    def encode(self, targets: Sequence[Target], notices: list[Notice]) -> np.ndarray:
        texts = ("\0".join(split(cell, self.separator)) for cell in targets[0].cells)
        return np.where(self.labelled(targets), hashes(texts), np.nan)[:, None]

    def align(
        self, target: Target, lengths: Sequence[int], mask: Target | None, notices: list[Notice]
    ) -> PositionLabels:
        """`lengths` are those of the cleaned inputs, from `count_positions`. A row with no labels is all masked."""
        labels = _rows(target, self.separator, lengths, "labels")
        places = {name: place for place, name in enumerate(self.names)}
        flat = list(chain.from_iterable(row or [""] * length for row, length in zip(labels, lengths, strict=True)))
        ids = np.array([places.get(name, self.width) for name in flat], dtype=np.int32)
        counts = np.repeat([bool(row) for row in labels], lengths)
        if mask:
            counts &= _read_mask(mask, labels, lengths)
        if unseen := Counter(flat[place] for place in np.flatnonzero((ids == self.width) & counts)):
            message = f"No training row has the labels {listing(unseen)}. Such positions count as wrong predictions."
            notices.append(Notice("unseen-class", unseen.total(), message))
        return PositionLabels(ids, counts, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        rows = [self.separator.join(self.names[place] for place in row.argmax(axis=1)) for row in outputs]
        return np.array(rows, dtype=object)

    def columns(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        return {"prediction": self.decode(outputs).tolist()}

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, float | None]:
        return metrics.classification(labels.reshape(-1).astype(np.int64), outputs)

    def describe(self, labels: np.ndarray) -> str:
        return f"{self.width} labels: {', '.join(self.names[:8])}{', ...' if self.width > 8 else ''}"


def as_objects(rows: Sequence[np.ndarray]) -> np.ndarray:
    """One object for each row, even where all have the same shape."""
    return np.fromiter(rows, dtype=object, count=len(rows))


def count_positions(inputs: Sequence[str], alphabet: str) -> list[int]:
    return [len(text.split()) for text in inputs] if alphabet == "text" else list(map(len, inputs))


def separator_of(column: Sequence[str]) -> str:
    if any(map(cells.is_bracketed, column)):
        return " "
    joined = "".join(column)
    return "," if "," in joined else " " if " " in joined else ""


def split(cell: str, separator: str) -> list[str]:
    if cells.is_bracketed(cell) or separator == ",":
        return cells.split_list(cell, ",")
    return cell.split() if separator else list(cell)


def fits_positions(column: Sequence[str], inputs: Sequence[str], alphabet: str) -> bool:
    """Whether most cells have one label, out of a few, for each position of their input."""
    step = max(1, len(column) // 1000)
    pairs = [(cell, text) for cell, text in zip(column[::step], inputs[::step], strict=True) if cell]
    separator = separator_of([cell for cell, _ in pairs])
    if alphabet == "text" and not separator:
        return False
    labels = [split(cell, separator) for cell, _ in pairs]
    lengths = count_positions([text for _, text in pairs], alphabet)
    names = set(chain.from_iterable(labels))
    fitting = sum(len(row) == length > 1 for row, length in zip(labels, lengths, strict=True))
    is_number = not separator and "." in names and any(map(str.isdigit, names))
    is_class = len(set(map(tuple, labels))) <= min(20, len(pairs) / 4)
    few = len(names) <= min(100, sum(lengths) / 2)
    # A count can by chance have as many digits as a short input has letters.
    is_count = not separator and not names.isdisjoint("23456789") and min(lengths) <= 15
    return fitting > len(pairs) / 2 and few and not (is_number or is_class or is_count)


def _rows(target: Target, separator: str, lengths: Sequence[int], what: str) -> list[list[str]]:
    rows = [split(cell, separator) for cell in target.cells]
    if bad := [
        row for row, (items, length) in enumerate(zip(rows, lengths, strict=True)) if items and len(items) != length
    ]:
        row = bad[0]
        raise UserError(
            f"the input has length {lengths[row]}, but {quote(target.cells[row])} has {len(rows[row])} {what} "
            f"({plural(len(bad), 'such row')}).",
            "Give exactly one for each residue, base or word.",
            target.where(row),
        )
    return rows


def _read_mask(mask: Target, labels: list[list[str]], lengths: Sequence[int]) -> np.ndarray:
    rows = _rows(mask, separator_of(mask.cells), lengths, "mask values")
    for row, flags in enumerate(rows):
        if (labels[row] and not flags) or not set(flags) <= {"0", "1"}:
            problem = f"the mask is {quote(mask.cells[row])}." if flags else "this row has labels but no mask."
            raise UserError(problem, "Write 1 for each position that counts, and 0 for the others.", mask.where(row))
    text = "".join("".join(flags) or "0" * length for flags, length in zip(rows, lengths, strict=True))
    return np.frombuffer(text.encode(), dtype=np.uint8) == ord("1")
