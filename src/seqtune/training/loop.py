"""The training loop. There is only this one, and it knows no task and no backbone."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from seqtune.data.plan import micro_batches, share_out
from seqtune.errors import LostProcess, TrainingError
from seqtune.kernels import gradients_in_place
from seqtune.model.linear import fixed_weights
from seqtune.model.speedups import give_up_replays
from seqtune.runtime.device import is_out_of_memory
from seqtune.runtime.random import seeded
from seqtune.tasks import Batch
from seqtune.training.job import Job


class OutOfMemoryMidExchange(LostProcess):
    """Memory ran out while other processes were waiting for this one, so the step cannot be tried again."""


@dataclass
class StepRecord:
    """On a GPU the numbers arrive some time after the step was issued. Reading one waits for it."""

    step: int
    lr: float  # the backbone's
    tokens: int
    seconds: float
    numbers: Tensor
    arrival: torch.cuda.Event | None

    def wait(self) -> None:
        if self.arrival is not None and not self.arrival.query():
            started = time.perf_counter()
            self.arrival.synchronize()
            self.seconds += time.perf_counter() - started

    @property
    def loss(self) -> float:
        self.wait()
        return float(self.numbers[0])

    @property
    def grad_norm(self) -> float:
        """Before clipping."""
        self.wait()
        return float(self.numbers[1])

    @property
    def skipped(self) -> bool:
        return not (math.isfinite(self.loss) and math.isfinite(self.grad_norm))


def training_steps(job: Job, done: int = 0) -> Iterator[StepRecord]:
    """Take each step after `done` and yield its record. A step whose loss or gradient is not finite changes nothing."""
    for step in range(done + 1, job.plan.steps + 1):
        started = time.perf_counter()
        round_index, done_in_round = job.plan.locate(step)
        if job.recipe.training.reset_each_round and round_index and not done_in_round:
            job.optimizer.reset()
        rows = job.plan.rows_at(step)
        loss = accumulate_gradients(job, step, rows)
        numbers = torch.stack([loss, _update(job, step, loss)])
        arrival = None
        if numbers.is_cuda:
            numbers = torch.empty(2, pin_memory=True).copy_(numbers, non_blocking=True)
            arrival = torch.cuda.current_stream(job.runtime.device).record_event()
        rate, tokens = job.rate(step, job.recipe.training.lr or 0.0), int(job.examples.encoded.sizes[rows].sum())
        yield StepRecord(step, rate, tokens, time.perf_counter() - started, numbers.cpu(), arrival)


def accumulate_gradients(job: Job, step: int, rows: np.ndarray) -> Tensor:
    """Add one step's gradient to the network, and return its loss. How the rows are shared and cut changes neither."""
    group, encoded = job.runtime.group, job.examples.encoded
    if not job.network.training:
        job.network.train()
    own, counts = share_out(rows, encoded, group.size)[group.rank], None
    while True:
        parts = micro_batches(own, encoded, job.token_budget)
        # Every process must take part in each exchange, so one that is short of work repeats a row, for no weight.
        passes = int(group.most([len(parts)])[0]) if job.parallel.sharded else max(1, len(parts))
        filler = [rows[[np.argmin(encoded.sizes[rows])]]] * (passes - len(parts))
        batches = [job.task.batch(job.examples, part, step, job.runtime.device) for part in [*parts, *filler]]
        if counts is None:
            counted = Counter[str]()
            for batch in batches[: len(parts)]:
                counted.update(batch.counts)
            names = list(batches[0].counts)
            counts = dict(zip(names, group.total([counted[name] for name in names]), strict=True))
        loss = _passes(job, step, batches, len(parts), counts)
        if loss is not None:
            group.add_up(loss)
            return loss
        del batches
        _make_room(job, step, parts)


def _passes(job: Job, step: int, batches: list[Batch], real: int, counts: dict[str, float]) -> Tensor | None:
    """This process's share of the loss, or None if memory ran out."""
    runtime, group = job.runtime, job.runtime.group
    total, exchanging = torch.zeros((), device=runtime.device), job.parallel.sharded
    try:
        with nullcontext() if job.parallel.sharded else _reusing_memory(job):
            for index, batch in enumerate(batches):
                last, keys = index == len(batches) - 1, [step, index, *[group.rank] * (not group.leads)]
                with seeded(runtime.device, job.recipe.seed, "dropout", *keys), job.parallel.one_pass(last=last):
                    with runtime.autocast():
                        outputs = job.parallel(*batch.inputs)
                    sums = job.task.loss_sums(outputs, batch)
                    del outputs
                    # A mean of micro-batch means would overweight the small ones.
                    loss = sum(sums[name] * ((index < real) / (count or 1)) for name, count in counts.items())
                    assert isinstance(loss, Tensor)
                    exchanging = exchanging or (last and group.size > 1)
                    # DDP and FSDP average gradients over processes, but each holds a share of one sum.
                    (loss * (job.loss_scale.value * group.size)).backward()
                total += loss.detach()
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        if exchanging:
            raise OutOfMemoryMidExchange(f"Process {group.rank} ran out of memory in step {step:,}.") from error
        return None
    return total


@contextmanager
def _reusing_memory(job: Job) -> Iterator[None]:
    """Prepared weights last for the step, and gradients' memory for the run, unless DDP keeps them in its buckets."""
    with fixed_weights(), gradients_in_place(job.gradient_store if job.runtime.group.size == 1 else {}):
        yield


def _make_room(job: Job, step: int, parts: list[np.ndarray]) -> None:
    """Halve the micro-batch. Where a single row is already too much, recompute activations."""
    job.optimizer.zero_grad()
    if job.runtime.device.type == "cuda":
        give_up_replays(job.network)
        torch.cuda.empty_cache()
    if max(map(len, parts), default=1) > 1:
        largest = max(int(job.examples.encoded.sizes[part].sum()) for part in parts)
        job.token_budget = max(1, min(job.token_budget, largest) // 2)
    elif not job.network.backbone.recompute:
        for backbone in job.network.backbones:
            backbone.recompute = True
    else:
        raise TrainingError(
            f"Out of memory in step {step:,}, even with one row at a time.\n"
            "Lower --max-length, try --method lora, or shard the model with --set runtime.strategy=fsdp."
        )


@torch.no_grad()
def _update(job: Job, step: int, loss: Tensor) -> Tensor:
    """Clip, update and clear the gradients. Returns their norm before clipping."""
    settings, gradients, scale = job.recipe.training, job.optimizer.gradients(), job.loss_scale.value
    clipped = norm = _norm(job, gradients) / scale
    if settings.clip_value:
        limit = torch.ones_like(norm) * settings.clip_value * scale
        for gradient in gradients:
            gradient.clamp_(-limit, limit)
        clipped = _norm(job, gradients) / scale
    excess = ((clipped + 1e-6) / settings.clip_norm).clamp(min=1.0) if settings.clip_norm else torch.ones_like(norm)
    skip = ~(loss + norm).isfinite()
    job.optimizer.step(partial(job.rate, step), excess * scale, skip)
    job.loss_scale.update(skip)
    job.optimizer.zero_grad()
    return norm


def _norm(job: Job, gradients: list[Tensor]) -> Tensor:
    square = torch.stack(torch._foreach_norm(gradients)).square().sum()
    if job.parallel.sharded:
        job.runtime.group.add_up(square)
    return square.sqrt()
