"""Asynchronous successive halving: which paused trials have earned more steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from seqtune.recipe.search import SearchSettings

# A fourth rung would judge trials inside their warm-up.
_USUAL_RUNGS = 3


@dataclass
class Trial:
    number: int  # from 1
    home: str  # the search folder that holds its run
    params: dict[str, Any] | None = None
    reference: bool = False  # the recipe's own settings. It runs to the end, outside the contest.
    rung: int = 0  # the one that it is in, or is training towards
    scores: list[float | None] = field(default_factory=list)  # its best validation by each rung
    steps: int = 0
    planned_steps: int = 0
    # The checkpoint from which it last set out, and how often it has done so without coming back.
    attempts: tuple[int, int] = (0, 0)
    state: Literal["open", "complete", "pruned", "failed"] = "open"
    error: str | None = None

    @property
    def due(self) -> bool:
        return self.state == "open" and len(self.scores) <= self.rung

    def merit(self, sign: int, rung: int = -1) -> float:
        score = self.scores[rung]
        return -math.inf if score is None else sign * score


def shares(settings: SearchSettings, trials: int) -> list[float]:
    """Where each rung ends, as a share of a trial's steps."""
    if settings.pruner == "none" or settings.divisor == 1:
        return [1.0]
    rungs = min(settings.rungs or _USUAL_RUNGS, int(math.log(trials, settings.divisor) + 1e-9) + 1)
    return [1 / settings.divisor**left for left in reversed(range(rungs))]


def promotable(trials: Sequence[Trial], rungs: int, divisor: int, sign: int) -> list[Trial]:
    """The paused trials that are among the best of their rung so far, lowest rung first."""
    entered = [trial for trial in trials if not trial.reference and trial.state != "failed"]
    ranked = [
        sorted((trial for trial in entered if len(trial.scores) > rung), key=lambda trial: -trial.merit(sign, rung))
        for rung in range(rungs - 1)
    ]

    def waiting(rung: int, places: int) -> list[Trial]:
        return [trial for trial in ranked[rung][:places] if trial.state == "open" and trial.rung == rung]

    found = [trial for rung, each in enumerate(ranked) for trial in waiting(rung, len(each) // divisor)]
    if found or any(trial.due for trial in entered):
        return found
    # No more will report. A rung too small for its quota still sends on its best.
    return [trial for rung in range(rungs - 1) for trial in waiting(rung, 1)]
