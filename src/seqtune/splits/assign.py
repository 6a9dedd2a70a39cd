"""Give each row its split and its group, in the way that the recipe asks for, and find what leaks."""

from dataclasses import replace

import numpy as np

from seqtune.data.table import Rows
from seqtune.errors import UserError, quote
from seqtune.notices import Notice
from seqtune.splits import advice, leaks, mmseqs, shares
from seqtune.splits.methods import Divider, group_column
from seqtune.splits.relations import Relations
from seqtune.splits.shares import TEST, TRAIN, UNLABELLED, VALID
from seqtune.splits.split import Request, Split

_AUTOMATIC = ("auto", "similarity", "position", "random")


def assign(request: Request) -> Split:
    data = request.data
    request = request if data.split_seed is None else replace(request, seed=data.split_seed)
    how, _, column = data.split.partition(":")
    _refuse_conflicts(request)
    parts = _as_given(request)
    relations = Relations(request.inputs, request.alphabet, data, np.flatnonzero(parts != UNLABELLED))
    brought = bool((parts > TRAIN).any())
    free, wanted = np.flatnonzero(parts == TRAIN), _wanted(request, parts)

    groups, folds, division = np.full(len(parts), -1), None, None
    method = "nothing held out" if how == "none" and not brought else "as in the files"
    if wanted and len(free):
        division = Divider(request, relations, free, wanted).divide()
        parts[free], method = division.parts, division.method
        method = f"test as in the file; for validation, {method}" if request.parts["test"] else method
        if division.groups_are_related:
            groups[free] = shares.renumber(division.groups)
        if division.folds is not None:
            folds = np.zeros(len(parts), np.int64)
            folds[free] = division.folds
            method += f"; fold {data.fold or 1} of {data.folds}"
    elif how == "group":
        groups[free] = group_column(request, column)[free]
    method = f"from column {quote(column)}" if how == "column" else method

    resumed = request.saved if how in _AUTOMATIC and _could_be_drawn(request.saved, request.given, wanted) else None
    changed = bool(resumed and (resumed[0] != parts).any())
    if resumed:
        parts, groups = np.array(resumed[0]), np.array(resumed[1])
    else:
        groups = _complete(groups, parts, relations, folds is not None)

    search = leaks.Search(relations, parts)
    leaked = exact = (parts > TRAIN) & np.isin(relations.copies, relations.copies[parts == TRAIN])
    # Where whole clusters were held out there is nothing to find, and the search waits until identities are asked for.
    sealed = division and division.keeps_relatives and not brought and not changed
    notices = (division.notices if division else []) + advice.on_split(request, parts, relations, division is not None)
    if relations.meaningful and not sealed and not (division and division.inseparable):
        if search.finds_one_family():
            message = "Nearly all rows are of one or two families, so only exact copies count as leaks."
            notices.append(Notice("one-family", 1, f"{message} Scores say nothing of other families."))
        else:
            leaked = exact | search.related
    return Split(parts, groups, relations.copies, method, notices, leaked, exact, folds, search.identities)


def _could_be_drawn(saved: tuple[np.ndarray, np.ndarray] | None, given: np.ndarray, wanted: list[int]) -> bool:
    """A saved split stands in for the drawing, and never for the files that rows came from."""
    if saved is None or len(saved[0]) != len(given):
        return False
    return bool(np.where(given == TRAIN, np.isin(saved[0], [TRAIN, *wanted]), saved[0] == given).all())


def _refuse_conflicts(request: Request) -> None:
    data = request.data
    if data.fold and data.fold > (data.folds or 0):
        problem = f"data.fold is {data.fold}, but data.folds (--folds) is {data.folds or 'not set'}."
        raise UserError(problem, "Folds are counted from 1 up to data.folds.")
    if data.folds and (request.parts["test"] or data.split == "none" or data.split.startswith("column:")):
        other = "--test" if request.parts["test"] else f"--split {data.split}"
        fix = "Leave out one of them. To cross-validate over the values of a column, use --split group:COLUMN."
        raise UserError(f"--folds tests on each row in turn, which does not go with {other}.", fix)
    if data.cluster_with == "mmseqs2" and not request.saved:
        mmseqs.program(request.alphabet)


def _as_given(request: Request) -> np.ndarray:
    """Each row's split by its file, or by the column that names it. Only rows of the training files move."""
    how, _, column = request.data.split.partition(":")
    parts = request.given.copy()
    if how == "column":
        rows = Rows(request.parts["train"])
        named = shares.from_column(rows.text(column), column, rows.where)
        parts[: len(rows)] = np.where(parts[: len(rows)] == UNLABELLED, UNLABELLED, named)
    return parts


def _wanted(request: Request, parts: np.ndarray) -> list[int]:
    """The parts that must be taken from the training rows."""
    data = request.data
    if data.split == "none":
        return []
    if request.parts["valid"] or (parts == VALID).any():
        return [TEST] if data.folds else []
    return [VALID] if request.parts["test"] or data.split.startswith("column:") else [VALID, TEST]


def _complete(groups: np.ndarray, parts: np.ndarray, relations: Relations, all_tested: bool) -> np.ndarray:
    """Group the rows that have no group yet, so that the bootstrap can resample every held-out part."""
    groups, size = groups.copy(), len(groups)
    scored = np.flatnonzero((groups < 0) & (parts >= (TRAIN if all_tested else VALID)))
    groups[scored] = size + shares.renumber(relations.clusters(scored))
    # A training row joins its held-out copy.
    of_copy = 2 * size + np.arange(size)
    of_copy[relations.copies[scored]] = groups[scored]
    return shares.renumber(np.where(groups < 0, of_copy[relations.copies], groups))
