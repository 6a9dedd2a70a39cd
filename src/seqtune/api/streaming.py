"""What the commands share that read a file a chunk at a time, and write as they go."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from seqtune.api.opening import Location
from seqtune.errors import UserError, plural, quote
from seqtune.notices import Notice

if TYPE_CHECKING:
    from collections.abc import Callable

    from seqtune.data.table import Table
    from seqtune.data.writers import Columns
    from seqtune.infer.predictor import Predictor

CHUNK_ROWS = 10_000


def refuse_bad_file(path: Path, *sources: Any) -> None:
    from seqtune.data.sources import is_path
    from seqtune.data.writers import refuse_bad_output
    from seqtune.runs import RunFolder

    for source in [None, *(Path(each) for each in sources if is_path(each) and os.path.exists(each))]:
        refuse_bad_output(path, source)
    RunFolder.protect(path)


def chunks_of(
    predictor: Predictor, data: Any, header: bool | None, named: list[str], reference: Location | None = None
) -> Iterator[Table]:
    from seqtune.data.readers import Hints
    from seqtune.data.sources import new_chunks

    card, genome = predictor.card, None if reference is None else os.fspath(reference)
    hints = Hints(header, [*named, *(card.inputs + card.targets if card else [])], True, genome)
    return reported(predictor, new_chunks(data, hints, CHUNK_ROWS))


def reported(predictor: Predictor, chunks: Iterable[Table]) -> Iterator[Table]:
    """A file's length is not known ahead, so each chunk has a bar of its own, and a line says how far they are."""
    done = 0
    for table in chunks:
        if done:
            predictor.console.say(f"{plural(done, 'row')} done", "dim")
        yield table
        done += len(table)


@contextmanager
def results(
    out: Location | TextIO | None, records: list[dict[str, Any]], notices: list[Notice]
) -> Iterator[Callable[[Columns], None]]:
    """Write chunks of a table to a file or a stream, or with no `out` add them to `records`."""
    from seqtune.data.writers import TableWriter, as_records

    if out is None:
        yield lambda columns: records.extend(as_records(columns))
        return
    with TableWriter(Path(out).expanduser() if isinstance(out, str | os.PathLike) else out) as writer:
        yield writer.write
    notices += writer.notices


def summed(notices: Iterable[Notice]) -> list[Notice]:
    """One notice for each code. The message is the first chunk's, with the whole file's count if that differs."""
    by_code: dict[str, list[Notice]] = {}
    for notice in notices:
        by_code.setdefault(notice.code, []).append(notice)
    merged = []
    for code, (first, *rest) in by_code.items():
        if rest and code != "input-guessed":
            total = first.count + sum(notice.count for notice in rest)
            first = Notice(code, total, f"{first.message} With the rest of the input, the count is {total:,}.")
        merged.append(first)
    return merged


class Ids:
    """Names for the rows of one file, chunk after chunk: a column, FASTA's ids, BED's intervals, or row numbers."""

    def __init__(self, column: str | None) -> None:
        import numpy as np

        self.column, self.count = column, 0
        # Sorted hashes of the names so far, and their lines: 16 bytes a row.
        self._seen, self._lines = np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64)

    def of(self, table: Table, notices: list[Notice]) -> list[str]:
        import numpy as np

        before, self.count = self.count, self.count + len(table)
        if not self.column and table.is_bed:
            intervals = zip(*map(table.text, ("chrom", "start", "end")), strict=True)
            return [f"{chrom}:{int(start) + 1}-{end}" for chrom, start, end in intervals]
        if not self.column and not table.is_fasta:
            return list(map(str, range(before + 1, self.count + 1)))
        ids = table.text(self.column or "id")
        hashes = np.fromiter(map(hash, ids), dtype=np.int64, count=len(ids))
        known = len(self._seen)
        self._seen, firsts = np.unique(np.concatenate([self._seen, hashes]), return_index=True)
        self._lines = np.concatenate([self._lines, table.lines])[firsts]
        if len(repeats := np.setdiff1d(np.arange(len(ids)), firsts[firsts >= known] - known)):
            row = int(repeats[0])
            first = self._lines[np.searchsorted(self._seen, hashes[row])]
            message = (
                f"An id is used again in {plural(len(repeats), 'row')}, and all are kept. The first is "
                f"{quote(ids[row])}, at {table.source}, {table.unit} {first} and {table.where(row)}."
            )
            notices.append(Notice("duplicate-ids", len(repeats), message))
        return ids


def figure_path(figure: Location | bool, out: Location | TextIO | None) -> Path | None:
    """True stands for a PNG beside the table, if that is a file."""
    if figure is True and isinstance(out, str | os.PathLike):
        table = Path(out).expanduser()
        is_device = table.parent in (Path("/dev"), Path("/dev/fd"))
        figure = not is_device and table.with_name(table.name.removesuffix(".gz")).with_suffix(".png")
    if isinstance(figure, bool):
        return None
    path = Path(figure).expanduser()
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UserError("a figure cannot be drawn in this format.", "End --figure in .png, .svg or .pdf.", str(path))
    refuse_bad_file(path)
    return path
