"""Which rows each step trains on, and how a step is shared among processes and cut into micro-batches."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from seqtune import seeds
from seqtune.data.examples import Encoded

Rows = np.ndarray | range

# Past this many rows an epoch's order is computed as it is needed, so that memory does not grow with a corpus.
_LONGEST_STORED_ORDER = 2**20


class Plan:
    """Each epoch is a shuffle that depends only on the seed and the epoch, so any step can be found without replay.

    Round r takes `sources[r % len(sources)]`, and goes on through it from where that source's last round stopped.
    """

    def __init__(
        self, sources: Sequence[Rows], rounds: Sequence[int], batch_size: int, drop_last: bool, seed: int
    ) -> None:
        self._sources, self._batch_size, self._seed = sources, batch_size, seed
        self._epoch_steps = [steps_per_epoch(len(rows), batch_size, drop_last) for rows in sources]
        self.rounds, self._ends = list(rounds), list(accumulate(rounds))
        self.steps = self._ends[-1]
        self._order: tuple[tuple[int, int], np.ndarray] | None = None

    def locate(self, step: int) -> tuple[int, int]:
        """A step's round, from 0, and how many steps of that round come before it. Steps count from 1."""
        index = bisect_left(self._ends, step)
        return index, step - 1 - (self._ends[index] - self.rounds[index])

    def epochs(self, step: int) -> float:
        """Passes made over the rows, up to and with this step."""
        if not step:
            return 0.0
        source, done = self._progress(step)
        return (done + 1) / self._epoch_steps[source]

    def rows_at(self, step: int) -> np.ndarray:
        """An epoch's last batch may be short."""
        source, done = self._progress(step)
        rows, (epoch, batch) = self._sources[source], divmod(done, self._epoch_steps[source])
        places = np.arange(batch * self._batch_size, min(len(rows), (batch + 1) * self._batch_size))
        keys: list[int | str] = [self._seed, "order", epoch, *([source] if source else [])]
        if len(rows) > _LONGEST_STORED_ORDER:
            places = seeds.shuffled(places, len(rows), *keys)
        else:
            if self._order is None or self._order[0] != (source, epoch):
                self._order = (source, epoch), seeds.generator(*keys).permutation(len(rows))
            places = self._order[1][places]
        return rows.start + places if isinstance(rows, range) else rows[places]

    def _progress(self, step: int) -> tuple[int, int]:
        index, done = self.locate(step)
        source = index % len(self._sources)
        return source, done + sum(self.rounds[source : index : len(self._sources)])


def steps_per_epoch(rows: int, batch_size: int, drop_last: bool) -> int:
    """Rows that fill no batch at all still make one."""
    return max(1, rows // batch_size) if drop_last else math.ceil(rows / batch_size)


def share_out(rows: np.ndarray, encoded: Encoded, processes: int) -> list[np.ndarray]:
    """Near-equal numbers of tokens for each process: the largest row left goes to whoever has least."""
    if processes == 1:
        return [rows]
    sizes = np.asarray(encoded.sizes[rows], dtype=np.int64)
    loads, owner = [(0, process) for process in range(processes)], np.zeros(len(rows), dtype=np.int64)
    for place in np.argsort(-sizes, kind="stable").tolist():
        load, owner[place] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[place]), int(owner[place])))
    return [rows[owner == process] for process in range(processes)]


def micro_batches(rows: np.ndarray, encoded: Encoded, budget: int) -> list[np.ndarray]:
    """Sort rows by length and cut them into near-equal runs of about `budget` tokens. A row is never divided."""
    if not len(rows):
        return []
    rows = rows[np.argsort(-np.asarray(encoded.lengths[rows], dtype=np.int64), kind="stable")]
    sizes = np.asarray(encoded.sizes[rows], dtype=np.int64)
    ends = np.cumsum(sizes)
    share = ends[-1] / math.ceil(ends[-1] / budget)
    run = (ends - sizes / 2) // share
    return np.split(rows, np.flatnonzero(np.diff(run)) + 1)
