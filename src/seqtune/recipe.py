"""The recipe: every setting of a run. A setting left as None is worked out from the data."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from seqtune import registry
from seqtune.errors import UserError, did_you_mean, quote

FORMAT_VERSION = 1
SCRATCH = "scratch:"

Alphabet = Literal["dna", "rna", "protein", "text"]
Long = Literal["window", "truncate"]
Pooling = Literal["mean", "first", "difference"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Count = Annotated[int, Field(ge=1)]


def _as_names(value: Any) -> Any:
    """One name stands for a list of one. Column numbers and paths become text."""
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return tuple(str(item) if isinstance(item, int | Path) else item for item in values)


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class DataSettings(Section):
    train: Names = ()
    valid: Names = ()
    test: Names = ()
    inputs: Annotated[Names, Field(max_length=2)] = ()
    targets: Names = ()
    id: str | None = None
    header: bool | None = None
    alphabet: Alphabet | None = None
    split: str = "auto"
    max_length: Count | None = None
    long: Long = "window"

    @field_validator("split")
    @classmethod
    def _known_split(cls, value: str) -> str:
        if not re.fullmatch(r"auto|random|none|(group|column):.+", value):
            raise ValueError("it should be auto, random, none, group:COLUMN or column:COLUMN")
        return value


class ModelSettings(Section):
    name: str | None = None
    pooling: Pooling | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    stride: Count | None = None


class TrainingSettings(Section):
    epochs: Annotated[float, Field(gt=0)] | None = None
    steps: Count | None = None
    batch_size: Count | None = None
    lr: Annotated[float, Field(gt=0)] | None = None
    head_lr_factor: Annotated[float, Field(gt=0)] | None = None
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    warmup_ratio: Annotated[float, Field(ge=0, lt=1)] = 0.06
    clip_norm: Annotated[float, Field(gt=0)] | None = 1.0
    metric: str | None = None
    eval_every: Count | None = None
    log_every: Count = 10


class RuntimeSettings(Section):
    device: str = "auto"
    precision: Precision = "auto"
    micro_batch_tokens: Count | None = None
    threads: Count | None = None

    @field_validator("device")
    @classmethod
    def _known_device(cls, value: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", value):
            raise ValueError("it should be auto, cpu, mps, cuda or cuda:N")
        return value


class Recipe(Section):
    format_version: Literal[1] = 1
    task: str | None = None
    seed: int = 0
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    runtime: RuntimeSettings = RuntimeSettings()

    @field_validator("task")
    @classmethod
    def _known_task(cls, value: str | None) -> str | None:
        if value is not None and value not in registry.TASKS:
            raise ValueError(f"it should be one of {', '.join(registry.TASKS)}")
        return value

    def replace(self, changes: Mapping[str, Any]) -> "Recipe":
        """A copy with other values under some dotted keys."""
        return _validate({**self.flat(), **changes})

    def flat(self) -> dict[str, Any]:
        return _flatten(self.model_dump(mode="json"))

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


# The key behind each flag of `train`, and each keyword of `seqtune.train`.
FLAGS = {
    "input": "data.inputs",
    "target": "data.targets",
    "id": "data.id",
    "valid": "data.valid",
    "test": "data.test",
    "header": "data.header",
    "alphabet": "data.alphabet",
    "split": "data.split",
    "max_length": "data.max_length",
    "long": "data.long",
    "task": "task",
    "seed": "seed",
    "model": "model.name",
    "dropout": "model.dropout",
    "epochs": "training.epochs",
    "steps": "training.steps",
    "batch_size": "training.batch_size",
    "lr": "training.lr",
    "eval_every": "training.eval_every",
    "log_every": "training.log_every",
    "device": "runtime.device",
    "precision": "runtime.precision",
}
_FILE_KEYS = ("data.train", "data.valid", "data.test")


def compose(file: str | Path | None, files: Iterable[str], flags: Mapping[str, Any], sets: Mapping[str, Any]) -> Recipe:
    """Defaults, then the recipe file, then flags, then dotted keys; each overrides those before."""
    for flag in flags:
        if flag not in FLAGS:
            raise UserError(f"There is no setting {quote(flag)}.", did_you_mean(flag, FLAGS).strip())
    values = read_recipe(file).flat() if file else {}
    if files := list(files):
        values.update(dict.fromkeys(_FILE_KEYS, ()) | {"data.train": files})
    for layer in ({FLAGS[flag]: value for flag, value in flags.items() if value is not None}, sets):
        # A length in epochs replaces an earlier one in steps, and the reverse.
        if layer.get("training.epochs") is not None or layer.get("training.steps") is not None:
            values.update({"training.epochs": None, "training.steps": None})
        values.update(layer)
    return _validate(values)


def read_recipe(path: str | Path) -> Recipe:
    try:
        content = yaml.safe_load(Path(path).read_bytes())
    except OSError as error:
        raise UserError(f"cannot read the recipe ({error.strerror}).", "Check the path.", str(path)) from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"this is not valid YAML. {error}", "Correct the file.", str(path)) from None
    if not isinstance(content, dict):
        raise UserError("this is not a recipe.", "A recipe is YAML, like a run folder's recipe.yaml.", str(path))
    version = content.get("format_version", FORMAT_VERSION)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(f"a newer seqtune wrote this recipe (format {version}).", "Upgrade seqtune.", str(path))
    recipe = _validate(_flatten(content), str(path))
    located = {key: [_locate(name, Path(path).parent) for name in recipe.flat()[key]] for key in _FILE_KEYS}
    return recipe.replace(located)


def _locate(name: str, recipe_folder: Path) -> str:
    """A data file that is not in the working folder may lie beside the recipe."""
    return str(recipe_folder / name) if not Path(name).exists() and (recipe_folder / name).exists() else name


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`dotted.key=value` strings, with each value read as YAML."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        try:
            if not equals:
                raise ValueError(assignment)
            values[key.strip()] = yaml.safe_load(value)
        except (yaml.YAMLError, ValueError):
            raise UserError(f"Cannot read --set {quote(assignment)}.", "Write it like training.lr=1e-4.") from None
    return values


def _flatten(content: Mapping[Any, Any]) -> dict[str, Any]:
    flat = {}
    for key, value in content.items():
        if isinstance(value, dict):
            flat.update({f"{key}.{inner}": item for inner, item in value.items()})
        else:
            flat[str(key)] = value
    return flat


def _validate(values: Mapping[str, Any], where: str = "") -> Recipe:
    known = Recipe().flat()
    nested: dict[str, Any] = {}
    for key, value in values.items():
        if key not in known:
            hint = f"Did you mean {quote(FLAGS[key])}? " if key in FLAGS else did_you_mean(key, known)
            raise UserError(f"There is no recipe key {quote(key)}.", f"{hint}The keys are {', '.join(known)}.", where)
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Recipe.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:2]))
        flag = next((f" (--{name.replace('_', '-')})" for name, target in FLAGS.items() if target == key), "")
        reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        reason = "it takes one column, or two for a pair" if first["type"] == "too_long" else reason
        raise UserError(f"{key}{flag} is {quote(first['input'])}, but {reason}.", where=where) from None
