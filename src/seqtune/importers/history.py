"""What happened in a run, in the same terms for every tool."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from seqtune.notices import Notice
from seqtune.recipe import Recipe


class Point(NamedTuple):
    step: int
    value: float  # may be NaN or infinite


Curve = list[Point]
State = Literal["running", "unfinished", "finished", "stopped-early", "diverged"]


@dataclass(frozen=True)
class Schedule:
    kind: str
    peak_lr: float | None
    warmup_steps: int | None
    steps: int | None = None
    note: str = ""  # how it is known, where the record does not state it
    guessed: bool = False


@dataclass
class Timings:
    """In seconds. None where the record does not say."""

    total: float | None = None
    updates: float | None = None
    evaluations: list[float] = field(default_factory=list)
    tokens: int | None = None  # seen during `updates`


@dataclass
class History:
    """A record that holds only settings has no `steps` and no curves."""

    format: str
    source: str
    settings: Recipe = field(default_factory=Recipe)
    stated: frozenset[str] = frozenset()  # the keys of `settings` that are neither assumed nor left to defaults
    steps: int | None = None
    planned_steps: int | None = None
    rounds: int = 1
    process_per_round: bool = False
    # Where the record tells; otherwise the steps decide.
    state: State | None = None
    skipped_steps: int = 0
    schedule: Schedule | None = None
    loss: Curve = field(default_factory=list)
    lr: Curve = field(default_factory=list)
    grad_norm: Curve = field(default_factory=list)
    # Validation scores by name. With several validation sets, a name starts with its set's, as in `news_loss`.
    scores: dict[str, Curve] = field(default_factory=dict)
    timings: Timings = field(default_factory=Timings)
    # What only the format's reader can know, such as settings that did nothing.
    findings: list[Notice] = field(default_factory=list)

    @property
    def outcome(self) -> State | None:
        """None if the record does not show how far the run got."""
        if self.state or self.steps is None or not self.planned_steps:
            return self.state
        return "unfinished" if self.steps < self.planned_steps else "finished"
