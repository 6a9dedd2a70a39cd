"""Write columns as CSV, TSV, JSON, JSON Lines, Parquet or xlsx, at once or a chunk at a time."""

import csv
import gzip
import io
import json
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import IO, Any, Self, TextIO, cast

from seqtune import registry
from seqtune.data import formulas
from seqtune.data.readers import extension
from seqtune.data.table import cell_text
from seqtune.data.typed import TypedTable
from seqtune.errors import UserError, listing, plural
from seqtune.notices import Notice

Columns = Mapping[str, Sequence[Any]]


def refuse_bad_output(path: Path, source: Path | None) -> None:
    """Find out before the work, not after it, that its result cannot be written."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir():
        problem = "this is a folder."
    elif source and source.exists() and path.exists() and path.samefile(source):
        problem = "this is the input file, which is never overwritten."
    elif extension(path) in (".xls", ".xlsm") or registry.EXTENSIONS.get(extension(path)) in ("fasta", "bed"):
        problem = f"seqtune cannot write {extension(path)} files."
    elif not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
        problem = "seqtune cannot write here."
    else:
        return
    fix = "Name another file with --out, ending in .csv, .tsv, .json, .jsonl, .parquet or .xlsx."
    raise UserError(problem, fix, str(path))


def write_table(columns: Columns, path: Path) -> list[Notice]:
    with TableWriter(path) as writer:
        writer.write(columns)
    return writer.notices


def write_stream(columns: Columns, stream: TextIO, suffix: str = ".csv") -> list[Notice]:
    with TableWriter(stream, suffix) as writer:
        writer.write(columns)
    return writer.notices


class TableWriter:
    """Writes in the format that a path's extension names, or as CSV. The file appears whole or not at all.

    In place of a path it takes an open text stream, with `suffix` for the format. Every chunk has the same columns.
    """

    def __init__(self, to: Path | TextIO, suffix: str = ".csv") -> None:
        self._to = to
        self._format = registry.EXTENSIONS.get(extension(to) if isinstance(to, Path) else suffix, "delimited")
        self._separator = "\t" if (extension(to) if isinstance(to, Path) else suffix) in (".tsv", ".tab") else ","
        self._names: list[str] | None = None
        self._typed: TypedTable | None = None
        self._escaped = self.rows = 0

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            if not isinstance(self._to, Path):
                self._stream = self._to
            elif self._format in ("parquet", "xlsx"):
                file = _replacing(self._to, cleanup)
                self._typed = cleanup.enter_context(TypedTable(file, self._format, str(self._to)))
            else:
                self._stream = cleanup.enter_context(
                    io.TextIOWrapper(_replacing(self._to, cleanup), "utf-8", newline="")
                )
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if kind:
            self._cleanup.__exit__(kind, error, trace)
            return
        with self._cleanup:
            if self._format == "json":
                self._stream.write("]" if self.rows else "[]")

    def write(self, columns: Columns) -> None:
        if self._names is not None and list(columns) != self._names:
            problem = f"Later rows have the columns {listing(columns)}, but the first had {listing(self._names)}."
            raise UserError(problem, "Give every row the same columns.")
        if self._typed:
            self._typed.add(columns)
        elif self._format in ("json", "jsonl"):
            for row, record in enumerate(as_records(columns), self.rows):
                text = json.dumps(record, ensure_ascii=False)
                self._stream.write(f"{text}\n" if self._format == "jsonl" else f"{', ' if row else '['}{text}")
        else:
            writer = csv.writer(_UnixLines(self._stream), delimiter=self._separator)
            if self._names is None:
                writer.writerow(map(self._as_text, columns))
            writer.writerows(map(self._as_text, row) for row in zip(*columns.values(), strict=True))
        self._names = list(columns)
        self.rows += len(next(iter(columns.values()), ()))

    @property
    def notices(self) -> list[Notice]:
        message = (
            f"An apostrophe was put before {plural(self._escaped, 'cell')} that a spreadsheet would run as a formula. "
            "JSON Lines output keeps such text as it is."
        )
        return [Notice("formula-escaped", self._escaped, message)] if self._escaped else []

    def _as_text(self, cell: Any) -> str:
        text = cell_text(cell)
        if formulas.needs_apostrophe(text):
            self._escaped += 1
            return f"'{text}"
        return text


def _replacing(path: Path, cleanup: ExitStack) -> IO[bytes]:
    """A file that takes the place of `path` once `cleanup` ends with no error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A pipe or a device, such as /dev/stdout, cannot be replaced.
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    partial = path if in_place else path.with_name(f".{path.name}.{os.getpid()}.partial")

    def finish(kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            partial.unlink(missing_ok=True)
        else:
            partial.replace(path)

    if not in_place:
        cleanup.push(finish)
    file = cleanup.enter_context(partial.open("wb"))
    if path.suffix.lower() != ".gz":
        return file
    return cast(IO[bytes], cleanup.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)))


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
