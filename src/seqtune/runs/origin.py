"""What makes two commands the same run, and what a second one may change."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from seqtune import defaults
from seqtune.errors import UserError
from seqtune.hub import TOKENIZER_FILES, find_model
from seqtune.recipe import Recipe
from seqtune.recipe.schema import default_values
from seqtune.runs import storage

# Where the data lies. The fingerprint covers what it holds.
_LOCATIONS = ("data.train", "data.valid", "data.test", "data.labels", "data.mask", "data.reference")
_READING = (*_LOCATIONS, "data.header", "data.id")
_LENGTHS = ("training.epochs", "training.steps", "training.rounds")
_STARTING = {
    "model.name": "the starting weights have",
    "model.generator": "the generator's weights have",
    "model.config": "the model's config has",
    "model.tokenizer": "the tokenizer has",
}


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
    starting_files: dict[str, str] = field(default_factory=dict)  # as the function of that name gives them

    @staticmethod
    def given(recipe: Recipe) -> dict[str, Any]:
        return {key: value for key, value in recipe.flat().items() if value != default_values()[key]}

    def differences(self, asked: Recipe, files: Mapping[str, str] | None = None) -> list[str]:
        """The settings that make `asked` another run. Its length is judged later, in steps.

        A run goes on from its own weights, so the `files` that it started from may have moved or gone, but not changed.
        """
        before, used = self._before(), self.recipe.flat()
        same = {
            key: digest == self.starting_files[key]
            for key, digest in (files or {}).items()
            if key in self.starting_files
        }
        settings = [
            f"{key}: was {used[key]}, now {'left to its default' if value is None else value}"
            for key, value in asked.flat().items()
            if value not in (before[key], used[key]) and not (_is_incidental(key) or key in _LENGTHS or same.get(key))
        ]
        return settings + [f"{_STARTING[key]} changed" for key in same if not same[key]]

    def continued(self, asked: Recipe) -> Recipe:
        """The recipe to go on with. What seqtune chose stays chosen, whatever it would choose today."""
        return self.recipe.replace(self._changes(asked))

    def continued_as(self, asked: Recipe, recipe: Recipe) -> "Origin":
        """The origin from here on. The command that began the run stays good, whichever has resumed it."""
        return replace(self, asked=self.given(Recipe.from_flat(self.asked | self._changes(asked))), recipe=recipe)

    def length_changes(self, recipe: Recipe) -> list[str]:
        then, now = self.recipe.flat(), recipe.flat()
        return [f"{key}: was {then[key]}, now {now[key]}" for key in _LENGTHS if then[key] != now[key]]

    def differences_in_data(self, recipe: Recipe, sizes: Sequence[int], fingerprint: str) -> list[str]:
        """What only the data can show. `sizes` are the rows of each source that rounds take turns on."""
        if fingerprint != self.fingerprint:
            return ["the data or its split has changed"]
        before, now = (defaults.round_lengths(each, sizes) for each in (self.recipe, recipe))
        if sum(now) < sum(before):
            return [*self.length_changes(recipe), "a run can be extended, but not shortened"]
        rounds = {self.recipe.training.rounds, recipe.training.rounds}
        if len(rounds) > 1 and (now[: len(before)] != before or (1 in rounds and len(recipe.data.train) > 1)):
            return [*self.length_changes(recipe), "rounds can be added, but those that there are cannot be redrawn"]
        return []

    def is_extended_by(self, recipe: Recipe, sizes: Sequence[int]) -> bool:
        return sum(defaults.round_lengths(recipe, sizes)) > sum(defaults.round_lengths(self.recipe, sizes))

    def _before(self) -> dict[str, Any]:
        return {**default_values(), **self.asked}

    def _changes(self, asked: Recipe) -> dict[str, Any]:
        now = asked.flat()
        new_length = all(
            any(now[key] != then[key] for key in _LENGTHS) for then in (self._before(), self.recipe.flat())
        )
        return {key: now[key] for key in now if _is_incidental(key) or (new_length and key in _LENGTHS)}


def starting_files(recipe: Recipe) -> dict[str, str]:
    """A hash of each model, config and tokenizer that the recipe names and that lies on this machine."""
    found, values = {}, recipe.flat()
    for key in _STARTING:
        path = Path(values[key] or "").expanduser()
        try:
            if not values[key] or not path.exists():
                continue
            if key in ("model.name", "model.generator"):
                files = find_model(str(path), recipe.model.config if key == "model.name" else None).weight_files()
            else:
                names = TOKENIZER_FILES if key == "model.tokenizer" else ["config.json"]
                files = [path, *(folder / name for folder in (path, path / "model") for name in names)]
            checksums = "".join(storage.checksum(file) for file in files if file.is_file())
            found[key] = hashlib.sha256(checksums.encode()).hexdigest()
        except (UserError, OSError):  # whatever loads it will say what is wrong
            continue
    return found
