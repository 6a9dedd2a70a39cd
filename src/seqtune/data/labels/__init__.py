"""Targets: what kind they are, and how they turn into numbers and back."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from seqtune import registry
from seqtune.data.labels import cells
from seqtune.data.labels.base import Labels, Target
from seqtune.data.labels.positions import fits_positions
from seqtune.errors import UserError, listing, quote

_MOST_INTEGER_CLASSES = 20
_ID_COLUMN = re.compile(r"(?i)(.*[_ ])?(id|accession|uuid)")
_ID = re.compile(r"(?=\D*\d)[\w.|:/-]+")

__all__ = ["Labels", "Target", "guess_task", "label_kind"]


def label_kind(task: str) -> type[Labels]:
    kind: type[Labels] = registry.resolve(str(registry.TASKS[task].labels))
    return kind


def guess_task(targets: Sequence[Target], inputs: Sequence[Sequence[str]] = (), alphabet: str = "text") -> str:
    """With the cleaned `inputs`, it also recognises a label for each of their positions."""
    if len(targets) > 1:
        if all(cells.is_yes_no(target.cells) for target in targets):
            return "multilabel"
        if words := [target.name for target in targets if not cells.is_numeric(target.cells)]:
            raise UserError(
                f"Several targets must be all numbers or all yes/no, but {listing(words)} holds other values.",
                "Train on one column of classes at a time.",
            )
        return "regression"
    [target] = targets
    if len(inputs) == 1 and fits_positions(target.cells, inputs[0], alphabet):
        return "tokens"
    present = list(compress(target.cells, cells.present(target.cells, cells.is_missing_number).tolist()))
    if present and (numbers := cells.plain_numbers(present)) is not None:
        return _guess_for_numbers(numbers)
    if cells.is_numeric(present):
        # A stray word among numbers is refused here, and never turns the numbers into classes.
        return _guess_for_numbers(cells.read_numbers(target, []))
    if cells.is_lists(present):
        return "multilabel"
    distinct = len(set(present))
    if distinct > max(_MOST_INTEGER_CLASSES, len(present) / 2):
        if not _names_rows(target.name, present):
            return "seq2seq"
        raise UserError(
            f"column {quote(target.name)} has {distinct:,} different values in {len(present):,} rows, such as "
            f"{quote(present[0])}, so it looks like row names.",
            "Check --target. If these are classes, add --task classification; if text to write, --task seq2seq.",
            target.where(target.cells.index(present[0])),
        )
    return "classification"


def _names_rows(name: str, present: list[str]) -> bool:
    sample = present[:1000]
    return bool(_ID_COLUMN.fullmatch(name)) or sum(bool(_ID.fullmatch(cell)) for cell in sample) > 0.8 * len(sample)


def _guess_for_numbers(values: np.ndarray) -> str:
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    repeated = len(distinct) <= max(2, min(_MOST_INTEGER_CLASSES, len(values) / 2))
    return "classification" if repeated and (distinct % 1 == 0).all() else "regression"
