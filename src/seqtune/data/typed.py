"""Write Parquet and xlsx, whose columns have types. Chunks wait on disk until the last has settled each type."""

import json
import math
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, Self

from seqtune.data.readers.memory import plain
from seqtune.data.table import cell_text
from seqtune.errors import UserError, quote

_XLSX_ROWS, _XLSX_COLUMNS, _XLSX_CELL = 1_048_576, 16_384, 32_767
# A number from a CSV arrives as text. With a leading zero, or more digits than a float holds, it is a name.
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,14})")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)")
_TYPES = [
    ({"bool"}, "bool"),
    ({"int"}, "int"),
    ({"int", "float"}, "float"),
    ({"int as text"}, "int"),
    ({"int as text", "float as text"}, "float"),
    ({"numbers"}, "numbers"),
]


class TypedTable:
    def __init__(self, file: IO[bytes], format: str, name: str) -> None:
        self._file, self._format, self._name = file, format, name
        self._kinds: dict[str, set[str]] = defaultdict(set)
        self._rows = 0

    def __enter__(self) -> Self:
        self._waiting = tempfile.TemporaryFile("w+", encoding="ascii")
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._waiting:
            if kind is None:
                types = {name: _column_type(kinds) for name, kinds in self._kinds.items()}
                (_write_xlsx if self._format == "xlsx" else _write_parquet)(self._file, types, self._chunks(types))

    def add(self, columns: Mapping[str, Sequence[Any]]) -> None:
        chunk = {name: list(map(plain, cells)) for name, cells in columns.items()}
        for name, cells in chunk.items():
            self._kinds[name].update(_kind(cell) for cell in cells if cell not in (None, ""))
        self._rows += len(next(iter(chunk.values()), ()))
        if self._format == "xlsx":
            self._check_excel_limits(chunk)
        self._waiting.write(json.dumps(list(chunk.values())) + "\n")

    def _check_excel_limits(self, chunk: Mapping[str, list[Any]]) -> None:
        fix = "Write .csv or .parquet instead."
        if self._rows >= _XLSX_ROWS or len(chunk) > _XLSX_COLUMNS:
            raise UserError(
                f"a sheet holds {_XLSX_ROWS:,} rows and {_XLSX_COLUMNS:,} columns at most.", fix, self._name
            )
        for name, cells in chunk.items():
            if any(len(_in_xml(cell_text(cell))) > _XLSX_CELL for cell in cells if isinstance(cell, str | list | dict)):
                problem = f"column {quote(name)} has a cell longer than Excel's limit of {_XLSX_CELL:,} characters."
                raise UserError(problem, fix, self._name)

    def _chunks(self, types: Mapping[str, str]) -> Iterator[list[list[Any]]]:
        self._waiting.seek(0)
        for line in self._waiting:
            columns = zip(json.loads(line), types.values(), strict=True)
            yield [[_convert(cell, kind) for cell in cells] for cells, kind in columns]


def _kind(cell: Any) -> str:
    if isinstance(cell, str):
        return "int as text" if _WHOLE.fullmatch(cell) else "float as text" if _DECIMAL.fullmatch(cell) else "text"
    if isinstance(cell, list) and all(type(item) in (int, float) for item in cell):
        return "numbers"
    return "text" if isinstance(cell, int) and abs(cell) >= 10**15 else type(cell).__name__


def _column_type(kinds: set[str]) -> str:
    return next((name for allowed, name in _TYPES if kinds and kinds <= allowed), "text")


def _convert(cell: Any, kind: str) -> Any:
    if cell is None or kind == "text":
        return None if cell is None else cell_text(cell)
    return None if cell == "" else int(cell) if kind == "int" else float(cell) if kind == "float" else cell


def _write_parquet(file: IO[bytes], types: Mapping[str, str], chunks: Iterator[list[list[Any]]]) -> None:
    import pyarrow
    import pyarrow.parquet

    number = pyarrow.float64()
    arrow = {"bool": pyarrow.bool_(), "int": pyarrow.int64(), "float": number, "numbers": pyarrow.list_(number)}
    schema = pyarrow.schema([(name, arrow.get(kind, pyarrow.string())) for name, kind in types.items()])
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for columns in chunks:
            writer.write_table(pyarrow.table(columns, schema=schema))


def _write_xlsx(file: IO[bytes], types: Mapping[str, str], chunks: Iterator[list[list[Any]]]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("data")

    def as_cell(value: Any) -> Any:
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        cell = WriteOnlyCell(sheet, _in_xml(cell_text(value)))
        cell.data_type = "s"  # openpyxl would take "=1+1" for a formula, and "#N/A" for an error
        return cell

    sheet.append(list(map(as_cell, types)))
    for columns in chunks:
        for row in zip(*columns, strict=True):
            sheet.append(list(map(as_cell, row)))
    with tempfile.TemporaryFile() as archive:  # a zip file is written with seeks, which gzip cannot follow
        book.save(archive)
        archive.seek(0)
        shutil.copyfileobj(archive, file)


def _in_xml(text: str) -> str:
    return _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
