"""CSV and TSV, with the separator and the header row worked out from the content."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

from seqtune.data import alphabets
from seqtune.data.readers import Hints, extension
from seqtune.data.table import NUMBER, Table, matching_names
from seqtune.errors import UserError, listing, plural, quote
from seqtune.notices import Notice

_SAMPLE_ROWS = 200
_USUAL_NAMES = re.compile(r"(?i)seq|sequences?|peptides?|proteins?|dna|rna|text|sentences?|id|labels?|target|x|y")

# The csv module's own limit is 131,072 characters, and a DNA sequence can be longer.
csv.field_size_limit(2**31 - 1)


Record = tuple[int, list[str]]  # the line on which a row starts, and its cells


def read(stream: TextIO, source: str, hints: Hints) -> Table:
    physical = stream.readlines()
    separator = _separator(physical, source)
    records = _tab_records(physical, source) if separator == "\t" else _quoted_records(physical, source, separator)
    filled = [place for place, (_, row) in enumerate(records) if any(map(str.strip, row))]
    if not filled:
        raise UserError("every cell is empty.", "Check that the file was exported in full.", source)
    width = len(records[filled[0]][1])
    if width == 1:  # with one column, a blank line before the end is a row with an empty cell
        end = max(place for place, (_, row) in enumerate(records) if row)
        records = [(line, row or [""]) for line, row in records[filled[0] : end + 1]]
    elif hints.keep_empty_rows:
        records = [
            (line, row) for line, row in records[filled[0] : filled[-1] + 1] if len(row) > 1 or "".join(row).strip()
        ]
    else:
        records = [records[place] for place in filled]
    lines, rows = [line for line, _ in records], [row for _, row in records]
    for line, row in records:
        if len(row) != width and (len(row) < width or any(map(str.strip, row[width:]))):
            raise UserError(
                f"{quote(separator.join(row))} has {plural(len(row), 'cell')}, but line {lines[0]} has {width}.",
                f"Give each row a cell for every column, and put quotes around any cell that holds {quote(separator)}.",
                f"{source}, line {line}",
            )
    header, notices = _has_header(rows, hints)
    names = [(cell.strip() if header else "") or str(number) for number, cell in enumerate(rows[0], 1)]
    body = rows[header:]
    columns = [[row[index] for row in body] for index in range(width)]
    return Table(source, names, columns, lines[header:], header=header, notices=notices)


def _quoted_records(physical: list[str], source: str, separator: str) -> list[Record]:
    reader = csv.reader(physical, delimiter=separator, strict=True, skipinitialspace=True)
    records, line = [], 1
    try:
        for row in reader:
            records.append((line, row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"the quotes in this row do not pair up ({error}).",
            'Close the quoted cell, and write a quote inside it as "".',
            f"{source}, line {line}",
        ) from None
    return records


def _tab_records(physical: list[str], source: str) -> list[Record]:
    """Spreadsheets quote TSV cells. Most other tools do not, and there a stray quote must not swallow later rows."""
    stripped = (text.rstrip("\r\n") for text in physical)
    plain = [(line, text.split("\t") if text else []) for line, text in enumerate(stripped, 1)]
    if not any('"' in text for text in physical):
        return plain
    try:
        quoted = _quoted_records(physical, source, "\t")
    except UserError:
        return plain
    each_line_is_a_row = len({len(row) for _, row in plain if row}) == 1
    return plain if each_line_is_a_row and len(quoted) < len(plain) else quoted


def _separator(physical: list[str], source: str) -> str:
    """The separator that cuts the first rows most evenly. On a tie, the one less likely to occur inside cells."""
    is_csv = extension(source) == ".csv"
    evenness = {}
    rows: Iterator[list[str]]
    for separator in "\t;,":
        if separator == "\t":
            rows = (text.split("\t") for text in physical)
        else:
            rows = csv.reader(physical, delimiter=separator, skipinitialspace=True)
        widths = [len(row) for row in islice(rows, _SAMPLE_ROWS) if any(map(str.strip, row))]
        if widths and widths[0] > 1:
            evenness[separator] = widths.count(widths[0]) / len(widths)
    best = max(evenness, key=evenness.__getitem__, default="," if is_csv else "\t")
    # Elsewhere, commas that are uneven or have a space after them are punctuation in a list of sentences.
    return (
        best if is_csv or (evenness.get(best, 0) >= 0.8 and f"{best} " not in physical[0].partition('"')[0]) else "\t"
    )


def _has_header(rows: list[list[str]], hints: Hints) -> tuple[bool, list[Notice]]:
    """Taking data for a header would lose a row, so that guess is reported unless the evidence is plain."""
    if hints.header is not None:
        return hints.header, []
    first = [cell.strip() for cell in rows[0]]
    if any(matching_names(spec, first) for spec in hints.columns if not spec.isdecimal()):
        return True, []
    columns = [[cell for row in rows[1:_SAMPLE_ROWS] if (cell := row[i].strip())] for i in range(len(first))]
    is_name = any(map(_is_a_name, first, columns))
    is_data = any(map(_is_like_the_rest, first, columns))
    if is_name != is_data:
        return is_name, []
    message = f"The first line ({listing(first, 4)}) is read as column names. If it is data, add --no-header."
    return True, [Notice("header-guessed", 1, message)]


def _is_a_name(top: str, below: list[str]) -> bool:
    above_numbers = _are_numbers(below) and top[:1].isalpha() and top.lower() not in ("na", "nan", "n/a", "null", "inf")
    return top not in below and (above_numbers or bool(_USUAL_NAMES.fullmatch(top)))


def _is_like_the_rest(top: str, below: list[str]) -> bool:
    if not top or _is_a_name(top, below):
        return False
    if _are_numbers([top]):
        return not below or _are_numbers(below)
    alphabet, letters = alphabets.detect(below or [top]), top.replace(" ", "")
    if alphabets.is_nucleic(alphabet):
        return sum(letter in "ACGTUN" for letter in letters.upper()) >= 0.75 * len(letters)
    if alphabet == "protein":
        return len(letters) >= 20 or (sum(map(str.isupper, letters)) >= 0.75 * len(letters) and "_" not in letters)
    return top in below or len(top.split()) > 3


def _are_numbers(cells: list[str]) -> bool:
    return sum(bool(NUMBER.fullmatch(cell.replace(",", "."))) for cell in cells) > len(cells) / 2
