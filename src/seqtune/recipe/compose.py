"""Put a recipe together from its sources: a file, flags and dotted keys."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from seqtune.errors import UserError, did_you_mean, quote
from seqtune.recipe.documents import parse_yaml
from seqtune.recipe.flags import FLAGS
from seqtune.recipe.model import SCRATCH, WEIGHT_SUFFIXES
from seqtune.recipe.schema import FORMAT_VERSION, Recipe, default_values, flatten

_SPLIT_FILES = ("data.train", "data.valid", "data.test")
_OTHER_FILES = ("data.labels", "data.mask", "data.reference", "model.config", "model.tokenizer", "model.name")


def compose(base: Recipe | None, files: Iterable[str], flags: Mapping[str, Any], sets: Mapping[str, Any]) -> Recipe:
    """Defaults, then a recipe, then flags, then dotted keys; each overrides those before."""
    for flag in flags:
        if flag not in FLAGS:
            raise UserError(f"There is no setting {quote(flag)}.", did_you_mean(flag, FLAGS).strip())
    values = base.flat() if base else {}
    if files := list(files):
        values.update(dict.fromkeys(_SPLIT_FILES, ()) | {"data.train": files})
    for layer in ({FLAGS[flag]: value for flag, value in flags.items() if value is not None}, sets):
        values.update({name: default_values()[name] for name in _displaced(layer, values)})
        one_rate = values.get("training.head_lr") is not None and values["training.head_lr"] == values.get(
            "training.lr"
        )
        if one_rate and "training.lr" in layer:
            values["training.head_lr"] = layer["training.lr"]
        values.update(layer)
    return Recipe.from_flat(values)


def _displaced(layer: Mapping[str, Any], before: Mapping[str, Any]) -> list[str]:
    """The earlier settings that make no sense beside the new ones."""
    given = {name for name, value in layer.items() if value is not None}
    displaced = []
    if given & {"training.epochs", "training.steps"}:
        displaced += ["training.epochs", "training.steps"]
    if "training.epochs" in given:
        displaced += ["training.round_steps"]
    if "schedule.warmup_ratio" in given:
        displaced += ["schedule.warmup_steps"]
    if "model.dropout" in given:
        displaced += ["model.head_dropout"]
    name = str(layer.get("model.name"))
    # A bare weights file needs the config and tokenizer that the recipe names. Any other model has its own.
    if "model.name" in given and name != before.get("model.name") and not name.endswith(WEIGHT_SUFFIXES):
        displaced += ["model.config", "model.overrides", "model.generator", "model.generator_overrides"]
        displaced += ["model.reset_optimizer", "model.reset_schedule", "model.reset_step"]
        if not (name.startswith(SCRATCH) and Path(before.get("model.tokenizer") or "").exists()):
            displaced += ["model.tokenizer"]
    return displaced


def read_recipe(path: str | Path) -> Recipe:
    try:
        content = parse_yaml(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"cannot read the recipe ({error.strerror}).", "Check the path.", str(path)) from None
    if not isinstance(content, dict):
        raise UserError("this is not a recipe.", "A recipe is YAML, like a run folder's recipe.yaml.", str(path))
    version = content.get("format_version", FORMAT_VERSION)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(f"a newer seqtune wrote this recipe (format {version}).", "Upgrade seqtune.", str(path))
    return located(Recipe.from_flat(flatten(content), str(path)), Path(path).parent)


def located(recipe: Recipe, folder: Path) -> Recipe:
    """A file that is not in the working folder may lie beside the recipe, in `folder`."""

    def locate(name: str) -> str:
        try:
            return str(folder / name) if not Path(name).exists() and (folder / name).exists() else name
        except OSError:  # too long for a path
            return name

    values = recipe.flat()
    changes: dict[str, Any] = {key: [locate(name) for name in values[key]] for key in _SPLIT_FILES}
    return recipe.replace(changes | {key: locate(values[key]) for key in _OTHER_FILES if values[key]})


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`dotted.key=value` strings, with each value read as YAML."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        try:
            if not equals:
                raise ValueError(assignment)
            values[key.strip()] = parse_yaml(value.encode(), "--set")
        except ValueError:
            raise UserError(f"Cannot read --set {quote(assignment)}.", "Write it like training.lr=1e-4.") from None
    return values
