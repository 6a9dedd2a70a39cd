"""Classification targets: one column of class names."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from seqtune import metrics
from seqtune.data.labels import cells
from seqtune.data.labels.base import Choices, Target, as_cells
from seqtune.data.table import cell_text
from seqtune.errors import UserError, listing, plural, quote
from seqtune.notices import Notice


@dataclass(frozen=True)
class Classes(Choices):
    """A label is encoded as its place in `names`. A class that training never saw gets the place after the last."""

    against_rest: bool = False  # then the first name stands for every class but the second

    @classmethod
    def labelled(cls, targets: Sequence[Target]) -> np.ndarray:
        if len(targets) > 1:
            raise UserError(
                f"Classification takes one target, not {listing(target.name for target in targets)}.",
                "Name one --target, or use --task multilabel for several yes/no columns.",
            )
        column = targets[0].cells
        is_missing = (
            cells.is_missing_number if cells.is_yes_no(column) or cells.is_numeric(column) else cells.is_missing_name
        )
        return cells.present(column, is_missing)

    @classmethod
    def fit(cls, targets: Sequence[Target], training_rows: np.ndarray) -> Self:
        [target] = targets
        spellings: dict[tuple[int, float, str], str] = {}
        for cell in dict.fromkeys(target.cells[row] for row in training_rows.tolist()):
            spellings.setdefault(_identity(cell), cell)
        names = [spellings[identity] for identity in sorted(spellings)]
        if len(names) < 2:
            raise UserError(
                f"every training row has the class {quote(names[0])} in {quote(target.name)}.",
                "Classification needs at least two classes. Check --target and the split.",
                target.where(int(training_rows[0])),
            )
        return cls([target.name], names)

    @classmethod
    def strata(cls, targets: Sequence[Target]) -> list[str]:
        keys = {cell: str(_identity(cell)) for cell in set(targets[0].cells)}
        return [keys[cell] for cell in targets[0].cells]

    def with_positive(self, name: str) -> Self:
        """Two classes: all the others, and this one."""
        matches = [each for each in self.names if _identity(each) == _identity(name)]
        matches = matches or [each for each in self.names if _folded(each) == _folded(name)]
        if len(matches) != 1:
            problem = f"data.positive_class is {quote(name)}, but no training row has that class."
            raise UserError(problem, f"The classes are {listing(self.names)}.")
        others = [each for each in self.names if each != matches[0]]
        return type(self)(self.targets, [others[0] if len(others) == 1 else f"not {matches[0]}", matches[0]], True)

    def encode(self, targets: Sequence[Target], notices: list[Notice]) -> np.ndarray:
        [target] = targets
        known = {_identity(name): place for place, name in enumerate(self.names)}
        counts = Counter(target.cells)
        places = {cell: known.get(_identity(cell), self.width) for cell in counts}
        encoded = np.array([places[cell] for cell in target.cells], dtype=np.float64)
        labelled = self.labelled(targets) | (encoded < self.width)
        encoded[~labelled] = np.nan
        if self.against_rest:
            encoded[encoded == self.width] = 0
        unseen = Counter(target.cells[row] for row in np.flatnonzero(encoded == self.width))
        if unseen:
            named = ", ".join(f"{quote(name)} ({plural(count, 'row')})" for name, count in unseen.most_common(10))
            message = f"No training row has the class {named}. Such rows count as wrong predictions."
            notices.append(Notice("unseen-class", unseen.total(), message))
        notices += _doubtful_names(list(counts) if self.against_rest else self.names, counts)
        return encoded[:, None]

    def decode(self, outputs: np.ndarray, decisions: np.ndarray | None = None) -> np.ndarray:
        return np.array(self._values)[outputs.argmax(axis=1) if decisions is None else decisions]

    @property
    def _values(self) -> list[Any]:
        """The names as numbers or as booleans, if they all are."""
        values = [_natural(name) for name in self.names]
        kinds = set(map(type, values))
        return values if kinds <= {int, float} or kinds == {bool} else self.names

    def columns(self, outputs: np.ndarray, decisions: np.ndarray | None = None) -> dict[str, list[Any]]:
        chances = {f"p_{name}": as_cells(values) for name, values in zip(self.names, outputs.T, strict=True)}
        # A table shows each label as the user spelt it.
        shown = [
            value if cell_text(value) == name else name for value, name in zip(self._values, self.names, strict=True)
        ]
        chosen = outputs.argmax(axis=1) if decisions is None else decisions
        return {"prediction": [shown[place] for place in chosen], **chances}

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, float | None]:
        return metrics.classification(labels[:, 0].astype(np.int64), outputs)

    def describe(self, labels: np.ndarray) -> str:
        counts = np.bincount(labels[:, 0].astype(np.int64), minlength=self.width)
        shares = [f"{name} {count / len(labels):.0%}" for name, count in zip(self.names[:8], counts, strict=False)]
        return f"{self.width} classes: {', '.join(shares)}{', ...' if self.width > 8 else ''}"


def _doubtful_names(classes: list[str], counts: Counter[str]) -> list[Notice]:
    notices = []
    if "NA" in classes and counts["NA"]:
        message = f'"NA" is read as a class, in {plural(counts["NA"], "row")}. If it means missing, empty those cells.'
        notices.append(Notice("na-class", counts["NA"], message))
    folded = Counter(_folded(name) for name in classes)
    names = set(classes)
    if alike := [name for name in classes if folded[_folded(name)] > 1 or _extends_another(name, names)]:
        message = f"The classes {listing(alike)} look like spellings of others, and are kept apart."
        notices.append(Notice("similar-classes", len(alike), message))
    return notices


def _identity(name: str) -> tuple[int, float, str]:
    """Sorts numbers by value, before words. "1" and "1.0" are one class, but "1.1" and "1.10" may be two."""
    value = cells.number(name)
    if value is None:
        return (1, 0.0, name.lower() if _is_boolean(name) else unicodedata.normalize("NFC", name))
    return (0, value, "" if value.is_integer() and abs(value) < 2**53 else name)


def _is_boolean(name: str) -> bool:
    return name.lower() in ("true", "false")


def _folded(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def _extends_another(name: str, names: set[str]) -> bool:
    """As when a FASTA header's description follows its label."""
    return " " in name and name.partition(" ")[0] in names


def _natural(name: str) -> Any:
    """The Python value that prints as this name, so that 1 comes back as 1 and "007" as "007"."""
    if _is_boolean(name):
        return name.lower() == "true"
    value = cells.number(name)
    if value is not None and name == str(int(value)):
        return int(value)
    return value if value is not None and name == repr(value) else name
