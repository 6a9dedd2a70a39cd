"""Which rows each step trains on, and how a step is cut into micro-batches."""

import math

import numpy as np

from seqtune import seeds
from seqtune.data.windows import EncodedRows


class Plan:
    """Each epoch is a shuffle that depends only on the seed and the epoch, so any step can be found without replay."""

    def __init__(self, rows: np.ndarray, batch_size: int, seed: int) -> None:
        self._rows, self._batch_size, self._seed = rows, batch_size, seed
        self.steps_per_epoch = math.ceil(len(rows) / batch_size)
        self._epoch, self._order = -1, rows

    def rows_at(self, step: int) -> np.ndarray:
        """The rows of a step, counted from 1. An epoch's last batch may be short."""
        epoch, batch = divmod(step - 1, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, seeds.generator(self._seed, "order", epoch).permutation(self._rows)
        return self._order[batch * self._batch_size : (batch + 1) * self._batch_size]


def micro_batches(rows: np.ndarray, encoded: EncodedRows, budget: int) -> list[np.ndarray]:
    """Sort rows by length and cut them into near-equal runs of about `budget` tokens. A row is never divided."""
    rows = rows[np.argsort(-encoded.lengths[rows], kind="stable")]
    sizes = encoded.sizes[rows]
    ends = np.cumsum(sizes)
    share = ends[-1] / math.ceil(ends[-1] / budget)
    run = (ends - sizes / 2) // share
    return np.split(rows, np.flatnonzero(np.diff(run)) + 1)
