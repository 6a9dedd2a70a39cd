"""The seqtune command, under a stopwatch. `speed.py` runs this, and reads the JSON that it prints."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from unittest import mock

import numpy as np
from stopwatch import Stopwatch

from seqtune import cli
from seqtune.training import run as training_run
from seqtune.training.job import Job
from seqtune.training.loop import StepRecord, training_steps


class _Enough(BaseException):
    pass


def run(arguments: list[str], *, saves: bool = True) -> dict[str, Any]:
    found: dict[str, Any] = {}

    def timed(job: Job, done: int) -> Iterator[StepRecord]:
        stopwatch, tokens = Stopwatch(job.plan.steps, job.runtime.device.type), 0
        for record in training_steps(job, done):
            stopwatch.after(record.step)
            tokens += record.tokens
            if record.step == job.plan.steps:
                found.update(stopwatch.reading(), tokens=tokens, flops=useful_flops(job))
                found["precision"] = job.runtime.precision
                if not saves:
                    raise _Enough
            yield record

    with (
        mock.patch.object(training_run, "training_steps", timed),
        mock.patch.object(sys, "argv", ["seqtune", *arguments]),
        suppress(_Enough, SystemExit),
    ):
        cli.main()
    if not found:
        sys.exit("seqtune did not finish training.")
    return found


def useful_flops(job: Job) -> float:
    """Of one epoch's matrix products, forward and backward, on real tokens and only where the loss reads the result."""
    backbone: Any = job.network.backbone
    encoded: Any = job.examples.encoded
    layer = backbone.encoder.config
    rows = np.concatenate([job.plan.rows_at(step) for step in range(1, job.plan.steps + 1)])
    lengths = np.asarray(encoded.lengths[rows], dtype=float)
    tokens, inner = lengths.sum(), layer.heads * layer.head_size
    square, feed_forward = layer.width * inner, (3 if layer.gated else 2) * layer.width * layer.feed_forward
    products = backbone.depth * (tokens * (4 * square + feed_forward) + 2 * inner * (lengths**2).sum())
    if job.recipe.task == "mlm":
        read = tokens * job.recipe.objective.mask_rate
        products += read * layer.width * (layer.width + backbone.vocabulary_size)
        products -= (tokens - read) * (square + feed_forward)
    if job.recipe.task == "seq2seq":
        targets = np.asarray(encoded.targets.lengths[rows], dtype=float)
        scores = 2 * inner * (targets * (targets + 1) / 2 + targets * lengths).sum()
        each_layer = targets.sum() * (6 * square + feed_forward) + tokens * 2 * square + scores
        products += len(backbone.decoder.layers) * each_layer + targets.sum() * layer.width * backbone.vocabulary_size
    return float(6 * products)


if __name__ == "__main__":
    print(json.dumps(run(sys.argv[1:])))
