"""Excel workbooks. A sheet is held in memory whole, and its cells are read as the text that a CSV would hold."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from seqtune.data.readers import grid, headers, limits
from seqtune.data.readers.formats import FORMATS, Hints
from seqtune.data.readers.streams import Source
from seqtune.data.table import Table, cell_text
from seqtune.errors import UserError, listing, quote
from seqtune.notices import Notice

_BLOCK = 1 << 20
_CELL_BYTES = 32  # what calamine spends on each cell of a sheet's rectangle, filled or not
_FILLED_CELL = re.compile(rb"""r=["']([A-Za-z]{1,9})(\d{1,12})["'][^<>]{0,200}(?<!/)>""")
_SHARED_CELL = re.compile(rb"""t=["']s["'][^<>]{0,200}>\s*<(?:\w+:)?v>(\d{1,12})""")
_SHARED_STRING = re.compile(rb"<(?:\w+:)?si\b")


def read(source: Source, hints: Hints, size: int | None) -> Iterator[Table]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    file, stored = source.seekable()
    with _reported(source.path):
        _check_size(file, stored, source.path)
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        sheets = [
            book.get_sheet_by_name(each.name) for each in book.sheets_metadata if (each.typ, each.visible) == shown
        ]
        if not (sheets := [sheet for sheet in sheets if sheet.start is not None]):
            return
        sheet, notices = _choose(sheets, hints)
        rows = sheet.to_python()
    records = ((line, list(map(_text, row))) for line, row in enumerate(rows, sheet.start[0] + 1))
    for table in grid.tables(records, source.path, hints, size, unit="row"):
        table.notices += notices
        yield table
        notices = []


def _choose(sheets: list[Any], hints: Hints) -> tuple[Any, list[Notice]]:
    """The first sheet that has the columns asked for, or else the longest."""
    scores = [
        max((headers.names_asked(list(map(_text, row)), hints) for row in sheet.to_python(nrows=100)), default=0)
        for sheet in sheets
    ]
    best = [sheet for sheet, score in zip(sheets, scores, strict=True) if score == max(scores)]
    chosen = best[0] if max(scores) else max(best, key=lambda sheet: sheet.height)
    if not (others := [sheet.name for sheet in best if sheet is not chosen]):
        return chosen, []
    message = f"Only the sheet {quote(chosen.name)} is read, not {listing(others)}. Save another as a file to use it."
    return chosen, [Notice("other-sheets", len(others), message)]


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:  # Excel has no integers
        return str(int(cell))
    return cell_text(cell) if isinstance(cell, str | int | float) else str(cell)


def _check_size(file: IO[bytes], stored: int, path: str) -> None:
    """A small workbook can unzip to gigabytes, span billions of cells, or repeat one long text in all of them."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        expanded = sum(member.file_size for member in members)
        limits.check_expansion(expanded, stored, path)
        shared = [member for member in members if member.filename.lower().endswith("sharedstrings.xml")]
        sizes = [len(text) for member in shared for text in _SHARED_STRING.split(archive.read(member))[1:]]
        for member in members:
            columns, height = set[bytes](), 0
            with archive.open(member) as content:
                while block := content.read(_BLOCK) + content.readline(1000):
                    if cells := _FILLED_CELL.findall(block):
                        letters, rows = zip(*cells, strict=True)
                        columns.update(letters)
                        height = max(height, *map(int, set(rows)))
                    expanded += sum(sizes[i] for i in map(int, _SHARED_CELL.findall(block)) if i < len(sizes))
            if columns:
                last = max(columns, key=_column_number)
                expanded += height * _column_number(last) * _CELL_BYTES
                limits.check_expansion(expanded, stored, f"{path} (whose cells reach {last.decode()}{height})")
        limits.check_expansion(expanded, stored, path)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters.upper())))


@contextmanager
def _reported(path: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # Rust's way to fail
            raise
        problem = f"this is not an xlsx workbook, or it is damaged or has a password ({quote(error, 100)})."
        raise UserError(problem, f"Save it again as .xlsx or CSV. {FORMATS}", path) from None
