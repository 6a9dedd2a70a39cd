"""CSV and TSV, with the separator and the header row worked out from the content."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

from seqtune.data.readers import Hints, extension
from seqtune.data.table import Table, matching_names
from seqtune.errors import UserError, plural, quote

_SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_RESIDUES = re.compile(r"[A-Z*.\- ]{2,}|[ACGTUNacgtun ]{4,}")
_USUAL_NAMES = {"seq", "sequence", "sequences", "text", "sentence", "id", "label", "target", "x", "y", "dna", "rna"}

# The csv module's own limit is 131,072 characters, and a DNA sequence can be longer.
csv.field_size_limit(2**31 - 1)


def read(stream: TextIO, source: str, hints: Hints) -> Table:
    separator = _separator(stream, source)
    lines, rows = [], []
    for line, row in _records(stream, source, separator):
        lines.append(line)
        rows.append(row)
    if not rows:
        raise UserError("every cell is empty.", "Check that the file was exported in full.", source)
    width = len(rows[0])
    for line, row in zip(lines, rows, strict=True):
        if len(row) < width or any(cell.strip() for cell in row[width:]):
            raise UserError(
                f"{quote(separator.join(row))} has {plural(len(row), 'cell')}, but line {lines[0]} has {width}.",
                f"Give each row a cell for every column, and put quotes around any cell that holds {quote(separator)}.",
                f"{source}, line {line}",
            )
    header = _has_header(rows, hints)
    names = [cell.strip() if header else "" for cell in rows[0]]
    names = [name or str(number) for number, name in enumerate(names, 1)]
    body = rows[header:]
    columns = [[row[index] for row in body] for index in range(width)]
    return Table(source, names, columns, lines[header:], header=header)


def _records(stream: TextIO, source: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds anything, with the line on which it starts."""
    stream.seek(0)
    if separator == "\t":
        yield from _tab_records(stream)
        return
    reader = csv.reader(stream, delimiter=separator, strict=True, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"the quotes in this row do not pair up ({error}).",
            'Close the quoted cell, and write a quote inside it as "".',
            f"{source}, line {line}",
        ) from None


def _tab_records(stream: TextIO) -> Iterator[tuple[int, list[str]]]:
    """Spreadsheets quote TSV cells; most other tools do not, and there a stray quote must not swallow later rows."""
    physical = stream.readlines()
    plain = [(line, text.rstrip("\r\n").split("\t")) for line, text in enumerate(physical, 1) if text.strip()]
    if any(text.startswith('"') or '\t"' in text for text in physical):
        reader = csv.reader(physical, delimiter="\t", strict=True)
        quoted, line = [], 1
        try:
            for row in reader:
                if any(map(str.strip, row)):
                    quoted.append((line, row))
                line = reader.line_num + 1
        except csv.Error:
            return iter(plain)
        each_line_is_a_row = len({len(row) for _, row in plain}) == 1 and len(plain[0][1]) > 1
        if len(quoted) == len(plain) or not each_line_is_a_row:
            return iter(quoted)
    return iter(plain)


def _separator(stream: TextIO, source: str) -> str:
    """The separator that cuts the first rows most evenly. On a tie, the one less likely to occur inside cells."""
    evenness = {}
    for separator in "\t;,":
        stream.seek(0)
        quoting = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
        reader = csv.reader(stream, delimiter=separator, quoting=quoting)
        widths = [len(row) for row in islice(reader, _SAMPLE_ROWS) if row]
        if widths and widths[0] > 1:
            evenness[separator] = widths.count(widths[0]) / len(widths)
    if evenness:
        return max(evenness, key=evenness.__getitem__)
    return "," if extension(source) == ".csv" else "\t"


def _has_header(rows: list[list[str]], hints: Hints) -> bool:
    if hints.header is not None:
        return hints.header
    first = [cell.strip() for cell in rows[0]]
    if any(matching_names(spec, first) for spec in hints.columns if not spec.isdecimal()):
        return True
    votes = [_names_a_column(cell, [row[i].strip() for row in rows[1:_SAMPLE_ROWS]]) for i, cell in enumerate(first)]
    return True in votes or False not in votes


def _names_a_column(top: str, below: list[str]) -> bool | None:
    """Whether the top cell is unlike those under it. None where it gives no evidence."""
    below = [cell for cell in below if cell]
    if top.lower() in _USUAL_NAMES and top not in below:
        return True
    if not top or top.lower() in ("na", "nan"):
        return None
    for kind in (_NUMBER, _RESIDUES):
        if not below and kind.fullmatch(top):
            return False
        if sum(bool(kind.fullmatch(cell)) for cell in below) > 0.9 * len(below):
            return not kind.fullmatch(top)
    counts = Counter(below)
    if top in counts or len(top.split()) > 3:
        return False
    return None
