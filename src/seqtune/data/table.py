"""A file's rows, as every reader returns them."""

import json
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import PurePath
from typing import Any

from seqtune.errors import UserError, did_you_mean, listing, plural, quote
from seqtune.notices import Notice

NUMBER = re.compile(r"[-+]?(\d+(?:\.\d*)?|\.\d+)([eE][-+]?\d+)?")


@dataclass
class Table:
    """Columns of cells, and the line on which each row starts. Cells are text, or in JSON any value."""

    source: str
    names: list[str]
    columns: list[list[Any]]
    lines: Sequence[int]
    unit: str = "line"
    is_fasta: bool = False
    # False where the columns are only numbered; None where the format has no header row to guess.
    header: bool | None = None
    notices: list[Notice] = field(default_factory=list)
    is_bed: bool = False  # then it has the columns chrom, start, end and sequence

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def named(self) -> bool:
        """Whether the columns have names, and not just numbers."""
        return self.names != [str(number) for number in range(1, len(self.names) + 1)]

    @property
    def has_own_sequence(self) -> bool:
        """Whether the format itself says that the input is the column "sequence"."""
        return self.is_fasta or self.is_bed

    def put(self, name: str, cells: list[Any]) -> None:
        """Add a column, or replace the one of that name."""
        if name in self.names:
            self.columns[self.names.index(name)] = cells
        else:
            self.names, self.columns = [*self.names, name], [*self.columns, cells]

    def header_key(self, key: str) -> str:
        """How to ask for KEY=value in FASTA headers, in any letter case. Empty if the first header lacks it."""
        found = re.search(rf"(?i)(?:^|[\s|;,\[])({re.escape(key)})=", self.columns[1][0])
        return f"header:{found[1]}" if found else ""

    def where(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.lines[row]}"

    def find(self, spec: str) -> str:
        """The name of the column that `spec` means: a name, in any case, or a number from 1."""
        if self.is_fasta and (spec == "file" or spec.startswith("header:")):
            return spec
        matches = matching_names(spec, self.names)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise UserError(f"{len(matches)} columns are named {quote(spec)}.", "Rename all but one.", self.source)
        if spec.isdecimal() and 1 <= int(spec) <= len(self.names):
            return self.find(self.names[int(spec) - 1])
        if self.is_fasta and (key := self.header_key(spec)):
            return key
        if self.is_fasta:
            fix = "In FASTA, a label comes from header:KEY (for KEY=value), header:last (after the last |) or file."
        elif self.header is False:
            fix = f"The file has no header row, so name a column by its number, from 1 to {len(self.names)}."
        elif len(self.names) == 1 and "|" in self.names[0]:
            fix = "Its columns seem to be separated by |. Use commas, semicolons or tabs."
        else:
            fix = f"{did_you_mean(spec, self.names)}Its columns are {listing(self.names, 50)}."
        raise UserError(f"there is no column {quote(spec)}.", fix, self.source)

    def text(self, spec: str) -> list[str]:
        """A column's cells as text, without the spaces around them."""
        name = self.find(spec)
        if name not in self.names:
            return self._fasta_labels(name)
        cells = self.columns[self.names.index(name)]
        try:
            return list(map(str.strip, cells))
        except TypeError:
            return [cell_text(cell).strip() for cell in cells]

    def _fasta_labels(self, spec: str) -> list[str]:
        if spec == "file":
            return [PurePath(self.source).name.split(".")[0]] * len(self)
        headers, key = self.text("header"), spec.removeprefix("header:")
        # A value runs up to the next KEY= or bar, so that UniProt's "OS=Homo sapiens" keeps both words.
        field_value = rf"(?:^|[\s|;,\[]){re.escape(key)}=(.*?)(?=[\s;,]+\[?[\w.-]+=|\||\]\s*(?:\[|$)|$)"
        pattern = re.compile(r"\|([^|]*)$" if key == "last" else field_value)
        found = [pattern.search(header) for header in headers]
        if not any(found):
            found = [re.search(pattern.pattern, header, re.IGNORECASE) for header in headers]
        if not any(found):
            wanted = 'a "|"' if key == "last" else quote(f"{key}=")
            raise UserError(
                f"no header has {wanted}; the first is {quote(headers[0], 120)}.",
                "Name a key that the headers have: header:KEY reads KEY=value.",
                self.where(0),
            )
        values = [match[1].strip() if match else "" for match in found]
        # After a number, any words are the record's description.
        starts = [value.partition(" ")[0] for value in values]
        if starts == values or not all(NUMBER.fullmatch(start) for start in starts if start):
            return values
        cut = [row for row, value in enumerate(values) if value != starts[row]]
        message = (
            f"Words after the number in {spec} are left out in {plural(len(cut), 'record')}; the first is "
            f"{quote(values[cut[0]])}, at {self.where(cut[0])}. If they belong to the label, join them with _."
        )
        self.notices.append(Notice("label-shortened", len(cut), message))
        return starts


@dataclass
class Rows:
    """Several tables read as one, row after row."""

    tables: list[Table] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    def text(self, spec: str) -> list[str]:
        return list(chain.from_iterable(table.text(spec) for table in self.tables))

    def where(self, row: int) -> str:
        for table in self.tables:
            if row < len(table):
                return table.where(row)
            row -= len(table)
        raise IndexError(row)


def matching_names(spec: str, names: Sequence[str]) -> list[str]:
    exact = [name for name in names if name == spec]
    return exact or [name for name in names if _loose(name) == _loose(spec)]


def _loose(name: str) -> str:
    """A name whatever its letter case, its kind of spaces and the way that its accents are stored."""
    return " ".join(unicodedata.normalize("NFC", name[:1000]).casefold().split())


def cell_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if type(cell) is int or (type(cell) is float and math.isfinite(cell)):  # as JSON has it, but faster
        return repr(cell)
    return "" if cell is None else json.dumps(cell, ensure_ascii=False)
