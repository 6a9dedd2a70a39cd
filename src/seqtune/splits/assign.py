"""Give each row its split, in the way that the recipe asks for."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from seqtune.data.table import Rows, Table
from seqtune.errors import UserError, quote
from seqtune.notices import Notice
from seqtune.recipe import DataSettings
from seqtune.splits import shares
from seqtune.splits.shares import UNLABELLED

_METHODS = {
    "auto": "at random, copies kept together",
    "random": "at random",
    "none": "nothing held out",
    "group": "groups of {} kept together",
    "column": "from column {}",
}


@dataclass(frozen=True)
class Request:
    """Arrays and columns have an entry for each row of the training, validation and test files, in that order."""

    seed: int
    data: DataSettings
    parts: Mapping[str, list[Table]]
    inputs: list[list[str]]  # cleaned
    alphabet: str
    given: np.ndarray  # the split of each row's file, or UNLABELLED
    strata: list[str] | None
    saved: tuple[np.ndarray, np.ndarray] | None = None  # each row's split and group, from the run being resumed


@dataclass(frozen=True)
class Split:
    parts: np.ndarray
    groups: np.ndarray  # related rows share a number
    copies: np.ndarray  # so do exact copies
    method: str  # for people
    notices: list[Notice]


def assign(request: Request) -> Split:
    data = request.data
    copies = shares.copies(request.inputs, request.alphabet)
    parts, groups = _split(request, copies)
    how, _, column = data.split.partition(":")
    method = "as in the files" if data.valid and how != "column" else _METHODS[how].format(quote(column))
    return Split(parts, groups, copies, method, _split_advice(data, request.parts, parts))


def _split(request: Request, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's split and group. Only rows of the training files move."""
    seed, data, parts, given, strata = request.seed, request.data, request.parts, request.given, request.strata
    how, _, column = data.split.partition(":")
    training_files = Rows(parts["train"])
    size = len(training_files)
    split, groups = given.copy(), copies
    if how == "column":
        named = shares.from_column(training_files.text(column), column, training_files.where)
        split[:size] = np.where(given[:size] == UNLABELLED, UNLABELLED, named)
    elif how == "group":
        keys = training_files.text(column)
        if "" in keys:
            fix = "Give every row a group."
            raise UserError(f"column {quote(column)} is empty.", fix, training_files.where(keys.index("")))
        groups = shares.number_groups([*keys, *copies[size:].tolist()])
    elif how == "random":
        groups = np.arange(len(given))
    has_validation = parts["valid"] or (split == shares.VALID).any()
    free = np.flatnonzero(split == shares.TRAIN)
    if how != "none" and not has_validation and len(free):
        wanted = [shares.VALID] if parts["test"] or how == "column" else [shares.VALID, shares.TEST]
        split[free] = shares.hold_out(groups[free], strata and [strata[row] for row in free], wanted, seed)
    return split, groups


def _split_advice(data: DataSettings, parts: Mapping[str, list[Table]], split: np.ndarray) -> list[Notice]:
    notices = []
    if data.split != "none" and not (split == shares.VALID).any():
        message = "There are too few labelled rows or groups for validation, so the last weights are kept."
        notices.append(Notice("no-validation", 1, message))
    if data.split.startswith("group:") and parts["valid"]:
        notices.append(
            Notice("no-effect", 1, f"With --valid no training row is held out, so {data.split} does nothing.")
        )
    if data.split == "auto" and not parts["valid"] and not parts["test"]:
        table = parts["train"][0]
        for name in table.names:
            if table.names.count(name) == 1 and name not in data.targets and shares.names_splits(table.text(name)):
                message = f"Column {quote(name)} looks like a ready-made split. To use it, add --split column:{name}"
                notices.append(Notice("split-column-unused", 1, message))
    return notices
