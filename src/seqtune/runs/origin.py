"""What makes two commands the same run, and what a second one may change."""

from dataclasses import dataclass
from typing import Any

from seqtune.recipe import Recipe
from seqtune.recipe.schema import default_values

# Where the data lies. The fingerprint covers what it holds.
_LOCATIONS = ("data.train", "data.valid", "data.test", "data.labels", "data.mask", "data.reference")
_READING = (*_LOCATIONS, "data.header", "data.id")
_LENGTHS = ("training.epochs", "training.steps", "training.rounds")


def _is_incidental(key: str) -> bool:
    """These say how the work is laid out, logged and saved, and not what it is."""
    on_the_side = key.startswith(("runtime.", "checkpoints.", "search.", "tracking.")) and key != "runtime.precision"
    return on_the_side or key in (*_READING, "training.log_every")


@dataclass(frozen=True)
class Origin:
    """How a run began. `asked` holds the settings that the user gave, and `recipe` has the rest filled in."""

    asked: dict[str, Any]
    recipe: Recipe
    fingerprint: str
    model_revision: str | None

    @staticmethod
    def given(recipe: Recipe) -> dict[str, Any]:
        return {key: value for key, value in recipe.flat().items() if value != default_values()[key]}

    def differences(self, asked: Recipe) -> list[str]:
        """The settings that make `asked` another run. Its length is judged later, in steps."""
        before, used = {**default_values(), **self.asked}, self.recipe.flat()
        return [
            f"{key}: was {used[key]}, now {'left to its default' if value is None else value}"
            for key, value in asked.flat().items()
            if value not in (before[key], used[key]) and not _is_incidental(key) and key not in _LENGTHS
        ]

    def continued(self, asked: Recipe) -> Recipe:
        """The recipe to go on with. What seqtune chose stays chosen, whatever it would choose today."""
        now, before = asked.flat(), {**default_values(), **self.asked}
        new_length = any(now[key] != before[key] for key in _LENGTHS)
        changes = {key: now[key] for key in now if _is_incidental(key) or (new_length and key in _LENGTHS)}
        return self.recipe.replace(changes)

    def length_changes(self, recipe: Recipe) -> list[str]:
        then, now = self.recipe.flat(), recipe.flat()
        return [f"{key}: was {then[key]}, now {now[key]}" for key in _LENGTHS if then[key] != now[key]]
