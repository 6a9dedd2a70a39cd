"""Where a run stands. With the weights and the optimizer's state, this is all that a checkpoint needs."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from seqtune import metrics
from seqtune.recipe import Recipe

_WORST = -sys.float_info.max  # JSON has no infinity
# If the newest is damaged, there must be another.
_FEWEST_KEPT = 2


@dataclass
class Progress:
    step: int = 0
    validation_due: bool = False  # a signal came before this step's validation was done
    stopped_early: bool = False
    # Each validation that is among the best: its goodness by the metric and by the loss, and its step.
    leaders: list[list[float]] = field(default_factory=list)
    best_step: int | None = None
    to_beat: float | None = None
    failures: int = 0

    unlogged_loss: float = 0.0
    unlogged_steps: int = 0
    latest: dict[str, float] = field(default_factory=dict)
    skipped: int = 0
    skipped_in_a_row: int = 0
    tokens: int = 0
    train_seconds: float = 0.0
    elapsed: float = 0.0
    notices: list[dict[str, Any]] = field(default_factory=list)

    def rank(self, scores: metrics.Scores, recipe: Recipe) -> int:
        """Enter this step's validation, and say how many earlier ones were at least as good."""
        metric, training = str(recipe.training.metric), recipe.training
        # The loss breaks ties, and decides where the metric is undefined.
        goodness = [_goodness(metric, scores.get(metric)), _goodness("loss", scores["loss"])]
        place = sum(leader[:2] >= goodness for leader in self.leaders)
        self.leaders.insert(place, [*goodness, self.step])
        del self.leaders[max(1, recipe.checkpoints.keep_best) :]
        if self.to_beat is None or goodness[0] - self.to_beat > training.min_delta:
            self.to_beat, self.failures = goodness[0], 0
        else:
            self.failures += 1
        self.stopped_early = training.patience is not None and self.failures > training.patience
        return place

    def best_steps(self, recipe: Recipe) -> set[int]:
        return {int(leader[2]) for leader in self.leaders[: recipe.checkpoints.keep_best]}


def kept_steps(recipe: Recipe, best: set[int], saved: list[int]) -> Collection[int]:
    latest = recipe.checkpoints.keep_latest
    return saved if latest == "all" else best | set(saved[-max(_FEWEST_KEPT, latest) :])


def _goodness(metric: str, value: float | None) -> float:
    return _WORST if value is None else -value if metric in metrics.LOWER_IS_BETTER else value
