"""Plain text: one sequence or text on each line. A blank line before the end is an empty row."""

from collections.abc import Iterator
from itertools import islice

from seqtune.data.readers.formats import Hints
from seqtune.data.readers.grid import Record, as_columns
from seqtune.data.readers.streams import Source
from seqtune.data.table import Table


def read(source: Source, hints: Hints, size: int | None) -> Iterator[Table]:
    records = _records(source)
    while (chunk := as_columns(islice(records, size), 1))[0]:
        yield Table(source.path, ["1"], chunk[1], chunk[0], header=False)


def _records(source: Source) -> Iterator[Record]:
    last = 0
    for line, text in enumerate(source.text(), 1):
        if not text.isspace():
            if line > last + 1:
                yield from ((blank, [""]) for blank in range(last + 1, line))
            yield line, [text.rstrip("\r\n")]
            last = line
