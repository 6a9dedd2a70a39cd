"""Run a network over many rows, sorted by length, and return the results in the rows' own order."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqtune.data.plan import micro_batches
from seqtune.data.windows import EncodedRows
from seqtune.metrics import Scores
from seqtune.model.batch import PackedBatch
from seqtune.model.network import Network
from seqtune.runtime.device import Runtime
from seqtune.tasks import Task

Advance = Callable[[int], None]


@dataclass(frozen=True)
class Evaluation:
    predictions: np.ndarray
    scores: Scores | None  # None if any prediction is not finite


def forward_rows(
    function: Callable[[PackedBatch], Tensor],
    encoded: EncodedRows,
    rows: np.ndarray,
    runtime: Runtime,
    advance: Advance,
) -> Tensor:
    """`rows` must be in rising order. `advance` is told of each batch's number of rows."""
    parts, results = micro_batches(rows, encoded, runtime.micro_batch_tokens), []
    with torch.no_grad(), runtime.autocast(), runtime.limit_threads():
        for part in parts:
            results.append(function(PackedBatch.from_pack(encoded.pack(part), runtime.device)))
            advance(len(part))
    return torch.cat(results).cpu()[np.argsort(np.concatenate(parts))]


def evaluate_rows(
    network: Network,
    task: Task,
    encoded: EncodedRows,
    labels: np.ndarray,
    rows: np.ndarray,
    runtime: Runtime,
    advance: Advance,
) -> Evaluation:
    outputs = forward_rows(network.eval(), encoded, rows, runtime, advance)
    predictions = task.predictions(outputs)
    if not outputs.isfinite().all():
        return Evaluation(predictions, None)
    targets, counts = task.targets(labels[rows])
    sums = task.loss_sums(outputs.double(), targets.double() if targets.is_floating_point() else targets)
    loss = sum(float(sums[name]) / count for name, count in counts.items()) if all(counts.values()) else None
    return Evaluation(predictions, task.labels.score(labels[rows], predictions) | {"loss": loss})
