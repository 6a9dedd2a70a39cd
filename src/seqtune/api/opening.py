"""From a caller's arguments to a model and the table that it is to read."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqtune.errors import UserError

if TYPE_CHECKING:
    from seqtune.data.table import Table
    from seqtune.infer.predictor import Predictor

Location = str | os.PathLike[str]
ColumnNames = str | int | Sequence[str | int] | None


def existing_run(run: Location) -> Location:
    """A mistyped run is never looked for on the Hub."""
    if "://" not in os.fspath(run) and not Path(run).expanduser().is_dir():
        raise UserError("there is no such run folder.", "Name the folder that train wrote.", os.fspath(run))
    return run


def open_predictor(
    model: Location,
    device: str,
    precision: str,
    trust_remote_code: bool,
    quiet: bool,
    beams: int | None = None,
    config: Location | None = None,
    tokenizer: Location | None = None,
) -> Predictor:
    from seqtune.console import Console
    from seqtune.infer.predictor import Predictor
    from seqtune.recipe import Recipe
    from seqtune.runs.mirror import Mirror

    generation = {} if beams is None else {"generation.beams": beams}
    settings = Recipe().replace({"runtime.device": device, "runtime.precision": precision} | generation).runtime
    name = str(Mirror(os.fspath(model)).cached_model()) if "://" in os.fspath(model) else os.fspath(model)
    files = {"config": config and os.fspath(config), "tokenizer": tokenizer and os.fspath(tokenizer)}
    predictor = Predictor(name, settings, trust_remote_code, Console(quiet), **files)  # type: ignore[arg-type]
    predictor.generation = generation
    return predictor


def table_of(
    predictor: Predictor, data: Any, header: bool | None, named: ColumnNames, *, every_row: bool = True
) -> Table:
    from seqtune.data.readers import Hints
    from seqtune.data.sources import new_data

    card = predictor.card
    columns = [*names_of(named), *(card.inputs + card.targets if card else [])]
    return new_data(data, Hints(header, columns, keep_empty_rows=every_row))


def choose_strands(predictor: Predictor, strands: str | None) -> Predictor:
    from seqtune.recipe import Recipe

    if strands is not None:
        predictor.read_strands(Recipe().replace({"data.strands": strands}).data.strands)
    return predictor


def names_of(names: ColumnNames) -> list[str]:
    return [] if names is None else [str(names)] if isinstance(names, str | int) else [str(name) for name in names]
