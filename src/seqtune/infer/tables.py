"""The table that `predict` writes: the input's columns, the predictions, and how far to trust them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from seqtune.data.columns import input_names
from seqtune.data.table import Table
from seqtune.data.writers import Columns
from seqtune.errors import listing
from seqtune.infer.predictor import Predictor
from seqtune.notices import Notice


def predicted(
    predictor: Predictor,
    chunks: Iterable[Table],
    inputs: list[str],
    notices: list[Notice],
    *,
    id_column: str | None,
    coverage: float,
    similarity: bool,
) -> Iterator[Columns]:
    card = predictor.shared
    margins = predictor.trust.margins(coverage, notices)
    known = predictor.training_rows if similarity else None
    far, first_far = 0, ""
    for number, table in enumerate(chunks):
        not_inputs = card.targets + ([table.find(id_column)] if id_column else [])
        inputs = input_names(table, inputs, card.inputs, not_inputs, notices)
        cleaned = predictor.clean(table, inputs, notices)
        filled = predictor.filled(table, cleaned, notices)
        rows = np.flatnonzero(filled)
        answers = predictor.answers(cleaned, rows, notices)
        doubts = answers.doubts(margins)
        if known:
            asked = [[column[row] for row in rows.tolist()] for column in cleaned]
            identity = known.similarity(asked)
            doubts["similarity"] = identity.round(4).tolist()
            if len(outside := rows[known.far(asked, identity)]):
                far, first_far = far + len(outside), first_far or table.where(int(outside[0]))
        yield _joined(table, answers.columns(), doubts, filled, [] if number else notices)
    if known:
        notices += [known.far_notice(far, first_far)] * bool(far) + known.notices


def _joined(table: Table, answers: Columns, doubts: Columns, filled: np.ndarray, notices: list[Notice]) -> Columns:
    """Where names clash, a prediction keeps its name before an input column does, and that before a doubt."""
    columns: dict[str, list[Any]] = {}
    renamed: dict[str, str] = {}

    def free(name: str, prefix: str) -> str:
        new = name
        while new in answers or new in columns or (new != name and new in table.names):
            new = prefix + new
        renamed.update({name: new} if new != name else {})
        return new

    for name, cells in zip(table.names, table.columns, strict=True):
        columns[free(name, "input_")] = cells
    columns |= {name: _with_gaps(values, filled) for name, values in answers.items()}
    for name, values in doubts.items():
        columns[free(name, "seqtune_")] = _with_gaps(values, filled)
    if renamed:
        message = f"The column {listing(renamed)} is written as {listing(renamed.values())}, since the name is taken."
        notices.append(Notice("column-renamed", len(renamed), message))
    return columns


def _with_gaps(values: Iterable[Any], filled: np.ndarray) -> list[Any]:
    """A value for each filled row, and None for the others."""
    remaining = iter(values)
    return [next(remaining) if present else None for present in filled]
