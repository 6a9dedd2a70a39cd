"""CSV and TSV, with the separator worked out from the content."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain

from seqtune.data import formulas
from seqtune.data.readers import grid, limits
from seqtune.data.readers.formats import SAMPLE_ROWS, Hints, choose_separator, extension
from seqtune.data.readers.grid import Record
from seqtune.data.readers.streams import Source
from seqtune.data.table import Table
from seqtune.errors import UserError, plural
from seqtune.notices import Notice

_QUOTING_SAMPLE = 5000  # lines
_MOST_SEPARATORS = 50 * limits.COLUMNS  # on one line, those inside quotes included


def read(source: Source, hints: Hints, size: int | None) -> Iterator[Table]:
    path, lines = source.path, iter(source.text())
    start = _take(lines, SAMPLE_ROWS)
    for number, text in enumerate(start, 1):
        if (separators := max(map(text.count, "\t;,"))) > _MOST_SEPARATORS:
            limits.check_columns(separators, f"{path}, line {number}")
    separator = choose_separator(start, extension(path) == ".csv")
    lines = chain(start, lines)
    records = _tab_records(lines, path) if separator == "\t" else _quoted_records(lines, path, separator)
    for table in grid.tables(records, path, hints, size, separator):
        _remove_apostrophes(table)
        yield table


def _take(lines: Iterator[str], count: int) -> list[str]:
    taken, characters = [], 0
    for text in lines:
        taken.append(text)
        characters += len(text)
        if len(taken) == count or characters > limits.LINE:
            break
    return taken


def _quoted_records(lines: Iterable[str], source: str, separator: str, first: int = 1) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
    line = first
    try:
        for row in reader:
            yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"the quotes in this row do not pair up ({error}).",
            'Close the quoted cell, and write a quote inside it as "".',
            f"{source}, line {line}",
        ) from None


def _tab_records(lines: Iterator[str], source: str) -> Iterator[Record]:
    """Spreadsheets quote TSV cells. Most other tools do not, and there a stray quote must not swallow later rows."""
    row: list[str] = []
    for line, text in enumerate(lines, 1):
        if text.startswith('"') or '\t"' in text or '\t "' in text:
            ahead = [text, *_take(lines, _QUOTING_SAMPLE)]
            rest = chain(ahead, lines)
            if _is_quoted(ahead, len(row)):
                yield from _quoted_records(rest, source, "\t", line)
            else:
                yield from enumerate(map(_cells, rest), line)
            return
        row = _cells(text)
        yield line, row


def _cells(text: str) -> list[str]:
    text = text.rstrip("\r\n")
    return text.split("\t") if text else []


def _is_quoted(lines: list[str], width_before: int) -> bool:
    reader, rows = csv.reader(lines, delimiter="\t", strict=True, skipinitialspace=True), 0
    try:
        for _ in reader:
            rows += 1
    except csv.Error:
        if reader.line_num <= _QUOTING_SAMPLE or not rows:  # else the sample ends inside a cell
            return False
    each_line_is_a_row = len({width_before, *map(len, map(_cells, lines))} - {0}) == 1
    return rows == len(lines) or not each_line_is_a_row


def _remove_apostrophes(table: Table) -> None:
    count = 0
    for cells in (table.names, *table.columns):
        if "'" in "".join(cells):
            for row, cell in enumerate(cells):
                if formulas.has_apostrophe(cell):
                    cells[row] = cell[1:]
                    count += 1
    if count:
        message = (
            f"The apostrophe that keeps a spreadsheet from running a formula is left out of {plural(count, 'cell')}."
        )
        table.notices.append(Notice("apostrophe-removed", count, message))
