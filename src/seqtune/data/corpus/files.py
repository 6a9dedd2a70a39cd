"""A corpus file as a stream of pieces. A document (a line, record or cell) is one piece, or several if it is long."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TextIO

from seqtune.data.columns import SPLIT_SPELLINGS
from seqtune.data.readers import Hints, jsonl, read_table
from seqtune.data.readers.formats import is_url
from seqtune.data.readers.streams import format_of, open_source, open_text
from seqtune.data.table import Table, cell_text, matching_names
from seqtune.errors import UserError, quote

PIECE = 1 << 17  # characters

_BATCH = 1 << 20  # characters
_ROWS_AT_ONCE = 256
_MEASURED = 32  # batches, from which a larger file's size is estimated


class Piece(NamedTuple):
    text: str
    line: int
    offset: int  # how much of its document came before it


@dataclass(frozen=True)
class CorpusFile:
    path: str
    format: str  # text, fasta and jsonl are streamed; anything else is a table
    hints: Hints
    table: Table | None = None

    @classmethod
    def open(cls, path: str, hints: Hints) -> "CorpusFile":
        local = os.path.expanduser(path)
        if not is_url(path) and os.path.exists(local) and not (os.path.isfile(local) or os.path.isdir(local)):
            raise UserError("a corpus is read more than once, which a pipe does not allow.", "Save it as a file.", path)
        found = format_of(path, hints)
        if found == "delimited" and _only_plain_names(path, hints.columns):
            found = format_of(path, replace(hints, columns=()))
        if found in ("text", "fasta", "jsonl"):
            return cls(path, found, hints)
        return cls(path, "table", hints, read_table(path, hints))

    @classmethod
    def of_table(cls, table: Table) -> "CorpusFile":
        return cls(table.source, "table", Hints(), table)

    @cached_property
    def first_rows(self) -> Table | None:
        """None for a format that has no columns."""
        return next(self._tables(), None)

    def where(self, piece: Piece) -> str:
        place = f"{self.path}, {self.table.unit if self.table else 'line'} {piece.line}"
        return f"{place}, counting from letter {piece.offset + 1:,}" if piece.offset else place

    def pieces(self, column: str, split_column: str = "", part: int = 0) -> Iterator[Piece]:
        """With a `split_column`, only the rows that it puts in `part`."""
        if self.first_rows is None:
            with open_text(self.path) as stream:
                yield from _fasta(stream, self.path) if self.format == "fasta" else _lines(stream)
            return
        column = self.first_rows.find("sequence" if self.first_rows.is_fasta else column)
        split_column = split_column and self.first_rows.find(split_column)
        for table in self._tables():
            splits = _cells(table, split_column)
            for row, text in enumerate(_cells(table, column)):
                if not split_column or _part_named(splits[row], split_column, table.where(row)) == part:
                    yield from _cut(text, table.lines[row])

    def digest(self) -> str:
        digest = hashlib.sha256(self.format.encode())
        if self.table is not None:
            for name, cells in zip(self.table.names, self.table.columns, strict=True):
                for start in range(0, len(cells), 1024):
                    digest.update(json.dumps([name, cells[start : start + 1024]], default=str).encode())
        else:
            with open_text(self.path) as stream:
                while text := stream.read(_BATCH):
                    digest.update(text.encode())
        return digest.hexdigest()

    def characters(self, column: str) -> int:
        """About how many there are, without reading all of a large file."""
        if self.table is not None:
            return sum(len(piece.text) for piece in self.pieces(column))
        with open_source(self.path) as source:
            stream, count = source.text(), 0
            for _ in range(_MEASURED):
                if not (text := stream.read(_BATCH)):
                    return count
                count += len(text) - text.count("\n")
            return round(count * max(1, _stored_size(self.path) / source.stored))

    def _tables(self) -> Iterator[Table]:
        if self.table is not None:
            yield self.table
        elif self.format == "jsonl":
            with open_source(self.path) as source:
                yield from jsonl.read_lines(source, self.hints, _ROWS_AT_ONCE)


def _only_plain_names(path: str, columns: Sequence[str]) -> bool:
    """A saved recipe calls a plain file's input "text" or "sequence", which must not turn its tabs into columns."""
    if list(columns) not in (["text"], ["sequence"]):
        return False
    with open_text(path) as stream:
        return not matching_names(
            columns[0], [cell.strip(' "\r\n') for cell in re.split("[\t;,]", stream.readline(PIECE))]
        )


def _cells(table: Table, name: str) -> list[str]:
    """Indentation is kept, as code needs it. A stretch of JSON Lines may lack a key altogether."""
    if not name or not (found := matching_names(name, table.names)):
        return [""] * len(table)
    return [cell_text(cell).rstrip() for cell in table.columns[table.names.index(found[0])]]


def _part_named(cell: str, column: str, where: str) -> int:
    if (name := cell.strip().lower()) not in SPLIT_SPELLINGS:
        problem = f"column {quote(column)} holds {quote(cell)}, which is not a split."
        raise UserError(problem, f"Use one of {', '.join(SPLIT_SPELLINGS)}.", where)
    return SPLIT_SPELLINGS[name]


def _stored_size(path: str) -> int:
    if not is_url(path):
        return os.path.getsize(os.path.expanduser(path))
    import fsspec

    system, name = fsspec.core.url_to_fs(path)
    return int(system.size(name) or 0)


def _first_piece(text: str, start: int = 0) -> str:
    """Cut before a space where there is one, so that no word is tokenized in halves."""
    space = text.rfind(" ", start + PIECE // 2, start + PIECE) if len(text) - start > PIECE else -1
    return text[start : space if space > 0 else start + PIECE]


def _cut(text: str, line: int, offset: int = 0) -> Iterator[Piece]:
    start = 0
    while True:
        piece = _first_piece(text, start)
        yield Piece(piece, line, offset + start)
        if (start := start + len(piece)) >= len(text):
            return


def _parts_of_lines(stream: TextIO) -> Iterator[tuple[str, int, bool]]:
    """Each line in parts of bounded length, with its number and whether the part is the line's last."""
    line, part = 1, stream.readline(PIECE)
    while part:
        following = stream.readline(PIECE)
        if following == "\n" and part.endswith("\r"):  # the limit fell inside a line ending
            following = stream.readline(PIECE)
        last = not following or part.endswith(("\n", "\r"))
        yield part, line, last
        line, part = line + last, following


def _lines(stream: TextIO) -> Iterator[Piece]:
    text, offset = "", 0
    for part, line, last in _parts_of_lines(stream):
        text += part
        if last:
            if text := text.rstrip():
                yield from _cut(text, line, offset)
            text, offset = "", 0
        while len(text) > 2 * PIECE:
            piece = _first_piece(text)
            yield Piece(piece, line, offset)
            text, offset = text[len(piece) :], offset + len(piece)


def _fasta(stream: TextIO, path: str) -> Iterator[Piece]:
    parts, size, offset, header, line_starts, skipping = list[str](), 0, 0, 0, True, False
    for part, line, last in _parts_of_lines(stream):
        if line_starts:
            mark = part.lstrip()[:1]
            skipping = mark in (">", ";")
            if mark == ">":
                if header:
                    yield Piece("".join(parts), header, offset)
                parts, size, offset, header = [], 0, 0, line
        line_starts = last
        if skipping or not (letters := part.strip()):
            continue
        if not header:
            fix = 'Start each FASTA record with a line like ">name".'
            raise UserError(f"{quote(letters)} comes before any header.", fix, f"{path}, line {line}")
        parts.append(letters)
        size += len(letters)
        if size > PIECE:
            text = "".join(parts)
            yield Piece(text[:PIECE], header, offset)
            parts, size, offset = [text[PIECE:]], size - PIECE, offset + PIECE
    if header:
        yield Piece("".join(parts), header, offset)
