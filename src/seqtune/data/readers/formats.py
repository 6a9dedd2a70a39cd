"""Tell a file's format from its name, its first bytes and what the user asks of it."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from seqtune import registry
from seqtune.data.table import matching_names

FORMATS = "seqtune reads CSV, TSV, xlsx, JSON, JSON Lines, Parquet, FASTA, BED and plain text, each also gzipped."
USUAL_NAMES = re.compile(r"(?i)seq|sequences?|peptides?|proteins?|dna|rna|text|sentences?|id|labels?|target|x|y")
SAMPLE_ROWS = 200

_URL = re.compile(r"([a-zA-Z][\w+.-]*::)*[a-zA-Z][\w+.-]+://")
_SIGNATURES = {b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx", b"PAR1\x15": "parquet"}
_JSON_ARRAY = re.compile(r'\[\s*(\{\s*["}]|\]\s*$)')
_JSON_OBJECT = re.compile(r'\{\s*["}]')

# The csv module's own limit is 131,072 characters, and a DNA sequence can be longer.
csv.field_size_limit(50_000_000)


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
    if known:
        return known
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
    evenness = {}
    rows: Iterator[list[str]]
    for separator in "\t;,":
        if separator == "\t":
            rows = (text.split("\t") for text in lines)
        else:
            rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = [len(row) for row in islice(rows, SAMPLE_ROWS) if any(map(str.strip, row))]
        if widths and widths[0] > 1:
            evenness[separator] = widths.count(widths[0]) / len(widths)
    best = max(evenness, key=evenness.__getitem__, default="," if is_csv else "\t")
    # Elsewhere, commas that are uneven or have a space after them are punctuation in a list of sentences.
    return best if is_csv or (evenness.get(best, 0) >= 0.8 and f"{best} " not in lines[0].partition('"')[0]) else "\t"
