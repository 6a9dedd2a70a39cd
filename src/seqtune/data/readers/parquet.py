"""Parquet, a batch of rows at a time."""

from collections.abc import Iterator
from typing import Any

from seqtune.data.readers import limits
from seqtune.data.readers.formats import Hints
from seqtune.data.readers.memory import plain
from seqtune.data.readers.streams import Source
from seqtune.data.table import Table
from seqtune.errors import UserError, quote

_BATCH_ROWS = 65_536


def read(source: Source, hints: Hints, size: int | None) -> Iterator[Table]:
    import pyarrow

    try:
        chunks = _chunks(source, size or _BATCH_ROWS)
        if size:
            yield from chunks
        elif whole := next(chunks, None):
            for chunk in chunks:
                for column, cells in zip(whole.columns, chunk.columns, strict=True):
                    column += cells
                whole.lines = range(1, chunk.lines[-1] + 1)
            yield whole
    except UserError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        problem = f"this is not a Parquet file, or it is damaged ({quote(error, 100)})."
        raise UserError(problem, "Write or copy it again.", source.path) from None


def _chunks(source: Source, size: int) -> Iterator[Table]:
    import pyarrow.parquet

    stream, stored = source.seekable()
    layout = pyarrow.parquet.read_metadata(stream)
    limits.check_columns(layout.num_columns, source.path)
    groups = map(layout.row_group, range(layout.num_row_groups))
    parts = [group.column(place) for group in groups for place in range(layout.num_columns)]
    declared = sum(part.total_uncompressed_size + part.num_values * limits.CELL_BYTES for part in parts)
    limits.check_expansion(declared, stored, source.path)
    # Text stays a dictionary until it is measured, since one long value can be repeated in every row.
    texts = list({part.path_in_schema for part in parts if part.physical_type == "BYTE_ARRAY"})
    file = pyarrow.parquet.ParquetFile(stream, read_dictionary=texts, buffer_size=1 << 20, pre_buffer=False)
    names = [name.strip() for name in file.schema_arrow.names]
    kept = [place for place, name in enumerate(names) if not name.startswith("__index_level_")]  # pandas' row numbers
    done = expanded = 0
    for batch in file.iter_batches(size, use_threads=False):
        expanded += sum(map(_text_bytes, batch.columns))
        limits.check_expansion(expanded, stored, source.path)
        rows = range(done + 1, done + batch.num_rows + 1)
        yield Table(source.path, [names[i] for i in kept], [_cells(batch.column(i)) for i in kept], rows, "row")
        done += batch.num_rows


def _text_bytes(column: Any) -> int:
    from pyarrow import compute, types

    if types.is_dictionary(column.type) and not types.is_primitive(column.type.value_type):
        return compute.sum(compute.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    if types.is_struct(column.type):
        return sum(map(_text_bytes, column.flatten()))
    return _text_bytes(column.values) if types.is_nested(column.type) else 0


def _cells(column: Any) -> list[Any]:
    import pyarrow
    from pyarrow import types

    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if types.is_binary(column.type) or types.is_large_binary(column.type):
        return [None if cell is None else cell.decode(errors="backslashreplace") for cell in column.to_pylist()]
    if types.is_float32(column.type):  # by way of text, so that 0.3 does not become 0.30000001192
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    cells: list[Any] = column.to_pylist()
    return cells if types.is_string(column.type) or types.is_integer(column.type) else list(map(plain, cells))
