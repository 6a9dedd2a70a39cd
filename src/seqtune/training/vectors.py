"""What is read off the backbone before the first step: the scale of its vectors, and if it is frozen, the vectors."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np

from seqtune import seeds
from seqtune.console import Console
from seqtune.data.corpus.cache import cache_folder
from seqtune.data.examples import Encoded, Vectors
from seqtune.data.labels.positions import as_objects
from seqtune.errors import TrainingError
from seqtune.infer.forward import map_rows
from seqtune.model.network import Headed
from seqtune.runtime.device import Runtime
from seqtune.runtime.group import Group
from seqtune.tasks.headed import HeadedTask

_SAMPLE_ROWS, _SAMPLE_VECTORS = 512, 32_768
_MOST_BYTES_IN_MEMORY = 2**28
_CHUNK_BYTES = 2**26


class Reader:
    """Every process calls it. They share the work, and each gets all of the result."""

    def __init__(self, network: Headed, task: HeadedTask, encoded: Encoded, runtime: Runtime, console: Console) -> None:
        self.network, self.task, self.encoded, self.runtime, self.console = network, task, encoded, runtime, console

    def sample(self, training_rows: np.ndarray, cache: Vectors | None) -> np.ndarray:
        """The vectors of enough rows to tell their mean and spread."""
        rows = seeds.generator(self.task.recipe.seed, "vector sample").permutation(training_rows)[:_SAMPLE_ROWS]
        rows = np.sort(rows[: 1 + np.searchsorted(np.cumsum(self._counts(rows)), _SAMPLE_VECTORS)])
        return cache.of(rows) if cache else np.concatenate(list(self._chunks(rows, "Measuring")))

    def cache(self, rows: np.ndarray) -> Vectors:
        """`rows` must be in rising order."""
        counts = self._counts(rows)
        shape, chunks = (int(counts.sum()), self.network.backbone.width), self._chunks(rows, "Embedding")
        fits = 4 * shape[0] * shape[1] * self.runtime.group.size <= _MOST_BYTES_IN_MEMORY
        values = np.concatenate(list(chunks)) if fits else _mapped(chunks, shape, self.runtime.group)
        return Vectors(self.encoded, rows, counts, values)

    def _counts(self, rows: np.ndarray) -> np.ndarray:
        return self.task.vector_counts(self.encoded, rows)

    def _chunks(self, rows: np.ndarray, verb: str) -> Iterator[np.ndarray]:
        def embedded(part: np.ndarray) -> np.ndarray:
            vectors = self.network(*self.task.read(self.encoded, part, self.runtime.device), headless=True)
            return as_objects(np.split(vectors.cpu().numpy(), np.cumsum(self._counts(part))[:-1]))

        self.network.eval()
        chunk_of_row = np.cumsum(self._counts(rows)) * 4 * self.network.backbone.width // _CHUNK_BYTES
        with self.console.counting(verb, len(rows)) as advance:
            for chunk in np.split(rows, 1 + np.flatnonzero(np.diff(chunk_of_row))):
                yield np.concatenate(list(map_rows(embedded, self.encoded, chunk, self.runtime, advance)))


def _mapped(chunks: Iterator[np.ndarray], shape: tuple[int, int], group: Group) -> np.ndarray:
    """One file for each host. It loses its name before it is filled, so that a killed run leaves nothing behind."""
    size, writes = 4 * shape[0] * shape[1], group.local_rank == 0
    with ExitStack() as stack:
        files: list[BinaryIO] = []
        path = group.each(lambda: _new_file(size) if writes else "")[group.rank - group.local_rank]
        try:
            group.each(lambda: files.append(stack.enter_context(open(path, "r+b"))))
        finally:
            if writes:
                os.unlink(path)
        [file] = files
        try:
            for chunk in chunks:
                if writes:
                    file.write(chunk.data)
            group.each(file.flush)
        except OSError as error:
            raise _no_room(size, str(error)) from error
        return np.asarray(np.memmap(file, np.float32, "r", shape=shape))


def _new_file(size: int) -> str:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(cache_folder()).free < size:
            raise _no_room(size, "the disk is too full")
        handle, path = tempfile.mkstemp(prefix="vectors-", dir=cache_folder())
    except OSError as error:
        raise _no_room(size, str(error)) from error
    os.close(handle)
    return path


def _no_room(size: int, reason: str) -> TrainingError:
    return TrainingError(
        f"Cannot keep the frozen backbone's vectors, {size / 1e9:.1f} GB, in {cache_folder()}: {reason}.\n"
        "Make room, or set SEQTUNE_CACHE to a folder on another disk."
    )
