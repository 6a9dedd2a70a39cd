"""Write vectors as npz, HDF5 or Parquet, a part at a time. The file appears whole or not at all."""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from seqtune.data.extras import require
from seqtune.errors import UserError

# Takes ids, their vectors end to end, how many each id has, and for unpooled vectors what each stands for.
Write = Callable[[list[str], np.ndarray, np.ndarray, list[str] | None], None]

_HDF5 = (".h5", ".hdf5")
_HDF5_CHUNK_NUMBERS = 2**16


def check_format(path: Path) -> None:
    if path.suffix.lower() in _HDF5:
        require("hdf5", "h5py")
    elif path.suffix.lower() not in (".npz", ".parquet"):
        raise UserError("vectors cannot be written in this format.", "End --out in .npz, .parquet or .h5.", str(path))


@contextmanager
def vector_writer(path: Path, *, pooled: bool) -> Iterator[Write]:
    suffix = path.suffix.lower()
    writer = _hdf5 if suffix in _HDF5 else _parquet if suffix == ".parquet" else _npz
    with replacing(path) as partial, writer(partial, pooled) as write:
        yield write


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write under, which becomes `path` if all goes well."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _npz(path: Path, pooled: bool) -> Iterator[Write]:
    """An array's header states its shape, so the parts wait on disk until the last has come."""
    rows = total = width = longest = 0
    with ExitStack() as cleanup:
        numbers, names, ends = (cleanup.enter_context(tempfile.TemporaryFile(dir=path.parent)) for _ in range(3))

        def write(ids: list[str], vectors: np.ndarray, counts: np.ndarray, letters: list[str] | None) -> None:
            nonlocal rows, total, width, longest
            numbers.write(vectors.astype("<f4", copy=False).tobytes())
            names.write(json.dumps(ids).encode() + b"\n")
            ends.write((total + np.cumsum(counts)).astype("<i8").tobytes())
            rows, total, width = rows + len(ids), total + len(vectors), vectors.shape[1]
            longest = max(longest, 1, *map(len, ids))

        ends.write(bytes(8))
        yield write
        archive = cleanup.enter_context(zipfile.ZipFile(path, "w"))
        arrays = {"ids": (names, f"<U{longest}", (rows,)), "embeddings": (numbers, "<f4", (total, width))}
        for name, (file, kind, shape) in (arrays | ({} if pooled else {"offsets": (ends, "<i8", (rows + 1,))})).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, {"descr": kind, "fortran_order": False, "shape": shape})
                file.seek(0)
                if file is names:
                    member.writelines(np.array(json.loads(line), dtype=kind).tobytes() for line in file)
                else:
                    shutil.copyfileobj(file, member)


@contextmanager
def _hdf5(path: Path, pooled: bool) -> Iterator[Write]:
    import h5py

    with h5py.File(path, "w") as file:

        def append(name: str, values: np.ndarray) -> None:
            if name not in file:
                rest = values.shape[1:]
                chunks = (max(1, _HDF5_CHUNK_NUMBERS // rest[0]), *rest) if rest else True
                file.create_dataset(name, (0, *rest), values.dtype, maxshape=(None, *rest), chunks=chunks)
            start = len(file[name])
            file[name].resize(start + len(values), axis=0)
            file[name][start:] = values

        def write(ids: list[str], vectors: np.ndarray, counts: np.ndarray, letters: list[str] | None) -> None:
            append("ids", np.array(ids, dtype=h5py.string_dtype()))
            append("embeddings", vectors)
            if not pooled:
                append("offsets", file["offsets"][-1] + np.cumsum(counts))

        if not pooled:
            append("offsets", np.zeros(1, dtype=np.int64))
        yield write


@contextmanager
def _parquet(path: Path, pooled: bool) -> Iterator[Write]:
    import pyarrow
    import pyarrow.parquet

    writer = None
    with ExitStack() as cleanup:

        def write(ids: list[str], vectors: np.ndarray, counts: np.ndarray, letters: list[str] | None) -> None:
            nonlocal writer
            owner = np.repeat(np.arange(len(ids)), counts)
            columns: dict[str, Any] = {"id": pyarrow.array(ids, pyarrow.string()).take(owner)}
            if not pooled:
                columns["position"] = np.arange(1, len(owner) + 1) - (np.cumsum(counts) - counts)[owner]
                columns["letter"] = pyarrow.array(letters, pyarrow.string())
            columns["embedding"] = pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            table = pyarrow.table(columns)
            if writer is None:
                writer = pyarrow.parquet.ParquetWriter(path, table.schema, use_dictionary=["id", "letter"])
                cleanup.enter_context(writer)
            writer.write_table(table)

        yield write
