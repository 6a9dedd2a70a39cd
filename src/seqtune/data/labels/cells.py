"""Read single label cells: numbers, yes or no, lists, and the many spellings of "missing"."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from seqtune.data.labels.base import Target
from seqtune.data.table import NUMBER
from seqtune.errors import UserError, plural, quote
from seqtune.notices import Notice

_MISSING = {"", "nan", "null", "n/a", "#n/a", "<na>"}
# Among words these can be names, such as North America or no effect.
_MISSING_AMONG_NUMBERS = _MISSING | {"na", "none"}
_LONGEST_MISSING = max(map(len, _MISSING_AMONG_NUMBERS))
_YES_NO = {"1": 1.0, "1.0": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "0.0": 0.0, "false": 0.0, "no": 0.0}
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NUMBER_LIKE = re.compile(
    r"(?!\d+(\.\d+){2,}$)"  # 1.1.1.1 names an enzyme
    r"[<>~≤≥=±$€£\u2212+-]*\s*\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?\s*[%€]?|[-+]?\.\d+|[-+]?(?i:inf)"
)
_LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s][^,]*)""")
LIST_SEPARATORS = ";|,"


def is_missing_name(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_missing_number(cell: str) -> bool:
    return cell.lower() in _MISSING_AMONG_NUMBERS


def present(column: Sequence[str], is_missing: Callable[[str], bool]) -> np.ndarray:
    """Which cells hold a label."""
    missing = set(filter(is_missing, {cell for cell in column if len(cell) <= _LONGEST_MISSING}))
    return ~np.fromiter(map(missing.__contains__, column), bool, len(column))


def plain_numbers(column: Sequence[str]) -> np.ndarray | None:
    """The quick way to read a column, if each cell is missing or an ordinary finite number."""
    known = present(column, is_missing_number)
    filled = column if known.all() else list(compress(column, known.tolist()))
    if "".join(filled).encode().translate(None, b"0123456789.+-eE"):
        return None
    values = np.full(len(column), np.nan)
    try:
        values[known] = np.fromiter(map(float, filled), np.float64, len(filled))
    except ValueError:
        return None
    return None if np.isinf(values).any() else values


def number(cell: str) -> float | None:
    return value if NUMBER.fullmatch(cell) and math.isfinite(value := float(cell)) else None


def is_numeric(cells: Sequence[str]) -> bool:
    """Whether most of a column is meant as numbers, however they are written."""
    counts = Counter({cell: count for cell, count in Counter(cells).items() if not is_missing_number(cell)})
    numbers = [count for cell, count in counts.items() if len(cell) < 400 and _NUMBER_LIKE.fullmatch(cell)]
    # Going by different values too, since a placeholder such as "ND" can fill most of the rows.
    return sum(numbers) > counts.total() / 2 or len(numbers) > max(2, len(counts) / 2)


def is_yes_no(cells: Sequence[str]) -> bool:
    return all(cell.lower() in _YES_NO or is_missing_number(cell) for cell in set(cells))


def is_lists(cells: Sequence[str]) -> bool:
    """Whether cells are bracketed lists, or names joined by a separator that also occur apart."""
    distinct = set(cells)
    if distinct and all(is_bracketed(cell) for cell in distinct):
        return True
    separator = list_separator(distinct)
    parts = Counter(part for cell in distinct for part in set(split_list(cell, separator)))
    repeated = sum(count > 1 for count in parts.values())
    return repeated > len(parts) / 2 or (len(parts) < len(distinct) and repeated > len(parts) / 10)


def is_bracketed(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]")


def list_separator(cells: set[str]) -> str:
    plain = [cell for cell in cells if not is_bracketed(cell)]
    return next((mark for mark in LIST_SEPARATORS if any(mark in cell for cell in plain)), LIST_SEPARATORS[0])


def split_list(cell: str, separator: str) -> list[str]:
    if not is_bracketed(cell):
        return [part.strip() for part in cell.split(separator) if part.strip()]
    try:
        return [item.strip() if isinstance(item, str) else json.dumps(item) for item in json.loads(cell)]
    except (ValueError, RecursionError):  # as Python prints a list, or with no quotes
        return ["".join(groups).strip() for groups in _LIST_ITEM.findall(cell[1:-1])]


def read_numbers(target: Target, notices: list[Notice]) -> np.ndarray:
    """A column of numbers, with NaN where one is missing."""
    if (plain := plain_numbers(target.cells)) is not None:
        return plain
    cells = _with_decimal_points(target, notices)
    values = [math.nan if is_missing_number(cell) else number(cell) for cell in cells]
    fix = "Write a plain number, or leave the cell empty if it is unknown. For classes, add --task classification."
    return _refuse_unread(target, values, "a finite number", fix)


def read_yes_no(target: Target) -> np.ndarray:
    values = [math.nan if is_missing_number(cell) else _YES_NO.get(cell.lower()) for cell in target.cells]
    return _refuse_unread(target, values, "yes or no", "Write 1 or 0, or leave the cell empty if it is unknown.")


def _refuse_unread(target: Target, values: list[float | None], wanted: str, fix: str) -> np.ndarray:
    if bad := values.count(None):
        row = values.index(None)
        raise UserError(
            f"column {quote(target.name)} holds {quote(target.cells[row])}, which is not {wanted} "
            f"({plural(bad, 'such row')}).",
            fix,
            target.where(row),
        )
    return np.array(values, dtype=np.float64)


def _with_decimal_points(target: Target, notices: list[Notice]) -> list[str]:
    commas = [cell for cell in target.cells if "," in cell and _DECIMAL_COMMA.fullmatch(cell)]
    # Beside decimal points, or where each could be "1,234" for a thousand, the cells stay unread and are refused.
    if all(map(_MAYBE_THOUSANDS.fullmatch, commas)) or any("." in cell for cell in target.cells):
        return target.cells
    message = (
        f"Commas in {quote(target.name)} are read as decimal points, as in {quote(commas[0])}. "
        "If they separate labels, add --task multilabel."
    )
    notices.append(Notice("decimal-comma", len(commas), message))
    return [cell.replace(",", ".") for cell in target.cells]
