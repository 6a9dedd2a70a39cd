"""The recipe: every setting of a run. A setting left as None is worked out from the data."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

import yaml
from pydantic import ValidationError, field_validator

from seqtune import registry
from seqtune.errors import UserError, did_you_mean, quote
from seqtune.recipe.data import DataSettings
from seqtune.recipe.flags import FLAGS
from seqtune.recipe.model import GenerationSettings, ModelSettings, ObjectiveSettings, TokenizerSettings
from seqtune.recipe.search import SearchSettings
from seqtune.recipe.section import Section, key
from seqtune.recipe.tracking import TrackingSettings
from seqtune.recipe.training import (
    CheckpointSettings,
    OptimizerSettings,
    RuntimeSettings,
    ScheduleSettings,
    TrainingSettings,
)

FORMAT_VERSION = 1


class Recipe(Section):
    format_version: Literal[1] = key(1, "The version of this format.")
    task: str | None = key(None, f"One of {', '.join(f'`{task}`' for task in registry.TASKS)}. Default: guessed.")
    seed: int = key(0, "Decides the split, the order, new weights, masks and dropout.")
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    objective: ObjectiveSettings = ObjectiveSettings()
    generation: GenerationSettings = GenerationSettings()
    training: TrainingSettings = TrainingSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()
    runtime: RuntimeSettings = RuntimeSettings()
    search: SearchSettings = SearchSettings()
    tracking: TrackingSettings = TrackingSettings()

    @field_validator("task")
    @classmethod
    def _known_task(cls, value: str | None) -> str | None:
        if value is not None and value not in registry.TASKS:
            raise ValueError(f"it should be one of {', '.join(registry.TASKS)}")
        return value

    @classmethod
    def from_flat(cls, values: Mapping[str, Any], where: str = "") -> "Recipe":
        """From dotted keys. A third part, as in model.overrides.hidden_size, sets one entry of a mapping."""
        known = default_values()
        nested: dict[str, Any] = {}
        for dotted, value in values.items():
            section, _, rest = dotted.partition(".")
            name, _, entry = rest.partition(".")
            if entry and isinstance(known.get(f"{section}.{name}"), dict):
                before = nested.get(section, {}).get(name)
                value = (before if isinstance(before, dict) else {}) | {entry: value}
            elif dotted not in known:
                raise UserError(f"There is no recipe key {quote(dotted)}.", _advice(dotted), where)
            (nested.setdefault(section, {}) if name else nested)[name or section] = value
        try:
            return cls.model_validate(nested)
        except ValidationError as error:
            raise UserError(_explain(error), where=where) from None

    def replace(self, changes: Mapping[str, Any]) -> "Recipe":
        """A copy with other values under some dotted keys."""
        return Recipe.from_flat({**self.flat(), **changes})

    def flat(self) -> dict[str, Any]:
        return flatten(self.model_dump(mode="json"))

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


_SECTIONS = {name for name, field in Recipe.model_fields.items() if isinstance(field.default, Section)}


@cache
def default_values() -> Mapping[str, Any]:
    return Recipe().flat()


def flatten(content: Mapping[Any, Any]) -> dict[str, Any]:
    flat = {}
    for name, value in content.items():
        if isinstance(value, dict):
            flat.update({f"{name}.{inner}": item for inner, item in value.items()})
        elif value is not None or name not in _SECTIONS:  # an empty heading is no setting
            flat[str(name)] = value
    return flat


def _advice(dotted: str) -> str:
    known, section = default_values(), dotted.partition(".")[0]
    elsewhere = [name for name in known if name.rpartition(".")[2] == dotted.rpartition(".")[2]]
    meant = FLAGS.get(dotted) or (elsewhere[0] if len(elsewhere) == 1 else "")
    hint = f"Did you mean {quote(meant)}? " if meant else did_you_mean(dotted, known)
    if siblings := [name.partition(".")[2] for name in known if name.startswith(f"{section}.")]:
        return f"{hint}The keys under {section} are {', '.join(siblings)}."
    return f"{hint}A recipe has {', '.join(Recipe.model_fields)}."


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    dotted = ".".join(map(str, first["loc"][:2]))
    reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if len(first["loc"]) == 1 and isinstance(first["input"], dict):
        return f"Under {dotted}, {reason}."
    if first["type"] == "extra_forbidden":
        return f"{dotted} has no setting {quote(first['loc'][-1])}."
    if first["type"] == "too_long" and dotted == "data.inputs":
        reason = "it takes one column, or two for a pair"
    flag = next((f" (--{name.replace('_', '-')})" for name, target in FLAGS.items() if target == dotted), "")
    return f"{dotted}{flag} is {quote(first['input'])}, but {reason}."
