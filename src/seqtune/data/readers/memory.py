"""Data that is already in Python: a DataFrame, a dict of columns, or a list of sequences, pairs or records."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from seqtune.data.table import Table
from seqtune.errors import UserError, quote


def from_memory(data: Any) -> Table:
    columns = {str(name).strip(): [plain(cell) for cell in cells] for name, cells in _columns(data)}
    sizes = {len(cells) for cells in columns.values()} or {0}
    if len(sizes) > 1:
        raise UserError(f"The columns have different lengths: {sorted(sizes)}.", "Give each row a value, or None.")
    if sizes == {0}:
        raise UserError("The data has no rows.", "Pass at least one.")
    return Table("<data>", list(columns), list(columns.values()), range(1, sizes.pop() + 1), unit="row")


def _columns(data: Any) -> list[tuple[Any, Any]]:
    if hasattr(data, "columns"):
        if len(set(data.columns)) < len(data.columns):
            raise UserError("The DataFrame has columns that share a name.", "Rename all but one.")
        return [(name, data[name]) for name in data.columns]
    if isinstance(data, Mapping):
        if single := [
            name for name, cells in data.items() if isinstance(cells, str | Mapping) or not isinstance(cells, Iterable)
        ]:
            raise UserError(
                f"Column {quote(single[0])} is not a list of values.", "Give each column a value for each row."
            )
        return list(data.items())
    if not isinstance(data, Iterable):
        raise UserError(f"Cannot read a {type(data).__name__} as data.", "Pass a path, a DataFrame or a list.")
    rows = [row if isinstance(row, Mapping) else plain(row) for row in data]
    if rows and all(isinstance(row, Mapping) for row in rows):
        return [(name, [row.get(name) for row in rows]) for name in dict.fromkeys(key for row in rows for key in row)]
    cells = [row if isinstance(row, list) else [row] for row in rows]
    widths = {len(row) for row in cells}
    if len(widths) > 1:
        raise UserError("The rows have different numbers of items.", "Pass only sequences, or only pairs.")
    return list(enumerate(zip(*cells, strict=True), 1))


def plain(cell: Any) -> Any:
    """A cell as a JSON value. NumPy's and pandas' ways of saying "missing" become None."""
    if type(cell) is float:
        return None if math.isnan(cell) else cell
    if isinstance(cell, dict):
        return {str(key): plain(value) for key, value in cell.items()}
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, list | tuple | set):
        return [plain(item) for item in cell]
    if type(cell).__name__ in ("NAType", "NaTType") or (isinstance(cell, float) and math.isnan(cell)):
        return None
    return cell if cell is None or isinstance(cell, str | int | float) else str(cell)
