"""Open a file of any known format as a Table."""

from seqtune import registry
from seqtune.data.readers.formats import Hints, extension
from seqtune.data.readers.streams import open_source
from seqtune.data.table import Table
from seqtune.errors import UserError

__all__ = ["Hints", "extension", "read_table"]


def read_table(path: str, hints: Hints | None = None) -> Table:
    hints = hints or Hints()
    with open_source(path) as source:
        if not source.head.strip():
            raise UserError("the file is empty.", "Check that it was written or copied in full.", path)
        name = source.format(hints)
        reader = registry.resolve(registry.READERS[name if name in ("jsonl", "fasta") else "delimited"])
        table: Table = reader(source.text(), path, hints)
    if not len(table):
        raise UserError("the file has a header but no rows.", "If that line is data, add --no-header.", path)
    return table
