"""What a user should know about the split that they asked for."""

from collections import Counter

import numpy as np

from seqtune.data.table import Rows
from seqtune.errors import listing, plural, quote
from seqtune.notices import Notice
from seqtune.splits import shares
from seqtune.splits.relations import Relations
from seqtune.splits.shares import HELD_OUT_SHARE, TEST, TRAIN, UNLABELLED, VALID
from seqtune.splits.split import Request

_ENOUGH_ROWS = 50  # for a tenth of them to be missed


def on_split(request: Request, parts: np.ndarray, relations: Relations, divided: bool) -> list[Notice]:
    """`divided` says whether seqtune held any rows out itself."""
    data, files, notices = request.data, request.parts, []
    how = data.split.partition(":")[0]
    if how != "none" and not (parts == VALID).any():
        message = "There are too few labelled rows or groups for validation, so the last weights are kept."
        notices.append(Notice("no-validation", 1, message))
    if how in ("group", "similarity", "position") and files["valid"] and not divided:
        message = f"With --valid no training row is held out, so {data.split} does nothing."
        notices.append(Notice("no-effect", 1, message))
    if how == "auto" and not files["valid"] and not files["test"]:
        table = files["train"][0]
        for name in table.names:
            if table.names.count(name) == 1 and name not in data.targets and shares.names_splits(table.text(name)):
                message = f"Column {quote(name)} looks like a ready-made split. To use it, add --split column:{name}"
                notices.append(Notice("split-column-unused", 1, message))
    if relations.parent and (parts > TRAIN).any() and (how in ("random", "column") or files["test"] or not divided):
        message = (
            "All rows are variants of one parent, so only exact copies count as leaks. To score positions that "
            "training has not seen, put the rows in one file and use --split position."
        )
        notices.append(Notice("one-parent", 1, message))
    if divided and not files["test"] and how != "column":
        notices += _uneven(request, parts)
    return notices


def _uneven(request: Request, parts: np.ndarray) -> list[Notice]:
    used, tested = int((parts != UNLABELLED).sum()), np.flatnonzero(parts == TEST)
    share = 1 / request.data.folds if request.data.folds else HELD_OUT_SHARE
    problems = []
    if used >= _ENOUGH_ROWS and not share / 2 <= len(tested) / used <= share * 2:
        problems.append(f"the test set has {len(tested):,} of {plural(used, 'row')}")
    if strata := request.strata:
        counts = Counter(strata[row] for row in np.flatnonzero(parts == TRAIN).tolist())
        seen = {strata[row] for row in tested.tolist()}
        if absent := [name for name, count in counts.items() if count >= _ENOUGH_ROWS and name not in seen]:
            cells = Rows(request.parts["train"]).text(request.data.targets[0])  # strata are not the user's words
            problems.append(f"no test row has the label {listing(cells[strata.index(name)] for name in absent)}")
    if not problems:
        return []
    return [Notice("uneven-split", len(problems), f"Large groups are kept whole, so {' and '.join(problems)}.")]
