"""FASTA, as the columns id, header and sequence. Read by hand because errors need each record's line."""

from collections.abc import Iterator
from itertools import islice

from seqtune.data.readers import limits
from seqtune.data.readers.formats import Hints
from seqtune.data.readers.grid import Record, as_columns
from seqtune.data.readers.streams import Source
from seqtune.data.table import Table
from seqtune.errors import UserError, quote


def read(source: Source, hints: Hints, size: int | None) -> Iterator[Table]:
    records = _records(source)
    while (chunk := as_columns(islice(records, size), 3))[0]:
        yield Table(source.path, ["id", "header", "sequence"], chunk[1], chunk[0], is_fasta=True)


def no_header(text: str, where: str) -> UserError:
    problem = f"{quote(text)} comes before any header."
    return UserError(problem, 'Start each FASTA record with a line like ">name".', where)


def _records(source: Source) -> Iterator[Record]:
    start, header, length = 0, "", 0
    parts: list[str] = []
    for line, raw in enumerate(source.text(), 1):
        text = raw.strip()
        if text.startswith(">"):
            if start:
                yield start, _cells(header, parts)
            start, header, parts, length = line, text[1:].strip(), [], 0
        elif text and not text.startswith(";"):
            if not start:
                raise no_header(text, f"{source.path}, line {line}")
            parts.append(text)
            length += len(text)
            if length > limits.SEQUENCE:
                raise limits.too_long(length, f"{source.path}, line {start}")
    if start:
        yield start, _cells(header, parts)


def _cells(header: str, parts: list[str]) -> list[str]:
    return [header.split(maxsplit=1)[0] if header else "", header, "".join(parts)]
