"""The table that `predict` writes: the input's columns, the predictions, and how far to trust them."""

from collections.abc import Iterable, Iterator, Sequence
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
    for table in chunks:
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
        yield joined(table, _with_gaps(answers.columns(), filled), _with_gaps(doubts, filled), notices)
    if known:
        notices += [known.far_notice(far, first_far)] * bool(far) + known.notices


def joined(table: Table, answers: Columns, doubts: Columns, notices: list[Notice]) -> Columns:
    """Where names clash, an answer keeps its name before an input column does, and that before a doubt."""
    columns: dict[str, Sequence[Any]] = {}
    renamed: dict[str, str] = {}

    def free(name: str, prefix: str) -> str:
        new = name
        while new in answers or new in columns or (new != name and new in table.names):
            new = prefix + new
        renamed.update({name: new} if new != name else {})
        return new

    for name, cells in zip(table.names, table.columns, strict=True):
        columns[free(name, "input_")] = cells
    columns |= answers
    for name, values in doubts.items():
        columns[free(name, "seqtune_")] = values
    if renamed:
        message = f"The column {listing(renamed)} is written as {listing(renamed.values())}, since the name is taken."
        if (notice := Notice("column-renamed", len(renamed), message)) not in notices:  # once for all chunks
            notices.append(notice)
    return columns


def _with_gaps(columns: Columns, filled: np.ndarray) -> Columns:
    """A value for each filled row, and None for the others."""
    remaining = {name: iter(values) for name, values in columns.items()}
    return {name: [next(values) if present else None for present in filled] for name, values in remaining.items()}
