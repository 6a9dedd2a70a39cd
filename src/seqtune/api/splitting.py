"""Write the split that `train` would use."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqtune.data.table import Table
    from seqtune.notices import Notice
    from seqtune.recipe import Recipe
    from seqtune.splits import Split


def split(
    data: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    recipe: str | os.PathLike[str] | None = None,
    set: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
    quiet: bool = False,
    **flags: Any,
) -> dict[str, Any]:
    """Split the data as `train` would with the same arguments, and return what `seqtune split --json` prints.

    The table of id, split and cluster, a row for each input row, is written to `out` or returned as "splits".
    """
    from seqtune import splits
    from seqtune.api.reading import read_settings
    from seqtune.console import Console
    from seqtune.data import writers
    from seqtune.errors import plural
    from seqtune.notices import as_json

    settings, in_memory, notices = read_settings(data, recipe, flags, set)
    if out is not None:
        _refuse_bad_output(Path(out), settings, recipe)
    ids, assignment, found = _read(settings, in_memory)
    columns = {"id": ids, **assignment.columns()}
    notices += found + ([] if out is None else writers.write_table(columns, Path(out)))

    rows = {name: int((assignment.parts == part).sum()) for part, name in enumerate(splits.NAMES)}
    clusters = len({*assignment.groups[assignment.parts != splits.UNLABELLED].tolist()})
    console = Console(quiet)
    counts = ", ".join(f"{count:,} {name}" for name, count in rows.items())
    console.fields({"Rows": f"{counts} ({assignment.method})", "Clusters": f"{clusters:,}"})
    console.notices(notices)
    result = {"rows": rows, "clusters": clusters, "warnings": as_json(notices)}
    if out is None:
        return result | {"out": None, "splits": writers.as_records(columns)}
    console.say(f"Wrote {plural(len(ids), 'row')} to {os.fspath(out)}")
    return result | {"out": os.fspath(out)}


def _refuse_bad_output(out: Path, settings: Recipe, recipe: str | os.PathLike[str] | None) -> None:
    from seqtune.data import writers
    from seqtune.runs import RunFolder

    data = settings.data
    for source in (None, *data.train, *data.valid, *data.test, data.labels, data.mask, data.reference, recipe):
        writers.refuse_bad_output(out, Path(source) if source else None)
    RunFolder.protect(out)


def _read(settings: Recipe, in_memory: Mapping[str, Table]) -> tuple[list[str], Split, list[Notice]]:
    from seqtune.dataset import load_dataset
    from seqtune.errors import UserError

    if settings.task in ("mlm", "clm", "electra"):
        fix = "Leave out --task to split its rows. Then give the parts to train as FILE, --valid and --test."
        raise UserError(f"For {settings.task}, train cuts the data into blocks and holds out blocks, not rows.", fix)
    if not (settings.data.targets or settings.data.labels or settings.task):
        return _read_unlabelled(settings, in_memory)
    dataset = load_dataset(settings, in_memory)
    return dataset.ids, dataset.assignment, dataset.notices


def _read_unlabelled(settings: Recipe, in_memory: Mapping[str, Table]) -> tuple[list[str], Split, list[Notice]]:
    import numpy as np

    from seqtune import dataset, splits
    from seqtune.data import parallel
    from seqtune.data.alphabets import Cleaner
    from seqtune.data.table import Rows
    from seqtune.errors import UserError
    from seqtune.notices import Notice

    parts = {name: dataset.read_part(settings.data, name, in_memory) for name in splits.NAMES}
    if not parts["train"]:
        raise UserError("There is no data to split.", "Name a file: seqtune split data.csv --out split.csv")
    rows = Rows([table for part in parts.values() for table in part])
    for table in rows.tables:
        parallel.expose_set(table)
    data = dataset.name_columns(settings.data, rows.tables[0])
    raw = [dataset.input_cells(rows, name) for name in data.inputs]
    notices = [notice for table in rows.tables for notice in table.notices]
    how, _, column = data.split.partition(":")
    for table in parts["train"] if how == "column" else ():
        notices += parallel.apply_validation_flag(table, column)
    cleaner = Cleaner.fit(data.alphabet or dataset.detect_alphabet(raw, data.inputs), raw)
    inputs = dataset.clean_inputs(cleaner, raw, rows, notices)
    dataset.refuse_empty(inputs, data.inputs, rows)
    given = np.repeat(range(len(parts)), [sum(map(len, part)) for part in parts.values()])
    assignment = splits.assign(splits.Request(settings.seed, data, parts, inputs, cleaner.alphabet, given, None))
    ids = dataset.row_ids(rows, data.id, notices)
    message = "With no --target the split is not stratified by class. To get the split that train would use, add it."
    notices += [*splits.audit(assignment, np.zeros((len(rows), 0))), *assignment.notices]
    return ids, assignment, [*notices, Notice("unstratified", 1, message)]
