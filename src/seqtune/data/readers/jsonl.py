"""JSON Lines, and JSON arrays: an object for each row, whose keys are the columns."""

import json
import re
from array import array
from collections.abc import Iterator
from itertools import islice
from typing import Any, TextIO

from seqtune.data.readers import limits
from seqtune.data.readers.formats import Hints
from seqtune.data.readers.streams import Source
from seqtune.data.table import Table
from seqtune.errors import UserError, quote

Record = tuple[int, dict[str, Any]]

_EXAMPLE = '{"sequence": "ACGT", "label": 1}'
_LINES_FIX = f"Each line should be one JSON object, like {_EXAMPLE}."
_ARRAY_FIX = f"The file should be one array of objects, like [{_EXAMPLE}]."
_SPACE = re.compile(r"\s*")
_BLOCK = 1 << 16


def read_lines(source: Source, hints: Hints, size: int | None) -> Iterator[Table]:
    return _tables(_lines(source.text(), source.path), source.path, size, "line")


def read_array(source: Source, hints: Hints, size: int | None) -> Iterator[Table]:
    return _tables(_Array(source).items(), source.path, size, "item")


def _tables(records: Iterator[Record], path: str, size: int | None, unit: str) -> Iterator[Table]:
    columns: dict[str, list[Any]] = {}
    while True:
        lines, columns, values = array("q"), {name: [] for name in columns}, 0
        for line, record in islice(records, size):
            values += len(record)
            if record.keys() != columns.keys():
                names = [name for name in record if name not in columns]
                width = len(columns) + len(names)
                limits.check_columns(width, f"{path}, {unit} {line}")
                limits.check_expansion(width * len(lines) * limits.CELL_BYTES, values * limits.CELL_BYTES, path)
                columns |= {name: [None] * len(lines) for name in names}
            for name, cells in columns.items():
                cells.append(record.get(name))
            lines.append(line)
        if not lines:
            return
        if not columns:
            raise UserError("the objects have no keys.", f"Write each like {_EXAMPLE}.", path)
        yield Table(path, list(columns), list(columns.values()), lines, unit)


def _lines(stream: TextIO, path: str) -> Iterator[Record]:
    for line, raw in enumerate(stream, 1):
        if text := raw.strip():
            try:
                record, end = _DECODER.raw_decode(text)
                if end < len(text):
                    raise ValueError(f"{quote(text[end:], 20)} follows the object")
                _check(record, text)
            except (ValueError, RecursionError) as error:
                raise UserError(_problem(text, error), _LINES_FIX, f"{path}, line {line}") from None
            yield line, record


class _Array:
    """Decodes one item at a time, so that the file is never in memory at once."""

    def __init__(self, source: Source) -> None:
        self._path, self._stream = source.path, source.text()
        self._text, self._at, self._lines_before = "", 0, 0

    def items(self) -> Iterator[Record]:
        self._expect("[")
        number = 0
        while self._peek() != "]":
            if number:
                self._expect(",")
            number += 1
            yield number, self._item()
        self._expect("]")
        if self._peek():
            raise self._refusal(f"{quote(self._rest())} follows the array.")

    def _item(self) -> dict[str, Any]:
        if self._peek() != "{":
            self._expect("{")
        while True:
            try:
                record, end = _DECODER.raw_decode(self._text, self._at)
                _check(record, self._text[self._at : end])
            except (ValueError, RecursionError) as error:
                # An item that the buffer cuts short fails in its last few characters, or in a string.
                cut = isinstance(error, json.JSONDecodeError) and (
                    error.pos > len(self._text) - 20 or error.msg.startswith("Unterminated")
                )
                if cut and len(self._text) - self._at > limits.LINE:
                    raise self._refusal(f"an item is longer than {limits.LINE:,} characters, the limit.") from None
                if not (cut and self._more()):
                    raise self._refusal(_problem(self._rest(), error)) from None
            else:
                self._at = end
                return record

    def _expect(self, mark: str) -> None:
        if (found := self._peek()) != mark:
            seen = f"there is {quote(self._rest())}" if found else "the file ends"
            raise self._refusal(f"this is not a JSON array of objects: {seen} where {quote(mark)} should be.")
        self._at += 1

    def _peek(self) -> str:
        """The next character that is not a space, or none at the end."""
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._at = space.end()
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def _more(self) -> bool:
        self._lines_before += self._text.count("\n", 0, self._at)
        left = self._text[self._at :]
        self._text, self._at = left + self._stream.read(max(_BLOCK, len(left))), 0
        return len(self._text) > len(left)

    def _rest(self) -> str:
        return self._text[self._at : self._at + 100]

    def _refusal(self, problem: str) -> UserError:
        line = self._lines_before + self._text.count("\n", 0, self._at) + 1
        return UserError(problem, _ARRAY_FIX, f"{self._path}, line {line}")


def _check(record: Any, text: str) -> None:
    if not isinstance(record, dict):
        raise ValueError("it is not an object")
    if text.count("[") + text.count("{") > limits.NESTING:
        level: list[Any] = [record]
        for _ in range(limits.NESTING):
            inner = (item for value in level for item in (value.values() if isinstance(value, dict) else value))
            level = [item for item in inner if isinstance(item, dict | list)]
        if level:
            raise RecursionError
    if "\\u" in text:
        json.dumps(record, ensure_ascii=False).encode()  # fails on half of a surrogate pair


def _problem(text: str, error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"{quote(text)} is nested more than {limits.NESTING} levels deep, which is the limit."
    return f"{quote(text)} is not valid JSON for a row ({getattr(error, 'msg', error)})."


def _constant(word: str) -> float | None:
    """Python writes NaN for a missing value, which must not become the peptide NAN."""
    return None if word == "NaN" else float(word)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = {}
    for key, value in pairs:
        if key.strip() in record:
            raise ValueError(f"the key {quote(key)} occurs twice")
        record[key.strip()] = value
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_constant)
