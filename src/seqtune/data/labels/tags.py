"""Multilabel targets: several yes/no columns, or one column of lists."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from seqtune import metrics
from seqtune.data.labels import cells
from seqtune.data.labels.base import Choices, Target, as_cells
from seqtune.errors import UserError, listing, quote
from seqtune.notices import Notice

Layout = Literal["columns", "names", "flags"]


@dataclass(frozen=True)
class Tags(Choices):
    """Layouts: `columns` has a column for each label, `names` cells like "a;b", and `flags` cells like [0, 1, 1]."""

    layout: Layout
    separator: str = ";"

    @classmethod
    def labelled(cls, targets: Sequence[Target]) -> np.ndarray:
        is_missing = cells.is_missing_number if _in_columns(targets) else cells.is_missing_name
        return np.any([cells.present(target.cells, is_missing) for target in targets], axis=0)

    @classmethod
    def fit(cls, targets: Sequence[Target], training_rows: np.ndarray) -> Self:
        columns = [target.name for target in targets]
        if _in_columns(targets):
            return cls(columns, columns, "columns")
        [target] = targets
        distinct = {target.cells[row] for row in training_rows}
        separator = cells.list_separator(distinct)
        lists = [cells.split_list(cell, separator) for cell in distinct]
        names = sorted({name for items in lists for name in items})
        if not names:
            where = target.where(int(training_rows[0]))
            raise UserError(f"no training row has a label in {quote(target.name)}.", "Check --target.", where)
        longest = max(map(len, lists))
        if cells.is_yes_no(names) and (longest > 2 or all(len(items) == 2 for items in lists)):
            width = Counter(len(cells.split_list(target.cells[row], separator)) for row in training_rows).most_common(1)
            return cls(columns, [str(place + 1) for place in range(width[0][0])], "flags", separator)
        return cls(columns, names, "names", separator)

    def encode(self, targets: Sequence[Target], notices: list[Notice]) -> np.ndarray:
        if self.layout == "columns":
            return np.stack([cells.read_yes_no(target) for target in targets], axis=1)
        [target] = targets
        lists = [
            None if cells.is_missing_name(cell) else cells.split_list(cell, self.separator) for cell in target.cells
        ]
        return self._encode_flags(target, lists) if self.layout == "flags" else self._encode_names(lists, notices)

    def _encode_flags(self, target: Target, lists: list[list[str] | None]) -> np.ndarray:
        for row, items in enumerate(lists):
            if items is not None and len(items) != self.width:
                problem = f"{quote(target.cells[row])} has {len(items)} flags, but other rows have {self.width}."
                raise UserError(problem, "Give every row one flag for each label.", target.where(row))
        places = [[items[place] if items else "" for items in lists] for place in range(self.width)]
        return np.stack([cells.read_yes_no(Target(target.name, flags, target.where)) for flags in places], axis=1)

    def _encode_names(self, lists: list[list[str] | None], notices: list[Notice]) -> np.ndarray:
        places = {name: place for place, name in enumerate(self.names)}
        encoded = np.zeros((len(lists), self.width))
        unseen: Counter[str] = Counter()
        for row, items in enumerate(lists):
            if items is None:
                encoded[row] = np.nan
                continue
            encoded[row, [places[name] for name in items if name in places]] = 1
            unseen.update(name for name in items if name not in places)
        if unseen:
            message = f"No training row has the labels {listing(unseen)}, so they are neither predicted nor scored."
            notices.append(Notice("unseen-class", unseen.total(), message))
        return encoded

    def decode(self, outputs: np.ndarray, decisions: np.ndarray | None = None) -> np.ndarray:
        return (outputs >= metrics.THRESHOLD).astype(np.int64) if decisions is None else decisions

    def columns(self, outputs: np.ndarray, decisions: np.ndarray | None = None) -> dict[str, list[Any]]:
        chosen = self.decode(outputs, decisions)
        predictions: dict[str, list[Any]]
        if self.layout == "names":
            names = np.array(self.names)
            predictions = {"prediction": [self.separator.join(names[row == 1]) for row in chosen]}
        elif self.layout == "flags":
            predictions = {"prediction": chosen.tolist()}
        else:
            predictions = {f"prediction_{name}": row.tolist() for name, row in zip(self.names, chosen.T, strict=True)}
        return predictions | {f"p_{name}": as_cells(values) for name, values in zip(self.names, outputs.T, strict=True)}

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, float | None]:
        return metrics.by_column(metrics.binary, None, labels, outputs)

    def describe(self, labels: np.ndarray) -> str:
        return f"{self.width} labels, {np.nansum(labels) / len(labels):.2g} to a row"


def _in_columns(targets: Sequence[Target]) -> bool:
    return len(targets) > 1 or cells.is_yes_no(targets[0].cells)
