"""Settings for a hyperparameter search."""

from typing import Any, Literal, Self

from pydantic import model_validator

from seqtune.recipe.section import Count, Section, key


class Range(Section):
    """The values that one recipe key may take: a list, or an interval with its ends included."""

    values: tuple[Any, ...] = key((), "The choices.")
    low: float | None = key(None, "The least value.")
    high: float | None = key(None, "The greatest value.")
    log: bool = key(False, "Draw evenly on a logarithmic scale.")
    integer: bool = key(False, "Draw whole numbers.")
    count: Count | None = key(None, "For a grid: how many even points. One is the middle.")

    @model_validator(mode="after")
    def _list_or_interval(self) -> Self:
        if self.values and self.low is None and self.high is None:
            return self
        if self.values or self.low is None or self.high is None or self.low > self.high:
            raise ValueError("it should have either values, or a low that is at most its high")
        if self.log and self.low <= 0:
            raise ValueError("a log range should start above 0")
        if self.integer and (self.low % 1 or self.high % 1):
            raise ValueError("a range of integers should have whole numbers at its ends")
        return self


class SearchSettings(Section):
    trials: Count | None = key(None, "How many trials `tune` runs. Default: 12, or a whole grid.")
    sampler: Literal["tpe", "random", "grid"] = key("tpe", "How each trial's settings are drawn.")
    pruner: Literal["asha", "none"] = key("asha", "Whether poor trials are stopped early.")
    divisor: Count = key(4, "ASHA: one trial in this many goes on to the next rung.")
    rungs: Count | None = key(None, "ASHA: the most rungs. Default: as many as the trials allow, up to 3.")
    space: dict[str, Range] = key({}, "Recipe keys, each with `{values}` or `{low, high, log, integer, count}`.")
    storage: str | None = key(None, "A database URL that Optuna knows. Default: a journal in the search's folder.")
    name: str = key("seqtune", "How the study's name starts. Another name begins afresh in the same database.")
