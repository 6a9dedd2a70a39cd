"""Run a network over many rows, sorted by length and shared among processes, and return results in the rows' order."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch

from seqtune import metrics
from seqtune.data.examples import Encoded, Examples, Translations
from seqtune.data.plan import micro_batches
from seqtune.model.linear import fixed_weights
from seqtune.model.network import Network
from seqtune.runtime.device import Runtime, is_out_of_memory
from seqtune.tasks import Evaluation, Task

# Told of each batch's number of rows.
Advance = Callable[[int], None]


class Abandoned(Exception):
    """The caller asked for the work to be dropped."""


def map_rows(
    function: Callable[[np.ndarray], np.ndarray],
    encoded: Encoded,
    rows: np.ndarray,
    runtime: Runtime,
    advance: Advance = lambda rows: None,
    abandon: Callable[[], bool] = lambda: False,
    *,
    in_step: bool = False,
) -> np.ndarray:
    """`function` gives a result for each of some rows. `rows` must be in rising order.

    With `in_step` every process takes every row: a sharded network needs that where the passes depend on the input.
    """
    group = runtime.group
    # All must cut the rows alike, though memory may have run out in only one.
    parts = micro_batches(rows, encoded, -int(group.most([-runtime.micro_batch_tokens])[0]))
    sharers, first = (1, 0) if in_step else (group.size, group.rank)
    results: dict[int, np.ndarray] | None = {}
    with torch.no_grad(), runtime.autocast(), runtime.active(), nullcontext() if runtime.sharded else fixed_weights():
        for start in range(0, len(parts), sharers):
            if results is None or (group.most([abandon()])[0] if runtime.sharded else abandon()):
                results = None
                break
            if start + first < len(parts):
                part = parts[start + first]
                results[start + first] = function(part) if runtime.sharded else _in_halves(function, part)
            elif runtime.sharded:
                function(parts[-1][-1:])  # the others need this process's weights
            advance(sum(map(len, parts[start : start + sharers])))
    merged: dict[int, np.ndarray] = {}
    for each in group.gather(results):
        if each is None:
            raise Abandoned
        merged |= each
    return np.concatenate([merged[index] for index in range(len(parts))])[np.argsort(np.concatenate(parts))]


def _in_halves(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Halve the rows for as long as memory runs out."""
    try:
        return function(rows)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error) or len(rows) == 1:
            raise
    return np.concatenate([_in_halves(function, half) for half in np.array_split(rows, 2)])


@dataclass(frozen=True)
class Scorer:
    network: Network
    task: Task
    runtime: Runtime
    advance: Advance = lambda rows: None
    abandon: Callable[[], bool] = lambda: False

    def predict(self, encoded: Encoded, rows: np.ndarray) -> np.ndarray:
        def predicted(part: np.ndarray) -> np.ndarray:
            return self.task.predict_rows(self.network, encoded, part, self.runtime.device)

        self.network.eval()
        in_step = self.runtime.sharded and self.task.generates
        return map_rows(predicted, encoded, rows, self.runtime, self.advance, self.abandon, in_step=in_step)

    def evaluate(self, examples: Examples, rows: np.ndarray, *, write: bool = True) -> Evaluation:
        """`write` is whether seq2seq also generates its text, which costs far more than its loss."""

        def assessed(part: np.ndarray) -> np.ndarray:
            batch = self.task.batch(examples, part, 0, self.runtime.device)
            return self.task.assess(self.network(*batch.inputs), batch)

        self.network.eval()
        encoded = examples.encoded
        writes = write and isinstance(encoded, Translations)
        each = map_rows(
            assessed, encoded, rows, self.runtime, (lambda rows: None) if writes else self.advance, self.abandon
        )
        evaluation = self.task.evaluate(each, examples, rows)
        if not (write and isinstance(encoded, Translations)) or evaluation.scores is None:
            return evaluation
        texts = self.predict(encoded, rows)
        return Evaluation(texts, metrics.texts([encoded.texts[row] for row in rows], list(texts)) | evaluation.scores)
