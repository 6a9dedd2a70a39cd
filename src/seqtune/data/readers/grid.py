"""Rows of text cells, from CSV, TSV or a worksheet, as tables."""

import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from seqtune.data.readers import headers, limits
from seqtune.data.readers.formats import SAMPLE_ROWS, Hints
from seqtune.data.table import NUMBER, Table
from seqtune.errors import UserError, plural, quote
from seqtune.notices import Notice

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells

_TOTAL = re.compile(r"((Grand|GRAND) )?(Totals?|total|TOTALS?|Sum|Average|Mean):?")
_BATCH_ROWS = 512  # turned into columns at once; few, so that the garbage collector never has many rows to visit


def tables(
    records: Iterator[Record], source: str, hints: Hints, size: int | None, separator: str = ",", unit: str = "line"
) -> Iterator[Table]:
    start, filled = _sample(records, source, unit)
    if not filled:
        return
    titles = headers.count_titles([start[place][1] for place in filled], hints)
    header, notices = headers.has_header([start[place][1] for place in filled[titles:]], hints)
    first_line, first = start[filled[titles]]
    if titles:
        title = next(filter(str.strip, start[filled[0]][1]))
        message = f"Left out as a title: {plural(titles, unit)} above the table, starting with {quote(title)}."
        notices.append(Notice("title-skipped", titles, message))
    names = [(cell.strip() if header else "") or str(number) for number, cell in enumerate(first, 1)]
    body = _body(chain(start[filled[titles] + header :], records), first_line, len(first), hints, separator, source)
    if (ahead := next(body, None)) is None:
        raise UserError("the file has a header but no rows.", "If that line is data, add --no-header.", source)
    while ahead:
        lines, columns = as_columns(islice(chain([ahead], body), size), len(names))
        table = Table(source, list(names), columns, lines, unit, header=header, notices=notices)
        if (ahead := next(body, None)) is None:
            table.notices += _total_row(table)
        yield table
        notices = []


def as_columns(records: Iterator[Record], width: int) -> tuple["array[int]", list[list[str]]]:
    lines, columns = array("q"), [list[str]() for _ in range(width)]
    while batch := list(islice(records, _BATCH_ROWS)):
        numbers, rows = zip(*batch, strict=True)
        lines.extend(numbers)
        for column, cells in zip(columns, zip(*rows, strict=False), strict=False):
            column += cells
    return lines, columns


def _sample(records: Iterator[Record], source: str, unit: str) -> tuple[list[Record], list[int]]:
    """The first records, and the places of those that have any text."""
    start: list[Record] = []
    filled, characters = [], 0
    for line, row in records:
        limits.check_columns(len(row), f"{source}, {unit} {line}")
        if text := "".join(row).strip():
            filled.append(len(start))
            characters += len(text)
        if filled:
            start.append((line, row))
        if len(filled) == SAMPLE_ROWS or len(start) > 100 * SAMPLE_ROWS or characters > limits.LINE:
            break
    return start, filled


def _body(
    records: Iterable[Record], first_line: int, width: int, hints: Hints, separator: str, source: str
) -> Iterator[Record]:
    """Empty rows before the end are kept where there is one column, or on request."""
    waiting = array("q")
    for record in records:
        line, row = record
        if not (row and (width == 1 or row[0].strip() or "".join(row).strip())):
            if width == 1 or (hints.keep_empty_rows and len(row) > 1):
                waiting.append(line)
            continue
        if len(row) != width and (len(row) < width or any(map(str.strip, row[width:]))):
            raise UserError(
                f"{quote(separator.join(row))} has {plural(len(row), 'cell')}, but line {first_line} has {width}.",
                f"Give each row a cell for every column, and put quotes around any cell that holds {quote(separator)}.",
                f"{source}, line {line}",
            )
        if waiting:
            yield from ((empty, [""] * width) for empty in waiting)
            waiting = array("q")
        yield record


def _total_row(table: Table) -> list[Notice]:
    """ "Total" is a valid peptide, id and text, so such a row is kept."""
    first, *others = [cell for column in table.columns if (cell := column[-1].strip())] or [""]
    if not _TOTAL.fullmatch(first) or not any(NUMBER.fullmatch(cell.replace(",", ".")) for cell in others):
        return []
    message = f"The last row starts with {quote(first)} and is read as data. If it sums up the others, remove it."
    return [Notice("total-row", 1, message)]
