"""FASTA, as the columns id, header and sequence. Read by hand because errors need each record's line."""

from typing import TextIO

from seqtune.data.readers import Hints
from seqtune.data.table import Table
from seqtune.errors import UserError, quote


def read(stream: TextIO, source: str, hints: Hints) -> Table:
    lines, headers = [], []
    parts: list[list[str]] = []
    for line, raw in enumerate(stream, 1):
        text = raw.strip()
        if text.startswith(">"):
            lines.append(line)
            headers.append(text[1:].strip())
            parts.append([])
        elif text and not text.startswith(";"):
            if not parts:
                raise UserError(
                    f"{quote(text)} comes before any header.",
                    'Start each FASTA record with a line like ">name".',
                    f"{source}, line {line}",
                )
            parts[-1].append(text)
    if not headers:
        raise UserError("the file has no records.", 'Start each FASTA record with a line like ">name".', source)
    ids = [header.split(maxsplit=1)[0] if header else "" for header in headers]
    sequences = ["".join(part) for part in parts]
    return Table(source, ["id", "header", "sequence"], [ids, headers, sequences], lines, is_fasta=True)
