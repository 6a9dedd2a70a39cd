"""Predict and score files of any size."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TextIO

from seqtune.api import streaming
from seqtune.api.opening import (
    ColumnNames,
    Location,
    choose_strands,
    existing_run,
    names_of,
    open_predictor,
    table_of,
)
from seqtune.errors import UserError, plural
from seqtune.notices import Notice, as_json


def predict(
    run: Location,
    data: Any,
    *,
    out: Location | TextIO | None = None,
    input: ColumnNames = None,
    id: str | None = None,
    header: bool | None = None,
    reference: Location | None = None,
    strands: str | None = None,
    coverage: float = 0.9,
    similarity: bool = True,
    beams: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Predict each row, and return what `seqtune predict --json` prints.

    The table has the input's columns, the predictions, and how far to trust them. It is written a chunk at a time to
    `out`, a path or an open text stream. With no `out` it is returned as "predictions".
    """
    path = os.fspath(out) if isinstance(out, str | os.PathLike) else None
    if path is not None:
        streaming.refuse_bad_file(Path(path).expanduser(), data, reference)
    predictor = open_predictor(existing_run(run), device, precision, trust_remote_code, quiet, beams)
    choose_strands(predictor, strands)
    from seqtune.data.table import Table
    from seqtune.infer.tables import predicted

    notices, records, rows, inputs = list[Notice](), list[dict[str, Any]](), 0, names_of(input)
    chunks = streaming.chunks_of(predictor, data, header, [*inputs, *names_of(id)], reference)
    ids = streaming.Ids(id)

    def with_ids_checked(table: Table) -> Table:
        if id or table.is_fasta:
            ids.of(table, notices)
        return table

    tables = predicted(
        predictor,
        map(with_ids_checked, chunks),
        inputs,
        notices,
        id_column=id,
        coverage=coverage,
        similarity=similarity,
    )
    with streaming.results(out, records, notices) as write:
        for columns in tables:
            write(columns)
            rows += len(next(iter(columns.values())))
    notices = streaming.summed(notices)
    predictor.console.notices(notices)
    if path is not None:
        predictor.console.say(f"Wrote {plural(rows, 'row')} to {path}")
    result = {"run": os.fspath(run), "task": predictor.trained.task, "rows": rows, "warnings": as_json(notices)}
    return result | {"out": path} | ({"predictions": records} if out is None else {})


def evaluate(
    run: Location,
    data: Any,
    *,
    target: ColumnNames = None,
    input: ColumnNames = None,
    labels: Location | None = None,
    mask: Location | None = None,
    id: str | None = None,
    header: bool | None = None,
    reference: Location | None = None,
    strands: str | None = None,
    beams: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Score a run on labelled data, and return what `seqtune evaluate --json` prints."""
    from seqtune.data import parallel
    from seqtune.data.readers import Hints
    from seqtune.data.sources import is_path, new_chunks, new_data

    predictor = open_predictor(existing_run(run), device, precision, trust_remote_code, quiet, beams)
    from seqtune.infer import evaluation

    card = choose_strands(predictor, strands).trained
    notices, inputs, targets = list[Notice](), names_of(input), names_of(target)
    if (labels or mask) and card.task != "tokens":
        raise UserError(f"--labels and --mask are for the task tokens, not {card.task}.", "Use --target.")
    if card.labels is None:
        in_memory = None if is_path(data) else table_of(predictor, data, header, input)
        path = os.fspath(data) if in_memory is None else in_memory.source
        scored = evaluation.evaluate_corpus(predictor, path, in_memory, inputs, notices)
    else:
        genome = None if reference is None else os.fspath(reference)
        hints = Hints(header, [*inputs, *targets, *card.inputs, *card.targets], reference=genome)
        if labels or mask:  # they are joined by name, which takes the whole of each file
            table = new_data(data, hints)
            for file, column in ((labels, parallel.LABELS), (mask, parallel.MASK)):
                notices += parallel.attach([table], os.fspath(file), column, id) if file else []
            chunks, targets = iter([table]), [parallel.LABELS] if labels else targets
        else:
            chunks = streaming.reported(predictor, new_chunks(data, hints, streaming.CHUNK_ROWS))
        scored = evaluation.evaluate(predictor, chunks, inputs, targets, parallel.MASK if mask else None, notices)
        notices = streaming.summed(notices) if scored.chunks > 1 else notices
    predictor.console.notices(notices)
    return {
        "run": os.fspath(run),
        "task": predictor.trained.task,
        "rows": scored.rows,
        "metrics": scored.scores,
        "intervals": scored.intervals,
        "warnings": as_json(notices),
    }
