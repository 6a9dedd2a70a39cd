"""Folders of arrays, each written once, whole or not at all, and read without filling memory."""

import errno
import hashlib
import json
import mmap
import os
import shutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seqtune.errors import UserError

VERSION = 1  # of all that is stored, and of the way it is worked out

_MANIFEST = "manifest.json"
_LARGEST_PAGE = 1 << 21  # touching one byte can map this much


@dataclass(frozen=True)
class Entry:
    folder: Path
    facts: dict[str, Any]
    rebuilt: bool = False  # because it was damaged


def cache_folder(kind: str = "corpora") -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "seqtune"
    return Path(os.environ.get("SEQTUNE_CACHE") or usual).expanduser() / kind


def cached(kind: str, key: object, write: Callable[[Path], dict[str, Any]]) -> Entry:
    """The entry for `key`. If there is no sound one, `write` fills a folder and returns the facts to keep with it."""
    from filelock import FileLock

    folder = cache_folder() / f"{kind}-{_hash([VERSION, key])[:32]}"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if (facts := _verified(folder)) is not None:
                return Entry(folder, facts)
            damaged = folder.exists()
            return Entry(folder, _write(folder, write), damaged)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        problem = "the disk is full" if full else error.strerror or str(error)
        fix = (
            f"{'Free some space, or set' if full else 'Set'} SEQTUNE_CACHE to a folder with room that you can write to."
        )
        raise UserError(f"cannot keep the tokenized corpus here ({problem}).", fix, str(folder.parent)) from None


def _write(folder: Path, write: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    partial = folder.with_suffix(".partial")
    for stale in (folder, partial):
        shutil.rmtree(stale, ignore_errors=True)
    try:
        partial.mkdir()
        facts = write(partial)
        manifest = {"facts": facts, "checksum": _checksum(partial, facts)}
        (partial / _MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return facts


def _verified(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / _MANIFEST).read_text(encoding="utf-8"))
        return dict(manifest["facts"]) if manifest["checksum"] == _checksum(folder, manifest["facts"]) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _checksum(folder: Path, facts: dict[str, Any]) -> str:
    sums = {}
    for path in folder.glob("*.bin"):
        with path.open("rb") as stream:
            crc = 0
            while block := stream.read(1 << 20):
                crc = zlib.crc32(block, crc)
            sums[path.name] = [stream.tell(), crc]
    return _hash([facts, sums])


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Mapped:
    """A memory-mapped array whose pages are let go after each read, since mapped pages count as a process's own."""

    def __init__(self, path: Path, dtype: str) -> None:
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else None
        self._values = np.frombuffer(self._map if self._map is not None else b"", dtype=dtype)

    def __len__(self) -> int:
        return len(self._values)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)

    def __getitem__(self, rows: Any) -> np.ndarray:
        """A copy of the values at these rows, as int64."""
        wanted = range(len(self))[rows] if isinstance(rows, slice) else None
        if wanted is not None and wanted.step == 1:
            values = self._values[rows].astype(np.int64)
            self._release(wanted.start, wanted.stop)
            return values
        places = np.asarray(rows if wanted is None else wanted, dtype=np.int64)
        flat = places.ravel()
        values = np.empty(len(flat), dtype=np.int64)
        order = np.argsort(flat)
        for group in split_by(order, flat[order] * self._values.itemsize // _LARGEST_PAGE):
            values[group] = self._values[flat[group]]
            self._release(int(flat[group[0]]) % len(self), int(flat[group[-1]]) % len(self) + 1)
        return values.reshape(places.shape)

    def _release(self, start: int, stop: int) -> None:
        if self._map is not None and stop > start and hasattr(mmap, "MADV_DONTNEED"):
            first = start * self._values.itemsize // _LARGEST_PAGE * _LARGEST_PAGE
            first = max(0, first - _LARGEST_PAGE)
            self._map.madvise(mmap.MADV_DONTNEED, first, stop * self._values.itemsize - first + _LARGEST_PAGE)


def split_by(values: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """The runs of `values` that have the same key."""
    return np.split(values, np.flatnonzero(np.diff(keys)) + 1) if len(values) else []
