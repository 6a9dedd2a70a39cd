"""Tell a file's format from its name, its first bytes and what the user asks of it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from seqtune import registry
from seqtune.data.readers import limits
from seqtune.data.table import matching_names

FORMATS = "seqtune reads CSV, TSV, xlsx, JSON, JSON Lines, Parquet, FASTA, BED and plain text, each also gzipped."
USUAL_NAMES = re.compile(r"(?i)seq|sequences?|peptides?|proteins?|dna|rna|text|sentences?|id|labels?|target|x|y")
SAMPLE_ROWS = 200

_URL = re.compile(r"([a-zA-Z][\w+.-]*::)*[a-zA-Z][\w+.-]+://")
_SIGNATURES = {b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx", b"PAR1\x15": "parquet"}
_JSON_ARRAY = re.compile(r'\[\s*(\{\s*["}]|\]\s*$)')
_INTERVAL = re.compile(r"(?m)^[\w.-]{1,100}\t\d+\t\d+(\s|$)")
_JSON_OBJECT = re.compile(r'\{\s*["}]')

# The csv module's own limit is 131,072 characters, and a DNA sequence can be longer.
csv.field_size_limit(limits.LINE)


@dataclass(frozen=True)
class Hints:
    """What the user's flags tell a reader about a file."""

    header: bool | None = None
    columns: Sequence[str] = ()
    keep_empty_rows: bool = False
    reference: str | None = None  # the genome that BED intervals refer to


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


def extension(path: str | Path) -> str:
    name = str(path).partition("?")[0] if is_url(str(path)) else str(path)
    return Path(re.sub(r"\.b?gz$", "", name.lower())).suffix


def choose_format(path: str, head: bytes, text: str, hints: Hints) -> str:
    """`head` is how the file starts, and `text` the same as text."""
    if binary := next((name for signature, name in _SIGNATURES.items() if head.startswith(signature)), None):
        return binary
    known, start = registry.EXTENSIONS.get(extension(path)), text.lstrip()
    if known in ("json", "jsonl"):
        is_array = _JSON_ARRAY.match(start) or (known == "json" and start.startswith("["))
        return "json" if is_array else "jsonl"
    if known and known != "xlsx":  # some instruments give a table of text that name
        return known
    if hints.reference and _INTERVAL.search(start):
        return "bed"
    if start.startswith(">"):
        return "fasta"
    if _JSON_ARRAY.match(start) or _JSON_OBJECT.match(start):
        return "json" if start[0] == "[" else "jsonl"
    return "delimited" if _is_table(start.splitlines(), hints) else "text"


def _is_table(lines: list[str], hints: Hints) -> bool:
    """Lines of text may hold tabs and commas too, so they are a table only when columns are asked for."""
    if not lines or hints.header or (hints.header is None and USUAL_NAMES.fullmatch(lines[0].strip())):
        return bool(lines)
    if not hints.columns:
        return False
    separator = choose_separator(lines, is_csv=False)
    first = [cell.strip(' "') for cell in lines[0].split(separator)]
    named = hints.header is None and any(matching_names(name, first) for name in hints.columns)
    filled = [line for line in lines[:SAMPLE_ROWS] if line.strip()]
    return named or sum(separator in line for line in filled) > len(filled) / 2


def choose_separator(lines: Sequence[str], is_csv: bool) -> str:
    """The separator that cuts the first rows most evenly. On a tie, the one less likely to occur inside cells."""
    evenness, first = {}, {}
    rows: Iterator[list[str]]
    sample = [text for text in lines[:SAMPLE_ROWS] if not text.startswith("#")] or lines[:SAMPLE_ROWS]
    for separator in "\t;,":
        if separator == "\t":
            rows = (text.split("\t") for text in sample)
        else:
            rows = csv.reader(sample, delimiter=separator, skipinitialspace=True)
        widths: list[int] = []
        with suppress(csv.Error):  # an open quote, which the reader will report with its line
            widths.extend(len(row) for row in rows if any(map(str.strip, row)))
        # The usual width, not the first, since a title may come before the table.
        for width, count in Counter(widths).most_common(1):
            if width > 1:
                evenness[separator] = count / len(widths)
                first[separator] = next(text for text in sample if separator in text)
    best = max(evenness, key=evenness.__getitem__, default="," if is_csv else "\t")
    # Elsewhere, commas that are uneven or have a space after them are punctuation in a list of sentences.
    return (
        best if is_csv or (evenness.get(best, 0) >= 0.8 and f"{best} " not in first[best].partition('"')[0]) else "\t"
    )
