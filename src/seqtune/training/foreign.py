"""Go on from another tool's training checkpoint: its optimizer's state, its schedule's position and its step."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seqtune.errors import UserError
from seqtune.model.heads import Head
from seqtune.model.weights import read_training_state
from seqtune.training.job import Job

_BUFFERS = ("position_ids", "inv_freq", "master_layout", "cos_cached", "sin_cached")


def take_over(job: Job) -> int:
    """Apply the three reset switches, and return how many steps count as done."""
    settings, done = job.recipe.model, 0
    if settings.reset_optimizer and settings.reset_schedule and settings.reset_step:
        return done
    path = str(settings.name)
    state = read_training_state(Path(path))

    def part(key: str, switch: str) -> Any:
        if state.get(key) is None:
            raise UserError(f"it holds no {key}.", f"Add --set model.{switch}=true.", path)
        return state[key]

    if not settings.reset_step:
        done = int(part("iteration", "reset_step")) + 1  # it counts from 0
        if done >= job.plan.steps:
            problem = f"it has taken {done:,} steps already, and the run has {job.plan.steps:,} in all."
            raise UserError(problem, "Raise --steps, or add --set model.reset_step=true.", path)
    # A run with no scheduler saved none, and has no position to restore.
    position = {} if settings.reset_schedule else state.get("lr_scheduler_state_dict") or {}
    job.schedule_shift = int(position.get("last_epoch", 0)) - done
    if not settings.reset_optimizer:
        moments = _moments(job, state["model_state_dict"], part("optimizer_state_dict", "reset_optimizer"), path)
        job.optimizer.load_state(moments)
    return done


def _moments(job: Job, weights: Mapping[str, Tensor], saved: Mapping[str, Any], path: str) -> dict[str, Tensor]:
    """torch numbers an optimizer's parameters in the model's order, which is the weights' less buffers and ties."""
    first_name: dict[int, str] = {}
    for name, tensor in weights.items():
        if not name.endswith(_BUFFERS):
            first_name.setdefault(tensor.data_ptr(), name)
    names = list(first_name.values())
    numbers = [number for group in saved["param_groups"] for number in group["params"]]
    by_kind: dict[str, dict[str, Tensor]] = defaultdict(dict)
    fits, updates = len(numbers) == len(names), 0.0
    for name, number in zip(names, numbers, strict=False):
        entry = dict(saved["state"].get(number, {}))
        updates = max(updates, float(entry.pop("step", 0)))
        for kind in entry.keys() & {"exp_avg", "exp_avg_sq", "momentum_buffer"}:
            fits = fits and entry[kind].shape == weights[name].shape
            by_kind[kind][name.removeprefix("module.")] = entry[kind]
    if not fits or not by_kind or job.recipe.optimizer.name == "adafactor":
        problem = "its optimizer's state cannot be matched to its weights."
        raise UserError(problem, "Add --set model.reset_optimizer=true.", path)
    state, head = {"updates": torch.tensor(updates)}, job.network.head
    for kind, tensors in by_kind.items():
        ours = {f"backbone.{name}": each for name, each in job.network.backbone.from_published(tensors).items()}
        if isinstance(head, Head):
            plain = {name.removeprefix("bert."): each for name, each in tensors.items()}
            ours |= {f"head.{name}": each for name, each in head.from_published(plain).items()}
        state |= {f"{kind}/{name}": each for name, each in ours.items()}
    return state
