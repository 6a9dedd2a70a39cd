"""The optimizer and the learning-rate schedule."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from seqtune.recipe import TrainingSettings

_DECAYS: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def make_optimizer(network: nn.Module, settings: TrainingSettings) -> torch.optim.Optimizer:
    """AdamW. Biases and norms do not decay."""
    assert settings.lr is not None
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=settings.lr, fused=True)


def learning_rate(settings: TrainingSettings, step: int, total: int) -> float:
    """The rate of a step, counted from 1. As in Transformers, a warm-up starts from a rate of 0."""
    assert settings.lr is not None
    done, warmup = step - 1, min(math.ceil(settings.warmup_ratio * total), total - 1)
    if done < warmup:
        return settings.lr * done / warmup
    return settings.lr * _DECAYS[settings.schedule]((done - warmup) / (total - warmup))
