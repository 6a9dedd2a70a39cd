"""JSON Lines: one object on each line, whose keys are the columns."""

import json
from typing import Any, TextIO

from seqtune.data.readers import Hints
from seqtune.data.table import Table
from seqtune.errors import UserError, quote

_FIX = 'Each line should be one JSON object, like {"sequence": "ACGT", "label": 1}.'


def read(stream: TextIO, source: str, hints: Hints) -> Table:
    lines, records = [], []
    for line, text in enumerate(stream, 1):
        if text.strip():
            lines.append(line)
            records.append(_parse(text.strip(), f"{source}, line {line}"))
    names = list(dict.fromkeys(key for record in records for key in record))
    return Table(source, names, [[record.get(name) for record in records] for name in names], lines)


def _parse(text: str, where: str) -> dict[str, Any]:
    try:
        record = json.loads(text, object_pairs_hook=_unique_keys, parse_constant=_constant)
        if "\\u" in text:
            json.dumps(record, ensure_ascii=False).encode()  # fails on half of a surrogate pair
    except (ValueError, RecursionError) as error:
        raise UserError(f"{quote(text)} is not valid JSON ({getattr(error, 'msg', error)}).", _FIX, where) from None
    if not isinstance(record, dict):
        raise UserError(f"{quote(text)} is not an object.", _FIX, where)
    return record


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
