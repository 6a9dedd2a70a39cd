"""The training loop. There is only this one, and it knows no task and no backbone."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from seqtune.data.plan import Plan, micro_batches
from seqtune.data.windows import EncodedRows
from seqtune.model.batch import PackedBatch
from seqtune.model.network import Network
from seqtune.recipe import TrainingSettings
from seqtune.runtime.device import Runtime
from seqtune.runtime.random import seeded
from seqtune.tasks import Task
from seqtune.training.optim import make_optimizer, rate_factor


@dataclass(frozen=True)
class Job:
    """Everything that decides a run's weights."""

    network: Network
    task: Task
    encoded: EncodedRows
    labels: np.ndarray
    plan: Plan
    settings: TrainingSettings
    steps: int
    seed: int
    runtime: Runtime


@dataclass(frozen=True)
class StepRecord:
    step: int
    loss: float
    lr: float  # the backbone's
    grad_norm: float  # before clipping
    tokens: int
    seconds: float

    @property
    def skipped(self) -> bool:
        return not (math.isfinite(self.loss) and math.isfinite(self.grad_norm))


def training_steps(job: Job) -> Iterator[StepRecord]:
    """Take each step and yield its record. A step whose loss or gradient is not finite changes nothing."""
    optimizer = make_optimizer(job.network, job.settings)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    scaler = torch.amp.GradScaler(job.runtime.device.type, init_scale=2.0**10, enabled=job.runtime.precision == "fp16")
    for step in range(1, job.steps + 1):
        started = time.perf_counter()
        rows, factor = job.plan.rows_at(step), rate_factor(job.settings, step, job.steps)
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        loss = accumulate_gradients(job, step, rows, scaler)
        scaler.unscale_(optimizer)
        norm = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        grad_norm = float(norm)
        if math.isfinite(loss) and math.isfinite(grad_norm):
            if job.settings.clip_norm and grad_norm > job.settings.clip_norm:
                torch.nn.utils.clip_grads_with_norm_(parameters, job.settings.clip_norm, norm)
            optimizer.step()
        scaler.update()
        optimizer.zero_grad()
        rate, tokens = optimizer.param_groups[0]["lr"], int(job.encoded.sizes[rows].sum())
        yield StepRecord(step, loss, rate, grad_norm, tokens, time.perf_counter() - started)


def accumulate_gradients(job: Job, step: int, rows: np.ndarray, scaler: torch.amp.GradScaler) -> float:
    """Add one step's gradient to the network, and return its loss. How the rows are cut changes neither."""
    device = job.runtime.device
    parts = micro_batches(rows, job.encoded, job.runtime.micro_batch_tokens)
    targets, part_counts = zip(*(job.task.targets(job.labels[part]) for part in parts), strict=True)
    counts: Counter[str] = Counter()
    for each in part_counts:
        counts.update(each)
    if not job.network.training:
        job.network.train()
    total = torch.zeros((), device=device)
    for index, part in enumerate(parts):
        with seeded(device, job.seed, "dropout", step, index):
            with job.runtime.autocast():
                outputs = job.network(PackedBatch.from_pack(job.encoded.pack(part), device))
            sums = job.task.loss_sums(outputs, targets[index].to(device))
            # A mean of micro-batch means would overweight the small ones.
            loss = torch.stack([sums[name] / (count or 1) for name, count in counts.items()]).sum()
            scaler.scale(loss).backward()
        total += loss.detach()
    return float(total)
