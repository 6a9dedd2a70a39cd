"""Write columns as CSV, TSV, JSON or JSON Lines."""

import csv
import gzip
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from seqtune import registry
from seqtune.data.readers import extension
from seqtune.data.table import cell_text
from seqtune.errors import UserError, plural
from seqtune.notices import Notice

Columns = Mapping[str, Sequence[Any]]

_FORMULA_START = re.compile(r"[\t\r]|\s*[=@+-]")
_HARMLESS = re.compile(r"\s*([-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?|[-+]+|[-+](?i:inf|infinity))\s*")


def refuse_bad_output(path: Path, source: Path | None) -> None:
    """Find out before the work, not after it, that its result cannot be written."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir():
        problem = "this is a folder."
    elif source and source.exists() and path.exists() and path.samefile(source):
        problem = "this is the input file, which is never overwritten."
    elif extension(path) in (".xlsx", ".xls", ".parquet") or registry.EXTENSIONS.get(extension(path)) == "fasta":
        problem = f"seqtune cannot write {extension(path)} files."
    elif not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
        problem = "seqtune cannot write here."
    else:
        return
    raise UserError(problem, "Name another file with --out, ending in .csv, .tsv, .json or .jsonl.", str(path))


def write_table(columns: Columns, path: Path) -> list[Notice]:
    """Write in the format that the extension names, or as CSV. The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A pipe or a device, such as /dev/stdout, cannot be replaced.
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    partial = path if in_place else path.with_name(f".{path.name}.partial")
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(partial, "wt", encoding="utf-8", newline="") as stream:
        notices = write_stream(columns, stream, extension(path))
    if not in_place:
        partial.replace(path)
    return notices


def write_stream(columns: Columns, stream: TextIO, suffix: str = ".csv") -> list[Notice]:
    if suffix in (".jsonl", ".ndjson"):
        stream.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in as_records(columns))
        return []
    if suffix == ".json":
        json.dump(as_records(columns), stream, ensure_ascii=False)
        return []
    escaped = 0

    def as_text(cell: Any) -> str:
        nonlocal escaped
        text = cell_text(cell)
        if _FORMULA_START.match(text) and not _HARMLESS.fullmatch(text):
            escaped += 1
            return f"'{text}"
        return text

    writer = csv.writer(_UnixLines(stream), delimiter="\t" if suffix in (".tsv", ".tab") else ",")
    writer.writerow(map(as_text, columns))
    writer.writerows(map(as_text, row) for row in zip(*columns.values(), strict=True))
    if not escaped:
        return []
    message = (
        f"An apostrophe was put before {plural(escaped, 'cell')} that a spreadsheet would run as a formula. "
        "JSON Lines output keeps such text as it is."
    )
    return [Notice("formula-escaped", escaped, message)]


@dataclass(frozen=True)
class _UnixLines:
    """Told to end lines with \\n alone, the csv module would stop quoting a cell that holds \\r."""

    stream: TextIO

    def write(self, row: str) -> None:
        self.stream.write(row.removesuffix("\r\n") + "\n")


def as_records(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, map(_strict, row), strict=True)) for row in zip(*columns.values(), strict=True)]


def _strict(cell: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return cell
