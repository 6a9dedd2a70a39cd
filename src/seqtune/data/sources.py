"""Data as callers give it: one path, several, or a table in memory."""

import os
from collections.abc import Iterator
from typing import Any

from seqtune.data.readers import Hints, read_chunks, read_table
from seqtune.data.readers.memory import from_memory
from seqtune.data.table import Table
from seqtune.errors import UserError


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def training_source(data: Any) -> tuple[list[str], Table | None]:
    """The paths for a recipe, and the table if the data is in memory. Here a list of strings is a list of files."""
    if data is None:
        return [], None
    if is_path(data):
        return [os.fspath(data)], None
    if isinstance(data, list | tuple) and all(map(is_path, data)):
        return [os.fspath(path) for path in data], None
    table = from_memory(data)
    return [table.source], table


def new_data(data: Any, hints: Hints) -> Table:
    """Rows for a trained model. Here a list of strings is a list of sequences."""
    return read_table(_new_path(data), hints) if is_path(data) else from_memory(data)


def new_chunks(data: Any, hints: Hints, rows: int = 10_000) -> Iterator[Table]:
    """The same, with a file's rows a chunk at a time."""
    return read_chunks(_new_path(data), hints, rows) if is_path(data) else iter([from_memory(data)])


def _new_path(data: str | os.PathLike[str]) -> str:
    path = os.fspath(data)
    if isinstance(data, str) and not os.path.exists(path) and "." not in path[-9:-1] and "/" not in path:
        raise UserError(
            "there is no such file.", "Check the path. In Python, pass one sequence as a list of one.", path[:200]
        )
    return path
