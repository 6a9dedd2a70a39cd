"""Open a file of any known format as a Table, or as a series of them.

A reader is `read(source, hints, size)`. It yields tables of `size` rows, or with None one table of all.
"""

from collections.abc import Iterator

from seqtune import registry
from seqtune.data.readers.formats import Hints, extension
from seqtune.data.readers.streams import Source, open_source
from seqtune.data.table import Table
from seqtune.errors import UserError

__all__ = ["Hints", "extension", "read_chunks", "read_table"]


def read_table(path: str, hints: Hints | None = None) -> Table:
    with open_source(path) as source:
        [table] = _tables(source, hints or Hints(), None)
    return table


def read_chunks(path: str, hints: Hints | None = None, rows: int = 10_000) -> Iterator[Table]:
    """The rows of `read_table`, at most `rows` at a time. Each chunk has the same columns, and notices of its own."""
    hints = hints or Hints()
    with open_source(path) as source:
        if source.format(hints) not in ("json", "jsonl") or not source.rereadable:
            yield from _tables(source, hints, rows)
            return
        # A key may first occur in the last record.
        names = list({name: None for table in _tables(source, hints, rows) for name in table.names})
    with open_source(path) as source:
        for table in _tables(source, hints, rows):
            found = dict(zip(table.names, table.columns, strict=True))
            table.names, table.columns = list(names), [found.get(name) or [None] * len(table) for name in names]
            yield table


def _tables(source: Source, hints: Hints, size: int | None) -> Iterator[Table]:
    empty = True
    if source.head:
        for table in registry.resolve(registry.READERS[source.format(hints)])(source, hints, size):
            empty = False
            yield table
    if empty:
        raise UserError("the file is empty.", "Check that it was written or copied in full.", source.path)
