"""The learning rate at each step."""

import math
from dataclasses import dataclass

from seqtune.recipe.training import ScheduleSettings


def rate(settings: ScheduleSettings, peak: float, done: int, length: int, drops: int = 0) -> float:
    """The rate after `done` updates, in a run of `length`. As in Transformers, a warm-up starts from 0."""
    total, kind, warmup = settings.steps or length, settings.kind, settings.warmup_steps
    if warmup is None:  # a run of one step would otherwise learn nothing
        warmup = min(math.ceil(settings.warmup_ratio * total), max(0, total - 1))
    for _ in range(drops):
        lower = max(peak * settings.factor, settings.end_lr)
        peak = lower if peak - lower > settings.least_drop else peak
    if done < warmup:
        return peak * done / warmup
    if kind in ("constant", "plateau"):
        return peak
    if kind == "inverse_sqrt":
        scale = warmup or 10_000
        return peak / math.sqrt((done - warmup + scale) / scale)
    progress = min(1.0, (done - warmup) / max(1, total - warmup))
    if kind == "polynomial":
        end = min(peak, settings.end_lr)
        return end + (peak - end) * (1 - progress) ** settings.power
    if kind == "cosine":
        return peak * (1 + math.cos(2 * math.pi * (settings.cycles or 0.5) * progress)) / 2
    if kind == "restarts":
        return peak * (1 + math.cos(math.pi * ((settings.cycles or 1) * progress % 1))) / 2 if progress < 1 else 0.0
    return peak * (1 - progress)


@dataclass
class Plateau:
    """Counts the drops that torch's ReduceLROnPlateau would make."""

    best: float | None = None
    failures: int = 0
    resting: int = 0
    drops: int = 0

    def observe(self, score: float | None, lower_is_better: bool, settings: ScheduleSettings) -> bool:
        """Says whether the rate drops."""
        sign = -1 if lower_is_better else 1
        margin = settings.threshold * ((self.best or 0.0) if settings.threshold_mode == "rel" else 1)
        if score is not None and (self.best is None or sign * (score - self.best) > margin):
            self.best, self.failures = score, 0
        else:
            self.failures += 1
        if self.resting:
            self.resting, self.failures = self.resting - 1, 0
        if self.failures <= settings.patience:
            return False
        self.failures, self.resting, self.drops = 0, settings.cooldown, self.drops + 1
        return True
