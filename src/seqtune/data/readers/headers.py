"""Find where a grid's table starts, and whether its first row names the columns."""

import re
from collections import Counter

from seqtune.data import alphabets
from seqtune.data.mutations import is_mutation
from seqtune.data.readers.formats import USUAL_NAMES, Hints
from seqtune.data.table import NUMBER, matching_names
from seqtune.errors import listing
from seqtune.notices import Notice

_MOST_TITLE_ROWS = 100
_NO_NAME = re.compile(r"(?i)na|nan|n/a|null|inf")


def count_titles(rows: list[list[str]], hints: Hints) -> int:
    """How many of the first rows, none of them empty, are a title or notes above the table."""
    if hints.header is False or names_asked(rows[0], hints) > 1:
        return 0
    rows = [[cell.strip() for cell in row] for row in rows]
    [(width, _)] = Counter(len(row) for row in reversed(rows) if not row[0].startswith("#")).most_common(1) or [(0, 0)]
    for place, row in enumerate(rows[: min(_MOST_TITLE_ROWS, len(rows) - 1)]):
        filled = [cell for cell in row if cell]
        if place == 0 and len(filled) == 1 and (names_asked(row, hints) or USUAL_NAMES.fullmatch(filled[0])):
            return 0
        is_note = len(filled) < max(2, width) or row[0].startswith(("#", "sep="))
        if len(row) != width and is_note and not (len(filled) > 1 and names_asked(row, hints)):
            continue
        columns = _columns(rows[place + 1 :], len(row))
        if width == 1 and alphabets.detect(columns[0]) == "text":  # any line of text may be data
            return 0
        like_data = sum(map(_is_like_the_rest, row, columns))
        asked = any(names_asked([top], hints) and top not in below for top, below in zip(row, columns, strict=True))
        if len(filled) >= min(2, width) and (asked or (not like_data and _names_most(row, columns))):
            return place
        if like_data > len(filled) / 2 or any(map(_is_a_sequence, row, columns)):
            # There is no header, so only what cannot be a row of this table is a title.
            return place if all(_is_prose(above, width) for above in rows[:place]) else 0
    return 0


def has_header(rows: list[list[str]], hints: Hints) -> tuple[bool, list[Notice]]:
    """Taking data for a header would lose a row, so that guess is reported unless the evidence is plain."""
    if hints.header is not None:
        return hints.header, []
    first = [cell.strip() for cell in rows[0]]
    if names_asked(first, hints):
        return True, []
    columns = _columns(rows[1:], len(first))
    if any(cells and all(map(is_mutation, [top, *cells])) for top, cells in zip(first, columns, strict=True)):
        return False, []
    is_name = any(map(_is_a_name, first, columns))
    is_data = any(map(_is_like_the_rest, first, columns))
    if is_name != is_data:
        return is_name, []
    message = f"The first line ({listing(first, 4)}) is read as column names. If it is data, add --no-header."
    return True, [Notice("header-guessed", 1, message)]


def names_asked(row: list[str], hints: Hints) -> int:
    """How many of the columns that the user asks for by name are in this row."""
    cells = [cell.strip() for cell in row]
    return sum(bool(matching_names(spec, cells)) for spec in set(hints.columns) if not spec.isdecimal())


def _columns(rows: list[list[str]], width: int) -> list[list[str]]:
    return [[cell for row in rows if i < len(row) and (cell := row[i].strip())] for i in range(width)]


def _names_most(row: list[str], columns: list[list[str]]) -> bool:
    return any(map(_is_a_name, row, columns)) and sum(map(bool, row)) >= sum(map(bool, columns)) - 1


def _is_a_sequence(top: str, below: list[str]) -> bool:
    return top.isupper() and " " not in top and alphabets.detect(below) != "text" and _is_like_the_rest(top, below)


def _is_prose(row: list[str], width: int) -> bool:
    return len(row) < width and (row[0].startswith(("#", "sep=")) or (len(row) == 1 and " " in row[0]))


def _is_a_name(top: str, below: list[str]) -> bool:
    above_numbers = top[:1].isalpha() and not _NO_NAME.fullmatch(top) and _are_numbers(below)
    return top not in below and (above_numbers or bool(USUAL_NAMES.fullmatch(top)))


def _is_like_the_rest(top: str, below: list[str]) -> bool:
    if not top or _is_a_name(top, below):
        return False
    if _are_numbers([top]):
        return not below or _are_numbers(below)
    alphabet, letters = alphabets.detect(below or [top]), top[:5000].replace(" ", "")
    if alphabets.is_nucleic(alphabet):
        return sum(letter in "ACGTUN" for letter in letters.upper()) >= 0.75 * len(letters)
    if alphabet == "protein":
        capitals = sum(map(str.isupper, letters)) >= 0.75 * len(letters) and "_" not in letters
        return capitals or (len(letters) >= 20 and alphabets.detect([top]) != "text")
    return top in below or (len(top.split()) > 3 and (not below or any(" " in cell for cell in below)))


def _are_numbers(cells: list[str]) -> bool:
    return sum(bool(NUMBER.fullmatch(cell.replace(",", "."))) for cell in cells) > len(cells) / 2
