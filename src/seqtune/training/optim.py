"""The optimizer and the learning-rate schedule."""

import math
from collections.abc import Callable
from typing import Any

import torch

from seqtune.model.network import Network
from seqtune.recipe import TrainingSettings

_DECAYS: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def make_optimizer(network: Network, settings: TrainingSettings) -> torch.optim.Optimizer:
    """AdamW, with one peak rate for the backbone and one for the head. Biases and norms do not decay."""
    assert settings.lr
    groups: list[dict[str, Any]] = [
        {
            "params": [p for p in module.parameters() if p.requires_grad and (p.ndim > 1) == decays],
            "peak_lr": peak,
            "weight_decay": settings.weight_decay if decays else 0.0,
        }
        for module, peak in ((network.backbone, settings.lr), (network.head, settings.head_lr))
        for decays in (True, False)
    ]
    return torch.optim.AdamW(groups, fused=True)


def rate_factor(settings: TrainingSettings, step: int, total: int) -> float:
    """The share of the peak rate at a step, counted from 1. As in Transformers, a warm-up starts from 0."""
    done, warmup = step - 1, min(math.ceil(0.06 * total), total - 1)
    return done / warmup if done < warmup else _DECAYS["linear"]((done - warmup) / (total - warmup))
