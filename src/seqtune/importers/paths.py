"""The files that a recipe names and this machine does not have."""

import os
import re
from dataclasses import dataclass

from seqtune.errors import UserError, quote
from seqtune.notices import Notice
from seqtune.recipe import SCRATCH, Recipe
from seqtune.recipe.model import WEIGHT_SUFFIXES

_DATA_FLAGS = {
    "data.train": "data files on the command line",
    "data.valid": "--valid",
    "data.test": "--test",
    "data.labels": "--labels",
    "data.mask": "--mask",
    "data.reference": "--reference",
}
_MODEL_FLAGS = {"model.name": "--model", "model.config": "--model-config", "model.tokenizer": "--tokenizer"}
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?(@[\w./-]+)?")
_FILE_SUFFIXES = (*WEIGHT_SUFFIXES, ".json", ".txt", ".model")


@dataclass(frozen=True)
class MissingPath:
    key: str
    path: str
    flag: str

    def __str__(self) -> str:
        return f"{quote(self.path, 300)} ({self.key}): replace it with {self.flag}"


def missing_paths(recipe: Recipe) -> list[MissingPath]:
    values, missing = recipe.flat(), []
    for key, flag in (_DATA_FLAGS | _MODEL_FLAGS).items():
        names = values[key] if isinstance(values[key], list) else [values[key]] if values[key] else []
        for name in names:
            # A name in angle brackets stands for a table in memory.
            if "://" in name or name.startswith((SCRATCH, "<")) or _exists(name):
                continue
            if key in _DATA_FLAGS or not _is_hub_name(name):
                missing.append(MissingPath(key, name, flag))
    return missing


def refuse_missing_paths(recipe: Recipe) -> None:
    """Name them all at once, so that the user need not find them one run at a time."""
    if missing := missing_paths(recipe):
        raise UserError(_describe(missing), _shortcuts(missing))


def path_notices(recipe: Recipe) -> list[Notice]:
    """What must be given before an imported recipe can train here."""
    notices = []
    if missing := missing_paths(recipe):
        notices.append(Notice("missing-paths", len(missing), f"{_describe(missing)}\n{_shortcuts(missing)}".strip()))
    name = recipe.model.name
    if name and _is_hub_name(name) and not _exists(name):
        message = (
            f"The model {quote(name)} is no folder here, so it will be looked for on the Hub. --model replaces it."
        )
        notices.append(Notice("hub-model", 1, message))
    absent = ["data (give the files on the command line)"] * (not recipe.data.train) + ["model (give --model)"] * (
        not name
    )
    if absent:
        notices.append(Notice("not-in-record", len(absent), f"The record names no {' and no '.join(absent)}."))
    return notices


def _describe(missing: list[MissingPath]) -> str:
    return "\n  ".join(["These paths do not exist here:", *map(str, missing)])


def _shortcuts(missing: list[MissingPath]) -> str:
    keys, hints = {each.key for each in missing}, []
    if "data.train" in keys and keys & {"data.valid", "data.test"}:
        hints.append("Files on the command line replace the validation and test files too.")
    if "model.name" in keys and keys & {"model.config", "model.tokenizer"}:
        hints.append("A model folder or hub name under --model brings its own config and tokenizer.")
    return " ".join(hints)


def _exists(name: str) -> bool:
    return os.path.exists(os.path.expanduser(name)) if "\0" not in name else False


def _is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not name.endswith(_FILE_SUFFIXES)
